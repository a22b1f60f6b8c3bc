"""A Gaussian that is cut off at a floor, as the temperature of sea water is where it freezes."""

import numpy as np
from scipy.special import ndtr

from climate_oilmm.core.arrays import Array
from climate_oilmm.core.distributions import normal_density
from climate_oilmm.model.marginals.transforms import Marginal, MarginalFit, Sample
from climate_oilmm.model.quality.baseline import MIN_AT_FLOOR


class Floored(Marginal):
    """The one parameter is the floor. Values are their own scores, so a fit costs no more."""

    name = "floored"
    keeps_values = True

    @classmethod
    def suits(cls, sample: Sample) -> bool:
        low = np.where(sample.active, sample.low, np.inf)
        lowest = sample.active & (low == low.min())
        return len(np.unique(sample.checksum[lowest])) >= MIN_AT_FLOOR

    @classmethod
    def fit(cls, sample: Sample) -> MarginalFit:
        floor = np.min(sample.low[sample.active], initial=np.inf)
        # A place that stays further above the floor than its whole range is simply Gaussian.
        in_reach = sample.active & (sample.low - floor < sample.high - sample.low)
        floors = np.where(in_reach, floor, -np.inf)
        return MarginalFit(np.tile(floors, (1, sample.terms.n_seasons, 1)))

    @property
    def floor(self) -> Array:
        return self.parameters[0]

    @property
    def floor_score(self) -> Array:
        return self.parameters[0]

    def to_scores(self, values: Array) -> Array:
        return values

    def to_values(self, scores: Array) -> Array:
        return np.maximum(scores, self.floor)

    def log_jacobian(self, values: Array) -> Array:
        return np.zeros(values.shape)

    def moments(self, mean: Array, std: Array) -> tuple[Array, Array, Array]:
        # Beyond eight standard deviations, the floor is never or always met.
        z = ((self.floor - mean) / np.maximum(std, 1e-100)).clip(-8, 8)
        above = ndtr(-z)
        excess = normal_density(z) - z * above
        variance = above - excess * (z + excess)
        expected = self.to_values(mean + std * (z + excess))
        return expected, std * np.sqrt(variance.clip(0)), above

    def slope(self) -> Array:
        return np.ones(self.floor.shape)

"""The sinh-arcsinh distribution of Jones and Pewsey (2009), for daily temperature.

Each season has a skew and a weight of the tails. The places share them, since a single record
says little about its tails.
"""

import re
from functools import partial
from typing import NamedTuple

import numpy as np
from scipy.optimize import minimize

from climate_oilmm.core.arrays import Array
from climate_oilmm.core.passes import Summed
from climate_oilmm.core.regression import masked_regression
from climate_oilmm.core.residual.remainder import season_window
from climate_oilmm.field.cf.units import temperature_unit
from climate_oilmm.model.marginals.transforms import Marginal, MarginalFit, Sample

# Of temperatures whose units are not given.
NAMES = re.compile(r"t(as|2m)?_?(max|min|mean|avg)?|t[xng]|.*temp.*", re.I)
# The bins of the standardised anomalies. What lies beyond may be an error, and does not count.
BINS = np.linspace(-6, 6, 241)
# Location, log scale, skew and log tail weight of the standard normal, and bounds on them.
NORMAL = np.zeros(4)
BOUNDS = [(-3, 3), (-1.5, 1.5), (-1.5, 1.5), (-0.5, 0.5)]
# A place stays Gaussian in a season with fewer values, as its mean and spread are then unsure.
MIN_VALUES = 15
# In nats over all steps, for a typical place. Gaussian weather gains up to about ten by chance.
MIN_GAIN = 15.0


class _Anomalies(NamedTuple):
    """`mean`, `spread` and `usable` are by (season, place), and `histogram` by (season, bin)."""

    mean: Array
    spread: Array
    usable: Array
    histogram: Summed


class Skewed(Marginal):
    """The parameters are a mean and a spread, and the shape of the anomalies in those units.

    Scores keep that mean and spread, so that they are in the data's units.
    """

    name = "skewed"
    is_smooth = True

    @classmethod
    def suits(cls, sample: Sample) -> bool:
        block = sample.block
        known = temperature_unit(block.attrs.get("units")) or NAMES.fullmatch(block.name)
        daily = 300 < (sample.time.steps_per_year or 0) < 400
        return bool(known and daily and sample.terms.n_seasons > 1)

    @classmethod
    def fit(cls, sample: Sample) -> MarginalFit:
        describe = partial(_anomalies, sample.low, sample.high, sample.design, sample.in_season)
        mean, spread, usable, histogram = sample.values.map(describe)
        # By maximum likelihood, over each season and those beside it.
        pooled = season_window(np.arange(len(histogram)), len(histogram)) @ histogram
        shares = pooled / pooled.sum(axis=1, keepdims=True).clip(1)
        shapes = [minimize(_loss, NORMAL, (each,), jac=True, bounds=BOUNDS).x for each in shares]
        gain = sum(
            _loss(NORMAL, counts)[0] - _loss(shape, counts)[0]
            for shape, counts in zip(shapes, histogram, strict=True)
        )
        parameters = np.stack([mean, spread, *np.transpose(shapes)[:, :, None] * usable])
        return MarginalFit(
            parameters, worthwhile=gain * len(sample.time) > MIN_GAIN * histogram.sum()
        )

    def to_scores(self, values: Array) -> Array:
        mean, spread, *shape = self.parameters[:6]
        angle, _ = _angle((values - mean) / spread, *shape)
        return mean + spread * np.sinh(angle)

    def to_values(self, scores: Array) -> Array:
        mean, spread, location, log_scale, skew, log_tail = self.parameters[:6]
        angle = (np.arcsinh((scores - mean) / spread) + skew) * np.exp(-log_tail)
        return mean + spread * (location + np.exp(log_scale) * np.sinh(angle))

    def log_jacobian(self, values: Array) -> Array:
        mean, spread, *shape = self.parameters[:6]
        return _log_slope((values - mean) / spread, *shape)

    def slope(self) -> Array:
        return np.ones(self.parameters[0].shape)


def _angle(
    anomaly: Array, location: Array, log_scale: Array, skew: Array, log_tail: Array
) -> tuple[Array, Array]:
    """The arcsinh of the standard normal score, and the anomaly as the shape has scaled it."""
    scaled = (anomaly - location) * np.exp(-log_scale)
    return np.exp(log_tail) * np.arcsinh(scaled) - skew, scaled


def _log_slope(anomaly: Array, *shape: Array) -> Array:
    angle, scaled = _angle(anomaly, *shape)
    return shape[3] - shape[1] + np.log(np.cosh(angle) / np.hypot(1, scaled))


def _loss(shape: Array, counts: Array) -> tuple[float, Array]:
    """The negative log likelihood of a histogram, but for a constant, and its gradient."""
    _, log_scale, skew, log_tail = shape
    angle, scaled = _angle(BINS, *shape)
    by_angle = np.sinh(2 * angle) / 2 - np.tanh(angle)
    by_scaled = by_angle * np.exp(log_tail) / np.hypot(1, scaled) + scaled / (1 + scaled**2)
    by_location = -by_scaled * np.exp(-log_scale)
    gradient = np.array(
        [by_location, 1 - by_scaled * scaled, -by_angle, by_angle * (angle + skew) - 1]
    )
    return counts @ (np.sinh(angle) ** 2 / 2 - _log_slope(BINS, *shape)), gradient @ counts


def _anomalies(
    low: Array, high: Array, design: Array, in_season: Array, tile: Array, at: slice
) -> _Anomalies:
    tile[(tile < low[at]) | (tile > high[at])] = np.nan
    seen = ~np.isnan(tile)
    ridge = np.array([1e-12, *[1e-3] * (design.shape[1] - 1)])
    normal = design @ masked_regression(design, tile, ridge).coefficients
    anomalies = np.where(seen, tile - normal, 0.0)
    count = in_season @ seen
    mean = in_season @ normal / in_season.sum(axis=1, keepdims=True).clip(1)
    spread = np.sqrt(in_season @ anomalies**2 / count.clip(1))
    usable = (count >= MIN_VALUES) & (spread > 1e-5 * np.abs(mean))
    spread = np.where(usable, spread, 1.0)
    seasons = in_season.argmax(axis=0)
    bins = np.rint((anomalies / spread[seasons] - BINS[0]) / (BINS[1] - BINS[0]))
    counted = seen & usable[seasons] & (bins >= 0) & (bins < len(BINS))
    index = (bins + len(BINS) * seasons[:, None])[counted].astype(np.intp)
    histogram = np.bincount(index, minlength=len(in_season) * len(BINS))
    # A constant place then has exactly constant scores.
    mean = np.where(usable.any(axis=0), mean, 0.0)
    return _Anomalies(mean, spread, usable, histogram.reshape(-1, len(BINS)))

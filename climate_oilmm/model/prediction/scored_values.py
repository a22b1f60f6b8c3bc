"""What a value of a transformed view says of the scores, which is where a scenario acts."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from scipy.special import softmax

from climate_oilmm.core.arrays import Array
from climate_oilmm.model.prediction.anamorphosis import curve_of_sum
from climate_oilmm.model.prediction.pointwise import Pointwise

# Standard scores: close together where values are likely, and out to those in the wrong units.
SCORES = 2 * np.sinh(np.linspace(-5, 5, 4001))
# A sum of many terms has a smooth curve, so it is worked out at fewer scores.
CURVE_VALUES = 1_000_000
WIDEST_STRIDE = 50
# In standard deviations.
ROUNDING = 1e-6


@dataclass(frozen=True)
class Curve:
    """A value's `gaps` from its mean at `SCORES` of its linear part, and the `lowest` there is."""

    gaps: Array
    std: float
    lowest: float

    @classmethod
    def of(cls, points: Pointwise, weights: Array, std: float) -> Curve:
        """For the sum of (step, column) `weights` times the values."""
        at = points.hidden & (weights != 0)
        weights = weights[at]
        transform = points.transform.at(at)
        mean = points.mean[at]
        centre = points.score_mean[at]
        spread = np.sign(weights) * points.score_std[at]
        stride = min(1 + len(weights) * len(SCORES) // CURVE_VALUES, WIDEST_STRIDE)
        scores = np.union1d(SCORES[::stride], SCORES[-1])
        batches = np.array_split(scores[:, None], 1 + len(weights) * len(scores) // CURVE_VALUES)
        sums = [(transform.to_values(centre + spread * z) - mean) @ weights for z in batches]
        together = np.interp(SCORES, scores, np.concatenate(sums))
        gaps = curve_of_sum(SCORES, together, np.abs(weights) @ points.std[at], std)
        lowest = np.sum(np.where(weights > 0, weights * (transform.floor - mean), -np.inf))
        return cls(np.maximum.accumulate(gaps), std, lowest if at.any() else -np.inf)

    def at_floor(self, gap: float) -> bool:
        return bool(gap <= self.lowest + ROUNDING * self.std)

    def linear(self, gap: float) -> float:
        """The linear part's gap. The floor stands for many, and gets their mean."""
        tied = self.gaps <= self.lowest + ROUNDING * self.std
        if self.at_floor(gap) and tied.any():
            return self.std * _moments(np.where(tied, 0.0, -np.inf))[0]
        return self.std * float(np.interp(gap, self.gaps, SCORES))

    def observation(self, gap: float, error: float) -> tuple[float, float]:
        """The gap and the noise of the linear part that leave it the right mean and variance."""
        if not error:
            return self.linear(gap), 0.0
        blurred = error**2 + np.gradient(self.gaps) ** 2
        mean, variance = _moments(-((gap - self.gaps) ** 2 / blurred + np.log(blurred)) / 2)
        learned = max(1 - variance, ROUNDING**0.5)
        return self.std * mean / learned, self.std**2 * variance / learned


def _moments(log_likelihood: Array) -> tuple[float, float]:
    """The mean and the variance of a standard normal score, given its likelihood at `SCORES`."""
    weights = softmax(log_likelihood - SCORES**2 / 2) * np.gradient(SCORES)
    mean = np.average(SCORES, weights=weights)
    return mean, np.average((SCORES - mean) ** 2, weights=weights)

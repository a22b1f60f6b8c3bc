"""A weighted sum of transformed values as a function of one normal score.

This is the discrete Gaussian model of geostatistics. If all the scores moved together, the sum
would follow a curve that is the sum of theirs. They do not, so that curve is smoothed until its
spread is the sum's. It keeps the floor, and loses the skew as the sum has more independent terms.
"""

from __future__ import annotations

from dataclasses import dataclass
from functools import cache, cached_property

import numpy as np

from climate_oilmm.core.arrays import Array

# The standard scores at which curves are tabulated. Beyond them they go on straight.
NODES = np.linspace(-5, 5, 21)
# Curves are smoothed at so many correlations, and interpolated between those.
CORRELATIONS = 17
QUADRATURE = np.polynomial.hermite_e.hermegauss(40)


@dataclass(frozen=True)
class Anamorphosis:
    """From a standard score to a deviation from the mean, whose spread is `std`.

    `together` is the curve at `NODES`, and `widest` the spread, were the terms to move as one.
    The variance `added` is that of Gaussian errors beside the terms, which dilute the skew.
    """

    together: Array
    widest: Array
    std: Array
    added: Array | float

    @property
    def floor(self) -> float:
        return -np.inf

    def to_values(self, scores: Array) -> Array:
        position = (scores - NODES[0]) / (NODES[1] - NODES[0])
        left = np.nan_to_num(position).clip(0, len(NODES) - 2).astype(int)
        low, high = self._segment(left)
        return low + (position - left) * (high - low)

    def to_scores(self, values: Array) -> Array:
        left = sum((knot <= values for knot in self._curve[1:-1]), np.zeros(values.shape, int))
        low, high = self._segment(left)
        return NODES[left] + (NODES[1] - NODES[0]) * (values - low) / (high - low + 1e-30)

    def _segment(self, left: Array) -> tuple[Array, Array]:
        elements: tuple[Array, ...] = np.indices(self.std.shape, sparse=True)
        return self._curve[(left, *elements)], self._curve[(left + 1, *elements)]

    @cached_property
    def _curve(self) -> Array:
        of_terms = np.maximum(self.std - self.added / (self.std + 1e-100), 0)
        correlation, excess = _support(of_terms, self.widest)
        curve = np.multiply.outer(NODES, excess + self.std - of_terms)
        for k, smoothing in enumerate(_smoothings()):
            weight = 1 - np.abs(correlation * (CORRELATIONS - 1) - k)
            at = weight > 0
            curve[:, at] += weight[at] * (smoothing @ self.together[:, at])
        return np.maximum.accumulate(curve)


def curve_of_sum(scores: Array, together: Array, widest: float, std: float) -> Array:
    """The same curve for one sum, at any increasing `scores`."""
    correlation, excess = _support(std, widest)
    return _smoothed(scores, together, correlation) + excess * scores


def _support(std: Array | float, widest: Array | float) -> tuple[Array, Array]:
    """The terms' correlation with their sum, and the spread that only added errors can give."""
    return np.minimum(std / (widest + 1e-300), 1), np.maximum(std - widest, 0)


def _smoothed(scores: Array, curve: Array, correlation: Array | float) -> Array:
    """The curve's mean given another score, with which its own has this correlation."""
    nodes, weights = QUADRATURE
    at = correlation * scores[:, None] + np.sqrt(1 - correlation**2) * nodes
    left = np.searchsorted(scores[1:-1], at)
    slopes = np.diff(curve) / np.diff(scores)
    return (curve[left] + slopes[left] * (at - scores[left])) @ weights / weights.sum()


@cache
def _smoothings() -> list[Array]:
    units = np.eye(len(NODES))
    correlations = np.linspace(0, 1, CORRELATIONS)
    return [np.column_stack([_smoothed(NODES, unit, r) for unit in units]) for r in correlations]

"""Many series at once as levels between cuts, each series about a slope of its own.

The (series, month) arrays are taken flat. An edge is the flat index at which a level begins, so
the start of each series is one, and all the other edges are cuts.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from climate_oilmm.core.arrays import Array

# A shorter excursion is weather, or a run of errors.
MIN_LENGTH = 6


class Levels(NamedTuple):
    """By edge: the `mean` after it with the slope taken off, and the `size` of the step at it.

    By series: the posterior mean `slope`, and the data's `score` and `information` about it.
    """

    edges: Array
    mean: Array
    variance: Array
    size: Array
    size_variance: Array
    slope: Array
    score: Array
    information: Array


class Series:
    """The `precision` is zero in gaps. The edges that `fixed` marks are never moved or dropped."""

    def __init__(
        self, times: Array, values: Array, precision: Array, fixed: Array, slope_prior: float
    ) -> None:
        timed = precision * times
        terms = precision, precision * values, timed, timed * values, timed * times
        self._terms = np.reshape(terms, (len(terms), -1))
        self._count = np.cumsum(precision > 0)
        self._fixed = fixed.ravel()
        self._length = values.shape[1]
        self._slope_prior = slope_prior

    def revised(self, edges: Array, threshold: float) -> Levels:
        """With cuts added, moved and dropped, until each is worth `threshold` in chi-square."""
        # Two steps in opposite directions hide each other, so a candidate needs less.
        for _ in range(2 if np.isfinite(threshold) else 0):
            cuts, gains = self._best_cuts(edges)
            if not np.any(worthy := gains > threshold / 3):
                break
            edges = np.union1d(edges, cuts[worthy])
        edges = self._pruned(edges, threshold / 2).edges
        # A cut that was placed before its neighbours may be misdated. Alternate ones move at once.
        for parity in (0, 1):
            free = ~self._fixed[edges]
            rank = np.arange(len(edges)) - np.maximum.accumulate(~free * np.arange(len(edges)))
            if np.any(moving := free & (rank % 2 != parity)):
                cuts = self._best_cuts(edges[~moving])[0]
                edges[moving] = cuts[np.cumsum(~moving)[moving] - 1]
        return self._pruned(edges, threshold)

    def _best_cuts(self, edges: Array) -> tuple[Array, Array]:
        """The best cut in each level, and its chi-square."""
        precision, weighted = self._terms[:2]
        lengths = np.diff(edges, append=len(precision))
        weight, total = np.add.reduceat(self._terms[:2], edges, axis=1)

        def by_month(by_level: Array) -> Array:
            return np.repeat(by_level, lengths)

        # Both sums have no units and end each level at a known value, so one run serves all levels.
        excess = weighted - precision * by_month(total / weight)
        excess = np.cumsum(excess * by_month(weight**-0.5))[:-1]
        share = np.cumsum(precision * by_month(1 / weight))[:-1] % 1
        ends = self._count[edges + lengths - 1]
        before: Array = self._count[:-1] - by_month(np.append(0, ends[:-1]))[1:]
        after = by_month(ends)[1:] - self._count[:-1]
        allowed = (np.minimum(before, after) >= MIN_LENGTH) & (precision[1:] > 0)
        gain = np.zeros(len(precision))
        np.divide(excess**2, share * (1 - share), out=gain[1:], where=allowed)
        best = np.maximum.reduceat(gain, edges)
        peaks = np.flatnonzero(gain == by_month(best))
        return peaks[np.searchsorted(peaks, edges)], best

    def _pruned(self, edges: Array, threshold: float) -> Levels:
        """Each series loses its weakest cut, until all are worth `threshold`."""
        sums = np.add.reduceat(self._terms, edges, axis=1)
        while True:
            levels = self._levels(edges, sums)
            series, month = np.divmod(edges, self._length)
            worth = np.where(self._fixed[edges], np.inf, levels.size**2 / levels.size_variance)
            weakest = np.minimum.reduceat(worth, np.flatnonzero(month == 0))[series]
            kept = np.flatnonzero((worth >= threshold) | (worth > weakest))
            if len(kept) == len(edges):
                return levels
            edges = edges[kept]
            sums = np.add.reduceat(sums, kept, axis=1)

    def _levels(self, edges: Array, sums: Array) -> Levels:
        weight, total, time, product, square = sums
        series = edges // self._length
        centre = time / weight
        score = np.bincount(series, product - centre * total)
        information = np.bincount(series, square - centre * time)
        slope_variance = self._slope_prior / (1 + self._slope_prior * information)
        slope = slope_variance * score
        mean = total / weight - slope[series] * centre
        before = np.arange(len(edges)) - 1
        size = mean - mean[before]
        variance = 1 / weight
        of_slope = slope_variance[series] * (centre - centre[before]) ** 2
        size_variance = variance + variance[before] + of_slope
        return Levels(edges, mean, variance, size, size_variance, slope, score, information)

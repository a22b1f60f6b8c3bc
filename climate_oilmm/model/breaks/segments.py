"""Many series at once as levels between cuts, each series about a slope of its own.

The series are laid end to end, without their gaps. An edge is the index at which a level begins, so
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


class JoinedSeries:
    """The arrays are by value. The edges that `fixed` marks are never moved or dropped."""

    def __init__(
        self,
        series: Array,
        times: Array,
        values: Array,
        precision: Array,
        fixed: Array,
        slope_prior: float,
    ) -> None:
        timed = precision * times
        weighted = precision * values
        self._terms = np.array([precision, weighted, timed, timed * values, timed * times])
        self._series = series
        self._fixed = fixed
        self._slope_prior = slope_prior

    def revised(self, edges: Array, threshold: float) -> Levels:
        """With cuts added, moved and dropped, until each is worth `threshold` in chi-square."""
        spans = np.array([edges, np.append(edges[1:], len(self._series))])
        # Two steps in opposite directions hide each other, so a candidate needs less.
        for _ in range(2 if np.isfinite(threshold) else 0):
            cuts, gains = self._best_cuts(*spans)
            if not np.any(worthy := gains > threshold / 3):
                break
            edges = np.union1d(edges, cuts[worthy])
            spans = np.array([[spans[0], cuts], [cuts, spans[1]]])[..., worthy].reshape(2, -1)
        edges = self._pruned(edges, threshold / 2).edges
        # A cut that was placed before its neighbours may be misdated. Alternate ones move at once.
        for parity in (0, 1):
            free = ~self._fixed[edges]
            rank = np.arange(len(edges)) - np.maximum.accumulate(~free * np.arange(len(edges)))
            if len(moving := np.flatnonzero(free & (rank % 2 != parity))):
                ends = np.append(edges, len(self._series))[moving + 1]
                edges[moving] = self._best_cuts(edges[moving - 1], ends)[0]
        return self._pruned(edges, threshold)

    def _best_cuts(self, starts: Array, ends: Array) -> tuple[Array, Array]:
        """The best cut in each of these spans, and its chi-square."""
        lengths = ends - starts
        firsts = np.cumsum(lengths) - lengths

        def by_month(by_span: Array) -> Array:
            return np.repeat(by_span, lengths)

        rank = np.arange(lengths.sum()) - by_month(firsts)
        precision, weighted = terms = self._terms[:2].take(by_month(starts) + rank, axis=1)
        weight, total = np.add.reduceat(terms, firsts, axis=1)
        # Both sums have no units and end each span at a known value, so one run serves all spans.
        excess = weighted - precision * by_month(total / weight)
        excess = np.cumsum(excess * by_month(weight**-0.5))[:-1]
        share = np.cumsum(precision * by_month(1 / weight))[:-1]
        share -= np.floor(share)
        allowed = (rank >= MIN_LENGTH) & (rank <= by_month(lengths - MIN_LENGTH))
        gain = np.zeros(len(rank))
        np.divide(excess**2, share * (1 - share), out=gain[1:], where=allowed[1:])
        best = np.maximum.reduceat(gain, firsts)
        peaks = np.flatnonzero(gain == by_month(best))
        return starts + rank[peaks[np.searchsorted(peaks, firsts)]], best

    def _pruned(self, edges: Array, threshold: float) -> Levels:
        """Each series loses its weakest cut, until all are worth `threshold`."""
        sums = np.add.reduceat(self._terms, edges, axis=1)
        while True:
            levels = self._levels(edges, sums)
            series = self._series[edges]
            worth = np.where(self._fixed[edges], np.inf, levels.size**2 / levels.size_variance)
            weakest = np.full(series[-1] + 1, np.inf)
            np.minimum.at(weakest, series, worth)
            kept = np.flatnonzero((worth >= threshold) | (worth > weakest[series]))
            if len(kept) == len(edges):
                return levels
            edges = edges[kept]
            sums = np.add.reduceat(sums, kept, axis=1)

    def _levels(self, edges: Array, sums: Array) -> Levels:
        weight, total, time, product, square = sums
        series = self._series[edges]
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

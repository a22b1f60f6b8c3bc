"""One series as levels between cuts, about a slope of its own."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from climate_oilmm.core.arrays import Array

# A shorter excursion is weather, or a run of errors.
MIN_LENGTH = 6


@dataclass(frozen=True)
class Levels:
    """By segment: its `mean` with the slope taken off, that mean's `variance`, and its `centre`.

    The slope's posterior has a `slope_variance`. The data give its `score` and `information`.
    """

    mean: Array
    variance: Array
    centre: Array
    slope: float
    slope_variance: float
    score: float
    information: float

    @property
    def sizes(self) -> Array:
        return self.mean[1:] - self.mean[:-1]

    @property
    def size_variance(self) -> Array:
        apart = self.centre[1:] - self.centre[:-1]
        return self.variance[1:] + self.variance[:-1] + self.slope_variance * apart**2


class Series:
    """Values with these precisions. A cut is the index of the first value at a new level."""

    def __init__(self, times: Array, values: Array, precision: Array, slope_prior: float) -> None:
        terms = precision * np.stack([times**0, values, times, times * values, times**2])
        self._sums = np.zeros((len(terms), len(times) + 1))
        np.cumsum(terms, axis=1, out=self._sums[:, 1:])
        self._slope_prior = slope_prior
        self._length = len(times)

    def levels(self, cuts: list[int]) -> Levels:
        ends = self._sums[:, [0, *cuts, self._length]]
        weight, total, time, product, square = ends[:, 1:] - ends[:, :-1]
        centre = time / weight
        score = (product - centre * total).sum()
        information = (square - centre * time).sum()
        variance = self._slope_prior / (1 + self._slope_prior * information)
        slope = variance * score
        mean = total / weight - slope * centre
        return Levels(mean, 1 / weight, centre, slope, variance, score, information)

    def revised(self, cuts: list[int], fixed: list[int], threshold: float) -> list[int]:
        """With cuts added, moved and dropped, until each is worth `threshold` in chi-square."""
        edges = [0, *cuts, self._length]
        # Two steps in opposite directions hide each other, so a candidate needs less.
        for _ in range(2):
            splits = map(self._best_cut, edges, edges[1:])
            added = [cut for cut, gain in splits if gain > threshold / 3]
            if not added:
                break
            edges = sorted(edges + added)
        cuts = self._pruned(edges[1:-1], fixed, threshold / 2)
        edges = [0, *cuts, self._length]
        for i, cut in enumerate(cuts, 1):
            best, gain = self._best_cut(edges[i - 1], edges[i + 1])
            edges[i] = best if gain and cut not in fixed else cut
        return self._pruned(edges[1:-1], fixed, threshold)

    def _best_cut(self, start: int, stop: int) -> tuple[int, float]:
        first = start + MIN_LENGTH
        if stop - first < MIN_LENGTH:
            return start, 0.0
        sums = self._sums[:2]
        weight, total = sums[:, first : stop - MIN_LENGTH + 1] - sums[:, start, None]
        whole_weight, whole = sums[:, stop] - sums[:, start]
        share = weight / whole_weight
        gain = (total - share * whole) ** 2 / (weight * (1 - share))
        best = int(gain.argmax())
        return first + best, gain[best]

    def _pruned(self, cuts: list[int], fixed: list[int], threshold: float) -> list[int]:
        while free := [i for i, cut in enumerate(cuts) if cut not in fixed]:
            levels = self.levels(cuts)
            worth = levels.sizes**2 / levels.size_variance
            weakest = min(free, key=worth.__getitem__)
            if worth[weakest] > threshold:
                break
            cuts = cuts[:weakest] + cuts[weakest + 1 :]
        return cuts

"""Univariate distributions, one for each element of an array, behind one interface."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Protocol

import numpy as np
from scipy.special import ndtr, ndtri

from climate_oilmm.core.arrays import Array

# Evenly spread, so that a mean over the quantiles at these levels is one over the distribution.
LEVELS = (np.arange(50) + 0.5) / 50
# A point mass is the limit of a Gaussian with this spread.
TINY = np.float64(1e-100)
# The draws of so many outputs' mixtures are held at once: 4 MB for a thousand draws.
MIXTURE_OUTPUTS = 512
# The draws are pooled into so many Gaussians, which keeps their mean and their variance.
POOLS = 32
# Bisection alone would find a quantile in so many steps.
MOST_ITERATIONS = 30


class Distribution(ABC):
    """Every statistic is NaN where the `mean` is."""

    mean: Array
    std: Array

    @abstractmethod
    def cdf(self, values: Array, strict: Array | bool = False) -> Array:
        """P(X <= values), or P(X < values) where `strict`. Both may have more leading axes."""

    @abstractmethod
    def quantile(self, levels: Array) -> Array:
        """The quantiles, along a new first axis."""

    def pit_and_crps(self, observed: Array, rng: np.random.Generator) -> tuple[Array, Array]:
        """The probability integral transform and the continuous ranked probability score.

        The first is randomised at point masses, so that it is uniform. The second is twice the
        mean quantile score.
        """
        below = self.cdf(observed, strict=True)
        pit = below + rng.random(below.shape) * (self.cdf(observed) - below)
        quantiles = self.quantile(LEVELS)
        errors = quantiles - np.expand_dims(observed, -quantiles.ndim)
        losses = errors * ((errors > 0) - _along_first(LEVELS, quantiles))
        return pit, 2 * losses.mean(axis=-quantiles.ndim)


@dataclass(frozen=True)
class Gaussian(Distribution):
    """With no spread, a point mass."""

    mean: Array
    std: Array

    def cdf(self, values: Array, strict: Array | bool = False) -> Array:
        gaps = values - self.mean
        smooth = ndtr(gaps / np.maximum(self.std, TINY))
        return smooth if self.std.all() else np.where(self.std == 0, _step(gaps, strict), smooth)

    def quantile(self, levels: Array) -> Array:
        return self.mean + np.multiply.outer(ndtri(levels), self.std)

    def pit_and_crps(self, observed: Array, rng: np.random.Generator) -> tuple[Array, Array]:
        errors = observed - self.mean
        z = errors / np.maximum(self.std, TINY)
        pit = ndtr(z)
        twice_density = np.sqrt(2 / np.pi) * np.exp(-0.5 * z * z)
        return pit, errors * (2 * pit - 1) + self.std * (twice_density - 1 / np.sqrt(np.pi))


@dataclass(frozen=True)
class GaussianMixture(Distribution):
    """mean + loadings @ draw + noise, shaped (row, output), where all draws are equally likely.

    `factors(row)` gives (output, k) loadings and (draw, k) zero-mean draws, since all rows at once
    would be too large. The Gaussian noise makes up the rest of the spread.
    """

    mean: Array
    std: Array
    factors: Callable[[int], tuple[Array, Array]]

    def cdf(self, values: Array, strict: Array | bool = False) -> Array:
        gaps = values - self.mean
        result = _step(gaps, strict)
        for row, at, shares, centres, spreads in self._components():
            standard = gaps[..., row, at, None] / self.std[row, at, None]
            result[..., row, at] = np.vecdot(ndtr((standard - centres) / spreads), shares)
        return result

    def quantile(self, levels: Array) -> Array:
        result = np.repeat(self.mean[None], len(levels), axis=0)
        for row, at, *components in self._components():
            for k, level in enumerate(levels):
                result[k, row, at] += self.std[row, at] * _mixture_quantile(level, *components)
        return result

    def _components(self) -> Iterator[tuple[int, Array, Array, Array, Array]]:
        """Some uncertain outputs of a row, with their shares and standard centres and spreads."""
        for row, std in enumerate(self.std):
            if not len(uncertain := np.flatnonzero(std > 0)):
                continue
            loadings, draws = self.factors(row)
            for at in np.array_split(uncertain, 1 + len(uncertain) // MIXTURE_OUTPUTS):
                shares, centres, squares = _pooled(loadings[at] / std[at, None] @ draws.T)
                noise = (1 - np.vecdot(squares, shares)[:, None]).clip(1e-12)
                yield row, at, shares, centres, np.sqrt(squares - centres**2 + noise)


@dataclass(frozen=True)
class Ensemble(Distribution):
    """Equally likely `members`, along the first axis. Their mean may be known, as `expected`."""

    members: Array
    expected: Array | None = None

    @cached_property
    def mean(self) -> Array:  # type: ignore[override]
        return self.members.mean(axis=0) if self.expected is None else self.expected

    @cached_property
    def std(self) -> Array:  # type: ignore[override]
        # Members that are all alike then have no spread at all.
        return (self.members - self.members[0]).std(axis=0)

    def cdf(self, values: Array, strict: Array | bool = False) -> Array:
        limits = np.where(strict, np.nextafter(values, -np.inf, dtype=float), values)
        axis = -self.members.ndim
        shares = np.mean(self.members <= np.expand_dims(limits, axis), axis=axis)
        return np.where(np.isnan(values + self.members[0]), np.nan, shares)

    def quantile(self, levels: Array) -> Array:
        ordered = np.sort(self.members, axis=0)
        return order_statistics(ordered, _along_first(levels, ordered), len(ordered))


class Quantiles(Ensemble):
    """An ensemble of the quantiles at `LEVELS`, with a cdf that is linear between them."""

    @classmethod
    def through(cls, quantiles: Array, expected: Array | None = None) -> Quantiles:
        """From those at `LEVELS`, or at fewer `even_levels`."""
        if (count := len(quantiles)) < len(LEVELS):
            nodes = ndtri(even_levels(count))
            weights = [np.interp(ndtri(LEVELS), nodes, unit) for unit in np.eye(count)]
            quantiles = np.tensordot(weights, quantiles, (0, 0))
        return cls(quantiles, expected)

    def quantile(self, levels: Array) -> Array:
        return self.members if levels is LEVELS else super().quantile(levels)

    def cdf(self, values: Array, strict: Array | bool = False) -> Array:
        table = self.members
        # Rounding must not part the values that are tied, as dry ones are.
        rounding = 1e-5 * (table[-1] - table[0]) + 1e-6 * np.abs(table[0]) + 1e-100
        values = values + np.where(strict, -rounding, rounding)
        count = sum((member <= values for member in table), np.zeros(values.shape, int))
        elements = tuple(np.indices(table.shape[1:]))
        low = table[((count - 1).clip(0), *elements)]
        high = table[(count.clip(max=len(table) - 1), *elements)]
        inside = (values - low) / np.where(high > low, high - low, np.inf) - 0.5 * (high > low)
        return (count + inside) / len(table)


@dataclass(frozen=True)
class Rescaled(Distribution):
    """A distribution with the shape of another."""

    mean: Array
    std: Array
    like: Distribution

    def cdf(self, values: Array, strict: Array | bool = False) -> Array:
        standard = (values - self.mean) / np.where(self.std > 0, self.std, 1.0)
        return self.like.cdf(self.like.mean + self.like.std * standard.clip(-1e9, 1e9), strict)

    def quantile(self, levels: Array) -> Array:
        ratio = self.std / np.where(self.like.std > 0, self.like.std, 1.0)
        return self.mean + ratio * (self.like.quantile(levels) - self.like.mean)


class Transform(Protocol):
    """A non-decreasing map from normal scores to values, which may have a mass at its `floor`."""

    @property
    def floor(self) -> Array | float:
        """The lowest value, or minus infinity."""

    def to_scores(self, values: Array) -> Array:
        """The highest score of each value, none of which is below the floor."""

    def to_values(self, scores: Array) -> Array: ...


@dataclass(frozen=True)
class Transformed(Distribution):
    """(transform(score) - shift) * scale, whose `mean` and `std` are known already.

    Where the score has no spread, the value is the mean itself, so that data stay exact.
    """

    mean: Array
    std: Array
    scores: Distribution
    transform: Transform
    shift: Array | float = 0.0
    scale: Array | float = 1.0

    def cdf(self, values: Array, strict: Array | bool = False) -> Array:
        plain = values / self.scale + self.shift
        floor = self.transform.floor
        chance = self.scores.cdf(self.transform.to_scores(np.maximum(plain, floor)))
        chance *= _step(plain - floor, strict)
        chance = np.where(self.scores.std > 0, chance, _step(values - self.mean, strict))
        return chance + 0 * self.mean

    def quantile(self, levels: Array) -> Array:
        values = (self.transform.to_values(self.scores.quantile(levels)) - self.shift) * self.scale
        return np.where(self.scores.std > 0, values, self.mean)


def normal_density(z: Array) -> Array:
    return np.exp(-(z**2) / 2) / np.sqrt(2 * np.pi)


def even_levels(count: int) -> Array:
    """Over the range of `LEVELS`, evenly spread in normal score, in which quantiles are smooth."""
    return ndtr(np.linspace(ndtri(LEVELS[0]), ndtri(LEVELS[-1]), count))


def tercile_outcomes(observed: Array, edges: Array) -> Array:
    """(category, ...): one for the category observed, zero for the others, NaN if not known."""
    low, high = observed > edges
    known = np.isfinite(observed) & (edges[1] > edges[0])
    return np.where(known, [~low, low & ~high, high], np.nan)


def order_statistics(ordered: Array, levels: Array, count: Array | int) -> Array:
    """Hazen's quantiles of the first `count` values along the first axis, which are in order."""
    rank = np.clip(levels * count - 0.5, 0, count - 1)
    whole = rank.astype(int)
    fraction = rank - whole
    # Flat indices are several times as fast as take_along_axis.
    size = ordered[0].size
    at = whole * size + np.arange(size).reshape(ordered.shape[1:])
    low = ordered.take(at)
    return low + fraction * (ordered.take(at + size * (fraction > 0)) - low)


def _along_first(levels: Array, like: Array) -> Array:
    return levels.reshape(-1, *[1] * (like.ndim - 1))


def _step(gaps: Array, strict: Array | bool) -> Array:
    """The cdf of a point mass at zero."""
    return np.heaviside(gaps, np.where(strict, 0.0, 1.0))


def _pooled(draws: Array) -> tuple[Array, Array, Array]:
    """The share, mean and mean square of each pool, (output, pool). It overwrites the `draws`.

    Pools are cut half by rank, most finely in the tails, and half by value. By rank alone, one
    could span the gap between two peaks, and its wide Gaussian would fatten the tails.
    """
    n_outputs, count = draws.shape
    if count <= POOLS:
        return np.full(draws.shape, 1 / count), draws, draws**2
    draws.sort()
    ranks = np.arccos(np.linspace(1, -1, count)) / np.pi
    places = np.outer(draws[:, -1] - draws[:, 0] + 1e-6, ranks)
    places += draws
    edges = np.linspace(places[:, 0], places[:, -1], POOLS, endpoint=False, axis=1)
    starts = np.array(list(map(np.ndarray.searchsorted, places, edges)))
    counts = np.diff(starts, append=count)
    # An empty pool gets the next draw, with no share.
    flat = (starts + count * np.arange(n_outputs)[:, None]).ravel()
    sums = np.add.reduceat(draws.ravel(), flat).reshape(counts.shape)
    draws **= 2
    squares = np.add.reduceat(draws.ravel(), flat).reshape(counts.shape)
    return counts / count, sums / counts.clip(1), squares / counts.clip(1)


def _mixture_quantile(level: float, shares: Array, centres: Array, spreads: Array) -> Array:
    """Newton's method from the normal's quantile, falling back on bisection."""
    own = centres + ndtri(level) * spreads
    low = own.min(axis=1)
    high = own.max(axis=1)
    x = np.clip(ndtri(level), low, high)
    at = np.arange(len(x))
    for _ in range(MOST_ITERATIONS):
        z = (x[at, None] - centres[at]) / spreads[at]
        miss = level - np.vecdot(ndtr(z), shares[at])
        density = np.vecdot(normal_density(z) / spreads[at], shares[at])
        low[at[miss > 0]] = x[at[miss > 0]]
        high[at[miss < 0]] = x[at[miss < 0]]
        trial = x[at] + miss / (density + 1e-100)
        inside = (low[at] <= trial) & (trial <= high[at])
        x[at] = np.where(inside, trial, (low[at] + high[at]) / 2)
        # Newton's step squares the error.
        at = at[~inside | (np.abs(miss) > 1e-3 * min(level, 1 - level))]
        if not len(at):
            break
    return x

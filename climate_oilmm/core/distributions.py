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
from climate_oilmm.core.compiling import compiled

# Evenly spread, so that a mean over the quantiles at these levels is one over the distribution.
LEVELS = (np.arange(50) + 0.5) / 50
# Quantiles that are smooth in their normal score follow from those at a few even scores.
FEW_LEVELS = ndtr(np.linspace(ndtri(LEVELS[0]), ndtri(LEVELS[-1]), 7))
# A point mass is the limit of a Gaussian with this spread.
TINY = np.float64(1e-100)
# The centres of so many outputs' mixtures are held at once: 8 MB for a thousand components.
MIXTURE_OUTPUTS = 1024
# Beyond this many standard deviations, a component's tail is under 1e-11 and counts as nothing.
TAIL_Z = 7.0
# The normal distribution and its density at nodes. A Taylor series from the nearest one is right
# to 1e-11, and several times as fast as the error function.
_NODES_PER_UNIT = 128
_NODES = np.arange(-TAIL_Z, TAIL_Z + 0.1, 1 / _NODES_PER_UNIT)
_TABLE = np.column_stack([ndtr(_NODES), np.exp(-(_NODES**2) / 2) / np.sqrt(2 * np.pi)])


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

    `factors()` yields each row's (output, k) loadings and (draw, k) zero-mean draws, since all rows
    at once would be too large. `factor_variance()` is the variance of their product.
    """

    mean: Array
    noise_variance: Array | float
    factors: Callable[[], Iterator[tuple[Array, Array]]]
    factor_variance: Callable[[], Array]

    @cached_property
    def std(self) -> Array:  # type: ignore[override]
        return np.sqrt((self.noise_variance + self.factor_variance() + 0 * self.mean).clip(0))

    def cdf(self, values: Array, strict: Array | bool = False) -> Array:
        gaps = values - self.mean
        result = _step(gaps, strict)
        for row, at, centres, spread in self._components():
            for k in np.ndindex(gaps.shape[:-2]):
                result[k][row, at] = _mixture_cdf(centres, spread, gaps[k][row, at])
        return np.where(np.isnan(gaps), np.nan, result)

    def quantile(self, levels: Array) -> Array:
        result = np.repeat(self.mean[None], len(levels), axis=0)
        for row, at, centres, spread in self._components():
            std = np.sqrt(np.mean(centres**2, axis=1) + spread**2)
            for k, level in enumerate(levels):
                result[k, row, at] += _mixture_quantile(centres, spread, level, ndtri(level) * std)
        return result

    def _components(self) -> Iterator[tuple[int, Array, Array, Array]]:
        """For the values that are uncertain: a row, outputs, their centres and their spread."""
        spreads = np.sqrt(self.noise_variance + 0 * self.mean)
        for row, (loadings, draws) in enumerate(self.factors()):
            spread = spreads[row]
            uncertain = np.flatnonzero(np.isfinite(spread) & ((spread > 0) | loadings.any(axis=1)))
            for start in range(0, len(uncertain), MIXTURE_OUTPUTS):
                at = uncertain[start : start + MIXTURE_OUTPUTS]
                yield row, at, loadings[at] @ draws.T, spread[at]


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
        """From those at `LEVELS` or at `FEW_LEVELS`."""
        if len(quantiles) == len(FEW_LEVELS):
            units = np.eye(len(FEW_LEVELS))
            weights = [np.interp(ndtri(LEVELS), ndtri(FEW_LEVELS), unit) for unit in units]
            quantiles = np.tensordot(weights, quantiles, (0, 0))
        return cls(quantiles, expected)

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


def tercile_outcomes(observed: Array, edges: Array) -> Array:
    """(category, ...): one for the category observed, zero for the others, NaN if not known."""
    low, high = observed > edges
    known = np.isfinite(observed) & (edges[1] > edges[0])
    return np.where(known, [~low, low & ~high, high], np.nan)


def order_statistics(ordered: Array, levels: Array, count: Array | int) -> Array:
    """Hazen's quantiles of the first `count` values along the first axis, which are in order."""
    rank = np.clip(levels * count - 0.5, 0, count - 1)
    low = np.take_along_axis(ordered, np.floor(rank).astype(int), 0)
    high = np.take_along_axis(ordered, np.ceil(rank).astype(int), 0)
    return low + rank % 1 * (high - low)


def _along_first(levels: Array, like: Array) -> Array:
    return levels.reshape(-1, *[1] * (like.ndim - 1))


def _step(gaps: Array, strict: Array | bool) -> Array:
    """The cdf of a point mass at zero."""
    return np.heaviside(gaps, np.where(strict, 0.0, 1.0))


@compiled
def _cdf_and_density(centres: Array, spread: float, x: float) -> tuple[float, float]:
    """P(value < x), and the density at x."""
    probability = 0.0
    density = 0.0
    inverse = 1 / (spread + 1e-300)
    for centre in centres:
        z = (x - centre) * inverse
        if z > TAIL_Z:
            probability += 1.0
        elif z > -TAIL_Z:
            node = int((z + TAIL_Z) * _NODES_PER_UNIT + 0.5)
            at = node / _NODES_PER_UNIT - TAIL_Z
            height = _TABLE[node, 1]
            step = z - at
            higher_order = step * (step * (at * at - 1) * (1 / 6) - at / 2)
            probability += _TABLE[node, 0] + height * step * (1 + higher_order)
            density += height * (1 - at * step)
    return probability / len(centres), density * inverse / len(centres)


@compiled
def _mixture_cdf(centres: Array, spread: Array, x: Array) -> Array:
    """`centres` is (output, component)."""
    out = np.empty(len(x))
    for j in range(len(x)):
        out[j] = _cdf_and_density(centres[j], spread[j], x[j])[0]
    return out


@compiled
def _mixture_quantile(centres: Array, spread: Array, level: float, guess: Array) -> Array:
    """Newton's method from `guess`, falling back on bisection."""
    out = np.empty(len(guess))
    for j in range(len(guess)):
        low = centres[j, 0]
        high = centres[j, 0]
        for centre in centres[j]:
            low = min(low, centre)
            high = max(high, centre)
        low = low - TAIL_Z * spread[j]
        high = high + TAIL_Z * spread[j]
        tolerance = 1e-6 * (high - low)
        x = min(max(guess[j], low), high)
        while high - low > tolerance:
            probability, density = _cdf_and_density(centres[j], spread[j], x)
            if probability < level:
                low = x
            else:
                high = x
            step = (level - probability) / density if density > 0 else high - low + tolerance
            if abs(step) < tolerance:
                x += step
                break
            x = x + step if low < x + step < high else (low + high) / 2
        out[j] = x
    return out

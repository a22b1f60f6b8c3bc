"""The joint distribution of the factors' deviations from their mean, over some steps.

    deviations(t) = (draws(t) + series(t)) @ mixing(t)

The first factors, which as a rule are the modes, take one of some equally likely draws. To those
come independent Gaussian series, whose moments have formulas. A step's values mix the two.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np

from climate_oilmm.core.arrays import Array, balanced_normals, diagonals
from climate_oilmm.core.memory import HELD_VALUES
from climate_oilmm.core.threads import stretches
from climate_oilmm.model.conditioning.observations import PathObservations
from climate_oilmm.model.conditioning.series import Series

# Draws are held in memory, so a long period gets fewer.
MOST_DRAWS = 1000
FEWEST_DRAWS = 64
# Further apart than this, a covariance is mostly chance, and is tapered as in an ensemble Kalman
# filter.
TAPER_STEPS = 12


@dataclass(frozen=True, eq=False)
class Paths:
    """`covariance` is that of the draws at each step. `draw` makes them, if they are ever needed.

    They stand for a normal distribution if `gaussian`.
    """

    covariance: Array
    draw: Callable[[], Array]
    gaussian: bool
    series: Series | None = None
    mixing: Array | None = None

    @property
    def n_drawn(self) -> int:
        return self.covariance.shape[1]

    @property
    def size(self) -> int:
        return self.n_drawn if self.series is None else self.series.white.shape[1]

    @cached_property
    def draws(self) -> Array:
        """(step, draw, first factors)."""
        return np.ascontiguousarray(self.draw())

    def sample(self, count: int, rng: np.random.Generator) -> Array:
        """(path, step, factor), in random order: at least `count`, if so many can be held."""
        n_steps, n_draws, _ = self.draws.shape
        count = draw_count(n_steps, self.size, min(max(count, FEWEST_DRAWS), MOST_DRAWS))
        if self.gaussian:
            normals = balanced_normals(rng, count, n_draws)[rng.permutation(count)]
            sample = (normals @ self.draws / np.sqrt(n_draws)).swapaxes(0, 1)
        else:
            sample = self.draws[:, np.resize(rng.permutation(n_draws), count)].swapaxes(0, 1)
        if self.series is not None:
            drawn = sample
            sample = np.empty((count, n_steps, self.size), np.float32)
            for rows in np.array_split(rng.permutation(count), 1 + 4 * sample.size // HELD_VALUES):
                shocks = balanced_normals(rng, len(rows), self.series.n_shocks, self.size, exact=0)
                sample[rows] = self._total(drawn[rows], shocks)
        # Chance correlations are taken out, where the paths are too many for that to distort them.
        if (self.gaussian or self.series) and count > 4 * self.size:
            rescaled(sample.swapaxes(0, 1), self.step_covariances())
        return sample

    def unmixed(self, loadings: Array, steps: Array | slice = slice(None)) -> Array:
        """From (step, output, factor) loadings on the factors to those on draws and series."""
        if self.mixing is None:
            return loadings
        if len(loadings) == 1:
            # One large product is faster than one for each step.
            return np.tensordot(self.mixing[steps], loadings[0], (2, 1)).mT
        return loadings @ self.mixing[steps].mT

    def in_draws(self, weights: Array) -> Array:
        """(z, draw): the draws' part in each z = sum(weights * deviations)."""
        unmixed = self.unmixed(weights.swapaxes(0, 1))[..., : self.n_drawn]
        return np.tensordot(unmixed, self.draws, ([0, 2], [0, 2]))

    def covariance_with(self, weights: Array) -> Array:
        """Cov(deviations, z) for those z. Both it and the weights are shaped (z, step, factor)."""
        covariance = np.tensordot(self.in_draws(weights), self.draws, (1, 1)) / self.draws.shape[1]
        if self.series is None:
            return covariance
        unmixed = self.unmixed(weights.swapaxes(0, 1)).swapaxes(0, 1)
        return self._total(covariance, self.series.shock_weights(unmixed))

    def step_covariances(self) -> Array:
        """(step, factor, factor)."""
        if self.series is None:
            return self.covariance
        series = self.series
        total = np.pad(self.covariance, [(0, 0), *2 * [(0, self.size - self.n_drawn)]])
        diagonals(total)[:] += series.random_variance
        if series.systematic:
            diagonals(total)[:] += series.systematic.variance
        return total if self.mixing is None else self.mixing.mT @ total @ self.mixing

    def _total(self, drawn: Array, shocks: Array) -> Array:
        assert self.series is not None
        total = self.series.drawn(shocks)
        total[..., : self.n_drawn] += drawn
        return total if self.mixing is None else (total.swapaxes(0, 1) @ self.mixing).swapaxes(0, 1)


def draw_count(n: int, size: int, most: int = MOST_DRAWS) -> int:
    """For so many steps and factors. Fewer draws than factors could not have their covariance."""
    return 2 * int(max(np.clip(HELD_VALUES // (n * size), FEWEST_DRAWS, most) // 2, size // 2 + 1))


def rescaled(draws: Array, covariance: Array) -> Array:
    """Draws, (step, draw, factor), moved in place to have this covariance at each step."""
    certain = ~covariance.any(axis=(1, 2))
    draws[certain] = 0.0
    uncertain = np.flatnonzero(~certain)
    for part in stretches(len(uncertain), draws[0].size):
        rows = uncertain[part]
        draws[rows] = _with_covariance(draws[rows].astype(float, order="C"), covariance[rows])
    return draws


def _with_covariance(draws: Array, covariance: Array) -> Array:
    """With no mean, and exactly this covariance. It overwrites the `draws`."""
    _, count, size = draws.shape
    jitter = 1e-9 * np.eye(size)
    draws -= np.full((1, count), 1 / count) @ draws
    own, wanted = (
        np.linalg.cholesky(c + jitter * diagonals(c)[..., None] + 1e-300 * jitter)
        for c in (draws.mT @ draws / count, covariance)
    )
    return draws @ np.linalg.solve(own.mT, wanted.mT)


def given_path(
    mean: Array, paths: Paths, observed: PathObservations, seed: int
) -> tuple[Array, Paths]:
    """The Kalman update. It links all factors, so that all are drawn from then on."""
    operator = observed.operator
    cross = np.empty((operator.shape[0], *mean.shape))
    for rows in stretches(len(cross), mean.size):
        weights = operator[rows].toarray().reshape(-1, *mean.shape)
        apart = np.arange(len(mean)) - np.abs(weights).sum(axis=2).argmax(axis=1)[:, None]
        taper = np.exp(-((apart / TAPER_STEPS) ** 2) / 2)
        cross[rows] = paths.covariance_with(weights) * taper[..., None]
    flat = cross.reshape(len(cross), -1)
    gain = np.linalg.solve(operator @ flat.T + observed.noise, flat).reshape(cross.shape)
    mean = mean + np.tensordot(observed.values - operator @ mean.ravel(), gain, 1)
    covariance = paths.step_covariances() - gain.transpose(1, 2, 0) @ cross.swapaxes(0, 1)
    draw = partial(_moved, paths, observed, gain, covariance, seed)
    return mean, Paths(covariance, draw, paths.gaussian)


def _moved(
    paths: Paths, observed: PathObservations, gain: Array, covariance: Array, seed: int
) -> Array:
    """By Matheron's rule: each draw moves by the Kalman gain times its own innovation."""
    rng = np.random.default_rng(seed)
    draws = paths.sample(MOST_DRAWS, rng)
    normals = rng.standard_normal((len(draws), len(gain)))
    innovations = draws.reshape(len(draws), -1) @ observed.operator.T
    innovations += normals @ np.linalg.cholesky(observed.noise).T
    return rescaled((draws - np.tensordot(innovations, gain, 1)).swapaxes(0, 1), covariance)

"""A distribution on the model's own places, before any map is applied to it.

    value(t, j) = mean(t, j) + gain(t, j) * draws(t) @ patterns(j) + Gaussian remainder(t, j)

`draws` is a fixed set of zero-mean deviations of the factors. The remainder is a Markov chain
plus white noise at each output. A source works out any set of outputs on request.
"""

from __future__ import annotations

from dataclasses import KW_ONLY, dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from climate_oilmm.core.arrays import Array
from climate_oilmm.core.memory import HELD_VALUES
from climate_oilmm.core.residual.persistence import simulate
from climate_oilmm.field import TimeAxis
from climate_oilmm.model.climatology import CoefficientErrors
from climate_oilmm.model.state import State

# Draws of the factors are held in memory, so a long period gets fewer.
MOST_DRAWS = 1000
FEWEST_DRAWS = 64


@dataclass(frozen=True)
class Components:
    """(step, output) arrays. `white` is a variance. `slow` has the variances of independent
    Markov chains, and `link` their lag-one correlations, both with the chain as a first axis.

    `steady`, if there is one, is an error that all steps share.
    """

    mean: Array
    normal: Array
    gain: Array
    patterns: Array
    slow: Array
    link: Array
    white: Array
    steady: CoefficientErrors | None = None

    @property
    def n_shocks(self) -> int:
        return (len(self.slow) + 1) * len(self.mean) + (
            0 if self.steady is None else self.steady.design.shape[1]
        )

    def remainder(self, shocks: Array) -> Array:
        """(..., step, output), from independent shocks shaped (..., `n_shocks`, output)."""
        chains, n = self.slow.shape[:2]
        slow, white, steady = np.split(shocks, [chains * n, (chains + 1) * n], axis=-2)
        slow = simulate(self.link, slow.reshape(*shocks.shape[:-2], *self.slow.shape))
        total = (np.sqrt(self.slow) * slow).sum(axis=-3) + np.sqrt(self.white) * white
        return total if self.steady is None else total + self.steady.drawn(steady)

    def shock_weights(self, weights: Array) -> Array:
        """The transpose of `remainder`: each shock's part in the sum of `weights` times it."""
        slow = weights * np.sqrt(self.slow)
        for step in range(len(weights) - 1, 0, -1):
            slow[:, step - 1] += self.link[:, step - 1] * slow[:, step]
        slow[:, 1:] *= np.sqrt((1 - self.link[:, :-1] ** 2).clip(0))
        steady = [] if self.steady is None else [self.steady.in_sum(weights)]
        return np.vstack([*slow, weights * np.sqrt(self.white), *steady])


@dataclass(frozen=True, eq=False)
class Source:
    """On its own, the climatology plus the first factors' `means`, with no spread.

    Columns of `data` are handed to `block`, through `scoring` where they are not Gaussian. A
    `scenario` conditions whatever is seen of the source, after the maps. `joint` says whether the
    draws of the modes are correlated from step to step, as they should be.
    """

    state: State
    time: TimeAxis
    data: Any = None
    _: KW_ONLY
    means: Array | None = None
    scenario: Any = None
    scoring: Any = None
    joint: bool = True

    @cached_property
    def design(self) -> Array:
        return self.state.climatology.design_of_results(self.time)

    @cached_property
    def seasons(self) -> Array:
        return self.state.climatology.terms.seasons(self.time)

    def offsets(self, columns: Array) -> Array:
        """What takes a station from its latest level to that of each time."""
        return self.state.breaks.offsets(self.time.steps, columns)

    def normal(self, columns: Array) -> Array:
        return self.state.normal(self.design, self.seasons, columns) + self.offsets(columns)

    @property
    def draws(self) -> Array:
        """(draw, step, factor)."""
        return np.zeros((1, len(self.time), len(self.state.factors.patterns)))

    @property
    def linked(self) -> int | None:
        """Within a step, only so many of the first factors are correlated. None stands for all."""
        return None

    def needs(self, columns: Array) -> Array:
        """The columns of `data` that `block` must be given."""
        return columns

    def block(self, columns: Array, values: Array | None) -> Components:
        state = self.state
        patterns = state.factors.patterns[:, columns]
        mean = state.expected(self.design, columns) + self.offsets(columns)
        if self.means is not None:
            mean += self.means @ patterns[: self.means.shape[1]]
        mean = state.settled(mean, self.seasons, columns)
        nothing = np.zeros_like(mean)
        normal = self.normal(columns)
        return Components(mean, normal, nothing, patterns, nothing[None], nothing[None], nothing)


class Observed(Source):
    """`data` as they are."""

    def block(self, columns: Array, values: Array | None) -> Components:
        assert values is not None
        return replace(super().block(columns, None), mean=values)


class ClimateNormals(Source):
    """The base period's climatology, with no spread."""

    def block(self, columns: Array, values: Array | None) -> Components:
        block = super().block(columns, values)
        return replace(block, mean=block.normal)


class BasePeriod(Source):
    """The climatological distribution of the base period, which tercile edges come from.

    Its draws are stretches of the record itself, so they persist just as the data did. The trend
    is one more factor: within the base period it is part of the variability.
    """

    @property
    def draws(self) -> Array:
        return self._axes_and_draws[1]

    @property
    def linked(self) -> int:
        return 0

    @cached_property
    def _axes_and_draws(self) -> tuple[Array, Array]:
        state = self.state
        climatology = state.climatology
        record = state.factors.record
        steps = climatology.seen.elapsed
        cycles = climatology.terms.n_cycles
        in_base = (steps >= climatology.base_steps[0]) & (steps <= climatology.base_steps[1])
        inside = state.seen[in_base]
        factors = record.factors[inside] - record.factors[inside].mean(axis=0)
        factors *= np.sqrt(
            1 + record.variance[inside].mean(axis=0) / factors.var(axis=0).clip(1e-300)
        )
        # Each season's spread comes back with the gain. Left in, it would fatten the tails.
        by_season = np.average(state.remainder.season_scale**2, 1, state.outputs.weights)
        sizes = factors.std(axis=0)
        factors /= np.sqrt(by_season[climatology.terms.seasons(state.time[inside]), None])
        factors *= sizes / factors.std(axis=0).clip(1e-300)
        series = np.hstack([factors, climatology.regression.design[in_base, cycles:]])
        # On their principal axes the factors are uncorrelated, which makes a spread cheap.
        axes = np.linalg.eigh(np.atleast_2d(np.cov(series.T)))[1]
        series = series @ axes
        count = min(len(series), draw_count(len(self.time), series.shape[1]))
        starts = np.arange(count) * len(series) // count
        offsets = np.rint(self.time.steps - self.time.steps[0]).astype(int)
        draws = series[(starts[:, None] + offsets) % len(series)]
        return axes, draws - draws.mean(axis=0)

    def block(self, columns: Array, values: Array | None) -> Components:
        state = self.state
        remainder = self.state.remainder
        normal = self.normal(columns)
        gain = remainder.season_scale[:, columns][self.seasons] * state.varying(
            self.seasons, columns
        )
        trend = state.expected(
            np.eye(self.design.shape[1])[state.climatology.terms.n_cycles :], columns
        )
        persistence = remainder.persistence[columns]
        variance = gain**2 * remainder.variance[columns]
        shares, scales = (part[:, None] for part in persistence.chains)
        link = np.exp(-np.diff(self.time.steps, append=np.inf)[:, None] / scales)
        patterns = self._axes_and_draws[0].T @ np.vstack(
            [state.factors.patterns[:, columns], trend]
        )
        white = variance * (1 - persistence.share)
        return Components(normal, normal, gain, patterns, variance * shares, link, white)


def draw_count(n: int, size: int, most: int = MOST_DRAWS) -> int:
    return 2 * int(np.clip(HELD_VALUES // (n * size), FEWEST_DRAWS, most) // 2)

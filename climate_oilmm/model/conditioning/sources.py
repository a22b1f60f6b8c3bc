"""A distribution on the model's own places, before any map is applied to it.

    value(t, j) = mean(t, j) + gain(t, j) * paths(t) @ patterns(j) + remainder(t, j)

`paths` are the factors' deviations from their mean, and the remainder is a Gaussian series at each
output. A source works out any set of outputs on request.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import KW_ONLY, dataclass
from functools import cached_property, partial
from typing import Any

import numpy as np

from climate_oilmm.core.arrays import Array
from climate_oilmm.field import TimeAxis
from climate_oilmm.model.conditioning.paths import Paths, draw_count
from climate_oilmm.model.conditioning.series import Series
from climate_oilmm.model.state import State


@dataclass(frozen=True)
class Components:
    """The terms of that equation at some outputs, and the base period's `normal` on request."""

    mean: Array
    normal: Callable[[], Array]
    gain: Array
    patterns: Array
    remainder: Series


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

    @cached_property
    def paths(self) -> Paths:
        nothing = np.zeros((len(self.time), 1, 1))
        return Paths(nothing, nothing.copy, gaussian=True)

    @property
    def reach(self) -> int:
        """How many outputs one may depend on."""
        return 1

    def needs(self, columns: Array) -> Array:
        """The columns of `data` that `block` must be given."""
        return columns

    def mean(self, columns: Array, values: Array | None) -> Array:
        state = self.state
        mean = state.expected(self.design, columns) + self.offsets(columns)
        if self.means is not None:
            mean += self.means @ state.factors.patterns[: self.means.shape[1], columns]
        return state.settled(mean, self.seasons, columns)

    def block(self, columns: Array, values: Array | None) -> Components:
        mean = self.mean(columns, values)
        nothing = np.broadcast_to(0.0, mean.shape)
        remainder = Series(nothing[None], nothing[None], nothing)
        return Components(mean, partial(self.normal, columns), nothing, nothing[:1], remainder)


class Observed(Source):
    """`data` as they are."""

    def mean(self, columns: Array, values: Any) -> Array:
        return values


class ClimateNormals(Source):
    """The base period's climatology, with no spread."""

    def mean(self, columns: Array, values: Array | None) -> Array:
        return self.normal(columns)


class BasePeriod(Source):
    """The climatological distribution of the base period, which tercile edges come from.

    Its draws are stretches of the record itself, so they persist just as the data did. The trend
    is one more factor: within the base period it is part of the variability.
    """

    @cached_property
    def paths(self) -> Paths:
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
        series -= series.mean(axis=0)
        covariance = series.T @ series / len(series)
        at_each = np.broadcast_to(covariance, (len(self.time), *covariance.shape))
        return Paths(at_each, partial(_stretches_of, series, self.time.steps), gaussian=False)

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
        patterns = np.vstack([state.factors.patterns[:, columns], trend])
        own = Series(variance * shares, link, variance * (1 - persistence.share))
        return Components(normal, normal.copy, gain, patterns, own)


def _stretches_of(series: Array, steps: Array) -> Array:
    """(step, draw, factor), from even starts. The series wraps around."""
    count = min(len(series), draw_count(len(steps), series.shape[1]))
    starts = np.arange(count) * len(series) // count
    draws = series[(starts + np.rint(steps - steps[0]).astype(int)[:, None]) % len(series)]
    draws -= draws.mean(axis=1, keepdims=True)
    return draws

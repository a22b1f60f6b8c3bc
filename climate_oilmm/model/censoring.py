"""Amounts as normal scores. Zero says only that the score lies below a limit, so it is drawn there.

Gibbs sampling alternates between the factors and the dry values' scores, so a dry place amid a
drought lies far below its limit, and one amid rain just below it.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from climate_oilmm.core.arrays import Array, times_vector
from climate_oilmm.core.gamma import below
from climate_oilmm.core.likelihood.information import Information, information_sums
from climate_oilmm.core.passes import Arrays, Matrix
from climate_oilmm.errors import InputError
from climate_oilmm.field import Field, TimeAxis
from climate_oilmm.model.margins import Margins, Scored
from climate_oilmm.model.screening import screen
from climate_oilmm.model.state import State

SWEEPS = 6
# Gross errors are found later, from the scores. Until then they must not move the factors far.
FURTHEST = 6.0


@dataclass(frozen=True, eq=False)
class Scoring:
    """Gives the scores of any columns. The dry ones are drawn given any `factors`.

    Their random numbers belong to the `sweep`, step and output, so every band sees the same.
    """

    margins: Margins
    time: TimeAxis
    sweep: int = 0
    state: State | None = None
    factors: Array | None = None

    def __call__(self, values: Array, columns: Array) -> Array:
        scores = np.array(values, float)
        own = self.margins.gamma[columns]
        amounts = scores[:, own]
        columns = columns[own]
        dry = amounts <= self.margins.trace[columns]
        found = self.margins.at(self.time, columns).score(np.where(dry, 0.0, amounts))
        mean = np.zeros(1)
        std = np.ones(1)
        if (state := self.state) is not None:
            design, seasons = self._terms(state)
            mean = state.climatology.at(design, columns)
            mean = np.nan_to_num((mean + self.factors @ state.factors.patterns[:, columns])[dry])
            std = np.nan_to_num(state.noise_spread(seasons, columns)[dry], nan=1.0)
        step, output = np.nonzero(dry)
        uniform = _uniform(self.sweep, np.rint(self.time.steps[step]), columns[output])
        found[dry] = below(found[dry], mean, std, uniform)
        scores[:, own] = np.where(dry & np.isinf(self.margins.trace[columns]), 0.0, found)
        return scores

    def given(self, state: State, values: Any) -> Scoring:
        """After some sweeps under this model."""
        scoring = self
        columns = np.arange(values.shape[1])
        for sweep in range(self.sweep + 1, self.sweep + 1 + SWEEPS):
            sums = Matrix(values).sweep(partial(scoring._information_tile, state), columns=columns)
            mean, covariance = Information.from_sums(sums).posterior(state.factors.prior)
            normals = np.random.default_rng(sweep).standard_normal(mean.shape)
            factors = mean + times_vector(np.linalg.cholesky(covariance), normals)
            scoring = replace(self, sweep=sweep, state=state, factors=factors)
        return scoring

    def applied(self, field: Field) -> Scored:
        amounts = field.values
        margins = self.margins
        columns = np.arange(field.values.shape[1])
        if field.lazy:
            values = amounts.map_blocks(self._band, meta=np.empty((0, 0)))
        else:
            values = Matrix(amounts).sweep(self._tile, columns=columns)["scores"]
        parts = []
        for part in field.parts:
            at = field.layout.columns(part.layout.variables[0])
            rows = np.searchsorted(self.time.steps, part.time.steps)
            own = Margins(margins.table[..., at], margins.trace[at])
            changed = vars(part) | {"values": values[:, at][rows]}
            parts.append(Scored(**changed, amounts=part.values, margins=own))
        changed = vars(field) | {"values": values, "parts": tuple(parts)}
        return Scored(**changed, amounts=amounts, margins=margins, scoring=self)

    def _terms(self, state: State) -> tuple[Array, Array]:
        return state.climatology.design(self.time), state.climatology.terms.seasons(self.time)

    def _tile(self, values: Array, given: Arrays) -> tuple[Arrays, Arrays]:
        return {}, {"scores": self(values, given["columns"])}

    def _band(self, values: Array, block_info: Any = None) -> Array:
        return self(values, np.arange(*block_info[0]["array-location"][1]))

    def _information_tile(self, state: State, y: Array, given: Arrays) -> tuple[Arrays, Arrays]:
        columns = given["columns"]
        design, seasons = self._terms(state)
        far = np.where(self.margins.gamma[columns], FURTHEST, np.inf)
        anomalies = self(y, columns).clip(-far, far) - state.climatology.at(design, columns)
        weights = state.outputs.votes[columns] / state.noise_spread(seasons, columns) ** 2
        patterns = state.factors.patterns[:, columns]
        return information_sums(
            anomalies, patterns, np.nan_to_num(weights), len(state.outputs.votes)
        )


def scored(state: State, field: Field) -> Field:
    """Other data for a fitted model, with any amounts as its scores."""
    if state.margins is None:
        return field
    low = screen(field, np.zeros(len(field.time), int))[0].low
    refuse_negative(field, low, state.margins.trace)
    scoring = Scoring(state.margins, field.time)
    if np.any(low <= state.margins.trace):
        scoring = scoring.given(state, field.values)
    return scoring.applied(field)


def refuse_negative(field: Field, low: Array, trace: Array) -> None:
    if (negative := low < -trace).any():
        output = int(negative.argmax())
        step = int(np.nanargmin(Matrix(field.values).columns(np.array([output]))))
        name = field.layout.names[sum(at.stop <= output for at in field.layout.slices)]
        raise InputError(
            f"{name!r} is {low[output]:.4g} at {field.time.label(step)}, "
            f"{field.layout.describe(output)}, but distribution='gamma' is for amounts, which are "
            "never negative. Give the values and not their anomalies, and mark errors as missing: "
            "data.where(data >= 0)"
        )


def _uniform(*keys: Any) -> Array:
    """A number in (0, 1) for each combination of whole numbers, by the SplitMix64 hash."""
    bits = np.zeros(1, np.uint64)
    for key in keys:
        bits = bits + np.asarray(key).astype(np.int64).astype(np.uint64) + 0x9E3779B97F4A7C15
        for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB), (31, 1)):
            bits = (bits ^ (bits >> shift)) * factor
    return ((bits >> 12) + 0.5) / 2.0**52

"""The leave-one-out score: how far a value lies from what all the other values imply.

Values are judged against the fitted model, less its latent model of time,

    y(t) = design(t) @ coefficients + f(t) @ patterns + noise(t),    f(t) ~ N(0, prior).

Let r be a value's residual given its whole step, s^2 its noise variance, v the posterior variance
of f @ pattern, and h = v / s^2 its leverage. Left out, its residual is r / (1 - h), with variance
s^2 + v / (1 - h). Persistent noise is then predicted from the output's other steps too.
"""

from __future__ import annotations

from dataclasses import replace
from functools import partial
from numbers import Real
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy import sparse

from climate_oilmm.core.arrays import Array, pack, packed_quadratic
from climate_oilmm.core.likelihood.information import InformationSums
from climate_oilmm.core.passes import Matrix
from climate_oilmm.errors import InputError
from climate_oilmm.field import Field, TimeAxis
from climate_oilmm.model.marginals.transforms import Scored
from climate_oilmm.model.state import State

# The factors' covariance is held for each step, so listed values are scored so many steps at once.
STEPS_AT_ONCE = 256
# Each round of `find_outliers` sets aside the scores over this share of their step's worst, as that
# may be the only reason that others look wrong.
SHARE_OF_WORST = (0.5, 0.5, 0.0, 0.0)
# Each output reports only its worst values, so that a pass returns no more than about this many.
LISTED_VALUES = 2_000_000
# The mean size of the smaller half of standard normal values.
LOWER_HALF_MEAN = 0.3247


class LeaveOneOut:
    """Scores values at some times, given all but those at the rows and columns `set_aside`.

    That takes one pass over `values`. Each output's noise is `noise_scale` times the model's.
    """

    def __init__(
        self,
        state: State,
        time: TimeAxis,
        values: Any,
        set_aside: tuple[Array, Array],
        noise_scale: Array | float = 1.0,
    ) -> None:
        remainder = state.remainder
        every_season = np.arange(len(remainder.season_scale))
        noise = (remainder.noise + remainder.estimation) * noise_scale**2
        self._noise = replace(remainder, noise=noise).spread(every_season, slice(None)) ** 2
        self._state = state
        self._steps = time.steps
        self._design = state.climatology.design(time)
        self._seasons = state.climatology.terms.seasons(time)
        marks = np.ones(len(set_aside[0]), bool)
        self._set_aside = sparse.csc_array((marks, set_aside), values.shape)
        prior = state.factors.prior
        self._mean, covariance = Matrix(values).map(self._sums).information().posterior(prior)
        self._covariance = pack(covariance)

    def scores(self, y: Array, columns: Array | slice) -> tuple[Array, Array]:
        """For these columns of the values: each one's score, and what the others imply for it."""
        state = self._state
        anomalies, patterns, weights = self._terms(y, columns)
        fitted_variance = self._covariance @ packed_quadratic(patterns.T).T
        # 1 - h. A value that is set aside has no leverage.
        remaining = (1 - weights * fitted_variance).clip(1e-6)
        std = np.sqrt(self._noise[:, columns][self._seasons] + fitted_variance / remaining)
        z = (anomalies - self._mean @ patterns) / remaining / std
        z[:, ~state.outputs.active[columns]] = np.nan
        persistent, variance = state.remainder.persistence[columns].from_other_steps(
            np.where(weights > 0, z, np.nan), self._steps
        )
        return (z - persistent) / np.sqrt(variance), y - (z - persistent) * std

    def _terms(self, y: Array, columns: Array | slice) -> tuple[Array, Array, Array]:
        """The anomalies, their patterns, and the weight of each, which is zero if set aside."""
        state = self._state
        anomalies = y - self._design @ state.climatology.coefficients[:, columns]
        weights = (state.outputs.duplicate_weights[columns] / self._noise[:, columns])[
            self._seasons
        ]
        trusted = ~self._set_aside[:, columns].toarray()
        return anomalies, state.factors.patterns[:, columns], trusted * weights

    def _sums(self, y: Array, columns: slice) -> InformationSums:
        return InformationSums.of(*self._terms(y, columns), self._state.layout.n_outputs)


def score_suspects(state: State, field: Field, steps: Array, outputs: Array) -> Array:
    """(2, suspect): the score and the expectation at these rows and columns, given the rest."""
    result = np.zeros((2, len(steps)))
    all_rows = np.unique(steps)
    for first in range(0, len(all_rows), STEPS_AT_ONCE):
        rows = all_rows[first : first + STEPS_AT_ONCE]
        here = np.isin(steps, rows)
        row = np.searchsorted(rows, steps[here])
        columns, column = np.unique(outputs[here], return_inverse=True)
        values = field.values[rows]
        left_out = LeaveOneOut(state, field.time[rows], values, (row, outputs[here]))
        scores = left_out.scores(Matrix(values).columns(columns), columns)
        result[:, here] = np.stack(scores)[:, row, column]
    return result


class _Worst(NamedTuple):
    """(rank, output), but for each output's `spread` of scores, by which they were divided."""

    step: Array
    score: Array
    value: Array
    expected: Array
    spread: Array


def find_outliers(state: State, field: Field, threshold: float) -> pd.DataFrame:
    """Suspects are set aside and the rest judged again, so that one error does not frame others."""
    if not (isinstance(threshold, Real) and threshold > 0):
        raise InputError(f"threshold is a number of standard deviations, not {threshold!r}.")
    field = state.breaks.removed_from(field)
    n_steps, n_outputs = field.values.shape
    listed = max(LISTED_VALUES // n_outputs, 4)
    robust = state.with_factors(prior=_robust_prior(state))
    noise_scale = np.ones(n_outputs)
    step = output = np.zeros(0, int)
    for share in SHARE_OF_WORST:
        left_out = LeaveOneOut(robust, field.time, field.values, (step, output), noise_scale)
        worst = Matrix(field.values).map(partial(_worst_tile, left_out, listed))
        size = np.abs(worst.score)
        by_step = np.zeros(n_steps)
        np.maximum.at(by_step, worst.step, size)
        rank, output = np.nonzero(size > np.maximum(threshold, share * by_step[worst.step]))
        step = worst.step[rank, output]
        noise_scale *= worst.spread
    offsets = state.breaks.offsets_at(field.time.steps[step], output)
    value = worst.value[rank, output] + offsets
    expected = worst.expected[rank, output] + offsets
    if isinstance(field, Scored):
        value, expected = field.in_units(step, output, expected)
    table = _places(field, output)
    table = table.assign(value=value, expected=expected, score=worst.score[rank, output])
    table.insert(0, field.time.dim, field.time.stamps[step])
    return table.sort_values("score", key=np.abs, ascending=False, ignore_index=True)


def _worst_tile(left_out: LeaveOneOut, listed: int, y: Array, columns: slice) -> _Worst:
    score, expected = left_out.scores(y, columns)
    # Gross errors swelled the noise that the fit learned, but left the smaller residuals alone.
    half = np.isfinite(score).sum(axis=0) // 2
    smaller = np.arange(len(y))[:, None] < half
    total = np.sum(np.sort(np.abs(score), axis=0), axis=0, where=smaller)
    # The fitted noise counts as twenty more values, for the sake of short records.
    spread = ((total / LOWER_HALF_MEAN + 20) / (half + 20)).clip(0.1, 1)
    score = np.nan_to_num(score / spread)
    step = np.argsort(-np.abs(score), axis=0)[:listed]
    at = step, np.arange(y.shape[1])
    return _Worst(step, score[at], y[at], expected[at], spread)


def _robust_prior(state: State) -> Array:
    """The factors' covariance, less what it owes to a few steps.

    A fit spends a factor on gross errors that fall in one step, and they then explain each other.
    """
    root = np.linalg.cholesky(state.factors.prior)
    white = np.linalg.solve(root, state.factors.record.factors.T).T
    squares = np.sum(white**2, axis=1)
    unusual = squares > 3 * np.quantile(squares[squares > 0], 0.75)
    # Along the unusual steps' own directions, the variance is that of the other steps.
    axes = np.linalg.qr(white[unusual].T)[0]
    others = white[~unusual] @ axes
    identity = np.eye(axes.shape[1])
    change = others.T @ others / len(others) - (1 - 1e-6) * identity
    return state.factors.prior + root @ axes @ change @ (root @ axes).T


def _places(field: Field, outputs: Array) -> pd.DataFrame:
    layout = field.layout
    tables = []
    for block, at in zip(layout.blocks, layout.slices, strict=True):
        places = block.places
        rows = np.flatnonzero((outputs >= at.start) & (outputs < at.stop))
        table = pd.DataFrame({"variable": block.name} if layout.as_dataset else {}, rows)
        if block.level:
            table[block.level[0]] = places.coords[block.level[0]].to_numpy()[block.level[1]]
        indices = np.unravel_index(outputs[rows] - at.start, places.shape)
        for dim, index in zip(places.dims, indices, strict=True):
            name = places.roles.get("id", dim) if len(places.dims) == 1 else dim
            table[name] = places.coords[name].to_numpy()[index] if name in places.coords else index
        # Fields name their places differently, so these columns are the ones that all rows have.
        if layout.as_tree and places.kind != "unlocated":
            roles = ("latitude", "longitude")
            table = table.drop(columns=[places.roles.get(r, r) for r in roles], errors="ignore")
            for role, position in zip(roles, places.positions, strict=True):
                table[role] = position[outputs[rows] - at.start]
        tables.append(table)
    return pd.concat(tables).sort_index()

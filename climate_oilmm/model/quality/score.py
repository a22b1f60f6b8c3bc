"""The leave-one-out score: how far a value lies from what all the other values imply.

Values are judged against a Gaussian factor model,

    y(t) = design(t) @ coefficients + f(t) @ patterns + noise(t),    f(t) ~ N(0, prior).

Let r be a value's residual given its whole step, s^2 its noise variance, v the posterior variance
of f @ pattern, and h = v / s^2 its leverage. Left out, its residual is r / (1 - h), with variance
s^2 + v / (1 - h). Persistent noise is then predicted from the output's other steps too.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import partial
from numbers import Real
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy import sparse

from climate_oilmm.core.arrays import Array, pack, packed_outer
from climate_oilmm.core.likelihood.information import InformationSums
from climate_oilmm.core.passes import Matrix
from climate_oilmm.core.residual.persistence import Persistence
from climate_oilmm.core.residual.remainder import noise_spread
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


@dataclass(frozen=True)
class Reference:
    """The factor model at some `steps`. `noise_std` is (season, output).

    `weights` are the duplicate weights, and zero at outputs that are not judged.
    """

    steps: Array
    design: Array
    seasons: Array
    coefficients: Array
    patterns: Array
    prior: Array
    noise_std: Array
    weights: Array
    persistence: Persistence

    @classmethod
    def of_model(cls, state: State, time: TimeAxis) -> Reference:
        climatology = state.climatology
        remainder = state.remainder
        every_season = np.arange(len(remainder.season_scale))
        noise = remainder.noise + remainder.estimation
        return cls(
            time.steps,
            climatology.design(time),
            climatology.terms.seasons(time),
            climatology.coefficients,
            state.factors.patterns,
            state.factors.prior,
            noise_spread(noise, remainder.season_scale, every_season),
            state.outputs.duplicate_weights,
            remainder.persistence,
        )

    def at_rows(self, rows: Array) -> Reference:
        return replace(
            self, steps=self.steps[rows], design=self.design[rows], seasons=self.seasons[rows]
        )


@dataclass(frozen=True)
class LeaveOneOut:
    """The factors' posterior at each step, given the values that are not `set_aside`."""

    reference: Reference
    set_aside: sparse.csc_array
    mean: Array
    packed_covariance: Array

    @classmethod
    def given(cls, reference: Reference, values: Any, steps: Array, outputs: Array) -> LeaveOneOut:
        """One pass over `values`, without those at these rows and columns."""
        set_aside = sparse.csc_array((np.ones(len(steps), bool), (steps, outputs)), values.shape)

        def sums(y: Array, columns: slice) -> InformationSums:
            anomalies = y - reference.design @ reference.coefficients[:, columns]
            trusted = ~set_aside[:, columns].toarray()
            noise = reference.noise_std[:, columns][reference.seasons] ** 2
            weights = trusted * reference.weights[columns] / noise
            patterns = reference.patterns[:, columns]
            return InformationSums.of(anomalies, patterns, weights, len(reference.weights))

        mean, covariance = Matrix(values).map(sums).information().posterior(reference.prior)
        # A packed quadratic form counts each term off the diagonal twice.
        packed = pack(covariance * (2 - np.eye(len(reference.prior))))
        return cls(reference, set_aside, mean, packed)

    def scores(self, y: Array, columns: Array | slice) -> tuple[Array, Array]:
        """For these columns of the values: each one's score, and what the others imply for it."""
        reference = self.reference
        patterns = reference.patterns[:, columns]
        weights = reference.weights[columns]
        trusted = ~self.set_aside[:, columns].toarray()
        noise = reference.noise_std[:, columns][reference.seasons] ** 2
        fitted = reference.design @ reference.coefficients[:, columns] + self.mean @ patterns
        fitted_variance = self.packed_covariance @ packed_outer(patterns.T).T
        # 1 - h. A value that is set aside has no leverage.
        remaining = (1 - trusted * weights * fitted_variance / noise).clip(1e-6)
        std = np.sqrt(noise + fitted_variance / remaining)
        z = np.where(weights > 0, y - fitted, np.nan) / remaining / std
        persistent, variance = reference.persistence[columns].from_other_steps(
            np.where(trusted, z, np.nan), reference.steps
        )
        return (z - persistent) / np.sqrt(variance), y - (z - persistent) * std


def score_suspects(reference: Reference, values: Any, steps: Array, outputs: Array) -> Array:
    """(2, suspect): the score and the expectation at these rows and columns, given the rest."""
    result = np.zeros((2, len(steps)))
    all_rows = np.unique(steps)
    for first in range(0, len(all_rows), STEPS_AT_ONCE):
        rows = all_rows[first : first + STEPS_AT_ONCE]
        here = np.isin(steps, rows)
        row = np.searchsorted(rows, steps[here])
        columns, column = np.unique(outputs[here], return_inverse=True)
        left_out = LeaveOneOut.given(reference.at_rows(rows), values[rows], row, outputs[here])
        y = Matrix(values[rows]).columns(columns)
        result[:, here] = np.stack(left_out.scores(y, columns))[:, row, column]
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
    reference = replace(Reference.of_model(state, field.time), prior=_robust_prior(state))
    step = output = np.zeros(0, int)
    for share in SHARE_OF_WORST:
        left_out = LeaveOneOut.given(reference, field.values, step, output)
        worst = Matrix(field.values).map(partial(_worst_tile, left_out, listed))
        size = np.abs(worst.score)
        by_step = np.zeros(n_steps)
        np.maximum.at(by_step, worst.step, size)
        rank, output = np.nonzero(size > np.maximum(threshold, share * by_step[worst.step]))
        step = worst.step[rank, output]
        reference = replace(reference, noise_std=reference.noise_std * worst.spread)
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

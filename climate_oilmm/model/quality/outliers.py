"""The table of values with high leave-one-out scores, in new data or in the fitted record."""

from __future__ import annotations

from dataclasses import replace
from functools import partial
from numbers import Real
from typing import NamedTuple

import numpy as np
import pandas as pd

from climate_oilmm.core.arrays import Array
from climate_oilmm.core.passes import Matrix
from climate_oilmm.errors import InputError
from climate_oilmm.field import Field
from climate_oilmm.model.marginals.transforms import Scored
from climate_oilmm.model.quality.score import LeaveOneOut, Reference
from climate_oilmm.model.state import State

# Each round sets aside the scores over this share of their step's worst, as the worst may be the
# only reason that others look wrong.
SHARE_OF_WORST = (0.5, 0.5, 0.0, 0.0)
# Each output reports only its worst values, so that a pass returns no more than about this many.
LISTED_VALUES = 2_000_000
# The mean size of the smaller half of standard normal values.
LOWER_HALF_MEAN = 0.3247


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

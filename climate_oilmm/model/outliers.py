"""Values that the rest of the network makes implausible, by their leave-out residual."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from numbers import Real
from typing import TypeAlias

import numpy as np
import pandas as pd

from climate_oilmm.core.arrays import Array, pack, packed_outer
from climate_oilmm.core.likelihood.information import Information, information_sums
from climate_oilmm.core.passes import Arrays, Matrix
from climate_oilmm.core.residual.persistence import Persistence
from climate_oilmm.core.residual.remainder import noise_spread
from climate_oilmm.errors import InputError, warn
from climate_oilmm.field import Field, TimeAxis
from climate_oilmm.model.margins import Scored
from climate_oilmm.model.state import State
from climate_oilmm.model.suspects import GROSS, WILD, Suspects, Usual

ROUNDS = 4
# A step is unusual where its factors' squared size is this many times the upper quartile.
UNUSUAL_STEP = 3.0
# Each output reports its worst values, so that a pass returns nothing the size of the field.
FEWEST_LISTED = 4
LISTED_VALUES = 2_000_000
# The mean size of the smaller half of standard normal values, were the spread right.
LOWER_HALF_MEAN = 0.3247
# Scores against the other values. Below the first they vouch for a value, however far out it is.
# Past the second, a value that is merely wild is a gross error too.
DOUBTFUL = 6.0
DAMNING = 25.0
NAMED = 3
JUDGED_STEPS = 256

# Takes a tile and its slices of `_given`. Returns each value's score and expectation.
Judge: TypeAlias = Callable[[Array, Arrays], tuple[Array, Array]]


def find_outliers(state: State, field: Field, threshold: float) -> pd.DataFrame:
    """Suspects are set aside and the rest judged again, so that one error does not frame others."""
    if not (isinstance(threshold, Real) and threshold > 0):
        raise InputError(f"threshold is a number of standard deviations, not {threshold!r}.")
    matrix = Matrix(field.values)
    time = field.time
    n, p = matrix.shape
    listed = max(LISTED_VALUES // p, FEWEST_LISTED)
    given = _given(state, min(listed, n))
    prior = _robust_prior(state)
    for number in range(ROUNDS):
        judge = _judge(state, matrix, time, given, prior)
        found = matrix.sweep(partial(_residual_tile, judge), **given)
        # The worst go first, as they may be the only reason that others look wrong.
        size = np.abs(found["score"])
        worst = np.zeros(n)
        np.maximum.at(worst, found["step"], size)
        limit = np.maximum(threshold, worst[found["step"]] * (0.5 if number < ROUNDS - 2 else 0))
        given["aside"] = np.where(size > limit, found["step"], -1)
        given["rescale"] = found["rescale"]
    rank, output = np.nonzero(size > threshold)
    step = found["step"][rank, output]
    value, expected, score = (found[name][rank, output] for name in ("value", "expected", "score"))
    if isinstance(field, Scored):
        value, expected = field.in_units(step, output, expected)
    table = _places(field, output).assign(value=value, expected=expected, score=score)
    table.insert(0, time.dim, time.stamps[step])
    return table.sort_values("score", key=np.abs, ascending=False, ignore_index=True)


def gross_errors(state: State, usual: Usual) -> Suspects:
    """Find them in data that the model was not fitted to, and warn of them."""
    suspects = Suspects.among(usual, WILD)
    score = np.abs(_judged(state, usual.field, suspects)[0])
    errors = suspects[score > np.where(suspects.size > GROSS, DOUBTFUL, DAMNING)]
    warn_of_errors(state, usual.field, errors)
    return errors


def warn_of_errors(state: State, field: Field, errors: Suspects) -> None:
    if not len(errors):
        return
    _, value, expected = _judged(state, field, errors)
    if isinstance(field, Scored):
        value, expected = field.in_units(errors.steps, errors.outputs, expected)
    worst = "; ".join(
        f"{value[i]:.4g} at {field.time.label(errors.steps[i])}, "
        f"{field.layout.describe(errors.outputs[i])}, where the others imply {expected[i]:.4g}"
        for i in np.argsort(-errors.size)[:NAMED]
    )
    more = f"; and {len(errors) - NAMED:,} more" * (len(errors) > NAMED)
    warn(
        f"Values that look like gross errors are treated as missing: {worst}{more}. "
        "Correct them, or set them to NaN. model.outliers(data) lists all doubtful values."
    )


def _judged(state: State, field: Field, suspects: Suspects) -> Array:
    """Each one's score, value and expectation, given the values that are not suspect."""
    found = np.zeros((3, len(suspects)))
    given = _given(state, 0)
    rows = np.unique(suspects.steps)
    for part in np.array_split(rows, 1 + len(rows) // JUDGED_STEPS) if len(rows) else ():
        here = np.isin(suspects.steps, part)
        some = replace(suspects[here], steps=np.searchsorted(part, suspects.steps[here]))
        steps = replace(field, time=field.time[part], values=field.values[part])
        trusted = Matrix(some.removed_from(steps).values)
        judge = _judge(state, trusted, steps.time, given, state.factors.prior)
        columns, column = np.unique(some.outputs, return_inverse=True)
        own = {name: array[..., columns] for name, array in given.items()}
        own["aside"] = np.full((len(part), len(columns)), -1)
        own["aside"][some.steps, column] = some.steps
        values = Matrix(steps.values).columns(columns)
        score, expected = judge(values, own)
        found[:, here] = np.stack([score, values, expected])[:, some.steps, column]
    return found


def _given(state: State, listed: int) -> Arrays:
    """By output. `aside` lists the steps whose values are not trusted, padded with -1."""
    remainder = state.remainder
    p = len(state.outputs.votes)
    return {
        "coefficients": state.climatology.coefficients, "patterns": state.factors.patterns,
        "votes": state.outputs.votes, "noise": remainder.noise + remainder.estimation,
        "season_scale": remainder.season_scale, "aside": np.full((listed, p), -1),
        "rescale": np.ones(p), **vars(remainder.persistence),
    }  # fmt: skip


def _judge(state: State, matrix: Matrix, time: TimeAxis, given: Arrays, prior: Array) -> Judge:
    design = state.climatology.design(time)
    seasons = state.climatology.terms.seasons(time)
    sums = matrix.sweep(partial(_information_tile, design, seasons, matrix.shape[1]), **given)
    mean, covariance = Information.from_sums(sums).posterior(prior)
    doubt = pack(covariance * (2 - np.eye(len(prior))))
    return partial(_left_out, design, seasons, time.steps, mean, doubt)


def _robust_prior(state: State) -> Array:
    """The factors' covariance, less what it owes to a few steps.

    A fit spends a factor on gross errors that fall in one step, and they then vouch for each other.
    """
    root = np.linalg.cholesky(state.factors.prior)
    white = np.linalg.solve(root, state.factors.record.factors.T).T
    size = np.sum(white**2, axis=1)
    unusual = size > UNUSUAL_STEP * np.quantile(size[size > 0], 0.75)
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
        tables.append(table)
    return pd.concat(tables).sort_index()


def _weighed(design: Array, seasons: Array, y: Array, given: Arrays) -> tuple[Array, Array, Array]:
    """Anomalies, each value's spread, and whether it is trusted."""
    trusted = np.ones((len(y) + 1, y.shape[1]), bool)
    np.put_along_axis(trusted, given["aside"], False, axis=0)
    spread = noise_spread(given["noise"], given["season_scale"], seasons) * given["rescale"]
    return y - design @ given["coefficients"], spread, trusted[:-1]


def _information_tile(
    design: Array, seasons: Array, n_outputs: int, y: Array, given: Arrays
) -> tuple[Arrays, Arrays]:
    anomalies, spread, trusted = _weighed(design, seasons, y, given)
    weights = trusted * given["votes"] / spread**2
    return information_sums(anomalies, given["patterns"], weights, n_outputs)


def _left_out(
    design: Array, seasons: Array, t: Array, factors: Array, doubt: Array, y: Array, given: Arrays
) -> tuple[Array, Array]:
    anomalies, spread, trusted = _weighed(design, seasons, y, given)
    # Take each value's own pull on the factors back out.
    uncertain = doubt @ packed_outer(given["patterns"].T).T
    kept = (1 - trusted * given["votes"] * uncertain / spread**2).clip(1e-6)
    spread = np.sqrt(spread**2 + uncertain / kept)
    standard = (
        np.where(given["votes"] > 0, anomalies - factors @ given["patterns"], np.nan)
        / kept
        / spread
    )
    persistence = Persistence.among(given)
    slow, variance = persistence.from_other_steps(np.where(trusted, standard, np.nan), t)
    return (standard - slow) / np.sqrt(variance), y - (standard - slow) * spread


def _residual_tile(judge: Judge, y: Array, given: Arrays) -> tuple[Arrays, Arrays]:
    score, expected = judge(y, given)
    # Gross errors swelled the noise that the fit learned; the smaller residuals are untouched.
    ordered = np.sort(np.abs(score), axis=0)
    count = np.isfinite(score).sum(axis=0)
    lower = np.where(np.arange(len(y))[:, None] < count // 2, ordered, 0.0).sum(axis=0)
    robust = ((lower / LOWER_HALF_MEAN + 20) / (count // 2 + 20)).clip(0.1, 1)
    score = np.nan_to_num(score / robust)
    step = np.argsort(-np.abs(score), axis=0)[: len(given["aside"])]
    whole = {"score": score, "value": y, "expected": expected}
    columns = {name: np.take_along_axis(values, step, axis=0) for name, values in whole.items()}
    return {}, columns | {"step": step, "rescale": given["rescale"] * robust}

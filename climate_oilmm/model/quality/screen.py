"""Screen a whole field: run the input checks, and set its gross errors aside."""

from __future__ import annotations

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from climate_oilmm.core.arrays import Array
from climate_oilmm.core.passes import Matrix, Summed
from climate_oilmm.core.patterns.columns import ColumnStatistics, tile_statistics
from climate_oilmm.core.patterns.eofs import gram_dtype, gram_of
from climate_oilmm.core.residual.remainder import season_window
from climate_oilmm.errors import warn
from climate_oilmm.field import Field
from climate_oilmm.field.time.terms import Terms
from climate_oilmm.model.quality import checks
from climate_oilmm.model.quality.baseline import (
    Baseline,
    Climate,
    anomaly_spread,
    trimmed_regression,
)
from climate_oilmm.model.quality.gross_errors import GrossErrors, find_gross_errors
from climate_oilmm.model.state import State

# In standard deviations of the median place. A smaller change may be only the file's packing.
MIN_CHANGE_Z = 0.1


class Screened(NamedTuple):
    """`field` and its `statistics` are without the `errors`."""

    field: Field
    statistics: ColumnStatistics
    errors: GrossErrors


class _Described(NamedTuple):
    statistics: ColumnStatistics
    climate: Climate
    gram: Summed | None


class _Compared(NamedTuple):
    statistics: ColumnStatistics
    mean: Array
    extreme: Array


def screen(state: State, field: Field) -> Screened:
    """Data given to a fitted model. Whatever is found is warned of, and breaks are taken out."""
    field = state.breaks.removed_from(field)
    design = state.climatology.design(field.time)
    statistics, climate, other_units = _compare(state, field, design)
    # A few new steps cannot show whether a variable is skewed or has a floor. The model's do.
    mean = np.nan_to_num(state.recent_steps[0]).mean(axis=0) @ climate.coefficients
    low = np.fmin.reduce(state.recent)
    # In other units every value would be an error, and one warning says more.
    judged = state.outputs.active & ~other_units
    seasons = state.climatology.terms.seasons(field.time)
    baseline = Baseline.pooled(field.layout, design, seasons, climate, mean, low, judged)
    errors = find_gross_errors(field, baseline, state)
    offsets = state.breaks.offsets_at(field.time.steps[errors.steps], errors.outputs)
    replace(errors, values=errors.values + offsets, expected=errors.expected + offsets).warn(field)
    return without(errors, field, statistics)


def check_units(state: State, field: Field) -> ColumnStatistics:
    """Only refuse invalid values, and data that seem to be in other units."""
    return _compare(state, field, state.climatology.design(field.time))[0]


def _compare(state: State, field: Field, design: Array) -> tuple[ColumnStatistics, Climate, Array]:
    """One pass, with the model's climatology. Also marks the outputs that seem in other units."""
    coefficients = state.climatology.coefficients

    def compare(y: Array, columns: slice) -> _Compared:
        statistics = tile_statistics(y)
        mean = np.sum(y, axis=0, where=np.isfinite(y)) / statistics.count.clip(1)
        y -= design @ coefficients[:, columns]
        return _Compared(statistics, mean, np.fmax.reduce(np.abs(y, out=y)))

    statistics, mean, extreme = Matrix(field.values).map(compare)
    checks.refuse_invalid_values(field, statistics)
    spread = anomaly_spread(state)
    other_units = checks.check_other_units(field, statistics, state, mean, spread)
    climate = Climate(coefficients, spread * state.remainder.season_scale, extreme)
    return statistics, climate, other_units


def screen_record(field: Field, terms: Terms) -> Screened:
    """A record with no model yet, for scores. It warns of nothing."""
    statistics, baseline, _ = describe_record(field, terms)
    return without(find_gross_errors(field, baseline), field, statistics, baseline.seasons)


def describe_record(
    field: Field, terms: Terms, weights: Array | None = None
) -> tuple[ColumnStatistics, Baseline, Array | None]:
    """The first pass, which refuses invalid values.

    With `weights`, it also gives the anomalies' (step, step) Gram matrix, of use if none has gaps.
    """
    design = terms.design(field.time)
    seasons = terms.seasons(field.time)
    window = season_window(seasons, terms.n_seasons)
    dtype = gram_dtype(Matrix(field.values))

    def describe(y: Array, columns: slice) -> _Described:
        statistics = tile_statistics(y, seasons)
        varying = (statistics.low < statistics.high) & ~np.isinf(statistics.code)
        # Without the gaps of land, a tile's columns can share one regression.
        y[:, ~varying] = np.nan_to_num(statistics.low[~varying], posinf=0, neginf=0)
        climate, anomalies = trimmed_regression(design, window, y)
        if weights is None or np.any(statistics.count[varying] < len(y)):
            return _Described(statistics, climate, None)
        gram = gram_of(anomalies, weights[columns] * varying, dtype)
        return _Described(statistics, climate, gram)

    statistics, climate, gram = Matrix(field.values).map(describe)
    checks.refuse_invalid_values(field, statistics)
    mean = design.mean(axis=0) @ climate.coefficients
    baseline = Baseline.pooled(
        field.layout, design, seasons, climate, mean, statistics.low, statistics.active
    )
    return statistics, baseline, gram


def without(
    errors: GrossErrors,
    field: Field,
    statistics: ColumnStatistics,
    seasons: Array | None = None,
    impute: bool = False,
) -> Screened:
    """Only the columns with errors are described again, in `statistics` itself."""
    field = errors.removed_from(field, impute)
    if len(errors):
        columns = np.unique(errors.outputs)
        again = Matrix(field.values[:, columns]).map(lambda y, _: tile_statistics(y, seasons))
        for whole, part in zip(statistics, again, strict=True):
            if whole is not statistics.by_step:
                whole[..., columns] = part
        np.subtract.at(statistics.by_step, errors.steps, 0 if impute else 1)
    return Screened(field, statistics, errors)


def release_constant_cells(state: State, field: Field) -> State:
    """Let seasonally constant cells, as under ice, vary in seasons when new data show a change.

    A cell that never varied has no patterns to vary by, and is only warned of.
    """
    outputs = state.outputs
    if not outputs.constant_column.any():
        return state
    seasons = state.climatology.terms.seasons(field.time)
    table = outputs.constant_table.copy()
    table_column = outputs.constant_column

    def largest_change(y: Array, columns: slice) -> Array:
        size = np.abs(y - table[:, table_column[columns]][seasons])
        return np.array([np.fmax.reduce(size[seasons == k], initial=0) for k in range(len(table))])

    change = Matrix(field.values).map(largest_change)
    spread = anomaly_spread(state)
    for at in state.layout.slices:
        change[:, at] /= np.median(spread[at][outputs.active[at]])
    changed = change > MIN_CHANGE_Z
    stuck = changed.any(axis=0) & ~outputs.active
    if stuck.any():
        warn(
            f"{stuck.sum()} of the places, such as {state.layout.describe(int(stuck.argmax()))}, "
            "had only one value when the model was fitted, and now have another. Their forecasts "
            "and fills keep the old one, with no spread. Fit again."
        )
    season, output = np.nonzero(changed & outputs.active)
    table[season, table_column[output]] = np.nan
    return replace(state, outputs=replace(outputs, constant_table=table))

"""Screen a whole field: run the input checks, and set its gross errors aside."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from climate_oilmm.core.arrays import Array
from climate_oilmm.core.passes import Matrix, Summed
from climate_oilmm.core.patterns.columns import ColumnStatistics, tile_statistics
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
from climate_oilmm.model.quality.score import Reference
from climate_oilmm.model.state import State

# In standard deviations of the median place. A smaller change may be only the file's packing.
MIN_CHANGE_Z = 0.1


class Screened(NamedTuple):
    """`field` has gaps in place of the `errors`, and the counts in `statistics` leave them out."""

    field: Field
    statistics: ColumnStatistics
    errors: GrossErrors


class _Described(NamedTuple):
    statistics: ColumnStatistics
    climate: Climate
    total: Summed | None = None


def screen(state: State, field: Field) -> Screened:
    """Data given to a fitted model. Whatever is found is warned of, and breaks are taken out."""
    field = state.breaks.removed_from(field)
    reference = Reference.of_model(state, field.time)
    statistics, climate, _ = _described(state, field)
    # In other units every value would be an error, and one warning says more.
    judged = state.outputs.active & ~checks.check_other_units(
        field, statistics, state, climate.mean
    )
    # A few new steps cannot show whether a variable is skewed or has a floor. The model's do.
    mean = np.nan_to_num(state.recent_steps[0]).mean(axis=0) @ climate.coefficients
    baseline = Baseline.pooled(
        field.layout,
        reference.design,
        reference.seasons,
        climate._replace(mean=mean),
        np.fmin.reduce(state.recent),
        judged,
    )
    errors = find_gross_errors(field, baseline, reference)
    offsets = state.breaks.offsets_at(field.time.steps[errors.steps], errors.outputs)
    replace(errors, values=errors.values + offsets, expected=errors.expected + offsets).warn(field)
    return _without(errors, field, statistics)


def screen_record(field: Field, terms: Terms) -> Screened:
    """A record with no model yet, for work ahead of the fit or for scores. It warns of nothing."""
    statistics, baseline, _ = describe_record(field, terms)
    return _without(find_gross_errors(field, baseline), field, statistics)


def describe_record(
    field: Field,
    terms: Terms,
    also: Callable[[Array, slice, ColumnStatistics], Array | None] | None = None,
) -> tuple[ColumnStatistics, Baseline, Array | None]:
    """The first pass, which refuses invalid values. It adds up what `also` gives for each tile."""
    design = terms.design(field.time)
    seasons = terms.seasons(field.time)
    window = season_window(seasons, terms.n_seasons)

    def describe(y: Array, columns: slice) -> _Described:
        statistics = tile_statistics(y, seasons)
        climate = trimmed_regression(design, window, y)
        return _Described(statistics, climate, also(y, columns, statistics) if also else None)

    statistics, climate, total = Matrix(field.values).map(describe)
    checks.refuse_invalid_values(field, statistics)
    active = statistics.active
    baseline = Baseline.pooled(field.layout, design, seasons, climate, statistics.low, active)
    return statistics, baseline, total


def check_units(state: State, field: Field) -> ColumnStatistics:
    """Only refuse invalid values, and data that seem to be in other units."""
    statistics, climate, _ = _described(state, field)
    checks.check_other_units(field, statistics, state, climate.mean)
    return statistics


def _described(state: State, field: Field) -> _Described:
    """One pass, with the model's climatology and spread."""
    design = state.climatology.design(field.time)
    coefficients = state.climatology.coefficients
    spread = anomaly_spread(state) * state.remainder.season_scale

    def describe(y: Array, columns: slice) -> _Described:
        statistics = tile_statistics(y)
        mean = np.sum(y, axis=0, where=np.isfinite(y)) / statistics.count.clip(1)
        own = coefficients[:, columns]
        extreme = np.fmax.reduce(np.abs(y - design @ own))
        return _Described(statistics, Climate(own, spread[:, columns], mean, extreme))

    described = Matrix(field.values).map(describe)
    checks.refuse_invalid_values(field, described.statistics)
    return described


def _without(errors: GrossErrors, field: Field, statistics: ColumnStatistics) -> Screened:
    n_steps, n_outputs = field.values.shape
    statistics = statistics._replace(
        count=statistics.count - np.bincount(errors.outputs, minlength=n_outputs),
        by_step=statistics.by_step - np.bincount(errors.steps, minlength=n_steps),
    )
    return Screened(errors.removed_from(field), statistics, errors)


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

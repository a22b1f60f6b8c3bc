"""Stations as evidence on a model's cells:  station = cell + offset(season) + error.

That holds for their normal scores, which for a Gaussian variable are the values.
"""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import numpy as np
from scipy import sparse

from climate_oilmm.core.arrays import Array, diagonals, rows_at, times_vector
from climate_oilmm.core.memory import check_memory
from climate_oilmm.core.regression import masked_grams
from climate_oilmm.core.residual.neighbours import Neighbourhood
from climate_oilmm.errors import InputError, warn
from climate_oilmm.field import Field, Layout, TimeAxis, selection
from climate_oilmm.field.cf import axes
from climate_oilmm.field.cf.units import conversion
from climate_oilmm.field.layout import Block
from climate_oilmm.model.conditioning.observations import Observations
from climate_oilmm.model.conditioning.station_scores import StationScores, below_limit, truncated
from climate_oilmm.model.quality.baseline import anomaly_spread
from climate_oilmm.model.quality.checks import check_values
from climate_oilmm.model.quality.gross_errors import gross_errors_in
from climate_oilmm.model.state import State

# Fewer values within the model's record cannot tell a station's offset from its noise.
LEAST_OVERLAP = 6
# EM for a handful of prior variances has settled by then.
SWEEPS = 20
# A station's variance is drawn toward that of all, as if by this many values.
POOLED_VALUES = 4
# Of the variance of the anomalies: where the offsets' cycles start from, and the least error.
FIRST_CYCLES = 0.05
LEAST_ERROR = 1e-6


def station_observations(state: State, stations: Any, error: Any) -> tuple[Observations, Array]:
    """With the order that takes their sorted steps to the input's."""
    field, values, cells = _read(state, stations)
    climatology = state.climatology
    design = climatology.design(field.time)
    seasons = climatology.terms.seasons(field.time)
    normal = climatology.at(design, cells)
    spread = anomaly_spread(state, cells)
    rows = rows_at(climatology.seen.steps, field.time.steps)
    varying = state.varying(seasons, cells)
    shared = varying & np.isfinite(values) & (rows >= 0)[:, None]
    overlapping = shared.sum(axis=0) >= LEAST_OVERLAP
    grid = state.factors.record.factors[state.seen[rows]] @ state.factors.patterns[:, cells]
    known = np.where(shared & overlapping, normal + grid, np.nan)
    scored = StationScores.of(state, field, values, cells, known)
    anomalies = np.where(varying, scored.scores() - normal, np.nan)
    anomalies = _without_gross_errors(anomalies, normal, overlapping, spread, scored)
    shared &= np.isfinite(anomalies)
    censored = scored.censored() & np.isfinite(anomalies)

    offsets, offset_variance, variance = np.zeros((3, *values.shape))
    if overlapping.any():
        differences = np.where(shared, (anomalies - grid) / spread, np.nan)
        cycles = np.nan_to_num(design[:, : climatology.terms.n_cycles])
        at = np.s_[:, overlapping]
        learned = _offsets(cycles, differences[at], (censored & shared)[at])
        offsets[at], offset_variance[at], variance[at] = learned
        offset_variance[:, ~overlapping] = np.mean(offsets[at] ** 2)
    unknown_season = overlapping & ~np.isnan(anomalies) & _out_of_season(shared, seasons)
    _report_unknown_seasons(unknown_season, error, field)
    if error is None:
        # The differences include the remainder, which the record does not hold.
        variance = variance * spread**2 - state.remainder.noise[cells]
        anomalies[~overlapping | unknown_season] = np.nan
    else:
        variance = np.nan_to_num(scored.errors(_given_errors(error, field.layout, values))) ** 2
    unknown = ~overlapping & ~np.isnan(values).all(axis=0)
    _report_unknown(unknown, overlapping, error, field, state)
    noise = np.maximum(variance, LEAST_ERROR * spread**2) + offset_variance * spread**2
    anomalies -= offsets * spread
    std = np.sqrt(noise + (spread * state.remainder.season_scale[:, cells][seasons]) ** 2)
    anomalies[censored], vagueness = below_limit(anomalies[censored], std[censored])
    noise[censored] += np.nan_to_num(vagueness)
    return _by_cell(field.time, cells, normal + anomalies, noise), field.order


def _by_cell(time: TimeAxis, cells: Array, values: Array, noise: Array) -> Observations:
    """The stations of one cell are one observation: their mean, weighted by precision."""
    cells, which = np.unique(cells, return_inverse=True)
    adding = sparse.eye_array(len(cells), format="csr")[which]
    weights = ~np.isnan(values) / noise
    total = weights @ adding
    observed = total > 0
    total[~observed] = 1.0
    mean = np.where(observed, (weights * np.nan_to_num(values)) @ adding / total, np.nan)
    return Observations(time, cells, mean, observed.sum(axis=0), observed / total)


def _read(state: State, stations: Any) -> tuple[Field, Array, Array]:
    """The stations, their values in the model's units, and the output that each lies in."""
    ours = state.layout
    ds = selection.as_dataset(stations)
    if ours.time_dim in ds.coords and ours.time_dim not in ds.dims:
        ds = ds.expand_dims(ours.time_dim)
    names = [name for name in ours.names if name in ds.data_vars]
    if not names and len(ours.names) > 1:
        raise InputError(f"Name the stations' variable after one of {axes.listing(ours.names)}.")
    layout = Field.from_xarray(ds, names or None).layout
    field = Field.like(ds, layout, state.time)
    n, count = field.values.shape
    check_memory(count * (20 * n + 4 * count), f"Assimilating {count:,} stations", "Give fewer.")
    check_values(field)
    values = np.array(field.values, float)
    cells = np.zeros(count, int)
    outside = np.zeros(count, bool)
    for block, at in zip(layout.blocks, layout.slices, strict=True):
        number = ours.names.index(block.name) if names else 0
        scale, offset = conversion(block.name, block.attrs, ours.blocks[number].attrs)
        values[:, at] = scale * values[:, at] + offset
        usable = np.arange(ours.n_outputs)[ours.slices[number]]
        nearest, outside[at] = _nearest(
            _points(block), _points(ours.blocks[number]), state.outputs.active[usable]
        )
        cells[at] = usable[nearest]
    if outside.all():
        raise InputError(
            "No station lies in a cell of the model that has data. Check that both have latitudes "
            "and longitudes, and their order and signs."
        )
    if outside.any():
        warn(
            f"{outside.sum()} of the {count} stations, such as "
            f"{layout.describe(int(outside.argmax()))}, lie in no cell with data, and are left out."
        )
    return field, np.where(outside, np.nan, values), cells


def _points(block: Block) -> Array:
    return Layout((block,), "", as_dataset=False).points


def _nearest(stations: Array, places: Array, usable: Array) -> tuple[Array, Array]:
    """Each station's nearest usable place, and whether that is farther than its own neighbours."""
    cells = Neighbourhood(places, usable)
    if not len(cells.members):
        return np.zeros(len(stations), int), np.ones(len(stations), bool)
    distance, found = (part[:, 0] for part in cells.around(np.nan_to_num(stations), 1))
    reach = cells.nearest(found, 4)[0][:, -1]
    return found, (distance > reach) | np.isnan(stations).any(axis=1)


def _without_gross_errors(
    anomalies: Array, normal: Array, overlapping: Array, spread: Array, scored: StationScores
) -> Array:
    """They are judged from the station's own level, or the cell's if no offset can be learned."""
    field = scored.field
    level = np.zeros(len(overlapping))
    level[overlapping] = np.nanmedian(anomalies[:, overlapping], axis=0)
    errors = gross_errors_in(anomalies - level, spread=spread, points=field.layout.points)
    at = errors.steps, errors.outputs
    expected = normal + level
    expected[at] += errors.expected
    replace(errors, values=scored.values[at], expected=scored.in_units(expected)[at]).warn(field)
    return errors.blanked(anomalies)


def _offsets(design: Array, differences: Array, censored: Array) -> tuple[Array, Array, Array]:
    """By step and station: the offset and its variance; and each station's variance about it.

    The constant is free. Each wave has a prior that all stations share, which is learned by EM.
    A `censored` difference is only an upper limit.
    """
    seen = ~np.isnan(differences)
    values = np.nan_to_num(differences)
    size = design.shape[1]
    grams = masked_grams(design, seen)
    count = seen.sum(axis=0)
    precision = np.full(size, 1 / FIRST_CYCLES)
    variance = np.ones(len(count))
    limits = values[censored]
    doubt = np.zeros(values.shape)
    offsets = np.zeros(values.shape)
    for _ in range(SWEEPS):
        std = np.sqrt(variance[np.nonzero(censored)[1]])
        shift, doubt[censored] = truncated(limits - offsets[censored], std)
        values[censored] = offsets[censored] + shift
        precision[0] = 1e-12
        covariance = np.linalg.inv(grams / variance[:, None, None] + np.diag(precision))
        coefficients = times_vector(covariance, values.T @ design / variance[:, None])
        offsets = design @ coefficients.T
        squares = np.sum(seen * (values - offsets) ** 2 + doubt, axis=0)
        squares += np.sum(grams * covariance, (1, 2))
        pooled = POOLED_VALUES * np.median(squares / count.clip(1))
        variance = (squares + pooled) / (count + POOLED_VALUES) + LEAST_ERROR
        precision = 1 / np.mean(coefficients**2 + diagonals(covariance), axis=0)
    return offsets, np.einsum("ta,jab,tb->tj", design, covariance, design, optimize=True), variance


def _out_of_season(shared: Array, seasons: Array) -> Array:
    """(step, station): where no value in this month or those beside it tells the offset."""
    month = np.arange(12)[:, None]
    return (((month - seasons + 1) % 12 <= 2).astype(float) @ shared == 0)[seasons]


def _report_unknown_seasons(blind: Array, error: Any, field: Field) -> None:
    if blind.any():
        step, station = np.argwhere(blind)[0]
        fate = "are left out" if error is None else "may pass a seasonal bias to the grid"
        warn(
            f"{blind.sum()} of the stations' values, as at {field.time.label(step)}, "
            f"{field.layout.describe(station)}, lie in a season in which that station has none "
            f"within the model's record. Their offsets are not known, so they {fate}. Include "
            "that season's earlier values."
        )


def _given_errors(error: Any, layout: Layout, values: Array) -> Array:
    if not isinstance(error, str | bool):
        sizes = layout.flatten(error, quantity="anomaly").astype(float)
        if sizes.ndim == 1 and np.all((sizes >= 0) & (sizes < np.inf) | np.isnan(values)):
            return np.nan_to_num(sizes)
    raise InputError(
        "error is a standard deviation of 0 or more: one number, or a DataArray with one for each "
        "station. Leave it out to learn it."
    )


def _report_unknown(unknown: Array, known: Array, error: Any, field: Field, state: State) -> None:
    if not unknown.any():
        return
    cause = (
        f"{unknown.sum()} of the stations, such as {field.layout.describe(int(unknown.argmax()))}, "
        f"have under {LEAST_OVERLAP} values from {state.time.extent}, "
        "the model's record, from which to learn their offsets"
    )
    if error is not None:
        warn(f"{cause}. They are taken to have none, so any bias of theirs passes to the grid.")
    elif known.any():
        warn(f"{cause}, and are left out. Include their values in those years, or give error=.")
    else:
        raise InputError(f"{cause}. Include those years, or give error= if they have no offsets.")

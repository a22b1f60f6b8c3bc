"""Breaks as users give and see them: a table, the adjusted record, and a station's residuals."""

from __future__ import annotations

from typing import Any

import numpy as np
import pandas as pd

from climate_oilmm.core.arrays import Array
from climate_oilmm.core.passes import Matrix
from climate_oilmm.errors import InputError
from climate_oilmm.field import Field, Layout
from climate_oilmm.field.layout import Block
from climate_oilmm.model.breaks.buddies import Comparison
from climate_oilmm.model.breaks.offsets import Breaks
from climate_oilmm.model.marginals.scores import scored
from climate_oilmm.model.marginals.transforms import Marginals
from climate_oilmm.model.state import State


def at_stations(layout: Layout, marginals: Marginals) -> Array:
    """The outputs that may have breaks. No shift can be added to values that have a floor."""
    kinds = marginals.distributions
    allowed = [
        block.places.kind == "points" and kinds.get(block.name) not in ("gamma", "floored")
        for block in layout.blocks
    ]
    return np.repeat(allowed, [block.places.size for block in layout.blocks])


def read_moves(given: Any, field: Field, allowed: Array) -> Breaks:
    """The option `breaks`, as moves that have no size yet."""
    if not isinstance(given, pd.DataFrame):
        return Breaks(searched=bool(given and allowed.any()))
    if not {"station", "time"} <= set(given.columns) or given["time"].isna().any():
        raise InputError(
            "A table of breaks needs the columns 'station' and 'time', with a time in every row. "
            f"It has {list(given.columns)}. Rename or complete them."
        )
    places = _places(field.layout)[allowed]
    keys = [key for key in ("variable", "station") if key in places and key in given]
    moves = given[keys].astype(str).assign(row=np.arange(len(given)))
    moves = moves.merge(places[keys].astype(str).reset_index(names="output"), "left", keys)
    if (unknown := moves["output"].isna()).any():
        raise InputError(
            f"breaks names {', '.join(moves.loc[unknown, keys].iloc[0])!r}, which is not a station "
            "of the data. Correct or drop that row. Grids, rain and ensembles have no breaks."
        )
    steps = np.array([field.time.at([time]).steps[0] for time in given["time"]], float)
    count = len(moves)
    outputs = moves["output"].to_numpy(int)
    unsized = Breaks(outputs, steps[moves["row"]], np.zeros(count), np.full((3, count), np.nan))
    return Breaks().plus(unsized)


def break_table(state: State) -> pd.DataFrame:
    breaks = state.breaks
    std = np.sqrt(breaks.variances[0])
    slopes = state.slopes[breaks.outputs]
    table = _places(state.layout).iloc[breaks.outputs].reset_index(drop=True)
    return table.assign(
        time=state.time.at_steps(breaks.steps).stamps if len(breaks) else state.time.stamps[:0],
        size=np.where(np.isnan(std), np.nan, breaks.sizes * slopes),
        std=std * slopes,
    )


def describe_breaks(state: State) -> str | None:
    breaks = state.breaks
    if not (breaks.searched or len(breaks)):
        return None
    judged = 0 if breaks.buddies is None else np.isfinite(breaks.buddies.scale).sum()
    others = np.sum(at_stations(state.layout, state.marginals) & state.outputs.active) - judged
    words = f"{len(breaks)} {'found' if breaks.searched else 'given'}"
    words += f" at {len(set(breaks.outputs))} stations" if len(breaks) else ""
    return words + (
        f"; {others} stations have too few neighbours or years to judge" if others else ""
    )


def homogenised(state: State, field: Field) -> Array:
    """The values at each station's latest level, in the data's units."""
    values = np.array(field.values)
    columns = np.unique(state.breaks.outputs)
    offsets = state.breaks.offsets(field.time.steps, columns)
    given = values[:, columns]
    moved = given - offsets
    for own, transform in state.marginals.among(field.time, columns):
        moved[:, own] = transform.to_values(transform.to_scores(given[:, own]) - offsets[:, own])
    values[:, columns] = np.where(offsets == 0, given, moved)
    return values


def _places(layout: Layout) -> pd.DataFrame:
    """A row for each output."""
    tables = [pd.DataFrame({"variable": b.label, "station": _names(b)}) for b in layout.blocks]
    table = pd.concat(tables, ignore_index=True)
    return table if len(tables) > 1 else table[["station"]]


def _names(block: Block) -> Array:
    places = block.places
    name = places.roles.get("id", places.dims[0]) if len(places.dims) == 1 else None
    return places.coords[name].to_numpy() if name in places.coords else np.arange(places.size)


def station_residuals(state: State, field: Field, output: int) -> tuple[Array, Array]:
    """By step, in the data's units: the residual with its breaks left in, and its fitted level."""
    buddies = state.breaks.buddies
    where = state.layout.describe(output)
    if buddies is None or output not in buddies.outputs[np.isfinite(buddies.scale)]:
        raise InputError(
            f"No breaks were looked for at {where}. That takes a station with enough neighbours "
            "and years, in a fit without breaks=False. The model's summary counts such stations."
        )
    outputs = buddies.outputs
    station = int(np.searchsorted(outputs, output))
    offsets = state.breaks.offsets(field.time.steps, outputs)
    normal = state.climatology.at(state.climatology.design(field.time), outputs)
    anomalies = (Matrix(scored(state, field).values).columns(outputs) - offsets - normal).T
    comparison = Comparison(buddies, ~np.isnan(anomalies))
    if not (judged := comparison.judged[station]).any():
        raise InputError(
            f"The data have no step with values both at {where} and at its neighbours. "
            "Pass the whole network."
        )
    reference = comparison.reference(np.nan_to_num(anomalies), np.array([station]))[0]
    reference[~judged] = np.nan
    level = offsets[:, station]
    slope = state.slopes[output]
    return slope * (anomalies[station] - reference + level), slope * level

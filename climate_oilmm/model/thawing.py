"""Places that had one value in a season, as under ice, until later data showed another."""

from dataclasses import replace
from functools import partial

import numpy as np

from climate_oilmm.core.arrays import Array
from climate_oilmm.core.passes import Arrays, Matrix
from climate_oilmm.errors import warn
from climate_oilmm.field import Field
from climate_oilmm.model.state import State
from climate_oilmm.model.suspects import anomaly_spread

# In standard deviations of a usual place. A smaller change may be only the file's packing.
LEAST_CHANGE = 0.1


def thawed(state: State, field: Field) -> State:
    """With those seasons free to vary. A place that never varied has no patterns to do it by."""
    outputs = state.outputs
    seasons = state.climatology.terms.seasons(field.time)
    if not outputs.held_column.any():
        return state
    tile = partial(_change_tile, outputs.held_table, seasons)
    change = Matrix(field.values).sweep(tile, column=outputs.held_column)["change"]
    spread = anomaly_spread(state)
    for at in state.layout.slices:
        change[:, at] /= np.median(spread[at][outputs.active[at]])
    moved = change > LEAST_CHANGE
    if (stuck := moved.any(axis=0) & ~outputs.active).any():
        warn(
            f"{stuck.sum()} of the places, such as {state.layout.describe(int(stuck.argmax()))}, "
            "had only one value when the model was fitted, and now have another. Their forecasts "
            "and fills keep the old one, with no spread. Fit again."
        )
    season, output = np.nonzero(moved & outputs.active)
    table = outputs.held_table.copy()
    table[season, outputs.held_column[output]] = np.nan
    return replace(state, outputs=replace(outputs, held_table=table))


def _change_tile(table: Array, seasons: Array, y: Array, given: Arrays) -> tuple[Arrays, Arrays]:
    change = np.abs(y - table[:, given["column"]][seasons])
    by_season = [np.fmax.reduce(change[seasons == k], initial=0.0) for k in range(len(table))]
    return {}, {"change": np.array(by_season)}

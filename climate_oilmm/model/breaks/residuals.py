"""What its neighbours leave unexplained of one station, to be drawn with its breaks."""

from __future__ import annotations

import numpy as np

from climate_oilmm.core.arrays import Array
from climate_oilmm.core.passes import Matrix
from climate_oilmm.errors import InputError
from climate_oilmm.field import Field
from climate_oilmm.model.marginals.scores import scored
from climate_oilmm.model.state import State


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
    comparison = buddies.comparison(station, ~np.isnan(anomalies))
    if not len(comparison.months):
        raise InputError(
            f"The data have no step with values both at {where} and at its neighbours. "
            "Pass the whole network."
        )
    reference = np.full(len(field.time), np.nan)
    reference[comparison.months] = comparison.reference(np.nan_to_num(anomalies))
    level = offsets[:, station]
    slope = np.broadcast_to(state.slopes, state.layout.n_outputs)[output]
    return slope * (anomalies[station] - reference + level), slope * level

"""How each mode goes with another field, allowing for persistence and for many tests."""

from __future__ import annotations

from collections.abc import Iterable
from functools import partial
from numbers import Integral
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from scipy.special import stdtr

from climate_oilmm.core.arrays import Array, packed_outer, rows_at, unpack
from climate_oilmm.core.passes import Arrays, Matrix
from climate_oilmm.core.residual.persistence import Persistence
from climate_oilmm.core.significance import discoveries, steps_per_sample
from climate_oilmm.errors import InputError
from climate_oilmm.field import Field, TimeAxis, selection
from climate_oilmm.field.time.terms import Terms
from climate_oilmm.model.fitted import Fitted
from climate_oilmm.model.screening import screen

# Values that a place needs beyond those that its cycles and trend take up.
FEWEST = 10
# Anomalies below this share of a series' size are only rounding.
FLAT = 1e-6


def associate(
    fitted: Fitted, data: Any, variable: str | None, lag: int | Iterable[int], quantity: str
) -> xr.DataArray:
    """`quantity` is "correlation" or "regression"."""
    lags: list[Any] = list(lag) if isinstance(lag, Iterable) else [lag]
    if not lags or not all(isinstance(each, Integral) for each in lags):
        raise InputError(f"lag={lag!r} must be a whole number of steps, or a list of them.")
    if isinstance(data, pd.Series):
        data = data.rename_axis(fitted.time.dim).to_xarray()
    if selection.is_several(data) or not isinstance(variable, str | None):
        raise InputError(f"A {quantity} is with one field. Pass one variable at a time.")
    field = Field.from_xarray(data, variable)
    screen(field, np.zeros(len(field.time), int))
    time = fitted.time.place(field.time.coordinate(), field.time.bounds())
    by_lag = [_at_lag(fitted, field, time, each) for each in lags]
    found = {name: np.stack([each[name] for each in by_lag], axis=1) for name in by_lag[0]}
    found["significant"] = np.array([discoveries(each) for each in found["p_value"]])

    def labelled(name: str) -> xr.DataArray:
        leading = {"mode": fitted.mode_numbers, "lag": lags}
        return field.layout.wrap(found[name], leading=leading, quantity=quantity)

    extras = ["p_value", "significant"] + ["standard_error"] * (quantity == "regression")
    result = labelled(quantity)
    result = result.assign_coords({name: (result.dims, labelled(name).data) for name in extras})
    return result if isinstance(lag, Iterable) else result.squeeze("lag")


def _at_lag(fitted: Fitted, field: Field, time: TimeAxis, lag: int) -> Arrays:
    seen = fitted.state.seen
    earlier = rows_at(fitted.time.steps[seen], time.steps - lag, 0.499)
    rows = np.flatnonzero(earlier >= 0)
    if len(rows) <= FEWEST + 1:
        raise InputError(
            f"At lag {lag} the data, {time.label(0)} to {time.label(-1)}, share {len(rows)} steps "
            f"with the model, {fitted.time.label(0)} to {fitted.time.label(-1)}. "
            f"Pass data that share at least {FEWEST + 2}."
        )
    time = time[rows]
    modes = fitted.modes[seen[earlier[rows]]] @ fitted.report.unit
    design = Terms.choose(time, "auto", fitted.state.climatology.terms.trend).design(time)
    modes = modes - design @ np.linalg.lstsq(design, modes)[0]
    persistence = Persistence.of(modes, time.steps, pooled_pairs=0)
    return Matrix(field.values).sweep(partial(_tile, rows, time.steps, design, modes, persistence))


def _tile(
    rows: Array, t: Array, design: Array, modes: Array, persistence: Persistence, y: Array,
    _: Arrays,
) -> tuple[Arrays, Arrays]:  # fmt: skip
    """Both series lose the cycles and the trend over the steps that each place has."""
    seen = ~np.isnan(y[rows])
    q = design.shape[1]
    y = np.nan_to_num(y[rows])
    mask = seen.astype(float)
    count = seen.sum(axis=0)
    inverse = np.linalg.inv(unpack(mask.T @ packed_outer(design), q) + 1e-9 * np.eye(q))
    anomalies = mask * (y - design @ (inverse @ (y.T @ design)[..., None])[..., 0].T)
    overlap = np.tensordot(mask, design[:, :, None] * modes[:, None], (0, 0))
    of_modes = (modes**2).T @ mask - np.sum(overlap * (inverse @ overlap), axis=1).T
    of_place = np.sum(anomalies**2, axis=0)
    usable = (count >= q + FEWEST) & (of_place > FLAT**2 * np.sum(y**2, axis=0))
    scale = np.sqrt(np.where(usable & (of_modes > 0), of_place, np.nan) / of_modes)
    slope = modes.T @ anomalies / np.where(np.isnan(scale), np.nan, of_modes)
    correlation = (slope / scale).clip(-1, 1)

    own = Persistence.of(np.where(seen, anomalies, np.nan), t, pooled_pairs=0)
    freedom = ((count - q) / steps_per_sample(persistence, own, t) - 1).clip(1)
    error = scale * np.sqrt((1 - correlation**2).clip(1e-30) / freedom)
    return {}, {
        "correlation": correlation,
        "regression": slope,
        "standard_error": error,
        "p_value": 2 * stdtr(freedom, -abs(slope) / error),
    }

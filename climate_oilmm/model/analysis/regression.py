"""Regressions at each place, on the modes and on time, with errors that allow for persistence."""

from collections.abc import Iterable
from functools import partial
from numbers import Integral
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import xarray as xr
from scipy.special import stdtr

from climate_oilmm.core.arrays import Array, rows_at
from climate_oilmm.core.passes import Matrix
from climate_oilmm.core.regression import masked_regression
from climate_oilmm.core.residual.persistence import Persistence
from climate_oilmm.core.significance import discoveries, steps_per_sample
from climate_oilmm.errors import InputError
from climate_oilmm.field import Field, TimeAxis, selection
from climate_oilmm.field.time.terms import Terms
from climate_oilmm.model.analysis.modes import principal_axes
from climate_oilmm.model.fitted import Fitted
from climate_oilmm.model.quality.checks import check_values
from climate_oilmm.model.state import State

# Values that a place needs beyond those that its cycles and trend take up.
MIN_DEGREES_OF_FREEDOM = 10
# Anomalies below this share of a series' size are only rounding.
ROUNDING = 1e-6


class _Association(NamedTuple):
    """Each is (mode, output)."""

    correlation: Array
    regression: Array
    standard_error: Array
    p_value: Array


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
    check_values(field)
    time = fitted.time.place(field.time.coordinate(), field.time.bounds())
    by_lag = [_at_lag(fitted, field, time, each) for each in lags]
    found = dict(zip(_Association._fields, np.stack(by_lag, axis=2), strict=True))
    found["significant"] = np.array([discoveries(each) for each in found["p_value"]])
    leading = {"mode": fitted.mode_numbers, "lag": lags}
    label = partial(field.layout.wrap, leading=leading, quantity=quantity)
    result = label(found[quantity])
    errors = ["standard_error"] if quantity == "regression" else []
    for name in ("p_value", "significant", *errors):
        result.coords[name] = result.dims, label(found[name]).data
    return result if isinstance(lag, Iterable) else result.squeeze("lag")


def _at_lag(fitted: Fitted, field: Field, time: TimeAxis, lag: int) -> _Association:
    seen = fitted.state.seen
    earlier = rows_at(fitted.time.steps[seen], time.steps - lag)
    rows = np.flatnonzero(earlier >= 0)
    if len(rows) <= MIN_DEGREES_OF_FREEDOM + 1:
        raise InputError(
            f"At lag {lag} the data, {time.extent}, share {len(rows)} steps with the model, "
            f"{fitted.time.extent}. Pass data that share at least {MIN_DEGREES_OF_FREEDOM + 2}."
        )
    time = time[rows]
    modes = fitted.modes[seen[earlier[rows]]] @ fitted.report.unit
    design = Terms.choose(time, "auto", fitted.state.climatology.terms.trend).design(time)
    modes = modes - design @ np.linalg.lstsq(design, modes)[0]
    persistence = Persistence.of(modes, time.steps, pooled_pairs=0)
    regress = partial(_regress_on_modes, rows, time.steps, design, modes, persistence)
    return Matrix(field.values).map(regress)


def _regress_on_modes(
    rows: Array, t: Array, design: Array, modes: Array, persistence: Persistence, y: Array, _: slice
) -> _Association:
    """Both series lose the cycles and the trend over the steps that each place has."""
    y = y[rows]
    observed = ~np.isnan(y)
    count = observed.sum(axis=0)
    n_terms = design.shape[1]
    climatology = masked_regression(design, y)
    anomalies = y - design @ climatology.coefficients
    place_squares = np.nansum(anomalies**2, axis=0)
    # z'z - z'X (X'X)^-1 X'z over each place's own steps. `overlap` is X'z: (place, term, mode).
    overlap = np.tensordot(observed, design[:, :, None] * modes[:, None], (0, 0))
    explained = np.sum(overlap * (climatology.inverse @ overlap), axis=1).T
    mode_squares = (modes**2).T @ observed - explained

    varies = place_squares > ROUNDING**2 * np.nansum(y**2, axis=0)
    usable = varies & (count >= n_terms + MIN_DEGREES_OF_FREEDOM) & (mode_squares > 0)
    mode_squares = np.where(usable, mode_squares, np.nan)
    scale = np.sqrt(place_squares / mode_squares)
    slope = modes.T @ np.nan_to_num(anomalies) / mode_squares
    correlation = (slope / scale).clip(-1, 1)

    own = Persistence.of(anomalies, t, pooled_pairs=0)
    freedom = ((count - n_terms) / steps_per_sample(persistence, own, t) - 1).clip(1)
    error = scale * np.sqrt((1 - correlation**2).clip(1e-30) / freedom)
    return _Association(correlation, slope, error, 2 * stdtr(freedom, -abs(slope) / error))


def trend_of(state: State) -> Any:
    """The least-squares trend. What shrinkage left to the factors is put back, to remove bias."""
    coefficients, _ = _factor_trends(state)
    slope = state.climatology.coefficients[-1] + coefficients[-1] @ state.factors.patterns
    return _labelled(state, slope * state.outputs.active, "trend")


def trend_error(state: State) -> Any:
    """The standard error, from low-frequency variance in the factors and in each remainder."""
    climatology = state.climatology
    remainder = state.remainder
    _, anomalies = _factor_trends(state)
    regression = climatology.regression
    second = anomalies.T @ anomalies / (len(anomalies) - len(climatology.coefficients))
    second += np.diag(state.factors.record.variance[state.seen].mean(axis=0))
    to_axes, _ = principal_axes(second, state.geometry[0])
    persistence = Persistence.of(anomalies @ to_axes, regression.t, pooled_pairs=0)
    slow = persistence.spectrum(regression.frequencies[-1])
    shared = slow @ np.linalg.solve(to_axes, state.factors.patterns) ** 2
    own = remainder.variance / regression.root[-1, -1] ** 2
    own = own * remainder.persistence.spectrum(regression.frequencies[-1])
    if climatology.covariance is not None:
        # This is the error given the gaps, and it allows for persistence already.
        own = np.maximum(own, climatology.covariance[-1])
    variance = (shared / regression.root[-1, -1] ** 2 + own) * state.outputs.active
    weights = regression.solve(regression.design.T)[-1]
    variance += state.breaks.variance_of_sum(climatology.seen.steps, weights, len(variance))
    return _labelled(state, np.sqrt(variance), "trend_std")


def _factor_trends(state: State) -> tuple[Array, Array]:
    """The factors' own coefficients on the climatology's terms, and what those leave."""
    if not state.climatology.terms.trend:
        raise InputError("This model has no trend. Fit it with trend=True.")
    regression = state.climatology.regression
    coefficients = regression.solve(regression.design.T @ state.anomalies)
    return coefficients, state.anomalies - regression.design @ coefficients


def _labelled(state: State, coefficients: Array, quantity: str) -> Any:
    # Times that are plain numbers are mostly years.
    decade = 10 * (state.time.steps_per_year or 1)
    values = coefficients * 2 / state.climatology.terms.span * decade * state.slopes
    return state.layout.wrap(np.where(state.outputs.kept, values, np.nan), quantity=quantity)

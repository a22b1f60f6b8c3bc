"""Outside series that drive the modes, such as an El Nino index or another field's modes."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from climate_oilmm.core.arrays import Array, rows_at
from climate_oilmm.core.gpar.gpar import GPAR
from climate_oilmm.core.latents.process import Process
from climate_oilmm.core.passes import Matrix
from climate_oilmm.core.patterns.columns import column_statistics
from climate_oilmm.core.regression import masked_regression
from climate_oilmm.errors import InputError, warn
from climate_oilmm.field import Field, TimeAxis
from climate_oilmm.field.cf import axes
from climate_oilmm.field.time.terms import Terms
from climate_oilmm.model.conditioning.observations import Observations
from climate_oilmm.model.conditioning.projection import project
from climate_oilmm.model.quality.baseline import GROSS_ERROR_Z
from climate_oilmm.model.quality.gross_errors import GrossErrors, gross_errors_in
from climate_oilmm.model.quality.screen import screen
from climate_oilmm.model.state import RECENT_STEPS, State

MIN_OVERLAP = 0.5
FIELD_MODES = 4
# Anomalies below this share of a series' size are only rounding.
ROUNDING = 1e-9
# Over n steps, chance alone gives a weight of up to this over the root of n.
CRITICAL_Z = 2.0


@dataclass(frozen=True)
class Predictors:
    """Standardised anomalies, (step, series), and a model that forecasts them from their past.

    Where the series are the leading modes of a field, `state` has its climatology and patterns.
    """

    names: tuple[str, ...]
    lag: int
    coefficients: Array
    scale: Array
    steps: Array
    values: Array
    own_model: GPAR
    state: State | None

    @classmethod
    def fit(
        cls, given: Any, lag: int, time: TimeAxis, terms: Terms, state: State | None
    ) -> Predictors:
        if state is not None:
            given = _modes_of(given, state, time, -np.inf, time.steps[-1])
        names, axis, values = _read(given, time)
        used = (axis.steps >= time.steps[0] - lag) & (axis.steps <= time.steps[-1])
        axis = axis[used]
        values = values[used]
        design = terms.design(axis) if used.any() else np.empty((0, 0))
        for name, series in zip(names, values.T, strict=True):
            seen = np.isfinite(series)
            if seen.sum() < max(MIN_OVERLAP * len(time), 12):
                raise InputError(
                    f"The predictor {name!r} has {seen.sum()} values from {time.extent}. It must "
                    f"cover half of those {len(time)} steps and at least 12. Cut the data to its "
                    "period, or use a longer series."
                )
        values = _without(gross_errors_in(values, design), values, names, axis)
        coefficients = masked_regression(design, values).coefficients
        anomalies = values - design @ coefficients
        scale = np.nanstd(anomalies, axis=0)
        if (constant := scale <= ROUNDING * np.nanmax(np.abs(values), axis=0)).any():
            raise InputError(
                f"The predictor {names[constant.argmax()]!r} must vary by more than a cycle and a "
                "trend, which the climatology already holds. Leave it out."
            )
        values = anomalies / scale
        own_model = GPAR(lags=2 * time.regular, nonlinear=False).fit(axis.steps, values)
        return cls(names, lag, coefficients, scale, axis.steps, values, own_model, state)

    def extended(self, given: Any, time: TimeAxis, terms: Terms, until: float) -> Predictors:
        """With these values too, up to the step `until`."""
        if self.state is not None:
            given = _modes_of(given, self.state, time, self.steps[-1] - RECENT_STEPS, until)
        names, axis, values = _read(given, time)
        if len(names) == len(self.names) == 1:
            names = self.names
        if absent := set(self.names) - set(names):
            raise InputError(
                f"predictors lacks {sorted(absent)}. The model has {list(self.names)}."
            )
        values = values[:, [names.index(name) for name in self.names]]
        used = (axis.steps >= self.steps[0]) & (axis.steps <= until)
        new = ((values - terms.design(axis) @ self.coefficients) / self.scale)[used]
        # The record was screened, so a value that is not twice as far out as it has been is sound.
        spread = (2 * np.nanmax(np.abs(self.values), axis=0) / GROSS_ERROR_Z).clip(1)
        errors = gross_errors_in(new, spread=spread)
        new[np.isnan(_without(errors, values[used], self.names, axis[used]))] = np.nan
        steps = np.union1d(self.steps, axis.steps[used])
        merged = np.full((len(steps), len(self.names)), np.nan)
        merged[np.searchsorted(steps, self.steps)] = self.values
        rows = np.searchsorted(steps, axis.steps[used])
        merged[rows] = np.where(np.isnan(new), merged[rows], new)
        return replace(
            self, steps=steps, values=merged, own_model=self.own_model.condition(steps, merged)
        )

    def known_at(self, steps: Array) -> Array:
        """The lagged values that drive these steps. One that is missing counts as normal."""
        rows = rows_at(self.steps, steps - self.lag)
        return np.nan_to_num(self.values[rows]) * (rows >= 0)[:, None]

    def draws_at(self, steps: Array, rng: np.random.Generator, count: int) -> Array:
        return self.own_model.sample(steps - self.lag, count, rng=rng)


def _without(errors: GrossErrors, values: Array, names: tuple[str, ...], axis: TimeAxis) -> Array:
    """With NaN in place of the errors, and a warning that names the worst."""
    if len(errors):
        step, series = errors.worst
        others = f", as are {len(errors) - 1} more values" if len(errors) > 1 else ""
        warn(
            f"The predictor {names[series]!r} is {values[step, series]:.4g} at {axis.label(step)}, "
            f"far beyond the rest of its record, so it is left out{others}. Check its units, and "
            "that values and anomalies are not mixed."
        )
    return errors.blanked(values)


def steps_on(time: TimeAxis, other: TimeAxis) -> Array:
    """Another axis's times, as steps of `time`."""
    return time.place(other.coordinate(), other.bounds()).steps


def _modes_of(given: Any, state: State, time: TimeAxis, after: float, until: float) -> xr.Dataset:
    """Each step's modes come from its own values, as a series stamped like `time`."""
    field = Field.like(given, state.layout, state.time)
    steps = steps_on(time, field.time)
    if not (wanted := (steps > after) & (steps <= until)).any():
        raise InputError(
            f"predictors runs from {field.time.extent}, so it has no step that the model can use. "
            "Give the field's latest steps."
        )
    field, statistics, _ = screen(state, field.at_rows(wanted))
    record = project(state, Observations.of(field, statistics.count)).record
    modes = np.where(record.evidence.empty[:, None], np.nan, record.evidence.mean)[:, :FIELD_MODES]
    name = " and ".join(state.layout.variables)
    series = {f"{name} mode {i + 1}": (time.dim, mode) for i, mode in enumerate(modes.T)}
    return xr.Dataset(series, {time.dim: time.at_steps(steps[wanted]).coordinate()})


@dataclass(frozen=True)
class _Constant(Predictors):
    """With all later values at one `level`."""

    level: Array

    def draws_at(self, steps: Array, rng: np.random.Generator, count: int) -> Array:
        return np.tile(self.level, (count, len(steps), 1))


def warn_of_idle_predictors(process: Process, time: TimeAxis) -> None:
    """A scenario for one that earned no weight is as good as ignored."""
    predictors = process.drivers
    # The first step that a later value drives.
    x = time.steps[-1:, None] + predictors.lag + 1
    levels = np.eye(len(predictors.names) + 1)[:, 1:]
    driven = (process.driven_by(_Constant(**vars(predictors), level=level)) for level in levels)
    baseline, *perturbed = (each.draws(x, np.random.default_rng(0), 64) for each in driven)
    effects = np.linalg.norm(np.mean(np.array(perturbed) - baseline, axis=(1, 2)), axis=1)
    effects /= np.linalg.norm(baseline.std(axis=0))
    if predictors.state is not None:
        # A field's modes are given together, so one that counts is enough.
        effects = effects.max(keepdims=True)
    for name, effect in zip(predictors.names, effects, strict=False):
        if effect < CRITICAL_Z / np.sqrt(len(time)):
            warn(
                f"The predictor {name!r} earned no more weight than chance would: a standard "
                f"deviation of it moves the modes by {effect:.0%} of their spread, so its scenario "
                "says little. Try another predictor_lag, or a longer record."
            )


def _read(given: Any, time: TimeAxis) -> tuple[tuple[str, ...], TimeAxis, Array]:
    if isinstance(given, pd.Series | pd.DataFrame):
        given = given.rename_axis(time.dim).to_xarray()
    if isinstance(given, xr.DataArray):
        given = given.to_dataset(name=given.name or "predictor")
    if not isinstance(given, xr.Dataset):
        raise InputError(
            f"predictors must be labelled by time, as a DataArray, Dataset or pandas Series, "
            f"not a {type(given).__name__}."
        )
    names = [name for name in given.data_vars if name not in axes.bounds_names(given)]
    dims = {dim for name in names for dim in given[name].dims}
    if len(dims) != 1 or not all(given[name].ndim for name in names):
        raise InputError(
            f"Each predictor must be one series in time, but these lie along "
            f"{sorted(map(str, dims))}. Average over the other dimensions, or split them with "
            "to_dataset(dim=...). A field needs latitudes and longitudes, and must be given to fit."
        )
    axis = time.place(*axes.time_coordinate(given, str(dims.pop())))
    values = np.column_stack([_numbers(given[name], axis) for name in names])
    order = np.argsort(axis.steps)
    return tuple(map(str, names)), axis[order], values[order]


def _numbers(series: xr.DataArray, axis: TimeAxis) -> Array:
    if series.dtype.kind not in "biuf":
        raise InputError(f"The predictor {series.name!r} must hold numbers. Convert or drop it.")
    values = series.to_numpy().astype(float)
    # Published indices are often padded to the year's end with a code such as -99.99.
    if suspect := column_statistics(Matrix(values[:, None])).invalid_value():
        step, _, value = suspect
        raise InputError(
            f"The predictor {series.name!r} is {value:.7g} at {axis.label(step)}, which is "
            "infinite or a missing-value code. Mark such values as missing with NaN."
        )
    return values

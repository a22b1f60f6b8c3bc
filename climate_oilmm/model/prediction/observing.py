"""Put observations in the form of a prediction, with nothing of the model but maps and normals."""

from __future__ import annotations

from dataclasses import dataclass, replace
from itertools import accumulate, pairwise
from typing import Any

import numpy as np
import xarray as xr
from scipy import sparse

from climate_oilmm.core.arrays import Array, rows_at
from climate_oilmm.core.memory import BAND_VALUES
from climate_oilmm.errors import InputError
from climate_oilmm.field import Field, Layout, TimeAxis, selection
from climate_oilmm.field.cf import axes
from climate_oilmm.field.cf.metadata import result_attrs
from climate_oilmm.field.cf.units import conversion, is_difference
from climate_oilmm.field.field import with_time_dim
from climate_oilmm.field.space.alignment import match_places
from climate_oilmm.field.time.axis import AVERAGED
from climate_oilmm.model.conditioning.sources import ClimateNormals
from climate_oilmm.model.prediction.affine import Pooling, Reduction, Scaling, along
from climate_oilmm.model.prediction.predictive import Predictive

# Values so many times nearer to zero than to their normals are anomalies, whatever their labels.
ANOMALY_RATIO = 3.0
LISTED_TIMES = 6
# A regional mean is observed where this share of its weight is.
LEAST_OBSERVED = 0.5
# In an interpolation the nearest station screens the others, which can still stand in for it.
LEAST_INTERPOLATED = 0.1


@dataclass(frozen=True)
class Observing:
    """From one variable at the model's places and steps to a prediction's `layout` and `time`.

    `in_time` is (time, step) and `in_space` is (output, place). The normals are (step, place) and
    (step, output). Regridded anomalies have none of the latter, which are then NaN.
    """

    model_layout: Layout
    steps: TimeAxis
    layout: Layout
    time: TimeAxis
    in_time: sparse.csr_array
    in_space: sparse.csr_array
    model_normals: Any
    normals: Any
    as_anomaly: bool
    percent: bool
    amounts: bool
    least: float
    scaling: Scaling | None = None
    reduction: Reduction | None = None
    pooling: Pooling | None = None

    @classmethod
    def of(cls, predictive: Predictive, time: TimeAxis) -> Observing:
        state = predictive.source.state
        steps = predictive.source.time
        maps = predictive.maps
        (name,) = predictive.layout.variables
        columns = state.layout.columns(name)
        amounts = bool(predictive.amounts.all())
        source = ClimateNormals(state, steps)
        plain = Predictive.of(source, np.arange(len(steps)), "normals", predictive.lazy)
        each = replace(maps, time=plain.maps.time, as_anomaly=False, percent=False, reduction=None)
        if maps.pooling:
            each = replace(each, pooling=None, valid=maps.pooling.valid)
        if maps.as_anomaly:
            each = replace(each, climate=each.anomaly)
        inner = maps.pooling.layout if maps.pooling else predictive.layout
        normals = replace(predictive, source=source, maps=each, layout=inner).mean()
        regridded = any(action.startswith("regridded") for action in predictive.history)
        if maps.as_anomaly and regridded and not amounts:
            normals = normals * np.nan
        elif maps.as_anomaly and not (amounts or maps.reduction):
            # An anomaly has lost the offset of any change of temperature scale.
            modelled = state.layout.only(name).blocks[0].attrs
            normals = normals + conversion(name, modelled, inner.blocks[0].attrs)[1]
        space = maps.anomaly
        if space is None:
            space = sparse.eye_array(state.layout.n_outputs, format="csr")
        scaling = maps.scaling
        return cls(
            model_layout=state.layout.only(name),
            steps=steps,
            layout=predictive.layout,
            time=time,
            in_time=maps.time,
            in_space=(scaling.before if scaling else space)[:, columns],
            model_normals=plain.only(name).mean(),
            normals=normals,
            as_anomaly=maps.as_anomaly,
            percent=maps.percent,
            amounts=amounts,
            least=_least_share(predictive),
            scaling=scaling,
            reduction=maps.reduction,
            pooling=maps.pooling,
        )

    def are_moved(self, observed: Any) -> bool:
        """Whether the observations are on the prediction's own places, and not on the model's."""
        ds = self._dataset(observed)
        return _overlap(self.layout, ds) > _overlap(self.model_layout, ds)

    def __call__(self, observed: Any) -> Array:
        """(time, output). Each map is skipped that the observations have been through already."""
        ds = self._dataset(observed)
        name = self._name
        averaged = self._are_averaged(ds)
        if averaged:
            # Their bounds would place means at their middle steps.
            ds = ds.drop_vars(axes.bounds_names(ds), errors="ignore")
        moved = not self.pooling and self.are_moved(ds)
        in_percent = self.percent and ds[name].attrs.get("units") == "%"
        if (averaged and self.reduction) or in_percent:
            if not averaged and self.in_time.nnz > len(self.time):
                raise InputError("Percentages of single steps do not average. Give the amounts.")
            return _read(ds, self.layout, self.time, np.arange(len(self.time)))

        layout = self.layout if moved else self.model_layout
        if moved and (self.percent or self.reduction):
            attrs = self.model_layout.blocks[0].attrs
            layout = replace(layout, blocks=tuple(replace(b, attrs=attrs) for b in layout.blocks))
        before = self.in_time if averaged else None
        after = None if averaged else self.in_time
        if averaged:
            values = _read(ds, layout, self.time, np.arange(len(self.time)))
        else:
            values = _read(ds, layout, self.steps, np.unique(self.in_time.indices))
        normals = along(before, np.asarray(self.normals), 0)
        own = normals if moved else along(before, np.asarray(self.model_normals), 0)
        anomalies = values if self._are_anomalies(ds, values, own) else values - own
        if np.isnan(own).all() and anomalies is not values:
            raise InputError(
                "The prediction is of regridded anomalies, and these are values on its places. "
                "Give values at the model's own places, or anomalies whose long_name says so."
            )
        if not moved:
            anomalies = self.moved(anomalies, before)
        result = along(after, self.completed(anomalies, normals), 0)
        if self.percent:
            usual = along(after, normals, 0)
            result = 100 * result / np.where(usual > 0, usual, np.nan)
        if self.reduction:
            result = self.reduction.applied(result[None])[0]
        if self.pooling:
            result = mapped_with_gaps(self.pooling.weights, result, self.pooling.layout, self.least)
        return result

    def moved(self, anomalies: Any, in_time: sparse.csr_array | None = None) -> Array:
        """From the model's places to the outputs, for anomalies that have been through `in_time`.

        It is anomalies that are averaged, so that a mountain station's gap does not warm a mean.
        """
        mapped = mapped_with_gaps(self.in_space, anomalies, self.model_layout, self.least)
        if (scaling := self.scaling) is None:
            return mapped
        return along(scaling.after, mapped * along(in_time, scaling.table[scaling.rows], 0))

    def completed(self, anomalies: Array, normals: Array) -> Array:
        """The outputs' values, or their anomalies if the prediction is of those."""
        if self.amounts:
            # The anomalies of wet places, where dry ones are missing, could go below no rain.
            anomalies = np.maximum(anomalies, -normals)
        return anomalies if self.as_anomaly else anomalies + normals

    @property
    def _name(self) -> str:
        return self.layout.variables[0]

    def _dataset(self, observed: Any) -> xr.Dataset:
        """With the variable under the model's name, and along a dimension of time."""
        name = self._name
        observed = self.layout.entry(observed, name)
        if isinstance(observed, xr.DataArray):
            observed = observed.rename(name)
        ds = selection.as_dataset(observed)
        selection.choose_variables(ds, name, None)
        return with_time_dim(ds, [name], self.layout.time_dim)[0]

    def _are_averaged(self, ds: xr.Dataset) -> bool:
        """Whether the observations say that they are over several steps, as the prediction is."""
        if self.in_time.nnz == len(self.time) and not self.reduction:
            return False
        name = self._name
        dim = axes.find_time_dim(ds, name, None)
        stamps, bounds = axes.time_coordinate(ds, dim)
        if bounds is not None:
            return np.array_equal(bounds, np.asarray(self.time.bounds()))
        if AVERAGED in stamps.attrs or AVERAGED in self.time.attrs:
            months = stamps.attrs.get(AVERAGED)
            if months not in (None, self.time.attrs.get(AVERAGED)):
                raise InputError(
                    "The observations are means of other months than the prediction's. "
                    "Give each month's values."
                )
            return months is not None
        marks = ("cell_methods", "long_name")
        attrs = self.layout.blocks[0].attrs
        alike = all(ds[name].attrs.get(key) == attrs.get(key) for key in marks)
        return alike and np.array_equal(stamps, self.time.stamps)

    def _are_anomalies(self, ds: xr.Dataset, values: Array, normals: Array) -> bool:
        attrs = ds[self._name].attrs
        modelled = self.model_layout.blocks[0].attrs
        if is_difference(modelled):
            return (
                attrs.get("long_name") == result_attrs(self._name, modelled, "anomaly")["long_name"]
            )
        if is_difference(attrs):
            return True
        known = np.isfinite(values - normals)
        near_zero = ANOMALY_RATIO * abs(values[known]).sum() < abs(values - normals)[known].sum()
        return self.as_anomaly and not self.amounts and near_zero


def _least_share(predictive: Predictive) -> float:
    """The share of an output's weight that must be observed."""
    interpolated = predictive.maps.errors and any(p.dims for p in predictive.layout.place_sets)
    return LEAST_INTERPOLATED if interpolated else LEAST_OBSERVED


def mapped_with_gaps(space: sparse.csr_array, values: Any, layout: Layout, least: float) -> Array:
    """values @ space', where a gap takes the weighted mean of the values that are there.

    It is NaN where they have under the `least` share of the weight.
    """
    total, missing, pooled, weight = np.zeros((4, space.shape[0], len(values)))
    for start, stop in pairwise(accumulate(layout.bands(BAND_VALUES // len(values)), initial=0)):
        part = space[:, start:stop]
        if part.nnz:
            band = np.asarray(values[:, start:stop]).T
            seen = np.isfinite(band)
            band = np.where(seen, band, 0)
            total += part @ band
            missing += part @ ~seen
            pooled += abs(part) @ band
            weight += abs(part) @ seen
    enough = weight > (least - 1e-9) * abs(space).sum(axis=1)[:, None]
    return (total + missing * pooled / np.where(enough, weight, np.nan)).T


def _overlap(layout: Layout, ds: xr.Dataset) -> float:
    """The places that the data share with a layout, as a share of those that either has."""
    name = layout.variables[0]
    dim = axes.find_time_dim(ds, name, None)
    offered = ds[name].size / ds.sizes[dim]
    if not layout.places.dims:
        return float(offered == layout.n_outputs)
    try:
        match = match_places(layout.places, ds, name, skip=dim)
    except InputError:
        return 0.0
    shared = match.complete * len(layout.blocks) * np.count_nonzero(match.columns >= 0)
    return shared / (offered + layout.n_outputs - shared)


def _read(ds: xr.Dataset, layout: Layout, time: TimeAxis, needed: Array) -> Array:
    """(time, output) in the layout's units. The `needed` times must have values."""
    name = layout.variables[0]
    field = Field.like(ds, layout, time)
    rows = rows_at(field.time.steps, time.steps)
    values = np.where(rows[:, None] < 0, np.nan, np.asarray(field.values[rows], float))
    absent = [time.label(row) for row in needed if np.isnan(values[row]).all()]
    if absent:
        more = f" and {len(absent) - LISTED_TIMES} more" if len(absent) > LISTED_TIMES else ""
        raise InputError(
            f"The observations of {name!r} have no value for {', '.join(absent[:LISTED_TIMES])}"
            f"{more}; they run from {field.time.extent}. Give every "
            "step that the forecast is made of, or verify only the times that have passed."
        )
    return values

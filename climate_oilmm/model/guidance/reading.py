"""Dynamical models' forecasts as the centres give them, as an ensemble mean at each lead."""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import Any, NamedTuple

import dask
import numpy as np
import pandas as pd
import xarray as xr
from scipy import sparse

from climate_oilmm.core.arrays import Array
from climate_oilmm.core.memory import check_memory
from climate_oilmm.errors import InputError
from climate_oilmm.field import Field, Layout, TimeAxis, selection
from climate_oilmm.field.cf import axes
from climate_oilmm.model.guidance.labels import Labels
from climate_oilmm.model.guidance.timing import ENTRY, schedule
from climate_oilmm.model.quality.checks import check_values

# Averaging makes a few copies of a chunk, in each thread.
CHUNK_BYTES = 32_000_000


class AtLead(NamedTuple):
    """The ensemble mean, as (time, place), at the sorted valid times that have values.

    `lead` counts from the first step of the data that begins at or after the start. It is NaN
    if the guidance says nothing of its starts.
    """

    lead: float
    time: TimeAxis
    values: Array

    def among(self, steps: Array) -> AtLead:
        rows = np.isin(self.time.steps, steps)
        return AtLead(self.lead, self.time[rows], self.values[rows])


class Forecasts(NamedTuple):
    """One dynamical model, by increasing lead. An index has one output, and no places."""

    layout: Layout
    leads: list[AtLead]


def read_forecasts(
    given: Any, time: TimeAxis, layouts: Mapping[str, Layout] | None = None
) -> dict[str, Forecasts]:
    """By dynamical model, on the steps of `time`, and on the `layouts` that were fitted."""
    found = _by_model(given)
    if layouts is not None and found:
        names = list(layouts)
        if not names:
            raise InputError(
                "This model was fitted without guidance. Pass past forecasts to fit first."
            )
        if len(found) == len(names) == 1:
            found = dict(zip(names, found.values(), strict=True))
        if unknown := set(found) - set(names):
            raise InputError(
                f"guidance has {axes.listing(sorted(unknown))}, but the model was fitted with "
                f"{axes.listing(names)}. Use those names, as in guidance={{{names[0]!r}: latest}}."
            )
    return {
        name: data
        if isinstance(data, Forecasts)
        else _read(name, data, time, layouts[name] if layouts else None)
        for name, data in found.items()
    }


def _by_model(given: Any) -> dict[str, Any]:
    """Each dynamical model's `Forecasts`, or a Dataset of its one variable with any bounds."""
    if given is None:
        return {}
    keyed = selection.is_several(given)
    if keyed and given and all(isinstance(each, Forecasts) for each in given.values()):
        return dict(given)
    if keyed:
        given = selection.named_fields(given)
    elif isinstance(given, xr.DataArray | xr.Dataset):
        if isinstance(given, xr.DataArray):
            given = selection.as_dataset(given.rename(given.name or "guidance"))
        given = dict.fromkeys(selection.field_names(given, None), given)
    if not isinstance(given, dict) or not given:
        raise InputError(
            "guidance must be a DataArray, or a Dataset or dict with one for each dynamical model."
        )
    found = {}
    for name, whole in given.items():
        beside = (axes.bounds_names(whole) | {"valid_time"}) & set(whole.data_vars)
        ds = whole.set_coords(beside).drop_vars(set(whole.data_vars) - beside - {name})
        alone = len(given) == 1 and not keyed
        if "model" in ds[name].dims:
            for i, label in enumerate(ds["model"].to_numpy()):
                found[str(label) if alone else f"{name} {label}"] = ds.isel(model=i, drop=True)
        elif alone and "model" in ds.coords and not ds["model"].ndim:
            found[str(ds["model"].item())] = ds
        else:
            found[name] = ds
    return found


def _read(name: str, ds: xr.Dataset, time: TimeAxis, layout: Layout | None) -> Forecasts:
    (variable,) = ds.data_vars
    data = ds[variable]
    labels = Labels.of(data)
    reduced, members = _over_members(name, data, labels)
    layout, matrix = _on_places(name, reduced, ds, labels, layout)
    values = matrix[: len(members)]
    entries = _entries(ds, labels)
    held = ~np.isnan(values).all(axis=1)
    for label in filter(None, (labels.start, labels.valid)):
        held &= entries[label].notnull().to_numpy()
    if not held.any():
        return Forecasts(layout, [])
    table = schedule(entries.isel({ENTRY: held}), labels, data.attrs, time)
    rows = np.flatnonzero(held)[table.index]
    # A mean would hide a code, such as -999, that pads the members.
    both = matrix[np.concatenate([rows, rows + len(members)])]
    check_values(
        Field(layout, time.at_steps(np.tile(table["step"], 2)), both, np.arange(len(both)))
    )
    # First the starts of a lagged ensemble, and then the months of a season.
    table, values = _averaged(table[["lead", "step", "valid"]], values[rows], members[rows])
    table, values = _averaged(table[["lead", "step"]], values, np.ones(len(table)))
    leads = [
        AtLead(float(at["lead"].iloc[0]), time.at_steps(at["step"]), values[at.index])
        for _, at in table.groupby("lead", dropna=False)
    ]
    return Forecasts(layout, leads)


def _over_members(name: str, data: xr.DataArray, labels: Labels) -> tuple[xr.Variable, Array]:
    """Along "time", each entry's mean and then each one's lowest member. And their numbers."""
    if not data.size:
        raise InputError(f"The guidance {name!r} is empty. Check what was selected.")
    size = data.size // math.prod(data.sizes[dim] for dim in labels.members)
    check_memory(8 * size, f"The guidance {name!r}", "Cut it to the region of the data first.")
    if data.chunks is None and data.nbytes > CHUNK_BYTES:
        longest = max(data.dims, key=lambda dim: (dim in labels.dims, data.sizes[dim]))
        data = data.chunk({longest: 1 + data.sizes[longest] * CHUNK_BYTES // data.nbytes})
    variable = selection.unpacked(data.variable)
    space = [dim for dim in data.dims if dim not in (*labels.dims, *labels.members)]
    present = variable.notnull().sum(labels.members)
    total = variable.fillna(0).sum(labels.members, dtype=float, skipna=False)
    lowest = variable.fillna(np.inf).min(labels.members, skipna=False)
    present, total, lowest = dask.compute(present, total, lowest)
    both = xr.Variable.concat([total / present.clip(1), lowest], "statistic").where(present > 0)
    values = both.transpose("statistic", *labels.dims, *space).to_numpy()
    values = values.reshape(-1, *(data.sizes[dim] for dim in space))
    counts = present.max(space).to_numpy().ravel()
    return xr.Variable(("time", *space), values, variable.attrs), counts


def _on_places(
    name: str, values: xr.Variable, ds: xr.Dataset, labels: Labels, layout: Layout | None
) -> tuple[Layout, Array]:
    """As a matrix. The entries pass for plain steps, since their valid times may repeat."""
    timed = [labels.start, labels.lead, labels.valid, "time", "step", "model"]
    places = ds.drop_vars([*ds.data_vars, *filter(None, timed)], errors="ignore")
    places = places.drop_dims([*labels.dims, *labels.members], errors="ignore")
    steps = xr.Variable("time", np.arange(len(values)))
    own = name if layout is None else layout.variables[0]
    places = places.assign({own: values}).assign_coords(time=steps)
    if layout is None:
        field = Field.from_xarray(places, own, time_dim="time")
    else:
        field = Field.like(places, layout, TimeAxis.from_coordinate(steps))
    return field.layout, np.asarray(field.values, float)


def _entries(ds: xr.Dataset, labels: Labels) -> xr.Dataset:
    """The labels of each forecast, and any bounds of its valid time, along one dimension."""
    sizes = {dim: ds.sizes[dim] for dim in labels.dims}
    bounds = axes.bounds_names(ds)
    entries = {}
    for name in {*ds.coords, *labels.dims}:
        label = ds[name].variable
        sides = {dim: 2 for dim in label.dims if dim not in sizes and name in bounds}
        if label.sizes == {dim: (sizes | sides).get(dim) for dim in label.dims} and len(sides) < 2:
            values = label.set_dims(sizes | sides).to_numpy().reshape(-1, *sides.values())
            attrs = label.attrs | {"bounds": axes.reference(label, "bounds")}
            entries[name] = xr.Variable((ENTRY, "side")[: values.ndim], values, attrs)
    return xr.Dataset(entries)


def _averaged(keys: pd.DataFrame, values: Array, weights: Array) -> tuple[pd.DataFrame, Array]:
    """The distinct rows of `keys`, sorted, and the weighted mean of the values that each has."""
    groups = keys.groupby(list(keys), dropna=False).ngroup().to_numpy()
    total = sparse.csr_array((weights.astype(float), (groups, np.arange(len(keys)))))
    present = total @ ~np.isnan(values)
    mean = total @ np.nan_to_num(values) / np.where(present > 0, present, np.nan)
    return keys.iloc[np.unique(groups, return_index=True)[1]].reset_index(drop=True), mean

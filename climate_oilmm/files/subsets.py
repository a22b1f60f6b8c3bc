"""Subsets of a dataset: fields, a period, a latitude-longitude box, or an entry of a dimension."""

from typing import Any

import numpy as np
import xarray as xr

from climate_oilmm.errors import InputError
from climate_oilmm.field import Places, TimeAxis
from climate_oilmm.field.cf import axes

# Coordinates stored as float32 miss a box's edge by up to this many degrees.
_TOLERANCE_DEGREES = 1e-4


def select_fields(data: xr.Dataset, names: list[str], time_dim: str) -> xr.Dataset:
    """Drop the other fields, and keep what describes the times and places."""
    bounds = axes.bounds_names(data) & set(data.variables)
    # Every look at the time axis would read its bounds anew.
    for name in bounds:
        data.variables[name].load()
    fields = {name for name in data if time_dim in data[name].dims and data[name].ndim > 1}
    return data.drop_vars(fields - {*names, *bounds, *axes.find_roles(data, data.dims).values()})


def without_marks(data: xr.Dataset, marks: list[str]) -> xr.Dataset:
    """Make a gap of each value that is one of the marks."""
    for mark in marks:
        try:
            number = float(mark)
        except ValueError:
            raise InputError(f"--missing is a number for this file, not {mark!r}.") from None
        for name, variable in data.data_vars.variables.items():
            if variable.dtype.kind in "iuf" and variable.ndim:
                # The mark may have been through float32.
                masked = variable.where(abs(variable - number) > 1e-6 * abs(number))
                data = data.assign({name: variable.copy(data=masked.data)})
    return data


def select_period(data: xr.Dataset, time_dim: str, period: tuple[Any, Any]) -> xr.Dataset:
    """Keep the steps from the period's start to its end, both included. None leaves an end open."""
    time = TimeAxis.from_coordinate(*axes.time_coordinate(data, time_dim))
    inside = time.within(period)
    if not inside.any():
        start, end = ("" if limit is None else limit for limit in period)
        raise InputError(
            f"No step lies in the period {start}/{end}. The data run from {time.extent}."
        )
    return data.isel({time_dim: _indexer(np.flatnonzero(inside))})


def select_box(
    data: xr.Dataset,
    *,
    latitude: tuple[float, float] | None = None,
    longitude: tuple[float, float] | None = None,
) -> xr.Dataset:
    """Keep the places in a box, which runs eastward from the first longitude to the second.

    A curvilinear grid keeps the rows and columns that reach into the box, with NaN outside it.
    """
    places = Places.of(data)
    inside = _inside(places, latitude, longitude)
    for dim in places.dims:
        kept = np.flatnonzero(inside.any([other for other in inside.dims if other != dim]))
        if places.kind == "curvilinear":
            # Rows that were not neighbours must not become so.
            kept = np.arange(kept[0], kept[-1] + 1)
        data = data.isel({dim: _indexer(kept)})
        inside = inside.isel({dim: kept})
    if not inside.all():
        fixed = {*places.coords.variables, *axes.bounds_names(data)}
        fields = [k for k in data if k not in fixed and set(inside.dims) <= set(data[k].dims)]
        data = data.assign({name: _masked(data[name], inside) for name in fields})
    if places.kind == "regular" and longitude is not None:
        return _without_seam(data, places.roles["longitude"], longitude[0])
    return data


def select_entry(data: xr.Dataset, dim: str, label: str) -> xr.Dataset:
    """Keep the entry of a dimension whose label reads as `label`."""
    _require_dim(data, dim)
    labels = data[dim].to_numpy()
    try:
        found = np.flatnonzero(labels == np.array(label).astype(labels.dtype.type))
    except ValueError:
        found = np.array([])
    if len(found) != 1:
        raise InputError(
            f"{dim!r} has no single entry {label!r}. Choose from {axes.listing(labels[:20])}."
        )
    return data.isel({dim: found[0]})


def merge_entries(data: xr.Dataset, dim: str) -> xr.Dataset:
    """Merge a dimension whose entries fill one another's gaps, as ERA5's expver does."""
    _require_dim(data, dim)
    along = [name for name in data if dim in data[name].dims]
    for name in along:
        if (data[name].max(dim) > data[name].min(dim)).any():
            raise InputError(
                f"The entries of {dim!r} give different values of {name!r} for the same place and "
                "time, so they cannot be merged. Select one of them."
            )
    merged = {name: data[name].max(dim, keep_attrs=True) for name in along}
    return data.drop_dims(dim).assign(merged)


def _require_dim(data: xr.Dataset, dim: str) -> None:
    if dim not in data.dims:
        raise InputError(f"There is no dimension {dim!r}. Choose from {axes.listing(data.dims)}.")


def _inside(
    places: Places, latitude: tuple[float, float] | None, longitude: tuple[float, float] | None
) -> xr.Variable:
    if places.kind == "unlocated":
        raise InputError("The data have no latitude and longitude to cut by. Add them first.")
    south, north = sorted(latitude or (-90, 90))
    west, east = longitude or (-180, 180)
    if not (south >= -90 and north <= 90):
        raise InputError(f"Latitudes lie from -90 to 90, not {south:g} to {north:g}.")
    width = 360 if east - west >= 360 else (east - west) % 360
    y, x = places.positions
    inside = (y >= south - _TOLERANCE_DEGREES) & (y <= north + _TOLERANCE_DEGREES)
    inside &= _east_of(west, x) <= width + _TOLERANCE_DEGREES
    if not inside.any():
        raise InputError(
            f"No place lies in latitudes {south:g} to {north:g} and longitudes {west:g} eastward "
            f"to {east:g}. The data span latitudes {_span(y)} and longitudes {_span(x)}."
        )
    return xr.Variable(places.dims, inside.reshape(places.shape))


def _east_of(west: float, longitude: np.ndarray) -> np.ndarray:
    return (longitude - west + _TOLERANCE_DEGREES) % 360 - _TOLERANCE_DEGREES


def _span(degrees: np.ndarray) -> str:
    return f"{np.nanmin(degrees):g} to {np.nanmax(degrees):g}"


def _indexer(kept: np.ndarray) -> np.ndarray | slice:
    """A slice where one will do, since it reads faster and leaves dask's chunks alone."""
    return slice(kept[0], kept[-1] + 1) if (np.diff(kept) == 1).all() else kept


def _masked(field: xr.DataArray, inside: xr.Variable) -> xr.DataArray:
    masked = field.where(xr.DataArray(inside)).assign_attrs(field.attrs)
    # The packing says what a valid range means, and the rest names other variables.
    masked.encoding = field.encoding
    return masked


def _without_seam(data: xr.Dataset, name: str, west: float) -> xr.Dataset:
    """Join the two pieces of a box that crosses the edge of the grid, in ascending longitude."""
    longitude = data.variables[name]
    degrees = longitude.to_numpy().astype(float)
    turns = np.round((west + _east_of(west, degrees) - degrees) / 360)
    if np.ptp(turns) == 0:
        return data
    turns -= turns.max() if (degrees + 360 * (turns - turns.min())).max() > 360 else turns.min()
    shift = xr.Variable(longitude.dims, 360 * turns)
    for key in (name, axes.reference(longitude, "bounds")):
        if key in data.variables:
            old = data.variables[key]
            stale = ("valid_range", "valid_min", "valid_max", "actual_range")
            attrs = {k: value for k, value in old.attrs.items() if k not in stale}
            data = data.assign_coords({key: (old.dims, (old + shift).to_numpy(), attrs)})
    # A grid that has both 0 and 360 now has one meridian twice.
    _, order = np.unique(data[name], return_index=True)
    return data.isel({longitude.dims[0]: order})

"""Make a dataset of results a valid CF file."""

import json
import re
from collections.abc import Hashable, Mapping, Sequence
from functools import cache
from importlib.metadata import version
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from climate_oilmm.field.cf import axes
from climate_oilmm.field.cf.units import temperature_unit
from climate_oilmm.field.space.places import Places
from climate_oilmm.field.time.axis import TimeAxis

CONVENTIONS = "CF-1.11"
_UNITS = {"(0 - 1)": "1", "~": "1", "m of water equivalent": "m"}
_DEGREES = {"latitude": "degrees_north", "longitude": "degrees_east"}


def finish(
    ds: xr.Dataset,
    names: Sequence[str],
    place_sets: Sequence[Places],
    time: TimeAxis | None,
    history: str,
    settings: Mapping,
) -> xr.Dataset:
    """Add bounds, grid mapping and global attributes, and mend what CF or netCDF would refuse."""
    stacked = [dim for dim in ds.dims if isinstance(ds.indexes.get(dim), pd.MultiIndex)]
    ds = ds.reset_index(stacked).copy()
    present = [places for places in place_sets if set(places.dims) <= set(ds.dims)]
    for places in present:
        ds = _describe_places(places, ds)
    timed = time is not None and time.dim in ds.dims
    if time is not None and timed:
        ds = _describe_time(time, ds)
        # CF wants other dimensions ahead of time, unless time is the record dimension.
        if any(places.kind != "regular" for places in place_sets):
            ds.encoding["unlimited_dims"] = {time.dim}
    elif time is None and "init" in ds.dims:
        ds.encoding["unlimited_dims"] = {"init"}

    # xr.merge hands the attributes of its first variable on to the dataset.
    own = {key for variable in ds.data_vars.values() for key in variable.attrs}
    attrs = {key: value for key, value in ds.attrs.items() if key not in own}

    bounds = {variable.attrs.get("bounds") for variable in ds.variables.values()}
    for name, variable in ds.variables.items():
        if name in bounds:
            variable.attrs = {}
            variable.encoding |= {"_FillValue": None, "coordinates": None}
        else:
            variable.attrs = _valid_attrs(name, variable, ds)
            _choose_encoding(name, variable, ds)

    attrs = {"title": f"Results of climate_oilmm for {', '.join(names)}", **attrs}
    attrs |= {"Conventions": CONVENTIONS, "history": history}
    attrs["source"] = f"climate_oilmm {version('climate-oilmm')}"
    attrs["oilmm_settings"] = json.dumps(dict(settings), default=_plain, ensure_ascii=False)
    if timed and len(present) == 1 and _are_stations(*present):
        attrs["featureType"] = "timeSeries"
        ds = _identify_stations(present[0], ds)
    ds.attrs = _writable(attrs)
    return ds


def _describe_places(places: Places, ds: xr.Dataset) -> xr.Dataset:
    roles = places.roles
    source = places.coords.variables
    for name in [name for name in source if name in ds.variables]:
        if cited := source[name].attrs.get("bounds"):
            ds[cited] = source[cited].to_base_variable().copy()
            ds.variables[name].attrs["bounds"] = cited
    if places.kind == "curvilinear" and "latitude" not in roles:
        # CF requires true positions beside rotated or projected axes.
        for role, values in zip(_DEGREES, places.positions, strict=True):
            attrs = {"standard_name": role, "units": _DEGREES[role]}
            ds.coords[role] = (places.dims, values.reshape(places.shape), attrs)

    present = {role: ds.variables[name] for role, name in roles.items() if name in ds.variables}
    for role, axis in (("latitude", "Y"), ("longitude", "X")):
        if role in present:
            attrs = present[role].attrs
            attrs["standard_name"] = role
            if not str(attrs.get("units", "")).startswith("rad"):
                attrs["units"] = _DEGREES[role]
            attrs.pop("axis", None)
            if roles[role] in ds.dims:
                attrs["axis"] = axis
    if "elevation" in present:
        present["elevation"].attrs.setdefault("units", "m")
    mapping = None
    if "grid_mapping" in present:
        mapping = roles["grid_mapping"]
        ds = ds.drop_vars(mapping).assign(
            {mapping: ((), np.int32(0), present["grid_mapping"].attrs)}
        )
        ds.variables[mapping].encoding["coordinates"] = None
    elif places.kind == "regular" and "crs" not in ds.variables:
        # As a coordinate, it stays with each variable, where rioxarray looks for it.
        mapping = "crs"
        ds.coords[mapping] = ((), np.int32(0), _wgs84())
    not_fields = {mapping, *axes.bounds_names(ds)}
    for name, variable in ds.data_vars.variables.items():
        variable.encoding.pop("grid_mapping", None)
        if mapping and name not in not_fields and set(places.dims) <= set(variable.dims):
            variable.attrs["grid_mapping"] = mapping
        if _are_stations(places) and variable.ndim > 2 and variable.dims[-1] == places.dims[0]:
            # CDO would take the last two dimensions for the rows and columns of a grid.
            variable.attrs["CDI_grid_type"] = "unstructured"
    return ds


@cache
def _wgs84() -> dict[str, Any]:
    """A GIS needs a datum, and a climate grid is far coarser than any two of them differ."""
    import pyproj

    return pyproj.CRS("EPSG:4326").to_cf(wkt_version="WKT1_GDAL") | {"long_name": "WGS 84"}


def _describe_time(time: TimeAxis, ds: xr.Dataset) -> xr.Dataset:
    name = f"{time.dim}_bnds"
    bounds = time.bounds()
    if time.notation.calendar:
        if not time.notation.is_cf:
            # Other programs would not take years, yyyymmdd or "months since" for time.
            ds = ds.assign_coords({time.dim: time.as_dates(ds[time.dim].to_numpy())})
            bounds = None if bounds is None else time.as_dates(bounds)
        ds.variables[time.dim].attrs |= {"standard_name": "time", "long_name": "time", "axis": "T"}
    if bounds is not None:
        pair = "bnds" if ds.sizes.get("bnds", 2) == 2 else "time_edge"
        ds[name] = ((time.dim, pair), bounds)
        ds.variables[time.dim].attrs["bounds"] = name
        if bounds.dtype.kind in "MO":
            ds.variables[name].encoding["dtype"] = "float64"
    return ds


def _are_stations(places: Places) -> bool:
    return places.kind == "points" and len(places.dims) == 1


def _identify_stations(places: Places, ds: xr.Dataset) -> xr.Dataset:
    (dim,) = places.dims
    name = places.roles.get("id", dim)
    if name not in ds.variables:
        name = f"{dim}_id"
        numbers = np.arange(ds.sizes[dim], dtype=np.int32)
        ds.coords[name] = (dim, numbers, {"long_name": f"position along {dim}"})
    ds.variables[name].attrs["cf_role"] = "timeseries_id"
    return ds


def _valid_attrs(name: Hashable, variable: xr.Variable, ds: xr.Dataset) -> dict[str, Any]:
    attrs = _writable(variable.attrs)
    if attrs.get("standard_name") == "unknown":
        del attrs["standard_name"]
    if "standard_name" not in attrs and "grid_mapping_name" not in attrs:
        attrs.setdefault("long_name", str(name))
    if "leap_seconds" in str(attrs.get("units_metadata")):
        del attrs["units_metadata"]  # Only CF-1.12 has it.
    if "units" in attrs:
        units = str(attrs["units"])
        attrs["units"] = temperature_unit(units) or _UNITS.get(units, units.strip("[]"))
    # A method may name only a dimension or scalar coordinate that the result still has.
    methods = re.sub(r"\(.*?\)", "", str(attrs.get("cell_methods", "")))
    if not set(re.findall(r"(\S+):", methods)) <= {"area", *variable.dims, *ds.coords}:
        del attrs["cell_methods"]
    return attrs


def _choose_encoding(name: Hashable, variable: xr.Variable, ds: xr.Dataset) -> None:
    if name in ds.dims:
        variable.encoding["_FillValue"] = None
    if variable.dtype.kind in "MO" and axes.holds_dates(variable):
        first = variable.to_numpy().flat[0]
        calendar = getattr(first, "calendar", "proleptic_gregorian")
        whole_hours = (ds[name].dt.minute == 0).all() and (ds[name].dt.second == 0).all()
        year = first.year if hasattr(first, "year") else 1970
        units = f"{'hours' if whole_hours else 'seconds'} since {year:04d}-01-01"
        variable.encoding |= {"units": units, "calendar": calendar, "dtype": "float64"}
    elif variable.dtype.kind in "OU" and name in ds.coords:
        # Characters, unlike netCDF-4 strings, are labels to CF checkers and to CDO.
        variable.encoding["dtype"] = "S1"
    if variable.dtype.kind != "f" or name in ds.dims:
        # Without a fill value, a chunk of zeros that Zarr leaves out is undefined.
        variable.encoding["write_empty_chunks"] = True


def _writable(attrs: Mapping) -> dict[str, Any]:
    """Give attributes the names that CF allows and the types that netCDF can hold."""
    result = {}
    for key, value in attrs.items():
        if value is None or np.size(np.array(value, dtype=object)) == 0 or str(value) == "":
            continue
        if isinstance(value, bytes):
            value = value.decode(errors="replace")
        if isinstance(value, list | tuple):
            numbers = all(type(item) in (int, float) for item in value)
        else:
            plain = isinstance(value, int | float | np.generic | np.ndarray)
            numbers = plain and np.asarray(value).dtype.kind in "iuf" and np.ndim(value) <= 1
        if name := re.sub(r"\W", "_", str(key), flags=re.ASCII).lstrip("_0123456789"):
            result[name] = value if numbers else str(value)
    return result


def _plain(value: Any) -> Any:
    if isinstance(value, xr.DataArray | xr.Dataset):
        return f"supplied {type(value).__name__}"
    return value.tolist() if isinstance(value, np.generic | np.ndarray) else str(value)

"""Find what each variable and dimension of a dataset is, by CF metadata first and name second."""

import re
from collections.abc import Hashable, Iterable
from functools import cache
from typing import Any

import cftime
import numpy as np
import xarray as xr
from cf_xarray.criteria import coordinate_criteria

from climate_oilmm.errors import InputError
from climate_oilmm.field.cf import grib
from climate_oilmm.field.cf.units import SINCE, in_metres

_LEVELS = "(p|z)?lev(el)?s?|(pressure|model)_level|isobaric.*|depth|height|z|bottom_top"
_MEMBERS = "members?|member_id|number|ens(emble)?|realization|run"
_NAMES = {
    "T": "t|times?|dates?|datetime|valid_time|time_counter|years?",
    "latitude": "(nav_|x|t|geo|grid_|station_)?lat(itude)?s?(_rho|_?0)?",
    "longitude": "(nav_|x|t|geo|grid_|station_)?lon(g|gitude)?s?(_rho|_?0)?",
    "X": "x|i|rlon|nlon|easting|west_east|col(umn)?s?",
    "Y": "y|j|rlat|nlat|northing|south_north|rows?",
    "elevation": "(station_)?(elev(ation)?|alt(itude)?|height)(_m)?|orog(raphy)?|hgt|hsurf|dem",
    "area": "t?area|areacell[ao]|cell_area",
    "id": "(station|site)_?id|id",
    "stations": "stations?|sites?|locations?|gauges?",
    "points": "stations?|sites?|locations?|points?|places?|cells?|ncol|ncells|outputs?",
    "levels": _LEVELS,
    "members": _MEMBERS,
    "not space": (
        f"modes?|{_MEMBERS}|leads?|lead_?time|expver|init"
        f"|step|{_LEVELS}|quantile|category|sample|variable|scenario|model|month|season|dayofyear|hour|n?bnds"
    ),
}
_AREA_UNITS = r"[ck]?m(eters?)?(\^|\*\*)?2"
_ELEVATIONS = {"surface_altitude", "altitude", "height_above_mean_sea_level"}


@cache  # Reading a dataset asks this hundreds of times, of the same few names.
def is_named(name: Hashable, role: str) -> bool:
    """Tell whether a name is a customary one for a role."""
    return re.fullmatch(_NAMES[role], str(name), re.IGNORECASE) is not None


def is_named_as_space(name: Hashable) -> bool:
    return any(is_named(name, role) for role in ("latitude", "longitude", "X", "Y", "points"))


def is_marked(variable: xr.Variable, role: str) -> bool:
    """Tell whether a variable's attributes meet cf-xarray's criteria for a role."""
    return any(
        isinstance(value := variable.attrs.get(key), str) and value in accepted
        for key, accepted in coordinate_criteria[role].items()
    )


def is_grid_mapping(variable: xr.Variable) -> bool:
    """Tell whether a variable's attributes describe a projection."""
    return "grid_mapping_name" in variable.attrs or "crs_wkt" in variable.attrs


def reference(variable: Any, key: str) -> str:
    """Read an attribute that names other variables, wherever xarray has put it."""
    return str(variable.attrs.get(key) or variable.encoding.get(key) or "")


def holds_dates(variable: xr.Variable) -> bool:
    """Tell whether a variable holds dates, decoded or not."""
    if variable.dtype.kind == "O" and variable.size and variable.chunks is None:
        first = variable[(0,) * variable.ndim].to_numpy().item()
        return isinstance(first, cftime.datetime) or hasattr(first, "year")
    return variable.dtype.kind == "M" or bool(SINCE.fullmatch(str(variable.attrs.get("units"))))


def time_dims(ds: xr.Dataset, dims: Iterable[Hashable]) -> list[str]:
    """List those of `dims` that are likeliest to be time."""
    ranks = {}
    for dim in dims:
        own = ds.variables.get(dim)
        dated = own is not None and holds_dates(own)
        if dated or is_named(dim, "T") or (own is not None and is_marked(own, "T")):
            ranks[str(dim)] = (1, ds.sizes[dim] > 1, dated)
        elif any(v.dims == (dim,) and _is_time(k, v) for k, v in ds.coords.variables.items()):
            ranks[str(dim)] = (0, ds.sizes[dim] > 1, False)
    return [dim for dim, rank in ranks.items() if rank == max(ranks.values())]


def find_time_dim(ds: xr.Dataset, name: str, time_dim: str | None) -> str:
    dims = ds.variables[name].dims
    if time_dim is not None and time_dim not in dims:
        raise InputError(
            f"time_dim={time_dim!r} is not a dimension of {name!r}. Choose from {listing(dims)}."
        )
    found = time_dims(ds, dims) if time_dim is None else [time_dim]
    if len(found) > 1:
        raise InputError(
            f"{name!r} has several time dimensions: {listing(found)}. Select one value of all but "
            f"one, as in data.isel({found[1]}=0), or stack them into one."
        )
    if not found:
        likely = [dim for dim in dims if re.search("time|date|step|day", str(dim), re.IGNORECASE)]
        example = str(next(iter(likely or dims), "time"))
        raise InputError(
            f"{name!r} has no time axis that can be recognised; its dimensions are "
            f"{listing(dims) or 'none'}. If one of them is time, say so: time_dim={example!r}."
        )
    return found[0]


def time_coordinate(ds: xr.Dataset, dim: str) -> tuple[xr.Variable, np.ndarray | None]:
    """Give the times along a dimension and their (n, 2) bounds. With none, steps count from 0."""
    coordinate = ds.variables.get(dim)
    if coordinate is None or not holds_dates(coordinate):
        along = [v for name, v in ds.variables.items() if v.dims == (dim,) and _is_time(name, v)]
        coordinate = along[0] if along else coordinate
    if coordinate is None:
        return xr.Variable(dim, np.arange(ds.sizes[dim])), None
    names = [reference(coordinate, "bounds"), f"{dim}_bnds", f"{dim}_bounds"]
    for bounds in (ds.variables[name] for name in names if name in ds.variables):
        pairs = bounds.ndim == 2 and dim in bounds.dims and bounds.size == 2 * coordinate.size
        if pairs and (bounds.dtype.kind in "iuf") == (coordinate.dtype.kind in "iuf"):
            return coordinate, bounds.transpose(dim, ...).to_numpy()
    return grib.find_times(ds, dim) or (coordinate, None)


def find_roles(
    ds: xr.Dataset, dims: Iterable[Hashable], field: xr.Variable | None = None
) -> dict[str, str]:
    """Name the variables that place values which lie along `dims`.

    The roles are "latitude", "longitude", "X", "Y", "grid_mapping", "elevation", "area" and "id".
    """
    dims = set(dims)
    keys = () if field is None else ("coordinates", "grid_mapping", "cell_measures")
    cited = " ".join(reference(field, key) for key in keys)
    bounds = bounds_names(ds)
    usable = {
        str(name): variable
        for name, variable in ds.variables.items()
        if set(variable.dims) <= dims and name not in bounds
    }
    roles: dict[str, str] = {}
    for role in ("latitude", "longitude", "X", "Y", "grid_mapping", "elevation", "area", "id"):
        ranks = {
            name: (variable.ndim > 0, name in cited.replace(":", " ").split(), score)
            for name, variable in usable.items()
            if (score := _role_score(name, variable, role, ds)) and name not in roles.values()
        }
        if ranks:
            roles[role] = max(ranks, key=ranks.__getitem__)
    if (measure := re.search(r"\barea:\s*(\S+)", cited)) and measure[1] in usable:
        roles["area"] = measure[1]
    # One altitude for many places is that of a level, not of the ground.
    several = any(ds.variables[roles[role]].ndim for role in ("latitude", "X") if role in roles)
    if several and "elevation" in roles and not ds.variables[roles["elevation"]].ndim:
        del roles["elevation"]
    return roles


def find_space_dims(ds: xr.Dataset, dims: Iterable[Hashable], roles: dict[str, str]) -> list[str]:
    """List those of `dims` that are space, in their order."""
    names = [str(dim) for dim in dims]
    for pair in (("latitude", "longitude"), ("Y", "X")):
        if all(role in roles for role in pair):
            spanned = {dim for role in pair for dim in ds.variables[roles[role]].dims}
            if len(spanned) > 1:
                # Joining an ensemble's files repeats their positions along the new dimension.
                stations = {dim for dim in spanned if is_named(dim, "stations")}
                others = {dim for dim in spanned if is_named(dim, "not space")}
                spanned = stations or spanned - others
            if spanned:
                return [dim for dim in names if dim in spanned]
    possible = [dim for dim in names if not _is_not_space(dim, ds.variables.get(dim))]
    points = [dim for dim in possible if is_named(dim, "points")]
    grid = [dim for dim in possible if is_named(dim, "X") or is_named(dim, "Y")]
    return points[:1] or (grid if len(grid) == 2 else possible)


def bounds_names(ds: xr.Dataset) -> set[str]:
    """Name the variables that hold the bounds of others."""
    cited = {reference(v, key) for v in ds.variables.values() for key in ("bounds", "climatology")}
    return cited | {str(name) for name in ds.variables if re.search("_b(ou)?nds$", str(name))}


def listing(names: Iterable[Any]) -> str:
    """Quote names for a message."""
    return ", ".join(repr(str(name)) for name in names)


def _is_time(name: Hashable, variable: xr.Variable) -> bool:
    labelled = is_named(name, "T") or is_marked(variable, "T") or str(name).lower() == "xtime"
    return labelled and (holds_dates(variable) or variable.dtype.kind in "SU")


def _is_not_space(dim: str, coordinate: xr.Variable | None) -> bool:
    if is_named(dim, "not space") or is_named(dim, "T"):
        return True
    return coordinate is not None and (
        is_marked(coordinate, "Z")
        or is_marked(coordinate, "vertical")
        or str(coordinate.attrs.get("standard_name")) in ("realization", "forecast_period")
        or coordinate.dtype.kind == "m"
        or holds_dates(coordinate)
    )


def _role_score(name: str, variable: xr.Variable, role: str, ds: xr.Dataset) -> int:
    """Rate a variable for a role: 2 by its metadata, 1 by its name, 0 for neither."""
    attrs = variable.attrs
    standard_name = str(attrs.get("standard_name", ""))
    units = str(attrs.get("units", "")).lower()
    named = role != "grid_mapping" and is_named(name, role)
    match role:
        case "grid_mapping":
            return not variable.ndim and is_grid_mapping(variable)
        case "id":
            return variable.ndim == 1 and (
                2 if str(attrs.get("cf_role")) == "timeseries_id" else named
            )
        case _ if variable.dtype.kind not in "iuf":
            return 0
        case "X" | "Y":
            return variable.dims == (name,) and (2 if is_marked(variable, role) else named)
        case "elevation":
            is_level = name in ds.dims or (not variable.ndim and name.lower() == "height")
            return not is_level and (2 * (standard_name in _ELEVATIONS) if standard_name else named)
        case "area":
            by_units = name in ds.coords and bool(re.fullmatch(_AREA_UNITS, units))
            return variable.ndim > 0 and (2 if standard_name == "cell_area" else named or by_units)
    score = 2 if is_marked(variable, role) else named
    # Rotated and projected axes are often called lat and lon, or given their units.
    if not score or standard_name.startswith(("grid_", "projection_")):
        return 0
    return score if units.startswith("deg") or not in_metres(units) else 0

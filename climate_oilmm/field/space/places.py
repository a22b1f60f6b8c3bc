"""A set of places: the coordinates that describe them, and where they are."""

import math
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import xarray as xr

from climate_oilmm.errors import InputError
from climate_oilmm.field import selection
from climate_oilmm.field.cf import axes
from climate_oilmm.field.cf.metadata import portable_attrs
from climate_oilmm.field.cf.units import in_metres, in_radians

EARTH_RADIUS_KM = 6371.0
# Standard gravity in m/s2, which turns a geopotential into a height.
GRAVITY = 9.80665


@dataclass(frozen=True, eq=False)
class Places:
    """A grid or a set of stations. Every cell is a place, land included, in C order of `dims`.

    `coords` is all that is not along time: coordinates, their bounds, the grid mapping and the
    elevation. `roles` names those that are known of "latitude", "longitude", "X", "Y",
    "grid_mapping", "elevation", "area", "thiessen" (the area of a station's polygon) and "id".
    """

    dims: tuple[str, ...]
    shape: tuple[int, ...]
    coords: xr.Dataset
    roles: dict[str, str]

    @classmethod
    def of_variables(
        cls, ds: xr.Dataset, names: Sequence[str], time_dim: str, level_dim: str | None = None
    ) -> "Places":
        """Find the places of variables that share their dimensions. `coords` keeps any levels."""
        first = ds.variables[names[0]]
        dims = [str(dim) for dim in first.dims if dim != time_dim]
        context = fix_positions(ds, time_dim, names)
        roles = axes.find_roles(context, dims, first)
        space = tuple(axes.find_space_dims(context, [d for d in dims if d != level_dim], roles))
        selection.refuse_extra_dims(ds, names[0], [time_dim, level_dim, *space])
        coords = gather_coords(context, dims, roles)
        roles = {role: name for role, name in roles.items() if set(coords[name].dims) <= set(space)}
        return cls(space, tuple(ds.sizes[dim] for dim in space), coords, roles)._validated()

    @classmethod
    def of(cls, obj: xr.Dataset | xr.DataArray) -> "Places":
        """Find the places of any xarray object, such as a regridding target."""
        ds = selection.as_dataset(obj)
        times = axes.time_dims(ds, ds.dims)
        for dim in times:
            ds = fix_positions(ds, dim)
        # The largest variables say which of several grids is meant, and in what order.
        bounds = axes.bounds_names(ds)
        fields = [v for name, v in ds.data_vars.variables.items() if name not in bounds]
        dims = [dim for dim in ds.dims if dim not in times]
        largest = max(fields, key=lambda v: v.size, default=None)
        space_dims = axes.find_space_dims(ds, dims, axes.find_roles(ds, dims, largest))
        for variable in (*fields, *ds.coords.variables.values()):
            if set(space_dims) <= set(variable.dims):
                space_dims = [str(dim) for dim in variable.dims if dim in space_dims]
                break
        roles = axes.find_roles(ds, space_dims, largest)
        coords = gather_coords(ds, space_dims, roles)
        scalars = [k for k, v in coords.variables.items() if not v.ndim and k not in roles.values()]
        shape = tuple(ds.sizes[dim] for dim in space_dims)
        return cls(tuple(space_dims), shape, coords.drop_vars(scalars), roles)._validated()

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def sizes(self) -> dict[str, int]:
        return dict(zip(self.dims, self.shape, strict=True))

    @cached_property
    def kind(self) -> str:
        """One of "regular", "curvilinear", "points" (stations or a mesh) and "unlocated"."""
        if "latitude" not in self.roles or "longitude" not in self.roles:
            return "curvilinear" if {"X", "Y", "grid_mapping"} <= set(self.roles) else "unlocated"
        ranks = [self.coords.variables[self.roles[role]].ndim for role in ("latitude", "longitude")]
        if ranks == [0, 0] and self.size > 1:
            return "unlocated"
        if len(self.dims) != 2:
            return "points"
        return "regular" if ranks == [1, 1] else "curvilinear"

    @property
    def latitude(self) -> np.ndarray | None:
        """The latitude of every place in degrees, or None for unlocated data."""
        return None if self.kind == "unlocated" else self.positions[0]

    @property
    def longitude(self) -> np.ndarray | None:
        """The longitude of every place in degrees, in the input's own convention."""
        return None if self.kind == "unlocated" else self.positions[1]

    @cached_property
    def positions(self) -> tuple[np.ndarray, np.ndarray]:
        """The latitudes and longitudes of places that are known to have them."""
        return positions(self.coords, self.roles, self.sizes)

    @cached_property
    def elevation(self) -> np.ndarray | None:
        """The elevation of every place in metres, NaN where unknown, or None if none is given."""
        if "elevation" not in self.roles:
            return None
        given = self.coords.variables[self.roles["elevation"]]
        geopotential = re.fullmatch(r"m\W*2 ?(/ ?s\W*|s\W*-)2", str(given.attrs.get("units")))
        heights = metres(given) / (GRAVITY if geopotential else 1.0)
        # No land lies beyond these, so the rest are codes such as -999.
        return spread(heights.where((heights > -500) & (heights < 9000)), self.sizes)

    @cached_property
    def labels(self) -> xr.Coordinates:
        """The coordinates for a DataArray, which cannot hold bounds."""
        coords = self.coords.copy()
        bounds = [variable.attrs.pop("bounds", None) for variable in coords.variables.values()]
        return coords.drop_vars([name for name in bounds if name]).coords

    @property
    def placeless_coords(self) -> xr.Dataset:
        """The coordinates, such as a height of 2 m, that stay true on other places."""
        coords = self.coords.drop_dims(self.dims, errors="ignore")
        return coords.drop_vars(list(self.roles.values()), errors="ignore")

    def narrowed(self, data: Any) -> Any:
        """Select from data each label, such as one station's, that these places were cut to."""
        labels = {
            name: variable.to_numpy()[()]
            for name, variable in self.coords.variables.items()
            if not variable.ndim and name in data.dims and name in data.indexes
        }
        return data.sel({name: at for name, at in labels.items() if at in data.indexes[name]})

    def describe(self, place: int) -> str:
        """Say where a place is, for a message: "latitude=-12.5, longitude=290"."""
        parts = []
        index = dict(zip(self.dims, np.unravel_index(place, self.shape), strict=True))
        variables = self.coords.variables
        for dim, i in index.items():
            name = self.roles.get("id", dim) if len(index) == 1 else dim
            label = variables[name].to_numpy()[i] if name in variables else i
            parts.append(f"{name}={_show(label)}")
        if not index and "id" in self.roles:
            parts.append(f"{self.roles['id']}={_show(variables[self.roles['id']].values.item())}")
        unlabelled = not parts or self.kind == "curvilinear" or not set(index) <= set(variables)
        if unlabelled and self.kind != "unlocated":
            latitude, longitude = (angles[place] for angles in self.positions)
            parts.append(f"latitude={latitude:g}, longitude={longitude:g}")
        return ", ".join(parts) or "the only place"

    def _validated(self) -> "Places":
        if not self.size:
            empty = self.dims[self.shape.index(0)]
            raise InputError(
                f"{empty!r} is empty. Check the selection: a slice must run the same way as the "
                "coordinate, and longitudes may run from 0 to 360 or from -180 to 180."
            )
        if "latitude" in self.roles:
            name = self.roles["latitude"]
            latitude = degrees(self.coords.variables[name]).to_numpy()
            if (outside := abs(latitude) > 90.001).any():
                raise InputError(
                    f"{name!r} holds {latitude[outside][0]:g}, which is not a latitude. Check that "
                    "it is not swapped with longitude, set unknown positions to NaN, or rename it."
                )
        return self


def fix_positions(ds: xr.Dataset, time_dim: str, fields: Sequence[str] = ()) -> xr.Dataset:
    """Take time off what only repeats along it, as from WRF, a long table or joined files."""
    if not ds.sizes[time_dim]:
        return ds
    for name, variable in ds.variables.items():
        if variable.dims == (time_dim,) and axes.is_grid_mapping(variable):
            ds = ds.assign_coords({name: ((), 0, variable.attrs)})
    roles = axes.find_roles(ds.drop_vars(fields), ds.dims)
    for role in ("latitude", "longitude", "elevation", "area"):
        if role not in roles or time_dim not in (variable := ds.variables[roles[role]]).dims:
            continue
        # The two ends settle it without reading a grid's whole record. Tables may have gaps there.
        sample = (variable if variable.ndim <= 2 else variable.isel({time_dim: [0, -1]})).compute()
        highest = sample.reduce(np.fmax.reduce, time_dim, keep_attrs=True)
        if not (sample < highest).any():
            ds = ds.assign_coords({roles[role]: highest})
        elif role in ("latitude", "longitude"):
            raise InputError(
                f"{roles[role]!r} changes along {time_dim!r}, but places must stay put. "
                f"Give each place one position, as in data[{roles[role]!r}].mean({time_dim!r})."
            )
    return ds


def gather_coords(ds: xr.Dataset, dims: Sequence[str], roles: Mapping[str, str]) -> xr.Dataset:
    """Copy into memory, as coordinates, all that describes places along `dims`."""
    names = [
        name
        for name, variable in ds.variables.items()
        if set(variable.dims) <= set(dims)
        and (
            name in roles.values()
            or (name in ds.coords and (variable.ndim or not _is_reference_time(variable)))
            or (variable.ndim == 1 and variable.dtype.kind in "OSU")
        )
    ]
    bounds = {}
    for name in names:
        cited = axes.reference(ds.variables[name], "bounds")
        own_dims = ds.variables[name].dims
        if cited in ds.variables and ds.variables[cited].dims[:-1] == own_dims:
            bounds[name] = cited
    kept = [*names, *bounds.values()]
    coords = ds.drop_vars([name for name in ds.variables if name not in kept]).set_coords(kept)
    coords = coords.compute().copy(deep=True)
    coords.attrs = {}
    coords.encoding = {}
    for name, variable in coords.variables.items():
        variable.attrs = portable_attrs(variable.attrs)
        variable.encoding = {}
        if name in bounds:
            variable.attrs["bounds"] = bounds[name]
    return coords


def spread(variable: xr.Variable, sizes: Mapping[str, int]) -> np.ndarray:
    """Give a variable's value at every place, in C order."""
    return variable.set_dims(dict(sizes)).to_numpy().astype(np.float64).ravel()


def degrees(variable: xr.Variable) -> xr.Variable:
    """Give angles as float64 degrees."""
    is_radians = str(variable.attrs.get("units", "")).lower().startswith("rad")
    values = variable.to_numpy().astype(np.float64)
    return xr.Variable(variable.dims, np.degrees(values) if is_radians else values)


def metres(variable: xr.Variable) -> xr.Variable:
    """Give lengths as float64 metres."""
    scale = in_metres(variable.attrs.get("units")) or 1.0
    return xr.Variable(variable.dims, variable.to_numpy().astype(np.float64) * scale)


def positions(
    coords: xr.Dataset, roles: Mapping[str, str], sizes: Mapping[str, int]
) -> tuple[np.ndarray, np.ndarray]:
    """Give the latitude and longitude of every place, in degrees, and NaN where it has none."""
    if "latitude" not in roles or "longitude" not in roles:
        x, y = (coords[roles[role]].variable for role in ("X", "Y"))
        return _unproject(coords[roles["grid_mapping"]], *(v.set_dims(dict(sizes)) for v in (x, y)))
    angles = [coords.variables[roles[role]] for role in ("latitude", "longitude")]
    latitude, longitude = (spread(degrees(angle), sizes) for angle in angles)
    if angles[0].ndim == 2:
        # Ocean models put one number, such as -1, for both in the land blocks that they skip.
        same = np.flatnonzero((longitude - latitude) % 360 == 0)
        _, which, counts = np.unique(latitude[same], return_inverse=True, return_counts=True)
        skipped = same[counts[which] > 2]  # A true position may recur once, at the seam.
        latitude[skipped] = longitude[skipped] = np.nan
    return latitude, longitude


def unit_vectors(latitude: np.ndarray, longitude: np.ndarray) -> np.ndarray:
    """Give points on the unit sphere, with x, y and z along a new last axis."""
    phi = np.radians(latitude)
    lam = np.radians(longitude)
    return np.stack([np.cos(phi) * np.cos(lam), np.cos(phi) * np.sin(lam), np.sin(phi)], axis=-1)


def _unproject(
    mapping: xr.DataArray, x: xr.Variable, y: xr.Variable
) -> tuple[np.ndarray, np.ndarray]:
    """Give flat latitudes and longitudes in degrees, with NaN off the Earth."""
    import pyproj  # Slow to import, and needed only for projected grids.

    attrs = dict(mapping.attrs)
    scales = [1.0, 1.0]
    try:
        crs = pyproj.CRS.from_cf(attrs)
    except (pyproj.exceptions.CRSError, KeyError) as error:
        raise InputError(
            f"Cannot read the grid mapping {mapping.name!r}: {error}. "
            "Correct its attributes, or give the data latitude and longitude coordinates."
        ) from error
    if crs.is_projected:
        unit = crs.axis_info[0].unit_conversion_factor
        height = attrs.get("perspective_point_height")
        for i, (axis, key) in enumerate(((x, "false_easting"), (y, "false_northing"))):
            length = _metres_per_unit(axis, height) or unit
            scales[i] = length / unit
            # CF has the offsets in the axes' units, and pyproj reads them as metres. One that
            # would go round the Earth was written in metres after all.
            offset = float(attrs.get(key, 0)) * length
            if abs(offset) < 1e8:
                attrs[key] = offset
        crs = pyproj.CRS.from_cf(attrs)
    geographic = crs.source_crs if crs.is_derived and crs.is_geographic else crs.geodetic_crs
    transformer = pyproj.Transformer.from_crs(crs, geographic, always_xy=True)
    longitude, latitude = transformer.transform(
        *(v.to_numpy().astype(float).ravel() * s for v, s in zip((x, y), scales, strict=True))
    )
    on_earth = np.isfinite(latitude)
    return np.where(on_earth, latitude, np.nan), np.where(on_earth, longitude, np.nan)


def _metres_per_unit(axis: xr.Variable, satellite_height: float | None) -> float | None:
    """Give the size of an axis's unit, or None where it states none."""
    units = str(axis.attrs.get("units", ""))
    if satellite_height and (radians := in_radians(units)):
        # PROJ wants a geostationary scanning angle times the satellite's height.
        return radians * float(satellite_height)
    if in_metres(units) is None and units not in ("", "1"):
        raise InputError(
            f"The projected x or y is in {units!r}, which is not a known length. Convert both to "
            "metres and set attrs['units'] = 'm', or give the data latitude and longitude."
        )
    return in_metres(units)


def _is_reference_time(variable: xr.Variable) -> bool:
    """Spot a scalar such as a reference time, which would be false of a result at other times."""
    return (
        variable.dtype.kind == "m"
        or str(variable.attrs.get("standard_name")) == "forecast_period"
        or axes.holds_dates(variable)
    )


def _show(label: Any) -> str:
    if isinstance(label, float | np.floating):
        return f"{label:g}"
    if isinstance(label, bytes):
        return repr(label.decode(errors="replace"))
    return repr(str(label)) if isinstance(label, str) else str(label)

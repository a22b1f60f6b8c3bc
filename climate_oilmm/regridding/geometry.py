"""The geometry of places: points in space, and a grid if they form one."""

import numpy as np

from climate_oilmm.errors import InputError
from climate_oilmm.field import Places
from climate_oilmm.field.space.places import unit_vectors
from climate_oilmm.regridding.grids import Axis, CurvilinearGrid, Grid, RegularGrid
from climate_oilmm.regridding.sites import EARTH_RADIUS, Sites


def coordinates(places: Places, role: str) -> tuple[np.ndarray, np.ndarray]:
    """Give the latitudes and longitudes, or refuse the "source" or "target" that has none."""
    if places.latitude is None or places.longitude is None:
        raise InputError(
            f"The {role} of the regridding (dimensions {places.dims}) has no latitude and "
            "longitude. Give it coordinates named 'lat' and 'lon', or a CF grid mapping."
        )
    if not np.isfinite(places.latitude + places.longitude).any():
        raise InputError(
            f"The {role} of the regridding has no place with both a latitude and a longitude. "
            "Check its coordinates, and any selection made from it."
        )
    return places.latitude, places.longitude


def heights(places: Places) -> np.ndarray:
    """Give the heights in km, NaN where unknown."""
    return np.full(places.size, np.nan) if places.elevation is None else places.elevation / 1e3


def sites_of(places: Places, role: str) -> Sites:
    return Sites(EARTH_RADIUS * unit_vectors(*coordinates(places, role)), heights(places))


def cell_size(places: Places) -> tuple[float, float | np.ndarray]:
    """Give the usual height and width of the cells in degrees, which are zero for sites."""
    grid = grid_of(places, "target")
    if grid is None or min(grid.shape) == 1:
        return 0.0, 0.0
    if isinstance(grid, RegularGrid):
        return grid.latitude.step, grid.longitude.step
    sides = [np.linalg.norm(np.diff(grid.centres, axis=axis), axis=-1) for axis in (0, 1)]
    side = float(np.degrees(np.sqrt(np.nanmedian(sides[0]) * np.nanmedian(sides[1]))))
    return side, side / np.cos(np.radians(coordinates(places, "target")[0])).clip(side / 360)


def grid_of(places: Places, role: str) -> Grid | None:
    """Give the grid that the places form, or None for scattered points and for several tiles."""
    latitude, longitude = coordinates(places, role)
    shape = tuple(size for size in places.shape if size > 1)
    if places.kind == "regular":
        shape = (1, 1, *shape)[-2:]
        latitude = latitude.reshape(shape)
        longitude = longitude.reshape(shape)
        if (latitude == latitude[:, :1]).all() and (longitude == longitude[:1]).all():
            return RegularGrid(Axis(latitude[:, 0], False), Axis(longitude[0], True), True)
        return RegularGrid(Axis(latitude[0], False), Axis(longitude[:, 0], True), False)
    if places.kind == "curvilinear" and len(shape) == 2:
        return CurvilinearGrid(unit_vectors(latitude, longitude).reshape(*shape, 3))
    return None

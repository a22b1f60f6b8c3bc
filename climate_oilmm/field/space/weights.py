"""The weight of each place: its cell's area, its Thiessen polygon's, or what the user supplies."""

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from climate_oilmm.errors import InputError
from climate_oilmm.field.cf.axes import is_named
from climate_oilmm.field.space.alignment import flatten_map
from climate_oilmm.field.space.places import EARTH_RADIUS_KM, Places, degrees, spread, unit_vectors

# The directions in which a Thiessen polygon is measured, under four degrees apart.
RAYS = 96


def place_weights(places: Places, spec: Any) -> np.ndarray:
    """Give finite weights, none negative, with a mean of 1. A missing one counts as zero."""
    if spec is None:
        return np.ones(places.size)
    if isinstance(spec, xr.DataArray):
        weights = _supplied(places, spec)
    elif isinstance(spec, str) and spec in ("area", "thiessen"):
        weights = _areas(places)
        # Ocean models leave the areas of land cells empty.
        known = np.isfinite(weights) & (weights > 0)
        weights = np.where(known, weights, np.median(weights[known]) if known.any() else 1.0)
        if places.kind == "curvilinear" and "latitude" in places.roles:
            nowhere = np.isnan(np.add(*places.positions))
            weights[nowhere & ~nowhere.all()] = 0
    else:
        shown = repr(spec) if isinstance(spec, str) else f"a {type(spec).__name__}"
        raise InputError(
            f"weights must be 'area', 'thiessen', None or a DataArray on the places, not {shown}."
        )
    return weights / weights.mean()


def _supplied(places: Places, spec: xr.DataArray) -> np.ndarray:
    weights = flatten_map(places, spec, -np.inf)
    if weights.size != places.size:
        raise InputError(
            f"The weights have the dimensions {spec.dims}, but the places have only "
            f"{places.dims}. Select or average over the others."
        )
    weights = weights.ravel()
    if (absent := np.isneginf(weights)).any():
        raise InputError(
            f"There is no weight for {places.describe(int(absent.argmax()))}. "
            "Give one for every place; zero or NaN means that a place does not count."
        )
    if (bad := np.isinf(weights) | (weights < 0)).any():
        place = int(bad.argmax())
        # The cosine of 90 degrees in float32 is a little below zero.
        if np.isinf(weights).any() or np.nanmin(weights) < -1e-6 * np.nanmax(weights):
            raise InputError(
                f"The weight at {places.describe(place)} is {weights[place]:g}. "
                "Weights must be finite and not negative."
            )
    weights = np.nan_to_num(weights).clip(min=0)
    if not weights.any():
        raise InputError("Every weight is zero or missing. Give some places a positive weight.")
    return weights


def _areas(places: Places) -> np.ndarray:
    variables = places.coords.variables
    roles = places.roles
    sizes = places.sizes
    if "thiessen" in roles:
        return spread(variables[roles["thiessen"]], sizes)
    stations = "id" in roles or any(is_named(dim, "stations") for dim in places.dims)
    if "area" in roles and not stations:
        return spread(variables[roles["area"]], sizes)
    if places.kind == "curvilinear" and min(places.shape) > 1:
        points = unit_vectors(*places.positions).reshape(*places.shape, 3)
        return np.linalg.norm(np.cross(_slopes(points, 0), _slopes(points, 1)), axis=-1).ravel()

    areas = np.ones(places.size)
    for role, extent in (("latitude", _zone_heights), ("longitude", _sector_widths)):
        name = roles.get(role)
        if name is None or variables[name].ndim != 1:
            continue
        stacked_grid = isinstance(places.coords.indexes.get(name), pd.MultiIndex)
        if places.kind in ("regular", "unlocated") or (stacked_grid and _is_lattice(places)):
            bounds = variables.get(variables[name].attrs.get("bounds"))
            edges = None if bounds is None else degrees(bounds).to_numpy()
            size = extent(degrees(variables[name]).to_numpy(), edges)
            areas = areas * spread(xr.Variable(variables[name].dims, size), sizes)
    return areas


def _slopes(points: np.ndarray, axis: int) -> np.ndarray:
    """Give central differences, and one-sided ones at an edge or beside a cell with no position."""
    before = np.diff(points, axis=axis, prepend=np.nan)
    after = np.diff(points, axis=axis, append=np.nan)
    return (np.fmin(before, after) + np.fmax(before, after)) / 2


def _is_lattice(places: Places) -> bool:
    """Tell a stacked grid, whose rows and columns repeat, from stations indexed by position."""
    return sum(len(np.unique(angles)) for angles in places.positions) <= places.size


def _zone_heights(latitude: np.ndarray, edges: np.ndarray | None) -> np.ndarray:
    if edges is None:
        distinct, where = np.unique(latitude, return_inverse=True)
        gaps = np.diff(distinct, prepend=-np.inf, append=np.inf)
        below, above = _half_widths(gaps[:-1], gaps[1:])
        edges = np.stack([distinct - below, distinct + above], axis=1)[where]
    return abs(np.diff(np.sin(np.radians(edges.clip(-90, 90))), axis=1)[:, 0])


def _sector_widths(longitude: np.ndarray, edges: np.ndarray | None) -> np.ndarray:
    if edges is not None:
        return abs((edges[:, 1] - edges[:, 0] + 180) % 360 - 180)
    distinct, where = np.unique(longitude % 360, return_inverse=True)
    gaps = np.diff(distinct, append=distinct[0] + 360)
    return np.add(*_half_widths(np.roll(gaps, 1), gaps))[where]


def _half_widths(before: np.ndarray, after: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Reach halfway to each neighbour, except across the grid's edge or a cut in it."""
    nearest = np.minimum(before, after)
    nearest = np.where(np.isfinite(nearest), nearest, 1.0)
    return (
        np.where(before > 1.9 * nearest, nearest, before) / 2,
        np.where(after > 1.9 * nearest, nearest, after) / 2,
    )


def with_polygons(places: Places, used: np.ndarray) -> Places:
    """Add the Thiessen areas as a coordinate. A grid's cells are their own polygons."""
    if places.kind == "unlocated":
        raise InputError(
            "weights='thiessen' needs each station's latitude and longitude. Add them."
        )
    if places.kind != "points":
        return places
    positions = np.column_stack(places.positions)
    areas = np.full(places.size, np.nan)
    used = used & np.isfinite(positions).all(axis=1)
    # Stations within about 10 m of each other share one polygon.
    positions = np.column_stack([positions[:, 0], positions[:, 1] % 360])[used].round(4)
    sites, which, sharing = np.unique(positions, axis=0, return_inverse=True, return_counts=True)
    if len(sites) > 1:
        areas[used] = (_polygon_areas(*sites.T) / sharing)[which] * EARTH_RADIUS_KM**2
    attrs = {"long_name": "area of the station's Thiessen polygon", "units": "km2"}
    coords = places.coords.assign_coords(
        thiessen_area=(places.dims, areas.reshape(places.shape), attrs)
    )
    return replace(places, coords=coords, roles=places.roles | {"thiessen": "thiessen_area"})


def _polygon_areas(latitude: np.ndarray, longitude: np.ndarray) -> np.ndarray:
    """On the unit sphere, from how far each polygon reaches along rays from its station."""
    from scipy.spatial import KDTree  # Slow to import, and seldom needed.

    points = unit_vectors(latitude, longitude)
    east = unit_vectors(0 * latitude, longitude + 90)
    north = unit_vectors(latitude + 90, longitude)
    bearings = 2 * np.pi * (np.arange(RAYS)[:, None, None] + 0.5) / RAYS
    rays = np.cos(bearings) * east + np.sin(bearings) * north
    tree = KDTree(points)
    radius = np.arctan2(
        np.linalg.norm(np.cross(points, points.sum(axis=0)), axis=1), points @ points.sum(axis=0)
    ).max()
    reach = np.full(rays.shape[:2], radius)
    moving = np.ones(reach.shape, bool)
    while moving.any():
        # Where another station is nearest to a ray's end, go back to halfway between the two.
        own = points[np.nonzero(moving)[1]]
        ray = rays[moving]
        length = reach[moving]
        ends = np.cos(length)[:, None] * own + np.sin(length)[:, None] * ray
        apart = points[tree.query(ends)[1]] - own
        halfway = np.arctan2(np.sum(apart**2, axis=1) / 2, np.sum(ray * apart, axis=1))
        shorter = (halfway > 0) & (halfway < length)
        reach[moving] = np.where(shorter, halfway, length)
        moving[moving] = shorter
    # No polygon reaches further than it would if the stations were evenly spread. In that, a
    # cluster counts only as much as it weighs. The effective count converges in a few rounds.
    count = len(points)
    for _ in range(5):
        areas = 2 * np.pi * np.mean(1 - np.cos(reach.clip(max=radius / np.sqrt(count))), axis=0)
        count = areas.sum() ** 2 / np.sum(areas**2)
    return areas

"""The area that each station stands for: its Thiessen polygon, cut off at the network's edge."""

from dataclasses import replace

import numpy as np

from climate_oilmm.errors import InputError
from climate_oilmm.field.space.places import Places, unit_vectors

EARTH_RADIUS_KM = 6371.0
RAYS = 96
ROUNDS = 5
# Stations within about 10 m of each other share one polygon.
DECIMALS = 4


def with_polygons(places: Places, used: np.ndarray) -> Places:
    """Add the areas as a coordinate. A grid's cells are their own polygons."""
    if places.kind == "unlocated":
        raise InputError(
            "weights='thiessen' needs each station's latitude and longitude. Add them."
        )
    if places.kind != "points":
        return places
    positions = np.column_stack(places.positions)
    areas = np.full(places.size, np.nan)
    used = used & np.isfinite(positions).all(axis=1)
    positions = np.column_stack([positions[:, 0], positions[:, 1] % 360])[used].round(DECIMALS)
    sites, which, sharing = np.unique(positions, axis=0, return_inverse=True, return_counts=True)
    if len(sites) > 1:
        areas[used] = (_areas(*sites.T) / sharing)[which] * EARTH_RADIUS_KM**2
    attrs = {"long_name": "area of the station's Thiessen polygon", "units": "km2"}
    coords = places.coords.assign_coords(
        thiessen_area=(places.dims, areas.reshape(places.shape), attrs)
    )
    return replace(places, coords=coords, roles=places.roles | {"thiessen": "thiessen_area"})


def _areas(latitude: np.ndarray, longitude: np.ndarray) -> np.ndarray:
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
    # cluster counts only as much as it weighs.
    count = len(points)
    for _ in range(ROUNDS):
        areas = 2 * np.pi * np.mean(1 - np.cos(reach.clip(max=radius / np.sqrt(count))), axis=0)
        count = areas.sum() ** 2 / np.sum(areas**2)
    return areas

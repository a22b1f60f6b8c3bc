"""The weight of each place: its area, or what the user supplies."""

from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from climate_oilmm.errors import InputError
from climate_oilmm.field.cf.axes import is_named
from climate_oilmm.field.space.alignment import flatten_map
from climate_oilmm.field.space.places import Places, degrees, spread, unit_vectors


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

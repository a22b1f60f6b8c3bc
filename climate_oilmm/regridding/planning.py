"""From what a user asks for to a regridding: the places of the target, and the method."""

from numbers import Real
from typing import Any, Literal, get_args

import numpy as np
import shapely
import xarray as xr
from scipy import sparse

from climate_oilmm.core.memory import check_memory
from climate_oilmm.core.threads import one_blas_thread
from climate_oilmm.errors import InputError
from climate_oilmm.field import Places
from climate_oilmm.field.cf.units import is_difference, temperature_unit
from climate_oilmm.regridding.grids import Axis, Grid, RegularGrid, grid_of, share_finer
from climate_oilmm.regridding.methods import Regridding, SourceFields, grid_maps, kriging_maps
from climate_oilmm.regridding.regions import outline_near
from climate_oilmm.regridding.sites import (
    MAX_REACH_KM,
    Sites,
    coincident,
    namesakes,
    placing,
    same_places,
    within_reach,
)
from climate_oilmm.regridding.terrain import Terrain
from climate_oilmm.regridding.weights import bilinear, conservative

Method = Literal["bilinear", "conservative", "kriging"]

# One float64 map of this size takes 400 MB.
MAX_CELLS = 50_000_000
# The share of a cell by which rounded coordinates may miss.
SLACK = 1e-3
# More places take many minutes, and are likelier a mistyped resolution than a wish.
MOST_KRIGED = 5_000_000
# The float64 values that a target takes at the peak, as measured.
VALUES_PER_KRIGED = 450


class NoOverlap(InputError):
    """No place of the target would get a value."""


def target_places(
    target: xr.Dataset | xr.DataArray | float, source: Places, valid: np.ndarray, region: Any = None
) -> Places:
    """Give the places of ``target``, or for a number, a grid of that many degrees over the source.

    The grid spans a region's outline, or a regular source whole, and otherwise its ``valid`` (p,)
    places.
    """
    latitude, longitude = _located(source, "source").positions
    if isinstance(target, xr.Dataset | xr.DataArray):
        return _located(Places.of(target), "target")
    if isinstance(target, bool) or not isinstance(target, Real) or not 0 < float(target) <= 180:
        found = repr(target) if np.isscalar(target) else f"a {type(target).__name__}"
        raise InputError(
            f"Cannot regrid to {found}. Give a resolution in degrees, above 0 and at most 180, or "
            "an xarray object with latitude and longitude, such as xr.open_dataset('grid.nc')."
        )

    step = float(target)
    grid = grid_of(source)
    if (outline := outline_near(region, source)) is not None:
        # Short edges tell which way round the globe the region lies.
        x, y = shapely.get_coordinates(shapely.segmentize(outline, 1)).T
        spans = [_span_of_points(axis, step) for axis in (Axis(y, False), Axis(x, True))]
    elif isinstance(grid, RegularGrid):
        spans = [_span_of_cells(axis, step) for axis in (grid.latitude, grid.longitude)]
    else:
        used = valid & np.isfinite(latitude + longitude)
        axes = Axis(latitude[used], False), Axis(longitude[used], True)
        spans = [_span_of_points(axis, step) for axis in axes]
    (south, rows), (west, columns) = spans
    columns = min(columns, np.ceil(360 / step - SLACK))
    if not rows <= MAX_CELLS / columns:
        raise InputError(
            f"A resolution of {step:g} degrees makes {rows:g} x {columns:g} cells over the "
            f"source, and the limit is {MAX_CELLS:,}. Choose a coarser one, or give the grid of a "
            "smaller region as the target."
        )
    north = (south + step * np.arange(rows)).round(10)
    north = np.unique(north[np.abs(north) < 90 + step / 2].clip(-90, 90))
    east = _in_convention((west + step * np.arange(columns)).round(10), longitude)
    if isinstance(grid, RegularGrid) and grid.latitude.degrees[0] > grid.latitude.degrees[-1]:
        north = north[::-1]
    return Places.of(_grid_dataset(north, east, source, grid))


def _located(places: Places, role: str) -> Places:
    if places.kind == "unlocated":
        raise InputError(
            f"The {role} of the regridding (dimensions {places.dims}) has no latitude and "
            "longitude. Give it coordinates named 'lat' and 'lon', or a CF grid mapping."
        )
    if not np.isfinite(np.add(*places.positions)).any():
        raise InputError(
            f"The {role} of the regridding has no place with both a latitude and a longitude. "
            "Check its coordinates, and any selection made from it."
        )
    return places


def _span_of_cells(axis: Axis, step: float) -> tuple[float, float]:
    """Give the first centre and the count: between the source's centres, or tiling its cells."""
    centres, _ = axis.ascending
    first = float(axis.degrees.min()) if axis.periodic else centres[0]
    if step <= axis.step * (1 + SLACK) or len(centres) == 1:
        extent = 360 if axis.periodic else centres[-1] - centres[0]
        return first, np.floor(extent / step + SLACK) + 1
    edges = axis.edges()
    count = max(np.floor((edges[-1] - edges[0]) / step + 0.5 + SLACK), 1)
    return first - (centres[0] - edges[0]) + step / 2, count


def _span_of_points(axis: Axis, step: float) -> tuple[float, float]:
    """Give the first centre and the count of the multiples of the step that enclose the points."""
    centres, _ = axis.ascending
    if centres[0] > 180 and axis.degrees.min() < 0:
        centres = centres - 360
    first = np.floor(centres[0] / step + SLACK)
    return first * step, np.ceil(centres[-1] / step - SLACK) - first + 1


def _in_convention(east: np.ndarray, longitude: np.ndarray) -> np.ndarray:
    """Put ascending longitudes in the source's range, such as -180 to 180 or 0 to 360."""
    low = np.nanmin(longitude)
    high = np.nanmax(longitude)
    middle = (east[0] + east[-1]) / 2
    shifted = east - 360 * np.round((middle - (low + high) / 2) / 360)
    margin = east[1] - east[0] if len(east) > 1 else 180
    # A source that does not wrap keeps its grid in one piece, however far a region reaches.
    if high - low < 180 or (shifted[0] >= low - margin and shifted[-1] <= high + margin):
        return shifted.round(10)
    west = -180 if low < 0 else 0
    return np.sort(((east - west) % 360 + west).round(10))


def _grid_dataset(
    north: np.ndarray, east: np.ndarray, source: Places, grid: Grid | None
) -> xr.Dataset:
    """Label a grid, with the dimension names and order of a regular source."""
    axes = [
        ("lat", north, {"standard_name": "latitude", "units": "degrees_north", "axis": "Y"}),
        ("lon", east, {"standard_name": "longitude", "units": "degrees_east", "axis": "X"}),
    ]
    if isinstance(grid, RegularGrid) and source.shape == grid.shape:
        ordered = axes if grid.latitude_first else axes[::-1]
        axes = [(dim, *axis[1:]) for dim, axis in zip(source.dims, ordered, strict=True)]
    cells = np.broadcast_to(False, [len(values) for _, values, _ in axes])
    return xr.Dataset(
        {"cells": ([name for name, _, _ in axes], cells)},
        coords={name: (name, values, attrs) for name, values, attrs in axes},
    )


def check_size(source: Places, places: Places, method: Method | None) -> None:
    """Refuse to krige to too many places, before anything is worked out for them."""
    if method != "kriging" and grid_of(source) is not None:
        return
    job = f"Kriging to {places.size:,} places"
    remedy = "Choose a coarser resolution, or give the grid of a smaller region as the target."
    if places.size > MOST_KRIGED:
        raise InputError(f"{job} is past the limit of {MOST_KRIGED:,}. {remedy}")
    check_memory(VALUES_PER_KRIGED * places.size, job, remedy)


@one_blas_thread()
def plan(
    source: Places,
    places: Places,
    *,
    attrs: dict,
    valid: np.ndarray,
    climate: np.ndarray,
    anomalies: np.ndarray,
    method: Method | None = None,
    terrain: Terrain | None = None,
    region: np.ndarray | None = None,
) -> Regridding:
    """Work out how one variable goes from the source's p places to q others.

    `valid` (p,) marks the source places with values. `climate` (s, p) is at s phases of the year,
    and `anomalies` (k, p) are sample fields. The units in `attrs` set the lapse rate's prior. With
    a `region` (q,), only its targets are wanted, and stations reach as far as they can.
    """
    grid = grid_of(_located(source, "source"))
    target = grid_of(_located(places, "target"))
    method = method or _default_method(grid, target)
    _check_method(method, grid, target)
    if same_places(source, places):
        identity = sparse.csr_array(sparse.diags_array(valid.astype(float)))
        return Regridding.copying(valid.copy(), identity)

    sources = Sites.of(source)
    valid = valid & sources.located
    fields = SourceFields(
        sources,
        valid,
        np.where(valid, climate, np.nan),
        np.where(valid, anomalies, np.nan),
        _is_temperature(attrs, climate[:, valid], anomalies[:, valid]),
    )
    targets = Sites.of(places)
    if grid is None:
        covered = targets.located if region is None else targets.located & region
        least = 0.0 if region is None else MAX_REACH_KM
        located = sources.located
        covered[covered] = within_reach(sources[located], valid[located], targets[covered], least)
    else:
        if method == "conservative" and isinstance(target, RegularGrid):
            weights = conservative(grid, valid, places, target)
        else:
            weights = bilinear(grid, valid, places, share_finer(grid, target))
        covered = np.diff(weights.map.indptr) > 0
    if not covered.any():
        raise _no_overlap(source, places, valid)
    if grid is not None and method != "kriging":
        return grid_maps(weights, grid.shape, fields, targets, terrain)

    copies = coincident(sources, valid, targets[covered], namesakes(source, places)[covered])
    copies = placing(covered) @ copies
    if terrain is not None and grid is None and terrain.target.cover.any():
        copies = sparse.csr_array(copies.shape)  # A cell is not the station at its centre.
    return kriging_maps(fields, targets, covered, copies, terrain)


def _default_method(grid: Grid | None, target: Grid | None) -> Method:
    if grid is None:
        return "kriging"
    if not isinstance(target, RegularGrid):
        return "bilinear"
    coarser = 0 < 1.01 * grid.square_degrees < target.square_degrees
    return "conservative" if coarser else "bilinear"


def _check_method(method: str, grid: Grid | None, target: Grid | None) -> None:
    if method not in get_args(Method):
        raise InputError(f"method={method!r} is unknown. Choose one of {get_args(Method)}.")
    if grid is None and method != "kriging":
        raise InputError(
            f"method={method!r} needs a source on a grid, but these places are scattered points. "
            "Use method='kriging'."
        )
    has_cells = isinstance(target, RegularGrid) and min(target.shape) > 1
    if method == "conservative" and not has_cells:
        raise InputError(
            "method='conservative' needs a target on a regular grid of at least 2 latitudes and "
            "2 longitudes, to know its cells. Use method='bilinear'."
        )


def _is_temperature(attrs: dict, climate: np.ndarray, anomalies: np.ndarray) -> bool:
    """Tell temperatures in kelvin or Celsius from their anomalies, and from other quantities."""
    if temperature_unit(attrs.get("units")) not in ("K", "degC") or is_difference(attrs):
        return False
    return bool(np.mean(climate**2) > np.mean(anomalies**2))


def _no_overlap(source: Places, places: Places, valid: np.ndarray) -> NoOverlap:
    def box(latitude: np.ndarray, longitude: np.ndarray) -> str:
        return (
            f"latitudes {np.nanmin(latitude):g} to {np.nanmax(latitude):g} and "
            f"longitudes {np.nanmin(longitude):g} to {np.nanmax(longitude):g}"
        )

    latitude, longitude = source.positions
    wanted = box(*places.positions)
    return NoOverlap(
        f"No place of the target would get a value. It spans {wanted}, and the source has values "
        f"at {box(latitude[valid], longitude[valid])}. Choose places within the source, and check "
        "the order and signs of their coordinates."
    )

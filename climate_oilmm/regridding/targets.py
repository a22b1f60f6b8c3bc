"""The places that a user asks for: those of an xarray object, or a grid of some resolution."""

from numbers import Real

import numpy as np
import xarray as xr

from climate_oilmm.errors import InputError
from climate_oilmm.field import Places
from climate_oilmm.regridding.geometry import coordinates, grid_of
from climate_oilmm.regridding.grids import Axis, Grid, RegularGrid

MAX_CELLS = 50_000_000
SLACK = 1e-3  # of a cell, for rounded coordinates


def target_places(
    target: xr.Dataset | xr.DataArray | float, source: Places, valid: np.ndarray
) -> Places:
    """Give the places of ``target``, or for a number, a grid of that many degrees over the source.

    The grid spans a regular source whole, and otherwise its ``valid`` (p,) places.
    """
    latitude, longitude = coordinates(source, "source")
    if isinstance(target, xr.Dataset | xr.DataArray):
        places = Places.of(target)
        coordinates(places, "target")
        return places
    if isinstance(target, bool) or not isinstance(target, Real) or not 0 < float(target) <= 180:
        found = repr(target) if np.isscalar(target) else f"a {type(target).__name__}"
        raise InputError(
            f"Cannot regrid to {found}. Give a resolution in degrees, above 0 and at most 180, or "
            "an xarray object with latitude and longitude, such as xr.open_dataset('grid.nc')."
        )

    step = float(target)
    grid = grid_of(source, "source")
    if isinstance(grid, RegularGrid):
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
    low = centres[0]
    high = centres[-1]
    if low > 180 and axis.degrees.min() < 0:
        low = low - 360
        high = high - 360
    first = np.floor(low / step + SLACK)
    return first * step, np.ceil(high / step - SLACK) - first + 1


def _in_convention(east: np.ndarray, longitude: np.ndarray) -> np.ndarray:
    """Put ascending longitudes in the source's range, such as -180 to 180 or 0 to 360."""
    low = np.nanmin(longitude)
    high = np.nanmax(longitude)
    middle = (east[0] + east[-1]) / 2
    shifted = east - 360 * np.round((middle - (low + high) / 2) / 360)
    margin = east[1] - east[0] if len(east) > 1 else 180
    if shifted[0] >= low - margin and shifted[-1] <= high + margin:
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

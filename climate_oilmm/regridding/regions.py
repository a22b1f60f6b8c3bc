"""Which places lie in a region: a country, land or sea, or the user's polygons."""

import difflib
import json
import os
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
import shapely
import xarray as xr
from shapely.geometry import shape

from climate_oilmm.errors import InputError
from climate_oilmm.field import Layout, Places
from climate_oilmm.regridding.terrain import land_in

# A coastal station often lies this far outside an outline drawn at 1:50 million.
OFFSHORE_DEGREES = 0.2
_KINDS = "a map, 'land', 'sea', a country, polygons, a GeoJSON or shape file, or a list of those"


def region_weights(layout: Layout, region: Any) -> np.ndarray:
    """A weight for each output, which is zero outside the region."""
    by_field = layout.as_tree and isinstance(region, dict) and "type" not in region
    is_map = isinstance(region, xr.DataArray | xr.Dataset | xr.DataTree | int | float)
    if not (by_field or is_map):
        return np.concatenate([_inside(block.places, region) for block in layout.blocks]) * 1.0
    weights = np.nan_to_num(layout.flatten(region, fill=0.0).astype(float))
    if weights.ndim > 1 or (weights < 0).any():
        raise InputError("mask must be a map with no other dimension, and not negative.")
    return weights


def _inside(places: Places, region: Any) -> np.ndarray:
    """A cell counts by its centre, except that "land" takes every cell that holds any."""
    if isinstance(region, list | tuple) and len(region):
        return np.any([_inside(places, part) for part in region], axis=0)
    if places.kind == "unlocated":
        raise InputError("The data have no latitudes and longitudes. Give the mask as a DataArray.")
    if isinstance(region, str) and region in ("land", "sea"):
        return land_in(places) == (region == "land")
    y = places.positions[0]
    x = (places.positions[1] + 180) % 360 - 180
    if not isinstance(region, str) or region.lower().endswith((".geojson", ".json", ".shp")):
        outline = _polygons(region)
        return np.any([shapely.intersects_xy(outline, x + turn, y) for turn in (-360, 0, 360)], 0)
    outlines = _countries()[0]
    number = _country(region)
    inside = shapely.intersects_xy(outlines[number], x, y)
    if places.kind == "points":
        points = shapely.points(x, y)
        near = np.flatnonzero(~inside & shapely.dwithin(outlines[number], points, OFFSHORE_DEGREES))
        inside[near] = shapely.STRtree(outlines).nearest(points[near]) == number
    return inside


def _country(name: str) -> int:
    numbers = _countries()[1]
    if (key := name.casefold()) not in numbers:
        close = [match.title() for match in difflib.get_close_matches(key, numbers)]
        remedy = f"Did you mean one of {close}?" if close else f"A region is {_KINDS}."
        raise InputError(f"There is no country {name[:60]!r}. {remedy}")
    return numbers[key]


@cache
def _countries() -> tuple[np.ndarray, dict[str, int]]:
    """Natural Earth's outlines, and the number of each name and code."""
    with np.load(Path(__file__).with_name("countries.npz")) as file:
        points = file["steps"].cumsum(axis=0) / 1000
        offsets = tuple(file[key] for key in ("rings", "polygons", "countries"))
        numbers = dict(zip(file["names"].tolist(), file["numbers"].tolist(), strict=True))
    return shapely.from_ragged_array(shapely.GeometryType.MULTIPOLYGON, points, offsets), numbers


def _polygons(region: Any) -> shapely.Geometry:
    try:
        if isinstance(region, str | os.PathLike):
            region = _read(Path(region))
        found = getattr(region, "__geo_interface__", region)
        parts = [shape(part.get("geometry", part)) for part in found.get("features", [found])]
        outline = shapely.union_all(shapely.make_valid(parts))
    except (AttributeError, KeyError, TypeError, ValueError, shapely.errors.ShapelyError) as error:
        raise InputError(f"Cannot read the region ({error}). Give {_KINDS}.") from None
    if not outline.area or (np.abs(outline.bounds) > [360, 91, 360, 91]).any():
        raise InputError(
            "A region's polygons must have an area, in degrees of longitude and then latitude. "
            "Convert them to EPSG:4326."
        )
    return outline


def _read(path: Path) -> Any:
    if not path.is_file():
        raise InputError(f"There is no file {path}. Check the region's name.")
    if path.suffix.lower() != ".shp":
        return json.loads(path.read_bytes())
    from cartopy.io.shapereader import BasicReader

    return shapely.GeometryCollection(list(BasicReader(path).geometries()))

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
from climate_oilmm.field.space.places import EARTH_RADIUS_KM, unit_vectors
from climate_oilmm.field.space.terrain import on_land
from climate_oilmm.regridding.grids import longest_side_km
from climate_oilmm.regridding.sites import MAX_REACH_KM, Sites
from climate_oilmm.regridding.terrain import is_map_of_land, land_in

# A coastal station often lies this far outside an outline drawn at 1:50 million.
OFFSHORE_DEGREES = 0.2
# A map stands for a region if it lacks no more of its land than this, as islets and capes.
MOST_UNCOVERED = 0.02
_KINDS = "a map, 'land', 'sea', a country, polygons, a GeoJSON or shape file, or a list of those"


def region_weights(layout: Layout, region: Any) -> np.ndarray:
    """A weight for each output, which is zero outside the region."""
    if not _is_map(region) or (isinstance(region, dict) and not layout.as_tree):
        return np.concatenate([_inside(block.places, region) for block in layout.blocks]) * 1.0
    weights = np.nan_to_num(layout.flatten(region, fill=0.0).astype(float))
    if weights.ndim > 1 or (weights < 0).any():
        raise InputError("mask must be a map with no other dimension, and not negative.")
    return weights


def outline_near(region: Any, places: Places) -> shapely.Geometry | None:
    """A country or polygons, without overseas parts that are far from all places.

    Maps, "land" and "sea" have no outline.
    """
    if (outline := _outline(region)) is None:
        return None
    latitude, longitude = places.positions
    located = np.isfinite(latitude + longitude)
    rounded = np.unique(np.rint([longitude[located] % 360, latitude[located]]).T, axis=0)
    points = shapely.multipoints(np.vstack([rounded - [turn, 0] for turn in (0, 360, 720)]))
    parts = shapely.get_parts(outline)
    near = shapely.dwithin(parts, points, np.degrees(MAX_REACH_KM / EARTH_RADIUS_KM))
    if not near.any():
        raise InputError(
            f"The region is over {MAX_REACH_KM:,.0f} km from all the data. Check its name, or the "
            "order and signs of its coordinates."
        )
    return shapely.union_all(parts[near])


def check_covered(region: Any, source: Layout, layout: Layout, valid: np.ndarray) -> None:
    """Refuse a region whose land reaches beyond the valid cells of a map of stations on land."""
    for block, at in zip(layout.blocks, layout.slices, strict=True):
        stations = source.only(block.name).places
        if is_map_of_land(stations, np.ones(stations.size, bool), block.attrs, block.places):
            _check_land(region, stations, block.places, valid[at])


def _check_land(region: Any, stations: Places, grid: Places, valid: np.ndarray) -> None:
    if (outline := outline_near(region, stations)) is None:
        return
    west, south, east, north = outline.bounds
    x, y = np.meshgrid(np.linspace(west, east, 200), np.linspace(south, north, 200))
    land = shapely.intersects_xy(outline, x, y)
    land[land] = on_land(y[land], x[land])
    if not land.any():
        return
    samples = Sites(EARTH_RADIUS_KM * unit_vectors(y[land], x[land]), np.zeros(land.sum()))
    distance, _ = Sites.of(grid)[valid].nearest(samples, 1)
    uncovered = np.mean(distance > longest_side_km(grid))
    if uncovered > MOST_UNCOVERED:
        name = repr(region) if isinstance(region, str) else "region"
        raise InputError(
            f"This map lacks {uncovered:.0%} of the region's land, so its mean would not be the "
            f"region's. Cover it with regrid(resolution, region={name}), or give a DataArray as "
            "the mask to average a part."
        )


def _is_map(region: Any) -> bool:
    by_field = isinstance(region, dict) and "type" not in region
    return by_field or isinstance(region, xr.DataArray | xr.Dataset | xr.DataTree | int | float)


def _is_country(region: Any) -> bool:
    return isinstance(region, str) and not region.lower().endswith((".geojson", ".json", ".shp"))


def _outline(region: Any) -> shapely.Geometry | None:
    if isinstance(region, list | tuple) and len(region):
        parts = [_outline(part) for part in region]
        return None if None in parts else shapely.union_all(parts)
    if region is None or _is_map(region) or (isinstance(region, str) and region in ("land", "sea")):
        return None
    if _is_country(region):
        return shapely.make_valid(_countries()[0][_country(region)])
    return _polygons(region)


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
    if not _is_country(region):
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

"""Coastlines and borders from the bundled Natural Earth lines, so that no map needs a network."""

from __future__ import annotations

from functools import cache, lru_cache
from pathlib import Path

import cartopy.crs as ccrs
import numpy as np
import shapely
from cartopy.mpl.geoaxes import GeoAxes
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection

from climate_oilmm.plotting.region import Region

_STYLES: dict[str, dict] = {
    "states": {"color": "0.2", "linewidth": 0.35},
    "borders": {"color": "0.1", "linewidth": 0.5},
    "coasts": {"color": "0.0", "linewidth": 0.6},
}


def draw_outlines(ax: Axes, region: Region) -> None:
    """Draw coasts and borders, in more detail and with state lines on smaller regions."""
    size = max((region.east - region.west) / region.stretch, region.north - region.south)
    layers = ["borders", "coasts"] if size < 120 else ["coasts"]
    if size < 35:
        layers.insert(0, "states")
    scale = "50m" if size < 60 and not region.is_polar else "110m"
    projection = ax.projection if isinstance(ax, GeoAxes) else None
    for layer in layers:
        lines = _lines_on_map(f"{layer}_{scale}", region, projection)
        drawn = LineCollection(lines, gid=layer, zorder=2, **_STYLES[layer])
        ax.add_collection(drawn, autolim=False)


@lru_cache(maxsize=16)
def _lines_on_map(name: str, region: Region, projection: ccrs.Projection | None) -> list:
    """The lines near a region, in the map's coordinates. The panels of a figure share them."""
    # A projected map shows more than the region in its corners.
    pad = max(region.east - region.west, region.north - region.south) / 2
    west = max(region.west - pad, region.middle - 180)
    east = min(region.east + pad, region.middle + 180)
    south = region.south
    north = region.north
    if not region.is_polar:
        south = south - pad
        north = north + pad
    pieces = []
    for turn in (-360, 0, 360):
        near = shapely.clip_by_rect(_read(name), west - turn, south, east - turn, north)
        pieces += [
            shapely.get_coordinates(line) + np.array([turn, 0]) for line in shapely.get_parts(near)
        ]
    if projection is None or not pieces:
        return pieces
    centred = shapely.MultiLineString([piece - (region.middle, 0) for piece in pieces])
    source = ccrs.PlateCarree(central_longitude=region.middle)
    projected = projection.project_geometry(centred, source)
    return [shapely.get_coordinates(line) for line in shapely.get_parts(projected)]


@cache
def _read(name: str) -> shapely.MultiLineString:
    with np.load(Path(__file__).with_name("outlines.npz")) as file:
        points = file[f"{name}_steps"].cumsum(axis=0) / 1000
        counts = file[f"{name}_counts"]
    owners = np.repeat(np.arange(len(counts)), counts)
    return shapely.multilinestrings(shapely.linestrings(points, indices=owners))

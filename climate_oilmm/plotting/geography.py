"""The geometry of a map: its region and projection, the cells' corners, coastlines and borders.

The outlines are bundled Natural Earth lines, so that no map needs a network.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cache, lru_cache
from importlib.resources import files
from typing import Any

import cartopy.crs as ccrs
import numpy as np
import shapely
from cartopy.mpl.geoaxes import GeoAxes
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.path import Path
from matplotlib.ticker import MaxNLocator

from climate_oilmm.errors import InputError
from climate_oilmm.field import Places
from climate_oilmm.field.space.places import unit_vectors

# Places with no gap of this many degrees of longitude go round the world.
_MIN_LONGITUDE_GAP = 30.0
# Multiples that divide 360 degrees.
_TICK_STEPS = [1, 2, 3, 5, 6, 10]
# The size in degrees up to which a map shows each, and its grey and width.
_OUTLINES = {"states": (35, "0.2", 0.35), "borders": (120, "0.1", 0.5), "coasts": (999, "0", 0.6)}


@dataclass(frozen=True)
class Region:
    """A box in degrees. `east` is above `west`, and passes 180 where the dateline is crossed."""

    west: float
    east: float
    south: float
    north: float

    @classmethod
    def around(cls, longitude: np.ndarray, latitude: np.ndarray, *, margin: float = 0) -> Region:
        """The narrowest box that holds these places, widened by a fraction of its size."""
        circle = np.unique(longitude % 360)
        gaps = np.diff(circle, append=circle[0] + 360)
        span = 360 - gaps.max()
        pad = margin * (max(span, np.ptp(latitude)) or 10)
        south = max(latitude.min() - pad, -90)
        north = min(latitude.max() + pad, 90)
        if gaps.max() < _MIN_LONGITUDE_GAP + 2 * pad:
            west = -180.0 if longitude.min() < 0 else 0.0
            return cls(west, west + 360, south, north)
        west = (circle[(gaps.argmax() + 1) % len(circle)] + 180) % 360 - 180
        return cls(west - pad, west + span + pad, south, north)

    @classmethod
    def holding(cls, boxes: Sequence[Region]) -> Region:
        widest = max(boxes, key=lambda box: box.east - box.west)
        west = min(box.west + box.turns_to(widest) for box in boxes)
        east = max(box.east + box.turns_to(widest) for box in boxes)
        if east - west > 360:
            west = widest.middle - 180
            east = widest.middle + 180
        return cls(west, east, min(box.south for box in boxes), max(box.north for box in boxes))

    def turns_to(self, other: Region) -> float:
        """In degrees, the whole turns round the world that bring this box nearest to another."""
        return 360 * round((other.middle - self.middle) / 360)

    @property
    def middle(self) -> float:
        return (self.west + self.east) / 2

    @property
    def is_polar(self) -> bool:
        return self.east - self.west > 330 and (self.south > 20 or self.north < -20)

    @property
    def is_global(self) -> bool:
        return self.east - self.west > 330 and self.north - self.south > 120

    @property
    def stretch(self) -> float:
        """The length of a degree of latitude over that of a degree of longitude, mid-map."""
        return 1 / np.cos(np.radians(min(abs(self.south + self.north) / 2, 75)))

    @property
    def aspect(self) -> float:
        """The map's height over its width."""
        if self.is_polar:
            return 1.0
        if self.is_global:
            return 0.5
        return self.stretch * (self.north - self.south) / (self.east - self.west)

    def unwrap(self, longitude: Any) -> Any:
        """Longitudes within half a turn of the middle, so that no seam runs through the box."""
        return (longitude - self.middle + 180) % 360 - 180 + self.middle

    def projection(self) -> ccrs.Projection:
        if self.is_polar:
            return ccrs.NorthPolarStereo() if self.south > 0 else ccrs.SouthPolarStereo()
        if self.is_global:
            return ccrs.Robinson(central_longitude=self.middle)
        crosses_dateline = self.west < -180 or self.east > 180
        return ccrs.PlateCarree(central_longitude=self.middle if crosses_dateline else 0)

    def frame(self, ax: Axes) -> None:
        """Show this region on `ax`, with a graticule or with labelled edges."""
        if isinstance(ax, GeoAxes) and not isinstance(ax.projection, ccrs.PlateCarree):
            self._frame_curved(ax)
            return
        box = self
        centre = 0.0
        if isinstance(ax, GeoAxes):
            centre = self.unwrap(-ax.projection.transform_point(0, 0, ccrs.PlateCarree())[0])
            if max(centre - self.west, self.east - centre) > 180 + 1e-6:
                # The seam of the caller's projection runs through the data.
                box = replace(self, west=centre - 180, east=centre + 180)
        most = 7 if box.aspect < 0.5 else 4 if box.aspect < 2 else 2
        locator = MaxNLocator(most, steps=_TICK_STEPS, min_n_ticks=1)
        meridians = np.asarray(locator.tick_values(box.west, box.east))
        parallels = MaxNLocator(4, steps=_TICK_STEPS).tick_values(box.south, box.north)
        ax.set(xticks=meridians - centre, xticklabels=[_degrees(x, "WE") for x in meridians])
        ax.set(yticks=parallels, yticklabels=[_degrees(y, "SN") for y in parallels])
        ax.set(xlim=(box.west - centre, box.east - centre), ylim=(box.south, box.north))
        ax.set_aspect(box.stretch)
        ax.tick_params(labelsize="small", length=2.5)

    def _frame_curved(self, ax: GeoAxes) -> None:
        if self.is_global:
            ax.set_global()
        elif self.is_polar:
            rim = self.south if self.south > 0 else self.north
            radius = np.hypot(*ax.projection.transform_point(0, rim, ccrs.PlateCarree()))
            ax.set(xlim=(-radius, radius), ylim=(-radius, radius))
            circle = shapely.Point(0.5, 0.5).buffer(0.5, quad_segs=45)
            ax.set_boundary(Path(circle.exterior.coords), transform=ax.transAxes)
        else:
            box = (self.west - self.middle, self.east - self.middle, self.south, self.north)
            ax.set_extent(box, ccrs.PlateCarree(central_longitude=self.middle))
        ax.gridlines(color="0.4", linewidth=0.3, alpha=0.5)


@dataclass(frozen=True)
class Cells:
    """Places ready to draw, and the `region` that holds them.

    `index` gives the flat position of the value at each place. On a grid it is 2-D, and `corners`
    has the cells' longitudes, which run without a seam across the region, and their latitudes.
    """

    places: Places
    index: np.ndarray
    region: Region
    corners: Any = None

    @classmethod
    def of(cls, places: Places) -> Cells:
        if places.kind == "unlocated" or np.isnan(np.add(*places.positions)).all():
            raise InputError(
                f"A map needs latitude and longitude, and the places {tuple(places.dims)} "
                "have none. Add them to the data first, as in "
                "ds.assign_coords(latitude=..., longitude=...), or draw a time series instead."
            )
        latitude, longitude = places.positions
        located = np.isfinite(longitude + latitude)
        shape = tuple(size for size in places.shape if size > 1)
        if places.kind == "points" or len(shape) != 2 or not located.all():
            index = np.flatnonzero(located)
            return cls(places, index, Region.around(longitude[index], latitude[index], margin=0.04))
        index = np.arange(longitude.size).reshape(shape)
        if places.kind != "regular":
            # The corners are found in space, where there is no dateline and no pole.
            centres = unit_vectors(latitude[index], longitude[index])
            u, v, w = _edges(_edges(centres).swapaxes(0, 1)).T
            x = np.degrees(np.arctan2(v, u))
            y = np.degrees(np.arctan2(w, np.hypot(u, v)))
            region = Region.around(x % 360 if longitude.min() >= 0 else x, y)
            return cls(places, index, region, (region.unwrap(x), y))
        if np.ptp(latitude[index[:, 0]]) == 0:
            index = index.T
        x = longitude[index[0]]
        y = latitude[index[:, 0]]
        west = Region.around(x, y).west
        # A column repeated a turn later is drawn once.
        x, columns = np.unique(np.round(x - west, 6) % 360 + west, return_index=True)
        y, rows = np.unique(y, return_index=True)
        x = _edges(x)
        y = _edges(y).clip(-90, 90)
        x = x.clip(max=x[0] + 360)
        region = Region(x[0], x[-1], y[0], y[-1])
        return cls(places, index[np.ix_(rows, columns)], region, np.meshgrid(x, y))

    @property
    def is_grid(self) -> bool:
        return self.index.ndim == 2

    def across_seam(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Which cells the seam of a global map cuts, and their parts' corners: west, then east."""
        x, y = (np.dstack([z[:-1, :-1], z[:-1, 1:], z[1:, 1:], z[1:, :-1]]) for z in self.corners)
        cut = np.ptp(x, axis=-1) > 180
        box = self.region
        west = np.where(x[cut] > box.middle, box.west, x[cut])
        east = np.where(x[cut] < box.middle, box.east, x[cut])
        return cut, np.vstack([west, east]), np.tile(y[cut], (2, 1))


def _edges(centres: np.ndarray) -> np.ndarray:
    """Midpoints along the first axis, continued half a step past each end."""
    middles = (centres[:-1] + centres[1:]) / 2
    return np.concatenate([2 * centres[:1] - middles[:1], middles, 2 * centres[-1:] - middles[-1:]])


def position(latitude: float, longitude: float) -> str:
    return f"{_degrees(latitude, 'SN')} {_degrees(longitude, 'WE')}"


def _degrees(angle: float, hemispheres: str) -> str:
    angle = round((float(angle) + 180) % 360 - 180, 3)
    return f"{abs(angle):g}°" + ("" if angle % 180 == 0 else hemispheres[angle > 0])


def draw_outlines(ax: Axes, region: Region) -> None:
    """Draw coasts and borders, in more detail and with state lines on smaller regions."""
    size = max((region.east - region.west) / region.stretch, region.north - region.south)
    scale = "50m" if size < 60 and not region.is_polar else "110m"
    projection = ax.projection if isinstance(ax, GeoAxes) else None
    for layer, (widest, grey, width) in _OUTLINES.items():
        if size < widest:
            lines = _lines_on_map(f"{layer}_{scale}", region, projection)
            drawn = LineCollection(lines, gid=layer, zorder=2, color=grey, linewidth=width)
            ax.add_collection(drawn, autolim=False)


@lru_cache(maxsize=16)
def _lines_on_map(name: str, region: Region, projection: ccrs.Projection | None) -> list:
    """The lines near a region, in the map's coordinates. The panels of a figure share them."""
    # A projected map shows more than the region in its corners.
    pad = max(region.east - region.west, region.north - region.south) / 2
    west = max(region.west - pad, region.middle - 180)
    east = min(region.east + pad, region.middle + 180)
    south, north = np.add((region.south, region.north), 0 if region.is_polar else (-pad, pad))
    pieces = []
    for turn in (-360, 0, 360):
        near = shapely.clip_by_rect(_read_outlines(name), west - turn, south, east - turn, north)
        pieces += [points + np.array([turn, 0]) for points in _vertices(near)]
    if projection is None or not pieces:
        return pieces
    centred = shapely.MultiLineString([piece - (region.middle, 0) for piece in pieces])
    source = ccrs.PlateCarree(central_longitude=region.middle)
    return _vertices(projection.project_geometry(centred, source))


def _vertices(lines: shapely.Geometry) -> list[np.ndarray]:
    return [shapely.get_coordinates(line) for line in shapely.get_parts(lines)]


@cache
def _read_outlines(name: str) -> shapely.MultiLineString:
    with np.load(str(files("climate_oilmm.plotting") / "outlines.npz")) as file:
        points = file[f"{name}_steps"].cumsum(axis=0) / 1000
        counts = file[f"{name}_counts"]
    owners = np.repeat(np.arange(len(counts)), counts)
    return shapely.multilinestrings(shapely.linestrings(points, indices=owners))

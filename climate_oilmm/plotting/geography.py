"""The geometry of a map: its region and projection, the cells' corners, coastlines and borders.

The outlines are bundled Natural Earth lines, so that no map needs a network.
"""

from __future__ import annotations

from dataclasses import dataclass
from functools import cache, lru_cache
from importlib.resources import files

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
from climate_oilmm.plotting.panels import latitude_text, longitude_text

# Places with no gap of this many degrees of longitude go round the world.
_MIN_LONGITUDE_GAP = 30.0
# Multiples that divide 360 degrees.
_TICK_STEPS = [1, 2, 3, 5, 6, 10]
_OUTLINE_STYLES: dict[str, dict] = {
    "states": {"color": "0.2", "linewidth": 0.35},
    "borders": {"color": "0.1", "linewidth": 0.5},
    "coasts": {"color": "0.0", "linewidth": 0.6},
}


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

    def unwrap(self, longitude: np.ndarray) -> np.ndarray:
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
        if not isinstance(ax, GeoAxes):
            self._frame_rectangle(ax, central_longitude=0)
        elif isinstance(ax.projection, ccrs.PlateCarree):
            greenwich, _ = ax.projection.transform_point(0, 0, ccrs.PlateCarree())
            centre = float(self.unwrap(np.array(-greenwich)))
            if max(centre - self.west, self.east - centre) <= 180 + 1e-6:
                self._frame_rectangle(ax, centre)
            else:  # The seam of the caller's projection runs through the data.
                world = Region(centre - 180, centre + 180, self.south, self.north)
                world._frame_rectangle(ax, centre)
        else:
            self._frame_curved(ax)

    def _frame_rectangle(self, ax: Axes, central_longitude: float) -> None:
        most = 7 if self.aspect < 0.5 else 4 if self.aspect < 2 else 2
        locator = MaxNLocator(most, steps=_TICK_STEPS, min_n_ticks=1)
        meridians = np.asarray(locator.tick_values(self.west, self.east))
        parallels = MaxNLocator(4, steps=_TICK_STEPS).tick_values(self.south, self.north)
        ax.set_xticks(meridians - central_longitude)
        ax.set_yticks(parallels)
        ax.set_xticklabels([longitude_text(x) for x in meridians])
        ax.set_yticklabels([latitude_text(y) for y in parallels])
        ax.set_xlim(self.west - central_longitude, self.east - central_longitude)
        ax.set_ylim(self.south, self.north)
        ax.set_aspect(self.stretch)
        ax.tick_params(labelsize="small", length=2.5)

    def _frame_curved(self, ax: GeoAxes) -> None:
        if self.is_global:
            ax.set_global()
        elif self.is_polar:
            rim = self.south if self.south > 0 else self.north
            radius = np.hypot(*ax.projection.transform_point(0, rim, ccrs.PlateCarree()))
            ax.set(xlim=(-radius, radius), ylim=(-radius, radius))
            angles = np.linspace(0, 2 * np.pi, 181)
            circle = 0.5 + 0.5 * np.column_stack([np.cos(angles), np.sin(angles)])
            ax.set_boundary(Path(circle), transform=ax.transAxes)
        else:
            box = (self.west - self.middle, self.east - self.middle, self.south, self.north)
            ax.set_extent(box, ccrs.PlateCarree(central_longitude=self.middle))
        ax.gridlines(color="0.4", linewidth=0.3, alpha=0.5)


@dataclass(frozen=True)
class Cells:
    """Places ready to draw, with longitudes that run without a seam across `region`.

    `index` gives the flat position of the value at each place. On a grid it is 2-D, and the
    coordinates are those of the cells' corners.
    """

    longitude: np.ndarray
    latitude: np.ndarray
    index: np.ndarray
    region: Region

    @classmethod
    def of(cls, places: Places) -> Cells:
        longitude = places.longitude
        latitude = places.latitude
        if longitude is None or latitude is None or np.isnan(longitude + latitude).all():
            raise InputError(
                f"A map needs latitude and longitude, and the places {tuple(places.dims)} "
                "have none. Add them to the data first, as in "
                "ds.assign_coords(latitude=..., longitude=...), or draw a time series instead."
            )
        located = np.isfinite(longitude + latitude)
        shape = tuple(size for size in places.shape if size > 1)
        if places.kind == "points" or len(shape) != 2 or not located.all():
            index = np.flatnonzero(located)
            region = Region.around(longitude[index], latitude[index], margin=0.04)
            return cls(region.unwrap(longitude[index]), latitude[index], index, region)
        index = np.arange(longitude.size).reshape(shape)
        if places.kind == "regular":
            return cls._regular(longitude, latitude, index)
        x, y = _corners(longitude[index], latitude[index])
        region = Region.around(x.ravel() % 360 if longitude.min() >= 0 else x.ravel(), y.ravel())
        return cls(region.unwrap(x), y, index, region)

    @classmethod
    def _regular(cls, longitude: np.ndarray, latitude: np.ndarray, index: np.ndarray) -> Cells:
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
        x, y = np.meshgrid(x, y)
        return cls(x, y, index[np.ix_(rows, columns)], region)

    @property
    def is_grid(self) -> bool:
        return self.index.ndim == 2

    def across_seam(self) -> tuple[np.ndarray, np.ndarray]:
        """Which cells the seam of a global map cuts, and their parts: west ones, then east."""
        x, y = (
            np.stack([z[:-1, :-1], z[:-1, 1:], z[1:, 1:], z[1:, :-1]], axis=-1)
            for z in (self.longitude, self.latitude)
        )
        cut = np.ptp(x, axis=-1) > 180
        x = x[cut]
        y = y[cut]
        box = self.region
        sides = np.where(x > box.middle, box.west, x), np.where(x < box.middle, box.east, x)
        return cut, np.concatenate([np.stack([side, y], axis=-1) for side in sides])


def _edges(centres: np.ndarray) -> np.ndarray:
    """Midpoints along the first axis, continued half a step past each end."""
    padded = np.concatenate(
        [2 * centres[:1] - centres[1:2], centres, 2 * centres[-1:] - centres[-2:-1]]
    )
    return (padded[:-1] + padded[1:]) / 2


def _corners(longitude: np.ndarray, latitude: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Corners of curvilinear cells, found in space, where there is no dateline and no pole."""
    lon = np.radians(longitude)
    lat = np.radians(latitude)
    centres = np.cos(lat) * np.cos(lon), np.cos(lat) * np.sin(lon), np.sin(lat)
    x, y, z = (_edges(_edges(component).T).T for component in centres)
    return np.degrees(np.arctan2(y, x)), np.degrees(np.arctan2(z, np.hypot(x, y)))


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
        drawn = LineCollection(lines, gid=layer, zorder=2, **_OUTLINE_STYLES[layer])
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
        near = shapely.clip_by_rect(_read_outlines(name), west - turn, south, east - turn, north)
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
def _read_outlines(name: str) -> shapely.MultiLineString:
    with np.load(str(files("climate_oilmm.plotting") / "outlines.npz")) as file:
        points = file[f"{name}_steps"].cumsum(axis=0) / 1000
        counts = file[f"{name}_counts"]
    owners = np.repeat(np.arange(len(counts)), counts)
    return shapely.multilinestrings(shapely.linestrings(points, indices=owners))

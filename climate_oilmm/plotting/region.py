"""The part of the globe that a map shows, and the projection and frame that suit it."""

from __future__ import annotations

from dataclasses import dataclass

import cartopy.crs as ccrs
import numpy as np
from cartopy.mpl.geoaxes import GeoAxes
from matplotlib.axes import Axes
from matplotlib.path import Path
from matplotlib.ticker import MaxNLocator

from climate_oilmm.plotting.labels import latitude_text, longitude_text

_NARROWEST_GAP = 30.0  # Places with no gap of this many degrees of longitude go round the world.
_TICK_STEPS = [1, 2, 3, 5, 6, 10]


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
        if gaps.max() < _NARROWEST_GAP + 2 * pad:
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
                Region(centre - 180, centre + 180, self.south, self.north)._frame_rectangle(
                    ax, centre
                )
        else:
            self._frame_curved(ax)

    def _frame_rectangle(self, ax: Axes, central_longitude: float) -> None:
        locator = MaxNLocator(7 if self.aspect < 0.5 else 4, steps=_TICK_STEPS)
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

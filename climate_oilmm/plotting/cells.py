"""Where each value goes on a map: the corners of grid cells, or the positions of stations."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from climate_oilmm.errors import InputError
from climate_oilmm.field import Places
from climate_oilmm.plotting.region import Region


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

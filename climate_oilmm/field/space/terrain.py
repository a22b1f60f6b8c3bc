"""The bundled heights and land mask of the globe, and means of such rasters around any places.

`data_catalog/build_terrain.py` makes the file, from NOAA's ETOPO5 and Natural Earth.
"""

from dataclasses import dataclass
from functools import cache
from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike
from scipy import ndimage

FILE = Path(__file__).with_name("terrain.npz")
# A mean over an area needs values on half of it, less what rounding loses.
MIN_COVER = 0.499


@dataclass(frozen=True, eq=False)
class Raster:
    """Values on even cells, in rows from the `south` edge and columns from the `west` one.

    `step` is a cell's height and width in degrees. A value that is unknown is NaN.
    """

    values: np.ndarray
    south: float
    west: float
    step: tuple[float, float]

    def mean(
        self,
        latitude: np.ndarray,
        longitude: np.ndarray,
        size: tuple[ArrayLike, ArrayLike] = (0, 0),
        power: int = 1,
    ) -> np.ndarray:
        """Give the mean of the values to a power, over a box of this size in degrees at each place.

        A box is at least one cell, which makes its mean a bilinear interpolation. The result is NaN
        where less than half of the box is known.
        """
        n_rows, n_columns = self.values.shape
        turn = 360 / self.step[1]
        row = (latitude - self.south) / self.step[0]
        # Longitudes are counted around the first place, so that a region is never cut in two.
        column = (longitude - self.west) / self.step[1]
        located = np.isfinite(row + column)
        result = np.full(row.shape, np.nan)
        if not located.any():
            return result
        is_global = n_columns > turn - 0.5
        middle = column[located][0] if is_global else n_columns / 2
        column = (column - middle + turn / 2) % turn + middle - turn / 2

        edges = []
        cells = []
        for centre, degrees, step in zip((row, column), size, self.step, strict=True):
            half = np.clip(degrees, step, 360) / step / 2
            edges.append(np.array([centre - half, centre + half])[:, located])
        area = np.diff(edges[1], axis=0)[0] * np.diff(edges[0], axis=0)[0]
        for ends, count, wraps in zip(edges, (n_rows, n_columns), (False, is_global), strict=True):
            if not wraps:
                ends.clip(0, count, out=ends)
            first = np.floor(ends.min())
            cells.append(np.arange(first, np.ceil(ends.max()), dtype=int) % count)
            ends -= first
        window = self.values[np.ix_(*cells)].astype(float)
        known = _box_sums(np.isfinite(window), *edges)
        total = _box_sums(np.nan_to_num(window) ** power, *edges)
        result[located] = total / np.where(known > MIN_COVER * area, known, np.nan)
        return result


def _box_sums(values: np.ndarray, rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
    """Sum between fractional edges (2, n). Running sums are bilinear within a cell: it is exact."""
    sums = np.pad(values, ((1, 0), (1, 0))).cumsum(axis=0, dtype=float).cumsum(axis=1)

    def upto(i: int, j: int) -> np.ndarray:
        return ndimage.map_coordinates(sums, [rows[i], columns[j]], order=1, mode="nearest")

    return upto(1, 1) - upto(0, 1) - upto(1, 0) + upto(0, 0)


@cache
def bundled_heights() -> Raster:
    """Give the height of the ground in metres, at 5 minutes of arc. The sea is at zero."""
    with np.load(FILE) as file:
        return _global(10 * file["decametres"])


@cache
def _land() -> Raster:
    with np.load(FILE) as file:
        return _global(np.unpackbits(file["land"], axis=1))


def _global(values: np.ndarray) -> Raster:
    return Raster(values, -90, -180, (180 / len(values),) * 2)


def on_land(
    latitude: np.ndarray, longitude: np.ndarray, size: tuple[ArrayLike, ArrayLike] = (0, 0)
) -> np.ndarray:
    """Tell which positions are on land, or which boxes of this size in degrees hold any.

    Lakes are land. So is the sea within about 5 km of a shore, so that harbours and lighthouses
    are. A position that is NaN is not.
    """
    return _land().mean(latitude, longitude, size) > 1e-6

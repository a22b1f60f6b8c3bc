"""Several fields on one map: which can share it, and the region that holds them."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import permutations

import numpy as np
from scipy.spatial import KDTree

from climate_oilmm.field import Places
from climate_oilmm.plotting.geography import Cells, Region


@dataclass(frozen=True)
class Layer:
    """What is drawn at some places, in their flat order: colours for `values`, and `dots`.

    `marks` are the stations behind another layer. They are small, and do not widen the map.
    """

    places: Places
    values: np.ndarray | None
    dots: np.ndarray | None = None
    marks: bool = False

    def cells_in(self, region: Region) -> Cells:
        """Its cells, turned round the world to where they lie in `region`."""
        cells = Cells.of(self.places)
        if not cells.is_grid:
            return replace(cells, longitude=region.unwrap(cells.longitude), region=region)
        turns = np.round((region.middle - cells.region.middle) / 360)
        return replace(cells, longitude=cells.longitude + 360 * turns, region=region)


def region_of(layers: Sequence[Layer]) -> Region:
    """The box that holds all but the marks."""
    boxes = [Cells.of(layer.places).region for layer in layers if not layer.marks]
    widest = max(boxes, key=lambda box: box.east - box.west)
    shifts = [360 * round((widest.middle - box.middle) / 360) for box in boxes]
    west = min(box.west + shift for box, shift in zip(boxes, shifts, strict=True))
    east = max(box.east + shift for box, shift in zip(boxes, shifts, strict=True))
    if east - west > 360:
        west, east = widest.middle - 180, widest.middle + 180
    return Region(west, east, min(box.south for box in boxes), max(box.north for box in boxes))


def lie_apart(layers: Sequence[Layer]) -> bool:
    """Whether no layer would hide most of another, as land and sea do not."""
    return all(_share_hidden(*pair) < 0.5 for pair in permutations(layers, 2))


def _share_hidden(lower: Layer, upper: Layer) -> float:
    points, known = _points(upper)
    tree = KDTree(points)
    spacing = np.median(tree.query(points, k=2)[0][:, 1])
    below, shown = _points(lower)
    distance, nearest = tree.query(below[shown])
    return float(np.mean(known[nearest] & (distance <= spacing)))


def _points(layer: Layer) -> tuple[np.ndarray, np.ndarray]:
    """The located places on the unit sphere, and which have a value."""
    index = Cells.of(layer.places).index.ravel()
    lat = np.radians(np.asarray(layer.places.latitude)[index])
    lon = np.radians(np.asarray(layer.places.longitude)[index])
    points = np.column_stack([np.cos(lat) * np.cos(lon), np.cos(lat) * np.sin(lon), np.sin(lat)])
    return points, np.isfinite(np.asarray(layer.values)[index])

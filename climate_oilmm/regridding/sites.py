"""Places as points in space, where longitude has no seam and the poles are ordinary."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd
from scipy import sparse

from climate_oilmm.core.residual.neighbours import Neighbourhood
from climate_oilmm.field import Places
from climate_oilmm.field.space.places import EARTH_RADIUS_KM, unit_vectors

# What rounding to float32 makes of a longitude.
SAME_DEGREES = 2e-5
# Elevations are given to the metre.
SAME_HEIGHT_KM = 0.001
# The first ring of neighbours, as around a cell of a grid.
ADJACENT = 8
# Anomalies of temperature further apart have little in common.
MAX_REACH_KM = 1200.0


@dataclass(frozen=True)
class Sites:
    """Earth-centred positions (n, 3) and heights (n,), in km. What is unknown is NaN."""

    position: np.ndarray
    height: np.ndarray

    @classmethod
    def of(cls, places: Places) -> "Sites":
        return cls(EARTH_RADIUS_KM * unit_vectors(*places.positions), heights(places))

    def __len__(self) -> int:
        return len(self.position)

    def __getitem__(self, index: np.ndarray | slice) -> "Sites":
        return Sites(self.position[index], self.height[index])

    @property
    def located(self) -> np.ndarray:
        return np.isfinite(self.position).all(axis=1)

    @property
    def flat(self) -> "Sites":
        return Sites(self.position, np.zeros(len(self)))

    @cached_property
    def _search(self) -> Neighbourhood:
        return Neighbourhood(self.position)

    def nearest(self, targets: "Sites", count: int) -> tuple[np.ndarray, np.ndarray]:
        """Give the distances and indices (q, count or fewer) of the sites nearest each target."""
        return self._search.around(targets.position, count)

    def neighbours(self, count: int) -> np.ndarray:
        """Give the indices of each site's nearest other sites."""
        return self._search.others(np.arange(len(self)), count)


def heights(places: Places) -> np.ndarray:
    """Give the heights in km, NaN where unknown."""
    return np.full(places.size, np.nan) if places.elevation is None else places.elevation / 1e3


def rows_to_map(columns: np.ndarray, weights: np.ndarray, n_sources: int) -> sparse.csr_array:
    """Build the map whose row i has ``weights[i]`` at ``columns[i]``, and no stored zeros."""
    used = weights != 0
    starts = np.concatenate([[0], np.cumsum(used.sum(axis=1))])
    index = sparse.get_index_dtype(maxval=max(starts[-1], n_sources))
    parts = weights[used], columns[used].astype(index, copy=False), starts.astype(index)
    matrix = sparse.csr_array(parts, shape=(len(columns), n_sources))
    matrix.sum_duplicates()
    return matrix


def scale_rows(matrix: sparse.csr_array, by: np.ndarray) -> sparse.csr_array:
    """Multiply each row by its own number, and store no zeros."""
    scaled = matrix.copy()
    scaled.data *= np.repeat(by, np.diff(matrix.indptr))
    scaled.eliminate_zeros()
    return scaled


def placing(chosen: np.ndarray) -> sparse.csr_array:
    """Give the map that puts values for the chosen places back among all places."""
    return sparse.eye_array(len(chosen), format="csr")[:, np.flatnonzero(chosen)]


def taper(distance: np.ndarray) -> np.ndarray:
    """Weigh neighbours (n, k), nearest first, so that no jump shows where the last one changes."""
    return 1 - (distance / (1.001 * distance[:, -1:] + 1e-9)) ** 2


def within_reach(
    sources: Sites, valid: np.ndarray, targets: Sites, least: float = 0.0
) -> np.ndarray:
    """Tell which targets (q,) are near enough to the valid sources to get a value.

    A source reaches as far as its eighth neighbour, but at least as far as the median source
    does, and otherwise no farther than 1200 km. Every one reaches `least` km.
    """
    position = np.unique(sources.position[valid], axis=0)
    distinct = Sites(position, np.zeros(len(position)))
    radius = distinct.nearest(distinct, ADJACENT + 1)[0][:, -1]
    radius = np.maximum(np.minimum(radius, MAX_REACH_KM), max(np.median(radius), least))
    distance, index = distinct.nearest(targets, 4 * ADJACENT)
    reached = ((distance <= radius[index]) | _is_zero(distance)).any(axis=1)
    if _is_mask(sources, valid):
        reached &= valid[sources.nearest(targets, 1)[1][:, 0]]
    return reached


def _is_zero(distance: np.ndarray) -> np.ndarray:
    """Tell the distances that come only of rounding both coordinates."""
    return distance <= np.sqrt(2) * EARTH_RADIUS_KM * np.radians(SAME_DEGREES)


def _is_mask(sources: Sites, valid: np.ndarray) -> bool:
    """Tell land in an ocean mesh, which comes in patches, from stations that happen to be empty."""
    if min(valid.sum(), (~valid).sum()) < ADJACENT:
        return False
    valid_around = valid[sources.neighbours(2)].mean(axis=1)
    cohesion = min(valid_around[valid].mean(), 1 - valid_around[~valid].mean())
    # Gaps at random give at most a half.
    return bool(cohesion > 0.8)


def coincident(
    sources: Sites, valid: np.ndarray, targets: Sites, namesakes: np.ndarray
) -> sparse.csr_array:
    """Give the map (q, p) that copies a source to each target at the same place and height.

    Of several such sources a target takes the one that has its label (``namesakes`` (q,) holds
    that index, or -1), and otherwise their mean.
    """
    usable = np.flatnonzero(valid)
    distance, index = sources[usable].nearest(targets, ADJACENT)
    index = usable[index]
    apart = np.abs(sources.height[index] - targets.height[:, None]) > SAME_HEIGHT_KM
    same = _is_zero(distance) & ~apart
    named = same & (index == namesakes[:, None])
    same = np.where(named.any(axis=1, keepdims=True), named, same)
    return rows_to_map(index, same / np.maximum(same.sum(axis=1, keepdims=True), 1), len(sources))


def same_places(source: Places, places: Places) -> bool:
    if source.size != places.size:
        return False
    before = np.array(source.positions)
    after = np.array(places.positions)
    named = namesakes(source, places)
    return not (
        (np.isnan(before) != np.isnan(after)).any()
        or (np.abs((after - before + 180) % 360 - 180) > SAME_DEGREES).any()
        or (np.abs(heights(places) - heights(source)) > SAME_HEIGHT_KM).any()
        or ((named >= 0) & (named != np.arange(len(named)))).any()
    )


def namesakes(source: Places, places: Places) -> np.ndarray:
    """Give for each target the index of the station that has the same label, or -1."""
    ours = _labels(source)
    theirs = _labels(places)
    if ours is None or theirs is None or not ours.is_unique:
        return np.full(places.size, -1)
    return ours.get_indexer(theirs)


def _labels(places: Places) -> pd.Index | None:
    if len(places.dims) != 1:
        return None
    name = places.roles.get("id", places.dims[0])
    return places.coords[name].to_index() if name in places.coords else None

"""Places as points in space, where longitude has no seam and the poles are ordinary."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import sparse
from scipy.spatial import cKDTree

EARTH_RADIUS = 6371.0  # km
SAME_DEGREES = 2e-5  # what float32 makes of a longitude
SAME_DISTANCE = 0.003  # km; the same on the ground
SAME_HEIGHT = 0.001  # km


def rows_to_map(columns: np.ndarray, weights: np.ndarray, n_sources: int) -> sparse.csr_array:
    """Build the map whose row i has ``weights[i]`` at ``columns[i]``, and no stored zeros."""
    used = weights != 0
    starts = np.concatenate([[0], np.cumsum(used.sum(axis=1))])
    index = sparse.get_index_dtype(maxval=max(starts[-1], n_sources))
    parts = weights[used], columns[used].astype(index, copy=False), starts.astype(index)
    matrix = sparse.csr_array(parts, shape=(len(columns), n_sources))
    matrix.sum_duplicates()
    return matrix


def taper(distance: np.ndarray) -> np.ndarray:
    """Weigh neighbours (n, k), nearest first, so that no jump shows where the last one changes."""
    return 1 - (distance / (1.001 * distance[:, -1:] + 1e-9)) ** 2


@dataclass(frozen=True)
class Sites:
    """Earth-centred positions (n, 3) and heights (n,), in km. An unknown height is NaN."""

    position: np.ndarray
    height: np.ndarray

    def __len__(self) -> int:
        return len(self.position)

    def __getitem__(self, index: np.ndarray | slice) -> "Sites":
        return Sites(self.position[index], self.height[index])

    @cached_property
    def tree(self) -> cKDTree:
        return cKDTree(self.position)

    def nearest(self, others: "Sites", count: int) -> tuple[np.ndarray, np.ndarray]:
        """Give the distances and indices (len(others), count or fewer) of my nearest sites."""
        return self.tree.query(others.position, k=range(1, min(count, len(self)) + 1))

    def neighbours(self, count: int) -> np.ndarray:
        """Give the indices of each site's nearest other sites."""
        _, index = self.nearest(self, count + 1)
        # Among repeated coordinates a site need not come first in its own list.
        itself = index == np.arange(len(self))[:, None]
        return np.take_along_axis(index, np.argsort(itself, axis=1, kind="stable"), axis=1)[:, :-1]

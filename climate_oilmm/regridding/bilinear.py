"""Bilinear weights from a grid to any points."""

from dataclasses import dataclass

import numpy as np
from scipy import sparse

from climate_oilmm.regridding.grids import Grid
from climate_oilmm.regridding.roughness import Roughness
from climate_oilmm.regridding.sites import rows_to_map

BATCH = 65_536


@dataclass(frozen=True)
class Bilinear:
    """The map (q, p), each point's fractions (q, 2) of its cell, and the weight (q,) that it lost.

    Weight is lost to corners that have no value, at a coast or within half a cell of the edge.
    The rest is scaled up, unless the nearest corner is among the lost: then the row is empty.
    """

    map: sparse.csr_array
    fractions: np.ndarray
    lost: np.ndarray

    @classmethod
    def between(
        cls, grid: Grid, valid: np.ndarray, latitude: np.ndarray, longitude: np.ndarray
    ) -> "Bilinear":
        has_value = np.append(valid, False)  # absent cells index the end
        maps = []
        fractions = np.empty((len(latitude), 2))
        lost = np.empty(len(latitude))
        for start in range(0, len(latitude), BATCH):
            rows = slice(start, start + BATCH)
            corners = grid.corners(latitude[rows], longitude[rows])
            weights = corners.weights()
            kept = weights * has_value[corners.cells]
            covered = kept.max(axis=1) == weights.max(axis=1)
            total = np.where(covered, kept.sum(axis=1), np.inf)
            maps.append(rows_to_map(corners.cells, kept / total[:, None], len(valid)))
            fractions[rows] = corners.fractions
            lost[rows] = (weights - kept).sum(axis=1)
        return cls(sparse.vstack(maps, format="csr"), fractions, lost)

    def error_variance(self, roughness: Roughness) -> np.ndarray:
        """Give the variance (q,) of the error of interpolating fields this rough."""
        shares = roughness.shares(self.fractions)
        between = np.einsum("qi,qi->q", shares, self.map @ roughness.midpoint)
        # Lost weight misses that share of the step to the lacking corner.
        return between + self.lost**2 * (self.map @ roughness.step)

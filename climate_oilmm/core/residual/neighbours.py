"""The search for nearest neighbours among points in any space, and sparse maps built on it.

Nothing here depends on the order of the points: they are sorted by position first.
"""

from __future__ import annotations

from functools import cached_property

import numpy as np
from scipy import sparse
from scipy.spatial import cKDTree

from climate_oilmm.core.arrays import Array

# Over twice the neighbours that kriging uses, since some are missing at any one step.
NEAREST_CANDIDATES = 28
# Further candidates reach across large holes. Each pair is a thinning, in spacings, and a count.
DISTANT_CANDIDATES = ((4, 12), (16, 8))
# With knots one correlation length apart, those beyond the nearest six have little weight.
KNOTS_EACH = 6
# The ring around a cell of a grid.
AVERAGED_NEIGHBOURS = 8


class Neighbourhood:
    """Finds neighbours among the `members`: the positions (p, any) that are finite and `usable`."""

    def __init__(self, positions: Array, usable: Array | bool = True) -> None:
        self.positions = positions
        members = np.flatnonzero(usable & np.isfinite(positions).all(axis=1))
        self.members = members[np.lexsort(positions[members].T)]
        self._trees: dict[float, tuple[Array, cKDTree]] = {}

    def some(self, count: int) -> Array:
        """About `count` members, evenly chosen."""
        return self.members[:: max(1, len(self.members) // count)]

    def around(self, points: Array, count: int, cell: float = 0) -> tuple[Array, Array]:
        """The distances and indices (q, count or fewer) of the members nearest to any points.

        With `cell`, the members are first thinned to one in each cube of that size.
        """
        chosen, tree = self._thinned(cell)
        distances, found = tree.query(points, range(1, min(count, len(chosen)) + 1))
        return distances, chosen[found]

    def nearest(self, outputs: Array, count: int, cell: float = 0) -> tuple[Array, Array]:
        """The same around some of `positions`. A member is among its own nearest."""
        return self.around(self.positions[outputs], count, cell)

    def others(self, outputs: Array, count: int) -> Array:
        """The indices (q, count or fewer) of the nearest other members to each of these members."""
        _, found = self.nearest(outputs, count + 1)
        # Among repeated positions a member need not come first in its own list.
        itself_last = np.argsort(found == outputs[:, None], axis=1, kind="stable")
        return np.take_along_axis(found, itself_last, axis=1)[:, :-1]

    @cached_property
    def spacing(self) -> float:
        """The median distance to the three nearest neighbours; zero for under five members."""
        if len(self.members) < 5:
            return 0.0
        return float(np.median(self.nearest(self.some(2000), 4)[0][:, 1:].mean(axis=1)))

    def averaging(self, worth: Array) -> sparse.csr_array:
        """Row j averages j's neighbours, by inverse squared distance and by `worth`."""
        n_outputs = len(self.positions)
        if not self.spacing:
            return sparse.csr_array((n_outputs, n_outputs))
        distances, found = self.nearest(self.members, AVERAGED_NEIGHBOURS + 1)
        softened = distances + 0.3 * distances.mean(axis=1, keepdims=True) + 1e-3 * self.spacing
        weights = worth[found] / softened**2 * (found != self.members[:, None])
        weights /= weights.sum(axis=1, keepdims=True)
        return self._sparse(weights, found, self.members, n_outputs)

    def candidates(self, outputs: Array) -> Array:
        """For each output, other members at several ranges, nearest first, padded with -1."""
        located = np.isfinite(self.positions[outputs]).all(axis=1)
        distances, found = self.nearest(outputs[located], NEAREST_CANDIDATES)
        covered = distances[:, -1:]
        for thinning, count in DISTANT_CANDIDATES:
            distances, further = self.nearest(outputs[located], count, thinning * self.spacing)
            found = np.hstack([found, np.where(distances > covered, further, -1)])
            covered = np.maximum(covered, distances[:, -1:])
        found[found == outputs[located, None]] = -1
        padded = np.full((len(outputs), found.shape[1]), -1)
        padded[located] = found
        return padded

    def smooth_field(self, outputs: Array, reach: float) -> sparse.csr_array:
        """M, with rows of unit length: M @ white noise is correlated over about `reach`."""
        located = np.flatnonzero(np.isfinite(self.positions[outputs]).all(axis=1))
        distances, found = self.nearest(outputs[located], KNOTS_EACH, reach)
        weights = np.exp(-(distances**2 - distances[:, :1] ** 2) / reach**2)
        weights /= np.linalg.norm(weights, axis=1, keepdims=True)
        return self._sparse(weights, found, located, len(outputs))

    def _thinned(self, cell: float) -> tuple[Array, cKDTree]:
        if cell not in self._trees:
            chosen = self.members
            if cell:
                points = self.positions[chosen]
                # The shift keeps a regular grid's points off the cubes' faces.
                cubes = np.floor((points - points.min(axis=0)) / cell + 0.123).astype(np.int64)
                keys = cubes @ 1_000_003 ** np.arange(cubes.shape[1])
                chosen = chosen[np.unique(keys, return_index=True)[1]]
            self._trees[cell] = chosen, cKDTree(self.positions[chosen], balanced_tree=False)
        return self._trees[cell]

    def _sparse(self, weights: Array, columns: Array, rows: Array, n_rows: int) -> sparse.csr_array:
        entries = weights.ravel(), (np.repeat(rows, columns.shape[1]), columns.ravel())
        return sparse.csr_array(entries, shape=(n_rows, len(self.positions)))

"""A small symmetric matrix at each step, for records too long to hold them all at once."""

from __future__ import annotations

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from climate_oilmm.core.arrays import Array, unpack
from climate_oilmm.core.compiling import compiled
from climate_oilmm.core.passes import Summed


class StackSums(NamedTuple):
    """A tile's part of a `Stack`: the `total`, (step, entry), or its terms by output.

    Where there are fewer outputs than entries, the terms take less room than their sums.
    """

    total: Summed | None
    weights: Array | None
    outer: Array | None

    @classmethod
    def of(cls, weights: Array, outer: Array, n_outputs: int) -> StackSums:
        """From (step, output) weights and (output, entry) packed matrices, of so many in all."""
        if n_outputs < outer.shape[1]:
            return cls(None, weights, outer.T)
        return cls(weights @ outer, None, None)

    def stack(self) -> Stack:
        if self.total is not None:
            return Stack(self.total)
        assert self.weights is not None
        assert self.outer is not None
        return Stack(self.weights, self.outer.T)


@dataclass(frozen=True)
class Stack:
    """Weighted sums of the outputs' matrices, packed: `weights` @ `outer`, or `weights` itself."""

    weights: Array
    outer: Array | None = None

    def __getitem__(self, rows: Array | slice) -> Array:
        packed = self.weights[rows] if self.outer is None else self.weights[rows] @ self.outer
        return unpack(packed, int(np.sqrt(2 * packed.shape[1])))

    def runs(self, rows: slice) -> tuple[Array, Array]:
        """The first row of each run of equal matrices, which long gaps make, and each row's run."""
        weights = self.weights[rows]
        fresh = np.append(True, np.any(weights[1:] != weights[:-1], axis=1))
        return rows.start + np.flatnonzero(fresh), np.cumsum(fresh) - 1

    def divided(self, rows: Array, by: Array) -> Stack:
        return Stack(self.weights[rows] / by[rows, None], self.outer)


def invert(matrices: Array) -> tuple[Array, Array]:
    """The inverses of positive definite matrices, which it may overwrite, and their log|.|."""
    matrices, logs = np.ascontiguousarray(matrices, float), np.zeros(len(matrices))
    _sweep(matrices, logs, np.empty(matrices.shape[1]))
    return matrices, logs


@compiled
def _sweep(matrices: Array, logs: Array, row: Array) -> None:
    """Gauss-Jordan elimination, which at these sizes takes under half of LAPACK's time."""
    size = matrices.shape[1]
    for t in range(len(matrices)):
        a = matrices[t]
        for k in range(size):
            logs[t] += np.log(a[k, k])
            inverse = 1.0 / a[k, k]
            a[k, k] = 1.0
            for j in range(size):
                row[j] = a[k, j] * inverse
            for i in range(size):
                factor = a[i, k]
                a[i, k] = 0.0
                for j in range(size):
                    a[i, j] -= factor * row[j]
            for j in range(size):
                a[k, j] = row[j]

"""A small symmetric matrix at each step, for records too long to hold them all at once."""

from __future__ import annotations

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from climate_oilmm.core.arrays import Array, diagonals, unpack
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
        if self.weights is None or self.outer is None:
            return Stack(np.asarray(self.total))
        return Stack(self.weights, self.outer.T)


@dataclass(frozen=True)
class Stack:
    """Weighted sums of the outputs' matrices, packed: `weights` @ `outer`, or `weights` itself."""

    weights: Array
    outer: Array | None = None

    def __getitem__(self, rows: Array | slice) -> Array:
        packed = self.weights[rows] if self.outer is None else self.weights[rows] @ self.outer
        return unpack(packed, int(np.sqrt(2 * packed.shape[1])))


def invert(matrices: Array) -> tuple[Array, Array]:
    """The inverses of positive definite matrices, and their log determinants."""
    root = np.linalg.cholesky(matrices).mT
    logs = 2 * np.log(diagonals(root)).sum(axis=-1)
    _invert_upper(root)
    return root @ root.mT, logs


def _invert_upper(root: Array) -> None:
    """In place and by halves, since numpy solves no stack of triangular systems."""
    half = root.shape[-1] // 2
    if half <= 7:
        # Column by column, with the stack last so that each operation runs along it.
        small = np.moveaxis(root, 0, -1).copy()
        for j in range(len(small)):
            small[j, j] = 1 / small[j, j]
            small[:j, j] = np.einsum("abt,bt->at", small[:j, :j], small[:j, j]) * -small[j, j]
        root[:] = np.moveaxis(small, -1, 0)
        return
    first = root[:, :half, :half]
    second = root[:, half:, half:]
    _invert_upper(first)
    _invert_upper(second)
    root[:, :half, half:] = -first @ root[:, :half, half:] @ second

"""Linear recursions in time, solved by LAPACK and array operations with no loop over the steps."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.linalg.lapack import dtbtrs

from climate_oilmm.core.arrays import Array

# LAPACK takes one value at a time, so it is the quicker way only for few columns or few values.
BANDED_COLUMNS = 3
BANDED_VALUES = 16_000
# Otherwise this many steps at a time are one matrix product.
BLOCK_STEPS = 8


def as_band(diagonal: Array, below: Array) -> Array:
    """LAPACK's lower band of the matrix with these blocks, (n, s, s) and (n - 1, s, s)."""
    n, size, _ = diagonal.shape
    band = np.zeros((n, size, 2 * size))
    for column in range(size):
        band[:, column, : size - column] = diagonal[:, column:, column]
        band[:-1, column, size - column : 2 * size - column] = below[:, :, column]
    return band.reshape(n * size, -1).T


def product(left: Array, right: Array) -> Array:
    """left @ right, which numpy is slow at where the inner size is one."""
    return left * right if left.shape[-1] == 1 else left @ right


@dataclass(frozen=True)
class Recursion:
    """x[t + 1] = links[t] @ x[t] + u[t + 1], from x[0] = u[0]. `links` is (n - 1, s, s).

    u and x are (n, s, column). The last steps of blocks follow a shorter recursion of their own,
    and given those the blocks are independent.
    """

    links: Array

    def forward(self, u: Array) -> Array:
        if _suits_lapack(u):
            return self._solved(u, "N")
        within, entering, of_ends = self._blocks
        size = u.shape[1]
        blocks = _in_blocks(u)
        blocks[1:, :size] += entering @ of_ends.forward(within[:, -size:] @ blocks)[:-1]
        return (within @ blocks).reshape(-1, *u.shape[1:])[: len(u)]

    def backward(self, u: Array) -> Array:
        """The transpose: x[t] = links[t]' @ x[t + 1] + u[t]."""
        if _suits_lapack(u):
            return self._solved(u, "T")
        within, entering, of_ends = self._blocks
        size = u.shape[1]
        blocks = _in_blocks(u)
        pulled = np.zeros_like(blocks[:, :size])
        pulled[:-1] = entering.mT @ (within[1:, :, :size].mT @ blocks[1:])
        blocks[:, -size:] += of_ends.backward(pulled)
        return (within.mT @ blocks).reshape(-1, *u.shape[1:])[: len(u)]

    @cached_property
    def _blocks(self) -> tuple[Array, Array, Recursion]:
        """The matrix that solves each block alone, the links into the blocks, and between ends."""
        size = self.links.shape[1]
        links = _in_blocks(np.concatenate([self.links[:1], self.links]))
        links = links.reshape(-1, BLOCK_STEPS, size, size)
        within = np.tile(np.eye(BLOCK_STEPS * size), (len(links), 1, 1))
        by_step = within.reshape(len(links), BLOCK_STEPS, size, -1)
        for step in range(1, BLOCK_STEPS):
            by_step[:, step] += product(links[:, step], by_step[:, step - 1])
        entering = links[1:, 0]
        return within, entering, Recursion(within[1:, -size:, :size] @ entering)

    @cached_property
    def _band(self) -> Array:
        return as_band(np.zeros((len(self.links) + 1, *self.links.shape[1:])), -self.links)

    def _solved(self, u: Array, transposed: str) -> Array:
        flat = u.reshape(self._band.shape[1], u.shape[2])
        return dtbtrs(self._band, flat, "L", transposed, "U")[0].reshape(u.shape) if u.size else u


def _suits_lapack(u: Array) -> bool:
    return u.shape[2] <= BANDED_COLUMNS or u.size <= BANDED_VALUES or len(u) <= BLOCK_STEPS


def _in_blocks(values: Array) -> Array:
    """A copy of (n, s, column), padded with zeros, as (block, step x s, column)."""
    n, size, width = values.shape
    padded = np.concatenate([values, np.zeros((-n % BLOCK_STEPS, size, width))])
    return padded.reshape(-1, BLOCK_STEPS * size, width)

"""Linear recursions in time, solved by LAPACK and array operations with no loop over the steps."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.linalg.lapack import dtbtrs

from climate_oilmm.core.arrays import Array

# LAPACK takes one column at a time, so it is the quicker way only up to this many values.
BANDED_VALUES = 4096


def as_band(diagonal: Array, below: Array) -> Array:
    """LAPACK's lower band of the matrix with these blocks, (n, s, s) and (n - 1, s, s)."""
    n, size, _ = diagonal.shape
    # Each step's columns from the diagonal block down, with padding to shear them into a band.
    columns = np.zeros((n, 3 * size, size))
    columns[:, :size] = diagonal
    columns[:-1, size : 2 * size] = below
    band = np.stack([columns[:, j : j + 2 * size, j] for j in range(size)], axis=1)
    return band.reshape(n * size, -1).T


def product(left: Array, right: Array) -> Array:
    """left @ right, which numpy is slow at where the inner size is one."""
    return left * right if left.shape[-1] == 1 else left @ right


@dataclass(frozen=True)
class Recursion:
    """x[t + 1] = links[t] @ x[t] + u[t + 1], from x[0] = u[0]. `links` is (n - 1, s, s).

    Both methods overwrite u, (n, s, column), with the result. They use cyclic reduction: the even
    steps follow a recursion of half the length, and the odd steps follow from those.
    """

    links: Array

    def forward(self, u: Array) -> Array:
        if u.size <= BANDED_VALUES or len(u) < 3:
            return self._solved(u, "N")
        u[2::2] += product(self.links[1::2], u[1:-1:2])
        self._halved.forward(u[::2])
        u[1::2] += product(self.links[::2], u[:-1:2])
        return u

    def backward(self, u: Array) -> Array:
        """The transpose: x[t] = links[t]' @ x[t + 1] + u[t]."""
        if u.size <= BANDED_VALUES or len(u) < 3:
            return self._solved(u, "T")
        u[:-1:2] += product(self.links[::2].mT, u[1::2])
        self._halved.backward(u[::2])
        u[1:-1:2] += product(self.links[1::2].mT, u[2::2])
        return u

    @cached_property
    def _halved(self) -> Recursion:
        return Recursion(product(self.links[1::2], self.links[:-1:2]))

    @cached_property
    def _band(self) -> Array:
        return as_band(np.zeros((len(self.links) + 1, *self.links.shape[1:])), -self.links)

    def _solved(self, u: Array, transposed: str) -> Array:
        if u.size:
            flat = u.reshape(-1, u.shape[-1])
            u[:] = dtbtrs(self._band, flat, "L", transposed, "U")[0].reshape(u.shape)
        return u

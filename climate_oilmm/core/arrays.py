"""Array types, and linear algebra on stacks of small matrices."""

import functools
import math
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray
from scipy.linalg import solve_triangular

Array: TypeAlias = NDArray[Any]
Seed: TypeAlias = int | np.random.Generator | None

LOG_2PI = float(np.log(2 * np.pi))
# A time halfway between two steps belongs to neither.
HALF_STEP = 0.499


def times_vector(matrices: Array, vectors: Array) -> Array:
    return (matrices @ vectors[..., None])[..., 0]


def diagonals(matrices: Array) -> Array:
    return np.einsum("...ii->...i", matrices)


def symmetric_root(matrices: Array) -> Array:
    """The square root that is continuous in its argument, even where that is singular."""
    values, vectors = np.linalg.eigh(matrices)
    return (vectors * np.sqrt(values.clip(0))[..., None, :]) @ vectors.mT


@functools.cache
def _triangle(size: int) -> tuple[Array, Array, Array]:
    """The rows and columns of an upper triangle, and each entry's position among them."""
    rows, columns = np.triu_indices(size)
    position = np.empty((size, size), int)
    position[rows, columns] = position[columns, rows] = np.arange(len(rows))
    return rows, columns, position


def pack(matrices: Array) -> Array:
    """The upper triangles of symmetric matrices, which halve the cost of summing them."""
    *stacked, size = matrices.shape[:-1]
    rows, columns, _ = _triangle(size)
    return matrices.reshape(*stacked, size * size).take(rows * size + columns, axis=-1)


def packed_outer(vectors: Array) -> Array:
    rows, columns, _ = _triangle(vectors.shape[-1])
    vectors = np.ascontiguousarray(vectors)
    return vectors.take(rows, axis=-1) * vectors.take(columns, axis=-1)


def packed_quadratic(vectors: Array) -> Array:
    """For each vector v, what gives v' M v as a dot product with pack(M)."""
    # Each entry off the diagonal stands for two.
    return packed_outer(vectors) * pack(2 - np.eye(vectors.shape[-1]))


def unpack(packed: Array, size: int) -> Array:
    return np.take(packed, _triangle(size)[2], axis=-1)


def balanced_normals(rng: np.random.Generator, count: int, *shape: int, exact: int = 300) -> Array:
    """Normal draws, (count, *shape), whose mean is zero and whose variance is one.

    Up to `exact` of the first are uncorrelated too, where there are enough draws, so that linear
    functions of those have no Monte Carlo error in their first two moments.
    """
    half = rng.standard_normal(((count + 1) // 2, math.prod(shape)))
    if len(half) >= 16:
        half *= np.sqrt(len(half) / np.einsum("si,si->i", half, half))
    if (first := half[:, : min(len(half) * 3 // 5, exact)]).size:
        root = np.linalg.cholesky(first.T @ first / len(half))
        first[:] = solve_triangular(root, first.T, lower=True, check_finite=False).T
    return np.concatenate([half, -half])[:count].reshape(count, *shape)


def rows_at(times: Array, wanted: Array, tolerance: float = HALF_STEP) -> Array:
    """The row of sorted `times` nearest to each of `wanted`, or -1 if none is close enough."""
    rows = np.searchsorted((times[1:] + times[:-1]) / 2, wanted)
    return np.where(np.abs(times[rows] - wanted) <= tolerance, rows, -1)


def evenly_spaced(n: int, most: int) -> Array:
    """Up to `most` of `n` positions, from the first to the last."""
    return np.linspace(0, n - 1, min(most, n)).astype(int)

"""The leading EOFs of complete data, found on the side of time, so no p x p matrix is formed."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np
from scipy.linalg import eigh

from climate_oilmm.core.arrays import Array
from climate_oilmm.core.memory import HELD_VALUES
from climate_oilmm.core.passes import Matrix, Summed

# Past this many steps the n x n Gram matrix costs more than a few randomised passes.
GRAM_STEPS = 1200
# With these, the randomised EOFs are within about 1e-4 of the exact ones.
POWER_PASSES = 4
OVERSAMPLING = 24
# Relative to the largest eigenvalue, those below this are rounding error.
RANK_TOLERANCE = 1e-11


@dataclass(frozen=True)
class Spectrum:
    """Anomalies are close to `scores` @ patterns, and patterns = `analysis`' @ anomalies."""

    scores: Array
    analysis: Array
    rank: int

    def leading(self, count: int) -> Spectrum:
        return Spectrum(self.scores[:, :count], self.analysis[:, :count], self.rank)

    def split(self, anomalies: Array) -> tuple[Array, Array]:
        """The (factor, output) patterns of some outputs' anomalies, and what the patterns leave."""
        patterns = self.analysis.T @ anomalies
        explained = self.scores @ patterns
        return patterns, np.subtract(anomalies, explained, out=explained)


def gram_dtype(matrix: Matrix) -> type:
    """For large float32 data, float32 halves the time, and the tiles' errors average out."""
    return np.float32 if matrix.values.dtype == np.float32 and matrix.size > HELD_VALUES else float


def gram_of(anomalies: Array, weights: Array, dtype: type) -> Array:
    """A W A', (n, n), for one tile's anomalies A, which it overwrites, multiplied in `dtype`."""
    anomalies *= np.sqrt(weights)
    # In some units the squares would be out of float32's range.
    size = np.linalg.norm(anomalies) or 1.0
    scaled = np.multiply(anomalies, 1 / size, out=np.empty(anomalies.shape, dtype))
    return np.multiply(scaled @ scaled.T, size**2, dtype=float)


def spectrum_of_gram(gram: Array) -> Spectrum:
    values, vectors = eigh(gram, driver="evd")
    return _spectrum(values[::-1], vectors[:, ::-1], vectors[:, ::-1] * values[::-1], None)


def randomised_spectrum(
    multiply: Callable[[Array], Array], n: int, width: int, passes: int, most: int
) -> Spectrum:
    """Subspace iteration (Halko, Martinsson and Tropp). `multiply` applies the Gram matrix."""
    image = np.random.default_rng(0).standard_normal((n, width))
    for _ in range(passes if most > width else 2):
        basis = np.linalg.qr(image)[0]
        image = multiply(basis)
    values, rotation = np.linalg.eigh(basis.T @ image)
    rotation = rotation[:, ::-1]
    return _spectrum(values[::-1], basis @ rotation, image @ rotation, most)


def find_spectrum(
    matrix: Matrix, design: Array, weights: Array, active: Array, count: int
) -> Spectrum:
    """The EOFs of the anomalies from an orthonormal `design`: at least the leading `count`."""
    n = matrix.shape[0]
    dtype = gram_dtype(matrix)

    def gram_tile(basis: Array | None, y: Array, columns: slice) -> Gram:
        y[:, ~active[columns]] = 0.0
        y -= design @ (design.T @ y)
        if basis is None:
            return Gram(gram_of(y, weights[columns], dtype))
        return Gram(y @ (weights[columns, None] * (y.T @ basis)))

    def multiply(basis: Array | None) -> Array:
        return matrix.map(partial(gram_tile, basis)).image

    if n <= GRAM_STEPS:
        return spectrum_of_gram(multiply(None))
    most = min(n - design.shape[1], int(active.sum()))
    return randomised_spectrum(multiply, n, min(n, count + OVERSAMPLING), POWER_PASSES, most)


class Gram(NamedTuple):
    """The anomalies' Gram matrix, or that times a basis, and the matrix's trace if it is wanted."""

    image: Summed
    trace: Summed | float = 0.0


def _spectrum(values: Array, vectors: Array, images: Array, most: int | None) -> Spectrum:
    # Rounding scatters the zero eigenvalues about as far above zero as below it.
    found = int(np.sum(values > max(RANK_TOLERANCE * values[0], -4 * values[-1], 0)))
    scale = signs_in_time(vectors[:, :found]) / np.sqrt(values[:found])
    rank = most if most is not None and found == len(values) else found
    return Spectrum(images[:, :found] * scale, vectors[:, :found] * scale, rank)


def signs_in_time(series: Array) -> Array:
    """Signs that make each series positively skewed: a rule that no order of outputs affects."""
    return np.where((series**3).sum(axis=0) < 0, -1.0, 1.0)

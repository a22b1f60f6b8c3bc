"""The leading EOFs of complete data, found on the side of time, so no p x p matrix is formed."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from scipy.linalg import eigh

from climate_oilmm.core.arrays import Array
from climate_oilmm.core.passes import Arrays, Matrix

# Past this many steps the n x n Gram matrix costs more than a few randomised passes.
GRAM_STEPS = 1200
POWER_PASSES = 4
OVERSAMPLING = 24
RANK_TOLERANCE = 1e-11

Describer = Callable[[Array, Array], Arrays]


@dataclass(frozen=True)
class Spectrum:
    """Anomalies are close to `scores` @ patterns, and patterns = `analysis`' @ anomalies."""

    scores: Array
    analysis: Array
    rank: int

    def leading(self, count: int) -> Spectrum:
        return Spectrum(self.scores[:, :count], self.analysis[:, :count], self.rank)


def anomalies_of(y: Array, design: Array, active: Array) -> Array:
    """What least squares on `design`, which has orthonormal columns, leaves. Overwrites y."""
    y[:, ~active] = 0.0
    y -= design @ (design.T @ y)
    return y


def gram_tile(design: Array, y: Array, given: Arrays) -> tuple[Arrays, Arrays]:
    weighted = anomalies_of(y, design, given["active"])
    weighted *= np.sqrt(given["weights"])
    return {"gram": weighted @ weighted.T}, {}


def spectrum_of_gram(gram: Array) -> Spectrum:
    values, vectors = eigh(gram, driver="evd")
    return _spectrum(values[::-1], vectors[:, ::-1], vectors[:, ::-1] * values[::-1], None)


def randomised_spectrum(
    multiply: Callable[[Array], Array], n: int, count: int, passes: int, most: int
) -> Spectrum:
    """Subspace iteration (Halko, Martinsson and Tropp). `multiply` applies the Gram matrix."""
    width = min(n, count + OVERSAMPLING)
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
    n = matrix.shape[0]
    if n <= GRAM_STEPS:
        gram = matrix.sweep(partial(gram_tile, design), weights=weights, active=active)["gram"]
        return spectrum_of_gram(gram)

    def multiply(basis: Array) -> Array:
        tile = partial(_power_tile, design, basis)
        return matrix.sweep(tile, weights=weights, active=active)["image"]

    most = min(n - design.shape[1], int(active.sum()))
    return randomised_spectrum(multiply, n, count, POWER_PASSES, most)


def _power_tile(design: Array, basis: Array, y: Array, given: Arrays) -> tuple[Arrays, Arrays]:
    anomalies = anomalies_of(y, design, given["active"])
    return {"image": anomalies @ (given["weights"][:, None] * (anomalies.T @ basis))}, {}


def _spectrum(values: Array, vectors: Array, images: Array, most: int | None) -> Spectrum:
    found = int(np.sum(values > RANK_TOLERANCE * max(values[0], 0)))
    scale = signs_in_time(vectors[:, :found]) / np.sqrt(values[:found])
    rank = most if most is not None and found == len(values) else found
    return Spectrum(images[:, :found] * scale, vectors[:, :found] * scale, rank)


def signs_in_time(series: Array) -> Array:
    """Signs that make each series positively skewed: a rule that no order of outputs affects."""
    return np.where((series**3).sum(axis=0) < 0, -1.0, 1.0)


def regress(
    matrix: Matrix, design: Array, spectrum: Spectrum, active: Array,
    keep: Describer | None = None, describe: Describer | None = None,
) -> Arrays:  # fmt: skip
    """Each output's `coefficients` and `patterns`, and the `mean_square` of what they leave.

    `keep` takes a tile's values, as they came and with no gaps, and `describe` its anomalies and
    remainder. Both give more results for each output.
    """
    solver = np.linalg.pinv(design) if design.size else design.T
    tile = partial(_regression_tile, design, solver, spectrum, keep, describe)
    return matrix.sweep(tile, active=active)


def _regression_tile(
    design: Array,
    solver: Array,
    spectrum: Spectrum,
    keep: Any,
    describe: Any,
    y: Array,
    given: Arrays,
) -> tuple[Arrays, Arrays]:
    columns = keep(y, y) if keep else {}
    y[:, ~given["active"]] = 0.0
    columns["coefficients"] = solver @ y
    y -= design @ columns["coefficients"]
    columns["patterns"] = spectrum.analysis.T @ y
    remainder = y - spectrum.scores @ columns["patterns"]
    columns["mean_square"] = np.einsum("tj,tj->j", remainder, remainder) / len(y)
    return {}, columns | (describe(y, remainder) if describe else {})

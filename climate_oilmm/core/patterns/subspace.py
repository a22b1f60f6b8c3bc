"""The m patterns of highest likelihood for data with gaps, given the shape of the noise.

This is EM for probabilistic PCA (Tipping and Bishop), with parameter expansion. `fit_factors`
starts it; that shrinks or drops weak factors, whereas `MultiOutput` owes its latent all m.
"""

from functools import partial

import numpy as np

from climate_oilmm.core.arrays import Array, diagonals, pack, unpack
from climate_oilmm.core.likelihood.noise import Noise
from climate_oilmm.core.passes import Arrays, Matrix
from climate_oilmm.core.patterns.eofs import signs_in_time

MIN_ROUNDS = 3
MAX_ROUNDS = 100
# A large field gets fewer rounds, so that rounds times values stays near this.
WORK = 10_000_000
SETTLED_NATS = 0.01
# As a share of the outputs' variance.
LEAST_NOISE = 1e-9


def likeliest_subspace(
    matrix: Matrix, start: Array, m: int, shape: Noise, level: float
) -> tuple[Array, Array, float]:
    """Patterns (m, p) for factors of unit variance, the factors' means (n, m), and s2.

    `start` holds up to m such patterns, and `level` is the s2 that goes with them. The noise is
    s2 times `shape`, which is diagonal.
    """
    weights = shape.active / shape.covariance
    identity = np.eye(m)
    fresh = np.random.default_rng(0).standard_normal((m - len(start), len(weights)))
    patterns = np.vstack([start, fresh * np.sqrt(level * shape.variances / shape.active.sum())])
    floor = LEAST_NOISE * np.sum(start**2 @ weights) / shape.active.sum()
    rounds = int(np.clip(WORK // matrix.size, MIN_ROUNDS, MAX_ROUNDS))
    before = -np.inf
    for done in range(rounds + 1):
        noise = Noise(level * shape.covariance, shape.active)
        information = noise.information(matrix, patterns.T)
        mean, covariance = information.posterior(identity)
        now = information.solved(identity).log_likelihood
        if done == rounds or abs(now - before) < SETTLED_NATS:
            break
        second = covariance + mean[:, :, None] * mean[:, None, :]
        white = np.linalg.inv(np.linalg.cholesky(second.mean(axis=0)))
        tile = partial(_regression_tile, mean @ white.T, pack(white @ second @ white.T))
        found = matrix.sweep(tile, noise=noise.covariance, active=shape.active)
        patterns = found["patterns"]
        before = now
        level = float(max(found["squares"] @ weights / found["count"], floor))
    return patterns, mean, level


def on_principal_axes(patterns: Array, factors: Array, weights: Array) -> tuple[Array, Array]:
    """Patterns that are orthonormal under `weights`, and the variance along each, largest first."""
    axes, sizes, _ = np.linalg.svd(patterns * np.sqrt(weights), full_matrices=False)
    axes *= signs_in_time(factors @ axes)
    return (axes / sizes).T @ patterns, sizes**2


def _regression_tile(mean: Array, second: Array, y: Array, given: Arrays) -> tuple[Arrays, Arrays]:
    seen = ~np.isnan(y) & given["active"]
    y = np.where(seen, y, 0.0)
    grams = unpack(seen.T @ second, mean.shape[1])
    products = y.T @ mean
    total = np.einsum("tj,tj->j", y, y)
    # An output's mean square is the prior variance of its loadings, which steadies a short record.
    ridge = given["noise"] / (given["noise"] + total / seen.sum(axis=0).clip(1))
    diagonals(grams)[:] += ridge[:, None]
    loadings = np.linalg.solve(grams, products[..., None])[..., 0]
    squares = total - np.sum(loadings * (products + ridge[:, None] * loadings), axis=1)
    return {"count": seen.sum()}, {"patterns": loadings.T, "squares": squares}

"""EM's priors for each output's coefficients and noise, from the other outputs.

An output's prior is centred on its neighbours, which is how a short record borrows from them:
`neighbours` is the sparse (p, p) matrix that averages them.
"""

from __future__ import annotations

import numpy as np
from scipy.sparse import csr_array

from climate_oilmm.core.arrays import Array, pack, unpack
from climate_oilmm.core.patterns.factor_model import Estimate, Problem
from climate_oilmm.core.threads import stretches

# The noise of an output that the factors explain fully, as a share of its variance.
LEAST_NOISE = 1e-9
# No output's share of noise is below this times the usual one, or it would claim a factor.
NOISE_FLOOR = 0.02
# An output's share of noise is drawn toward the usual one, as if by this many values.
NOISE_PRIOR_VALUES = 6
# An output that saw the whole cycle has a coverage of a half. Below this it lacks a season.
LEAST_COVERAGE = 0.01


def pooled_noise(squares: Array, variance: Array, problem: Problem) -> Array:
    """Each output's noise, with a floor, and drawn toward the usual share of the variance."""
    active = problem.active
    count = problem.count.clip(1)
    shape = problem.noise_shape
    if shape is not None:
        level = np.sum((squares / shape)[active]) / count[active].sum()
        return shape * max(level, LEAST_NOISE * np.mean((variance / shape)[active]))
    share = (squares / count / variance).clip(LEAST_NOISE)
    usual = np.exp(np.average(np.log(share), weights=count * problem.duplicate_weights))
    own = count / (count + NOISE_PRIOR_VALUES) * active
    return variance * np.maximum(share**own * usual ** (1 - own), NOISE_FLOOR * usual)


def anomaly_variance(squares: Array, neighbours: csr_array, problem: Problem) -> Array:
    """From each output's sum of squares. A short record adds three values like its neighbours'."""
    degrees = (problem.count - max(problem.design.shape[1], 1)).clip(0)
    own = squares / degrees.clip(1)
    usual = np.median(own[problem.active & (own > 0)])
    near = neighbours @ (own * degrees) / (neighbours @ degrees).clip(1e-12)
    borrowed = np.where(near > 0, near, usual) * (degrees < 50)
    variance = (degrees * own + 3 * borrowed) / (degrees + 3)
    return np.where(variance > 0, variance, usual)


def usual_size(coefficients: Array, variance: Array, active: Array) -> Array:
    """Each coefficient's mean square, as a share of its output's variance, kept off zero."""
    return np.mean(coefficients[:, active] ** 2 / variance[active], axis=1) + 0.1


def prior_centres(estimate: Estimate, neighbours: csr_array, problem: Problem) -> Array:
    """Each coefficient regressed on its neighbours' average; the constant follows them fully."""
    own = estimate.coefficients
    harmonics = problem.harmonics
    near = (neighbours @ own.T).T
    if estimate.coverage is not None:
        # The cycle comes from the neighbours that saw all of it, or else from all outputs that did.
        far_weight = 1e-3
        weights = estimate.coverage * problem.duplicate_weights + 1e-12
        spread = np.sqrt(estimate.variance)
        far = np.mean(own[harmonics] * weights / spread, axis=1, keepdims=True) * spread
        total = (neighbours @ (own[harmonics] * weights).T).T + far_weight * far
        near[harmonics] = total / (neighbours @ weights + far_weight * weights.mean())
    weighted = near * problem.duplicate_weights
    slope = np.einsum("kj,kj->k", weighted, own) / (np.einsum("kj,kj->k", weighted, near) + 1e-300)
    if problem.design.shape[1]:
        near[0] = np.where(neighbours.sum(axis=1) > 0, near[0], own[0])
        slope[0] = 1.0
    near *= slope.clip(0, 1)[:, None]
    return near


def add_error_of_centres(estimate: Estimate, neighbours: csr_array, problem: Problem) -> None:
    """A prior's centre is itself uncertain where none of the neighbours saw the whole cycle."""
    q = problem.design.shape[1]
    harmonics = problem.harmonics
    if harmonics.stop == 1 or estimate.coverage is None:
        return
    error = estimate.errors.climatology
    usual = usual_size(estimate.coefficients[harmonics], estimate.variance, problem.active)
    precision = neighbours @ (problem.count * estimate.coverage) / estimate.noise
    precision = precision + 1 / np.outer(usual, estimate.variance)
    centre_variance = ((neighbours.sum(axis=1) > 0) / precision).T
    # A region's cycle may have a shape of its own, with a second harmonic an eighth of its first.
    order = 1 + np.arange(len(usual)) // 2
    first = np.sum(estimate.coefficients[harmonics][:2] ** 2, axis=0)
    lacking = neighbours @ (estimate.coverage < LEAST_COVERAGE)
    centre_variance += np.outer(lacking**2 * first, order**-6.0)
    for at in stretches(len(centre_variance), q * q):
        prior = np.outer(estimate.variance[at], estimate.prior_variance[harmonics])
        by_centre = unpack(error[:, at].T, q)[:, :, harmonics] / prior[:, None]
        error[:, at] += pack(by_centre * centre_variance[at, None] @ by_centre.mT).T


def no_neighbours(problem: Problem) -> csr_array:
    return csr_array((len(problem.count), len(problem.count)))


def orthogonal_harmonics(problem: Problem) -> Array:
    """(q, q): mixes the terms so that the harmonics are orthogonal over the steps with data.

    Over one season they are nearly collinear, and a prior for each by itself would mean nothing.
    """
    design = problem.design[problem.has_data]
    harmonics = problem.harmonics
    mix = np.eye(design.shape[1])
    if harmonics.stop > 1:
        cycle = slice(harmonics.stop)
        root = np.linalg.qr(design[:, cycle]).R
        inverse = np.linalg.inv(root / np.sign(np.diag(root))[:, None])
        mix[cycle, harmonics] = inverse[:, harmonics] * np.sqrt(len(design) / 2)
    return mix

"""One layer's log likelihood and its gradients, by the dense or the linear solver.

With W = K^-1 - a a' and a = K^-1 target, the derivative by K is -W / 2. Each solver contracts
it with the derivatives of K in its own way.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy.linalg import solve_triangular

from climate_oilmm.core.arrays import LOG_2PI, Array
from climate_oilmm.core.gpar.chain import Layer, Steps
from climate_oilmm.core.gpar.features import Features, similarity, similarity_gradient
from climate_oilmm.core.gpar.solvers.dense import factorise, inverse_from_factor, inverse_triangle
from climate_oilmm.core.gpar.solvers.state_space import StateSpaceProcess
from climate_oilmm.core.kernels import Matern


class Score(NamedTuple):
    """The derivative by the table is worked out on request, as only a moving basis needs it."""

    value: float
    by_theta: Array
    by_target: Array
    by_table: Callable[[], Array]


def dense_score(
    layer: Layer, theta: Array, steps: Steps, target: Array, table: Array, noise: Array
) -> Score:
    in_time, by_time = layer.kernel.evaluate(theta[layer.time], *steps.pairs)
    t = steps.x[:, 0]
    amplitudes = layer.linear_amplitudes(theta, t)
    linear = table[:, layer.linear_columns] * amplitudes
    K = in_time + linear @ linear.T
    if len(layer.nonlinear_columns):
        reach = np.exp(theta[layer.nonlinear][1:])
        scaled = table[:, layer.nonlinear_columns] / reach
        nonlinear = np.exp(theta[layer.nonlinear][0]) * similarity(scaled, scaled)
        K += nonlinear
    K[np.diag_indices_from(K)] += noise + layer.noise(theta, t)
    factor = factorise(K, layer.mode)
    white = solve_triangular(factor, target, lower=True, check_finite=False)
    a = solve_triangular(factor, white, lower=True, trans="T", check_finite=False)
    value = -np.log(np.diag(factor)).sum() - (white @ white + len(target) * LOG_2PI) / 2

    by_K = (np.outer(a, a) - inverse_from_factor(factor)) / 2
    by_theta = np.zeros_like(theta)
    layer.pull_back_noise(theta, t, np.diag(by_K), by_theta)
    by_theta[layer.time] = [np.vdot(by_K, slope) for slope in by_time]
    pulled = by_K @ linear
    np.add.at(by_theta[layer.linear], layer.linear_groups, (pulled * linear).sum(axis=0))
    by_table = (2 * pulled * amplitudes) @ layer.to_table
    if len(layer.nonlinear_columns):
        weighted = by_K * nonlinear
        by_scaled = 2 * similarity_gradient(weighted, scaled, scaled)
        by_theta[layer.nonlinear] = [weighted.sum(), *-(by_scaled * scaled).sum(axis=0)]
        by_table[:, layer.nonlinear_columns] += by_scaled / reach
    return Score(float(value), by_theta, -a, lambda: by_table)


def linear_score(
    layer: Layer, theta: Array, steps: Steps, target: Array, table: Array, noise: Array
) -> Score:
    """K is a state-space part plus features, which the Woodbury identity takes care of."""
    features = Features(layer, theta)
    t = steps.x[:, 0]
    blocks, missed, near = features.evaluate(t, table)
    process = StateSpaceProcess(
        layer.matern_terms(theta), steps.gaps, noise + missed + layer.noise(theta, t)
    )
    white = process.whiten(np.hstack([target[:, None], *blocks]))
    gram = white.T @ white
    factor = factorise(gram[1:, 1:] + np.eye(len(gram) - 1), layer.mode)
    inverse = inverse_triangle(factor)
    explained = inverse @ gram[1:, 0]
    weights = inverse.T @ explained
    misfit = gram[0, 0] - explained @ explained
    log_determinant = process.log_determinant + 2 * np.log(np.diag(factor)).sum()
    value = -(log_determinant + misfit + len(target) * LOG_2PI) / 2

    # K^-1 - a a' is the state-space inverse less the outer products of these columns, solved.
    mix = np.zeros_like(gram)
    mix[0, 0] = 1.0
    mix[1:, 0] = -weights
    mix[1:, 1:] = inverse.T
    solved, by_noise, by_terms = process.gradients(white @ mix)
    by_sizes = (np.einsum("ab,ab->a", mix[1:], mix[1:]) - 1) / 2
    by_theta, by_table = features.pull_back(
        t, table, blocks, near, by_sizes, lambda at: solved @ -mix[1:][at].T, by_noise
    )
    layer.pull_back_noise(theta, t, by_noise, by_theta)
    places = [at for term, at in layer.terms if isinstance(term, Matern)]
    for at, by_term in zip(places, by_terms, strict=True):
        by_theta[at] = by_term
    return Score(float(value), by_theta, -solved[:, 0], by_table)


def dense_log_densities(
    layer: Layer, theta: Array, steps: Steps, targets: Array, tables: Array
) -> Array:
    """The exact log likelihood, up to a constant, of each of a stack of targets and tables."""
    linear = tables[..., layer.linear_columns] * layer.linear_amplitudes(theta, steps.x[:, 0])
    K = linear @ linear.mT
    K += layer.kernel.evaluate(theta[layer.time], *steps.pairs)[0]
    K += np.diag(layer.noise(theta, steps.x[:, 0]) + steps.orphaned)
    if len(layer.nonlinear_columns):
        scaled = tables[..., layer.nonlinear_columns] / np.exp(theta[layer.nonlinear][1:])
        K += np.exp(theta[layer.nonlinear][0]) * similarity(scaled, scaled)
    factor = np.linalg.cholesky(K)
    white = np.empty_like(targets)
    for t in range(targets.shape[1]):
        known = np.einsum("si,si->s", factor[:, t, :t], white[:, :t])
        white[:, t] = (targets[:, t] - known) / factor[:, t, t]
    return -np.log(np.einsum("sii->si", factor)).sum(axis=1) - (white**2).sum(axis=1) / 2

"""One layer of a GPAR given its parents: its features, its likelihood and its posterior.

    mode(t) = g(t) + features(t, parents) . w + noise,    w ~ N(0, I)

With W = K^-1 - a a' and a = K^-1 target, the derivative of the log likelihood by K is -W / 2.
Each solver contracts it with the derivatives of K in its own way. `by_x` is a derivative by x.
"""

import functools
from collections.abc import Callable
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from scipy.linalg import solve_triangular
from scipy.linalg.lapack import dtrtri
from scipy.special import ndtri

from climate_oilmm.core.arrays import LOG_2PI, Array
from climate_oilmm.core.gpar.chain import Layer, Steps
from climate_oilmm.core.gpar.dense import (
    DenseProcess,
    factorise,
    inverse_from_factor,
    inverse_triangle,
)
from climate_oilmm.core.gpar.state_space import StateSpaceProcess
from climate_oilmm.core.kernels import Matern

# The linear solver's cost is quadratic in the number of inducing points.
MAX_INDUCING = 32
# With long length scales, the inducing points' kernel matrix is nearly singular.
INDUCING_JITTER = 1e-6
# The dense solver's inducing points are the training parents, thinned to at most this many.
MAX_DENSE_POINTS = 400


@functools.cache
def inducing_points(dimensions: int) -> Array:
    """Points spread evenly over a standard normal. Saved models rely on this exact sequence."""
    count = min(MAX_INDUCING, 4 + 10 * dimensions)
    if dimensions == 1:
        return np.linspace(-3, 3, count)[:, None]
    ratio = 2.0
    for _ in range(50):
        ratio = (1 + ratio) ** (1 / (dimensions + 1))
    strides = ratio ** -np.arange(1.0, dimensions + 1)
    uniform = (0.5 + np.outer(np.arange(1, count + 1), strides)) % 1
    ranks = uniform.argsort(axis=0).argsort(axis=0)
    return 1.25 * ndtri((ranks + 0.5) / count)


def rbf(a: Array, b: Array) -> Array:
    """exp(-|a - b|^2 / 2) between rows."""
    exponent = a @ b.mT
    exponent -= np.einsum("...i,...i->...", a, a)[..., :, None] / 2
    exponent -= np.einsum("...i,...i->...", b, b)[..., None, :] / 2
    return np.exp(exponent, out=exponent)


def rbf_gradient(weighted: Array, a: Array, b: Array) -> Array:
    """The derivative by `a` of sum(G * rbf(a, b)), given G * rbf(a, b)."""
    return weighted @ b - weighted.sum(axis=1)[:, None] * a


class Features:
    """The nonlinear kernel is projected on inducing points; the residual is added as noise.

    This is the fully independent training conditional of Snelson and Ghahramani. With the
    training parents as `points`, and so in the dense solver, there is no residual.
    """

    def __init__(self, layer: Layer, theta: Array, points: Array | None = None) -> None:
        self.layer = layer
        self.theta = theta
        self.time_terms = [
            (term, at)
            for term, at in layer.terms
            if points is None and not isinstance(term, Matern)
        ]
        self.variance = 0.0
        if len(layer.nonlinear_columns):
            self.variance = np.exp(theta[layer.nonlinear][0])
            self.length_scales = np.exp(theta[layer.nonlinear][1:])
            if points is None:
                points = inducing_points(len(self.length_scales))
            self.points = points / self.length_scales
            self.K_uu = rbf(self.points, self.points)
            factor = np.linalg.cholesky(self.K_uu + INDUCING_JITTER * np.eye(len(self.points)))
            self.inverse_factor = dtrtri(factor, lower=True)[0]

    def _scaled(self, table: Array) -> Array:
        return table.take(self.layer.nonlinear_columns, axis=1) / self.length_scales

    def evaluate(self, t: Array, table: Array) -> tuple[list[Array], Array, Array]:
        """Blocks [linear, nonlinear, time...], the residual variance, and K_fu."""
        linear = table.take(self.layer.linear_columns, axis=1)
        linear *= self.layer.linear_amplitudes(self.theta, t)
        blocks, residual, K_fu = self.without_linear(t, table)
        return [linear, *blocks], residual, K_fu

    def without_linear(self, t: Array, table: Array) -> tuple[list[Array], Array, Array]:
        """The same, without the linear block."""
        K_fu = nonlinear = np.empty((len(table), 0))
        if self.variance:
            K_fu = rbf(self._scaled(table), self.points)
            nonlinear = K_fu @ (np.sqrt(self.variance) * self.inverse_factor.T)
        residual = (self.variance - np.einsum("tk,tk->t", nonlinear, nonlinear)).clip(0)
        in_time = [term.features(self.theta[at], t)[0] for term, at in self.time_terms]
        return [nonlinear, *in_time], residual, K_fu

    def __call__(self, t: Array, table: Array) -> tuple[Array, Array]:
        blocks, residual, _ = self.evaluate(t, table)
        return np.hstack(blocks), residual

    def slopes(self, t: Array, table: Array, weights: Array) -> Array:
        """The derivative of features . weights by each column of the table."""
        layer = self.layer
        count = len(self.layer.linear_columns)
        by_harmonic = np.eye(3)[:, layer.linear_harmonics] * layer.linear_amplitudes(self.theta)
        slopes = layer.harmonics(t)[:, :3] @ (by_harmonic * weights[:count] @ layer.to_table)
        if self.variance:
            scaled = self._scaled(table)
            coefficients = weights[count : count + len(self.points)] @ self.inverse_factor
            weighted = rbf(scaled, self.points) * coefficients * np.sqrt(self.variance)
            by_scaled = rbf_gradient(weighted, scaled, self.points)
            slopes[:, self.layer.nonlinear_columns] += by_scaled / self.length_scales
        return slopes

    def pull_back(
        self, t: Array, table: Array, blocks: list[Array], K_fu: Array, by_variances: Array,
        by_features: Callable[[slice], Array], by_noise: Array,
    ) -> tuple[Array, Callable[[], Array]]:  # fmt: skip
        """Carry derivatives to `theta` and the table.

        They are given by each feature's log variance, by any of the features, and by the noise.
        """
        layer = self.layer
        ends = np.cumsum([0, *(block.shape[1] for block in blocks)])
        linear, nonlinear, *in_time = (slice(*pair) for pair in pairwise(ends))
        by_theta = np.zeros_like(self.theta)
        by_parents = np.zeros((len(t), 0))
        by_theta[layer.linear] = np.bincount(
            layer.linear_groups, by_variances[linear], layer.linear.stop - layer.linear.start
        )
        for (term, at), own in zip(self.time_terms, in_time, strict=True):
            by_theta[at] = term.features(self.theta[at], np.zeros(0))[1] @ by_variances[own]
        if self.variance:
            scaled = self._scaled(table)
            points = self.points
            inverse = self.inverse_factor
            total = by_features(nonlinear) - 2 * by_noise[:, None] * blocks[1]
            overlap = blocks[1].T @ total
            weighted = K_fu * (total @ (np.sqrt(self.variance) * inverse))
            by_K_uu = -(inverse.T @ overlap @ inverse) * self.K_uu
            by_scaled = rbf_gradient(weighted, scaled, points)
            by_points = rbf_gradient(weighted.T, points, scaled)
            by_points += rbf_gradient((by_K_uu + by_K_uu.T) / 2, points, points)
            by_theta[layer.nonlinear.start] = np.trace(overlap) / 2 + self.variance * by_noise.sum()
            by_scales = np.einsum("tk,tk->k", by_scaled, scaled) + (by_points * points).sum(axis=0)
            by_theta[layer.nonlinear][1:] = -by_scales
            by_parents = by_scaled / self.length_scales

        def by_table() -> Array:
            total = (by_features(linear) * layer.linear_amplitudes(self.theta, t)) @ layer.to_table
            total[:, layer.nonlinear_columns] += by_parents
            return total

        return by_theta, by_table


class Likelihood(NamedTuple):
    """The derivative by the table is worked out on request, as only a moving basis needs it."""

    value: float
    by_theta: Array
    by_target: Array
    by_table: Callable[[], Array]


def dense_likelihood(
    layer: Layer, theta: Array, steps: Steps, target: Array, table: Array, noise: Array
) -> Likelihood:
    in_time, by_time = layer.kernel.evaluate(theta[layer.time], *steps.pairs)
    t = steps.x[:, 0]
    amplitudes = layer.linear_amplitudes(theta, t)
    linear = table[:, layer.linear_columns] * amplitudes
    K = in_time + linear @ linear.T
    if len(layer.nonlinear_columns):
        length_scales = np.exp(theta[layer.nonlinear][1:])
        scaled = table[:, layer.nonlinear_columns] / length_scales
        nonlinear = np.exp(theta[layer.nonlinear][0]) * rbf(scaled, scaled)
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
        by_scaled = 2 * rbf_gradient(weighted, scaled, scaled)
        by_theta[layer.nonlinear] = [weighted.sum(), *-(by_scaled * scaled).sum(axis=0)]
        by_table[:, layer.nonlinear_columns] += by_scaled / length_scales
    return Likelihood(float(value), by_theta, -a, lambda: by_table)


def state_space_likelihood(
    layer: Layer, theta: Array, steps: Steps, target: Array, table: Array, noise: Array
) -> Likelihood:
    """K is a state-space part plus features, which the Woodbury identity takes care of."""
    features = Features(layer, theta)
    t = steps.x[:, 0]
    blocks, residual, K_fu = features.evaluate(t, table)
    process = StateSpaceProcess(
        layer.matern_terms(theta), steps.gaps, noise + residual + layer.noise(theta, t)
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
    by_variances = (np.einsum("ab,ab->a", mix[1:], mix[1:]) - 1) / 2
    by_theta, by_table = features.pull_back(
        t, table, blocks, K_fu, by_variances, lambda at: solved @ -mix[1:][at].T, by_noise
    )
    layer.pull_back_noise(theta, t, by_noise, by_theta)
    places = [at for term, at in layer.terms if isinstance(term, Matern)]
    for at, by_term in zip(places, by_terms, strict=True):
        by_theta[at] = by_term
    return Likelihood(float(value), by_theta, -solved[:, 0], by_table)


def dense_log_densities(
    layer: Layer, theta: Array, steps: Steps, targets: Array, tables: Array
) -> Array:
    """The exact log likelihood, up to a constant, of each of a stack of targets and tables."""
    linear = tables[..., layer.linear_columns] * layer.linear_amplitudes(theta, steps.x[:, 0])
    K = linear @ linear.mT
    K += layer.kernel.evaluate(theta[layer.time], *steps.pairs)[0]
    K += np.diag(layer.noise(theta, steps.x[:, 0]) + steps.no_predecessor)
    if len(layer.nonlinear_columns):
        scaled = tables[..., layer.nonlinear_columns] / np.exp(theta[layer.nonlinear][1:])
        K += np.exp(theta[layer.nonlinear][0]) * rbf(scaled, scaled)
    factor = np.linalg.cholesky(K)
    white = np.empty_like(targets)
    for t in range(targets.shape[1]):
        known = np.einsum("si,si->s", factor[:, t, :t], white[:, :t])
        white[:, t] = (targets[:, t] - known) / factor[:, t, t]
    return -np.log(np.einsum("sii->si", factor)).sum(axis=1) - (white**2).sum(axis=1) / 2


class LayerFunction:
    """The weights of a layer's features are N(`weights`, `root` `root`') given the record."""

    def __init__(
        self, layer: Layer, theta: Array, steps: Steps, target: Array, table: Array, noise: Array
    ) -> None:
        self.layer = layer
        self.theta = theta
        mode = layer.mode
        stride = -(-len(table) // MAX_DENSE_POINTS)
        points = table[::stride, layer.nonlinear_columns] if layer.dense else None
        self.features = Features(layer, theta, points)
        design, residual = self.features(steps.x[:, 0], table)
        process = self.process(steps, noise + residual)
        white = process.whiten(np.column_stack([target, design]))
        gram = white.T @ white
        self.state_size = process.state_size
        self.root = inverse_triangle(factorise(gram[1:, 1:] + np.eye(len(gram) - 1), mode)).T
        self.weights = self.root @ (self.root.T @ gram[1:, 0])

    def process(self, steps: Steps, added_noise: Array) -> DenseProcess | StateSpaceProcess:
        """The part in time, plus the layer's noise."""
        layer = self.layer
        theta = self.theta
        noise = added_noise + layer.noise(theta, steps.x[:, 0])
        if layer.dense:
            return DenseProcess(layer.kernel, theta[layer.time], steps.x, noise, layer.mode)
        return StateSpaceProcess(layer.matern_terms(theta), steps.gaps, noise)

    def of_parents(self, modes: Array) -> Array:
        """For a nonlinear layer: the mean of the part that depends on its step's modes, (k, m)."""
        features = self.features
        layer = self.layer
        count = len(layer.linear_columns)
        now = layer.linear_columns < modes.shape[1]
        slopes = layer.linear_amplitudes(self.theta) * self.weights[:count]
        coefficients = self.weights[count : count + len(features.points)] @ features.inverse_factor
        K_fu = rbf(modes[:, layer.nonlinear_columns] / features.length_scales, features.points)
        linear = modes[:, layer.linear_columns[now]] @ slopes[now]
        return linear + K_fu @ coefficients * np.sqrt(features.variance)

    def moments(self, t: Array, table: Array) -> tuple[Array, Array]:
        """The mean and variance of the function."""
        design, residual = self.features(t, table)
        return design @ self.weights, residual + np.sum((design @ self.root) ** 2, axis=1)

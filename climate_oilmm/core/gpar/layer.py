"""One layer of a GPAR given its parents: its features, its likelihood and its posterior.

    mode(t) = g(t) + features(t, parents) . w + noise,    w ~ N(0, I)

With W = K^-1 - a a' and a = K^-1 target, the derivative of the log likelihood by K is -W / 2.
Each solver contracts it with the derivatives of K in its own way. `by_x` is a derivative by x.
"""

import functools
from typing import NamedTuple

import numpy as np
from scipy.linalg import cho_solve, solve_triangular
from scipy.special import ndtri

from climate_oilmm.core.arrays import LOG_2PI, Array, diagonals
from climate_oilmm.core.gpar.chain import Layer, Steps
from climate_oilmm.core.gpar.dense import DenseProcess, factorise, inverse_from_factor, inverse_root
from climate_oilmm.core.gpar.state_space import StateSpaceProcess
from climate_oilmm.core.kernels import Matern
from climate_oilmm.core.threads import stretches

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
    # One product gives a . b - |a|^2 / 2 - |b|^2 / 2.
    exponent = _with_norms(a, -1) @ _with_norms(b, -2).mT
    return np.exp(exponent, out=exponent)


def _with_norms(points: Array, column: int) -> Array:
    """With two more columns: -|point|^2 / 2 in this one, and ones in the other."""
    wider = np.ones((*points.shape[:-1], points.shape[-1] + 2))
    wider[..., :-2] = points
    wider[..., column] = np.einsum("...i,...i->...", points, points) / -2
    return wider


def rbf_gradient(weighted: Array, a: Array, b: Array) -> Array:
    """The derivative by `a` of sum(G * rbf(a, b)), given G * rbf(a, b)."""
    return weighted @ b - weighted.sum(axis=1)[:, None] * a


class Likelihood(NamedTuple):
    """The derivative by the table is that by its `linear_columns` and its `nonlinear_columns`."""

    value: float
    by_theta: Array
    by_target: Array
    by_linear: Array
    by_nonlinear: Array


class Features:
    """The linear ones, the nonlinear ones, and those of the terms in time that have no state.

    The nonlinear kernel is projected on inducing points, and the residual is added as noise. This
    is the fully independent training conditional of Snelson and Ghahramani. The dense solver has
    the training `table`'s parents as its points, and so no residual.
    """

    def __init__(self, layer: Layer, theta: Array, table: Array) -> None:
        self.layer = layer
        self.theta = theta
        self.amplitudes = layer.linear_amplitudes(theta)
        self.matern_terms = [(k, at) for k, at in layer.terms if isinstance(k, Matern)]
        self.time_terms = [t for t in layer.terms if not (layer.dense or t in self.matern_terms)]
        self.variance = np.exp(theta[layer.nonlinear][:1]).sum()
        self.length_scales = np.exp(theta[layer.nonlinear][1:])
        self.points = self.K_uu = self.root_uu = np.empty((0, 0))
        if self.variance:
            thinned = table[:: -(-len(table) // MAX_DENSE_POINTS), layer.nonlinear_columns]
            points = thinned if layer.dense else inducing_points(len(self.length_scales))
            self.points = points / self.length_scales
            self.K_uu = rbf(self.points, self.points)
            jitter = INDUCING_JITTER * np.eye(len(points))
            self.root_uu = inverse_root(self.K_uu + jitter, layer.mode)
        self.linear = slice(len(self.amplitudes))
        self.nonlinear = slice(self.linear.stop, self.linear.stop + len(self.points))

    def scaled(self, table: Array) -> Array:
        return table[:, self.layer.nonlinear_columns] / self.length_scales

    def in_time(self, t: Array) -> Array:
        parts = (term.features(self.theta[at], t)[0] for term, at in self.time_terms)
        return np.hstack([np.empty((len(t), 0)), *parts])

    def of_parents(self, table: Array) -> tuple[Array, Array]:
        """The nonlinear features, and the residual variance."""
        if not self.variance:
            return table[:, :0], np.zeros(len(table))
        values = rbf(self.scaled(table), self.points) @ (self.variance**0.5 * self.root_uu)
        return values, (self.variance - np.einsum("tk,tk->t", values, values)).clip(0)

    def __call__(self, t: Array, table: Array, *last: Array) -> tuple[Array, Array]:
        """(step, feature), with any `last` columns after them, and the residual variance."""
        nonlinear, residual = self.of_parents(table)
        rest = np.column_stack([nonlinear, self.in_time(t), *last])
        # The linear ones are most, so they are gathered straight into the whole array.
        spare = np.zeros(rest.shape[1], int)
        columns = table.take(np.append(self.layer.linear_columns, spare), axis=1)
        columns *= np.append(self.amplitudes, spare)
        columns[:, self.linear.stop :] = rest
        return columns, residual

    def process(self, steps: Steps, added_noise: Array) -> DenseProcess | StateSpaceProcess:
        """The rest of the layer: its part in time, plus its noise."""
        layer = self.layer
        noise = added_noise + layer.noise(self.theta, steps)
        if layer.dense:
            return DenseProcess(layer.kernel, self.theta[layer.time], steps.x, noise, layer.mode)
        terms = [(term.nu, *self.theta[at]) for term, at in self.matern_terms]
        return StateSpaceProcess(terms, steps, noise)

    def pull_back(self, table: Array, values: Array, by_values: Array) -> tuple[Array, Array]:
        """From the nonlinear features to their log variance and log length scales, and parents."""
        scaled = self.scaled(table)
        points = self.points
        root = self.root_uu
        overlap = values.T @ by_values
        weighted = rbf(scaled, points) * (by_values @ (self.variance**0.5 * root.T))
        by_K_uu = -(root @ overlap @ root.T) * self.K_uu
        by_scaled = rbf_gradient(weighted, scaled, points)
        by_points = rbf_gradient(weighted.T, points, scaled)
        by_points += rbf_gradient((by_K_uu + by_K_uu.T) / 2, points, points)
        by_scales = np.einsum("tk,tk->k", by_scaled, scaled) + (by_points * points).sum(axis=0)
        return np.append(np.trace(overlap) / 2, -by_scales), by_scaled / self.length_scales


def _regress(white: Array, std: Array, mode: int) -> tuple[Array, Array, float]:
    """From whitened [features, target]: the weights' mean, the Cholesky factor of their precision,
    and the log likelihood."""
    gram = white.T @ white
    diagonals(gram)[:-1] += 1
    factor = factorise(gram[:-1, :-1], mode)
    weights = cho_solve((factor, True), gram[-1, :-1], check_finite=False)
    misfit = gram[-1, -1] - gram[-1, :-1] @ weights
    log_determinant = np.log(factor.diagonal()).sum() + np.log(std).sum()
    return weights, factor, float(-log_determinant - (misfit + len(std) * LOG_2PI) / 2)


def state_space_likelihood(
    layer: Layer, theta: Array, steps: Steps, target: Array, table: Array, noise: Array
) -> Likelihood:
    """K is a state-space part plus features, which the Woodbury identity takes care of."""
    features = Features(layer, theta, table)
    columns, residual = features(steps.t, table, target)
    process = features.process(steps, noise + residual)
    assert isinstance(process, StateSpaceProcess)
    white, states = process.filter(columns)
    weights, factor, value = _regress(white, process.std, layer.mode)

    # The posterior second moment of [w, -1], which takes the columns to the layer's error.
    moment = np.outer(np.append(weights, -1), np.append(weights, -1))
    moment[:-1, :-1] += inverse_from_factor(factor)
    solved, by_noise, by_terms = process.gradients(white, states, moment)
    by_variances = (np.diag(moment) - 1) / 2
    by_theta = layer.pull_back(theta, steps, by_noise, by_variances[features.linear])
    for (_, at), by_term in zip(features.matern_terms, by_terms, strict=False):
        by_theta[at] = by_term
    first = features.nonlinear.stop
    for term, at in features.time_terms:
        log_slopes = term.features(theta[at], np.zeros(0))[1]
        by_theta[at] = log_slopes @ by_variances[first : first + log_slopes.shape[1]]
        first += log_slopes.shape[1]
    by_nonlinear = table[:, :0]
    if features.variance:
        values = columns[:, features.nonlinear]
        by_values = -solved[:, features.nonlinear] - 2 * by_noise[:, None] * values
        by_theta[layer.nonlinear], by_nonlinear = features.pull_back(table, values, by_values)
        by_theta[layer.nonlinear.start] += features.variance * by_noise.sum()
    by_linear = solved[:, features.linear] * -features.amplitudes
    return Likelihood(value, by_theta, -solved[:, -1], by_linear, by_nonlinear)


class _DenseKernel:
    """A layer's exact covariance `K` and its parts, for one table or a stack of them."""

    def __init__(self, layer: Layer, theta: Array, steps: Steps, table: Array, noise: Array):
        in_time, self.by_time = layer.kernel.evaluate(theta[layer.time], *steps.pairs)
        self.linear = table[..., layer.linear_columns] * layer.linear_amplitudes(theta)
        self.K = self.linear @ self.linear.mT + in_time
        diagonals(self.K)[:] += noise + layer.noise(theta, steps)
        self.length_scales = np.exp(theta[layer.nonlinear][1:])
        self.scaled = table[..., layer.nonlinear_columns] / self.length_scales
        if len(layer.nonlinear_columns):
            self.nonlinear = np.exp(theta[layer.nonlinear][0]) * rbf(self.scaled, self.scaled)
            self.K += self.nonlinear


def dense_likelihood(
    layer: Layer, theta: Array, steps: Steps, target: Array, table: Array, noise: Array
) -> Likelihood:
    kernel = _DenseKernel(layer, theta, steps, table, noise)
    factor = factorise(kernel.K, layer.mode)
    a = cho_solve((factor, True), target, check_finite=False)
    value = -np.log(np.diag(factor)).sum() - (a @ target + len(target) * LOG_2PI) / 2

    by_K = (np.outer(a, a) - inverse_from_factor(factor)) / 2
    pulled = by_K @ kernel.linear
    by_theta = layer.pull_back(theta, steps, np.diag(by_K), (pulled * kernel.linear).sum(axis=0))
    by_theta[layer.time] = [np.vdot(by_K, slope) for slope in kernel.by_time]
    by_scaled = kernel.scaled
    if len(layer.nonlinear_columns):
        weighted = by_K * kernel.nonlinear
        by_scaled = 2 * rbf_gradient(weighted, kernel.scaled, kernel.scaled)
        by_theta[layer.nonlinear] = [weighted.sum(), *-(by_scaled * kernel.scaled).sum(axis=0)]
    by_linear = 2 * pulled * layer.linear_amplitudes(theta)
    return Likelihood(float(value), by_theta, -a, by_linear, by_scaled / kernel.length_scales)


def dense_log_densities(layer: Layer, theta: Array, steps: Steps, tables: Array) -> Array:
    """The exact log likelihood, up to a constant, of the mode in each of a stack of tables."""
    factor = np.linalg.cholesky(_DenseKernel(layer, theta, steps, tables, steps.no_predecessor).K)
    white = tables[:, :, layer.mode].copy()
    # numpy has no triangular solver for stacks.
    for t in range(white.shape[1]):
        white[:, t] = (white[:, t] - np.vecdot(factor[:, t, :t], white[:, :t])) / factor[:, t, t]
    return -np.log(diagonals(factor)).sum(axis=1) - (white**2).sum(axis=1) / 2


class LayerFunction:
    """The weights of a layer's features are N(`weights`, `root` `root`') given the record.

    The mean function has `slopes` on the table's columns, a `nonlinear` part, and one in time.
    `summary` is what `process.mean_at` needs of the record's features.
    """

    def __init__(
        self, layer: Layer, theta: Array, steps: Steps, target: Array, table: Array, noise: Array
    ) -> None:
        self.layer = layer
        self.theta = theta
        self.features = features = Features(layer, theta, table)
        columns, residual = features(steps.t, table, target)
        self.process = features.process(steps, noise + residual)
        summaries = []
        # In place and a few at a time, since the filter holds several copies of what it is given.
        for part in stretches(*columns.shape[::-1]):
            columns[:, part], states = self.process.filter(columns[:, part])
            summaries.append(states[-1].copy())
        self.summary = np.hstack(summaries)[:, :-1]
        std = self.process.std
        self.weights, self._factor, self.log_likelihood = _regress(columns, std, layer.mode)
        self.slopes = np.zeros(table.shape[1])
        self.slopes[layer.linear_columns] = self.weights[features.linear] * features.amplitudes
        root = features.variance**0.5 * features.root_uu
        self._on_points = root @ self.weights[features.nonlinear]

    @functools.cached_property
    def root(self) -> Array:
        return self.deviations(np.eye(len(self.weights))).T

    def deviations(self, normals: Array) -> Array:
        """Draws of the weights less their mean, from normals of the same shape, (draw, weight)."""
        factor = self._factor
        return solve_triangular(factor, normals.T, lower=True, trans="T", check_finite=False).T

    def nonlinear(self, table: Array) -> Array:
        return rbf(self.features.scaled(table), self.features.points) @ self._on_points

    def nonlinear_slopes(self, table: Array) -> Array:
        """(step, nonlinear column)."""
        features = self.features
        scaled = features.scaled(table)
        weighted = rbf(scaled, features.points) * self._on_points
        return rbf_gradient(weighted, scaled, features.points) / features.length_scales

    def tangent_error(self, variances: Array) -> Array:
        """By step: the prior variance of a tangent's error over the noise, for uncertain modes."""
        distance = self.features.scaled(variances) @ (1 / self.features.length_scales)
        return self.features.variance * (0.75 * distance**2).clip(max=1) / np.exp(self.theta[0])

    def mean(self, t: Array, table: Array) -> Array:
        in_time = self.features.in_time(t) @ self.weights[self.features.nonlinear.stop :]
        return table @ self.slopes + self.nonlinear(table) + in_time

    def variance(self, t: Array, table: Array) -> Array:
        design, residual = self.features(t, table)
        spread = design @ self.root
        return residual + np.vecdot(spread, spread)

    def tangent(self, steps: Steps, table: Array) -> Array:
        """The mean's derivative by each column of `steps.with_lags`."""
        slopes = steps.seasons @ self.slopes.reshape(-1, steps.chain.width)
        slopes[:, self.layer.nonlinear_columns] += self.nonlinear_slopes(table)
        return slopes[:, : steps.chain.width - steps.chain.n_covariates]

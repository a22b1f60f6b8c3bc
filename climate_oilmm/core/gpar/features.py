"""A layer's parents, and its periodic and linear time terms, as features with N(0, 1) weights."""

import functools
from collections.abc import Callable
from itertools import pairwise

import numpy as np
from scipy.linalg.lapack import dtrtri
from scipy.special import ndtri

from climate_oilmm.core.arrays import Array
from climate_oilmm.core.gpar.chain import Layer
from climate_oilmm.core.kernels import Matern

MAX_INDUCING = 32
INDUCING_JITTER = 1e-6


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


def similarity(a: Array, b: Array) -> Array:
    """exp(-|a - b|^2 / 2) between rows."""
    exponent = a @ b.mT
    exponent -= np.einsum("...i,...i->...", a, a)[..., :, None] / 2
    exponent -= np.einsum("...i,...i->...", b, b)[..., None, :] / 2
    return np.exp(exponent, out=exponent)


def similarity_gradient(weighted: Array, a: Array, b: Array) -> Array:
    """The derivative by `a` of sum(G * similarity(a, b)), given that product."""
    return weighted @ b - weighted.sum(axis=1)[:, None] * a


class Features:
    """The nonlinear kernel is projected on inducing points; what that misses is added as noise.

    This is the fully independent training conditional of Snelson and Ghahramani. With the
    training parents as `points`, and so in the dense solver, nothing is missed.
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
            self.reach = np.exp(theta[layer.nonlinear][1:])
            self.points = (
                inducing_points(len(self.reach)) if points is None else points
            ) / self.reach
            self.among = similarity(self.points, self.points)
            factor = np.linalg.cholesky(self.among + INDUCING_JITTER * np.eye(len(self.points)))
            self.inverse_factor = dtrtri(factor, lower=True)[0]

    def _scaled(self, table: Array) -> Array:
        return table.take(self.layer.nonlinear_columns, axis=1) / self.reach

    def evaluate(self, t: Array, table: Array) -> tuple[list[Array], Array, Array]:
        """Blocks [linear, nonlinear, time...], the missed variance, and the similarities."""
        linear = table.take(self.layer.linear_columns, axis=1)
        linear *= self.layer.linear_amplitudes(self.theta, t)
        blocks, missed, near = self.curved(t, table)
        return [linear, *blocks], missed, near

    def curved(self, t: Array, table: Array) -> tuple[list[Array], Array, Array]:
        """The same, without the linear block."""
        near = nonlinear = np.empty((len(table), 0))
        if self.variance:
            near = similarity(self._scaled(table), self.points)
            nonlinear = near @ (np.sqrt(self.variance) * self.inverse_factor.T)
        missed = (self.variance - np.einsum("tk,tk->t", nonlinear, nonlinear)).clip(0)
        in_time = [term.features(self.theta[at], t)[0] for term, at in self.time_terms]
        return [nonlinear, *in_time], missed, near

    def __call__(self, t: Array, table: Array) -> tuple[Array, Array]:
        blocks, missed, _ = self.evaluate(t, table)
        return np.hstack(blocks), missed

    def slopes(self, t: Array, table: Array, weights: Array) -> Array:
        """The derivative of features . weights by each column of the table."""
        layer = self.layer
        count = len(self.layer.linear_columns)
        by_wave = np.eye(3)[:, layer.linear_waves] * layer.linear_amplitudes(self.theta)
        slopes = layer.waves(t)[:, :3] @ (by_wave * weights[:count] @ layer.to_table)
        if self.variance:
            scaled = self._scaled(table)
            heights = weights[count : count + len(self.points)] @ self.inverse_factor
            weighted = similarity(scaled, self.points) * heights * np.sqrt(self.variance)
            by_scaled = similarity_gradient(weighted, scaled, self.points)
            slopes[:, self.layer.nonlinear_columns] += by_scaled / self.reach
        return slopes

    def pull_back(
        self, t: Array, table: Array, blocks: list[Array], near: Array, by_sizes: Array,
        by_features: Callable[[slice], Array], by_noise: Array,
    ) -> tuple[Array, Callable[[], Array]]:  # fmt: skip
        """Carry derivatives to `theta` and the table.

        They are by each feature's log variance, by any of the features, and by the missed variance.
        """
        layer = self.layer
        ends = np.cumsum([0, *(block.shape[1] for block in blocks)])
        linear, curved, *in_time = (slice(*pair) for pair in pairwise(ends))
        by_theta = np.zeros_like(self.theta)
        by_parents = np.zeros((len(t), 0))
        by_theta[layer.linear] = np.bincount(
            layer.linear_groups, by_sizes[linear], layer.linear.stop - layer.linear.start
        )
        for (term, at), own in zip(self.time_terms, in_time, strict=True):
            by_theta[at] = term.features(self.theta[at], np.zeros(0))[1] @ by_sizes[own]
        if self.variance:
            scaled = self._scaled(table)
            points = self.points
            inverse = self.inverse_factor
            total = by_features(curved) - 2 * by_noise[:, None] * blocks[1]
            overlap = blocks[1].T @ total
            weighted = near * (total @ (np.sqrt(self.variance) * inverse))
            among = -(inverse.T @ overlap @ inverse) * self.among
            by_scaled = similarity_gradient(weighted, scaled, points)
            by_points = similarity_gradient(weighted.T, points, scaled)
            by_points += similarity_gradient((among + among.T) / 2, points, points)
            by_theta[layer.nonlinear.start] = np.trace(overlap) / 2 + self.variance * by_noise.sum()
            by_reach = np.einsum("tk,tk->k", by_scaled, scaled) + (by_points * points).sum(axis=0)
            by_theta[layer.nonlinear][1:] = -by_reach
            by_parents = by_scaled / self.reach

        def by_table() -> Array:
            total = (by_features(linear) * layer.linear_amplitudes(self.theta, t)) @ layer.to_table
            total[:, layer.nonlinear_columns] += by_parents
            return total

        return by_theta, by_table

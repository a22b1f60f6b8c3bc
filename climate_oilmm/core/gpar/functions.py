"""What the record says about each layer's function of its parents."""

import numpy as np

from climate_oilmm.core.arrays import Array
from climate_oilmm.core.gpar.chain import Layer, Steps
from climate_oilmm.core.gpar.features import Features, similarity
from climate_oilmm.core.gpar.solvers.dense import DenseProcess, factorise, inverse_triangle
from climate_oilmm.core.gpar.solvers.state_space import StateSpaceProcess
from climate_oilmm.core.gpar.training import Objective

MAX_DENSE_POINTS = 400


class LayerFunction:
    """The weights of a layer's features are N(`weights`, `root` `root`') given the record."""

    def __init__(self, layer: Layer, theta: Array, objective: Objective, table: Array) -> None:
        self.layer = layer
        self.theta = theta
        self.dense = objective.chain.dense
        steps = objective.steps
        mode = layer.mode
        stride = -(-len(table) // MAX_DENSE_POINTS)
        points = table[::stride, layer.nonlinear_columns] if self.dense else None
        self.features = Features(layer, theta, points)
        design, missed = self.features(steps.x[:, 0], table)
        process = self.process(steps, objective.noise[:, mode] + missed)
        white = process.whiten(np.column_stack([table[:, mode] * objective.boost[:, mode], design]))
        gram = white.T @ white
        self.width = process.width
        self.root = inverse_triangle(factorise(gram[1:, 1:] + np.eye(len(gram) - 1), mode)).T
        self.weights = self.root @ (self.root.T @ gram[1:, 0])

    def process(self, steps: Steps, added_noise: Array) -> DenseProcess | StateSpaceProcess:
        """The part in time, plus the layer's noise."""
        layer = self.layer
        theta = self.theta
        noise = added_noise + layer.noise(theta, steps.x[:, 0])
        if self.dense:
            return DenseProcess(layer.kernel, theta[layer.time], steps.x, noise, layer.mode)
        return StateSpaceProcess(layer.matern_terms(theta), steps.gaps, noise)

    def of_parents(self, modes: Array) -> Array:
        """For a nonlinear layer: the mean of the part that depends on its step's modes, (k, m)."""
        features = self.features
        layer = self.layer
        count = len(layer.linear_columns)
        now = layer.linear_columns < modes.shape[1]
        slopes = layer.linear_amplitudes(self.theta) * self.weights[:count]
        heights = self.weights[count : count + len(features.points)] @ features.inverse_factor
        near = similarity(modes[:, layer.nonlinear_columns] / features.reach, features.points)
        linear = modes[:, layer.linear_columns[now]] @ slopes[now]
        return linear + near @ heights * np.sqrt(features.variance)

    def moments(self, t: Array, table: Array) -> tuple[Array, Array]:
        """The mean and variance of the function."""
        design, missed = self.features(t, table)
        return design @ self.weights, missed + np.sum((design @ self.root) ** 2, axis=1)

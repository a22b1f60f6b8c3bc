"""GPAR's training objective, and the search for each layer's parameters."""

from __future__ import annotations

from dataclasses import dataclass
from functools import reduce
from typing import NamedTuple

import numpy as np
from scipy.optimize import minimize

from climate_oilmm.core.arrays import Array, symmetric_root
from climate_oilmm.core.gpar.chain import Chain, Layer, Steps
from climate_oilmm.core.gpar.scores import Score, dense_score, linear_score
from climate_oilmm.core.latents.evidence import Evidence
from climate_oilmm.core.threads import map_threads

# Below these sizes a layer's time goes to the interpreter, which threads cannot share.
THREADED_DENSE = 150
THREADED_LINEAR = 60_000
# Parameters further than this from their prior's centre, in logarithms, would overflow.
REACH = 18.0


@dataclass(frozen=True)
class Objective:
    """The chain's log likelihood, on standardised modes, with gaps as noise on each mode."""

    chain: Chain
    steps: Steps
    boost: Array
    noise: Array

    @classmethod
    def of(cls, chain: Chain, steps: Steps, evidence: Evidence) -> Objective:
        boost, noise = evidence.as_noise()
        # A step whose parents are less well known than usual says less about the function.
        left = evidence.unexplained
        doubt = steps.with_lags((left - np.median(left, axis=0)).clip(0))
        m = chain.n_modes
        for layer in chain.layers:
            if len(layer.parents):
                noise[:, layer.mode] += doubt[:, layer.parents].mean(axis=1) / 2
        if chain.lags:
            noise += doubt[:, m : 2 * m] / 2
        return cls(chain, steps, boost, noise + steps.orphaned[:, None])

    @property
    def threaded(self) -> bool:
        n, m = self.noise.shape
        width = 32 + m * self.chain.depth
        return n >= THREADED_DENSE if self.chain.dense else n * width >= THREADED_LINEAR

    def layer_score(self, layer: Layer, theta: Array, z: Array, table: Array) -> Score:
        score = dense_score if self.chain.dense else linear_score
        theta = theta.clip(layer.start - REACH, layer.start + REACH)
        target = z[:, layer.mode] * self.boost[:, layer.mode]
        return score(layer, theta, self.steps, target, table, self.noise[:, layer.mode])

    def __call__(self, thetas: list[Array], z: Array) -> tuple[float, list[Array], Array]:
        """The log likelihood, and its derivatives by each layer's parameters and by the modes."""
        table = self.steps.table(z)

        def of(layer: Layer) -> tuple[float, Array, Array, Array]:
            score = self.layer_score(layer, thetas[layer.mode], z, table)
            return *score[:3], score.by_table()

        scores = map_threads(of, self.chain.layers, parallel=self.threaded)
        values, by_thetas, by_targets, by_tables = zip(*scores, strict=True)
        by_table = reduce(np.add, by_tables)
        m = self.chain.n_modes
        by_z = np.column_stack(by_targets) * self.boost + self.steps.fold_lags(
            np.hsplit(by_table, range(m, by_table.shape[1], m))
        )
        return sum(values), list(by_thetas), by_z


class LayerFit(NamedTuple):
    """`stretch` makes the objective about round at `theta`, which speeds a later joint search."""

    theta: Array
    stretch: Array
    converged: bool


def fit_layers(objective: Objective, z: Array) -> list[LayerFit]:
    """Given the modes, the layers are independent problems."""
    table = objective.steps.table(z)

    def fit(layer: Layer) -> LayerFit:
        def cost(theta: Array) -> tuple[float, Array]:
            score = objective.layer_score(layer, theta, z, table)
            prior, by_theta = layer.log_prior(theta)
            return -score.value - prior, -score.by_theta - by_theta

        curvature = layer.widths**-2 + 0.5
        curvature[: layer.time.stop] += len(z) / 30
        curvature[layer.seasons] += len(z) / 4
        start = layer.start.copy()
        if objective.chain.centres is not None:
            # The noise is then all that the parents leave, and one step of EM about finds it.
            start[0] += np.log(np.clip(1 - 2 * cost(start)[1][0] / len(z), 0.02, 5))
            curvature[0] += len(z) / 3
        flat = max(0.02 if objective.chain.centres is None else 0.2, len(z) / 20_000)
        options = {"gtol": flat, "maxiter": 150, "hess_inv0": np.diag(1 / curvature)}
        found = minimize(cost, start, jac=True, method="BFGS", options=options)
        theta = found.x.clip(layer.start - REACH, layer.start + REACH)
        settled = bool(found.success or found.jac @ found.hess_inv @ found.jac < 0.1)
        return LayerFit(theta, symmetric_root(found.hess_inv), settled)

    return map_threads(fit, objective.chain.layers, parallel=objective.threaded)

"""GPAR's training objective, the search for each layer's parameters, and their shared priors.

One layer has too few steps to tell whether a group of lagged parents matters, and all layers
together have enough. So `pooled` learns the groups' prior variances by empirical Bayes.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
from scipy.optimize import minimize
from scipy.special import ndtri

from climate_oilmm.core.arrays import Array, packed_outer, symmetric_root
from climate_oilmm.core.gpar.chain import SEASON_VARIANCES, Chain, Layer, Steps
from climate_oilmm.core.gpar.dense import inverse_root
from climate_oilmm.core.gpar.layer import (
    LayerFunction,
    Likelihood,
    dense_likelihood,
    state_space_likelihood,
)
from climate_oilmm.core.latents.evidence import Evidence
from climate_oilmm.core.threads import map_threads

# Below these sizes a layer's time goes to the interpreter, which threads cannot share.
THREADED_DENSE = 150
THREADED_LINEAR = 60_000
# The fixed point for the pooled variances runs this many iterations: they only centre priors.
POOLING_ITERATIONS = 10
# A prior's own centre counts as this many weights that the data determine well.
CENTRE_WEIGHTS = 0.5
# The memory of a mode that is nearly a random walk would widen its priors without bound.
MAX_WIDENING = 6.0
# A moment estimate of the variance of the noise's harmonics may come out negative.
MIN_HARMONIC_VARIANCE = 1e-3
# The chance that Gaussian modes keep any nonlinear term, which would be slow and fit noise.
NONLINEAR_LEVEL = 0.01


@dataclass(frozen=True)
class Objective:
    """The chain's log likelihood, on standardised modes, with gaps as noise on each mode.

    `boost` and `noise` are (n, m), as `Evidence.as_noise` gives them.
    """

    chain: Chain
    steps: Steps
    boost: Array
    noise: Array

    @classmethod
    def of(cls, chain: Chain, steps: Steps, evidence: Evidence) -> Objective:
        boost, noise = evidence.as_noise()
        # A step whose parents are less well known than usual says less about the function.
        variance = evidence.unexplained
        excess = steps.with_lags((variance - np.median(variance, axis=0)).clip(0))
        m = chain.n_modes
        for layer in chain.layers:
            if len(layer.parents):
                noise[:, layer.mode] += excess[:, layer.parents].mean(axis=1) / 2
        if chain.lags:
            noise += excess[:, m : 2 * m] / 2
        return cls(chain, steps, boost, noise + steps.no_predecessor[:, None])

    @property
    def threaded(self) -> bool:
        n = len(self.noise)
        width = 32 + self.chain.width
        return n >= THREADED_DENSE if self.chain.dense else n * width >= THREADED_LINEAR

    def _arguments(self, layer: Layer, theta: Array, z: Array, table: Array) -> tuple[Any, ...]:
        target = z[:, layer.mode] * self.boost[:, layer.mode]
        return layer, layer.bounded(theta), self.steps, target, table, self.noise[:, layer.mode]

    def layer_likelihood(self, layer: Layer, theta: Array, z: Array, table: Array) -> Likelihood:
        likelihood = dense_likelihood if layer.dense else state_space_likelihood
        return likelihood(*self._arguments(layer, theta, z, table))

    def _by_layer(self, work: Callable[..., Any], thetas: list[Array], z: Array) -> list[Any]:
        table = self.steps.table(z)
        return map_threads(
            lambda layer: work(layer, thetas[layer.mode], z, table),
            self.chain.layers,
            parallel=self.threaded,
        )

    def functions(self, thetas: list[Array], z: Array) -> list[LayerFunction]:
        return self._by_layer(lambda *given: LayerFunction(*self._arguments(*given)), thetas, z)

    def value(self, thetas: list[Array], z: Array) -> float:
        def of(layer: Layer, *given: Array) -> float:
            if layer.dense:
                return self.layer_likelihood(layer, *given).value
            return LayerFunction(*self._arguments(layer, *given)).log_likelihood

        return sum(self._by_layer(of, thetas, z))

    def __call__(self, thetas: list[Array], z: Array) -> tuple[float, list[Array], Array]:
        """The log likelihood, and its derivatives by each layer's parameters and by the modes."""
        chain = self.chain
        parts = self._by_layer(self.layer_likelihood, thetas, z)
        by_columns = np.zeros((self.steps.seasons.shape[1] * chain.width, len(z)))
        for layer, part in zip(chain.layers, parts, strict=True):
            by_columns[layer.mode] += part.by_target * self.boost[:, layer.mode]
            by_columns[layer.linear_columns] += part.by_linear.T
            by_columns[layer.nonlinear_columns] += part.by_nonlinear.T
        by_lagged = self.steps.fold_seasons(by_columns.T)[:, : chain.width - chain.n_covariates]
        value = sum(part.value for part in parts)
        return value, [part.by_theta for part in parts], self.steps.fold_lags(by_lagged)


class LayerFit(NamedTuple):
    """`preconditioner` is a root of the inverse Hessian, which speeds a later joint search."""

    theta: Array
    preconditioner: Array
    converged: bool


def fit_layers(objective: Objective, z: Array) -> list[LayerFit]:
    """Given the modes, the layers are independent problems."""
    table = objective.steps.table(z)

    def fit(layer: Layer) -> LayerFit:
        def cost(theta: Array) -> tuple[float, Array]:
            likelihood = objective.layer_likelihood(layer, theta, z, table)
            prior, by_theta = layer.log_prior(theta)
            return -likelihood.value - prior, -likelihood.by_theta - by_theta

        curvature = layer.widths**-2 + 0.5
        curvature[0] += len(z) / 30
        # Beside pooled lags, the part in time is weak and a nonlinear term has passed a test.
        is_pooled = objective.chain.centres is not None
        curvature[layer.time] += len(z) / (400 if is_pooled else 30)
        curvature[layer.nonlinear] += is_pooled * len(z) / 100
        curvature[layer.seasons] += len(z) / 4
        start = layer.start.copy()
        if is_pooled:
            # The noise is then all that the parents leave, and one step of EM about finds it.
            start[0] += np.log(np.clip(1 - 2 * cost(start)[1][0] / len(z), 0.02, 5))
            curvature[0] += len(z) / 3
        tolerance = max(0.2, len(z) / 1500) if is_pooled else max(0.02, len(z) / 20_000)
        options = {"gtol": tolerance, "maxiter": 150, "hess_inv0": np.diag(1 / curvature)}
        found = minimize(cost, start, jac=True, method="BFGS", options=options)
        theta = layer.bounded(found.x)
        converged = bool(found.success or found.jac @ found.hess_inv @ found.jac < 0.1)
        return LayerFit(theta, symmetric_root(found.hess_inv), converged)

    return map_threads(fit, objective.chain.layers, parallel=objective.threaded)


def pooled(objective: Objective, z: Array) -> Chain:
    """The objective's chain, with the priors and the nonlinear terms that these modes support."""
    chain = objective.chain
    centres, errors = _pooled_variances(objective, z)
    nonlinear = _nonlinear_modes(chain, objective.steps.table(z), errors)
    return replace(
        chain, centres=centres, widening=_widening(objective, z), nonlinear_modes=nonlinear
    )


def _nonlinear_modes(chain: Chain, table: Array, errors: list[Array]) -> tuple[int, ...]:
    """The layers that keep a nonlinear term, by a score test of their errors as linear layers."""
    m = chain.n_modes
    kept = set()
    for mode in chain.nonlinear_layers:
        parents = chain.layers[mode].parents
        own_past = table[:, m + mode : m * len(chain.windows) : m]
        scores = _curvature_scores(table[:, parents], own_past, errors[mode])
        level = NONLINEAR_LEVEL / (len(chain.nonlinear_layers) * len(scores))
        found = np.abs(scores) > -ndtri(level / 2)
        if found.any() or not chain.linear:
            kept.add(mode)
        # The first mode reads this one's past, and so its own square. With only a linear weight
        # on it, that feedback is wrong, and can undo the skew that the link gives the field.
        if found[0] and parents[0] == 0:
            kept.add(0)
    return tuple(sorted(kept))


def _curvature_scores(parents: Array, own_past: Array, errors: Array) -> Array:
    """In standard errors: of the parents' products, from the first's square, and of their cubes.

    A persistent mode's past holds much of any such term already, so only the rest can count.
    """
    terms = np.hstack([packed_outer(parents), parents**3])
    linear = np.column_stack([np.ones(len(parents)), parents, own_past])
    scores = (terms - linear @ np.linalg.lstsq(linear, terms)[0]) * errors[:, None]
    return scores.sum(axis=0) / np.sqrt(np.sum(scores**2, axis=0) + 1e-300)


def _pooled_variances(objective: Objective, z: Array) -> tuple[dict[str, float], list[Array]]:
    """The prior variance of a weight, or of a harmonic of the noise, by the name of its group.

    This is MacKay's fixed point for the evidence, with the kernel in time left out. With the
    variances come each layer's weighted residuals.
    """
    steps = objective.steps
    layers = objective.chain.layers
    table = steps.table(z)
    problems = []
    series = []
    start: dict[str, float] = {}
    for layer in layers:
        priors = layer.priors[layer.linear]
        start |= {prior.name: prior.centre for prior in priors}
        amplitudes = layer.linear_amplitudes(np.zeros_like(layer.start))
        design = table.take(layer.linear_columns, axis=1) * amplitudes
        weights = 1 / (1 + 2 * objective.noise[:, layer.mode])
        columns = np.column_stack([z[:, layer.mode] * objective.boost[:, layer.mode], design])
        groups = np.array([list(start).index(priors[group].name) for group in layer.linear_groups])
        problems.append(((columns.T * weights) @ columns, weights.sum(), groups))
        series.append((columns, weights))

    centres = np.array(list(start.values()))
    variances = centres
    noise = np.full(len(layers), 0.5)
    combinations = [np.empty(0)] * len(layers)
    for _ in range(POOLING_ITERATIONS):
        squares = CENTRE_WEIGHTS * centres
        determined = np.full(len(centres), CENTRE_WEIGHTS)
        for i, (gram, count, groups) in enumerate(problems):
            precision = gram[1:, 1:] / noise[i] + np.diag(1 / variances[groups])
            root = inverse_root(precision, i)
            weights = root @ (gram[0, 1:] @ root) / noise[i]
            known = 1 - np.vecdot(root, root) / variances[groups]
            errors = np.append(1, -weights)
            noise[i] = max(errors @ gram @ errors / max(count - known.sum(), 1), 1e-4)
            combinations[i] = errors
            np.add.at(squares, groups, weights**2)
            np.add.at(determined, groups, known)
        variances = squares / determined

    residuals = [
        c @ errors * np.sqrt(w) for (c, w), errors in zip(series, combinations, strict=True)
    ]
    found = dict(zip(start, variances.tolist(), strict=True))
    if objective.chain.period:
        # A harmonic of the logarithm of the noise is estimated with a variance of 4 / steps.
        excess = []
        for (_, weights), squares in zip(series, np.square(residuals), strict=True):
            shares = squares / (squares.sum() + 1e-300) - weights / weights.sum()
            excess.append((2 * shares @ steps.harmonics[:, 1:]) ** 2 - 4 / weights.sum())
        seasons = np.mean(excess, axis=0).reshape(2, 2).mean(axis=1).clip(MIN_HARMONIC_VARIANCE)
        found |= zip(SEASON_VARIANCES, seasons.tolist(), strict=True)
    return found, residuals


def _widening(objective: Objective, z: Array) -> tuple[float, ...]:
    """What multiplies each layer's prior variances: half its mode's decorrelation time.

    The evidence judges one step ahead, and so undervalues small weights that add up over many.
    """
    before = objective.steps.with_lags(z)[:, z.shape[1] : 2 * z.shape[1]]
    autocorrelation = np.sum(z * before, axis=0) / np.sum(before**2, axis=0).clip(1e-12)
    return tuple((0.5 / (1 - autocorrelation).clip(0.5 / MAX_WIDENING, 0.5)).tolist())

"""Score the steps after a record, each given the record and the steps before it.

Every layer's factorisation in time is causal, so one pass gives all one-step predictions. That is
exact for complete modes. A step with gaps meets its prediction with its full covariance, the chain
being linearised there. As a parent of later steps it counts as its filtered mean, plus noise.
"""

from __future__ import annotations

import numpy as np

from climate_oilmm.core.arrays import Array, diagonals, times_vector
from climate_oilmm.core.gpar.chain import Steps
from climate_oilmm.core.gpar.conditioned import Conditioned
from climate_oilmm.core.gpar.layer import LayerFunction
from climate_oilmm.core.gpar.training import Objective
from climate_oilmm.core.latents.evidence import Evidence

# Each sweep carries the filtered means one step further through a run of gaps.
SWEEPS = 4


def later_log_ratios(record: Conditioned, x: Array, evidence: Evidence, covariates: Array) -> Array:
    """By step: what the chain adds to the log likelihood under a standard normal prior."""
    chain = record.chain
    first = len(record.x)
    m = chain.n_modes
    steps = Steps(np.vstack([record.x, x]), chain, np.vstack([record.covariates, covariates]))
    training = Objective.of(chain, record.steps, record.evidence)
    boost, noise = evidence.as_noise()
    targets = np.vstack([record.evidence.mean * training.boost, evidence.mean * boost])
    filtered = evidence
    for _ in range(1 if evidence.covariance is None else SWEEPS):
        table = steps.table(np.vstack([record.evidence.mean, filtered.mean]))
        unexplained = np.vstack([record.evidence.unexplained, filtered.unexplained])
        parent_variance = steps.with_lags(unexplained)[first:]
        mean, variance = np.empty((2, len(x), m))
        links = np.empty((len(x), m, m))
        for mode, function in enumerate(record.functions):
            slopes = function.tangent(steps, table)[first:]
            links[:, mode] = slopes[:, :m]
            from_parents = slopes**2 * parent_variance
            of_step = noise[:, mode] + from_parents[:, :m].sum(axis=1)
            of_past = from_parents[:, m:].sum(axis=1) + steps.no_predecessor[first:]
            added = np.append(training.noise[:, mode], of_step + of_past)
            mean[:, mode], total = _one_step_ahead(
                function, steps, targets[:, mode], table, added, first
            )
            variance[:, mode] = total - of_step
        mean -= times_vector(links, filtered.mean)
        ratios, filtered = _given_prediction(evidence, np.eye(m) - links, mean, variance)
    return ratios


def _one_step_ahead(
    function: LayerFunction, steps: Steps, target: Array, table: Array, added: Array, first: int
) -> tuple[Array, Array]:
    """The mean and variance of each target from `first` on, by recursive least squares."""
    columns, residual = function.features(steps.t, table, target)
    process = function.features.process(steps, added + residual)
    white = process.whiten(columns)[first:]
    weights = function.weights.copy()
    covariance = function.root @ function.root.T
    errors, inflation = np.empty((2, len(white)))
    for step, (value, features) in enumerate(zip(white[:, -1], white[:, :-1], strict=True)):
        gain = covariance @ features
        errors[step] = value - features @ weights
        inflation[step] = 1 + features @ gain
        weights += gain * errors[step] / inflation[step]
        covariance -= np.outer(gain, gain / inflation[step])
    std = process.std[first:]
    return target[first:] - std * errors, std**2 * inflation


def _given_prediction(
    evidence: Evidence, operator: Array, mean: Array, variance: Array
) -> tuple[Array, Evidence]:
    """The log ratios and the posterior, where operator @ modes is N(mean, diag(variance)).

    The operator is triangular with a unit diagonal, so it changes no volume.
    """
    z = evidence.mean
    errors = times_vector(operator, z) - mean
    at_mean = np.sum(z**2 - errors**2 / variance - np.log(variance), axis=1) / 2
    if evidence.covariance is None:
        return at_mean, evidence
    slope = z - times_vector(operator.mT, errors / variance)
    curvature = operator.mT @ (operator / variance[:, :, None])
    diagonals(curvature)[:] -= 1
    widening = np.eye(z.shape[1]) + evidence.covariance @ curvature
    covariance = np.linalg.solve(widening, evidence.covariance)
    shift = times_vector(covariance, slope)
    ratios = at_mean + (np.vecdot(slope, shift) - np.linalg.slogdet(widening)[1]) / 2
    return ratios, Evidence(z + shift, covariance, evidence.prior)

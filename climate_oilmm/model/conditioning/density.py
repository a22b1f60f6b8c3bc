"""The log density of each step after the record, given the record and the steps before it.

The residual's one-step prediction comes off each step, whose projection then gives its density
under a reference prior for the modes. The latent model says how much better it does than that.
"""

from __future__ import annotations

from functools import partial
from typing import NamedTuple

import numpy as np
from scipy.special import log_ndtr

from climate_oilmm.core.arrays import LOG_2PI, Array
from climate_oilmm.core.latents.adapter import refuse_density
from climate_oilmm.core.latents.evidence import Evidence
from climate_oilmm.core.latents.process import Process
from climate_oilmm.core.likelihood.information import Information, InformationSums, Solved
from climate_oilmm.core.passes import Matrix, Summed
from climate_oilmm.field import Field
from climate_oilmm.model.conditioning.factors import further_ahead
from climate_oilmm.model.conditioning.noise import NoiseModel
from climate_oilmm.model.conditioning.observations import Observations
from climate_oilmm.model.conditioning.station_scores import FARTHEST_LIMIT, inverse_mills_ratio
from climate_oilmm.model.state import State

# With censored values each pass is a step of Newton's method. Their number is fixed, so that no
# step's score depends on how hard a later one is.
NEWTON_PASSES = 6


class _DensitySums(NamedTuple):
    information: InformationSums
    # By step: the logarithms of the Jacobian, and of the censored values' constant factors.
    constant: Summed


def log_densities(state: State, process: Process, field: Field) -> Array:
    """By step, for a field in the data's units that lies after the record."""
    factors = state.factors
    n = len(field.time)
    noise = NoiseModel(state, Observations.none(field.time))
    design = state.climatology.design_of_results(field.time)
    values = Matrix(field.values)
    floored = any(np.isfinite(own.floor).any() for _, own in state.marginals.by_season())
    solved = None
    for _ in range(NEWTON_PASSES if floored else 2):
        sums = values.map(partial(_pass, noise, design, solved))
        information = sums.information.information()
        solved = information.solved(factors.prior)
    assert solved is not None

    further = further_ahead(state, process.seasonal, field.time, solved.mean, solved.variance)
    reference, later = _under_reference(state, information, *further)
    first = len(state.time)
    evidence = factors.record.evidence.placed(np.arange(first), first + n)
    evidence = later.placed(np.arange(first, first + n), first + n, evidence)
    x = np.append(state.time.steps, field.time.steps)[:, None]
    ratios = process.log_ratios(x, evidence, first)
    if ratios is None:
        refuse_density(process.latent)
    density = np.where(information.count > 0, reference + ratios + sums.constant, 0.0)
    return np.where(np.isfinite(design).all(axis=1), density, np.nan)


def _under_reference(
    state: State, information: Information, mean: Array, variance: Array
) -> tuple[Array, Evidence]:
    """The log densities were the modes to follow the record's reference prior, and the evidence.

    `mean` and `variance` are the further factors' one-step predictions.
    """
    m = state.factors.n_modes
    common = state.factors.record.evidence.prior
    n = len(mean)
    density = np.zeros(n)
    modes = np.zeros((n, m))
    covariance = np.tile(common, (n, 1, 1))
    prior = state.factors.prior.copy()
    for step in np.flatnonzero(information.count).tolist():
        prior[m:, m:] = np.diag(variance[step])
        solved = information.of_step(step, np.append(np.zeros(m), mean[step])).solved(prior, m)
        density[step] = solved.log_likelihood + solved.evidence.log_ratio(common)
        evidence = solved.evidence.under(common)
        modes[step] = evidence.mean[0]
        covariance[step] = evidence.covariances[0]
    return density, Evidence(modes, covariance, common)


def _pass(
    noise: NoiseModel, design: Array, last: Solved | None, y: Array, at: slice
) -> _DensitySums:
    """Given the factors of the `last` pass, each of which owes nothing to later steps."""
    state = noise.state
    outputs = np.arange(at.start, at.stop)
    patterns = state.factors.patterns[:, at]
    normal = state.climatology.at(design, outputs)
    y[~state.varying(noise.seasons, outputs) | np.isnan(normal)] = np.nan
    y, censored, log_jacobian = state.marginals.change_of_variables(noise.time, outputs, y)
    y -= normal
    spread = state.noise_spread(noise.seasons, outputs)
    variance = spread**2
    fitted = np.zeros_like(y) if last is None else last.mean @ patterns
    if last is not None:
        remainder = y - fitted
        limits = (remainder / spread)[censored]
        remainder[censored] = -spread[censored] * inverse_mills_ratio(limits)
        persistent, variance = noise.from_earlier_steps(remainder, outputs)
        y -= persistent
    variance += state.remainder.estimation[at]
    if (errors := noise.climatology_errors(outputs)) is not None:
        variance += errors.variance
    weights = np.nan_to_num(state.outputs.duplicate_weights[at] / variance)

    # By Laplace's method, a censored value is a share of an observation of its score.
    std = weights[censored] ** -0.5
    limits = (y - fitted)[censored] / std
    ratio = inverse_mills_ratio(limits)
    reach = ratio + limits.clip(-FARTHEST_LIMIT, FARTHEST_LIMIT)
    share = np.ones_like(y)
    share[censored] = ratio * reach
    y[censored] = fitted[censored] - std / reach
    log_jacobian[censored] = log_ndtr(limits) + (ratio / reach + LOG_2PI) / 2 + np.log(std)
    information = InformationSums.of(y, patterns, weights, state.layout.n_outputs, share)
    return _DensitySums(information, np.nansum(log_jacobian, axis=1))

"""Project observations on a model's patterns, step by step and with any gaps."""

from __future__ import annotations

from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from climate_oilmm.core.arrays import Array, diagonals
from climate_oilmm.core.likelihood.information import Information, InformationSums, Solved
from climate_oilmm.core.passes import Matrix, Summed
from climate_oilmm.model.conditioning.noise import NoiseModel
from climate_oilmm.model.conditioning.observations import Observations
from climate_oilmm.model.state import Record, State


class Projection(NamedTuple):
    """The factors at each step, from its own values. The rest is None where they are exact.

    `log_likelihood` is under factors that are independent from step to step.
    """

    noise: NoiseModel
    values: Matrix
    record: Record
    information: Information | None = None
    solved: Solved | None = None
    log_likelihood: float = np.nan


class _Sums(NamedTuple):
    information: InformationSums | None
    # P W y, from which the modes of a complete step follow where the noise is isotropic.
    weighted: Summed | None


def project(state: State, observations: Observations) -> Projection:
    factors = state.factors
    n_modes = factors.n_modes
    noise = NoiseModel(state, observations.without_field())
    values = Matrix(observations.values)
    counts = observations.count[state.outputs.active[observations.outputs]]
    # Only the field's own values are part of a complete step, whose projection the modes are.
    own = observations.noise is None
    complete = np.all(counts == len(noise.time)) and np.isfinite(noise.design).all()
    exact = own and factors.by_weights and bool(complete)
    sums = values.map(partial(_pass, noise, None, exact))
    scores = None
    if sums.weighted is not None:
        scores = np.linalg.solve(state.geometry[0], sums.weighted.T).T
    if sums.information is None:
        assert scores is not None
        return Projection(noise, values, Record.exact(scores, factors.record.evidence.prior))

    information = sums.information.information()
    solved = information.solved(
        factors.prior, 0 if noise.refined else n_modes, orthogonal_noise=own
    )
    log_likelihood = solved.log_likelihood
    if noise.refined:
        # Take out what the other steps say of each output's remainder. One pass settles that.
        refined = values.map(partial(_pass, noise, solved.mean, False)).information
        assert refined is not None
        information = refined.information()
        solved = information.solved(factors.prior, n_modes, orthogonal_noise=own)

    evidence = solved.evidence
    if evidence.covariance is not None:
        # An empty step says nothing, though its noise would have differed from the usual.
        evidence.covariance[information.count == 0] = evidence.prior
    mean = np.hstack([evidence.mean, solved.mean[:, n_modes:]])
    variance = np.hstack([diagonals(evidence.covariances), solved.variance[:, n_modes:]])
    if scores is not None:
        whole = sums.information.n_missing == 0
        mean[whole] = scores[whole]
        variance[whole] = 0.0
    record = Record(mean, variance, replace(evidence, mean=mean[:, :n_modes]))
    # What the gaps would have added served only the evidence, and is as large as the data.
    information = replace(information, missing=None)
    return Projection(noise, values, record, information, solved, log_likelihood)


def _pass(noise: NoiseModel, factors: Array | None, exact: bool, y: Array, columns: slice) -> _Sums:
    """Given the `factors` of the pass before, if there was one."""
    state = noise.state
    observations = noise.observations
    outputs = observations.outputs[columns]
    patterns = state.factors.patterns[:, outputs]
    y, variance = noise.innovations(y, columns, factors)
    information = weighted = None
    if not exact:
        weights = noise.weights(columns, variance)
        information = InformationSums.of(y, patterns, weights, len(observations.outputs))
    if factors is None and state.factors.by_weights and observations.noise is None:
        weighted = np.nan_to_num(y) @ (patterns * state.outputs.weights[outputs]).T
    return _Sums(information, weighted)

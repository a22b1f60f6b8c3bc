"""Pick the modes out of a decomposition, by learning the basis with the latent model."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from climate_oilmm.core.arrays import Array, diagonals
from climate_oilmm.core.latents.evidence import Evidence
from climate_oilmm.core.latents.process import Process
from climate_oilmm.core.likelihood.mixing import ANGLE_WIDTH, Complement, learn_mixing
from climate_oilmm.core.residual.persistence import Persistence
from climate_oilmm.field import Field
from climate_oilmm.model.conditioning.observations import Observations
from climate_oilmm.model.conditioning.projection import project
from climate_oilmm.model.fitted import Fitted, Report, signs_of
from climate_oilmm.model.fitting.decomposition import Decomposition, multiply_in_place
from climate_oilmm.model.fitting.options import FitOptions
from climate_oilmm.model.state import Record, State

# In radians. A wider prior forecasts no better, and spreads a pattern such as El Nino over modes.
NARROW_ANGLE_WIDTH = 0.02


def learn_modes(
    field: Field,
    decomposition: Decomposition,
    process: Process,
    options: FitOptions,
    tick: Callable[[], object],
) -> Fitted:
    """Rotate the modes among the factors, and train the latent model on them, in one search."""
    m = decomposition.n_modes
    x = field.time.steps[:, None]
    state = decomposition.state
    n = len(x)
    weights = state.outputs.weights
    scores = state.factors.record.factors
    outside = float(weights @ decomposition.mean_square)
    total = float(np.sum(scores**2) / n + outside)
    if state.factors.by_weights:
        evidence = Evidence.exact(scores)
        counted = weights[weights > 0]
        complement = Complement(n * outside, n * (len(counted) - m), -np.log(counted).sum())
    else:
        projection = project(state, Observations.of(field, decomposition.count))
        state = state.with_factors(record=projection.record)
        evidence = projection.record.evidence
        complement = None
        reference = projection.log_likelihood
    # Before the search, which moves chance persistence from the further factors to the modes.
    if options.residual and len(state.factors.prior) > m:
        further = Persistence.of(
            state.factors.record.factors[state.seen, m:], x[state.seen, 0], drift=None
        )
        state = state.with_factors(
            drift=(float(further.chains[0][1, 0]), float(further.drift_scale[0]))
        )
    mixing = learn_mixing(
        process,
        x,
        evidence,
        m,
        complement=complement,
        learn_basis=bool(options.learn_basis),
        orthogonal=options.orthogonal,
        angle_width=ANGLE_WIDTH if options.learn_basis == "free" else NARROW_ANGLE_WIDTH,
        tick=tick,
    )
    state = _mixed(state, mixing.matrix)
    process = mixing.process
    evidence = state.factors.record.evidence
    if complement is not None:
        reference = mixing.outside + mixing.evidence.reference_log_density()
    # The reference is the log density of the data, were the modes to follow the evidence's prior.
    gain = process.log_ratio(x, mixing.evidence)
    likelihood = None if gain is None else float(reference + gain)
    if not options.residual:
        state = _with_white_residual(state, decomposition, mixing.level)

    unit = signs_of(state.factors.patterns[:m], state) / process.modes(x, evidence).std(axis=0)
    # Gram-Schmidt in chain order, so that the shares of a general basis add up too.
    separate = evidence.mean @ np.linalg.cholesky(state.geometry[0][:m, :m])
    report = Report(
        np.diag(unit),
        np.mean(separate**2, axis=0) / total,
        likelihood,
        mixing.learned,
        decomposition.missing_share,
        n,
        decomposition.count,
    )
    settings = options.settings(state, process.drivers, mixing.learned) | decomposition.settings
    return Fitted(state, process, report, settings, field.lazy, field.order)


def _mixed(state: State, matrix: Array) -> State:
    """With the leading factors replaced by factors @ `matrix`, and the patterns to match."""
    old = state.factors
    m = old.n_modes
    record = old.record
    change = np.eye(len(old.patterns))
    change[: len(matrix), : len(matrix)] = matrix
    factors = record.factors @ change
    prior = change.T @ old.prior @ change
    prior[m:] *= np.eye(len(prior))[m:]
    prior[:m, m:] = 0.0
    if old.by_weights:
        record = Record.exact(factors, prior[:m, :m])
    else:
        evidence = replace(record.evidence.mapped(matrix), mean=factors[:, :m])
        variance = np.hstack([diagonals(evidence.covariances), record.variance[:, m:]])
        record = Record(factors, variance, evidence)
    patterns = multiply_in_place(np.linalg.inv(change), old.patterns)
    return state.with_factors(patterns=patterns, prior=prior, record=record)


def _with_white_residual(state: State, decomposition: Decomposition, level: float) -> State:
    """With the further patterns and all persistence left to the noise."""
    factors = state.factors
    remainder = state.remainder
    outputs = state.outputs
    m = factors.n_modes
    record = factors.record
    noise = remainder.noise + remainder.estimation
    variance = noise * outputs.active
    if factors.by_weights:
        noise = level / outputs.weights.clip(1e-6 * outputs.weights.max())
        variance = (
            decomposition.mean_square + np.diag(factors.prior)[m:] @ factors.patterns[m:] ** 2
        )
        for at in state.layout.slices:
            variance[at] = variance[at][outputs.active[at]].mean() * outputs.active[at]
    patterns = factors.patterns[:m].copy()
    record = Record(record.factors[:, :m], record.variance[:, :m], record.evidence)
    white = Persistence.none(len(noise))
    return replace(
        state,
        climatology=replace(state.climatology, covariance=None),
        factors=replace(factors, patterns=patterns, prior=factors.prior[:m, :m], record=record),
        remainder=replace(
            remainder, noise=noise, variance=variance, estimation=0 * noise, persistence=white
        ),
    )

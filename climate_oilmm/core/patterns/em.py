"""Patterns, climatology and noise from data with any gaps, by variational EM.

`factor_model.py` has the model. Its factors are independent from step to step, and then the
orthogonal and the ordinary noise models are the same, so this finds the subspace of the modes.
One pass over the data updates every output's coefficients and gathers what they say about the
factors. `priors.py` has what each output's prior takes from its `neighbours`.
"""

from __future__ import annotations

from collections import deque
from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np
from scipy.sparse import csr_array

from climate_oilmm.core.arrays import Array, evenly_spaced, pack, times_vector, unpack
from climate_oilmm.core.memory import HELD_VALUES
from climate_oilmm.core.passes import Matrix
from climate_oilmm.core.patterns import priors
from climate_oilmm.core.patterns.eofs import OVERSAMPLING, Gram, randomised_spectrum, signs_in_time
from climate_oilmm.core.patterns.factor_model import (
    Estimate,
    Groups,
    Problem,
    Update,
    start_tile,
    update_tile,
)
from climate_oilmm.core.residual.persistence import Persistence, lagged_rows
from climate_oilmm.core.stacks import invert
from climate_oilmm.core.threads import map_threads, stretches

# EM has converged when two passes change the missing values by less than this: see `_moved`.
TOLERANCE = 0.014
# The same for one pass and the noise's level, which the likeliest patterns approach more slowly.
LIKELIHOOD_TOLERANCE = 1e-4
# Before so many passes the remainder still holds factors, whose persistence is not its own.
WHITE_PASSES = 2
# Passes are most of a fit's time, unless values times coefficients squared are below CHEAP_WORK.
MAX_PASSES = 14
CHEAP_WORK = 1e8
# Past so many steps the priors, which settle slowly, matter little, and half the passes will do.
LONG_RECORD = 2000
# A field too large to hold is learned on a sample of its outputs, of about this many values.
SAMPLE_VALUES = 1_500_000
# A start with a larger share would switch weak factors off, and they never come back.
MOST_FIRST_NOISE = 0.2
# The prior variance of a constant that has no neighbours to follow: in effect, flat.
FLAT_PRIOR = 1e6
# A mode that was asked for keeps this prior variance and this variance, as shares of an output's.
LEAST_MODE_PRIOR = 0.01
LEAST_MODE_VARIANCE = 1e-6
# A factor is dropped once all outputs together get under this from it, in units of their noise.
LEAST_SIGNAL = 0.01
# A step's weight also tempers its likelihood of the factors. Above this it is not worth the time.
TEMPERED_BELOW = 0.7


def fit_factors(
    matrix: Matrix,
    problem: Problem,
    n_factors: int,
    neighbours: csr_array | None = None,
    tick: Callable[[], object] = lambda: None,
) -> Estimate:
    """The patterns come out orthonormal under the problem's weights, in order of variance."""
    q = problem.design.shape[1]
    mix = priors.orthogonal_harmonics(problem)
    problem = replace(problem, design=problem.design @ mix)
    if neighbours is None:
        neighbours = priors.no_neighbours(problem)
    if matrix.size <= HELD_VALUES:
        estimate = _fit(matrix, problem, n_factors, neighbours, tick)
    else:
        estimate = _fit_to_sample(matrix, problem, n_factors, tick)
        # Long records need no help from their neighbours, so one pass serves them.
        long_records = np.quantile(problem.count[problem.active], 0.05) > 100
        if long_records:
            neighbours = priors.no_neighbours(problem)
        for _ in range(1 if long_records else 3):
            estimate = _step(matrix, problem, estimate, neighbours)
            tick()

    priors.add_error_of_centres(estimate, neighbours, problem)
    estimate.coefficients[:q] = mix @ estimate.coefficients[:q]
    error = estimate.errors.climatology
    error[:] = pack(mix @ unpack(np.eye(len(error)), q) @ mix.T).T @ error
    return _on_principal_axes(estimate, problem)


def maximise_likelihood(matrix: Matrix, problem: Problem, start: Estimate) -> Estimate:
    """Go on from `fit_factors` to the likeliest patterns, for a given noise shape and no terms.

    With point estimates for the loadings, the same steps are EM for probabilistic PCA (Tipping and
    Bishop, 1999). The loadings' prior variance is the output's own, which steadies a short record.
    """
    problem = replace(problem, variational=False, n_modes=0, duplicate_weights=1.0 * problem.active)
    n_factors = start.factors.shape[1]
    # At unit size, a mode that the prior had shrunk away starts afresh and not from a saddle point.
    factors = start.factors / np.sqrt(np.mean(start.factors**2, axis=0))
    estimate = replace(
        start,
        factors=factors,
        axes=np.zeros_like(start.axes),
        prior_variance=np.ones(n_factors),
        step_weights=np.ones(len(factors)),
    )
    # A large field gets fewer passes, and needs fewer.
    for _ in range(int(np.clip(HELD_VALUES // matrix.size, 3, 100))):
        before = estimate.noise
        estimate = _step(matrix, problem, estimate, priors.no_neighbours(problem))
        if np.abs(np.log(estimate.noise / before))[problem.active].mean() < LIKELIHOOD_TOLERANCE:
            break
    return _on_principal_axes(estimate, problem)


def _fit(
    matrix: Matrix,
    problem: Problem,
    n_factors: int,
    neighbours: csr_array,
    tick: Callable[[], object],
) -> Estimate:
    estimate = _start(matrix, problem, n_factors, neighbours)
    most = np.clip(MAX_PASSES * LONG_RECORD // matrix.shape[0], MAX_PASSES // 2, MAX_PASSES)
    tolerance = TOLERANCE
    if matrix.size * len(estimate.coefficients) ** 2 <= CHEAP_WORK:
        most = 3 * MAX_PASSES
        tolerance /= 4
    history: deque[Estimate] = deque(maxlen=3)
    for done in range(most):
        persistent = problem.persistent and done >= WHITE_PASSES
        estimate = _step(matrix, problem, estimate, neighbours, persistent)
        tick()
        history.append(estimate)
        # Two passes are compared, as what persists swings from one to the next.
        if done > WHITE_PASSES and _moved(history[0], estimate, problem) < tolerance:
            break
    return estimate


def _moved(before: Estimate, after: Estimate, problem: Problem) -> float:
    """The relative change at the missing values, summed, over the number of all values.

    It is that of the climatology, of the noise, and of the factors' variance, which the steps'
    weights show. With few gaps it is soon small, as the EOFs are then all but the answer.
    """
    q = problem.design.shape[1]
    old, new = (each.noise + each.errors.persistent for each in (before, after))
    cycles = np.linalg.norm(after.coefficients[:q] - before.coefficients[:q], axis=0)
    by_output = np.maximum(np.abs(np.log(new / old)), cycles / np.sqrt(2 * after.variance))
    by_step = np.abs(np.log(after.step_weights / before.step_weights))
    missing = 1 - problem.count / problem.has_data.sum()
    return np.mean((missing * by_output)[problem.active]) + by_step[problem.has_data].mean()


def _fit_to_sample(
    matrix: Matrix, problem: Problem, n_factors: int, tick: Callable[[], object]
) -> Estimate:
    """Factors from evenly spread outputs, as a start for a pass over them all."""
    n, q = problem.design.shape
    p = matrix.shape[1]
    active = np.flatnonzero(problem.active)
    chosen = active[evenly_spaced(len(active), max(SAMPLE_VALUES // n, 20 * n_factors))]
    sample = replace(problem.at(chosen), persistent=False)
    found = _fit(
        Matrix(matrix.columns(chosen)), sample, n_factors, priors.no_neighbours(sample), tick
    )
    # The next pass has no centres yet, so its priors must span the coefficients themselves.
    found.prior_variance[1:q] = priors.usual_size(
        found.coefficients[1:q], found.variance, sample.active
    )
    # Steps with the same gaps in the sample may have others elsewhere.
    return replace(
        found,
        steps=Groups.of(np.arange(n)),
        covariances=found.covariances[found.steps.index],
        coefficients=np.zeros((len(found.coefficients), p)),
        variance=np.full(p, np.median(found.variance)),
        noise=np.full(p, np.median(found.noise)),
        coverage=None,
    )


def _start(matrix: Matrix, problem: Problem, n_factors: int, neighbours: csr_array) -> Estimate:
    """A rough climatology output by output, and the EOFs of its anomalies.

    An unfilled gap would get a weak EOF to itself, which EM is slow to give up. So each pass fills
    the gaps from more of the EOFs found so far, as in DINEOF (Beckers and Rixen, 2003).
    """
    n, q = problem.design.shape
    n_outputs = problem.active.sum()
    ranks = [0, n_factors // 8, n_factors // 4, n_factors // 2]
    rough = matrix.map(partial(start_tile, problem))
    missing = rough.n_gaps / n_outputs
    # A step with a hole starts with little weight, and its EOFs are too poor to fill it from.
    weights = ((1 - missing) / np.quantile(1 - missing[problem.has_data], 0.9)).clip(0.1, 1) ** 4
    passes: list[Gram] = []

    def tile(basis: Array, rank: int, y: Array, columns: slice) -> Gram:
        gaps = np.isnan(y)
        y -= problem.design @ rough.coefficients[:, columns]
        y[gaps] = 0.0
        y *= np.sqrt(problem.weights[columns] * problem.duplicate_weights[columns])
        y += gaps * (weights[:, None] * basis[:, :rank] @ (basis[:, :rank].T @ y))
        return Gram(y @ (y.T @ basis), np.einsum("tj,tj->", y, y))

    def multiply(basis: Array) -> Array:
        passes[:] = [matrix.map(partial(tile, basis, ranks.pop(0)))]
        return passes[0].image

    # Past the matrix's rank the basis would be rounding error, which the next fill would pick up.
    width = min(n, n_outputs, n_factors + OVERSAMPLING)
    scores = randomised_spectrum(multiply, n, width, len(ranks), n).scores[:, :n_factors]
    factors = scores / np.sqrt(np.mean(scores**2, axis=0))
    n_factors = factors.shape[1]
    variance = priors.anomaly_variance(rough.squares, neighbours, problem)
    sizes = priors.usual_size(rough.coefficients, variance, problem.active)
    prior_variance = np.append(sizes, 1 / np.arange(1, n_factors + 1))
    prior_variance[: min(q, 1)] = FLAT_PRIOR
    # What the fill has left of the gaps is noise too.
    unfilled = missing * (1 - weights * (1 - missing))
    noise_share = 1 - np.sum(scores**2) / passes[0].trace + unfilled[problem.has_data].mean()
    steps = Groups.of(rough.checksums)
    return Estimate(
        coefficients=np.vstack([rough.coefficients, np.zeros((n_factors, len(variance)))]),
        factors=factors,
        steps=steps,
        covariances=np.zeros((len(steps.firsts), n_factors * (n_factors + 1) // 2), np.float32),
        axes=np.eye(n_factors),
        variance=variance,
        noise=np.clip(noise_share, priors.LEAST_NOISE, MOST_FIRST_NOISE) * variance,
        prior_variance=prior_variance,
        step_weights=weights,
        coverage=rough.coverage,
    )


def _step(
    matrix: Matrix,
    problem: Problem,
    estimate: Estimate,
    neighbours: csr_array,
    persistent: bool = False,
) -> Estimate:
    """One pass: update the coefficients, the factors, the noise and the priors, in that order."""
    q = problem.design.shape[1]
    centres = priors.prior_centres(estimate, neighbours, problem)
    lagged = lagged_rows(problem.t) if persistent else None
    update = matrix.map(partial(update_tile, problem, estimate, centres, lagged))
    weights = estimate.step_weights / estimate.step_weights.sum()
    estimate = _update_factors(update, problem, estimate)

    # Parameter expansion (Liu, Rubin and Wu, 1998) speeds EM up: hand the factors' cycle to the
    # climatology, make them white again, and turn them to the principal axes of the loadings.
    design = problem.design
    cycle = np.linalg.lstsq(design.T * weights @ design, design.T * weights @ estimate.factors)[0]
    factors = estimate.factors - design @ cycle
    covariance = estimate.summed_covariance(estimate.steps.sums(weights))
    root = np.linalg.cholesky(factors.T * weights @ factors + covariance)
    scale = problem.duplicate_weights * estimate.noise_share(slice(None)) / estimate.noise
    loadings = update.coefficients[q:] * np.sqrt(scale)
    sizes, axes = np.linalg.eigh(root.T @ (loadings @ loadings.T) @ root)
    mix = root @ axes[:, ::-1]
    change = np.eye(len(update.coefficients))
    change[:q, q:] = cycle
    change[q:, q:] = mix.T
    coefficients = change @ update.coefficients

    n_outputs = problem.duplicate_weights.sum()
    modes = slice(q, q + problem.n_modes)
    shares = sizes[::-1][: problem.n_modes].clip(1e-30) / n_outputs
    coefficients[modes] *= np.sqrt(LEAST_MODE_VARIANCE / shares).clip(1)[:, None]
    noise = priors.pooled_noise(update.squares, estimate.variance, problem)
    signal = coefficients**2 @ (problem.duplicate_weights / noise)
    kept = (signal > LEAST_SIGNAL) | (not problem.variational)
    kept[: q + max(problem.n_modes, 1)] = True
    change = change[kept]
    coefficients = coefficients[kept]
    to_factors = np.linalg.inv(mix)[kept[q:]]
    persistence = None
    if update.products is not None and update.pairs is not None:
        persistence = Persistence.fit(update.products, update.pairs)
    estimate = replace(
        estimate,
        coefficients=coefficients * problem.active,
        factors=factors @ to_factors.T,
        axes=to_factors,
        noise=noise,
        coverage=update.coverage,
        persistence=persistence,
        errors=update.errors,
    )
    if not problem.variational:
        return estimate

    # Automatic relevance determination: a factor that the data do not support shrinks away.
    departures = coefficients - priors.prior_centres(estimate, neighbours, problem)
    squares = np.einsum("kj,kj,j->k", departures, departures, scale)
    prior_variance = (squares + np.diag(change @ update.covariance @ change.T)) / n_outputs
    prior_variance[modes] = prior_variance[modes].clip(LEAST_MODE_PRIOR)
    if q and not neighbours.nnz:
        prior_variance[0] = FLAT_PRIOR
    return replace(estimate, prior_variance=prior_variance + 1e-12)


def _update_factors(update: Update, problem: Problem, estimate: Estimate) -> Estimate:
    """Cov[f_t] = (I + J_t)^-1 and E[f_t] = Cov[f_t] h_t. Overwrites the estimate's `covariances`.

    A step with a large hole can be fitted by patterns that are wrong in the hole. So each counts by
    the share that the noise has in the variance of its whole field, given its values.
    """
    steps = estimate.steps
    precision = update.precision.stack()
    factors = update.shift
    identity = np.eye(factors.shape[1])
    whole = unpack(update.whole, len(identity))
    covariances = estimate.covariances[:, : len(update.whole)]
    weights = np.empty(len(covariances))

    def solve(groups: slice) -> None:
        own = precision[groups]
        covariance = invert(own + identity)[0]
        hidden = np.einsum("gab,gab->g", covariance, whole - own).clip(0) * problem.variational
        weight = weights[groups] = 1 / (1 + hidden / problem.duplicate_weights.sum())
        if np.any(again := weight < TEMPERED_BELOW):
            covariance[again] = invert(own[again] * weight[again, None, None] + identity)[0]
        covariances[groups] = pack(covariance)
        rows = np.flatnonzero((steps.index >= groups.start) & (steps.index < groups.stop))
        covariance[again] *= weight[again, None, None]
        for part in stretches(len(rows), identity.size):
            at = rows[part]
            factors[at] = times_vector(covariance[steps.index[at] - groups.start], factors[at])

    map_threads(solve, stretches(len(weights), identity.size))
    return replace(
        estimate,
        factors=factors,
        covariances=covariances,
        axes=identity,
        step_weights=weights[steps.index],
    )


def _on_principal_axes(estimate: Estimate, problem: Problem) -> Estimate:
    """With orthonormal patterns, and without the factors that the prior has switched off."""
    q = problem.design.shape[1]
    patterns = estimate.patterns
    sizes, axes = np.linalg.eigh((patterns * problem.weights) @ patterns.T)
    kept = np.flatnonzero(sizes > 1e-10 * sizes[-1])[::-1]
    spread = np.sqrt(sizes[kept])
    axes = axes[:, kept] * signs_in_time(estimate.factors @ axes[:, kept])
    return replace(
        estimate,
        coefficients=np.vstack([estimate.coefficients[:q], (axes / spread).T @ patterns]),
        factors=estimate.factors @ (axes * spread),
        axes=(axes * spread).T @ estimate.axes,
    )

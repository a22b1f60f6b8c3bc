"""Patterns, climatology and noise from data with any gaps, by variational EM.

Each output is a regression on the climatology's terms and on factors that are independent from
step to step. With such factors the orthogonal and the ordinary noise models are one and the
same, so this finds the subspace of the modes. One pass updates every output's coefficients and
gathers what they say about the factors. An output's prior is centred on its neighbours, which
is how a short record borrows from them. See Ilin and Raiko (2010) for variational PCA with gaps.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import partial

import numpy as np
from scipy import sparse

from climate_oilmm.core.arrays import Array, pack, packed_outer, times_vector, unpack
from climate_oilmm.core.passes import Arrays, Matrix
from climate_oilmm.core.patterns.em_tiles import start_tile, update_tile
from climate_oilmm.core.patterns.eofs import randomised_spectrum, signs_in_time
from climate_oilmm.core.patterns.survey import Survey
from climate_oilmm.core.residual.neighbours import Neighbourhood
from climate_oilmm.core.residual.persistence import Persistence, lagged_rows
from climate_oilmm.core.stacks import Stack, invert
from climate_oilmm.core.threads import map_threads, stretches

MIN_PASSES = 8
MAX_PASSES = 14
MAX_SMALL_PASSES = 40
SMALL_WORK = 1e8
SETTLED = 2e-3
# A larger field is learned on a sample of its outputs first, and then passed over once or twice.
LARGE_VALUES = 12_000_000
SAMPLE_VALUES = 1_500_000
# As shares of an output's variance: of the usual share, and in any case.
NOISE_FLOOR = 0.02
LEAST_NOISE = 1e-9
POOLED_VALUES = 6
TREND_POWER = 2
START_NOISE = 0.2
# The weight of all outputs together, against that of an output's neighbours.
EVERYONE = 1e-3
# The modes that were asked for keep this much prior variance, and this much variance, as shares.
MODE_PRIOR = 0.01
LEAST_MODE = 1e-6


@dataclass(frozen=True)
class Problem:
    """`design` is (n, q), with the constant first. `shape`, if given, fixes noise up to scale.

    The first `firm` factors are never switched off. `trend` says that the last term is a line.
    """

    design: Array
    t: Array
    weights: Array
    votes: Array
    count: Array
    shape: Array | None
    persistent: bool
    firm: int
    trend: bool

    @property
    def waves(self) -> slice:
        return slice(1, max(1, self.design.shape[1] - self.trend))


@dataclass(frozen=True)
class Estimate:
    """`theta` is (q + R, p): climatology, then patterns. The factors have this `mean`.

    `second` has each step's packed second moments of the terms and factors, in coordinates that
    `turn` takes to the present ones. It is a fit's largest array, so each pass overwrites it.
    """

    theta: Array
    mean: Array
    second: Array
    turn: Array
    variance: Array
    noise: Array
    prior_variance: Array
    persistence: Persistence | None = None
    # By output: what other steps explain of the remainder (`slow`), what the patterns' errors add
    # to it (`estimation`), the packed covariance of the climatology's coefficients (`error`),
    # and how much of the cycle it saw (`coverage`).
    columns: Arrays = field(default_factory=dict)

    @property
    def factor_moments(self) -> tuple[Array, Array]:
        """The factors' mean products over all steps, and each one's variance at each step."""
        turn = self.turn[len(self.turn) - self.mean.shape[1] :]
        squares = packed_outer(turn) * pack(2 - np.eye(turn.shape[1]))
        products = turn @ unpack(self.second.mean(axis=0), turn.shape[1]) @ turn.T
        return products, (self.second @ squares.T - self.mean**2).clip(0)

    def used_share(self, count: Array) -> Array:
        """The share of each output's values that its coefficients take up, neighbours aside."""
        q = len(self.theta) - self.mean.shape[1]
        seen = self.theta[q:].any(axis=0)
        signal = np.mean(self.mean**2, axis=0) * (self.theta[q:] ** 2 @ (1 / self.variance))
        used = np.full(len(count), float(q))
        for strength in signal / seen.sum():
            ratio = strength * count * self.variance / self.noise
            used += ratio / (1 + ratio)
        return used / (count + 1)


def fit_factors(
    matrix: Matrix,
    found: Survey,
    design: Array,
    t: Array,
    count: int,
    *,
    weights: Array,
    shape: Array | None = None,
    persistent: bool = False,
    firm: int = 0,
    trend: bool = False,
    places: Neighbourhood | None = None,
    tick: Callable[[], object] = lambda: None,
) -> Estimate:
    """The patterns come out orthonormal under `weights`, in order of variance."""
    problem = Problem(
        design, t, weights * found.active, found.votes, found.count, shape, persistent, firm, trend
    )
    apart = _waves_apart(design[found.by_step > 0], problem.waves)
    problem = replace(problem, design=design @ apart)
    p = matrix.shape[1]
    averaging = (
        sparse.csr_array((p, p)) if places is None else places.averaging(found.count.clip(1, 200))
    )
    if matrix.size <= LARGE_VALUES:
        state = _iterate(matrix, problem, averaging, count, tick)
    else:
        wanted = max(SAMPLE_VALUES // len(t), 20 * count)
        chosen = np.flatnonzero(found.active)
        chosen = chosen[np.linspace(0, len(chosen) - 1, min(wanted, len(chosen))).astype(int)]
        some = Problem(
            problem.design, t, problem.weights[chosen], problem.votes[chosen], found.count[chosen],
            None if shape is None else shape[chosen], False, firm, trend,
        )  # fmt: skip
        nobody = sparse.csr_array((len(chosen), len(chosen)))
        small = _iterate(Matrix(matrix.columns(chosen)), some, nobody, count, tick)
        variance, noise = (np.full(p, np.median(a)) for a in (small.variance, small.noise))
        theta = np.zeros((len(small.theta), p))
        q = design.shape[1]
        # The first pass has no centres yet, so its priors must span the coefficients themselves.
        small.prior_variance[1:q] = _usual_size(small.theta[1:q], small.variance, some.votes > 0)
        state = replace(small, theta=theta, variance=variance, noise=noise, columns={})
        # Long records need no help from their neighbours, so one pass serves them.
        if lone := np.quantile(found.count[found.active], 0.05) > 100:
            averaging = sparse.csr_array((p, p))
        for _ in range(1 if lone else 3):
            state = _step(matrix, problem, state, averaging, persist=False)
            tick()
    _widen_by_neighbours(state, averaging, problem)
    q = len(apart)
    error = state.columns["error"]
    state.theta[:q] = apart @ state.theta[:q]
    state.columns["error"] = pack(apart @ unpack(np.eye(len(error)), q) @ apart.T).T @ error
    return _on_principal_axes(state, problem)


def _waves_apart(design: Array, waves: slice) -> Array:
    """Mix the terms so that the waves are orthogonal over these steps, as over whole years.

    Over one season they are nearly alike, and a prior for each by itself would mean nothing.
    """
    mix = np.eye(design.shape[1])
    at = slice(waves.stop)
    if waves.stop > 1:
        root = np.linalg.qr(design[:, at]).R
        mix[at, waves] = np.linalg.inv(root / np.sign(np.diag(root))[:, None])[:, waves]
        mix[at, waves] *= np.sqrt(len(design) / 2)
    return mix


def _iterate(
    matrix: Matrix,
    problem: Problem,
    averaging: sparse.csr_array,
    count: int,
    tick: Callable[[], object],
) -> Estimate:
    state = _start(matrix, problem, averaging, count)
    small = matrix.size * len(state.theta) ** 2 <= SMALL_WORK
    for number in range(MAX_SMALL_PASSES if small else MAX_PASSES):
        before = state.noise
        state = _step(matrix, problem, state, averaging, problem.persistent and number >= 2)
        tick()
        change = np.abs(np.log(state.noise / before))[problem.votes > 0].mean()
        if number + 1 >= MIN_PASSES and change < SETTLED:
            break
    return state


def _start(matrix: Matrix, problem: Problem, averaging: sparse.csr_array, count: int) -> Estimate:
    """A rough climatology output by output, and the leading directions of what it leaves."""
    n, q = problem.design.shape
    active = problem.votes > 0
    found: Arrays = {}

    def multiply(basis: Array) -> Array:
        tile = partial(start_tile, problem.design, problem.waves, basis)
        found.update(matrix.sweep(tile, weights=problem.weights, votes=problem.votes))
        return found["image"]

    spectrum = randomised_spectrum(multiply, n, count, 2, n)
    mean = spectrum.scores[:, :count] / np.sqrt(np.mean(spectrum.scores[:, :count] ** 2, axis=0))
    count = mean.shape[1]
    # The climatology takes up q of an output's values, which say nothing of its variance.
    known = (problem.count - max(q, 1)).clip(0)
    own = found["squares"] / known.clip(1)
    usual = np.median(own[active & (own > 0)])
    near = averaging @ (own * known) / (averaging @ known).clip(1e-12)
    variance = (known * own + 3 * np.where(near > 0, near, usual) * (known < 50)) / (known + 3)
    variance = np.where(variance > 0, variance, usual)
    theta = np.vstack([found["coefficients"], np.zeros((count, len(own)))])
    prior_variance = np.append(
        _usual_size(found["coefficients"], variance, active), 1 / np.arange(1.0, count + 1)
    )
    prior_variance[: min(q, 1)] = 1e6
    noise = START_NOISE * variance
    size = len(theta)
    columns = {"coverage": found["coverage"]}
    second = np.empty((n, size * (size + 1) // 2))
    for rows in stretches(*second.shape):
        second[rows] = packed_outer(np.hstack([problem.design[rows], mean[rows]]))
    return Estimate(
        theta, mean, second, np.eye(size), variance, noise, prior_variance, None, columns
    )


def _usual_size(coefficients: Array, variance: Array, active: Array) -> Array:
    """Each coefficient's mean square, as a share of its output's variance."""
    return np.mean(coefficients[:, active] ** 2 / variance[active], axis=1) + 0.1


def _prior_centre(state: Estimate, averaging: sparse.csr_array, problem: Problem) -> Array:
    """Each coefficient regressed on its neighbours' average; the constant follows them fully."""
    theta = state.theta
    waves = problem.waves
    near = (averaging @ theta.T).T
    if state.columns:
        # The cycle comes from the neighbours that saw all of it, or else from all outputs that did.
        worth = state.columns["coverage"] * problem.votes + 1e-12
        spread = np.sqrt(state.variance)
        usual = np.mean(theta[waves] * worth / spread, axis=1, keepdims=True) * spread
        total = (averaging @ (theta[waves] * worth).T).T + EVERYONE * usual
        near[waves] = total / (averaging @ worth + EVERYONE * worth.mean())
    weighted = near * problem.votes
    slope = np.einsum("kj,kj->k", weighted, theta) / (
        np.einsum("kj,kj->k", weighted, near) + 1e-300
    )
    if problem.design.shape[1]:
        near[0] = np.where(averaging.sum(axis=1) > 0, near[0], theta[0])
        slope[0] = 1.0
    near *= slope.clip(0, 1)[:, None]
    return near


def _widen_by_neighbours(state: Estimate, averaging: sparse.csr_array, problem: Problem) -> None:
    """A prior's centre is itself in doubt where none of the neighbours saw the whole cycle."""
    q = problem.design.shape[1]
    waves = problem.waves
    error = state.columns["error"]
    usual = _usual_size(state.theta[waves], state.variance, problem.votes > 0)
    known = averaging @ (problem.count * state.columns["coverage"]) / state.noise
    doubt = (averaging.sum(axis=1) > 0) / (known + 1 / np.outer(usual, state.variance))
    for at in np.array_split(np.arange(len(known)), 1 + len(known) // 8192) if len(usual) else ():
        prior = np.outer(state.variance[at], state.prior_variance[waves])
        through = unpack(error[:, at].T, q)[:, :, waves] / prior[:, None]
        error[:, at] += pack(through * doubt.T[at, None] @ through.mT).T


def _step(
    matrix: Matrix, problem: Problem, state: Estimate, averaging: sparse.csr_array, persist: bool
) -> Estimate:
    n, q = problem.design.shape
    size = len(state.theta)
    active = problem.votes > 0
    regressors = np.hstack([problem.design, state.mean])
    given = {
        "centre": _prior_centre(state, averaging, problem),
        "variance": state.variance,
        "noise": state.noise,
        "votes": problem.votes,
    }
    if problem.trend:
        # A short record's slope is mostly its own slow wandering, so it leans on its neighbours.
        given["trend_trust"] = (problem.count.clip(1) / n) ** TREND_POWER
    if state.persistence is not None:
        given |= {"theta": state.theta, **vars(state.persistence)}
    earlier = lagged_rows(problem.t) if persist else None
    tile = partial(
        update_tile, regressors, state.second, state.turn, problem.waves, q, state.prior_variance,
        problem.t, earlier, len(active),
    )  # fmt: skip
    found = matrix.sweep(tile, **given)

    noise = _pooled_noise(found["squares"], state.variance, problem)
    # The sums were weighted by each output's own fresh noise, which pooling moves only a little.
    precision = Stack.among(found, "precision")
    second = state.second
    mean = found["shift"]

    def expect(rows: slice) -> Array:
        firsts, run = precision.runs(rows)
        covariance = invert(precision[firsts] + np.eye(size - q))[0]
        mean[rows] = times_vector(covariance[run], mean[rows])
        packed = pack(covariance)[run]
        second[rows] = packed_outer(np.hstack([problem.design[rows], mean[rows]]))
        second[rows, -packed.shape[1] :] += packed
        return unpack(packed.sum(axis=0), size - q)

    covariance = sum(map_threads(expect, stretches(n, size**2))) / n

    # Parameter expansion: hand the factors' cycle to the climatology, and make them white again.
    drift = np.linalg.lstsq(problem.design, mean, rcond=None)[0]
    mean -= problem.design @ drift
    root = np.linalg.cholesky(mean.T @ mean / n + covariance)
    scaled = found["theta"][q:] * np.sqrt(problem.votes / state.variance)
    sizes, axes = np.linalg.eigh(root.T @ (scaled @ scaled.T) @ root)
    mix = root @ axes[:, ::-1]
    change = np.eye(size)
    change[:q, q:] = drift
    change[q:, q:] = mix.T
    theta = change @ found["theta"]
    unmix = np.linalg.inv(mix)
    firm = slice(q, q + problem.firm)
    shares = sizes[::-1][: problem.firm].clip(1e-30) / problem.votes.sum()
    theta[firm] *= np.sqrt(LEAST_MODE / shares).clip(1)[:, None]

    columns = {name: found[name] for name in ("slow", "estimation", "error", "coverage")}
    state = replace(state, theta=theta * active, columns=columns)
    deviations = theta - _prior_centre(state, averaging, problem)
    spread = np.einsum("kj,kj,j->k", deviations, deviations, problem.votes / state.variance)
    prior_variance = (spread + np.diag(change @ found["doubt"] @ change.T)) / problem.votes.sum()
    prior_variance[firm] = prior_variance[firm].clip(MODE_PRIOR)
    if q and not averaging.nnz:
        prior_variance[0] = 1e6
    return Estimate(
        state.theta, mean @ unmix.T, second, np.linalg.inv(change).T, state.variance, noise,
        prior_variance + 1e-12,
        Persistence.fit(found["products"], found["pairs"]) if persist else None,
        columns,
    )  # fmt: skip


def _pooled_noise(squares: Array, variance: Array, problem: Problem) -> Array:
    """Each output's noise, with a floor, and drawn toward the usual share of the variance."""
    active = problem.votes > 0
    count = problem.count.clip(1)
    if problem.shape is not None:
        level = np.sum((squares / problem.shape)[active]) / count[active].sum()
        return problem.shape * max(level, LEAST_NOISE * np.mean((variance / problem.shape)[active]))
    share = (squares / count / variance).clip(LEAST_NOISE)
    usual = np.exp(np.average(np.log(share), weights=count * problem.votes))
    own = count / (count + POOLED_VALUES) * active
    return variance * np.maximum(share**own * usual ** (1 - own), NOISE_FLOOR * usual)


def _on_principal_axes(state: Estimate, problem: Problem) -> Estimate:
    q = problem.design.shape[1]
    patterns = state.theta[q:]
    sizes, axes = np.linalg.eigh((patterns * problem.weights) @ patterns.T)
    # The prior switches off factors that the data do not support.
    alive = np.flatnonzero(sizes > 1e-10 * sizes[-1])[::-1]
    axes = axes[:, alive] * signs_in_time(state.mean @ axes[:, alive])
    stretch = axes * np.sqrt(sizes[alive])
    return replace(
        state,
        theta=np.vstack([state.theta[:q], (axes / np.sqrt(sizes[alive])).T @ patterns]),
        mean=state.mean @ stretch,
        turn=np.vstack([state.turn[:q], stretch.T @ state.turn[q:]]),
    )

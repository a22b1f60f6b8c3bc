"""Joint draws of the factors, given what each step's own values say of them.

The modes come from the latent model, and each further factor from its own persistence. Draws give
the links between steps. Each step's own covariance is then made exact, so that few are enough.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from climate_oilmm.core.arrays import (
    Array,
    balanced_normals,
    diagonals,
    draw_covariance,
    times_vector,
    with_covariance,
)
from climate_oilmm.core.latents.evidence import Evidence
from climate_oilmm.core.latents.process import Process
from climate_oilmm.core.likelihood.information import Information
from climate_oilmm.core.stacks import invert
from climate_oilmm.core.threads import map_threads, stretches
from climate_oilmm.field import TimeAxis
from climate_oilmm.model.conditioning.observations import PathObservations
from climate_oilmm.model.conditioning.sources import MOST_DRAWS
from climate_oilmm.model.state import LEAST_SIGNAL, State

# The further factors have forgotten the record's steps before these.
REMEMBERED_STEPS = 240
# A posterior that keeps this share of the prior's variance has seen nothing.
UNOBSERVED = 0.999
# Further apart than this, the draws' covariance is mostly chance, and is tapered as in an ensemble
# Kalman filter.
TAPER_STEPS = 12


class StepPosteriors(NamedTuple):
    """Each step's posterior of the factors, (step, factor), given its own values alone.

    `information`, the modes' `evidence` and how far its errors are `repeated` from step to step
    are those of the `gappy` steps. `line` places the steps among the record's. The further factors
    go on from the record less its `withheld` part.
    """

    time: TimeAxis
    line: Array
    mean: Array
    variance: Array
    empty: Array
    gappy: Array
    information: Information | None = None
    evidence: Evidence | None = None
    repeated: Array | None = None
    withheld: Array | float = 0.0


class Paths(NamedTuple):
    """The factors' `mean`, (step, factor), and `draws` of their deviations, (draw, step, factor).

    Factors after the first `linked` are independent of all others. None means that none is.
    """

    mean: Array
    draws: Array
    linked: int | None


def draw_paths(
    state: State, process: Process, steps: StepPosteriors, count: int, rng: np.random.Generator
) -> Paths:
    n_modes = state.factors.n_modes
    n_steps, size = steps.mean.shape
    # Fewer draws than factors could not have their covariance.
    draws = np.empty((max(count, size // 2 * 2 + 2), n_steps, size), np.float32)
    modes, of_modes = _draw_modes(process, steps, draws[..., :n_modes], rng)
    if steps.evidence is not None and steps.repeated is not None:
        # The latent model would average away errors that lasting gaps repeat at every step.
        own = steps.repeated[:, None]
        modes[steps.gappy] += own * (steps.evidence.mean - modes[steps.gappy])
        of_modes[steps.gappy] += own[:, None] * (steps.evidence.covariances - of_modes[steps.gappy])
    further, variance = _draw_further(state, process.seasonal, steps, draws[..., n_modes:], rng)
    mean = np.hstack([modes, further])
    left = np.ones(mean.shape)
    if process.drivers is not None:
        left[:, :n_modes] = diagonals(of_modes) / state.anomaly_spread[:n_modes] ** 2
    errors = add_climatology_errors(state, steps, left, draws, rng)
    empty = np.flatnonzero(steps.empty)
    gappy = np.flatnonzero(steps.gappy)

    def settle(rows: Array, covariance: Array) -> None:
        diagonals(covariance)[:] += errors[rows]
        draws[:, rows] = with_covariance(draws[:, rows], covariance)

    def settle_empty(part: slice) -> None:
        rows = empty[part]
        covariance = np.zeros((len(rows), size, size))
        # The latent model's variance includes projected noise, which the remainder adds again.
        noise = ((1 - state.signal_share) * state.factors.spread**2)[:n_modes]
        signal = np.sqrt((1 - noise / diagonals(of_modes[rows]).clip(1e-300)).clip(LEAST_SIGNAL))
        covariance[:, :n_modes, :n_modes] = of_modes[rows] * signal[:, None] * signal[..., None]
        diagonals(covariance)[:, n_modes:] = variance[rows]
        settle(rows, covariance)

    def settle_gappy(part: slice) -> None:
        assert steps.information is not None
        rows = gappy[part]
        likelihood = steps.information.precision[part], steps.information.shift[part]
        mean[rows, n_modes:], covariance = _given_modes(
            *likelihood, mean[rows], of_modes[rows], variance[rows]
        )
        settle(rows, covariance)

    map_threads(settle_empty, stretches(len(empty), draws[:, 0].size))
    map_threads(settle_gappy, stretches(len(gappy), draws[:, 0].size))
    return Paths(mean, draws, None if len(gappy) else n_modes)


def covariance_with(draws: Array, linked: int | None, weights: Array) -> Array:
    """Cov(f, z) for each z = sum(weights * f). Both are shaped (z, step, factor).

    Chance correlations among the draws of independent factors are left out. Otherwise each value
    that is conditioned on would take a draw's worth of spread from everything else.
    """
    size = draws.shape[2]
    linked = size if linked is None else linked
    covariance = np.zeros(weights.shape)
    for group in (slice(linked), *(slice(k, k + 1) for k in range(linked, size))):
        used = np.flatnonzero(weights[..., group].any(axis=(1, 2)))
        own = draws[..., group].astype(float)
        z = np.tensordot(weights[used, :, group], own, ([1, 2], [1, 2]))
        covariance[used, :, group] = np.tensordot(z, own, 1) / len(own)
    return covariance


def given_path(paths: Paths, observed: PathObservations, rng: np.random.Generator) -> Paths:
    """By Matheron's rule: each draw moves by the Kalman gain times its own innovation."""
    count, n_steps, size = paths.draws.shape
    operator = observed.operator
    weights = operator.toarray().reshape(-1, n_steps, size)
    cross = covariance_with(paths.draws, paths.linked, weights)
    own_step = np.abs(weights).sum(axis=2).argmax(axis=1)
    cross *= np.exp(-(((np.arange(n_steps) - own_step[:, None]) / TAPER_STEPS) ** 2) / 2)[..., None]
    flat = cross.reshape(len(cross), -1)
    gain = np.linalg.solve(operator @ flat.T + observed.noise, flat).reshape(cross.shape)
    mean = paths.mean + np.tensordot(observed.values - operator @ paths.mean.ravel(), gain, 1)
    errors = rng.standard_normal((count, len(cross))) @ np.linalg.cholesky(observed.noise).T
    draws = paths.draws - np.tensordot(
        paths.draws.reshape(count, -1) @ operator.T + errors, gain, 1
    )
    # The draws at a complete step are only rounding.
    sizes = np.abs(paths.draws).max(axis=(0, 2))
    rows = sizes > 1e-5 * sizes.max()
    covariance = draw_covariance(paths.draws[:, rows].astype(float))
    covariance -= np.einsum("zta,ztb->tab", gain[:, rows], cross[:, rows], optimize=True)
    draws[:, rows] = with_covariance(draws[:, rows], covariance)
    return Paths(mean, draws.astype(np.float32), paths.linked)


def _draw_modes(
    process: Process, steps: StepPosteriors, out: Array, rng: np.random.Generator
) -> tuple[Array, Array]:
    """Put their deviations in `out`, and give their mean and covariance at each step."""
    x = steps.time.steps[:, None]
    count, n_steps, n_modes = out.shape
    ahead = np.flatnonzero(~steps.empty).max(initial=-1) + 1
    more = None
    if count < MOST_DRAWS and 0 < n_steps - ahead <= REMEMBERED_STEPS:
        # So few draws would leave the spread noisy past the last values, where it is largest.
        more = process.draws(x[ahead:], rng, MOST_DRAWS)
    modes = process.draws(x, rng, count)
    mean = modes.mean(axis=0)
    covariance = np.empty((n_steps, n_modes, n_modes))
    for rows in stretches(n_steps, count * n_modes):
        covariance[rows] = draw_covariance(modes[:, rows])
        out[:, rows] = modes[:, rows] - mean[rows]
    if more is not None:
        mean[ahead:] = more.mean(axis=0)
        covariance[ahead:] = draw_covariance(more)
    return mean, covariance


class _Further(NamedTuple):
    """The further factors, (step, factor), as noisy `values` in units of `spread` about `cycle`.

    `signal` is that spread without the outputs' projected noise.
    """

    values: Array
    noise: Array
    cycle: Array
    spread: Array
    signal: Array

    @classmethod
    def of(
        cls, state: State, seasonal: bool, time: TimeAxis, mean: Array, variance: Array
    ) -> _Further:
        """From each step's own posterior of all factors."""
        further = slice(state.factors.n_modes, None)
        usual = state.factors.spread[further]
        about_cycle = state.anomaly_spread[further]
        by_season = state.factor_seasons[:, further] if seasonal else np.ones((12, 1))
        spread = (about_cycle * by_season)[state.climatology.terms.seasons(time)]
        cycle = state.cycles.at(time)[:, further]
        values, noise = _as_values(mean[:, further], variance[:, further], usual, spread)
        noise_share = (1 - state.signal_share[further]) * (usual / about_cycle) ** 2
        signal = spread * np.sqrt((1 - noise_share).clip(LEAST_SIGNAL))
        return cls(values - cycle / spread, noise, cycle, spread, signal)

    @classmethod
    def remembered(
        cls, state: State, seasonal: bool, withheld: Array | float = 0.0
    ) -> tuple[Array, _Further]:
        """The record's last steps, and the factors there."""
        last = slice(-REMEMBERED_STEPS, None)
        record = state.factors.record
        time = state.time[last]
        return time.steps, cls.of(
            state, seasonal, time, (record.factors - withheld)[last], record.variance[last]
        )


def further_ahead(
    state: State, seasonal: bool, time: TimeAxis, mean: Array, variance: Array
) -> tuple[Array, Array]:
    """The further factors' mean and variance at each step after the record, given those before.

    `mean` and `variance` are those of all factors, from each step's own values.
    """
    t, past = _Further.remembered(state, seasonal)
    later = _Further.of(state, seasonal, time, mean, variance)
    mean, variance = state.factor_persistence[state.factors.n_modes :].from_earlier_steps(
        np.vstack([past.values, later.values]),
        np.append(t, time.steps),
        np.vstack([past.noise, later.noise]),
    )
    return later.cycle + mean[len(t) :] * later.spread, variance[len(t) :] * later.signal**2


def _draw_further(
    state: State, seasonal: bool, steps: StepPosteriors, out: Array, rng: np.random.Generator
) -> tuple[Array, Array]:
    """As `_draw_modes`, with a variance, at each step that lacks values, given the others."""
    further = slice(state.factors.n_modes, None)
    persistence = state.factor_persistence[further]
    past_t, past = _Further.remembered(state, seasonal, steps.withheld)
    own = _Further.of(state, seasonal, steps.time, steps.mean, steps.variance)
    values, noise, cycle, spread, signal = own
    red = persistence.smooth_after(past.values, past_t, values, steps.line, past.noise, noise)
    centre, variance = persistence.leaving_out(red, values, noise)
    lacking = (steps.empty | steps.gappy)[:, None]

    links = np.roll(red.link, 1, axis=1).astype(np.float32)[:, :, None]
    links[:, 0] = 0.0
    innovation = np.sqrt((1 - links**2).clip(0))
    sizes = (signal * lacking).astype(np.float32)
    red_sizes = np.sqrt(red.chains, dtype=np.float32)[:, :, None] * sizes[:, None]
    white_sizes = np.sqrt(1 - persistence.share, dtype=np.float32) * sizes
    # Antithetic pairs halve the work, where the rest are enough to span the factors.
    count = len(out) // 2 if len(out) >= 4 * steps.mean.shape[1] else len(out)
    chains = np.zeros(1, np.float32)
    for t in range(len(sizes)):
        normals = rng.standard_normal((len(links) + 1, count, out.shape[2]), np.float32)
        chains = links[:, t] * chains + innovation[:, t] * normals[1:]
        out[:count, t] = white_sizes[t] * normals[0] + (red_sizes[:, t] * chains).sum(axis=0)
    out[count:] = -out[: len(out) - count]
    mean = np.where(lacking, cycle + centre * spread, steps.mean[:, further])
    return mean, variance * signal**2


def _as_values(mean: Array, variance: Array, usual: Array, spread: Array) -> tuple[Array, Array]:
    """Posteriors under N(0, usual^2) as noisy values in units of `spread`, NaN if unobserved."""
    left = (variance / usual**2).clip(0, UNOBSERVED)
    values = np.where(left < UNOBSERVED, mean / spread / (1 - left), np.nan)
    return values, left / (1 - left) * (usual / spread) ** 2


def _given_modes(
    precision: Array, shift: Array, mean: Array, of_modes: Array, variance: Array
) -> tuple[Array, Array]:
    """The further factors' mean given the modes and a step's likelihood; and all the covariance.

    `mean` and `variance` are what the other steps say of the further ones.
    """
    m = of_modes.shape[1]
    own = precision[:, m:, m:].copy()
    diagonals(own)[:] += 1 / variance
    conditional = invert(own)[0]
    slopes = -conditional @ precision[:, m:, :m]
    further = times_vector(conditional, shift[:, m:] + mean[:, m:] / variance)
    further += times_vector(slopes, mean[:, :m])
    cross = slopes @ of_modes
    return further, np.block([[of_modes, cross.mT], [cross, conditional + cross @ slopes.mT]])


def add_climatology_errors(
    state: State, steps: StepPosteriors, left: Array, draws: Array, rng: np.random.Generator
) -> Array:
    """Add the error that the cycles and trend owe to the record's weather, and give its variance.

    It counts as far as a step's values leave a factor unknown, less what persistence from the last
    observed step makes up for.
    """
    climatology = state.climatology
    persistence = state.factor_persistence
    variance = np.zeros(steps.mean.shape)
    t = steps.time.steps
    recorded = climatology.seen.steps
    rows = np.flatnonzero(steps.empty | (steps.gappy & ~np.isin(t, recorded)))
    if state.remainder.white or not len(rows):
        return variance

    def last_of(observed: Array) -> Array:
        return observed[(np.searchsorted(observed, t[rows], side="right") - 1).clip(0)]

    observed = np.union1d(recorded, t[~steps.empty])
    before = np.where(steps.empty[rows], last_of(observed), last_of(recorded))
    carried = persistence.correlation(np.abs(t[rows] - before))
    unknown = (steps.variance[rows] / state.factors.spread**2).clip(0, 1)
    # Predictors had the same weather in their own climatology, so only the share `left` counts.
    unknown *= np.sqrt(left[rows] / (1 - carried**2).clip(1e-9)).clip(0, 1)
    # In orthonormal terms the coefficients' errors are independent, (term, factor).
    to_orthonormal = np.linalg.inv(climatology.regression.root)
    times = steps.time[rows], steps.time.at_steps(before)
    now, then = (climatology.terms.design(time) @ to_orthonormal for time in times)
    sizes = state.climatology_error
    if climatology.terms.bend:
        # The bend's own error is one more term, which grows beyond the record's ends.
        now = np.column_stack([now, climatology.terms.bend_at(times[0])[1]])
        then = np.column_stack([then, climatology.terms.bend_at(times[1])[1]])
        sizes = np.vstack([sizes, state.regional_trend_factors**2])
    errors = balanced_normals(rng, len(draws), *sizes.shape, exact=0) * np.sqrt(sizes)
    errors = errors.swapaxes(0, 1).astype(np.float32, "C")
    for at, row in enumerate(rows):
        own, earlier = np.tensordot(np.stack([now[at], then[at]], dtype=np.float32), errors, 1)
        draws[:, row] += unknown[at] * (own - carried[at] * earlier)
    made_up = carried * (2 * (now * then) @ sizes - carried * (then**2 @ sizes))
    variance[rows] = unknown**2 * (now**2 @ sizes - made_up).clip(0)
    return variance

"""The factors' joint distribution, given what each step's own values say of them.

The modes come from the latent model, and each further factor from its own persistence.
"""

from __future__ import annotations

from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from climate_oilmm.core.arrays import Array, diagonals, pack, times_vector
from climate_oilmm.core.latents.evidence import Evidence
from climate_oilmm.core.latents.process import ModePaths, Process
from climate_oilmm.core.likelihood.information import Information
from climate_oilmm.core.stacks import invert
from climate_oilmm.core.threads import map_threads, stretches
from climate_oilmm.field import TimeAxis
from climate_oilmm.model.conditioning.noise import NoiseModel
from climate_oilmm.model.conditioning.paths import Paths, rescaled
from climate_oilmm.model.conditioning.series import CoefficientErrors, Series
from climate_oilmm.model.state import LEAST_SIGNAL, State

# The further factors have forgotten the record's steps before these.
REMEMBERED_STEPS = 240
# A posterior that keeps this share of the prior's variance has seen nothing.
UNOBSERVED = 0.999


class Gaps(NamedTuple):
    """What the gappy steps say of the factors, and how far their errors persist."""

    information: Information
    error_persistence: Array


class StepPosteriors(NamedTuple):
    """Each step's posterior of the factors, (step, factor), given its own values alone.

    `evidence` is on the modes. The further factors go on from the record less its `withheld` part.
    """

    time: TimeAxis
    mean: Array
    variance: Array
    empty: Array
    gappy: Array
    evidence: Evidence | None = None
    gaps: Gaps | None = None
    withheld: Array | float = 0.0


def factor_paths(
    noise: NoiseModel, process: Process, steps: StepPosteriors, count: int, rng: np.random.Generator
) -> tuple[Array, Paths]:
    """The factors' mean, (step, factor), and deviations, with up to `count` draws of the modes."""
    state = noise.state
    m = state.factors.n_modes
    modes = _modes(process, steps, count, rng)
    covariance = modes.covariance
    further, series = _further(noise, process.seasonal, steps)
    mean = np.hstack([modes.mean, further])
    left = np.ones(mean.shape)
    if process.drivers is not None:
        left[:, :m] = diagonals(covariance) / state.anomaly_spread[:m] ** 2
    # The latent model's variance includes projected noise, which the remainder adds again.
    projected = ((1 - state.signal_share) * state.factors.spread**2)[:m]
    variance = diagonals(covariance)[steps.empty].clip(1e-300)
    signal = np.sqrt((1 - projected / variance).clip(LEAST_SIGNAL))
    covariance[steps.empty] *= signal[:, None] * signal[..., None]
    mixing = None
    if steps.gaps:
        variance = series.random_variance[:, m:]
        mixing = _given_values(steps.gaps.information, np.flatnonzero(steps.gappy), mean, variance)
        optimism = np.where(steps.gappy, noise.optimism(steps.variance), 1.0)
        mixing *= np.sqrt(optimism)[:, None, None]
    series = replace(series, systematic=climatology_errors(state, steps, left))
    draw = partial(_rescaled_draws, modes, covariance)
    return mean, Paths(covariance, draw, modes.gaussian, series, mixing)


def _modes(
    process: Process, steps: StepPosteriors, count: int, rng: np.random.Generator
) -> ModePaths:
    x = steps.time.steps[:, None]
    evidence = steps.evidence
    if evidence is None:
        return process.paths(x, rng, count)
    modes = process.including(x, evidence).paths(x, rng, count)
    modes.covariance[~(steps.empty | steps.gappy)] = 0.0
    if steps.gaps:
        # The latent model would average away errors that lasting gaps repeat at every step.
        share = steps.gaps.error_persistence[:, None]
        at = steps.gappy
        modes.mean[at] += share * (evidence.mean - modes.mean)[at]
        modes.covariance[at] += share[:, None] * (evidence.covariances - modes.covariance)[at]
    return modes


def _rescaled_draws(modes: ModePaths, covariance: Array) -> Array:
    return rescaled(modes.draws.swapaxes(0, 1).astype(float, "C"), covariance)


class _Further(NamedTuple):
    """The further factors at the steps `t`, as noisy `values` in units of `spread` about `cycle`.

    `signal` is that spread without the outputs' projected noise.
    """

    t: Array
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
        # The prior, N(0, usual^2), is divided out.
        left = (variance[:, further] / usual**2).clip(0, UNOBSERVED)
        values = np.where(left < UNOBSERVED, mean[:, further] / (1 - left), np.nan)
        noise = left / (1 - left) * (usual / spread) ** 2
        noise_share = (1 - state.signal_share[further]) * (usual / about_cycle) ** 2
        signal = spread * np.sqrt((1 - noise_share).clip(LEAST_SIGNAL))
        return cls(time.steps, (values - cycle) / spread, noise, cycle, spread, signal)

    @classmethod
    def remembered(cls, state: State, seasonal: bool, withheld: Array | float = 0.0) -> _Further:
        """At the record's last steps."""
        last = slice(-REMEMBERED_STEPS, None)
        record = state.factors.record
        mean = (record.factors - withheld)[last]
        return cls.of(state, seasonal, state.time[last], mean, record.variance[last])


def further_ahead(
    state: State, seasonal: bool, time: TimeAxis, mean: Array, variance: Array
) -> tuple[Array, Array]:
    """The further factors' mean and variance at each step after the record, given those before.

    `mean` and `variance` are those of all factors, from each step's own values.
    """
    past = _Further.remembered(state, seasonal)
    later = _Further.of(state, seasonal, time, mean, variance)
    mean, variance = state.factor_persistence[state.factors.n_modes :].from_earlier_steps(
        np.vstack([past.values, later.values]),
        np.append(past.t, later.t),
        np.vstack([past.noise, later.noise]),
    )
    own = slice(len(past.t), None)
    return later.cycle + mean[own] * later.spread, variance[own] * later.signal**2


def _further(model: NoiseModel, seasonal: bool, steps: StepPosteriors) -> tuple[Array, Series]:
    """The further factors' mean, and their series, which are zero for the modes.

    At a step that lacks values, they are given the other steps.
    """
    state = model.state
    m = state.factors.n_modes
    persistence = state.factor_persistence[m:]
    past = _Further.remembered(state, seasonal, steps.withheld)
    own = _Further.of(state, seasonal, steps.time, steps.mean, steps.variance)
    _, values, noise, cycle, spread, signal = own
    red = persistence.smooth_after(
        past.values, past.t, values, model.aligned_steps, past.noise, noise
    )
    centre, variance = persistence.leaving_out(red, values, noise)
    lacking = (steps.empty | steps.gappy)[:, None]
    white = 1 - persistence.share
    scale = lacking * signal**2 * variance / (red.variance + white)
    mean = np.where(lacking, cycle + centre * spread, steps.mean[:, m:])
    padding = (0, 0), (0, 0), (m, 0)
    slow = np.pad(scale * red.chains, padding)
    return mean, Series(slow, np.pad(red.link, padding), np.pad(scale * white, padding[1:]))


def _given_values(information: Information, gappy: Array, mean: Array, variance: Array) -> Array:
    """The mixing that conditions the further factors on each step's modes and values.

    Their `mean`, which it moves, and their `variance` are what the other steps say of them.
    """
    n_steps, size = mean.shape
    m = size - variance.shape[1]
    mixing = np.tile(np.eye(size, dtype=np.float32), (n_steps, 1, 1))

    def condition(part: slice) -> None:
        rows = gappy[part]
        precision = information.precision[part]
        own = precision[:, m:, m:].copy()
        diagonals(own)[:] += 1 / variance[rows]
        covariance = invert(own)[0]
        slopes = -covariance @ precision[:, m:, :m]
        shift = information.shift[part, m:] + mean[rows, m:] / variance[rows]
        mean[rows, m:] = times_vector(covariance, shift) + times_vector(slopes, mean[rows, :m])
        mixing[rows, :m, m:] = slopes.mT
        mixing[rows, m:, m:] = np.linalg.cholesky(covariance).mT / np.sqrt(variance[rows, :, None])

    map_threads(condition, stretches(len(gappy), size**2))
    return mixing


def climatology_errors(
    state: State, steps: StepPosteriors, left: Array
) -> CoefficientErrors | None:
    """The error that the cycles and trend owe to the record's weather.

    It counts as far as a step's values leave a factor unknown, less what persistence from the last
    observed step makes up for.
    """
    climatology = state.climatology
    t = steps.time.steps
    recorded = climatology.seen.steps
    counts = steps.empty | (steps.gappy & ~np.isin(t, recorded))
    if state.remainder.white or not counts.any():
        return None

    def last_of(observed: Array) -> Array:
        return observed[(np.searchsorted(observed, t, side="right") - 1).clip(0)]

    observed = np.union1d(recorded, t[~steps.empty])
    before = np.where(steps.empty, last_of(observed), last_of(recorded))
    carried = state.factor_persistence.correlation(np.abs(t - before))
    unknown = (steps.variance / state.factors.spread**2).clip(0, 1)
    # The mixing does half of that for the further factors.
    unknown[steps.gappy, state.factors.n_modes :] **= 0.5
    # Predictors had the same weather in their own climatology, so only the share `left` counts.
    unknown *= counts[:, None] * np.sqrt(left / (1 - carried**2).clip(1e-9)).clip(0, 1)
    # In orthonormal terms the coefficients' errors are independent, (term, factor).
    to_orthonormal = climatology.regression.inverse_root
    times = steps.time, steps.time.at_steps(before)
    now, then = (climatology.terms.design(time) @ to_orthonormal for time in times)
    sizes = state.climatology_error
    if climatology.terms.nonlinear:
        # The nonlinear part's error is one more term, which grows beyond the record's ends.
        now = np.column_stack([now, climatology.terms.nonlinear_at(times[0])[1]])
        then = np.column_stack([then, climatology.terms.nonlinear_at(times[1])[1]])
        sizes = np.vstack([sizes, state.regional_trend_factors**2])
    made_up = carried * (2 * (now * then) @ sizes - carried * (then**2 @ sizes))
    gain = unknown * np.sqrt((1 - made_up / (now**2 @ sizes + 1e-300)).clip(0))
    return CoefficientErrors(now, pack(sizes.T[:, None] * np.eye(len(sizes))).T, gain)

"""Guidance as observations of the factors.

    factors - persistence = slope * (guidance - the part that repeats persistence) + error

The record gives the slopes: one for each dynamical model, shared by all patterns, from which a
pattern departs only on strong evidence. Bayes' rule turns that regression into a likelihood.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import sparse

from climate_oilmm.core.arrays import Array, rows_at
from climate_oilmm.errors import warn
from climate_oilmm.field import TimeAxis
from climate_oilmm.model.conditioning.observations import PathObservations
from climate_oilmm.model.conditioning.posterior import Posterior, condition
from climate_oilmm.model.guidance.guide import Guide, read_guidance
from climate_oilmm.model.state import State

# A slope is near a correlation, as the guidance has the observed spread. Beforehand it is positive
# and small, as in most seasonal forecasts, so that guidance without skill costs little.
USUAL_SLOPE = 0.1
SLOPE_WIDTH = 0.2
SLOPES = np.linspace(0, 1.5, 601)
# How far a pattern's own slope may be from the shared one, as a share of it.
PATTERN_WIDTH = 0.25
SWEEPS = 30


@dataclass(frozen=True)
class Trust:
    """What the record says of some guides at one distance from the last observation.

    `slopes` and `repeats`, the share of persistence in the guidance, are by guide. The rest are by
    factor: persistence's errors have this `variance`, and the guidance has `explained` a share.
    """

    slopes: Array
    repeats: Array
    by_pattern: Array
    variance: Array
    explained: Array

    @classmethod
    def learn(cls, guides: list[Guide], state: State, lag: float) -> Trust:
        steps = np.unique(np.concatenate([guide.steps for guide in guides]))
        record = state.factors.record
        anomalies = record.factors - state.cycles.at(state.time)
        size = np.diag(state.geometry[0])
        rows, earlier = (rows_at(state.time.steps, steps - back, 0.499) for back in (0, lag))
        # Persistence stands in for the statistical forecasts that would have been made.
        past = anomalies[earlier] * (earlier >= 0)[:, None]
        past *= state.factor_persistence.correlation(np.abs([lag]))
        errors = anomalies[rows] - past
        signals = np.zeros((len(guides), *past.shape))
        for signal, guide in zip(signals, guides, strict=True):
            signal[np.searchsorted(steps, guide.steps)] = _anomalies(guide, state)
        repeats = ((signals * past).sum(axis=1) @ size) / ((past**2).sum(axis=0) @ size + 1e-300)
        news = signals - repeats.clip(0)[:, None, None] * past

        slopes = _pooled_slopes(news * np.sqrt(size), errors * np.sqrt(size))
        shift = np.tensordot(slopes, news, 1)
        scores = shift * (errors - shift)
        noise = _serial(scores) * np.mean((errors - shift) ** 2, axis=0)
        by_pattern = 1 + scores.sum(axis=0) / ((shift**2).sum(axis=0) + noise / PATTERN_WIDTH**2)
        by_pattern = by_pattern.clip(0)
        variance = np.mean(errors**2 + record.variance[rows], axis=0)
        explained = np.mean((by_pattern * shift) ** 2, axis=0) / variance
        return cls(slopes, repeats.clip(0), by_pattern, variance, explained.clip(1e-9, 0.99))

    def likelihood(self, signals: Array, persistence: Array) -> tuple[Array, Array]:
        """The factors' observed values and their noise, from (guide, factor) anomalies."""
        shift = self.by_pattern * (self.slopes @ (signals - np.outer(self.repeats, persistence)))
        return persistence + shift / self.explained, self.variance * (1 / self.explained - 1)


def with_guidance(
    posterior: Posterior, guides: tuple[Guide, ...], given: Any
) -> tuple[Posterior, str]:
    """Given the guidance at the steps that have no values, with the words for a history."""
    state = posterior.state
    steps = posterior.time.steps
    seen, factors = _observed_factors(posterior)
    wanted = ~np.isin(steps, seen)
    found = read_guidance(guides, given, state, steps[wanted])
    if not guides or not wanted.any():
        return posterior, ""
    size = factors.shape[1]
    signals = np.full((len(guides), len(steps), size), np.nan)
    for signal, guide, (theirs, own) in zip(signals, guides, found, strict=True):
        signal[np.searchsorted(steps, theirs)] = _anomalies(guide, state, theirs, own)
    present = ~np.isnan(signals[:, :, 0])
    words = _report_absent(guides, wanted & ~present, posterior.time)
    rows = np.flatnonzero(present.any(axis=0))
    if not len(rows):
        return posterior, words

    nearest = rows_at(seen, steps[rows], np.inf)
    lags = steps[rows] - seen[nearest]
    persistence = factors[nearest] * state.factor_persistence.correlation(np.abs(lags))
    values, noise = np.empty((2, len(rows), size))
    for i, row in enumerate(rows):
        here = np.flatnonzero(present[:, row])
        trust = Trust.learn([guides[g] for g in here], state, lags[i])
        values[i], noise[i] = trust.likelihood(signals[here, row], persistence[i])
    values += state.cycles.at(posterior.time[rows])
    # The guidance's errors persist as the factors do.
    apart = np.abs(np.subtract.outer(steps[rows], steps[rows]))
    correlation = state.factor_persistence.correlation(apart.ravel()).reshape(*apart.shape, size)
    covariance = np.einsum("stk,sk,tk,kl->sktl", correlation, noise**0.5, noise**0.5, np.eye(size))
    picked = (rows[:, None] * size + np.arange(size)).ravel()
    operator = sparse.eye_array(len(steps) * size, format="csr")[picked]
    observed = PathObservations(operator, values.ravel(), covariance.reshape(values.size, -1))
    return condition(posterior, observed), words


def _observed_factors(posterior: Posterior) -> tuple[Array, Array]:
    """The sorted steps that have values, here or in the record, and the factors' anomalies."""
    state = posterior.state
    steps = state.climatology.seen.steps
    factors = state.factors.record.factors[state.seen]
    observed = ~posterior.empty
    if observed.any():
        steps = np.concatenate([posterior.time.steps[observed], steps])
        factors = np.vstack([posterior.record.factors[observed], factors])
    steps, first = np.unique(steps, return_index=True)
    return steps, factors[first] - state.cycles.at(state.time.at_steps(steps))


def _report_absent(guides: tuple[Guide, ...], absent_by_guide: Array, time: TimeAxis) -> str:
    words = []
    for guide, absent in zip(guides, absent_by_guide, strict=True):
        if not absent.any():
            words.append(f"with the guidance {guide.name!r}")
            continue
        which = f"{absent.sum()} of the times, from {time.label(int(absent.argmax()))}"
        words.append(f"without the guidance {guide.name!r} at {which}")
        warn(
            f"The guidance {guide.name!r} is absent at {which}, so those are forecast without it. "
            "Pass guidance= for them, labelled by valid time, in seasons that were fitted."
        )
    return f" ({'; '.join(words)})"


def describe(guides: tuple[Guide, ...], state: State) -> str | None:
    """For a summary: each guide's slope, one step ahead."""
    slopes = Trust.learn(list(guides), state, 1).slopes if guides else ()
    words = [
        f"{guide.name}: slope {slope:.2f}, from {len(guide.steps)} times"
        for guide, slope in zip(guides, slopes, strict=True)
    ]
    return "; ".join(words) or None


def _anomalies(
    guide: Guide, state: State, steps: Array | None = None, factors: Array | None = None
) -> Array:
    """Factors, by default the record's, less the climatology of the record as it now stands."""
    if steps is None or factors is None:
        steps = guide.steps
        factors = guide.record
    then, now = (guide.terms.design(state.time.at_steps(s)) for s in (guide.steps, steps))
    return factors - now @ np.linalg.lstsq(then, guide.record)[0]


def _pooled_slopes(signals: Array, errors: Array) -> Array:
    """The posterior means, from (guide, step, factor) and (step, factor)."""
    flat = signals.reshape(len(signals), -1)
    gram = flat @ flat.T
    moments = flat @ errors.ravel()
    left = errors - np.tensordot(np.linalg.lstsq(gram, moments)[0], signals, 1)
    # Patterns and steps are not independent, so the scores' own scatter sets the noise.
    scores = (signals * left).sum(axis=2).T
    noise = np.sum(_serial(scores) * scores**2) / np.trace(gram) + 1e-12 * np.trace(gram)
    prior = -0.5 * len(gram) * ((SLOPES - USUAL_SLOPE / len(gram)) / SLOPE_WIDTH) ** 2
    slopes = np.zeros(len(gram))
    for _ in range(SWEEPS):
        own = moments - gram @ slopes + np.diag(gram) * slopes
        logs = prior + (np.outer(own, SLOPES) - np.outer(np.diag(gram), SLOPES**2) / 2) / noise
        odds = np.exp(logs - logs.max(axis=1, keepdims=True))
        odds /= odds.sum(axis=1, keepdims=True)
        # All move together, and part of the way, so that like guides get like slopes.
        slopes += (odds @ SLOPES - slopes) / len(gram)
    return slopes


def _serial(series: Array) -> Array:
    """By column: how many times the variance of its sum exceeds that of independent steps."""
    red = (series[1:] * series[:-1]).sum(axis=0) / ((series**2).sum(axis=0) + 1e-300)
    return (1 + red.clip(0, 0.9)) / (1 - red.clip(0, 0.9))

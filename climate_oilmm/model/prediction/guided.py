"""Move a forecast of the factors by what guidance adds to it.

    factors = statistical forecast + slope * (guidance - the part that it shares with that forecast)

The record gives the slopes: one for each dynamical model, shared by all patterns, from which a
pattern departs only on strong evidence. It also gives the spread that is left.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from climate_oilmm.core.arrays import Array, rows_at
from climate_oilmm.errors import warn
from climate_oilmm.model.guidance import Guide, read_guidance
from climate_oilmm.model.prediction.posterior import Posterior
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

    `slopes`, with the variance `doubt`, are by guide; the rest are by factor. `shared` is the part
    of the statistical forecast that the guidance repeats. The errors' variance is `before`
    without the guidance, and `after` with it.
    """

    slopes: Array
    doubt: Array
    by_pattern: Array
    shared: Array
    before: Array
    after: Array

    @classmethod
    def learn(cls, guides: list[Guide], state: State, lag: float) -> Trust:
        steps = np.unique(np.concatenate([guide.steps for guide in guides]))
        record = state.factors.record
        size = np.diag(state.geometry[0])
        rows, earlier = (rows_at(state.time.steps, steps - back, 0.499) for back in (0, lag))
        # Persistence stands in for the statistical forecasts that would have been made.
        past = record.factors[earlier] * (earlier >= 0)[:, None]
        past *= state.factor_persistence.correlation(np.abs([lag]))
        errors = record.factors[rows] - past
        signals = np.zeros((len(guides), *past.shape))
        for signal, guide in zip(signals, guides, strict=True):
            signal[np.searchsorted(steps, guide.steps)] = _anomalies(guide, state)
        repeats = ((signals * past).sum(axis=1) @ size) / ((past**2).sum(axis=0) @ size + 1e-300)
        news = signals - repeats.clip(0)[:, None, None] * past

        slopes, doubt = _pooled_slopes(news * np.sqrt(size), errors * np.sqrt(size))
        shift = np.tensordot(slopes, news, 1)
        scores = shift * (errors - shift)
        noise = _serial(scores) * np.mean((errors - shift) ** 2, axis=0)
        by_pattern = 1 + scores.sum(axis=0) / ((shift**2).sum(axis=0) + noise / PATTERN_WIDTH**2)
        by_pattern = by_pattern.clip(0)
        before, after = (
            np.mean(left**2 + record.variance[rows], axis=0)
            for left in (errors, errors - by_pattern * shift)
        )
        shared = (by_pattern * (slopes @ repeats)).clip(0, 1)
        return cls(slopes, doubt, by_pattern, shared, before, after)

    def applied(self, signals: Array, mean: Array, variance: Array) -> tuple[Array, Array]:
        """A step's mean and variance, given the guides' (guide, factor) anomalies."""
        mean = mean * (1 - self.shared) + self.by_pattern * (self.slopes @ signals)
        # A forecast that beats persistence may have used some of what the guidance knows.
        ratio = self.after / self.before
        left = np.clip(self.after, ratio * variance, np.maximum(ratio, 1) * variance)
        return mean, left + self.doubt @ signals**2


def guided(source: Posterior, guides: tuple[Guide, ...], given: Any) -> tuple[Posterior, str]:
    """The source with the guidance at its unobserved steps, and the words for a history."""
    state = source.state
    steps = source.time.steps
    seen = np.union1d(state.climatology.seen.steps, steps[~source.empty])
    wanted = ~np.isin(steps, seen)
    found = read_guidance(guides, given, state, steps[wanted])
    if not guides or not wanted.any():
        return source, ""
    signals = np.full((len(guides), *source.means.shape), np.nan)
    for signal, guide, (theirs, factors) in zip(signals, guides, found, strict=True):
        signal[np.searchsorted(steps, theirs)] = _anomalies(guide, state, theirs, factors)
    present = ~np.isnan(signals[:, :, 0])
    lags = steps - seen[rows_at(seen, steps, np.inf)]
    means = source.means.copy()
    draws = source.draws.copy()
    for row in np.flatnonzero(present.any(axis=0)):
        here = np.flatnonzero(present[:, row])
        variance = draws[:, row].var(axis=0)
        trust = Trust.learn([guides[i] for i in here], state, lags[row])
        means[row], left = trust.applied(signals[here, row], means[row], variance)
        draws[:, row] *= np.sqrt(left / variance)

    words = []
    for guide, absent in zip(guides, wanted & ~present, strict=True):
        if not absent.any():
            words.append(f"with the guidance {guide.name!r}")
            continue
        which = f"{absent.sum()} of the times, from {source.time.label(int(absent.argmax()))}"
        words.append(f"without the guidance {guide.name!r} at {which}")
        warn(
            f"The guidance {guide.name!r} is absent at {which}, so those are forecast without it. "
            "Pass guidance= for them, labelled by valid time, in seasons that were fitted."
        )
    return source.changed(means=means, draws=draws), f" ({'; '.join(words)})"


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


def _pooled_slopes(signals: Array, errors: Array) -> tuple[Array, Array]:
    """The posterior means and variances, from (guide, step, factor) and (step, factor)."""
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
    return slopes, np.sum(odds * (SLOPES - slopes[:, None]) ** 2, axis=1)


def _serial(series: Array) -> Array:
    """By column: how many times the variance of its sum exceeds that of independent steps."""
    red = (series[1:] * series[:-1]).sum(axis=0) / ((series**2).sum(axis=0) + 1e-300)
    return (1 + red.clip(0, 0.9)) / (1 - red.clip(0, 0.9))

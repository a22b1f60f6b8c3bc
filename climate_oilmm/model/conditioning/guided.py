"""Guidance as observations of the factors' path."""

from __future__ import annotations

from collections.abc import Collection
from functools import partial
from itertools import compress
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from climate_oilmm.core.arrays import Array, rows_at
from climate_oilmm.field import TimeAxis
from climate_oilmm.model.conditioning.observations import PathObservations
from climate_oilmm.model.conditioning.posterior import Posterior, condition
from climate_oilmm.model.guidance.guidance import Guidance
from climate_oilmm.model.guidance.trust import Signal, Trust
from climate_oilmm.model.state import State

# In steps. An observation so much older than a start no longer bears on the guidance's worth.
OLDEST = 24
# Conditioning takes the cube of the number of values, so a long path keeps its surest ones.
MOST_VALUES = 2000


class _StepGuidance(NamedTuple):
    """At one step: the (model, factor) `anomalies` of these `names`, and the `last` observed."""

    trust: Trust
    ahead: float
    names: tuple[str, ...]
    anomalies: Array
    last: Array


def with_guidance(posterior: Posterior, guidance: Guidance, given: Any) -> tuple[Posterior, str]:
    """Given the guidance at the steps that have no values, with the words for a history."""
    time = posterior.time
    found = guidance.read(given)
    if not guidance.guides:
        return posterior, ""
    seen, factors = _observed_factors(posterior)
    horizon = _steps_ahead(posterior.state, seen, time) * ~np.isin(time.steps, seen)
    if not horizon.any():
        return posterior, ""
    anomalies, words = guidance.latest(found, time, horizon)
    present = ~np.isnan(anomalies[:, :, 0])
    rows = np.flatnonzero(present.any(axis=0))
    each = []
    for row, nearest in zip(rows, rows_at(seen, time.steps[rows], np.inf), strict=True):
        guides = list(compress(guidance.guides, present[:, row]))
        names = tuple(guide.name for guide in guides)
        ahead = guides[0].steps_ahead
        age = time.steps[row] - seen[nearest] - ahead
        trust = guidance.trust(names, np.clip(age, -OLDEST, OLDEST))
        last = factors[nearest] * (abs(age) <= OLDEST)
        each.append(_StepGuidance(trust, ahead, names, anomalies[present[:, row], row], last))
    return condition(posterior, _observations(each, rows, time)) if each else posterior, words


def _steps_ahead(state: State, seen: Array, time: TimeAxis) -> Array:
    """How far each time is past the last data before it. No guidance may be newer than those."""
    axis = np.union1d(state.time.steps, state.time.following(1).steps)
    # A record of one season leaps over the rest of the year, which passes without data.
    known = np.union1d(np.append(seen, state.time.steps[-1]), np.setdiff1d(axis - 1, axis))
    before = np.searchsorted(known, time.steps) - 1
    return time.steps - np.where(before >= 0, known[before], time.steps[0] - 1)


def _observations(
    by_step: list[_StepGuidance],
    rows: Array,
    time: TimeAxis,
    without: Collection[str] = (),
    withheld: Array | None = None,
) -> PathObservations:
    """The guidance at these `rows` of the times. See `PathObservations.without` for the rest."""
    each = []
    for row, own in zip(rows, by_step, strict=True):
        anomalies = own.anomalies * np.array([[name not in without] for name in own.names])
        last = own.last if withheld is None else own.last - own.last @ withheld
        each.append(own.trust.signal(own.ahead, time[[row]], anomalies, last))
    names = tuple(name for own in by_step for name in own.names)
    joined = _joined(each, rows, time.steps, by_step[0].trust.persistence)
    return PathObservations(*joined, names, partial(_observations, by_step, rows, time))


def _joined(
    each: list[Signal], rows: Array, steps: Array, persistence: float
) -> tuple[sparse.csr_array, Array, Array]:
    """The signals of these `rows` of the `steps`, with errors that persist."""
    size = len(each[0].operator)
    count = max(MOST_VALUES // len(each), 1)
    each = [Signal(*(part[..., -count:] for part in signal)) for signal in each]
    at = np.repeat(rows, [len(signal.values) for signal in each])
    columns = at[:, None] * size + np.arange(size)
    entries = np.hstack([signal.operator for signal in each]).T
    pointers = np.arange(len(at) + 1) * size
    operator = sparse.csr_array(
        (entries.ravel(), columns.ravel(), pointers), (len(at), len(steps) * size)
    )
    errors = np.hstack(
        [np.pad(s.axes, ((0, size - len(s.axes)), (0, 0))) * np.sqrt(s.variance) for s in each]
    )
    noise = errors.T @ errors * persistence ** np.abs(np.subtract.outer(steps[at], steps[at]))
    return operator, np.concatenate([signal.values for signal in each]), noise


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

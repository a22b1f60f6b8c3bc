"""Guidance as observations of the factors' path."""

from __future__ import annotations

from collections.abc import Collection
from functools import cache, partial
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from climate_oilmm.core.arrays import Array, rows_at
from climate_oilmm.errors import warn
from climate_oilmm.field import TimeAxis
from climate_oilmm.model.conditioning.observations import PathObservations
from climate_oilmm.model.conditioning.posterior import Posterior, condition
from climate_oilmm.model.guidance.guide import Guide, at_own_lead, has_several_leads, read_guidance
from climate_oilmm.model.guidance.reading import Forecasts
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


def with_guidance(
    posterior: Posterior, guides: tuple[Guide, ...], given: Any
) -> tuple[Posterior, str]:
    """Given the guidance at the steps that have no values, with the words for a history."""
    state = posterior.state
    time = posterior.time
    found = read_guidance(guides, given, state)
    if not guides:
        return posterior, ""
    seen, factors = _observed_factors(posterior)
    wanted = ~np.isin(time.steps, seen)
    if not wanted.any():
        return posterior, ""
    horizon = _steps_ahead(state, seen, time) * wanted
    signals = np.array([_issued(guide, guides, found, time, horizon, state) for guide in guides])
    ahead = np.array([guide.steps_ahead for guide in guides])
    present = ~np.isnan(signals[:, :, 0])
    # Of several starts, the latest counts.
    latest = np.where(present, ahead[:, None], np.inf).min(axis=0)
    present &= ahead[:, None] == latest
    words = _report_absent(guides, found, present, horizon, time)
    rows = np.flatnonzero(present.any(axis=0))
    if not len(rows):
        return posterior, words

    @cache
    def trust_in(names: tuple[str, ...], age: float) -> Trust:
        own = [guide for name in names for guide in guides if guide.name == name]
        return Trust.learn(own, state, age)

    each = []
    for row, nearest in zip(rows, rows_at(seen, time.steps[rows], np.inf), strict=True):
        here = np.flatnonzero(present[:, row])
        age = time.steps[row] - seen[nearest] - latest[row]
        names = tuple(guides[g].name for g in here)
        trust = trust_in(names, float(min(max(age, -OLDEST), OLDEST)))
        last = factors[nearest] * (abs(age) <= OLDEST)
        each.append(_StepGuidance(trust, latest[row], names, signals[here, row], last))
    return condition(posterior, _observations(each, rows, time)), words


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
    calm: Collection[str] = (),
    withheld: Array | None = None,
) -> PathObservations:
    """The guidance at these `rows` of the times. See `PathObservations.without` for the rest."""
    each = []
    for row, own in zip(rows, by_step, strict=True):
        anomalies = own.anomalies * np.array([[name not in calm] for name in own.names])
        last = own.last if withheld is None else own.last - own.last @ withheld
        each.append(own.trust.signal(own.ahead, time[[row]], anomalies, last))
    names = tuple(name for own in by_step for name in own.names)
    joined = _joined(each, rows, time.steps, by_step[0].trust.persistence)
    return PathObservations(*joined, names, partial(_observations, by_step, rows, time))


def _issued(
    guide: Guide,
    guides: tuple[Guide, ...],
    found: dict[str, Forecasts],
    time: TimeAxis,
    horizon: Array,
    state: State,
) -> Array:
    """(step, factor): the guide's anomalies, and NaN where none had been issued."""
    signal = np.full((len(time), guide.record.shape[1]), np.nan)
    offered = at_own_lead(guide, guides, found)
    if offered is None:
        return signal
    allowed = horizon > 0
    if not np.isnan(offered.lead):
        allowed &= horizon <= 1 + offered.lead
    elif has_several_leads(guide, guides):
        allowed &= horizon == guide.steps_ahead
    rows = np.isin(offered.time.steps, time.steps[allowed])
    if rows.any():
        steps, factors = guide.factors(offered.time[rows], offered.values[rows], state)
        usable = np.searchsorted(time.steps, steps)
        signal[usable] = guide.anomalies(time[usable], factors)
    return signal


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


def _report_absent(
    guides: tuple[Guide, ...],
    found: dict[str, Forecasts],
    present: Array,
    horizon: Array,
    time: TimeAxis,
) -> str:
    """Steps beyond a model's last lead need none, unless it was given for them."""
    words = []
    for name in dict.fromkeys(guide.name for guide in guides):
        own = [at for at, guide in enumerate(guides) if guide.name == name]
        offered = [1 + past.lead for past in found[name].leads] if name in found else []
        reach = np.nanmax([guides[own[-1]].steps_ahead, *offered])
        if guides[own[0]].lead is None and np.isnan(offered).all():
            reach = np.inf
        expected = horizon <= reach
        if name in found and not present[own].any():
            for past in found[name].leads:
                expected |= np.isin(time.steps, past.time.steps)
        absent = (horizon > 0) & expected & ~present[own].any(axis=0)
        if not absent.any():
            words.append(f"{'with' if present[own].any() else 'without'} the guidance {name!r}")
            continue
        which = f"{absent.sum()} of the times, from {time.label(int(absent.argmax()))}"
        words.append(f"without the guidance {name!r} at {which}")
        warn(
            f"The guidance {name!r} is absent at {which}, so those are forecast without it. Pass "
            "guidance= for them, at leads and in seasons that were fitted. Its start may be no "
            "later than the step after the data's last: update the model first."
        )
    return f" ({'; '.join(words)})"

"""Take in new steps with no new optimisation.

Least-squares coefficients are their own sufficient statistics: the remainder of the record is
orthogonal to the design, so only the steps that change move them. A missing value's remainder
counts as its expectation, zero.
"""

from __future__ import annotations

from dataclasses import replace
from itertools import accumulate, pairwise
from typing import Any

import numpy as np

from climate_oilmm.core.arrays import Array
from climate_oilmm.core.latents.process import Process
from climate_oilmm.core.passes import Matrix, lazy_bands
from climate_oilmm.errors import InputError, warn
from climate_oilmm.field import Field, TimeAxis
from climate_oilmm.model.breaks.finding import with_new_breaks
from climate_oilmm.model.conditioning.observations import Observations
from climate_oilmm.model.conditioning.posterior import Posterior, condition
from climate_oilmm.model.quality.checks import check_values
from climate_oilmm.model.quality.screen import release_constant_cells, screen
from climate_oilmm.model.state import RECENT_STEPS, State
from climate_oilmm.model.warming import with_nonlinear_trend


def updated(state: State, process: Process, field: Field) -> State:
    old = state.time
    n_recent = len(state.recent)
    if field.time.steps[0] < old.steps[-n_recent]:
        raise InputError(
            f"The data start at {field.time.label(0)}, but the model can replace only its last "
            f"{n_recent} steps, from {old.label(-n_recent)}. Pass only those and later ones, or "
            "fit again."
        )
    field = screen(state, field).field
    state = release_constant_cells(state, field)
    _warn_of_skipped_steps(old, field.time)
    time = old.at_steps(np.union1d(old.steps, field.time.steps))
    start = len(old) - n_recent
    window = replace(field, time=time[start:], values=_merged(state, field, time.steps[start:]))
    if len(time) == len(old) and _same(state, window):
        return state

    statistics = check_values(window)
    state, window = with_new_breaks(state, window)
    observations = Observations.of(window, statistics.count)
    fresh = condition(Posterior(state, process, window.time), observations).record
    # The steps before the first new one only gave context.
    first = int(np.searchsorted(window.time.steps, field.time.steps[0]))
    changed = start + first
    record = state.factors.record.continued(changed, fresh, first)
    moments = _moments(state, window.values[first:], time[changed:], record.factors[changed:])
    if changed < len(old):
        factors = state.factors.record.factors[changed:]
        moments -= _moments(state, state.recent[first:], old[changed:], factors)
    seen = ~record.evidence.empty | np.isin(time.steps, state.climatology.seen.steps)
    state = replace(
        state.with_factors(record=record),
        time=time,
        climatology=state.climatology.updated(time[seen], moments),
        recent=np.array(window.values[-RECENT_STEPS:]),
    )
    state.climatology.warn_of_unknown(window.time[first:][statistics.by_step[first:] > 0])
    return with_nonlinear_trend(state).rebalanced()


def _same(state: State, window: Field) -> bool:
    """Whether these are the recent values. The scores of dry ones are drawn anew each time."""
    floor = state.marginals.floor_scores(window.time, state.layout.n_outputs)
    new, old = (np.maximum(np.asarray(v), floor) for v in (window.values, state.recent))
    return np.array_equal(new, old, equal_nan=True)


def _warn_of_skipped_steps(old: TimeAxis, new: TimeAxis) -> None:
    """Only of a leap longer than the record's own, as one of winters leaps over every summer."""
    later = new.steps[new.steps > old.steps[-1]]
    leaps = np.diff(later, prepend=old.steps[-1])
    usual = np.diff(old.steps)
    if (long := leaps > np.sort(usual)[-min(len(usual), 2)] + 0.5).any():
        at = int(long.argmax())
        ends = old.at_steps([later[at] - leaps[at], later[at]])
        warn(
            f"The data leap from {ends.label(0)} to {ends.label(1)}, so the steps between count as "
            f"missing. If you have them, pass them too: the last {RECENT_STEPS} can come late."
        )


def _moments(state: State, values: Any, time: TimeAxis, factors: Array) -> Array:
    """design' @ remainder, (term, output)."""
    design = state.climatology.design(time)

    def moments(y: Array, columns: slice) -> Array:
        y -= design @ state.climatology.coefficients[:, columns]
        y -= factors @ state.factors.patterns[:, columns]
        return np.nan_to_num(design).T @ np.nan_to_num(y)

    return Matrix(values).map(moments) * state.outputs.active


def _merged(state: State, field: Field, steps: Array) -> Any:
    """The recent steps and the new ones. A new value replaces an old one; a new gap does not."""
    recent = state.recent
    old_rows = np.searchsorted(steps, state.time.steps[-len(recent) :])
    new_rows = np.searchsorted(steps, field.time.steps)
    dtype = np.result_type(recent, field.values.dtype)

    def merge(band: slice, new: Array) -> Array:
        merged = np.full((len(steps), new.shape[1]), np.nan, dtype)
        merged[old_rows] = recent[:, band]
        merged[new_rows] = np.where(np.isnan(new), merged[new_rows], new)
        return merged

    if not field.lazy:
        return merge(slice(None), field.values)
    widths = field.values.chunks[1]
    bands = [slice(*ends) for ends in pairwise(accumulate(widths, initial=0))]
    arguments = ((band, field.values[:, band]) for band in bands)
    return Matrix.of(lazy_bands(merge, arguments, (len(steps),), widths, dtype)).values

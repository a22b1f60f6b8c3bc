"""Take in new steps with no new optimisation.

Least-squares coefficients are their own sufficient statistics: the remainder of the record is
orthogonal to the design, so only the steps that change move them. A missing value's remainder
counts as its expectation, zero.
"""

from __future__ import annotations

from dataclasses import replace
from functools import partial
from itertools import accumulate
from typing import Any

import dask
import dask.array as da
import numpy as np

from climate_oilmm.core.arrays import Array
from climate_oilmm.core.passes import Arrays, Matrix, Parcel, ship
from climate_oilmm.errors import InputError, warn
from climate_oilmm.field import Field, TimeAxis
from climate_oilmm.model.projection import record_of
from climate_oilmm.model.screening import screen, without_gross_errors
from climate_oilmm.model.state import RECENT_STEPS, Record, State
from climate_oilmm.model.thawing import thawed


def updated(state: State, field: Field) -> State:
    old = state.time
    kept = len(state.recent)
    if field.time.steps[0] < old.steps[-kept]:
        raise InputError(
            f"The data start at {field.time.label(0)}, but the model can replace only its last "
            f"{kept} steps, from {old.label(-kept)}. Pass only those and later ones, or fit again."
        )
    field = without_gross_errors(state, field)[0]
    state = thawed(state, field)
    _warn_of_skipped_steps(old, field.time)
    time = old.at_steps(np.union1d(old.steps, field.time.steps))
    settled = len(old) - kept
    window = replace(field, time=time[settled:], values=_merged(state, field, time.steps[settled:]))
    if len(time) == len(old) and _same(state, window):
        return state
    found, _ = screen(window, np.zeros(len(window.time), int))
    fresh = record_of(state, window.values, window.time, found.count)

    # Steps before the first new one only gave context.
    first = int(np.searchsorted(window.time.steps, field.time.steps[0]))
    record = state.factors.record
    evidence = fresh.evidence
    at = settled + first
    known = record.evidence[:at].placed(np.arange(at), len(time))
    evidence = (
        evidence[first:].under(known.prior).placed(np.arange(at, len(time)), len(time), known)
    )
    factors = np.vstack([record.factors[:at], fresh.factors[first:]])
    factors[:, : state.factors.n_modes] = evidence.mean
    variance = np.vstack([record.variance[:at], fresh.variance[first:]])

    climatology = state.climatology
    after = _moments(state, window.values, window.time, factors[settled:])
    before = _moments(state, state.recent, old[settled:], record.factors[settled:])
    seen = ~evidence.empty | np.isin(time.steps, climatology.seen.steps)
    state = replace(
        state.with_factors(record=Record(factors, variance, evidence)),
        time=time,
        climatology=climatology.updated(time[seen], after - before),
        recent=np.array(window.values[-RECENT_STEPS:]),
    )
    state.climatology.warn_of_doubt(
        field.time[found.by_step[np.searchsorted(window.time.steps, field.time.steps)] > 0]
    )
    return state.rebalanced()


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
    tile = partial(_moment_tile, state.climatology.terms.design(time), factors)
    given = {"patterns": state.factors.patterns, "active": state.outputs.active}
    return state.climatology.remove(values, time).sweep(tile, **given)["moment"]


def _merged(state: State, field: Field, steps: Array) -> Any:
    """The recent steps and the new ones. A new value replaces an old one; a new gap does not."""
    old_steps = state.time.steps[-len(state.recent) :]
    old_rows, new_rows = (np.searchsorted(steps, s) for s in (old_steps, field.time.steps))
    merge = partial(_merge, len(steps), old_rows, new_rows)
    if not field.lazy:
        return merge(Parcel(state.recent), slice(None), field.values)
    recent = ship(state.recent)
    widths = field.values.chunks[1]
    dtype = np.result_type(state.recent, field.values.dtype)
    bands = []
    for block, width, end in zip(
        field.values.to_delayed()[0], widths, accumulate(widths), strict=True
    ):
        band = dask.delayed(merge)(recent, slice(end - width, end), block)
        bands.append(da.from_delayed(band, (len(steps), width), dtype))
    return Matrix.of(da.concatenate(bands, axis=1)).values


def _merge(n: int, old_rows: Array, new_rows: Array, old: Parcel, band: slice, new: Array) -> Array:
    merged = np.full((n, new.shape[1]), np.nan, np.result_type(old.content, new))
    merged[old_rows] = old.content[:, band]
    merged[new_rows] = np.where(np.isnan(new), merged[new_rows], new)
    return merged


def _moment_tile(
    design: Array, factors: Array, anomalies: Array, given: Arrays
) -> tuple[Arrays, Arrays]:
    remainder = np.nan_to_num(anomalies - factors @ given["patterns"])
    return {}, {"moment": design.T @ remainder * given["active"]}

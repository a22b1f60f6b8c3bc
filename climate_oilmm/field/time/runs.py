"""Runs of consecutive times. Each time covers the steps from one of `firsts` to one of `lasts`."""

from itertools import pairwise

import numpy as np
import xarray as xr

from climate_oilmm.errors import InputError
from climate_oilmm.field.time.axis import TimeAxis


def whole_runs(firsts: np.ndarray, lasts: np.ndarray, width: int) -> np.ndarray:
    """Give the positions of each run of `width` consecutive times, in order, as (run, width)."""
    starts = np.arange(max(0, len(lasts) - width + 1))
    rows = np.argsort(lasts)[starts[:, None] + np.arange(min(width, len(lasts)))]
    return rows[_consecutive(firsts[rows], lasts[rows])]


def end_to_end(runs: np.ndarray) -> np.ndarray:
    """Keep the first of these runs, and then each that shares no time with the last one kept."""
    kept = [runs[0]]
    for run in runs[1:]:
        if run[0] not in kept[-1]:
            kept.append(run)
    return np.array(kept)


def calendar_runs(firsts: np.ndarray, time: TimeAxis, frequency: str) -> list[np.ndarray]:
    """Give the positions in each period of a frequency, such as "MS", that the times fill."""
    if time.notation.calendar is None or not time.regular:
        raise InputError(f"{frequency!r} needs evenly spaced dates. Give a number of steps.")
    lasts = time.steps
    # A step on either side shows whether the first and last periods go on beyond the times.
    around = np.arange(firsts.min() - 1, lasts.max() + 2)
    sizes = _period_sizes(time, around[1:], frequency)
    if not sizes.all():
        raise InputError(
            f"{frequency!r} is finer than {time.frequency} steps. Give longer periods."
        )
    edges = around[1] + np.cumsum([0, *sizes])
    if _period_sizes(time, around, frequency)[0] == sizes[0] + 1:
        edges = edges[1:]
    order = np.argsort(lasts)
    runs = []
    for start, stop in pairwise(edges):
        run = order[(firsts[order] >= start) & (lasts[order] < stop)]
        reaches = len(run) and firsts[run[0]] == start and lasts[run[-1]] == stop - 1
        if reaches and _consecutive(firsts[run], lasts[run]):
            runs.append(run)
    if not runs:
        raise InputError(
            f"The times from {time.label(order[0])} to {time.label(order[-1])} fill no whole "
            f"period of {frequency!r}. Predict more, or give a number of steps."
        )
    return runs


def _consecutive(firsts: np.ndarray, lasts: np.ndarray) -> np.ndarray:
    """Along the last axis, each time ends a step after the one before, or starts where it ends."""
    gaps = np.stack([lasts[..., 1:], firsts[..., 1:]]) - lasts[..., :-1]
    return ((gaps > 0) & (gaps < 1.5)).any(axis=0).all(axis=-1)


def _period_sizes(time: TimeAxis, steps: np.ndarray, frequency: str) -> np.ndarray:
    """Count the steps in each period. They go by their middles, as a stamp may be at the end."""
    calendar = time.notation.calendar
    assert calendar is not None
    dates = xr.CFTimeIndex(calendar.to_cftime(time.time_step.intervals(steps).mean(axis=1)))
    # Only pandas knows weeks.
    real = dates.calendar in ("standard", "proleptic_gregorian") and dates[0].year > 1582
    index = dates.to_datetimeindex(time_unit="us") if real else dates
    try:
        periods = xr.DataArray(steps, {"time": index}, "time").resample(time=frequency)
    except ValueError as error:
        raise InputError(
            f"{frequency!r} is not a frequency of the {dates.calendar} calendar. Give one such as "
            "'MS' or 'QS-DEC', or a number of steps."
        ) from error
    return periods.count().fillna(0).to_numpy().astype(int)

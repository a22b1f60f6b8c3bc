"""Read a user's own climatology at the places and times of a prediction."""

import numpy as np
import pandas as pd
import xarray as xr
from scipy import sparse
from scipy.linalg import solve_circulant

from climate_oilmm.errors import InputError, warn
from climate_oilmm.field import Layout, TimeAxis, selection
from climate_oilmm.field.cf import axes
from climate_oilmm.field.time.calendars import DAY, Calendar
from climate_oilmm.field.time.steps import MonthStep

CYCLES = {"month": 12, "dayofyear": 366}
REMEDY = "Give monthly means, such as fine.groupby('time.month').mean()."


def read_climatology(
    climatology: xr.DataArray | xr.Dataset, layout: Layout, time: TimeAxis
) -> np.ndarray:
    """Give a climatology as (len(time), n_outputs), in the layout's units.

    It may lie along ``month`` or ``dayofyear``, have twelve monthly time steps or all the times
    asked for, or have no time at all. It must have every place of the layout, but may be NaN.
    """
    ds = selection.as_dataset(climatology)
    dims = [dim for dim in CYCLES if dim in ds.dims] or axes.time_dims(ds, ds.dims)
    dims = [dim for dim in dims if dim in CYCLES or ds.sizes[dim] > 1]
    if not dims:
        return np.repeat(_values(climatology, layout, None, None), len(time), axis=0)

    dim = cycle = dims[0]
    if dim in CYCLES:
        labels = ds[dim].to_numpy() if dim in ds.coords else np.arange(1, ds.sizes[dim] + 1)
    else:
        stamps = axes.time_coordinate(ds, dim)
        months = _twelve_months(*stamps) if time.month is not None else None
        if months is None:
            return _values(climatology, layout, dim, _same_times(time, time.place(*stamps)))
        cycle = "month"
        labels = months
    weights = _cycle_weights(cycle, labels, time)
    used = np.flatnonzero(weights.any(axis=0))
    values = _values(climatology, layout, dim, used)
    # A sparse product, so that a NaN in one month spoils no other.
    return sparse.csr_array(weights[:, used]) @ values


def _values(
    climatology: xr.DataArray | xr.Dataset, layout: Layout, dim: str | None, rows: np.ndarray | None
) -> np.ndarray:
    """Give the chosen entries along ``dim``, or the only map, as (entries, n_outputs)."""
    chosen = climatology if dim is None else climatology.isel({dim: rows})
    values = layout.flatten(chosen, fill=np.inf, quantity="value")
    count = 1 if rows is None else len(rows)
    if values.size != count * layout.n_outputs:
        raise InputError(
            f"The climatology has the dimensions {axes.listing(climatology.dims)}, but may have "
            f"only the target's and one of 'month', 'dayofyear' and time. {REMEDY}"
        )
    values = values.reshape(count, -1)
    if (absent := np.isinf(values).any(axis=0)).any():
        raise InputError(
            f"The climatology is absent or infinite at {absent.sum()} of the target's places, such "
            f"as {layout.describe(absent.argmax())}. Give it on the target's own places, with NaN "
            "where it is unknown, or make it the target: regrid(fine, climatology=fine)."
        )
    return values


def _twelve_months(coordinate: xr.Variable, bounds: np.ndarray | None) -> np.ndarray | None:
    """Give the months of a time axis that has one step for each, or else None."""
    if np.array_equal(coordinate, np.arange(1, 13)):
        return coordinate.to_numpy()
    if coordinate.size != 12:
        return None
    months = TimeAxis.from_coordinate(coordinate, bounds).month
    return months if months is not None and len(set(months)) == 12 else None


def _same_times(wanted: TimeAxis, offered: TimeAxis) -> np.ndarray:
    rows = pd.Index(offered.steps).get_indexer(wanted.steps)
    if (rows < 0).any():
        raise InputError(
            f"The climatology has {len(offered)} time steps, which are not the twelve months, and "
            f"it lacks {wanted.label(rows.argmin())}. {REMEDY}"
        )
    return rows


def _cycle_weights(cycle: str, labels: np.ndarray, time: TimeAxis) -> np.ndarray:
    """Give the weight (len(time), len(labels)) of each month or day of the year at each time."""
    calendar = time.notation.calendar
    if calendar is None:
        raise InputError(
            f"The climatology is by {cycle}, but {time.dim!r} holds plain numbers, not dates. "
            "Give it the times of the prediction, or no time at all."
        )
    if (
        isinstance(time.time_step, MonthStep)
        and time.time_step.span < time.time_step.step
        and not time.bounded
    ):
        raise InputError(
            f"The climatology is by {cycle}, but the {time.frequency} data do not say which part "
            "of the year each value covers. Average the climatology over that part first, as in "
            f"climatology.mean({cycle!r})."
        )
    known = np.arange(1, CYCLES[cycle] + 1)
    if labels.dtype.kind not in "iuf" or np.isin(known, labels).sum() < len(labels):
        raise InputError(
            f"The climatology's {cycle!r} runs from {labels[0]} to {labels[-1]}. Label it with "
            f"distinct whole numbers from 1 to {known[-1]}."
        )
    if (time.steps_per_day or 0) > 1.5:
        warn(
            f"The climatology is by {cycle}, so the {time.frequency} result has no daily cycle. "
            "To keep one, give the climatology at the prediction's own times."
        )

    weights = np.zeros((len(time), len(known)))
    for row, (start, end) in zip(weights, time.time_step.intervals(time.steps), strict=True):
        count = max(round((end - start) / DAY), 1)
        days = start + (np.arange(count) + 0.5) * (end - start) / count
        if cycle == "dayofyear":
            january = calendar.month_start(calendar.month_of(days) // 12 * 12)
            last = 365 if labels.max() == 365 else 366  # a leap year repeats the last day
            np.add.at(row, np.minimum((days - january) // DAY, last - 1).astype(int), 1 / count)
        elif isinstance(time.time_step, MonthStep) or len(labels) < 12:
            np.add.at(row, calendar.month_of(days) % 12, 1 / count)
        else:
            row[:] = _smooth_months(calendar, days)
    if (lacking := (weights != 0) & ~np.isin(known, labels)).any():
        step, entry = np.argwhere(lacking)[0]
        raise InputError(
            f"The climatology lacks {cycle} {known[entry]}, which {time.label(step)} needs. "
            "Give it for the whole year."
        )
    return weights[:, labels.astype(int) - 1]


def _smooth_months(calendar: Calendar, days: np.ndarray) -> np.ndarray:
    """Give the months' weights in the mean over days of a broken line that keeps monthly means."""
    months, into = calendar.split(days)
    past_middle = into / (calendar.month_start(months + 1) - calendar.month_start(months)) - 0.5
    knots = np.zeros(12)
    np.add.at(knots, months % 12, 1 - np.abs(past_middle))
    np.add.at(knots, (months + np.where(past_middle < 0, -1, 1)) % 12, np.abs(past_middle))
    # A month's mean is 3/4 of the line's value at its middle and 1/8 of that at each neighbour's.
    return solve_circulant(np.r_[6, 1, np.zeros(9), 1] / 8, knots / len(days))

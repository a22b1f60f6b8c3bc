"""Seasons as a bulletin names them."""

import numpy as np
import xarray as xr

from climate_oilmm.field.cf import axes
from climate_oilmm.field.time.axis import TimeAxis
from climate_oilmm.field.time.rulers import MonthRuler

# Not the locale's, so that a table is the same on every machine.
MONTHS = ("Jan", "Feb", "Mar", "Apr", "May", "Jun", "Jul", "Aug", "Sep", "Oct", "Nov", "Dec")
# A DataArray holds no bounds, so its time says which months it is a mean of, from each stamp's own.
_AVERAGED = "months_averaged"


def season_attrs(time: TimeAxis) -> dict[str, str]:
    """For the time coordinate of means over several months, which `time` has the bounds of."""
    bounds = time.bounds()
    if bounds is None or not isinstance(time.ruler, MonthRuler) or time.stamps.dtype.kind != "M":
        return {}
    offsets = (bounds.astype("M8[M]") - time.stamps.astype("M8[M]")[:, None]).astype(int)
    alike = (offsets == offsets[0]).all()
    return {_AVERAGED: f"{offsets[0, 0]} to {offsets[0, 1] - 1}"} if alike else {}


def time_of_result(data: xr.Dataset, dim: str) -> TimeAxis:
    """With the seasons that either its bounds or `season_attrs` give."""
    stamps, bounds = axes.time_coordinate(data, dim)
    if bounds is None and _AVERAGED in stamps.attrs and stamps.dtype.kind == "M":
        ends = np.array(stamps.attrs[_AVERAGED].split(" to "), int) + np.arange(2)
        bounds = (stamps.to_numpy().astype("M8[M]")[:, None] + ends).astype(stamps.dtype)
    return TimeAxis.from_coordinate(stamps, bounds)


def season_name(time: TimeAxis) -> str | None:
    """As in Dec 2015-Feb 2016 or Jun-Aug 2016, for several months that are not whole years."""
    if not isinstance(time.ruler, MonthRuler):
        return None
    edges = time.ruler.intervals(time.steps)
    calendar = time.ruler.calendar
    (year, first), (last_year, last) = (
        map(int, calendar.format(instant).split()[0].rsplit("-", 2)[:2])
        for instant in (edges.min() + 1, edges.max() - 1)
    )
    if (year, first) == (last_year, last) or (first, last) == (1, 12):
        return None
    start = MONTHS[first - 1] + f" {year}" * (year != last_year)
    return f"{start}-{MONTHS[last - 1]} {last_year}"

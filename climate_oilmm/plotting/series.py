"""Lines and plumes against time, in any calendar."""

from typing import Any

import cftime
import matplotlib.dates as mdates
import numpy as np
import xarray as xr
from matplotlib.axes import Axes
from matplotlib.colors import ListedColormap
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from climate_oilmm.field import Places, TimeAxis
from climate_oilmm.plotting.panels import Words, graph, legend_above, reworded, with_units
from climate_oilmm.plotting.selection import place_names

# The median, and the ends of the central 50 % and 90 % intervals.
PLUME_LEVELS = [0.05, 0.25, 0.5, 0.75, 0.95]
PREDICTED = "#c2410c"

_DAYS = "days since 2000-01-01"
# For ticks in a model's calendar: the days from one to the next, their frequency and their format.
_SPACINGS = [
    *((hours / 24, f"{hours}h", "%m-%d %H:%M") for hours in (1, 6, 12)),
    *((days, f"{days}D", "%Y-%m-%d") for days in (1, 2, 5, 10)),
    *((30 * months, f"{months}MS", "%Y-%m") for months in (1, 3, 6)),
]


def draw_line(ax: Axes, time: TimeAxis, values: np.ndarray, **style: Any) -> None:
    """Draw a series, broken where steps are absent."""
    holes = _holes(time)
    x = _positions(time)
    ax.plot(np.insert(x, holes, x[holes]), np.insert(values.astype(float), holes, np.nan), **style)


def draw_plume(ax: Axes, time: TimeAxis, quantiles: np.ndarray, *, markers: bool = True) -> None:
    """Draw the median and central intervals, from the quantiles at `PLUME_LEVELS`."""
    order = np.argsort(time.steps)
    time = time[order]
    lowest, low, median, high, highest = quantiles[:, order]
    x = _positions(time)
    apart = len(x) == 1 or len(_holes(time))
    marker = "o" if apart or (markers and len(x) <= 12) else ""
    draw_line(ax, time, median, color=PREDICTED, lw=1.2, marker=marker, ms=2, label="Median")
    for label, bottom, top, alpha in (("50 %", low, high, 0.35), ("90 %", lowest, highest, 0.18)):
        style: dict[str, Any] = {"color": PREDICTED, "alpha": alpha, "label": f"{label} interval"}
        if apart:
            ax.vlines(x, bottom, top, linewidth=4, **style)
        else:
            ax.fill_between(x, bottom, top, linewidth=0, **style)


def draw_levels(ax: Axes, time: TimeAxis, residuals: np.ndarray, levels: np.ndarray) -> None:
    """Draw residuals as dots, and their levels as a line, with a rule at each break."""
    x = _positions(time)
    seen = np.flatnonzero(~np.isnan(residuals))
    span = slice(seen[0], seen[-1] + 1)
    ax.plot(x[span], residuals[span], ".", color="0.5", ms=3.5, mew=0, label="Residual")
    ax.step(x[span], levels[span], where="post", color=PREDICTED, lw=1.5, label="Level")
    for step in np.flatnonzero(np.diff(levels[span])) + 1:
        ax.axvline(x[span][step], color=PREDICTED, lw=0.6, linestyle=":")
    label_time(ax, time)
    legend_above(ax)


def draw_records(
    time: TimeAxis, seen: np.ndarray, places: Places, names: str | None, ax: Axes | None
) -> Figure:
    """Draw where (time, station) is true, with the stations that closed first at the bottom."""
    silent = np.where(seen.any(axis=0), seen[::-1].argmax(axis=0), len(seen))
    order = np.lexsort((seen.argmax(axis=0), silent))
    count = places.size
    size = (7, np.clip(0.13 * count, 2, 9))
    figure, ax = graph(ax, size, title=f"Values (blue) at {count} stations")
    x = _positions(time)
    colours = ListedColormap(["0.92", "#0072B2"])
    ax.pcolormesh(x, np.arange(count), seen.T[order], cmap=colours, clim=(0, 1), rasterized=True)
    shown = np.arange(0, count, -(-count // 70))
    labels = place_names(places, names)[order][shown]
    ax.set_yticks(shown, labels, fontsize="x-small", parse_math=False)
    ax.invert_yaxis()
    label_time(ax, time)
    return figure


class _Dates(mdates.ConciseDateFormatter):
    """Ticks are written anew at each drawing, so they are reworded here."""

    words: Words = None

    def format_ticks(self, values: Any) -> list[str]:
        return [reworded(label, self.words) for label in super().format_ticks(values)]

    def get_offset(self) -> str:
        return reworded(super().get_offset(), self.words)


def label_time(ax: Axes, time: TimeAxis, words: Words = None) -> None:
    """Put ticks of the data's own kind of time on the x axis, once everything is drawn."""
    ax.margins(x=0.015)
    if time.dates is None:
        label = f"{time.dim} (days)" if time.stamps.dtype.kind == "m" else time.dim
        ax.set_xlabel(label, parse_math=False)
        ax.ticklabel_format(axis="x", useOffset=False)
        ax.xaxis.set_major_locator(MaxNLocator(8, steps=[1, 2, 5, 10]))
    elif time.dates.dtype.kind == "O":
        _calendar_ticks(ax, time.dates[0].calendar)
    else:
        locator = mdates.AutoDateLocator(minticks=4, maxticks=9)
        formatter = _Dates(locator)
        formatter.words = words
        ax.xaxis.set(major_locator=locator, major_formatter=formatter)


def label_leads(ax: Axes, lead: xr.DataArray) -> None:
    ax.xaxis.set_major_locator(MaxNLocator(12, integer=True, min_n_ticks=1))
    ax.set_xlabel(with_units("Lead", lead), parse_math=False)


def _positions(time: TimeAxis) -> np.ndarray:
    """Dates wherever the stamps stand for dates, as 19840101 does; otherwise plain numbers."""
    times = time.stamps if time.dates is None else time.dates
    if times.dtype.kind == "O":
        return cftime.date2num(times, _DAYS).astype(float)
    return times / np.timedelta64(1, "D") if times.dtype.kind == "m" else times


def _holes(time: TimeAxis) -> np.ndarray:
    """The positions that follow absent steps."""
    jumps = np.diff(time.steps)
    if not time.regular or jumps.size == 0:
        return np.array([], dtype=int)
    return np.flatnonzero(jumps > 1.5 * np.median(jumps)) + 1


def _calendar_ticks(ax: Axes, calendar: str) -> None:
    low, high = ax.get_xlim()
    start, end = cftime.num2date([low, high], _DAYS, calendar)
    for days, frequency, pattern in _SPACINGS:
        if high - low <= 6 * days:
            dates = xr.date_range(start, end, freq=frequency, normalize=days >= 1, use_cftime=True)
            ticks = {date: date.strftime(pattern) for date in dates}
            break
    else:
        locator = MaxNLocator(8, steps=[1, 2, 5, 10], integer=True)
        years = map(int, locator.tick_values(start.year, end.year))
        ticks = {cftime.datetime(y, 1, 1, calendar=calendar): str(y) for y in years if y > 0}
    ax.set_xticks(cftime.date2num(list(ticks), _DAYS, calendar), list(ticks.values()))
    ax.set_xlim(low, high)

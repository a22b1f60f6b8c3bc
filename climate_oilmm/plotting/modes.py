"""Graphs of a model: the modes' variance by mode and by period, their links, and its guidance."""

from itertools import cycle
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator, NullFormatter

from climate_oilmm.core.significance import Link, spectrum_and_red_noise
from climate_oilmm.errors import InputError
from climate_oilmm.field import TimeAxis
from climate_oilmm.plotting.maps import Map
from climate_oilmm.plotting.panels import (
    AxesLike,
    Panels,
    add_legend,
    graph,
    label_graph,
    legend_below,
)
from climate_oilmm.plotting.series import PREDICTED, label_leads

_RED_NOISE = "#b2182b"
_MARKERS = "osD^v<>"  # Lines stay apart in grey, and when the colours repeat.
# Three rows of four panels fill a page.
MAX_LINKS = 12


def draw_scree(summary: pd.DataFrame, ax: Any) -> Figure:
    figure, ax = graph(ax, (4.6, 3), x="Mode", y="Share of variance (%), with 95 % limits")
    real = summary["above_noise"]
    distinct = summary["distinct"]
    kinds = {
        "Stands out": (real & distinct, PREDICTED, PREDICTED),
        "Like a neighbour": (real & ~distinct, PREDICTED, "white"),
        "Like noise": (~real, "0.55", "0.55"),
    }
    for label, (which, colour, fill) in kinds.items():
        if which.any():
            shares = 100 * summary.loc[which, ["explained_variance_ratio", "low", "high"]]
            ax.vlines(shares.index, shares["low"], shares["high"], color=colour, linewidth=1.2)
            ax.plot(shares.iloc[:, 0], "o", color=colour, mfc=fill, markersize=5, label=label)
    ax.set_xticks(summary.index[:: 1 + len(summary) // 20])
    ax.set_yscale("log")
    _round_ticks(ax.yaxis)
    add_legend(ax)
    return figure


def draw_spectrum(ax: Axes, series: np.ndarray, time: TimeAxis, title: str) -> None:
    """Power times frequency against the logarithm of the period, so that area is variance."""
    frequency, power, red, limit = spectrum_and_red_noise(series, time.steps)
    year = time.steps_per_year
    steps, unit = (year, "years") if year and year < 50 else (time.steps_per_day, "days")
    period = 1 / frequency / (steps or 1)
    ax.plot(period, frequency * power, color="0.1", lw=1.2, label="Mode")
    ax.plot(period, frequency * red, color=_RED_NOISE, lw=0.9, label="Red noise")
    ax.plot(period, frequency * limit, "--", color=_RED_NOISE, lw=0.7, label="Its 95 % level")
    ax.set(xscale="log", ylim=(0, None))
    ax.margins(x=0)
    _round_ticks(ax.xaxis)
    ax.tick_params(labelsize="small")
    label_graph(ax, title, x=f"Period ({unit if steps else 'steps'})", y="Power x frequency")


def _round_ticks(axis: Axis) -> None:
    axis.set_major_locator(LogLocator(subs=(1, 2, 5)))
    axis.set_major_formatter("{x:g}")
    axis.set_minor_formatter(NullFormatter())


def lag_text(lag: int) -> str:
    """What follows a series' name, as in ", 2 steps later"."""
    if lag == 0:
        return ""
    steps = "1 step" if abs(lag) == 1 else f"{abs(lag)} steps"
    return f", {steps} {'later' if lag > 0 else 'earlier'}"


def draw_links(links: list[Link], ax: AxesLike | None) -> Figure:
    """The most significant links, as many as fit. How many there are cannot be known beforehand."""
    count = min(len(links), MAX_LINKS) if ax is None else np.size(np.asarray(ax, dtype=object))
    panels = Panels(ax, (2.4, 2.3) if count > 1 else (4, 3), max(count, 1), 4)
    for link, panel in zip(links, panels.axes, strict=False):
        x = np.linspace(link.x.min(), link.x.max(), 61)
        _draw_effect(panel, (link.x, link.y), x, *link.curve(x))
        title = f"{'Lead' if link.lag else 'Nonlinear'}, p = {link.p_value:.1g}"
        parent = f"Mode {link.parent + 1}{lag_text(-link.lag)}"
        label_graph(panel, title, x=parent, y=f"Mode {link.child + 1}")
    for panel in panels.axes[len(links) :]:
        panel.set_axis_off()
    if not links:
        panels.axes[0].text(0.5, 0.5, "The data support no link between these modes", ha="center")
        return panels.figure
    which = f"The {count} most significant of {len(links)} links" if count < len(links) else "Links"
    return panels.finish(f"{which} that the data support, with 90 % intervals (s.d.)")


def draw_parents(fitted: Any, latents: Any, modes: list[int], ax: AxesLike | None) -> Figure:
    if fitted.report.rotation:
        raise InputError(
            "GPAR's parents are those of the modes as they were fitted. "
            "Draw them before rotating, or leave every_parent= out."
        )
    pairs = [(mode, parent) for mode in modes for parent in fitted.parents(mode)]
    if not pairs:
        raise InputError(
            f"Modes {modes} have no parents, so there is no dependence to draw. "
            "Choose later modes, or fit two or more with latent=GPAR(markov=1) or above."
        )
    rows, columns = (sorted(set(side)) for side in zip(*pairs, strict=True))
    # A row a mode and a column a parent, unless most of that table would be empty.
    as_table = ax is None and len(pairs) > 3 and 2 * len(pairs) > len(rows) * len(columns)
    cells = [(rows.index(m), columns.index(p)) for m, p in pairs] if as_table else []
    side = np.clip(9 / len(columns), 1.2, 2) if as_table else 2.2
    panels = Panels(ax, (side, 0.9 * side), len(pairs), 4, cells=cells, lettered=False)
    reach = 1.05 * float(abs(latents).max())
    for (mode, parent), panel in zip(pairs, panels.axes, strict=True):
        effect = fitted.dependence(mode, parent)
        points = latents.sel(mode=parent), latents.sel(mode=mode)
        _draw_effect(panel, points, effect["value"], effect["mean"], effect["std"])
        panel.set(xlim=(-reach, reach), ylim=(-reach, reach))
        lowest = not as_table or mode == max(m for m, p in pairs if p == parent)
        first = not as_table or parent == min(p for m, p in pairs if m == mode)
        label_graph(panel, x=f"Mode {parent}" if lowest else "", y=f"Mode {mode}" if first else "")
        panel.tick_params(labelbottom=lowest, labelleft=first)
    return panels.finish("Effect of each parent, with its 90 % interval (s.d.)")


def _draw_effect(ax: Axes, points: tuple[Any, Any], x: Any, mean: Any, std: Any) -> None:
    ax.scatter(*points, s=2.5, color="0.55", alpha=0.5, linewidths=0)
    ax.fill_between(x, mean - 1.645 * std, mean + 1.645 * std, color=PREDICTED, alpha=0.25, lw=0)
    ax.plot(x, mean, color=PREDICTED, linewidth=1.4)
    ax.locator_params(nbins=4, integer=True)
    ax.tick_params(labelsize="small", length=2.5)


def draw_trust(trust: xr.Dataset, maps: list[Map], ax: AxesLike | None) -> Figure:
    """Draw the weights and the variance explained against lead, and any map of the trust."""
    projections = [None, None, *(each.crs(ax) for each in maps)]
    count = len(projections)
    panels = Panels(ax, (4.2, 3.6), count, count, projections=projections)
    left, middle, *right = panels.axes
    lead = trust["lead"]
    weight = trust["weight"].where(trust["starts"] > 0).transpose("model", "lead")
    names = [str(name) for name in weight["model"].values]
    for row, marker in zip(weight, cycle(_MARKERS)):
        left.plot(lead, row, marker=marker, markersize=3.5, linewidth=1)
    if len(names) > 1:
        left.plot(lead, weight.sum("model"), "ko-", markersize=4, linewidth=2)
        names.append("All together")
    # Labels are passed apart from the lines, or a name that starts with "_" would be hidden.
    legend_below(left, 0.5, left.lines[-len(names) :], names, ncols=2)
    title = f"Trust, from up to {int(trust['starts'].max())} starts"
    label_graph(left, title, y="Weight on the\nstandardised anomaly")
    middle.plot(lead, 100 * trust["explained"], "ko-", markersize=4)
    label_graph(middle, "Explained by the guidance", y="% of the variance\nthat persistence leaves")
    for panel in (left, middle):
        panel.axhline(0, color="0.7", linewidth=0.6)
        label_leads(panel, lead)
    for each, panel in zip(maps, right, strict=True):
        each.draw(panel)
    if panels.is_new:
        panels.figure.set_layout_engine("constrained")  # Compressing would shrink all to the map.
    return panels.figure

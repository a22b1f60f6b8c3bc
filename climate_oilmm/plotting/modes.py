"""Diagnostics of the modes: their variance by mode and by period, and the links between them."""

from __future__ import annotations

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
from climate_oilmm.plotting.panels import (
    AxesLike,
    letter_panels,
    panels,
    panels_at,
    set_heading,
    set_title,
)
from climate_oilmm.plotting.series import PREDICTED

_RED_NOISE_COLOUR = "#b2182b"
# Three rows of four panels fill a page.
MAX_LINKS = 12


def draw_scree(ax: Axes, summary: pd.DataFrame) -> None:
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
    ax.set(xlabel="Mode", ylabel="Share of variance (%), with 95 % limits", yscale="log")
    ax.set_xticks(summary.index[:: 1 + len(summary) // 20])
    _round_ticks(ax.yaxis)
    ax.legend(frameon=False, fontsize="small")
    ax.spines[["top", "right"]].set_visible(False)


def draw_spectrum(ax: Axes, series: np.ndarray, time: TimeAxis) -> None:
    """Power times frequency against the logarithm of the period, so that area is variance."""
    frequency, power, red, limit = spectrum_and_red_noise(series, time.steps)
    steps, unit = time.period_unit
    period = 1 / frequency / steps
    ax.plot(period, frequency * power, color="0.1", linewidth=1.2, label="Mode")
    ax.plot(period, frequency * red, color=_RED_NOISE_COLOUR, linewidth=0.9, label="Red noise")
    ax.plot(
        period,
        frequency * limit,
        "--",
        color=_RED_NOISE_COLOUR,
        linewidth=0.7,
        label="Its 95 % level",
    )
    ax.set(xscale="log", xlabel=f"Period ({unit})", ylabel="Power x frequency", ylim=(0, None))
    ax.margins(x=0)
    _round_ticks(ax.xaxis)
    ax.tick_params(labelsize="small")
    ax.spines[["top", "right"]].set_visible(False)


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
    size = (2.4, 2.3) if count > 1 else (4, 3)
    figure, axes = panels(max(count, 1), columns=4, size=size, ax=ax)
    for link, panel in zip(links, axes, strict=False):
        x = np.linspace(link.x.min(), link.x.max(), 61)
        _draw_effect(panel, (link.x, link.y), x, *link.curve(x))
        parent = f"Mode {link.parent + 1}{lag_text(-link.lag)}"
        panel.set(xlabel=parent, ylabel=f"Mode {link.child + 1}")
        set_title(panel, f"{'Lead' if link.lag else 'Nonlinear'}, p = {link.p_value:.1g}")
    for panel in axes[len(links) :]:
        panel.set_axis_off()
    if not links:
        axes[0].text(0.5, 0.5, "The data support no link between these modes", ha="center")
    elif ax is None:
        letter_panels(axes)
        which = (
            f"The {count} most significant of {len(links)} links" if count < len(links) else "Links"
        )
        set_heading(figure, f"{which} that the data support, with 90 % intervals (s.d.)")
    return figure


def draw_parents(
    fitted: Any, latents: xr.DataArray, modes: list[int], ax: AxesLike | None
) -> Figure:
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
    if as_table:
        cells = [(rows.index(mode), columns.index(parent)) for mode, parent in pairs]
        side = float(np.clip(9 / len(columns), 1.2, 2))
        figure, axes = panels_at(cells, size=(side, 0.9 * side))
    else:
        figure, axes = panels(len(pairs), columns=4, size=(2.2, 2), ax=ax)
    reach = 1.05 * float(abs(latents).max())
    for (mode, parent), panel in zip(pairs, axes, strict=True):
        effect = fitted.dependence(mode, parent)
        points = latents.sel(mode=parent), latents.sel(mode=mode)
        _draw_effect(panel, points, effect["value"], effect["mean"], effect["std"])
        panel.set(xlim=(-reach, reach), ylim=(-reach, reach))
        lowest = not as_table or mode == max(m for m, p in pairs if p == parent)
        first = not as_table or parent == min(p for m, p in pairs if m == mode)
        panel.set_xlabel(f"Mode {parent}" if lowest else "")
        panel.set_ylabel(f"Mode {mode}" if first else "")
        panel.tick_params(labelbottom=lowest, labelleft=first)
    if ax is None:
        set_heading(figure, "Effect of each parent, with its 90 % interval (s.d.)")
    return figure


def _draw_effect(ax: Axes, points: tuple[Any, Any], x: Any, mean: Any, std: Any) -> None:
    ax.scatter(*points, s=2.5, color="0.55", alpha=0.5, linewidths=0)
    ax.fill_between(x, mean - 1.645 * std, mean + 1.645 * std, color=PREDICTED, alpha=0.25, lw=0)
    ax.plot(x, mean, color=PREDICTED, linewidth=1.4)
    ax.locator_params(nbins=4, integer=True)
    ax.tick_params(labelsize="small", length=2.5)
    ax.spines[["top", "right"]].set_visible(False)

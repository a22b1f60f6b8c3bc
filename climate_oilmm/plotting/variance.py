"""Where the variance lies: by mode, and by period."""

from __future__ import annotations

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.ticker import LogLocator, NullFormatter

from climate_oilmm.core.significance import spectrum_and_red_noise
from climate_oilmm.field import TimeAxis
from climate_oilmm.plotting.series import PREDICTED

_RED = "#b2182b"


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
    ax.plot(period, frequency * red, color=_RED, linewidth=0.9, label="Red noise")
    ax.plot(period, frequency * limit, "--", color=_RED, linewidth=0.7, label="Its 95 % level")
    ax.set(xscale="log", xlabel=f"Period ({unit})", ylabel="Power x frequency", ylim=(0, None))
    ax.margins(x=0)
    _round_ticks(ax.xaxis)
    ax.tick_params(labelsize="small")
    ax.spines[["top", "right"]].set_visible(False)


def _round_ticks(axis: Axis) -> None:
    axis.set_major_locator(LogLocator(subs=(1, 2, 5)))
    axis.set_major_formatter("{x:g}")
    axis.set_minor_formatter(NullFormatter())

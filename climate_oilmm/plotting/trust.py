"""The figure of how far a model trusts its guidance, by lead and by place."""

from __future__ import annotations

from itertools import cycle
from typing import Unpack

import xarray as xr
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from climate_oilmm.plotting.layers import Layer, region_of
from climate_oilmm.plotting.maps import MapStyle, draw_maps
from climate_oilmm.plotting.panels import AxesLike, letter_panels, panels, set_title, with_units

_MARKERS = "osD^v<>"  # Lines stay apart in grey, and when the colours repeat.


def draw_trust(
    trust: xr.Dataset, by_place: Layer | None, ax: AxesLike | None, **style: Unpack[MapStyle]
) -> Figure:
    """Draw the weights and the variance explained against lead, and any map of the trust."""
    count = 2 if by_place is None else 3
    figure, axes = panels(count, columns=count, size=(4.2, 3.6), ax=ax)
    _draw_weights(axes[0], trust)
    axes[1].plot(trust["lead"], 100 * trust["explained"], color="black", marker="o", markersize=4)
    axes[1].set_ylabel("% of the variance\nthat persistence leaves")
    set_title(axes[1], "Explained by the guidance")
    for panel in axes[:2]:
        panel.axhline(0, color="0.7", linewidth=0.6)
        panel.xaxis.set_major_locator(MaxNLocator(12, integer=True, min_n_ticks=1))
        panel.set_xlabel(with_units("Lead", trust["lead"]), parse_math=False)
        panel.spines[["top", "right"]].set_visible(False)
    if by_place is not None:
        if ax is None:
            projection = style.pop("projection", None) or region_of([by_place]).projection()
            axes[2].remove()
            axes[2] = figure.add_subplot(axes[2].get_subplotspec(), projection=projection)
        draw_maps([[by_place]], ["Over all leads"], label="Correlation", ax=axes[2], **style)
    if ax is None:
        figure.set_layout_engine("constrained")  # Compressing would shrink all to the map.
        letter_panels(axes)
    return figure


def _draw_weights(ax: Axes, trust: xr.Dataset) -> None:
    weight = trust["weight"].where(trust["starts"] > 0).transpose("model", "lead")
    names = [str(name) for name in weight["model"].values]
    lines = []
    for row, marker in zip(weight, cycle(_MARKERS)):
        lines += ax.plot(row["lead"], row, marker=marker, markersize=3.5, linewidth=1)
    if len(names) > 1:
        lines += ax.plot(weight["lead"], weight.sum("model"), "ko-", markersize=4, linewidth=2)
        names.append("All together")
    # Labels are passed apart from the lines, or a name that starts with "_" would be hidden.
    legend = ax.legend(
        lines,
        names,
        loc="upper center",
        bbox_to_anchor=(0.5, -0.2),
        ncols=2,
        frameon=False,
        fontsize="small",
    )
    for text in legend.get_texts():
        text.set_parse_math(False)
    ax.set_ylabel("Weight on the\nstandardised anomaly")
    set_title(ax, f"Trust, from up to {int(trust['starts'].max())} starts")

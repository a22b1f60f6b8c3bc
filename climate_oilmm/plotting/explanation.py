"""The parts of a forecast's mean anomaly, as maps or as bars."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Unpack

import numpy as np
import xarray as xr
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from climate_oilmm.field import Places
from climate_oilmm.plotting.layers import Layer
from climate_oilmm.plotting.maps import MapStyle, draw_maps, flat
from climate_oilmm.plotting.panels import AxesLike, panels, reworded, with_units


def draw_part_maps(
    parts: xr.DataArray, places: Places, ax: AxesLike | None, **style: Unpack[MapStyle]
) -> Figure:
    """Map each part and their total, on one colour scale."""
    names, values = _with_total(parts)
    style["limits"] = style.get("limits") or "shared"
    maps = [[Layer(places, flat(part, places))] for part in values]
    return draw_maps(maps, names, label=with_units("", parts), ax=ax, **style)


def draw_part_bars(
    parts: xr.DataArray,
    label: str,
    words: Mapping[str, str] | None,
    ax: AxesLike | None,
    style: MapStyle,
) -> tuple[Figure, Axes]:
    """Draw a bar for each part of one value, and one for their total."""
    names, each = _with_total(parts)
    values = np.array(each)
    figure, (panel,) = panels(1, columns=1, size=(6.4, 0.8 + 0.36 * len(names)), ax=ax)
    colours = colormaps.get_cmap(style.get("cmap") or "RdBu_r")(np.where(values > 0, 0.8, 0.2))
    colours[-1] = 0.3, 0.3, 0.3, 1.0
    bars = panel.barh(range(len(names)), values, color=colours)
    size = np.nan_to_num(np.abs(values).max()) or 1.0
    decimals = max(0, 1 - int(np.floor(np.log10(size / 2))))
    panel.bar_label(bars, [f"{value:+z.{decimals}f}" for value in values], padding=3)
    # Ticks are labelled anew at each drawing, so they cannot be reworded afterwards.
    ticks = [reworded(name, words) for name in names]
    panel.set_yticks(range(len(names)), ticks, parse_math=False)
    panel.invert_yaxis()
    panel.use_sticky_edges = False
    panel.margins(x=0.15)
    panel.axvline(0, color="0.2", linewidth=0.8)
    panel.set_xlabel(with_units(label, parts), parse_math=False)
    panel.spines[["top", "right"]].set_visible(False)
    return figure, panel


def _with_total(parts: xr.DataArray) -> tuple[list[str], list[xr.DataArray]]:
    names = [*map(str, parts["part"].values), "total"]
    return names, [*parts.transpose("part", ...), parts.sum("part", skipna=False)]

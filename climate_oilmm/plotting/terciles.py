"""The maps that seasonal forecast centres issue: the likeliest tercile, and the one observed."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import matplotlib as mpl
import numpy as np
import xarray as xr
from matplotlib.axes import Axes
from matplotlib.cm import ScalarMappable
from matplotlib.collections import Collection
from matplotlib.colors import BoundaryNorm, ListedColormap
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.transforms import ScaledTranslation, Transform

from climate_oilmm.errors import InputError
from climate_oilmm.field import Places
from climate_oilmm.plotting.geography import Cells
from climate_oilmm.plotting.maps import NO_DATA, draw_map, map_panels, mark_points, square_inches
from climate_oilmm.plotting.panels import AxesLike, fold, reword, reworded, set_title
from climate_oilmm.plotting.provenance import Stations

# Where the shades change, in percent. Below the first, no category is clearly the likeliest.
LEVELS = (40, 50, 60, 70, 80)
# Room for the three colour bars, and under the map for them, the legend and the note.
KEY_WIDTH = 3.4
KEY_HEIGHT = 1.3
NO_SKILL = "0.6"
# Name, colour map and the part of it used. Greys are kept for places without a forecast, and no
# shade is so dark that it hides the coastlines.
_CATEGORIES = {
    "below": ("Below normal", "Blues", (0.25, 0.88)),
    "normal": ("Near normal", "BuGn", (0.4, 0.88)),
    "above": ("Above normal", "YlOrRd", (0.2, 0.88)),
}
WET_AND_DRY = {
    "below": ListedColormap(mpl.colormaps["BrBG"](np.linspace(0.46, 0, 256))),
    "normal": "Purples",
    "above": ListedColormap(mpl.colormaps["BrBG"](np.linspace(0.54, 1, 256))),
}


def tercile_panels(
    places: Places, count: int, ax: AxesLike | None, projection: Any
) -> tuple[Figure, list[Axes]]:
    """Maps side by side, with room for their keys."""
    figure, axes = map_panels(places, count, columns=count, ax=ax, projection=projection)
    if ax is None:
        width, height = figure.get_size_inches()
        figure.set_size_inches(max(width, count * (KEY_WIDTH + 0.6)), height + KEY_HEIGHT)
    return figure, axes


def draw_terciles(
    ax: Axes,
    probability: xr.DataArray,
    places: Places,
    title: str,
    *,
    levels: Sequence[float] = LEVELS,
    colors: Mapping[str, Any] | None = None,
    skilful: xr.Variable | None = None,
    stations: Stations | None = None,
    note: str = "",
    words: Mapping[str, str] | None = None,
) -> Collection:
    """Colour each place by its likeliest category. It stays white below the first level.

    `stations` are those to mark on a grid.
    """
    edges = [*levels, 100]
    if len(edges) < 2 or edges[0] < 33 or (np.diff(edges) <= 0).any():
        raise InputError(f"levels are rising percentages from 33, such as {LEVELS}, not {levels}.")
    probability = probability.sel(category=list(_CATEGORIES)).compute()
    percent = 100 * probability.max("category")
    shade = percent.copy(data=np.digitize(percent, levels))
    likeliest = probability.fillna(0).argmax("category")
    colour = (likeliest * len(levels) + shade).where(shade > 0, 0)
    legend = [_swatch(f"Under {levels[0]:g} %", "w")]
    if skilful is not None:
        colour = colour.where(skilful, -1)
        legend.append(_swatch("No skill", NO_SKILL))
    colour = colour.where(percent.notnull())

    ramps = _ramps(colors, len(levels))
    cmap = ListedColormap(np.vstack([np.ones(4), *ramps])).with_extremes(under=NO_SKILL)
    norm = BoundaryNorm(np.arange(cmap.N + 1) - 0.5, cmap.N)
    drawn = draw_map(colour, ax=ax, cmap=cmap, norm=norm, colorbar=False, places=places)
    legend += _no_data(colour, places)
    if stations is not None:
        colours = np.where(stations.reporting, "k", "w").tolist()
        mark_points(ax, Cells.of(places).region, stations.longitude, stations.latitude, colours)
        legend.append(_swatch("Reporting station", "k", "o", 3))
        if not stations.reporting.all():
            legend.append(_swatch("Silent station", "w", "o", 3))

    width = _entitle(ax, places, title, words)
    for i, ((name, _, _), ramp) in enumerate(zip(_CATEGORIES.values(), ramps, strict=True)):
        box = (width * (0.35 * i - 0.5), -0.45, 0.3 * width, 0.12)
        inset = ax.inset_axes(box, transform=_inches_under(ax))
        key = ScalarMappable(BoundaryNorm(edges, len(levels)), ListedColormap(ramp))
        bar = ax.figure.colorbar(key, cax=inset, orientation="horizontal", ticks=levels)
        bar.minorticks_off()
        bar.set_label(reworded(f"{name} (%)", words), fontsize="small", parse_math=False)
        bar.ax.tick_params(labelsize="x-small", length=2)
        fold(inset.xaxis.label, 0.3 * width)
    lines = max(inset.get_xlabel().count("\n") + 1 for inset in ax.child_axes[-3:])
    _add_legend(ax, legend, 0.68 + 0.14 * lines, width, note, words)
    # One pass of the layout leaves too little room under a map of fixed shape.
    if engine := ax.figure.figure.get_layout_engine():
        engine.execute(ax.figure.figure)
    return drawn


def draw_categories(
    ax: Axes,
    category: xr.DataArray,
    places: Places,
    colors: Mapping[str, Any] | None,
    words: Mapping[str, str] | None,
) -> Collection:
    """Colour each place by what was observed: 0 for below normal, 1 for near and 2 for above."""
    middles = [ramp[1] for ramp in _ramps(colors, 3)]
    norm = BoundaryNorm(np.arange(4) - 0.5, 3)
    cmap = ListedColormap(middles)
    drawn = draw_map(category, ax=ax, cmap=cmap, norm=norm, colorbar=False, places=places)
    names = (name for name, _, _ in _CATEGORIES.values())
    legend = [*map(_swatch, names, middles), *_no_data(category, places)]
    _add_legend(ax, legend, 0.3, _entitle(ax, places, "Observed", words), "", words)
    return drawn


def _ramps(colors: Mapping[str, Any] | None, count: int) -> list[np.ndarray]:
    """For each category, `count` colours from pale to deep."""
    colors = colors or {}
    if set(colors) - set(_CATEGORIES):
        raise InputError(f"colors takes a colour map for any of {list(_CATEGORIES)}.")
    return [
        mpl.colormaps.get_cmap(colors.get(key, name))(np.linspace(*ends, count))
        for key, (_, name, ends) in _CATEGORIES.items()
    ]


def _swatch(label: str, colour: Any, marker: str = "s", size: float = 8) -> Line2D:
    return Line2D(
        [], [], ls="", marker=marker, ms=size, mfc=colour, mec="0.2", mew=0.5, label=label
    )


def _no_data(values: xr.DataArray, places: Places) -> list[Line2D]:
    if values.notnull().all():
        return []
    marker, size = ("s", 8) if Cells.of(places).is_grid else ("x", 4)
    return [_swatch("No data", NO_DATA, marker, size)]


def _inches_under(ax: Axes) -> Transform:
    """From the middle of the map's foot, since a map such as Chile's is narrower than its key."""
    anchor: Any = ax.transAxes
    return ax.figure.dpi_scale_trans + ScaledTranslation(0.5, 0, anchor)


def _entitle(ax: Axes, places: Places, title: str, words: Mapping[str, str] | None) -> float:
    """Set the title, and give the width in inches that it and the key may take."""
    region = Cells.of(places).region
    room = ax.get_position(original=True).width * ax.figure.figure.get_figwidth()
    own = np.sqrt(square_inches(ax, region) / region.aspect)
    width = max(own, min(KEY_WIDTH, room))
    heading = set_title(ax, title)
    # A centred title would run into a panel's letter.
    if width > own and not ax.texts:
        heading.set(x=0.5, ha="center")
    reword(ax, words)
    fold(heading, width + 0.4)
    return width


def _add_legend(
    ax: Axes,
    entries: Sequence[Line2D],
    depth: float,
    width: float,
    note: str,
    words: Mapping[str, str] | None,
) -> None:
    """The legend, `depth` inches under the map, and the note under that."""
    labels = [reworded(str(entry.get_label()), words) for entry in entries]
    legend = ax.legend(
        entries,
        labels,
        loc="upper center",
        bbox_to_anchor=(0, -depth),
        bbox_transform=_inches_under(ax),
        ncols=max(1, int((width + 0.4) / (0.25 + 0.06 * max(map(len, labels))))),
        frameon=False,
        fontsize="small",
        borderaxespad=0,
        columnspacing=1,
        handlelength=1,
        handletextpad=0.4,
    )
    for text in legend.get_texts():
        text.set_parse_math(False)
    if note:
        text = ax.annotate(reworded(note, words), (0.5, 0), xycoords=legend, gid="note")
        text.set(ha="center", va="top", fontsize="small", color="0.25", parse_math=False)
        fold(text, width + 0.4)

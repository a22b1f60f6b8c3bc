"""The maps that seasonal forecast centres issue: the likeliest tercile, and the one observed."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.cm import ScalarMappable
from matplotlib.collections import Collection
from matplotlib.colors import BoundaryNorm, ListedColormap
from matplotlib.legend import Legend
from matplotlib.lines import Line2D
from matplotlib.transforms import Bbox

from climate_oilmm.errors import InputError
from climate_oilmm.field import TimeAxis
from climate_oilmm.plotting.maps import NO_DATA, Map, MapLayer, map_panels, part_of
from climate_oilmm.plotting.panels import (
    AxesLike,
    Words,
    fold,
    inches_under,
    legend_below,
    reworded,
    set_title,
)
from climate_oilmm.plotting.selection import ShownVariable, place_names
from climate_oilmm.regridding.regions import region_weights

# Where the shades change, in percent. Below the first, no category is clearly the likeliest.
LEVELS = (40, 50, 60, 70, 80)
# Room for the three colour bars, and under the map for them, the legend and the note.
KEY_WIDTH = 3.4
KEY_HEIGHT = 1.3
NO_SKILL = "0.6"
_NAMES = ("Below normal", "Near normal", "Above normal")
# Greys are kept for places without a forecast, and no shade is so dark that it hides the coasts.
_COLOURS = {"below": "Blues", "normal": "BuGn", "above": "YlOrRd"}
_PALEST = {"below": 0.25, "normal": 0.4, "above": 0.2}
_DEEPEST = 0.88
_WET_AND_DRY = {
    "below": part_of("BrBG", 0.46, 0),
    "normal": "Purples",
    "above": part_of("BrBG", 0.54, 1),
}
# Where a point's label may go, best first: on which side, and how many points away.
_LABEL_SIDES = [(0, 1), (0, -1), (1, 0), (-1, 0), (1, 1), (-1, 1), (1, -1), (-1, -1)]
_ANCHORS = {-1: "right", 0: "center", 1: "left"}
_LABEL_GAPS = (4.5, 10, 18)


class TercileMaps:
    """`count` maps of a variable side by side, cropped to a `mask`, with their keys under them."""

    def __init__(
        self,
        shown: ShownVariable,
        count: int,
        ax: AxesLike | None,
        words: Words,
        mask: Any = None,
        names: bool | str = False,
        levels: Sequence[float] = LEVELS,
        colors: Mapping[str, Any] | None = None,
        projection: Any = None,
    ) -> None:
        edges = np.append(levels, 100)
        if np.ndim(levels) != 1 or not 33 <= edges[0] < 100 or (np.diff(edges) <= 0).any():
            raise InputError(f"levels are rising percentages from 33, as {LEVELS}, not {levels}.")
        if set(colors or {}) - set(_COLOURS):
            raise InputError(f"colors takes a colour map for any of {list(_COLOURS)}.")
        self._colours = {**(_WET_AND_DRY if shown.is_amount else _COLOURS), **(colors or {})}
        self._shown = shown
        self._words = words
        self._names = names
        self._levels = levels
        self._inside = None if mask is None else region_weights(shown.alone, mask) > 0
        blank = self._layer(np.zeros(shown.places.size))
        self._blank = Map([blank], label=None, projection=projection)
        self.panels = map_panels([self._blank] * count, ax, count)
        if self.panels.is_new:
            width, height = self.panels.figure.get_size_inches()
            width = max(width, count * (KEY_WIDTH + 0.6))
            self.panels.figure.set_size_inches(width, height + KEY_HEIGHT)

    def draw_forecast(
        self, probability: np.ndarray, title: str, times: TimeAxis, skill: np.ndarray | None
    ) -> None:
        """Colour each place by its likeliest category. It stays white below the first level."""
        levels = self._levels
        percent = 100 * probability.max(axis=0)
        shade = np.digitize(percent, levels)
        code = np.where(shade > 0, probability.argmax(axis=0) * len(levels) + shade, 0)
        legend = [_swatch(f"Under {levels[0]:g} %", "w")]
        if skill is not None:
            code = np.where(skill > 0, code, -1)
            legend.append(_swatch("No skill", NO_SKILL))
        layer = self._layer(np.where(np.isnan(percent), np.nan, code))
        ramps = self._ramps(len(levels))
        ax = self.panels.axes[0]
        drawn, width = self._draw(ax, layer, np.vstack([np.ones(4), *ramps]), title, legend)

        for i, (name, ramp) in enumerate(zip(_NAMES, ramps, strict=True)):
            box = (width * (0.35 * i - 0.5), -0.45, 0.3 * width, 0.12)
            inset = ax.inset_axes(box, transform=inches_under(ax))
            key = ScalarMappable(BoundaryNorm([*levels, 100], len(levels)), ListedColormap(ramp))
            bar = ax.figure.colorbar(key, cax=inset, orientation="horizontal", ticks=levels)
            bar.minorticks_off()
            bar.set_label(reworded(f"{name} (%)", self._words), fontsize="small", parse_math=False)
            inset.tick_params(labelsize="x-small", length=2)
            fold(inset.xaxis.label, 0.3 * width)
        lines = max(inset.get_xlabel().count("\n") + 1 for inset in ax.child_axes[-3:])

        facts = _start_and_base(self._shown.state, times) + self._mark_stations(ax, legend)
        above = self._add_legend(ax, legend, 0.68 + 0.14 * lines, width)
        note = ax.annotate(reworded("\n".join(facts), self._words), (0.5, 0), xycoords=above)
        note.set(ha="center", va="top", fontsize="small", color="0.25", parse_math=False)
        fold(note, width + 0.4)
        # One pass of the layout leaves too little room under a map of fixed shape.
        if engine := self.panels.figure.get_layout_engine():
            engine.execute(self.panels.figure)
        if self._names:
            labels = place_names(layer.places, None if self._names is True else self._names)
            index = layer.cells.index
            label_points(ax, drawn, labels[index[np.isfinite(layer.values[index])]])

    def draw_observed(self, category: np.ndarray) -> None:
        """Colour each place by what was observed: 0 for below normal, 1 for near, 2 for above."""
        middles = [ramp[1] for ramp in self._ramps(3)]
        legend = list(map(_swatch, _NAMES, middles))
        ax = self.panels.axes[1]
        _, width = self._draw(ax, self._layer(category), middles, "Observed", legend)
        self._add_legend(ax, legend, 0.3, width)

    def _layer(self, values: np.ndarray) -> MapLayer:
        layer = MapLayer(self._shown.places, values)
        return layer if self._inside is None else layer.within(self._inside)

    def _ramps(self, count: int) -> list[Any]:
        """For each category, `count` colours from pale to deep."""
        return [part_of(self._colours[k], _PALEST[k], _DEEPEST, count).colors for k in _COLOURS]

    def _draw(
        self, ax: Axes, layer: MapLayer, colours: Any, title: str, legend: list[Line2D]
    ) -> tuple[Collection, float]:
        """Map positions among `colours`. Also gives the inches that the title and key may take."""
        cmap = ListedColormap(colours).with_extremes(under=NO_SKILL)
        norm = BoundaryNorm(np.arange(cmap.N + 1) - 0.5, cmap.N)
        drawn = replace(self._blank, layers=[layer], cmap=cmap, norm=norm).draw(ax)
        if np.isnan(layer.values).any():
            marker, size = ("s", 8) if layer.cells.is_grid else ("x", 4)
            legend.append(_swatch("No data", NO_DATA, marker, size))
        room = ax.get_position(original=True).width * self.panels.figure.get_figwidth()
        own = np.sqrt(self._blank.square_inches(ax) / self._blank.region.aspect)
        width = max(own, min(KEY_WIDTH, room))
        heading = set_title(ax, reworded(title, self._words))
        # A centred title would run into a panel's letter.
        if width > own and not ax.texts:
            heading.set(x=0.5, ha="center")
        fold(heading, width + 0.4)
        return drawn, width

    def _mark_stations(self, ax: Axes, legend: list[Line2D]) -> list[str]:
        """Mark any stations of the model on a grid, and give the note's line about them."""
        state = self._shown.state
        places = state.layout.only(self._shown.name).places
        if places.kind != "points":
            return []
        columns = state.layout.columns(self._shown.name)
        kept = state.outputs.kept[columns]
        seen = np.isfinite(state.recent[::-1, columns])[:, kept]
        # Among several fields, the stations may end before the record does.
        lag = int(seen.any(axis=1).argmax())
        if self._blank.layers[0].cells.is_grid:
            size = np.clip(600 / kept.sum(), 1, 9)
            style = {"s": size, "ec": "k", "linewidths": 0.15 * np.sqrt(size), "zorder": 4}
            colours = np.where(seen[lag], "k", "w").tolist()
            self._blank.scatter(ax, places, kept, c=colours, gid="stations", **style)
            legend.append(_swatch("Reporting station", "k", "o", 3))
            if not seen[lag].all():
                legend.append(_swatch("Silent station", "w", "o", 3))
        latest = state.time.label(-1 - lag)
        return [f"Stations: {kept.sum()}, with {seen[lag].sum()} reporting in {latest}"]

    def _add_legend(self, ax: Axes, entries: list[Line2D], depth: float, width: float) -> Legend:
        labels = [reworded(str(entry.get_label()), self._words) for entry in entries]
        columns = max(1, int((width + 0.4) / (0.25 + 0.06 * max(map(len, labels)))))
        tight = {"borderaxespad": 0, "columnspacing": 1, "handlelength": 1, "handletextpad": 0.4}
        return legend_below(ax, depth, entries, labels, ncols=columns, **tight)


def _start_and_base(state: Any, times: TimeAxis) -> list[str]:
    record = state.time
    base = record.at_steps(np.minimum(state.climatology.base_steps, record.elapsed[-1]))
    lines = [f"Base period: {base.extent}"]
    if times.steps[-1] > record.steps[-1]:
        lines.insert(0, f"Start: {record.following(1).label(0)}, from data to {record.label(-1)}")
    return lines


def _swatch(label: str, fill: Any, marker: str = "s", size: float = 8) -> Line2D:
    return Line2D([], [], ls="", marker=marker, ms=size, mfc=fill, mec="0.2", mew=0.5, label=label)


def label_points(ax: Axes, points: Collection, labels: Iterable[str]) -> None:
    """Each label takes the nearest free spot on the map. One that finds none is left out."""
    figure = ax.figure.figure
    figure.draw_without_rendering()
    pixels = figure.dpi / 72
    offsets = np.asarray(points.get_offsets())
    transform = points.get_offset_transform()
    centres = transform.transform(offsets)
    taken = [Bbox([at - 2.5 * pixels, at + 2.5 * pixels]) for at in centres]
    spots = [(gap, np.array(side)) for gap in _LABEL_GAPS for side in _LABEL_SIDES]
    for label, point, centre in zip(labels, offsets, centres, strict=True):
        text = ax.annotate(label, point, (0, 0), transform, "offset points")
        text.set(va="center", fontsize="xx-small", parse_math=False, in_layout=False)
        text.set_bbox({"fc": "w", "lw": 0, "pad": 0.4, "alpha": 0.8})  # Hides the coastlines.
        half = np.array(text.get_window_extent().size) / 2
        for gap, side in spots:
            shift = side * (half + gap * pixels)
            box = Bbox([centre + shift - half, centre + shift + half])
            if not box.count_overlaps(taken) and ax.bbox.count_contains(box.corners()) == 4:
                # Anchored by its near edge, it stays clear of the point at any resolution.
                text.set(x=side[0] * gap, y=shift[1] / pixels, ha=_ANCHORS[side[0]])
                taken.append(box.padded(4 * pixels, pixels))  # The layout may yet shrink the map.
                if gap > _LABEL_GAPS[0]:
                    ends = transform.inverted().transform([centre, centre + side * gap * pixels])
                    ax.add_artist(Line2D(*ends.T, color="0.2", lw=0.4, transform=transform))
                break
        else:
            text.remove()

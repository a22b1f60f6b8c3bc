"""The panels of a figure, and the text on them.

Names and units come from users' files, so no text is read as mathtext.
"""

from __future__ import annotations

import re
import textwrap
from collections.abc import Iterable, Mapping, Sequence
from string import ascii_lowercase
from typing import Any

import matplotlib.pyplot as plt
import numpy as np
import xarray as xr
from matplotlib.axes import Axes
from matplotlib.collections import Collection
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.text import Text
from matplotlib.transforms import Bbox

from climate_oilmm.errors import InputError

AxesLike = Axes | Sequence[Axes] | np.ndarray
# Where a point's label may go, best first: on which side, and how many points away.
_LABEL_SIDES = [(0, 1), (0, -1), (1, 0), (-1, 0), (1, 1), (-1, 1), (1, -1), (-1, -1)]
_ANCHORS = {-1: "right", 0: "center", 1: "left"}
_LABEL_GAPS = (4.5, 10, 18)

_CELSIUS = re.compile(r"deg(rees?)?[ _]?c(elsius)?|celsius", re.IGNORECASE)


def panels(
    count: int,
    *,
    columns: int,
    size: tuple[float, float],
    ax: AxesLike | None = None,
    **subplot_options: Any,
) -> tuple[Figure, list[Axes]]:
    """Give `count` axes, each `size` inches wide and high, unless the caller brought `ax`."""
    if ax is not None:
        axes = list(np.ravel(np.asarray(ax, dtype=object)))
        if len(axes) != count:
            raise InputError(
                f"This figure has {count} panel(s), but ax= holds {len(axes)} axes. "
                f"Pass {count}, or leave ax= out."
            )
        return axes[0].figure.figure, axes  # The second .figure leads out of a subfigure.
    rows = -(-count // columns)
    columns = -(-count // rows)  # Six panels are two rows of three, not five and one.
    return panels_at([divmod(i, columns) for i in range(count)], size=size, **subplot_options)


def letter_panels(axes: Sequence[Axes]) -> None:
    """Mark several panels (a), (b) and so on, as journals ask: before a title of any length."""
    if 1 < len(axes) <= len(ascii_lowercase):
        for ax, letter in zip(axes, ascii_lowercase, strict=False):
            ax.annotate(
                f"({letter})",
                (0, 1),
                (-4, 6),
                "axes fraction",
                "offset points",
                ha="right",
                fontweight="bold",
            )


def panels_at(
    cells: Sequence[tuple[int, int]], *, size: tuple[float, float], **subplot_options: Any
) -> tuple[Figure, list[Axes]]:
    """Make a figure with axes at these rows and columns."""
    rows, columns = np.max(cells, axis=0) + 1
    figure = plt.figure(figsize=(columns * size[0], rows * size[1] + 0.4), layout="compressed")
    grid = figure.add_gridspec(rows, columns)
    return figure, [figure.add_subplot(grid[cell], **subplot_options) for cell in cells]


def name_of(data: xr.DataArray) -> str:
    standard_name = str(data.attrs.get("standard_name") or "").replace("_", " ")
    name = str(data.attrs.get("long_name") or "") or standard_name
    return name[:1].upper() + name[1:] if name else str(data.name or "")


def units_of(data: xr.DataArray) -> str:
    units = str(data.attrs.get("units") or "")
    if _CELSIUS.fullmatch(units):
        return "°C"
    return "" if units == "1" else units


def with_units(name: str, data: xr.DataArray) -> str:
    units = units_of(data)
    return f"{name} ({units})" if name and units else name or units


def latitude_text(latitude: float) -> str:
    return _degrees(latitude, "SN")


def longitude_text(longitude: float) -> str:
    return _degrees((longitude + 180) % 360 - 180, "WE")


def position(latitude: float, longitude: float) -> str:
    return f"{latitude_text(latitude)} {longitude_text(longitude)}"


def _degrees(value: float, hemispheres: str) -> str:
    size = round(abs(float(value)), 3)
    return f"{size:g}°" + ("" if size in (0, 180) else hemispheres[int(value > 0)])


def set_title(ax: Axes, title: str) -> Text:
    return ax.set_title(title, loc="left", fontsize="medium", parse_math=False)


def fold(text: Text, inches: float) -> None:
    """Break lines that are wider. Matplotlib's own wrapping would read them as mathtext."""
    width = int(inches * 72 / (0.53 * float(text.get_fontsize())))
    lines = text.get_text().split("\n")
    text.set_text("\n".join(textwrap.fill(line, width, break_long_words=False) for line in lines))


def set_heading(figure: Figure, heading: str) -> None:
    # Matplotlib's own wrapping measures text as mathtext, whatever parse_math says.
    width = int(11 * figure.get_figwidth())
    figure.suptitle(textwrap.fill(heading, width), fontsize="large", parse_math=False)


def legend_above(ax: Axes) -> None:
    """Put the legend level with the title, where it hides no data."""
    ax.legend(
        loc="lower right",
        bbox_to_anchor=(1, 1),
        borderaxespad=0,
        ncols=4,
        frameon=False,
        fontsize="small",
        columnspacing=1,
        handlelength=1.4,
    )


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


def reword(artist: Axes | Figure, words: Mapping[str, str] | None) -> None:
    """Replace whole words and phrases in every text, the longest first."""
    # A set, as some texts are found twice.
    for text in set(artist.findobj(Text)):
        new = reworded(text.get_text(), words)
        if new != text.get_text():
            text.set(text=new, parse_math=False)


def reworded(text: str, words: Mapping[str, str] | None) -> str:
    if not words:
        return text
    phrases = "|".join(map(re.escape, sorted(words, key=len, reverse=True)))
    return re.sub(rf"(?<!\w)(?:{phrases})(?!\w)", lambda match: words[match[0]], text)

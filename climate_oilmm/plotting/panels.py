"""The panels of a figure, and the text on them.

Names and units come from users' files, so no text is read as mathtext.
"""

import re
import textwrap
from collections.abc import Mapping, Sequence
from string import ascii_lowercase
from typing import Any

import matplotlib.pyplot as plt
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.legend import Legend
from matplotlib.text import Text
from matplotlib.transforms import ScaledTranslation, Transform

from climate_oilmm.errors import InputError
from climate_oilmm.field.cf.units import temperature_unit

AxesLike = Axes | Sequence[Axes] | np.ndarray
Words = Mapping[str, str] | None


class Panels:
    """The caller's axes `ax`, or else those of a new figure, each `size` inches wide and high.

    New axes fill rows of up to `columns`, unless `cells` gives the row and column of each.
    `projections` and the relative `widths` have an entry for each column.
    """

    def __init__(
        self,
        ax: AxesLike | None,
        size: tuple[float, float],
        count: int = 1,
        columns: int = 1,
        *,
        cells: Sequence[tuple[int, int]] = (),
        projections: Sequence[Any] = (),
        widths: Any = None,
        lettered: bool = True,
    ) -> None:
        self.is_new = ax is None
        if ax is not None:
            self.axes: list[Axes] = list(np.ravel(np.asarray(ax, dtype=object)))
            if len(self.axes) != count:
                raise InputError(
                    f"This figure has {count} panel(s), but ax= holds {len(self.axes)} axes. "
                    f"Pass {count}, or leave ax= out."
                )
            self.figure = self.axes[0].figure.figure  # The second leads out of a subfigure.
            return
        cells = cells or [divmod(i, even_columns(count, columns)) for i in range(count)]
        rows, columns = np.max(cells, axis=0) + 1
        inches = (columns * size[0], rows * size[1] + 0.4)
        self.figure = plt.figure(figsize=inches, layout="compressed")
        grid = self.figure.add_gridspec(rows, columns, width_ratios=widths)
        projections = projections or [None] * columns
        self.axes = [self.figure.add_subplot(grid[c], projection=projections[c[1]]) for c in cells]
        if lettered and 1 < count <= len(ascii_lowercase):
            for panel, letter in zip(self.axes, ascii_lowercase, strict=False):
                # Outside the corner, it stays clear of a title of any length.
                mark = panel.annotate(
                    f"({letter})", (0, 1), (-4, 6), "axes fraction", "offset points"
                )
                mark.set(ha="right", fontweight="bold")

    def finish(self, heading: str = "", words: Words = None) -> Figure:
        """Head a new figure, and replace `words` in every text that is this figure's own."""
        if heading and self.is_new:
            # Matplotlib's own wrapping measures text as mathtext, whatever parse_math says.
            heading = textwrap.fill(heading, int(11 * self.figure.get_figwidth()))
            self.figure.suptitle(heading, fontsize="large", parse_math=False)
        artists = [self.figure] if self.is_new else self.axes
        for text in {text for artist in artists for text in artist.findobj(Text)}:
            if (new := reworded(text.get_text(), words)) != text.get_text():
                text.set(text=new, parse_math=False)
        return self.figure


def graph(ax: Axes | None, size: tuple[float, float], **labels: str) -> tuple[Figure, Axes]:
    """One panel, with the labels that `label_graph` takes."""
    panels = Panels(ax, size)
    label_graph(panels.axes[0], **labels)
    return panels.figure, panels.axes[0]


def even_columns(count: int, most: int) -> int:
    """Six panels are two rows of three, and not of five and one."""
    rows = -(-count // most)
    return -(-count // rows)


def set_title(ax: Axes, title: str) -> Text:
    return ax.set_title(title, loc="left", fontsize="medium", parse_math=False)


def label_graph(ax: Axes, title: str = "", *, x: str = "", y: str = "") -> None:
    """Set the labels that are given, and open the frame at the top and the right."""
    if title:
        set_title(ax, title)
    if x:
        ax.set_xlabel(x, parse_math=False)
    if y:
        ax.set_ylabel(y, parse_math=False)
    ax.spines[["top", "right"]].set_visible(False)


def add_legend(ax: Axes, *entries: Any, **options: Any) -> Legend:
    legend = ax.legend(*entries, frameon=False, fontsize="small", **options)
    plt.setp(legend.get_texts(), parse_math=False)
    return legend


def legend_above(ax: Axes) -> None:
    """Put the legend level with the title, where it hides no data."""
    tight = {"borderaxespad": 0, "columnspacing": 1, "handlelength": 1.4}
    add_legend(ax, loc="lower right", bbox_to_anchor=(1, 1), ncols=4, **tight)


def legend_below(ax: Axes, inches: float, *entries: Any, **options: Any) -> Legend:
    anchor = {"bbox_to_anchor": (0, -inches), "bbox_transform": inches_under(ax)}
    return add_legend(ax, *entries, loc="upper center", **anchor, **options)


def inches_under(ax: Any) -> Transform:
    """From the middle of the panel's foot, since a map such as Chile's is narrower than its key."""
    return ax.figure.dpi_scale_trans + ScaledTranslation(0.5, 0, ax.transAxes)


def fold(text: Text, inches: float) -> None:
    """Break lines that are wider. Matplotlib's own wrapping would read them as mathtext."""
    width = int(inches * 72 / (0.53 * float(text.get_fontsize())))
    lines = text.get_text().split("\n")
    text.set_text("\n".join(textwrap.fill(line, width, break_long_words=False) for line in lines))


def reworded(text: str, words: Words) -> str:
    """Replace whole words and phrases, the longest first."""
    if not words:
        return text
    phrases = "|".join(map(re.escape, sorted(words, key=len, reverse=True)))
    return re.sub(rf"(?<!\w)(?:{phrases})(?!\w)", lambda match: words[match[0]], text)


def name_of(data: Any) -> str:
    """Of a DataArray or a Block."""
    standard_name = str(data.attrs.get("standard_name") or "").replace("_", " ")
    name = str(data.attrs.get("long_name") or "") or standard_name
    return name[:1].upper() + name[1:] if name else str(data.name or "")


def units_of(data: Any) -> str:
    units = str(data.attrs.get("units") or "")
    if temperature_unit(units) == "degC":
        return "°C"
    return "" if units == "1" else units


def with_units(name: str, data: Any) -> str:
    units = units_of(data)
    return f"{name} ({units})" if units else name

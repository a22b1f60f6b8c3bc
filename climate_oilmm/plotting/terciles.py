"""The map that seasonal forecast centres issue: the most likely tercile, and how likely it is."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import matplotlib as mpl
import numpy as np
import xarray as xr
from matplotlib.axes import Axes
from matplotlib.cm import ScalarMappable
from matplotlib.colors import BoundaryNorm, ListedColormap
from matplotlib.transforms import ScaledTranslation

from climate_oilmm.errors import InputError
from climate_oilmm.field import Places
from climate_oilmm.plotting.geography import Cells
from climate_oilmm.plotting.maps import draw_map, square_inches
from climate_oilmm.plotting.panels import fold, label_points, reword, set_title

# Where the shades change, in percent. Below the first, no category is clearly the likeliest.
LEVELS = (40, 50, 60, 70, 80)
# Room for the three colour bars.
KEY_INCHES = 3.2
# Name, colour map and the part of it used. Near normal must be darker than places without data,
# and no shade so dark that it hides the coastlines.
_CATEGORIES = {
    "below": ("Below normal", "Blues", (0.25, 0.88)),
    "normal": ("Near normal", "Greys", (0.42, 0.75)),
    "above": ("Above normal", "YlOrRd", (0.2, 0.88)),
}
WET_AND_DRY = {
    "below": ListedColormap(mpl.colormaps["BrBG"](np.linspace(0.46, 0, 256))),
    "above": ListedColormap(mpl.colormaps["BrBG"](np.linspace(0.54, 1, 256))),
}


def draw_terciles(
    ax: Axes,
    probability: xr.DataArray,
    places: Places,
    title: str,
    *,
    levels: Sequence[float] = LEVELS,
    colors: Mapping[str, Any] | None = None,
    skilful: xr.Variable | None = None,
    names: np.ndarray | None = None,
    words: Mapping[str, str] | None = None,
) -> None:
    """Colour each place by its likeliest category. It stays white below the first level."""
    edges = [*levels, 100]
    colors = colors or {}
    if len(edges) < 2 or edges[0] < 33 or (np.diff(edges) <= 0).any():
        raise InputError(f"levels are rising percentages from 33, such as {LEVELS}, not {levels}.")
    if set(colors) - set(_CATEGORIES):
        raise InputError(f"colors takes a colour map for any of {list(_CATEGORIES)}.")
    probability = probability.sel(category=list(_CATEGORIES)).compute()
    percent = 100 * probability.max("category")
    shade = percent.copy(data=np.digitize(percent, levels)) * (1 if skilful is None else skilful)
    likeliest = probability.fillna(0).argmax("category")
    colour = (likeliest * len(levels) + shade).where(shade > 0, 0).where(percent.notnull())

    ramps = [
        mpl.colormaps.get_cmap(colors.get(key, name))(np.linspace(*ends, len(levels)))
        for key, (_, name, ends) in _CATEGORIES.items()
    ]
    cmap = ListedColormap(np.vstack([np.ones(4), *ramps]))
    norm = BoundaryNorm(np.arange(cmap.N + 1) - 0.5, cmap.N)
    drawn = draw_map(colour, ax=ax, cmap=cmap, norm=norm, colorbar=False, places=places)

    # In inches, since a map such as Chile's is far narrower than its key and title.
    region = Cells.of(places).region
    room = ax.get_position(original=True).width
    own = np.sqrt(square_inches(ax, region) / region.aspect)
    width = max(own, min(KEY_INCHES, room * ax.figure.figure.get_figwidth()))
    heading = set_title(ax, title)
    keys = []
    if width > own:
        heading.set(x=0.5, ha="center")
    anchor: Any = ax.transAxes
    under_the_ticks = ax.figure.dpi_scale_trans + ScaledTranslation(0.5, 0, anchor)
    gap = "\n" if region.aspect > 1 else " "
    for i, ((name, _, _), ramp) in enumerate(zip(_CATEGORIES.values(), ramps, strict=True)):
        box = (width * (0.35 * i - 0.5), -0.45, 0.3 * width, 0.12)
        keys.append(inset := ax.inset_axes(box, transform=under_the_ticks))
        key = ScalarMappable(BoundaryNorm(edges, len(levels)), ListedColormap(ramp))
        bar = ax.figure.colorbar(key, cax=inset, orientation="horizontal", ticks=levels)
        bar.minorticks_off()
        note = f"\nWhite: under {levels[0]:g} %, or no skill" * (i == 1 and skilful is not None)
        bar.set_label(f"{name}{gap}(%){note}", fontsize="small")
        bar.ax.tick_params(labelsize="x-small", length=2)
    if names is not None:
        shown = Cells.of(places).index.ravel()
        label_points(ax, drawn, names[shown[colour.notnull().to_numpy()[shown]]])
    reword(ax, words)
    fold(heading, width + 0.4)
    for inset in keys:
        name, note, rest = inset.get_xlabel().partition("(%)")
        inset.xaxis.label.set_text(name + note)
        fold(inset.xaxis.label, 0.3 * width)
        inset.xaxis.label.set_text(inset.get_xlabel() + rest)

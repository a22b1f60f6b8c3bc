"""One map of a grid or of stations, and figures of several."""

from __future__ import annotations

import textwrap
from collections.abc import Sequence
from functools import partial
from typing import Any, Literal, TypedDict, Unpack

import cartopy.crs as ccrs
import matplotlib as mpl
import matplotlib.pyplot as plt
import numpy as np
import xarray as xr
from cartopy.mpl.geoaxes import GeoAxes
from matplotlib.axes import Axes
from matplotlib.collections import Collection, PolyCollection
from matplotlib.colors import BoundaryNorm, Colormap, ListedColormap, Normalize
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from climate_oilmm.errors import InputError
from climate_oilmm.field import Places
from climate_oilmm.plotting.geography import Cells, Region, draw_outlines
from climate_oilmm.plotting.layers import Layer, region_of
from climate_oilmm.plotting.panels import (
    AxesLike,
    letter_panels,
    name_of,
    panels,
    set_title,
    with_units,
)

NO_DATA = "0.85"  # Not white, which is zero on a diverging scale.
# Without their darkest parts, on which coastlines would not show.
_DIVERGING = ListedColormap(mpl.colormaps["RdBu_r"](np.linspace(0.06, 0.94, 256)))
_SEQUENTIAL = ListedColormap(mpl.colormaps["viridis"](np.linspace(0.18, 1, 256)))
WETNESS = ListedColormap(mpl.colormaps["BrBG"](np.linspace(0.06, 0.94, 256)))
SPREAD = ListedColormap(mpl.colormaps["BuPu"](np.linspace(0.1, 0.9, 256)))
# The outlines of more markers would hide their colours.
_MAX_OUTLINED_MARKERS = 1500
# A finer grid is an image in a PDF, where its cells would take megabytes a map.
_MAX_VECTOR_CELLS = 20_000
# Denser stippling would hide the colours.
_DOTS_PER_INCH = 16

Limits = float | tuple[float, float] | Literal["shared"] | None


class MapStyle(TypedDict, total=False):
    """The options that every figure of maps takes. `draw_map` describes them."""

    cmap: str | Colormap | None
    limits: Limits
    projection: ccrs.Projection | None
    contours: bool | Sequence[float]


def map_panels(
    places: xr.DataArray | Places | Region,
    count: int = 1,
    *,
    columns: int | None = None,
    ax: AxesLike | None = None,
    projection: ccrs.Projection | None = None,
) -> tuple[Figure, list[Axes]]:
    """Make a figure of `count` map axes, sized and projected for `places`, unless given `ax`."""
    if projection is not None and (ax is not None or not isinstance(projection, ccrs.Projection)):
        raise InputError(
            "projection= takes a cartopy projection, such as cartopy.crs.Mercator(), and applies "
            "to a new figure. With ax=, give the projection to those axes instead."
        )
    region = places if isinstance(places, Region) else Cells.of(_places(places)).region
    aspect = float(np.clip(region.aspect, 0.15, 2.2))
    if columns is None:
        columns = 2 if aspect < 0.55 else 3 if aspect < 0.9 and count != 8 else 4
        columns = 1 if (aspect < 0.45 and count == 2) or (aspect < 0.55 and count == 3) else columns
    area = 16.0 if count == 1 else 9.0 if count <= 3 else 6.0  # square inches a map
    width = np.sqrt(area / aspect)
    size = (width + 1.45, width * aspect + 0.6)
    projection = projection or region.projection()
    figure, axes = panels(count, columns=columns, size=size, ax=ax, projection=projection)
    if ax is None:
        letter_panels(axes)
        if region.aspect > 2:  # Compressing would push a title into the next panel's letter.
            figure.set_layout_engine("constrained")
    return figure, axes


def map_columns(
    regions: Sequence[Region], rows: int, ax: AxesLike | None, projection: ccrs.Projection | None
) -> tuple[Figure, list[Axes]]:
    """Make a column of maps for each region, all of one height. Axes come row by row."""
    if ax is not None:
        return map_panels(regions[0], rows * len(regions), ax=ax, projection=projection)
    height = 1.8
    widths = [height / np.clip(region.aspect, 0.15, 2.2) for region in regions]
    size = (sum(widths) + 1.6 * len(regions), rows * (height + 0.8))
    figure = plt.figure(figsize=size, layout="constrained")
    grid = figure.add_gridspec(rows, len(regions), width_ratios=widths)
    axes = [
        figure.add_subplot(grid[row, i], projection=projection or region.projection())
        for row in range(rows)
        for i, region in enumerate(regions)
    ]
    letter_panels(axes)
    return figure, axes


def colour_scale(
    *fields: xr.DataArray | np.ndarray, diverging: bool = False, limits: Limits = None
) -> BoundaryNorm:
    """Round colour levels that span `limits`, or these fields but for their farthest hundredth."""
    values = np.concatenate([np.ravel(field) for field in fields]).astype(float)
    values = values[np.isfinite(values)]
    if values.size == 0:
        values = np.zeros(1)
    if limits is not None and not (isinstance(limits, str) and limits == "shared"):
        levels = _levels_within(limits)
    elif diverging:
        high = np.quantile(abs(values), 0.99, method="higher") or abs(values).max() or 1.0
        half = np.asarray(MaxNLocator(9, steps=[1, 2, 5, 10]).tick_values(0, high))
        levels = np.concatenate([-half[:0:-1], half])
    else:
        low = np.quantile(values, 0.005, method="lower")
        high = np.quantile(values, 0.995, method="higher")
        pad = 0.0 if high - low > 1e-6 * abs(high) else 0.01 * abs(high) or 1.0
        locator = MaxNLocator(18, steps=[1, 2, 5, 10])
        levels = np.asarray(locator.tick_values(low - pad, high + pad))
    below = values.min() < levels[0]
    above = values.max() > levels[-1]
    if diverging:  # One extra colour alone would move white off zero.
        below = above = below or above
    extend: Any = ["neither", "min", "max", "both"][int(below) + 2 * int(above)]
    return BoundaryNorm(levels, ncolors=256, extend=extend)


def _levels_within(limits: Any) -> np.ndarray:
    ends = np.asarray(limits)
    if ends.dtype.kind in "iuf" and not ends.ndim:
        ends = np.array([-ends, ends])
    if ends.dtype.kind not in "iuf" or ends.shape != (2,) or not 0 < ends[1] - ends[0] < np.inf:
        raise InputError(
            f"limits={limits!r} is no range. Pass (low, high), a positive number for as much "
            "on each side of zero, or 'shared'."
        )
    levels = np.asarray(MaxNLocator(20, steps=[1, 2, 5, 10]).tick_values(*ends))
    return (
        levels if np.allclose(levels[[0, -1]], ends, atol=0) else np.linspace(ends[0], ends[1], 11)
    )


def draw_map(
    field: xr.DataArray,
    *,
    ax: Axes | None = None,
    diverging: bool = False,
    cmap: str | Colormap | None = None,
    norm: Normalize | None = None,
    limits: Limits = None,
    projection: ccrs.Projection | None = None,
    contours: bool | Sequence[float] = False,
    stipple: xr.DataArray | None = None,
    title: str | None = None,
    label: str | None = None,
    colorbar: bool = True,
    places: Places | None = None,
) -> Collection:
    """Draw one value a place: cells for a grid and points for stations, under the coastlines.

    Parameters
    ----------
    field
        Has only space dimensions.
    ax
        Cartopy axes of any projection, or plain axes, whose coordinates are then degrees.
    diverging
        Whether to centre the colours on zero.
    cmap, norm
        Override the colours. `colour_scale` gives a `norm` that several maps can share.
    limits
        The ends of the colour scale, or one number for as much on each side of zero. In a figure
        of several maps, "shared" gives them one scale.
    projection
        A cartopy projection, for a map that is given no `ax`.
    contours
        Draws lines over a grid: at these values, or for True at the colour bar's ticks.
    stipple
        True at the places to mark with a dot.
    title, label
        Above the map, and on its colour bar. The label defaults to the field's name and units.
    places
        The field's places, where they are known already.

    Returns
    -------
    matplotlib.collections.Collection
        The cells or points, which lead to their ``axes``, ``figure`` and ``colorbar``.
    """
    places = _places(field if places is None else places)
    if field.size != places.size:
        extra = [dim for dim in field.dims if dim not in places.dims]
        raise InputError(f"A map has one value a place. Select one entry of {extra} first.")
    layer = Layer(places, flat(field, places), None if stipple is None else flat(stipple, places))
    _, (ax,) = map_panels(places, ax=ax, projection=projection)
    if title is not None:
        set_title(ax, title)
    label = with_units(name_of(field), field) if label is None else label
    return _draw_layers(
        ax,
        [layer],
        norm or _scale_of([layer], diverging, limits),
        label if colorbar else None,
        diverging=diverging,
        cmap=cmap,
        contours=contours,
    )


def _draw_layers(
    ax: Axes,
    layers: Sequence[Layer],
    norm: Normalize,
    label: str | None,
    *,
    diverging: bool,
    cmap: str | Colormap | None = None,
    contours: bool | Sequence[float] = False,
) -> Collection:
    """Later layers lie on top. There is a colour bar if there is a `label`."""
    region = region_of(layers)
    style: dict[str, Any] = {
        "cmap": mpl.colormaps.get_cmap(cmap or (_DIVERGING if diverging else _SEQUENTIAL)),
        "norm": norm,
    }
    low = style["norm"].vmin
    high = style["norm"].vmax
    if diverging and (cmap is None or cmap is WETNESS) and not np.isclose(low or 0, -(high or 0)):
        # White stays at zero.
        ends = 0.5 + np.array([low, high]) / (2 * max(-low, high))
        style["cmap"] = ListedColormap(style["cmap"](np.linspace(ends[0], ends[1], 256)))
    drawn = []
    for layer in layers:
        cells = layer.cells_in(region)
        lined = contours is not False and not layer.marks
        if lined and not cells.is_grid:
            raise InputError(
                "Contours need a grid, and these places are points. Regrid them first."
            )
        size = _marker_size(ax, cells) / (3 if layer.marks else 1)
        if layer.values is not None:
            values = layer.values[cells.index].astype(float)
            draw = _draw_cells if cells.is_grid else partial(_draw_points, size=size)
            drawn.append(draw(ax, cells, values, style))
            if lined:
                levels = _ticks(norm, region) if contours is True else np.unique(contours)
                _draw_contours(ax, layer.places, cells, values, levels)
        if layer.dots is not None:
            _draw_dots(ax, layer.places, cells, layer.dots[cells.index], 0.2 * size)
    draw_outlines(ax, region)
    region.frame(ax)
    if label is not None:
        _add_colorbar(ax, drawn[0], label, region)
    return drawn[0]


def _scale_of(layers: Sequence[Layer], diverging: bool, limits: Limits) -> BoundaryNorm:
    """Wide enough for each layer, however few its places."""
    scales = (
        colour_scale(layer.values, diverging=diverging, limits=limits)
        for layer in layers
        if layer.values is not None
    )
    return max(scales, key=lambda scale: (scale.vmax, scale.extend == "both"))


def draw_maps(
    maps: Sequence[Sequence[Layer]],
    titles: Sequence[str],
    *,
    label: str,
    ax: AxesLike | None = None,
    **style: Unpack[MapStyle],
) -> Figure:
    """Map values that lie on both sides of zero, with a list of layers for each panel."""
    if "title" in style:
        raise InputError("Each panel has its own title. Set the figure's with figure.suptitle().")
    options: dict[str, Any] = dict(style)
    projection = options.pop("projection", None)
    limits = options.pop("limits", None)
    figure, axes = map_panels(region_of(maps[0]), len(maps), ax=ax, projection=projection)
    every = [layer for layers in maps for layer in layers]
    shared = None if limits is None else _scale_of(every, True, limits)
    for layers, title, panel in zip(maps, titles, axes, strict=True):
        norm = shared or _scale_of(layers, True, None)
        _draw_layers(panel, layers, norm, label, diverging=True, **options)
        set_title(panel, title)
    return figure


def _places(places: xr.DataArray | Places) -> Places:
    return places if isinstance(places, Places) else Places.of(places)


def flat(field: xr.DataArray, places: Places) -> np.ndarray:
    return field.transpose(..., *places.dims).values.ravel()


def _centres(ax: Axes, places: Places, cells: Cells) -> tuple[np.ndarray, np.ndarray, dict]:
    longitude, latitude = (np.asarray(c)[cells.index] for c in (places.longitude, places.latitude))
    x, transform = _position(ax, cells.region.unwrap(longitude), cells.region)
    return x, latitude, transform


def _position(ax: Axes, longitude: np.ndarray, region: Region) -> tuple[np.ndarray, dict]:
    """Longitudes to draw at, and the option that tells the axes what they mean."""
    if not isinstance(ax, GeoAxes):
        return longitude, {}
    # On the seam itself, a corner could be taken for either edge of the map.
    x = (longitude - region.middle).clip(-180 + 1e-4, 180 - 1e-4)
    return x, {"transform": ccrs.PlateCarree(central_longitude=region.middle)}


def mark_points(
    ax: Axes, region: Region, longitude: np.ndarray, latitude: np.ndarray, colours: list[str]
) -> None:
    """Small circles over a map of `region`."""
    x, transform = _position(ax, region.unwrap(longitude), region)
    size = np.clip(600 / len(x), 1, 9)
    style = {"edgecolors": "k", "linewidths": 0.15 * np.sqrt(size), "zorder": 4, **transform}
    ax.scatter(x, latitude, size, colours, gid="stations", **style)


def _draw_cells(ax: Axes, cells: Cells, values: np.ndarray, style: dict) -> Collection:
    ax.set_facecolor(NO_DATA)
    as_image = values.size > _MAX_VECTOR_CELLS
    # Edges in the cells' own colours close the hairlines that PDF viewers leave between them.
    edges = {"linewidth": 0} if as_image else {"linewidth": 0.1, "edgecolors": "face"}
    style = style | {"rasterized": as_image, "antialiased": False} | edges
    cut, parts = cells.across_seam()
    if cut.any():  # As part of the mesh, these would be smeared across the map.
        parts[..., 0], transform = _position(ax, parts[..., 0], cells.region)
        if isinstance(ax, GeoAxes):  # Far quicker than leaving each polygon to cartopy.
            parts = ax.projection.transform_points(
                transform["transform"], parts[..., 0], parts[..., 1]
            )[..., :2]
        colours = np.ma.masked_invalid(np.tile(values[cut], 2))
        ax.add_collection(PolyCollection(list(parts), array=colours, **style), autolim=False)
    x, transform = _position(ax, cells.longitude, cells.region)
    shown = np.ma.masked_where(cut | np.isnan(values), values)
    return ax.pcolormesh(x, cells.latitude, shown, **style, **transform)


def _draw_points(
    ax: Axes, cells: Cells, values: np.ndarray, style: dict, size: float
) -> Collection:
    x, transform = _position(ax, cells.longitude, cells.region)
    known = np.isfinite(values)
    outline = 0.3 if len(values) <= _MAX_OUTLINED_MARKERS else 0.0
    style = style | {"edgecolors": "0.15", "linewidths": outline}
    if not known.all():
        absent = x[~known], cells.latitude[~known]
        ax.scatter(*absent, s=size / 4, c="0.6", marker="x", linewidths=0.5, **transform)
    return ax.scatter(
        x[known], cells.latitude[known], s=size, c=values[known], zorder=3, **style, **transform
    )


def square_inches(ax: Axes, region: Region) -> float:
    width, height = ax.get_position(original=True).size * ax.figure.figure.get_size_inches()
    return min(width**2 * region.aspect, height**2 / region.aspect)


def _marker_size(ax: Axes, cells: Cells) -> float:
    return float(np.clip(0.25 * 72**2 * square_inches(ax, cells.region) / cells.index.size, 2, 50))


def _draw_contours(ax: Axes, places: Places, cells: Cells, values: np.ndarray, levels: Any) -> None:
    x, y, transform = _centres(ax, places, cells)
    shown = np.ma.masked_where(cells.across_seam()[0] | np.isnan(values), values)
    ax.contour(x, y, shown, levels, colors="0.2", linewidths=0.4, **transform).set_gid("contours")


def _draw_dots(ax: Axes, places: Places, cells: Cells, marked: np.ndarray, size: float) -> None:
    x, y, transform = _centres(ax, places, cells)
    # A rim shows the dot on the darkest markers too.
    rim = 0.4
    if cells.is_grid:  # A dot on every cell of a fine grid would hide the colours.
        stride = int(np.sqrt(marked.size / square_inches(ax, cells.region)) / _DOTS_PER_INCH) + 1
        x, y, marked = (z[stride // 2 :: stride, stride // 2 :: stride] for z in (x, y, marked))
        size = 0.9
        rim = 0
    style = {"c": "k", "edgecolors": "w", "linewidths": rim, "zorder": 4, **transform}
    ax.scatter(x[marked], y[marked], size, gid="stipple", **style)


def _ticks(norm: Any, region: Region) -> np.ndarray:
    if not isinstance(norm, BoundaryNorm):
        return np.asarray(MaxNLocator().tick_values(norm.vmin or 0, norm.vmax or 0))
    levels = norm.boundaries
    step = levels[1] - levels[0]
    most = 7 if region.aspect < 0.5 else 9
    widest = 4 if f"{step:.0e}".startswith("5") else 5  # Either gives round numbers.
    stride = next((k for k in (1, 2) if len(levels) - 1 <= most * k), widest)
    return levels[np.floor(levels / step + 0.25) % stride == 0]


def _add_colorbar(ax: Axes, drawn: Collection, label: str, region: Region) -> None:
    # An inset keeps the height of the map, whatever its shape.
    thickness = 0.045 * np.sqrt(region.aspect)
    inset = ax.inset_axes((1 + 0.7 * thickness, 0, thickness, 1))
    bar = ax.figure.colorbar(drawn, cax=inset)
    if isinstance(drawn.norm, BoundaryNorm):
        bar.set_ticks(list(_ticks(drawn.norm, region)))
    bar.minorticks_off()
    bar.set_label(
        textwrap.fill(label, 24 if region.aspect < 0.5 else 36), fontsize="small", parse_math=False
    )
    bar.ax.tick_params(labelsize="small", length=2.5)

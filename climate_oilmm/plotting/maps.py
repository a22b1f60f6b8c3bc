"""A map of grids and stations, its colour scale, and figures of several."""

import textwrap
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import permutations
from typing import Any, Literal, TypedDict

import cartopy.crs as ccrs
import matplotlib as mpl
import numpy as np
from cartopy.mpl.geoaxes import GeoAxes
from matplotlib.axes import Axes
from matplotlib.collections import Collection, PolyCollection
from matplotlib.colors import BoundaryNorm, Colormap, ListedColormap
from matplotlib.ticker import MaxNLocator
from scipy.spatial import KDTree

from climate_oilmm.errors import InputError
from climate_oilmm.field import Places
from climate_oilmm.field.space.places import unit_vectors
from climate_oilmm.plotting.geography import Cells, Region, draw_outlines
from climate_oilmm.plotting.panels import AxesLike, Panels, even_columns, set_title


def part_of(cmap: str | Colormap, low: float, high: float, count: int = 256) -> ListedColormap:
    return ListedColormap(mpl.colormaps.get_cmap(cmap)(np.linspace(low, high, count)))


NO_DATA = "0.85"  # Not white, which is zero on a diverging scale.
# Without their darkest parts, on which coastlines would not show.
_DIVERGING = part_of("RdBu_r", 0.06, 0.94)
_SEQUENTIAL = part_of("viridis", 0.18, 1)
WETNESS = part_of("BrBG", 0.06, 0.94)
SPREAD = part_of("BuPu", 0.1, 0.9)
# The outlines of more markers would hide their colours.
_MAX_OUTLINED_MARKERS = 1500
# A finer grid is an image in a PDF, where its cells would take megabytes a map.
_MAX_VECTOR_CELLS = 20_000
# Denser stippling would hide the colours.
_DOTS_PER_INCH = 16

Limits = float | tuple[float, float] | Literal["shared"] | None


class MapStyle(TypedDict, total=False):
    """The options that every figure of maps takes. `Map` describes them."""

    cmap: str | Colormap | None
    limits: Limits
    projection: ccrs.Projection | None
    contours: bool | Sequence[float]


@dataclass(frozen=True)
class MapLayer:
    """What is drawn at some places, in their flat order: colours for `values`, and `dots`.

    `marks` are the stations behind another layer. They are small, and do not widen the map.
    """

    places: Places
    values: Any
    dots: np.ndarray | None = None
    marks: bool = False

    @cached_property
    def cells(self) -> Cells:
        return Cells.of(self.places)

    def within(self, inside: np.ndarray) -> "MapLayer":
        """The values at the places `inside`, on a grid with one more cell all round."""
        if not inside.any():
            raise InputError("mask selects no place. Check that it overlaps the data.")
        places = self.places
        crop: list[Any] = list(np.nonzero(inside.reshape(places.shape)))
        if len(crop) > 1:
            crop = [slice(max(at.min() - 1, 0), at.max() + 2) for at in crop]
        values = np.where(inside, self.values, np.nan).reshape(places.shape)[*crop]
        indexers = dict(zip(places.dims, crop, strict=True))
        coords = places.coords.isel(indexers, missing_dims="ignore")
        return MapLayer(replace(places, shape=values.shape, coords=coords), values.ravel())


def lie_apart(layers: Sequence[MapLayer]) -> bool:
    """Whether no layer would hide most of another, as land and sea do not."""
    points = [unit_vectors(*layer.places.positions)[layer.cells.index.ravel()] for layer in layers]
    known = [np.isfinite(layer.values[layer.cells.index.ravel()]) for layer in layers]
    for lower, upper in permutations(range(len(layers)), 2):
        tree = KDTree(points[upper])
        spacing = np.median(tree.query(points[upper], k=2)[0][:, 1])
        distance, nearest = tree.query(points[lower][known[lower]])
        if np.mean(known[upper][nearest] & (distance <= spacing)) >= 0.5:
            return False
    return True


@dataclass(frozen=True)
class Map:
    """Cells for grids and points for stations, under the coastlines. Later layers lie on top.

    Attributes
    ----------
    title, label
        Above the map, and on its colour bar. For None there is no colour bar.
    centre
        The value that diverging colours are centred on, or None for sequential ones.
    limits
        The ends of the colour scale, or one number for as much on each side of zero. In a figure
        of several maps, "shared" gives them one scale. A `norm` overrides them.
    contours
        Draws lines over a grid: at these values, or for True at the colour bar's ticks.
    """

    layers: Sequence[MapLayer]
    title: str = ""
    label: str | None = ""
    centre: float | None = 0.0
    cmap: str | Colormap | None = None
    limits: Limits = None
    norm: BoundaryNorm | None = None
    projection: ccrs.Projection | None = None
    contours: bool | Sequence[float] = False

    @cached_property
    def region(self) -> Region:
        return Region.holding([layer.cells.region for layer in self.layers if not layer.marks])

    @cached_property
    def scale(self) -> BoundaryNorm:
        """Wide enough for each layer, however few its places."""
        fields = (layer.values for layer in self.layers if layer.values is not None)
        scales = (colour_scale(values, self.centre, self.limits) for values in fields)
        return self.norm or max(scales, key=lambda scale: (scale.vmax, scale.extend == "both"))

    def crs(self, ax: AxesLike | None) -> ccrs.Projection:
        """The projection of a new figure, which there is unless the caller brought `ax`."""
        given = self.projection
        if given is not None and (ax is not None or not isinstance(given, ccrs.Projection)):
            raise InputError(
                "projection= takes a cartopy projection, such as cartopy.crs.Mercator(), and "
                "applies to a new figure. With ax=, give the projection to those axes instead."
            )
        return given or self.region.projection()

    def draw(self, ax: Axes) -> Collection:
        """Give the first layer's cells or points. On plain axes, the coordinates are degrees."""
        style = {"cmap": self._colours(), "norm": self.scale}
        drawn = []
        for layer in self.layers:
            cells = layer.cells
            size = 0.25 * 72**2 * self.square_inches(ax) / cells.index.size
            size = np.clip(size, 2, 50) / (3 if layer.marks else 1)
            if layer.values is not None:
                values = layer.values[cells.index].astype(float)
                if cells.is_grid:
                    drawn.append(self._draw_cells(ax, cells, values, style))
                else:
                    drawn.append(self._draw_points(ax, cells, values, style | {"s": size}))
                if self.contours is not False and not layer.marks:
                    self._draw_contours(ax, cells, values)
            if layer.dots is not None:
                self._draw_dots(ax, cells, layer.dots, 0.2 * size)
        draw_outlines(ax, self.region)
        self.region.frame(ax)
        if self.title:
            set_title(ax, self.title)
        if self.label is not None:
            self._add_colorbar(ax, drawn[0], self.label)
        return drawn[0]

    def scatter(self, ax: Axes, places: Places, which: Any, **style: Any) -> Collection:
        latitude, longitude = (angles[which] for angles in places.positions)
        x, transform = self._position(ax, self.region.unwrap(longitude))
        return ax.scatter(x, latitude, transform=transform, **style)

    def square_inches(self, ax: Axes) -> float:
        width, height = ax.get_position(original=True).size * ax.figure.figure.get_size_inches()
        return min(width**2 * self.region.aspect, height**2 / self.region.aspect)

    def _position(self, ax: Axes, longitude: np.ndarray) -> tuple[np.ndarray, Any]:
        """Longitudes to draw at, and the transform that tells the axes what they mean."""
        if not isinstance(ax, GeoAxes):
            return longitude, ax.transData
        # On the seam itself, a corner could be taken for either edge of the map.
        x = (longitude - self.region.middle).clip(-180 + 1e-4, 180 - 1e-4)
        return x, ccrs.PlateCarree(central_longitude=self.region.middle)

    def _colours(self) -> Colormap:
        if self.centre is None:
            return mpl.colormaps.get_cmap(self.cmap or _SEQUENTIAL)
        if self.cmap is not None and self.cmap is not WETNESS:
            return mpl.colormaps.get_cmap(self.cmap)
        # White stays at the centre, between uneven limits too.
        ends = self.scale.boundaries[[0, -1]] - self.centre
        return part_of(self.cmap or _DIVERGING, *(0.5 + ends / (2 * abs(ends).max())))

    def _draw_cells(self, ax: Axes, cells: Cells, values: np.ndarray, style: dict) -> Collection:
        ax.set_facecolor(NO_DATA)
        as_image = values.size > _MAX_VECTOR_CELLS
        # Edges in the cells' own colours close the hairlines that PDF viewers leave between them.
        edges = {"linewidth": 0} if as_image else {"linewidth": 0.1, "edgecolors": "face"}
        style = style | {"rasterized": as_image, "antialiased": False} | edges
        turns = cells.region.turns_to(self.region)
        cut, x, y = cells.across_seam()
        if cut.any():  # As part of the mesh, these would be smeared across the map.
            x, transform = self._position(ax, x + turns)
            parts = np.dstack([x, y])
            if isinstance(ax, GeoAxes):  # Far quicker than leaving each polygon to cartopy.
                parts = ax.projection.transform_points(transform, x, y)[..., :2]
            colours = np.ma.masked_invalid(np.tile(values[cut], 2))
            ax.add_collection(PolyCollection(list(parts), array=colours, **style), autolim=False)
        x, transform = self._position(ax, cells.corners[0] + turns)
        shown = np.ma.masked_where(cut | np.isnan(values), values)
        return ax.pcolormesh(x, cells.corners[1], shown, transform=transform, **style)

    def _draw_points(self, ax: Axes, cells: Cells, values: np.ndarray, style: dict) -> Collection:
        known = np.isfinite(values)
        if not known.all():
            cross = {"s": style["s"] / 4, "c": "0.6", "marker": "x", "linewidths": 0.5}
            self.scatter(ax, cells.places, cells.index[~known], **cross)
        outline = 0.3 if len(values) <= _MAX_OUTLINED_MARKERS else 0.0
        style = style | {"c": values[known], "edgecolors": "0.15", "linewidths": outline}
        return self.scatter(ax, cells.places, cells.index[known], zorder=3, **style)

    def _draw_contours(self, ax: Axes, cells: Cells, values: np.ndarray) -> None:
        if not cells.is_grid:
            raise InputError("Contours need a grid, and these are points. Regrid them first.")
        y, longitude = (angles[cells.index] for angles in cells.places.positions)
        x, transform = self._position(ax, self.region.unwrap(longitude))
        levels = self._ticks() if self.contours is True else np.unique(self.contours)
        shown = np.ma.masked_where(cells.across_seam()[0] | np.isnan(values), values)
        lines = ax.contour(x, y, shown, levels, colors="0.2", linewidths=0.4, transform=transform)
        lines.set_gid("contours")

    def _draw_dots(self, ax: Axes, cells: Cells, dots: np.ndarray, size: float) -> None:
        index = cells.index
        style = {"s": size, "linewidths": 0.4}  # A rim shows the dot on the darkest markers too.
        if cells.is_grid:
            stride = int(np.sqrt(index.size / self.square_inches(ax)) / _DOTS_PER_INCH) + 1
            index = index[stride // 2 :: stride, stride // 2 :: stride]
            style = {"s": 0.9, "linewidths": 0}
        marked = index[dots[index]]
        self.scatter(ax, cells.places, marked, c="k", ec="w", zorder=4, gid="stipple", **style)

    def _ticks(self) -> np.ndarray:
        levels = self.scale.boundaries
        step = levels[1] - levels[0]
        most = 7 if self.region.aspect < 0.5 else 9
        widest = 4 if f"{step:.0e}".startswith("5") else 5  # Either gives round numbers.
        stride = next((k for k in (1, 2) if len(levels) - 1 <= most * k), widest)
        return levels[np.floor(levels / step + 0.25) % stride == 0]

    def _add_colorbar(self, ax: Axes, drawn: Collection, label: str) -> None:
        # An inset keeps the height of the map, whatever its shape.
        thickness = 0.045 * np.sqrt(self.region.aspect)
        inset = ax.inset_axes((1 + 0.7 * thickness, 0, thickness, 1))
        bar = ax.figure.colorbar(drawn, cax=inset, ticks=self._ticks())
        bar.minorticks_off()
        label = textwrap.fill(label, 24 if self.region.aspect < 0.5 else 36)
        bar.set_label(label, fontsize="small", parse_math=False)
        inset.tick_params(labelsize="small", length=2.5)


def like_maps(
    layers: Sequence[Sequence[MapLayer]], titles: Sequence[str], label: str, style: Mapping
) -> list[Map]:
    """Maps of one quantity on both sides of zero, with a list of layers and a title for each."""
    if "title" in style:
        raise InputError("Each panel has its own title. Set the figure's with figure.suptitle().")
    whole = Map([layer for each in layers for layer in each], label=label, **style)
    norm = None if whole.limits is None else whole.scale
    pairs = zip(layers, titles, strict=True)
    return [replace(whole, layers=each, title=title, norm=norm) for each, title in pairs]


def map_panels(maps: Sequence[Map], ax: AxesLike | None, columns: int | None = None) -> Panels:
    """Panels of one height, each sized and projected for the map at the head of its column."""
    count = len(maps)
    if columns is None:
        aspect = maps[0].region.aspect
        columns = 2 if aspect < 0.55 else 3 if aspect < 0.9 and count != 8 else 4
        columns = 1 if (aspect < 0.45 and count == 2) or (aspect < 0.55 and count == 3) else columns
    row = maps[: even_columns(count, columns)]
    widths = 1 / np.clip([each.region.aspect for each in row], 0.15, 2.2)
    area = 16.0 if count == 1 else 9.0 if count <= 3 else 6.0  # square inches a map
    height = np.sqrt(area / widths.mean())
    size = (height * widths.mean() + 1.45, height + 0.6)
    projections = [each.crs(ax) for each in row]
    panels = Panels(ax, size, count, len(row), projections=projections, widths=widths)
    # Compressing would push a title into the next panel's letter, or shrink unlike maps.
    if panels.is_new and (widths.min() < 0.5 or np.ptp(widths)):
        panels.figure.set_layout_engine("constrained")
    return panels


def draw_maps(maps: Sequence[Map], ax: AxesLike | None, columns: int | None = None) -> Panels:
    panels = map_panels(maps, ax, columns)
    for each, panel in zip(maps, panels.axes, strict=True):
        each.draw(panel)
    return panels


def colour_scale(values: Any, centre: float | None = None, limits: Limits = None) -> BoundaryNorm:
    """Round colour levels that span `limits`, or the values but for their farthest hundredth."""
    values = np.asarray(values, float)
    values = values[np.isfinite(values)] if np.isfinite(values).any() else np.zeros(1)
    if limits is not None and str(limits) != "shared":
        levels = _levels_within(limits)
    elif centre is not None:
        far = abs(values - centre)
        half = _round_levels(9, 0, np.quantile(far, 0.99, method="higher") or far.max() or 1.0)
        levels = centre + np.concatenate([-half[:0:-1], half])
    else:
        low = np.quantile(values, 0.005, method="lower")
        high = np.quantile(values, 0.995, method="higher")
        pad = 0.0 if high - low > 1e-6 * abs(high) else 0.01 * abs(high) or 1.0
        levels = _round_levels(18, low - pad, high + pad)
    below = values.min() < levels[0]
    above = values.max() > levels[-1]
    if centre is not None:  # One extra colour alone would move white off the centre.
        below = above = below or above
    extend: Any = ["neither", "min", "max", "both"][int(below) + 2 * int(above)]
    return BoundaryNorm(levels, ncolors=256, extend=extend)


def _round_levels(most: int, low: float, high: float) -> np.ndarray:
    return np.asarray(MaxNLocator(most, steps=[1, 2, 5, 10]).tick_values(low, high))


def _levels_within(limits: Any) -> np.ndarray:
    ends = np.asarray(limits)
    if ends.dtype.kind in "iuf" and not ends.ndim:
        ends = np.array([-ends, ends])
    if ends.dtype.kind not in "iuf" or ends.shape != (2,) or not 0 < ends[1] - ends[0] < np.inf:
        raise InputError(
            f"limits={limits!r} is no range. Pass (low, high), a positive number for as much "
            "on each side of zero, or 'shared'."
        )
    low, high = ends
    levels = _round_levels(20, low, high)
    return levels if np.allclose(levels[[0, -1]], ends, atol=0) else np.linspace(low, high, 11)

"""``prediction.plot``: maps of mean and spread, the plume, and the tercile outlook."""

import textwrap
from collections.abc import Mapping, Sequence
from typing import Any, Unpack

import numpy as np
import xarray as xr
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from climate_oilmm.errors import InputError
from climate_oilmm.field import Field, TimeAxis
from climate_oilmm.field.time.axis import period_name
from climate_oilmm.plotting.maps import SPREAD, Map, MapStyle, draw_maps, like_maps
from climate_oilmm.plotting.panels import (
    AxesLike,
    Panels,
    Words,
    fold,
    label_graph,
    legend_above,
    name_of,
    reworded,
    set_title,
    units_of,
    with_units,
)
from climate_oilmm.plotting.selection import ShownVariable, pick_place, pick_time
from climate_oilmm.plotting.series import PLUME_LEVELS, draw_line, draw_plume, label_time
from climate_oilmm.plotting.skill import skill_of_outlook
from climate_oilmm.plotting.terciles import LEVELS, TercileMaps


class PredictionPlots:
    """Figures of a prediction.

    Every method returns the `matplotlib.figure.Figure`, and takes ``ax=``: one axes a panel, to
    draw on in place of a new figure. ``variable=`` chooses among several; the default is the first.
    ``time=`` is one of the prediction's times, such as ``"2025-06"``; the default is the first.
    ``title=`` replaces the title, and ``words=`` maps any words or phrases to your own.
    """

    def __init__(self, prediction: Any, predictive: Any) -> None:
        """Takes a `Prediction` and its parts, whose module imports this one."""
        self._prediction = prediction
        self._predictive = predictive

    def map(
        self,
        *,
        time: Any = None,
        variable: str | None = None,
        title: str | None = None,
        words: Words = None,
        ax: AxesLike | None = None,
        **style: Unpack[MapStyle],
    ) -> Figure:
        """Map the mean and the standard deviation at one step, on two panels.

        Parameters
        ----------
        **style
            ``projection=``, and for the mean ``cmap=``, ``limits=`` and ``contours=``.

        Examples
        --------
        >>> figure = outlook.plot.map(time="1997-02")
        """
        shown = self._variable(variable)
        step, period = self._pick(time)
        mean = shown.of(self._prediction.mean)
        centre = 0 if "anomal" in f"{mean.name} {name_of(mean)}".lower() else None
        layers = shown.layers(shown.values(mean, step))
        left = Map(layers, "Mean", units_of(mean), centre, **shown.coloured(style))
        layers = shown.layers(shown.values(self._prediction.std, step))
        right = Map(
            layers, "Standard deviation", left.label, None, SPREAD, projection=left.projection
        )
        return draw_maps([left, right], ax).finish(title or f"{self._name(shown)}, {period}", words)

    def terciles(
        self,
        *,
        time: Any = None,
        variable: str | None = None,
        mask: Any = None,
        skill: Any = None,
        names: bool | str = False,
        title: str | None = None,
        words: Words = None,
        levels: Sequence[float] = LEVELS,
        colors: Mapping[str, Any] | None = None,
        projection: Any = None,
        ax: Axes | None = None,
    ) -> Figure:
        """Map the most likely tercile at one step, shaded by its probability.

        Parameters
        ----------
        mask
            The region to show: anything that `Prediction.spatial_mean` takes.
        skill
            A `Hindcast` with the same maps, or a map of skill. Places are dark grey unless that,
            or the hindcast's RPS skill at this lead and season, is above zero.
        names
            Labels stations by this coordinate, or for True by their ids.
        levels
            The percentages at which the shades begin. Below the first, a place is white.
        colors
            A colour map for any of "below", "normal" and "above".

        Examples
        --------
        >>> figure = outlook.plot.terciles(words={"Above normal": "Warm"})
        """
        shown = self._variable(variable)
        step, period = self._pick(time)
        if title is None:
            title = f"{shown.title}\nMost likely tercile, {period}"
        maps = TercileMaps(shown, 1, ax, words, mask, names, levels, colors, projection)
        self._draw_terciles(maps, shown, step, title, skill)
        return maps.panels.figure

    def verification(
        self,
        observed: xr.Dataset | xr.DataArray,
        *,
        time: Any = None,
        variable: str | None = None,
        skill: Any = None,
        title: str | None = None,
        words: Words = None,
        ax: AxesLike | None = None,
        **options: Any,
    ) -> Figure:
        """Map the most likely tercile at one step, beside the one that was observed.

        Parameters
        ----------
        observed
            What `Prediction.verify` takes.
        **options
            As for `terciles`: ``mask=``, ``names=``, ``levels=``, ``colors=`` and ``projection=``.

        Examples
        --------
        >>> figure = outlook.plot.verification(stations, time="1997-02")
        """
        shown = self._variable(variable)
        step, period = self._pick(time)
        category = self._prediction[shown.name].verify(observed)["observed_category"]
        maps = TercileMaps(shown, 2, ax, words, **options)
        figure = maps.panels.finish(reworded(title or f"{shown.title}, {period}", words))
        maps.draw_observed(shown.values(category, step))
        self._draw_terciles(maps, shown, step, "Forecast", skill)
        return figure

    def series(
        self,
        data: xr.Dataset | xr.DataArray | None = None,
        *,
        history: int | None = None,
        variable: str | None = None,
        title: str | None = None,
        words: Words = None,
        ax: Axes | None = None,
        **place: Any,
    ) -> Figure:
        """Draw the median with its 50 % and 90 % intervals, at one place or for the spatial mean.

        Parameters
        ----------
        data
            Observations of the same quantity on the same places, to draw beside it.
        history
            How many steps of `data` to show before the prediction starts. By default twice as
            many as are predicted, from 24 to 120.
        **place
            ``latitude=`` and ``longitude=`` for the nearest place, or values of any coordinates
            that single one out, such as ``station="050848"``. None for the spatial mean.

        Examples
        --------
        >>> figure = outlook.plot.series(stations, latitude=40, longitude=-105)
        """
        shown = self._variable(variable)
        places = shown.places
        single = self._prediction
        weights = shown.layout.weights("area")[shown.columns]
        index = 0
        one_place = not places.dims and places.kind != "unlocated"
        where = places.describe(0) if one_place else "Spatial mean"
        mask = None
        if place:
            index, where = pick_place(places, place)
            weights = np.arange(places.size) == index
            mask = xr.DataArray(weights.reshape(places.shape), dims=places.dims)
        if places.dims and self._predictive.maps.reduction is None:
            single = single.spatial_mean(mask)
            index = 0
        elif places.dims and not place:
            raise InputError("Name a place, or take the spatial_mean() first.")
        plume = shown.of(single.quantile(PLUME_LEVELS))
        panels = Panels(ax, (8, 3.2))
        (ax,) = panels.axes
        if data is not None:
            observed = self._observed(data, shown, weights, history)
            draw_line(ax, *observed, color="0.1", lw=0.9, marker="o", ms=2, label="Data", zorder=3)
        draw_plume(ax, self._predictive.time, shown.values(plume)[..., index])
        label_time(ax, self._predictive.time, words)
        widths = np.unique(np.diff(self._predictive.maps.spans.indptr))
        if widths[-1] > 1:
            width = widths[0] if len(widths) == 1 else f"{widths[0]} to {widths[-1]}"
            ax.set_xlabel(f"Last of the {width} steps in each mean")
        heading = set_title(ax, where if title is None else title)
        label_graph(ax, y=textwrap.fill(with_units(self._name(shown), plume), 36))
        legend_above(ax)
        panels.finish(words=words)
        fold(heading, 3.2)
        return panels.figure

    def explain(
        self,
        *,
        time: Any = None,
        variable: str | None = None,
        title: str | None = None,
        words: Words = None,
        ax: AxesLike | None = None,
        **options: Any,
    ) -> Figure:
        """Draw the parts of the mean anomaly at one step, and their total.

        They are maps on one colour scale, or bars for one place or after `spatial_mean`.

        Parameters
        ----------
        **options
            A place, as for `series`. For maps, ``cmap=``, ``limits=``, ``projection=`` and
            ``contours=``.

        Examples
        --------
        >>> maps = outlook.plot.explain()
        >>> bars = outlook.plot.explain(latitude=40, longitude=-105)
        """
        shown = self._variable(variable)
        step, period = self._pick(time)
        style = shown.coloured(
            {k: options.pop(k) for k in MapStyle.__annotations__ if k in options}
        )
        parts = shown.of(self._prediction.explain())
        names = [*map(str, parts["part"].values), "total"]
        values = shown.values(parts, step)
        values = np.vstack([values, values.sum(axis=0)])
        name = f"{shown.title} anomaly"
        if shown.places.dims and not options:
            style["limits"] = style.get("limits") or "shared"
            maps = like_maps(list(map(shown.layers, values)), names, units_of(parts), style)
            return draw_maps(maps, ax).finish(title or f"{name}, {period}", words)
        index, where = pick_place(shown.places, options) if options else (0, "Spatial mean")
        if np.isnan(values[:, index]).any():
            raise InputError(f"{where} has no forecast for {period}. Choose another.")
        panels = Panels(ax, (6.4, 0.8 + 0.36 * len(names)))
        # Ticks are labelled anew at each drawing, so they cannot be reworded afterwards.
        names = [reworded(each, words) for each in names]
        _draw_bars(panels.axes[0], names, values[:, index], style["cmap"])
        label_graph(panels.axes[0], title or f"{where}, {period}", x=with_units(name, parts))
        return panels.finish(words=words)

    def _variable(self, name: str | None) -> ShownVariable:
        return ShownVariable(self._predictive.layout, name, self._predictive.source.state)

    def _name(self, shown: ShownVariable) -> str:
        return f"{shown.title} anomaly" if self._predictive.maps.as_anomaly else shown.title

    def _averaged(self, step: int) -> TimeAxis:
        """The times that a step is the mean of, in order. Only a rolling mean has several."""
        predictive = self._predictive
        times = predictive.source.time[predictive.maps.spans[[step]].indices]
        return times[np.argsort(times.steps)]

    def _pick(self, time: Any) -> tuple[int, str]:
        """The position of a time, and the name of the period that it covers."""
        step = pick_time(self._predictive.time, time, default=0)
        return step, period_name(self._averaged(step))

    def _draw_terciles(
        self, maps: TercileMaps, shown: ShownVariable, step: int, title: str, skill: Any
    ) -> None:
        probability = shown.values(self._prediction.terciles(), step)
        times = self._averaged(step)
        if skill is not None:
            lead = int(self._predictive.time.steps[step] - shown.state.time.steps[-1])
            skill = skill_of_outlook(skill, shown.alone, times, lead)
        maps.draw_forecast(probability, title, times, skill)

    def _observed(
        self, data: Any, shown: ShownVariable, weights: np.ndarray, history: int | None
    ) -> tuple[TimeAxis, np.ndarray]:
        """The weighted mean of the observations around the prediction, over its places."""
        time = self._predictive.time
        field = Field.like(data, shown.layout, time)
        before = np.clip(2 * len(time), 24, 120) if history is None else history
        steps = field.time.steps
        rows = np.flatnonzero((steps >= time.steps.min() - before) & (steps <= time.steps.max()))
        if rows.size == 0:
            raise InputError(
                f"The data run from {field.time.extent}, but the prediction starts at "
                f"{time.label(0)}. Pass data that reach it, or a longer history=."
            )
        level = shown.values(shown.of(self._prediction.mean).mean(time.dim))
        used = np.flatnonzero((weights > 0) & np.isfinite(level))
        values = np.asarray(field.values[rows][:, shown.columns.start + used])
        # Averaging departures keeps a mountain station's gap from warming the mean.
        departures = np.ma.masked_invalid(values - level[used])
        mean = np.ma.filled(np.ma.average(departures, axis=1, weights=weights[used]), np.nan)
        return field.time[rows], mean + np.average(level[used], weights=weights[used])


def _draw_bars(ax: Axes, names: list[str], values: np.ndarray, cmap: Any) -> None:
    """A bar for each part of one value, and last a grey one for their total."""
    colours = colormaps.get_cmap(cmap or "RdBu_r")(np.where(values > 0, 0.8, 0.2))
    colours[-1] = 0.3, 0.3, 0.3, 1.0
    bars = ax.barh(range(len(names)), values, color=colours)
    decimals = max(0, 1 - int(np.floor(np.log10((abs(values).max() or 1.0) / 2))))
    ax.bar_label(bars, [f"{value:+z.{decimals}f}" for value in values], padding=3)
    ax.set_yticks(range(len(names)), names, parse_math=False)
    ax.invert_yaxis()
    ax.use_sticky_edges = False
    ax.margins(x=0.15)
    ax.axvline(0, color="0.2", linewidth=0.8)

"""``prediction.plot``: maps of mean and spread, the plume, and the tercile outlook."""

from __future__ import annotations

import textwrap
from collections.abc import Mapping, Sequence
from typing import Any, Unpack

import numpy as np
import xarray as xr
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from climate_oilmm.errors import InputError
from climate_oilmm.field import Field, Layout, TimeAxis
from climate_oilmm.field.time.axis import season_name
from climate_oilmm.plotting.explanation import draw_part_bars, draw_part_maps
from climate_oilmm.plotting.geography import Cells
from climate_oilmm.plotting.maps import SPREAD, WETNESS, MapStyle, draw_map, map_panels
from climate_oilmm.plotting.panels import (
    AxesLike,
    fold,
    label_points,
    legend_above,
    name_of,
    panels,
    reword,
    reworded,
    set_heading,
    set_title,
    with_units,
)
from climate_oilmm.plotting.provenance import provenance, stations_of
from climate_oilmm.plotting.selection import (
    View,
    is_amount,
    one_variable,
    pick_place,
    pick_time,
    pick_variable,
    place_names,
    places_of,
    variable_name,
)
from climate_oilmm.plotting.series import PLUME_LEVELS, draw_line, draw_plume, label_time
from climate_oilmm.plotting.skill import seasonal_skill
from climate_oilmm.plotting.terciles import (
    LEVELS,
    WET_AND_DRY,
    draw_categories,
    draw_terciles,
    tercile_panels,
)


class PredictionPlots:
    """Figures of a prediction.

    Every method returns the `matplotlib.figure.Figure`, and takes ``ax=``: one axes a panel, to
    draw on in place of a new figure. ``variable=`` chooses among several; the default is the first.
    ``title=`` replaces the title, and ``words=`` maps any words or phrases to your own.
    """

    def __init__(self, prediction: Any, predictive: Any) -> None:
        """Takes a `Prediction` and its parts, whose module imports this one."""
        self._prediction = prediction
        self._predictive = predictive
        self._time: TimeAxis = predictive.time
        self._layout: Layout = predictive.layout

    def map(
        self,
        *,
        time: Any = None,
        variable: str | None = None,
        title: str | None = None,
        words: Mapping[str, str] | None = None,
        ax: AxesLike | None = None,
        **style: Unpack[MapStyle],
    ) -> Figure:
        """Map the mean and the standard deviation at one step, on two panels.

        Parameters
        ----------
        time
            One of the prediction's times, such as ``"2025-06"``. The first by default.
        **style
            ``projection=``, and for the mean ``cmap=``, ``limits=`` and ``contours=``.

        Examples
        --------
        >>> figure = outlook.plot.map(time="1997-02")
        """
        prediction = self._prediction
        layout = self._layout
        step = pick_time(self._time, time, default=0)
        mean, std = (
            self._at(step, result, variable) for result in (prediction.mean, prediction.std)
        )
        places = places_of(layout, variable)
        figure, (left, right) = map_panels(
            places, 2, ax=ax, projection=style.pop("projection", None)
        )
        if is_amount(self._predictive.source.state, layout, variable):
            style.setdefault("cmap", WETNESS)
        is_anomaly = "anomal" in f"{mean.name} {name_of(mean)}".lower()
        draw_map(
            mean,
            ax=left,
            diverging=is_anomaly,
            title="Mean",
            label=with_units("", mean),
            places=places,
            **style,
        )
        draw_map(
            std,
            ax=right,
            cmap=SPREAD,
            title="Standard deviation",
            label=with_units("", std),
            places=places,
        )
        if ax is None:
            set_heading(figure, title or f"{self._name(variable)}, {self._period(step)}")
        for artist in [figure] if ax is None else [left, right]:
            reword(artist, words)
        return figure

    def terciles(
        self,
        *,
        time: Any = None,
        variable: str | None = None,
        mask: Any = None,
        skill: Any = None,
        names: bool | str = False,
        title: str | None = None,
        words: Mapping[str, str] | None = None,
        levels: Sequence[float] = LEVELS,
        colors: Mapping[str, Any] | None = None,
        projection: Any = None,
        ax: Axes | None = None,
    ) -> Figure:
        """Map the most likely tercile at one step, shaded by its probability.

        Parameters
        ----------
        time
            One of the prediction's times. The first by default.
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
        layout = self._layout
        step = pick_time(self._time, time, default=0)
        probability = self._at(step, self._prediction.terciles(), variable)
        own = layout.only(layout.names[pick_variable(layout, variable)])
        view = View.within(own, mask)
        skilful = None if skill is None else view.positive(self._skill(skill, step, own))
        figure, (panel,) = tercile_panels(view.places, 1, ax, projection)
        if title is None:
            title = f"{variable_name(layout, variable)}\nMost likely tercile, {self._period(step)}"
        state = self._predictive.source.state
        stations = stations_of(state, own.names[0])
        on_grid = Cells.of(view.places).is_grid
        points = draw_terciles(
            panel,
            view.shown(probability),
            view.places,
            title,
            levels=levels,
            colors=self._colours(colors, variable),
            skilful=skilful,
            stations=stations if on_grid else None,
            note=provenance(state, self._averaged(step), stations),
            words=words,
        )
        if names:
            labels = place_names(view.places, None if names is True else names)
            shown = Cells.of(view.places).index
            known = view.shown(probability).notnull().all("category").to_numpy()
            label_points(panel, points, labels[shown[known[shown]]])
        return figure

    def verification(
        self,
        observed: xr.Dataset | xr.DataArray,
        *,
        time: Any = None,
        variable: str | None = None,
        mask: Any = None,
        title: str | None = None,
        words: Mapping[str, str] | None = None,
        colors: Mapping[str, Any] | None = None,
        projection: Any = None,
        ax: AxesLike | None = None,
        **options: Any,
    ) -> Figure:
        """Map the most likely tercile at one step, beside the one that was observed.

        Parameters
        ----------
        observed
            What `Prediction.verify` takes.
        **options
            ``skill=``, ``names=`` and ``levels=``. These and the others are those of `terciles`.

        Examples
        --------
        >>> figure = outlook.plot.verification(stations, time="1997-02")
        """
        layout = self._layout
        step = pick_time(self._time, time, default=0)
        name = layout.names[pick_variable(layout, variable)]
        found = self._prediction[name].verify(observed)
        category = found["observed_category"].isel({layout.time_dim: step}).compute()
        view = View.within(layout.only(name), mask)
        figure, (left, right) = tercile_panels(view.places, 2, ax, projection)
        if ax is None:
            heading = title or f"{variable_name(layout, variable)}, {self._period(step)}"
            set_heading(figure, reworded(heading, words))
        draw_categories(
            right, view.shown(category), view.places, self._colours(colors, variable), words
        )
        return self.terciles(
            time=time,
            variable=variable,
            mask=mask,
            title="Forecast",
            words=words,
            colors=colors,
            ax=left,
            **options,
        )

    def series(
        self,
        data: xr.Dataset | xr.DataArray | None = None,
        *,
        history: int | None = None,
        variable: str | None = None,
        title: str | None = None,
        words: Mapping[str, str] | None = None,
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
        prediction = self._prediction
        layout = self._layout
        time = self._time
        places = places_of(layout, variable)
        at = layout.slices[pick_variable(layout, variable)]
        weights = layout.weights("area")[at]
        one_place = not places.dims and places.kind != "unlocated"
        where = places.describe(0) if one_place else "Spatial mean"
        single = prediction
        chosen = {}
        reduced = self._predictive.maps.reduction is not None
        if place:
            index, where = pick_place(places, place)
            weights = np.arange(places.size) == index
            if reduced:
                chosen = dict(zip(places.dims, np.unravel_index(index, places.shape), strict=True))
            else:
                mask = xr.DataArray(weights.reshape(places.shape), dims=places.dims)
                single = prediction.spatial_mean(mask)
        elif places.dims and reduced:
            raise InputError("Name a place, or take the spatial_mean() first.")
        elif places.dims:
            single = prediction.spatial_mean()
        plume = one_variable(single.quantile(PLUME_LEVELS), layout, variable).isel(chosen)
        figure, (panel,) = panels(1, columns=1, size=(8, 3.2), ax=ax)
        if data is not None:
            observed = self._observed(data, weights, history, variable)
            draw_line(
                panel, *observed, color="0.1", lw=0.9, marker="o", ms=2, label="Data", zorder=3
            )
        draw_plume(panel, time, plume.transpose("quantile", time.dim).values)
        label_time(panel, time, words)
        widths = np.unique(np.diff(self._predictive.maps.spans.indptr))
        if widths[-1] > 1:
            width = widths[0] if len(widths) == 1 else f"{widths[0]} to {widths[-1]}"
            panel.set_xlabel(f"Last of the {width} steps in each mean")
        heading = set_title(panel, where if title is None else title)
        mean = one_variable(single.mean, layout, variable)
        panel.set_ylabel(
            textwrap.fill(with_units(self._name(variable), mean), 36), parse_math=False
        )
        panel.spines[["top", "right"]].set_visible(False)
        legend_above(panel)
        reword(panel, words)
        fold(heading, 3.2)
        return figure

    def explain(
        self,
        *,
        time: Any = None,
        variable: str | None = None,
        title: str | None = None,
        words: Mapping[str, str] | None = None,
        ax: AxesLike | None = None,
        **options: Any,
    ) -> Figure:
        """Draw the parts of the mean anomaly at one step, and their total.

        They are maps on one colour scale, or bars for one place or after `spatial_mean`.

        Parameters
        ----------
        time
            One of the prediction's times. The first by default.
        **options
            A place, as for `series`. For maps, ``cmap=``, ``limits=``, ``projection=`` and
            ``contours=``.

        Examples
        --------
        >>> maps = outlook.plot.explain()
        >>> bars = outlook.plot.explain(latitude=40, longitude=-105)
        """
        layout = self._layout
        style: Any = {key: options.pop(key) for key in MapStyle.__annotations__ if key in options}
        if is_amount(self._predictive.source.state, layout, variable):
            style.setdefault("cmap", WETNESS)
        step = pick_time(self._time, time, default=0)
        places = places_of(layout, variable)
        parts = self._at(step, self._prediction.explain(), variable)
        name = f"{variable_name(layout, variable)} anomaly"
        if places.dims and not options:
            figure = draw_part_maps(parts, places, ax, **style)
            if ax is None:
                set_heading(figure, title or f"{name}, {self._period(step)}")
            for artist in [figure] if ax is None else np.ravel(np.asarray(ax, dtype=object)):
                reword(artist, words)
            return figure
        where = "Spatial mean"
        if options:
            index, where = pick_place(places, options)
            parts = parts[
                dict(zip(places.dims, np.unravel_index(index, places.shape), strict=True))
            ]
        if parts.isnull().any():
            raise InputError(f"{where} has no forecast for {self._period(step)}. Choose another.")
        figure, panel = draw_part_bars(parts, name, words, ax, style)
        set_title(panel, title or f"{where}, {self._period(step)}")
        reword(panel, words)
        return figure

    def _skill(self, skill: Any, step: int, layout: Layout) -> np.ndarray:
        """The skill at each place, from a map, or a hindcast's at this step's lead and season."""
        skill = skill.scores() if hasattr(skill, "scores") else skill
        if isinstance(skill, xr.Dataset) and "rps_skill_by_place" in skill:
            lead = int(self._time.steps[step] - self._predictive.source.state.time.steps[-1])
            skill = seasonal_skill(skill, self._averaged(step), lead)
            skill = skill.sel(variable=layout.names[0]) if "variable" in skill.dims else skill
            covered = np.isfinite(layout.flatten(xr.ones_like(skill)))
            if covered.mean() < 0.5:
                raise InputError(
                    f"The hindcast has only {covered.sum()} of this map's {covered.size} places. "
                    "Give it the same regrid."
                )
        if (values := layout.flatten(skill)).ndim > 1:
            raise InputError("skill must be one map. Select a forecaster and a lead.")
        return values

    def _colours(self, colors: Mapping[str, Any] | None, variable: str | None) -> dict[str, Any]:
        wet = is_amount(self._predictive.source.state, self._layout, variable)
        return {**(WET_AND_DRY if wet else {}), **(colors or {})}

    def _name(self, variable: str | None) -> str:
        name = variable_name(self._layout, variable)
        return f"{name} anomaly" if self._predictive.maps.as_anomaly else name

    def _averaged(self, step: int) -> TimeAxis:
        """The times that a step is the mean of, in order. Only a rolling mean has several."""
        predictive = self._predictive
        times = predictive.source.time[predictive.maps.spans[[step]].indices]
        return times[np.argsort(times.steps)]

    def _period(self, step: int) -> str:
        times = self._averaged(step)
        plain = times.label(0) if len(times) == 1 else f"{times.label(0)} to {times.label(-1)}"
        return season_name(times) or plain

    def _at(
        self, step: int, result: xr.DataArray | xr.Dataset, variable: str | None
    ) -> xr.DataArray:
        """One step to map."""
        layout = self._layout
        return one_variable(result, layout, variable).isel({layout.time_dim: step}).compute()

    def _observed(
        self,
        data: xr.Dataset | xr.DataArray,
        weights: np.ndarray,
        history: int | None,
        variable: str | None,
    ) -> tuple[TimeAxis, np.ndarray]:
        """The weighted mean of the observations around the prediction, over its places."""
        layout = self._layout
        time = self._time
        field = Field.like(data, layout, time)
        before = np.clip(2 * len(time), 24, 120) if history is None else history
        steps = field.time.steps
        shown = np.flatnonzero((steps >= time.steps.min() - before) & (steps <= time.steps.max()))
        if shown.size == 0:
            raise InputError(
                f"The data run from {field.time.label(0)} to {field.time.label(-1)}, but the "
                f"prediction starts at {time.label(0)}. Pass data that reach it, or a longer "
                "history=."
            )
        usual = one_variable(self._prediction.mean, layout, variable).mean(layout.time_dim)
        level = usual.transpose(..., *places_of(layout, variable).dims).values.ravel()
        places = np.flatnonzero((weights > 0) & np.isfinite(level))
        columns = layout.slices[pick_variable(layout, variable)].start + places
        # Averaging departures keeps a mountain station's gap from warming the mean.
        departures = np.ma.masked_invalid(
            np.asarray(field.values[shown][:, columns]) - level[places]
        )
        share = weights[places].astype(float)
        mean = np.ma.average(departures, axis=1, weights=share) + np.average(
            level[places], weights=share
        )
        return field.time[shown], mean.filled(np.nan)

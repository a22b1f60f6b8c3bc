"""``model.plot``: the modes, what they mean, and how they depend on each other."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from itertools import chain
from typing import Any, Unpack

import numpy as np
import xarray as xr
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from scipy.special import ndtr

from climate_oilmm.core.checks import whole
from climate_oilmm.core.significance import discoveries, find_links
from climate_oilmm.errors import InputError
from climate_oilmm.field import Field, Places
from climate_oilmm.plotting import modes as graphs
from climate_oilmm.plotting import series
from climate_oilmm.plotting.maps import (
    Map,
    MapLayer,
    MapStyle,
    colour_scale,
    draw_maps,
    lie_apart,
    like_maps,
)
from climate_oilmm.plotting.panels import (
    AxesLike,
    Panels,
    add_legend,
    graph,
    label_graph,
    legend_above,
    name_of,
    units_of,
    with_units,
)
from climate_oilmm.plotting.selection import Modes, ShownVariable, pick_modes, pick_place, pick_time


@dataclass(repr=False, eq=False)
class ModelPlots:
    """Figures of a fitted model.

    Every method returns the `matplotlib.figure.Figure`, and takes ``ax=``: one axes a panel, to
    draw on in place of a new figure. ``variable=`` chooses among several; the default is the first.
    ``modes=`` takes one mode or several, counting from 1; the default is all.
    Maps also take ``cmap=``, ``limits=``, ``projection=`` and ``contours=``.
    """

    # These are handed in, as their modules import this one.
    _model: Any
    _fitted: Any
    _regridded_basis: Callable
    _station_residuals: Callable

    def basis(
        self,
        *,
        modes: Modes = None,
        variable: str | None = None,
        grid: xr.Dataset | xr.DataArray | float | None = None,
        stipple: bool = False,
        ax: AxesLike | None = None,
        **style: Unpack[MapStyle],
    ) -> Figure:
        """Map each mode's pattern, per standard deviation of the mode, with its share of variance.

        Several fields are shown side by side, a row a mode, unless `variable` names one.

        Parameters
        ----------
        grid
            Any target of `Prediction.regrid`, such as a resolution in degrees. The patterns are
            regridded as anomalies are, and stations are marked in the colours of their own values.
            Fields in the same units that lie apart, as land and sea do, then share one map.
        stipple
            Put a dot where the pattern is significant, by `Model.basis_std`, at the model's places.

        Examples
        --------
        >>> figure = model.plot.basis(modes=1, cmap="PuOr_r", stipple=True)
        >>> figure = model.plot.basis(modes=1, grid=0.5)
        """
        layout = self._fitted.layout
        chosen = self._mode_titles(modes)
        titles = list(chosen.values())
        names = layout.names if layout.as_tree and variable is None else [variable]
        shown = [self._variable(name) for name in names]
        fields = [self._basis_layers(each, chosen, grid, stipple) for each in shown]
        labels = [f"{units_of(each.block)} per s.d.".strip() for each in shown]
        # A pattern is a difference, which is the same in kelvin and in Celsius.
        alike = len({label.replace("°C", "K") for label in labels}) == 1
        if len(shown) == 1 or (grid is not None and alike and lie_apart([f[0][0] for f in fields])):
            # Stations come last, as their coastline is finer than a grid's.
            fields.sort(key=lambda field: field[0][-1].places.kind == "points")
            layers = [list(chain(*each)) for each in zip(*fields, strict=True)]
            maps = like_maps(layers, titles, labels[0], shown[0].coloured(style))
            return draw_maps(maps, ax).finish(f"{' and '.join(v.title for v in shown)}: basis")
        columns = []
        for i, each in enumerate(shown):
            own = [each.name if i else f"{title}\n{each.name}" for title in titles]
            columns.append(like_maps(fields[i], own, labels[i], each.coloured(style)))
        return draw_maps(list(chain(*zip(*columns, strict=True))), ax, len(columns)).figure

    def latents(
        self,
        *,
        steps: int = 12,
        history: int | None = None,
        modes: Modes = None,
        ax: AxesLike | None = None,
    ) -> Figure:
        """Draw each mode's series, continued by the median and intervals of its forecast.

        Parameters
        ----------
        steps
            The length of the forecast, or 0 for none.
        history
            How many of the last steps to show. All by default.

        Examples
        --------
        >>> figure = model.plot.latents(steps=6, history=24)
        """
        time = self._fitted.time
        latents = self._model.latents.transpose("mode", time.dim, ...)
        latents = latents.isel({time.members.dim: -1} if time.members else {})
        chosen = self._mode_titles(modes)
        if history is not None and history < 1:
            raise InputError(f"history={history} shows nothing. Pass a number of steps, or None.")
        past = time.at(latents[time.dim])
        shown = np.argsort(past.steps)[-(history or len(past)) :]
        if whole("steps", steps or 0, 0):
            plumes = self._fitted.latent_draws(steps).quantile(series.PLUME_LEVELS, "member")
        panels = Panels(ax, (9, 1.1 if len(chosen) > 2 else 1.8), len(chosen), lettered=False)
        for (mode, title), panel in zip(chosen.items(), panels.axes, strict=True):
            panel.axhline(0, color="0.7", linewidth=0.6)
            values = latents.sel(mode=mode).values[shown]
            series.draw_line(panel, past[shown], values, color="0.15", lw=0.7, label="Fitted")
            if steps:
                plume = plumes.sel(mode=mode).values
                series.draw_plume(panel, time.following(steps), plume, markers=len(shown) <= 120)
            series.label_time(panel, time)
            label_graph(panel, title, y="s.d.")
            panel.locator_params(axis="y", nbins=4, integer=True)
            if panels.is_new:
                panel.label_outer()
        if steps:
            legend_above(panels.axes[0])
        panels.figure.align_ylabels(panels.axes if panels.is_new else [])
        return panels.figure

    def reconstruction(
        self,
        data: xr.Dataset | xr.DataArray,
        *,
        time: Any = None,
        anomaly: bool = False,
        variable: str | None = None,
        ax: AxesLike | None = None,
        **style: Unpack[MapStyle],
    ) -> Figure:
        """Map one step as observed, as the modes reconstruct it, and the difference.

        Parameters
        ----------
        data
            Observations on the model's places.
        time
            A step of `data`, such as ``"1998-01"``. The last by default.
        anomaly
            Take the climatology and its trend off the first two maps, which they dominate.

        Examples
        --------
        >>> figure = model.plot.reconstruction(stations, time="1996-07", anomaly=True)
        """
        shown = self._variable(variable)
        field = Field.like(data, shown.layout, self._fitted.time)
        step = pick_time(field.time, time, default=-1)
        snapshot = field.layout.wrap(np.asarray(field.values[[step]]), time=field.time[[step]])
        latents = self._model.transform(snapshot)
        both = [
            shown.values(each, 0) for each in (snapshot, self._model.inverse_transform(latents))
        ]
        name = shown.title
        if anomaly:
            name += " anomaly"
            both -= shown.values(self._model.inverse_transform(xr.zeros_like(latents)), 0)
        observed, modelled = both
        centre = 0 if anomaly else None
        units = units_of(shown.block)
        norm = colour_scale(both, centre, style.get("limits"))
        first = Map(
            shown.layers(observed), "Data", units, centre, norm=norm, **shown.coloured(style)
        )
        second = replace(first, layers=shown.layers(modelled), title="Reconstruction")
        own = shown.coloured({"projection": first.projection})
        third = Map(shown.layers(observed - modelled), "Data minus reconstruction", units, **own)
        return draw_maps([first, second, third], ax).finish(f"{name}, {field.time.label(step)}")

    def dependence(
        self, *, modes: Modes = None, every_parent: bool = False, ax: AxesLike | None = None
    ) -> Figure:
        """Draw the links between modes that the data support: leads, and nonlinear terms.

        `modes` chooses the children. The most significant come first, on as many axes as `ax` has.

        Parameters
        ----------
        every_parent
            Draw instead GPAR's effect of each parent at the same step, supported or not.

        Examples
        --------
        >>> figure = model.plot.dependence()
        """
        fitted = self._fitted
        chosen = list(self._mode_titles(modes))
        if every_parent:
            return graphs.draw_parents(fitted, self._model.latents, chosen, ax)
        links = find_links(fitted.unsmoothed, fitted.state.climatology.seen.steps)
        return graphs.draw_links([link for link in links if link.child + 1 in chosen], ax)

    def scree(self, *, ax: AxesLike | None = None) -> Figure:
        """Draw each mode's share of the variance with its limits, marked as in `summary`.

        Examples
        --------
        >>> figure = model.plot.scree()
        """
        return graphs.draw_scree(self._model.summary(), ax)

    def spectra(self, *, modes: Modes = None, ax: AxesLike | None = None) -> Figure:
        """Draw each mode's spectrum against that of red noise, and its 95 % level.

        Examples
        --------
        >>> figure = model.plot.spectra(modes=1)
        """
        chosen = self._mode_titles(modes)
        values = self._fitted.unsmoothed
        time = self._fitted.state.climatology.seen
        panels = Panels(ax, (3.7, 2.5), len(chosen), 3)
        for (mode, title), panel in zip(chosen.items(), panels.axes, strict=True):
            graphs.draw_spectrum(panel, values[:, mode - 1], time, title)
        add_legend(panels.axes[0], loc="upper left")
        return panels.figure

    def trend(
        self, *, variable: str | None = None, ax: AxesLike | None = None, **style: Unpack[MapStyle]
    ) -> Figure:
        """Map the trend per decade, with a dot where it is significant.

        Examples
        --------
        >>> figure = stations.oilmm.fit(n_modes=2, trend=True).plot.trend()
        """
        shown = self._variable(variable)
        trend = shown.values(self._model.trend)
        error = shown.values(self._model.trend_std)
        layer = MapLayer(shown.places, trend, _significant(trend, error))
        label = f"{units_of(shown.block)} per decade".strip()
        maps = like_maps([[layer]], [f"{shown.title}: trend"], label, shown.coloured(style))
        return draw_maps(maps, ax).figure

    def breaks(
        self,
        data: xr.Dataset | xr.DataArray,
        *,
        variable: str | None = None,
        ax: Axes | None = None,
        **place: Any,
    ) -> Figure:
        """Draw what its neighbours leave unexplained of a station, with its levels and breaks.

        Parameters
        ----------
        data
            Observations on the model's places, as they came.
        **place
            Coordinates that single the station out, such as ``station="050848"``, or
            ``latitude=`` and ``longitude=`` for the nearest.

        Examples
        --------
        >>> import climate_oilmm as co
        >>> record = co.catalog.open("colorado").tmax[-180:, :40]
        >>> figure = record.oilmm.fit(n_modes=2).plot.breaks(record, station_name="BOULDER")
        """
        if not place:
            raise InputError("Name the station to draw, as in station=model.breaks.station[0].")
        shown = self._variable(variable)
        index, where = pick_place(shown.places, place)
        field = Field.like(data, shown.layout, self._fitted.time)
        found = self._station_residuals(self._fitted.state, field, shown.columns.start + index)
        label = with_units("Less its neighbours", shown.block)
        figure, ax = graph(ax, (8, 3.2), title=f"{shown.title}: {where}", y=label)
        series.draw_levels(ax, field.time, *found)
        return figure

    def correlation(
        self,
        data: xr.Dataset | xr.DataArray,
        *,
        lag: int = 0,
        modes: Modes = None,
        variable: str | None = None,
        ax: AxesLike | None = None,
        **style: Unpack[MapStyle],
    ) -> Figure:
        """Map `Model.correlation` with a `variable` of `data`, dotted where it is significant.

        Examples
        --------
        >>> figure = model.plot.correlation(stations, lag=1, modes=1)
        """
        style.setdefault("limits", 1)
        found = self._model.correlation(data, variable, lag=lag)
        return _draw_association(found, "Correlation", modes, ax, style)

    def regression(
        self,
        data: xr.Dataset | xr.DataArray,
        *,
        lag: int = 0,
        modes: Modes = None,
        variable: str | None = None,
        ax: AxesLike | None = None,
        **style: Unpack[MapStyle],
    ) -> Figure:
        """Map `Model.regression` of a `variable` of `data`, dotted where it is significant.

        Examples
        --------
        >>> figure = model.plot.regression(stations, modes=1)
        """
        found = self._model.regression(data, variable, lag=lag)
        return _draw_association(found, f"{units_of(found)} per s.d.".strip(), modes, ax, style)

    def trust(
        self, *, variable: str | None = None, ax: AxesLike | None = None, **style: Unpack[MapStyle]
    ) -> Figure:
        """Draw the weight of each dynamical model by lead, and the variance that they explain.

        Guidance with places gets a third panel: its correlation with `variable` at each one.

        Examples
        --------
        >>> figure = stations.oilmm.fit(n_modes=2, guidance=stations.round()).plot.trust()
        """
        guides = self._fitted.guides
        if not guides:
            raise InputError("The model has no guidance to trust. Fit it with guidance=.")
        trust = self._fitted.guidance.trust().table()
        shown = self._variable(variable)
        has_places = any(guide.region is None for guide in guides)
        maps = []
        if has_places and shown.places.kind != "unlocated" and shown.places.size > 1:
            layers = shown.layers(trust["by_place"].values[shown.columns])
            maps = like_maps([layers], ["Over all leads"], "Correlation", style)
        return graphs.draw_trust(trust, maps, ax)

    def _basis_layers(
        self, shown: ShownVariable, modes: Iterable[int], grid: Any, stipple: bool
    ) -> list[list[MapLayer]]:
        """For each mode, one variable's pattern and then, if that is regridded, its own places."""
        rows = [mode - 1 for mode in modes]
        basis = shown.values(self._model.basis)[rows]
        dots: Any = [None] * len(rows)
        if stipple:
            dots = map(_significant, basis, shown.values(self._model.basis_std)[rows])
        own = [MapLayer(shown.places, *each) for each in zip(basis, dots, strict=True)]
        if grid is None:
            return [[layer] for layer in own]
        places, moved = self._regridded_basis(self._fitted, shown.name, grid)
        hidden: dict = {} if shown.places.kind == "points" else {"values": None}
        pairs = zip(moved[rows], own, strict=True)
        return [[MapLayer(places, v), replace(layer, marks=True, **hidden)] for v, layer in pairs]

    def _variable(self, name: str | None) -> ShownVariable:
        return ShownVariable(self._fitted.layout, name, self._fitted.state)

    def _mode_titles(self, modes: Modes) -> dict[int, str]:
        percent = 100 * self._model.explained_variance_ratio
        chosen = pick_modes(percent, modes)
        return {k: f"Mode {k}: {percent.sel(mode=k).item():.1f} % of variance" for k in chosen}


def _significant(estimate: np.ndarray, error: np.ndarray) -> np.ndarray:
    with np.errstate(divide="ignore", invalid="ignore"):  # A constant place has no error.
        return discoveries(2 * ndtr(-abs(estimate / error)))


def _draw_association(
    found: xr.DataArray, label: str, modes: Modes, ax: AxesLike | None, style: MapStyle
) -> Figure:
    if found["lag"].ndim:
        raise InputError("A map shows one lag. Pass one number as lag=.")
    chosen = pick_modes(found, modes)
    titles = [f"Mode {k} and {found.name}{graphs.lag_text(int(found['lag']))}" for k in chosen]
    places = Places.of(found.isel(mode=0))
    maps = found.sel(mode=chosen).transpose("mode", ..., *places.dims)
    layers = [[MapLayer(places, np.ravel(each), np.ravel(each["significant"]))] for each in maps]
    return draw_maps(like_maps(layers, titles, label, style), ax).finish(name_of(found))

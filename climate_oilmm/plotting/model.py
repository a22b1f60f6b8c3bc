"""``model.plot``: the modes, what they mean, and how they depend on each other."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import replace
from functools import partial
from itertools import chain
from typing import Any, Unpack

import numpy as np
import xarray as xr
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from scipy.special import ndtr

from climate_oilmm.core.significance import discoveries, find_links
from climate_oilmm.errors import InputError
from climate_oilmm.field import Field, Places
from climate_oilmm.plotting.layers import Layer, lie_apart, region_of
from climate_oilmm.plotting.maps import (
    WETNESS,
    MapStyle,
    colour_scale,
    draw_map,
    draw_maps,
    flat,
    map_columns,
    map_panels,
)
from climate_oilmm.plotting.modes import (
    draw_links,
    draw_parents,
    draw_scree,
    draw_spectrum,
    lag_text,
)
from climate_oilmm.plotting.panels import (
    AxesLike,
    legend_above,
    letter_panels,
    name_of,
    panels,
    set_heading,
    set_title,
    units_of,
    with_units,
)
from climate_oilmm.plotting.selection import (
    is_amount,
    one_variable,
    pick_modes,
    pick_place,
    pick_time,
    pick_variable,
    places_of,
    variable_name,
)
from climate_oilmm.plotting.series import (
    PLUME_LEVELS,
    draw_levels,
    draw_line,
    draw_plume,
    label_time,
)
from climate_oilmm.plotting.trust import draw_trust


class ModelPlots:
    """Figures of a fitted model.

    Every method returns the `matplotlib.figure.Figure`, and takes ``ax=``: one axes a panel, to
    draw on in place of a new figure. ``variable=`` chooses among several; the default is the first.
    Maps also take ``cmap=``, ``limits=``, ``projection=`` and ``contours=``.
    """

    def __init__(
        self,
        model: Any,
        fitted: Any,
        regridded_basis: Callable,
        trust_table: Callable,
        station_residuals: Callable,
    ) -> None:
        """Takes a `Model` and its `Fitted` parts, whose module imports this one."""
        self._model = model
        self._fitted = fitted
        self._regridded_basis = regridded_basis
        self._trust_table = trust_table
        self._station_residuals = station_residuals

    def basis(
        self,
        *,
        modes: int | Iterable[int] | None = None,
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
        modes
            The modes to show, counting from 1. All by default.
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
        chosen = pick_modes(self._model.explained_variance_ratio["mode"], modes)
        titles = [self._mode_title(mode) for mode in chosen]
        names = [layout.names[pick_variable(layout, variable)]]
        if layout.as_tree and variable is None:
            names = list(layout.names)
        fields = [self._basis_layers(name, chosen, grid, stipple) for name in names]
        units = [units_of(one_variable(self._model.basis, layout, name)) for name in names]
        # A pattern is a difference, which is the same in kelvin and in Celsius.
        alike = len({unit.replace("°C", "K") for unit in units}) == 1
        labels = [f"{unit} per s.d.".strip() for unit in units]
        if len(names) == 1 or (grid is not None and alike and lie_apart([f[0][0] for f in fields])):
            # Stations come last, as their coastline is finer than a grid's.
            fields.sort(key=lambda field: field[0][-1].places.kind == "points")
            maps = [list(chain(*layers)) for layers in zip(*fields, strict=True)]
            style = self._coloured(style, names[0])
            figure = draw_maps(maps, titles, label=labels[0], ax=ax, **style)
            if ax is None:
                heading = " and ".join(variable_name(layout, name) for name in names)
                set_heading(figure, f"{heading}: basis")
            return figure
        regions = [region_of(field[0]) for field in fields]
        figure, axes = map_columns(regions, len(chosen), ax, style.pop("projection", None))
        for i, name in enumerate(names):
            own = [name if i else f"{title}\n{name}" for title in titles]
            column = axes[i :: len(names)]
            draw_maps(fields[i], own, label=labels[i], ax=column, **self._coloured(style, name))
        return figure

    def latents(
        self,
        *,
        steps: int = 12,
        history: int | None = None,
        modes: int | Iterable[int] | None = None,
        ax: AxesLike | None = None,
    ) -> Figure:
        """Draw each mode's series, continued by the median and intervals of its forecast.

        Parameters
        ----------
        steps
            The length of the forecast, or 0 for none.
        history
            How many of the last steps to show. All by default.
        modes
            The modes to show, counting from 1. All by default.

        Examples
        --------
        >>> figure = model.plot.latents(steps=6, history=24)
        """
        time = self._fitted.time
        latents = self._model.latents.transpose("mode", time.dim, ...)
        latents = latents.isel({time.members.dim: -1} if time.members else {})
        chosen = pick_modes(latents["mode"], modes)
        if history is not None and history < 1:
            raise InputError(f"history={history} shows nothing. Pass a number of steps, or None.")
        past = time.at(latents[time.dim])
        shown = np.argsort(past.steps)[-(history or len(past)) :]
        if steps:
            draws = self._fitted.latent_draws(steps).transpose("member", ..., "mode")
        figure, axes = panels(
            len(chosen), columns=1, size=(9, 1.1 if len(chosen) > 2 else 1.8), ax=ax
        )
        for mode, panel in zip(chosen, axes, strict=True):
            panel.axhline(0, color="0.7", linewidth=0.6)
            series = latents.sel(mode=mode).values[shown]
            draw_line(panel, past[shown], series, color="0.15", linewidth=0.7, label="Fitted")
            if steps:
                quantiles = np.quantile(draws.sel(mode=mode).values, PLUME_LEVELS, axis=0)
                draw_plume(panel, time.following(steps), quantiles, markers=len(shown) <= 120)
            label_time(panel, time)
            set_title(panel, self._mode_title(mode))
            panel.set_ylabel("s.d.")
            panel.locator_params(axis="y", nbins=4, integer=True)
            panel.spines[["top", "right"]].set_visible(False)
            if ax is None:
                panel.label_outer()
        if steps:
            legend_above(axes[0])
        if ax is None:
            figure.align_ylabels()
        return figure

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
        model = self._model
        layout = self._fitted.layout
        field = Field.like(data, layout, self._fitted.time)
        step = pick_time(field.time, time, default=-1)
        snapshot = layout.wrap(np.asarray(field.values[[step]]), time=field.time[[step]])
        latents = model.transform(snapshot)

        def as_map(result: xr.DataArray | xr.Dataset) -> xr.DataArray:
            return one_variable(result, layout, variable).squeeze(layout.time_dim).compute()

        observed = as_map(snapshot)
        modelled = as_map(model.inverse_transform(latents))
        name = variable_name(layout, variable)
        label = with_units("", observed)
        if anomaly:
            name += " anomaly"
            climatology = as_map(model.inverse_transform(xr.zeros_like(latents)))
            observed = observed - climatology
            modelled = modelled - climatology
        style = self._coloured(style, variable)
        shared = colour_scale(
            observed, modelled, diverging=anomaly, limits=style.pop("limits", None)
        )
        places = places_of(layout, variable)
        figure, axes = map_panels(places, 3, ax=ax, projection=style.pop("projection", None))
        draw = partial(draw_map, label=label, places=places)
        draw(observed, ax=axes[0], title="Data", diverging=anomaly, norm=shared, **style)
        draw(modelled, ax=axes[1], title="Reconstruction", diverging=anomaly, norm=shared, **style)
        error = observed - modelled
        own_colours = self._coloured({}, variable)
        draw(error, ax=axes[2], title="Data minus reconstruction", diverging=True, **own_colours)
        if ax is None:
            set_heading(figure, f"{name}, {field.time.label(step)}")
        return figure

    def dependence(
        self,
        *,
        modes: int | Iterable[int] | None = None,
        every_parent: bool = False,
        ax: AxesLike | None = None,
    ) -> Figure:
        """Draw the links between modes that the data support: leads, and nonlinear terms.

        The most significant come first, on as many axes as `ax` holds.

        Parameters
        ----------
        modes
            The modes whose parents to show, counting from 1. All by default.
        every_parent
            Draw instead GPAR's effect of each parent at the same step, supported or not.

        Examples
        --------
        >>> figure = model.plot.dependence()
        """
        fitted = self._fitted
        chosen = pick_modes(self._model.explained_variance_ratio["mode"], modes)
        if every_parent:
            return draw_parents(fitted, self._model.latents, chosen, ax)
        links = find_links(fitted.unsmoothed, fitted.state.climatology.seen.steps)
        return draw_links([link for link in links if link.child + 1 in chosen], ax)

    def scree(self, *, ax: AxesLike | None = None) -> Figure:
        """Draw each mode's share of the variance with its limits, marked as in `summary`.

        Examples
        --------
        >>> figure = model.plot.scree()
        """
        figure, (panel,) = panels(1, columns=1, size=(4.6, 3), ax=ax)
        draw_scree(panel, self._model.summary())
        return figure

    def spectra(
        self, *, modes: int | Iterable[int] | None = None, ax: AxesLike | None = None
    ) -> Figure:
        """Draw each mode's spectrum against that of red noise, and its 95 % level.

        Examples
        --------
        >>> figure = model.plot.spectra(modes=1)
        """
        chosen = pick_modes(self._model.explained_variance_ratio["mode"], modes)
        series = self._fitted.unsmoothed
        time = self._fitted.state.climatology.seen
        figure, axes = panels(len(chosen), columns=3, size=(3.7, 2.5), ax=ax)
        for mode, panel in zip(chosen, axes, strict=True):
            draw_spectrum(panel, series[:, mode - 1], time)
            set_title(panel, self._mode_title(mode))
        axes[0].legend(frameon=False, fontsize="small", loc="upper left")
        if ax is None:
            letter_panels(axes)
        return figure

    def trend(
        self, *, variable: str | None = None, ax: AxesLike | None = None, **style: Unpack[MapStyle]
    ) -> Figure:
        """Map the trend per decade, with a dot where it is significant.

        Examples
        --------
        >>> figure = stations.oilmm.fit(n_modes=2, trend=True).plot.trend()
        """
        layout = self._fitted.layout
        trend = one_variable(self._model.trend, layout, variable)
        error = one_variable(self._model.trend_std, layout, variable)
        units = units_of(xr.DataArray(attrs=layout.blocks[pick_variable(layout, variable)].attrs))
        return draw_maps(
            [[_layer(trend, _significant(trend, error), places_of(layout, variable))]],
            [f"{variable_name(layout, variable)}: trend"],
            label=f"{units} per decade".strip(),
            ax=ax,
            **self._coloured(style, variable),
        )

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
        layout = self._fitted.layout
        block = pick_variable(layout, variable)
        index, where = pick_place(places_of(layout, variable), place)
        field = Field.like(data, layout, self._fitted.time)
        output = layout.slices[block].start + index
        residuals, levels = self._station_residuals(self._fitted.state, field, output)
        figure, (panel,) = panels(1, columns=1, size=(8, 3.2), ax=ax)
        draw_levels(panel, field.time, residuals, levels)
        set_title(panel, f"{variable_name(layout, variable)}: {where}")
        label = with_units("Less its neighbours", xr.DataArray(attrs=layout.blocks[block].attrs))
        panel.set_ylabel(label, parse_math=False)
        return figure

    def correlation(
        self,
        data: xr.Dataset | xr.DataArray,
        *,
        lag: int = 0,
        modes: int | Iterable[int] | None = None,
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
        modes: int | Iterable[int] | None = None,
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
        fitted = self._fitted
        if not fitted.guides:
            raise InputError("The model has no guidance to trust. Fit it with guidance=.")
        trust = self._trust_table(fitted.guides, fitted.state)
        places = places_of(fitted.layout, variable)
        at = fitted.layout.slices[pick_variable(fitted.layout, variable)]
        weights = trust["by_place"].values[at]
        has_places = any(guide.region is None for guide in fitted.guides)
        mapped = has_places and places.latitude is not None and places.size > 1
        return draw_trust(trust, Layer(places, weights) if mapped else None, ax, **style)

    def _basis_layers(
        self, name: str, chosen: list[int], grid: Any, stipple: bool
    ) -> list[list[Layer]]:
        """For each mode, one variable's pattern and then, if that is regridded, its own places."""
        layout = self._fitted.layout
        basis = one_variable(self._model.basis, layout, name)
        error = one_variable(self._model.basis_std, layout, name) if stipple else None
        own = []
        for mode in chosen:
            pattern = basis.sel(mode=mode)
            dots = None if error is None else _significant(pattern, error.sel(mode=mode))
            own.append(_layer(pattern, dots, places_of(layout, name)))
        if grid is None:
            return [[layer] for layer in own]
        places, moved = self._regridded_basis(self._fitted, name, grid)
        maps = []
        for mode, layer in zip(chosen, own, strict=True):
            values = layer.values if layer.places.kind == "points" else None
            maps.append([Layer(places, moved[mode - 1]), replace(layer, values=values, marks=True)])
        return maps

    def _coloured(self, style: MapStyle, variable: str | None) -> MapStyle:
        wet = is_amount(self._fitted.state, self._fitted.layout, variable)
        return {"cmap": WETNESS, **style} if wet else style

    def _mode_title(self, mode: int) -> str:
        share = float(self._model.explained_variance_ratio.sel(mode=mode))
        return f"Mode {mode}: {100 * share:.1f} % of variance"


def _layer(field: xr.DataArray, dots: xr.DataArray | None, places: Places) -> Layer:
    return Layer(places, flat(field, places), None if dots is None else flat(dots, places))


def _significant(estimate: xr.DataArray, error: xr.DataArray) -> xr.DataArray:
    return estimate.copy(data=discoveries(2 * ndtr(-abs(estimate / error).values)))


def _draw_association(
    found: xr.DataArray,
    label: str,
    modes: int | Iterable[int] | None,
    ax: AxesLike | None,
    style: MapStyle,
) -> Figure:
    if found["lag"].ndim:
        raise InputError("A map shows one lag. Pass one number as lag=.")
    chosen = pick_modes(found["mode"], modes)
    lag = int(found["lag"])
    maps = [found.sel(mode=mode) for mode in chosen]
    titles = [f"Mode {mode} and {found.name}{lag_text(lag)}" for mode in chosen]
    layers = [[_layer(each, each["significant"], Places.of(each))] for each in maps]
    figure = draw_maps(layers, titles, label=label, ax=ax, **style)
    if ax is None:
        set_heading(figure, name_of(found))
    return figure

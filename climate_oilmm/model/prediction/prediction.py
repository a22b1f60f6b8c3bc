"""`Prediction`: a joint distribution over times and places."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any, Literal

import numpy as np
import xarray as xr
from numpy.typing import ArrayLike

from climate_oilmm.core.arrays import Array, Seed
from climate_oilmm.core.checks import whole
from climate_oilmm.errors import InputError
from climate_oilmm.field import Layout, TimeAxis
from climate_oilmm.field.cf import axes
from climate_oilmm.field.time.axis import season_attrs
from climate_oilmm.model.conditioning.sources import Observed
from climate_oilmm.model.prediction.affine import Windows, monthly_means
from climate_oilmm.model.prediction.explanation import explained
from climate_oilmm.model.prediction.given import conditioned
from climate_oilmm.model.prediction.outlook import Outlook, joined
from climate_oilmm.model.prediction.predictive import SELECTION, Predictive
from climate_oilmm.model.prediction.terciles import CATEGORIES, EDGES, Terciles
from climate_oilmm.model.prediction.trend import slope_and_error
from climate_oilmm.model.summary import as_html, as_text

if TYPE_CHECKING:
    from climate_oilmm.plotting import PredictionPlots


class Prediction:
    """The joint distribution over times and places of what would be observed, residual included.

    It comes from `Model.forecast`, `Model.predict` or `Model.fill`. Results are DataArrays, or
    Datasets for a list of variables, or DataTrees for several fields. ``prediction["t"]`` is the
    prediction of one of them, and ``prediction["t_850"]`` that of one level.

    Examples
    --------
    The examples of the methods go on from this one.

    >>> import climate_oilmm as co
    >>> stations = co.catalog.open("colorado").tmax[-72:, :40]
    >>> model = stations[:60].oilmm.fit(n_modes=2)
    >>> outlook = model.forecast(3)
    >>> outlook.mean.dims, outlook.std.shape
    (('time', 'station'), (3, 40))
    """

    def __init__(self, predictive: Predictive, settings: dict[str, Any]) -> None:
        self._predictive = predictive
        self._settings = settings

    def __getitem__(self, name: str) -> Prediction:
        return self._of(self._predictive.only(name))

    __iter__ = None

    @property
    def mean(self) -> Any:
        """The mean at each time and place."""
        return self._wrap(self._mean.copy())

    @property
    def std(self) -> Any:
        """The standard deviation at each time and place."""
        return self._wrap(self._std.copy(), "std", suffix="" if self._layout.as_dataset else "_std")

    @property
    def climatology(self) -> Any:
        """The base period's climatology at each time and place, which anomalies refer to."""
        own = self._predictive
        return self._wrap((own.base_period() if own.maps.reduction else own.normals()).mean())

    def quantile(self, q: ArrayLike) -> Any:
        """The quantiles, along `quantile` unless `q` is one number.

        Examples
        --------
        >>> outlook.quantile([0.05, 0.95]).dims
        ('quantile', 'time', 'station')
        """
        levels = _quantile_levels(q)
        result = self._wrap(self._predictive.quantiles(levels), quantile=levels)
        return result if np.ndim(q) else result.isel(quantile=0)

    def exceedance(self, threshold: float | xr.DataArray | xr.Dataset) -> Any:
        """The probability of a value above a number, a map, or a map for each time.

        Examples
        --------
        >>> round(outlook.exceedance(outlook.quantile(0.9)).mean().item(), 2)
        0.1
        """
        if self._layout.as_tree:
            return self._layout.tree(
                lambda name: self[name].exceedance(self._layout.entry(threshold, name)).to_dataset()
            )
        above = self._predictive.tails(_threshold_edges(self._predictive, threshold), (True,))
        return self._wrap(above[0], "probability")

    def terciles(self, *, reference: xr.DataArray | xr.Dataset | None = None) -> Any:
        """The probabilities of below, near and above normal, along `category`.

        Edges are by place and season, from the model's distribution for the base period. With
        `reference`, data on the model's own places, they are that data's terciles instead.
        Amounts have NaN in a dry season: one in which a third of the years have next to nothing.

        Examples
        --------
        >>> outlook.rolling_mean(3).terciles().category.values.tolist()
        ['below', 'normal', 'above']
        """
        shares = Terciles(self._predictive, reference).probabilities()
        return self._wrap(shares, "probability", category=CATEGORIES)

    def tercile_edges(self, *, reference: xr.DataArray | xr.Dataset | None = None) -> Any:
        """The values that part the categories of `terciles`, along `edge`, in the units of `mean`.

        Examples
        --------
        >>> outlook.tercile_edges().edge.values.tolist()
        ['lower', 'upper']
        """
        return self._wrap(Terciles(self._predictive, reference).edges(), edge=EDGES)

    def verify(self, observed: Any) -> Any:
        """Score each value against what happened.

        Parameters
        ----------
        observed
            Values at the model's own places and steps, which go through the same means,
            regridding and anomaly as the prediction. Or values labelled like `mean`.

        Returns
        -------
        Dataset
            `observed`, `observed_category` (0 below, 1 near and 2 above normal), `error` (the
            mean less the observation), `pit`, `crps` and `rps`. With a list of variables each
            name starts with the variable's, and several fields give a DataTree.

        Examples
        --------
        >>> list(outlook.verify(stations))
        ['observed', 'observed_category', 'error', 'pit', 'crps', 'rps']
        """
        results = {name: outlook.verify(observed) for name, outlook in outlooks(self).items()}
        return xr.DataTree.from_dict(results) if self._layout.as_tree else joined(results)

    def explain(self) -> Any:
        """What a forecast's mean anomaly is owed to, along `part`. The parts add up to it.

        They are "trend", from the base period on; "modes" and "local persistence", from the
        field's own anomalies; and what the anomalies of each other field, predictor and guidance
        add, by name. A fit that left the cycles in has "cycle" too, and `given` adds "scenario".

        Examples
        --------
        >>> outlook.rolling_mean(3).explain().part.values.tolist()
        ['trend', 'modes', 'local persistence']
        """
        if self._layout.as_tree:
            return self._layout.tree(lambda name: self[name].explain().to_dataset())
        if self._predictive.maps.reduction:
            raise InputError("A reduction is no sum of parts. Call explain() before reduce().")
        anomaly = self.anomaly()
        names, parts = explained(anomaly._predictive)
        return anomaly._wrap(parts, part=names)

    def sample(self, n_members: int, *, rng: Seed = 0) -> Any:
        """Joint draws along `member`, coherent in space and time.

        Examples
        --------
        >>> outlook.sample(20).max("time").dims
        ('member', 'station')
        """
        count = whole("n_members", n_members, 1)
        members = self._predictive.sample(count, np.random.default_rng(rng))
        return self._wrap(members, member=np.arange(1, count + 1))

    def anomaly(self, *, percent: bool = False) -> Prediction:
        """The departure from the base period's climatology.

        With `percent`, amounts depart in percent of normal, so that none at all is -100. Later
        means and regriddings are still those of the amounts, in percent of their own normal.

        Examples
        --------
        >>> chance = outlook.anomaly().exceedance(2.0)
        """
        return self._of(self._predictive.anomaly(percent))

    def spatial_mean(self, mask: Any = None) -> Prediction:
        """The area-weighted mean over the places where `mask` is true, or weighted by it too.

        `mask` may also be "land", "sea", a country's name or ISO code, polygons in degrees (from
        shapely or geopandas, or a GeoJSON or shape file), or a list of those.

        Examples
        --------
        >>> outlook.spatial_mean(stations.elevation > 2000).std.dims
        ('time',)
        """
        return self._of(self._predictive.spatial_mean(mask))

    def rolling_mean(self, steps: int) -> Prediction:
        """Means over each whole run of this many steps, stamped with the run's last step.

        Examples
        --------
        >>> outlook.rolling_mean(2).mean.time.dt.month.values
        array([2, 3])
        """
        return self._of(self._predictive.rolling_mean(steps))

    def resample(self, steps: int | str) -> Prediction:
        """Means over whole runs of steps, end to end, each stamped with its last step.

        `steps` is a number, counted from the first time, or a frequency such as "W", "MS" or
        "QS-DEC". A run or period that the times do not fill is left out.

        Examples
        --------
        >>> model.forecast(7).resample(3).mean.time.dt.month.values
        array([3, 6])
        """
        return self._of(self._predictive.resample(steps))

    def sel(
        self,
        indexers: Mapping[str, Any] | None = None,
        *,
        method: str | None = None,
        tolerance: Any = None,
        **labels: Any,
    ) -> Prediction:
        """Some times, places or levels, chosen by label as in xarray. Time stays a dimension.

        Examples
        --------
        >>> outlook.sel(time=slice("1997-02", None), station=stations.station[0]).std.shape
        (2,)
        """
        chosen = {**(indexers or {}), **labels}
        return self._of(self._predictive.sel(chosen, method=method, tolerance=tolerance))

    def reduce(
        self, function: Callable[..., Any], *, steps: int | None = None, units: str | None = None
    ) -> Prediction:
        """The distribution of any function over time, such as a count, an extreme or a total.

        It comes from joint samples, which are the same every time. Only `spatial_mean` and
        `sel` can follow it.

        Parameters
        ----------
        function
            Called as ``function(values, axis=axis)`` on a numpy array with time along that axis,
            as by xarray's ``reduce``.
        steps
            Reduce each whole run of this many steps. By default, all times at once. Either way, a
            result is stamped with its last time.
        units
            Those of the result, which otherwise has none.

        Examples
        --------
        >>> cold_months = outlook.reduce(lambda t, axis: (t < 5).sum(axis))
        >>> cold_months.exceedance(1).sizes["time"]
        1
        >>> highest = outlook.reduce(np.max, steps=2, units="degC")
        """
        return self._of(self._predictive.reduce(function, steps, units))

    def normals(self, period: tuple[Any, Any] | slice | None = None) -> Any:
        """The mean of each calendar month over a period, as `<name>` and `<name>_std`.

        Of filled data these are the period's normals, with the uncertainty that the gaps leave.

        Examples
        --------
        >>> import climate_oilmm as co
        >>> stations = co.catalog.open("colorado").tmax[-60:, :40]
        >>> stations.oilmm.fill(n_modes=2).normals(("1994", "1997")).tmax_std.dims
        ('month', 'station')
        """
        if self._layout.as_tree:
            return self._layout.tree(lambda name: self[name].normals(period))
        matrix, months = monthly_means(self._predictive.time, period)
        means = replace(self._predictive, maps=self._predictive.maps.in_time(matrix))
        mean, std = means.moments()
        wrap = partial(self._layout.wrap, leading={"month": months.astype(np.int32)})
        return self._timeless(
            wrap(mean, quantity=self._predictive.quantity("value")),
            wrap(std, quantity=self._predictive.quantity("std"), suffix="_std"),
            f"monthly normals of {period or 'all times'}",
        )

    def trend(self) -> Any:
        """The least-squares slope per decade over these times, as `<name>` and `<name>_std`.

        The annual and daily cycles are fitted along with it. The standard error counts what the
        gaps and breaks leave unknown, and the slope that persistent weather gives by chance.

        Examples
        --------
        >>> import climate_oilmm as co
        >>> stations = co.catalog.open("colorado").tmax[-240:, :20]
        >>> warming = stations.oilmm.fill(n_modes=2).spatial_mean().trend()
        >>> list(warming), warming.tmax.dims
        (['tmax', 'tmax_std'], ())
        """
        if self._layout.as_tree:
            return self._layout.tree(lambda name: self[name].trend())
        slope, error = slope_and_error(self._predictive)
        time = self._predictive.time
        return self._timeless(
            self._layout.wrap(slope, quantity="trend"),
            self._layout.wrap(error, quantity="trend_std", suffix="_std"),
            f"trend from {time.extent}",
        )

    def regrid(
        self,
        target: xr.Dataset | xr.DataArray | float,
        *,
        region: Any = None,
        method: Literal["bilinear", "conservative", "kriging"] | None = None,
        climatology: xr.DataArray | xr.Dataset | None = None,
        terrain: bool | xr.DataArray | xr.Dataset | None = None,
        mask_sea: bool | None = None,
    ) -> Prediction:
        """The distribution on other places, with the interpolation error in its spread.

        Parameters
        ----------
        target
            Any xarray object with latitude and longitude or a grid mapping, or degrees.
        region
            A country, polygons or another mask of `spatial_mean`. Only its places get a value. A
            resolution gives a grid that covers it, up to 1200 km beyond the stations.
        method
            By default kriging from stations, conservative to a coarser regular grid, else bilinear.
        climatology
            The target's own climatology for the base period. Regridded anomalies are added to it.
        terrain
            Heights for the places, at either end, that lack one: True for the bundled ETOPO5, your
            own on a grid of latitudes and longitudes, or False for none. By default the bundled one
            from stations on land, and from a grid whose climate follows it to finer places. The
            result's history says which was used.
        mask_sea
            Whether to leave NaN at the sites that are at sea, and the cells that hold no land.
            By default, only on a grid made from stations on land.

        Examples
        --------
        >>> import climate_oilmm as co
        >>> stations = co.catalog.open("colorado").tmax[-60:, :40]
        >>> outlook = stations.oilmm.fit(n_modes=2).forecast(3).regrid(0.5)
        >>> outlook.to_dataset().attrs["history"].split(", ")[-1]
        'regridded (terrain: ETOPO5)'
        """
        # The geographic libraries are slow to import.
        from climate_oilmm.model.prediction.regrid import regridded

        moved = regridded(
            self._predictive,
            target,
            region=region,
            method=method,
            climatology=climatology,
            terrain=terrain,
            mask_sea=mask_sea,
        )
        return self._of(moved)

    def given(
        self,
        view: Prediction,
        values: float | xr.DataArray | xr.Dataset,
        *,
        error: float | xr.DataArray | xr.Dataset = 0.0,
    ) -> Prediction:
        """The distribution given values of a view of this prediction: a scenario.

        Parameters
        ----------
        view
            This prediction, or any anomaly, mean, field or regridding of the same one.
        values
            Labelled like ``view.mean``, or a number for all of it. NaN, and the times and places
            that are left out, constrain nothing.
        error
            The standard deviation of the values' own errors, which are independent.

        Examples
        --------
        >>> import climate_oilmm as co
        >>> stations = co.catalog.open("colorado").tmax[-60:, :40]
        >>> outlook = stations.oilmm.fit(n_modes=2).forecast(3).anomaly()
        >>> season = outlook.spatial_mean().rolling_mean(3)
        >>> warm = outlook.given(season, 1.5)
        >>> round(warm.spatial_mean().rolling_mean(3).mean.item(), 3)
        1.5
        """
        if not isinstance(view, Prediction):
            raise InputError(
                f"view must be a Prediction, such as outlook.spatial_mean(box), not a "
                f"{type(view).__name__}. Its values come second: outlook.given(view, values)."
            )
        if view._layout.as_tree:
            raise InputError(f"Give a view of one field, as in view[{view._layout.names[0]!r}].")
        seen = view._predictive
        result, count = conditioned(self._predictive, seen, seen.time, values, error)
        what = "; ".join(seen.history[1:]) or "itself"
        noun = "value" if count == 1 else "values"
        return self._of(result.then(f"given {count} {noun} of ({what})"))

    def to_dataset(self) -> Any:
        """`<name>` and `<name>_std`, and `<name>_filled` for filled data, as CF output.

        Several fields give a DataTree, with such a dataset for each.

        Examples
        --------
        >>> list(outlook.to_dataset())
        ['tmax', 'tmax_std']
        """
        if self._layout.as_tree:
            return self._layout.tree(lambda name: self[name].to_dataset())
        if "_std" not in vars(self):
            self._mean, self._std = self._predictive.moments()
        parts = [self.mean, self._wrap(self._std.copy(), "std", suffix="_std")]
        source = self._predictive.source
        unchanged = all(action.startswith(SELECTION) for action in self._predictive.history[1:])
        if source.data is not None and unchanged:
            seen = replace(
                self._predictive, source=Observed(source.state, source.time, source.data)
            ).mean()
            filled = np.isnan(seen) & self._predictive.maps.valid
            parts.append(self._wrap(filled.astype(np.int8), "flag", suffix="_filled"))
        ds = xr.merge(parts, compat="override", join="exact", combine_attrs="override")
        history = ", ".join(self._predictive.history)
        return self._layout.finish(
            ds.drop_attrs(deep=False), self._periods, history=history, settings=self._settings
        )

    @property
    def plot(self) -> PredictionPlots:
        """Maps, series and tercile outlooks."""
        from climate_oilmm.plotting import PredictionPlots

        if self._layout.as_tree:
            raise InputError(f"Plot one field, as in prediction[{self._layout.names[0]!r}].plot.")
        return PredictionPlots(self, self._predictive)

    def __repr__(self) -> str:
        return as_text("Prediction", self._facts())

    def _repr_html_(self) -> str:
        return as_html("Prediction", self._facts())

    @property
    def _layout(self) -> Layout:
        return self._predictive.layout

    @cached_property
    def _mean(self) -> Any:
        return self._predictive.mean()

    @cached_property
    def _std(self) -> Any:
        return self._predictive.std()

    @cached_property
    def _periods(self) -> TimeAxis:
        """The times, and for means over several steps, bounds that hold them all."""
        time = self._predictive.time
        if self._predictive.maps.spans.nnz <= len(time):
            return time
        windows = Windows.ending(time, self._predictive.firsts)
        return replace(windows, attrs=time.attrs | season_attrs(windows))

    def _facts(self) -> dict[str, str]:
        layout = self._layout
        time = self._predictive.time
        return {
            "variable": ", ".join(layout.names),
            "is": ", ".join(self._predictive.history),
            "times": f"{len(time)}, {time.extent}",
            "places": layout.extent(),
        }

    def _of(self, predictive: Predictive) -> Prediction:
        return Prediction(predictive, self._settings)

    def _timeless(self, value: Any, std: Any, action: str) -> xr.Dataset:
        ds = xr.merge([value, std], compat="override", join="exact").drop_attrs(deep=False)
        history = ", ".join([*self._predictive.history, action])
        return self._layout.finish(ds, None, history=history, settings=self._settings)

    def _wrap(self, values: Any, quantity: str = "value", suffix: str = "", **leading: Any) -> Any:
        quantity = self._predictive.quantity(quantity)
        return self._layout.wrap(
            values, time=self._periods, leading=leading, quantity=quantity, suffix=suffix
        )


def outlooks(prediction: Prediction) -> dict[str, Outlook]:
    """What it takes to verify each variable."""
    each = {name: prediction[name] for name in prediction._layout.variables}
    return {name: Outlook.of(one._predictive, one._periods) for name, one in each.items()}


def in_celsius(prediction: Prediction) -> Prediction:
    """With its temperatures in degrees Celsius."""
    return prediction._of(prediction._predictive.in_celsius())


def _quantile_levels(q: ArrayLike) -> Array:
    levels = np.atleast_1d(np.asarray(q))
    listed = levels.dtype.kind == "f" and levels.ndim == 1 and levels.size
    if not (listed and np.all((levels > 0) & (levels < 1))):
        raise InputError(f"Quantiles lie strictly between 0 and 1, as in [0.05, 0.95]; got {q!r}.")
    return levels


def _threshold_edges(predictive: Predictive, threshold: Any) -> Array:
    """A user's threshold as (1, time or 1, output)."""
    time = predictive.time
    dim = predictive.layout.time_dim
    dated = dim in getattr(threshold, "dims", ())
    if dated:
        ds = threshold.coords.to_dataset() if isinstance(threshold, xr.DataArray) else threshold
        found = time.place(*axes.time_coordinate(ds, dim)).steps == time.steps[:, None]
        if not found.any(axis=1).all():
            lacking = time.label(int(found.any(axis=1).argmin()))
            raise InputError(f"threshold has no value for {lacking}. Give one for every time.")
        threshold = threshold.isel({dim: found.argmax(axis=1)})
    edges = predictive.layout.flatten(threshold, quantity=predictive.quantity("value"))
    if edges.ndim > 1 + dated:
        raise InputError(
            "threshold has a dimension that is neither time nor space. Select one value."
        )
    return edges.reshape(1, -1, edges.shape[-1])

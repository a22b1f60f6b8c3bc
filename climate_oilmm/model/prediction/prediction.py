"""`Prediction`: a joint distribution over times and places."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, Literal

import numpy as np
import xarray as xr
from numpy.typing import ArrayLike
from scipy import sparse

from climate_oilmm.core.arrays import Seed
from climate_oilmm.core.checks import whole
from climate_oilmm.errors import InputError, warn
from climate_oilmm.field import Layout, TimeAxis
from climate_oilmm.field.cf import axes
from climate_oilmm.field.time.names import season_attrs
from climate_oilmm.model.prediction.affine import Maps, Windows, rolling
from climate_oilmm.model.prediction.conditioning import conditioned
from climate_oilmm.model.prediction.ensemble import Reduction
from climate_oilmm.model.prediction.evaluation import Distribution
from climate_oilmm.model.prediction.normals import monthly_means
from climate_oilmm.model.prediction.sources import Normal, Normals, Observed
from climate_oilmm.model.prediction.terciles import empirical_edges, model_edges
from climate_oilmm.model.summary import as_html, as_text

if TYPE_CHECKING:
    from climate_oilmm.plotting import PredictionPlots

CATEGORIES = ["below", "normal", "above"]


class Prediction:
    """What would be observed, residual included: draws of the modes, an affine map, and noise.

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

    def __init__(
        self,
        distribution: Distribution,
        time: TimeAxis,
        history: tuple[str, ...],
        settings: dict[str, Any],
    ) -> None:
        self._distribution = distribution
        self._time = time
        self._history = history
        self._settings = settings

    def __getitem__(self, name: str) -> Prediction:
        return Prediction(self._distribution.only(name), self._time, self._history, self._settings)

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
        source = self._distribution.source
        kind = Normal if self._maps.reduction else Normals
        return self._wrap(
            replace(self._distribution, source=kind(source.state, source.time)).mean()
        )

    def quantile(self, q: ArrayLike) -> Any:
        """Quantiles of the mixture, along `quantile` unless `q` is one number.

        Examples
        --------
        >>> outlook.quantile([0.05, 0.95]).dims
        ('quantile', 'time', 'station')
        """
        levels = np.atleast_1d(np.asarray(q))
        listed = levels.dtype.kind == "f" and levels.ndim == 1 and levels.size
        if not (listed and np.all((levels > 0) & (levels < 1))):
            raise InputError(
                f"Quantiles lie strictly between 0 and 1, as in [0.05, 0.95]; got {q!r}."
            )
        result = self._wrap(self._distribution.quantiles(levels), quantile=levels)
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
        kind = "anomaly" if self._distribution.maps.as_anomaly else "value"
        dim = self._layout.time_dim
        if isinstance(threshold, xr.DataArray | xr.Dataset) and dim in threshold.dims:
            dated = (
                threshold
                if isinstance(threshold, xr.Dataset)
                else threshold.to_dataset(name="threshold")
            )
            steps = self._time.place(*axes.time_coordinate(dated, dim)).steps
            found = steps == self._time.steps[:, None]
            if not found.any(axis=1).all():
                lacking = self._time.label(int(found.any(axis=1).argmin()))
                raise InputError(f"threshold has no value for {lacking}. Give one for every time.")
            threshold = threshold.isel({dim: found.argmax(axis=1)})
        edges = self._layout.flatten(threshold, quantity=kind)
        if edges.ndim > 1 + (dim in getattr(threshold, "dims", ())):
            raise InputError(
                "threshold has a dimension that is neither time nor space. Select one value."
            )
        above = self._distribution.tails(edges.reshape(1, -1, edges.shape[-1]), (True,))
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
        anomaly = self._distribution
        if self._maps.reduction is None:
            anomaly = replace(anomaly, maps=replace(self.anomaly()._maps, percent=False))
        edges = model_edges(anomaly) if reference is None else empirical_edges(anomaly, reference)
        below, above = anomaly.tails(edges, (False, True))
        shares = np.stack([below, (1 - below - above).clip(0), above])
        return self._wrap(shares, "probability", category=CATEGORIES)

    def sample(self, n_members: int, *, rng: Seed = 0) -> Any:
        """Joint draws along `member`, coherent in space and time.

        Examples
        --------
        >>> outlook.sample(20).max("time").dims
        ('member', 'station')
        """
        count = whole("n_members", n_members, 1)
        self._warn_unless_joint("members jump from step to step")
        members = self._distribution.sample(count, np.random.default_rng(rng))
        return self._wrap(members, member=np.arange(1, count + 1))

    def anomaly(self, *, percent: bool = False) -> Prediction:
        """The departure from the base period's climatology.

        With `percent`, amounts depart in percent of normal, so that none at all is -100. Later
        means and regriddings are still those of the amounts, in percent of their own normal.

        Examples
        --------
        >>> chance = outlook.anomaly().exceedance(2.0)
        """
        self._maps.refuse_if_reduced()
        maps = replace(self._maps.without_climate(), as_anomaly=True)
        layout = self._layout
        if percent:
            if not self._distribution.amounts.all():
                raise InputError(
                    "percent=True is for amounts. Fit with distribution='gamma', and among several "
                    "variables choose one: prediction[name]."
                )
            maps = replace(maps, percent=True)
            layout = _with_attrs(layout, lambda block: block.attrs | {"units": "%"})
        action = "anomaly" + " in percent of normal" * percent
        return self._then(action, replace(self._distribution, maps=maps, layout=layout))

    def spatial_mean(self, mask: Any = None) -> Prediction:
        """The area-weighted mean over the places where `mask` is true, or weighted by it too.

        `mask` may also be "land", "sea", a country's name or ISO code, polygons in degrees (from
        shapely or geopandas, or a GeoJSON or shape file), or a list of those.

        Examples
        --------
        >>> outlook.spatial_mean(stations.elevation > 2000).std.dims
        ('time',)
        """
        layout = self._layout
        maps = self._distribution.maps
        weights = layout.weights("area") * maps.valid
        if mask is not None:
            from climate_oilmm.regridding.regions import region_weights

            weights = weights * region_weights(layout, mask)
        rows = [weights[at] for at in layout.slices]
        if not all(row.any() for row in rows):
            raise InputError(
                "mask selects no place that has data. Check its longitudes' convention."
            )
        mean = sparse.block_diag(
            [sparse.csr_array(row[None] / row.sum()) for row in rows], format="csr"
        )
        maps = maps.in_space(mean, mean, np.ones(len(rows), bool))
        layout = _with_method(layout.without_space(), "area: mean")
        return self._then("spatial mean", replace(self._distribution, maps=maps, layout=layout))

    def rolling_mean(self, steps: int) -> Prediction:
        """Means over each whole run of this many steps, stamped with the run's last step.

        Examples
        --------
        >>> outlook.rolling_mean(2).mean.time.dt.month.values
        array([2, 3])
        """
        matrix, rows = self._runs(steps)
        maps = self._maps.in_time(matrix)
        action = f"mean of the {steps} steps up to each time"
        layout = _with_method(self._layout, f"{self._layout.time_dim}: mean")
        averaged = replace(self._distribution, maps=maps, layout=layout)
        return self._then(action, averaged, self._time[rows[:, -1]])

    def reduce(
        self, function: Callable[..., Any], *, steps: int | None = None, units: str | None = None
    ) -> Prediction:
        """The distribution of any function over time, such as a count, an extreme or a total.

        It comes from joint samples, which are the same every time. Regrid and average first.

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
        self._maps.refuse_if_reduced()
        rows = np.argsort(self._time.steps)[None] if steps is None else self._runs(steps)[1]
        if steps is None:
            self._warn_unless_joint("the spread of a result over time is too small")
        maps = replace(self._maps, reduction=Reduction(function, rows))
        name = str(getattr(function, "__name__", "<")).replace("_", " ")
        what = f"{'reduction' if '<' in name else name} over {rows.shape[1]} steps"

        def attrs(block: Any) -> dict:
            long_name = f"{block.attrs.get('long_name', block.name)}: {what}"
            return {"long_name": long_name} | ({"units": units} if units else {})

        reduced = replace(self._distribution, maps=maps, layout=_with_attrs(self._layout, attrs))
        return self._then(what, reduced, self._time[rows[:, -1]])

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
        matrix, months = monthly_means(self._time, period)
        means = replace(self._distribution, maps=self._distribution.maps.in_time(matrix))
        kind = "anomaly_" * means.maps.as_anomaly
        leading = {"month": months.astype(np.int32)}
        parts = [
            self._layout.wrap(means.mean(), leading=leading, quantity=kind[:-1] or "value"),
            self._layout.wrap(means.std(), leading=leading, quantity=f"{kind}std", suffix="_std"),
        ]
        ds = xr.merge(parts, compat="override", join="exact").drop_attrs(deep=False)
        history = ", ".join([*self._history, f"monthly normals of {period or 'all times'}"])
        return self._layout.finish(ds, None, history=history, settings=self._settings)

    def regrid(
        self,
        target: xr.Dataset | xr.DataArray | float,
        *,
        method: Literal["bilinear", "conservative", "kriging"] | None = None,
        climatology: xr.DataArray | xr.Dataset | None = None,
        terrain: bool | xr.DataArray | xr.Dataset | None = None,
        mask_sea: bool = False,
    ) -> Prediction:
        """The distribution on other places, with the interpolation error in its spread.

        Parameters
        ----------
        target
            Any xarray object with latitude and longitude or a grid mapping, or degrees.
        method
            By default kriging from stations, conservative to a coarser regular grid, else bilinear.
        climatology
            The target's own climatology for the base period. Regridded anomalies are added to it.
        terrain
            Heights for the places, at either end, that lack one: True for the bundled ETOPO5, your
            own on a grid of latitudes and longitudes, or False for none. By default the bundled one
            from stations on land, and none from a grid. The result's history says which was used.
        mask_sea
            Whether to leave NaN at the sites that are at sea, and the cells that hold no land.

        Examples
        --------
        >>> import climate_oilmm as co
        >>> stations = co.catalog.open("colorado").tmax[-60:, :40]
        >>> outlook = stations.oilmm.fit(n_modes=2).forecast(3).regrid(0.5)
        >>> outlook.to_dataset().attrs["history"].split(", ")[-1]
        'regridded (terrain: ETOPO5)'
        """
        from climate_oilmm.model.prediction.regrid import regridded

        moved, action = regridded(
            self._distribution, target,
            method=method, climatology=climatology, terrain=terrain, mask_sea=mask_sea,
        )  # fmt: skip
        return self._then(action, moved)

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
        result, count = conditioned(
            self._distribution, view._distribution, view._time, values, error
        )
        what = "; ".join(view._history[1:]) or "itself"
        return self._then(f"given {count} value{'s' * (count != 1)} of ({what})", result)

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
            self._mean, self._std = self._distribution.moments()
        parts = [self.mean, self._wrap(self._std.copy(), "std", suffix="_std")]
        source = self._distribution.source
        if source.data is not None and len(self._history) == 1:
            seen = replace(
                self._distribution, source=Observed(source.state, source.time, source.data)
            ).mean()
            filled = np.isnan(seen) & self._distribution.maps.valid
            parts.append(self._wrap(filled.astype(np.int8), "flag", suffix="_filled"))
        return self._finish(
            xr.merge(parts, compat="override", join="exact", combine_attrs="override").drop_attrs(
                deep=False
            )
        )

    @property
    def plot(self) -> PredictionPlots:
        """Maps, series and tercile outlooks."""
        from climate_oilmm.plotting import PredictionPlots

        if self._layout.as_tree:
            raise InputError(f"Plot one field, as in prediction[{self._layout.names[0]!r}].plot.")
        return PredictionPlots(self, self._distribution, self._time)

    def __repr__(self) -> str:
        return as_text("Prediction", self._facts())

    def _repr_html_(self) -> str:
        return as_html("Prediction", self._facts())

    @property
    def _layout(self) -> Layout:
        return self._distribution.layout

    @property
    def _maps(self) -> Maps:
        return self._distribution.maps

    def _runs(self, steps: int) -> tuple[sparse.csr_array, np.ndarray]:
        """The means over each whole run of this many steps, and the rows of each in order."""
        order = np.argsort(self._time.steps)
        matrix, rows = rolling(self._time.steps[order], whole("steps", steps, 1))
        if not len(rows):
            raise InputError(
                f"There are no {steps} consecutive steps to average. Predict more, or use fewer."
            )
        if steps > 1:
            self._warn_unless_joint("the spread of a mean over time is too small")
        return matrix[:, np.argsort(order)], order[rows]

    @cached_property
    def _mean(self) -> Any:
        return self._distribution.mean()

    @cached_property
    def _std(self) -> Any:
        return self._distribution.std()

    def _warn_unless_joint(self, harm: str) -> None:
        if not self._distribution.source.joint and len(self._time) > 1:
            warn(
                f"The latent model has no 'sample' method, so its modes have no correlation in "
                f"time, and {harm}. Give it one (see climate_oilmm.Latent), or use GPAR."
            )

    @cached_property
    def _periods(self) -> TimeAxis:
        """The times, and for means over several steps, bounds that hold them all."""
        time = self._time
        rows = self._maps.spans
        if rows.nnz <= len(time):
            return time
        firsts = np.minimum.reduceat(rows.indices, rows.indptr[:-1])
        windows = Windows.ending(time, self._distribution.source.time.steps[firsts])
        return replace(windows, attrs=time.attrs | season_attrs(windows))

    def _finish(self, ds: xr.Dataset) -> xr.Dataset:
        return self._layout.finish(
            ds, self._periods, history=", ".join(self._history), settings=self._settings
        )

    def _facts(self) -> dict[str, str]:
        layout = self._layout
        time = self._time
        return {
            "variable": ", ".join(layout.names),
            "is": ", ".join(self._history),
            "times": f"{len(time)}, {time.label(0)} to {time.label(-1)}",
            "places": layout.extent(),
        }

    def _then(
        self, action: str, distribution: Distribution, time: TimeAxis | None = None
    ) -> Prediction:
        return Prediction(
            distribution, time or self._time, (*self._history, action), self._settings
        )

    def _wrap(self, values: Any, quantity: str = "value", suffix: str = "", **leading: Any) -> Any:
        if self._distribution.maps.as_anomaly:
            quantity = {"value": "anomaly", "std": "anomaly_std"}.get(quantity, quantity)
        return self._layout.wrap(
            values, time=self._periods, leading=leading, quantity=quantity, suffix=suffix
        )


def layout_of(prediction: Prediction) -> Layout:
    return prediction._layout


def distribution_of(prediction: Prediction) -> Distribution:
    return prediction._distribution


def history_of(prediction: Prediction) -> tuple[str, ...]:
    return prediction._history


def _with_method(layout: Layout, method: str) -> Layout:
    """Record an average in the variables' CF `cell_methods`."""

    def noted(attrs: dict) -> dict:
        methods = str(attrs.get("cell_methods", "")).removesuffix(method).strip()
        return attrs | {"cell_methods": f"{methods} {method}".strip()}

    return _with_attrs(layout, lambda block: noted(block.attrs))


def _with_attrs(layout: Layout, attrs: Callable[[Any], dict]) -> Layout:
    return replace(layout, blocks=tuple(replace(b, attrs=attrs(b)) for b in layout.blocks))

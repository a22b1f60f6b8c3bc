"""`Model`: a fitted model, which never changes."""

from __future__ import annotations

import copy
from collections.abc import Iterable
from dataclasses import replace
from functools import partial
from os import PathLike
from typing import TYPE_CHECKING, Any, Literal

import numpy as np
import pandas as pd
import xarray as xr

from climate_oilmm.core.arrays import Array, Seed
from climate_oilmm.core.checks import whole
from climate_oilmm.core.latents.adapter import refuse_density
from climate_oilmm.core.threads import one_blas_thread
from climate_oilmm.errors import InputError
from climate_oilmm.field import Data, TimeAxis
from climate_oilmm.field.cf import axes
from climate_oilmm.model import inference, storage
from climate_oilmm.model.analysis.modes import Sampling, rotated
from climate_oilmm.model.analysis.oscillations import oscillations_of
from climate_oilmm.model.analysis.regression import associate, trend_error, trend_of
from climate_oilmm.model.breaks.table import break_table, homogenised, station_residuals
from climate_oilmm.model.conditioning.sources import Source
from climate_oilmm.model.fitted import Fitted, by_member
from climate_oilmm.model.marginals.scores import scored
from climate_oilmm.model.prediction.prediction import Prediction
from climate_oilmm.model.prediction.predictive import Predictive
from climate_oilmm.model.quality.checks import check_values, warn_of_new_places
from climate_oilmm.model.quality.score import find_outliers
from climate_oilmm.model.summary import summarise
from climate_oilmm.model.unobserved import extended_to

if TYPE_CHECKING:
    from climate_oilmm.plotting import ModelPlots

MAX_FORECAST_STEPS = 20_000


class Model:
    """A fitted model, from ``data.oilmm.fit()``, `fit` or `load`.

    Results on places are DataArrays, Datasets for a list of variables, or DataTrees for several
    fields. Other data for such a model are a dict or DataTree too, of any of its fields.

    Examples
    --------
    The examples of the methods go on from this one.

    >>> import climate_oilmm as co
    >>> stations = co.catalog.open("colorado").tmax[-72:, :40]
    >>> model = stations[:60].oilmm.fit(n_modes=2)
    >>> model.basis.dims, model.latents.dims
    (('mode', 'station'), ('time', 'mode'))
    """

    def __init__(self, fitted: Fitted) -> None:
        self._fitted = fitted
        self._state = fitted.state

    @property
    def basis(self) -> Any:
        """``(mode, *space)``, in the data's units per standard deviation of the mode."""
        state = self._state
        values = self._fitted.report.basis(state.factors.patterns[: state.factors.n_modes])
        values *= np.where(state.outputs.kept, state.slopes, np.nan)
        return self._state.layout.wrap(
            values, leading={"mode": self._fitted.mode_numbers}, quantity="basis"
        )

    @property
    def latents(self) -> xr.DataArray:
        """``(time, mode)``, in standard deviations. ``basis * latents`` sums to their anomaly."""
        fitted = self._fitted
        return by_member(fitted, lambda at: fitted.labelled(fitted.modes[at], fitted.time[at]))

    @property
    def weights(self) -> Any:
        """The weights under which the basis is orthogonal. For one variable they sum to one."""
        outputs = self._state.outputs
        return self._state.layout.wrap(
            np.where(outputs.kept, outputs.weights, np.nan), quantity="weight"
        )

    @property
    def explained_variance_ratio(self) -> xr.DataArray:
        """Each mode's share of the anomalies' weighted variance, in chain order."""
        attrs = {"long_name": "share of the anomalies' variance", "units": "1"}
        return xr.DataArray(
            self._fitted.report.explained.copy(),
            {"mode": self._fitted.mode_numbers},
            "mode",
            "explained_variance_ratio",
            attrs,
        )

    @property
    def log_likelihood(self) -> float:
        """Of the anomalies that were fitted. `summary` says whether it is exact."""
        if self._fitted.report.log_likelihood is None:
            refuse_density(self._fitted.process.latent)
        return self._fitted.report.log_likelihood

    def log_density(self, later: Data, *, predictors: Any = None) -> xr.DataArray:
        """The log density of each held-out step, given the record and the steps before it.

        It is that of all the step's values together, in the data's units, so models of the same
        places can be compared by their differences. Higher is better. Nothing is fitted again.

        Parameters
        ----------
        later
            Steps after the record, with any gaps. A step without values scores zero.
        predictors
            Their later values, for a model that has any.

        Returns
        -------
        xarray.DataArray
            Along time, in nats. A value at a floor, such as a dry day, counts by its probability.

        Examples
        --------
        >>> other = stations[:60].oilmm.fit(n_modes=2, learn_basis="free")
        >>> gain = other.log_density(stations[60:]) - model.log_density(stations[60:])
        >>> gain.sizes["time"]
        12
        """
        field = inference.read(self._fitted, later)
        values = inference.log_density(self._fitted, field, predictors=predictors)
        time = field.time[field.order]
        attrs = {"long_name": "log density given the earlier steps, in nats", "units": "1"}
        coords = {time.dim: time.coordinate()}
        return xr.DataArray(values[field.order], coords, time.dim, "log_density", attrs)

    def summary(self) -> pd.DataFrame:
        """A table by mode. Time scales are in steps, and `attrs` describes the whole fit.

        Examples
        --------
        >>> model.summary()["above_noise"].tolist()
        [True, True]
        """
        return summarise(self._fitted)

    @one_blas_thread()
    def rotate(self, method: Literal["principal", "varimax"]) -> Model:
        """A model with the same predictions, whose modes are turned and sorted by variance.

        Parameters
        ----------
        method
            "principal" gives orthogonal patterns, as EOFs are. "varimax" turns those to be as
            local as they can, with Kaiser's normalisation. Either way the series are uncorrelated.

        Examples
        --------
        >>> model.rotate("varimax").forecast(1).mean.equals(model.forecast(1).mean)
        True
        """
        return Model(rotated(self._fitted, method))

    @property
    def basis_std(self) -> Any:
        """The standard error of `basis`, allowing for persistence, gaps and modes that mix."""
        leading = {"mode": self._fitted.mode_numbers}
        values = Sampling(self._fitted).basis_std() * self._state.slopes
        return self._state.layout.wrap(values, leading=leading, quantity="basis_std")

    @property
    def trend(self) -> Any:
        """The least-squares trend at each place, per decade. Forecasts use a shrunken one."""
        return trend_of(self._state)

    @property
    def trend_std(self) -> Any:
        """The standard error of `trend`, allowing for persistence, gaps and breaks."""
        return trend_error(self._state)

    @property
    def latent(self) -> Any:
        """A copy of the fitted `GPAR`, or of the latent model that was passed to `fit`."""
        return copy.deepcopy(self._fitted.process.latent)

    @one_blas_thread()
    def correlation(
        self, data: Any, variable: str | None = None, *, lag: int | Iterable[int] = 0
    ) -> xr.DataArray:
        """Each mode's correlation with a field or a series, at the times that they share.

        Parameters
        ----------
        data, variable
            A grid, stations or one series, on any places and with any gaps. Its cycles are taken
            off, and its trend too if the model has one.
        lag
            The data come this many steps after the mode. A list gives a `lag` dimension.

        Returns
        -------
        xarray.DataArray
            ``(mode, *space)``, with the coordinates `p_value`, which allows for persistence, and
            `significant`, at a false discovery rate of 5 % over each mode's places and lags.

        Examples
        --------
        >>> found = model.correlation(co.catalog.open("colorado").tmin[-72:, :40])
        >>> found.dims, bool(found.sel(mode=1).significant.any())
        (('mode', 'station'), True)
        """
        return associate(self._fitted, data, variable, lag, "correlation")

    @one_blas_thread()
    def regression(
        self, data: Any, variable: str | None = None, *, lag: int | Iterable[int] = 0
    ) -> xr.DataArray:
        """As `correlation`, in the data's units per s.d. of the mode, with a `standard_error`.

        Examples
        --------
        >>> model.regression(stations, lag=[0, 1]).dims
        ('mode', 'lag', 'station')
        """
        return associate(self._fitted, data, variable, lag, "regression")

    @one_blas_thread()
    def oscillations(self) -> Any:
        """The damped oscillations of the latent model's linear dynamics, averaged over the seasons.

        Returns
        -------
        xarray.Dataset
            Along `oscillation`, largest first: the `period` and `damping_time` in steps, the
            `explained_variance_ratio`, whether it is `significant` in the record, and the
            `pattern` at its peak and a quarter of a period before.

        Examples
        --------
        >>> model.oscillations().period.dims
        ('oscillation',)
        """
        return oscillations_of(self._fitted)

    def reconstruct(self) -> Any:
        """The climatology plus the modes, laid out like the input.

        Examples
        --------
        >>> model.reconstruct().shape
        (60, 40)
        """
        return by_member(
            self._fitted, partial(self._field_of, self._fitted.modes, self._state.time)
        )

    def transform(self, data: Data) -> xr.DataArray:
        """The modes, (time, mode), of other data on the same places, with any gaps.

        Examples
        --------
        >>> model.transform(stations[60:]).shape
        (12, 2)
        """
        field = inference.read(self._fitted, data)
        modes = inference.transform(self._fitted, field)
        return self._fitted.labelled(modes[field.order], field.time[field.order])

    def inverse_transform(self, latents: xr.DataArray) -> Any:
        """The climatology plus these modes. Modes that are left out count as zero.

        Examples
        --------
        >>> model.inverse_transform(model.latents.sel(mode=1)).shape
        (60, 40)
        """
        dim = self._state.layout.time_dim
        numbers = self._fitted.mode_numbers
        if isinstance(latents, xr.DataArray):
            scalars = {dim, "mode"} & (set(latents.coords) - set(latents.dims))
            latents = latents.expand_dims(list(scalars))
        if not isinstance(latents, xr.DataArray) or set(latents.dims) != {dim, "mode"}:
            raise InputError(
                f"latents must be a DataArray along {dim!r} and 'mode', as model.latents is."
            )
        if "mode" not in latents.coords:
            latents = latents.assign_coords(mode=1 + np.arange(latents.sizes["mode"]))
        if unknown := set(latents["mode"].to_numpy().tolist()) - set(numbers):
            raise InputError(
                f"The modes run from 1 to {numbers[-1]}; there is no {unknown.pop()!r}."
            )
        time = self._state.time.place(*axes.time_coordinate(latents.to_dataset(name="modes"), dim))
        shown = latents.reindex(mode=numbers, fill_value=0.0).transpose(dim, "mode").to_numpy()
        modes = shown @ np.linalg.inv(self._fitted.report.unit)
        return self._field_of(modes, time, np.arange(len(time)))

    def forecast(
        self, steps: int, *, predictors: Any = None, guidance: Any = None, rng: Seed = 0
    ) -> Prediction:
        """The next steps. `predictors` may give the outside series' later values, as a scenario.

        A model that was fitted with `guidance` takes the latest here. It warns of steps with none.

        Examples
        --------
        >>> model.forecast(3).mean.time.dt.month.values
        array([1, 2, 3])
        """
        if whole("steps", steps, 1) > MAX_FORECAST_STEPS:
            raise InputError(
                f"steps={steps:,} is past the limit of {MAX_FORECAST_STEPS:,}. Ask for fewer."
            )
        action = f"forecast of {steps} steps after {self._state.time.label(-1)}"
        if members := self._state.time.members:
            action += f" of {members.dim} {members.labels[-1]}"
        return self._predict(self._state.time.following(steps), action, predictors, guidance, rng)

    def predict(
        self, times: Any, *, predictors: Any = None, guidance: Any = None, rng: Seed = 0
    ) -> Prediction:
        """Any times, past or future. For a past step's own residual, use `fill`.

        Examples
        --------
        >>> model.predict(["1997-07", "1998-07"]).mean.shape
        (2, 40)
        """
        return self._predict(self._state.time.at(times), "prediction", predictors, guidance, rng)

    def fill(
        self, data: Data, *, mask: Any = None, guidance: Any = None, rng: Seed = 0
    ) -> Prediction:
        """The data where they are observed, and the distribution of their gaps given the rest.

        Places that the fit left out stay NaN, unless the map `mask` is true there. Any `guidance`
        serves the steps at which nothing was observed.

        Examples
        --------
        >>> list(model.fill(stations[60:]).to_dataset())
        ['tmax', 'tmax_std', 'tmax_filled']
        """
        fitted = self._fitted
        if mask is not None:
            fitted = replace(fitted, state=extended_to(fitted.state, mask))
        field = inference.read(fitted, data)
        source, words = inference.fill(fitted, field, guidance=guidance, rng=rng)
        return self._prediction(source, field.order, "gaps filled" + words, field.lazy)

    def assimilate(
        self,
        stations: xr.Dataset | xr.DataArray,
        *,
        error: float | xr.DataArray | None = None,
        rng: Seed = 0,
    ) -> Prediction:
        """The whole grid, given only these stations, at their times.

        Parameters
        ----------
        stations
            Values at any sites within the grid, with any gaps. Include times that the model has
            seen: each station's offset from its cell is learned from those.
        error
            The standard deviation of a station about its cell and offset: one number, or one for
            each station. By default it is learned too.
        rng
            A seed or generator for the draws.

        Examples
        --------
        >>> import climate_oilmm as co
        >>> air = co.catalog.open("north_america").air_temperature[:60, ::3, ::4]
        >>> sites = air[:, ::3, ::3] + 1.0
        >>> air[30:].oilmm.fit(n_modes=2).assimilate(sites).mean.shape == air.shape
        True
        """
        source, order, action = inference.assimilate(self._fitted, stations, error, rng)
        return self._prediction(source, order, action, self._fitted.lazy)

    def update(self, data: Data, *, predictors: Any = None, guidance: Any = None) -> Model:
        """A new model that has also seen these steps, with no new optimisation.

        The last 24 steps may be given again, as late reports arrive. A value then replaces the
        old one, and a gap leaves it. A model with predictors needs their new values too. The
        `guidance` for these steps adds to what the model knows of its skill.

        Examples
        --------
        >>> model.update(stations[60:]).forecast(1).mean.time.dt.year.item()
        1998
        """
        field = inference.read(self._fitted, data)
        fitted = inference.update(self._fitted, field, predictors=predictors, guidance=guidance)
        warn_of_new_places(self._state, fitted.state)
        return Model(fitted)

    @one_blas_thread()
    def outliers(self, data: Data, *, threshold: float = 6.0) -> pd.DataFrame:
        """The values more than `threshold` standard deviations from what all others imply.

        Examples
        --------
        >>> list(model.outliers(stations).columns[-3:])
        ['value', 'expected', 'score']
        """
        field = scored(self._state, inference.read(self._fitted, data))
        check_values(field)
        return find_outliers(self._state, field, threshold)

    @property
    def breaks(self) -> pd.DataFrame:
        """By break: its `station`, the `time` of the new level, its `size` and `std`."""
        return break_table(self._state)

    def homogenise(self, data: Data) -> Any:
        """The data with the `breaks` taken out, so that each station is at its latest level.

        Examples
        --------
        >>> model.homogenise(stations).shape
        (72, 40)
        """
        field = inference.read(self._fitted, data)
        values = homogenised(self._state, field)
        return self._state.layout.wrap(values[field.order], time=field.time[field.order])

    def reporting(self, steps: int = 12) -> Any:
        """True at the places with a value in the last `steps`, to leave closed stations out.

        Examples
        --------
        >>> model.forecast(1).mean.where(model.reporting(6)).dims
        ('time', 'station')
        """
        if whole("steps", steps, 1) > len(recent := self._state.recent):
            raise InputError(
                f"The model holds its last {len(recent)} steps. Ask for at most those."
            )
        seen = np.isfinite(recent[-steps:]).any(axis=0) & self._state.outputs.kept
        found = self._state.layout.wrap(seen, quantity="weight")
        if isinstance(found, xr.DataTree):
            return found.map_over_datasets(lambda ds: ds.drop_attrs())
        return found.drop_attrs()

    def save(self, path: str | PathLike[str]) -> None:
        """Write one netCDF file, which `load` opens. It holds the last 24 steps, not the field.

        Examples
        --------
        >>> model.save("model.nc")
        """
        storage.write(self._fitted, path)

    @property
    def plot(self) -> ModelPlots:
        """Maps of the basis and the reconstruction, and plots of the modes."""
        from climate_oilmm.model.prediction.regrid import regridded_basis
        from climate_oilmm.plotting import ModelPlots

        return ModelPlots(self, self._fitted, regridded_basis, station_residuals)

    def __repr__(self) -> str:
        return repr(self.summary())

    def _repr_html_(self) -> str:
        return self.summary()._repr_html_()

    def _field_of(self, modes: Array, time: TimeAxis, rows: Array) -> Any:
        return self._prediction(
            Source(self._state, time, means=modes), rows, "reconstruction", self._fitted.lazy
        ).mean

    def _prediction(self, source: Source, rows: Array, action: str, lazy: bool) -> Prediction:
        return Prediction(Predictive.of(source, rows, action, lazy), self._fitted.settings)

    def _predict(
        self, time: TimeAxis, action: str, predictors: Any, guidance: Any, rng: Seed
    ) -> Prediction:
        if time.members:
            time.members.refuse_early(time.steps)
        _, first, rows = np.unique(time.steps, return_index=True, return_inverse=True)
        source, words, forecast = inference.predict(
            self._fitted, time[first], predictors=predictors, guidance=guidance, rng=rng
        )
        predictive = Predictive.of(source, rows, action + words, self._fitted.lazy)
        return Prediction(replace(predictive, forecast=forecast), self._fitted.settings)


def load(path: str | PathLike[str], *, latent: type | None = None) -> Model:
    """Open a model that `Model.save` wrote, in this release or an earlier one.

    `latent` is the class of the model's latent, where that is not `GPAR`.

    Examples
    --------
    >>> model.save("model.nc")
    >>> co.load("model.nc").basis.equals(model.basis)
    True
    """
    return Model(storage.read(path, latent))

"""Forecasts of the past, each made from what was known at the time."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
import xarray as xr

from climate_oilmm.core.checks import whole
from climate_oilmm.errors import InputError
from climate_oilmm.field import Data, Field
from climate_oilmm.model.prediction.predictive import Predictive
from climate_oilmm.model.prediction.terciles import CATEGORIES
from climate_oilmm.verification.forecasts import RollingForecasts
from climate_oilmm.verification.predictions import Predictions
from climate_oilmm.verification.report import score_dataset, score_table
from climate_oilmm.verification.schedule import Schedule
from climate_oilmm.verification.skill import Skill

if TYPE_CHECKING:
    from climate_oilmm.plotting.skill import HindcastPlots


def hindcast(
    data: Data,
    variable: str | list[str] | None = None,
    *,
    start: Any = None,
    steps: int = 12,
    every: int = 1,
    refit_every: int | None = None,
    leave_out: int | None = None,
    progress: bool | None = None,
    **fit_options: Any,
) -> Hindcast:
    """Forecast from many starts in the past, to see how well the model does on these data.

    The model is fitted on the steps before `start`. It then forecasts, is updated with the steps
    that follow, and forecasts again, for as long as the data cover the whole forecast. Everything,
    the climatology included, is learned from the past alone.

    Parameters
    ----------
    data, variable
        As for `fit`. The steps must be evenly spaced, though some may be absent.
    start
        The first time to forecast, such as ``"1999"`` or ``"1999-07"``.
    steps
        The length of each forecast.
    every
        The number of steps from one start to the next.
    refit_every
        Fit anew once this many steps have passed since the last fit. By default, never.
    leave_out
        Cross-validate instead: forecast this many years at a time, from a fit to the other years.
        `start` is then the record's own by default, and `steps` at most the length of those years.
    progress
        Whether to show progress bars. By default, in a terminal or notebook.
    **fit_options
        Passed to `fit`. No forecast sees values of `predictors` from after its start.

    Examples
    --------
    >>> import climate_oilmm as co
    >>> stations = co.catalog.open("colorado").tmax[-72:, :40]
    >>> past = stations.oilmm.hindcast(start="1997", steps=4, every=4, n_modes=2)
    >>> past.rolling_mean(3).spatial_mean().terciles().sizes
    Frozen({'category': 3, 'init': 3, 'lead': 2})
    """
    if fit_options.get("member_dim") is not None:
        raise InputError("A hindcast is of one member. Select it, and leave member_dim out.")
    dims = {name: fit_options.get(name) for name in ("time_dim", "level_dim")}
    field = Field.from_xarray(data, variable, **dims)
    schedule = Schedule.plan(field.time, start, steps, every, refit_every, leave_out)
    forecasts = RollingForecasts(data, field, schedule, fit_options)
    predictions = Predictions.of(forecasts, progress)
    # The work is done now, so that any error is raised here.
    if forecasts.are_small:
        forecasts.kept = list(predictions.counted(forecasts, "Updating", len(schedule), "start"))
    else:
        _ = predictions.statistics
    return Hindcast(predictions)


class Hindcast:
    """Forecasts from many starts, with the observations to verify them. Made by `hindcast`.

    ``init`` is the last step that a forecast has seen, and ``lead`` the time from there to the
    step forecast, so that ``valid_time = init + lead``. Times are moved to the start of their
    month (or year, or day), whatever the input's convention.

    For several fields, results are DataTrees, and ``past["t"]`` is the hindcast of one of them.

    Examples
    --------
    The examples of the methods go on from this one.

    >>> import climate_oilmm as co
    >>> stations = co.catalog.open("colorado").tmax[-72:, :40]
    >>> past = stations.oilmm.hindcast(start="1997", steps=3, every=3, n_modes=2)
    >>> past.observations.dims
    ('time', 'station')
    """

    def __init__(self, predictions: Predictions) -> None:
        self._predictions = predictions
        self._skill = Skill(predictions)
        self._layout = predictions.layout
        self._schedule = predictions.schedule

    def __getitem__(self, name: str) -> Hindcast:
        return Hindcast(self._predictions.only(name))

    __iter__ = None

    @property
    def observations(self) -> Any:
        """The whole record along ``time``, labelled like ``valid_time``. Absent steps are NaN.

        A DataArray, or a Dataset for several variables.
        """
        schedule = self._schedule
        first = self._schedule.rows[0]
        time = xr.Variable("time", schedule.labels[first:], {"long_name": "time"})
        return self._wrap(self._skill.observed[first:].copy(), {"time": time})

    @property
    def plot(self) -> HindcastPlots:
        """Figures of skill by lead, start month and place, and of reliability, ROC and ranks."""
        from climate_oilmm.plotting.skill import HindcastPlots

        if self._layout.as_tree:
            raise InputError(f"Plot one field, as in past[{self._layout.names[0]!r}].plot.")
        return HindcastPlots(self, self._skill_at)

    def rolling_mean(self, steps: int) -> Hindcast:
        """Means over this many forecast steps, at the lead of the last, as for a `Prediction`.

        Examples
        --------
        >>> past.rolling_mean(2).to_dataset().lead.values.tolist()
        [2, 3]
        """
        return self._then(lambda predictive: predictive.rolling_mean(steps))

    def resample(self, steps: int) -> Hindcast:
        """Means of whole runs of this many leads, end to end, each at the lead of its last.

        Examples
        --------
        >>> past.resample(2).to_dataset().lead.values.tolist()
        [2]
        """
        if isinstance(steps, str):
            raise InputError(
                f"Calendar periods such as {steps!r} fall at other leads from each start. Give a "
                "number of steps, such as resample(7)."
            )
        return self._then(lambda predictive: predictive.resample(steps))

    def sel(
        self,
        indexers: Mapping[str, Any] | None = None,
        *,
        method: str | None = None,
        tolerance: Any = None,
        **labels: Any,
    ) -> Hindcast:
        """Some places or levels, chosen by label as in xarray.

        Examples
        --------
        >>> past.sel(station=stations.station[0]).to_dataset().tmax.dims
        ('init', 'lead')
        """
        chosen = {**(indexers or {}), **labels}
        if chosen.keys() & {self._layout.time_dim, "init", "lead"}:
            raise InputError(
                "A hindcast selects only places and levels. Select times from its results, as in "
                "past.scores().sel(lead=1), or use past.summary(leads=1)."
            )
        return self._then(lambda each: each.sel(chosen, method=method, tolerance=tolerance))

    def reduce(
        self, function: Callable[..., Any], *, steps: int | None = None, units: str | None = None
    ) -> Hindcast:
        """Any function of each run of `steps` leads, or of them all, as for a `Prediction`.

        Examples
        --------
        >>> past.reduce(np.max).to_dataset().lead.values.tolist()
        [3]
        """
        count = len(self._schedule.leads) if steps is None else steps
        return self._then(lambda predictive: predictive.reduce(function, count, units))

    def spatial_mean(self, mask: Any = None) -> Hindcast:
        """The area-weighted mean over a region, as for a `Prediction`.

        With gaps, it is observed where half its weight is, from the anomalies of those places.

        Examples
        --------
        >>> past.spatial_mean(stations.elevation > 2000).to_dataset().tmax.dims
        ('init', 'lead')
        """
        return self._then(lambda predictive: predictive.spatial_mean(mask))

    def anomaly(self) -> Hindcast:
        """Departures from the normals of the first fit, or with `leave_out` of all years.

        Examples
        --------
        >>> departures = past.anomaly().observations
        """
        return self._then(Predictive.anomaly)

    def regrid(self, target: xr.Dataset | xr.DataArray | float, **options: Any) -> Hindcast:
        """Forecasts and observations on other places. The options are `Prediction.regrid`'s.

        Examples
        --------
        >>> past.regrid(1.0).to_dataset().tmax.dims
        ('init', 'lead', 'lat', 'lon')
        """
        # The geographic libraries are slow to import.
        from climate_oilmm.model.prediction.regrid import regridded

        return self._then(lambda predictive: regridded(predictive, target, **options))

    def terciles(self) -> Any:
        """The probabilities that are scored, along ``(category, init, lead, *space)``.

        They are each start's `Prediction.terciles`, with the forecast as `scores` takes it.

        Examples
        --------
        >>> past.terciles().dims
        ('category', 'init', 'lead', 'station')
        """
        return self._by_category(Skill.probabilities)

    def exceedance(self, threshold: float | xr.DataArray | xr.Dataset) -> Any:
        """Each start's probability of a value above a number or a map.

        ``scores(threshold=)`` and ``plot.reliability(threshold=)`` verify these probabilities.

        Examples
        --------
        >>> past.anomaly().exceedance(2.0).dims
        ('init', 'lead', 'station')
        """
        return self._by_category(Skill.probabilities, threshold).sel(category="above", drop=True)

    def observed_terciles(self) -> Any:
        """Like `terciles`, with one for the category that was observed and zero for the others.

        Examples
        --------
        >>> brier = ((past.terciles() - past.observed_terciles()) ** 2).mean("init")
        """
        return self._by_category(Skill.outcomes)

    def to_dataset(self, *, n_members: int | None = None, rng: Any = 0) -> Any:
        """Give the forecasts as a CF dataset that climpred and xskillscore accept.

        Parameters
        ----------
        n_members
            By default, ``<name>`` is the mean and ``<name>_std`` the spread, along
            ``(init, lead, *space)``. With a number, ``<name>`` is an ensemble of joint samples with
            ``member`` first, which takes another pass through the starts.
        rng
            A seed or generator for the members.

        Examples
        --------
        >>> past.to_dataset(n_members=5).tmax.dims
        ('member', 'init', 'lead', 'station')
        """
        if self._layout.as_tree:
            return self._layout.tree(lambda k: self[k].to_dataset(n_members=n_members, rng=rng))
        schedule = self._schedule
        leading = {"init": schedule.init, "lead": schedule.lead}
        if n_members is None:
            mean, std = self._predictions.moments.copy()
            parts = [self._wrap(mean, leading), self._wrap(std, leading, "std", "_std")]
        else:
            count = whole("n_members", n_members, 1)
            members = self._predictions.sample(count, np.random.default_rng(rng))
            numbers = np.arange(1, n_members + 1, dtype=np.int32)
            member = xr.Variable("member", numbers, {"standard_name": "realization", "units": "1"})
            parts = [self._wrap(members, {"member": member, **leading})]
        ds = xr.merge(parts, compat="override", join="exact", combine_attrs="override")
        return self._finish(ds.assign_coords(valid_time=schedule.valid_time), "hindcast")

    def scores(self, *, threshold: Any = None, rng: Any = 0) -> Any:
        """Score the model and the baselines, weighted by area.

        A normal variable is scored as a Gaussian with its forecast's mean and spread, and any
        other by its quantiles. Amounts and reductions have empirical baselines. The first call
        learns the baselines.

        Parameters
        ----------
        threshold
            A number or a map. Gives only the Brier and ROC scores, of the chance of exceeding it.
        rng
            A seed or generator for the bootstrap.

        Returns
        -------
        xarray.Dataset
            ``rmse``, ``acc``, ``crps``, ``crps_skill``, ``rps_skill``, ``coverage`` and
            ``ignorance`` along ``(forecaster, lead)``, and ``brier`` and ``brier_skill`` along
            ``category`` too. Each also comes as ``<score>_by_season``, ``_by_start_month``,
            ``_by_place`` and ``_difference``: the model's minus each ``baseline``'s, with 95 %
            block-bootstrap limits ``_difference_lower`` and ``_upper``. ``acc``, ``crps_skill``,
            ``rps_skill`` and ``count`` come ``_by_season_and_place`` too. Then ``roc_area``, with
            its curve in ``hit_rate`` and ``false_alarm_rate``, ``brier_reliability``,
            ``brier_resolution`` and ``rank_histogram``. Several variables add a dimension
            ``variable``.

        Examples
        --------
        >>> past.scores().roc_area.dims
        ('forecaster', 'category', 'lead')
        """
        if self._layout.as_tree:
            return self._layout.tree(
                lambda name: self[name].scores(
                    threshold=self._layout.entry(threshold, name), rng=rng
                )
            )
        skill = self._skill_at(threshold)
        layout = self._layout
        generator = np.random.default_rng(rng)
        scores = score_dataset(
            skill.sums(), layout, self._schedule.lead, skill.block_length, generator
        )
        if threshold is not None:
            kept = [name for name in scores if "category" in scores[name].dims]
            scores = scores[[*kept, "count"]].sel(category="above", drop=True)
        places = layout.wrap(np.zeros(layout.n_outputs)).coords.to_dataset()
        places = places.drop_vars([*scores.variables], errors="ignore")
        places = places.drop_dims([d for d in places.dims if d not in self._layout.places.dims])
        return self._finish(scores.assign_coords(places.coords), "hindcast scores")

    def summary(self, *, leads: int | Sequence[int] | None = None, rng: Any = 0) -> pd.DataFrame:
        """Give a row for each forecaster, with its scores averaged over `leads` (by default, all).

        ``model_gain`` is the model's CRPS skill minus that row's, and ``lower`` and ``upper`` are
        its 95 % block-bootstrap limits, drawn with `rng`.

        Examples
        --------
        >>> past.summary(leads=1).index[:2].tolist()
        ['model', 'climatology']
        """
        skill = self._skill
        generator = np.random.default_rng(rng)
        positions = skill.lead_positions(leads)
        variables = skill.sums(detailed=False)
        tables = [score_table(sums, positions, skill.block_length, generator) for sums in variables]
        if self._layout.as_dataset or len(tables) > 1:
            return pd.concat(tables, keys=self._layout.names, names=["variable"])
        return tables[0]

    def __repr__(self) -> str:
        schedule = self._schedule
        layout = self._layout
        lead = self._schedule.lead
        first, last = (schedule.time.label(init) for init in schedule.inits[[0, -1]])
        units = "" if lead.attrs["units"] == "1" else f" {lead.attrs['units']}"
        sizes = (" x ".join(f"{n} {dim}" for dim, n in p.sizes.items()) for p in layout.place_sets)
        places = " and ".join(filter(None, sizes))
        names = ", ".join(layout.names)
        fits = f"the first on {np.sum(schedule.rows <= schedule.inits[0])} steps"
        if schedule.leave_out:
            fits = f"each leaving out {schedule.leave_out} of the years"
        return (
            f"<{', '.join([f'Hindcast of {names}', *self._maps])}: "
            f"{schedule.time.frequency}, {places or 'one mean'}>\n"
            f"init: {first} to {last} ({len(schedule)} starts)\n"
            f"lead: {lead.values[0]} to {lead.values[-1]}{units}\n"
            f"fits: {schedule.refits.sum()}, {fits}\n"
            "See .summary(), .scores(), .plot.skill() and .to_dataset()"
        )

    @property
    def _maps(self) -> tuple[str, ...]:
        return self._predictions.template.history

    def _then(self, step: Callable[[Predictive], Predictive]) -> Hindcast:
        return Hindcast(self._predictions.mapped(step))

    def _skill_at(self, threshold: Any = None) -> Skill:
        return self._skill if threshold is None else Skill(self._predictions, threshold)

    def _by_category(self, function: Callable[[Skill], np.ndarray], threshold: Any = None) -> Any:
        layout = self._layout
        if layout.as_tree:
            return layout.tree(
                lambda k: self[k]._by_category(function, layout.entry(threshold, k)).to_dataset()
            )
        schedule = self._schedule
        values = function(self._skill_at(threshold))
        leading = {"category": CATEGORIES, "init": schedule.init, "lead": schedule.lead}
        return self._wrap(values, leading, "probability").assign_coords(
            valid_time=schedule.valid_time
        )

    def _wrap(self, values: Any, leading: dict, quantity: str = "value", suffix: str = "") -> Any:
        quantity = self._predictions.template.quantity(quantity)
        return self._layout.wrap(values, leading=leading, quantity=quantity, suffix=suffix)

    def _finish(self, ds: xr.Dataset, product: str) -> xr.Dataset:
        schedule = self._schedule
        settings = {
            "start": schedule.time.label(schedule.inits[0] + 1),
            "steps": schedule.steps,
            "every": schedule.every,
            "fitted_at": [schedule.time.label(init) for init in schedule.inits[schedule.refits]],
            **({"leave_out": schedule.leave_out} if schedule.leave_out else {}),
            **self._predictions.forecasts.settings,
        }
        history = ", ".join([f"climate_oilmm {product}", *self._maps])
        ds = ds.drop_attrs(deep=False)
        return self._layout.finish(ds, None, history=history, settings=settings)

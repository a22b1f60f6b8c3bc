"""Forecasts of the past, each made from what was known at the time."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
import xarray as xr

from climate_oilmm.core.checks import whole
from climate_oilmm.core.memory import check_memory
from climate_oilmm.errors import InputError
from climate_oilmm.field import Data, Field, selection
from climate_oilmm.field.cf.axes import find_time_dim
from climate_oilmm.field.field import LARGEST_LOAD_BYTES
from climate_oilmm.model.prediction.prediction import CATEGORIES, Prediction, history_of
from climate_oilmm.verification import categories
from climate_oilmm.verification.mapping import Mapping
from climate_oilmm.verification.schedule import Schedule
from climate_oilmm.verification.scores import score_dataset, score_table
from climate_oilmm.verification.starts import Record, Starts
from climate_oilmm.verification.tally import Case
from climate_oilmm.verification.trial import Trial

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
    dims = {name: fit_options.get(name) for name in ("time_dim", "level_dim")}
    field = Field.from_xarray(data, variable, **dims)
    schedule = Schedule.plan(field.time, start, steps, every, refit_every, leave_out)
    load = not field.lazy or field.values.nbytes <= LARGEST_LOAD_BYTES
    given: dict = selection.named_fields(data, variable) if field.parts else {None: data}
    records = {}
    for (name, own), part in zip(given.items(), field.parts or [field], strict=True):
        dim = part.time.dim
        names = part.layout.variables
        if name is not None and dim not in own[name].dims:
            dim = find_time_dim(
                own, name, dims["time_dim"] if dims["time_dim"] in own.dims else None
            )
        own = own.isel({dim: np.argsort(part.order)})
        given[name] = own = _in_memory(own, names) if load else own
        records[name] = Record(own, dim, names, part.time.steps - schedule.time.steps[0])
    if load:
        loaded = (
            Field.like(given.get(None, given), field.layout, field.time) if field.lazy else field
        )
        field = replace(field, values=loaded.values.copy())
    starts = Starts(records, variable, schedule, fit_options)
    # The work is done now, so that any error is raised here.
    moments = Trial(Mapping(field, starts), progress).moments
    trial = Trial(Mapping(replace(field, layout=starts.layout), starts), progress)
    trial.moments = moments
    return Hindcast(trial)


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

    def __init__(self, trial: Trial) -> None:
        self._trial = trial
        self._layout = trial.layout
        self._schedule = trial.schedule

    def __getitem__(self, name: str) -> Hindcast:
        return Hindcast(self._trial.only(name))

    __iter__ = None

    @property
    def observations(self) -> Any:
        """The whole record along ``time``, labelled like ``valid_time``. Absent steps are NaN.

        A DataArray, or a Dataset for several variables.
        """
        schedule = self._schedule
        first = self._schedule.rows[0]
        time = xr.Variable("time", schedule.labels[first:], {"long_name": "time"})
        values = self._trial.task.averaged(self._trial.mapping.record)[first:]
        return self._wrap(values.copy(), {"time": time})

    @property
    def plot(self) -> HindcastPlots:
        """Figures of skill by lead, start month and place, and of reliability, ROC and ranks."""
        from climate_oilmm.plotting.skill import HindcastPlots

        if self._layout.as_tree:
            raise InputError(f"Plot one field, as in past[{self._layout.names[0]!r}].plot.")
        return HindcastPlots(self, self._trial)

    def rolling_mean(self, steps: int) -> Hindcast:
        """Means over this many forecast steps, at the lead of the last, as for a `Prediction`.

        Examples
        --------
        >>> past.rolling_mean(2).to_dataset().lead.values.tolist()
        [2, 3]
        """
        if whole("steps", steps, 1) > (count := len(self._schedule.leads)):
            raise InputError(
                f"There are no {steps} consecutive leads to average, only {count}. "
                "Hindcast more steps, or use fewer."
            )
        return self._then(lambda prediction: prediction.rolling_mean(steps))

    def spatial_mean(self, mask: Any = None) -> Hindcast:
        """The area-weighted mean over a region, as for a `Prediction`.

        With gaps, it is observed where half its weight is, from the anomalies of those places.

        Examples
        --------
        >>> past.spatial_mean(stations.elevation > 2000).to_dataset().tmax.dims
        ('init', 'lead')
        """
        return self._then(lambda prediction: prediction.spatial_mean(mask))

    def anomaly(self) -> Hindcast:
        """Departures from the normals of the first fit, or with `leave_out` of all years.

        Examples
        --------
        >>> departures = past.anomaly().observations
        """
        return self._then(Prediction.anomaly)

    def regrid(self, target: xr.Dataset | xr.DataArray | float, **options: Any) -> Hindcast:
        """Forecasts and observations on other places. The options are `Prediction.regrid`'s.

        Examples
        --------
        >>> past.regrid(1.0).to_dataset().tmax.dims
        ('init', 'lead', 'lat', 'lon')
        """
        return self._then(lambda prediction: prediction.regrid(target, **options))

    def terciles(self) -> Any:
        """The probabilities that are scored, along ``(category, init, lead, *space)``.

        They are each start's `Prediction.terciles`, with the forecast as `scores` takes it.

        Examples
        --------
        >>> past.terciles().dims
        ('category', 'init', 'lead', 'station')
        """
        return self._by_category(lambda c: categories.probabilities(c.forecasts["model"], c.edges))

    def observed_terciles(self) -> Any:
        """Like `terciles`, with one for the category that was observed and zero for the others.

        Examples
        --------
        >>> brier = ((past.terciles() - past.observed_terciles()) ** 2).mean("init")
        """
        return self._by_category(lambda case: categories.outcomes(case.observed, case.edges))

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
            mean, std = self._trial.moments[:2]
            parts = [self._wrap(mean, leading), self._wrap(std, leading, "std", "_std")]
        else:
            members = self._trial.members(
                whole("n_members", n_members, 1), np.random.default_rng(rng)
            )
            numbers = np.arange(1, n_members + 1, dtype=np.int32)
            member = xr.Variable("member", numbers, {"standard_name": "realization", "units": "1"})
            parts = [self._wrap(members, {"member": member, **leading})]
        ds = xr.merge(parts, compat="override", join="exact", combine_attrs="override")
        return self._finish(ds.assign_coords(valid_time=schedule.valid_time), "hindcast")

    def scores(self, *, rng: Any = 0) -> Any:
        """Score the model and the baselines, weighted by area.

        The model is scored as a Gaussian with its forecast's mean and spread. Amounts are scored
        by their own distribution, against an empirical climatology. The first call learns the
        baselines.

        Parameters
        ----------
        rng
            A seed or generator for the bootstrap.

        Returns
        -------
        xarray.Dataset
            ``rmse``, ``acc``, ``crps``, ``crps_skill``, ``rps_skill``, ``coverage`` and
            ``ignorance`` along ``(forecaster, lead)``, and ``brier_skill`` along ``category`` too.
            Each also comes as ``<score>_by_season``, ``_by_start_month``, ``_by_place`` and
            ``_difference``: the model's minus each ``baseline``'s, with 95 % block-bootstrap limits
            ``_difference_lower`` and ``_upper``. Then ``roc_area``, with its curve in ``hit_rate``
            and ``false_alarm_rate``, ``brier_reliability``, ``brier_resolution`` and
            ``rank_histogram``. Several variables add a dimension ``variable``.

        Examples
        --------
        >>> past.scores().roc_area.dims
        ('forecaster', 'category', 'lead')
        """
        if self._layout.as_tree:
            return self._layout.tree(lambda name: self[name].scores(rng=rng))
        trial = self._trial
        layout = self._layout
        generator = np.random.default_rng(rng)
        scores = score_dataset(trial.tallies(), layout, self._schedule.lead, trial.block, generator)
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
        trial = self._trial
        generator = np.random.default_rng(rng)
        positions = trial.lead_positions(leads)
        tallies = trial.tallies(detailed=False)
        tables = [score_table(tally, positions, trial.block, generator) for tally in tallies]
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
        template = self._trial.mapping.template
        return () if template is None else history_of(template)[1:]

    def _then(self, step: Callable[[Prediction], Prediction]) -> Hindcast:
        return Hindcast(Trial(self._trial.mapping.then(step), self._trial.progress))

    def _by_category(self, of_case: Callable[[Case], np.ndarray]) -> Any:
        if self._layout.as_tree:
            return self._layout.tree(lambda name: self[name]._by_category(of_case).to_dataset())
        schedule = self._schedule
        n_outputs = self._layout.n_outputs
        shape = (len(CATEGORIES), *schedule.valid_rows.shape, n_outputs)
        check_memory(math.prod(shape), "The terciles", "Cut out a region, or use a larger every=.")
        values = np.full(shape, np.nan)
        for number, at in enumerate(self._layout.slices):
            for places, found in self._trial.scored(
                number, lambda cases, _: [*map(of_case, cases)]
            ):
                values[..., at.start + places] = np.stack(found, axis=1)
        leading = {"category": CATEGORIES, "init": schedule.init, "lead": schedule.lead}
        return self._wrap(values, leading, "probability").assign_coords(
            valid_time=schedule.valid_time
        )

    def _wrap(self, values: Any, leading: dict, quantity: str = "value", suffix: str = "") -> Any:
        if self._trial.mapping.as_anomaly:
            quantity = {"value": "anomaly", "std": "anomaly_std"}.get(quantity, quantity)
        return self._layout.wrap(values, leading=leading, quantity=quantity, suffix=suffix)

    def _finish(self, ds: xr.Dataset, product: str) -> xr.Dataset:
        schedule = self._schedule
        settings = {
            "start": schedule.time.label(schedule.inits[0] + 1),
            "steps": schedule.steps,
            "every": schedule.every,
            "fitted_at": [schedule.time.label(init) for init in schedule.inits[schedule.refits]],
            **({"leave_out": schedule.leave_out} if schedule.leave_out else {}),
            **self._trial.mapping.starts.fit_options,
        }
        history = ", ".join([f"climate_oilmm {product}", *self._maps])
        ds = ds.drop_attrs(deep=False)
        return self._layout.finish(ds, None, history=history, settings=settings)


def trial_of(past: Hindcast) -> Trial:
    """A hindcast's parts, for the rest of the library."""
    return past._trial


def _in_memory(data: xr.Dataset | xr.DataArray, names: Sequence[str]) -> xr.Dataset | xr.DataArray:
    """Read the variables once."""
    if isinstance(data, xr.DataArray):
        return data.compute()
    return data.assign({name: data.variables[name].compute() for name in names})

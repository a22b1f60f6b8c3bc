"""A model taken through a record, with each forecast kept from the steps that it is to predict."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import xarray as xr

from climate_oilmm.core.arrays import Array
from climate_oilmm.core.threads import stream_threads
from climate_oilmm.errors import InputError, warn
from climate_oilmm.field import Data, Field, selection
from climate_oilmm.field.cf.axes import find_time_dim
from climate_oilmm.field.field import LARGEST_LOAD_BYTES
from climate_oilmm.field.time.terms import Terms
from climate_oilmm.model import inference
from climate_oilmm.model.conditioning.sources import Source
from climate_oilmm.model.fitted import Fitted
from climate_oilmm.model.fitting.fit import fit_field, read_field
from climate_oilmm.model.fitting.options import FitOptions
from climate_oilmm.model.guidance.reading import Forecasts, read_forecasts
from climate_oilmm.model.quality.screen import screen_record
from climate_oilmm.model.state import RECENT_STEPS
from climate_oilmm.verification.schedule import Fold, Schedule

# Up to this size the forecasts are kept, so that a further map need not repeat the updates.
KEPT_BYTES = 300e6
# About what an updated model holds for each output: its recent steps and its climatology.
BYTES_PER_OUTPUT = 500


class RollingForecasts:
    """Yields each start's forecast in turn, as a source that may hold earlier steps as well.

    The sources are kept if they are small. Otherwise only the fits are, and going through again
    repeats the updates, so that thousands of starts need no more memory than one.

    Attributes
    ----------
    field
        The whole record, in memory unless it is large.
    settings
        The options for `fit`, as they were given.
    """

    def __init__(
        self,
        data: Data,
        variable: str | list[str] | None,
        field: Field,
        schedule: Schedule,
        settings: dict[str, Any],
    ) -> None:
        """`field` is `data` as read."""
        self.schedule = schedule
        self.settings = settings
        self._options = FitOptions(**settings, progress=False)
        if self._options.guidance is not None:
            self._options = replace(self._options, guidance=_dated(self._options.guidance, field))
        if self._options.predictors is not None:
            _check_lag(self._options.predictor_lag, schedule)
        self._variable = variable
        self._fits: dict[tuple[int, int | None], Fitted] = {}
        self._kept: list[Source] = []

        load = not field.lazy or field.values.nbytes <= LARGEST_LOAD_BYTES
        self._inputs: dict[str | None, _Input] = {}
        named: dict = {None: data}
        if field.layout.as_tree:
            named = selection.named_fields(data, variable)
        for (name, own), part in zip(named.items(), field.fields, strict=True):
            dim = part.time.dim
            if name is not None and dim not in own[name].dims:
                given = self._options.time_dim
                dim = find_time_dim(own, name, given if given in own.dims else None)
            in_order = own.isel({dim: np.argsort(part.order)})
            rows = part.time.steps - schedule.time.steps[0]
            each = _Input(in_order, dim, part.layout.variables, rows)
            self._inputs[name] = each.loaded() if load else each
        self.field = field
        if load:
            if field.lazy:
                field = Field.like(self._between(0, len(schedule.time)), field.layout, field.time)
            self.field = replace(self.field, values=field.values.copy())

    def __len__(self) -> int:
        return len(self.schedule)

    def __iter__(self) -> Iterator[Source]:
        if self._kept:
            yield from self._kept
            return
        kept = []
        forecasts = self._left_out if self.schedule.leave_out else self._ahead
        for fold in self.schedule.folds:
            for source in forecasts(fold):
                size = source.draws.nbytes + BYTES_PER_OUTPUT * self.field.layout.n_outputs
                if size * len(self) < KEPT_BYTES:
                    kept.append(source)
                yield source
        if len(kept) == len(self):
            self._kept = kept

    @cached_property
    def observed(self) -> Field:
        """The record without its gross errors, against which no forecast should be scored."""
        terms = Terms.choose(self.field.time, self._options.climatology, self._options.trend)
        screened, _, errors = screen_record(self.field, terms)
        errors.warn(self.field)
        return screened

    @property
    def first_fit(self) -> Fitted:
        return self._fit(self.schedule.folds[0].hidden)

    @property
    def reference_fit(self) -> Fitted:
        """The model whose normals and regridding serve all starts."""
        return self._fit(slice(0, 0)) if self.schedule.leave_out else self.first_fit

    def _ahead(self, fold: Fold) -> Iterable[Source]:
        def forecast(fitted: Fitted) -> Source:
            # Fitting and updating cut the predictors at the data's end. A forecast gets none.
            time = fitted.time.following(self.schedule.steps)
            return inference.predict(fitted, time, guidance=self._options.guidance)[0]

        return stream_threads(forecast, self._updated(fold))

    def _updated(self, fold: Fold) -> Iterator[Fitted]:
        options = self._options
        fitted = self._fit(fold.hidden)
        first_unseen = fold.hidden.start
        for init in fold.inits:
            if init >= first_unseen:
                new = inference.read(fitted, self._between(first_unseen, init + 1))
                fitted = inference.update(
                    fitted, new, predictors=options.predictors, guidance=options.guidance
                )
            first_unseen = init + 1
            yield fitted

    def _left_out(self, fold: Fold) -> Iterable[Source]:
        """Within the record, a forecast is a fill of the steps after those that were seen."""
        fitted = self._fit(fold.hidden)
        rows = self.schedule.rows
        guidance = self._options.guidance
        for init in fold.inits:
            stop = init + 1 + self.schedule.steps
            if init < rows[0]:
                time = fitted.time.at_steps(self.schedule.time.steps[rows[rows < stop]])
                yield inference.predict(fitted, time, guidance=guidance)[0]
            else:
                seen = self._between(init + 1 - RECENT_STEPS, stop, hidden=slice(init + 1, stop))
                yield inference.fill(fitted, inference.read(fitted, seen), guidance=guidance)[0]

    def _fit(self, hidden: slice) -> Fitted:
        key = (hidden.start, hidden.stop)
        if key not in self._fits:
            if hidden.stop is None:
                known = self._between(0, hidden.start)
            else:
                known = self._between(0, len(self.schedule.time), hidden)
            options = replace(self._options, base_period=self._base_period(hidden))
            self._fits[key] = fit_field(read_field(known, self._variable, options), options)
        return self._fits[key]

    def _base_period(self, hidden: slice) -> Any:
        """Left open at an end that is hidden, where it would seem to reach beyond the data."""
        period = self._options.base_period
        if period is None or not hidden.stop:
            return period
        inside = self.schedule.time.within(period)
        first, last = (period.start, period.stop) if isinstance(period, slice) else period
        if hidden.start <= self.schedule.rows[0] and inside[hidden.stop]:
            return None, last
        if hidden.stop >= len(inside) and inside[hidden.start - 1]:
            return first, None
        return period

    def _between(self, first: int, stop: int, hidden: slice | None = None) -> Any:
        """The data in these rows, with NaN in those that are `hidden`."""
        named = {name: each.between(first, stop, hidden) for name, each in self._inputs.items()}
        return named.get(None, named)


@dataclass(frozen=True)
class _Input:
    """One field's `data`, sorted along `dim`, with its variables' `names` and each step's row.

    Steps are cut from this, as a lazy `Field` would read the whole record for each of them.
    """

    data: xr.Dataset | xr.DataArray
    dim: str
    names: Sequence[str]
    rows: Array

    def loaded(self) -> _Input:
        if isinstance(self.data, xr.DataArray):
            return replace(self, data=self.data.compute())
        variables = {name: self.data.variables[name].compute() for name in self.names}
        return replace(self, data=self.data.assign(variables))

    def between(self, first: int, stop: int, hidden: slice | None) -> xr.Dataset | xr.DataArray:
        wanted = slice(*np.searchsorted(self.rows, [first, stop]))
        data = self.data.isel({self.dim: wanted})
        if hidden is None:
            return data
        rows = self.rows[wanted]
        shown = xr.Variable(self.dim, (rows < hidden.start) | (rows >= hidden.stop))

        def hide(values: xr.DataArray) -> xr.DataArray:
            return values.copy(data=values.variable.where(shown).data)

        if isinstance(data, xr.DataArray):
            return hide(data)
        return data.assign({name: hide(data[name]) for name in self.names})


def _dated(guidance: Any, field: Field) -> dict[str, Forecasts]:
    """Read once. Guidance with no starts may have been issued just before its time, so it is taken
    to have been."""
    return {
        name: Forecasts(layout, [at._replace(lead=float(np.nan_to_num(at.lead))) for at in leads])
        for name, (layout, leads) in read_forecasts(guidance, field.time).items()
    }


def _check_lag(lag: int, schedule: Schedule) -> None:
    if schedule.leave_out and lag < schedule.steps:
        raise InputError(
            f"With leave_out, a forecast of {schedule.steps} steps would see predictors from after "
            f"its start. Use fewer steps, predictor_lag={schedule.steps}, or start=."
        )
    if lag == 0:
        warn(
            "With predictor_lag=0 a step needs the predictors' values at that same step, which a "
            "hindcast withholds: it forecasts them from their own past. For values that are known "
            "in advance, shift them a step earlier and pass predictor_lag=1."
        )

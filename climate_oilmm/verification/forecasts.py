"""A model taken through a record, with each forecast kept from the steps that it is to predict."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np

from climate_oilmm.core.arrays import Array
from climate_oilmm.errors import InputError, warn
from climate_oilmm.field import Data, Field, selection
from climate_oilmm.field.cf.axes import find_time_dim
from climate_oilmm.field.field import LARGEST_LOAD_BYTES
from climate_oilmm.field.time.terms import Terms
from climate_oilmm.model import inference
from climate_oilmm.model.conditioning.paths import MOST_DRAWS
from climate_oilmm.model.conditioning.sources import Source
from climate_oilmm.model.fitted import Fitted
from climate_oilmm.model.fitting.fit import fit_field
from climate_oilmm.model.fitting.options import FitOptions
from climate_oilmm.model.guidance.reading import Forecasts, read_forecasts
from climate_oilmm.model.quality.screen import screen_record
from climate_oilmm.model.state import RECENT_STEPS
from climate_oilmm.verification.schedule import Fold, Schedule

# Up to this size the forecasts are kept, so that a further map need not repeat the updates.
KEPT_BYTES = 400e6
# About what an updated model holds for each output: its recent steps and its climatology.
BYTES_PER_OUTPUT = 500
# And for each step and factor of its record, with what the latent model makes of them.
BYTES_PER_FACTOR = 32


class RollingForecasts:
    """Yields each start's forecast in turn, as a source that may hold earlier steps as well.

    The sources are `kept` if they are small. Otherwise only the fits are, and going through again
    repeats the updates, so that thousands of starts need no more memory than one.
    """

    def __init__(
        self, data: Data, field: Field, schedule: Schedule, settings: dict[str, Any]
    ) -> None:
        """`field` is `data` as read, and `settings` are the options for `fit`."""
        self.schedule = schedule
        self.settings = settings
        self._options = FitOptions(**settings, progress=False)
        if self._options.guidance is not None:
            self._options = replace(self._options, guidance=_dated(self._options.guidance, field))
        if self._options.predictors is not None:
            _check_lag(self._options.predictor_lag, schedule)
        for part in () if schedule.leave_out else field.fields:
            if part.time.steps[0] > schedule.time.steps[schedule.inits[0]]:
                raise InputError(
                    f"{part.layout.variables[0]!r} begins at {part.time.label(0)}, so there is "
                    "nothing of it to learn from. Choose a later start, or leave it out."
                )
        self.field = _held(field)
        self._data = data if self.field.lazy else None
        self._fits: dict[tuple[int, int | None], Fitted] = {}
        self.kept: list[Source] = []

    def __iter__(self) -> Iterator[Source]:
        if self.kept:
            return iter(self.kept)
        forecasts = self._left_out if self.schedule.leave_out else self._ahead
        return (source for fold in self.schedule.folds for source in forecasts(fold))

    @property
    def are_small(self) -> bool:
        """Whether all sources could be kept."""
        factors = self.first_fit.state.factors
        draws = 8 * MOST_DRAWS * self.schedule.steps * factors.n_modes
        size = draws + BYTES_PER_FACTOR * len(self.schedule.rows) * len(factors.prior)
        size += BYTES_PER_OUTPUT * self.field.layout.n_outputs
        return size * len(self.schedule) < KEPT_BYTES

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

    def _ahead(self, fold: Fold) -> Iterator[Source]:
        options = self._options
        fitted = self._fit(fold.hidden)
        first_unseen = fold.hidden.start
        for init in fold.inits:
            if init >= first_unseen:
                new = self._between(first_unseen, init + 1)
                fitted = inference.update(
                    fitted, new, predictors=options.predictors, guidance=options.guidance
                )
            first_unseen = init + 1
            # Fitting and updating cut the predictors at the data's end. A forecast gets none.
            time = fitted.time.following(self.schedule.steps)
            yield inference.predict(fitted, time, guidance=options.guidance)[0]

    def _left_out(self, fold: Fold) -> Iterator[Source]:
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
                yield inference.fill(fitted, seen, guidance=guidance)[0]

    def _fit(self, hidden: slice) -> Fitted:
        key = (hidden.start, hidden.stop)
        if key not in self._fits:
            stop = hidden.start if hidden.stop is None else len(self.schedule.time)
            options = replace(self._options, base_period=self._base_period(hidden))
            self._fits[key] = fit_field(self._between(0, stop, hidden), options)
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

    def _between(self, first: int, stop: int, hidden: slice = slice(0)) -> Field:
        """The data in these rows, with NaN in those that are `hidden`."""
        field = self.field
        steps = self.schedule.time.steps
        if self._data is None:
            field = field.at_rows(np.isin(field.time.steps, steps[max(first, 0) : stop]))
        else:
            field = _held(_read_steps(self._data, field, steps[max(first, 0) : stop]))
        parts = []
        for part in field.fields:
            unseen = np.isin(part.time.steps, steps[hidden])[:, None]
            if unseen.any():
                nan = part.values.dtype.type(np.nan)
                part = replace(part, values=np.where(unseen, nan, part.values))
            parts.append(part)
        return field.with_parts(parts)


def _held(field: Field) -> Field:
    """With values of its own, in memory, unless they are lazy and large."""
    if field.lazy and field.values.nbytes > LARGEST_LOAD_BYTES:
        return field
    return field.with_parts([replace(part, values=np.array(part.values)) for part in field.fields])


def _read_steps(data: Data, field: Field, steps: Array) -> Field:
    """Cut from the data, as a lazy field would read the whole record for any of its steps."""
    layout = field.layout
    named: dict = selection.named_fields(data, layout.variables) if layout.as_tree else {None: data}
    for (name, own), part in zip(named.items(), field.fields, strict=True):
        dim = part.time.dim
        if name is not None and dim not in own[name].dims:
            dim = find_time_dim(own, name, None)
        named[name] = own.isel({dim: np.isin(part.time.steps[part.order], steps)})
    return Field.like(named.get(None, named), layout, field.time)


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

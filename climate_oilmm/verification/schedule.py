"""When a hindcast's forecasts start, and the labels of their starts, leads and valid times."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import xarray as xr

from climate_oilmm.core.checks import whole
from climate_oilmm.core.memory import BAND_VALUES
from climate_oilmm.errors import InputError
from climate_oilmm.field import TimeAxis
from climate_oilmm.field.time.calendars import DAY, GREGORIAN, Calendar
from climate_oilmm.field.time.steps import MonthStep

_SECONDS = {"days": DAY, "hours": 3600, "minutes": 60, "seconds": 1}
# The baselines' dynamics are fitted anew once the past has grown by this share. Much more
# would cost the linear inverse model skill, and so flatter the model.
BASELINE_REFIT_GROWTH = 0.02


@dataclass(frozen=True)
class Fold:
    """Starts that share one fit: their last rows seen, and the rows that it is not fitted on.

    Where `hidden` has no end, it is the future, and each start adds its own past.
    """

    inits: np.ndarray
    hidden: slice

    def n_training(self, n_rows: int) -> int:
        """How many of the `usable` rows the fit spans."""
        return self.hidden.start if self.hidden.stop is None else n_rows

    def usable(self, record: np.ndarray) -> np.ndarray:
        """The record, with NaN in any rows that are left out."""
        if self.hidden.stop is None:
            return record
        usable = record.copy()
        usable[self.hidden] = np.nan
        return usable


@dataclass(frozen=True, eq=False)
class Schedule:
    """The starts of a hindcast.

    Attributes
    ----------
    time
        Every step of the record, absent or not. Its positions are called rows.
    rows
        The rows of the steps that the data have.
    inits
        For each start, the last row that it sees.
    refits
        For each start, whether the model is fitted anew. The first always is.
    leads
        The steps after its init that each start is verified at.
    leave_out
        How many years each fit leaves out, or None where it sees only the past.
    """

    time: TimeAxis
    rows: np.ndarray
    inits: np.ndarray
    refits: np.ndarray
    leads: np.ndarray
    every: int
    leave_out: int | None

    @classmethod
    def plan(
        cls,
        time: TimeAxis,
        start: Any,
        steps: int,
        every: int,
        refit_every: int | None,
        leave_out: int | None = None,
    ) -> "Schedule":
        steps = whole("steps", steps, 1)
        every = whole("every", every, 1)
        if refit_every is not None:
            whole("refit_every", refit_every, 1)
        if not time.regular:
            raise InputError(
                f"{time.dim!r} is irregularly spaced, so forecasts have no common leads. Put the "
                f"data on even steps first, as in data.resample({time.dim}='1D').mean()."
            )
        neither = start is None and leave_out is None
        if neither or np.size(start) != 1 or isinstance(start, slice):
            raise InputError(
                f"start is the first time to forecast, such as '1999', not {start!r}. "
                "Give one, or cross-validate with leave_out=1."
            )
        span = 0.0 if leave_out is None else _steps_left_out(time, leave_out, refit_every)
        steps = min(steps, math.ceil(span)) if span else steps
        record = f"The data run from {time.extent}"
        first = -1 if start is None else np.count_nonzero(~time.within((start, None))) - 1
        if first < 0 and not span:
            raise InputError(
                f"{record}, so start={start!r} leaves nothing to learn from. Choose a later start, "
                f"such as {time.label(2 * len(time) // 3)!r}."
            )
        # The first year is forecast too, from an absent step before it.
        origin = time.steps[0] - (first < 0)
        rows = (time.steps - origin).astype(np.int64)
        inits = np.union1d(0, rows)
        elapsed = inits - inits[max(first, 0)]
        due = (elapsed >= 0) & (elapsed % every == 0) & (elapsed + steps <= elapsed[-1])
        if not due.any():
            raise InputError(
                f"{record}, so start={start!r} leaves {elapsed[-1]:.0f} steps to verify against, "
                f"fewer than steps={steps}. Choose an earlier start or fewer steps."
            )
        refits = []
        last_fit = None
        for now in elapsed[due]:
            refits.append(last_fit is None or now - last_fit >= (span or refit_every or np.inf))
            last_fit = now if refits[-1] else last_fit
        axis = time.at_steps(origin + np.arange(rows[-1] + 1))
        leads = np.arange(1, steps + 1)
        return cls(axis, rows, inits[due], np.array(refits), leads, every, leave_out)

    def __len__(self) -> int:
        return len(self.inits)

    @property
    def steps(self) -> int:
        return int(self.leads[-1])

    @cached_property
    def folds(self) -> list[Fold]:
        """The starts of each fit, and the rows that it does not see."""
        folds = []
        for inits in np.split(self.inits, np.flatnonzero(self.refits)[1:]):
            # What follows a forecast closely would give it away, so a further year is hidden.
            stop = inits[-1] + 1 + self.steps + math.ceil(self.time.steps_per_year or 1)
            folds.append(Fold(inits, slice(inits[0] + 1, stop if self.leave_out else None)))
        return folds

    @cached_property
    def baseline_folds(self) -> list[Fold]:
        """The same for the baselines, which keep learning however seldom the model is fitted."""
        if self.leave_out:
            return self.folds
        groups = np.split(self.inits, np.flatnonzero(self.grown(BASELINE_REFIT_GROWTH))[1:])
        return [Fold(inits, slice(inits[0] + 1, None)) for inits in groups]

    def grown(self, share: float) -> np.ndarray:
        """Marks the first start, and each by which the past has grown by this share once more."""
        age = np.log((self.inits + 1) / (self.inits[0] + 1)) // np.log1p(share)
        return np.diff(age, prepend=-1) > 0

    @cached_property
    def valid_rows(self) -> np.ndarray:
        """The row that each (start, lead) forecasts."""
        return self.inits[:, None] + self.leads

    @property
    def band_width(self) -> int:
        """How many places are read at once: as in a lazy record's chunks, or fewer."""
        return max(BAND_VALUES // max(len(self.rows), self.valid_rows.size), 1)

    @property
    def periods(self) -> tuple[float, ...]:
        """The lengths of the year and the day in steps, where the steps resolve them."""
        return tuple(n for n in (self.time.steps_per_year, self.time.steps_per_day) if n and n >= 2)

    @property
    def groups(self) -> dict[str, np.ndarray]:
        """The start month and the season, 0 for DJF, of each (start, lead), if there are any."""
        months = self.time.month
        if months is None or (self.time.steps_per_year or 0) < 2:
            return {}
        # A running mean belongs to the season of its middle.
        middles = self.valid_rows - (self.leads[0] - 1) // 2
        start_month = np.broadcast_to(months[self.inits, None], middles.shape)
        return {"season": months[middles] % 12 // 3, "start_month": start_month}

    @cached_property
    def labels(self) -> np.ndarray:
        """Each row's time, moved to the start of its year, month or day, as climpred expects."""
        axis = self.time
        notation = axis.notation
        time_step = axis.time_step
        calendar = axis.notation.calendar
        if calendar is None:
            return axis.stamps
        if isinstance(time_step, MonthStep):
            months = time_step.first_months(axis.steps)
            if time_step.step % 12 == 0:
                months = (months + min(time_step.span, 12) // 2) // 12 * 12
            calendar = calendar if notation.kind == "cftime" else Calendar(GREGORIAN)
            instants = calendar.month_start(months)
        elif time_step.step % DAY == 0:
            starts, ends = time_step.intervals(axis.steps).T
            instants = np.minimum(starts + DAY / 2, (starts + ends) / 2) // DAY * DAY
        else:
            instants = time_step.stamps(axis.steps)
        if notation.kind == "datetime64":
            return notation.write(instants)
        if notation.kind != "cftime" and calendar.name == GREGORIAN:
            return instants.astype(np.int64).astype("M8[s]")
        return calendar.to_cftime(instants)

    @property
    def init(self) -> xr.Variable:
        attrs = {"long_name": "last time step seen"}
        if self.time.notation.calendar:
            attrs["standard_name"] = "forecast_reference_time"
        return xr.Variable("init", self.labels[self.inits], attrs)

    @property
    def lead(self) -> xr.Variable:
        step = self.time.time_step.step
        if isinstance(self.time.time_step, MonthStep):
            units = "months" if step % 12 else "years"
            step = step if step % 12 else step // 12
        elif self.time.notation.calendar or self.time.stamps.dtype.kind == "m":
            units = next((unit for unit, size in _SECONDS.items() if step % size == 0), "seconds")
            step = step / _SECONDS[units]
        else:
            units = str(self.time.attrs.get("units") or "1")
        leads = step * self.leads
        integral = step % 1 == 0 and leads[-1] < 2**31
        attrs = {"long_name": "lead", "units": units}
        return xr.Variable("lead", leads.astype(np.int32) if integral else leads, attrs)

    @property
    def valid_time(self) -> xr.Variable:
        attrs = {"standard_name": "time"} if self.time.notation.calendar else {}
        attrs["long_name"] = "time step forecast"
        return xr.Variable(("init", "lead"), self.labels[self.valid_rows], attrs)


def _steps_left_out(time: TimeAxis, years: int, refit_every: int | None) -> float:
    """Plain numbers have no years, so each of their steps counts as one."""
    span = whole("leave_out", years, 1) * (time.steps_per_year or 1)
    if refit_every is not None:
        raise InputError("leave_out fits anew for the years that it leaves out. Omit refit_every.")
    length = (np.ptp(time.steps) + 1) / span * years
    least = 4 * years + 2
    if length < least:
        raise InputError(
            f"leave_out={years} needs at least {least} years, and the data cover {length:.1f}. "
            "Leave out fewer, or give start= instead."
        )
    return span

"""The time axis: times as numbered steps, for one record or an ensemble, and their names."""

import json
from dataclasses import asdict, dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import xarray as xr

from climate_oilmm.errors import InputError
from climate_oilmm.field.cf import axes
from climate_oilmm.field.cf.metadata import portable_attrs
from climate_oilmm.field.cf.records import attrs_from_json, attrs_to_json
from climate_oilmm.field.time.calendars import DAY, Calendar
from climate_oilmm.field.time.notation import Notation, TimeCoordinate, as_stamps, show
from climate_oilmm.field.time.steps import (
    FixedStep,
    MonthStep,
    TimeStep,
    infer_season,
    infer_time_step,
)

# In steps. A short member's slow modes decorrelate before the next member begins.
MIN_MEMBER_PERIOD = 1000
_FREQUENCIES = {"1-yearly": "annual", "3-monthly": "seasonal", "7-daily": "weekly"}
# Not the locale's, so that a table is the same on every machine.
MONTHS = ("Jan", "Feb", "Mar", "Apr", "May", "Jun", "Jul", "Aug", "Sep", "Oct", "Nov", "Dec")
# A DataArray holds no bounds, so its time says which months it is a mean of, from each stamp's own.
AVERAGED = "months_averaged"


@dataclass(frozen=True)
class Members:
    """An ensemble's members as one record, laid end to end with long gaps between them.

    The last member lies at the true steps, and each earlier one a `period` before the next.
    `labels` are those along `dim`.
    """

    dim: str
    labels: list
    period: float

    @classmethod
    def of(cls, dim: str, labels: list, span: float, steps_per_year: float | None) -> "Members":
        """Leave gaps at least as long as the `span` of one member, and keep the seasons."""
        year = max(steps_per_year or 1, 1)
        return cls(
            dim, labels, float(round(np.ceil(max(2 * span, MIN_MEMBER_PERIOD) / year) * year))
        )

    def laid_out(self, steps: np.ndarray) -> np.ndarray:
        """Give these true steps, which count from 0, for one member after another."""
        return (steps + self.period * np.arange(1 - len(self.labels), 1)[:, None]).ravel()

    def refuse_early(self, steps: np.ndarray) -> None:
        """Raise for true steps that would be taken for those of an earlier member."""
        if self.before_last(steps).any():
            raise InputError(
                f"A model of an ensemble reaches {self.period // 4:.0f} steps before its record "
                "at most. Leave out the earlier times."
            )

    def before_last(self, steps: np.ndarray) -> np.ndarray:
        """Count how many members come after the one that each step belongs to."""
        return np.ceil(-0.25 - steps / self.period).clip(0, len(self.labels) - 1)


@dataclass(frozen=True, eq=False)
class TimeAxis:
    """A set of times, numbered in steps from an origin, with a calendar and a way of stamping.

    Attributes
    ----------
    stamps
        The times, of the input's own type.
    steps
        Their positions in steps since the origin. Whole numbers on a regular axis.
    bounded
        Whether the input had time bounds, so that results are given them too.
    season
        The first and last dates, as mmdd, of a record that covers only part of each year.
    members
        For an ensemble: how its members follow each other along the steps.
    """

    dim: str
    stamps: np.ndarray
    steps: np.ndarray
    notation: Notation
    time_step: TimeStep
    attrs: dict
    bounded: bool = False
    season: tuple[int, int] | None = None
    members: Members | None = None

    @classmethod
    def from_coordinate(
        cls, coordinate: xr.Variable, bounds: np.ndarray | None = None
    ) -> "TimeAxis":
        """Read a time coordinate and its (n, 2) bounds, keeping the order of the steps."""
        found = TimeCoordinate.of(coordinate, bounds)
        instants = found.instants
        edges = found.edges
        calendar = found.notation.calendar
        order = np.argsort(instants)
        time_step = infer_time_step(
            instants[order], None if edges is None else edges[order], calendar
        )
        if edges is not None and isinstance(time_step, MonthStep):
            steps = time_step.locate(edges.mean(axis=1))
        else:
            steps = time_step.locate_stamps(instants)
        if bounds is None and "bounds" in {**coordinate.attrs, **coordinate.encoding}:
            found.warn_of_lost_bounds(time_step)
        attrs = portable_attrs(coordinate.attrs)
        axis = cls(
            found.dim, found.stamps, steps, found.notation, time_step, attrs, edges is not None
        )
        axis._refuse_shared_steps(found.stamps)
        if calendar is None:
            return axis
        if edges is not None and isinstance(time_step, MonthStep) and np.ptp(edges[0]) < 15 * DAY:
            axis = axis._stamped_within(time_step)
        return replace(axis, season=infer_season(axis._middles[order], axis._seconds, calendar))

    def place(self, coordinate: xr.Variable, bounds: np.ndarray | None = None) -> "TimeAxis":
        """Put the time coordinate of other data on this axis, keeping the order of its steps."""
        found = TimeCoordinate.of(coordinate, bounds, self.notation)
        if (found.notation.calendar is None) != (self.notation.calendar is None):
            raise InputError(
                f"The data have times such as {show(found.stamps[0])}, but the model has times "
                f"such as {show(self.stamps[0])}. Give {self.dim!r} times of the model's kind."
            )
        if self.notation.calendar and self.regular:
            # Running means overlap, so their intervals are longer than their step.
            span = self.time_step.span * self._seconds / self.time_step.step
            found.check_not_coarser(max(self._seconds, span), self.frequency)
        steps = by_stamp = self._locate(found.instants, found.notation)
        if found.edges is not None and self.regular and self.time_step.span:
            middles = self._from_calendar(found.edges.mean(axis=1), found.notation)
            steps = self.time_step.locate(middles)
        if found.notation.is_like(self.notation) and (steps == by_stamp).all():
            placed = replace(self, stamps=found.stamps, steps=steps)
        else:
            placed = self.at_steps(steps)
        placed._refuse_shared_steps(found.stamps)
        if self.members:
            self.members.refuse_early(steps)
        return placed

    def counted_as(self, placed: "TimeAxis") -> "TimeAxis | None":
        """Give these times the steps that they have on another axis, if the two keep in step."""
        time_step = self.time_step
        ahead = np.unique(placed.steps - self.steps)
        monthly = isinstance(time_step, MonthStep)
        if len(ahead) > 1 or not (monthly or self.notation.calendar == placed.notation.calendar):
            return None
        origin: Any = (
            time_step.origin - (int(ahead[0]) if monthly else ahead.item()) * time_step.step
        )
        return replace(
            self, dim=placed.dim, steps=placed.steps, time_step=replace(time_step, origin=origin)
        )

    def stamped_like(self, other: "TimeAxis | None") -> "TimeAxis":
        """Give these steps as another axis, which counts steps alike, would write them."""
        if other is None:
            return self
        return replace(
            self,
            stamps=other.at_steps(self.steps).stamps,
            notation=other.notation,
            time_step=other.time_step,
            attrs=other.attrs,
            bounded=other.bounded,
        )

    def repeated(self, dim: str, labels: list) -> "TimeAxis":
        """Give these times once for each member of an ensemble."""
        members = Members.of(dim, labels, self.steps.max() + 1, self.steps_per_year)
        stamps = np.tile(self.stamps, len(labels))
        return replace(self, stamps=stamps, steps=members.laid_out(self.steps), members=members)

    def __len__(self) -> int:
        return len(self.steps)

    def __getitem__(self, indexer: Any) -> "TimeAxis":
        stamps = np.atleast_1d(self.stamps[indexer])
        steps = np.atleast_1d(self.steps[indexer])
        return replace(self, stamps=stamps, steps=steps)

    @property
    def elapsed(self) -> np.ndarray:
        """The true steps, on which the members of an ensemble coincide."""
        if self.members is None:
            return self.steps
        return self.steps + self.members.period * self.members.before_last(self.steps)

    @property
    def regular(self) -> bool:
        """Whether the record lies on whole steps. It may still have holes."""
        return self.time_step.regular

    @property
    def frequency(self) -> str:
        """The spacing in words: "monthly", "6-hourly", "irregular"."""
        step = self.time_step.step
        if not self.regular:
            return "irregular"
        if self.notation.calendar is None:
            return "evenly spaced"
        if isinstance(self.time_step, MonthStep):
            name = f"{step}-monthly" if step % 12 else f"{step // 12}-yearly"
        elif step % 3600:
            return f"{step:g}-second" if step % 60 else f"{step / 60:g}-minute"
        else:
            name = f"{step / 3600:g}-hourly" if step % DAY else f"{step / DAY:g}-daily"
        return _FREQUENCIES.get(name, name.removeprefix("1-"))

    @property
    def steps_per_year(self) -> float | None:
        """The mean number of steps in a year, or None for plain numbers."""
        if isinstance(self.time_step, MonthStep):
            return 12 / self.time_step.step
        calendar = self.notation.calendar
        return calendar.year / self.time_step.step if calendar else None

    @property
    def period_unit(self) -> tuple[float, str]:
        """The number of steps in a unit that suits the periods of oscillations, and its name."""
        year = self.steps_per_year
        day = self.steps_per_day
        if year is None or day is None:
            return 1.0, "steps"
        return (year, "years") if year < 50 else (day, "days")

    @property
    def steps_per_day(self) -> float | None:
        """The mean number of steps in a day, or None for plain numbers."""
        return DAY / self._seconds if self.notation.calendar else None

    @cached_property
    def year_phase(self) -> np.ndarray | None:
        """The share of the year that has passed at the middle of each interval."""
        if isinstance(self.time_step, MonthStep):
            return (self.time_step.first_months(self.elapsed) + self.time_step.span / 2) % 12 / 12
        calendar = self.notation.calendar
        return calendar.year_phase(self._middles) if calendar else None

    @cached_property
    def day_phase(self) -> np.ndarray | None:
        """The share of the day that has passed at the middle of each interval."""
        if isinstance(self.time_step, MonthStep):
            return np.full(len(self), 0.5)
        return self._middles % DAY / DAY if self.notation.calendar else None

    @cached_property
    def month(self) -> np.ndarray | None:
        """The month, 1 to 12, at the middle of each interval."""
        calendar = self.notation.calendar
        return calendar.month_of(self._middles) % 12 + 1 if calendar else None

    @cached_property
    def dates(self) -> np.ndarray | None:
        """The stamps as datetime64 or cftime, however the input wrote them."""
        if self.notation.calendar is None:
            return None
        return self.notation.as_dates(self.stamps, keep_days=isinstance(self.time_step, FixedStep))

    def at_steps(self, steps: Any) -> "TimeAxis":
        """Give any steps, past or future, stamped in the input's convention."""
        steps = np.array(steps, dtype=np.float64, ndmin=1)
        stamps = self.notation.write(self.time_step.stamps(replace(self, steps=steps).elapsed))
        if len(self) and np.can_cast(self.stamps.dtype, stamps.dtype):
            # The record's own steps keep their stamps, even those that stray from the convention.
            rank = np.searchsorted(self.steps, steps, sorter=self._order)
            nearest = self._order[rank.clip(max=len(self) - 1)]
            known = self.steps[nearest] == steps
            stamps[known] = self.stamps[nearest[known]]
        return replace(self, stamps=stamps, steps=steps)

    def following(self, count: int) -> "TimeAxis":
        """Give the next steps after the last. A record of one season a year stays in season."""
        last = self.steps.max()
        calendar = self.notation.calendar
        if self.season is None or calendar is None:
            return self.at_steps(last + np.arange(1, count + 1))
        first_day, last_day = self.season
        steps = np.empty(0)
        while len(steps) < count:
            year = last + np.arange(1, np.ceil(calendar.year / self._seconds) + 1)
            days = calendar.month_and_day(self.time_step.intervals(year).mean(axis=1))
            in_season = (days - first_day) % 1300 <= (last_day - first_day) % 1300
            steps = np.append(steps, year[in_season])
            last = year[-1]
        return self.at_steps(steps[:count])

    def at(self, times: Any) -> "TimeAxis":
        """Put a user's times on this axis, in their order.

        Any day of a month means that month, and any hour of a day that day. The exception is times
        that are all stamps of this axis, which mean their own steps even if stamped at the end.
        """
        if isinstance(times, slice):
            raise InputError(
                "A slice does not say which times are wanted. List them, for example with "
                "xr.date_range(start, end, freq=...) or ds.time.sel(time=slice(start, end))."
            )
        values = np.ravel(times)
        first, last = self._spans(values, numbers_are_years=False)
        if not (isinstance(self.time_step, MonthStep) or self._whole_days):
            return self.at_steps(self.time_step.locate_stamps(first))
        if (last > first).any():
            return self.at_steps(self.time_step.locate(first + np.minimum(last - first, DAY) / 2))
        stamps = as_stamps(values, "times")
        own_type = stamps.dtype.kind in "iuf" or Notation.of(stamps).is_like(self.notation)
        return self.at_steps(
            (self.time_step.locate_stamps if own_type else self.time_step.locate)(first)
        )

    def within(self, period: slice | tuple) -> np.ndarray:
        """Tell which times lie in a period such as ``("1991", "2020")``, both ends included."""
        ends = (period.start, period.stop) if isinstance(period, slice) else period
        if not isinstance(ends, tuple | list) or len(ends) != 2:
            raise InputError(
                f"A period is a start and an end, as ('1991', '2020'), not {period!r}."
            )
        inside = np.ones(len(self), dtype=bool)
        for side, end in enumerate(ends):
            if end is not None:
                limit = self._spans(np.ravel(end), numbers_are_years=True)[side]
                beyond = self._coarsen(self._middles) - self._coarsen(limit)
                inside &= beyond <= 0 if side else beyond >= 0
        return inside

    def label(self, i: int) -> str:
        """Name a time for a message or a title, as exactly as the spacing calls for."""
        calendar = self.notation.calendar
        if calendar is None:
            return str(self.stamps[i])
        steps = self.elapsed[[i]]
        if isinstance(self.time_step, MonthStep):
            date = calendar.format(self.time_step.intervals(steps).mean()).split()[0]
            return date.rsplit("-", 1 if self.time_step.step % 12 else 2)[0]
        if self._whole_days:
            # A day that runs from 18:00 is known by the date on which most of it falls.
            return calendar.format(self.time_step.intervals(steps)[0, 0] + DAY / 2 - 1).split()[0]
        return calendar.format(self.time_step.stamps(steps)[0]).removesuffix(":00")

    def label_without_bounds(self, i: int) -> str:
        """Name a time for a table. A running mean goes by its stamp, and not by its middle."""
        time_step = self.time_step
        calendar = self.notation.calendar
        start, end = time_step.intervals(self.steps[[i]])[0]
        # One interval alone does not show whether it is a step or a run of steps.
        running = time_step.span > time_step.step or len(self) == 1
        if calendar is None or not running or end - start <= DAY:
            return self.label(i)
        date = calendar.format(
            np.clip(time_step.stamps(self.steps[[i]])[0], start, end - 1)
        ).split()[0]
        if not isinstance(time_step, MonthStep):
            return date if self._whole_days else self.label(i)
        years = time_step.step % 12 == 0 and (len(self) > 1 or time_step.origin % 12 == 0)
        return date.rsplit("-", 2 if years else 1)[0]

    def coordinate(self) -> xr.Variable:
        """Give the time coordinate of a result."""
        return xr.Variable(self.dim, self.stamps, dict(self.attrs))

    def bounds(self) -> np.ndarray | None:
        """Give the (n, 2) bounds of a result, where the input had bounds."""
        return self.notation.write(self.time_step.intervals(self.steps)) if self.bounded else None

    def to_dataset(self) -> xr.Dataset:
        """Describe the axis in plain numbers and JSON, which any netCDF reader leaves alone."""
        parameters = asdict(self.time_step)
        parameters.pop("calendar", None)
        description = {
            "dim": self.dim,
            "notation": asdict(self.notation),
            "ruler_kind": "month" if isinstance(self.time_step, MonthStep) else "even",
            "ruler": parameters,
            "attrs": attrs_to_json(self.attrs),
            "bounded": self.bounded,
            "season": self.season,
            "members": self.members and attrs_to_json(asdict(self.members)),
            "stamp_dtype": self.stamps.dtype.name,
        }
        if self.notation.kind == "cftime":
            stamps = self.notation.read(self.stamps)
        else:
            stamps = self.stamps.astype(np.int64) if self.stamps.dtype.kind in "Mm" else self.stamps
        return xr.Dataset(
            {"steps": ("time_entry", self.steps), "stamps": ("time_entry", stamps)},
            attrs={"time_axis": json.dumps(description)},
        )

    @classmethod
    def from_dataset(cls, ds: xr.Dataset) -> "TimeAxis":
        """Undo `to_dataset`."""
        description = json.loads(ds.attrs["time_axis"])
        notation = Notation(**description["notation"])
        members = description.get("members")
        time_step: TimeStep
        if description["ruler_kind"] == "month":
            time_step = MonthStep(Calendar(notation.calendar_name), **description["ruler"])
        else:
            time_step = FixedStep(**description["ruler"])
        stamps = ds["stamps"].to_numpy()
        if notation.kind == "cftime":
            stamps = notation.write(stamps)
        return cls(
            dim=description["dim"],
            stamps=stamps.astype(description["stamp_dtype"]),
            steps=ds["steps"].to_numpy(),
            notation=notation,
            time_step=time_step,
            attrs=attrs_from_json(description["attrs"]),
            bounded=description["bounded"],
            season=tuple(description["season"]) if description["season"] else None,
            members=members and Members(**attrs_from_json(members)),
        )

    @cached_property
    def _middles(self) -> np.ndarray:
        return self.time_step.intervals(self.elapsed).mean(axis=1)

    @cached_property
    def _order(self) -> np.ndarray:
        return np.argsort(self.steps, kind="stable")

    @property
    def _seconds(self) -> float:
        """The mean length of a step."""
        if isinstance(self.time_step, MonthStep):
            return self.time_step.step * self.time_step.calendar.year / 12
        return self.time_step.step

    @property
    def _whole_days(self) -> bool:
        return (
            self.notation.calendar is not None and self.regular and self.time_step.step % DAY == 0
        )

    def _stamped_within(self, months: MonthStep) -> "TimeAxis":
        """Short bounds are widened to whole months, which must still hold their stamps."""
        starts, ends = months.intervals(self.steps).T
        instants = self.notation.read(self.stamps)
        if ((starts <= instants) & (instants <= ends)).all():
            return self
        plain = MonthStep(months.calendar, months.origin, months.step, months.span)
        return replace(self, stamps=self.notation.write(starts), time_step=plain)

    def _coarsen(self, instants: np.ndarray) -> np.ndarray:
        """Drop the detail that the spacing makes meaningless, such as the day of a month."""
        if isinstance(self.time_step, MonthStep):
            return self.time_step.calendar.month_of(instants)
        return instants // DAY if self._whole_days else instants

    def _spans(self, values: np.ndarray, *, numbers_are_years: bool) -> np.ndarray:
        """Give the first and last instants that a user's times name, as (2, n)."""
        calendar = self.notation.calendar
        kind = self.notation.kind
        if calendar is None:
            wanted = "m" if self.stamps.dtype.kind == "m" else "iuf"
            if values.dtype.kind not in wanted:
                raise InputError(
                    f"{self.dim!r} holds plain numbers such as {self.label(0)}, not dates. "
                    "Give times of the same kind."
                )
            return np.tile(self.notation.read(as_stamps(values, "times")), (2, 1))
        if values.dtype.kind in "iuf" and values.size:
            years = bool(((values % 1 == 0) & (values >= 0) & (values <= 9999)).all())
            annual = self.frequency == "annual" and kind != "elapsed"
            if years and (numbers_are_years or annual):
                values = values.astype(np.int64).astype(str)
            elif kind in ("datetime64", "cftime"):
                raise InputError(
                    f"{self.dim!r} holds dates, so the number {values[0]} is not a time. "
                    f"Give dates such as {self.label(0)!r}."
                )
        if values.size and isinstance(values[0], str):
            clip = numbers_are_years or isinstance(self.time_step, MonthStep)
            return np.array([calendar.parse(str(text), clip=clip) for text in values]).T
        stamps = as_stamps(values, "times")
        notation = self.notation if stamps.dtype.kind in "iuf" else Notation.of(stamps)
        return np.tile(self._from_calendar(notation.read(stamps), notation), (2, 1))

    def _locate(self, instants: np.ndarray, notation: Notation) -> np.ndarray:
        return self.time_step.locate_stamps(self._from_calendar(instants, notation))

    def _from_calendar(self, instants: np.ndarray, notation: Notation) -> np.ndarray:
        """Move instants to this axis's calendar, keeping their dates."""
        source = notation.calendar
        target = self.notation.calendar
        if source is None or target is None or source == target:
            return instants
        return target.join(*source.split(instants), clip=isinstance(self.time_step, MonthStep))

    def _refuse_shared_steps(self, stamps: np.ndarray) -> None:
        shared = np.flatnonzero(np.diff(self.steps[self._order]) == 0)
        if shared.size:
            first, second = self._order[shared[0] : shared[0] + 2]
            raise InputError(
                f"{show(stamps[first])} and {show(stamps[second])} in {self.dim!r} are the same "
                f"{self.frequency} step, {self.label(first)}. Drop one, or average finer data to "
                f"{self.frequency} values with data.resample."
            )


def season_attrs(time: TimeAxis) -> dict[str, str]:
    """For the time coordinate of means over several months, which `time` has the bounds of."""
    bounds = time.bounds()
    if bounds is None or not isinstance(time.time_step, MonthStep) or time.stamps.dtype.kind != "M":
        return {}
    offsets = (bounds.astype("M8[M]") - time.stamps.astype("M8[M]")[:, None]).astype(int)
    alike = (offsets == offsets[0]).all()
    return {AVERAGED: f"{offsets[0, 0]} to {offsets[0, 1] - 1}"} if alike else {}


def time_of_result(data: xr.Dataset, dim: str) -> TimeAxis:
    """With the seasons that either its bounds or `season_attrs` give."""
    stamps, bounds = axes.time_coordinate(data, dim)
    if bounds is None and AVERAGED in stamps.attrs and stamps.dtype.kind == "M":
        ends = np.array(stamps.attrs[AVERAGED].split(" to "), int) + np.arange(2)
        bounds = (stamps.to_numpy().astype("M8[M]")[:, None] + ends).astype(stamps.dtype)
    return TimeAxis.from_coordinate(stamps, bounds)


def season_name(time: TimeAxis) -> str | None:
    """As in Dec 2015-Feb 2016 or Jun-Aug 2016, for several months that are not whole years."""
    if not isinstance(time.time_step, MonthStep):
        return None
    edges = time.time_step.intervals(time.steps)
    calendar = time.time_step.calendar
    (year, first), (last_year, last) = (
        map(int, calendar.format(instant).split()[0].rsplit("-", 2)[:2])
        for instant in (edges.min() + 1, edges.max() - 1)
    )
    if (year, first) == (last_year, last) or (first, last) == (1, 12):
        return None
    start = MONTHS[first - 1] if year == last_year else f"{MONTHS[first - 1]} {year}"
    return f"{start}-{MONTHS[last - 1]} {last_year}"

"""The time axis: times as numbered steps, for one record or an ensemble, and their names."""

import json
from dataclasses import asdict, dataclass, replace
from functools import cached_property, partial
from typing import Any

import numpy as np
import xarray as xr

from climate_oilmm.errors import InputError, warn
from climate_oilmm.field.cf import axes
from climate_oilmm.field.cf.metadata import portable_attrs
from climate_oilmm.field.cf.records import attrs_from_json, attrs_to_json
from climate_oilmm.field.time.calendars import DAY, Calendar
from climate_oilmm.field.time.notation import Notation, as_stamps, read_coordinate, show
from climate_oilmm.field.time.steps import FixedStep, MonthStep, infer_season, infer_time_step

# In steps. A short member's slow modes decorrelate before the next member begins.
MIN_MEMBER_PERIOD = 1000
_FREQUENCIES = {"1-yearly": "annual", "3-monthly": "seasonal", "7-daily": "weekly"}
# The least and most days between consecutive stamps of each frequency.
_DAYS_APART = {"daily": (1, 1), "monthly": (28, 31), "seasonal": (89, 92), "annual": (360, 366)}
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
    time_step: FixedStep | MonthStep
    attrs: dict
    bounded: bool = False
    season: tuple[int, int] | None = None
    members: Members | None = None

    @classmethod
    def from_coordinate(cls, coordinate: xr.Variable, bounds: Any = None) -> "TimeAxis":
        """Read a time coordinate and any (n, 2) bounds, keeping the order of the steps."""
        dim = str(coordinate.dims[0])
        stamps, notation, instants, edges = read_coordinate(coordinate, bounds)
        calendar = notation.calendar
        bounded = edges is not None
        order = np.argsort(instants)
        time_step = infer_time_step(instants[order], edges[order] if bounded else None, calendar)
        steps = time_step.locate_stamps(instants)
        if isinstance(time_step, MonthStep) and bounded:
            steps = time_step.locate(edges.mean(axis=1))
        elif isinstance(time_step, MonthStep) and axes.reference(coordinate, "bounds"):
            _warn_of_lost_bounds(dim, time_step, instants)
        attrs = portable_attrs(coordinate.attrs)
        axis = cls(dim, stamps, steps, notation, time_step, attrs, bounded)
        axis._refuse_shared_steps(stamps)
        if calendar is None:
            return axis
        if isinstance(time_step, MonthStep) and bounded and np.ptp(edges[0]) < 15 * DAY:
            # Short bounds are widened to whole months, which must still hold their stamps.
            starts, ends = time_step.intervals(steps).T
            if ((instants < starts) | (instants > ends)).any():
                plain = MonthStep(calendar, time_step.origin, time_step.step, time_step.span)
                axis = replace(axis, stamps=notation.write(starts), time_step=plain)
        return replace(axis, season=infer_season(axis._middles[order], axis._seconds, calendar))

    def place(self, coordinate: xr.Variable, bounds: np.ndarray | None = None) -> "TimeAxis":
        """Put the time coordinate of other data on this axis, keeping the order of its steps."""
        stamps, notation, instants, edges = read_coordinate(coordinate, bounds, self.notation)
        if (notation.calendar is None) != (self.notation.calendar is None):
            raise InputError(
                f"The data have times such as {show(stamps[0])}, but the model has times "
                f"such as {show(self.stamps[0])}. Give {self.dim!r} times of the model's kind."
            )
        if notation.calendar and self.regular:
            self._check_not_coarser(instants, edges)
        steps = by_stamp = self.time_step.locate_stamps(self._from_calendar(instants, notation))
        if edges is not None and self.regular and self.time_step.span:
            steps = self.time_step.locate(self._from_calendar(edges.mean(axis=1), notation))
        own = notation.is_like(self.notation) and (steps == by_stamp).all()
        placed = replace(self, stamps=stamps, steps=steps) if own else self.at_steps(steps)
        placed._refuse_shared_steps(stamps)
        if self.members:
            self.members.refuse_early(steps)
        return placed

    def counted_as(self, placed: "TimeAxis") -> "TimeAxis | None":
        """Give these times the steps that they have on another axis, if the two keep in step."""
        own: Any = self.time_step
        ahead = np.unique(placed.steps - self.steps)
        monthly = isinstance(own, MonthStep)
        if len(ahead) > 1 or not (monthly or self.notation.calendar == placed.notation.calendar):
            return None
        shift = int(ahead[0]) if monthly else ahead.item()
        own = replace(own, origin=own.origin - shift * own.step)
        return replace(self, dim=placed.dim, steps=placed.steps, time_step=own)

    def stamped_like(self, other: "TimeAxis | None") -> "TimeAxis":
        """Give these steps as another axis, which counts steps alike, would write them."""
        if other is None:
            return self
        style = {key: getattr(other, key) for key in ("notation", "time_step", "attrs", "bounded")}
        return replace(self, stamps=other.at_steps(self.steps).stamps, **style)

    def repeated(self, dim: str, labels: list) -> "TimeAxis":
        """Give these times once for each member of an ensemble."""
        # The gaps are at least as long as a member, and keep the seasons.
        year = max(self.steps_per_year or 1, 1)
        years = np.ceil(max(2 * (self.steps.max() + 1), MIN_MEMBER_PERIOD) / year)
        members = Members(dim, labels, float(round(years * year)))
        steps = np.add.outer(members.period * np.arange(1 - len(labels), 1), self.steps).ravel()
        return replace(self, stamps=np.tile(self.stamps, len(labels)), steps=steps, members=members)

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
        return self._middles % DAY / DAY if self.notation.calendar else None

    @cached_property
    def month(self) -> np.ndarray | None:
        """The month, 1 to 12, at the middle of each interval."""
        calendar = self.notation.calendar
        return calendar.month_of(self._middles) % 12 + 1 if calendar else None

    @cached_property
    def dates(self) -> np.ndarray | None:
        """The stamps as datetime64 or cftime, however the input wrote them."""
        return self.as_dates(self.stamps) if self.notation.calendar else None

    def as_dates(self, stamps: np.ndarray) -> np.ndarray:
        return self.notation.as_dates(stamps, keep_days=isinstance(self.time_step, FixedStep))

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
        if (last == first).all():
            stamps = as_stamps(values, "times")
            if stamps.dtype.kind in "iuf" or Notation.of(stamps).is_like(self.notation):
                return self.at_steps(self.time_step.locate_stamps(first))
        return self.at_steps(self.time_step.locate(first + np.minimum(last - first, DAY) / 2))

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
        start, end = self.time_step.intervals(steps)[0]
        if isinstance(self.time_step, MonthStep):
            return calendar.format((start + end) / 2, 2 if self.time_step.step % 12 else 1)
        if self._whole_days:
            # A day that runs from 18:00 is known by the date on which most of it falls.
            return calendar.format(start + DAY / 2 - 1, 3)
        return calendar.format(self.time_step.stamps(steps)[0]).removesuffix(":00")

    @property
    def extent(self) -> str:
        """Name the earliest and the latest time, as in "1991-01 to 2020-12"."""
        return f"{self.label(int(self.steps.argmin()))} to {self.label(int(self.steps.argmax()))}"

    def label_without_bounds(self, i: int) -> str:
        """Name a time for a table. A running mean goes by its stamp, and not by its middle."""
        time_step = self.time_step
        calendar = self.notation.calendar
        start, end = time_step.intervals(self.steps[[i]])[0]
        # One interval alone does not show whether it is a step or a run of steps.
        running = time_step.span > time_step.step or len(self) == 1
        if calendar is None or not running or end - start <= DAY:
            return self.label(i)
        instant = np.clip(time_step.stamps(self.steps[[i]])[0], start, end - 1)
        if not isinstance(time_step, MonthStep):
            return calendar.format(instant, 3) if self._whole_days else self.label(i)
        years = time_step.step % 12 == 0 and (len(self) > 1 or time_step.origin % 12 == 0)
        return calendar.format(instant, 1 if years else 2)

    def coordinate(self) -> xr.Variable:
        return xr.Variable(self.dim, self.stamps, dict(self.attrs))

    def bounds(self) -> np.ndarray | None:
        """Give the (n, 2) bounds of a result, where the input had bounds."""
        return self.notation.write(self.time_step.intervals(self.steps)) if self.bounded else None

    def to_dataset(self) -> xr.Dataset:
        """Describe the axis in plain numbers and JSON, which any netCDF reader leaves alone."""
        description = {
            "dim": self.dim,
            "notation": asdict(self.notation),
            "ruler_kind": "month" if isinstance(self.time_step, MonthStep) else "even",
            "ruler": {k: v for k, v in asdict(self.time_step).items() if k != "calendar"},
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
        arrays = {"steps": ("time_entry", self.steps), "stamps": ("time_entry", stamps)}
        return xr.Dataset(arrays, attrs={"time_axis": json.dumps(description)})

    @classmethod
    def from_dataset(cls, ds: xr.Dataset) -> "TimeAxis":
        """Undo `to_dataset`."""
        description = json.loads(ds.attrs["time_axis"])
        notation = Notation(**description["notation"])
        members = description.get("members")
        calendar = Calendar(notation.calendar_name)
        kinds: dict = {"month": partial(MonthStep, calendar), "even": FixedStep}
        stamps = ds["stamps"].to_numpy()
        if notation.kind == "cftime":
            stamps = notation.write(stamps)
        return cls(
            dim=description["dim"],
            stamps=stamps.astype(description["stamp_dtype"]),
            steps=ds["steps"].to_numpy(),
            notation=notation,
            time_step=kinds[description["ruler_kind"]](**description["ruler"]),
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
        return bool(self.notation.calendar) and self.regular and self.time_step.step % DAY == 0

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

    def _from_calendar(self, instants: np.ndarray, notation: Notation) -> np.ndarray:
        """Move instants to this axis's calendar, keeping their dates."""
        source = notation.calendar
        target = self.notation.calendar
        if source is None or target is None or source == target:
            return instants
        return target.join(*source.split(instants), clip=isinstance(self.time_step, MonthStep))

    def _check_not_coarser(self, instants: np.ndarray, edges: np.ndarray | None) -> None:
        """Catch means over longer intervals, which would otherwise pass as a record with holes."""
        # Running means overlap, so their intervals are longer than their step.
        days = self._seconds / DAY * max(1, self.time_step.span / self.time_step.step)
        if edges is not None and (length := np.median(np.diff(edges)) / DAY) > 1.5 * days:
            raise InputError(
                f"Each value of the data covers {length:.3g} days, but the model is "
                f"{self.frequency}. Give it {self.frequency} data."
            )
        if edges is None and len(instants) > 2:
            gaps = np.diff(np.sort(instants)) / DAY
            for name, (least, most) in _DAYS_APART.items():
                if gaps.min() >= least > 1.4 * days and np.median(gaps) <= most:
                    warn(
                        f"The data look {name}, but each value is read as one {self.frequency} "
                        f"step. If they are {name} means, give {self.frequency} data instead."
                    )

    def _refuse_shared_steps(self, stamps: np.ndarray) -> None:
        shared = np.flatnonzero(np.diff(self.steps[self._order]) == 0)
        if shared.size:
            first, second = self._order[shared[0] : shared[0] + 2]
            raise InputError(
                f"{show(stamps[first])} and {show(stamps[second])} in {self.dim!r} are the same "
                f"{self.frequency} step, {self.label(first)}. Drop one, or average finer data to "
                f"{self.frequency} values with data.resample."
            )


def _warn_of_lost_bounds(dim: str, months: MonthStep, instants: np.ndarray) -> None:
    """Only the absent bounds could say whether 1 February stands for January."""
    on_the_first = not months.calendar.split(instants)[1].any()
    if on_the_first and (months.step == 1 or months.origin % 12 == 0):
        warn(
            f"{dim!r} names bounds that were not passed, so each stamp is read as the "
            "start of its interval. If it is the end, pass the Dataset that holds the bounds."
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


def period_name(time: TimeAxis) -> str:
    """Name what some times cover together, as a season if they are one."""
    return season_name(time) or (time.extent if np.ptp(time.steps) else time.label(0))


def season_name(time: TimeAxis) -> str | None:
    """As in Dec 2015-Feb 2016 or Jun-Aug 2016, for several months that are not whole years."""
    if not isinstance(time.time_step, MonthStep):
        return None
    months = time.time_step.first_months(time.steps)
    year, first = divmod(months.min(), 12)
    last_year, last = divmod(months.max() + time.time_step.span - 1, 12)
    if (year, first) == (last_year, last) or (first, last) == (0, 11):
        return None
    start = MONTHS[first] if year == last_year else f"{MONTHS[first]} {year}"
    return f"{start}-{MONTHS[last]} {last_year}"

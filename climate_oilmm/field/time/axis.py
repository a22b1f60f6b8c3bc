"""A set of times on a fixed ruler."""

import json
from dataclasses import asdict, dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import xarray as xr

from climate_oilmm.errors import InputError
from climate_oilmm.field.cf.metadata import portable_attrs
from climate_oilmm.field.cf.records import attrs_from_json, attrs_to_json
from climate_oilmm.field.time.calendars import DAY, Calendar
from climate_oilmm.field.time.members import Members
from climate_oilmm.field.time.notation import Notation, as_stamps
from climate_oilmm.field.time.reading import Reading, show
from climate_oilmm.field.time.rulers import EvenRuler, MonthRuler, Ruler
from climate_oilmm.field.time.spacing import infer_ruler, infer_season

_FREQUENCIES = {"1-yearly": "annual", "3-monthly": "seasonal", "7-daily": "weekly"}


@dataclass(frozen=True, eq=False)
class TimeAxis:
    """A set of times on a fixed ruler: an origin, a step, a calendar and a way of stamping.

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
    ruler: Ruler
    attrs: dict
    bounded: bool = False
    season: tuple[int, int] | None = None
    members: Members | None = None

    @classmethod
    def from_coordinate(
        cls, coordinate: xr.Variable, bounds: np.ndarray | None = None
    ) -> "TimeAxis":
        """Read a time coordinate and its (n, 2) bounds, keeping the order of the steps."""
        found = Reading.of(coordinate, bounds)
        instants = found.instants
        edges = found.edges
        calendar = found.notation.calendar
        order = np.argsort(instants)
        ruler = infer_ruler(instants[order], None if edges is None else edges[order], calendar)
        if edges is not None and isinstance(ruler, MonthRuler):
            steps = ruler.locate(edges.mean(axis=1))
        else:
            steps = ruler.locate_stamps(instants)
        if bounds is None and "bounds" in {**coordinate.attrs, **coordinate.encoding}:
            found.warn_of_lost_bounds(ruler)
        attrs = portable_attrs(coordinate.attrs)
        axis = cls(found.dim, found.stamps, steps, found.notation, ruler, attrs, edges is not None)
        axis._refuse_shared_steps(found.stamps)
        if calendar is None:
            return axis
        return replace(axis, season=infer_season(axis._middles[order], axis._seconds, calendar))

    def place(self, coordinate: xr.Variable, bounds: np.ndarray | None = None) -> "TimeAxis":
        """Put the time coordinate of other data on this ruler, keeping the order of its steps."""
        found = Reading.of(coordinate, bounds, self.notation)
        if (found.notation.calendar is None) != (self.notation.calendar is None):
            raise InputError(
                f"The data have times such as {show(found.stamps[0])}, but the model has times "
                f"such as {show(self.stamps[0])}. Give {self.dim!r} times of the model's kind."
            )
        if self.notation.calendar and self.regular:
            # Running means overlap, so their intervals are longer than their step.
            span = self.ruler.span * self._seconds / self.ruler.step
            found.check_not_coarser(max(self._seconds, span), self.frequency)
        steps = by_stamp = self._locate(found.instants, found.notation)
        if found.edges is not None and self.regular and self.ruler.span:
            middles = self._from_calendar(found.edges.mean(axis=1), found.notation)
            steps = self.ruler.locate(middles)
        if found.notation.is_like(self.notation) and (steps == by_stamp).all():
            placed = replace(self, stamps=found.stamps, steps=steps)
        else:
            placed = self.at_steps(steps)
        placed._refuse_shared_steps(found.stamps)
        if self.members:
            self.members.refuse_early(steps)
        return placed

    def counted_as(self, placed: "TimeAxis") -> "TimeAxis | None":
        """Give these times the steps that they have on another ruler, if the two keep in step."""
        ruler = self.ruler
        ahead = np.unique(placed.steps - self.steps)
        monthly = isinstance(ruler, MonthRuler)
        if len(ahead) > 1 or not (monthly or self.notation.calendar == placed.notation.calendar):
            return None
        origin: Any = ruler.origin - (int(ahead[0]) if monthly else ahead.item()) * ruler.step
        return replace(
            self, dim=placed.dim, steps=placed.steps, ruler=replace(ruler, origin=origin)
        )

    def stamped_like(self, other: "TimeAxis | None") -> "TimeAxis":
        """Give these steps as another axis, which counts steps alike, would write them."""
        if other is None:
            return self
        return replace(
            self, stamps=other.at_steps(self.steps).stamps, notation=other.notation,
            ruler=other.ruler, attrs=other.attrs, bounded=other.bounded,
        )  # fmt: skip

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
        return self.ruler.regular

    @property
    def frequency(self) -> str:
        """The spacing in words: "monthly", "6-hourly", "irregular"."""
        step = self.ruler.step
        if not self.regular:
            return "irregular"
        if self.notation.calendar is None:
            return "evenly spaced"
        if isinstance(self.ruler, MonthRuler):
            name = f"{step}-monthly" if step % 12 else f"{step // 12}-yearly"
        elif step % 3600:
            return f"{step:g}-second" if step % 60 else f"{step / 60:g}-minute"
        else:
            name = f"{step / 3600:g}-hourly" if step % DAY else f"{step / DAY:g}-daily"
        return _FREQUENCIES.get(name, name.removeprefix("1-"))

    @property
    def steps_per_year(self) -> float | None:
        """The mean number of steps in a year, or None for plain numbers."""
        if isinstance(self.ruler, MonthRuler):
            return 12 / self.ruler.step
        calendar = self.notation.calendar
        return calendar.year / self.ruler.step if calendar else None

    @property
    def period_unit(self) -> tuple[float, str]:
        """The number of steps in a unit that suits the periods of swings, and its name."""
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
        if isinstance(self.ruler, MonthRuler):
            return (self.ruler.first_months(self.elapsed) + self.ruler.span / 2) % 12 / 12
        calendar = self.notation.calendar
        return calendar.year_phase(self._middles) if calendar else None

    @cached_property
    def day_phase(self) -> np.ndarray | None:
        """The share of the day that has passed at the middle of each interval."""
        if isinstance(self.ruler, MonthRuler):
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
        return self.notation.as_dates(self.stamps, keep_days=isinstance(self.ruler, EvenRuler))

    def at_steps(self, steps: Any) -> "TimeAxis":
        """Give any steps, past or future, stamped in the input's convention."""
        steps = np.array(steps, dtype=np.float64, ndmin=1)
        stamps = self.notation.write(self.ruler.stamps(replace(self, steps=steps).elapsed))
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
            days = calendar.month_and_day(self.ruler.intervals(year).mean(axis=1))
            in_season = (days - first_day) % 1300 <= (last_day - first_day) % 1300
            steps = np.append(steps, year[in_season])
            last = year[-1]
        return self.at_steps(steps[:count])

    def at(self, times: Any) -> "TimeAxis":
        """Put a user's times on this ruler, in their order.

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
        if not (isinstance(self.ruler, MonthRuler) or self._whole_days):
            return self.at_steps(self.ruler.locate_stamps(first))
        if (last > first).any():
            return self.at_steps(self.ruler.locate(first + np.minimum(last - first, DAY) / 2))
        stamps = as_stamps(values, "times")
        own_type = stamps.dtype.kind in "iuf" or Notation.of(stamps).is_like(self.notation)
        return self.at_steps((self.ruler.locate_stamps if own_type else self.ruler.locate)(first))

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
        if isinstance(self.ruler, MonthRuler):
            date = calendar.format(self.ruler.intervals(steps).mean()).split()[0]
            return date.rsplit("-", 1 if self.ruler.step % 12 else 2)[0]
        if self._whole_days:
            # A day that runs from 18:00 is known by the date on which most of it falls.
            return calendar.format(self.ruler.intervals(steps)[0, 0] + DAY / 2 - 1).split()[0]
        return calendar.format(self.ruler.stamps(steps)[0]).removesuffix(":00")

    def label_without_bounds(self, i: int) -> str:
        """Name a time for a table. A running mean goes by its stamp, and not by its middle."""
        ruler = self.ruler
        calendar = self.notation.calendar
        start, end = ruler.intervals(self.steps[[i]])[0]
        # One interval alone does not show whether it is a step or a run of steps.
        running = ruler.span > ruler.step or len(self) == 1
        if calendar is None or not running or end - start <= DAY:
            return self.label(i)
        date = calendar.format(np.clip(ruler.stamps(self.steps[[i]])[0], start, end - 1)).split()[0]
        if not isinstance(ruler, MonthRuler):
            return date if self._whole_days else self.label(i)
        years = ruler.step % 12 == 0 and (len(self) > 1 or ruler.origin % 12 == 0)
        return date.rsplit("-", 2 if years else 1)[0]

    def coordinate(self) -> xr.Variable:
        """Give the time coordinate of a result."""
        return xr.Variable(self.dim, self.stamps, dict(self.attrs))

    def bounds(self) -> np.ndarray | None:
        """Give the (n, 2) bounds of a result, where the input had bounds."""
        return self.notation.write(self.ruler.intervals(self.steps)) if self.bounded else None

    def to_dataset(self) -> xr.Dataset:
        """Describe the axis in plain numbers and JSON, which any netCDF reader leaves alone."""
        ruler = asdict(self.ruler)
        ruler.pop("calendar", None)
        description = {
            "dim": self.dim,
            "notation": asdict(self.notation),
            "ruler_kind": "month" if isinstance(self.ruler, MonthRuler) else "even",
            "ruler": ruler,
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
        ruler: Ruler
        if description["ruler_kind"] == "month":
            ruler = MonthRuler(Calendar(notation.calendar_name), **description["ruler"])
        else:
            ruler = EvenRuler(**description["ruler"])
        stamps = ds["stamps"].to_numpy()
        if notation.kind == "cftime":
            stamps = notation.write(stamps)
        return cls(
            dim=description["dim"],
            stamps=stamps.astype(description["stamp_dtype"]),
            steps=ds["steps"].to_numpy(),
            notation=notation,
            ruler=ruler,
            attrs=attrs_from_json(description["attrs"]),
            bounded=description["bounded"],
            season=tuple(description["season"]) if description["season"] else None,
            members=members and Members(**attrs_from_json(members)),
        )

    @cached_property
    def _middles(self) -> np.ndarray:
        return self.ruler.intervals(self.elapsed).mean(axis=1)

    @cached_property
    def _order(self) -> np.ndarray:
        return np.argsort(self.steps, kind="stable")

    @property
    def _seconds(self) -> float:
        """The mean length of a step."""
        if isinstance(self.ruler, MonthRuler):
            return self.ruler.step * self.ruler.calendar.year / 12
        return self.ruler.step

    @property
    def _whole_days(self) -> bool:
        return self.notation.calendar is not None and self.regular and self.ruler.step % DAY == 0

    def _coarsen(self, instants: np.ndarray) -> np.ndarray:
        """Drop the detail that the spacing makes meaningless, such as the day of a month."""
        if isinstance(self.ruler, MonthRuler):
            return self.ruler.calendar.month_of(instants)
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
            clip = numbers_are_years or isinstance(self.ruler, MonthRuler)
            return np.array([calendar.parse(str(text), clip=clip) for text in values]).T
        stamps = as_stamps(values, "times")
        notation = self.notation if stamps.dtype.kind in "iuf" else Notation.of(stamps)
        return np.tile(self._from_calendar(notation.read(stamps), notation), (2, 1))

    def _locate(self, instants: np.ndarray, notation: Notation) -> np.ndarray:
        return self.ruler.locate_stamps(self._from_calendar(instants, notation))

    def _from_calendar(self, instants: np.ndarray, notation: Notation) -> np.ndarray:
        """Move instants to this axis's calendar, keeping their dates."""
        source = notation.calendar
        target = self.notation.calendar
        if source is None or target is None or source == target:
            return instants
        return target.join(*source.split(instants), clip=isinstance(self.ruler, MonthRuler))

    def _refuse_shared_steps(self, stamps: np.ndarray) -> None:
        shared = np.flatnonzero(np.diff(self.steps[self._order]) == 0)
        if shared.size:
            first, second = self._order[shared[0] : shared[0] + 2]
            raise InputError(
                f"{show(stamps[first])} and {show(stamps[second])} in {self.dim!r} are the same "
                f"{self.frequency} step, {self.label(first)}. Drop one, or average finer data to "
                f"{self.frequency} values with data.resample."
            )

"""The ways in which files write times, and the reading of a time coordinate."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import cftime
import numpy as np
import pandas as pd
import xarray as xr

from climate_oilmm.errors import InputError
from climate_oilmm.field.cf.units import SINCE
from climate_oilmm.field.time.calendars import DAY, GREGORIAN, Calendar, parse_date

# Whole and fractional months and years are exact in a calendar of equal months.
_EQUAL_MONTHS = "360_day"
_LONG_UNITS = {"month": 30 * DAY, "year": 360 * DAY}
# Years of the common era, as in "year A.D.". Those before the present count backwards.
_YEARS = re.compile(
    r"((decimal|fractional|calendar)[ _]?)?(year|yr)s?[ _(]*(a\.?d|c\.?e)?[.)]*", re.IGNORECASE
)
# datetime64[ns] overflows this many seconds from 1970, in the year 2262.
_LAST_NANOSECOND_INSTANT = 9.2e9


@dataclass(frozen=True)
class Notation:
    """How times are written.

    Attributes
    ----------
    kind
        "datetime64", "cftime", "elapsed" (numbers with CF `units`), "yyyymmddhh", "yyyymmdd",
        "yyyymm", "year", or "number", which has no calendar and is its own instant.
    """

    kind: str
    dtype: str
    calendar_name: str = ""
    units: str = ""

    @classmethod
    def of(cls, stamps: np.ndarray, name: str = "", attrs: Mapping | None = None) -> "Notation":
        """Recognise the notation of stamps that have been through `as_stamps`."""
        attrs = attrs or {}
        dtype = stamps.dtype.name
        if stamps.dtype.kind == "M":
            return cls("datetime64", dtype, GREGORIAN)
        if stamps.dtype.kind == "O":
            return cls("cftime", dtype, stamps.flat[0].calendar)
        if stamps.dtype.kind == "m":
            return cls("number", dtype)
        units = str(attrs.get("units", ""))
        if since := SINCE.fullmatch(units):
            if since[1].lower() in _LONG_UNITS:
                return cls("elapsed", dtype, _EQUAL_MONTHS, units)
            calendar = str(attrs.get("calendar", "standard")).lower()
            try:
                return cls("elapsed", dtype, cftime.num2date(0, units, calendar).calendar, units)
            except ValueError as error:
                raise InputError(
                    f"Cannot read the units {units!r} of {name!r} in the calendar {calendar!r}: "
                    f"{error}. Correct the attributes, or assign dates with data.assign_coords."
                ) from error
        stamps = stamps.astype(np.float64)
        if _are_packed_days(stamps // 100) and _all_between(stamps % 100, 0, 23):
            return cls("yyyymmddhh", dtype, GREGORIAN)
        if _are_packed_days(stamps):
            return cls("yyyymmdd", dtype, GREGORIAN)
        if _are_packed_months(stamps) and not (stamps % 1).any():
            return cls("yyyymm", dtype, GREGORIAN)
        named_years = _YEARS.fullmatch(name) or _YEARS.fullmatch(units.strip())
        if named_years or (units in ("", "1") and _look_like_years(stamps)):
            return cls("year", dtype, _EQUAL_MONTHS)
        return cls("number", dtype)

    @property
    def calendar(self) -> Calendar | None:
        """The calendar of the instants, or None for plain numbers."""
        return Calendar(self.calendar_name) if self.calendar_name else None

    def read(self, stamps: np.ndarray) -> np.ndarray:
        """Turn stamps into instants."""
        calendar = Calendar(self.calendar_name)
        if self.kind == "datetime64":
            return stamps.astype("M8[us]").astype(np.int64) / 1e6
        if self.kind == "cftime":
            return calendar.from_cftime(stamps)
        if stamps.dtype.kind == "m":
            return stamps / np.timedelta64(1, "s")
        numbers = stamps.astype(np.float64)
        if self.kind in ("number", "elapsed", "year"):
            zero, unit = self._scale()
            if self.calendar_name == _EQUAL_MONTHS and unit > DAY:
                # 1990.083 is meant as the start of February, not the last hours of January.
                return zero + np.round(numbers * unit / DAY) * DAY
            return zero + numbers * unit
        if self.kind == "yyyymm":
            numbers = 100 * numbers + 1
        elif self.kind == "yyyymmddhh":
            numbers = numbers // 100 + numbers % 100 / 24
        packed, day = np.divmod(numbers, 100)
        if not (_all_between(packed % 100, 1, 12) and np.all(day >= 1)):
            raise InputError(f"Times such as {stamps.flat[0]} are not dates written {self.kind}.")
        months = (packed // 100 * 12 + packed % 100 - 1).astype(np.int64)
        return calendar.join(months, np.round((day - 1) * DAY))

    def write(self, instants: np.ndarray) -> np.ndarray:
        """Turn instants into stamps, in a wider type only where the usual one cannot hold them."""
        calendar = Calendar(self.calendar_name)
        dtype = np.dtype(self.dtype)
        if self.kind == "cftime":
            return calendar.to_cftime(instants)
        if dtype.kind in "Mm":
            stamps = np.round(instants * 1e6).astype(np.int64).astype(f"{dtype.kind}8[us]")
            fits = "ns" not in self.dtype or (abs(instants) < _LAST_NANOSECOND_INSTANT).all()
            return stamps.astype(dtype) if fits else stamps
        if self.kind in ("number", "elapsed", "year"):
            zero, unit = self._scale()
            numbers = (instants - zero) / unit
        else:
            months, seconds = calendar.split(instants)
            numbers = months // 12 * 100 + months % 12 + 1
            if self.kind == "yyyymmdd":
                numbers = 100 * numbers + 1 + seconds / DAY
            elif self.kind == "yyyymmddhh":
                numbers = 100 * (100 * numbers + 1 + seconds // DAY) + seconds % DAY / 3600
        if dtype.kind == "f":
            return numbers.astype(dtype)
        whole = numbers.astype(np.int64)
        return next(
            each for each in (whole.astype(dtype), whole, numbers) if (each == numbers).all()
        )

    def is_like(self, other: "Notation") -> bool:
        """Tell whether two notations differ in precision at most."""
        return replace(self, dtype=other.dtype) == other

    def as_dates(self, stamps: np.ndarray, keep_days: bool) -> np.ndarray:
        """Give stamps as datetime64, or as cftime where they are so or `keep_days` needs it."""
        if stamps.dtype.kind in "MO":
            return stamps
        calendar = Calendar(self.calendar_name)
        instants = self.read(stamps)
        if keep_days and calendar.name not in (GREGORIAN, "standard"):
            return calendar.to_cftime(instants)
        instants = Calendar(GREGORIAN).join(*calendar.split(instants), clip=True)
        return instants.round().astype(np.int64).astype("M8[s]")

    @property
    def is_cf(self) -> bool:
        """Whether stamps written this way are times that CF readers decode."""
        since = SINCE.fullmatch(self.units)
        return since[1].lower() not in _LONG_UNITS if since else np.dtype(self.dtype).kind in "MO"

    def _scale(self) -> tuple[float, float]:
        """Give the instant of the number zero, and the seconds in one unit."""
        calendar = Calendar(self.calendar_name)
        since = SINCE.fullmatch(self.units)
        if since is None:
            return (float(calendar.month_start(0)), calendar.year) if self.calendar else (0, 1)
        if unit := _LONG_UNITS.get(since[1].lower()):
            month, seconds, _ = parse_date(re.split("[ T]", since[2])[0])
            return float(calendar.join(month, seconds, clip=True)), unit
        zero, one = calendar.from_cftime(cftime.num2date([0, 1], self.units, self.calendar_name))
        return zero, round(one - zero, 6)


def as_stamps(values: Any, name: str) -> np.ndarray:
    """Give times as datetime64, cftime, timedelta64 or numbers, with none missing."""
    stamps = np.asarray(values)
    if not stamps.size:
        raise InputError(f"{name!r} holds no times. Check the period that was selected.")
    if (missing := pd.isna(stamps)).any():
        raise InputError(
            f"{name!r} has no value at position {np.argwhere(missing)[0][0]}. "
            f"Drop such steps: data.isel({name}=data[{name!r}].notnull())"
        )
    first = stamps.flat[0]
    if stamps.dtype.kind in "iufMm" or isinstance(first, cftime.datetime):
        return stamps
    flat = stamps.ravel()
    if isinstance(first, pd.Period):
        return pd.PeriodIndex(flat).to_timestamp().to_numpy().reshape(stamps.shape)
    if getattr(first, "tzinfo", None) and all(date.hour == date.minute == 0 for date in flat):
        # A local midnight names a day or a month, which in UTC may be the one before.
        flat = np.array([date.replace(tzinfo=None) for date in flat])
    if isinstance(first, str | bytes):
        flat = np.char.replace(flat.astype(str), "_", " ")
    try:
        dates = pd.to_datetime(flat, format="ISO8601", utc=True)
    except (ValueError, TypeError) as error:
        raise InputError(
            f"{name!r} holds values such as {str(first)!r}, which are not all ISO dates or "
            f"numbers. Convert them: data[{name!r}] = pd.to_datetime(data[{name!r}], format=...)"
        ) from error
    return dates.tz_localize(None).to_numpy().reshape(stamps.shape)


def _all_between(numbers: np.ndarray, low: float, high: float) -> bool:
    return bool(((numbers >= low) & (numbers <= high)).all())


def _are_packed_months(numbers: np.ndarray) -> bool:
    return _all_between(numbers, 100_001, 299_912) and _all_between(numbers % 100, 1, 12)


def _are_packed_days(numbers: np.ndarray) -> bool:
    return _are_packed_months(numbers // 100) and _all_between(numbers % 100, 1, 31.999)


def _look_like_years(numbers: np.ndarray) -> bool:
    """Accept whole years of the instrumental and scenario eras, and months as decimal years."""
    if not _all_between(numbers, 1500, 2500):
        return False
    months = np.diff(np.unique(numbers)) * 12
    monthly = months.size and months.min() < 1.5 and np.allclose(months, months.round(), atol=0.1)
    return bool(monthly or not (numbers % 1).any())


def read_coordinate(
    coordinate: xr.Variable, bounds: np.ndarray | None, expected: Notation | None = None
) -> tuple[np.ndarray, Notation, np.ndarray, Any]:
    """Give the stamps, their notation, their instants, and the (n, 2) instants of any bounds."""
    dim = str(coordinate.dims[0])
    zoned = isinstance(coordinate.dtype, pd.DatetimeTZDtype)
    stamps = as_stamps(coordinate.to_index() if zoned else coordinate.to_numpy(), dim).copy()
    notation = Notation.of(stamps, dim, coordinate.attrs)
    # A few bare numbers say little about their notation, so that of a known record decides.
    if expected and stamps.dtype.kind in "iuf" and notation.kind != "elapsed":
        years = (expected.kind, notation.kind) == ("year", "number") and stamps.min() > 1000
        notation = expected if years or expected.kind == "number" else notation
    instants = notation.read(stamps)
    _, first, counts = np.unique(instants, return_index=True, return_counts=True)
    if (repeated := first[counts > 1]).size:
        more = f" and {len(repeated) - 1} more" if len(repeated) > 1 else ""
        raise InputError(
            f"{dim!r} repeats the stamp {show(stamps[repeated[0]])}{more}. "
            f"Keep one of each: data.drop_duplicates({dim!r})"
        )
    edges = None if bounds is None else np.sort(notation.read(as_stamps(bounds, f"{dim}_bnds")))
    return stamps, notation, instants, edges


def show(stamp: Any) -> str:
    """Write a stamp for a message, without a time of midnight."""
    if isinstance(stamp, np.datetime64):
        return str(np.datetime_as_string(stamp, unit="auto"))
    return str(stamp).removesuffix(" 00:00:00")

"""Arithmetic in any CF calendar.

An *instant* is a float count of seconds since 1970-01-01 of its calendar. A *month* is the whole
number ``12 * year + month - 1``.
"""

import re
import time
from dataclasses import dataclass
from functools import cache
from typing import Any

import cftime
import numpy as np

from climate_oilmm.errors import InputError

DAY = 86400.0
GREGORIAN = "proleptic_gregorian"
_EPOCH = "seconds since 1970-01-01"
_EPOCH_MONTH = 12 * 1970
_YEAR_DAYS = {"360_day": 360.0, "noleap": 365.0, "all_leap": 366.0, "julian": 365.25}
_ISO_DATE = re.compile(
    r"(\d{1,4})(?:-(\d\d?)(?:-(\d\d?)(?:[T _](\d\d?)(?::(\d\d?)(?::(\d\d?(?:\.\d*)?))?)?Z?)?)?)?"
)


@dataclass(frozen=True)
class Calendar:
    """A CF calendar, by its name in cftime."""

    name: str

    @property
    def year(self) -> float:
        """The mean length of a year in seconds."""
        return _YEAR_DAYS.get(self.name, 365.2425) * DAY

    def month_start(self, months: Any) -> np.ndarray:
        months = np.asarray(months, dtype=np.int64)
        if self.name == GREGORIAN:
            return (months - _EPOCH_MONTH).astype("M8[M]").astype("M8[s]").astype(np.float64)
        distinct, where = np.unique(months, return_inverse=True)
        return np.array([_month_start(int(month), self.name) for month in distinct])[where]

    def month_of(self, instants: Any) -> np.ndarray:
        # No calendar strays a whole month from its mean pace.
        guess = np.floor(instants / (self.year / 12)).astype(np.int64) + _EPOCH_MONTH
        guess = guess - (instants < self.month_start(guess))
        return guess + (instants >= self.month_start(guess + 1))

    def split(self, instants: Any) -> tuple[np.ndarray, np.ndarray]:
        """Give the months of instants, and the seconds since those months began."""
        months = self.month_of(instants)
        return months, instants - self.month_start(months)

    def join(self, months: Any, seconds: Any, *, clip: bool = False) -> np.ndarray:
        """Undo `split`. A day past the month's end is an error, or with `clip` its last day."""
        start = self.month_start(months)
        length = self.month_start(months + 1) - start
        beyond = seconds >= length
        if beyond.any() and not clip:
            month, into = (np.extract(beyond, each)[0] for each in (months, seconds))
            date = f"{month // 12:04d}-{month % 12 + 1:02d}-{int(into // DAY) + 1:02d}"
            raise InputError(
                f"{date} is not a date of the {self.name!r} calendar. "
                f"Leave it out, or use convert_calendar({self.name!r})."
            )
        return start + np.where(beyond, length - DAY + seconds % DAY, seconds)

    def month_and_day(self, instants: Any) -> np.ndarray:
        """Give the date within the year as a number: 1231 for 31 December."""
        months, seconds = self.split(instants)
        return 100 * (months % 12 + 1) + (seconds // DAY).astype(np.int64) + 1

    def year_phase(self, instants: np.ndarray) -> np.ndarray:
        """Give the share of its own year that has passed at each instant."""
        january = self.month_of(instants) // 12 * 12
        start = self.month_start(january)
        return (instants - start) / (self.month_start(january + 12) - start)

    def from_cftime(self, dates: np.ndarray) -> np.ndarray:
        return np.asarray(cftime.date2num(dates, _EPOCH, self.name), dtype=np.float64)

    def to_cftime(self, instants: np.ndarray) -> np.ndarray:
        if not instants.size:
            return np.empty(instants.shape, dtype=object)
        return np.asarray(cftime.num2date(instants, _EPOCH, self.name))

    def parse(self, text: str, *, clip: bool = False) -> tuple[float, float]:
        """Give the first and last instants of what an ISO date names: all of "1991", for one."""
        month, seconds, n_parts = parse_date(text)
        first = float(self.join(month, seconds, clip=clip))
        if n_parts <= 2:
            end = float(self.month_start(month + (12 if n_parts == 1 else 1)))
        else:
            end = first + (DAY, 3600.0, 60.0, 1.0)[n_parts - 3]
        return first, end - 1e-3

    def format(self, instant: float, n_parts: int = 6) -> str:
        """Write an instant as "1991-01-31 06:00:00", or only its first parts."""
        months, seconds = self.split(np.round(instant))
        # Any month's days and hours are those of January 1970.
        rest = time.strftime("%d %H:%M:%S", time.gmtime(int(seconds)))
        text = f"{months // 12:04d}-{months % 12 + 1:02d}-{rest}"
        return text[: len(text) - 3 * (6 - n_parts)]


def parse_date(text: str) -> tuple[int, float, int]:
    """Read an ISO date of any calendar as its month, seconds into it, and number of parts."""
    found = _ISO_DATE.fullmatch(text.strip())
    parts = [float(part) for part in found.groups() if part] if found else []
    year, month, day, hour, minute, second = parts + [0, 1, 1, 0, 0, 0][len(parts) :]
    if not (parts and 1 <= month <= 12 and day >= 1 and hour < 24 and max(minute, second) < 60):
        raise InputError(
            f"Cannot read {str(text)!r} as a date. "
            "Write it as '1991', '1991-06', '1991-06-30' or '1991-06-30 18:00'."
        )
    seconds = (day - 1) * DAY + 3600 * hour + 60 * minute + second
    return int(12 * year + month - 1), seconds, len(parts)


@cache
def _month_start(month: int, calendar: str) -> float:
    if month < 12 and calendar in ("standard", "julian"):
        # These calendars have no year 0, but the search for January of the year 1 looks into it.
        return _month_start(month + 48, calendar) - 1461 * DAY
    date = cftime.datetime(month // 12, month % 12 + 1, 1, calendar=calendar)
    return float(cftime.date2num(date, _EPOCH, calendar))

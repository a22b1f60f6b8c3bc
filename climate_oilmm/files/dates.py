"""Dates in a table, read only where the whole column can mean one thing."""

import itertools
import re
import warnings

import cftime
import numpy as np
import pandas as pd

from climate_oilmm.errors import DataWarning, InputError
from climate_oilmm.files.cells import Table

_OFFSET = r"(?<=\d:\d\d)(\.\d+)?\s*(?:Z|UTC|[+-]\d\d(?::?\d\d)?)$"
_COMPACT = {6: "%Y%m", 10: "%Y%m%d%H", 12: "%Y%m%d%H%M"}
# Two-digit years are absent on purpose: climate records span more than a century.
_DAYS = [
    *(f"{a}{mark}{b}{mark}%Y" for mark in "/.-" for a, b in [("%d", "%m"), ("%m", "%d")]),
    *("%d %b %Y", "%d %B %Y", "%d-%b-%Y", "%b %d, %Y", "%B %d, %Y"),
]
_SPELLINGS = [
    *map("".join, itertools.product(_DAYS, ["", " %H:%M", " %H:%M:%S", " %I:%M %p"])),
    *("%m/%Y", "%m.%Y", "%m-%Y", "%b %Y", "%B %Y", "%b-%Y"),
]


def read_dates(
    table: Table, heading: str, text: pd.Series, *, date_format: str | None, calendar: str | None
) -> np.ndarray:
    """The dates that `text` spells, one a row. Errors point at the column `heading`."""
    codes, unique = pd.factorize(text)
    distinct = pd.Series(unique, dtype=object)
    if calendar is not None:
        dates = pd.Series([_in_calendar(cell, calendar) for cell in distinct], dtype=object)
        if dates.isna().any():
            problem = f"is not a date of the calendar {calendar!r}, written as 1990-01-30."
            raise table.error(heading, dates.isna().to_numpy()[codes], problem)
        return dates.to_numpy()[codes]

    spellings = [date_format] if date_format else _likely_spellings(distinct[0])
    readings = {spelling: _parse(distinct, spelling) for spelling in spellings}
    spelling, dates = max(readings.items(), key=lambda reading: reading[1].notna().sum())
    if dates.isna().all() and distinct.str.fullmatch(r"\d{5}(\.\d+)?").all():
        problem = "looks like a spreadsheet's count of days. Format the column as 1990-01-31."
        raise table.error(heading, np.ones(len(codes), dtype=bool), problem)
    if dates.isna().any():
        problem = (
            f"does not match date_format={date_format!r}. Correct the one or the other."
            if date_format
            else "is not a date, or is not spelt like the others. Remove any row of units or "
            "totals, and write dates as 1990-01-31 or give their spelling, as in "
            "date_format='%d/%m/%Y'."
        )
        raise table.error(heading, dates.isna().to_numpy()[codes], problem)
    for other, rival in readings.items():
        if rival.notna().all() and (differs := (rival != dates).to_numpy()).any():
            problem = (
                f"may have the day or the month first. Pass date_format={spelling!r} or {other!r}."
            )
            raise table.error(heading, differs[codes], problem)
    if "%y" in spelling:
        warnings.warn(
            f"{table.path} has two-digit years, read as {dates.min().year} to {dates.max().year}. "
            "If that is wrong, write the years in full.",
            DataWarning,
            stacklevel=4,
        )
    fits = dates.min().year > 1677 and dates.max().year < 2262
    return dates.to_numpy().astype("datetime64[ns]" if fits else "datetime64[us]")[codes]


def _likely_spellings(cell: str) -> list[str]:
    if cell.isdigit() and len(cell) in _COMPACT:
        return [_COMPACT[len(cell)]]
    if re.match(r"\d{4}", cell):
        return ["ISO8601"]
    return ["ISO8601", *_SPELLINGS]


def _parse(text: pd.Series, spelling: str) -> pd.Series:
    if spelling == "ISO8601":
        # pandas would read the decimal year 1990.5 as May, and the words "now" and "today".
        text = text.mask(text.str.fullmatch(r"\d+\.\d+|\D*"), "")
    elif spelling in _COMPACT.values():
        text = text.where(text.str.len() == len(spelling) + 2, "")
    try:
        dates = pd.to_datetime(text, format=spelling, errors="coerce", utc=True)
    except (ValueError, re.error) as error:
        raise InputError(f"date_format={spelling!r} is not a strftime pattern: {error}") from error
    local = text.str.replace(_OFFSET, "", regex=True)
    if spelling == "ISO8601" and (local != text).any():
        # Local midnight on the 1st belongs to its own month, though in UTC it may not.
        clock = pd.to_datetime(local, format=spelling, errors="coerce", utc=True)
        if clock.dropna().dt.time.nunique() == 1:
            dates = clock
    return dates.dt.tz_localize(None)


def _in_calendar(cell: str, calendar: str) -> cftime.datetime | None:
    match = re.fullmatch(r"(\d{4})(?:-(\d+)(?:-(\d+)(?:[ T](\d+):(\d+)(?::(\d+))?)?)?)?", cell)
    if match is None:
        return None
    year, month, day = (int(part or 1) for part in match.groups()[:3])
    hour, minute, second = (int(part or 0) for part in match.groups()[3:])
    try:
        # num2date gives the calendar's own class, which xarray needs.
        start = f"days since {year:04}-{month}-{day} {hour}:{minute}:{second}"
        return cftime.num2date(0, start, calendar)
    except ValueError:
        return None

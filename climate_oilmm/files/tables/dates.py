"""Dates in a table, read only where the whole column can mean one thing."""

import itertools
import re
from calendar import month_abbr
from collections.abc import Sequence

import cftime
import numpy as np
import pandas as pd

from climate_oilmm.errors import InputError
from climate_oilmm.files.tables.cells import Table, as_categories
from climate_oilmm.files.tables.vocabulary import month_number

_OFFSET = r"(?<=\d:\d\d)(\.\d+)?\s*(?:Z|UTC|[+-]\d\d(?::?\d\d)?)$"
_CLOCK = r"^(\d\d?)(?::?([0-5]\d)(?::(\d\d))? ?(?:UTC|Z)?)?$"
_COMPACT = {6: "%Y%m", 10: "%Y%m%d%H", 12: "%Y%m%d%H%M"}
# Two-digit years are absent on purpose: climate records span more than a century.
_DAYS = [
    *(f"{a}{mark}{b}{mark}%Y" for mark in "/.-" for a, b in [("%d", "%m"), ("%m", "%d")]),
    *("%d %b %Y", "%d. %b %Y", "%d-%b-%Y", "%d/%b/%Y", "%b %d, %Y"),
]
_SPELLINGS = [
    *map("".join, itertools.product(_DAYS, ["", " %H:%M", " %H:%M:%S", " %I:%M %p"])),
    *("%m/%Y", "%m.%Y", "%m-%Y", "%b %Y", "%b-%Y", "%b/%Y"),
]
_LIMITS = {"year": (1000, 9999), "month": (1, 12), "day": (1, 31), "doy": (1, 366)}


def row_times(
    table: Table, roles: dict[str, str], part: str | None, across: Sequence[int]
) -> tuple[np.ndarray, np.ndarray]:
    """Which of the table's distinct times each row has, and those times.

    Where a `part` of the date runs across the table, a row has a time for each of its numbers, and
    -1 for a day that the month lacks. Otherwise it has one.
    """
    whole = [roles[role] for role in ("date", "time") if role in roles]
    if not whole and "year" not in roles and "step" not in roles:
        whole = [roles.get("month") or roles["day"]]
    if whole:
        times = _spelt_times(table, roles, whole)[:, None]
        if part is not None:
            times = _days(times.astype("datetime64[M]"), np.array(across), "M")
    elif "year" in roles:
        times = _times_from_parts(table, roles, part, across)
    else:
        times = table.numbers([roles["step"]])
        table.refuse(roles["step"], np.isnan(times[:, 0]), "gives no time. Fill it in.")
    codes, stamps = pd.factorize(times.ravel())
    return codes.reshape(times.shape), as_stamps(stamps) if stamps.dtype.kind == "M" else stamps


def as_stamps(dates: np.ndarray) -> np.ndarray:
    """Dates in nanoseconds, where those reach."""
    fits = not ((dates < np.datetime64("1678")) | (dates >= np.datetime64("2262"))).any()
    return dates.astype("datetime64[ns]" if fits else "datetime64[us]")


def _spelt_times(table: Table, roles: dict[str, str], whole: list[str]) -> np.ndarray:
    text = table.text(whole[0])
    offsets = None
    spelling = table.options.date_format or ""
    clock = whole[1] if len(whole) == 2 else roles.get("hour")
    if clock is not None and not text.str.contains(":").any():
        offsets = _time_of_day(table, clock, roles)
        if offsets is None or "calendar" in roles or re.search("%[HI]", spelling):
            hours = table.text(clock).str.replace(r"^(\d\d?)$", r"\1:00", regex=True)
            text = as_categories(text.astype(object) + " " + hours)
            offsets = None
    if "calendar" not in roles:
        dates = _read_dates(table, whole[0], text)
        return dates if offsets is None else dates + offsets
    calendar = table.sole(roles["calendar"])
    dates = np.array([_in_calendar(cell, calendar) for cell in text.cat.categories])[text.cat.codes]
    problem = f"is not a date of the calendar {calendar!r}, written as 1990-01-30."
    table.refuse(whole[0], pd.isna(dates), problem)
    return dates


def _time_of_day(table: Table, heading: str, roles: dict[str, str]) -> np.ndarray | None:
    """Each row's hour and minute, if they are like 6, 06:00 or 0600 UTC."""
    text = table.text(heading).cat
    parts = text.categories.str.extract(_CLOCK).astype(float)
    if not (parts[0] <= 24).all():
        return None
    seconds = (parts.fillna(0).to_numpy() @ [3600, 60, 1])[text.codes]
    seconds += 60 * np.nan_to_num(table.numbers(roles["minute"])) if "minute" in roles else 0
    return seconds.astype(int).astype("timedelta64[s]")


def _times_from_parts(
    table: Table, roles: dict[str, str], part: str | None, across: Sequence[int]
) -> np.ndarray:
    if "day" in {*roles, part} and not {*roles, part} & {"month", "doy"}:
        raise table.doubt(
            "has a year and a day, but no month",
            "Name the month's column or, if these are days of the year:"
            + table.options.call(columns={roles.get("day", "MONTH"): "doy"}),
        )
    parts = {role: _part(table, role, roles[role])[:, None] for role in _LIMITS if role in roles}
    if part is not None:
        parts[part] = np.array([across])
    years = (parts["year"] - 1970).astype("datetime64[Y]")
    day = "doy" if "doy" in parts and not parts.keys() >= {"month", "day"} else "day"
    if day == "doy":
        times = _days(years, parts["doy"], "Y")
    else:
        months = years.astype("datetime64[M]") + parts.get("month", 1) - 1
        times = _days(months, parts.get("day", np.array(1)), "M")
    if part is None:
        table.refuse(
            roles.get(day, ""), np.isnat(times[:, 0]), "is a day that its month or year lacks."
        )
    if "hour" in roles:
        offsets = _time_of_day(table, roles["hour"], roles)
        if offsets is None or day not in parts:
            raise table.doubt(
                f"has no day, or no hours such as 6 or 06:00 under {roles['hour']!r}",
                "Correct that, or leave it out:"
                + table.options.call(columns={roles["hour"]: None}),
            )
        times = times + offsets[:, None]
    return times


def _part(table: Table, role: str, heading: str) -> np.ndarray:
    numbers = table.text(heading).map(month_number).to_numpy(float) if role == "month" else np.nan
    numbers = table.numbers(heading) if np.isnan(numbers).all() else np.asarray(numbers)
    low, high = _LIMITS[role]
    good = (numbers >= low) & (numbers <= high) & (numbers == numbers.round())
    table.refuse(heading, ~good, f"is not a whole number from {low} to {high}. Correct the row.")
    return numbers.astype(int)


def _days(starts: np.ndarray, days: np.ndarray, unit: str) -> np.ndarray:
    dates = starts.astype("datetime64[D]") + days - 1
    return np.where(dates.astype(f"datetime64[{unit}]") == starts, dates, np.datetime64("NaT", "D"))


def _read_dates(table: Table, heading: str, text: pd.Series) -> np.ndarray:
    """The dates that `text` spells, one a row. Errors point at the column `heading`."""
    date_format = table.options.date_format
    codes = text.cat.codes.to_numpy()
    distinct = pd.Series(text.cat.categories, dtype=object)
    if distinct[0].endswith(".0"):
        distinct = distinct.str.replace(r"^(\d+)\.0$", r"\1", regex=True)
    if re.search(r"[^\W\d]{3}", distinct[0]):
        distinct = distinct.str.replace(r"[^\W\d]{3,}(?:\.(?= ))?", _in_english, regex=True)
    spellings = [date_format] if date_format else _likely_spellings(distinct[0])
    readings = {spelling: _parse(distinct, spelling) for spelling in spellings}
    problem = (
        "is not a date, or is not spelt like the others. Remove any row of units or totals, and "
        "write dates as 1990-01-31 or give their spelling, as in date_format='%d/%m/%Y'."
    )
    if date_format:
        problem = f"does not match date_format={date_format!r}. Correct the one or the other."
    elif re.fullmatch(r"\d{5}(\.\d+)?", distinct[0]):
        problem = "looks like a spreadsheet's count of days. Format the column as 1990-01-31."
    table.refuse(
        heading, max(readings.values(), key=pd.Series.count).isna().to_numpy()[codes], problem
    )

    readings = {spelling: dates for spelling, dates in readings.items() if dates.notna().all()}
    if len(readings) > 1:
        readings = {
            k: dates for k, dates in readings.items() if _is_monthly_record(dates)
        } or readings
    (spelling, dates), *rivals = readings.items()
    for other, rival in rivals:
        problem = (
            f"may have the day or the month first. Pass date_format={spelling!r} or {other!r}."
        )
        table.refuse(heading, (rival != dates).to_numpy()[codes], problem)
    if "%y" in spelling:
        table.warn(
            f"two-digit years are read as {dates.min().year} to {dates.max().year}. "
            "If that is wrong, write the years in full."
        )
    return dates.to_numpy()[codes]


def _is_monthly_record(dates: pd.Series) -> bool:
    """Whether dates step by months through several years, as the first days of January do not."""
    months = np.unique(dates.to_numpy().astype("datetime64[M]"))
    unbroken = dates.dt.month.nunique() == 12 or (np.diff(months).astype(int) == 1).all()
    return dates.dt.day.nunique() == 1 and dates.dt.year.nunique() > 1 and bool(unbroken)


def _in_english(word: re.Match[str]) -> str:
    number = month_number(word[0])
    return month_abbr[number] if number else word[0]


def _likely_spellings(cell: str) -> list[str]:
    if cell.isdigit() and len(cell) in _COMPACT:
        return [_COMPACT[len(cell)]]
    if re.match(r"\d{4}", cell):
        return ["%Y-%b"] if re.fullmatch(r"\d{4}-\D+", cell) else ["ISO8601"]
    return ["ISO8601", *_SPELLINGS]


def _parse(text: pd.Series, spelling: str) -> pd.Series:
    if spelling == "ISO8601" and min(map(len, text.to_numpy())) < 10:
        # pandas would read the decimal year 1990.5 as May, and the words "now" and "today".
        text = text.mask(text.str.fullmatch(r"\d+\.\d+|\D*"), "")
    elif spelling in _COMPACT.values():
        text = text.where(text.str.len() == len(spelling) + 2, "")
    try:
        dates = pd.to_datetime(text, format=spelling.replace("%B", "%b"), errors="coerce", utc=True)
    except (ValueError, re.error) as error:
        raise InputError(f"date_format={spelling!r} is not a strftime pattern: {error}") from error
    if spelling == "ISO8601" and re.search(_OFFSET, text[0]):
        # Local midnight on the 1st belongs to its own month, though in UTC it may not.
        local = text.str.replace(_OFFSET, "", regex=True)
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

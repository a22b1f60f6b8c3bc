"""The time of each row, and the position, height and labels of each station.

Dates are read only where the whole column can mean one thing.
"""

import itertools
import re
from contextlib import suppress
from dataclasses import replace

import cftime
import numpy as np
import pandas as pd
import xarray as xr

from climate_oilmm.errors import InputError, warn
from climate_oilmm.field.cf.units import in_metres
from climate_oilmm.field.time.axis import MONTHS
from climate_oilmm.files.tables.cells import Column, Table
from climate_oilmm.files.tables.headings import likeliest, resolve_places
from climate_oilmm.files.tables.vocabulary import is_unit, month_number, name_and_units, plain

_UTC_OFFSET = r"(?<=\d:\d\d)(\.\d+)?\s*(?:Z|UTC|[+-]\d\d(?::?\d\d)?)$"
_CLOCK = r"^(\d\d?)(?::?([0-5]\d)(?::(\d\d))?)? ?(?:UTC|Z|([AP])M)?$"
_FORMATS_BY_DIGITS = {6: "%Y%m", 10: "%Y%m%d%H", 12: "%Y%m%d%H%M"}
# Two-digit years are absent on purpose: climate records span more than a century.
_DAY_FORMATS = [
    *(f"{a}{mark}{b}{mark}%Y" for mark in "/.-" for a, b in [("%d", "%m"), ("%m", "%d")]),
    *("%d %b %Y", "%d. %b %Y", "%d-%b-%Y", "%d/%b/%Y", "%b %d, %Y"),
]
_DATE_FORMATS = [
    *map("".join, itertools.product(_DAY_FORMATS, ["", " %H:%M", " %H:%M:%S", " %I:%M %p"])),
    *("%m/%Y", "%m.%Y", "%m-%Y", "%b %Y", "%b-%Y", "%b/%Y"),
]
_DATE_LIMITS = {"year": (1000, 9999), "month": (1, 12), "day": (1, 31), "doy": (1, 366)}
POSITION = {
    "lat": {"standard_name": "latitude", "units": "degrees_north"},
    "lon": {"standard_name": "longitude", "units": "degrees_east"},
    "elevation": {"standard_name": "surface_altitude", "units": "m"},
}
_POSITION_LIMITS = {"lat": (-90, 90), "lon": (-180, 360), "elevation": (-500, 9000)}
_UNKNOWN_POSITIONS = (-999, -999.9, -999.99, -9999.9)
_FORMATTED_NUMBER = r"\d+\.0+|\d{1,3}(?:[.,\s]\d{3})+(?:[.,]0+)?|\d[.,]\d+[eE]\+?\d+"
# Tables' own ways to write metres above sea level.
_METRES = ("", "m", "metres", "meters", "masl", "m asl", "m a.s.l.", "msnm", "metros")
_SOUTH_OR_WEST = re.compile(r".*(?:south|west|oeste|ouest)|(?:.*[°º_ ]|deg)?(?:[swo]|s[uü][rld])")
_SEXAGESIMAL = re.compile(
    r"([-+]?)(\d+)[:°º ] ?([0-5]?\d)(?:[:'\u2032 ] ?([0-5]?\d(?:\.\d+)?))?"
    r"['\"\u2032\u2033]* ?([NSEW]?)"
)
# "Latitude:;-12,5", or "latitude -12.5" within a line, but not if a hemisphere or feet follow.
_TITLE_PLACE = re.compile(
    r"([^\W\d]+(?: ?\([^()]*\))?)[\s:=;,\"]+([-+]?\d+(?:[.,]\d+)?)(?: ?m\b)?"
    r"(?=[\s;,\"]*$|, |[\s;,]+(?:lat|lon|elev|alt))",
    re.IGNORECASE,
)
_TITLE_FACT = re.compile(
    r"[#\s\"]*([^:;,=\t\"]+)[:;,=\t\"][:;,\s\"]*([^:;,\t\"]*[^:;,\s\"])[;,\s\"]*"
)


def row_times(table: Table, part: str | None) -> tuple[np.ndarray, np.ndarray]:
    """Which of the table's distinct times each row has, and those times.

    Where a `part` of the date runs across the table, a row has a time for each column of values,
    and -1 for a day that the month lacks. Otherwise it has one.
    """
    roles = table.roles
    across = np.array([[column.number for column in table.having("value")]])
    whole = table.having("date", "time")
    if not table.having("date", "time", "year", "step"):
        whole = table.having("month", "day")
    if whole:
        # Of dates that are given twice, the longer say more.
        column = max(whole, key=lambda column: (column.mapped, len(column.distinct[0])))
        dates = _in_calendar(column, roles["calendar"]) if "calendar" in roles else _dates(column)
        times = column.each(dates)[:, None]
        times = _days(times.astype("datetime64[M]"), across, "M") if part else times
        # A date may have its own time of day.
        timed = "hour" in roles and not column.distinct.str.contains(":").any()
    elif "year" in roles:
        times = _times_from_parts(table, {part: across} if part else {})
        timed = "hour" in roles
    else:
        times = roles["step"].numbers()[:, None]
        roles["step"].refuse(np.isnan(times[:, 0]), "gives no time. Fill it in.")
        timed = False
    if timed:
        clock = _time_of_day(roles["hour"], roles.get("minute"))[:, None]
        times = times + (clock.astype(object) if "calendar" in roles else clock)
    codes, stamps = pd.factorize(times.ravel())
    return codes.reshape(times.shape), as_datetime64(stamps) if stamps.dtype.kind == "M" else stamps


def as_datetime64(dates: np.ndarray) -> np.ndarray:
    """Dates in nanoseconds, where those reach."""
    fits = not ((dates < np.datetime64("1678")) | (dates >= np.datetime64("2262"))).any()
    return dates.astype("datetime64[ns]" if fits else "datetime64[us]")


def _time_of_day(hour: Column, minute: Column | None) -> np.ndarray:
    found = hour.distinct.str.upper().str.extract(_CLOCK)
    half = found.pop(3)
    parts = found.astype(float)
    problem = "is not an hour such as 6, 06:00 or 0600. Correct it, or leave the column out:"
    hour.refuse(hour.each(~(parts[0] <= 24)), problem + hour.call(None))
    parts[0] = parts[0].where(half.isna(), parts[0] % 12 + 12 * (half == "P"))
    seconds = hour.each(parts.fillna(0).to_numpy() @ [3600, 60, 1])
    seconds += 60 * np.nan_to_num(minute.numbers()) if minute else 0
    return seconds.astype(int).astype("timedelta64[s]")


def _times_from_parts(table: Table, across: dict[str, np.ndarray]) -> np.ndarray:
    roles = table.roles
    given = {*roles, *across}
    if "day" in given and not given & {"month", "doy"}:
        remedy = "Name the month's column or, if these are days of the year:"
        heading = roles["day"].heading if "day" in roles else "HEADING"
        remedy += table.options.call(columns={heading: "doy"})
        raise table.error("has a year and a day, but no month", remedy)
    if "hour" in given and not given & {"day", "doy"}:
        raise table.error("has hours but no day", "Leave them out:" + roles["hour"].call(None))
    parts = {role: _date_part(roles[role])[:, None] for role in _DATE_LIMITS if role in roles}
    parts |= across
    years = (parts["year"] - 1970).astype("datetime64[Y]")
    day = "doy" if "doy" in parts and not parts.keys() >= {"month", "day"} else "day"
    if day == "doy":
        times = _days(years, parts["doy"], "Y")
    else:
        months = years.astype("datetime64[M]") + parts.get("month", 1) - 1
        times = _days(months, parts.get("day", np.array(1)), "M")
    if day in roles and not across:
        roles[day].refuse(np.isnat(times[:, 0]), "is a day that its month or year lacks.")
    return times


def _date_part(column: Column) -> np.ndarray:
    named = [month_number(cell) or np.nan for cell in column.distinct if column.role == "month"]
    numbers = column.numbers() if np.isnan(named).all() else column.each(named)
    low, high = _DATE_LIMITS[str(column.role)]
    good = (numbers >= low) & (numbers <= high) & (numbers == numbers.round())
    column.refuse(~good, f"is not a whole number from {low} to {high}. Correct the row.")
    return numbers.astype(int)


def _days(starts: np.ndarray, days: np.ndarray, unit: str) -> np.ndarray:
    dates = starts.astype("datetime64[D]") + days - 1
    return np.where(dates.astype(f"datetime64[{unit}]") == starts, dates, np.datetime64("NaT", "D"))


def _dates(column: Column) -> pd.DatetimeIndex:
    """The date that each distinct cell spells."""
    date_format = column.options.date_format
    text = column.distinct
    if text[0].endswith((".0", ",0", ".00", ",00")):
        text = text.str.replace(r"^(\d+)[.,]0+$", r"\1", regex=True)
    if re.search(r"[^\W\d]{3}", text[0]):
        text = text.str.replace(r"[^\W\d]{3,}(?:\.(?= ))?", _in_english, regex=True)
    patterns = [date_format] if date_format else _likely_formats(text[0])
    candidates = {pattern: _parse_dates(text, pattern) for pattern in patterns}
    problem = (
        "is not a date, or is not spelt like the others. Remove any row of units or totals, and "
        "write dates as 1990-01-31 or give their spelling, as in date_format='%d/%m/%Y'."
    )
    if date_format:
        problem = f"does not match date_format={date_format!r}. Correct the one or the other."
    elif re.fullmatch(r"\d{5}([.,]\d+)?", text[0]):
        problem = "looks like a spreadsheet's count of days. If it is, from 1900:"
        problem += column.options.call(date_format="excel")
    column.refuse(column.each(min((d.isna() for d in candidates.values()), key=np.sum)), problem)

    candidates = {pattern: dates for pattern, dates in candidates.items() if not dates.hasnans}
    if len(candidates) > 1:
        candidates = {k: d for k, d in candidates.items() if _is_monthly_record(d)} or candidates
    (pattern, dates), *others = candidates.items()
    for other, alternative in others:
        problem = f"may have the day or the month first. Pass date_format={pattern!r}"
        column.refuse(column.each(alternative != dates), f"{problem} or {other!r}.")
    if "%y" in pattern:
        warn(
            f"{column.source}: two-digit years are read as {dates.min().year} to "
            f"{dates.max().year}. If that is wrong, write the years in full."
        )
    return dates


def _is_monthly_record(dates: pd.DatetimeIndex) -> bool:
    """Whether dates step by months through several years, as the first days of January do not."""
    unbroken = dates.month.nunique() == 12 or np.diff(np.unique(12 * dates.year + dates.month)) == 1
    return dates.day.nunique() == 1 and dates.year.nunique() > 1 and bool(np.all(unbroken))


def _in_english(word: re.Match[str]) -> str:
    number = month_number(word[0])
    return MONTHS[number - 1] if number else word[0]


def _likely_formats(cell: str) -> list[str]:
    if cell.isdigit() and len(cell) in _FORMATS_BY_DIGITS:
        return [_FORMATS_BY_DIGITS[len(cell)]]
    if re.match(r"\d{4}", cell):
        return ["%Y-%b"] if re.fullmatch(r"\d{4}-\D+", cell) else ["ISO8601"]
    return _DATE_FORMATS


def _parse_dates(text: pd.Index, pattern: str) -> pd.DatetimeIndex:
    if pattern == "excel":
        days = pd.to_numeric(text.str.replace(",", "."), errors="coerce").to_numpy(float)
        # Spreadsheets count a 29 February 1900, so they differ on the days before it.
        seconds = np.where((days >= 61) & (days <= 1e5), np.round(days * 86400), np.nan)
        return pd.to_datetime(seconds, unit="s", origin="1899-12-30")
    if pattern == "ISO8601" and min(map(len, text.to_numpy())) < 10:
        # pandas would read the decimal year 1990.5 as May, and the words "now" and "today".
        text = text.where(~text.str.fullmatch(r"\d+\.\d+|\D*"), "")
    elif pattern in _FORMATS_BY_DIGITS.values():
        text = text.where(text.str.len() == len(pattern) + 2, "")
    try:
        dates = pd.to_datetime(text, format=pattern.replace("%B", "%b"), errors="coerce", utc=True)
    except (ValueError, re.error) as error:
        raise InputError(f"date_format={pattern!r} is not a strftime pattern: {error}") from error
    if pattern == "ISO8601" and re.search(_UTC_OFFSET, text[0]):
        # Local midnight on the 1st belongs to its own month, though in UTC it may not.
        local = text.str.replace(_UTC_OFFSET, "", regex=True)
        clock = pd.to_datetime(local, format=pattern, errors="coerce", utc=True)
        dates = clock if len(set(clock.dropna().time)) == 1 else dates
    return dates.tz_localize(None)


def _in_calendar(column: Column, calendars: Column) -> np.ndarray:
    """The date that each distinct cell spells, in a calendar of CF."""
    calendar = calendars.distinct[0]
    calendars.refuse(calendars.codes > 0, f"is not {calendar!r}, as above. Use one throughout.")
    dates = np.full(len(column.distinct), None)
    for k, cell in enumerate(column.distinct):
        if re.fullmatch(r"\d{4}(-\d+){0,2}([ T]\d+(:\d+){1,2})?", cell):
            with suppress(ValueError):
                # num2date gives the calendar's own class, which xarray needs.
                start = cell + "-01" * (2 - cell.count("-"))
                dates[k] = cftime.num2date(0, f"days since {start}", calendar)
    problem = f"is not a date of the calendar {calendar!r}, written as 1990-01-30."
    column.refuse(column.each(pd.isna(dates)), problem)
    return dates


def read_title(table: Table) -> dict[str, Column]:
    """What the lines above a table state once of its station, as a column for each role."""
    pairs = []
    for line in table.title:
        pairs += [
            (key, re.sub("[.,]", table.decimal, number))
            for key, number in _TITLE_PLACE.findall(line[:300])
            if (role := table.options.role(key)) in POSITION
            # In a height of 3,250 the mark may set off thousands.
            and not (role == "elevation" and re.search(r"[.,]\d{3}$", number))
        ]
        # In a title, a location is a position and not an id.
        if (fact := _TITLE_FACT.fullmatch(line[:300])) and plain(fact[1]) != "location":
            role = table.options.role(fact[1].strip())
            if role in ("station", "station_name") or (role == "units" and is_unit(fact[2])):
                pairs.append((fact[1].strip(), fact[2]))
    keys = [key for key, _ in pairs]
    stated = likeliest(table.column(*pair, table.lines) for pair in pairs)
    best = replace(table, columns=stated).roles
    return {role: column for role, column in best.items() if keys.count(column.heading) == 1}


def check_ids(ids: Column) -> None:
    """Refuse empty ids, and warn of those that seem to have been through a spreadsheet."""
    ids.refuse(ids.empty, "names no station. Fill it in, or leave the column out:" + ids.call(None))
    if ids.distinct.str.fullmatch(_FORMATTED_NUMBER).all():
        warn(
            f"{ids.source}: ids such as {ids.distinct[0]!r} look like formatted numbers, and are "
            "kept as they are. If they were altered, export them again as text."
        )
    bare = ids.distinct.str.normalize("NFKC").str.casefold().str.split().str.join(" ")
    bare = bare.str.replace(r"^0+(?=\d+$)|\.0*$", "", regex=True)
    if bare.has_duplicates:
        alike = list(ids.distinct[bare == bare[bare.duplicated()][0]])
        warn(f"{ids.source}: {alike} are read as different stations. If they are one, spell alike.")


def describe_sites(ids: Column, columns: list[Column]) -> pd.DataFrame:
    """One row a station, in order of appearance, with the positions and labels in `columns`."""
    sites = pd.DataFrame(index=ids.distinct)
    order = {role: k for k, role in enumerate(POSITION)}
    for column in sorted(columns, key=lambda column: order.get(str(column.role), len(order))):
        name = name_and_units(column.name)[0].lower()
        name = str(column.role) if column.role in (*POSITION, "station_name") else name
        while name in (*sites, "time", "station"):
            name = f"station_{name}"
        new = ~pd.Index(ids.codes * len(column.distinct) + column.codes).duplicated()
        stations = ids.codes[new]
        column = column[new]
        labels = pd.Series(column.each(column.distinct), dtype=object).mask(column.empty)
        values = pd.Series(_position(column)) if column.role in POSITION else labels
        sites[name] = values.groupby(stations).first().to_numpy()
        column.refuse(
            (values.notna() & (values != sites[name].to_numpy()[stations])).to_numpy(),
            "differs from an earlier line of its station. Give each site an id of its own, or "
            "leave the column out:" + column.call(None),
        )
    return sites


def read_sites(table: Table, wanted: pd.Index | None) -> pd.DataFrame:
    """The stations that are `wanted`, or all, from a table of coordinates, in its order."""
    resolve_places(table)
    if absent := [role for role in ("station", "lat", "lon") if role not in table.roles]:
        spare = [column.heading for column in table.having(None)] or ["HEADING"]
        raise table.error(
            f"has no column named {' or '.join(map(repr, absent))}",
            "Say which it is:" + table.options.call(columns=dict(zip(spare, absent, strict=False))),
        )
    ids = table.roles["station"]
    check_ids(ids)
    wanted = ids.distinct if wanted is None else wanted
    if unknown := sorted(set(wanted) - set(ids.distinct)):
        raise InputError(
            f"{table.source} lacks {len(unknown)} of the stations that have values, such as "
            f"{unknown[0]!r}; its own ids look like {ids.distinct[0]!r}. Add them, and spell ids "
            "alike in both tables, leading zeros included."
        )
    # A national inventory may be faulty at stations that are of no concern here.
    rows = ids.each(ids.distinct.isin(wanted))
    return describe_sites(ids[rows], [c[rows] for c in table.columns if c.name and c is not ids])


def site_coordinates(sites: pd.DataFrame) -> dict[str, xr.Variable]:
    """CF coordinates along "station"."""
    identity = {"cf_role": "timeseries_id", "long_name": "station identifier"}
    coords = {"station": xr.Variable("station", np.array(sites.index, dtype=str), identity)}
    for name, column in sites.items():
        if name in POSITION:
            coords[name] = xr.Variable("station", column.to_numpy(float), POSITION[name])
        else:
            text = np.array(column.fillna("").tolist(), dtype=str)
            coords[name] = xr.Variable("station", text, {"long_name": name.replace("_", " ")})
    unplaced = sites.index[sites.filter(["lat", "lon"]).isna().any(axis=1)]
    if len(unplaced):
        warn(
            f"{len(unplaced)} of the stations, such as {unplaced[0]!r}, lack a latitude or "
            "longitude. Add them to map or regrid those stations."
        )
    return coords


def _position(column: Column) -> np.ndarray:
    units = (column.units or "").lower()
    if column.role == "elevation":
        scale = 1.0 if units in _METRES else in_metres(units)
        if scale is None:
            raise InputError(f"{column.source}: give the column {column.heading!r} in m, km or ft.")
        spelt = column.distinct[column.distinct.str.contains("[.,]")]
        if not units and len(spelt) and spelt.str.fullmatch(r"[1-8][.,]\d{3}").all():
            warn(
                f"{column.source}: the height {spelt[0]!r} is read as under 9 m. If its mark sets "
                "off thousands, remove it."
            )
    else:
        degrees = column.distinct.map(lambda cell: _in_degrees(cell, column.decimal))
        column = replace(column, cells=column.each(degrees))
        # O is west in the Romance languages, and east in German.
        east = units.endswith("o") and "nge" in plain(column.heading)
        scale = -1.0 if _SOUTH_OR_WEST.fullmatch(units) and not east else 1.0
    values = column.numbers()
    values[np.isin(values, _UNKNOWN_POSITIONS)] = np.nan
    if scale < 0 and not (values > 0).any():
        problem = "has both a minus and a hemisphere. If the sign is what counts:"
        column.refuse(values < 0, problem + column.call(f"{column.role} [degrees]"))
    values *= scale
    low, high = _POSITION_LIMITS[str(column.role)]
    problem = (
        f"is outside {low} to {high} {'m' if column.role == 'elevation' else 'degrees'}. "
        "Correct it or, if it marks an unknown value, list it in missing=[...]."
    )
    column.refuse((values < low) | (values > high), problem)
    return values


def _in_degrees(cell: str, decimal: str) -> str:
    """Spell -12:30:00 or 12°30'S as -12.5."""
    if not (match := _SEXAGESIMAL.fullmatch(cell)):
        return cell
    size = int(match[2]) + int(match[3]) / 60 + float(match[4] or 0) / 3600
    return str(-size if match[1] == "-" or match[5] in ("S", "W") else size).replace(".", decimal)

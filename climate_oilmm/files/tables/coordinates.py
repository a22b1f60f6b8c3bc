"""The time of each row, and the position, height and labels of each station.

Dates are read only where the whole column can mean one thing.
"""

import itertools
import re
from collections.abc import Sequence

import cftime
import numpy as np
import pandas as pd
import xarray as xr

from climate_oilmm.errors import InputError, warn
from climate_oilmm.field.cf.units import in_metres
from climate_oilmm.field.time.axis import MONTHS
from climate_oilmm.files.tables.cells import Table, as_categories
from climate_oilmm.files.tables.headings import find_roles
from climate_oilmm.files.tables.vocabulary import is_unit, month_number, name_and_units, plain

_UTC_OFFSET = r"(?<=\d:\d\d)(\.\d+)?\s*(?:Z|UTC|[+-]\d\d(?::?\d\d)?)$"
_CLOCK = r"^(\d\d?)(?::?([0-5]\d)(?::(\d\d))? ?(?:UTC|Z)?)?$"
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
_METRES = ("m", "metres", "meters", "masl", "m asl", "m a.s.l.", "msnm", "metros")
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
        raise table.error(
            "has a year and a day, but no month",
            "Name the month's column or, if these are days of the year:"
            + table.options.call(columns={roles.get("day", "MONTH"): "doy"}),
        )
    parts = {
        role: _date_part(table, role, roles[role])[:, None]
        for role in _DATE_LIMITS
        if role in roles
    }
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
        problem = "is a day that its month or year lacks."
        table.refuse(roles.get(day, ""), np.isnat(times[:, 0]), problem)
    if "hour" in roles:
        offsets = _time_of_day(table, roles["hour"], roles)
        if offsets is None or day not in parts:
            raise table.error(
                f"has no day, or no hours such as 6 or 06:00 under {roles['hour']!r}",
                "Correct that, or leave it out:"
                + table.options.call(columns={roles["hour"]: None}),
            )
        times = times + offsets[:, None]
    return times


def _date_part(table: Table, role: str, heading: str) -> np.ndarray:
    numbers = table.text(heading).map(month_number).to_numpy(float) if role == "month" else np.nan
    numbers = table.numbers(heading) if np.isnan(numbers).all() else np.asarray(numbers)
    low, high = _DATE_LIMITS[role]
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
    if distinct[0].endswith((".0", ",0", ".00", ",00")):
        distinct = distinct.str.replace(r"^(\d+)[.,]0+$", r"\1", regex=True)
    if re.search(r"[^\W\d]{3}", distinct[0]):
        distinct = distinct.str.replace(r"[^\W\d]{3,}(?:\.(?= ))?", _in_english, regex=True)
    spellings = [date_format] if date_format else _likely_spellings(distinct[0])
    candidates = {spelling: _parse_dates(distinct, spelling) for spelling in spellings}
    problem = (
        "is not a date, or is not spelt like the others. Remove any row of units or totals, and "
        "write dates as 1990-01-31 or give their spelling, as in date_format='%d/%m/%Y'."
    )
    if date_format:
        problem = f"does not match date_format={date_format!r}. Correct the one or the other."
    elif re.fullmatch(r"\d{5}([.,]\d+)?", distinct[0]):
        problem = "looks like a spreadsheet's count of days. If it is, from 1900:"
        problem += table.options.call(date_format="excel")
    best = max(candidates.values(), key=pd.Series.count)
    table.refuse(heading, best.isna().to_numpy()[codes], problem)

    candidates = {spelling: dates for spelling, dates in candidates.items() if dates.notna().all()}
    if len(candidates) > 1:
        monthly = {k: dates for k, dates in candidates.items() if _is_monthly_record(dates)}
        candidates = monthly or candidates
    (spelling, dates), *rivals = candidates.items()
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
    return MONTHS[number - 1] if number else word[0]


def _likely_spellings(cell: str) -> list[str]:
    if cell.isdigit() and len(cell) in _FORMATS_BY_DIGITS:
        return [_FORMATS_BY_DIGITS[len(cell)]]
    if re.match(r"\d{4}", cell):
        return ["%Y-%b"] if re.fullmatch(r"\d{4}-\D+", cell) else ["ISO8601"]
    return ["ISO8601", *_DATE_FORMATS]


def _parse_dates(text: pd.Series, spelling: str) -> pd.Series:
    if spelling == "excel":
        days = pd.to_numeric(text.str.replace(",", "."), errors="coerce")
        # Spreadsheets count a 29 February 1900, so they differ on the days before it.
        seconds = (days.where(days.between(61, 1e5)) * 86400).round()
        return pd.to_datetime(seconds, unit="s", origin="1899-12-30")
    if spelling == "ISO8601" and min(map(len, text.to_numpy())) < 10:
        # pandas would read the decimal year 1990.5 as May, and the words "now" and "today".
        text = text.mask(text.str.fullmatch(r"\d+\.\d+|\D*"), "")
    elif spelling in _FORMATS_BY_DIGITS.values():
        text = text.where(text.str.len() == len(spelling) + 2, "")
    try:
        dates = pd.to_datetime(text, format=spelling.replace("%B", "%b"), errors="coerce", utc=True)
    except (ValueError, re.error) as error:
        raise InputError(f"date_format={spelling!r} is not a strftime pattern: {error}") from error
    if spelling == "ISO8601" and re.search(_UTC_OFFSET, text[0]):
        # Local midnight on the 1st belongs to its own month, though in UTC it may not.
        local = text.str.replace(_UTC_OFFSET, "", regex=True)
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


def station_ids(table: Table, heading: str) -> pd.Series:
    ids = table.text(heading)
    problem = "names no station. Fill it in, or leave the column out:"
    table.refuse(heading, ids == "", problem + table.options.call(columns={heading: None}))
    check_ids(table, ids.cat.categories)
    return ids


def read_title(table: Table) -> dict[str, tuple[str, str]]:
    """The heading and the text of each role that the lines above a table state once."""
    pairs = []
    for line in table.title:
        pairs += [
            (key, re.sub("[.,]", table.decimal, number))
            for key, number in _TITLE_PLACE.findall(line[:300])
            if (role := table.options.role(key)) in POSITION
            # In a height of 3,250 the mark may set off thousands.
            and not (role == "elevation" and re.search(r"[.,]\d{3}$", number))
        ]
        match = _TITLE_FACT.fullmatch(line[:300])
        key = match[1].strip() if match else ""
        # In a title, a location is a position and not an id.
        role = table.options.role(key) if plain(key) != "location" else None
        if match and (
            role in ("station", "station_name") or (role == "units" and is_unit(match[2]))
        ):
            pairs.append((key, match[2]))
    found = table.options.by_role(key for key, _ in pairs).items()
    return {
        role: (keys[0], dict(pairs)[keys[0]]) for role, keys in found if keys.count(keys[0]) == 1
    }


def check_ids(table: Table, ids: Sequence[str]) -> None:
    """Warn of ids that seem to have been through a spreadsheet as numbers."""
    distinct = pd.Series(ids, dtype=object)
    if distinct.str.fullmatch(_FORMATTED_NUMBER).all():
        table.warn(
            f"ids such as {distinct[0]!r} look like formatted numbers, and are kept as they are. "
            "If they were altered, export them again as text."
        )
    bare = distinct.str.normalize("NFKC").str.casefold().str.split().str.join(" ")
    bare = bare.str.replace(r"^0+(?=\d+$)|\.0*$", "", regex=True)
    if bare.duplicated().any():
        alike = list(distinct[bare == bare[bare.duplicated()].iloc[0]])
        table.warn(f"{alike} are read as different stations. If they are one, spell them alike.")


def describe_sites(table: Table, roles: dict[str, str], labels: Sequence[str]) -> pd.DataFrame:
    """One row a station, in order of appearance, with its position and the columns `labels`."""
    headings = {role: roles[role] for role in POSITION if role in roles}
    for heading in labels:
        name = name_and_units(table.options.renamed(heading) or heading)[0].lower()
        name = "station_name" if heading == roles.get("station_name") else name
        while name in (*headings, "time", "station"):
            name = f"station_{name}"
        headings[name] = heading
    table = table.rows(~table.cells.duplicated([roles["station"], *headings.values()]))
    ids = table.text(roles["station"]).to_numpy()
    sites = pd.DataFrame(index=pd.Index(pd.unique(ids), dtype=object))
    for name, heading in headings.items():
        text = table.text(heading).astype(object)
        column = text.mask(text == "") if heading in labels else _position(table, name, heading)
        sites[name] = column.groupby(ids).first()
        table.refuse(
            heading,
            column.notna() & (column != sites[name][ids].to_numpy()),
            "differs from an earlier line of its station. Give each site an id of its own, or "
            "leave the column out:" + table.options.call(columns={heading: None}),
        )
    return sites


def read_sites(table: Table, ids: Sequence[str] | None) -> pd.DataFrame:
    """The stations `ids`, or all, from a table of coordinates, in that table's order."""
    roles = {role: headings[0] for role, headings in find_roles(table).items()}
    if "station" not in roles and "station_name" in roles:
        roles["station"] = roles.pop("station_name")
    if absent := [role for role in ("station", "lat", "lon") if role not in roles]:
        spare = [heading for heading in table.headings if heading not in roles.values()]
        raise table.error(
            f"has no column named {' or '.join(map(repr, absent))}",
            "Say which it is, as in:"
            + table.options.call(columns=dict(zip(spare or ["HEADING"], absent, strict=False))),
        )
    known = station_ids(table, roles["station"])
    ids = list(known) if ids is None else ids
    if unknown := sorted(set(ids) - set(known)):
        raise InputError(
            f"{table.source} lacks {len(unknown)} of the stations that have values, such as "
            f"{unknown[0]!r}; its own ids look like {known.iloc[0]!r}. Add them, and spell ids "
            "alike in both tables, leading zeros included."
        )
    used = {roles[role] for role in ("station", *POSITION) if role in roles}
    labels = [h for h in table.headings if h not in used and table.options.renamed(h)]
    # A national inventory may be faulty at stations that are of no concern here.
    return describe_sites(table.rows(known.isin(ids)), roles, labels)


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


def _position(table: Table, role: str, heading: str) -> pd.Series:
    text = table.text(heading)
    text = text if role == "elevation" else text.map(lambda cell: _in_degrees(cell, table.decimal))
    values = table.assign(heading, text.array).numbers(heading)
    values[np.isin(values, _UNKNOWN_POSITIONS)] = np.nan
    units = (name_and_units(table.options.renamed(heading) or heading)[1] or "").lower()
    if role == "elevation" and units:
        scale = 1.0 if units in _METRES else in_metres(units)
        if scale is None:
            raise InputError(f"{table.source}: give the column {heading!r} in m, km or ft.")
        values = values * scale
    elif role == "elevation":
        spelt = text[text.str.contains("[.,]")]
        if len(spelt) and spelt.str.fullmatch(r"[1-8][.,]\d{3}").all():
            table.warn(
                f"the height {spelt.iloc[0]!r} is read as under 9 m. If its mark sets off "
                "thousands, remove it."
            )
    # O is west in the Romance languages, and east in German.
    elif _SOUTH_OR_WEST.fullmatch(units) and not (units[-1] == "o" and "nge" in plain(heading)):
        if (values < 0).any() and not (values > 0).any():
            raise table.error(
                f"has both a minus and a hemisphere for {heading!r}",
                "If the sign is what counts:"
                + table.options.call(columns={heading: f"{role} [degrees]"}),
            )
        values = -values
    low, high = _POSITION_LIMITS[role]
    problem = (
        f"is outside {low} to {high} {'m' if role == 'elevation' else 'degrees'}. "
        "Correct it or, if it marks an unknown value, list it in missing=[...]."
    )
    table.refuse(heading, (values < low) | (values > high), problem)
    return pd.Series(values, table.cells.index)


def _in_degrees(cell: str, decimal: str) -> str:
    """Spell -12:30:00 or 12°30'S as -12.5."""
    if not (match := _SEXAGESIMAL.fullmatch(cell)):
        return cell
    size = int(match[2]) + int(match[3]) / 60 + float(match[4] or 0) / 3600
    return str(-size if match[1] == "-" or match[5] in ("S", "W") else size).replace(".", decimal)

"""What the columns of a station table are, going by their names and their cells.

Besides the roles in `vocabulary`, a column may end as "value" or "skipped". One with no role is a
label or a note.
"""

import itertools
import re
from collections.abc import Iterable

import numpy as np

from climate_oilmm.errors import InputError, warn
from climate_oilmm.field.time.axis import MONTHS
from climate_oilmm.files.tables import vocabulary
from climate_oilmm.files.tables.cells import UNNAMED, Column, Table
from climate_oilmm.files.tables.vocabulary import DATE, DATE_OR_YEAR, PLACE_ROLES, TIME_ROLES, plain

_ENGLISH = re.compile(r"(?:valid_|date_?)?time(?:stamp)?|date|year|yr|month|day|step")
_SHORT = re.compile("mon?|mm|d[dy]|hr")
_FLAG_WORDS = re.compile(r"^(?:flag_|quality_|q[cn]?_|q)|_?(?:[mqs]?flags?|attributes|quality|qc)$")
_ROMAN_MONTHS = ["i", "ii", "iii", "iv", "v", "vi", "vii", "viii", "ix", "x", "xi", "xii"]
_COUNTED = re.compile(r"(?:[dmx]|day|dia|jour|tag|value|month|mes)?_?(\d\d?)")
# These may name a station, a row or a kind of weather.
_AMBIGUOUS_IDS = ("id", "code", "codigo")


def likeliest(columns: Iterable[Column]) -> list[Column]:
    """Those that the user has named come first, and then those with the usual word for a role."""
    return sorted(columns, key=lambda c: (not c.mapped, vocabulary.ranked_role(c.heading)[0]))


def resolve_roles(table: Table) -> None:
    """Take away the roles that the cells or the other headings rule out."""
    _demote(column for column in table.columns if column.role and _holds_values(column, table))
    _resolve_times(table)
    for column in [table.columns[0], *table.having("station")]:
        column.role = "skipped" if _counts_rows(column, table) else column.role
    resolve_places(table)
    if not table.having("station", "lat"):
        # With neither ids nor positions, Altura may be the town.
        _demote(table.having("elevation"))


def resolve_places(table: Table) -> None:
    if "station" not in table.roles:
        for column in likeliest(table.having("station_name"))[:1]:
            column.role = "station"
    _keep_likeliest(table, (*PLACE_ROLES, "element", "units"))


def _demote(columns: Iterable[Column]) -> None:
    for column in columns:
        column.role = column.role if column.mapped else None


def _keep_likeliest(table: Table, roles: Iterable[str]) -> None:
    """Leave each role to one column. Further ids are labels."""
    for role in roles:
        first, *others = likeliest(table.having(role)) or table.columns[:1]
        for other in others:
            if other.mapped or (not first.mapped and other.word == first.word):
                raise table.error(f"has two columns for the {role}", f"Drop one:{other.call(None)}")
            other.role = "label" if role.startswith("station") else None


def _holds_values(column: Column, table: Table) -> bool:
    """Whether a heading only looks like a role, as Nome, the town, and "air quality" do."""
    if column.role == "flag":
        if column.wanted or table.options.failure(column.heading) is not None:
            return column.wanted
        # Unless it is of another column, q_net may be a flux, and air_quality an index.
        if re.fullmatch(r"q_(?!flag)\w+|\w+_quality", column.word) and not flagged(column, table):
            return column.share_of_numbers == 1 and not column.empty.all()
    if column.role in ("element", "units", "station_name") and "name" not in column.word:
        paired = column.role != "station_name" and any(map(_is_called_value, table.columns))
        return not paired and column.share_of_numbers >= 0.5
    if column.word == "data":  # A date in Portuguese.
        return not column.starts_like(rf"{DATE_OR_YEAR.pattern}|\w+\W\w+\W\w+.*")
    numeric = column.role in ("lat", "lon", "elevation", "step", "label", "skipped")
    is_id = column.role == "station" and column.word not in ("poste", "site", "location")
    if numeric or is_id or (column.role in ("date", "time", "month") and _is_english(column)):
        return False
    return any(map(re.compile(r"-?\d+[.,]\d*[1-9]\d*").fullmatch, column.distinct[:1000]))


def _resolve_times(table: Table) -> None:
    english = {column.role for column in table.having(*TIME_ROLES) if _is_english(column)}
    if english & {"date", "time", "step"} or ("month" in english and "year" not in table.roles):
        # Beside a whole date in English, Hora and Tag are likelier places than parts of that date.
        foreign = [c for c in table.having(*TIME_ROLES) if not _is_english(c) and c.role != c.word]
        _demote(column for column in foreign if not column.starts_like(r"\d\d?:\d\d.*"))
    _keep_likeliest(table, TIME_ROLES)
    # Unless they follow the year together, these are rain, the wind's direction and humidity.
    short = [column for column in table.having(*TIME_ROLES) if _SHORT.fullmatch(column.word)]
    in_parts = "year" in table.roles and not table.having("date", "time")
    if not (in_parts and table.roles.get("month") in short):
        _demote(short)
    if table.having("date", "day", "doy") and "hour" not in table.roles:
        for column in table.having("time"):
            column.role = "time" if column.starts_like(DATE) else "hour"
    if "hour" not in table.roles:
        _demote(column for column in table.having("minute") if not column.gaps.all())
    # Monthly rows may have columns for the day and the hour, and leave them empty.
    for column in table.having("day", "hour", "minute"):
        column.role = "skipped" if column.gaps.all() else column.role
    if not table.having("date", "time", "year", "step") and len(table.having("month", "day")) != 1:
        _only_column_of_dates(table).role = "date"
    # A table may give its dates twice.
    for column in table.having(None):
        column.role = "skipped" if column.starts_like(DATE) and not column.wanted else None


def _is_called_value(column: Column) -> bool:
    return bool(column.name) and column.word in ("value", "data_value", "valor", "valeur", "wert")


def _is_english(column: Column) -> bool:
    return _ENGLISH.fullmatch(plain(column.heading)) is not None


def _only_column_of_dates(table: Table) -> Column:
    first = table.columns[0]
    dated = [column for column in table.columns if column.name and column.starts_like(DATE)]
    years = [column for column in table.columns if column.starts_like(DATE_OR_YEAR)]
    if table.places or (not dated and first in years and UNNAMED.match(first.name)):
        return first
    if len(dated) == 1:
        return dated[0]
    remedy = (
        "Say which is the 'time', or which are the 'year', 'month' and 'day'. If these are not "
        "the headings, give the number of lines above them, as in skip_rows=3."
    ) + (dated or years or [first])[0].call("year" if years and not dated else "time")
    if table.having("lat") and not dated:
        remedy = "A table of coordinates goes after stations=..., beside the table of values."
    if sum(bool(DATE.fullmatch(column.heading)) for column in table.columns) > 1 and not dated:
        remedy = "Its dates seem to run across. Transpose it, so that each row is one time."
    raise table.error(f"has {'more than one' if dated else 'no'} column of times", remedy)


def _counts_rows(column: Column, table: Table) -> bool:
    if column.mapped or column.wanted or not column.starts_like(r"\d{1,15}"):
        return False
    if not 1 < len(column.distinct) == len(column.cells) or column.role in TIME_ROLES:
        return False
    if column.word in _AMBIGUOUS_IDS:
        # Stations that report once each, and all at one time, do have an id for each row.
        return any(len(other.distinct) > 1 for other in table.having(*TIME_ROLES))
    top = list(map(int, column.distinct[:20]))
    counting = top[0] <= 1 and set(np.diff(top)) == {1} and not column.role
    return counting or re.fullmatch(r"(column|unnamed)_\d", column.word) is not None


def flagged(flag: Column, table: Table) -> list[str]:
    """The headings that a flag's own repeats."""
    word = plain(flag.heading)
    others = {c.heading: plain(c.heading) for c in table.having(None, "value", "label")}
    day = re.fullmatch(r"[mqs]?flag_?(\d+)", word)
    own = rf"\D*{day[1]}" if day else _FLAG_WORDS.sub("", word)
    return [h for h, key in others.items() if re.fullmatch(own, key) or word.startswith(f"{key}_")]


def is_label(column: Column, ids: Column) -> bool:
    """Whether a column is text or a further id, and never changes at a station."""
    if column.role not in ("station_name", "label") and column.share_of_numbers >= 0.5:
        return False
    last = np.zeros(len(ids.distinct), int)
    last[ids.codes] = column.codes
    return bool((ids.each(last) == column.codes).all())


def resolve_values(table: Table) -> str | None:
    """Mark the columns of values. Give "month" or "day" if that part of the date runs across."""
    ids = table.roles.get("station")
    rest = table.having(None, "label")
    # Among stations without ids, the odd number marks a column as one of them.
    values = [c for c in rest if c.share_of_numbers >= 0.5 or (c.share_of_numbers and not ids)]
    values = [c for c in values if c.wanted or not (ids and is_label(c, ids))]
    counted = {c: int(match[1]) for c in rest if (match := _COUNTED.fullmatch(c.word))}
    months = _months_across(table, values, counted)
    across = months or _days_across(table, counted)
    named = [column for column in rest if _is_called_value(column) and "element" in table.roles]
    if across:
        leave_out(table, [c for c in values if c not in across], "it is not a month or a day")
    elif not (values or named):
        found = "".join(f"; {c.heading!r} holds {c.distinct[0]!r}" for c in rest[:3])
        remedy = "Add one of plain numbers, and list any marks of a gap in missing=[...]."
        raise table.error(f"has no column of values{found}", remedy)
    values = list(across) or named[:1] or values
    unnamed = [column.heading for column in values if UNNAMED.fullmatch(column.name)]
    if unnamed and not any(column.wanted for column in values):
        example = {h: h.replace("column ", "value_") if unnamed[1:] else "tmean" for h in unnamed}
        raise table.error(
            f"has values but no heading in {unnamed[0]}",
            "Give such a column a role or a name, or None to leave it out:"
            + table.options.call(columns=example),
        )
    for column in values:
        column.role = "value"
        column.number = across.get(column, 0)
    return "month" if months else "day" if across else None


def _months_across(table: Table, values: list[Column], counted: dict[Column, int]) -> dict:
    if "year" not in table.roles or table.having("date", "time", "month", "doy"):
        return {}
    rest = table.having(None, "label")
    numbers = sorted(counted.values())
    roman = {c: _ROMAN_MONTHS.index(c.word) + 1 for c in rest if c.word in _ROMAN_MONTHS}
    months = {c: number for c in rest if (number := vocabulary.month_number(c.word))}
    months = roman if len(roman) == 12 else counted if numbers == list(range(1, 13)) else months
    others = [column.heading for column in values if column not in months]
    dated = [c for c in values if DATE.fullmatch(c.name) and not c.name.isdigit()]
    partly = 3 <= len(months) < 12 <= len(months) + len(others)
    if partly or len(dated) >= 12 or numbers == list(range(1, 14)):
        lacking = [word for number, word in enumerate(MONTHS, 1) if number not in months.values()]
        call = table.options.call
        as_stations = {"columns": {table.roles["year"].heading: "time"}, "variables": None}
        raise table.error(
            f"may have a column for each month, but has no heading that is known as {lacking[0]}",
            "Say which months they are, or give None to leave one out:"
            f"{call(columns=dict(itertools.zip_longest(others, lacking)))}\n"
            f"For stations:{call(name=table.options.sole_name, **as_stations)}",
        )
    order = list(months.values())
    if len(order) >= 3 and order != sorted(order) and set(np.diff(order) % 12) == {1}:
        raise table.error(
            "has rows that run over New Year, so a row's year may be that of either end",
            "Give each row the months of one calendar year.",
        )
    return months if 3 <= len(order) == len(set(order)) else {}


def _days_across(table: Table, counted: dict[Column, int]) -> dict:
    numbers = sorted(counted.values())
    daily = len(numbers) >= 28 and numbers == list(range(1, 32))[: len(numbers)]
    if not daily or table.having("day", "doy", "hour", "step"):
        return {}
    if table.having("station") or any(column.word[0] in "dt" for column in counted):
        return counted
    # As a day, the last column is a gap in five months of twelve. As a station, it is not.
    last = max(counted, key=counted.__getitem__).numbers()
    gappy = np.unique(last, return_counts=True)[1].max() >= len(last) // 3
    monthly = any(c.starts_like(r"\d{4}-?\d\d|\w+\W\d{4}") for c in table.having(*TIME_ROLES))
    return counted if len(numbers) == 31 and gappy and (monthly or "month" in table.roles) else {}


def leave_out(table: Table, columns: list[Column], reason: str) -> None:
    for column in () if table.options.variables else columns:
        warn(f"{table.source}: the column {column.heading!r} is left out, as {reason}.")


def are_stations(table: Table) -> bool:
    """Whether the values of a table without ids are stations, or one station's variables."""
    options = table.options
    values = table.having("value")
    names = [column.name for column in values]
    kinds = [vocabulary.measures(name) for name in names]
    named = [name for name, kind in zip(names, kinds, strict=True) if kind]
    units = {column.units for column in values if vocabulary.is_unit(column.units)}
    # Lima_tmax and Ica_tmax are of one kind.
    mixed = len(set(kinds)) > 1 or len(names) == 1
    if any(c.wanted for c in values) or len(units) > 1 or (mixed and len(named) > len(names) / 2):
        return False
    english = any(map(_is_english, table.having(*TIME_ROLES)))
    told = options.name != "value" or options.stations is not None
    if not (told and english) and len(values) > 1 and len(table.lines) > 9:
        for column in (column for column in values if column.cells[0] == column.cells[-1]):
            numbers = column.numbers()
            if numbers[0] >= 100 and numbers[0] % 1 == 0 and np.ptp(numbers) == 0:
                raise _maybe_station(table, column, f"has one number throughout {column.heading!r}")
    if told:
        return True
    remedy = (
        f"For stations, name their variable:{options.call(name='tmean', variables=None)}\n"
        f"For variables, list those wanted:{options.call(variables=names[:6])}"
    )
    numbered = all(re.search(r"\d\d", name) for name in names)
    # Each of these is rare in a table of stations, and usual in one of variables.
    if (
        options.variables
        or (mixed and any(len(name) > 2 for name in named))
        or (len(names) == 24 and all(re.fullmatch(r"\D{0,5}\d\d?(:00|h)?", n) for n in names))
        or ((not english or "doy" in table.roles) and not numbered)
    ):
        raise table.error("may have a column for each station, or for each variable", remedy)
    if 2 * sum(bool(re.fullmatch(r"[A-Z_]{2,5}|[a-z]{2,3}", n)) for n in names) > len(names):
        warn(f"{table.source}: {names[:3]} are read as stations, but may be variables. {remedy}")
    return True


def check_ambiguous_ids(table: Table, ids: Column, times: np.ndarray) -> None:
    """Refuse a column such as "code" or "Site" that comes and goes within what is one series."""
    if ids.mapped or len(ids.distinct) == 1 or np.bincount(times + 1).max() > 1:
        return
    changes = np.count_nonzero(np.diff(ids.codes[np.argsort(times)]))
    alternates = changes > max(1, len(times) / 2) and ids.share_of_numbers == 1
    if alternates or (changes > 2 * len(ids.distinct) and ids.word in _AMBIGUOUS_IDS):
        problem = f"has one row a time, so {ids.heading!r} may not be the station"
        raise _maybe_station(table, ids, problem)


def _maybe_station(table: Table, column: Column, problem: str) -> InputError:
    return table.error(
        problem,
        f"If it is the station:{column.call('station')}\n"
        f"If not, leave it out or, in place of None, rename it:{column.call(None)}",
    )

"""What the columns of a station table are, going by their names and their cells."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from climate_oilmm.errors import InputError
from climate_oilmm.field.time.axis import MONTHS
from climate_oilmm.files.tables.cells import DATE, DATE_OR_YEAR, UNNAMED, Table
from climate_oilmm.files.tables.vocabulary import (
    PLACE_ROLES,
    TIME_ROLES,
    is_unit,
    measures,
    month_number,
    name_and_units,
    plain,
)

_CLOCK = r"\d\d?:\d\d.*"
# Other words for these are also places and measurements, so the cells must match too.
_TIME_CELLS = {
    "date": rf"{DATE_OR_YEAR.pattern}|\w+\W\w+\W\w+.*",
    "month": rf"(?:0?[1-9]|1[0-2])(?:[.,]0+)?|[^\W\d]+\.?|{DATE.pattern}",
    "day": rf"\d+(?:[.,]0+)?|{DATE.pattern}",
    "hour": rf"{_CLOCK}|[0-2]?\d|\d{{3,4}}(?: UTC)?",
}
_ROMAN_MONTHS = ("i", "ii", "iii", "iv", "v", "vi", "vii", "viii", "ix", "x", "xi", "xii")
# These may name a station, a row or a kind of weather.
_AMBIGUOUS_IDS = ("id", "code", "codigo")


@dataclass(frozen=True)
class Columns:
    """The heading of each role, the flags, and the rest: values, labels and notes."""

    roles: dict[str, str]
    flags: list[str]
    rest: list[str]

    @property
    def timing(self) -> list[str]:
        return [self.roles[role] for role in TIME_ROLES if role in self.roles]


def find_roles(table: Table) -> dict[str, list[str]]:
    """The headings that name each role, the likeliest first."""
    options = table.options
    found = options.by_role(
        h
        for h in table.headings
        if options.maps(h) or not _cells_contradict(table, h, options.role(h))
    )
    for role, (first, *others) in found.items():
        if others and role in (*PLACE_ROLES, *TIME_ROLES):
            mapped = options.maps(first), options.maps(others[0])
            if all(mapped) or (not any(mapped) and plain(first) == plain(others[0])):
                raise table.error(
                    f"has two columns for the {role}",
                    "Leave one out:" + options.call(columns={others[0]: None}),
                )
    return found


def name_columns(table: Table) -> Columns:
    options = table.options
    found = find_roles(table)
    roles = _time_roles(table, found)
    used = {*roles.values(), *(h for h in table.headings if options.renamed(h) is None)}
    # Monthly rows may have columns for the day and the hour, and leave them empty.
    finer = ("day", "hour", "minute") if roles.keys() & {"year", "date", "time"} else ()
    roles = {r: h for r, h in roles.items() if r not in finer or not table.is_gap(h).all()}
    # A table may give its dates twice, whole and in parts.
    used |= {h for h in (*found.get("date", ()), *found.get("time", ())) if _is_english(h)}
    unread = [
        h for h in table.textual if options.role(h) in (None, "date") and not options.wanted(h)
    ]
    used |= {heading for heading in unread if table.starts_like(heading, DATE)}

    ids = [*found.get("station", ()), *found.get("station_name", ())]
    used |= {h for h in {*ids, table.headings[0]} - used if _counts_rows(table, h, roles)}
    for role in (*PLACE_ROLES, "element", "units"):
        names = [h for h in (ids if role == "station" else found.get(role, ())) if h not in used]
        # With neither ids nor positions, Altura may be the town.
        may_be_town = role == "elevation" and not roles.keys() & {"station", "lat"}
        if names and (options.maps(names[0]) or not may_be_town):
            roles[role] = names[0]
            used.add(names[0])
    rest = [heading for heading in table.headings if heading not in used]
    flags = [h for h in found.get("flag", ()) if not options.wanted(h)]
    return Columns(roles, flags, [heading for heading in rest if heading not in flags])


def value_columns(table: Table) -> list[str]:
    """The columns that are called "value"."""
    names = ("value", "data_value", "valor", "valeur", "wert")
    return [h for h in table.headings if (n := table.options.renamed(h)) and plain(n) in names]


def flagged_by(flag: str, headings: Sequence[str]) -> list[str]:
    """The columns whose name a flag's heading repeats."""
    stem = re.sub(
        r"^(?:flag_|quality_|q[cn]?_|q)|_?(?:[mqs]?flags?|attributes|quality|qc)$", "", plain(flag)
    )
    named = [h for h in headings if plain(h) == stem or plain(flag).startswith(f"{plain(h)}_")]
    day = re.fullmatch(r"[mqs]?flag_?(\d+)", plain(flag))
    return named or [h for h in headings if day and re.fullmatch(rf"\D*{day[1]}", plain(h))]


def find_across(table: Table, columns: Columns) -> tuple[str, dict[str, int]] | None:
    """The part of the date that runs across the table, if one does, and each column's number."""
    roles = columns.roles
    names = {heading: plain(table.options.renamed(heading) or "") for heading in columns.rest}
    counted = {
        heading: int(match[1])
        for heading, name in names.items()
        if (match := re.fullmatch(r"(?:[dmx]|day|dia|jour|tag|value|month|mes)?_?(\d\d?)", name))
    }
    numbers = sorted(counted.values())
    if "year" in roles and not roles.keys() & {"date", "time", "month", "doy"}:
        months = {h: number for h, name in names.items() if (number := month_number(name))}
        months = counted if numbers == list(range(1, 13)) else months
        if set(names.values()) >= set(_ROMAN_MONTHS):
            months = {
                h: _ROMAN_MONTHS.index(name) + 1
                for h, name in names.items()
                if name in _ROMAN_MONTHS
            }
        order = list(months.values())
        _refuse_unknown_months(table, roles["year"], names, months, numbers)
        if len(months) >= 3 and len(set(order)) == len(order):
            if order != sorted(order) and set(np.diff(order) % 12) == {1}:
                raise table.error(
                    "has rows that run over New Year, so a row's year may be that of its first "
                    "month or of its last",
                    "Give each row the months of one calendar year.",
                )
            return "month", months
    daily = len(numbers) >= 28 and numbers == list(range(1, 32))[: len(numbers)]
    if daily and not roles.keys() & {"day", "doy", "hour", "step"}:
        if "station" in roles or any(names[heading][0] in "dt" for heading in counted):
            return "day", counted
        # As a day, the last column is a gap in five months of twelve. As a station, it is not.
        last = table.numbers(max(counted, key=counted.__getitem__))
        gappy = np.unique(last, return_counts=True)[1].max() >= len(last) // 3
        when = roles.get("date") or roles.get("time") or roles.get("year", "")
        monthly = "month" in roles or table.starts_like(when, r"\d{4}-?\d\d|\w+\W\d{4}")
        if len(numbers) == 31 and gappy and monthly:
            return "day", counted
    return None


def _refuse_unknown_months(
    table: Table, year: str, names: dict[str, str], months: dict[str, int], numbers: list[int]
) -> None:
    call = table.options.call
    name = table.options.sole_name
    others = [h for h in names if h not in months and table.share_of_numbers(h) >= 0.5]
    if numbers == list(range(1, 14)):
        raise table.error(
            "may have twelve months and their total, or thirteen stations",
            f"For months:{call(columns={others[-1]: None})}\n"
            f"For stations:{call(columns={year: 'time'}, name=name, variables=None)}",
        )
    dated = [
        h for h in others if DATE.fullmatch(h) and not h.isdigit() and not table.options.maps(h)
    ]
    if (3 <= len(months) < 12 <= len(months) + len(others)) or len(dated) >= 12:
        lacking = [word for number, word in enumerate(MONTHS, 1) if number not in months.values()]
        raise table.error(
            f"has no heading that is known as {lacking[0]}",
            "Say which months the others are, or give None to leave them out:"
            + call(columns=dict(zip(dated or others, lacking, strict=False))),
        )


def are_stations(table: Table, columns: Columns, values: list[str]) -> bool:
    """Whether the columns of a table without ids are stations, or one station's variables."""
    options = table.options
    names = [options.renamed(heading) or "" for heading in values]
    kinds = [measures(name) for name in names]
    named = [name for name, kind in zip(names, kinds, strict=True) if kind]
    units = {unit for name in names if (unit := name_and_units(name)[1]) and is_unit(unit)}
    # Lima_tmax and Ica_tmax are of one kind.
    mixed = len(set(kinds)) > 1 or len(names) == 1
    if (
        any(map(options.wanted, values))
        or len(units) > 1
        or (mixed and len(named) > len(names) / 2)
    ):
        return False
    english = any(_is_english(heading) for heading in columns.timing)
    told = options.name != "value" or options.stations is not None
    if not (told and english) and len(values) > 1 and len(table.cells) > 9:
        cells = table.numbers(values)
        like_ids = (cells[0] >= 100) & (cells[0] % 1 == 0) & (np.ptp(cells, 0) == 0)
        if like_ids.any():
            heading = values[like_ids.argmax()]
            raise _maybe_station(table, heading, f"has one number throughout {heading!r}")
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
        or ((not english or "doy" in columns.roles) and not numbered)
    ):
        raise table.error("may have a column for each station, or for each variable", remedy)
    if 2 * sum(bool(re.fullmatch(r"[A-Z_]{2,5}|[a-z]{2,3}", n)) for n in names) > len(names):
        table.warn(f"{names[:3]} are read as stations, but may be variables. {remedy}")
    return True


def check_ambiguous_ids(table: Table, heading: str, times: np.ndarray, ids: np.ndarray) -> None:
    """Refuse a column such as "code" or "Site" that comes and goes within what is one series."""
    if table.options.maps(heading) or np.bincount(times + 1).max() > 1:
        return
    changes = np.count_nonzero(np.diff(ids[np.argsort(times)]))
    returns = changes > 2 * ids.max() + 2
    restless = changes > max(1, len(ids) / 2) and table.share_of_numbers(heading) == 1
    if restless or (returns and plain(heading) in _AMBIGUOUS_IDS):
        problem = f"has one row a time, so {heading!r} may not be the station"
        raise _maybe_station(table, heading, problem)


def _maybe_station(table: Table, heading: str, problem: str) -> InputError:
    return table.error(
        problem,
        f"If it is the station:{table.options.call(columns={heading: 'station'})}\n"
        f"If not, leave it out or, in place of None, rename it:"
        f"{table.options.call(columns={heading: None})}",
    )


def _cells_contradict(table: Table, heading: str, role: str | None) -> bool:
    """Whether the cells rule out a heading's role, as under Nome, the town, or "air quality"."""
    if role == "flag" and table.options.key(table.options.failed, heading) is None:
        # Unless it is of another column, q_net may be a flux, and air_quality an index.
        ambiguous = re.fullmatch(r"q_(?!flag)\w+|\w+_quality", plain(heading))
        if ambiguous and not flagged_by(heading, table.headings):
            return table.share_of_numbers(heading) == 1 and table.text(heading).ne("").any()
        return _has_fractions(table, heading)
    if plain(heading) in ("poste", "site", "location"):
        return _has_fractions(table, heading)
    if role == "year" and sum(table.options.role(h) == "year" for h in table.headings) > 1:
        return not table.starts_like(heading, DATE_OR_YEAR)
    if role == "station_name":
        return "name" not in plain(heading) and table.share_of_numbers(heading) >= 0.5
    unpaired = role in ("units", "element") and not value_columns(table)
    return unpaired and table.share_of_numbers(heading) >= 0.5


def _has_fractions(table: Table, heading: str) -> bool:
    return bool(table.text(heading).str.fullmatch(r"-?\d+[.,]\d*[1-9]\d*").any())


def _is_english(heading: str) -> bool:
    words = r"(?:valid_|date_?)?time(?:stamp)?|date|year|yr|month|day|step"
    return re.fullmatch(words, plain(heading)) is not None


def _time_roles(table: Table, found: dict[str, list[str]]) -> dict[str, str]:
    """The heading of each part of the time."""
    options = table.options
    roles = {role: found[role][0] for role in TIME_ROLES if role in found}
    mapped = {role for role, heading in roles.items() if options.maps(heading)}
    english = {role for role, heading in roles.items() if _is_english(heading)}
    whole = english & {"date", "time", "step"} or ("month" in english and "year" not in roles)
    for role in roles.keys() - mapped - english - {"doy", "calendar"}:
        # Beside a whole date in English, Hora and Tag are likelier places than parts of that date.
        cells = (_CLOCK if role == "hour" else DATE) if whole else _TIME_CELLS.get(role, ".*")
        if plain(roles[role]) != role and not table.starts_like(roles[role], cells):
            del roles[role]
    # Unless they follow the year together, these are rain, the wind's direction and humidity.
    short = [
        r for r in roles if r not in mapped and re.fullmatch("mon?|mm|d[dy]|hr", plain(roles[r]))
    ]
    if short[:1] != ["month"] or "year" not in roles or roles.keys() & {"date", "time"}:
        roles = {role: heading for role, heading in roles.items() if role not in short}
    dated_apart = "time" in roles and "hour" not in roles and roles.keys() & {"date", "day", "doy"}
    if dated_apart and table.starts_like(roles["time"], _CLOCK):
        roles["hour"] = roles.pop("time")
    if "hour" not in roles and "minute" not in mapped:
        roles.pop("minute", None)
    if mapped & {"date", "time"}:
        roles = {k: h for k, h in roles.items() if k in mapped or k not in ("date", "time")}
    if roles.keys() & {"date", "time", "year", "step"} or len(roles.keys() & {"month", "day"}) == 1:
        return roles
    return {**roles, "date": _only_column_of_dates(table, found)}


def _only_column_of_dates(table: Table, found: dict[str, list[str]]) -> str:
    options = table.options
    first = table.headings[0]
    dated = [h for h in table.headings if options.renamed(h) and table.starts_like(h, DATE)]
    if table.places or (
        not dated and UNNAMED.match(first) and table.starts_like(first, DATE_OR_YEAR)
    ):
        dated = [first]
    if len(dated) == 1:
        return dated[0]
    years = [h for h in table.headings if DATE_OR_YEAR.fullmatch(table.text(h).iloc[0])]
    guess = {years[0]: "year"} if years and not dated else {(dated or table.headings)[0]: "time"}
    remedy = (
        "Say which is the 'time', or which are the 'year', 'month' and 'day'. If these are not "
        "the headings, give the number of lines above them, as in skip_rows=3."
        + options.call(columns=guess)
    )
    if "lat" in found and not dated:
        remedy = "A table of coordinates goes after stations=..., beside the table of values."
    if sum(bool(DATE.fullmatch(h)) for h in table.headings) > 1 and not dated:
        remedy = "Its dates seem to run across. Transpose it, so that each row is one time."
    raise table.error(f"has {'more than one' if dated else 'no'} column of times", remedy)


def _counts_rows(table: Table, heading: str, roles: dict[str, str]) -> bool:
    """Whether a column holds row numbers."""
    options = table.options
    column = table.cells[heading]
    if options.maps(heading) or options.wanted(heading) or len(column) < 2:
        return False
    if not (table.starts_like(heading, r"\d{1,15}") and column.iloc[:1000].is_unique):
        return False
    if plain(heading) in _AMBIGUOUS_IDS:
        # Stations that report once each, and all at one time, do have an id for each row.
        return column.is_unique and any(table.cells[h].nunique() > 1 for h in roles.values())
    top = column.iloc[:20].astype(int).tolist()
    counting = top[0] <= 1 and set(np.diff(top)) == {1} and not options.role(heading)
    return counting or re.fullmatch(r"(column|unnamed)_\d", plain(heading)) is not None

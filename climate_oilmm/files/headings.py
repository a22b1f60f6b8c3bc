"""What the columns of a station table are, going by their names."""

import re
from collections.abc import Iterable

from climate_oilmm.errors import InputError
from climate_oilmm.files.cells import Table

# Within a role, an earlier name is preferred to a later one.
_NAMES = {
    "station": (
        *("station", "station_id", "stationid", "station_code", "station_number", "site_id"),
        *("site", "stn", "staid", "wmo_id", "id", "code", "location"),
    ),
    "station_name": ("station_name", "site_name", "name"),
    "lat": ("lat", "latitude"),
    "lon": ("lon", "longitude", "long", "lng"),
    "elevation": ("elevation", "elev", "altitude", "alt", "height"),
    "date": ("date",),
    "time": ("time", "datetime", "date_time", "timestamp", "valid_time"),
    "year": ("year", "yr"),
    "month": ("month",),
    "day": ("day",),
    "hour": ("hour",),
    "step": ("step",),
    "calendar": ("calendar",),
}
TIME_ROLES = ("date", "time", "year", "month", "day", "hour", "step", "calendar")
_MONTHS = (
    *("january", "february", "march", "april", "may", "june", "july"),
    *("august", "september", "october", "november", "december"),
)


def name_and_units(heading: str) -> tuple[str, str | None]:
    """Split "mean temp [degC]" into a name that netCDF accepts and the units."""
    match = re.fullmatch(r"(.+?)\s*(?:\[(.+)\]|\((.+)\))", heading)
    name, units = (match[1], match[2] or match[3]) if match else (heading, None)
    return re.sub(r"\W+", "_", name).strip("_") or "value", units


def find_roles(table: Table) -> dict[str, str]:
    """The heading of each role that the table has a column for."""
    keys = {heading: name_and_units(heading)[0].lower() for heading in table.headings}
    roles = {}
    for role, names in _NAMES.items():
        for name in names:
            found = [heading for heading, key in keys.items() if key == name]
            if len(found) > 1:
                raise InputError(f"{table.path}: {found} are all the {role}. Keep one of them.")
            if found:
                roles[role] = found[0]
                break
    if "station" not in roles and "station_name" in roles:
        roles["station"] = roles.pop("station_name")
    return roles


def month_columns(headings: Iterable[str]) -> list[str]:
    """The headings from January to December, or nothing unless all twelve are there."""
    by_key = {heading.lower(): heading for heading in headings}
    found = [
        by_key[key]
        for number, month in enumerate(_MONTHS, start=1)
        for key in {month, month[:3], month[:4], str(number), f"{number:02}"}
        if key in by_key
    ]
    return found if len(found) == 12 else []

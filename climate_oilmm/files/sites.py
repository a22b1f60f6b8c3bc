"""What a table says of each station: its position, its height and any other labels."""

import warnings
from collections.abc import Sequence

import numpy as np
import pandas as pd
import xarray as xr

from climate_oilmm.errors import DataWarning, InputError
from climate_oilmm.files.cells import Table
from climate_oilmm.files.headings import find_roles, name_and_units

POSITION = {
    "lat": {"standard_name": "latitude", "units": "degrees_north"},
    "lon": {"standard_name": "longitude", "units": "degrees_east"},
    "elevation": {"standard_name": "surface_altitude", "units": "m"},
}
_LIMITS = {"lat": (-90, 90), "lon": (-180, 360), "elevation": (-500, 9000)}
_REFORMATTED = r"\d+\.0+|\d{1,3}(?:[.,\s]\d{3})+(?:[.,]0+)?|\d[.,]\d+[eE]\+?\d+"
_METRES = {
    **dict.fromkeys(["m", "metres", "meters", "masl", "m asl", "m a.s.l."], 1.0),
    **dict.fromkeys(["ft", "feet"], 0.3048),
    "km": 1000.0,
}


def station_ids(table: Table, heading: str) -> pd.Series:
    """The column that identifies the stations, as text."""
    ids = table.cells[heading]
    if (ids == "").any():
        raise table.error(heading, (ids == "").to_numpy(), "names no station. Fill it in.")
    check_ids(table, ids.unique())
    return ids


def check_ids(table: Table, ids: Sequence[str]) -> None:
    """Warn of ids that seem to have been through a spreadsheet as numbers."""
    distinct = pd.Series(ids, dtype=object)
    if distinct.str.fullmatch(_REFORMATTED).all():
        warnings.warn(
            f"{table.path}: ids such as {distinct[0]!r} look like formatted numbers, and are kept "
            "as they are. If they were altered, export them again as text.",
            DataWarning,
            stacklevel=4,
        )
    plain = distinct.str.normalize("NFKC").str.casefold().str.split().str.join(" ")
    plain = plain.str.replace(r"^0+(?=\d+$)|\.0*$", "", regex=True)
    if plain.duplicated().any():
        alike = list(distinct[plain == plain[plain.duplicated()].iloc[0]])
        warnings.warn(
            f"{table.path}: {alike} are read as different stations. "
            "If they are one, spell them alike.",
            DataWarning,
            stacklevel=4,
        )


def describe_sites(
    table: Table, roles: dict[str, str], labels: Sequence[str], missing: Sequence[str | float]
) -> pd.DataFrame:
    """One row a station, in order of appearance, with its position and the columns `labels`."""
    ids = table.cells[roles["station"]]
    columns = {
        role: (roles[role], _position(table, role, roles[role], missing))
        for role in POSITION
        if role in roles
    }
    for heading in labels:
        name = name_and_units(heading)[0].lower()
        if heading == roles.get("station_name"):
            name = "station_name"
        while name in (*columns, "time", "station"):
            name = f"station_{name}"
        columns[name] = heading, table.cells[heading].mask(table.cells[heading] == "")
    sites = pd.DataFrame(index=pd.Index(ids.unique(), dtype=object))
    for name, (heading, column) in columns.items():
        first = column.groupby(ids).first()
        if (moved := (column.notna() & (column != ids.map(first))).to_numpy()).any():
            problem = (
                f"differs from an earlier line of station {ids[moved].iloc[0]!r}. "
                "Give a station one value, or each site an id of its own."
            )
            raise table.error(heading, moved, problem)
        sites[name] = first
    return sites


def read_sites(
    table: Table, ids: Sequence[str] | None, missing: Sequence[str | float]
) -> pd.DataFrame:
    """The stations `ids`, or all, from a table of coordinates, in that table's order."""
    roles = find_roles(table)
    if absent := [role for role in ("station", "lat", "lon") if role not in roles]:
        raise InputError(
            f"{table.path} has no column named {' or '.join(map(repr, absent))}: its first line "
            f"gives {table.headings[:8]}. Rename the column, and remove any title above it."
        )
    known = station_ids(table, roles["station"])
    ids = list(known) if ids is None else ids
    if unknown := sorted(set(ids) - set(known)):
        raise InputError(
            f"{table.path} lacks {len(unknown)} of the stations that have values, such as "
            f"{unknown[0]!r}; its own ids look like {known.iloc[0]!r}. Add them, and spell ids "
            "alike in both tables, leading zeros included."
        )
    used = {roles[role] for role in ("station", *POSITION) if role in roles}
    # A national inventory may be faulty at stations that are of no concern here.
    wanted = Table(table.path, table.cells[known.isin(ids)], table.decimal)
    return describe_sites(wanted, roles, [h for h in table.headings if h not in used], missing)


def read_places(table: Table, missing: Sequence[str | float]) -> xr.Dataset:
    """Every station in a table of coordinates, as places to regrid to."""
    return xr.Dataset(coords=site_coordinates(read_sites(table, None, missing)))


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
        warnings.warn(
            f"{len(unplaced)} of the stations, such as {unplaced[0]!r}, lack a latitude or "
            "longitude. Add them to map or regrid those stations.",
            DataWarning,
            stacklevel=3,
        )
    return coords


def _position(table: Table, role: str, heading: str, missing: Sequence[str | float]) -> pd.Series:
    values = table.numbers(heading, missing)
    units = (name_and_units(heading)[1] or "").lower()
    if role == "elevation" and units:
        if units not in _METRES:
            raise InputError(f"{table.path}: give the column {heading!r} in m, km or ft.")
        values = values * _METRES[units]
    elif units.endswith(("south", "west")) or units.lstrip("°deg_ ") in ("s", "w"):
        values = -values
    low, high = _LIMITS[role]
    if (outside := (values < low) | (values > high)).any():
        problem = (
            f"is outside {low} to {high} {'m' if role == 'elevation' else 'degrees'}. "
            "Correct it or, if it marks an unknown value, list it in missing=[...]."
        )
        raise table.error(heading, outside, problem)
    return pd.Series(values, index=table.cells.index)

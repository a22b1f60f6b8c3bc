"""What a table says of each station: its position, its height and any other labels."""

import re
from collections.abc import Sequence

import numpy as np
import pandas as pd
import xarray as xr

from climate_oilmm.errors import InputError, warn
from climate_oilmm.files.tables.cells import Table
from climate_oilmm.files.tables.headings import find_roles
from climate_oilmm.files.tables.vocabulary import name_and_units, plain

POSITION = {
    "lat": {"standard_name": "latitude", "units": "degrees_north"},
    "lon": {"standard_name": "longitude", "units": "degrees_east"},
    "elevation": {"standard_name": "surface_altitude", "units": "m"},
}
_LIMITS = {"lat": (-90, 90), "lon": (-180, 360), "elevation": (-500, 9000)}
_REFORMATTED = r"\d+\.0+|\d{1,3}(?:[.,\s]\d{3})+(?:[.,]0+)?|\d[.,]\d+[eE]\+?\d+"
_METRES = {
    **dict.fromkeys(["m", "metres", "meters", "masl", "m asl", "m a.s.l.", "msnm", "metros"], 1.0),
    **dict.fromkeys(["ft", "feet"], 0.3048),
    "km": 1000.0,
}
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


def station_ids(table: Table, heading: str) -> pd.Series:
    ids = table.text(heading)
    problem = "names no station. Fill it in, or leave the column out:"
    table.refuse(heading, ids == "", problem + table.options.call(columns={heading: None}))
    check_ids(table, ids.cat.categories)
    return ids


def title_facts(table: Table) -> dict[str, tuple[str, str]]:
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
        if match and table.options.role(match[1]) in ("station", "station_name"):
            pairs += [(match[1].strip(), match[2])] * (plain(match[1]) != "location")
    found = table.options.by_role(key for key, _ in pairs).items()
    return {
        role: (keys[0], dict(pairs)[keys[0]]) for role, keys in found if keys.count(keys[0]) == 1
    }


def check_ids(table: Table, ids: Sequence[str]) -> None:
    """Warn of ids that seem to have been through a spreadsheet as numbers."""
    distinct = pd.Series(ids, dtype=object)
    if distinct.str.fullmatch(_REFORMATTED).all():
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
        raise table.doubt(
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
    units = (name_and_units(table.options.renamed(heading) or heading)[1] or "").lower()
    if role == "elevation" and units:
        if units not in _METRES:
            raise InputError(f"{table.source}: give the column {heading!r} in m, km or ft.")
        values = values * _METRES[units]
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
            raise table.doubt(
                f"has both a minus and a hemisphere for {heading!r}",
                "If the sign is what counts:"
                + table.options.call(columns={heading: f"{role} [degrees]"}),
            )
        values = -values
    low, high = _LIMITS[role]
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

"""From the rows of one table, or of several, to variables on (time, station)."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from climate_oilmm.core.memory import check_memory
from climate_oilmm.errors import InputError, warn
from climate_oilmm.field.cf.units import conversion, temperature_unit
from climate_oilmm.field.time.axis import AVERAGED
from climate_oilmm.files.tables import coordinates, headings, vocabulary
from climate_oilmm.files.tables.cells import Column, Table
from climate_oilmm.files.tables.vocabulary import TIME_ROLES, name_and_units, plain, unscaled

# Past this many cells, a record of which under a thousandth has a row is a mistake.
_SPARSE_CHECK_CELLS = 2e7
# Services resurvey their stations, which moves them by less than this many degrees.
_RESURVEY_DEGREES = 0.1


@dataclass(frozen=True)
class Contents:
    """What one table holds: its values, a row for each of its stations, and its layout in words."""

    source: str
    data: xr.Dataset
    sites: pd.DataFrame
    layout: str


def reshape(table: Table, stem: str) -> Contents:
    """Read a table in whichever layout it has. `stem` names a station that has no other id."""
    headings.resolve_roles(table)
    # What runs across the table: "month", "day", "station" or, for None, the variables.
    part = headings.resolve_values(table)
    one_variable = bool(part) or len(table.having("value")) == 1
    if not one_variable:
        _resolve_shared_roles(table)
    table = _wanted_elements(table)
    times, stamps = coordinates.row_times(table, part)
    # A row that has failed gives way to another for its station and time.
    passed: Any = ~_failed(table, _wanted_values(table)).all(axis=1)
    _refuse_repeats(table, times.max(axis=1), passed)
    if "station" not in table.roles:
        facts = coordinates.read_title(table)
        if not one_variable or table.options.units:
            facts.pop("units", None)
        located = table.options.name == "value" and facts.keys() & {"lat", "lon"}
        may_be_wide = not part and not table.having("element", "lat", "lon")
        if may_be_wide and (table.places or (not located and headings.are_stations(table))):
            part = "station"
        else:
            # One station, with whatever the title says of it.
            facts.setdefault("station", table.column("", stem, table.lines, "station"))
            table.columns += [column for role, column in facts.items() if role not in table.roles]
    if part == "station":
        sites = _sites_across(table)
        stations = np.broadcast_to(np.arange(len(sites)), (len(times), len(sites)))
    else:
        sites = _sites_down(table, times[:, 0]).sort_index()
        ids = table.roles["station"]
        stations = ids.each(sites.index.get_indexer(ids.distinct))[:, None]

    variables = list(_variables(table, part, passed))
    given = len(times) * len(variables[0][2])
    _check_size(table.source, len(stamps), len(sites), len(variables), given)
    data = xr.Dataset(coords={"time": stamps, "station": list(sites.index)})
    for (name, units), mask, columns in variables:
        if name in data:
            raise table.error(f"has two columns for {name!r}", "Rename one in columns=...")
        rows = slice(None) if mask.all() else mask
        numbers, units = _measurements(table, columns, rows, units)
        problem = "is on a day that its month lacks. If it marks a gap, list it in missing=[...]."
        lost = (times[rows] < 0) & ~np.isnan(numbers)
        for k in np.flatnonzero(lost.any(axis=0)):
            columns[k][rows].refuse(lost[:, k], problem)
        # The days that a month lacks fall in a spare last row.
        grid = np.full((len(stamps) + 1, len(sites)), np.nan)
        grid[times[rows], stations[rows]] = numbers
        data[name] = ("time", "station"), grid[:-1], {"units": units} if units else {}
    layout = ["a row for each element"] if "element" in table.roles else []
    layout += [f"a column for each {part or 'variable'}"] if part or not layout else []
    return Contents(table.source, data, sites, ", ".join(layout))


def _variables(
    table: Table, part: str | None, passed: np.ndarray
) -> Iterator[tuple[tuple[str, str | None], np.ndarray, list[Column]]]:
    """Each variable's name and units, its rows and its columns."""
    values = table.having("value")
    if element := table.roles.get("element"):
        for k, title in enumerate(element.distinct):
            name, units = name_and_units(table.options.renamed(title) or title)
            yield (name, units or values[0].units), passed & (element.codes == k), values
    elif part:
        yield (table.options.sole_name, _shared_units(values)), passed, values
    else:
        for column in _wanted_values(table):
            column.role = "value"
            yield name_and_units(column.name), passed, [column]


def _wanted_values(table: Table) -> list[Column]:
    """Those that are named count even if they seem to be text, so that the error has a line."""
    return [c for c in table.having("value", "label", None) if c.wanted] or table.having("value")


def _resolve_shared_roles(table: Table) -> None:
    """Beside several variables, no column is of elements, and units can only be temperatures'."""
    values = _wanted_values(table)
    for column in table.having("element"):
        column.role = None
    if not all(vocabulary.may_be_temperature(column.name) for column in values):
        for column in table.having("units"):
            problem = "differs from the units above. Name its variable in the heading, as in:"
            column.refuse(column.codes > 0, problem + column.call(f"{values[0].word}_units"))
            column.role = None


def _wanted_elements(table: Table) -> Table:
    """The rows of the elements that are wanted, with each element spelt in one way."""
    if (element := table.roles.get("element")) is None:
        return table
    element.refuse(element.empty, "names no element. Fill it in.")
    names = element.distinct
    kept = [*filter(table.options.wanted, names)] or [*filter(table.options.renamed, names)]
    spelt = names.to_series().groupby(names.str.lower()).transform("first")
    if not names.equals(pd.Index(spelt)):
        table.columns[table.columns.index(element)] = replace(element, cells=element.each(spelt))
    return table.rows(element.each(names.isin(kept or names)))


def _refuse_repeats(table: Table, times: np.ndarray, passed: np.ndarray) -> None:
    keys = times
    for column in table.having("station", "element"):
        keys = keys * len(column.distinct) + column.codes
    if np.diff(np.sort(keys[passed])).all():
        return
    repeated = passed & pd.Index(np.where(passed, keys, -np.inf)).duplicated()
    duplicates = table.rows(passed & (keys == keys[repeated][0]))
    when = " ".join(column.distinct[0] for column in duplicates.having(*TIME_ROLES))
    problem = f"already has a row for {when}, on line {duplicates.lines[0]}. Keep one of them"
    others = duplicates.having("value", "label", None)
    if differing := [column.heading for column in others if len(column.distinct) > 1]:
        candidates = (column for column in table.columns if column.heading in differing)
        best = min(candidates, key=lambda column: len(column.distinct))
        role = "element" if "station" in table.roles else "station"
        role = "hour" if table.options.role(best.heading) == "hour" else role
        problem += (
            f", or say which of {differing[:20]} is the 'station', 'element', 'month', 'day' or "
            f"'hour', as in:{best.call(role)}"
        )
    (table.having("station") or table.having(*TIME_ROLES))[0].refuse(repeated, problem)


def _sites_down(table: Table, times: np.ndarray) -> pd.DataFrame:
    """The stations in a column of ids."""
    ids = table.roles["station"]
    coordinates.check_ids(ids)
    headings.check_ambiguous_ids(table, ids, times)
    units = [_units_column(table, column) for column in table.having("value")]
    rest = [c for c in table.having(None, "label", "station_name") if not (c in units or c.wanted)]
    labels = [column for column in rest if headings.is_label(column, ids)]
    # A season's name only repeats its time.
    notes = [c for c in rest if c not in labels and c.share_of_numbers < 0.5 and c.name != "season"]
    headings.leave_out(table, notes, "it is text that changes with time")
    return coordinates.describe_sites(ids, table.having(*coordinates.POSITION) + labels)


def _sites_across(table: Table) -> pd.DataFrame:
    """The stations in the headings."""
    for flag in table.having("flag"):
        # A station may be called Quality or QC.
        is_flag = table.options.failure(flag.heading) is not None or headings.flagged(flag, table)
        flag.role = "value" if not is_flag and flag.share_of_numbers else "flag"
    headings.leave_out(table, table.having(None, "label"), "it is text, not a station's values")
    values = table.having("value")
    names = [column.name for column in values]
    names = [re.sub(r" \[.*\]$", "", name) for name in names] if _shared_units(values) else names
    ids = table.column("", names, len(table.title) + 1, "station")
    if len(ids.distinct) < len(values):
        raise table.error("is given one name for two stations", "Give each its own in columns=...")
    coordinates.check_ids(ids)
    places = [
        table.column(next(iter(row.values())), [row.get(c.heading, "") for c in values], line)
        for line, row in table.places.items()
    ]
    return coordinates.describe_sites(ids, places)


def _shared_units(columns: list[Column]) -> str | None:
    units = {column.units for column in columns}
    return units.pop() if len(units) == 1 and vocabulary.is_unit(*units) else None


def _units_column(table: Table, column: Column) -> Column | None:
    """The column that gives the units of a column of values, row by row."""
    words = (f"{column.word}_unit", f"{plain(column.heading)}_unit")
    own = (other for other in table.having(None) if other.word.rstrip("s") in words)
    return next(own, table.roles.get("units"))


def _measurements(
    table: Table, columns: list[Column], rows: np.ndarray | slice, units: str | None
) -> tuple[np.ndarray, str | None]:
    """One variable's numbers, less those that failed, in one unit; and that unit."""
    numbers = np.array([column[rows].numbers() for column in columns]).T
    numbers[_failed(table, columns)[rows]] = np.nan
    if (cells := _units_column(table, columns[0])) is None:
        return numbers, units
    cells = cells[rows]
    given = ~np.isnan(numbers).all(axis=1)
    known = given & ~cells.gaps & cells.each(cells.distinct != "-")
    stated = list(cells.distinct[pd.Series(cells.codes[known]).value_counts().index])
    if len(stated) < 2:
        return numbers, units or next(iter(stated), None)
    cells.refuse(given & ~known, "gives no units, where rows differ in them.")
    bare = [unscaled(spelling)[1] for spelling in stated]
    target = min(bare, key=lambda unit: temperature_unit(unit) != "degC" and unit != "mm")
    for spelling in stated:
        own = cells.each(cells.distinct == spelling)
        divisor, unit = unscaled(spelling)
        try:
            attrs = {"units": unit, "long_name": columns[0].name}
            scale, offset = conversion(columns[0].name, attrs, {"units": target})
        except InputError:
            cells.refuse(own, f"cannot be converted to {target!r}. Correct it.")
        numbers[own] = numbers[own] / divisor * scale + offset
    return numbers, target


def _failed(table: Table, columns: list[Column]) -> np.ndarray:
    """Which cells of some columns a flag marks as failed."""
    failed = np.zeros((len(table.lines), len(columns)), bool)
    own = [column.heading for column in columns]
    for flag in table.having("flag"):
        if (pattern := table.options.failure(flag.heading)) is not None:
            about = np.isin(own, headings.flagged(flag, table) or own)
            failed |= np.outer(flag.each(flag.distinct.str.fullmatch(pattern)), about)
    return failed


def _check_size(source: str, n_times: int, n_stations: int, n_variables: int, given: int) -> None:
    cells = n_times * n_stations
    remedy = "Check that the ids are stations and not row numbers, and that they share their times."
    if cells > max(_SPARSE_CHECK_CELLS, 1000 * given):
        raise InputError(
            f"{source} has {n_times} times and {n_stations} stations, but values for under a "
            f"thousandth of their pairs. {remedy}"
        )
    check_memory(2 * cells * n_variables, f"Reading {source}", remedy)


def join(records: list[Contents]) -> Contents:
    """Join records by time, station and variable. Where they overlap, they must agree."""
    if len(records) == 1:
        return records[0]
    source = f"{records[0].source} and {len(records) - 1} more"
    layout = f"{len(records)} tables: " + "; ".join(dict.fromkeys(r.layout for r in records))
    parts = [record.data for record in records]
    if len({(frozenset(part.dims), part.time.dtype.kind) for part in parts}) > 1:
        raise InputError(f"{source} differ in their kind of times or places. Read them apart.")
    # xarray's merge would hold every file's values at the size of the whole.
    coords = {
        dim: first.append([part.indexes[dim] for part in parts[1:]]).unique()
        for dim, first in parts[0].indexes.items()
    }
    names = dict.fromkeys(name for part in parts for name in part)
    n_places = int(np.prod([len(index) for dim, index in coords.items() if dim != "time"]))
    given = sum(variable.size for part in parts for variable in part.values())
    _check_size(source, len(coords["time"]), n_places, len(names), given)
    data = xr.Dataset({}, {k: (k, i.to_numpy(), parts[0][k].attrs) for k, i in coords.items()})
    if len({part.time.attrs.get(AVERAGED) for part in parts}) > 1:
        # The seasons differ in length, so only the bounds can describe them.
        data.time.attrs.pop(AVERAGED, None)
    for name in names:
        data[name] = _join_variable([r for r in records if name in r.data], str(name), coords)
    if "time_bnds" in parts[0].coords:
        bounds = xr.concat([part.time_bnds for part in parts], "time").drop_duplicates("time")
        data = data.assign_coords(time_bnds=bounds.variable)
    return Contents(source, data, _join_sites(records), layout)


def _join_variable(records: list[Contents], name: str, coords: dict) -> xr.Variable:
    first = records[0].data[name]
    grid = np.full([len(coords[dim]) for dim in first.dims], np.nan)
    for record in records:
        field = record.data[name]
        if field.attrs.get("units") != first.attrs.get("units"):
            raise InputError(
                f"{name!r} is in {first.attrs.get('units')!r} in {records[0].source} but in "
                f"{field.attrs.get('units')!r} in {record.source}. Give the files the same units."
            )
        cells = np.ix_(*(coords[dim].get_indexer(field.indexes[dim]) for dim in first.dims))
        old = grid[cells]
        new = field.to_numpy()
        clash = np.abs(old - new) > 0
        if clash.any():
            at = zip(field.dims, np.argwhere(clash)[0], strict=True)
            where = ", ".join(f"{dim} {field.indexes[dim][k]}" for dim, k in at)
            raise InputError(
                f"{record.source} has {name} = {new[clash][0]:g} at {where}, but an earlier file "
                f"has {old[clash][0]:g}. Give files that do not overlap. If each is a station, "
                "list its variables in variables=[...]; if each is a variable, read them apart."
            )
        grid[cells] = np.where(np.isnan(new), old, new)
    return xr.Variable(first.dims, grid, first.attrs)


def _join_sites(records: list[Contents]) -> pd.DataFrame:
    stated = pd.concat([record.sites for record in records])
    sites = stated.groupby(level=0, sort=False).last()
    position = stated.filter(["lat", "lon"])
    moves = position - sites.loc[stated.index, position.columns].to_numpy()
    moved = (moves.abs() > _RESURVEY_DEGREES).any(axis=1)
    if moved.any():
        warn(
            f"The files put station {stated.index[moved][0]!r} in different places, and the last "
            "is kept. If they are different stations, give each an id of its own."
        )
    return sites

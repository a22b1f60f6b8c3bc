"""From the rows of one table, or of several, to variables on (time, station)."""

import itertools
import re
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
import xarray as xr

from climate_oilmm.core.memory import check_memory
from climate_oilmm.errors import InputError, warn
from climate_oilmm.field.cf.units import conversion, temperature_unit
from climate_oilmm.field.time.axis import AVERAGED
from climate_oilmm.files.tables.cells import UNNAMED, Table
from climate_oilmm.files.tables.coordinates import (
    check_ids,
    describe_sites,
    read_title,
    row_times,
    station_ids,
)
from climate_oilmm.files.tables.headings import (
    Columns,
    are_stations,
    check_ambiguous_ids,
    find_across,
    flagged_by,
    name_columns,
    value_columns,
)
from climate_oilmm.files.tables.vocabulary import (
    is_unit,
    may_be_temperature,
    name_and_units,
    plain,
    unscaled,
)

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
    columns = name_columns(table)
    roles = columns.roles
    part, across = find_across(table, columns) or (None, {})
    values = _value_headings(table, columns, list(across))
    one_variable = bool(part) or len(values) == 1
    if "element" in roles and one_variable:
        table = _wanted_elements(table, roles["element"])
    elif "element" in roles:
        columns.rest.append(roles.pop("element"))
    table = _without_failed_repeats(table, columns, values)
    if "units" in roles and not one_variable:
        chosen = [*filter(table.options.wanted, values)] or values
        if not all(may_be_temperature(table.options.renamed(h) or "") for h in chosen):
            problem = "differs from the units above. Name its variable in the heading, as in:"
            problem += table.options.call(columns={roles["units"]: f"{plain(chosen[0])}_units"})
            table.refuse(roles["units"], table.text(roles["units"]).cat.codes > 0, problem)
            columns.rest.append(roles.pop("units"))
    times, stamps = row_times(table, roles, part, list(across.values()))
    if "station" not in roles:
        facts = read_title(table)
        if not one_variable or table.options.units:
            facts.pop("units", None)
        if not across and not roles.keys() & {"element", "lat", "lon"}:
            _refuse_repeats(table, columns, times[:, 0])
            located = table.options.name == "value" and facts.keys() & {"lat", "lon"}
            if table.places or (not located and are_stations(table, columns, values)):
                return _read_wide(table, columns, values, stamps)
        # One station, with whatever the title says of it.
        for role, (heading, text) in {"station": ("", stem), **facts}.items():
            if role not in roles:
                roles[role] = heading if heading and heading not in table.cells else f"its {role}"
                table = table.assign(roles[role], pd.Categorical([text]).repeat(len(times)))
    if not across and "element" not in roles:
        values = [heading for heading in columns.rest if table.options.wanted(heading)] or values
    return _read_long(table, columns, values, part, times, stamps)


def check_size(source: str, n_times: int, n_stations: int, n_variables: int, given: int) -> None:
    cells = n_times * n_stations
    remedy = "Check that the ids are stations and not row numbers, and that they share their times."
    if cells > max(_SPARSE_CHECK_CELLS, 1000 * given):
        raise InputError(
            f"{source} has {n_times} times and {n_stations} stations, but values for under a "
            f"thousandth of their pairs. {remedy}"
        )
    check_memory(2 * cells * n_variables, f"Reading {source}", remedy)


def _value_headings(table: Table, columns: Columns, across: list[str]) -> list[str]:
    options = table.options
    ids = columns.roles.get("station")
    # Among stations without ids, the odd number marks a column as one of them.
    shares = {heading: table.share_of_numbers(heading) for heading in columns.rest}
    numeric = [h for h, share in shares.items() if share >= 0.5 or (share > 0 and not ids)]
    numeric = [h for h in numeric if options.wanted(h) or not (ids and _is_label(table, ids, h))]
    if across:
        _leave_out(table, [h for h in numeric if h not in across], "it is not a month or a day")
        return across
    if "element" in columns.roles and (named := value_columns(table)):
        return named[:1]
    if not numeric:
        found = "".join(f"; {h!r} holds {table.text(h).iloc[0]!r}" for h in columns.rest[:3])
        remedy = "Add one of plain numbers, and list any marks of a gap in missing=[...]."
        raise table.error(f"has no column of values{found}", remedy)
    unnamed = [h for h in numeric if UNNAMED.fullmatch(h) and not options.maps(h)]
    if unnamed and not any(map(options.wanted, numeric)):
        example = {
            h: "tmean" if len(unnamed) == 1 else h.replace("column ", "value_") for h in unnamed
        }
        raise table.error(
            f"has values but no heading in {unnamed[0]}",
            "Give such a column a role or a name, or None to leave it out:"
            + options.call(columns=example),
        )
    return numeric


def _is_label(table: Table, ids: str, heading: str) -> bool:
    """Whether a column is text or a further id, and never changes at a station."""
    further_id = table.options.role(heading) in ("station", "station_name", "label")
    if not further_id and table.share_of_numbers(heading) >= 0.5:
        return False
    by_station = table.text(heading).cat.codes.groupby(table.text(ids).cat.codes)
    return by_station.min().equals(by_station.max())


def _read_long(
    table: Table,
    columns: Columns,
    values: list[str],
    part: str | None,
    times: np.ndarray,
    stamps: np.ndarray,
) -> Contents:
    roles = columns.roles
    ids = station_ids(table, roles["station"]).cat
    stations = ids.codes.to_numpy(int)
    shape = (len(stamps) + 1, len(ids.categories))
    kinds = table.text(roles["element"]).cat.codes.to_numpy(int) if "element" in roles else 0
    _refuse_repeats(table, columns, (kinds * shape[0] + times[:, 0]) * shape[1] + stations)
    check_ambiguous_ids(table, roles["station"], times[:, 0], stations)
    used = {*values, *(_units_heading(table, columns, heading) for heading in values)}
    rest = [h for h in (*columns.rest, roles.get("station_name")) if h and h not in used]
    labels = [h for h in rest if _is_label(table, roles["station"], h)]
    notes = [h for h in rest if h not in labels and table.share_of_numbers(h) < 0.5]
    # A season's name only repeats its time.
    _leave_out(table, [h for h in notes if h != "season"], "it is text that changes with time")

    layout = f"a column for each {part or 'variable'}"
    if "element" in roles:
        layout = f"a row for each element, {layout}" if part else "a row for each element"
    # The columns of each variable. Elements share theirs, and differ in their rows.
    blocks = [values] if part else [[heading] for heading in values]
    masks = [kinds == kind for kind in range(np.max(kinds) + 1)]
    check_size(table.source, len(stamps), shape[1], len(masks) * len(blocks), times.size)
    data = xr.Dataset(coords={"time": stamps, "station": list(ids.categories)})
    measured = replace(table, cells=table.cells.drop(columns=[roles["station"], *columns.timing]))
    for mask, headings in itertools.product(masks, blocks):
        own = measured.rows(mask)
        rows = slice(None) if np.all(mask) else mask
        name, units = _name_and_units(own, roles, headings[0], part)
        if name in data:
            raise table.error(f"has two columns for {name!r}", "Rename one in columns=...")
        numbers, units = _measurements(own, columns, headings, name, units)
        problem = "is on a day that its month lacks. If it marks a gap, list it in missing=[...]."
        for heading, lost in zip(headings, ((times[rows] < 0) & ~np.isnan(numbers)).T, strict=True):
            own.refuse(heading, lost, problem)
        # The days that a month lacks fall in a spare last row.
        grid = np.full(shape, np.nan)
        grid[times[rows], stations[rows, None]] = numbers
        data[name] = ("time", "station"), grid[:-1], {"units": units} if units else {}
    return Contents(table.source, data, describe_sites(table, roles, labels).sort_index(), layout)


def _read_wide(table: Table, columns: Columns, values: list[str], times: np.ndarray) -> Contents:
    options = table.options
    # A station may be called Quality or QC.
    flags = [h for h in columns.flags if not options.key(options.failed, h)]
    kept = {*values, *(h for h in flags if not flagged_by(h, values) and table.share_of_numbers(h))}
    values = [heading for heading in table.headings if heading in kept]
    notes = [heading for heading in columns.rest if heading not in kept]
    _leave_out(table, notes, "it is text, not a station's values")
    ids = [options.renamed(heading) or "" for heading in values]
    units = {name_and_units(name)[1] for name in ids}
    unit = units.pop() if len(units) == 1 and is_unit(*units) else None
    ids = [re.sub(r" \[.*\]$", "", name) for name in ids] if unit else ids
    if len(set(ids)) < len(ids):
        raise table.error("is given one name for two stations", "Give each its own in columns=...")
    check_ids(table, ids)
    sites = pd.DataFrame(index=pd.Index(ids, dtype=object))
    if table.places is not None:
        places = table.places.rows(np.isin(table.headings[1:], values))
        roles = {role: found[0] for role, found in options.by_role(places.headings).items()}
        labels = [roles[role] for role in ("station", "station_name") if role in roles]
        sites = describe_sites(places.assign("", ids), {**roles, "station": ""}, labels)
    numbers, unit = _measurements(table, columns, values, options.sole_name, unit)
    grid = ("time", "station"), numbers, {"units": unit} if unit else {}
    data = xr.Dataset({options.sole_name: grid}, {"time": times, "station": ids})
    return Contents(table.source, data, sites, "a column for each station")


def _wanted_elements(table: Table, heading: str) -> Table:
    """The rows of the elements that are wanted, with each element spelt in one way."""
    elements = table.text(heading)
    options = table.options
    table.refuse(heading, elements == "", "names no element. Fill it in.")
    names = list(elements.cat.categories)
    names = [*filter(options.wanted, names)] or [*filter(options.renamed, names)] or names
    spelling = {name: next(n for n in names if n.lower() == name.lower()) for name in names}
    if list(spelling.values()) == list(elements.cat.categories):
        return table
    return table.assign(heading, elements.map(spelling).array).rows(elements.isin(names))


def _name_and_units(
    rows: Table, roles: dict[str, str], heading: str, part: str | None
) -> tuple[str, str | None]:
    name, units = name_and_units(rows.options.renamed(heading) or "")
    if "element" not in roles:
        return (rows.options.sole_name, None) if part else (name, units)
    element = rows.sole(roles["element"])
    name, own = name_and_units(rows.options.renamed(element) or element)
    return name, own or units


def _units_heading(table: Table, columns: Columns, heading: str) -> str | None:
    """The column that gives the units of a column of values, row by row."""
    renamed = table.options.renamed
    name = plain(renamed(heading) or "")
    stems = (f"{stem}_unit" for stem in (name, plain(heading)))
    own = (h for stem in stems for h in columns.rest if plain(renamed(h) or "").rstrip("s") == stem)
    return next(own, columns.roles.get("units"))


def _measurements(
    table: Table, columns: Columns, headings: list[str], name: str, units: str | None
) -> tuple[np.ndarray, str | None]:
    """One variable's numbers, less those that failed, in one unit; and that unit."""
    numbers = table.numbers(headings)
    numbers[_failed(table, columns, headings)] = np.nan
    if (heading := _units_heading(table, columns, headings[0])) is None:
        return numbers, units
    cells = table.text(heading)
    given = ~np.isnan(numbers).all(axis=1)
    counts = cells[given & ~table.is_gap(heading) & (cells != "-")].value_counts()
    stated = sorted(counts.index[counts > 0], key=lambda spelling: (-counts[spelling], spelling))
    if len(stated) < 2:
        return numbers, units or next(iter(stated), None)
    table.refuse(heading, given & ~cells.isin(stated), "gives no units, where rows differ in them.")
    bare = [unscaled(spelling)[1] for spelling in stated]
    target = min(bare, key=lambda unit: temperature_unit(unit) != "degC" and unit != "mm")
    for spelling in stated:
        rows = (cells == spelling).to_numpy()
        divisor, unit = unscaled(spelling)
        try:
            scale, offset = conversion(name, {"units": unit, "long_name": name}, {"units": target})
        except InputError:
            table.refuse(heading, rows, f"cannot be converted to {target!r}. Correct it.")
        numbers[rows] = numbers[rows] / divisor * scale + offset
    return numbers, target


def _failed(table: Table, columns: Columns, headings: list[str]) -> np.ndarray:
    """Which cells of some columns a flag marks as failed."""
    options = table.options
    failed = np.zeros((len(table.cells), len(headings)), bool)
    for flag in columns.flags:
        if key := options.key(options.failed, flag):
            rows = table.text(flag).str.fullmatch(options.failure(key)).to_numpy(bool)
            failed |= np.outer(rows, np.isin(headings, flagged_by(flag, columns.rest) or headings))
    return failed


def _without_failed_repeats(table: Table, columns: Columns, values: list[str]) -> Table:
    """Let a row that has failed give way to another for its station and time."""
    if not table.options.failed:
        return table
    failed = _failed(table, columns, [*filter(table.options.wanted, values)] or values).all(axis=1)
    keys = [columns.roles[role] for role in ("station", "element") if role in columns.roles]
    passed_first = table.cells.iloc[np.argsort(failed, kind="stable")]
    repeated = passed_first.duplicated([*keys, *columns.timing]).sort_index()
    return table.rows(~(failed & repeated))


def _refuse_repeats(table: Table, columns: Columns, keys: np.ndarray) -> None:
    if np.diff(np.sort(keys)).all():
        return
    repeated = pd.Index(keys).duplicated()
    twins = table.cells[keys == keys[repeated][0]]
    when = " ".join(map(str, twins[columns.timing].iloc[0]))
    problem = f"already has a row for {when}, on line {twins.index[0]}. Keep one of them"
    if differing := [heading for heading in columns.rest if twins[heading].nunique() > 1]:
        likeliest = min(differing, key=lambda heading: table.cells[heading].nunique())
        role = "element" if "station" in columns.roles else "station"
        role = "hour" if table.options.role(likeliest) == "hour" else role
        problem += (
            f", or say which of {differing[:20]} is the 'station', 'element', 'month', 'day' or "
            f"'hour', as in:{table.options.call(columns={likeliest: role})}"
        )
    table.refuse(columns.roles.get("station", columns.timing[0]), repeated, problem)


def _leave_out(table: Table, headings: list[str], reason: str) -> None:
    for heading in () if table.options.variables else headings:
        table.warn(f"the column {heading!r} is left out, as {reason}.")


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
    check_size(source, len(coords["time"]), n_places, len(names), given)
    data = xr.Dataset(
        coords={dim: (dim, index.to_numpy(), parts[0][dim].attrs) for dim, index in coords.items()}
    )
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

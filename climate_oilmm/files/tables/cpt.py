"""Version 10 of the format of the IRI's Climate Predictability Tool.

After a preamble come blocks: a line of tags, which inherits from the one before it, a line of
column names, and labelled rows. A block holds a grid at one time, or stations at all times.
"""

import re
from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from climate_oilmm.errors import InputError, warn
from climate_oilmm.field import Places, TimeAxis
from climate_oilmm.field.time.axis import AVERAGED
from climate_oilmm.field.time.steps import MonthStep
from climate_oilmm.files.tables.coordinates import POSITION, as_datetime64
from climate_oilmm.files.tables.layouts import Contents
from climate_oilmm.files.tables.vocabulary import FORMULA, Options, name_and_units, unprotect

SUFFIXES = (".cpt",)
_NAMESPACE = "xmlns:cpt=http://iri.columbia.edu/CPT/v10/"
_POSITIONS = {"y": "lat", "x": "lon", "lat": "lat", "lon": "lon", "elev": "elevation"}
_DIMS = {"m": "member", "c": "category"}
_MISSING = -9999.0
_LONGEST_ID = 16
_PERCENT = "probability (%)"
# The ends of the headings of terciles: a prediction's, and those read from CPT.
_TERCILES = {
    100: ("_below [1]", "_normal [1]", "_above [1]"),
    1: tuple(f"_{k} [{_PERCENT}]" for k in (1, 2, 3)),
}


def is_cpt(text: str) -> bool:
    return re.match(r'[\s"]*xmlns:c', text) is not None


def read_cpt(source: str, text: str, options: Options) -> Contents:
    fields: dict[str, list[tuple[dict[str, str], pd.DataFrame]]] = {}
    sites = pd.DataFrame()
    for line, tags, rows in _blocks(text):
        if "mode" in tags or not (tags.get("row", "T").upper() == "T" or "t" in tags):
            raise InputError(
                f"{source} holds results without times, such as CPT's scores or loadings, which "
                "are not supported. Give a file of observations or forecasts."
            )
        try:
            block = _numbers(tags, [row for row in rows if not row.startswith("cpt:")], options)
            if options.renamed(tags.get("field", "value")) and "time" not in block.attrs:
                sites = _sites(tags, rows, block.columns, options).combine_first(sites)
        except (KeyError, ValueError, IndexError) as error:
            raise InputError(
                f"{source}: the block at line {line} is not the nrow={tags.get('nrow')} by "
                f"ncol={tags.get('ncol')} numbers that its tags promise ({error}). Export it again."
            ) from error
        fields.setdefault(tags.get("field", "value"), []).append((tags, block))
    if not fields:
        raise InputError(f"{source} is without a block of values. CPT's scores are not supported.")
    variables = {}
    for field, blocks in fields.items():
        renamed = options.renamed(field)
        if renamed is None:
            continue
        name_given = options.name != "value" and not options.variables
        named = len(fields) == 1 and (field == "value" or name_given)
        name, units = name_and_units(options.sole_name if named else renamed)
        units = units or blocks[0][0].get("units")
        variable = _stack(source, blocks)
        variables[name] = variable.assign_attrs({"units": units} if units else {})
    try:
        data = xr.merge([v.rename(k) for k, v in variables.items()], join="exact", compat="equals")
    except ValueError as error:
        raise InputError(
            f"{source} has the fields {list(fields)} at different times or places. Read one at a "
            f"time, leaving out the others:{options.call(columns={list(fields)[-1]: None})}"
        ) from error
    sites = sites.reindex(data.indexes.get("station"))
    return Contents(source, _with_dates(source, data), sites, "CPT version 10")


def cpt_lines(
    places: Places, time: TimeAxis, ids: Sequence[str], fields: Sequence[tuple[str, np.ndarray]]
) -> Iterator[str]:
    """A CPT file of `fields`, each a heading with values by time and then by place."""
    periods = _period_labels(time)
    yield _NAMESPACE
    names = _short_ids(ids)
    layout = _grid_blocks if places.kind == "regular" else partial(_station_blocks, names)
    terciles = _terciles(dict(fields))
    yield "cpt:ncats=3" if terciles else f"cpt:nfields={len(fields)}"
    for parts in [terciles] if terciles else ([field] for field in fields):
        name, units = name_and_units(parts[0][0])
        units = re.sub(r"[,;\s]+", " ", units or "").replace("degC", "C")
        end = f"cpt:missing={_MISSING:g}"
        end = f"cpt:units={units}, {end}" if units else end
        # A grid's categories follow each other within each period.
        for blocks in zip(*(layout(places, periods, values) for _, values in parts), strict=True):
            for number, (tags, lines) in enumerate(blocks, 1):
                category = f"cpt:C={number}, cpt:clim_prob={1 / 3:.12f}, " if terciles else ""
                yield f"cpt:field={name}, {category}{tags}, {end}"
                yield from lines


def _terciles(fields: dict[str, np.ndarray]) -> list[tuple[str, np.ndarray]]:
    """The categories in percent, if the fields are one variable's terciles and nothing else."""
    name = next(iter(fields)).rpartition("_")[0]
    for scale, ends in _TERCILES.items():
        if set(fields) == {name + end for end in ends}:
            return [(f"{name} [{_PERCENT}]", scale * fields[name + end]) for end in ends]
    return []


def _blocks(text: str) -> Iterator[tuple[int, dict[str, str], list[str]]]:
    blocks: list[tuple[int, dict[str, str], list[str]]] = []
    tags: dict[str, str] = {}
    for number, line in enumerate(text.replace('"', "").split("\n"), start=1):
        found = re.findall(r"cpt[:.](\w+)=\s*([^,;\t]*)", line) if "=" in line else []
        if found:
            own = {key.lower(): value.strip() for key, value in found}
            if own.get("field", tags.get("field")) != tags.get("field"):
                tags = tags | {"units": ""}
            tags = tags | own
            blocks.append((number, tags, []))
        elif blocks and line.strip():
            blocks[-1][2].append(line)
    return (block for block in blocks if "nrow" in block[1])


def _numbers(tags: dict[str, str], lines: list[str], options: Options) -> pd.DataFrame:
    width = int(tags["ncol"])
    names = lines[0].split()
    names = names if len(names) == width else lines[0].strip().split("\t")[-width:]
    rows = [line.split() for line in lines[1:]]
    values = _with_gaps(np.array([row[1:] for row in rows], dtype=float), tags, options)
    columns = pd.Index([unprotect(name.strip()) for name in names], dtype=object)
    block = pd.DataFrame(values, [row[0] for row in rows], columns)
    if len(block) != int(tags["nrow"]):
        raise ValueError(f"it has {len(block)} rows")
    if columns.has_duplicates:
        raise ValueError(f"it has {columns[columns.duplicated()][0]!r} twice")
    if tags["row"].upper() != "T":
        block = block.set_axis(block.index.astype(float)).set_axis(columns.astype(float), axis=1)
        block.attrs["time"] = tags["t"]
    return block


def _with_gaps(values: np.ndarray, tags: dict[str, str], options: Options) -> np.ndarray:
    marks = [pd.to_numeric(tags.get("missing", ""), errors="coerce"), *options.gap_numbers]
    # A mark may have been through float32.
    return np.where(np.isclose(values[..., None], marks, rtol=1e-6, atol=0).any(-1), np.nan, values)


def _sites(tags: dict[str, str], lines: list[str], ids: pd.Index, options: Options) -> pd.DataFrame:
    """The rows that describe stations, such as cpt:X and cpt:Name. Their cells may be empty."""
    sites = pd.DataFrame(index=ids)
    for line in (line for line in lines if line.startswith("cpt:") and line.split()[1:]):
        tag, *cells = line.split("\t") if line.count("\t") == len(ids) else line.split()
        key = tag.strip().lower().removeprefix("cpt:")
        text = np.array([cell.strip() for cell in cells], dtype=object)
        if key in _POSITIONS:
            sites[_POSITIONS[key]] = _with_gaps(pd.to_numeric(text), tags, options)
        elif key == "name":
            sites["station_name"] = text
    return sites


def _stack(source: str, blocks: list[tuple[dict[str, str], pd.DataFrame]]) -> xr.DataArray:
    """One field's blocks, along its periods as they are spelt, and its members or categories."""
    first = blocks[0][1]
    gridded = "time" in first.attrs
    extra = {tag: dim for tag, dim in _DIMS.items() if len({t.get(tag) for t, _ in blocks}) > 1}
    keys = list[tuple[Any, ...]]()
    parts = []
    for tags, block in blocks:
        if not block.columns.equals(first.columns) or (
            gridded and not block.index.equals(first.index)
        ):
            raise InputError(f"{source}: the blocks of a field differ in their places. Split it.")
        entries = [pd.to_numeric(tags.get(tag, 0), errors="coerce") for tag in extra]
        keys += [(period, *entries) for period in ([tags["t"]] if gridded else block.index)]
        parts.append(block.to_numpy()[None] if gridded else block.to_numpy())
    index = pd.MultiIndex.from_tuples(keys, names=["time", *extra.values()])
    if index.has_duplicates:
        raise InputError(
            f"{source} has a field twice for {index[index.duplicated()][0][0]}, as for several "
            "leads, levels or models. Export each to a file of its own."
        )
    places: dict[str, Any] = {"station": np.array(first.columns, dtype=str)}
    if gridded:
        places = {k: (k, v, POSITION[k]) for k, v in zip(("lat", "lon"), first.axes, strict=True)}
    stacked = xr.DataArray(np.concatenate(parts), places, ["block", *places])
    stacked = stacked.assign_coords(xr.Coordinates.from_pandas_multiindex(index, "block"))
    return stacked.unstack("block").transpose("time", ..., *places)


def _with_dates(source: str, data: xr.Dataset) -> xr.Dataset:
    """Date each period by its start. A season such as 1990-12/1991-02 also gets its bounds."""
    edges = []
    for label in data.time.values:
        start, _, end = re.sub(r"(?<=[-/])(\d)\b", r"0\1", label).partition("/")
        # The end leaves out what it shares with the start, as in 1990-06/08.
        end = start[: len(start) - len(end)] + end
        try:
            edges.append([np.datetime64(start), np.datetime64(end) + 1])
            if not re.match(r"\d{4}\b", start) or edges[-1][1] <= edges[-1][0]:
                raise ValueError(label)
        except ValueError as error:
            raise InputError(
                f"{source} has the time {label!r}. Spell times as 1990-06 or 1990-12/1991-02."
            ) from error
    bounds = np.array(edges, dtype="datetime64[s]")
    if len(np.unique(bounds[:, 0])) < len(bounds):
        raise InputError(f"{source} has two periods with one start. Export each to its own file.")
    months = bounds.astype("datetime64[M]")
    lengths = set(np.diff(months).astype(int).flat) if (months == bounds).all() else set()
    one_month = lengths == {1} and len(months) > 1 and not np.ptp(months[:, 0].astype(int) % 12)
    bounds = as_datetime64(bounds)
    if not one_month and not any("/" in label for label in data.time.values):
        return data.assign_coords(time=bounds[:, 0])
    # A DataArray cannot hold the bounds, so its times name the months too.
    season = {AVERAGED: f"0 to {lengths.pop() - 1}"} if len(lengths) == 1 else {}
    time = ("time", bounds[:, 0], {"bounds": "time_bnds"} | season)
    return data.assign_coords(time=time, time_bnds=(("time", "bnds"), bounds))


def _period_labels(time: TimeAxis) -> list[str]:
    if time.dates is None:
        raise InputError("CPT needs dates, but these times are plain numbers. Write CSV or netCDF.")
    step = time.time_step
    if isinstance(step, MonthStep) and (time.bounded or len(time) > 1):
        stamp = step.calendar.format(step.stamps(time.steps)[0])
        # CPT has no bare years. Without bounds, a stamp at a year's start, middle or end means one.
        if not time.bounded and step.step == 12 and stamp[5:10] in ("01-01", "07-02", "12-31"):
            return [f"{year}-01/{year}-12" for year in map(time.label, range(len(time)))]
        spans = step.intervals(time.steps) + np.array([1, -1])
        return ["/".join(dict.fromkeys(step.calendar.format(t)[:7] for t in s)) for s in spans]
    bounds = time.bounds()
    if bounds is None or bounds.dtype.kind != "M":
        labels = [time.label(k).replace(" ", "T") for k in range(len(time))]
        # One stamp does not show its step, and on the first of a month that is likeliest a month.
        return [re.sub(r"(?<=-\d\d)-01$", "", labels[0])] if len(labels) == 1 else labels
    for unit in ("D", "m"):
        edges = bounds.astype(f"datetime64[{unit}]")
        if (edges == bounds).all():
            break
    return [f"{start}/{end - 1}" if end - 1 > start else str(start) for start, end in edges]


def _row(label: Any, values: Iterable[float]) -> str:
    return "\t".join([str(label), *(f"{v if v == v else _MISSING:.10g}" for v in values)])


def _grid_blocks(
    places: Places, periods: list[str], values: np.ndarray
) -> Iterator[tuple[str, list[str]]]:
    lat, lon = (axis.reshape(places.shape) for axis in places.positions)
    values = values.reshape(len(periods), *places.shape)
    if np.ptp(lat[0]) > 0 or np.ptp(lon[:, 0]) > 0:
        lat = lat.T
        lon = lon.T
        values = values.swapaxes(1, 2)
    # CPT wants longitudes from west to east, also across the dateline.
    east = np.unwrap(lon[0], period=360)
    order = np.argsort(east)
    for period, field in zip(periods, values, strict=True):
        rows = [_row(f"{y:.7g}", row[order]) for y, row in zip(lat[:, 0], field, strict=True)]
        tags = f"cpt:T={period}, cpt:nrow={len(rows)}, cpt:ncol={len(east)}, cpt:row=Y, cpt:col=X"
        yield tags, ["\t" + "\t".join(f"{x:.7g}" for x in east[order]), *rows]


def _short_ids(ids: Sequence[str]) -> list[str]:
    """CPT splits ids at their spaces, and takes 16 bytes of each."""
    full = [re.sub(r'[\s"]+', "_", unprotect(name)) for name in ids]
    full = [f"'{name}" if FORMULA.match(name) else name for name in full]
    names = list(full)
    for k in (k for k, name in enumerate(full) if len(name.encode()) > _LONGEST_ID):
        end = f"~{k + 1}"
        names[k] = full[k].encode()[: _LONGEST_ID - len(end)].decode(errors="ignore") + end
    if len(set(names)) < len(names):
        raise InputError("Two ids differ only in their spaces, which CPT lacks. Rename one.")
    if cut := [(old, new) for old, new in zip(full, names, strict=True) if old != new]:
        warn(f"CPT takes ids of {_LONGEST_ID} characters, so {cut[0][0]!r} is {cut[0][1]!r} there.")
    return names


def _station_blocks(
    names: list[str], places: Places, periods: list[str], values: np.ndarray
) -> Iterator[tuple[str, list[str]]]:
    lines = ["\t" + "\t".join(names)]
    position = {"cpt:X": places.longitude, "cpt:Y": places.latitude, "cpt:elev": places.elevation}
    lines += [_row(tag, row) for tag, row in position.items() if row is not None]
    lines += map(_row, periods, values.reshape(len(periods), -1))
    kind = "index" if places.latitude is None else "station"
    yield f"cpt:nrow={len(periods)}, cpt:ncol={len(names)}, cpt:row=T, cpt:col={kind}", lines

"""Station records from files, as a CF time series dataset."""

import os
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from climate_oilmm.errors import InputError, warn
from climate_oilmm.field import TimeAxis
from climate_oilmm.field.cf.units import temperature_unit
from climate_oilmm.files.opening import find_files
from climate_oilmm.files.tables import cpt, vocabulary
from climate_oilmm.files.tables.coordinates import read_sites, site_coordinates
from climate_oilmm.files.tables.layouts import Contents, join, reshape
from climate_oilmm.files.tables.parsing import read_table, read_texts
from climate_oilmm.files.tables.vocabulary import Options, name_and_units, plain, unscaled

File = str | os.PathLike[str]
_RAIN = re.compile(r"pp|pr|rr|ppt|prcp|prec.*|rain.*|lluvia|chuva|pluie")
_GAP_MARK = re.compile(r"-9{2,}(\.9+)?|9{4,}(\.9+)?")
_TEMPERATURE = re.compile(r"t(max|min|avg|mean|[xng])")
# Above the highest air temperature on record, 134 degrees Fahrenheit.
_HOTTEST_FAHRENHEIT = 135
_PSL_START = re.compile(r"\s*(\d{4})[ \t]+(\d{4})\s*\n\s*\d{4}[ \t]")
_PSL_GAP_MARK = re.compile(r"-\d.*|9[9.]*0*|\d\.?\d*[eE].*")


def read_stations(
    values: File | Sequence[File],
    *,
    stations: File | None = None,
    name: str = "value",
    columns: Mapping[str, str | None] | None = None,
    variables: str | Sequence[str] | None = None,
    units: str | Mapping[str, str] | None = None,
    missing: Sequence[str | float] = (),
    failed: Mapping[str, str | Sequence[str | int]] | None = None,
    trace: Mapping[str, float] | None = None,
    ignore: Sequence[str] = (),
    sheet: str | int | Sequence[str | int] | None = None,
    skip_rows: int | None = None,
    date_format: str | None = None,
    decimal: str | None = None,
    encoding: str = "utf-8",
) -> xr.Dataset:
    """Read station records from text files or ``.xlsx`` workbooks.

    A table may have a column for each variable, station, month or day, or a row for each element.
    CPT version 10 files and NOAA PSL indices are read too. Whatever could be read in two ways is
    an error that shows the call that settles it.

    Parameters
    ----------
    values
        A file, a glob such as ``"export_*.txt"``, or a list of either.
    stations
        A table with columns ``station``, ``lat``, ``lon`` and, optionally, ``elevation`` and any
        labels. The table of values may hold these itself.
    name
        The variable's name, where the table's columns are stations, months or days.
    columns
        For any heading or element, a role (``"station"``, ``"time"``, ``"year"``, ``"element"``,
        ``"lat"`` and so on), a new name, or None to leave it out. ``"column 3"`` is the third.
    variables
        The variables to read, by their names after `columns`, in any letter case. They come
        back as spelt here.
    units
        The units of variables whose heading does not give them, as ``tmax [degC]`` does.
        Values in ``"0.1 degC"`` are scaled to ``degC``. By variable: ``{"RH": "0.1 mm"}``.
    missing
        Marks of a gap, such as ``[-99.9, "M"]``, besides an empty cell, ``NA`` and ``NaN``.
    failed
        For a column of flags, the marks that make its value a gap: a list, as in
        ``{"Q_TG": [1, 9]}``, or a regular expression.
    trace
        By variable, the number that marks a trace of rain, as in ``{"RH": -1}``. It is read as
        zero, as ``T`` always is.
    ignore
        Marks and remarks that follow a number and change nothing, such as ``["*"]``.
    sheet
        A workbook's sheet, by name or by position from 0, or a list of sheets.
    skip_rows
        The number of lines above the headings, if these are not found.
    date_format
        A `strftime` pattern such as ``"%d/%m/%Y"``, for dates that are ambiguous or unusual,
        or ``"excel"`` for a spreadsheet's count of days.
    decimal
        ``"."`` or ``","``, where the numbers leave it in doubt.
    encoding
        The files' text encoding.

    Returns
    -------
    xarray.Dataset
        Variables on ``(time, station)``, NaN in the gaps. Station ids are text. A PSL index lies
        on ``time`` alone, and a CPT grid on ``(time, lat, lon)``. The attributes that start with
        ``read_`` say what was understood.

    Examples
    --------
    >>> import pathlib, tempfile
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     path = pathlib.Path(folder, "0101.csv")
    ...     _ = path.write_text("Fecha;ALTA\\n2004-01-01;263\\n2004-01-02;259\\n")
    ...     data = read_stations(path, columns={"ALTA": "tmax"}, units="0.1 degC")
    >>> data.tmax.sel(station="0101").values
    array([26.3, 25.9])
    """
    options = Options(**locals())
    records = [record for path in _paths(options) for record in _read_file(path, options)]
    record = join(_wanted(records, options))
    if stations is not None:
        if "station" not in record.data.dims:
            raise InputError(f"{record.source} holds no stations. Leave out their table.")
        listed = _inventory(stations, options, record.sites.index)
        own = record.sites.drop(columns=listed.columns, errors="ignore")
        record = replace(record, sites=listed.join(own))
    keyed = [option for option in (columns, failed, units, trace) if isinstance(option, Mapping)]
    if unknown := [key for option in keyed for key in option if key not in options.found]:
        raise InputError(
            f"{record.source} has no heading {unknown[0]!r}. Check its spelling; "
            f"the variables found are {list(record.data)}."
        )
    return _as_cf(record)


def _as_cf(record: Contents) -> xr.Dataset:
    """Sorted by time, with the stations' coordinates and CF attributes."""
    data = record.data.copy()
    if not data.indexes["time"].is_monotonic_increasing:
        data = data.sortby("time")
    if "time_bnds" not in data.coords:
        data = _with_empty_steps(data)
    if data.time.dtype.kind in "MO":
        data.time.attrs.update(standard_name="time", axis="T")
    title = Path(record.source).name
    data.attrs = {"Conventions": "CF-1.8", "title": title}
    if "station" in data.dims:
        sites = record.sites.rename(columns={key: f"station_{key}" for key in data.data_vars})
        if not data.indexes["station"].equals(sites.index):
            data = data.sel(station=list(sites.index))
        data = data.drop_vars("station").assign_coords(site_coordinates(sites))
        data.attrs.update(featureType="timeSeries", title=f"Stations of {title}")
    return data.assign_attrs(_summary_attrs(data, record.layout))


def read_places(path: File, **options: Any) -> xr.Dataset:
    """Every station in a table of coordinates, as places to regrid to."""
    return xr.Dataset(coords=site_coordinates(_inventory(path, Options(path, **options), None)))


def _paths(options: Options) -> list[Path]:
    paths = find_files(options.values)
    if not paths:
        raise InputError("The list of files is empty. Check the folder and the pattern.")
    if paths[0].is_dir():
        raise InputError(f"{paths[0]} is a folder. Name its files: '{paths[0]}/*.csv'")
    # A glob may take in the table of coordinates that lies beside the values.
    inventory = options.stations and Path(options.stations).expanduser().resolve()
    return [path for path in paths if path.resolve() != inventory] or paths


def _inventory(path: File, options: Options, wanted: pd.Index | None) -> pd.DataFrame:
    whole = replace(options, sheet=None, skip_rows=None)
    (text,) = read_texts(Path(path).expanduser(), whole).values()
    table = read_table(str(path), text, whole, as_text=True)
    return read_sites(replace(table, options=options), wanted)


def _read_file(path: Path, options: Options) -> Iterator[Contents]:
    texts = read_texts(path, options)
    titles = {sheet: options.renamed(sheet or "") or "" for sheet in texts}
    # Several sheets are variables or stations. Lima_tmax and Ica_tmax are of one kind, so stations.
    kinds = set(map(vocabulary.measures, titles.values()))
    are_variables = len(kinds) > 1 and all(kinds)
    are_variables |= len(texts) > 1 and any(options.wanted(sheet or "") for sheet in texts)
    if len(kinds) > 1 and not are_variables and options.sole_name == "value":
        raise InputError(
            f"The sheets of {path} may be variables or stations. For variables, list them:"
            f"{options.call(variables=list(titles.values()))}\n"
            f"For stations, name their variable:{options.call(name='tmean')}"
        )
    for sheet, text in texts.items():
        source = f"{path}, sheet {sheet!r}" if sheet else str(path)
        if cpt.is_cpt(text):
            yield cpt.read_cpt(source, text, options)
        elif _PSL_START.match(text):
            yield _read_psl_index(source, path.stem, text, options)
        elif are_variables:
            name, units = name_and_units(titles[sheet])
            record = reshape(read_table(source, text, replace(options, name=name)), path.stem)
            field, *others = record.data.values()
            field = field.assign_attrs(({"units": units} if units else {}) | field.attrs)
            yield record if others else replace(record, data=field.to_dataset(name=name))
        else:
            stem = titles[sheet] if len(texts) > 1 else path.stem
            yield reshape(read_table(source, text, options), stem)


def _wanted(records: list[Contents], options: Options) -> list[Contents]:
    """The records with only the variables that were asked for, each scaled to its units."""
    found = list(dict.fromkeys(str(name) for record in records for name in record.data))
    asked = {plain(name): name_and_units(name)[0] for name in options.variables or ()}
    if absent := [name for key, name in asked.items() if key not in map(plain, found)]:
        raise InputError(
            f"{records[0].source} has no variable {absent[0]!r}. Those found are {found}. Choose "
            "from its headings, or rename one:"
            + options.call(columns=dict.fromkeys(found[:1], absent[0]))
        )
    # Files that differ only in the case of a heading hold the same variable.
    spelling = asked or {plain(name): name for name in reversed(found)}
    bare = {plain(str(k)) for r in records for k, v in r.data.items() if "units" not in v.attrs}
    _check_shared_units(records[0].source, [spelling[k] for k in spelling if k in bare], options)
    chosen = []
    for record in records:
        variables = {}
        for old, variable in record.data.data_vars.variables.items():
            new = spelling.get(plain(str(old)))
            if new != old and new in record.data:
                # Within one file, T and t are two variables.
                new = None if asked else str(old)
            if new:
                variables[new] = _scaled(record.source, new, variable, options)
        if variables:
            chosen.append(replace(record, data=xr.Dataset(variables, record.data.coords)))
    return chosen


def _check_shared_units(source: str, names: list[str], options: Options) -> None:
    """Refuse one unit for temperatures and other things alike."""
    temperatures = list(filter(vocabulary.may_be_temperature, names))
    if isinstance(options.units, str) and 0 < len(temperatures) < len(names):
        is_temperature = bool(temperature_unit(unscaled(options.units)[1]))
        fitting = [name for name in names if (name in temperatures) == is_temperature]
        raise InputError(
            f"{source} has {names}, which seem not all to be in {options.units!r}. List each "
            "variable that is wanted, with its own units:"
            + options.call(variables=fitting, units=dict.fromkeys(fitting, options.units))
        )


def _scaled(source: str, name: str, variable: xr.Variable, options: Options) -> xr.Variable:
    values = variable.to_numpy()
    given = options.entry(options.units, name) or ""
    divisor, units = unscaled(variable.attrs.get("units", given))
    if unscaled(given)[0] > 1 and divisor == 1:
        raise InputError(
            f"{source} says that {name!r} is in {units!r}, not in units={given!r}. To "
            f"overrule it, rename the column to '{name} [{given}]' in columns=."
        )
    low = np.fmin.reduce(values, axis=None)
    high = np.fmax.reduce(values, axis=None)
    for mark in filter(_GAP_MARK.fullmatch, {f"{low:.10g}", f"{high:.10g}"}):
        warn(f"{source}: {name!r} holds {mark}. If that marks a gap, pass missing=[{mark}].")
    too_hot = not units and _TEMPERATURE.fullmatch(plain(name)) and high > _HOTTEST_FAHRENHEIT
    if too_hot and not (values % 1 > 0).any():
        warn(
            f"{source}: {name!r} reaches {high:g}, in whole numbers. If they are tenths, list each "
            "variable that is wanted, with its own units:"
            + options.call(variables=[name], units={name: "0.1 degC"})
        )
    is_rain = _RAIN.fullmatch(plain(name)) or units == "mm"
    if (trace := options.entry(options.trace, name)) is not None:
        values = np.where(np.isin(values, trace), 0, values)
    elif is_rain and low == -1 and (values[values < 0] == -1).all():
        raise InputError(
            f"{source}: {name!r} holds -1. If that marks a gap, pass missing=[-1]. If a trace:"
            + options.call(trace={**(options.trace or {}), name: -1})
        )
    values = values / divisor if divisor > 1 else values
    attrs = {"long_name": name} | ({"units": units} if units else {})
    return xr.Variable(variable.dims, values, attrs)


def _summary_attrs(data: xr.Dataset, layout: str) -> dict[str, str]:
    """What was read, in attributes that are short enough to be printed whole."""
    ends = (str(time).replace("T", " ")[:16] for time in data.time.values[[0, -1]])
    attrs = {"read_layout": layout}
    if ids := list(data.indexes.get("station", ())):
        attrs["read_stations"] = f"{len(ids)}: {', '.join(ids[:3])}{', ...' if ids[3:] else ''}"
    fields = data.data_vars.variables.items()
    return attrs | {
        "read_period": f"{data.sizes['time']} times, {' to '.join(ends).replace(' 00:00', '')}",
        "read_variables": ", ".join(f"{k} [{v.attrs.get('units', 'no units')}]" for k, v in fields),
        "read_gaps": ", ".join(f"{k} {np.isnan(v.values).mean():.1%}" for k, v in fields),
    }


def _with_empty_steps(data: xr.Dataset) -> xr.Dataset:
    """Restore the steps at which no station reported, so that they too can be filled."""
    if data.sizes["time"] < 3 or np.unique(np.diff(data.time.values)).size == 1:
        return data
    try:
        time = TimeAxis.from_coordinate(data.variables["time"])
    except InputError:
        # Times that no model can use are still the table's times. A fit says what is wrong.
        return data
    span = time.steps[-1] - time.steps[0]
    if not time.regular or span < len(time) or span > 10 * len(time):
        return data
    # This skips the months outside the season of a record that has only one a year.
    later = time[:1].following(int(span))
    stamps = time.at_steps(np.union1d(time.steps, later.steps[later.steps < time.steps[-1]])).stamps
    return data.reindex(time=stamps)


def _read_psl_index(source: str, stem: str, text: str, options: Options) -> Contents:
    """A monthly index of NOAA's Physical Sciences Laboratory, as one series along time.

    It has the first and last years; a line for each year; the mark of a gap; and any notes.
    """
    (first, last), *rows = (line.split() for line in text.split("\n") if line.strip())
    years = [str(year) for year in range(int(first), int(last) + 1)]
    notes = rows[len(years) :]
    rows = rows[: len(years)]
    mark = notes[0][0] if notes else ""
    if [row[0] for row in rows] != years or not _PSL_GAP_MARK.fullmatch(mark):
        raise InputError(
            f"{source} starts as a PSL index of {first} to {last}, but lacks a line for each of "
            "those years and then one with the mark of a gap. Fetch it again."
        )
    name = name_and_units(stem)[0] if options.sole_name == "value" else options.sole_name
    options = replace(options, name=name, missing=[*options.missing, mark], skip_rows=0)
    lines = map(",".join, [["year", *map(str, range(1, 13))], *rows])
    data = reshape(read_table(source, "\n".join(lines), options), stem).data
    return Contents(source, data.isel(station=0, drop=True), pd.DataFrame(), "a PSL index")

"""Station records from CSV, as a CF time series dataset."""

import os
import warnings
from collections.abc import Sequence

import numpy as np
import pandas as pd
import xarray as xr

from climate_oilmm.errors import DataWarning, InputError
from climate_oilmm.field import TimeAxis
from climate_oilmm.files.cells import Table
from climate_oilmm.files.dates import read_dates
from climate_oilmm.files.headings import TIME_ROLES, find_roles, month_columns, name_and_units
from climate_oilmm.files.sites import (
    POSITION,
    check_ids,
    describe_sites,
    read_sites,
    site_coordinates,
    station_ids,
)


def read_stations(
    values: str | os.PathLike[str],
    *,
    stations: str | os.PathLike[str] | None = None,
    name: str = "value",
    units: str | None = None,
    missing: Sequence[str | float] = (),
    date_format: str | None = None,
    decimal: str | None = None,
    encoding: str = "utf-8",
) -> xr.Dataset:
    """Read station records from a CSV file.

    The table is long (columns ``time``, ``station`` and one for each variable), wide (``time``
    and one for each station), or has a row a year (``station``, ``year``, ``Jan`` to ``Dec``).
    Whatever could be read in two ways is an error that gives the line.

    Parameters
    ----------
    values
        The table of values. Commas, semicolons or tabs separate its cells.
    stations
        A table with columns ``station``, ``lat``, ``lon`` and, optionally, ``elevation`` and any
        labels. A long table may hold these columns itself.
    name
        The variable's name, where the table's columns are stations or months.
    units
        The units of variables whose heading does not give them, as ``tmax [degC]`` does.
    missing
        Marks of a gap, such as ``[-99.9, "M"]``, besides an empty cell, ``NA`` and ``NaN``.
    date_format
        A `strftime` pattern such as ``"%d/%m/%Y"``, for dates that are ambiguous or unusual.
    decimal
        ``"."`` or ``","``, where the numbers leave it in doubt.
    encoding
        The files' text encoding.

    Returns
    -------
    xarray.Dataset
        Variables on ``(time, station)``, NaN in the gaps. Station ids are text.
    """
    missing = [missing] if isinstance(missing, str | int | float) else list(missing)
    table = Table.read(values, encoding=encoding, decimal=decimal)
    roles = find_roles(table)
    times = _row_times(table, roles, date_format)
    timing = {roles[role] for role in TIME_ROLES if role in roles}
    others = [heading for heading in table.headings if heading not in timing]
    if "station" in roles:
        data, sites = _read_long(table, roles, others, times, name, missing)
    else:
        data, sites = _read_wide(table, roles, others, times, name, missing)

    if stations is not None:
        inventory = Table.read(stations, encoding=encoding, decimal=decimal)
        listed = read_sites(inventory, list(sites.index), missing)
        sites = listed.join(sites.drop(columns=listed.columns, errors="ignore"))
    data = _with_empty_steps(data.sortby("time"))
    data = data.sel(station=list(sites.index)).drop_vars("station")
    if clash := [key for key in data.data_vars if key in sites.columns]:
        sites = sites.rename(columns={key: f"station_{key}" for key in clash})
    for key, variable in data.data_vars.items():
        variable.attrs["long_name"] = key
        if units is not None:
            variable.attrs.setdefault("units", units)
    if data.time.dtype.kind in "MO":
        data.time.attrs.update(standard_name="time", axis="T")
    return data.assign_coords(site_coordinates(sites)).assign_attrs(
        Conventions="CF-1.8", featureType="timeSeries", title=f"Stations of {table.path.name}"
    )


def _with_empty_steps(data: xr.Dataset) -> xr.Dataset:
    """Restore the steps at which no station reported, so that they too can be filled."""
    if data.sizes["time"] < 3:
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


def _row_times(table: Table, roles: dict[str, str], date_format: str | None) -> np.ndarray:
    whole = [roles[role] for role in ("date", "time") if role in roles]
    parts = [role for role in ("year", "month", "day", "hour") if role in roles]
    if whole:
        heading, text = whole[0], table.cells[whole[0]]
        if len(whole) == 2:
            text = text + " " + table.cells[whole[1]]
        elif "hour" in roles and not text.str.contains(":").any():
            text = (
                text
                + " "
                + table.cells[roles["hour"]].str.replace(r"^(\d+)$", r"\1:00", regex=True)
            )
    elif parts and parts == ["year", "month", "day", "hour"][: len(parts)]:
        return _times_from_parts(table, [roles[part] for part in parts])
    elif parts == ["month"] or parts == ["day"]:
        heading, text = roles[parts[0]], table.cells[roles[parts[0]]]
    elif "step" in roles:
        return _whole_column(table, roles["step"])
    else:
        raise InputError(
            f"{table.path} has no column of times: its first line gives {table.headings[:8]}. Name "
            "it 'time' or 'date' (or use 'year', 'month', 'day'), and remove any title above it."
        )
    calendar = None
    if "calendar" in roles:
        calendars = table.cells[roles["calendar"]]
        calendar = calendars.iloc[0]
        if (other := (calendars != calendar).to_numpy()).any():
            raise table.error(roles["calendar"], other, f"is not {calendar!r}. Use one calendar.")
    return read_dates(table, heading, text, date_format=date_format, calendar=calendar)


def _whole_column(table: Table, heading: str) -> np.ndarray:
    numbers = table.numbers(heading)
    if np.isnan(numbers).any():
        raise table.error(heading, np.isnan(numbers), "gives no time. Fill it in.")
    return numbers


def _times_from_parts(table: Table, headings: list[str]) -> np.ndarray:
    text = pd.Series("", index=table.cells.index, dtype=object)
    for heading, mark, width in zip(headings, ["", "-", "-", "T"], [4, 2, 2, 2], strict=False):
        numbers = _whole_column(table, heading)
        if (bad := (numbers % 1 != 0) | ((numbers < 1000) & (width == 4))).any():
            raise table.error(heading, bad, "is not a whole number, or not a year in full.")
        text = text + mark + pd.Series(numbers.astype(int), text.index).astype(str).str.zfill(width)
    joined = "-".join(headings)
    dated = Table(table.path, text.to_frame(joined), table.decimal)
    return read_dates(dated, joined, text, date_format=None, calendar=None)


def _read_wide(
    table: Table,
    roles: dict[str, str],
    headings: list[str],
    times: np.ndarray,
    name: str,
    missing: Sequence[str | float],
) -> tuple[xr.Dataset, pd.DataFrame]:
    if not headings:
        raise InputError(f"{table.path} has only times. Add a column for each station.")
    if _months_across(roles, headings) or "lat" in roles or "lon" in roles:
        raise InputError(f"{table.path} has no column named 'station'. Add it, or rename the ids.")
    if (repeated := pd.Index(times).duplicated()).any():
        problem = (
            "repeats an earlier time. With a column for each station, keep one row a time; with a "
            "row for each station, name the column of ids 'station'."
        )
        first = next(roles[role] for role in TIME_ROLES if role in roles)
        raise table.error(first, repeated, problem)
    notes = [heading for heading in headings if table.is_prose(heading, missing)]
    if len(notes) < len(headings):
        _leave_out(table, notes, "it is text, not a station's values")
        headings = [heading for heading in headings if heading not in notes]
    check_ids(table, headings)
    values = np.column_stack([table.numbers(heading, missing) for heading in headings])
    data = xr.Dataset({name: (("time", "station"), values)}, {"time": times, "station": headings})
    return data, pd.DataFrame(index=pd.Index(headings, dtype=object))


def _months_across(roles: dict[str, str], headings: list[str]) -> list[str]:
    return month_columns(headings) if roles.keys() & set(TIME_ROLES) == {"year"} else []


def _read_long(
    table: Table,
    roles: dict[str, str],
    headings: list[str],
    times: np.ndarray,
    name: str,
    missing: Sequence[str | float],
) -> tuple[xr.Dataset, pd.DataFrame]:
    ids = station_ids(table, roles["station"])
    rows, stamps = pd.factorize(times)
    columns, stations = pd.factorize(ids, sort=True)
    if (repeated := pd.Index(rows * len(stations) + columns).duplicated()).any():
        problem = (
            f"already has a row for {stamps[rows[repeated][0]]!s:.19}. Keep one row for each "
            "station and time, with a column for each variable."
        )
        raise table.error(roles["station"], repeated, problem)

    def spread(heading: str) -> np.ndarray:
        grid = np.full((len(stamps), len(stations)), np.nan)
        grid[rows, columns] = table.numbers(heading, missing)
        return grid

    numeric, labels = _sort_columns(table, roles, headings)
    variables = {}
    if months := _months_across(roles, numeric):
        _leave_out(table, [h for h in numeric if h not in months], "it is not a month")
        by_month = np.stack([spread(month) for month in months], axis=1)
        variables[name] = xr.Variable(("time", "station"), by_month.reshape(-1, len(stations)))
        starts = stamps.astype("datetime64[M]")[:, None] + np.arange(12)
        stamps = starts.ravel().astype(stamps.dtype)
    else:
        for heading in numeric:
            key, units = name_and_units(heading)
            if key in variables:
                raise InputError(f"{table.path} has two columns for {key!r}. Rename one.")
            attrs = {"units": units} if units else {}
            variables[key] = xr.Variable(("time", "station"), spread(heading), attrs)
    data = xr.Dataset(variables, {"time": stamps, "station": list(stations)})
    return data, describe_sites(table, roles, labels, missing).sort_index()


def _sort_columns(
    table: Table, roles: dict[str, str], headings: list[str]
) -> tuple[list[str], list[str]]:
    """The columns of a long table that are variables, and those that label a station."""
    placing = {roles.get(role) for role in ("station", *POSITION)}
    rest = [heading for heading in headings if heading not in placing]
    numeric = [h for h in rest if h != roles.get("station_name") and table.is_numeric(h)]
    text = [heading for heading in rest if heading not in numeric]
    if not numeric:
        found = "".join(f" {h!r} holds {table.cells[h].iloc[0]!r}." for h in text[:3])
        raise InputError(f"{table.path} has no column of values.{found} Add one of plain numbers.")
    by_station = table.cells.groupby(roles["station"])
    labels = [heading for heading in text if by_station[heading].nunique().max() == 1]
    _leave_out(table, [h for h in text if h not in labels], "it is text that changes with time")
    return numeric, labels


def _leave_out(table: Table, headings: list[str], reason: str) -> None:
    for heading in headings:
        message = f"{table.path}: the column {heading!r} is left out, as {reason}."
        warnings.warn(message, DataWarning, stacklevel=5)

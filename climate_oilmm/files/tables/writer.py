"""Results as a long CSV table that is safe to open in a spreadsheet, or in CPT's format."""

import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from climate_oilmm.core.checks import whole
from climate_oilmm.errors import InputError
from climate_oilmm.field import Places, TimeAxis, selection
from climate_oilmm.field.cf import axes
from climate_oilmm.field.time.axis import season_name, time_of_result
from climate_oilmm.field.time.steps import MonthStep
from climate_oilmm.files.atomic import atomic_path
from climate_oilmm.files.tables import cpt
from climate_oilmm.files.tables.vocabulary import protect

# More than any thermometer or gauge resolves, and few enough to read.
DIGITS = 6
# A forecast's probability is not known to better than a tenth of a percent.
PROBABILITY_DECIMALS = 3


def write_stations(
    dataset: xr.Dataset | xr.DataArray,
    path: str | os.PathLike[str],
    *,
    digits: int | None = DIGITS,
    tidy: bool = False,
) -> None:
    """Write station data as a long CSV table or a CPT file, which `read_stations` reads back.

    CSV has a row for each time and station, with the station's position and labels, and a column
    for each variable, such as ``tmax [degC]`` or ``tmax_anomaly [degC]``. A further
    dimension gives a column for each of its entries. Text that a spreadsheet would run or alter,
    such as ``=1+1`` or ``007``, is written after an apostrophe. The file appears whole or not
    at all.

    Parameters
    ----------
    dataset
        Values along time and stations, such as ``model.fill(data).to_dataset()``.
    path
        The file to write, in UTF-8. A name that ends in ``.cpt`` gives CPT version 10,
        which also holds latitude-longitude grids. A workbook's name is refused.
    digits
        The significant digits of the values in a CSV table, or None for all. The observed values
        of a fill keep all theirs. Probabilities have three decimals at most.
    tidy
        Whether to give each value a row of its own, with ``variable``, ``units`` and ``value``.

    Examples
    --------
    >>> import pathlib, tempfile
    >>> time = xr.date_range("1990-01", periods=2, freq="MS")
    >>> data = xr.DataArray([[1.5], [2.0]], {"time": time, "station": ["Lima"]}, name="tmax")
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     write_stations(data, f"{folder}/out.csv")
    ...     pathlib.Path(folder, "out.csv").read_text("utf-8-sig").split()
    ['time,station,tmax', '1990-01-01,Lima,1.5', '1990-02-01,Lima,2.0']
    """
    suffix = Path(path).suffix.lower()
    if suffix.startswith((".xls", ".ods")):
        raise InputError(f"Cannot write the workbook {path}. Name it .csv, which Excel opens.")
    data = selection.as_dataset(dataset)
    places = Places.of(data)
    check_places(places, path)
    # Normals lie along the months of the year.
    undated = "month" if "month" in data.dims else "time"
    time_dim = next(iter(axes.time_dims(data, data.dims)), undated)
    dims = (time_dim, *places.dims)
    fields = [str(name) for name in data if name not in axes.bounds_names(data)]
    names = [name for name in fields if set(dims) <= set(data.variables[name].dims)]
    if not names:
        raise InputError(
            f"No variable lies along both time and {axes.listing(places.dims)}; the dimensions are "
            f"{axes.listing(data.dims)}. To keep a single step, select it with a list."
        )
    time = time_of_result(data, time_dim)
    stations = list(_stations(data, places)) if len(places.dims) == 1 else []
    loaded = data[names].compute()
    # CPT checks that the categories add up.
    decimals = DIGITS if suffix in cpt.SUFFIXES else PROBABILITY_DECIMALS
    for name in names:
        described = str(loaded[name].attrs.get("long_name"))
        if digits is not None and described.startswith(("probability of", "probability for")):
            loaded[name] = loaded[name].copy(data=loaded[name].data.round(decimals))
    values = [column for name in names for column in _values(loaded[name], dims)]
    if suffix in cpt.SUFFIXES:
        lines = cpt.cpt_lines(places, time, list(stations[0][1]) if stations else [], values)
        with atomic_path(path) as draft, draft.open("w", encoding="utf-8") as file:
            file.writelines(f"{line}\n" for line in lines)
        return
    columns = [(key, np.repeat(cells, places.size)) for key, cells in _times(time)]
    columns += [(key, np.tile(cells, len(time))) for key, cells in stations]
    kept = {
        name: loaded[flag].transpose(*dims).to_numpy().ravel() == 0
        for name in names
        if (flag := f"{name}_filled") in names and loaded[flag].ndim == len(dims)
    }
    values = [(key, _rounded(cells, digits, kept.get(key.split(" [")[0]))) for key, cells in values]
    if tidy:
        parts = [re.fullmatch(r"(.*?)(?: \[(.*)\])?", heading, re.S) for heading, _ in values]
        labels = np.repeat([part.groups("") for part in parts if part], len(values[0][1]), axis=0)
        columns = [(key, np.tile(cells, len(values))) for key, cells in columns]
        columns += [("variable", _text(labels[:, 0])), ("units", _text(labels[:, 1]))]
        values = [("value", np.concatenate([cells.astype(object) for _, cells in values]))]
    _write_csv(columns + values, path)


def write_table(table: pd.DataFrame, path: str | os.PathLike[str]) -> None:
    """Write any table, as safely and to as many digits as `write_stations` does."""
    columns = [(str(key), cells.to_numpy()) for key, cells in table.items()]
    _write_csv([(k, _text(c) if c.dtype.kind in "OSU" else _rounded(c)) for k, c in columns], path)


def _write_csv(columns: list[tuple[str, np.ndarray]], path: str | os.PathLike[str]) -> None:
    table = pd.DataFrame({i: cells for i, (_, cells) in enumerate(columns)})
    header = [protect(heading) for heading, _ in columns]
    with atomic_path(path) as draft:
        # Without the byte-order mark, Excel garbles accented names.
        table.to_csv(draft, header=header, index=False, encoding="utf-8-sig", lineterminator="\r\n")


def _rounded(
    cells: np.ndarray, digits: int | None = DIGITS, kept: np.ndarray | None = None
) -> np.ndarray:
    """The cells that are `kept` lose only the tail of noise that binary fractions print with."""
    if digits is None or cells.dtype.kind != "f":
        return cells
    text = np.strings.mod(f"%.{whole('digits', digits, 1)}g", cells).astype(object)
    if kept is not None:
        single = cells[kept].astype(np.float32)
        double = np.strings.mod("%.15g", cells[kept])
        text[kept] = np.where(single == cells[kept], single.astype(str), double)
    return text.astype(float)


def check_places(places: Places | None, path: str | os.PathLike[str]) -> None:
    """Raise unless the format that a suffix names holds these places. None is any regular grid."""
    gridded = places is None or places.kind == "regular"
    as_cpt = Path(path).suffix.lower() in cpt.SUFFIXES
    listed = places is not None and len(places.dims) in ((1,) if as_cpt else (0, 1))
    if not (as_cpt and gridded) and not listed:
        holds = "CPT holds a regular grid or" if as_cpt else "CSV holds"
        dims = "a grid" if places is None else axes.listing(places.dims) or "no dimension"
        raise InputError(
            f"{holds} a list of stations, but these places lie along {dims}. "
            "Write netCDF or Zarr instead."
        )


def _times(time: TimeAxis) -> Iterator[tuple[str, np.ndarray]]:
    if time.dates is None:
        yield "month" if time.dim == "month" else "step", time.stamps
        return
    step = time.time_step
    if time.bounded and isinstance(step, MonthStep) and step.span < step.step:
        # The year alone would not say which part of it a season is.
        text = [step.calendar.format(start)[:7] for start in step.intervals(time.steps)[:, 0]]
    elif time.bounded:
        # A table has no bounds to say that a stamp of 1 February closes January.
        text = [time.label_without_bounds(i) for i in range(len(time))]
    else:
        text = [str(date).replace("T", " ")[:19] for date in time.dates]
        if all(stamp.endswith(" 00:00:00") for stamp in text):
            text = [stamp[:10] for stamp in text]
    yield "time", np.array(text, dtype=object)
    if time.bounded and season_name(time[0]):
        yield "season", np.array([season_name(time[i]) for i in range(len(time))], dtype=object)
    if calendar := getattr(time.dates[0], "calendar", None):
        yield "calendar", np.full(len(time), calendar, dtype=object)


def _stations(data: xr.Dataset, places: Places) -> Iterator[tuple[str, np.ndarray]]:
    (dim,) = places.dims
    identity = places.roles.get("id", dim)
    ids = _text(data[identity].to_numpy())
    if len(set(ids)) < len(ids):
        twice = pd.Index(ids)[pd.Index(ids).duplicated()][0]
        raise InputError(f"{identity!r} has the station {twice!r} twice. Give each its own id.")
    yield "station", ids
    position = {"lat": places.latitude, "lon": places.longitude, "elevation [m]": places.elevation}
    for heading, values in position.items():
        if values is not None:
            # Positions stored as float32 would otherwise print with a tail of noise.
            single = values.astype(np.float32)
            yield heading, single if np.array_equal(single, values, equal_nan=True) else values
    written = {identity, *map(places.roles.get, ("latitude", "longitude", "elevation"))}
    for name, variable in data.variables.items():
        if variable.dims == (dim,) and name not in written:
            heading = f"station_{name}" if name in ("station", "time", "calendar") else str(name)
            cells = variable.to_numpy()
            yield heading, cells if cells.dtype.kind in "iuf" else _text(cells)


def _values(field: xr.DataArray, dims: tuple[str, ...]) -> Iterator[tuple[str, np.ndarray]]:
    field = field.transpose(..., *dims)
    units = f" [{field.attrs['units']}]" if field.attrs.get("units") else ""
    name = str(field.name)
    described = str(field.attrs.get("long_name"))
    if re.match(r"(\S+ (quantile|tercile edge) of )?anomaly of", described) and "anom" not in name:
        name += "_anomaly"
    for index in np.ndindex(field.shape[: -len(dims)]):
        entries = [
            str(field[dim].to_numpy()[i])
            for dim, i in zip(field.dims, index, strict=False)
            if field.sizes[dim] > 1
        ]
        cells = field.to_numpy()[index].ravel()
        if cells.dtype.kind not in "iuf":
            cells = cells.astype(np.int8) if cells.dtype.kind == "b" else _text(cells)
        yield "_".join([name, *entries]) + units, cells


def _text(labels: Any) -> np.ndarray:
    def spell(label: Any) -> str:
        if isinstance(label, bytes):
            return label.decode(errors="backslashreplace")
        return "" if pd.isna(label) is True else str(label)

    return np.array([protect(spell(label)) for label in labels], dtype=object)

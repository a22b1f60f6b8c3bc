"""Opening netCDF, Zarr and GRIB, one file or many, without reading the values."""

import glob
import os
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any

import netCDF4
import numpy as np
import xarray as xr

from climate_oilmm.errors import InputError
from climate_oilmm.files.grib import open_grib

# A small file is often stored one step a chunk, and a task for each costs more than reading it all.
_SMALL_FILE_BYTES = 10_000_000
_TABLE_SUFFIXES = (".csv", ".tsv", ".txt", ".dat", ".data", ".cpt", ".xlsx", ".xlsm", ".xls")
_GRIB_SUFFIXES = (".grib", ".grib1", ".grib2", ".grb", ".grb2")
_FORMAT_NAMES = {"netcdf4": "netCDF", "zarr": "Zarr", "cfgrib": "GRIB"}
_ARCHIVES = {b"PK\x03\x04": ("ZIP", "unzip"), b"\x1f\x8b": ("gzip", "gunzip")}


def find_files(patterns: Sequence[str | os.PathLike[str]]) -> list[Path]:
    """The paths that names or glob patterns stand for, each once."""
    found: dict[Path, Path] = {}
    for pattern in (os.path.expanduser(name) for name in patterns):
        matches = [pattern] if os.path.exists(pattern) else sorted(glob.glob(pattern))
        if not matches:
            raise InputError(f"There is no file {pattern}. Check its name and folder.")
        for path in map(Path, matches):
            found.setdefault(path.resolve(), path)
    return list(found.values())


def is_table(path: Path) -> bool:
    return path.suffix.lower() in _TABLE_SUFFIXES


def is_zarr(path: Path) -> bool:
    return any((path / marker).is_file() for marker in ("zarr.json", ".zgroup"))


def open_files(paths: Sequence[Path], wanted: Sequence[str] = ()) -> xr.Dataset:
    """Open files as one dask-backed dataset, joined by their coordinates.

    `wanted` chooses among the fields of a GRIB file that do not share their times and levels.
    """
    parts = [_open(path, wanted) for path in paths]
    if len(parts) == 1:
        return parts[0]
    if len({part[name].dtype.kind for part in parts for name in _dates(part)}) > 1:
        # Some files reach beyond the years of datetime64, so all must use cftime.
        parts = [_open(path, wanted, use_cftime=True) for path in paths]
    _check_units(paths, parts)
    try:
        joined = xr.combine_by_coords(
            [_with_time_dimension(part) for part in parts],
            data_vars="minimal",
            coords="minimal",
            compat="equals",
            join="exact",
            combine_attrs="drop_conflicts",
        )
    except (ValueError, TypeError) as error:
        raise InputError(
            f"The {len(paths)} files from {paths[0]} to {paths[-1]} do not join into one record "
            f"({str(error).splitlines()[0]}). Give files with the same places and calendar, and "
            "periods that do not overlap."
        ) from error
    assert isinstance(joined, xr.Dataset)
    return joined


def open_forecasts(paths: Sequence[Path]) -> list[xr.Dataset]:
    """Open each file with its starts and leads as they are, and not along one time."""
    parts = [_open(path, (), forecasts=True) for path in paths]
    _check_units(paths, parts)
    return parts


def _open(
    path: Path, wanted: Sequence[str], use_cftime: bool | None = None, forecasts: bool = False
) -> xr.Dataset:
    small = path.is_file() and path.stat().st_size < _SMALL_FILE_BYTES
    options = {"chunks": -1 if small else {}, "decode_timedelta": False, **_backend(path)}
    if forecasts and not small:
        # An ensemble that is stored in one piece may not fit in memory.
        options["chunks"] = "auto"
    coder = xr.coders.CFDatetimeCoder(use_cftime=use_cftime)
    read = partial(xr.open_dataset, path, decode_times=coder, **options)
    try:
        if options["engine"] == "cfgrib":
            return open_grib(path, read, wanted, forecasts)
        try:
            return read()
        except (ValueError, OverflowError):
            # xarray refuses units such as "months since", which the time axis reads for itself.
            return read(decode_times=False)
    except (PermissionError, InputError):
        raise
    except (OSError, ValueError, EOFError, KeyError) as error:
        raise InputError(
            f"{path} cannot be read as {_FORMAT_NAMES[options['engine']]} "
            f"({str(error).splitlines()[0]}). If it was cut short, fetch it again; a station table "
            "must end in .csv."
        ) from error


def check_whole(path: Path) -> None:
    """Refuse a classic netCDF file that was cut short, whose lost values would be read as zeros."""

    def entry(name: str, fixed: int, value: Any = "") -> int:
        size = len(value) if isinstance(value, str) else np.asarray(value).nbytes
        return fixed + sum(-(-count // 4) * 4 for count in (len(name), size))

    with netCDF4.Dataset(path) as file:
        if not file.data_model.startswith("NETCDF3"):
            return
        # The least that the header and the values take, by the format's specification.
        variables = file.variables.values()
        needed = 32 + sum(entry(name, 8) for name in file.dimensions)
        needed += sum(entry(v.name, 28 + 4 * v.ndim) + v.size * v.dtype.itemsize for v in variables)
        for attrs in (file.__dict__, *(v.__dict__ for v in variables)):
            needed += sum(entry(key, 12, value) for key, value in attrs.items())
    size = path.stat().st_size
    if size < needed:
        raise InputError(f"{path} was cut short: it has {size} bytes of {needed}. Fetch it again.")


def _backend(path: Path) -> dict[str, Any]:
    if path.is_dir():
        if not is_zarr(path):
            raise InputError(f"{path} is a folder, not a Zarr store. Name its files: '{path}/*.nc'")
        return {"engine": "zarr", "consolidated": False}
    with path.open("rb") as file:
        start = file.read(4)
    for signature, (kind, tool) in _ARCHIVES.items():
        if start.startswith(signature):
            raise InputError(
                f"{path} is a {kind} archive, whatever its name says. "
                f"Unpack it with {tool}, and give the files inside."
            )
    if start.startswith(b"CDF"):
        check_whole(path)
    if start != b"GRIB" and path.suffix.lower() not in _GRIB_SUFFIXES:
        return {"engine": "netcdf4"}
    try:
        import cfgrib  # noqa: F401
    except (ImportError, RuntimeError) as error:
        raise InputError(
            f"{path} is GRIB, which needs an extra ({error}). "
            "Install it: pip install 'climate-oilmm[grib]'"
        ) from error
    # By default cfgrib leaves an index beside the data, and skips messages that do not fit.
    return {"engine": "cfgrib", "indexpath": "", "errors": "raise"}


def _dates(data: xr.Dataset) -> list[str]:
    return [
        str(name)
        for name, coordinate in data.coords.items()
        if " since " in str(coordinate.encoding.get("units", ""))
    ]


def _with_time_dimension(data: xr.Dataset) -> xr.Dataset:
    """Give a file that holds one step, with a scalar time, a dimension to be joined along."""
    dates = _dates(data)
    if any(data[name].ndim for name in dates):
        return data
    for name in ("valid_time", "time"):
        if name in dates:
            fields = {key: data[key].expand_dims(name) for key in data if data[key].ndim}
            return data.drop_vars([*fields, name]).assign(fields).drop_vars(set(dates) - {name})
    return data


def _check_units(paths: Sequence[Path], parts: Sequence[xr.Dataset]) -> None:
    first: dict[Any, tuple[Path, Any]] = {}
    for path, part in zip(paths, parts, strict=True):
        for name, variable in part.variables.items():
            units = variable.attrs.get("units")
            origin, expected = first.setdefault(name, (path, units))
            if units != expected:
                raise InputError(
                    f"{name!r} is in {expected!r} in {origin} but in {units!r} in {path}. "
                    "Convert the files to the same units first."
                )

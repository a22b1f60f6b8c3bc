"""Writing results as netCDF, Zarr, GeoTIFF or a table, and refusing a destination beforehand."""

import os
import tempfile
import warnings
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import dask
import dask.system
import xarray as xr

from climate_oilmm.errors import InputError
from climate_oilmm.field import Places
from climate_oilmm.files import geotiff
from climate_oilmm.files.atomic import atomic_path
from climate_oilmm.files.opening import is_zarr
from climate_oilmm.files.tables import cpt, writer

_PACKING = {"dtype", "scale_factor", "add_offset", "_Unsigned", "_FillValue", "missing_value"}
_CF_ENCODING = _PACKING | {"units", "calendar", "coordinates", "bounds", "grid_mapping"}
_TABLE_SUFFIXES = (".csv", *cpt.SUFFIXES)
# What verifies an outlook lies in a group, out of the way of programs that read the forecast.
OUTLOOK_GROUP = "verification"
RESULT_SUFFIXES = (".nc", ".zarr", *_TABLE_SUFFIXES, *geotiff.SUFFIXES)


def check_destination(
    path: Path, inputs: Sequence[Path], suffixes: Sequence[str] = RESULT_SUFFIXES
) -> None:
    """Raise unless a result can be written at `path` without harm to the inputs."""
    _check_apart(path, inputs)
    suffix = path.suffix.lower()
    if suffix not in suffixes:
        raise InputError(f"Cannot write {path}: its name must end in {' or '.join(suffixes)}.")
    if path.exists() and not (is_zarr(path) if suffix == ".zarr" else path.is_file()):
        raise InputError(f"Cannot write {path}: something else has that name. Choose another.")
    if path.exists() and not os.access(path, os.W_OK):
        raise InputError(f"Cannot write {path}: it is write-protected. Choose another name.")
    _check_writable(path, path.resolve().parent)


def check_folder(path: Path, inputs: Sequence[Path]) -> None:
    """Raise unless `path` is a folder that can be written in, or can be made one."""
    _check_apart(path, inputs)
    full = path.resolve()
    _check_writable(path, next(folder for folder in (full, *full.parents) if folder.exists()))


def check_format(path: Path, places: Places | None) -> None:
    """Raise unless the format that the suffix names holds these places. None is a regular grid."""
    if path.suffix.lower() in _TABLE_SUFFIXES:
        writer.check_places(places, path)
    elif path.suffix.lower() in geotiff.SUFFIXES:
        geotiff.check_places(places)


def write_result(
    dataset: xr.Dataset, path: Path, *, tidy: bool = False, groups: xr.DataTree | None = None
) -> None:
    """Write all or nothing, in the format of the suffix. Only netCDF and Zarr hold `groups`."""
    if path.suffix.lower() in _TABLE_SUFFIXES:
        writer.write_stations(dataset, path, tidy=tidy)
        return
    if path.suffix.lower() in geotiff.SUFFIXES:
        geotiff.write_geotiff(dataset, path)
        return
    # A pool that ends with the block: no task may still be writing when a draft is removed.
    with (
        atomic_path(path) as draft,
        ThreadPoolExecutor(dask.config.get("num_workers", dask.system.CPU_COUNT)) as pool,
        dask.config.set(pool=pool),
    ):
        nodes = groups.descendants if groups else ()
        parts = {None: dataset} | {node.path: node.to_dataset() for node in nodes}
        for group, part in parts.items():
            if path.suffix.lower() == ".zarr":
                _write_zarr(part, draft, group)
            else:
                part.to_netcdf(draft, "a" if group else "w", group=group, engine="netcdf4")


def read_group(path: Path, group: str) -> xr.DataTree | None:
    """One of the groups that `write_result` wrote, if the file has it."""
    if not is_zarr(path) and path.suffix.lower() != ".nc":
        return None
    engine = "zarr" if is_zarr(path) else "netcdf4"
    with xr.open_datatree(path, engine=engine, decode_times=False) as tree:
        return tree.children[group].load() if group in tree.children else None


def _write_zarr(dataset: xr.Dataset, draft: Path, group: str | None) -> None:
    # Zarr needs even chunks, and neither the chunks nor the codecs of an input file apply.
    even = {dim: max(sizes) for dim, sizes in dataset.unify_chunks().chunksizes.items()}
    dataset = dataset.chunk(even) if even else dataset.copy()
    for variable in dataset.variables.values():
        variable.encoding = {k: v for k, v in variable.encoding.items() if k in _CF_ENCODING}
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", module="zarr")
        # Format 2 is the one that has text types, and that netCDF and CDO can read.
        dataset.to_zarr(
            draft, group=group, zarr_format=2, consolidated=True, write_empty_chunks=True
        )


def _check_apart(path: Path, inputs: Sequence[Path]) -> None:
    full = path.resolve()
    for source in map(Path.resolve, inputs):
        same = path.exists() and source.exists() and path.samefile(source)
        holds_input = path.suffix.lower() == ".zarr" and source.is_relative_to(full)
        if same or holds_input or full.is_relative_to(source):
            raise InputError(f"Writing {path} would change the input {source}. Choose another.")


def _check_writable(path: Path, folder: Path) -> None:
    if folder.is_file():
        raise InputError(f"Cannot write {path}: {folder} is a file, not a folder. Choose another.")
    if not folder.is_dir():
        raise InputError(f"Cannot write {path}: there is no folder {folder}. Make it first.")
    try:
        tempfile.TemporaryFile(dir=folder).close()
    except OSError as error:
        raise InputError(
            f"Cannot write {path}: {error.strerror}. Choose another folder."
        ) from error

"""Named data sets: the bundled samples, public archives, and files in a folder of your own."""

import gzip
import os
import shutil
import tempfile
import tomllib
import warnings
import zlib
from dataclasses import dataclass, field
from pathlib import Path

import pandas as pd
import xarray as xr

from climate_oilmm.errors import InputError
from climate_oilmm.files.atomic import atomic_path
from climate_oilmm.files.opening import check_whole

__all__ = ["entries", "open"]

# A wheel carries the catalog inside the package; a checkout keeps it beside the package.
_IN_WHEEL = Path(__file__).with_name("_data_catalog")
_CATALOG = _IN_WHEEL if _IN_WHEEL.is_dir() else Path(__file__).parents[1] / "data_catalog"
_TIMEOUT_SECONDS = 30  # To connect, and between two pieces of a download.


@dataclass(frozen=True)
class _Entry:
    """One table of catalog.toml."""

    name: str
    title: str
    variables: list[str]
    producer: str
    terms: str
    citation: str
    files: list[str]
    url: str | None = None
    hashes: dict[str, str] = field(default_factory=dict)
    cut: dict[str, list] = field(default_factory=dict)


def entries() -> pd.DataFrame:
    """List the catalog, without downloading anything.

    Returns
    -------
    pandas.DataFrame
        One row a data set, with the columns ``name``, ``title``, ``variable``, ``producer``,
        ``terms``, ``citation``, ``cut`` and ``found``. The last says where `open` would take it
        from: ``"CLIMATE_OILMM_DATA"``, ``"bundled"``, ``"cache"``, ``"download"`` or ``"missing"``.

    Examples
    --------
    >>> import climate_oilmm as co
    >>> "colorado" in co.catalog.entries()["name"].tolist()
    True
    """
    return pd.DataFrame(
        {
            "name": entry.name,
            "title": entry.title,
            "variable": ", ".join(entry.variables),
            "producer": entry.producer,
            "terms": entry.terms,
            "citation": entry.citation,
            "cut": ", ".join(f"{dim} {low} to {high}" for dim, (low, high) in entry.cut.items()),
            "found": _whereabouts(entry),
        }
        for entry in _read_catalog().values()
    )


def open(name: str) -> xr.Dataset:
    """Load a data set of the catalog into memory, cut as its entry says.

    Each file is looked for in the folder that ``CLIMATE_OILMM_DATA`` names, among the bundled
    samples and in the cache, in that order. Only then is it downloaded.

    Parameters
    ----------
    name
        A name that `entries` lists, such as ``"colorado"``.

    Returns
    -------
    xarray.Dataset
        The entry's variables, with its title, producer, terms and citation in the attributes
        ``title``, ``institution``, ``license`` and ``references``.

    Raises
    ------
    InputError
        If the name is unknown, or a file can be neither found nor downloaded, or cannot be read.

    Examples
    --------
    >>> import climate_oilmm as co
    >>> co.catalog.open("colorado").tmax.dims
    ('time', 'station')
    """
    catalog = _read_catalog()
    if name not in catalog:
        raise InputError(f"The catalog has no entry {name!r}. Choose from: {', '.join(catalog)}.")
    entry = catalog[name]
    parts = [_load(entry, file) for file in entry.files]
    data = xr.combine_by_coords(parts, data_vars="minimal", combine_attrs="override")
    assert isinstance(data, xr.Dataset)
    return data.assign_attrs(
        title=entry.title,
        institution=entry.producer,
        license=entry.terms,
        references=entry.citation,
    )


def _read_catalog() -> dict[str, _Entry]:
    tables = tomllib.loads((_CATALOG / "catalog.toml").read_text(encoding="utf-8"))
    return {name: _Entry(name, **table) for name, table in tables.items()}


def _folders() -> dict[str, Path]:
    """The places to look in, in order."""
    with warnings.catch_warnings():
        # In a notebook, its progress bar asks for widgets that it can do without.
        warnings.filterwarnings("ignore", "IProgress not found")
        import pooch  # Slow to import.

    own = os.environ.get("CLIMATE_OILMM_DATA")
    cache = os.environ.get("CLIMATE_OILMM_CACHE") or pooch.os_cache("climate_oilmm")
    folders = {"CLIMATE_OILMM_DATA": own, "bundled": _CATALOG / "samples", "cache": cache}
    return {place: Path(folder).expanduser() for place, folder in folders.items() if folder}


def _find(file: str) -> tuple[str, Path] | None:
    for place, folder in _folders().items():
        for path in (folder / file, folder / file.removesuffix(".gz")):
            if path.is_file():
                return place, path
    return None


def _whereabouts(entry: _Entry) -> str:
    found = [hit[0] for file in entry.files if (hit := _find(file))]
    if len(found) < len(entry.files):
        return "download" if entry.url else "missing"
    return ", ".join(dict.fromkeys(found))


def _load(entry: _Entry, file: str) -> xr.Dataset:
    if found := _find(file):
        remedy = f"Delete or replace it, and open {entry.name!r} again."
        return _read(entry, found[1], str(found[1]), remedy)
    if entry.url is None:
        raise InputError(f"{entry.name!r} is not bundled and has no public address. {_put(entry)}")
    url = entry.url + file
    cache = _folders()["cache"]
    try:
        (cache / file).parent.mkdir(parents=True, exist_ok=True)
        # Only a file that has been read reaches the cache.
        with atomic_path(cache / file) as draft:
            _download(entry, url, draft)
            return _read(entry, draft, url, f"It was not kept. Try again later. {_put(entry)}")
    except OSError as error:  # The errors of requests are among these.
        cause = type(error).__name__
        if "timed out" in str(error):
            cause = f"no answer for {_TIMEOUT_SECONDS} seconds"
        raise InputError(
            f"Could not download {url} to {cache} ({cause}). "
            f"Try again, or fetch it another way. {_put(entry)}"
        ) from error


def _download(entry: _Entry, url: str, path: Path) -> None:
    import pooch

    downloader = pooch.HTTPDownloader(progressbar=True, timeout=_TIMEOUT_SECONDS)
    try:
        pooch.retrieve(
            url, entry.hashes.get(path.name), path.name, path.parent, downloader=downloader
        )
    except ValueError as error:
        raise InputError(
            f"{url} does not match the catalog's hash, so it was discarded: it was "
            f"damaged on the way, or the archive has changed it. Try again. {_put(entry)}"
        ) from error


def _put(entry: _Entry) -> str:
    """The remedy for missing files."""
    missing = ", ".join(file for file in entry.files if not _find(file))
    if folder := _folders().get("CLIMATE_OILMM_DATA"):
        return f"Put {missing} in {folder}, the folder that CLIMATE_OILMM_DATA names."
    return f"Put {missing} in a folder, and name it in the environment variable CLIMATE_OILMM_DATA."


def _read(entry: _Entry, path: Path, origin: str, remedy: str) -> xr.Dataset:
    try:
        with tempfile.TemporaryDirectory() as scratch:
            if path.suffix == ".gz":
                with gzip.open(path) as packed, Path(scratch, path.stem).open("wb") as unpacked:
                    shutil.copyfileobj(packed, unpacked)
                path = Path(scratch, path.stem)
            check_whole(path)
            with xr.open_dataset(path, engine="netcdf4") as data:
                named = (coordinate.attrs.get("bounds") for coordinate in data.coords.values())
                bounds = [name for name in named if name in data]
                box = {dim: slice(*ends) for dim, ends in entry.cut.items()}
                return data[entry.variables + bounds].sel(box).load()
    except (OSError, EOFError, KeyError, RuntimeError, zlib.error, InputError) as error:
        cause = "cut short" if isinstance(error, InputError) else getattr(error, "strerror", None)
        raise InputError(
            f"{origin} is not a whole netCDF file of {', '.join(entry.variables)} "
            f"({cause or error}). {remedy}"
        ) from error

"""Grids as GeoTIFF, for a GIS."""

import os
from importlib.util import find_spec

import numpy as np
import xarray as xr

from climate_oilmm.errors import InputError
from climate_oilmm.field import Places, selection
from climate_oilmm.field.cf import axes
from climate_oilmm.field.time.axis import season_name, time_of_result
from climate_oilmm.files.atomic import atomic_path

SUFFIXES = (".tif", ".tiff")


def write_geotiff(dataset: xr.Dataset | xr.DataArray, path: str | os.PathLike[str]) -> None:
    """Write a grid of evenly spaced latitudes and longitudes, with a named band for each map.

    It needs the ``geotiff`` extra. The file is in WGS 84, and appears whole or not at all.

    Parameters
    ----------
    dataset
        Such as ``outlook.to_dataset()`` or ``outlook.terciles()``.
    path
        The file to write.

    Examples
    --------
    >>> import tempfile
    >>> grid = xr.DataArray(np.eye(2), {"lat": [0.0, 1.0], "lon": [5.0, 6.0]}, name="t")
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     write_geotiff(grid, f"{folder}/t.tif")
    """
    data = selection.as_dataset(dataset)
    places = Places.of(data)
    check_places(places)
    import rasterio

    (rows, north, height), (columns, west, width) = _axes(places)
    y, x = (places.coords[places.roles[role]].dims[0] for role in ("latitude", "longitude"))
    fields = [data[name].transpose(..., y, x) for name in data if {y, x} <= set(data[name].dims)]
    maps = [field[index] for field in fields for index in np.ndindex(field.shape[:-2])]
    if not 0 < len(maps) < 2**16:
        raise InputError(f"A GeoTIFF holds 1 to 65,535 maps, not {len(maps):,}. Select some.")
    seasons: dict[str, str | None] = {}
    along = {dim for field in fields for dim in field.dims[:-2] if dim in data.coords}
    for dim in along & set(axes.time_dims(data, data.dims)):
        time = time_of_result(data, str(dim))
        if time.bounded and season_name(time[0]):
            seasons |= {str(time.stamps[i]): season_name(time[i]) for i in range(len(time))}
    transform = rasterio.Affine(width, 0, west - width / 2, 0, height, north - height / 2)
    profile = {
        "driver": "GTiff",
        "width": len(columns),
        "height": len(rows),
        "count": len(maps),
        "crs": "EPSG:4326",
        "transform": transform,
        "dtype": "float32",
        "nodata": np.nan,
    }
    with (
        atomic_path(path) as draft,
        rasterio.open(draft, "w", compress="deflate", interleave="band", **profile) as file,
    ):
        for band, one in enumerate(maps, 1):
            file.write(one.to_numpy()[np.ix_(rows, columns)].astype(np.float32), band)
            labels = [str(one[dim].to_numpy()) for dim in one.coords if dim in along]
            words = [seasons.get(label) or label.split("T00:00:00")[0] for label in labels]
            file.set_band_description(band, " ".join([str(one.name), *words]))
            file.set_band_unit(band, str(one.attrs.get("units", "")))


def check_places(places: Places | None) -> None:
    """Raise unless GeoTIFF can be written for these places. None is any even grid."""
    if find_spec("rasterio") is None:
        raise InputError("GeoTIFF needs rasterio: pip install 'climate-oilmm[geotiff]'")
    if places is not None:
        _axes(places)


def _axes(places: Places) -> list[tuple[np.ndarray, float, float]]:
    """From the north and from the west: the cells' order, the first centre, and the spacing."""
    found = []
    if places.kind == "regular":
        y, x = (places.coords[places.roles[r]].to_numpy() * 1.0 for r in ("latitude", "longitude"))
        # A grid across the dateline is even only in the second convention.
        for choices, way in ([y], -1), ([(x + 180) % 360 - 180, x % 360], 1):
            for values in choices:
                order = np.argsort(way * values)
                steps = np.diff(values[order])
                if len(steps) and np.allclose(steps, steps.mean(), rtol=1e-2):
                    found.append((order, float(values[order[0]]), float(steps.mean())))
                    break
    if len(found) < 2:
        raise InputError(
            "GeoTIFF holds evenly spaced latitudes and longitudes, and these places are not. "
            "Regrid to a resolution in degrees first, or write netCDF."
        )
    return found

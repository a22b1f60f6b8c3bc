"""Rebuild the bundled samples from the packages that publish them.

    apt-get download r-cran-fields && dpkg-deb -x r-cran-fields_*.deb fields
    uv run --with rdata --with iris-sample-data python data_catalog/build_samples.py \
        fields/usr/lib/R/site-library/fields/data/COmonthlyMet.rda
"""

import argparse
import tomllib
from pathlib import Path

import iris_sample_data
import numpy as np
import pandas as pd
import rdata
import xarray as xr

HERE = Path(__file__).parent
LATITUDE = {"standard_name": "latitude", "long_name": "latitude", "units": "degrees_north"}
LONGITUDE = {"standard_name": "longitude", "long_name": "longitude", "units": "degrees_east"}
ELEVATION = {"standard_name": "surface_altitude", "long_name": "elevation", "units": "m"}
COMPRESSED = {"zlib": True, "complevel": 9, "shuffle": True}


def north_america() -> xr.Dataset:
    source = xr.load_dataset(Path(iris_sample_data.path) / "A1B_north_america.nc")
    attrs = {
        "standard_name": "air_temperature",
        "long_name": "annual mean air temperature",
        "units": "K",
        "cell_methods": "time: mean",
    }
    sample = xr.Dataset(
        {
            "air_temperature": (source.air_temperature.dims, source.air_temperature.values, attrs),
            "time_bnds": source.time_bnds.variable,
        },
        coords={
            "time": source.time.variable,
            "latitude": ("latitude", source.latitude.values, LATITUDE | {"axis": "Y"}),
            "longitude": ("longitude", source.longitude.values, LONGITUDE | {"axis": "X"}),
        },
        attrs={"source": "Met Office Unified Model 6.05, scenario A1B: annual model output"},
    )
    sample.air_temperature.encoding = _packed(step=0.01, offset=280.0)
    for name in ("time", "time_bnds"):
        sample[name].encoding = {
            "units": "days since 1860-01-01",
            "calendar": "360_day",
            "dtype": "int32",
        }
    return sample


def colorado(objects: dict) -> xr.Dataset:
    years = objects["CO.years"]
    time = pd.date_range(f"{years[0]}-01", f"{years[-1]}-12", freq="MS")
    sample = xr.Dataset(
        coords={
            "time": ("time", time, {"standard_name": "time", "axis": "T"}),
            "station": (
                "station",
                objects["CO.id"],
                {"long_name": "cooperative station number", "cf_role": "timeseries_id"},
            ),
            "station_name": (
                "station",
                np.char.strip(objects["CO.names"]),
                {"long_name": "station name"},
            ),
            "latitude": ("station", objects["CO.loc"]["lat"].to_numpy(), LATITUDE),
            "longitude": ("station", objects["CO.loc"]["lon"].to_numpy(), LONGITUDE),
            "elevation": ("station", objects["CO.elev"], ELEVATION),
        },
        attrs={"featureType": "timeSeries", "source": "US cooperative station observations"},
    )
    for name, extreme in {"tmax": "maximum", "tmin": "minimum"}.items():
        attrs = {
            "standard_name": "air_temperature",
            "long_name": f"mean daily {extreme} temperature",
            "units": "degC",
        }
        by_month = objects[f"CO.{name}"].reshape(len(time), -1)  # from (year, month, station)
        sample[name] = xr.Variable(("time", "station"), by_month, attrs, _packed(step=0.1))
    sample.time.encoding = {"units": "days since 1895-01-01", "dtype": "int32"}
    return sample


def colorado_elevation(objects: dict) -> xr.Dataset:
    grid = objects["CO.elevGrid"]
    heights = np.asarray(grid["z"], dtype="float32").T
    return xr.Dataset(
        {"elevation": xr.Variable(("latitude", "longitude"), heights, ELEVATION, COMPRESSED)},
        coords={
            "latitude": ("latitude", grid["y"], LATITUDE | {"axis": "Y"}),
            "longitude": ("longitude", grid["x"], LONGITUDE | {"axis": "X"}),
        },
    )


def _packed(step: float, offset: float = 0.0) -> dict:
    packing = {"dtype": "int16", "scale_factor": step, "add_offset": offset, "_FillValue": -32768}
    return packing | COMPRESSED


def write(name: str, sample: xr.Dataset) -> None:
    entry = tomllib.loads((HERE / "catalog.toml").read_text(encoding="utf-8"))[name]
    sample.attrs |= {
        "Conventions": "CF-1.8",
        "title": entry["title"],
        "institution": entry["producer"],
        "license": entry["terms"],
        "references": entry["citation"],
        "history": "Rewritten as compressed CF netCDF by climate-oilmm's build_samples.py",
    }
    for coordinate in sample.coords.values():
        coordinate.encoding["_FillValue"] = None
    sample.to_netcdf(HERE / "samples" / entry["files"][0])


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description="Rebuild the bundled samples.")
    parser.add_argument("rda", type=Path, help="COmonthlyMet.rda of the R package fields")
    r_objects = rdata.read_rda(parser.parse_args().rda, default_encoding="ascii")
    write("north_america", north_america())
    write("colorado", colorado(r_objects))
    write("colorado_elevation", colorado_elevation(r_objects))

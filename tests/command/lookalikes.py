"""Small datasets that are awkward in the way of the public sample file of the same name."""

import numpy as np
import xarray as xr

from tests.command.records import monthly_grid, temperatures
from tests.field.inputs import ROTATED_POLE, months, rotated

NORTH, EAST = {"units": "degrees_north"}, {"units": "degrees_east"}


def _era5(start):
    return monthly_grid(months(40, start)).rename(tas="t2m", lat="latitude", lon="longitude")


def _bounded(ds, lower, upper):
    ds["time_bnds"] = (("time", "bnds"), np.stack([lower, upper], axis=1))
    ds.time.attrs["bounds"] = "time_bnds"
    ds.time.encoding = {"units": "days since 1600-01-01", "dtype": "float64"}
    return ds


def _mesh():
    y, x = np.mgrid[:3, :4]
    return -20.0 + 4 * y + 0.5 * x, 260.0 + 4 * x - y


def cru_ts401():
    ds = monthly_grid(months(40, "1901-01-01") + np.timedelta64(15, "D")).rename(tas="tmp")
    return ds.assign(stn=xr.ones_like(ds.tmp, dtype="int32").drop_attrs())


def era5_new_cds():
    ds = _era5("2008-01-01").rename(time="valid_time")
    return ds.assign(d2m=ds.t2m - 3).assign_coords(number=0, expver=("valid_time", ["0001"] * 40))


def era5_date_int():
    ds = _era5("1984-01-01")
    return ds.assign_coords(time=ds.time.dt.strftime("%Y%m%d").astype(int)).rename(time="date")


def era5_expver():
    ds = _era5("2021-01-01")
    final = ds.time < ds.time[-2]
    both = xr.concat([ds.where(final), ds.where(~final)], xr.DataArray([1, 5], dims="expver"))
    return both.transpose("time", ...)


def cera20c():
    ds = _era5("1901-01-01")
    ds = xr.concat([ds, ds + 1], xr.DataArray([0, 1], dims="number")).transpose("time", ...)
    ds.t2m.encoding = {"dtype": "int16", "scale_factor": 0.01, "add_offset": 280, "_FillValue": -1}
    return ds


def cesm_noleap():
    edges = months(121, "1600-01-01", "noleap").to_numpy()
    return _bounded(560 - monthly_grid(edges[1:]), edges[:-1], edges[1:])


def hadgem2():
    days = xr.date_range("2095-01-01T12", periods=70, calendar="360_day")
    return monthly_grid(days, period=1).rename(tas="tasmax")


def hadcm3():
    years = xr.date_range("1860-06-01", periods=40, freq="YS-JUN", calendar="360_day")
    lead = ("time", 8640 * np.arange(40), {"standard_name": "forecast_period", "units": "hours"})
    return monthly_grid(years, period=1).assign_coords(forecast_period=lead, height=1.5)


def histalp():
    ds = monthly_grid(np.arange(40.0))
    ds.time.attrs["units"] = "months since 1780-01-01"
    return ds


def ostia():
    edges = months(41, "2006-04-01")
    ds = _bounded(monthly_grid(edges[:-1] + (edges[1:] - edges[:-1]) / 2), edges[:-1], edges[1:])
    ds.tas.attrs["grid_mapping"] = "crs"
    return ds.assign(crs=((), 0, {"grid_mapping_name": "latitude_longitude"}))


def pop_curvilinear():
    (latitude, longitude), dims = _mesh(), ("nlat", "nlon")
    return xr.Dataset(
        {"SST": (("time", *dims), temperatures(40, 3, 4, period=1))},
        {"time": np.arange(1948, 1988), "TLAT": (dims, latitude), "TLONG": (dims, longitude)},
    )


def iri_txy():
    ds = monthly_grid(xr.date_range("1982-08-01", periods=30, freq="YS-AUG"), period=1)
    ds.lat.attrs, ds.lon.attrs = NORTH, EAST
    return ds.rename(time="T", lat="Y", lon="X")


def unnamed():
    return monthly_grid(np.arange(40), period=1).tas.transpose(..., "time").rename(None)


def ncl_tstorm():
    return monthly_grid(6 * np.arange(40), period=1).rename(time="timestep")


def ahccd():
    days = xr.date_range("1960-01-01", periods=100, calendar="noleap")
    values = temperatures(100, 3, period=1).T + np.random.default_rng(2).normal(size=(3, 100))
    values[1, 20] = np.nan
    places = {"lat": ("location", [49.0, 68, 48]), "lon": ("location", [-123.0, -115, -78])}
    return xr.Dataset({"tasmax": (("location", "time"), values)}, {"time": days, **places})


def wrf():
    dims = ("Time", "south_north", "west_east")
    latitude, longitude = (np.broadcast_to(angles, (4, 3, 4)) for angles in _mesh())
    return xr.Dataset(
        {"T2": (dims, temperatures(4, 3, 4))},
        {
            "XTIME": ("Time", xr.date_range("2005-09-21", periods=4, freq="3h")),
            "XLAT": (dims, latitude, {"units": "degree_north"}),
            "XLONG": (dims, longitude, {"units": "degree_east"}),
        },
    )


def cordex():
    return rotated().assign(pole=((), 0, ROTATED_POLE))


def mpiom():
    latitude, longitude = _mesh()
    # The rows cross the meridian at which longitudes wrap.
    places = {"lat": (("y", "x"), latitude + 90), "lon": (("y", "x"), (longitude + 95) % 360)}
    return xr.Dataset({"tos": (("y", "x"), np.zeros((3, 4)))}, places)


def camse():
    latitude, longitude = (angles.ravel() for angles in _mesh())
    return xr.Dataset({"lat": ("ncol", latitude, NORTH), "lon": ("ncol", longitude, EAST)})

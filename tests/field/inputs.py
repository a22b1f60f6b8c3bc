"""Small labelled inputs."""

import numpy as np
import xarray as xr

from climate_oilmm.field import Field

ROTATED_POLE = {
    "grid_mapping_name": "rotated_latitude_longitude",
    "grid_north_pole_latitude": 39.25,
    "grid_north_pole_longitude": -162.0,
}


def noise(*shape):
    return np.random.default_rng(0).normal(size=shape)


def months(n, start="2000-01-01", calendar="standard"):
    return xr.date_range(start, periods=n, freq="MS", calendar=calendar)


def grid(time=None, lat=(30.0, 10.0, -10.0), lon=(170.0, 180.0, 190.0, 200.0)):
    time = months(6) if time is None else time
    return xr.DataArray(
        280 + noise(len(time), len(lat), len(lon)),
        {"time": time, "lat": np.array(lat), "lon": np.array(lon)},
        ("time", "lat", "lon"),
        name="tas",
        attrs={"units": "K", "standard_name": "air_temperature", "long_name": "air temperature"},
    )


def stations(time=None):
    time = months(6) if time is None else time
    return xr.Dataset(
        {
            "tas": (("time", "station"), noise(len(time), 4), {"units": "degrees Celsius"}),
            "lat": ("station", [-13.5, -12.0, -12.0, -3.7]),
            "lon": ("station", [-72.0, -77.1, -77.1, -73.2]),
            "elevation": ("station", [3399.0, 13.0, 13.0, np.nan]),
        },
        {"time": time, "station": ["Cusco", "Jesús María", "007", "Iquitos"]},
    )


def curvilinear(time=None):
    time = months(6) if time is None else time
    y, x = np.mgrid[:3, :4]
    return xr.Dataset(
        {"tas": (("time", "y", "x"), noise(len(time), 3, 4), {"units": "K"})},
        {
            "time": time,
            "phi": (("y", "x"), 40.0 + 10 * y + x, {"units": "degrees_north"}),
            "lam": (("y", "x"), 10.0 * x - y, {"units": "degrees_east"}),
        },
    )


def rotated(time=None):
    time = months(6) if time is None else time
    attrs = {"units": "K", "grid_mapping": "pole"}
    return xr.Dataset(
        {
            "tas": (("time", "rlat", "rlon"), noise(len(time), 3, 3), attrs),
            "pole": ((), b"", ROTATED_POLE),
        },
        {
            "time": time,
            "rlat": ("rlat", [-5.0, 0, 5], {"standard_name": "grid_latitude", "units": "degrees"}),
            "rlon": ("rlon", [-5.0, 0, 5], {"standard_name": "grid_longitude", "units": "degrees"}),
        },
    )


def end_stamped(make=grid, n=14, calendar="noleap"):
    """Monthly means from January 2000, each stamped with the first of the next month."""
    edges = months(n + 1, calendar=calendar).to_numpy()
    data = make(edges[1:])
    ds = data.to_dataset() if isinstance(data, xr.DataArray) else data
    ds["time_bnds"] = (("time", "nb"), np.stack([edges[:-1], edges[1:]], axis=1))
    ds["time"].attrs["bounds"] = "time_bnds"
    return ds


def axis_of(stamps, **attrs):
    time = xr.Variable("time", stamps, attrs)
    return Field.from_xarray(xr.DataArray(noise(time.size, 2), {"time": time}, ("time", "x"))).time

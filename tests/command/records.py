"""Small records with a known annual cycle and one persistent mode."""

import numpy as np
import xarray as xr
from matplotlib.image import imread

from tests.field.inputs import months

KELVIN = {"units": "K", "standard_name": "air_temperature", "long_name": "air temperature"}
NAMES = ["007", "=1+1", "Cusco", "Iquitos", "Jesús María", "Puno"]


def temperatures(n, *shape, period=12, seed=0):
    """280 K, plus a cycle of 10 K that peaks at the first step, plus weather of about 0.5 K."""
    rng, steps = np.random.default_rng(seed), np.arange(n)
    mode = np.convolve(rng.normal(size=n), 0.7 ** np.arange(12))[:n]
    weather = 0.4 * np.multiply.outer(mode, rng.uniform(0.5, 1.5, shape))
    cycle = 10 * np.cos(2 * np.pi * steps / period).reshape(-1, *(1 for _ in shape))
    return 280 + cycle + weather + 0.05 * rng.normal(size=(n, *shape))


def monthly_grid(time=None, lon=(170.0, 180.0, 190.0, 200.0), period=12):
    time = months(40) if time is None else time
    values = temperatures(len(time), 3, len(lon), period=period)
    coords = {"time": time, "lat": [20.0, 10.0, 0.0], "lon": list(lon)}
    return xr.Dataset({"tas": (("time", "lat", "lon"), values, KELVIN)}, coords)


def network():
    return xr.Dataset(
        {"tas": (("time", "station"), temperatures(40, len(NAMES)), KELVIN)},
        {
            "time": months(40),
            "station": NAMES,
            "lat": ("station", [-13.5, -12.0, -12.5, -11.0, -14.0, -11.5]),
            "lon": ("station", [-72.0, -74.1, -73.0, -73.2, -74.5, -71.5]),
        },
    )


def with_gaps(data, share=0.1):
    return data.assign(tas=data.tas.where(np.random.default_rng(1).random(data.tas.shape) > share))


def is_picture(path):
    """Whether a PNG has colour in it, beyond its axes and text."""
    pixels = imread(path)[..., :3]
    return (np.ptp(pixels, axis=-1) > 0.1).mean() > 0.002


def write_tables(data):
    """Write values.csv and sites.csv with pandas alone."""
    data.tas.reset_coords(drop=True).to_dataframe().dropna().to_csv("values.csv")
    data.drop_dims("time").to_dataframe().to_csv("sites.csv")

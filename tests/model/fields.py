"""Small synthetic temperatures whose structure is known: three red modes, a cycle and noise."""

import numpy as np
import xarray as xr
from scipy.signal import lfilter

ATTRS = {"units": "K", "long_name": "temperature", "standard_name": "air_temperature"}
PERSISTENCE = (0.85, 0.6, 0.3)
SPREAD = np.array([1.5, 1.0, 0.6])
NOISE = 0.3


def months(n, start="1991-01-01", **options):
    return xr.date_range(start, periods=n, freq="MS", **options)


def red_noise(rng, n, persistence):
    """A stationary first-order autoregression of unit variance."""
    shocks = rng.standard_normal(n)
    shocks[1:] *= np.sqrt(1 - persistence**2)
    return lfilter([1], [1, -persistence], shocks)


def patterns(lat, lon):
    """(3, *places): the true basis."""
    y, x = np.broadcast_arrays((np.asarray(lat) - 45) / 8, (np.asarray(lon) - 10) / 10)
    return np.stack([1 + 0.2 * x * y, 1.5 * np.sin(x), 1.5 * np.sin(y)])


def _values(n, lat, lon, seed, noise):
    rng = np.random.default_rng(seed)
    modes = np.column_stack([red_noise(rng, n, a) for a in PERSISTENCE]) * SPREAD
    basis = patterns(lat, lon)
    cycle = np.multiply.outer(-np.cos(2 * np.pi * np.arange(n) / 12), 6 + basis[1])
    anomalies = np.tensordot(modes, basis, 1)
    return 285 - 3 * basis[2] + cycle + anomalies + noise * rng.standard_normal(anomalies.shape)


def grid(n=144, shape=(5, 6), *, seed=0, noise=NOISE):
    lat, lon = np.linspace(37, 53, shape[0]), np.linspace(0, 20, shape[1])
    coords = {
        "time": months(n),
        "lat": ("lat", lat, {"units": "degrees_north"}),
        "lon": ("lon", lon, {"units": "degrees_east"}),
    }
    values = _values(n, lat[:, None], lon, seed, noise)
    return xr.DataArray(values, coords, ("time", "lat", "lon"), "t2m", dict(ATTRS))


def stations(n=144, count=24, *, seed=0, noise=NOISE):
    """A complete network that cools by 6.5 K a kilometre."""
    places = np.random.default_rng(100).uniform([37, 0, 0], [53, 20, 2000], (count, 3))
    lat, lon, elevation = places.T
    coords = {
        "time": months(n),
        "station": [f"s{i:02d}" for i in range(count)],
        "lat": ("station", lat, {"units": "degrees_north"}),
        "lon": ("station", lon, {"units": "degrees_east"}),
        "elevation": ("station", elevation, {"units": "m"}),
    }
    values = _values(n, lat, lon, seed, noise) - 0.0065 * elevation
    return xr.DataArray(values, coords, ("time", "station"), "t2m", dict(ATTRS))


def with_gaps(data, share=0.25, *, seed=1):
    return data.where(np.random.default_rng(seed).random(data.shape) > share)


def rms(difference):
    return float(np.sqrt((difference**2).mean()))

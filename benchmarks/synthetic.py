"""Seeded fields and station networks, for the benchmarks.

`weather` and `rain` are small Gaussian processes of the model's own kind. `temperature` has any
size. It is a mean that falls toward the poles, an annual cycle, a warming trend, smooth patterns
with a decaying spectrum and red noise in time, and a little white noise. Its values depend on the
seed and the shape alone, not on the chunking of the file.
"""

from pathlib import Path
from typing import Literal

import netCDF4
import numpy as np
import pandas as pd
import xarray as xr
from scipy import stats
from scipy.signal import lfilter

N_STEPS = 468
PERU_SIZE = (54, 52)
HALF_DEGREE = (360, 720)  # 259,200 cells
QUARTER_DEGREE = (720, 1440)  # 1,036,800 cells

N_PATTERNS = 40
WHITE_NOISE = 0.1  # K
MISSING_SHARE = 0.3
BAND_VALUES = 2_000_000
ATTRS = {"standard_name": "air_temperature", "long_name": "Synthetic temperature", "units": "K"}


def temperature(
    shape: tuple[int, int] = PERU_SIZE, *, n_steps: int = N_STEPS, gaps: bool = False, seed: int = 0
) -> xr.DataArray:
    """Make a (time, lat, lon) field in memory; `gaps` hides 30 % of it in moving patches."""
    coords = _coordinates(shape, n_steps)
    values = _rows(coords, range(shape[0]), gaps, seed)
    return xr.DataArray(values, coords.coords, ("time", "lat", "lon"), name="t2m", attrs=ATTRS)


def daily_stations(n_steps: int, n_stations: int = 100, seed: int = 0) -> xr.DataArray:
    """Make complete daily records: an annual cycle, smooth patterns and noise of 0.3 K."""
    rng = np.random.default_rng(seed)
    where = rng.uniform(0, 5, (2, n_stations))
    waves = rng.normal(size=(N_PATTERNS, 2)) * (0.3 + np.arange(N_PATTERNS)[:, None] / 20)
    patterns = 3 * np.cos(waves @ where + rng.uniform(0, 2 * np.pi, (N_PATTERNS, 1)))
    cycle = 10 - 8 * np.cos(2 * np.pi * np.arange(n_steps)[:, None] / 365.25)
    values = cycle + _red_noise(rng, n_steps) @ patterns + rng.normal(0, 0.3, (n_steps, n_stations))
    coords = {"lat": ("station", 40 + where[0]), "lon": ("station", where[1])}
    time = pd.date_range("1970", periods=n_steps)
    return xr.DataArray(values, {"time": time, **coords}, ("time", "station"), "t")


def weather(
    years: int, places: int | tuple[int, int], *, freq: str = "MS", seed: int = 0
) -> xr.DataArray:
    """Make temperatures at a number of stations, or on a grid of that shape.

    They are a smooth mean and annual cycle, four red modes, and a red residual that is correlated
    in space. The climate is stationary.
    """
    rng = np.random.default_rng(seed)
    field, distance = _empty_field(rng, years, places, freq)
    mean, amplitude = _draw_maps(rng, _matern(distance / 0.8), 2)
    season = np.cos(2 * np.pi * field.time.dt.dayofyear.to_numpy() / 365.25)[:, None]
    values = 10 + 2 * mean - (8 + amplitude) * season + _anomalies(rng, len(field), distance)
    field = field.copy(data=values.reshape(field.shape))
    return field.rename("tas").assign_attrs(standard_name="air_temperature", units="degC")


def rain(
    years: int, places: int | tuple[int, int], *, wet: float, freq: str = "MS", seed: int = 0
) -> xr.DataArray:
    """Make rain from correlated normal scores: gamma in the top share `wet`, and zero below."""
    rng = np.random.default_rng(seed)
    field, distance = _empty_field(rng, years, places, freq)
    scores = stats.zscore(_anomalies(rng, len(field), distance))
    exceedance = np.minimum(stats.norm.sf(scores) / wet, 1)
    shape, scale = (0.8, 8) if freq == "D" else (1.5, 30)
    values = stats.gamma.isf(exceedance, shape, scale=scale)
    field = field.copy(data=values.reshape(field.shape))
    return field.rename("precip").assign_attrs(units="mm")


def temperature_file(
    folder: Path | str,
    shape: tuple[int, int] = HALF_DEGREE,
    *,
    chunking: Literal["steps", "bands", "contiguous"] = "steps",
    n_steps: int = N_STEPS,
    gaps: bool = False,
    seed: int = 0,
) -> Path:
    """Stream the field of `temperature` to netCDF, unless `folder` already holds it.

    On disk a chunk is one step ("steps") or the whole record of a band of latitude ("bands");
    "contiguous" has no chunks. Nothing is compressed.
    """
    n_lat, n_lon = shape
    label = f"{n_steps}x{n_lat}x{n_lon}_{chunking}{'_gaps' if gaps else ''}_seed{seed}"
    path = Path(folder) / f"t2m_{label}.nc"
    if path.exists():
        return path

    band = int(np.clip(BAND_VALUES // (n_steps * n_lon), 1, n_lat))
    chunks = {"steps": (1, *shape), "bands": (n_steps, band, n_lon), "contiguous": None}[chunking]
    coords = _coordinates(shape, n_steps)
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_suffix(".partial")  # An interrupted run must not pass for a cached file.
    coords.to_netcdf(partial)
    with netCDF4.Dataset(partial, "a") as file:
        file.set_fill_off()
        variable = file.createVariable("t2m", "f4", ("time", "lat", "lon"), chunksizes=chunks)
        variable.setncatts(ATTRS)
        # With a cache, HDF5 reads and rewrites a whole chunk to change a few of its rows.
        variable.set_var_chunk_cache(size=1)
        for start in range(0, n_lat, 4 * band):
            stop = min(start + 4 * band, n_lat)
            variable[:, start:stop] = _rows(coords, range(start, stop), gaps, seed)
    return partial.replace(path)


def _empty_field(
    rng: np.random.Generator, years: int, places: int | tuple[int, int], freq: str
) -> tuple[xr.DataArray, np.ndarray]:
    """A field of zeros, and the distances between its places in widths of the domain."""
    time = pd.date_range("1901", str(1901 + years), freq=freq, inclusive="left")
    if isinstance(places, int):
        north, east = (xr.Variable("station", x) for x in rng.random((2, places)))
    else:
        north = xr.Variable("lat", np.linspace(0, 1, places[0]))
        east = xr.Variable("lon", np.linspace(0, 1, places[1]))
    # A square of the West Siberian Plain: land, and so flat that its terrain plays no part.
    coords = {"time": time, "lat": 58 + 4 * north, "lon": 70 + 8 * east}
    position = (north + 1j * east).to_numpy().ravel()
    sizes = {"time": len(time), **north.sizes, **east.sizes}
    field = xr.DataArray(np.zeros(tuple(sizes.values())), coords, tuple(sizes))
    return field, np.abs(position[:, None] - position)


def _matern(distance: np.ndarray) -> np.ndarray:
    return (1 + np.sqrt(3) * distance) * np.exp(-np.sqrt(3) * distance)


def _draw_maps(rng: np.random.Generator, covariance: np.ndarray, count: int) -> np.ndarray:
    return rng.multivariate_normal(np.zeros(len(covariance)), covariance, count, method="cholesky")


def _anomalies(rng: np.random.Generator, n_steps: int, distance: np.ndarray) -> np.ndarray:
    """Four modes and a residual, as (step, place)."""
    patterns = _draw_maps(rng, _matern(distance / 0.6), 4)
    modes = [
        spread * _autoregression(rng.standard_normal(n_steps), persistence)
        for spread, persistence in [(1.0, 0.7), (0.7, 0.6), (0.5, 0.4), (0.35, 0.3)]
    ]
    local = 0.12 * np.exp(-distance / 0.2) + 0.03 * np.eye(len(distance))
    residual = _autoregression(_draw_maps(rng, local, n_steps), 0.3)
    return np.transpose(modes) @ patterns + residual


def _autoregression(shocks: np.ndarray, persistence: float) -> np.ndarray:
    """A stationary first-order autoregression along the first axis, with the shocks' variance."""
    scaled = np.concatenate([shocks[:1], shocks[1:] * np.sqrt(1 - persistence**2)])
    return lfilter([1], [1, -persistence], scaled, axis=0)


def _coordinates(shape: tuple[int, int], n_steps: int) -> xr.Dataset:
    lat = (np.arange(shape[0]) + 0.5) * 180 / shape[0] - 90
    lon = (np.arange(shape[1]) + 0.5) * 360 / shape[1]
    return xr.Dataset(
        coords={
            "time": pd.date_range("1979-01", periods=n_steps, freq="MS"),
            "lat": ("lat", lat, {"standard_name": "latitude", "units": "degrees_north"}),
            "lon": ("lon", lon, {"standard_name": "longitude", "units": "degrees_east"}),
        }
    )


def _rows(coords: xr.Dataset, rows: range, gaps: bool, seed: int) -> np.ndarray:
    """The whole record of some rows of latitude."""
    rng = np.random.default_rng(seed)
    lat, lon = np.deg2rad(coords.lat.values), np.deg2rad(coords.lon.values)
    steps = np.arange(coords.sizes["time"])[:, None]
    amplitudes = _red_noise(rng, len(steps))

    # Later patterns are finer, as well as weaker and shorter-lived.
    largest_wavenumber = 2 + np.arange(N_PATTERNS)[:, None] // 4
    zonal = rng.integers(1, largest_wavenumber + 1)
    meridional = rng.uniform(1, 2 * largest_wavenumber)
    phases = rng.uniform(0, 2 * np.pi, (3, N_PATTERNS, 1))
    season = np.cos(2 * np.pi * steps / 12)

    values = np.empty((len(steps), len(rows), len(lon)), np.float32)
    for position, row in enumerate(rows):
        y = lat[row]
        patterns = 2 * np.cos(meridional * y + phases[0])
        patterns = patterns * np.cos(zonal * lon + phases[1] + 2 * np.sin(y + phases[2]))
        mean = 250 + 50 * np.cos(y) + 3 * np.cos(y) * np.sin(2 * lon)
        cycle = -np.sin(y) * (10 + 4 * np.cos(lon)) * season
        trend = 0.15 * (1 + np.sin(y) ** 2) * steps / 120
        noise = np.random.default_rng([seed, 1, row]).standard_normal(cycle.shape, np.float32)
        values[:, position] = mean + cycle + trend + amplitudes @ patterns + WHITE_NOISE * noise
    if gaps:
        values[_patches(rng, steps, lat[rows], lon)] = np.nan
    return values


def _red_noise(rng: np.random.Generator, n_steps: int) -> np.ndarray:
    """Amplitudes (step, pattern) of stationary first-order autoregressions."""
    persistence = np.linspace(0.92, 0.3, N_PATTERNS)
    spread = 0.8 * np.arange(1, N_PATTERNS + 1) ** -0.75
    shocks = rng.standard_normal((n_steps, N_PATTERNS))
    shocks[1:] *= np.sqrt(1 - persistence**2)
    series = [lfilter([1], [1, -a], shock) for a, shock in zip(persistence, shocks.T, strict=True)]
    return spread * np.transpose(series)


def _patches(
    rng: np.random.Generator, steps: np.ndarray, lat: np.ndarray, lon: np.ndarray
) -> np.ndarray:
    """Cloud-like patches that wander, so that each step has a mask of its own."""
    drift = rng.normal(0.7, 0.5, (2, len(steps), 1, 1)).cumsum(axis=1)
    cover = np.sin(7 * lat[:, None] + drift[0]) * np.sin(5 * lon + drift[1])
    angles = np.sin(np.linspace(0, 2 * np.pi, 500, endpoint=False))
    return cover > np.quantile(np.outer(angles, angles), 1 - MISSING_SHARE)

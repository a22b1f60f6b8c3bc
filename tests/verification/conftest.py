import numpy as np
import pytest
import xarray as xr

from climate_oilmm.verification import hindcast


@pytest.fixture(scope="session")
def make_grid():
    """Two persistent patterns and noise on a 3 x 4 grid, around a cycle of twelve steps."""

    def make(time, seed=0):
        rng = np.random.default_rng(seed)
        n = len(time)
        states = rng.standard_normal((n, 2))
        for t in range(1, n):
            states[t] += 0.85 * states[t - 1]
        values = states @ rng.standard_normal((2, 12)) + 0.3 * rng.standard_normal((n, 12))
        values += 285 + 5 * np.cos(2 * np.pi * np.arange(n) / 12)[:, None]
        coords = {"time": time, "lat": [0.0, 30.0, 60.0], "lon": [0.0, 10.0, 20.0, 30.0]}
        return xr.DataArray(values.reshape(n, 3, 4), coords, name="tas", attrs={"units": "K"})

    return make


@pytest.fixture(scope="session")
def grid(make_grid):
    """Monthly from 1990 to 2001, stamped mid-month, with one cell of land."""
    data = make_grid(xr.date_range("1990", periods=144, freq="MS") + np.timedelta64(14, "D"))
    data[:, 0, 0] = np.nan
    return data


@pytest.fixture(scope="session")
def past(grid):
    return hindcast(grid, start="1999", steps=3, every=2, n_modes=2, learn_basis=False)

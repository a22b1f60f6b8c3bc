"""Forecasts from a few years of record, on fields of known persistence."""

import numpy as np
import pytest
import xarray as xr

import climate_oilmm as co


def red_field(correlation, n, seed):
    rng = np.random.default_rng(seed)
    values = 0.4 * rng.standard_normal((n, 6)) @ rng.standard_normal((6, 48))
    values += 0.6 * rng.standard_normal((n, 48))
    for t in range(1, n):
        values[t] = correlation * values[t - 1] + np.sqrt(1 - correlation**2) * values[t]
    coords = {
        "time": xr.date_range("2000", periods=n, freq="MS"),
        "lat": np.arange(6.0),
        "lon": np.arange(8.0),
    }
    return xr.DataArray(values.reshape(n, 6, 8), coords, name="t")


@pytest.mark.slow
@pytest.mark.parametrize("correlation", [0.0, 0.8])
def test_two_years_give_intervals_that_cover(correlation):
    inside = []
    for seed in range(6):
        data = red_field(correlation, 36, seed)
        forecast = co.fit(data[:24], n_modes=2).forecast(12)
        inside.append(abs(data[24:] - forecast.mean) < 1.645 * forecast.std)
    assert 0.85 < np.mean(inside) < 0.96


def test_under_two_years_take_in_a_season_that_they_cannot_forecast():
    data = red_field(0.8, 20, 0)
    model = co.fit(data[:14], n_modes=2).update(data[14:])
    with pytest.warns(co.DataWarning, match="are NaN"):
        forecast = model.forecast(6)
    assert forecast.mean[0].notnull().all()
    assert forecast.mean[1:].isnull().all()
    assert co.fit(data, n_modes=2, climatology=False).forecast(6).mean.notnull().all()

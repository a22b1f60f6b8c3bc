"""With `climatology=False` the factors carry the cycles, and forecasts are as good as usual."""

import numpy as np
import pytest
import xarray as xr

import climate_oilmm as co
from benchmarks.synthetic import weather

YEARS = 20


@pytest.fixture(scope="module")
def data():
    """The annual cycle has three patterns, so two modes must leave some to the further factors."""
    field = weather(YEARS + 4, 24)
    angle = 2 * np.pi * field.time.dt.month / 12
    maps = xr.DataArray(np.random.default_rng(1).normal(size=(2, 24)), dims=("wave", "station"))
    cycles = 5 * maps[0] * np.sin(angle) + 3 * maps[1] * np.cos(2 * angle)
    return field.copy(data=field + cycles)


@pytest.fixture(scope="module")
def raw(data):
    return co.fit(data[: 12 * YEARS], n_modes=2, climatology=False)


@pytest.fixture(scope="module")
def usual(data):
    return co.fit(data[: 12 * YEARS], n_modes=2)


def rms(values):
    return float(np.sqrt((values**2).mean()))


def test_a_raw_forecast_has_the_error_and_the_spread_of_the_usual_one(data, raw, usual):
    ours, theirs = raw.forecast(48), usual.forecast(48)
    assert rms(ours.mean - data) < 1.05 * rms(theirs.mean - data)
    assert rms(ours.std) == pytest.approx(rms(theirs.std), rel=0.1)


def test_the_modes_show_the_cycle_and_the_climatology_has_none(raw):
    by_month = raw.latents.groupby("time.month").mean()
    assert (by_month.std("month") > 0.9).all()
    assert float(raw.forecast(12).climatology.std("time").max()) < 1e-9


def test_the_cycle_stays_out_of_the_trend(raw, usual):
    assert rms(raw.trend - usual.trend) < 0.3 * rms(usual.trend_std)
    assert rms(raw.trend_std) == pytest.approx(rms(usual.trend_std), rel=0.2)


def test_an_updated_raw_model_is_saved_whole(data, raw, tmp_path):
    model = raw.update(data[12 * YEARS : 12 * YEARS + 7])
    model.save(tmp_path / "raw.nc")
    forecast = co.load(tmp_path / "raw.nc").forecast(12)
    xr.testing.assert_allclose(forecast.mean, model.forecast(12).mean, atol=1e-3)
    assert rms((forecast.mean - data) / forecast.std) < 1.4


def test_anomalies_lose_nothing_to_the_periodic_term():
    field = weather(YEARS, 24)
    anomalies = field.groupby("time.month") - weather(100, 24).groupby("time.month").mean()
    plain = co.GPAR(lags=1, memory=(3, 12, 24), period=12, pooled=True)
    ours, theirs = (
        co.fit(anomalies, n_modes=2, climatology=False, latent=latent).forecast(12)
        for latent in (None, plain)
    )
    assert rms(ours.mean - theirs.mean) < 0.15 * rms(theirs.std)
    assert rms(ours.std) == pytest.approx(rms(theirs.std), rel=0.03)

import numpy as np
import pytest
import xarray as xr
from numpy.testing import assert_allclose

import climate_oilmm as co
from tests.model import fields
from tests.model.fields import rms

BASE = ("1991", "2020")


@pytest.fixture(scope="module")
def warming():
    """Forty years that warm by 1 K a decade, and whose spread differs by place and season."""
    data = fields.grid(480, (4, 4), seed=2)
    month = data["time"].dt.month
    usual = data.groupby(month).mean().sel(month=month, drop=True)
    spread = (1 + 0.4 * np.cos(2 * np.pi * (month - 1) / 12)) * (0.5 + data.lon / 20)
    trend = xr.DataArray(np.arange(480) / 120, dims="time")
    return (usual + (data - usual) * spread + trend).transpose(*data.dims).rename("t2m")


@pytest.fixture(scope="module")
def model(warming):
    return co.fit(warming, n_modes=3, base_period=BASE)


def test_anomalies_refer_to_the_base_period(warming, model):
    expected = warming.sel(time=slice(*BASE)).groupby("time.month").mean()
    normal = model.forecast(12).climatology
    assert_allclose(normal.mean("time"), expected.mean("month"), atol=1e-6)
    assert rms(normal.values - expected.values) < 0.15
    assert model.summary().attrs["base period"] == "1991-01 to 2020-12"


def test_the_base_period_does_not_change_the_forecast(warming, model):
    whole = co.fit(warming, n_modes=3).forecast(2)
    xr.testing.assert_allclose(whole.mean, model.forecast(2).mean)
    warmer = whole.climatology - model.forecast(2).climatology
    assert_allclose(model.forecast(2).anomaly().mean - whole.anomaly().mean, warmer, atol=1e-8)


def test_a_base_period_beyond_the_data_is_warned_of(grid):
    with pytest.warns(co.DataWarning, match="only 1991-01 to 1995-12 is used"):
        grid.oilmm.fit(n_modes=1, base_period=("1961", "1995"))


@pytest.mark.slow
@pytest.mark.parametrize(
    "mapped",
    [lambda p: p, lambda p: p.rolling_mean(3), lambda p: p.spatial_mean().rolling_mean(3)],
    ids=["months", "seasons", "regional seasons"],
)
def test_the_base_period_falls_into_thirds_in_each_season(warming, model, mapped):
    shares = mapped(model.fill(warming.sel(time=slice(*BASE)))).terciles()
    assert list(shares["category"]) == ["below", "normal", "above"]
    assert_allclose(shares.sum("category"), 1)
    assert_allclose(shares.mean(shares.dims[1:]), 1 / 3, atol=0.05)
    normal = shares.sel(category="normal").groupby("time.season").mean(...)
    assert_allclose(normal, 1 / 3, atol=0.12)


def test_a_warming_climate_is_forecast_above_normal(model):
    shares = model.forecast(24).rolling_mean(3).terciles().isel(time=-1)
    assert shares.sel(category="above").mean() > 0.6
    assert shares.sel(category="below").mean() < 0.15


@pytest.mark.slow
@pytest.mark.parametrize("lazy", [False, True])
def test_reference_edges_are_the_datas_own_by_place_and_season(warming, model, lazy):
    outlook = model.forecast(4).rolling_mean(3)
    shares = outlook.terciles(reference=warming.chunk(time=100) if lazy else warming)
    assert (shares.chunks is not None) == lazy
    seasons = warming.rolling(time=3).mean().sel(time=slice(*BASE))
    edges = seasons.groupby("time.month").quantile([1 / 3, 2 / 3])
    edges = edges.sel(month=shares["time"].dt.month, drop=True)
    low, high = (edges.isel(quantile=i, drop=True) for i in (0, 1))
    assert_allclose(shares.sel(category="below"), 1 - outlook.exceedance(low), atol=1e-6)
    assert_allclose(shares.sel(category="above"), outlook.exceedance(high), atol=1e-6)
    samples = outlook.sample(1000)
    assert abs((samples > high).mean("member") - shares.sel(category="above")).max() < 0.06


def test_model_edges_are_close_to_empirical_ones_after_any_map(warming, model):
    forecast = model.forecast(12).rolling_mean(3)
    for mapped in (forecast, forecast.spatial_mean(), forecast.regrid(4.0)):
        difference = mapped.terciles() - mapped.terciles(reference=warming)
        assert rms(difference) < 0.08


@pytest.mark.slow
@pytest.mark.parametrize("lazy", [False, True])
def test_gaps_that_leave_a_reference_too_few_cases_are_reported(warming, model, lazy):
    gappy = warming.copy()
    gappy[{"time": slice(-48), "lat": 0, "lon": 0}] = np.nan
    gappy = gappy.chunk(time=100) if lazy else gappy
    forecast = model.forecast(2)
    with pytest.warns(co.DataWarning, match=r"6\.2% of the terciles.*model\.fill"):
        shares = forecast.terciles(reference=gappy)
    assert shares.isel(lat=0, lon=0).isnull().all()
    assert shares.isnull().sum() == 6
    with pytest.raises(co.InputError, match="at every place and time"):
        forecast.spatial_mean().terciles(reference=gappy)
    assert forecast.spatial_mean().terciles(reference=model.fill(gappy).mean).notnull().all()


@pytest.mark.slow
def test_the_edges_follow_a_skewed_base_period():
    data = fields.grid(240, (3, 4))
    data += 3 * np.random.default_rng(0).exponential(size=(240, 1, 1))
    quick = {"latent": co.GPAR(markov=0, nonlinear=False), "learn_basis": False, "trend": False}
    shares = data.oilmm.fill(n_modes=2, **quick).terciles()
    assert_allclose(shares.mean(shares.dims[1:]), 1 / 3, atol=0.025)

"""The parts of a forecast, on simulated fields whose causes are known."""

import pickle

import dask
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from scipy.signal import lfilter

import climate_oilmm as co

N = 360
TIME = pd.date_range("1980", periods=N + 3, freq="MS")
OWN = ["trend", "modes", "local persistence"]


def red(seed, memory, *shape):
    shocks = np.random.default_rng(seed).standard_normal((N + 3, *shape))
    return lfilter([np.sqrt(1 - memory**2)], [1, -memory], shocks, axis=0)


def field(series, seed, name="t", noise=0.2):
    """The same series at twelve places, with white noise."""
    values = series.reshape(N + 3, -1) + noise * red(seed, 0, 12)
    coords = {"time": TIME, "lat": [0.0, 2, 4], "lon": [10.0, 12, 14, 16]}
    data = xr.DataArray(values.reshape(-1, 3, 4), coords, name=name, attrs={"units": "K"})
    data.lat.attrs["units"] = "degrees_north"
    data.lon.attrs["units"] = "degrees_east"
    return data


def anomalies(series):
    """From the record's monthly means and trend, by least squares."""
    steps = np.arange(N + 3)
    design = np.column_stack([np.eye(12)[steps % 12], steps])
    return series - design @ np.linalg.lstsq(design[:N], series[:N])[0]


def regional(prediction):
    return prediction.spatial_mean().explain()


def assert_adds_up(prediction):
    total = prediction.explain().sum("part", skipna=False)
    np.testing.assert_allclose(total, prediction.anomaly().mean, atol=1e-4)


@pytest.fixture(scope="module")
def driver():
    return ending_at(red(1, 0.8), 2.0)


def ending_at(series, value):
    series[N - 1] = value
    return series


@pytest.fixture(scope="module")
def warming():
    return field(ending_at(red(2, 0.8), 2.0) + 0.02 * np.arange(N + 3), 3)[:N]


@pytest.fixture(scope="module")
def outlook(warming):
    return co.fit(warming, n_modes=1, base_period=("1980", "1989")).forecast(3)


def test_trend_counts_from_the_base_period_and_the_mode_decays(outlook):
    parts = regional(outlook)
    assert parts.part.values.tolist() == OWN
    np.testing.assert_allclose(parts.sel(part="trend"), 0.02 * 300, atol=0.7)
    np.testing.assert_allclose(parts.sel(part="modes"), 2 * 0.8 ** np.arange(1, 4), atol=0.45)
    assert abs(parts.sel(part="local persistence")).max() < 0.05


def test_one_places_own_anomaly_is_local_persistence():
    own = 0.4 * red(4, 0.9, 12)
    own[N - 4 : N, 5] = 1.2
    data = field(3 * red(5, 0)[:, None] + own, 6, noise=0.02)[:N]
    local = co.fit(data, n_modes=1).forecast(1).explain().sel(part="local persistence")
    expected = 0.9 * (own[N - 1] - own[N - 1].mean())
    np.testing.assert_allclose(local.values.ravel(), expected, atol=0.3)


def test_parts_go_through_the_maps(outlook):
    assert_adds_up(outlook.regrid(1.0, terrain=False).rolling_mean(2).spatial_mean())
    row = outlook.sel(lat=[2.0]).resample(3).explain()
    np.testing.assert_allclose(row[:, 0], outlook.explain().sel(lat=[2.0]).mean("time"), atol=1e-5)
    season = outlook.rolling_mean(3).explain().isel(time=0)
    np.testing.assert_allclose(season, outlook.explain().mean("time"), atol=1e-5)
    xr.testing.assert_allclose(pickle.loads(pickle.dumps(outlook)).explain(), outlook.explain())


def test_a_scenario_is_a_part_of_its_own(outlook):
    given = outlook.given(outlook.spatial_mean(), outlook.spatial_mean().mean + 1)
    parts = regional(given)
    np.testing.assert_allclose(parts.sel(part="scenario"), 1, atol=1e-3)
    np.testing.assert_allclose(parts.sel(part=OWN), regional(outlook), atol=1e-6)


def test_another_field_gets_what_it_drives(driver):
    land = field(0.7 * np.roll(driver, 1) + 0.5 * red(7, 0), 8)
    both = co.fit({"land": land[:N], "sea": field(driver, 9)[:N]}, n_modes=2, trend=False)
    outlook = both.forecast(2)
    parts = regional(outlook["land"])
    np.testing.assert_allclose(parts.sel(part="sea"), [1.4, 1.4 * 0.8], atol=0.35)
    assert abs(parts.sel(part=OWN)).max() < 0.25
    sea = regional(outlook)["sea"].to_dataset()["sea"]
    assert abs(sea.sel(part="land")).max() < 0.25
    assert sea.sel(part="modes").min() > 0.9
    assert_adds_up(outlook["land"])


def test_each_predictor_gets_what_it_drives(driver):
    driven = 0.7 * np.roll(driver, 1) + 0.5 * red(7, 0)
    data = field(driven, 8)[:N]
    before = anomalies(driver)[:N]
    slope = np.polyfit(before[:-1], anomalies(driven)[1:N], 1)[0]
    series = xr.Dataset({"nino": ("time", driver), "trend": ("time", red(10, 0.5))}, {"time": TIME})
    model = co.fit(data, n_modes=1, predictors=series.isel(time=slice(N)), predictor_lag=1)
    outlook = model.forecast(1, rng=np.random.default_rng(3))
    parts = regional(outlook).isel(time=0)
    assert parts.sel(part="nino").item() == pytest.approx(slope * before[-1], abs=0.1)
    assert abs(parts.sel(part=["modes", "trend (predictor)"])).max() < 0.2
    xr.testing.assert_identical(outlook.explain(), outlook.explain())


def test_each_guidance_gets_what_it_foresees():
    first, second = red(11, 0), red(12, 0)
    first[N], second[N] = 2.0, -1.0
    data = field(first + second + 0.5 * red(13, 0), 14)[:N]
    guidance = {"a": field(first, 15, noise=0.05), "b": field(second, 16, noise=0.05)}
    model = co.fit(data, n_modes=1, guidance={name: g[:N] for name, g in guidance.items()})
    outlook = model.forecast(1, guidance=guidance)
    parts = regional(outlook).isel(time=0)
    expected = [anomalies(first)[N], anomalies(second)[N], 0]
    np.testing.assert_allclose(parts.sel(part=["a", "b", "modes"]), expected, atol=0.2)
    assert_adds_up(outlook)


def test_a_raw_fit_shows_its_cycle():
    cycle = 8 * np.cos(2 * np.pi * np.arange(N + 3) / 12)
    data = field(cycle + 0.5 * red(17, 0), 18)[N - 120 : N]
    parts = regional(co.fit(data, n_modes=1, climatology=False).forecast(3))
    np.testing.assert_allclose(parts.sel(part="cycle"), cycle[N:], atol=0.4)
    assert abs(parts.sel(part="modes")).max() < 0.5


def test_rain_adds_up_in_its_own_units_and_stays_lazy(driver):
    rain = np.exp(0.6 * field(driver, 19, "rain"))[:N].assign_attrs(units="mm")
    outlook = co.fit(rain.chunk(), n_modes=1, distribution="gamma", trend=False).forecast(2)
    parts = outlook.explain()
    assert dask.is_dask_collection(parts)
    assert abs(parts.sel(part="trend")).max() < 1e-6
    assert parts.sel(part="modes").min() > 0.4
    assert_adds_up(outlook.anomaly(percent=True).spatial_mean())


def test_what_has_no_parts_is_refused(grid_model, grid):
    for prediction in grid_model.fill(grid[-3:]), grid_model.predict(grid.time[-2:]):
        with pytest.raises(co.InputError, match="is for forecasts"):
            prediction.explain()
    with pytest.raises(co.InputError, match="before reduce"):
        grid_model.forecast(2).reduce(np.max).explain()


def test_figures_show_the_parts_and_their_total(outlook):
    maps = [ax for ax in outlook.plot.explain().axes if ax.get_title("left")]
    assert [ax.get_title("left") for ax in maps] == [*OWN, "total"]
    assert len({ax.collections[0].norm.vmax for ax in maps}) == 1
    (bars,) = outlook.plot.explain(latitude=2, longitude=14, words={"trend": "tendencia"}).axes
    parts = outlook.explain().sel(lat=2, lon=14).isel(time=0).values
    np.testing.assert_allclose([bar.get_width() for bar in bars.patches], [*parts, parts.sum()])
    assert bars.get_yticklabels()[0].get_text() == "tendencia"
    plt.close("all")

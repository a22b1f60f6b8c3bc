import numpy as np
import pytest
import xarray as xr
from scipy.stats import norm
from scoringrules import crps_normal

import climate_oilmm as co


@pytest.fixture(scope="module")
def data():
    rng = np.random.default_rng(0)
    time = xr.date_range("1990-01", periods=123, freq="MS")
    cycle = 8 * np.cos(2 * np.pi * time.month.values / 12)[:, None]
    values = 15 + cycle + rng.normal(size=(123, 1)) + 0.5 * rng.normal(size=(123, 12))
    coords = {"time": time, "station": list("abcdefghijkl")}
    coords["lat"] = ("station", rng.uniform(38, 40, 12))
    coords["lon"] = ("station", rng.uniform(-102, -100, 12))
    return xr.DataArray(values, coords, ("time", "station"), "t", {"units": "degC"})


@pytest.fixture(scope="module")
def outlook(data):
    return data[:120].oilmm.fit(n_modes=1).forecast(3)


@pytest.fixture(scope="module")
def rain(data):
    return np.exp((data - data.mean()) / 6).rename("rain").assign_attrs(units="mm")


@pytest.fixture(scope="module")
def wet(rain):
    return rain[:120].oilmm.fit(n_modes=1, distribution="gamma").forecast(3).rolling_mean(3)


def test_the_edges_give_the_probabilities(outlook, wet):
    for view in outlook, outlook.anomaly().spatial_mean(), wet, wet.anomaly(percent=True):
        above = view.exceedance(view.tercile_edges().sel(edge="upper", drop=True))
        np.testing.assert_allclose(above, view.terciles().sel(category="above"), atol=2e-3)


def test_scores_match_their_definitions(outlook, data):
    season = outlook.rolling_mean(3)
    found = season.verify(data)
    observed = data[120:].mean("time").values[None]
    mean, std = season.mean.values, season.std.values
    np.testing.assert_allclose(found.observed, observed)
    np.testing.assert_allclose(found.error, mean - observed)
    np.testing.assert_allclose(found.pit, norm.cdf(observed, mean, std), atol=0.03)
    np.testing.assert_allclose(found.crps, crps_normal(observed, mean, std), rtol=0.05)
    category = (observed > season.tercile_edges().values).sum(axis=0)
    np.testing.assert_array_equal(found.observed_category, category)
    below, _, above = season.terciles().values
    rps = (below - (category == 0)) ** 2 + (above - (category == 2)) ** 2
    np.testing.assert_allclose(found.rps, rps)


@pytest.mark.slow
def test_the_forecasts_own_mean_has_no_error_after_any_maps(outlook, wet):
    grid = outlook.regrid(0.5)
    views = grid, grid.rolling_mean(2), grid.rolling_mean(3).anomaly(), grid.spatial_mean()
    for view in (*views, outlook.anomaly(), outlook.rolling_mean(2)):
        for observed in outlook.mean, outlook.anomaly().mean, view.mean, view.to_dataset():
            assert abs(view.verify(observed).error).max() < 1e-4
    percent = wet.anomaly(percent=True)
    for observed in wet.mean, percent.mean:
        assert abs(percent.verify(observed).error).max() < 1e-4


def test_only_independent_observations_meet_the_error_of_regridding(outlook, data):
    sites = data[0, :3].drop_vars("time").assign_coords(station=list("xyz"))
    moved = outlook.regrid(sites.assign_coords(lat=sites.lat + 0.3))
    of_the_mean = crps_normal(0.0, 0.0, moved.std.values)
    np.testing.assert_allclose(moved.verify(moved.mean).crps, of_the_mean, rtol=0.05)
    assert (moved.verify(outlook.mean).crps < moved.verify(moved.mean).crps).all()


@pytest.mark.slow
def test_observations_are_reduced_and_put_in_percent(outlook, data, wet, rain):
    highest = outlook.reduce(np.max).verify(data).observed
    np.testing.assert_allclose(highest[0], data[120:].max("time"))
    pooled = outlook.reduce(np.max).spatial_mean(data.station == "b").verify(data).observed
    np.testing.assert_allclose(pooled, data[120:, 1].max())
    one = outlook.resample(3).sel(station="c").verify(data).observed
    np.testing.assert_allclose(one, data[120:, 2].mean())
    percent = 100 * (rain[120:].mean("time").values / wet.climatology - 1)
    np.testing.assert_allclose(wet.anomaly(percent=True).verify(rain).observed, percent)


def test_units_are_converted_and_a_gap_stays_one(outlook, data):
    kelvin = (data + 273.15).assign_attrs(units="K")
    kelvin[121, 0] = np.nan
    found = outlook.rolling_mean(3).verify(kelvin[:, ::-1])
    assert found.drop_vars("time_bnds").isel(station=0).to_dataarray().isnull().all()
    np.testing.assert_allclose(found.observed[0, 1:], data[120:, 1:].mean("time"))
    with pytest.raises(co.InputError, match="Check their units"):
        outlook.verify(kelvin.drop_attrs())


def test_what_is_absent_is_named(outlook, data):
    season = outlook.rolling_mean(3)
    with pytest.raises(co.InputError, match="no value for 2000-03;"):
        season.verify(data[:-1])
    with pytest.raises(co.InputError, match="no value for 2000-01, 2000-02;"):
        season.verify(data[-1])
    with pytest.raises(co.InputError, match="Too many of the places"):
        season.spatial_mean().verify(data[:, :2])
    with pytest.raises(co.InputError, match="no variable 't'"):
        season.verify(data.to_dataset(name="u"))

"""Regridding a prediction. tests/regridding has the maps themselves."""

import numpy as np
import pytest
import xarray as xr
from numpy.testing import assert_allclose, assert_array_equal

import climate_oilmm as co
from tests.model import fields
from tests.model.fields import rms


def target(lat, lon):
    return xr.Dataset(coords={"lat": np.asarray(lat, float), "lon": np.asarray(lon, float)})


def test_a_global_forecast_has_no_seam_and_reaches_the_poles():
    data = fields.grid(48, (6, 8))
    data = data.assign_coords(lat=np.linspace(-75, 75, 6), lon=np.arange(0.0, 360, 45))
    forecast = data.oilmm.fit(n_modes=2).forecast(1)
    moved = forecast.regrid(target([90, 45, 15, -90], [-22.5, 0, 180]), method="bilinear")
    assert_array_equal(moved.mean.lat, [90, 45, 15, -90])
    assert moved.std.notnull().all()
    across = forecast.mean.sel(lat=[45, 15], lon=[315, 0]).mean("lon")
    assert_allclose(moved.mean.sel(lat=[45, 15], lon=-22.5), across)


@pytest.mark.parametrize("method", ["bilinear", "conservative", "kriging"])
def test_a_constant_stays_constant_land_does_not_spread_and_outside_is_nan(method):
    data = fields.grid(48, (5, 6))
    data[:, :2, :2] = np.nan
    level = xr.full_like(data[-1:], 280).where(data[-1:].notnull())
    model = (data - data.mean("time") + 280).oilmm.fit(n_modes=2, climatology=False)
    moved = model.fill(level).regrid(
        target(np.arange(37, 90, 2), np.arange(0, 21, 2)), method=method
    )
    assert_allclose(moved.mean.sel(lat=slice(45, 53)), 280)
    assert_allclose(moved.mean.sel(lat=slice(37, 53), lon=slice(8, 20)), 280)
    assert moved.mean.sel(lat=slice(80, 90)).isnull().all()
    assert_array_equal(moved.std.isnull(), moved.mean.isnull())
    assert_array_equal(moved.terciles().isnull().any("category"), moved.mean.isnull())


def test_a_coarser_grid_keeps_the_area_mean():
    data = fields.grid(48, (4, 6))
    forecast = data.oilmm.fit(n_modes=2).forecast(2)
    coarse = forecast.regrid(data.coarsen(lat=2, lon=2).mean()).spatial_mean()
    assert_allclose(coarse.mean, forecast.spatial_mean().mean)
    assert_allclose(coarse.std, forecast.spatial_mean().std, rtol=0.01)


@pytest.fixture(scope="module")
def new_places():
    """A fill of two thirds of a network, and the other third."""
    data = fields.stations(96, 90)
    return fields.with_gaps(data[:, :60]).oilmm.fill(n_modes=3), data[:, 60:]


def test_new_stations_use_their_height_and_get_an_honest_spread(new_places):
    filled, truth = new_places
    moved, blind = filled.regrid(truth), filled.regrid(truth.drop_vars("elevation"))
    assert rms(moved.mean - truth) < 0.4 * rms(blind.mean - truth)
    assert rms(blind.std) > 2 * rms(moved.std)
    for prediction in (moved, blind):
        assert 0.8 < (abs(prediction.mean - truth) < 1.645 * prediction.std).mean() < 0.99


def test_a_higher_place_is_colder_by_the_lapse_rate(new_places):
    filled, truth = new_places
    raised = truth.assign_coords(elevation=truth["elevation"] + 500)
    cooling = filled.regrid(truth).mean.values - filled.regrid(raised).mean.values
    assert cooling.mean() == pytest.approx(3.25, abs=0.5)


def test_regridded_anomalies_are_added_to_a_given_climatology(grid_model):
    fine = fields.grid(24, (9, 11)).groupby("time.month").mean()
    forecast = grid_model.forecast(4)
    moved = forecast.regrid(fine, climatology=fine)
    anomaly = forecast.anomaly().regrid(fine)
    assert_allclose(moved.mean, anomaly.mean.values + fine[:4].values, atol=1e-4)
    assert_allclose(moved.climatology, fine[:4], atol=1e-4)
    assert_allclose(moved.std, anomaly.std)
    xr.testing.assert_allclose(moved.anomaly().mean, anomaly.mean)
    xr.testing.assert_allclose(moved.terciles(), anomaly.terciles())
    seasons = moved.mean.rolling(time=3).mean()[2:]
    assert_allclose(moved.rolling_mean(3).mean, seasons)
    assert_allclose(forecast.rolling_mean(3).regrid(fine, climatology=fine).mean, seasons)
    assert_allclose(
        moved.regrid(fine[:, ::2, ::2], method="bilinear").mean, moved.mean[:, ::2, ::2]
    )
    with pytest.raises(co.InputError, match="before anomaly"):
        forecast.anomaly().regrid(fine, climatology=fine)


@pytest.fixture(scope="module")
def coast():
    """A forecast for stations in Peru, of which the first two are on the shore."""
    lat = [-12.0, -13.8, -12.0, -11.8, -13.1, -9.9, -12.6, -13.5]
    lon = [-77.1, -76.2, -75.3, -75.5, -74.2, -76.2, -69.2, -72.0]
    metres = np.array([12, 7, 3350, 3388, 2749, 1912, 266, 3300])
    data = fields.stations(48, 8)
    data = data + 0.0065 * (data.elevation - metres)
    placed = {"lat": lat, "lon": lon, "elevation": metres}
    data = data.assign_coords({k: data[k].copy(data=v) for k, v in placed.items()})
    return data.rename("t2m").oilmm.fit(n_modes=2).forecast(1)


def test_a_result_says_which_terrain_it_stands_on(coast):
    on_terrain, without = coast.regrid(0.5), coast.regrid(0.5, terrain=False)
    assert on_terrain.to_dataset().attrs["history"].endswith("(terrain: ETOPO5)")
    assert "(terrain: none)" in repr(without)
    assert "elevation" not in without.mean.coords
    assert xr.corr(on_terrain.mean[0], on_terrain.mean.elevation) < -0.95


def test_a_sample_that_cannot_be_held_is_refused(coast, monkeypatch):
    fine = coast.regrid(0.25)
    monkeypatch.setattr("climate_oilmm.core.memory._limits", lambda: [(1e8, "the test leaves")])
    with pytest.raises(co.InputError, match="20,000 members needs about"):
        fine.sample(20_000)


def test_land_stations_leave_the_sea_of_a_grid_empty(coast):
    whole, land = coast.regrid(0.5, mask_sea=False), coast.regrid(0.5)
    offshore, inland = {"lat": -13.5, "lon": -77.5}, {"lat": -12, "lon": -75}
    assert whole.mean.sel(offshore).notnull()
    assert land.mean.sel(offshore).isnull()
    assert land.std.sel(inland) == whole.std.sel(inland)
    assert land.spatial_mean().mean.item() == pytest.approx(whole.spatial_mean("land").mean.item())
    assert coast.regrid(target([-13.5], [-77.5])).mean.notnull().all()
    with pytest.raises(co.InputError, match="all are at sea"):
        coast.regrid(target([-13.5], [-77.5]), mask_sea=True)


@pytest.mark.parametrize(("degrees", "message"), [(0.001, "past the limit"), (90, "too coarse")])
def test_an_extreme_resolution_is_refused(coast, degrees, message):
    with pytest.raises(co.InputError, match=message):
        coast.regrid(degrees)


@pytest.mark.slow
def test_samples_share_the_errors_that_a_regional_spread_counts(new_places):
    filled, _ = new_places
    region = filled.rolling_mean(96).regrid(target(np.arange(44, 46, 0.2), np.arange(8, 11, 0.3)))
    spread = region.spatial_mean().std.item()
    assert spread > 0.25 * region.std.mean()  # independent errors would leave a tenth
    assert region.sample(300).mean(["lat", "lon"]).std() == pytest.approx(spread, rel=0.15)


@pytest.mark.parametrize("method", ["bilinear", "conservative", "kriging"])
def test_columns_that_were_cut_out_are_not_bridged(method):
    whole = fields.grid(48, (4, 16))
    forecast = whole.isel(lon=[0, 1, 2, 13, 14, 15]).oilmm.fit(n_modes=2).forecast(1)
    moved = forecast.regrid(target(whole.lat, whole.lon + 0.1), method=method)
    for result in moved.mean, moved.std:
        assert np.flatnonzero(result.notnull().all(["time", "lat"])).tolist() == [
            0,
            1,
            2,
            13,
            14,
            15,
        ]


def test_a_targets_height_may_be_a_geopotential_and_a_code_is_no_height(network):
    forecast, sites = network[:48, 4:].oilmm.fit(n_modes=2).forecast(1), network[0, :4]

    def at(heights, **attrs):
        return forecast.regrid(sites.assign_coords(elevation=heights.assign_attrs(attrs))).mean

    assert_allclose(at(sites.elevation * 9.80665, units="m**2 s**-2"), at(sites.elevation))
    assert_allclose(at(0 * sites.elevation - 999), at(np.nan * sites.elevation))

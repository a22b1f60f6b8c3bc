import numpy as np
import pytest
import xarray as xr

import climate_oilmm as co
from tests.model import fields

TRAIN, ERROR = 120, 0.4
GRID = fields.grid(168, (7, 8), noise=0.2)
LATER = GRID[TRAIN:]


@pytest.fixture(scope="module")
def model():
    latent = co.GPAR(lags=1, nonlinear=False)
    return co.fit(GRID[:TRAIN], n_modes=3, latent=latent, learn_basis=False)


@pytest.fixture(scope="module")
def cells():
    return GRID.stack(station=["lat", "lon"]).reset_index("station")[:, 2::5]


@pytest.fixture(scope="module")
def stations(cells):
    """Off the cells' centres, with offsets that follow the season, and noise."""
    rng, count = np.random.default_rng(5), cells.sizes["station"]
    cycle = np.outer(np.cos(np.arange(len(cells)) * np.pi / 6), rng.normal(0, 1, count))
    errors = rng.normal(0, 2, count) + cycle + rng.normal(0, ERROR, cells.shape)
    return cells.copy(data=cells.values + errors).assign_coords(lat=cells.lat + 0.3)


@pytest.fixture(scope="module")
def result(model, stations):
    return model.assimilate(stations)


def test_it_comes_near_the_best_possible_estimate_with_the_right_spread(result, cells):
    basis = fields.patterns(GRID.lat.values[:, None], GRID.lon.values).reshape(3, -1)
    seen = fields.patterns(cells.lat.values, cells.lon.values)
    covariance = np.linalg.inv(np.diag(fields.SPREAD**-2) + seen @ seen.T / (ERROR**2 + 0.2**2))
    best = np.sqrt(np.mean(np.sum(basis * (covariance @ basis), axis=0)) + 0.2**2)
    error = result.mean - LATER
    assert fields.rms(error) < 1.15 * best
    assert fields.rms(error / result.std) == pytest.approx(1, abs=0.12)


def test_the_error_that_is_learned_is_the_true_one(model, stations, result):
    told = model.assimilate(stations, error=ERROR)
    assert fields.rms(told.std) == pytest.approx(fields.rms(result.std), rel=0.04)


def test_exact_stations_without_overlap_pin_their_cells(model, cells):
    with pytest.warns(co.DataWarning, match="taken to have none"):
        result = model.assimilate(cells[-3:], error=0.0)
    at = {"lat": cells.lat, "lon": cells.lon}
    np.testing.assert_allclose(result.mean.sel(at), cells[-3:], atol=0.01)
    assert result.std.sel(at).max() < 0.01 < 0.1 < result.std.median()


def test_two_stations_in_a_cell_are_one_with_half_the_variance(model, cells):
    twice = xr.concat([cells[-3:] - 0.5, cells[-3:] + 0.5], "station")
    with pytest.warns(co.DataWarning, match="taken to have none"):
        two, one = (model.assimilate(s, error=e) for s, e in [(twice, 2**0.5), (cells[-3:], 1.0)])
    xr.testing.assert_allclose(two.mean, one.mean)
    xr.testing.assert_allclose(two.std, one.std)


def test_units_order_and_gaps(model, stations):
    gappy = fields.with_gaps(stations[96:132]).where(stations.time != stations.time[130])
    expected = model.assimilate(gappy)
    celsius = (gappy - 273.15).assign_attrs(units="degC").rename("tmean")[::-1, ::-1]
    xr.testing.assert_allclose(model.assimilate(celsius).mean[::-1], expected.mean, atol=1e-4)
    assert expected.std[-2].mean() > 2 * expected.std[-3].mean()


@pytest.mark.slow
def test_every_statistic_and_map_works(model, stations):
    result = model.assimilate(stations[108:126])
    season = result.anomaly().rolling_mean(3).spatial_mean()
    assert fields.rms(season.sample(400).std("member") / season.std - 1) < 0.1
    np.testing.assert_allclose(season.terciles().sum("category"), 1)
    assert (result.regrid(4.0).quantile(0.9) > result.regrid(4.0).mean).any()
    assert set(result.to_dataset()) >= {"t2m", "t2m_std"}
    assert result.given(season, season.mean[-1]).std[-1].mean() < result.std[-1].mean()


def test_stations_that_cannot_be_used_are_left_out_with_a_warning(model, stations):
    stations = stations[108:126]
    expected, first = model.assimilate(stations[:, 1:]).mean, np.arange(stations.shape[1]) == 0
    for spoiled, message in [
        (stations.assign_coords(lon=stations.lon + 90 * first), "lie in no cell"),
        (stations.where(~np.outer(np.arange(18) < 12, first)), "to learn their offsets"),
    ]:
        with pytest.warns(co.DataWarning, match=message):
            assert fields.rms(model.assimilate(spoiled).mean - expected) < 0.02
    with pytest.warns(co.DataWarning, match="gross errors"):
        wild = model.assimilate(stations + 40 * np.outer(np.arange(18) == 15, first))
    assert abs(wild.mean - expected).max() < 1


def test_mistakes_are_named(model, stations):
    for data, error, message in [
        (stations[TRAIN:], None, "give error="),
        (stations.assign_coords(lat=-stations.lat), None, "No station lies"),
        (stations.drop_vars(["lat", "lon"]), None, "No station lies"),
        (stations, -1.0, "standard deviation"),
        (stations, "small", "standard deviation"),
    ]:
        with pytest.raises(co.InputError, match=message):
            model.assimilate(data, error=error)


def test_a_season_with_no_overlap_is_left_out_and_its_spread_says_so(model, stations):
    winters = (stations.time >= LATER.time[0]) | (stations.time.dt.season == "DJF")
    with pytest.warns(co.DataWarning, match="lie in a season"):
        result = model.assimilate(stations.where(winters))
    error = (result.mean - LATER) / result.std
    assert fields.rms(error.sel(time=error.time.dt.season == "JJA")) < 1.4
    spread = result.std[TRAIN:].groupby("time.season").mean(...)
    assert spread.sel(season="JJA") > 2 * spread.sel(season="DJF")


def test_fewer_stations_than_modes_still_narrow_the_spread(model, stations, result):
    spread = model.assimilate(stations[:, :2]).std[TRAIN:].mean()
    assert result.std[TRAIN:].mean() < spread < model.forecast(48).std.mean()

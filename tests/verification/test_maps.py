import numpy as np
import pytest
import xarray as xr

import climate_oilmm as co
from climate_oilmm.verification.predictions import EDGES

QUICK = {"n_modes": 2, "learn_basis": False}
PLAIN = {"latent": co.GPAR(markov=0), **QUICK}
TARGET = xr.Dataset(coords={"lat": [35.0, 45.0], "lon": [5.0, 15.0]})
MAPS = {
    "season": lambda p: p.rolling_mean(2),
    "region": lambda p: p.rolling_mean(2).spatial_mean().rolling_mean(2),
    "anomaly": lambda p: p.anomaly().spatial_mean(),
    "regrid": lambda p: p.regrid(TARGET).anomaly(),
}


@pytest.fixture(scope="module")
def first(grid):
    return co.fit(grid[:108], **QUICK).forecast(3)


@pytest.mark.slow
@pytest.mark.parametrize("name", MAPS)
def test_a_start_is_what_would_have_been_issued(past, first, name):
    mapped, issued = MAPS[name](past), MAPS[name](first)
    ds = mapped.to_dataset().isel(init=0)
    np.testing.assert_allclose(ds["tas"], issued.mean, atol=1e-9)
    np.testing.assert_allclose(ds["tas_std"], issued.std)
    if name == "regrid":
        assert 0.8 < mapped.summary().loc["model", "coverage"] < 0.97
    else:
        # A prediction counts a thousand draws, which leaves an error of about 0.015.
        np.testing.assert_allclose(mapped.terciles().isel(init=0), issued.terciles(), atol=0.04)
    assert ds["lead"].values.tolist() == [1, 2, 3][-issued.mean.sizes["time"] :]


def test_observations_go_through_the_same_maps(grid, past):
    expected = grid.weighted(np.cos(np.deg2rad(grid["lat"]))).mean(["lat", "lon"])
    seasons = past.spatial_mean().rolling_mean(3)
    np.testing.assert_allclose(seasons.observations, expected.rolling(time=3).mean(), atol=1e-3)
    assert seasons.summary().loc["model", "crps_skill"] > 0.1
    np.testing.assert_allclose(past.anomaly().summary()["rmse"], past.summary()["rmse"], rtol=0.01)
    with pytest.raises(co.InputError, match="only 3"):
        past.rolling_mean(4)


def test_the_gap_of_a_cold_place_does_not_warm_the_observed_mean(grid):
    data = grid[:112] - 30 * (grid["lon"] == 30)
    gappy = data.rename("tas").copy()
    gappy[110, :, 3], gappy[111, :2] = np.nan, np.nan
    found = co.hindcast(gappy, start="1999", steps=4, **PLAIN).spatial_mean().observations
    assert abs(found[110] - data[110].weighted(np.cos(np.deg2rad(grid["lat"]))).mean()) < 1.5
    assert found[111].isnull()


def test_tercile_edges_follow_the_base_period(grid):
    warming = (grid + 0.05 * np.arange(144)[:, None, None]).rename("tas")[:112]
    options = {"start": "1999", "steps": 2, "every": 2, **PLAIN}
    early = co.hindcast(warming, base_period=("1990", "1993"), **options).terciles()
    late = co.hindcast(warming, base_period=("1995", "1998"), **options).terciles()
    assert (early - late).sel(category="above").mean() > 0.1


def test_a_record_too_large_to_load_is_scored_from_dask(grid, monkeypatch):
    options = {"start": "1999", "steps": 2, "every": 2, **PLAIN}
    data = grid[:112].drop_isel(time=50)
    expected = co.hindcast(data, **options)
    monkeypatch.setattr("climate_oilmm.verification.forecasts.LARGEST_LOAD_BYTES", 0)
    monkeypatch.setattr("climate_oilmm.verification.predictions.HELD_BYTES", 0)
    monkeypatch.setattr("climate_oilmm.verification.skill.BATCH_VALUES", 14)
    lazy = co.hindcast(data.chunk(time=40), **options)
    assert lazy.to_dataset()["tas"].chunks is not None
    xr.testing.assert_allclose(lazy.to_dataset(), expected.to_dataset(), atol=1e-4)
    xr.testing.assert_allclose(lazy.terciles(), expected.terciles(), atol=1e-3)
    xr.testing.assert_allclose(*(h.scores().crps_by_place for h in (lazy, expected)), atol=1e-4)
    assert lazy.observations.chunks is not None
    np.testing.assert_allclose(lazy.summary(), expected.summary(), atol=1e-4)
    xr.testing.assert_allclose(*(h.spatial_mean().observations for h in (lazy, expected)))


@pytest.mark.slow
def test_each_year_is_forecast_from_a_fit_that_never_saw_it(make_grid):
    years = make_grid(xr.date_range("1981", periods=12, freq="YS"))
    changed = years.copy(data=years + 3 * (years["time"].dt.year == 1988))
    one, other = (co.hindcast(data, leave_out=1, **PLAIN) for data in (years, changed))

    ds = one.to_dataset()
    np.testing.assert_array_equal(ds["valid_time"][:, 0], years["time"])
    assert ds["tas"].notnull().all()
    moved = abs(other.to_dataset()["tas"] - ds["tas"]).max(["lead", "lat", "lon"])
    # The year after a forecast is hidden from it as well.
    assert moved["init"].dt.year[moved < 1e-9].values.tolist() == [1986, 1987]
    xr.testing.assert_allclose(
        *(h.terciles().isel(init=7) for h in (one, other)), rtol=0, atol=1e-9
    )
    assert one.summary()["crps"].notnull().all()


@pytest.mark.slow
def test_a_left_out_month_is_forecast_from_the_months_before_it_alone(grid):
    options = {"start": "2000-07", "steps": 3, "every": 6, "leave_out": 2, **QUICK}
    changed = grid.copy(data=grid + 3 * (grid["time"] >= np.datetime64("2001-01-01")))
    one, other = (co.hindcast(data, **options).to_dataset()["tas"] for data in (grid, changed))
    xr.testing.assert_allclose(one[:2], other[:2], rtol=0, atol=1e-9)
    assert abs(one[2] - other[2]).mean() > 0.1
    with pytest.raises(co.InputError, match="would see predictors"):
        co.hindcast(grid, predictors=grid[:, 1, 1], **options)


def test_a_mean_of_mostly_closed_stations_says_why_it_has_no_scores(grid):
    still_open = grid.lat > 30
    data = grid[:72].where(still_open | (grid.time[:72].dt.year < 1994))
    past = co.hindcast(data, start="1995", steps=2, every=4, **PLAIN)
    with pytest.raises(co.InputError, match="leave closed stations out"):
        past.spatial_mean().summary()
    assert past.spatial_mean(still_open).summary()["crps"].notnull().all()


def test_running_means_are_noticed(grid):
    with pytest.warns(co.DataWarning, match=r"running means of 3 steps.*rolling_mean\(3\)"):
        co.fit(grid.rolling(time=3).mean(), **PLAIN)


@pytest.mark.slow
@pytest.mark.parametrize(
    "scheme",
    [{"start": "2001"}, {"leave_out": 5, "latent": co.GPAR(markov=0), "learn_basis": False}],
)
def test_white_noise_has_no_skill(scheme):
    coords = {"time": xr.date_range("1981", periods=360, freq="MS"), "station": np.arange(60)}
    noise = xr.DataArray(np.random.default_rng(0).standard_normal((360, 60)), coords, name="t")
    past = co.hindcast(noise, steps=3, every=3, n_modes=3, **scheme)
    scores = past.rolling_mean(3).scores().sel(forecaster="model")
    assert abs(scores["rps_skill"]).max() < 0.03
    assert abs(scores["roc_area"] - 0.5).max() < 0.04


def test_tercile_edges_have_the_skew_of_the_record_and_the_spread_of_the_season():
    rng = np.random.default_rng(0)
    spread = 1 + 0.5 * np.cos(np.arange(243) * np.pi / 6)[:, None]
    values = spread * (rng.gamma(3, size=(243, 1)) - 3 + 0.2 * rng.standard_normal((243, 8)))
    coords = {"time": xr.date_range("1980", periods=243, freq="MS"), "station": np.arange(8)}
    data = xr.DataArray(values, coords, name="t")
    options = {**PLAIN, "n_modes": 1, "distribution": "normal"}
    past = co.hindcast(data, start="2000", steps=3, **options)
    issued = co.fit(data[:240], **options).forecast(3)
    assert (issued.tercile_edges().mean("edge") < issued.climatology - 0.05 * issued.std).all()
    for view in (lambda each: each, lambda each: each.rolling_mean(2)):
        scored = view(past)._predictions.statistics[EDGES, 0]
        assert abs((scored - view(issued).tercile_edges()) / view(issued).std).max() < 0.01

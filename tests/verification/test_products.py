"""Hindcasts of reductions, thresholds and selections, and skill by season and place."""

import warnings

import numpy as np
import pytest
import xarray as xr
from numpy.testing import assert_allclose

import climate_oilmm as co
from climate_oilmm.field import Field
from climate_oilmm.plotting.skill import seasonal_skill

QUICK = {"n_modes": 2, "learn_basis": False}
PLAIN = {"latent": co.GPAR(markov=0), **QUICK}


def degree_days(values, axis):
    return (287 - values).clip(0).sum(axis)


@pytest.fixture(scope="module")
def first(grid):
    return co.fit(grid[:108], **QUICK).forecast(3)


@pytest.mark.slow
def test_a_reduction_is_issued_and_observed_like_a_forecast(grid, past, first):
    reduced = past.reduce(degree_days, steps=2)
    issued = first.reduce(degree_days, steps=2)
    assert_allclose(reduced.to_dataset()["tas"][0], issued.mean, atol=1e-6)
    observed = (287 - grid).clip(0).rolling(time=2).sum()
    assert_allclose(reduced.observations, observed, atol=1e-9)
    skill = reduced.summary()["crps_skill"]
    # Persistence gains only if it knows that a warm start means fewer degree days.
    assert skill["model"] > 0.1
    assert skill["persistence"] > 0.05

    region = reduced.spatial_mean()
    mean = observed.weighted(np.cos(np.deg2rad(grid["lat"]))).mean(["lat", "lon"])
    assert_allclose(region.observations, mean, atol=1e-6)
    assert_allclose(region.to_dataset()["tas"][0], issued.spatial_mean().mean, atol=1e-6)
    assert region.summary()["crps"].notnull().all()


@pytest.mark.slow
def test_a_reduction_of_anomalies_may_have_other_units(past):
    region = past.anomaly().spatial_mean()
    totals = region.observations.rolling(time=3).sum()
    for reduced in (
        region.reduce(np.sum, units="K month"),
        past.anomaly().reduce(np.sum, units="K month").spatial_mean(),
    ):
        assert_allclose(reduced.observations, totals, atol=1e-6)
        assert reduced.summary().loc["model", "crps_skill"] > 0


def test_exceedance_has_the_brier_score_of_its_probabilities(past, first):
    chance = past.exceedance(286.0)
    assert_allclose(chance[0], first.exceedance(286.0), atol=0.03)
    occurred = past.observations.sel(time=chance["valid_time"]) > 286
    brier = ((chance - occurred) ** 2).mean("init")
    scores = past.scores(threshold=286.0)
    assert_allclose(scores["brier_by_place"].sel(forecaster="model"), brier, atol=1e-9)
    # Climatology knows the seasons, which a fixed probability would not.
    assert (scores["brier"].sel(forecaster="climatology") < 0.2).all()
    assert len(past.plot.reliability(threshold=286.0).axes[0].lines) == 2


def test_selections_and_whole_runs(past):
    place = {"lat": 30.0, "lon": 10.0}
    expected = past.rolling_mean(2).to_dataset()["tas"].sel(lead=[2], **place)
    assert_allclose(past.resample(2).sel(place).to_dataset()["tas"], expected)
    with pytest.raises(co.InputError, match="only places"):
        past.sel(lead=1)
    with pytest.raises(co.InputError, match="number of steps"):
        past.resample("MS")


def test_skill_by_season_and_place_is_that_of_the_season_alone(past):
    scores = past.scores().sel(lead=1, season="JJA")
    observed = past.observed_terciles().sel(lead=1, category=["below", "above"])
    observed = observed.sel(init=observed["valid_time"].dt.season == "JJA")
    forecast = past.terciles().sel(lead=1)
    rps = [((p - observed) ** 2).sum(["init", "category"], skipna=False) for p in (forecast, 1 / 3)]
    found = scores["rps_skill_by_season_and_place"].sel(forecaster="model")
    assert_allclose(found, 1 - rps[0] / rps[1])
    assert scores["count_by_season_and_place"].max() == observed.sizes["init"]


def test_the_mask_takes_the_season_and_lead_and_needs_cases(grid, past):
    scores = past.scores()
    scores["count_by_season_and_place"] = xr.where(
        scores["lon"] > 0, 10, 0 * scores["count_by_season_and_place"] + 9
    )
    july = Field.from_xarray(grid, None).time[np.array([6])]
    expected = scores["rps_skill_by_season_and_place"].sel(forecaster="model", season="JJA", lead=2)
    assert_allclose(seasonal_skill(scores, july, 2), expected.where(scores["lon"] > 0))


def test_a_gap_at_the_nearest_station_does_not_void_a_cell(grid):
    stations = grid[:112, 1:].stack(station=["lat", "lon"]).reset_index("station")
    stations = stations.assign_coords(lat=stations.lat / 30, lon=stations.lon / 10).copy()
    stations[109, 1] = np.nan
    stations[110] = np.nan
    past = co.hindcast(stations, start="1999", steps=4, **PLAIN)
    site = xr.Dataset(coords={"lat": ("site", [1.2]), "lon": ("site", [1.2])})
    observed = past.regrid(site).observations
    assert observed[109].notnull().all()
    assert observed[110].isnull().all()


def test_years_left_out_do_not_put_the_base_period_beyond_the_data(make_grid):
    years = make_grid(xr.date_range("1981", periods=18, freq="YS"))
    with warnings.catch_warnings():
        warnings.filterwarnings("error", "base_period")
        co.hindcast(years, leave_out=4, steps=2, every=4, base_period=("1982", "1997"), **PLAIN)


@pytest.mark.slow
@pytest.mark.parametrize("distribution", ["skewed", "floored"])
def test_a_variable_that_is_not_normal_is_scored_in_its_own_shape(distribution):
    rng = np.random.default_rng(0)
    scores = 0.6 * rng.standard_normal((601, 1)) + 0.8 * rng.standard_normal((601, 20))
    values = np.exp(scores / 2) if distribution == "skewed" else scores.clip(0)
    coords = {"time": xr.date_range("1950", periods=601, freq="MS"), "station": np.arange(20)}
    data = xr.DataArray(values - 2, coords, name="t")
    options = {"distribution": distribution, **PLAIN}
    past = co.hindcast(data, start="2000", steps=1, **options)
    issued = co.fit(data[:600], **options).forecast(1)

    # A Gaussian would give a half.
    mean = issued.mean[0].drop_vars("time")
    assert issued.exceedance(mean).mean() < 0.45
    assert_allclose(past.exceedance(mean)[0], issued.exceedance(mean), atol=0.025)
    crps = past.summary().loc["model", "crps"]
    assert_allclose(crps, issued.verify(data).crps.mean(), rtol=0.02)


def test_the_terciles_of_a_late_start_are_those_of_the_updated_model(grid):
    warming = (grid + 0.1 * np.arange(144)[:, None, None]).rename("tas")
    past = co.hindcast(warming, start="1996", steps=2, every=10, **PLAIN)
    model = co.fit(warming[:72], **PLAIN)
    for first in range(72, 142, 10):
        model = model.update(warming[first : first + 10])
    issued = model.forecast(2)
    assert_allclose(past.terciles().isel(init=-1), issued.terciles(), atol=0.04)
    observed = warming[142:].values > issued.tercile_edges().sel(edge="upper").values
    assert_allclose(past.observed_terciles().fillna(0).sel(category="above")[-1], observed)

import numpy as np
import pytest
import scoringrules
from numpy.testing import assert_allclose
from scipy import stats

import climate_oilmm as co
from climate_oilmm.core.distributions import LEVELS, Quantiles
from tests.model.rain import GAMMA, QUICK, rain_and_scores

RAIN, SCORES = rain_and_scores(side=3)


@pytest.fixture(scope="module")
def past():
    return co.hindcast(RAIN, start="1998", steps=2, every=2, **GAMMA)


def test_quantiles_give_the_scores_of_their_distribution():
    true, rng = stats.gamma(2, scale=30), np.random.default_rng(0)
    observed = true.rvs((1, 4000), rng)
    values = true.ppf(LEVELS)[:, None, None] + 0 * observed
    forecast = Quantiles(values)
    exact = scoringrules.crps_gamma(observed, 2.0, scale=30.0)
    assert_allclose(forecast.pit_and_crps(observed, rng)[1].mean(), exact.mean(), rtol=2e-3)
    assert_allclose(forecast.cdf(observed), true.cdf(observed), atol=0.011)
    dry = Quantiles((values - 60).clip(0)).pit_and_crps((observed - 60).clip(0), rng)[0]
    assert stats.kstest(dry[0], "uniform").statistic < 0.03


@pytest.mark.slow
def test_the_real_distribution_is_scored_against_the_other_years(past):
    rain, rows = RAIN.to_numpy().reshape(360, -1), range(336, 360, 2)
    usual = [
        scoringrules.crps_ensemble(rain[i], rain[i % 12 : i : 12].T, estimator="nrg") for i in rows
    ]
    scores = past.scores().sel(lead=1)
    assert_allclose(scores.crps.sel(forecaster="climatology"), np.mean(usual), rtol=0.01)
    single = co.hindcast(RAIN[:337], start="1998", steps=1, **GAMMA).summary().loc["model", "crps"]
    drawn = co.fit(RAIN[:336], **GAMMA).forecast(1).sample(1000).to_numpy().reshape(1000, -1)
    assert_allclose(single, scoringrules.crps_ensemble(rain[336], drawn.T).mean(), rtol=0.06)
    july = past.terciles()["valid_time"].dt.month == 7
    assert (past.terciles().isnull() == july).all()
    assert (scores["count"] == len(rows)).all()


def test_maps_of_a_hindcast_are_those_of_the_rain(past):
    totals = past.rolling_mean(2).spatial_mean()
    wanted = RAIN.weighted(np.cos(np.deg2rad(RAIN.lat))).mean(["lat", "lon"]).rolling(time=2).mean()
    assert_allclose(totals.observations, wanted, atol=1e-9)
    assert totals.to_dataset(n_members=3).rain.min() >= 0
    crps = [view.summary().loc["model", "crps"] for view in (past, past.anomaly())]
    assert_allclose(*crps, rtol=1e-6)


@pytest.mark.slow
def test_guidance_adds_skill_and_fields_keep_their_own_distributions():
    rain, scores = RAIN[::12], SCORES[::12]
    noise = np.random.default_rng(0).standard_normal(scores.shape)
    fields, options = {"rain": rain, "score": scores}, {"start": "1992", "steps": 1, **QUICK}
    alone = co.hindcast(fields, distribution={"rain": "gamma"}, **options)
    guided = co.hindcast(rain, guidance=np.exp(scores / 2) + noise / 9, **options | GAMMA)
    assert (
        guided.summary().loc["model", "crps"] < 0.8 * alone["rain"].summary().loc["model", "crps"]
    )
    assert np.isfinite(alone["score"].summary()["crps"]).all()

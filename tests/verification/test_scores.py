import numpy as np
import pytest
import xarray as xr
from scipy.stats import norm

from climate_oilmm.errors import InputError
from climate_oilmm.verification.baselines import Gaussian, forecast_baselines
from climate_oilmm.verification.tally import (
    METHODS,
    Tally,
    block_length,
    interval,
    resample_blocks,
    scores_of,
)


@pytest.fixture(scope="module")
def by_hand(grid, past):
    """The model's forecasts, beside the observations and the climatology of each start's past."""
    ds = past.to_dataset()
    record = grid.values.reshape(144, 12)
    normals = [
        forecast_baselines(record[:n], [1, 2, 3], periods=(12,))["climatology"]
        for n in range(108, 142, 2)
    ]
    normal, scale = np.reshape(np.swapaxes(normals, 0, 1), (2, *ds["tas"].shape))
    return ds.assign(
        observed=past.observations.sel(time=ds["valid_time"]).drop_vars("time"),
        normal=ds["tas"].copy(data=normal),
        scale=ds["tas"].copy(data=scale),
    )


def area_mean(values):
    return values.weighted(np.cos(np.deg2rad(values["lat"]))).mean(["init", "lat", "lon"])


def brier(ds, mean, std, edge):
    return (xr.apply_ufunc(norm.cdf, edge, mean, std) - (ds["observed"] <= edge)) ** 2


def test_scores_equal_their_definitions(past, by_hand):
    ds, scores = by_hand, past.scores().sel(forecaster="model")
    forecast, anomaly = ds["tas"] - ds["normal"], ds["observed"] - ds["normal"]
    error = forecast - anomaly
    # The CRPS is the Brier score integrated over all thresholds.
    thresholds = ds["normal"] + xr.DataArray(np.arange(-40, 40, 0.02), dims="edge")
    terciles = ds["normal"] + ds["scale"] * xr.DataArray(norm.ppf([1 / 3, 2 / 3]), dims="edge")

    def skill(edges):
        model, reference = (
            area_mean(brier(ds, ds[mean], ds[std], edges).sum("edge", skipna=False))
            for mean, std in [("tas", "tas_std"), ("normal", "scale")]
        )
        return 1 - model / reference

    expected = {
        "rmse": np.sqrt(area_mean(error**2)),
        "acc": area_mean(forecast * anomaly)
        / np.sqrt(area_mean(forecast**2) * area_mean(anomaly**2)),
        "crps_skill": skill(thresholds),
        "rps_skill": skill(terciles),
        "coverage": area_mean((abs(error) < 1.644854 * ds["tas_std"]).where(error.notnull())),
    }
    for name, values in expected.items():
        np.testing.assert_allclose(scores[name], values, atol=2e-3, err_msg=name)


def test_seasons_are_those_of_the_valid_time(past, by_hand):
    squared = (by_hand["tas"] - by_hand["observed"]) ** 2
    rmse = past.scores()["rmse_by_season"].sel(forecaster="model")
    for season in rmse["season"].values:
        expected = area_mean(squared.where(by_hand["valid_time"].dt.season == season)) ** 0.5
        np.testing.assert_allclose(rmse.sel(season=season), expected, rtol=1e-3)


def test_summary_averages_the_chosen_leads(past):
    scores, summary = past.scores().sel(lead=[1, 3]), past.summary(leads=[1, 3])

    np.testing.assert_allclose(summary["crps_skill"], scores["crps_skill"].mean("lead"))
    np.testing.assert_allclose(
        summary["model_gain"][1:], scores["crps_skill_difference"].mean("lead")
    )
    row = summary.loc["climatology"]
    assert 0 < row["lower"] < row["model_gain"] < row["upper"]
    assert (scores["rmse_difference_lower"] < scores["rmse_difference"]).all()
    assert (scores["rmse_difference"] < scores["rmse_difference_upper"]).all()
    with pytest.raises(InputError, match=r"leads \[1, 2, 3\], not 6"):
        past.summary(leads=6)


def test_a_value_is_scored_for_all_methods_or_for_none():
    forecasts = {name: Gaussian(np.zeros((1, 5)), np.ones((1, 5))) for name in METHODS}
    forecasts["model"].mean[0, 0] = np.nan
    forecasts["climatology"].std[0, 1] = 0
    forecasts["model"].std[0, 3] = 0
    tally = Tally(1, 1, np.ones(5))

    tally.add(0, forecasts, np.array([[9.0, 9.0, np.nan, 2.0, 2.0]]))

    scores = scores_of(tally.by_start[0])
    np.testing.assert_allclose(scores["rmse"], 2)
    assert scores_of(tally.by_place)["crps"][0, 0, 3] == pytest.approx(2, abs=1e-5)


def test_a_calibrated_forecast_is_reliable_and_covers_nine_in_ten():
    rng = np.random.default_rng(0)
    signal = 0.8 * rng.standard_normal((1, 40_000))
    forecasts = {name: Gaussian(0 * signal, 1 + 0 * signal) for name in METHODS}
    forecasts["model"] = Gaussian(signal, 0.6 + 0 * signal)
    tally = Tally(1, 1, np.ones(40_000))

    tally.add(0, forecasts, signal + 0.6 * rng.standard_normal(signal.shape))

    weight, probability, outcome = tally.reliability[:, tally.reliability[0] > 0]
    np.testing.assert_allclose(outcome / weight, probability / weight, atol=0.03)
    np.testing.assert_allclose(scores_of(tally.by_start[0])["coverage"], 0.9, atol=0.01)


def test_intervals_allow_for_overlapping_forecasts():
    rng = np.random.default_rng(0)
    shocks = rng.standard_normal((205, 400))
    errors = np.lib.stride_tricks.sliding_window_view(shocks, 6, axis=0).sum(axis=-1)

    def share_holding_the_truth(length):
        lower, upper = interval(resample_blocks(errors, length, rng))
        return np.mean((lower < 0) & (upper > 0))

    assert share_holding_the_truth(block_length(200, overlap=6)) > 0.87
    assert share_holding_the_truth(1) < 0.7
    assert np.isnan(interval(resample_blocks(errors[:20], 12, rng))).all()

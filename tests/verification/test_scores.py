import numpy as np
import pytest
import xarray as xr
from scipy.stats import norm

from climate_oilmm.core.distributions import Gaussian
from climate_oilmm.errors import InputError
from climate_oilmm.verification.climatology import HarmonicRegression
from climate_oilmm.verification.scores import (
    FORECASTERS,
    Batch,
    ScoreSums,
    block_length,
    coarse,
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
        HarmonicRegression(record, n, (12,), trend=False)
        .at(np.array([n - 1]))
        .forecast(n + np.arange(3)[None])
        for n in range(108, 142, 2)
    ]
    normal = np.reshape([each.mean for each in normals], ds["tas"].shape)
    scale = np.reshape([each.std for each in normals], ds["tas"].shape)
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
    given, seen = (
        p.cumsum("category", skipna=False) for p in (past.terciles(), past.observed_terciles())
    )
    chance = xr.DataArray([1 / 3, 2 / 3, 1], dims="category")
    rps, by_chance = (area_mean(((p - seen) ** 2).sum("category")) for p in (given, chance))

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
        "rps_skill": 1 - rps / by_chance,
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


@pytest.mark.slow
def test_tercile_scores_equal_xskillscore(past, by_hand):
    import xskillscore as xs

    # One row of the grid, so that the weights are equal.
    row = past.sel(lat=by_hand["lat"].values[[1]])
    given, seen, scores = row.terciles(), row.observed_terciles(), row.scores()
    scores, pooled, bins = (
        scores.sel(forecaster="model"),
        ["init", "lat", "lon"],
        np.arange(11) / 10,
    )

    def same(ours, theirs, tolerance=1e-9):
        np.testing.assert_allclose(ours, theirs.transpose(*ours.dims), atol=tolerance)

    def roc(seen, given, dim):
        return xs.roc(seen, given, np.arange(201) / 200, dim=dim)

    same(scores["roc_area"], roc(seen, given, pooled), 0.003)
    same(scores["roc_area_by_place"], roc(seen, given, "init"), 0.003)
    june = {"init": given["init"].dt.month == 6}
    in_june = scores.sel(start_month=6)
    same(
        in_june["roc_area_by_start_month"],
        roc(seen[june], given[june], pooled).where(in_june["roc_area_by_start_month"].notnull()),
        0.003,
    )
    table = xs.Contingency(seen, given, np.array([0, 0.5, 1.1]), np.array([0, 0.4, 1.1]), pooled)
    same(scores["hit_rate"].sel(threshold=0.4), table.hit_rate())
    same(scores["false_alarm_rate"].sel(threshold=0.4), table.false_alarm_rate())
    usual = xs.brier_score(seen > 0, 0 * given + 1 / 3, dim=pooled)
    same(scores["brier_skill"], 1 - xs.brier_score(seen > 0, given, dim=pooled) / usual)
    frequency = xs.reliability(seen > 0, given, dim=pooled, probability_bin_edges=bins)
    spread = (frequency - seen.mean(pooled)) ** 2
    same(
        scores["brier_resolution"],
        spread.weighted(frequency["samples"]).mean("forecast_probability"),
    )
    total = scores["brier_reliability"] - scores["brier_resolution"] + seen.var(pooled)
    same(total, xs.brier_score(seen > 0, given, dim=pooled), 0.015)
    same(scores["ignorance"], -np.log2((given * seen).sum("category").clip(1e-3)).mean(pooled))

    ds = row.to_dataset()
    deciles = ds["tas"] + ds["tas_std"] * xr.DataArray(norm.ppf(bins[1:-1]), dims="member")
    ranks = xs.rank_histogram(row.observations.sel(time=ds["valid_time"]), deciles, dim=pooled)
    same(scores["rank_histogram"], ranks / ranks.sum("rank"))


def test_bands_of_places_and_batches_of_starts_change_no_score(past, monkeypatch):
    whole = past.scores()
    monkeypatch.setattr("climate_oilmm.verification.skill.BATCH_VALUES", 18)
    xr.testing.assert_allclose(past.rolling_mean(1).scores(), whole, atol=1e-5)


def sums_of(forecasts, observed):
    groups, weights = {"all": np.zeros((1, 1), int)}, np.ones(observed.size)
    edges = forecasts["climatology"].quantile(np.array([1 / 3, 2 / 3]))
    return ScoreSums.of((1, 1), groups, [Batch(slice(1), forecasts, observed, edges)], weights)


def test_a_value_is_scored_for_all_methods_or_for_none():
    forecasts = {name: Gaussian(np.zeros((1, 1, 5)), np.ones((1, 1, 5))) for name in FORECASTERS}
    forecasts["model"].mean[..., 0] = np.nan
    forecasts["climatology"].std[..., 1] = 0
    forecasts["model"].std[..., 3] = 0

    sums = sums_of(forecasts, np.array([[[9.0, 9.0, np.nan, 2.0, 2.0]]]))

    scores = scores_of(sums.by_start[0])
    np.testing.assert_allclose(scores["rmse"], 2)
    assert sums.by_place["crps"][0, 0, 3] == pytest.approx(2, abs=1e-5)


def test_a_calibrated_forecast_is_reliable_and_covers_nine_in_ten():
    rng = np.random.default_rng(0)
    signal = 0.8 * rng.standard_normal((1, 1, 20_000))
    forecasts = {name: Gaussian(0 * signal, 1 + 0 * signal) for name in FORECASTERS}
    forecasts["model"] = Gaussian(signal, 0.6 + 0 * signal)

    sums = sums_of(forecasts, signal + 0.6 * rng.standard_normal(signal.shape))

    binned = coarse(sums.binned["all"][:, 0])
    weight, probability, outcome = binned[:, binned[0] > 200]
    np.testing.assert_allclose(outcome / weight, probability / weight, atol=0.03)
    np.testing.assert_allclose(scores_of(sums.by_start[0])["coverage"], 0.9, atol=0.01)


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

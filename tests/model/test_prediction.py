"""Every statistic and every map of a prediction agrees with its own samples."""

import numpy as np
import pytest
import xarray as xr
from numpy.testing import assert_allclose, assert_array_equal
from scipy.ndimage import gaussian_filter
from scipy.signal import lfilter

import climate_oilmm as co
from tests.model import fields
from tests.model.fields import rms

MEMBERS = 1000
SHARE_ERROR = 0.5 / np.sqrt(MEMBERS)
FINER = xr.Dataset(coords={"lat": np.linspace(42, 47, 6), "lon": np.linspace(3, 10, 7)})


@pytest.fixture(scope="module")
def rough():
    """A grid whose residual is large, persists, and is correlated between neighbours."""
    data = fields.grid(120, (9, 10), noise=0.2)
    shocks = gaussian_filter(np.random.default_rng(3).normal(0, 3, data.shape), (0, 0.7, 0.7))
    return data + lfilter([0.7], [1, -0.7], shocks, axis=0)


@pytest.fixture(scope="module", params=["forecast", "fill"])
def drawn(request, rough):
    if request.param == "forecast":
        prediction = co.fit(rough, n_modes=2).forecast(4)
    else:
        data = fields.with_gaps(rough, 0.5)
        prediction = co.fit(data, n_modes=2).fill(data[-4:])
    return prediction, prediction.sample(MEMBERS)


def assert_describes(prediction, samples):
    mean, std = prediction.mean, prediction.std
    samples = samples.transpose("member", *mean.dims)
    assert_array_equal(mean["time"], samples["time"])
    assert (abs(samples.mean("member") - mean) <= 5 * std / np.sqrt(MEMBERS) + 1e-9).all()
    assert_allclose(samples.std("member"), std, rtol=0.1, atol=1e-9)
    assert rms(samples.std("member")) == pytest.approx(rms(std), rel=0.05)


def area_mean(data, mask=1):
    return data.weighted(np.cos(np.radians(data.lat)) * mask).mean(["lat", "lon"])


def rolled(data, steps=3):
    return data.rolling(time=steps).mean().isel(time=slice(steps - 1, None))


def test_mean_and_std_are_those_of_the_samples(drawn):
    prediction, samples = drawn
    assert samples.dims == ("member", "time", "lat", "lon")
    assert_describes(prediction, samples)


def test_quantiles_cut_the_samples_at_their_levels(drawn):
    prediction, samples = drawn
    quantiles = prediction.quantile([0.05, 0.5, 0.9])
    shares = (samples < quantiles).mean("member").where(prediction.std > 0)
    assert abs(shares - shares["quantile"]).max() < 4.5 * SHARE_ERROR
    assert_allclose(shares.mean(["time", "lat", "lon"]), [0.05, 0.5, 0.9], atol=0.01)
    xr.testing.assert_allclose(prediction.quantile(0.5), quantiles.sel(quantile=0.5))


def test_exceedance_is_the_share_of_samples_above_a_number_or_a_map(drawn):
    prediction, samples = drawn
    by_time = prediction.mean[::-1] + 0.3
    for threshold in (282.0, prediction.mean.mean("time"), by_time):
        expected = (samples > threshold).mean("member")
        assert abs(prediction.exceedance(threshold) - expected).max() < 4.5 * SHARE_ERROR


def test_exceedance_undoes_quantile(grid_model):
    forecast = grid_model.forecast(2)
    assert_allclose(forecast.exceedance(forecast.quantile(0.99)), 0.01, atol=1e-4)


def test_a_threshold_is_converted_from_its_own_units(grid_model):
    forecast = grid_model.forecast(1)
    celsius = xr.DataArray(6.85, attrs={"units": "degC"})
    assert_allclose(forecast.exceedance(celsius), forecast.exceedance(280), atol=1e-9)
    anomaly = forecast.anomaly()
    assert_allclose(anomaly.exceedance(celsius.copy(data=0.5)), anomaly.exceedance(0.5))


def test_anomalies_are_the_samples_less_the_climatology(drawn):
    prediction, samples = drawn
    assert_describes(prediction.anomaly(), samples - prediction.climatology)
    once = prediction.anomaly()
    xr.testing.assert_allclose(once.anomaly().mean, once.mean, rtol=0, atol=1e-12)
    assert once.anomaly().mean.attrs == once.mean.attrs


def test_a_spatial_mean_is_that_of_the_samples(drawn):
    prediction, samples = drawn
    assert_describes(prediction.spatial_mean(), area_mean(samples))
    box = (samples.lat > 46) & (samples.lon < 6)
    assert_describes(prediction.spatial_mean(box), area_mean(samples, box))
    assert_describes(
        prediction.spatial_mean(samples.lat > 46), area_mean(samples, samples.lat > 46)
    )


def test_a_rolling_mean_is_that_of_the_samples(drawn):
    prediction, samples = drawn
    assert_describes(prediction.rolling_mean(3), rolled(samples))
    assert_describes(prediction.rolling_mean(2).rolling_mean(2), rolled(rolled(samples, 2), 2))


def test_maps_compose_in_any_order(drawn):
    prediction, samples = drawn
    expected = rolled(area_mean(samples - prediction.climatology))
    assert_describes(prediction.anomaly().spatial_mean().rolling_mean(3), expected)
    assert_describes(prediction.rolling_mean(3).spatial_mean().anomaly(), expected)


def test_mapped_samples_are_the_samples_mapped(drawn):
    prediction, _ = drawn
    mapped = prediction.spatial_mean().rolling_mean(3).sample(4)
    assert_allclose(mapped, rolled(area_mean(prediction.sample(4))), atol=1e-6)


@pytest.mark.slow
def test_regridding_maps_the_samples_and_adds_its_own_error(drawn):
    prediction, samples = drawn
    moved, interpolated = prediction.regrid(FINER), samples.interp(FINER.coords)
    assert_allclose(moved.mean, prediction.mean.interp(FINER.coords), atol=1e-8)
    own = moved.sample(MEMBERS)
    assert_describes(moved, own)
    error = own - interpolated
    assert rms(error) > 0.05
    assert_allclose(moved.std**2, interpolated.var("member") + error.var("member"), rtol=0.2)
    assert_describes(moved.rolling_mean(3).spatial_mean(), rolled(area_mean(own)))


def test_regridding_to_the_source_changes_nothing(fitted):
    model, data = fitted
    forecast = model.forecast(3)
    same = forecast.regrid(data)
    for result in (
        lambda p: p.mean,
        lambda p: p.std,
        lambda p: p.terciles(),
        lambda p: p.sample(2),
    ):
        xr.testing.assert_allclose(result(same), result(forecast), atol=1e-6, rtol=0)


def test_a_rolling_mean_never_spans_a_hole(grid_model):
    times = ["2003-01", "2003-02", "2003-04", "2003-06", "2003-05"]
    means = grid_model.predict(times).rolling_mean(2).mean
    assert list(means["time"].dt.month) == [2, 5, 6]


def test_regridded_samples_do_not_depend_on_rounding(drawn):
    prediction, _ = drawn
    # Off the source's lines, on which rounding would decide between equally near neighbours.
    shifts = 0.013, 0.013 + 1e-13
    targets = [FINER.assign_coords({k: FINER[k] + s for k in FINER.coords}) for s in shifts]
    samples = [prediction.regrid(target).sample(2) for target in targets]
    np.testing.assert_allclose(*samples, atol=1e-4)


def test_results_do_not_depend_on_the_bands_that_they_are_worked_out_in(drawn, monkeypatch):
    prediction, _ = drawn

    def results():
        mapped = (prediction.anomaly(), prediction.spatial_mean(), prediction.regrid(FINER))
        return [result for one in mapped for result in (one.mean, one.std, one.sample(2))]

    whole = results()
    monkeypatch.setattr("climate_oilmm.model.prediction.evaluation.BLOCK_VALUES", 500)
    for banded, expected in zip(results(), whole, strict=True):
        xr.testing.assert_allclose(banded, expected, rtol=1e-6)


@pytest.mark.slow
def test_forecasts_are_calibrated_and_beat_climatology_on_new_data():
    data = fields.grid(480, seed=4)
    model, scores, errors, baseline = co.fit(data[:240], n_modes=3), [], [], []
    for start in range(240, 480, 4):
        forecast, truth = model.forecast(4), data[start : start + 4]
        regional = forecast.spatial_mean()
        scores.append(((truth - forecast.mean) / forecast.std).values)
        errors.append(((area_mean(truth) - regional.mean) / regional.std).values)
        baseline.append(
            [rms((truth - guess)[0]) for guess in (forecast.mean, forecast.climatology)]
        )
        model = model.update(truth)
    assert 0.86 < np.mean(np.abs(scores) < 1.645) < 0.94
    assert 0.83 < np.mean(np.abs(errors) < 1.645) < 0.97
    own, climatological = np.mean(baseline, axis=0)
    assert own < 0.8 * climatological


def test_the_spread_follows_the_season():
    data = fields.grid(240)
    usual = data.groupby("time.month").mean().sel(month=data["time"].dt.month, drop=True)
    data = usual + (data - usual) * (1 + 0.5 * np.cos(2 * np.pi * (data["time"].dt.month - 1) / 12))

    def winter_over_summer(**options):
        std = data.oilmm.fit(n_modes=3, **options).predict(["2014-01", "2014-07"]).std
        return rms(std[0]) / rms(std[1])

    assert winter_over_summer() > 1.8
    assert winter_over_summer(seasonal_spread=False) == pytest.approx(1, abs=0.1)


def test_before_the_record_the_spread_is_that_of_as_far_after_it():
    model = fields.grid(130, noise=0.05).oilmm.fit(n_modes=3, seasonal_spread=False)
    std = model.predict(["1971-01-01", "2021-10-01"]).std
    assert std[0].mean() / std[1].mean() == pytest.approx(1, abs=0.08)


def test_a_field_of_red_noise_gets_no_more_variance_than_it_has():
    data, rng = fields.grid(120, (15, 20)), np.random.default_rng(0)
    noise = np.transpose([fields.red_noise(rng, 120, 0.7) for _ in range(300)])
    model = data.copy(data=noise.reshape(data.shape)).oilmm.fit(n_modes=2, trend=False)
    assert (model.forecast(12).std[-1] ** 2).mean() == pytest.approx(1, abs=0.2)

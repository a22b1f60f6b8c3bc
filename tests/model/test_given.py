import pickle
import warnings

import numpy as np
import pytest
import xarray as xr

import climate_oilmm as co
from tests.model import fields

SITES = xr.Dataset(coords={"lat": ("site", [40.3, 47.9]), "lon": ("site", [3.1, 14.2])})


@pytest.fixture(scope="module")
def rough():
    """A network whose remainder is large, persistent and shared by neighbours."""
    data, rng = fields.stations(96, 60), np.random.default_rng(3)
    apart = np.hypot(*(np.subtract.outer(v, v) for v in (data.lat.values, data.lon.values)))
    red = np.column_stack([fields.red_noise(rng, 96, 0.7) for _ in range(60)])
    return fields.with_gaps(data + red @ np.linalg.cholesky(np.exp(-apart / 2)).T, 0.1)


@pytest.fixture(scope="module")
def model(rough):
    return co.fit(rough, n_modes=2, latent=co.GPAR(lags=1, nonlinear=False), learn_basis=False)


@pytest.fixture(scope="module")
def outlook(model):
    return model.forecast(3).anomaly()


@pytest.fixture(scope="module")
def members(model):
    """From several sets of draws, so that no one set's chance correlations count."""
    samples = [model.forecast(3, rng=seed).anomaly().sample(1000, rng=seed) for seed in range(12)]
    return np.concatenate(samples).reshape(12000, -1)


def west(prediction):
    return prediction.spatial_mean(prediction.mean.lon < 5)


def test_it_matches_a_dense_gaussian_with_the_samples_covariance(outlook, members):
    values = xr.full_like(outlook.mean, np.nan)
    values[0, 4], values[2, 30], values[2, 31] = 2.0, -1.0, 0.5
    at, mean, covariance = np.isfinite(values.values.ravel()), members.mean(0), np.cov(members.T)
    gain = np.linalg.solve(covariance[at][:, at] + 0.3**2 * np.eye(3), covariance[at]).T
    result = outlook.given(outlook, values, error=0.3)
    expected = mean + gain @ (values.values.ravel()[at] - mean[at])
    assert fields.rms(result.mean.values.ravel() - expected) < 0.05 * fields.rms(expected)
    spread = np.sqrt(np.diag(covariance - gain @ covariance[at]))
    np.testing.assert_allclose(result.std.values.ravel(), spread, rtol=0.05)


def test_one_value_is_weighed_exactly_as_by_bayes_rule(outlook):
    values = xr.full_like(outlook.mean, np.nan)
    values[1, 7] = 2.0
    mean, variance = outlook.mean[1, 7].item(), outlook.std[1, 7].item() ** 2
    result, weight = outlook.given(outlook, values, error=0.5), variance / (variance + 0.25)
    assert result.mean[1, 7] == pytest.approx(mean + weight * (2 - mean), rel=1e-5)
    assert result.std[1, 7] == pytest.approx(np.sqrt(weight * 0.25), rel=1e-5)


def test_it_matches_regression_on_the_forecasts_own_samples(outlook, members):
    index = members.reshape(len(members), 3, -1)[:, :, outlook.mean.lon.values < 5].mean(
        axis=(1, 2)
    )
    slope, intercept = np.polyfit(index, members, 1)
    result = outlook.given(west(outlook).rolling_mean(3), 2.0)
    np.testing.assert_allclose(result.mean.values.ravel(), intercept + 2 * slope, atol=0.15)
    left = (members - np.outer(index, slope)).std(axis=0)
    np.testing.assert_allclose(result.std.values.ravel(), left, rtol=0.05)


@pytest.mark.parametrize(
    "view",
    [lambda p: west(p).rolling_mean(2), lambda p: p.regrid(SITES, terrain=False)],
    ids=["means", "regridded"],
)
def test_an_exact_value_holds_in_every_statistic(outlook, view):
    result = view(outlook.given(view(outlook), 1.0))
    np.testing.assert_allclose(result.mean, 1.0, atol=1e-5)
    np.testing.assert_allclose(result.sample(3), 1.0, atol=1e-4)
    assert (result.std < 0.01 * view(outlook).std).all()
    assert (abs(result.quantile(0.8) - 1) < 0.01 * view(outlook).std).all()


def test_the_statistics_agree_with_the_samples(outlook):
    result = outlook.given(west(outlook), 1.5, error=0.4).rolling_mean(2)
    sample = result.sample(1000)
    assert fields.rms(sample.mean("member") - result.mean) < 0.05
    assert fields.rms(sample.std("member") / result.std - 1) < 0.04
    assert fields.rms(sample.quantile(0.8, "member") - result.quantile(0.8)) < 0.08
    assert fields.rms((sample > 1).mean("member") - result.exceedance(1.0)) < 0.025


def test_the_normal_and_the_terciles_edges_do_not_move(model):
    outlook = model.forecast(2)
    result = outlook.given(outlook.anomaly().spatial_mean(), 3.0)
    xr.testing.assert_equal(result.climatology, outlook.climatology)
    assert result.spatial_mean().terciles().sel(category="above").min() > 0.999
    assert "given 2 values" in result.to_dataset().attrs["history"]
    xr.testing.assert_equal(pickle.loads(pickle.dumps(result)).std, result.std)


def test_values_in_turn_are_values_together(outlook):
    index = west(outlook)
    values = index.mean + 1
    in_turn = outlook.given(index, values[0]).given(index, values[[2]])
    together = outlook.given(index, values.where(values.time != values.time[1]))
    xr.testing.assert_allclose(in_turn.mean, together.mean)
    xr.testing.assert_allclose(in_turn.std, together.std)
    xr.testing.assert_equal(outlook.given(index, values * np.nan).std, outlook.std)


def test_a_lazy_fill_keeps_what_was_observed(model, rough):
    data = rough[-6:]
    filled = model.fill(data.chunk(station=20))
    mean = filled.spatial_mean()
    target = (mean.mean + mean.std).compute()
    result = filled.given(mean, target)
    assert result.mean.chunks
    np.testing.assert_allclose(result.mean.where(data.notnull()), data)
    np.testing.assert_allclose(result.spatial_mean().mean, target)
    with pytest.raises(co.InputError, match="already known"):
        filled.given(filled, data + 1)


def test_one_variable_moves_another(grid):
    both = xr.Dataset({"a": grid, "b": -2 * fields.grid(noise=0.1)})
    both = both.isel(time=slice(48))
    model = co.fit(both, ["a", "b"], n_modes=2, latent=co.GPAR(nonlinear=False), learn_basis=False)
    index = model.forecast(1).anomaly().spatial_mean()
    result = index.given(index, (index.mean + 1).assign(b=index.mean.b * np.nan))
    assert (result.mean - index.mean).b.item() == pytest.approx(-2, abs=0.1)


def test_only_a_far_value_warns(outlook):
    index = west(outlook)
    with pytest.warns(co.DataWarning, match="standard deviations from") as caught:
        outlook.given(index, index.mean[1] + 5 * index.std[1])
    assert caught[0].filename == __file__
    with pytest.warns(co.DataWarning, match="together"):
        outlook.given(index, index.mean + 3 * index.std * [1, -1, 1])
    with warnings.catch_warnings(action="error"):
        outlook.given(index, index.mean + 2 * index.std)


def test_mistakes_are_named(model, outlook):
    index, longer = west(outlook), model.forecast(9)
    for call, message in [
        (lambda: outlook.given(west(model.forecast(3)), 1.0), "another prediction"),
        (lambda: outlook.given(index.mean, 1.0), "must be a Prediction"),
        (lambda: outlook.given(index, west(longer).mean), "the view runs from"),
        (lambda: outlook.given(index, outlook.mean), "dimension"),
        (lambda: outlook.given(index, np.inf), "finite"),
        (lambda: outlook.given(index, 1.0, error=-1.0), "standard deviation"),
        (lambda: outlook.given(index, 1.0).given(index.rolling_mean(3), 0.0), "contradict"),
        (lambda: longer.given(longer, longer.mean), "past the limit"),
    ]:
        with pytest.raises(co.InputError, match=message):
            call()

"""The residual's persistence in time and correlation in space."""

from dataclasses import replace

import numpy as np
import pytest
from scipy.signal import lfilter
from scipy.spatial.distance import cdist

from climate_oilmm.core.residual.local import NEIGHBOURS, LocalCorrelation
from climate_oilmm.core.residual.neighbours import Neighbourhood
from climate_oilmm.core.residual.persistence import Persistence, simulate
from tests.core import references


@pytest.fixture
def series():
    rng = np.random.default_rng(0)
    t, values = np.array([0.0, 1, 2, 3, 5, 6, 10, 11, 12]), rng.normal(size=(9, 2))
    values[[0, 4, 5], 0] = values[8, 1] = np.nan
    persistence = Persistence(np.array([0.8, 0.3]), np.array([4.0, 1.5]), np.zeros(2), np.ones(2))
    red = persistence.share * np.exp(-np.abs(t[:, None] - t)[..., None] / persistence.time_scale)
    return persistence, t, values, rng.uniform(0, 0.5, (9, 2)), red.T


def test_smoothed_red_noise_and_its_draws_equal_a_dense_gaussian(series):
    persistence, t, values, added, reds = series
    smoothed = persistence.smooth(values, t, added)
    # Row k of this is the chains' response to the k-th normal.
    responses = simulate(smoothed.link[0], np.repeat(np.eye(9)[:, :, None], 2, axis=2))
    for j, red in enumerate(reds):
        noisy = red + np.diag(1 - persistence.share[j] + added[:, j])
        mean, covariance = references.conditional(
            np.block([[red, red], [red, noisy]]), np.append(t * np.nan, values[:, j])
        )
        root = responses[:, :, j] * np.sqrt(smoothed.variance[:, j])
        np.testing.assert_allclose(smoothed.mean[:, j], mean[:9], atol=1e-8)
        np.testing.assert_allclose(root.T @ root, covariance[:9, :9], atol=1e-8)


def test_prediction_from_other_steps_equals_leaving_each_out(series):
    persistence, t, values, added, reds = series
    mean, variance = persistence.from_other_steps(values, t, added)
    for step, j in np.ndindex(values.shape):
        own = np.arange(9) == step
        expected, covariance = references.conditional(
            reds[j] + np.diag(1 - persistence.share[j] + added[:, j] * ~own),
            np.where(own, np.nan, values[:, j]),
        )
        assert mean[step, j] == pytest.approx(expected[step])
        assert variance[step, j] == pytest.approx(covariance[step, step])


def test_a_forecast_by_the_filter_equals_the_smoother_of_empty_steps(series):
    persistence, t, values, added, _ = series
    persistence = replace(persistence, drift=np.full(2, 0.4), drift_scale=np.full(2, 30.0))
    many = np.arange(10) % 2
    persistence = persistence[many]
    values = values[:, many]
    added = added[:, many]
    empty = np.full((4, 10), np.nan)
    forecast = persistence.smooth_after(values[:5], t[:5], empty, t[5:], added[:5])
    smoothed = persistence.smooth(np.vstack([values[:5], empty]), t, added)
    for found, expected in zip(forecast, smoothed, strict=True):
        np.testing.assert_allclose(found, expected[..., 5:, :], atol=1e-10)


def test_persistence_is_recovered_from_gappy_series():
    rng = np.random.default_rng(0)
    decay, white = np.exp(-1 / 5), rng.normal(size=(2, 3000, 20))
    values = np.sqrt(0.6) * lfilter([np.sqrt(1 - decay**2)], [1, -decay], white[0], axis=0)
    values = np.where(rng.random(values.shape) < 0.3, np.nan, values + np.sqrt(0.4) * white[1])
    found = Persistence.of(3 * values, np.arange(3000.0))
    assert np.median(found.share) == pytest.approx(0.6, abs=0.05)
    assert np.median(found.time_scale) == pytest.approx(5, rel=0.15)
    assert np.median(Persistence.of(white[1], np.arange(3000.0)).share) < 0.05


def test_spectrum_is_the_transform_of_the_autocorrelation():
    lags = np.arange(1, 400)
    expected = 1 + 2 * np.sum(0.7 * np.exp(-lags / 4) * np.cos(2 * np.pi * lags / 12))
    assert Persistence(*np.array([0.7, 4, 0, 1])).spectrum(1 / 12) == pytest.approx(expected)


def test_kriging_equals_dense_conditioning_on_the_first_neighbours_seen():
    rng = np.random.default_rng(0)
    positions, values = rng.uniform(0, 5, (20, 3)), rng.normal(size=(4, 20))
    values[1, ::2] = values[2] = np.nan
    targets = np.array([0, 7])
    distances = cdist(positions, positions)
    near = np.pad(distances[targets].argsort()[:, 1:], ((0, 0), (1, 0)), constant_values=-1)
    mean, variance = LocalCorrelation(0.8, 2.0).krige(
        values, positions, targets, near, np.ones((4, 2), bool)
    )
    correlation = 0.8 * np.exp(-distances / 2) + 0.2 * np.eye(20)
    for t, j in np.ndindex(mean.shape):
        used = [k for k in near[j, 1:] if np.isfinite(values[t, k])][:NEIGHBOURS]
        expected, covariance = references.conditional(
            correlation, np.where(np.isin(np.arange(20), used), values[t], np.nan)
        )
        assert mean[t, j] == pytest.approx(expected[targets[j]])
        assert variance[t, j] == pytest.approx(covariance[targets[j], targets[j]])


def test_local_correlation_is_recovered():
    rng = np.random.default_rng(0)
    positions = rng.uniform(0, 20, (300, 2))
    correlation = 0.8 * np.exp(-cdist(positions, positions) / 2) + 0.2 * np.eye(300)
    values = rng.normal(size=(8, 300)) @ np.linalg.cholesky(correlation).T
    found = LocalCorrelation.fit(values, Neighbourhood(positions, np.ones(300, bool)))
    assert found.share == pytest.approx(0.8, abs=0.1)
    assert found.reach == pytest.approx(2, rel=0.35)


def test_a_fast_and_a_slow_chain_are_smoothed_like_a_dense_gaussian():
    t, rng = np.arange(200.0), np.random.default_rng(0)
    values = np.where((t < 60) | (t >= 180), rng.normal(size=200), np.nan)
    apart = np.abs(t[:, None] - t)
    red = 0.4 * np.exp(-apart / 2) + 0.4 * np.exp(-apart / 50)
    mean, covariance = references.conditional(
        np.block([[red, red], [red, red + 0.2 * np.eye(200)]]), np.append(t * np.nan, values)
    )
    smoothed = Persistence(*np.array([[0.8], [2], [0.5], [50]])).smooth(values[:, None], t)
    np.testing.assert_allclose(smoothed.mean[:, 0], mean[:200], atol=1e-9)
    np.testing.assert_allclose(smoothed.variance[:, 0], np.diag(covariance)[:200])
    # The two chains only imitate the links between steps, but get a long gap's mean right.
    responses = simulate(smoothed.link, np.tile(np.eye(200)[:, None, :, None], (1, 2, 1, 1)))
    in_mean = (responses * np.sqrt(smoothed.chains))[:, :, 60:180].mean(axis=2)
    assert np.sum(in_mean**2) == pytest.approx(covariance[60:180, 60:180].mean(), rel=0.05)


def test_a_drift_that_many_series_share_is_recovered():
    shocks = np.random.default_rng(0).normal(size=(2, 2500, 100))
    fast, slow = (
        lfilter([np.sqrt(1 - decay**2)], [1, -decay], part, axis=0)[500:]
        for decay, part in zip(np.exp([-1 / 2, -1 / 80]), shocks, strict=True)
    )
    found = Persistence.of(0.7**0.5 * fast + 0.3**0.5 * slow, np.arange(2000.0), drift=None)
    shares, scales = (np.median(part, axis=1) for part in found.chains)
    np.testing.assert_allclose(shares, [0.7, 0.3], atol=0.06)
    np.testing.assert_allclose(scales, [2, 80], rtol=0.3)
    assert Persistence.of(fast, np.arange(2000.0), drift=None).drift.max() < 0.02

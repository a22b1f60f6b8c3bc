"""What all layers learn together."""

import numpy as np
import pytest
from scipy.signal import lfilter
from scipy.stats import skew

import climate_oilmm as co


@pytest.mark.parametrize(
    ("link", "kept"), [(np.square, [0, 3]), (lambda z: np.sin(2 * z), [3])], ids=["even", "odd"]
)
def test_only_a_mode_that_is_nonlinear_keeps_its_nonlinear_term(link, kept):
    rng = np.random.default_rng(0)
    z = lfilter([0.7], [1, -0.7], rng.normal(size=(400, 4)), axis=0)
    z[:, 1] += z[:, 0]
    z[:, 3] = 0.3 * z[:, 3] + link(z[:, 0])
    z -= z.mean(axis=0)
    pooled, t = co.GPAR(lags=1, pooled=True), np.arange(400.0)
    assert pooled.fit(t, z).__process__().record.chain.nonlinear_layers == kept
    straight = co.GPAR(lags=1, pooled=True, nonlinear=False).fit(t, z)
    assert pooled.log_density(t, z) > straight.log_density(t, z) + 50


def test_gaussian_modes_keep_no_nonlinear_term():
    for seed in range(4):
        z = lfilter([0.4], [1, -0.9], np.random.default_rng(seed).normal(size=(300, 8)), axis=0)
        fitted = co.GPAR(lags=1, pooled=True).fit(np.arange(300.0), z - z.mean(axis=0))
        assert not fitted.__process__().record.chain.nonlinear_layers


@pytest.mark.parametrize("missing", [0.0, 0.05])
def test_samples_keep_the_skew_of_a_quadratic_link_that_feeds_back(missing):
    """The second mode is the first's square plus red noise, and that noise drives the first."""
    rng = np.random.default_rng(0)
    z = np.zeros((1000, 2))
    for t in range(1, len(z)):
        z[t] = [[0.8, -0.15], [0.0, 0.6]] @ z[t - 1] + 0.45 * rng.normal(size=2)
    z[:, 1] += 0.4 * z[:, 0] ** 2
    z -= z.mean(axis=0)
    seen = np.where(rng.random(z.shape) < missing, np.nan, z)
    fitted = co.GPAR(lags=1, pooled=True).fit(np.arange(1000.0), seen)
    draws = fitted.sample(np.arange(1000.0, 1100), 200)[:, 20:].reshape(-1, 2)
    assert skew(draws[:, 0]) == pytest.approx(skew(z[:, 0]), abs=0.3)
    assert skew(draws.sum(axis=1)) > skew(z.sum(axis=1)) / 2


def test_the_noise_of_a_long_record_is_not_learned_from_one_calm_stretch():
    t = np.arange(6000.0)
    shocks = np.random.default_rng(0).normal(size=6000) * np.where(t < 3500, 1.0, 0.2)
    z = lfilter([1], [1, -0.7], shocks)[:, None]
    _, covariance = co.GPAR(lags=1, pooled=True).fit(t, z).predict([6000.0])
    assert covariance.item() == pytest.approx(shocks.var(), rel=0.25)

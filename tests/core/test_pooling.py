"""What all layers learn together."""

import numpy as np
import pytest
from scipy.signal import lfilter

import climate_oilmm as co


@pytest.mark.parametrize("link", [np.square, lambda z: np.sin(2 * z)], ids=["even", "odd"])
def test_only_a_mode_that_is_nonlinear_keeps_its_nonlinear_term(link):
    rng = np.random.default_rng(0)
    z = lfilter([0.7], [1, -0.7], rng.normal(size=(400, 4)), axis=0)
    z[:, 1] += z[:, 0]
    z[:, 3] = 0.3 * z[:, 3] + link(z[:, 0])
    z -= z.mean(axis=0)
    pooled, t = co.GPAR(lags=1, pooled=True), np.arange(400.0)
    assert pooled.fit(t, z).__process__().record.chain.nonlinear_layers == [3]
    straight = co.GPAR(lags=1, pooled=True, nonlinear=False).fit(t, z)
    assert pooled.log_density(t, z) > straight.log_density(t, z) + 50


def test_the_noise_of_a_long_record_is_not_learned_from_one_calm_stretch():
    t = np.arange(6000.0)
    shocks = np.random.default_rng(0).normal(size=6000) * np.where(t < 3500, 1.0, 0.2)
    z = lfilter([1], [1, -0.7], shocks)[:, None]
    _, covariance = co.GPAR(lags=1, pooled=True).fit(t, z).predict([6000.0])
    assert covariance.item() == pytest.approx(shocks.var(), rel=0.25)

"""Swings of a known period, damping and shape are recovered."""

import numpy as np
import pytest
import xarray as xr
from numpy.testing import assert_allclose

import climate_oilmm as co
from tests.model import known_fields as known

LINEAR = {"n_modes": 3, "learn_basis": False, "latent": co.GPAR(lags=2, nonlinear=False)}


@pytest.mark.parametrize(("travels", "precursor"), [(True, 1.2), (False, 0.0)])
def test_a_known_oscillation_is_recovered(travels, precursor):
    model = co.fit(known.oscillating(0, 20, 15, travels=travels), **LINEAR)
    found = model.oscillations().sel(oscillation=1)
    assert found.period == pytest.approx(20, rel=0.1)
    assert found.damping_time == pytest.approx(15, rel=0.6)
    assert found.significant
    shapes = found.pattern.sel(phase=["precursor", "peak"]).values @ known.WAVES.T / known.PLACES
    assert_allclose(shapes * np.sign(shapes[1, 0]), [[0, precursor, 0], [2, 0, 0]], atol=0.35)
    xr.testing.assert_allclose(model.rotate("varimax").oscillations(), model.oscillations())


def test_red_noise_has_no_significant_oscillation():
    assert co.fit(known.field(0), **LINEAR).oscillations().significant.sum() == 0


def test_the_weights_of_the_past_are_those_of_a_forecast():
    """With no kernel to speak of, they give the next step, through the chain too."""
    rng = np.random.default_rng(0)
    z = known.red(rng, 300, 2, 0.8) @ [[3, 2], [0, 0.5]]
    kernel = co.kernels.Matern(0.5, scale=0.01, variance=1e-4)
    latent = co.GPAR(kernel=kernel, lags=1, memory=4, nonlinear=False).fit(np.arange(300.0), z)
    weights = latent.__process__().lag_weights()
    expected = np.einsum("lab,lb->a", weights, z[:-5:-1])
    assert_allclose(latent.predict([300.0])[0][0], expected, atol=0.05)


def test_several_fields_each_get_their_patterns():
    data = known.oscillating(0, 20, 15, travels=True, n=120)
    found = co.fit({"a": data[:, ::2], "b": data[:, 1:9]}, **LINEAR).oscillations()
    assert found["period"][0] == pytest.approx(20, rel=0.2)
    assert found["b"]["b_pattern"].shape[1:] == (2, 8)


def test_a_latent_without_lags_gets_the_remedy(grid):
    with pytest.raises(co.InputError, match="lags=2"):
        known.quick_fit(grid[:36], n_modes=1).oscillations()

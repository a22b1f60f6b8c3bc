"""Fits, fills and forecasts all come from one generative model."""

import numpy as np
import pytest
import xarray as xr
from numpy.testing import assert_allclose

import climate_oilmm as co
from tests.core import references
from tests.model import fields

BARE = {"climatology": False, "trend": False, "residual": False, "seasonal_spread": False}


@pytest.mark.parametrize("with_record", [True, False])
def test_filling_empty_steps_after_a_record_is_forecasting(fitted, with_record):
    model, data = fitted
    forecast = model.forecast(6)
    empty = xr.full_like(forecast.mean, np.nan)
    filled = model.fill(xr.concat([data, empty], "time") if with_record else empty)
    for view in (lambda p: p, lambda p: p.spatial_mean()):
        assert_allclose(view(filled).std[-6:], view(forecast).std, rtol=0.05)
        assert (abs(view(filled).mean[-6:] - view(forecast).mean) < 0.1 * view(forecast).std).all()


def dense_covariance(model, data, steps):
    """Of the anomalies, from the definition: H x, plus noise in the complement of the basis."""
    fitted = model._fitted
    H, S = fitted.state.factors.patterns.T, np.diag(fitted.state.remainder.noise)
    S = S - H @ np.linalg.inv(H.T @ np.linalg.solve(S, H)) @ H.T
    t, latent = np.arange(float(steps)), fitted.process.latent
    modes = [
        np.kron(references.mode_covariance(latent, i, t), np.outer(h, h)) for i, h in enumerate(H.T)
    ]
    anomalies = data.values.reshape(len(data), -1) - fitted.state.climatology.coefficients[0]
    return sum(modes) + np.kron(np.eye(steps), S), anomalies


@pytest.mark.parametrize("noise", ["isotropic", "per_output"])
def test_the_labelled_likelihood_is_that_of_a_dense_gaussian(noise):
    data = fields.grid(24, (3, 3))
    model = co.fit(data, n_modes=2, latent=co.GPAR(markov=0), noise=noise, **BARE)
    covariance, anomalies = dense_covariance(model, data, 24)
    expected = references.observed_log_density(covariance, anomalies)
    assert model.log_likelihood == pytest.approx(expected, abs=1e-5)


def test_labelled_forecasts_and_fills_are_those_of_a_dense_gaussian():
    data = fields.stations(30, 16)
    data -= data.groupby("time.month").mean().sel(month=data.time.dt.month).values * 0.9
    model = co.fit(data[:24], n_modes=3, latent=co.GPAR(markov=0), **BARE)
    gappy = data.copy()
    gappy[24:27], gappy[27:] = fields.with_gaps(data[24:27]), np.nan
    covariance, anomalies = dense_covariance(model, gappy, 30)
    mean, covariance = references.conditional(covariance, anomalies)
    std = np.sqrt(np.diag(covariance).clip(0)).reshape(mean.shape)
    filled, hidden = model.fill(gappy), gappy.isnull().values
    level = model._fitted.state.climatology.coefficients[0]
    assert np.abs((filled.mean.values - level - mean)[hidden] / std[hidden]).max() < 0.2
    assert_allclose(filled.std.values[hidden], std[hidden], rtol=0.12)

"""The default model finds seasonal dynamics, memory and regional trends only where they exist."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.stats import multivariate_normal

import climate_oilmm as co
from climate_oilmm.core.gpar.chain import NOISE_FLOOR
from climate_oilmm.core.latents.adapter import process_of
from tests.model import fields
from tests.model.fields import rms

SEASONAL = {"lags": 1, "memory": (3, 12), "period": 12, "pooled": True, "nonlinear": False}


def with_barrier(n, seed=0):
    """A mode that is stirred and forgets in spring, and persists quietly through the autumn."""
    rng, spring = np.random.default_rng(seed), np.cos(2 * np.pi * (np.arange(n) - 3) / 12)
    mode, shocks = np.zeros(n), rng.standard_normal(n) * 0.4 * np.exp(0.6 * spring)
    for t in range(1, n):
        mode[t] = (0.8 - 0.25 * spring[t]) * mode[t - 1] + shocks[t]
    return mode


def test_samples_show_a_spring_barrier():
    data = fields.grid(480, (3, 3)) * 0.05 + with_barrier(480)[:, None, None]
    forecast = co.fit(data, n_modes=1).forecast(36).spatial_mean()
    members = forecast.sample(600).values
    truth = with_barrier(24_000, seed=1).reshape(-1, 24)
    for month in (1, 7):
        found, expected = (
            np.corrcoef(a[:, [month, month + 4]].T)[0, 1] for a in (members[:, 12:], truth)
        )
        assert found == pytest.approx(expected, abs=0.15)
    assert_allclose(members.std(axis=0), forecast.std, rtol=0.12)
    assert_allclose(forecast.std[24:], truth.std(axis=0)[:12], rtol=0.25)


def test_priors_widen_only_for_the_parents_that_matter():
    rng = np.random.default_rng(0)
    seasonal = np.column_stack([with_barrier(600, seed) for seed in range(4)])
    plain = np.column_stack([fields.red_noise(rng, 600, 0.8) for _ in range(4)])
    wide, narrow = (
        process_of(co.GPAR(**SEASONAL).fit(np.arange(600.0), z)).record.chain.centres
        for z in (seasonal, plain)
    )
    assert wide["seasonal own lag 1"] > 8 * narrow["seasonal own lag 1"]
    assert max(width for name, width in narrow.items() if "other" in name) < 0.003


@pytest.mark.parametrize("solver", ["dense", "linear"])
def test_the_seasonal_density_and_its_gradient_are_those_of_a_dense_gaussian(solver):
    t, z = np.arange(50.0), with_barrier(50)[:, None]
    latent = co.GPAR(lags=1, memory=(3, 6), period=12, pooled=True, solver=solver).fit(t, z)
    process = process_of(latent)
    theta, (scale,) = process.record.thetas[0], process.units.scale
    angle, apart = 2 * np.pi * (t - t.mean()) / 12, np.abs(t[:, None] - t)
    waves = np.column_stack([f(k * angle) for k in (1, 2) for f in (np.cos, np.sin)])

    def density(z):
        K = np.diag(np.exp(theta[0] + waves @ theta[-4:]) + NOISE_FLOOR + (t == 0))
        K += np.exp(theta[1] - apart / np.exp(theta[2]))
        for steps, (own, _, seasonal, _) in zip(
            (1, 3, 6), np.exp(theta[3:-4]).reshape(3, 4), strict=True
        ):
            past = (np.tri(50, k=-1) - np.tri(50, k=-1 - steps)) @ z / steps / scale
            K += past @ past.T * (own + seasonal * np.cos(2 * np.pi * apart / 12))
        return multivariate_normal(cov=K * scale**2).logpdf(z[:, 0])

    assert latent.log_density(t, z) == pytest.approx(density(z))
    step = 1e-5 * (t == 20)[:, None]
    slope = (density(z + step) - density(z - step)) / 2e-5
    assert latent.log_density_gradient(t, z)[20, 0] == pytest.approx(slope, rel=1e-4)


@pytest.mark.parametrize("contrast", [0.0, 6.0])
def test_trends_are_drawn_to_the_regions_unless_they_plainly_differ(contrast):
    data = fields.grid(240)
    slopes = 2 + contrast * fields.patterns(data.lat.values[:, None], data.lon.values)[1]
    model = co.fit(data + np.linspace(0, 1, 240)[:, None, None] * slopes, n_modes=3)
    line = model.inverse_transform(0 * model.latents[[0, 228]])
    found = (line[1] - line[0]).values * 239 / 228
    assert rms(found - found.mean() - (slopes - slopes.mean())) < 0.15 + 0.1 * contrast


@pytest.mark.slow
def test_a_long_mean_of_filled_values_allows_for_stations_that_drift():
    rng, truth = np.random.default_rng(0), fields.stations(360, 45)
    truth += 0.4 * np.transpose([fields.red_noise(rng, 360, 0.98) for _ in range(45)])
    starts = np.arange(45) % 3 * 120
    hidden = np.arange(360)[:, None] // 120 * 120 == starts
    filled = truth.where(~hidden).oilmm.fill(n_modes=3, latent=co.GPAR(markov=0), learn_basis=False)
    decades = filled.rolling_mean(120)
    errors, at = decades.mean - truth.rolling(time=120).mean(), (starts, range(45))
    assert 0.7 < rms(errors.values[at]) / rms(decades.std.values[at]) < 1.4

"""Each kind of distribution, against SciPy's or against a large sample."""

from types import SimpleNamespace

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats

from climate_oilmm.core.distributions import (
    LEVELS,
    Ensemble,
    Gaussian,
    GaussianMixture,
    Quantiles,
    Transformed,
)

ONE = np.ones((1, 1))
SCORES = stats.norm.ppf((np.arange(30_000) + 0.5) / 30_000)
CENSORED = SimpleNamespace(floor=0.0, to_scores=np.sqrt, to_values=lambda z: z.clip(0) ** 2)


def gaussian():
    return Gaussian(2 * ONE, 3 * ONE), 2 + 3 * SCORES


def mixture():
    draws = np.array([[-2.0], [0.5], [1.5]])
    found = GaussianMixture(ONE, ONE * np.sqrt(4 + 4 * draws.var()), lambda _: (2 * ONE, draws))
    return found, (1 + 2 * draws + 2 * SCORES).ravel()


def ensemble():
    sample = np.rint(2 * SCORES)
    return Ensemble(sample[::-1, None, None]), sample


def quantiles():
    sample = (1 + SCORES).clip(0)
    return Quantiles(np.quantile(sample, LEVELS)[:, None, None]), sample


def transformed():
    sample = 2 * ((0.5 + SCORES).clip(0) ** 2 - 1)
    moments = sample.mean() * ONE, sample.std() * ONE
    return Transformed(*moments, Gaussian(ONE / 2, ONE), CENSORED, 1.0, 2.0), sample


KINDS = [gaussian, mixture, ensemble, quantiles, transformed]


@pytest.mark.parametrize("kind", KINDS)
def test_statistics_are_those_of_a_large_sample(kind):
    distribution, sample = kind()
    # Fifty quantiles place the edge of a point mass only to a percent or so.
    tolerance = 0.015 if kind is quantiles else 1e-3
    values = np.array([-3.0, -2.0, 0.0, 0.7, 2.0])[:, None, None]
    levels = np.array([0.1, 0.5, 0.8])
    assert_allclose(distribution.mean, sample.mean(), atol=tolerance)
    assert_allclose(distribution.std, sample.std(), atol=tolerance)
    for strict, below in (False, sample <= values), (True, sample < values):
        assert_allclose(distribution.cdf(values, strict)[..., 0], below.mean(-1), atol=tolerance)
    assert_allclose(distribution.quantile(levels).ravel(), np.quantile(sample, levels), atol=2e-3)
    pairs = np.abs(sample - np.random.default_rng(0).permutation(sample)).mean()
    _, crps = distribution.pit_and_crps(3 * ONE, np.random.default_rng(0))
    assert_allclose(crps, np.abs(sample - 3).mean() - pairs / 2, rtol=0.02)


@pytest.mark.parametrize("kind", KINDS)
def test_the_pit_of_its_own_values_is_uniform(kind):
    distribution, sample = kind()
    observed = np.sort(sample)[:: len(sample) // 1000, None, None]
    pit, _ = distribution.pit_and_crps(observed, np.random.default_rng(0))
    assert stats.kstest(pit.ravel(), "uniform").statistic < 0.03


@pytest.mark.parametrize("kind", KINDS)
def test_a_missing_value_has_no_probability(kind):
    assert np.isnan(kind()[0].cdf(np.nan * ONE)).all()


def test_a_gaussian_without_spread_is_a_point_mass():
    certain = Gaussian(np.ones(3), np.zeros(3))
    values = np.arange(3.0)
    assert_allclose(certain.cdf(values), [0, 1, 1])
    assert_allclose(certain.cdf(values, strict=True), [0, 0, 1])
    assert_allclose(certain.pit_and_crps(values, np.random.default_rng(0))[1], [1, 0, 1], atol=1e-8)


def spread_of(draws, noise):
    return np.sqrt(np.mean(draws**2) + noise**2)


def test_pooling_many_draws_keeps_a_skewed_mixture():
    draws = np.random.default_rng(0).exponential(size=1000) - 1
    found = GaussianMixture(0 * ONE, ONE * spread_of(draws, 0.3), lambda _: (ONE, draws[:, None]))
    levels = np.array([0.01, 0.1, 0.5, 0.9, 0.99])
    below = stats.norm.cdf(found.quantile(levels)[:, 0], draws, 0.3).mean(axis=1)
    assert_allclose(below, levels, atol=0.003)


@pytest.mark.parametrize("spread", [0.05, 0.3])
def test_pooling_keeps_the_tails_of_a_mixture_with_two_peaks(spread):
    rng = np.random.default_rng(0)
    draws = np.sign(rng.normal(size=512) - 0.5) + 0.05 * rng.normal(size=512)
    draws -= draws.mean()
    found = GaussianMixture(
        0 * ONE, ONE * spread_of(draws, spread), lambda _: (ONE, draws[:, None])
    )
    tails = np.array([0.001, 0.01])
    below = stats.norm.cdf(found.quantile(tails)[:, 0], draws, spread).mean(axis=1)
    above = stats.norm.sf(found.quantile(1 - tails)[:, 0], draws, spread).mean(axis=1)
    assert_allclose([below, above], [tails, tails], rtol=0.05)


@pytest.mark.parametrize("spread", [0.05, 1.0, 20.0])
def test_quantiles_invert_a_mixture_with_two_modes(spread):
    draws = np.random.default_rng(0).normal(size=20) + np.repeat([-4, 4], 10)
    found = GaussianMixture(
        0 * ONE, ONE * spread_of(draws, spread), lambda _: (ONE, draws[:, None])
    )
    levels = np.array([0.01, 0.3, 0.95])
    values = found.quantile(levels)
    below = stats.norm.cdf(values[:, 0], draws, spread).mean(axis=1)
    assert_allclose(below, levels, atol=1e-5)
    assert_allclose(found.cdf(values).ravel(), below, atol=1e-10)

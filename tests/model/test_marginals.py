import numpy as np
import pytest
import xarray as xr
from numpy.testing import assert_allclose
from scipy import integrate, stats

import climate_oilmm as co
from climate_oilmm.model.marginals.fitting import KINDS
from climate_oilmm.model.marginals.gamma import SHAPES, Gamma, shape_of
from climate_oilmm.model.marginals.scores import truncated_normal
from climate_oilmm.model.marginals.transforms import Marginal, MarginalFit

CASES = [(1e-4, SHAPES[70]), (0.3, SHAPES[35]), (0.9, SHAPES[22])]


def exact_amount(score, dry, shape):
    return stats.gamma.isf(min(stats.norm.sf(score) / (1 - dry), 1), shape, scale=40 / shape)


@pytest.mark.parametrize(("dry", "shape"), CASES)
def test_scores_and_amounts_agree_with_scipy(dry, shape):
    gamma, scores = Gamma(np.array([[dry], [shape], [40]])), np.linspace(-4, 7, 45)
    amounts = np.array([exact_amount(score, dry, shape) for score in scores])
    assert_allclose(gamma.to_values(scores), amounts, rtol=3e-4, atol=1e-4)
    assert_allclose(gamma.to_scores(amounts), scores.clip(stats.norm.ppf(dry)), atol=1e-7)
    assert not gamma.to_values(scores)[amounts == 0].any()


@pytest.mark.parametrize(("dry", "shape"), CASES)
@pytest.mark.parametrize(("mean", "std"), [(0, 1), (1.5, 0.3), (-1, 0.6)])
def test_moments_agree_with_adaptive_integration(dry, shape, mean, std):
    def expected(function):
        def part(z):
            return function(z, exact_amount(z, dry, shape)) * stats.norm.pdf(z, mean, std)

        return integrate.quad(part, stats.norm.ppf(dry), 9, epsrel=1e-5)[0]

    first, second = expected(lambda z, x: x), expected(lambda z, x: x**2)
    wanted = first, np.sqrt(second - first**2), expected(lambda z, x: x * (z - mean)) / std**2
    found = Gamma(np.array([[dry], [shape], [40]])).moments(np.array([mean]), np.array([std]))
    assert_allclose(np.ravel(found), wanted, rtol=3e-3)


@pytest.mark.parametrize("shape", [0.4, 2, 50])
def test_the_shape_is_that_of_maximum_likelihood(shape):
    values = np.random.default_rng(0).gamma(shape, size=500)
    found = shape_of(np.log(values.mean()) - np.log(values).mean())
    assert_allclose(found, stats.gamma.fit(values, floc=0)[0], rtol=0.02)


def test_cut_draws_are_those_of_a_truncated_normal():
    uniform = np.linspace(0.01, 0.99, 9)
    for limit in (0.5, -30.0):
        wanted = stats.truncnorm.ppf(uniform, -np.inf, (limit - 1) / 2, loc=1, scale=2)
        assert_allclose(truncated_normal(limit, 1.0, 2.0, uniform), wanted)


class Halved(Marginal):
    """A kind with no floor, whose results are known: those of a Gaussian variable."""

    name = "halved"

    @classmethod
    def fit(cls, sample):
        return MarginalFit(np.full((1, len(sample.in_season), sample.values.shape[1]), 2.0))

    def to_scores(self, values):
        return values / self.parameters[0]

    def to_values(self, scores):
        return scores * self.parameters[0]

    def log_jacobian(self, values):
        return 0 * values - np.log(self.parameters[0])


def test_a_linear_transform_gives_the_results_of_none(monkeypatch, network):
    monkeypatch.setitem(KINDS, Halved.name, Halved)
    plain, halved = (co.fit(network, n_modes=3, distribution=d) for d in ("normal", "halved"))
    for view in lambda p: p, lambda p: p.anomaly().rolling_mean(2), lambda p: p.regrid(2.0):
        expected = view(plain.forecast(2))
        found = view(halved.forecast(2))
        size = float(expected.std.mean())
        assert_allclose(found.mean, expected.mean, atol=0.02 * size)
        assert_allclose(found.std, expected.std, rtol=0.12)
        assert_allclose(found.exceedance(expected.quantile(0.8)).mean(), 0.2, atol=0.02)


def test_the_skewed_fit_recovers_a_known_sinh_arcsinh_shape():
    days = xr.date_range("2001", periods=1461)
    scores = np.random.default_rng(0).standard_normal((len(days), 12))
    values = 3 * np.sinh((np.arcsinh(scores) + 0.4) / 1.2)
    data = xr.DataArray(values, {"time": days}, ("time", "station"), "tmax")
    model = co.fit(data, n_modes=1, learn_basis=False, latent=co.GPAR(nonlinear=False))
    skew, log_tail = model._fitted.state.marginals.table[4:].mean(axis=(1, 2))
    assert_allclose([skew, np.exp(log_tail)], [0.4, 1.2], atol=0.08)

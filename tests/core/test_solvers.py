import numpy as np
import pytest

from climate_oilmm.core.gpar.chain import Chain, Steps
from climate_oilmm.core.gpar.dense import DenseProcess, factorise
from climate_oilmm.core.gpar.state_space import StateSpaceProcess
from climate_oilmm.core.gpar.training import Objective
from climate_oilmm.core.kernels import (
    Extent,
    Linear,
    Matern,
    Periodic,
    RationalQuadratic,
    SquaredExponential,
)
from climate_oilmm.core.latents.evidence import Evidence
from climate_oilmm.errors import InputError
from tests.checks import finite_differences

STATE_SPACE = Matern(0.5) + Matern(1.5) + Matern(2.5) + Periodic(7.0) + Linear()
ANY = SquaredExponential() * Periodic(5.0) + RationalQuadratic() + Matern(2.5) * Linear()


def problem(kernel, *, dense, nonlinear=True, regular=False, markov=None):
    rng = np.random.default_rng(0)
    t = np.arange(30.0) if regular else np.sort(rng.choice(45, 30, replace=False)) - 20.0
    chain = Chain(kernel, Extent(1.0, 45.0), 3, markov, 2, True, nonlinear, 1, dense)
    steps = Steps(t[:, None], chain, rng.normal(size=(30, 1)))
    thetas = [layer.start + 0.3 * rng.normal(size=len(layer.start)) for layer in chain.layers]
    evidence = Evidence.from_noise(rng.normal(size=(30, 3)), rng.uniform(0, 0.3, (30, 3)))
    return Objective.of(chain, steps, evidence), thetas, evidence.mean


@pytest.mark.parametrize(
    ("kernel", "dense", "regular"),
    [
        (ANY, True, False),
        (STATE_SPACE, True, False),
        (STATE_SPACE, False, False),
        (Matern(1.5), False, True),
        (Periodic(6.0), False, True),
    ],
)
def test_every_gradient_matches_finite_differences(kernel, dense, regular):
    objective, thetas, z = problem(kernel, dense=dense, regular=regular)
    _, by_thetas, by_z = objective(thetas, z)
    ends = np.cumsum([len(theta) for theta in thetas])[:-1]
    expected = finite_differences(
        lambda flat: objective(np.split(flat, ends), z)[0], np.concatenate(thetas)
    )
    np.testing.assert_allclose(np.concatenate(by_thetas), expected, atol=2e-6)
    expected = finite_differences(lambda z: objective(thetas, z)[0], z)
    np.testing.assert_allclose(by_z, expected, atol=2e-6)


@pytest.mark.parametrize(("nonlinear", "tolerance"), [(False, 1e-8), (True, 0.01)])
def test_linear_solver_agrees_with_dense(nonlinear, tolerance):
    scores = []
    for dense in (True, False):
        objective, thetas, z = problem(STATE_SPACE, dense=dense, nonlinear=nonlinear)
        scores.append(objective(thetas, z))
    assert scores[1][0] == pytest.approx(scores[0][0], abs=tolerance)
    np.testing.assert_allclose(scores[1][2], scores[0][2], atol=tolerance)


def test_matrix_that_cannot_be_factorised_names_the_mode():
    singular = np.ones((4, 4))
    factor = factorise(singular, 2)
    np.testing.assert_allclose(factor @ factor.T, singular, atol=1e-6)
    with pytest.raises(InputError, match="mode 3"):
        factorise(singular - 0.5 * np.eye(4), 2)


@pytest.mark.parametrize("scale", [0.01, 5.0, 1e5])
@pytest.mark.parametrize("nu", [0.5, 1.5, 2.5])
def test_the_filter_equals_a_dense_factor_at_any_scale_and_with_repeated_times(nu, scale):
    rng = np.random.default_rng(0)
    x = np.sort(rng.integers(0, 400, 300)).astype(float)[:, None]
    noise = rng.choice([1e-2, 1.0, 1e8], 300)
    kernel = Matern(nu) + Matern(0.5)
    theta = np.log([0.7, scale, 0.1, 3.0])
    chain = Chain(kernel, Extent(1.0, 400.0), 1, None, 0, True, True, 0, False)
    terms = [(nu, *theta[:2]), (0.5, *theta[2:])]
    values = rng.normal(size=(300, 20))
    later = np.array([[400.0], [401.0], [430.0]])

    def results(process):
        white, states = process.filter(values)
        ahead = process.mean_at(later, states[-1]), process.covariance_at(later)
        return white, process.whiten_transposed(white), process.precision_diagonal, *ahead

    found = results(StateSpaceProcess(terms, Steps(x, chain, x[:, :0]), noise))
    for own, dense in zip(found, results(DenseProcess(kernel, theta, x, noise, 0)), strict=True):
        np.testing.assert_allclose(own, dense, atol=1e-4 * np.abs(dense).max())

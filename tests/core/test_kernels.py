import numpy as np
import pytest
from sklearn.gaussian_process import kernels as peers

from climate_oilmm import GPAR, InputError
from climate_oilmm.core.gpar.dense import kernel_matrix
from climate_oilmm.core.kernels import (
    Linear,
    Matern,
    Periodic,
    RationalQuadratic,
    SquaredExponential,
    kernel_from_dict,
)

X = np.random.default_rng(0).uniform(-5, 5, (9, 1))


@pytest.mark.parametrize(
    ("kernel", "parameters", "peer"),
    [
        *((Matern(nu), [0.7, 2], 0.7 * peers.Matern(2, nu=nu)) for nu in (0.5, 1.5, 2.5)),
        (SquaredExponential(), [0.7, 2], 0.7 * peers.RBF(2)),
        (RationalQuadratic(), [0.7, 2, 3], 0.7 * peers.RationalQuadratic(2, 3)),
        (Periodic(4.0), [0.7, 1.3], 0.7 * peers.ExpSineSquared(1.3, 4)),
        (
            SquaredExponential() * Periodic(4.0) + Linear(),
            [0.7, 2, 1, 1.3, 0.2],
            0.7 * peers.RBF(2) * peers.ExpSineSquared(1.3, 4) + 0.2 * peers.DotProduct(0),
        ),
    ],
)
def test_kernels_equal_those_of_scikit_learn_and_survive_saving(kernel, parameters, peer):
    np.testing.assert_allclose(kernel_matrix(kernel, np.log(parameters), X, X), peer(X), atol=1e-12)
    assert kernel_from_dict(kernel.to_dict()) == kernel


def test_fourier_features_reproduce_the_periodic_kernel():
    features = Periodic(4.0).features(np.log([0.7, 0.6]), X[:, 0])[0]
    expected = (0.7 * peers.ExpSineSquared(0.6, 4))(X)
    np.testing.assert_allclose(features @ features.T, expected, atol=1e-8)


@pytest.mark.parametrize("solver", ["dense", "linear"])
def test_a_cycle_and_a_trend_are_carried_far_ahead(solver):
    def signal(t):
        return np.sin(2 * np.pi * t / 12)[:, None] + (t[:, None] - 30) / 40

    t, later = np.arange(61.0), np.arange(100.0, 112)
    z = signal(t) + 0.05 * np.random.default_rng(0).normal(size=(61, 1))
    mean, _ = GPAR(kernel=Periodic(12) + Linear(), solver=solver).fit(t, z).predict(later)
    np.testing.assert_allclose(mean, signal(later), atol=0.1)


def test_a_kernel_that_is_not_positive_definite_names_the_mode():
    # A function of distance that is periodic is a valid kernel in one dimension only.
    x = np.random.default_rng(0).uniform(0, 20, (60, 2))
    with pytest.raises(InputError, match=r"mode 1 is not positive definite"):
        GPAR(kernel=Periodic(3.0, variance=5)).fit(x, np.sin(x))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: Matern(2.0), "nu must be"),
        (lambda: Matern(scale=-1), "scale must be positive"),
        (lambda: Periodic(0), "period must be positive"),
        (lambda: GPAR(kernel="matern"), "not a kernel"),
        (lambda: GPAR(kernel=SquaredExponential(), solver="linear").fit(X, X), "Change the kernel"),
    ],
)
def test_unusable_kernels_are_explained(call, message):
    with pytest.raises(InputError, match=message):
        call()

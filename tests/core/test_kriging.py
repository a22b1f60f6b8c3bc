import numpy as np
import pytest
from scipy.spatial.distance import cdist

from climate_oilmm.core.kriging import ordinary_kriging
from climate_oilmm.core.residual.local import LocalCorrelation
from climate_oilmm.core.residual.neighbours import Neighbourhood


@pytest.mark.parametrize("largest_noise", [0.0, 0.1, 5.0])
def test_noisy_observations_give_the_dense_posterior_at_and_between_them(largest_noise):
    rng = np.random.default_rng(0)
    positions = rng.uniform(0, 5, (11, 3))
    positions[1] = positions[0]
    values = np.where(rng.random((6, 11)) < 0.6, rng.normal(size=(6, 11)), np.nan)
    values[2] = np.nan
    noise = rng.uniform(0, largest_noise, values.shape)
    targets = np.arange(11)
    near = np.column_stack([targets, Neighbourhood(positions).candidates(targets)])
    local = LocalCorrelation(0.8, 2.0)
    mean, variance = local.krige(values, positions, targets, near, np.ones((6, 11), bool), noise)

    prior = 0.8 * np.exp(-cdist(positions, positions) / 2) + 0.2 * np.eye(11)
    for step, seen in enumerate(np.isfinite(values)):
        among = prior[np.ix_(seen, seen)] + np.diag(noise[step, seen])
        gain = np.linalg.solve(among, prior[seen]).T
        np.testing.assert_allclose(mean[step], gain @ values[step, seen], atol=1e-10)
        np.testing.assert_allclose(variance[step], np.diag(prior - gain @ prior[seen]), atol=1e-10)


@pytest.mark.parametrize("count", [1, 7])
def test_ordinary_kriging_solves_the_system_with_a_lagrange_multiplier(count):
    roots = np.random.default_rng(0).normal(size=(2, count + 5, 30))
    joint = roots @ roots.transpose(0, 2, 1)
    group = np.array([0, 0, 1, 1, 0])
    targets = count + np.arange(5)
    among = joint[:, :count, :count]
    cross = joint[group, targets, :count]
    prior_variance = joint[group, targets, targets]
    weights, variance = ordinary_kriging(among.T.copy(), cross.T, prior_variance, group)

    for j in range(5):
        system = np.pad(among[group[j]], (0, 1), constant_values=1)
        system[-1, -1] = 0
        right = np.append(cross[j], 1)
        solution = np.linalg.solve(system, right)
        np.testing.assert_allclose(weights[:, j], solution[:-1], atol=1e-10)
        assert variance[j] == pytest.approx(prior_variance[j] - solution @ right)


def test_the_nearest_others_are_those_of_a_full_search_even_at_a_repeated_position():
    positions = np.random.default_rng(0).normal(size=(30, 2))
    positions[1] = positions[0]
    distances = cdist(positions, positions) + np.diag(np.full(30, np.inf))
    found = Neighbourhood(positions).others(np.arange(30), 4)
    np.testing.assert_allclose(np.take_along_axis(distances, found, 1), np.sort(distances)[:, :4])

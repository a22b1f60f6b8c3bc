"""The formulas for the factors and the remainder, against the dense Gaussian of their shocks."""

from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import sparse

from climate_oilmm.core.arrays import pack
from climate_oilmm.model.conditioning.observations import PathObservations
from climate_oilmm.model.conditioning.paths import Paths, given_path
from climate_oilmm.model.conditioning.series import CoefficientErrors, Series
from climate_oilmm.model.prediction.affine import run_means
from climate_oilmm.model.prediction.loadings import Loadings

N, K, M = 6, 4, 2
TIMES = {
    "steps": sparse.eye_array(N, format="csr")[[4, 0, 2]],
    "means": run_means([[0, 1, 2], [1, 2, 3], [5]], N),
    "signed": sparse.csr_array([[1.0, 0, 0, -2, 0, 1]]),
}


def draw_covariance(draws):
    deviations = draws - draws.mean(axis=0)
    return np.einsum("dta,dtb->tab", deviations, deviations) / len(draws)


def example(mixed):
    """Paths, and their (step, factor, step, factor) covariance from its definition."""
    rng = np.random.default_rng(0)
    slow, link = rng.random((2, 2, N, K))
    white, gain = rng.random((2, N, K))
    design = rng.normal(size=(N, 3))
    errors = np.stack([np.cov(rng.normal(size=(3, 9))) for _ in range(K)])
    draws = rng.normal(size=(20, N, M))
    draws = np.vstack([draws, -draws])
    mixing = rng.normal(size=(N, K, K)) if mixed else np.tile(np.eye(K), (N, 1, 1))
    dense = np.zeros((N, K, N, K))
    dense[:, :M, :, :M] = np.einsum("dsa,dtb->satb", draws, draws) / len(draws)
    for s, t, k in np.ndindex(N, N, K):
        kept = link[:, min(s, t) : max(s, t), k].prod(axis=1)
        steady = gain[s, k] * gain[t, k] * design[s] @ errors[k] @ design[t]
        chains = np.sqrt(slow[:, s, k] * slow[:, t, k]) @ kept
        dense[s, k, t, k] += chains + (s == t) * white[s, k] + steady
    series = Series(slow, link, white, CoefficientErrors(design, pack(errors).T, gain))
    paths = Paths(
        draw_covariance(draws), draws.swapaxes(0, 1).copy, True, series, mixing if mixed else None
    )
    return paths, np.einsum("satb,sac,tbd->sctd", dense, mixing, mixing)


@pytest.mark.parametrize("time", TIMES)
@pytest.mark.parametrize("mixed", [False, True])
@pytest.mark.parametrize("varying", [False, True])
def test_a_views_variance_is_the_dense_one(time, mixed, varying):
    paths, dense = example(mixed)
    rng = np.random.default_rng(1)
    patterns = rng.normal(size=(K, 5))
    gain = np.broadcast_to(rng.random((N if varying else 1, 5)), (N, 5))
    for space in (None, sparse.csr_array(rng.random((3, 5)))):
        matrix = np.eye(5) if space is None else space.toarray()
        weights = np.einsum("rt,oj,tj,kj->rotk", TIMES[time].toarray(), matrix, gain, patterns)
        expected = np.einsum("rosa,satb,rotb->ro", weights, dense, weights)
        for loadings in (
            Loadings.of(patterns, gain, space),
            Loadings(patterns.T[None], gain, space),
        ):
            assert_allclose(loadings.variance(paths, TIMES[time]), expected)


@pytest.mark.parametrize("gaussian", [False, True])
def test_the_sample_has_the_dense_covariance(gaussian):
    paths, dense = example(mixed=True)
    sample = (
        replace(paths, gaussian=gaussian).sample(1000, np.random.default_rng(0)).reshape(-1, N * K)
    )
    dense = dense.reshape(N * K, -1)
    spread = np.sqrt(np.diag(dense))
    assert np.abs((np.cov(sample.T) - dense) / np.outer(spread, spread)).mean() < 0.04
    assert_allclose(sample.std(axis=0), spread, rtol=0.01)


def test_observing_a_path_is_the_kalman_update(monkeypatch):
    monkeypatch.setattr("climate_oilmm.model.conditioning.paths.TAPER_STEPS", np.inf)
    paths, dense = example(mixed=True)
    dense = dense.reshape(N * K, -1)
    operator = np.random.default_rng(2).normal(size=(3, N * K))
    observed = PathObservations(sparse.csr_array(operator), np.ones(3), np.eye(3), (), None)
    mean, given = given_path(np.zeros((N, K)), paths, observed, 0)
    gain = np.linalg.solve(operator @ dense @ operator.T + np.eye(3), operator @ dense)
    assert_allclose(mean.ravel(), gain.sum(axis=0))
    expected = (dense - gain.T @ operator @ dense).reshape(N, K, N, K)[range(N), :, range(N)]
    assert_allclose(draw_covariance(given.draws.swapaxes(0, 1)), expected, atol=1e-5)

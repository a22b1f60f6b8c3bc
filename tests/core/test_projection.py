"""The projection of gappy steps, and the EOFs."""

import numpy as np
import pytest
from scipy.linalg import subspace_angles
from scipy.stats import multivariate_normal

from climate_oilmm.core.likelihood.information import InformationSums
from climate_oilmm.core.passes import Matrix
from climate_oilmm.core.patterns import eofs
from tests.core import references
from tests.core.references import mixed_waves, with_gaps


def informed(*arguments):
    return InformationSums.of(*arguments).information()


@pytest.mark.parametrize("n_outputs", [6, 1000], ids=["as terms", "as sums"])
@pytest.mark.parametrize("by_value", [False, True])
@pytest.mark.parametrize("orthogonal_noise", [True, False])
def test_evidence_equals_dense_conditioning_with_further_factors(
    orthogonal_noise, by_value, n_outputs
):
    rng = np.random.default_rng(0)
    y, F, m = with_gaps(mixed_waves(n=10)[1]), rng.normal(size=(4, 6)), 2
    noise, prior = rng.uniform(0.2, 2, y.shape if by_value else 6), np.diag([3, 2, 1, 0.5])
    information = informed(y, F, 1 / noise, n_outputs)
    solved = information.solved(prior, m, orthogonal_noise=orthogonal_noise)
    evidence = solved.evidence
    total = 0.0
    for t, variances in enumerate(np.broadcast_to(noise, y.shape)):
        H, S = F[:m].T, F[m:].T @ prior[m:, m:] @ F[m:] + np.diag(variances)
        outputs = H @ prior[:m, :m] @ H.T + S
        T = np.linalg.solve(H.T @ np.linalg.solve(S, H), np.linalg.solve(S, H).T)
        cross = T @ outputs if orthogonal_noise else prior[:m, :m] @ H.T
        modes = T @ outputs @ T.T if orthogonal_noise else prior[:m, :m]
        mean, covariance = references.conditional(
            np.block([[modes, cross], [cross.T, outputs]]), np.append([np.nan] * m, y[t])
        )
        np.testing.assert_allclose(evidence.mean[t], mean[:m], atol=1e-10)
        np.testing.assert_allclose(evidence.covariance[t], covariance[:m, :m], atol=1e-10)
        total += references.observed_log_density(outputs, y[t]) if t != 3 else 0.0
    assert solved.log_likelihood == pytest.approx(total, abs=1e-9)


def test_gaps_are_the_extra_noise_of_the_design_under_any_reference_prior():
    rng = np.random.default_rng(0)
    H, y, s2 = rng.normal(size=(7, 2)), rng.normal(size=(1, 7)), 0.3
    y[0, 4:] = np.nan
    z = np.linalg.pinv(H[:4]) @ y[0, :4]
    missing = s2 * (np.linalg.inv(H[:4].T @ H[:4]) - np.linalg.inv(H.T @ H))
    information = informed(y, H.T, np.full(7, 1 / s2))
    evidence, other = information.solved(np.eye(2), 2).evidence, np.array([[2, 0.5], [0.5, 0.7]])
    moved, gain = evidence.under(other), other @ np.linalg.inv(other + missing)
    np.testing.assert_allclose(moved.mean[0], gain @ z)
    np.testing.assert_allclose(moved.covariance[0], gain @ missing)
    before, after = (
        multivariate_normal(cov=P + missing).logpdf(z) for P in (evidence.prior, other)
    )
    assert evidence.log_ratio(other) == pytest.approx(after - before)


@pytest.mark.parametrize(("gram_steps", "tolerance"), [(1000, 1e-9), (0, 1e-4)])
def test_exact_and_randomised_eofs_equal_a_weighted_svd(gram_steps, tolerance, monkeypatch):
    monkeypatch.setattr(eofs, "GRAM_STEPS", gram_steps)
    rng = np.random.default_rng(0)
    y = rng.normal(size=(150, 120)) / np.arange(1, 121) @ rng.normal(size=(120, 300)) + 280
    weights, active = rng.uniform(0.2, 1, 300), np.arange(300) != 5
    y[:, 5] = np.nan
    spectrum = eofs.find_spectrum(Matrix(y), np.full((150, 1), 150**-0.5), weights, active, 6)
    anomalies = ((y - y.mean(axis=0)) * np.sqrt(weights))[:, active]
    left, values, right = np.linalg.svd(anomalies, full_matrices=False)
    found = spectrum.leading(6)
    np.testing.assert_allclose(np.linalg.norm(found.scores, axis=0), values[:6], rtol=tolerance)
    assert subspace_angles(found.scores, left[:, :6]).max() < 10 * tolerance
    overlap = found.analysis.T @ anomalies @ right[:6].T
    np.testing.assert_allclose(np.abs(overlap), np.eye(6), atol=10 * tolerance)


@pytest.mark.parametrize("gram_steps", [1000, 0])
def test_the_rank_of_the_anomalies_is_found(gram_steps, monkeypatch):
    monkeypatch.setattr(eofs, "GRAM_STEPS", gram_steps)
    y, every = mixed_waves(n=80, p=60, m=3, noise=0)[1], np.ones(60, bool)
    assert eofs.find_spectrum(Matrix(y), np.empty((80, 0)), every * 1.0, every, 6).rank == 3

"""EM with shared covariances, against the same with one for every step and output."""

import numpy as np
import pytest

from climate_oilmm.core.passes import Matrix
from climate_oilmm.core.patterns import em
from climate_oilmm.core.patterns.factor_model import Groups, Problem


def problem_of(missing):
    n, p = missing.shape
    ones = np.ones(p)
    count = np.sum(~missing, axis=0)
    return Problem(np.ones((n, 1)), np.arange(n), np.ones(n, bool), ones, ones, count)


def fitted(missing):
    """The fitted field, the estimate, the number of passes, and the field without its noise."""
    rng = np.random.default_rng(0)
    n, p = missing.shape
    truth = 280 + rng.normal(size=(n, 3)) @ rng.normal(size=(3, p))
    values = np.where(missing, np.nan, truth + 0.3 * rng.normal(size=(n, p)))
    passes = []
    estimate = em.fit_factors(Matrix(values), problem_of(missing), 6, tick=lambda: passes.append(1))
    field = estimate.coefficients[0] + estimate.factors @ estimate.patterns
    return field, estimate, len(passes), truth


def test_sharing_covariances_leaves_the_fit_as_it_is(monkeypatch):
    missing = np.random.default_rng(1).random((150, 120)) < 0.003
    missing[100:, 60:] = True
    shared, estimate, _, _ = fitted(missing)
    monkeypatch.setattr(Groups, "of", lambda keys, *_: Groups(*[np.arange(len(keys))] * 2))
    separate, reference, _, _ = fitted(missing)
    assert len(estimate.covariances) < len(reference.covariances) / 2
    np.testing.assert_allclose(shared, separate, atol=1e-5)
    np.testing.assert_allclose(estimate.noise, reference.noise, rtol=1e-5)


def test_one_gap_takes_two_covariances_and_fewer_passes_than_a_hole():
    missing = np.zeros((150, 120), bool)
    missing[7, 11] = True
    _, estimate, passes, _ = fitted(missing)
    assert len(estimate.covariances) == 2
    missing[100:, 60:] = True
    field, estimate, more_passes, truth = fitted(missing)
    assert len(estimate.covariances) == 3
    assert passes < more_passes
    assert np.std((field - truth)[missing]) < 0.12


@pytest.mark.parametrize("seed", range(3))
def test_a_few_gaps_in_a_smooth_field_get_no_factors_of_their_own(seed):
    rng = np.random.default_rng(seed)
    truth = rng.normal(size=(200, 24)) * 0.75 ** np.arange(24) @ rng.normal(size=(24, 150))
    missing = rng.random(truth.shape) < 0.001
    values = np.where(missing, np.nan, truth + 0.002 * rng.normal(size=truth.shape))
    estimate = em.fit_factors(Matrix(values), problem_of(missing), 24)
    errors = estimate.coefficients[0] + estimate.factors @ estimate.patterns - truth
    assert np.abs(errors[missing]).max() < 0.01


def test_a_field_too_large_to_hold_is_fitted_as_well_from_a_sample(monkeypatch):
    missing = np.random.default_rng(0).random((150, 600)) < 0.1
    whole, _, _, truth = fitted(missing)
    monkeypatch.setattr(em, "HELD_VALUES", 1000)
    monkeypatch.setattr(em, "SAMPLE_VALUES", 20_000)
    sampled, estimate, _, _ = fitted(missing)
    assert np.std((sampled - truth)[missing]) < 1.05 * np.std((whole - truth)[missing])
    assert np.sqrt(estimate.noise.mean()) == pytest.approx(0.3, rel=0.05)

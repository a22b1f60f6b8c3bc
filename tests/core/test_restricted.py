"""The variance of a regression's coefficients, against that of a known process."""

import numpy as np
import pytest

from climate_oilmm.core.patterns.shrinkage import coefficient_variance


def mean_and_cycle(n):
    angle = 2 * np.pi * np.arange(n) / 12
    return np.linalg.qr(np.column_stack([np.ones(n), np.cos(angle), np.sin(angle)])).Q


@pytest.mark.parametrize("correlation", [0.0, 0.5, 0.8])
def test_a_long_record_gives_the_true_variance(correlation):
    n = 600
    terms = mean_and_cycle(n)
    covariance = correlation ** np.abs(np.subtract.outer(np.arange(n), np.arange(n)))
    series = np.linalg.cholesky(covariance) @ np.random.default_rng(0).standard_normal((n, 40))
    found = coefficient_variance(terms, series).mean(axis=1)
    np.testing.assert_allclose(found, np.diag(terms.T @ covariance @ terms), rtol=0.35)


def test_what_the_terms_took_up_does_not_matter():
    rng = np.random.default_rng(0)
    terms = mean_and_cycle(24)
    series = rng.standard_normal((24, 5))
    shifted = series + terms @ rng.normal(0, 10, (3, 5))
    np.testing.assert_allclose(
        coefficient_variance(terms, shifted), coefficient_variance(terms, series), rtol=1e-6
    )

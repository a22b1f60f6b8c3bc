"""How the factors of several fields vary together, as far as held-out steps bear it out."""

from __future__ import annotations

from itertools import combinations

import numpy as np

from climate_oilmm.core.arrays import Array, symmetric_root

FOLDS = 5
STEPS_A_FACTOR = 3
SIZES = (1, 2, 3, 4, 6, 8, 12, 16, 24, 32)
# No mix of one field's factors is taken to follow exactly from the other fields.
MOST_CORRELATION = 0.999


def joint_correlation(factors: Array, fields: list[slice]) -> Array:
    """Of factors that are uncorrelated within each field, and NaN where it was not seen."""
    cross = np.zeros((factors.shape[1],) * 2)
    for one, other in combinations(fields, 2):
        shared = factors[np.isfinite(factors[:, [one.start, other.start]]).all(axis=1)]
        link = _link(shared[:, one], shared[:, other])
        cross[one, other][: len(link), : link.shape[1]] = link
    cross += cross.T
    # Pairs that were measured over different years may contradict each other.
    strongest = max(-np.linalg.eigvalsh(cross)[0], MOST_CORRELATION)
    return np.eye(len(cross)) + cross * MOST_CORRELATION / strongest


def with_expectations(factors: Array, covariance: Array) -> Array:
    """With each NaN replaced by its mean, given the other factors at its step."""
    factors = factors.copy()
    masks, kinds = np.unique(np.isfinite(factors), axis=0, return_inverse=True)
    for kind, seen in enumerate(masks):
        slopes = np.linalg.solve(covariance[np.ix_(seen, seen)], covariance[np.ix_(seen, ~seen)])
        factors[np.ix_(kinds == kind, ~seen)] = factors[np.ix_(kinds == kind, seen)] @ slopes
    return factors


def _link(first: Array, second: Array) -> Array:
    """The correlations of as many leading factors as tell most of each other in left-out blocks.

    Among all the factors, chance alone would make one field seem to foretell the other.
    """
    n = len(first)
    fold = np.arange(n) * FOLDS // max(n, 1)
    best = 0.0
    chosen = np.zeros((0, 0))
    for size in SIZES:
        if 2 * size * STEPS_A_FACTOR > n:
            break
        a = _whitened(first[:, :size])
        b = _whitened(second[:, :size])
        both = np.hstack([a, b])
        k = a.shape[1]
        gain = sum(
            _log_density(both, held) - _log_density(both[:, :k], held) - _log_density(b, held)
            for held in fold == np.arange(FOLDS)[:, None]
        )
        if gain > best:
            best = gain
            chosen = a.T @ b / n
    return chosen


def _whitened(series: Array) -> Array:
    series = series - series.mean(axis=0)
    return series @ np.linalg.pinv(symmetric_root(series.T @ series / len(series)), 1e-6)


def _log_density(series: Array, held: Array) -> float:
    """Of the held-out steps, under the covariance of the others, less a constant."""
    rest = series[~held]
    test = series[held]
    covariance = rest.T @ rest / len(rest) + (1 - MOST_CORRELATION) * np.eye(rest.shape[1])
    squares = np.vdot(test.T, np.linalg.solve(covariance, test.T))
    return -float(squares + len(test) * np.linalg.slogdet(covariance)[1]) / 2

"""Choices made on held-out blocks of time: the number of modes, and the links between fields."""

from __future__ import annotations

from itertools import combinations

import numpy as np

from climate_oilmm.core.arrays import Array, rows_at, symmetric_root

# Blocks, not scattered steps, since neighbouring steps are correlated.
N_FOLDS = 5
# Modes are judged by forecasts at these leads, up to a number beyond which a GPAR is slow.
LEADS = (1, 2, 3, 6)
MAX_CHOSEN_MODES = 24
# As shares of the variance: what a mode must cut from the forecast error, or else hold itself.
LEAST_GAIN = 0.002
PROMINENT_SHARE = 0.05
# The numbers of leading factors through which two fields may be linked.
LINK_SIZES = (1, 2, 3, 4, 6, 8, 12, 16, 24, 32)
# No mix of one field's factors is taken to follow exactly from the other fields.
MAX_CORRELATION = 0.999


def choose_modes(factors: Array, t: Array, total_variance: float) -> int:
    """Compare linear forecasts of all factors from the leading m, on blocks of time left out."""
    factors = factors[:, :MAX_CHOSEN_MODES]
    n, most = factors.shape
    fold = np.arange(n) * N_FOLDS // n
    variance = np.mean(factors**2, axis=0)
    errors = np.zeros(most)
    shares = np.zeros(most)
    for block in range(N_FOLDS):
        inside = factors[fold != block]
        rotated = factors @ np.linalg.eigh(inside.T @ inside)[1][:, ::-1]
        shares += np.sum(rotated[fold == block] ** 2, axis=0) / (n * total_variance)
        for lead in LEADS:
            before = rows_at(t, t - lead)
            train = (before >= 0) & (fold != block) & (fold[before] != block)
            test = (before >= 0) & (fold == block)
            for m in range(1, most + 1):
                past = rotated[before[train], :m]
                slopes = np.linalg.solve(
                    past.T @ past + m * np.diag(variance[:m]), past.T @ rotated[train, :m]
                )
                error = rotated[test].copy()
                error[:, :m] -= rotated[before[test], :m] @ slopes
                errors[m - 1] += np.sum(error**2) / (n * len(LEADS) * total_variance)
    useful = 1 + int(np.argmax(errors <= errors.min() + LEAST_GAIN))
    return max(useful, int(np.sum(shares >= PROMINENT_SHARE)))


def joint_correlation(factors: Array, fields: list[slice]) -> Array:
    """Of factors that are uncorrelated within each field, and NaN where it was not seen."""
    cross = np.zeros((factors.shape[1],) * 2)
    for one, other in combinations(fields, 2):
        shared = factors[np.isfinite(factors[:, [one.start, other.start]]).all(axis=1)]
        link = _link(shared[:, one], shared[:, other])
        cross[one, other][: len(link), : link.shape[1]] = link
    cross += cross.T
    # Pairs that were measured over different years may contradict each other.
    strongest = max(-np.linalg.eigvalsh(cross)[0], MAX_CORRELATION)
    return np.eye(len(cross)) + cross * MAX_CORRELATION / strongest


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

    Among all the factors, chance alone would make one field seem to predict the other.
    """
    n = len(first)
    fold = np.arange(n) * N_FOLDS // max(n, 1)
    best = 0.0
    chosen = np.zeros((0, 0))
    for size in LINK_SIZES:
        # A covariance needs some three steps for each of its 2 * size series.
        if 6 * size > n:
            break
        a = _whitened(first[:, :size])
        b = _whitened(second[:, :size])
        both = np.hstack([a, b])
        k = a.shape[1]
        gain = sum(
            _log_density(both, held) - _log_density(both[:, :k], held) - _log_density(b, held)
            for held in fold == np.arange(N_FOLDS)[:, None]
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
    covariance = rest.T @ rest / len(rest) + (1 - MAX_CORRELATION) * np.eye(rest.shape[1])
    squares = np.vdot(test.T, np.linalg.solve(covariance, test.T))
    return -float(squares + len(test) * np.linalg.slogdet(covariance)[1]) / 2

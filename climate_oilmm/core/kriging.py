"""Kriging in local neighbourhoods, on plain arrays.

The solver is one step of a Cholesky factorisation. If L L' is the covariance of the observations
and c their covariance with a target of variance v, the next row of the factor is l = L^-1 c. The
target's kriging variance is then v - l'l, and its mean is l' L^-1 y.

`simple_kriging` applies it to series whose gaps change from step to step. `ordinary_kriging`
gives weights that serve any number of complete fields.
"""

from __future__ import annotations

import numpy as np

from climate_oilmm.core.arrays import Array
from climate_oilmm.core.compiling import compiled


def simple_kriging(
    values: Array,
    noise: Array | None,
    positions: Array,
    *,
    share: float,
    exponent: float = 1.0,
    targets: Array,
    candidates: Array,
    wanted: Array,
    count: int,
) -> tuple[Array, Array]:
    """The mean and variance (n, q) of a field of zero mean and unit variance at q targets.

    Two different places at a distance d correlate by  share * exp(-d ** exponent).

    Parameters
    ----------
    values : (n, p)
        Observations of the field at n steps, NaN where there is none.
    noise : (n, p), or None for exact observations
        The variance of each observation's error.
    positions : (p, any)
    targets : (q,) int
    candidates : (q, k) int
        The places to krige each target from, padded with -1. A target may be among its own.
    wanted : (n, q) bool
        Elsewhere the result is the prior: 0 and 1.
    count
        At each step, the first `count` candidates that have a value are used.
    """
    mean = np.zeros(wanted.shape)
    variance = np.ones(wanted.shape)
    _krige_series(
        np.ascontiguousarray(values.T, float),
        np.empty((0, 0)) if noise is None else np.ascontiguousarray(noise.T, float),
        np.ascontiguousarray(positions),
        share,
        float(exponent),
        targets,
        candidates,
        np.ascontiguousarray(wanted),
        mean,
        variance,
        np.empty((candidates.shape[1] + 1,) * 2),
        np.zeros((count + 1, count + 1)),
        np.zeros(count),
        np.zeros(count + 1, np.int64),
    )
    return mean, variance


def ordinary_kriging(
    among: Array, cross: Array, prior_variance: Array, group: Array
) -> tuple[Array, Array]:
    """Weights (q, k) that sum to one, and the variance (q,), for a field of unknown constant mean.

    Parameters
    ----------
    among : (g, k, k)
        The covariance of the observations in each of g neighbourhoods, with their errors.
    cross : (q, k)
        The covariance of each target with the observations of its neighbourhood.
    prior_variance : (q,)
    group : (q,) int
        Each target's neighbourhood. A run of targets in the same one shares its factorisation.
    """
    count = cross.shape[1]
    weights = np.empty(cross.shape)
    variance = np.empty(len(cross))
    factor = np.zeros((count + 1, count + 1))
    _krige_weights(among, cross, prior_variance, group, weights, variance, factor, np.zeros(count))
    return weights, variance


@compiled
def _cholesky_row(factor: Array, row: int, variance: float) -> float:
    """Turn the covariances in `factor[row, :row]` into the factor's row, in place.

    Returns the variance given the rows above. The diagonal holds reciprocals.
    """
    for column in range(row):
        entry = factor[row, column]
        for k in range(column):
            entry -= factor[row, k] * factor[column, k]
        entry *= factor[column, column]
        factor[row, column] = entry
        variance -= entry * entry
    factor[row, row] = 1 / np.sqrt(variance)
    return variance


@compiled
def _krige_series(
    series: Array,
    noise: Array,
    positions: Array,
    share: float,
    exponent: float,
    targets: Array,
    candidates: Array,
    wanted: Array,
    mean: Array,
    variance: Array,
    correlation: Array,
    factor: Array,
    whitened: Array,
    chosen: Array,
) -> None:
    n_candidates = candidates.shape[1]
    for j in range(len(targets)):
        # Correlations are worked out when first needed. The last row is the target's.
        for a in range(n_candidates + 1):
            for b in range(n_candidates + 1):
                correlation[a, b] = -1.0
        for t in range(series.shape[1]):
            if not wanted[t, j]:
                continue
            size = 0
            for c in range(n_candidates):
                if candidates[j, c] >= 0 and not np.isnan(series[candidates[j, c], t]):
                    chosen[size] = c
                    size += 1
                    if size == len(whitened):
                        break
            chosen[size] = n_candidates
            for a in range(size + 1):
                place = candidates[j, chosen[a]] if a < size else targets[j]
                for b in range(a):
                    entry = correlation[chosen[a], chosen[b]]
                    if entry < 0:
                        other = candidates[j, chosen[b]]
                        squared = 0.0
                        for axis in range(positions.shape[1]):
                            squared += (positions[place, axis] - positions[other, axis]) ** 2
                        entry = share * np.exp(-(squared ** (exponent / 2)))
                        entry = 1.0 if place == other else entry
                        correlation[chosen[a], chosen[b]] = entry
                    factor[a, b] = entry
                error = noise[place, t] if a < size and len(noise) else 0.0
                remaining = _cholesky_row(factor, a, 1.0 + error)
                expected = 0.0
                for b in range(a):
                    expected += factor[a, b] * whitened[b]
                if a < size:
                    whitened[a] = (series[place, t] - expected) * factor[a, a]
                else:
                    mean[t, j] = expected
                    variance[t, j] = max(remaining, 0.0)


@compiled
def _krige_weights(
    among: Array,
    cross: Array,
    prior_variance: Array,
    group: Array,
    weights: Array,
    variance: Array,
    factor: Array,
    ones: Array,
) -> None:
    count = cross.shape[1]
    mean_precision = 0.0
    for j in range(len(cross)):
        if j == 0 or group[j] != group[j - 1]:
            for a in range(count):
                for b in range(a):
                    factor[a, b] = among[group[j], a, b]
                _cholesky_row(factor, a, among[group[j], a, a])
            # `ones` is L^-1 1, and its squared length is the precision of the unknown mean.
            for b in range(count):
                factor[count, b] = 1.0
            mean_precision = -_cholesky_row(factor, count, 0.0)
            for b in range(count):
                ones[b] = factor[count, b]

        for b in range(count):
            factor[count, b] = cross[j, b]
        simple_variance = _cholesky_row(factor, count, prior_variance[j])
        # What the simple kriging weights lack of one goes to the estimate of the mean.
        shortfall = 1.0
        for b in range(count):
            shortfall -= factor[count, b] * ones[b]
        multiplier = shortfall / mean_precision
        variance[j] = simple_variance + multiplier * shortfall
        for a in range(count - 1, -1, -1):
            entry = factor[count, a] + multiplier * ones[a]
            for b in range(a + 1, count):
                entry -= factor[b, a] * weights[j, b]
            weights[j, a] = entry * factor[a, a]

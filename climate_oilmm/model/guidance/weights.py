"""A regression whose one slope may vary along groups of terms, as far as the evidence bears out."""

from typing import NamedTuple

import numpy as np
from scipy import sparse
from scipy.special import softmax

from climate_oilmm.core.arrays import Array

# The slope is near a correlation, as the guidance has the observed spread. A priori it is
# positive and mostly small, so that guidance without skill costs little. The prior is Student's t,
# whose tail lets El Nino have its slope near one.
PRIOR_SLOPE = 0.1
PRIOR_SCALE = 0.2
PRIOR_DF = 2
SLOPES = np.linspace(0, 2, 401)
# The prior standard deviations that a group of terms may have. Small ones are likelier.
PRIOR_STDS = np.array([0, 0.03, 0.06, 0.12, 0.25, 0.5, 1.0])
# Groups are nearly orthogonal, so backfitting soon settles.
SWEEPS = 5


class Group(NamedTuple):
    """`terms` is (term, case, value), for those of the target's values that lie `at` a slice."""

    terms: Array
    at: slice = slice(None)


def pooled_weights(groups: list[Group], target: Array, clusters: Array) -> list[Array]:
    """Posterior means, by group. The first group has the one main term.

    Values and cases are not independent, so each group's noise is set by the scatter of its scores
    between `clusters`, which number the cases' starts in order.
    """
    grams = [np.tensordot(terms, terms, ([1, 2], [1, 2])) for terms, _ in groups]
    weights = [np.zeros(len(gram)) for gram in grams]
    weights[0] += np.vdot(groups[0].terms, target) / (grams[0].item() + 1e-300)
    residual = target - weights[0] * groups[0].terms[0]
    by_cluster = sparse.csr_array((np.ones(len(target)), (clusters, np.arange(len(target)))))
    for _ in range(SWEEPS):
        scores = [by_cluster @ np.vecdot(terms, residual[:, at]).T for terms, at in groups]
        for i, ((terms, at), gram) in enumerate(zip(groups, grams, strict=True)):
            if (size := np.trace(gram)) > 0:
                noise = _long_run_variance(scores[i]) / size + 1e-12 * size
                moments = np.tensordot(terms, residual[:, at]) + gram @ weights[i]
                new = (_ridge if i else _slope)(gram / noise, moments / noise)
                residual[:, at] -= np.tensordot(new - weights[i], terms, 1)
                weights[i] = new
    return weights


def _slope(precision: Array, shift: Array) -> Array:
    excess = ((SLOPES - PRIOR_SLOPE) / PRIOR_SCALE) ** 2 / PRIOR_DF
    prior = -(PRIOR_DF + 1) / 2 * np.log1p(excess)
    return softmax(prior + shift * SLOPES - precision[0] * SLOPES**2 / 2) @ SLOPES[:, None]


def _ridge(precision: Array, shift: Array) -> Array:
    """Ridge regression, averaged over the prior's scale by its evidence."""
    sizes, axes = np.linalg.eigh(precision)
    along = shift @ axes
    prior = PRIOR_STDS[:, None] ** 2
    means = along * prior / (1 + prior * sizes.clip(0))
    evidence = np.sum(means * along - np.log1p(prior * sizes.clip(0)), axis=1) / 2
    return axes @ (softmax(evidence - PRIOR_STDS / PRIOR_SCALE) @ means)


def _long_run_variance(series: Array) -> float:
    """The variance of each column's sum, allowing for persistence, in total."""
    squares = np.sum(series**2, axis=0)
    lag_1 = np.clip(np.sum(series[1:] * series[:-1], axis=0) / (squares + 1e-300), 0, 0.9)
    return squares @ ((1 + lag_1) / (1 - lag_1))

"""A regression whose one slope may vary along groups of terms, as far as the evidence bears out."""

from __future__ import annotations

from itertools import accumulate, pairwise

import numpy as np

from climate_oilmm.core.arrays import Array

# The slope is near a correlation, as the guidance has the observed spread. Beforehand it is
# positive and mostly small, so that guidance without skill costs little. The prior is Student's t,
# whose tail lets El Nino have its slope near one.
USUAL_SLOPE = 0.1
SLOPE_WIDTH = 0.2
SLOPE_FREEDOM = 2
SLOPES = np.linspace(0, 2, 401)
# The prior widths that a group of terms may have. Beforehand, small ones are likelier.
WIDTHS = np.array([0, 0.03, 0.06, 0.12, 0.25, 0.5, 1.0])
# Groups are nearly orthogonal, so backfitting soon settles.
SWEEPS = 5


def pooled_weights(groups: list[Array], target: Array, clusters: Array) -> list[Array]:
    """Posterior means. Each group is (term, case, value), and the first has the one main term.

    Values and cases are not independent, so each group's noise is set by the scatter of its scores
    between `clusters`, which number the cases' starts in order.
    """
    terms = np.concatenate(groups)
    flat = terms.reshape(len(terms), -1)
    gram = flat @ flat.T
    moments = flat @ target.ravel()
    ends = accumulate(map(len, groups), initial=0)
    parts = [slice(*pair) for pair in pairwise(ends)]
    weights = np.zeros(len(terms))
    weights[0] = moments[0] / (gram[0, 0] + 1e-300)
    for _ in range(SWEEPS):
        left = target - np.tensordot(weights, terms, 1)
        scores = np.zeros((clusters.max() + 1, len(terms)))
        np.add.at(scores, clusters, np.einsum("acv,cv->ca", terms, left))
        scatter = _serial(scores) * np.sum(scores**2, axis=0)
        for at in parts:
            size = np.trace(gram[at, at])
            if size > 0:
                noise = scatter[at].sum() / size + 1e-12 * size
                own = moments[at] - gram[at] @ weights + gram[at, at] @ weights[at]
                estimate = _departures if at.start else _slope
                weights[at] = estimate(gram[at, at] / noise, own / noise)
    return [weights[at] for at in parts]


def _slope(precision: Array, shift: Array) -> Array:
    excess = ((SLOPES - USUAL_SLOPE) / SLOPE_WIDTH) ** 2 / SLOPE_FREEDOM
    prior = -(SLOPE_FREEDOM + 1) / 2 * np.log1p(excess)
    return _average(SLOPES[:, None], prior + shift * SLOPES - precision[0] * SLOPES**2 / 2)


def _departures(precision: Array, shift: Array) -> Array:
    """Ridge regression, averaged over the prior's width by its evidence."""
    sizes, axes = np.linalg.eigh(precision)
    along = shift @ axes
    prior = WIDTHS[:, None] ** 2
    means = along * prior / (1 + prior * sizes.clip(0))
    evidence = np.sum(means * along - np.log1p(prior * sizes.clip(0)), axis=1) / 2
    return axes @ _average(means, evidence - WIDTHS / SLOPE_WIDTH)


def _average(values: Array, log_odds: Array) -> Array:
    odds = np.exp(log_odds - log_odds.max())
    return odds @ values / odds.sum()


def _serial(series: Array) -> Array:
    """By column: how many times the variance of its sum exceeds that of independent steps."""
    red = (series[1:] * series[:-1]).sum(axis=0) / ((series**2).sum(axis=0) + 1e-300)
    return (1 + red.clip(0, 0.9)) / (1 - red.clip(0, 0.9))

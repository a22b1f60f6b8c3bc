"""Which series depend on which, in ways that a rotation of independent ones does not explain.

A rotation makes series correlate, at every lag and equally both ways. So a link is either a lead
that the opposite lead does not match, or a bend at the same step.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import permutations

import numpy as np
from scipy.fft import dct
from scipy.special import stdtr

from climate_oilmm.core.arrays import Array, rows_at
from climate_oilmm.core.significance import discoveries

LAGS = (1, 2, 3, 6)
STEPS_A_WEIGHT = 4


@dataclass(frozen=True)
class Link:
    """`child` against `parent`, `lag` steps earlier: `y` against `x`, less other series' parts.

    The curve is a polynomial, lowest power first, with `weights` and their `covariance`.
    """

    child: int
    parent: int
    lag: int
    p_value: float
    x: Array
    y: Array
    weights: Array
    covariance: Array

    def curve(self, x: Array) -> tuple[Array, Array]:
        """The mean and its standard error."""
        powers = np.vander(x, len(self.weights), increasing=True)
        return powers @ self.weights, np.sqrt(np.sum(powers @ self.covariance * powers, axis=1))


def find_links(z: Array, t: Array) -> list[Link]:
    """Those among the columns of `z` that pass a test of all pairs, the surest first."""
    leads: dict[tuple[int, int], list[Link]] = {}
    for link in (link for lag in LAGS for link in _leads(z, t, lag)):
        leads.setdefault((link.child, link.parent), []).append(link)
    best = (min(tried, key=lambda link: link.p_value) for tried in leads.values())
    links = [replace(link, p_value=len(LAGS) * link.p_value) for link in best]
    links += [_bend(z, *pair) for pair in permutations(range(z.shape[1]), 2)]
    links.sort(key=lambda link: link.p_value)
    return links[: discoveries(np.array([link.p_value for link in links])).sum()]


def _leads(z: Array, t: Array, lag: int) -> Iterator[Link]:
    """The parent must improve a forecast from all the others, and lead more than it follows."""
    earlier, before = (rows_at(t, t - steps, 0.499) for steps in (lag, lag + 1))
    known = (earlier >= 0) & (before >= 0)
    m = z.shape[1]
    now = z[known]
    past = z[earlier[known]]
    for child in range(m if len(now) > STEPS_A_WEIGHT * (m + 2) else 0):
        design = np.column_stack([np.ones(len(now)), past, z[before[known], child]])
        weights, errors, rest = _regress(design, now[:, child])
        ahead = now[:, [child]] * past - now * past[:, [child]]
        for parent in (other for other in range(m) if other != child):
            at = [0, 1 + parent]
            x = past[:, parent]
            lead = ahead[:, parent]
            p_value = max(
                _p_value(weights[1 + parent], errors[:, 1 + parent]),
                _p_value(lead.sum(), _slow_parts(lead)),
            )
            line = weights[at]
            covariance = errors[:, at].T @ errors[:, at] / len(errors)
            y = rest + line[0] + line[1] * x
            yield Link(child, parent, lag, p_value, x, y, line, covariance)


def _bend(z: Array, child: int, parent: int) -> Link:
    x = z[:, parent]
    y = z[:, child]
    weights, errors, _ = _regress(np.vander(x, 3, increasing=True), y)
    p_value = _p_value(weights[2], errors[:, 2])
    return Link(child, parent, 0, p_value, x, y, weights, errors.T @ errors / len(errors))


def _regress(design: Array, y: Array) -> tuple[Array, Array, Array]:
    """The weights, some independent errors of their size, and the residuals."""
    inverse = np.linalg.pinv(design).T
    weights = y @ inverse
    rest = y - design @ weights
    # A few great events would otherwise fit themselves, and seem exact.
    left_out = rest / (1 - np.sum(design * inverse, axis=1)).clip(1e-6)
    return weights, _slow_parts(inverse * left_out[:, None]), rest


def _slow_parts(terms: Array) -> Array:
    """The slowest cosines of a series vary as its sum does (Lazarus et al., 2018)."""
    count = max(1, int(0.4 * len(terms) ** (2 / 3)))
    return dct(terms, axis=0, norm="ortho")[1 : count + 1] * np.sqrt(len(terms))


def _p_value(estimate: float, errors: Array) -> float:
    return float(2 * stdtr(len(errors), -abs(estimate) / np.sqrt(np.mean(errors**2) + 1e-300)))

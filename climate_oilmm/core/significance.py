"""Significance tests for autocorrelated series: of eigenvalues, spectra, and links."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import permutations

import numpy as np
from scipy.fft import dct
from scipy.special import chdtri, stdtr

from climate_oilmm.core.arrays import Array, rows_at
from climate_oilmm.core.residual.persistence import Persistence

# Of every test, and the false discovery rate of many at once.
LEVEL = 0.05
# In steps. Products of two autocorrelations add little beyond it.
MAX_LAG = 200
# The 95th percentile of the Tracy-Widom law for real matrices.
TRACY_WIDOM = 0.98
# In steps: the lags at which one series is tested for leading another.
LEAD_LAGS = (1, 2, 3, 6)
# A regression on fewer steps has no useful standard errors.
MIN_STEPS_PER_WEIGHT = 4


def steps_per_sample(first: Persistence, second: Persistence, t: Array) -> Array:
    """(first, second): how many of the steps `t` count as one in a covariance (Bartlett, 1935)."""
    lags = np.arange(1, min(MAX_LAG, max(2, int(np.ptp(t)))))
    paired = np.mean(rows_at(t, t - lags[:, None]) >= 0, axis=1)
    return 1 + 2 * (first.correlation(lags).T * paired) @ second.correlation(lags)


def discoveries(p_values: Array) -> Array:
    """Which tests pass at a false discovery rate of `LEVEL` (Benjamini and Hochberg, 1995)."""
    # Importing scipy.stats takes a third of a second and 20 MB, which a fit need not pay.
    from scipy.stats import false_discovery_control

    tested = np.isfinite(p_values)
    passed = np.zeros(p_values.shape, bool)
    passed[tested] = false_discovery_control(p_values[tested]) <= LEVEL
    return passed


def largest_by_chance(n: float, p: float) -> float:
    """The 95th percentile of the top eigenvalue of `p` white series of unit variance and `n` steps.

    This is Johnstone's (2001) limit. Half a step and half a series fewer suits small sizes.
    """
    roots = np.sqrt([n - 0.5, p - 0.5])
    scale = roots.sum() * np.cbrt(np.sum(1 / roots))
    return float(roots.sum() ** 2 + TRACY_WIDOM * scale) / n


def spectrum_and_red_noise(series: Array, t: Array) -> tuple[Array, Array, Array, Array]:
    """Frequencies in cycles a step, the power, that of red noise, and its 95th percentile.

    This is Blackman and Tukey's estimate with a Parzen window. The red noise has the series'
    variance and its correlation over one step, and is seen through the same gaps and window.
    """
    rows = np.round(t - t[0]).astype(int)
    longest = max(2, min(len(t) // 3, 2000))

    def lagged_products(values: Array) -> Array:
        transform = np.fft.rfft(np.bincount(rows, values), 2 * (rows[-1] + longest))
        return np.fft.irfft(abs(transform) ** 2)[:longest]

    sums = lagged_products(series - series.mean())
    pairs = lagged_products(np.ones(len(t)))
    one_step = np.clip(sums[1] / max(pairs[1], 1) / (sums[0] / pairs[0]), 0, 0.999)
    red = sums[0] / pairs[0] * pairs * one_step ** np.arange(longest)
    u = np.arange(longest) / longest
    window = np.where(u < 0.5, 1 - 6 * u**2 * (1 - u), 2 * (1 - u) ** 3) * np.where(u, 4, 2)
    frequency = np.geomspace(0.5 / longest, 0.5, 300)
    waves = np.cos(2 * np.pi * np.outer(frequency, np.arange(longest))) * window / len(t)
    freedom = 3.71 * len(t) / longest
    return frequency, waves @ sums, waves @ red, waves @ red * chdtri(freedom, LEVEL) / freedom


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
    """The significant links among the columns of `z`, smallest p-value first.

    A rotation of independent series correlates them at every lag, equally both ways. So a link is
    either a lead that the opposite lead does not match, or a nonlinear term at the same step.
    """
    leads = [link for lag in LEAD_LAGS for link in _leads(z, t, lag)]
    # Each pair keeps its best lag, with Bonferroni's correction for that choice.
    best = {(k.child, k.parent): k for k in sorted(leads, key=lambda link: -link.p_value)}
    links = [replace(k, p_value=min(len(LEAD_LAGS) * k.p_value, 1.0)) for k in best.values()]
    links += [_quadratic_link(z, *pair) for pair in permutations(range(z.shape[1]), 2)]
    links.sort(key=lambda link: link.p_value)
    return links[: discoveries(np.array([link.p_value for link in links])).sum()]


def _leads(z: Array, t: Array, lag: int) -> Iterator[Link]:
    """The parent must improve a forecast from all the others, and lead more than it follows."""
    earlier = rows_at(t, t - lag)
    before = rows_at(t, t - lag - 1)
    known = (earlier >= 0) & (before >= 0)
    m = z.shape[1]
    now = z[known]
    past = z[earlier[known]]
    if len(now) <= MIN_STEPS_PER_WEIGHT * (m + 2):
        return
    for child in range(m):
        design = np.column_stack([np.ones(len(now)), past, z[before[known], child]])
        weights, errors, residuals = _regress(design, now[:, child])
        ahead = now[:, [child]] * past - now * past[:, [child]]
        for parent in (other for other in range(m) if other != child):
            at = [0, 1 + parent]
            x = past[:, parent]
            lead = ahead[:, parent]
            improves = _p_value(weights[1 + parent], errors[:, 1 + parent])
            p_value = max(improves, _p_value(lead.sum(), _cosine_projections(lead)))
            line = weights[at]
            covariance = errors[:, at].T @ errors[:, at] / len(errors)
            y = residuals + line[0] + line[1] * x
            yield Link(child, parent, lag, p_value, x, y, line, covariance)


def _quadratic_link(z: Array, child: int, parent: int) -> Link:
    x = z[:, parent]
    y = z[:, child]
    weights, errors, _ = _regress(np.vander(x, 3, increasing=True), y)
    p_value = _p_value(weights[2], errors[:, 2])
    return Link(child, parent, 0, p_value, x, y, weights, errors.T @ errors / len(errors))


def _regress(design: Array, y: Array) -> tuple[Array, Array, Array]:
    """The weights, some independent errors of their size, and the residuals."""
    inverse = np.linalg.pinv(design).T
    weights = y @ inverse
    residuals = y - design @ weights
    # Leave-one-out residuals, as those of high-leverage points are too small.
    left_out = residuals / (1 - np.sum(design * inverse, axis=1)).clip(1e-6)
    return weights, _cosine_projections(inverse * left_out[:, None]), residuals


def _cosine_projections(terms: Array) -> Array:
    """For the equal-weighted cosine estimator of a sum's variance (Lazarus et al., 2018)."""
    count = max(1, int(0.4 * len(terms) ** (2 / 3)))
    return dct(terms, axis=0, norm="ortho")[1 : count + 1] * np.sqrt(len(terms))


def _p_value(estimate: float, errors: Array) -> float:
    return float(2 * stdtr(len(errors), -abs(estimate) / np.sqrt(np.mean(errors**2) + 1e-300)))

"""What chance can do to series that persist, and to many tests at once."""

from __future__ import annotations

import numpy as np
from scipy.special import chdtri

from climate_oilmm.core.arrays import Array, rows_at
from climate_oilmm.core.residual.persistence import Persistence

LEVEL = 0.05
LONGEST_LAG = 200
# The 95th percentile of the Tracy-Widom law for real matrices.
TRACY_WIDOM = 0.98


def steps_per_sample(first: Persistence, second: Persistence, t: Array) -> Array:
    """(first, second): how many of the steps `t` count as one in a covariance (Bartlett, 1935)."""
    lags = np.arange(1, min(LONGEST_LAG, max(2, int(np.ptp(t)))))
    paired = np.mean(rows_at(t, t - lags[:, None], 0.499) >= 0, axis=1)
    return 1 + 2 * (first.correlation(lags).T * paired) @ second.correlation(lags)


def discoveries(p_values: Array) -> Array:
    """Which tests pass at a false discovery rate of `LEVEL` (Benjamini and Hochberg, 1995)."""
    ranked = np.sort(p_values[np.isfinite(p_values)])
    passed = ranked[ranked <= LEVEL * np.arange(1, len(ranked) + 1) / max(len(ranked), 1)]
    return p_values <= passed.max(initial=-1.0)


def largest_by_chance(spectrum: Array, n: float, p: float) -> float:
    """What the top eigenvalue of `p` independent series of `n` steps passes one time in twenty.

    They have unit variance, and this `spectrum` at even frequencies. See El Karoui (2007).
    """
    # Half a step and half a series fewer removes the leading error of the limit for small sizes.
    steps = n
    n = n - 0.5
    p = p - 0.5
    c = np.linspace(0, 1, 400)[1:-1] / spectrum.max()
    odds = np.outer(c, spectrum) / (1 - np.outer(c, spectrum))
    edges = (1 + n / p * odds.mean(axis=1)) / c
    at = edges.argmin()
    scale = np.cbrt(1 + n / p * np.mean(odds[at] ** 3)) / c[at] / p ** (2 / 3)
    return float(edges[at] + TRACY_WIDOM * scale) * p / steps


def spectrum_and_red_noise(series: Array, t: Array) -> tuple[Array, Array, Array, Array]:
    """Frequencies in cycles a step, the power, that of red noise, and what chance seldom passes.

    This is Blackman and Tukey's estimate with a Parzen window. The red noise has the series'
    variance and its correlation over one step, and is seen through the same gaps and window.
    """
    rows = np.round(t - t[0]).astype(int)
    longest = max(2, min(len(t) // 3, 2000))
    sums, pairs = (
        np.fft.irfft(abs(np.fft.rfft(np.bincount(rows, x), 2 * (rows[-1] + longest))) ** 2)[
            :longest
        ]
        for x in (series - series.mean(), np.ones(len(t)))
    )
    one_step = np.clip(sums[1] / max(pairs[1], 1) / (sums[0] / pairs[0]), 0, 0.999)
    red = sums[0] / pairs[0] * pairs * one_step ** np.arange(longest)
    u = np.arange(longest) / longest
    window = np.where(u < 0.5, 1 - 6 * u**2 * (1 - u), 2 * (1 - u) ** 3) * np.where(u, 4, 2)
    frequency = np.geomspace(0.5 / longest, 0.5, 300)
    waves = np.cos(2 * np.pi * np.outer(frequency, np.arange(longest))) * window / len(t)
    freedom = 3.71 * len(t) / longest
    return frequency, waves @ sums, waves @ red, waves @ red * chdtri(freedom, LEVEL) / freedom

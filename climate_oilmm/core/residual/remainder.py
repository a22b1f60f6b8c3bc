"""Each output's own part of the residual: what neither the modes nor further patterns explain."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from climate_oilmm.core.arrays import Array
from climate_oilmm.core.passes import Arrays
from climate_oilmm.core.residual.local import LocalCorrelation
from climate_oilmm.core.residual.persistence import Persistence, autocorrelations, lagged_rows

SAMPLED_STEPS = 48
SAMPLED_VALUES = 4_000_000
# A season's variance is drawn toward the year's, as if by this many values.
SEASON_PRIOR = 8
LEAST_SEASON_SCALE = 0.3


@dataclass(frozen=True)
class Remainder:
    """Per-output arrays.

    `noise` is the variance given the factors, which weighs a value where there are gaps.
    `variance` is that of a new step. `estimation` is what errors in the output's own
    loadings add to both. `season_scale` is (season, output), and scales all spread. `white` says
    that the residual model is off.
    """

    noise: Array
    variance: Array
    estimation: Array
    persistence: Persistence
    season_scale: Array
    local: LocalCorrelation
    white: bool = False

    def spread(self, seasons: Array, outputs: Array | slice) -> Array:
        """(step, output): the standard deviation given the factors, kept away from zero."""
        return noise_spread(self.noise[outputs], self.season_scale[:, outputs], seasons)


def noise_spread(noise: Array, scale: Array, seasons: Array) -> Array:
    """(step, output): the remainder's standard deviation, kept away from zero."""
    return np.sqrt(noise) * scale.clip(LEAST_SEASON_SCALE)[seasons]


def season_window(seasons: Array, n_seasons: int) -> Array:
    """(season, step): how much each step counts toward a season's variance."""
    apart = np.abs(seasons - np.arange(n_seasons)[:, None])
    return (1 - np.minimum(apart, n_seasons - apart) / 2).clip(0)


def season_scale(sums: Array, weight: Array) -> Array:
    """From the window's sums of standardised squares, and of the values seen."""
    return np.sqrt((sums + SEASON_PRIOR) / (weight + SEASON_PRIOR)).astype(np.float32)


class Description:
    """Gathers, tile by tile, the statistics that a `Remainder` is made from."""

    def __init__(self, t: Array, seasons: Array, n_seasons: int, n_outputs: int) -> None:
        self.t = t
        self.earlier = lagged_rows(t)
        count = int(np.clip(SAMPLED_VALUES // n_outputs, 3, SAMPLED_STEPS))
        self.sampled = np.unique(np.linspace(0, len(t) - 1, count).astype(int))
        self.window = season_window(seasons, n_seasons)

    def __call__(self, anomalies: Array, remainder: Array, slow: Array | None = None) -> Arrays:
        seen = ~np.isnan(anomalies)
        squares = anomalies**2
        count = np.full(seen.shape[1], len(seen))
        weight = self.window.sum(axis=1, keepdims=True)
        if not seen.all():
            squares = np.where(seen, squares, 0.0)
            count = seen.sum(axis=0).clip(1)
            weight = self.window @ seen
        variance = squares.sum(axis=0) / count
        by_season = self.window @ squares / np.where(variance > 0, variance, np.inf)
        products, pairs = autocorrelations(remainder, self.earlier)
        white = remainder[self.sampled] - (0.0 if slow is None else slow[self.sampled])
        return {
            "anomaly_variance": variance,
            "season_scale": season_scale(by_season, weight),
            "products": products,
            "pairs": pairs,
            "sample": white.astype(np.float32),
        }

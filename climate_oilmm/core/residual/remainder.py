"""Each output's own part of the residual: what neither the modes nor further patterns explain."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from climate_oilmm.core.arrays import Array
from climate_oilmm.core.residual.local import LocalCorrelation
from climate_oilmm.core.residual.persistence import Persistence

# A season's variance is drawn toward the year's, as if by this many values.
SEASON_PRIOR = 8
LEAST_SEASON_SCALE = 0.3


@dataclass(frozen=True)
class Remainder:
    """Per-output arrays.

    `noise` is the variance given the true factors. A complete step's projection takes some of that
    into its factors, and leaves `variance`. `estimation` is what errors in the output's own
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
        scale = self.season_scale[:, outputs].clip(LEAST_SEASON_SCALE)
        return np.sqrt(self.noise[outputs]) * scale[seasons]


def season_window(seasons: Array, n_seasons: int) -> Array:
    """(season, step): how much each step counts toward a season's variance."""
    apart = np.abs(seasons - np.arange(n_seasons)[:, None])
    return (1 - np.minimum(apart, n_seasons - apart) / 2).clip(0)


def season_scale(sums: Array, weight: Array) -> Array:
    """From the window's sums of standardised squares, and of the values seen."""
    return np.sqrt((sums + SEASON_PRIOR) / (weight + SEASON_PRIOR)).astype(np.float32)

"""Estimate the noise model from what a fit's patterns leave of each output.

Patterns fit the steps that they came from better than new ones, often several times better. So the
remainder's variance is that of steps which the coefficients have not seen.
"""

from __future__ import annotations

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from climate_oilmm.core.arrays import Array, evenly_spaced
from climate_oilmm.core.residual.local import LocalCorrelation
from climate_oilmm.core.residual.neighbours import Neighbourhood
from climate_oilmm.core.residual.persistence import Persistence, autocorrelations, lagged_rows
from climate_oilmm.core.residual.remainder import Remainder, season_scale, season_window

# The correlation in space is learned from at most so many steps, and so many values in all.
SAMPLED_STEPS = 48
SAMPLED_VALUES = 4_000_000
# No output's noise is under this fraction of the share that is usual, or it would capture a fill.
NOISE_FLOOR = 0.02
# The share of the record, at its end, that is held out: the usual fold of a cross-validation.
HELD_OUT = 0.2
# What new steps add to the remainder they mostly take from the patterns, so the total may grow
# by no more than this share of an output's variance.
MOST_ADDED = 0.1


class RemainderStatistics(NamedTuple):
    """By output. `products` and `pairs` are by lag. `sample` is the white part at a few steps."""

    anomaly_variance: Array
    mean_square: Array
    season_scale: Array
    products: Array
    pairs: Array
    sample: Array


class ForwardValidation:
    """The errors at the last steps of regressions that saw only the earlier ones.

    They follow from the residuals r of a regression on all steps:

        errors = r_late + X_late (X_early' X_early)^-1 X_late' r_late
    """

    def __init__(self, regressors: Array) -> None:
        orthonormal = np.linalg.qr(regressors).Q
        self._late = orthonormal[int((1 - HELD_OUT) * len(regressors)) :]
        early_gram = np.eye(orthonormal.shape[1]) - self._late.T @ self._late
        self._gain = self._late @ np.linalg.pinv(early_gram, 1e-6, hermitian=True)

    def mean_square(self, residuals: Array) -> Array:
        late = residuals[-len(self._late) :]
        return np.mean((late + self._gain @ (self._late.T @ late)) ** 2, axis=0)


class RemainderEstimator:
    """Gathers `statistics` tile by tile in the last pass of a fit, to make a `Remainder` of."""

    def __init__(self, t: Array, seasons: Array, n_seasons: int, n_outputs: int) -> None:
        self.t = t
        self._earlier = lagged_rows(t)
        count = int(np.clip(SAMPLED_VALUES // n_outputs, 3, SAMPLED_STEPS))
        self._sampled = evenly_spaced(len(t), count)
        self._window = season_window(seasons, n_seasons)

    def statistics(
        self, anomalies: Array, remainder: Array, persistence: Persistence | None = None
    ) -> RemainderStatistics:
        """Of one tile, (step, output), NaN in gaps. `persistence` is EM's, for these outputs."""
        observed = ~np.isnan(anomalies)
        squares = anomalies**2
        count = np.full(observed.shape[1], len(observed))
        weight = self._window.sum(axis=1, keepdims=True)
        filled = remainder
        if not observed.all():
            squares = np.where(observed, squares, 0.0)
            count = observed.sum(axis=0).clip(1)
            weight = self._window @ observed
            filled = np.where(observed, remainder, 0.0)
        variance = squares.sum(axis=0) / count
        by_season = self._window @ squares / np.where(variance > 0, variance, np.inf)
        white = remainder[self._sampled]
        if persistence is not None:
            white -= persistence.smooth(remainder, self.t).mean[self._sampled]
        return RemainderStatistics(
            variance,
            np.einsum("tj,tj->j", filled, filled) / count,
            season_scale(by_season, weight),
            *autocorrelations(remainder, self._earlier),
            white.astype(np.float32),
        )


def remainder_of_eofs(
    found: RemainderStatistics,
    held_out: Array,
    n_factors: int,
    places: Neighbourhood,
    active: Array,
    residual: bool,
) -> Remainder:
    """For complete data, with each output's `held_out` mean square."""
    total = found.anomaly_variance.clip(1e-300)
    # One ratio serves all outputs, as a fifth of one output's record would give a noisy one.
    fitted_share = np.sum((found.mean_square / total)[active])
    ratio = max(np.sum((held_out / total)[active]) / (fitted_share + 1e-300), 1.0)
    # The projection of a complete step takes some of each output's own noise into the factors.
    own_share = n_factors / max(active.sum() - n_factors, 1)
    added = np.minimum((ratio - 1) * (1 + own_share) * found.mean_square, MOST_ADDED * total)
    variance = found.mean_square + added
    noise = variance + own_share * found.mean_square
    usual_share = np.median((noise / total)[active])
    noise = np.maximum(noise, NOISE_FLOOR * usual_share * total)
    remainder = _remainder(found, noise, places, active, residual)
    return replace(remainder, variance=variance * active)


def remainder_of_em(
    found: RemainderStatistics,
    noise: Array,
    loading_variance: Array,
    places: Neighbourhood,
    active: Array,
    residual: bool,
) -> Remainder:
    """From EM's noise, and what its loadings' errors add."""
    remainder = _remainder(found, noise, places, active, residual)
    # What the coefficients' errors add to the noise does not persist.
    share = remainder.persistence.share * (found.mean_square / remainder.noise).clip(0, 1)
    return replace(
        remainder,
        estimation=loading_variance * active,
        persistence=replace(remainder.persistence, share=share),
    )


def _remainder(
    found: RemainderStatistics, noise: Array, places: Neighbourhood, active: Array, residual: bool
) -> Remainder:
    # Variables may differ in units, so the floor follows each output's own variance.
    floor = 1e-9 * found.anomaly_variance + 1e-300
    noise = np.where(active, np.maximum(noise, floor), 1.0)
    local = LocalCorrelation()
    if residual:
        standard = np.where(active, found.sample / np.sqrt(noise), np.nan)
        local = LocalCorrelation.fit(standard, places)
    persistence = Persistence.fit(found.products, found.pairs)
    return Remainder(
        noise, noise * active, 0 * noise, persistence, found.season_scale, local, not residual
    )

"""Estimate the noise model from what a fit's patterns leave of each output."""

from __future__ import annotations

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from climate_oilmm.core.arrays import Array
from climate_oilmm.core.residual import corrections
from climate_oilmm.core.residual.local import LocalCorrelation
from climate_oilmm.core.residual.neighbours import Neighbourhood
from climate_oilmm.core.residual.persistence import Persistence, autocorrelations, lagged_rows
from climate_oilmm.core.residual.remainder import Remainder, season_scale, season_window

# The correlation in space is learned from at most so many steps, and so many values in all.
SAMPLED_STEPS = 48
SAMPLED_VALUES = 4_000_000
# No output's noise is under this fraction of the share that is usual, or it would capture a fill.
NOISE_FLOOR = 0.02


class RemainderStatistics(NamedTuple):
    """By output. `products` and `pairs` are by lag. `sample` is the white part at a few steps."""

    anomaly_variance: Array
    mean_square: Array
    season_scale: Array
    products: Array
    pairs: Array
    sample: Array


class RemainderEstimator:
    """Gathers `statistics` tile by tile in the last pass of a fit, to make a `Remainder` of."""

    def __init__(self, t: Array, seasons: Array, n_seasons: int, n_outputs: int) -> None:
        self.t = t
        self._earlier = lagged_rows(t)
        count = int(np.clip(SAMPLED_VALUES // n_outputs, 3, SAMPLED_STEPS))
        self._sampled = np.unique(np.linspace(0, len(t) - 1, count).astype(int))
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

    def after_eofs(
        self,
        found: RemainderStatistics,
        scores: Array,
        n_terms: int,
        places: Neighbourhood,
        active: Array,
        residual: bool,
    ) -> Remainder:
        """For complete data, whose (step, factor) `scores` came after `n_terms` of climatology."""
        total = found.anomaly_variance
        variance = corrections.for_new_steps(found.mean_square, total, scores, self.t, n_terms)
        noise = corrections.for_own_noise(variance, active.sum(), scores.shape[1])
        usual_share = np.median(noise[active] / total[active].clip(1e-300))
        noise = np.maximum(noise, max(NOISE_FLOOR * usual_share, 1e-9) * total)
        remainder = _remainder(found, noise, places, active, residual)
        return replace(remainder, variance=variance * active)

    def after_em(
        self,
        found: RemainderStatistics,
        noise: Array,
        loading_variance: Array,
        used_share: Array,
        places: Neighbourhood,
        active: Array,
        residual: bool,
    ) -> Remainder:
        """From EM's noise, what its loadings' errors add, and the share of values that it used."""
        remainder = _remainder(found, noise, places, active, residual)
        # What the coefficients' errors add to the noise does not persist.
        share = remainder.persistence.share * (found.mean_square / remainder.noise).clip(0, 1)
        noise = corrections.for_shared_noise(
            remainder.noise, loading_variance, used_share, remainder.local, places.spacing
        )
        return replace(
            remainder,
            noise=noise,
            variance=noise * active,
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

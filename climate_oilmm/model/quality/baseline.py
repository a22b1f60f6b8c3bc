"""The climatology and spread of each output, by which the size of an anomaly is measured."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from climate_oilmm.core.arrays import Array
from climate_oilmm.core.regression import masked_regression
from climate_oilmm.core.residual.remainder import SEASON_PRIOR
from climate_oilmm.field import Layout
from climate_oilmm.model.state import State

# In standard deviations of the anomalies. One Gaussian value in 16,000 lies beyond this.
SUSPECT_Z = 4.0
# Real records reach this only in events that their neighbours share.
GROSS_ERROR_Z = 8.5
# No weather reaches this, however widespread.
IMPOSSIBLE_Z = 30.0
# A mistake at fewer places than this is as likely mistyped, and is left to the buddy check.
MIN_PLACES = 3
# Storms, and ice that comes and goes, reach so many times further than a Gaussian tail.
LONG_TAIL = 6.0
# Precipitation has a mean within so many standard deviations of zero.
NEAR_ZERO_Z = 2.5
# So many places with the same least value have met a floor, as water does when it freezes.
MIN_AT_FLOOR = 10


class Climate(NamedTuple):
    """By output. `spread` is (season, output), and `extreme` the largest absolute anomaly."""

    coefficients: Array
    spread: Array
    extreme: Array


@dataclass(frozen=True)
class Baseline:
    """`scale` is (season, output): the unit of an anomaly's size, infinite where none is judged.

    `skewed` outputs are like precipitation. `near_floor` ones come close to a lower bound.
    """

    design: Array
    seasons: Array
    coefficients: Array
    extreme: Array
    scale: Array
    skewed: Array
    near_floor: Array

    @classmethod
    def pooled(
        cls,
        layout: Layout,
        design: Array,
        seasons: Array,
        climate: Climate,
        mean: Array,
        low: Array,
        active: Array,
    ) -> Baseline:
        """With what each variable's places have in common, given their mean and least values."""
        scale = np.full(climate.spread.shape, np.inf)
        skewed, near_floor = np.zeros((2, len(low)), bool)
        near_zero, negative = signs_of_skew(climate, mean, low)
        for at in layout.slices:
            own = at.start + np.flatnonzero(active[at])
            spread = climate.spread[:, own]
            varying = np.flatnonzero(spread.all(axis=0))
            if not len(varying):
                continue
            # A place that seldom varies may yet do as the others do. A sample gives their median.
            sample = spread[:, varying[:: 1 + len(varying) // 2000]]
            median = np.median(sample, axis=1, keepdims=True)
            scale[:, own] = spread.clip(median)
            skewed[at] = near_zero[own].mean() > 0.25 and not negative[own].any()
            floor = np.fmin.reduce(low[own])
            if floor != 0 and np.sum(low[own] == floor) >= MIN_AT_FLOOR:
                near_floor[own] = low[own] < floor + 2 * np.median(spread)
        scale[:, near_floor] *= LONG_TAIL
        return cls(
            design, seasons, climate.coefficients, climate.extreme, scale, skewed, near_floor
        )

    @cached_property
    def judged(self) -> Array:
        return np.isfinite(self.scale[0])

    def may_exceed(self, limit: float) -> Array:
        """The outputs that can have a value of this size. Only they need to be read again."""
        return self.extreme > limit * self.scale.min(axis=0)

    def sizes(self, values: Array, columns: Array) -> Array:
        """The signed size of each anomaly in these columns."""
        z = values - self.design @ self.coefficients[:, columns]
        z /= self.scale[:, columns][self.seasons]
        return np.divide(z, LONG_TAIL, out=z, where=self.skewed[columns] & (z > 0))


def signs_of_skew(climate: Climate, mean: Array, low: Array) -> tuple[Array, Array]:
    """By output: whether its mean is near zero, and whether it is ever negative."""
    spread = climate.spread.mean(axis=0)
    # Packing, and a model's numerics, leave rain a hair under zero.
    return mean < NEAR_ZERO_Z * spread, low < -1e-3 * spread


def anomaly_spread(state: State, columns: Array | slice = slice(None)) -> Array:
    """The standard deviation of a fitted model's anomalies."""
    shared = state.factors.spread**2 @ state.factors.patterns[:, columns] ** 2
    return np.sqrt(shared + state.remainder.variance[columns])


def trimmed_regression(
    design: Array, window: Array, y: Array, limit: float = GROSS_ERROR_Z
) -> tuple[Climate, Array]:
    """Least squares in each column, and twice more without its suspects if one passes `limit`.

    `window`, (season, step), weighs the steps that give each season's spread. Also returns the
    anomalies from the first, plain fit.
    """
    climate, anomalies = _regression(design, window, y, y)
    spoiled = np.flatnonzero(climate.extreme > limit * climate.spread.min(axis=0))
    y = y[:, spoiled]
    left = anomalies[:, spoiled]
    for _ in range(2 if len(spoiled) else 0):
        ordinary = np.abs(left) <= SUSPECT_Z * climate.spread[:, spoiled].mean(axis=0)
        again, left = _regression(design, window, y, np.where(ordinary, y, np.nan))
        for whole, part in zip(climate, again, strict=True):
            whole[..., spoiled] = part
    return climate, anomalies


def _regression(design: Array, window: Array, y: Array, trimmed: Array) -> tuple[Climate, Array]:
    """The fit to the `trimmed` values, and the residuals of all of `y`."""
    n_terms = design.shape[1]
    unused = np.isnan(trimmed)
    gappy = unused.any()
    ridge = np.array([1e-12, *[1e-3 * gappy] * (n_terms - 1)])
    coefficients = masked_regression(design, trimmed, ridge).coefficients
    anomalies = y - design @ coefficients
    size = np.abs(anomalies)
    extreme = np.fmax.reduce(size)
    # The last row is for the whole year.
    window = np.vstack([window, np.ones(len(y))])
    weight = window.sum(axis=1, keepdims=True)
    if gappy:
        size[unused] = 0.0
        weight = weight - window @ unused
    # A few errors sway the mean absolute residual far less than the mean square.
    totals = window @ size
    count = weight[-1]
    annual = totals[-1] / count.clip(1)
    seasonal = (totals[:-1] + SEASON_PRIOR * annual) / (weight[:-1] + SEASON_PRIOR)
    spread = seasonal * np.sqrt(np.pi / 2 * count / (count - n_terms).clip(1))
    return Climate(coefficients, spread, extreme), anomalies

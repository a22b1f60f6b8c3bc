"""The climatology and spread of each output, by which the size of an anomaly is measured."""

from __future__ import annotations

from dataclasses import dataclass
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
    mean: Array
    extreme: Array


@dataclass(frozen=True)
class Baseline:
    """`scale` is (season, output): the unit of an anomaly's size, infinite where none is judged.

    `skewed` outputs are like precipitation. `near_floor` ones come close to a lower bound.
    """

    design: Array
    seasons: Array
    climate: Climate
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
        low: Array,
        active: Array,
    ) -> Baseline:
        """With what the places of each variable have in common. `low` is their least values."""
        scale = np.full(climate.spread.shape, np.inf)
        skewed, near_floor = np.zeros((2, len(low)), bool)
        near_zero, negative = signs_of_skew(climate, low)
        for at in layout.slices:
            own = at.start + np.flatnonzero(active[at])
            spread = climate.spread[:, own]
            varying = spread[:, spread.all(axis=0)]
            if not varying.size:
                continue
            # A place that seldom varies may yet do as the others do. A sample gives their median.
            median = np.median(varying[:, :: 1 + varying.shape[1] // 20_000], axis=1, keepdims=True)
            scale[:, own] = spread.clip(median)
            skewed[at] = near_zero[own].mean() > 0.25 and not negative[own].any()
            floor = np.fmin.reduce(low[own])
            if floor != 0 and np.sum(low[own] == floor) >= MIN_AT_FLOOR:
                near_floor[own] = low[own] < floor + 2 * np.median(spread)
        scale[:, near_floor] *= LONG_TAIL
        return cls(design, seasons, climate, scale, skewed, near_floor)

    @property
    def judged(self) -> Array:
        return np.isfinite(self.scale[0])

    def may_exceed(self, limit: float) -> Array:
        """The outputs that can have a value of this size. Only they need to be read again."""
        return self.climate.extreme > limit * self.scale.min(axis=0)

    def sizes(self, values: Array, columns: Array) -> Array:
        """The signed size of each anomaly in these columns."""
        z = values - self.design @ self.climate.coefficients[:, columns]
        z /= self.scale[:, columns][self.seasons]
        return np.where(self.skewed[columns] & (z > 0), z / LONG_TAIL, z)


def signs_of_skew(climate: Climate, low: Array) -> tuple[Array, Array]:
    """By output: whether its mean is near zero, and whether it is ever negative."""
    spread = climate.spread.mean(axis=0)
    # Packing, and a model's numerics, leave rain a hair under zero.
    return climate.mean < NEAR_ZERO_Z * spread, low < -1e-3 * spread


def anomaly_spread(state: State, columns: Array | slice = slice(None)) -> Array:
    """The standard deviation of a fitted model's anomalies."""
    patterns = state.factors.patterns[:, columns]
    shared = np.einsum("k,kj,kj->j", state.factors.spread**2, patterns, patterns)
    return np.sqrt(shared + state.remainder.variance[columns])


def trimmed_regression(
    design: Array, window: Array, y: Array, limit: float = GROSS_ERROR_Z
) -> Climate:
    """Least squares in each column, and twice more without its suspects if one passes `limit`.

    `window`, (season, step), weighs the steps that give each season's spread.
    """
    if np.isinf(y).any():
        y = np.where(np.isinf(y), np.nan, y)
    climate, size = _regression(design, window, y, y)
    spoiled = np.flatnonzero(climate.extreme > limit * climate.spread.min(axis=0))
    for _ in range(2 if len(spoiled) else 0):
        ordinary = size[:, spoiled] <= SUSPECT_Z * climate.spread[:, spoiled].mean(axis=0)
        trimmed = np.where(ordinary, y[:, spoiled], np.nan)
        again, size[:, spoiled] = _regression(design, window, y[:, spoiled], trimmed)
        for whole, part in zip(climate, again, strict=True):
            whole[..., spoiled] = part
    return climate


def _regression(design: Array, window: Array, y: Array, trimmed: Array) -> tuple[Climate, Array]:
    """The fit to the `trimmed` values, and the absolute residuals of all of `y`."""
    n_terms = design.shape[1]
    used = ~np.isnan(trimmed)
    count = used.sum(axis=0)
    ridge = np.array([1e-12, *[1e-3] * (n_terms - 1)])
    coefficients = masked_regression(design, trimmed, ridge).coefficients
    size = design @ coefficients
    np.subtract(y, size, out=size)
    np.abs(size, out=size)
    counted = size
    weight = window.sum(axis=1, keepdims=True)
    if not used.all():
        counted = np.where(used, size, 0.0)
        trimmed = np.where(used, trimmed, 0.0)
        weight = window @ used
    # A few errors sway the mean absolute residual far less than the mean square.
    annual = counted.sum(axis=0) / count.clip(1)
    seasonal = (window @ counted + SEASON_PRIOR * annual) / (weight + SEASON_PRIOR)
    spread = seasonal * np.sqrt(np.pi / 2 * count / (count - n_terms).clip(1))
    mean = trimmed.sum(axis=0) / count.clip(1)
    return Climate(coefficients, spread, mean, np.fmax.reduce(size)), size

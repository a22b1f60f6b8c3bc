"""The baselines' climatology: each place's regression on the cycles, as known at each start."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from climate_oilmm.core.arrays import Array
from climate_oilmm.core.distributions import Gaussian
from climate_oilmm.core.regression import masked_grams, masked_regression

MEAN_HARMONICS = 3
VARIANCE_HARMONICS = 2
# Only keeps the equations solvable where a season was never observed.
JITTER = 1e-8
# A prior of two standard deviations over the record: nothing to a long series, but it stops a
# station of three years from extrapolating its weather for decades.
TREND_PRECISION = 0.25
# Squares are noisy, so a dozen values' worth of prior pulls toward an even variance.
SEASON_PRECISION = 6.0
# Harmonics of a variance can dip below zero. A season keeps at least this share of the mean one.
LEAST_SEASONAL_VARIANCE = 0.2
# With fewer degrees of freedom, or more leverage, a place's record does not determine a forecast.
LEAST_DEGREES_OF_FREEDOM = 3
MOST_LEVERAGE = 10


class HarmonicRegression:
    """Least squares on (n, p) equally spaced values, NaN where missing.

    It is fitted on the first `n_training` rows, and `at` adds later ones through running sums.
    `periods` are the lengths of the cycles in steps. Where the values are running means, `overlap`
    of them hold as much as one independent value.

    Attributes
    ----------
    anomalies, squares : (n_training, p) arrays
        Zero where missing.
    seen : (n_training, p) array
        One where observed, else zero; (n_training, 1) if all places are alike.
    variance : (p,) array
        Of those anomalies, over all seasons.
    """

    def __init__(
        self,
        values: Array,
        n_training: int,
        periods: Sequence[float],
        *,
        trend: bool,
        overlap: float = 1.0,
    ) -> None:
        self.overlap = overlap
        self._values = values
        self._n_training = n_training
        self._trend = trend
        self._periods = [period for period in periods if period <= n_training]
        # An observed value as the origin keeps a constant place's anomalies at exactly zero.
        self.origin = values[np.isfinite(values).argmax(axis=0), np.arange(values.shape[1])]

        rows = np.arange(n_training)
        design = self.design(rows)
        self.anomalies, self.seen = self._centred(slice(n_training))
        ridge = np.full(design.shape[1], JITTER)
        if trend:
            ridge[-1] = TREND_PRECISION
        self._gram = masked_grams(design, self.seen) + np.diag(ridge)
        self._moments = design.T @ self.anomalies
        self._squares = np.einsum("tp,tp->p", self.anomalies, self.anomalies)
        self._count = self.seen.sum(axis=0)
        self._n_summed = n_training

        # Not kept, as a cycle of references would hold the large arrays until it is collected.
        trained = self.at(rows[-1:])
        self.variance = trained.variance[0, 0]
        self._coefficients = trained.coefficients[0]
        self.anomalies -= design @ self._coefficients
        if not self.seen.all():
            self.anomalies *= self.seen

        self.squares = self.anomalies**2
        cycle = _harmonics(rows, self._periods, VARIANCE_HARMONICS)
        prior = np.r_[JITTER, np.full(cycle.shape[1] - 1, SEASON_PRECISION)]
        shape = regress(cycle, self.squares, self.seen, prior)
        self._variance_cycle = ratio(shape, ratio(self.squares.sum(axis=0), self._count))

    def at(self, inits: Array) -> Normals:
        """The fit for each start, which has seen the rows up to its init as well.

        The sums only run forward, so no call may go back before the last one's inits.
        """
        later = np.arange(self._n_summed, inits.max() + 1)
        values, seen = self._centred(later)
        design = self.design(later)
        n_terms = design.shape[1]
        visible = (later <= inits[:, None]).astype(float)
        grams = (visible[:, None] * _outer(design).T @ seen).mT
        grams = self._gram + grams.reshape(len(inits), -1, n_terms, n_terms)
        moments = self._moments + visible[:, None] * design.T @ values
        squares = self._squares + visible @ values**2
        count = self._count + visible @ seen
        self._gram = grams[-1]
        self._moments = moments[-1]
        self._squares = squares[-1]
        self._count = count[-1]
        self._n_summed += len(later)

        inverse = np.linalg.inv(grams)
        if inverse.shape[1] == 1:
            coefficients = inverse[:, 0] @ moments
        else:
            coefficients = np.einsum("spab,sbp->sap", inverse, moments)
        residual_squares = (squares - (coefficients * moments).sum(axis=1)).clip(0)
        freedom = count - n_terms
        variance = residual_squares / np.maximum(freedom, 1)
        return Normals(self, coefficients, inverse, variance[:, None], freedom[:, None])

    def trained_mean(self, rows: Array) -> Array:
        """(row, place), as the training rows alone give it."""
        return self.origin + self.design(rows) @ self._coefficients

    def design(self, rows: Array) -> Array:
        """(..., term), for rows of any shape."""
        cycles = _harmonics(rows, self._periods, MEAN_HARMONICS)
        if not self._trend:
            return cycles
        return np.concatenate([cycles, rows[..., None] / self._n_training - 0.5], axis=-1)

    def seasonal_variance(self, rows: Array) -> Array:
        """(..., p): the variance at these rows, over that of all seasons."""
        shape = _harmonics(rows, self._periods, VARIANCE_HARMONICS) @ self._variance_cycle
        return np.maximum(shape, LEAST_SEASONAL_VARIANCE)

    def _centred(self, rows: slice | Array) -> tuple[Array, Array]:
        """The values less the origin, with zero in gaps, and where they were seen."""
        values = self._values[rows] - self.origin
        missing = ~np.isfinite(values)
        values[missing] = 0.0
        if (missing == missing[:, :1]).all():
            missing = missing[:, :1]
        return values, 1.0 - missing


@dataclass(frozen=True)
class Normals:
    """A `HarmonicRegression` solved for several starts. Its methods take (start, lead) rows.

    `coefficients` is (start, term, place), and `inverse`, their covariance for unit noise, is
    (start, place or 1, term, term). `variance` and its degrees of `freedom` are (start, 1, place).
    """

    regression: HarmonicRegression
    coefficients: Array
    inverse: Array
    variance: Array
    freedom: Array

    def mean(self, rows: Array) -> Array:
        return self.regression.origin + self.regression.design(rows) @ self.coefficients

    def forecast(
        self,
        rows: Array,
        anomaly: Array | float = 0.0,
        variance: Array | None = None,
        exposure: Array | float = 1.0,
    ) -> Gaussian:
        """Add an anomaly forecast, which passes on the share `exposure` of the mean's error.

        It is NaN where a place's record does not determine its climatology for that season.
        """
        regression = self.regression
        flat_inverse = self.inverse.reshape(*self.inverse.shape[:2], -1)
        leverage = _outer(regression.design(rows)) @ flat_inverse.mT
        determined = (self.freedom >= LEAST_DEGREES_OF_FREEDOM) & (leverage < MOST_LEVERAGE)
        known = np.where(determined, 1.0, np.nan)
        variance = self.variance if variance is None else variance
        total = variance * regression.seasonal_variance(rows)
        total += exposure**2 * self.variance * leverage * regression.overlap
        return Gaussian(known * (self.mean(rows) + anomaly), np.sqrt(known * total))


def regress(design: Array, values: Array, seen: Array, ridge: Array | float) -> Array:
    """Each column's coefficients, from the rows at which `seen`, (n, p) or (n, 1), is not zero."""
    if seen.shape[1] > 1:
        values = np.where(seen, values, np.nan)
    elif not seen.all():
        design = design[seen[:, 0] > 0]
        values = values[seen[:, 0] > 0]
    return masked_regression(design, values, ridge).coefficients


def ratio(numerator: Array, denominator: Array) -> Array:
    """Divide, with zero for a place that has no variance."""
    return numerator / np.where(denominator > 0, denominator, np.inf)


def _harmonics(rows: Array, periods: Sequence[float], count: int) -> Array:
    """A constant, and up to `count` harmonics of each period that the steps resolve."""
    frequencies = [0.0]
    phases = [0.0]
    for period in periods:
        for harmonic in range(1, min(count, int(period / 2)) + 1):
            # At two steps a wave, the sine is zero at every step.
            own = [0.0] if 2 * harmonic == period else [0.0, 0.25]
            phases += own
            frequencies += [harmonic / period] * len(own)
    return np.cos(2 * np.pi * (np.multiply.outer(rows, frequencies) - phases))


def _outer(design: Array) -> Array:
    """Each row's outer product with itself, flattened."""
    products = design[..., :, None] * design[..., None, :]
    return products.reshape(*design.shape[:-1], design.shape[-1] ** 2)

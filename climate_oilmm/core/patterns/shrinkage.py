"""Shrink the trend and the finer harmonics where the data do not support them.

A coefficient map is split along the principal axes of the anomalies. Along each axis it competes
with that axis's own slow variability, and keeps the James-Stein share 1 - variance / estimate^2.
For the trend it is the departure from the region's that is shrunk. So one that merely looks like
one El Nino too many goes back to the modes, while a weak one in a quiet direction stays.
"""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.fft import dct
from scipy.special import softmax

from climate_oilmm.core.arrays import Array, diagonals
from climate_oilmm.core.residual.persistence import Persistence
from climate_oilmm.core.threads import map_threads, stretches

# The waves just faster than a trend, in half cycles in the record.
SLOW_WAVES = np.arange(2, 8)
# Beyond three standard errors, a local trend stands by itself, whatever the other axes show.
SIGNIFICANT_VARIANCE_RATIO = 9.0
# The prior is even over these shares of red noise and its time scales, in steps.
SHARES = np.array([0.05, 0.2, 0.4, 0.6, 0.8, 0.92, 0.98])
TIME_SCALES = np.geomspace(0.5, 24, 8)
# Weather is forgotten within so many years, however long the steps are.
LONGEST_YEARS = 2
# With so many, the variances are mostly within a percent of those from each wave's own power.
FREQUENCY_BANDS = 80


@dataclass(frozen=True)
class Shrinkage:
    """The climatology's terms at the steps `t`, their frequencies, and those to shrink.

    Each term is judged by what it adds to those before it: over part of the year the harmonics
    are nearly alike, and their own coefficients mean nothing.
    """

    design: Array
    t: Array
    frequencies: Array
    shrunk_groups: list[list[int]]
    regional: bool
    steps_per_year: float = np.inf

    @cached_property
    def root(self) -> Array:
        """Takes coefficients to those of orthonormal terms."""
        return np.asarray(np.linalg.qr(self.design, mode="r"))

    @cached_property
    def inverse_root(self) -> Array:
        return np.linalg.inv(self.root)

    def solve(self, moments: Array) -> Array:
        """Least-squares coefficients, from design' @ values."""
        return self.inverse_root @ (self.inverse_root.T @ moments)

    @cached_property
    def orthonormal(self) -> Array:
        """(step, term)."""
        return self.design @ self.inverse_root

    def variance(self, series: Array) -> Array:
        """(term, series): that which chance gives an orthonormal term's coefficient."""
        return coefficient_variance(self.orthonormal, series, self.steps_per_year)

    def transfer(self, gram: Array, inside: Array, factors: Array) -> Array:
        """(q, R): what the climatology should take over from the factors. See `in_patterns`."""
        drift = self.solve(self.design.T @ factors)
        if not self.shrunk_groups:
            return drift
        root = np.linalg.cholesky(gram)
        anomalies = (factors - self.design @ drift) @ root
        rotation = np.linalg.eigh(anomalies.T @ anomalies)[1]
        anomalies = anomalies @ rotation
        axes = root @ rotation
        estimate = self.root @ (inside + drift) @ axes
        dropped = estimate * self.dropped(estimate**2, self.variance(anomalies))
        if self.regional:
            dropped[-1] = estimate[-1] * self._local_trend_dropped(estimate[-1], anomalies)
        return drift - self.inverse_root @ np.linalg.solve(axes.T, dropped.T).T

    def _local_trend_dropped(self, estimate: Array, anomalies: Array) -> Array:
        """By axis: the share of the departure from the regional trend that is only slow weather.

        A trend is the slowest wave that a record holds, so the next few show how large chance
        makes it. True departures have one variance along all axes, found by maximum likelihood.
        """
        phase = (self.t - self.t[0] + 0.5) / (np.ptp(self.t) + 1)
        waves = np.cos(np.pi * np.outer(SLOW_WAVES, phase))
        sampling_variance = np.mean((waves @ anomalies) ** 2, axis=0) / np.mean(
            np.sum(waves**2, axis=1)
        )
        sampling_variance += 1e-12 * sampling_variance.max() + 1e-300
        total = sampling_variance + np.geomspace(1e-3, 1e4, 80)[:, None] * sampling_variance.mean()
        most_likely = total[np.argmin(np.sum(np.log(total) + estimate**2 / total, axis=1))]
        return sampling_variance / np.maximum(most_likely, estimate**2 / SIGNIFICANT_VARIANCE_RATIO)

    def outside_discount(self, products: Array, variance: Array) -> Array:
        """(q, q): gives what to drop of the coefficients' part that lies outside all patterns."""
        shares = self.dropped(np.diag(self.root @ products @ self.root.T), variance)
        return self.inverse_root * shares @ self.root

    def dropped(self, squares: Array, variance: Array) -> Array:
        """The share to drop of each orthonormal coefficient, given its square and variance."""
        dropped = np.zeros_like(squares)
        for group in self.shrunk_groups:
            noise = variance[group].sum(axis=0)
            dropped[group] = noise / np.maximum(squares[group].sum(axis=0), noise + 1e-300)
        return dropped


def in_patterns(maps: Array, patterns: Array, weights: Array) -> tuple[Array, Array]:
    """The patterns' weighted Gram matrix, and the maps' coordinates in them."""

    def products(at: slice) -> Array:
        root = np.sqrt(weights[at])
        weighted = patterns[:, at] * root
        return np.hstack([weighted @ weighted.T, weighted @ (maps[:, at] * root).T])

    total = np.sum(map_threads(products, stretches(len(weights), len(patterns))), axis=0)
    gram, overlap = np.hsplit(total, [len(patterns)])
    return gram, np.linalg.solve(gram, overlap).T


def coefficient_variance(terms: Array, series: Array, year: float = np.inf) -> Array:
    """(term, series): the variance that chance gives the coefficients of orthonormal `terms`.

    It is the posterior mean over each series' variance and persistence. Both arrays are by step,
    and a `year` has so many steps.

    What a regression leaves of a short record has lost its slowest waves, so it looks smaller and
    less persistent than it is. The restricted likelihood, that of the residuals, allows for that.
    """
    n, q = terms.shape
    time_scales = TIME_SCALES * min(LONGEST_YEARS * year / TIME_SCALES[-1], 1)
    share, time_scale = (grid.ravel() for grid in np.meshgrid(SHARES, time_scales))
    candidates = Persistence(share, time_scale, 0 * share, time_scale)
    # Cosine waves are all but independent under red noise, each with the variance of its spectrum.
    power = candidates.spectrum(np.arange(n)[:, None] / (2 * n)).T
    waves = dct(np.hstack([terms, series]), norm="ortho", axis=0)
    # The spectra are smooth, so the waves of a narrow band of frequencies count alike.
    firsts = np.unique(np.geomspace(1, n + 1, FREQUENCY_BANDS, endpoint=False).astype(int)) - 1
    widths = np.diff(firsts, append=n)
    precision = widths / np.add.reduceat(power, firsts, axis=1)
    products = [band[:, :q].T @ band for band in np.split(waves, firsts[1:])]
    grams, moments = np.split(np.tensordot(precision, products, 1), [q], axis=2)
    roots = np.linalg.cholesky(grams)
    taken = np.linalg.inv(roots) @ moments
    total = precision @ np.add.reduceat(waves[:, q:] ** 2, firsts)
    squares = (total - np.einsum("cqs,cqs->cs", taken, taken)).clip(1e-300)
    log_determinant = 2 * np.log(diagonals(roots)).sum(axis=1) - np.log(precision) @ widths
    log_odds = -(log_determinant[:, None] + (n - q) * np.log(squares)) / 2
    odds = softmax(log_odds, axis=0)
    # The series of one field are alike, so what all of them say is the prior of each.
    odds *= odds.mean(axis=1, keepdims=True)
    odds /= odds.sum(axis=0)
    # The variance of Student's t, which is what an unknown variance leaves.
    variance = squares / max(n - q - 2, 1)
    return (power @ waves[:, :q] ** 2).T @ (odds * variance)

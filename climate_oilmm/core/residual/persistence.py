"""Series that are white noise plus red noise, some of which may be a slow drift."""

from __future__ import annotations

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.optimize import nnls

from climate_oilmm.core.arrays import Array, rows_at
from climate_oilmm.core.residual.reduction import chain_posterior

LAGS = np.array([1, 2, 3, 4, 6, 9, 12, 18, 24, 36, 60, 100, 200, 400, 1000])
# A series' own time scale is matched to the first so many lags.
OWN_LAGS = 9
TIME_SCALES = np.geomspace(0.5, 100, 16)
DRIFT_SCALES = np.geomspace(20, 1280, 13)
MAX_SHARE = 0.98
# Each series' autocorrelation is drawn toward that of all, as if by this many pairs of steps.
POOLED_PAIRS = 100
# So many values are smoothed at once, since each takes some fifty numbers of the cache.
SMOOTHED_AT_ONCE = 30_000


class Smoothed(NamedTuple):
    """The red part at each step: its mean, and the variance of two independent chains that make
    up its error, (2, step, series), with each one's correlation with the next step."""

    mean: Array
    chains: Array
    link: Array

    @property
    def variance(self) -> Array:
        return self.chains.sum(axis=0)

    def at(self, rows: Array) -> Smoothed:
        """At some of the steps, in order."""
        if len(rows) == len(self.mean) - rows[0]:
            return Smoothed(*(part[..., rows[0] :, :] for part in self))
        link = np.multiply.reduceat(self.link, rows, axis=1)
        return Smoothed(self.mean[rows], self.chains[:, rows], link)


@dataclass(frozen=True)
class Persistence:
    """`share` of the variance is red. `drift` of it has the long `drift_scale`, and the rest of it
    each series' own `time_scale`."""

    share: Array
    time_scale: Array
    drift: Array
    drift_scale: Array

    @classmethod
    def none(cls, count: int) -> Persistence:
        return cls(np.zeros(count), np.ones(count), np.zeros(count), np.ones(count))

    @classmethod
    def of(
        cls, series: Array, t: Array, pooled_pairs: float = POOLED_PAIRS,
        drift: tuple[float, float] | None = (0.0, 1.0),
    ) -> Persistence:  # fmt: skip
        return cls.fit(*autocorrelations(series, lagged_rows(t)), pooled_pairs, drift)

    @classmethod
    def fit(
        cls, products: Array, pairs: Array, pooled_pairs: float = POOLED_PAIRS,
        drift: tuple[float, float] | None = None,
    ) -> Persistence:  # fmt: skip
        """Match autocorrelations, averaging over time scales by how well each does.

        No one series can tell its drift, so all share its size and scale, unless those are given.
        """
        pooled = products.sum(axis=1, dtype=float) / pairs.sum(axis=1, dtype=float).clip(1)
        lags = LAGS[: len(pooled)]
        weight = (pairs.sum(axis=1) > 0) / LAGS[: len(pooled)]
        slow, scale = drift or _shared_drift(pooled, lags, weight)
        decay = np.exp(-lags / TIME_SCALES[:, None])
        weight = weight * (lags < LAGS[OWN_LAGS])
        size = ((decay**2) @ weight + 1e-12)[:, None]
        share, time_scale = np.empty((2, products.shape[1]))
        for start in range(0, len(share), 8192):
            at = slice(start, start + 8192)
            known = pairs[:, at].astype(float) + pooled_pairs + 1e-9
            found = (products[:, at] + pooled_pairs * pooled[:, None]) / known
            match = (decay * weight) @ (found - slow * np.exp(-lags / scale)[:, None])
            shares = (match / size).clip(0, MAX_SHARE - slow)
            fit = known[0] * (2 * shares * match - shares**2 * size)
            odds = np.exp(fit - fit.max(axis=0))
            odds /= odds.sum(axis=0)
            time_scale[at] = np.exp(np.log(TIME_SCALES) @ odds)
            one_step = (odds * shares * decay[:, :1]).sum(axis=0)
            share[at] = (one_step * np.exp(1 / time_scale[at])).clip(0, MAX_SHARE - slow)
        share += slow
        return cls(share, time_scale, slow / share.clip(1e-12), np.full(len(share), scale))

    def __getitem__(self, series: Array | slice) -> Persistence:
        return Persistence(*(values[series] for values in vars(self).values()))

    @property
    def chains(self) -> tuple[Array, Array]:
        """The share of the variance and the time scale of each chain, (2, series)."""
        shares = self.share * np.stack([1 - self.drift, self.drift])
        return shares, np.stack([self.time_scale, self.drift_scale])

    def correlation(self, lags: Array) -> Array:
        """(lag, series)."""
        shares, scales = self.chains
        red = np.sum(shares * np.exp(-lags[:, None, None] / scales), axis=1)
        return np.where(lags[:, None] == 0, 1.0, red)

    def spectrum(self, frequency: Array | float) -> Array:
        """Power at a frequency in cycles a step, relative to white noise of the same variance."""
        total = 1 - self.share
        for share, scale in zip(*self.chains, strict=True):
            red = np.exp(-1 / scale)
            total = total + share * (1 - red**2) / (
                1 - 2 * red * np.cos(2 * np.pi * frequency) + red**2
            )
        return total

    def smooth(self, values: Array, t: Array, added: Array | float = 0.0) -> Smoothed:
        """Given standardised values, (n, series), NaN where unseen, with any added noise."""
        n, width = values.shape
        seen = ~np.isnan(values)
        precision = np.where(seen, 1 / (1 - self.share + added), 0.0)
        shift = np.where(seen, values * precision, 0.0)
        shares, scales = self.chains
        sizes = np.sqrt(shares.clip(1e-9))
        gaps = np.diff(t, append=np.inf)
        smoothed = Smoothed(np.empty((n, width)), *np.empty((2, 2, n, width)))
        count = max(SMOOTHED_AT_ONCE // n, 1)
        for first in range(0, width, count):
            at = slice(first, first + count)
            decay = np.exp(-gaps / scales[:, at, None]).reshape(2, -1)
            size = np.repeat(sizes[:, at], n, axis=1)
            found = _smoothed(decay, size, precision[:, at].T.ravel(), shift[:, at].T.ravel())
            for whole, part in zip(smoothed, found, strict=True):
                whole[..., at] = part.reshape(*part.shape[:-1], -1, n).mT
        return smoothed

    def smooth_after(
        self,
        past: Array,
        past_t: Array,
        values: Array,
        t: Array,
        past_noise: Array | float = 0.0,
        noise: Array | float = 0.0,
    ) -> Smoothed:
        """The same at the steps `t`, given a record's too. At a step of both, `values` count."""
        steps = np.union1d(past_t, t)
        theirs = np.searchsorted(steps, past_t)
        own = np.searchsorted(steps, t)
        series, added = np.empty((2, len(steps), past.shape[1]))
        series[theirs] = past
        added[theirs] = past_noise
        series[own] = values
        added[own] = noise
        return self.smooth(series, steps, added).at(own)

    def from_other_steps(
        self, values: Array, t: Array, added: Array | float = 0.0
    ) -> tuple[Array, Array]:
        """The mean and variance of each standardised value, given all steps but its own."""
        return self.leaving_out(self.smooth(values, t, added), values, added)

    def from_earlier_steps(
        self, values: Array, t: Array, added: Array | float = 0.0
    ) -> tuple[Array, Array]:
        """The same given only the steps before its own, by a Kalman filter."""
        shares, scales = self.chains
        noise = np.broadcast_to(1 - self.share + added, values.shape)
        stationary = np.eye(2)[:, :, None] * shares
        state = np.zeros_like(shares)
        covariance = stationary
        mean, variance = np.empty((2, *values.shape))
        for step, gap in enumerate(np.diff(t, prepend=t[0])):
            decay = np.exp(-gap / scales)
            state = decay * state
            covariance = stationary + decay[:, None] * decay * (covariance - stationary)
            cross = covariance.sum(axis=0)
            mean[step] = state.sum(axis=0)
            variance[step] = cross.sum(axis=0)
            gain = ~np.isnan(values[step]) * cross / (variance[step] + noise[step])
            state = state + gain * np.nan_to_num(values[step] - mean[step])
            covariance = covariance - gain[:, None] * cross
        return mean, variance + 1 - self.share

    def leaving_out(
        self, red: Smoothed, values: Array, added: Array | float
    ) -> tuple[Array, Array]:
        seen = ~np.isnan(values)
        variance = red.variance
        own = seen * variance / (1 - self.share + added)
        mean = (red.mean - own * np.where(seen, values, 0.0)) / (1 - own)
        return mean, variance / (1 - own) + 1 - self.share


def _smoothed(decay: Array, size: Array, precision: Array, shift: Array) -> Smoothed:
    """For series laid end to end, whose chains have unit variance and are seen times `size`."""
    fresh = 1 / (1 - decay**2)
    diagonal = size[:, None] * (size * precision)
    coupling = np.zeros_like(diagonal)
    for chain in range(2):
        diagonal[chain, chain] += fresh[chain] + np.roll(fresh[chain], 1) - 1
        coupling[chain, chain] = decay[chain] * fresh[chain]
    mean, covariance, with_next = chain_posterior(diagonal, coupling, size * shift)

    # The fast chain is split off given the slow one, which leaves the two independent.
    (fast, both), (_, slow) = covariance
    slope = both / slow
    variance = np.array([fast - slope * both, slow])
    later = with_next[:, 0] - np.roll(slope, -1) * with_next[:, 1]
    link = np.array([later[0] - slope * later[1], with_next[1, 1]])
    link /= np.sqrt(variance * np.roll(variance, -1, axis=1))
    variance *= np.array([size[0], size[1] + slope * size[0]]) ** 2
    return Smoothed(np.sum(size * mean, axis=0), variance, link)


def _shared_drift(correlations: Array, lags: Array, weight: Array) -> tuple[float, float]:
    """The share and scale of the slower of the two chains that match these correlations best."""
    best = (np.inf, 0.0, 1.0)
    root = np.sqrt(weight * np.sqrt(lags))
    for slow in DRIFT_SCALES[2 * lags[weight > 0].max(initial=0) >= DRIFT_SCALES]:
        for fast in TIME_SCALES[slow / 6 > TIME_SCALES]:
            decay = np.exp(-lags[:, None] / np.array([fast, slow]))
            shares, misfit = nnls(decay * root[:, None], correlations * root)
            best = min(best, (misfit, min(float(shares[1]), 0.9), float(slow)))
    return best[1:]


def lagged_rows(t: Array) -> Array:
    """(lag, step): the row that many steps earlier, or -1. Short records get only short lags."""
    return np.array([rows_at(t, t - lag, 0.499) for lag in LAGS[max(1, len(t) // 4) >= LAGS]])


def autocorrelations(series: Array, earlier: Array) -> tuple[Array, Array]:
    """By lag and series: the sum of products over the variance, and the number of pairs."""
    seen = ~np.isnan(series)
    series = np.where(seen, series, 0.0)
    variance = np.einsum("tj,tj->j", series, series) / seen.sum(axis=0).clip(1)
    products = _lagged_products(series, earlier) / np.where(variance > 0, variance, np.inf)
    # Complete series all have the same pairs.
    pairs = _lagged_products((seen[:, :1] if seen.all() else seen).astype(np.float32), earlier)
    return products.astype(np.float32), pairs * (variance > 0)


def _lagged_products(series: Array, earlier: Array) -> Array:
    sums = np.empty((len(earlier), series.shape[1]), series.dtype)
    for lag, rows in enumerate(earlier):
        later = np.flatnonzero(rows >= 0)
        sums[lag] = np.einsum("tj,tj->j", _rows(series, later), _rows(series, rows[later]))
    return sums


def _rows(series: Array, rows: Array) -> Array:
    """With no copy, where they are consecutive."""
    consecutive = len(rows) and np.all(np.diff(rows) == 1)
    return series[rows[0] : rows[-1] + 1] if consecutive else series[rows]


def simulate(link: Array, normals: Array) -> Array:
    """Turn independent normals, (..., n, series), into chains with these correlations."""
    fresh = np.sqrt((1 - link**2).clip(0))
    for t in range(1, link.shape[-2]):
        normals[..., t, :] *= fresh[..., t - 1, :]
        normals[..., t, :] += link[..., t - 1, :] * normals[..., t - 1, :]
    return normals

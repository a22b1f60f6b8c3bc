"""Series that are white noise plus red noise, some of which may be a slow drift."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, fields
from functools import cached_property
from itertools import islice
from typing import NamedTuple

import numpy as np
from scipy.optimize import nnls
from scipy.special import softmax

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

# By lag: the rows that have one so many steps before them, and those earlier rows.
LaggedRows = list[tuple[Array | slice, Array | slice]]
# So many values are smoothed at once, since each takes some fifty numbers of the cache.
SMOOTHED_AT_ONCE = 30_000


class Smoothed(NamedTuple):
    """The red part at each step: its mean, and the variance of two independent chains that make
    up its error, (2, step, series), with each one's correlation with the next step."""

    mean: Array
    chains: Array
    link: Array

    @classmethod
    def of(cls, size: Array, mean: Array, covariance: Array, with_next: Array) -> Smoothed:
        """From the posterior of chains that are seen times `size`, ending in (step, series)."""
        # The fast chain is split off given the slow one, which leaves the two independent.
        (fast, both), (_, slow) = covariance
        slope = both / slow
        variance = np.array([fast - slope * both, slow])
        later = with_next[:, 0] - np.roll(slope, -1, axis=0) * with_next[:, 1]
        link = np.array([later[0] - slope * later[1], with_next[1, 1]])
        link /= np.sqrt(variance * np.roll(variance, -1, axis=1))
        variance[0] *= size[0] ** 2
        variance[1] *= (size[1] + slope * size[0]) ** 2
        return cls(size[0] * mean[0] + size[1] * mean[1], variance, link)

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
            odds = softmax(fit, axis=0)
            time_scale[at] = np.exp(np.log(TIME_SCALES) @ odds)
            one_step = (odds * shares * decay[:, :1]).sum(axis=0)
            share[at] = (one_step * np.exp(1 / time_scale[at])).clip(0, MAX_SHARE - slow)
        share += slow
        return cls(share, time_scale, slow / share.clip(1e-12), np.full(len(share), scale))

    def __getitem__(self, series: Array | slice) -> Persistence:
        return Persistence(*(getattr(self, field.name)[series] for field in fields(self)))

    @cached_property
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
        smoothed = Smoothed(np.empty(values.shape), *np.empty((2, 2, *values.shape)))
        for at, size, _, posterior in self._posteriors(values, t, added):
            found = Smoothed.of(size.mT, *(part.mT for part in posterior))
            for whole, part in zip(smoothed, found, strict=True):
                whole[..., at] = part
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
        ahead = len(steps) - own[0] == len(t) and np.isnan(values).all()
        if not ahead or len(steps) > past.shape[1]:
            return self.smooth(series, steps, added).at(own)
        # Past the last value the filter is the smoother, and far cheaper for many short series.
        mean, explained = next(islice(self._predictions(series, steps, added), own[0], None))
        rates = 1 / self.chains[1][:, None]
        decay = np.exp(-(t - t[0])[:, None] * rates)
        covariance = np.eye(2)[..., None, None] - decay[:, None] * decay * explained[:, :, None]
        with_next = covariance * np.exp(-np.diff(t, append=np.inf)[:, None] * rates)
        return Smoothed.of(self._sizes[:, None], mean[:, None] * decay, covariance, with_next)

    def from_other_steps(
        self, values: Array, t: Array, added: Array | float = 0.0
    ) -> tuple[Array, Array]:
        """The mean and variance of each standardised value, given all steps but its own."""
        mean, variance = np.empty((2, *values.shape))
        for at, size, own, (means, covariance, _) in self._posteriors(values, t, added):
            mean.T[at], variance.T[at] = _without_own(*_summed(size, means, covariance), *own)
        variance += 1 - self.share
        return mean, variance

    def from_earlier_steps(
        self, values: Array, t: Array, added: Array | float = 0.0
    ) -> tuple[Array, Array]:
        """The same given only the steps before its own."""
        sums = [_summed(self._sizes, *each) for each in self._predictions(values, t, added)]
        mean, explained = np.stack(sums, axis=1)
        return mean, 1 - explained

    def leaving_out(
        self, red: Smoothed, values: Array, added: Array | float
    ) -> tuple[Array, Array]:
        """As `from_other_steps`, from the values' smoothed red part."""
        mean, variance = _without_own(red.mean, red.variance, *self._information(values, added))
        return mean, variance + 1 - self.share

    @cached_property
    def _sizes(self) -> Array:
        """The chains are solved for at unit variance, and are seen times these."""
        return np.sqrt(self.chains[0].clip(1e-9))

    def _information(self, values: Array, added: Array | float) -> tuple[Array, Array]:
        """Each value's precision, and the value times that."""
        unseen = np.isnan(values)
        precision = np.where(unseen, 0.0, 1 / (1 - self.share + added))
        return precision, np.where(unseen, 0.0, values * precision)

    def _predictions(
        self, values: Array, t: Array, added: Array | float
    ) -> Iterator[tuple[Array, Array]]:
        """The Kalman filter: by step, the chains' mean, and how much of their covariance the steps
        before explain."""
        size = self._sizes
        mean = np.zeros_like(size)
        explained = np.zeros((2, *size.shape))
        gaps, kinds = np.unique(np.diff(t, prepend=t[0]), return_inverse=True)
        decays = np.exp(-gaps[:, None, None] / self.chains[1])
        in_pairs = decays[:, None] * decays[:, :, None]
        for kind, precision, shift in zip(kinds, *self._information(values, added), strict=True):
            mean *= decays[kind]
            explained *= in_pairs[kind]
            yield mean, explained
            cross = size - np.einsum("abj,bj->aj", explained, size)
            gain = cross / (1 + precision * np.einsum("aj,aj->j", size, cross))
            mean = mean + gain * (shift - precision * np.einsum("aj,aj->j", size, mean))
            explained = explained + gain[:, None] * (precision * cross)

    def _posteriors(
        self, values: Array, t: Array, added: Array | float
    ) -> Iterator[tuple[slice, Array, list[Array], list[Array]]]:
        """A few series at a time: `_sizes`, `_information` and `chain_posterior`, steps last."""
        gaps = np.diff(t, append=np.inf)
        scales = self.chains[1]
        count = max(SMOOTHED_AT_ONCE // len(t), 1)
        for first in range(0, values.shape[1], count):
            at = slice(first, first + count)
            size = self._sizes[:, at, None]
            extra = np.broadcast_to(added, values.shape)[:, at]
            own = [part.T.copy() for part in self[at]._information(values[:, at], extra)]
            precision, shift = own
            decay = np.exp(-gaps / scales[:, at, None])
            fresh = 1 / (1 - decay**2)
            diagonal = size[:, None] * size * precision
            coupling = np.zeros_like(diagonal)
            for chain in range(2):
                diagonal[chain, chain] += fresh[chain] + np.roll(fresh[chain], 1) - 1
                coupling[chain, chain] = decay[chain] * fresh[chain]
            # Laid end to end, the series are one chain, with no coupling where they meet.
            given = diagonal, coupling, size * shift
            found = chain_posterior(*(part.reshape(*part.shape[:-2], -1) for part in given))
            yield at, size, own, [part.reshape(*part.shape[:-1], -1, len(t)) for part in found]


def _summed(size: Array, mean: Array, covariance: Array) -> tuple[Array, Array]:
    """The mean and variance of the red part."""
    variance = np.einsum("ab...,ab...->...", size[:, None] * size, covariance)
    return size[0] * mean[0] + size[1] * mean[1], variance


def _without_own(
    mean: Array, variance: Array, precision: Array, shift: Array
) -> tuple[Array, Array]:
    """The red part's mean and variance, with its own step's information divided out."""
    others = 1 - variance * precision
    return (mean - variance * shift) / others, variance / others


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


def lagged_rows(t: Array) -> LaggedRows:
    """Short records get only short lags."""
    earlier = rows_at(t, t - LAGS[max(1, len(t) // 4) >= LAGS, None])
    return [(_as_slice(np.flatnonzero(rows >= 0)), _as_slice(rows[rows >= 0])) for rows in earlier]


def _as_slice(rows: Array) -> Array | slice:
    """Consecutive rows then need no copy."""
    consecutive = len(rows) and (rows[1:] == rows[:-1] + 1).all()
    return slice(rows[0], rows[-1] + 1) if consecutive else rows


def autocorrelations(series: Array, lagged: LaggedRows) -> tuple[Array, Array]:
    """By lag and series: the sum of products over the variance, and the number of pairs."""
    seen = ~np.isnan(series)
    if seen.all():
        seen = seen[:, :1]
    else:
        series = np.where(seen, series, 0.0)
    variance = np.einsum("tj,tj->j", series, series) / seen.sum(axis=0).clip(1)
    products, pairs = (
        np.array([np.einsum("tj,tj->j", each[later], each[earlier]) for later, earlier in lagged])
        for each in (series, seen.astype(np.float32))
    )
    products /= np.where(variance > 0, variance, np.inf)
    return products.astype(np.float32), pairs * (variance > 0)


def simulate(link: Array, normals: Array) -> Array:
    """Turn independent normals, (..., n, series), into chains with these correlations."""
    fresh = np.sqrt((1 - link**2).clip(0))
    for t in range(1, link.shape[-2]):
        normals[..., t, :] *= fresh[..., t - 1, :]
        normals[..., t, :] += link[..., t - 1, :] * normals[..., t - 1, :]
    return normals

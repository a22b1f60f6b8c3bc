"""Independent Gaussian series, such as the outputs' remainders and the further factors."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from scipy import sparse

from climate_oilmm.core.arrays import Array, packed_quadratic, symmetric_root, unpack
from climate_oilmm.core.residual.persistence import simulate


@dataclass(frozen=True)
class CoefficientErrors:
    """gain * (design @ errors), for errors whose packed `covariance` is (pair of terms, series)."""

    design: Array
    covariance: Array
    gain: Any = 1.0

    @cached_property
    def variance(self) -> Array:
        """(step, series)."""
        return self.gain**2 * (packed_quadratic(self.design) @ self.covariance).clip(0)

    @cached_property
    def root(self) -> Array:
        return symmetric_root(unpack(self.covariance.T, self.design.shape[1]))

    def times_root(self, terms: Array) -> Array:
        """For values shaped (..., term, series)."""
        flat = terms.reshape(-1, *terms.shape[-2:])
        return (self.root @ flat.T).T.reshape(terms.shape)


@dataclass(frozen=True)
class Series:
    """Sums of Markov chains, white noise and any `systematic` errors, which all steps share.

    `white`, (step, series), is a variance. `slow` has the chains' variances, and `link` their
    correlations with the next step, both with the chain as a first axis.
    """

    slow: Array
    link: Array
    white: Array
    systematic: CoefficientErrors | None = None

    @property
    def n_shocks(self) -> int:
        n_terms = 0 if self.systematic is None else self.systematic.design.shape[1]
        return (len(self.slow) + 1) * len(self.white) + n_terms

    @property
    def random_variance(self) -> Array:
        """(step, series): the variance of all but the systematic errors."""
        return self.white + self.slow.sum(axis=0)

    def scaled(self, gain: Array) -> Series:
        systematic = self.systematic and replace(self.systematic, gain=gain * self.systematic.gain)
        return Series(gain**2 * self.slow, self.link, gain**2 * self.white, systematic)

    def drawn(self, shocks: Array) -> Array:
        """(member, step, series), from independent shocks shaped (member, `n_shocks`, series)."""
        n_chains, n_steps, width = self.slow.shape
        random, of_terms = np.split(shocks, [(n_chains + 1) * n_steps], axis=1)
        random = random.reshape(len(shocks), n_steps, -1, width)[:, ::-1].swapaxes(1, 2)
        chains = simulate(self.link, random[:, 1:].copy())
        total = np.sqrt(self.white) * random[:, 0] + np.sum(np.sqrt(self.slow) * chains, axis=1)
        if (systematic := self.systematic) is not None:
            total += systematic.gain * (systematic.design @ systematic.times_root(of_terms))
        return total

    def shock_weights(self, weights: Array) -> Array:
        """The transpose of `drawn`: each shock's part in the sums of `weights` times the series."""
        terms = (([step], weights[:, [step]]) for step in reversed(range(len(self.white))))
        return np.concatenate(list(self.parts(terms)), axis=1)

    def parts(self, terms: Iterable[tuple[Any, Array]]) -> Iterator[Array]:
        """What each independent shock adds to some weighted sums over consecutive steps.

        `terms` runs backward in time, with each sum's step and weights, (..., sum, series).
        """
        systematic = self.systematic
        carried: list[Array] = []
        of_terms: Any = 0.0
        for steps, weights in terms:
            links = self.link[:, steps]
            own = [weights * size for size in np.sqrt(self.slow[:, steps])]
            for chain, later in enumerate(carried):
                yield later * np.sqrt((1 - links[chain] ** 2).clip(0))
                own[chain] += links[chain] * later
            carried = own
            yield weights * np.sqrt(self.white[steps])
            if systematic is not None:
                gained = weights * systematic.gain[steps]
                of_terms += systematic.design[steps, :, None] * gained[..., None, :]
        yield from carried
        if systematic is not None:
            yield from np.moveaxis(systematic.times_root(of_terms), -2, 0)

    def parts_after(self, time: sparse.csr_array) -> Iterator[Array]:
        """The same, (time, series), for a map in time. The shocks of a single step are merged."""
        if not is_pointwise(time):
            return self.parts((steps, weights[:, None]) for steps, weights in lags_of(time))
        return (time @ spread for spread in self._spreads)

    def variance_after(self, time: sparse.csr_array) -> Any:
        return sum(part**2 for part in self.parts_after(time))

    @cached_property
    def _spreads(self) -> list[Array]:
        systematic = [] if self.systematic is None else [np.sqrt(self.systematic.variance)]
        return [np.sqrt(self.random_variance), *systematic]


def is_pointwise(time: sparse.csr_array) -> bool:
    """Whether each row of a map in time has only one step."""
    return time.nnz == time.shape[0]


def lags_of(time: sparse.csr_array) -> list[tuple[Array, Array]]:
    """A map in time as consecutive steps and their weights, both by row, from last to first."""
    n_rows, n_steps = time.shape
    rows = np.repeat(np.arange(n_rows), np.diff(time.indptr))
    firsts = np.minimum.reduceat(time.indices, time.indptr[:-1])
    span = np.max(time.indices - firsts[rows]) + 1
    firsts = np.minimum(firsts, n_steps - span)
    weights = np.zeros((span, n_rows))
    weights[time.indices - firsts[rows], rows] = time.data
    return [(firsts + lag, weights[lag]) for lag in reversed(range(span))]

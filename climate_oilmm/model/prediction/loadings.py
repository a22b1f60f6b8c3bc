"""How the outputs of a view depend on the factors, and the spread that they owe to them."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import sparse

from climate_oilmm.core.arrays import Array
from climate_oilmm.core.memory import BAND_VALUES, CACHE_VALUES
from climate_oilmm.model.conditioning.paths import Paths
from climate_oilmm.model.conditioning.series import is_pointwise, lags_of
from climate_oilmm.model.prediction.affine import along


@dataclass(frozen=True)
class Loadings:
    """At step t they are  space @ (gain[t] * table[t]),  shaped (output, factor).

    A `table` or a `gain` with one row serves all steps, and there may be no map in `space`.
    """

    table: Array
    gain: Array | None = None
    space: sparse.csr_array | None = None

    @classmethod
    def of(cls, patterns: Array, gain: Array, space: sparse.csr_array | None) -> Loadings:
        if np.all(gain == gain[0]):
            return cls(along(space, (patterns * gain[0]).T, 0)[None])
        loadings = cls(np.ascontiguousarray(patterns.T)[None], gain, space)
        small = space is not None and len(gain) * loadings.size < BAND_VALUES
        return loadings.worked_out() if small else loadings

    @property
    def size(self) -> int:
        """At one step."""
        _, n_columns, n_factors = self.table.shape
        return n_factors * (n_columns if self.space is None else self.space.shape[0])

    def worked_out(self) -> Loadings:
        """As a plain table, which can be sent and added."""
        if self.gain is None:
            return self
        table, gain = self._at(np.arange(len(self.gain)))
        return Loadings(table * gain)

    def __add__(self, other: Loadings) -> Loadings:
        return Loadings(self.table + other.table)

    def variance(self, paths: Paths, time: sparse.csr_array) -> Array:
        """(time, output), after this map in time."""
        constant = self._constant(paths)
        n_lags = 1 if constant else np.diff(time.indptr).max()
        # The values that each time holds, which decide how many are worked on at once.
        held = n_lags * paths.n_drawn * self.size // paths.size + (0 if constant else self.size)
        if not is_pointwise(time):
            held += n_lags * paths.draws[0].size
        length = max(2 * CACHE_VALUES // held, 1)
        runs = (time[start : start + length] for start in range(0, time.shape[0], length))
        return np.vstack([self._variance(paths, run) for run in runs])

    def drawn(self, paths: Paths, time: sparse.csr_array) -> tuple[Array, Array]:
        """(time or 1, output, k) loadings and (time, draw, k) draws, whose products are mapped."""
        first = np.s_[..., : paths.n_drawn]
        if self._constant(paths):
            return self.table[first], along(time, paths.draws, 0)
        lags = [
            (steps, weights[:, None, None]) for steps, weights in lags_of(time) if weights.any()
        ]
        loadings = [self._unmixed(paths, steps)[first].copy() for steps, _ in lags]
        draws = [weights * paths.draws[steps] for steps, weights in lags]
        return np.concatenate(loadings, axis=2), np.concatenate(draws, axis=2)

    def _variance(self, paths: Paths, time: sparse.csr_array) -> Array:
        series = paths.series
        gain: Any = 1.0
        if is_pointwise(time):
            table, gain = self._at(time.indices)
            table = paths.unmixed(table, time.indices)
            covariance = paths.covariance[time.indices] * time.data[:, None, None] ** 2
            variance = _quadratic(table[..., : paths.n_drawn], covariance)
        else:
            table = self.table
            variance = _mean_square(*self.drawn(paths, time))
        if series and (is_pointwise(time) or self._constant(paths)):
            variance += (table**2 @ series.variance_after(time)[..., None])[..., 0]
        elif series:
            for part in series.parts(self._terms(paths, time)):
                variance += np.einsum("otk,otk->to", part, part)
        return (variance[..., None] * gain**2)[..., 0]

    def _terms(self, paths: Paths, time: sparse.csr_array) -> Iterator[tuple[Array, Array]]:
        for steps, weights in lags_of(time):
            yield steps, weights[:, None] * self._unmixed(paths, steps).swapaxes(0, 1)

    def _constant(self, paths: Paths) -> bool:
        """Whether they are the same at all steps, so that a map in time can act on the factors."""
        return len(self.table) == 1 and self.gain is None and paths.mixing is None

    def _at(self, steps: Array) -> tuple[Array, Any]:
        """As a table and a gain, whose product they are."""
        if self.gain is None:
            return self.table if len(self.table) == 1 else self.table[steps], 1.0
        if self.space is None:
            return self.table, self.gain[steps, :, None]
        each = [self.space @ (self.table[0] * gain[:, None]) for gain in self.gain[steps]]
        return np.stack(each), 1.0

    def _unmixed(self, paths: Paths, steps: Array) -> Array:
        table, gain = self._at(steps)
        return paths.unmixed(table, steps) * gain


def _quadratic(loadings: Array, covariance: Array) -> Array:
    return np.einsum("...ko,...ko->...o", covariance @ loadings.mT, loadings.mT)


def _mean_square(loadings: Array, draws: Array) -> Array:
    """Of draws @ loadings', in whichever order of the products is cheaper."""
    _, count, k = draws.shape
    n_outputs = loadings.shape[1]
    if count * n_outputs > k * (count + n_outputs):
        return _quadratic(loadings, draws.mT @ draws / count)
    values = loadings @ draws.mT
    return np.vecdot(values, values) / count

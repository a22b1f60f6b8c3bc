"""A source seen through the maps, for one band of outputs."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import lru_cache, partial
from itertools import pairwise

import numpy as np
from scipy import sparse

from climate_oilmm.core.arrays import Array
from climate_oilmm.core.distributions import GaussianMixture
from climate_oilmm.core.threads import stretches
from climate_oilmm.model.conditioning.sources import Components, Source
from climate_oilmm.model.prediction.affine import Maps, along
from climate_oilmm.model.prediction.shocks import OWN, SHARED, Member, sharing


@dataclass(frozen=True)
class Wanted:
    """Beyond the mean: the spread, and these members. A scenario has `measured` each `Drawn`."""

    spread: bool = False
    members: tuple[Member, ...] = ()
    measured: tuple[Array, ...] = ()


@dataclass(frozen=True)
class View:
    """Every part adds up over the source's outputs, so views of pieces of a source can be summed.

    `mean` and `own`, the Gaussian variance, are (time, output). `loadings` gives (output, factor)
    at a step of the source. `noise` is (member, time, output). A scenario's `correction`, which
    comes last, is more factors: (factor, time, output) loadings and (draw, factor) draws.
    """

    mean: Array
    own: Array | float = 0.0
    loadings: Callable[[int], Array] | Array | None = None
    noise: Array | float = 0.0
    correction: tuple[Array, Array] | None = None
    # With no map in space, the gains and patterns whose products are the loadings.
    gain_and_patterns: tuple[Array, Array] | None = None

    def worked_out(self, n: int) -> View:
        """With the loadings at all n steps as an array, so that it can be sent and added."""
        if not callable(self.loadings):
            return self
        return replace(self, loadings=np.stack([self.loadings(step) for step in range(n)]))

    def __add__(self, other: View) -> View:
        loadings = None if self.loadings is None else np.add(self.loadings, other.loadings)  # type: ignore[arg-type]
        return View(
            self.mean + other.mean, self.own + other.own, loadings, self.noise + other.noise
        )

    def mixture(self, source: Source, time: sparse.csr_array) -> GaussianMixture:
        """The distribution of each value on its own."""
        factors = partial(self.factor_parts, source.draws, time)
        variance = partial(self._factor_variance, source, time)
        return GaussianMixture(self.mean.astype(float, copy=False), self.own, factors, variance)

    def _factor_variance(self, source: Source, time: sparse.csr_array) -> Array:
        variance = np.zeros(self.mean.shape)
        draws = source.draws
        single_steps = self.correction is None and np.all(np.diff(time.indptr) == 1)
        linked = source.linked if single_steps else None
        if single_steps and self.gain_and_patterns:
            gain, patterns = self.gain_and_patterns
            for rows in stretches(len(variance), max(draws[:, 0].size, patterns[:linked].size)):
                steps = time.indices[rows]
                scale = (gain[steps] * time.data[rows, None]) ** 2
                variance[rows] += scale * _variance(
                    draws[:, steps].swapaxes(0, 1), patterns, linked
                )
        else:
            for row, (loadings, own) in enumerate(self.factor_parts(draws, time)):
                variance[row] += _variance(own, loadings.T, linked)
        return variance

    def factor_parts(self, draws: Array, time: sparse.csr_array) -> Iterator[tuple[Array, Array]]:
        """By time: (output, k) loadings and (draw, k) draws, whose product is the deviation."""
        assert self.loadings is not None
        at = self.loadings if callable(self.loadings) else self.loadings.__getitem__
        at = lru_cache(maxsize=int(np.diff(time.indptr).max()))(at)
        for row, (start, stop) in enumerate(pairwise(time.indptr)):
            steps = time.indices[start:stop]
            weights = time.data[start:stop]
            loadings = at(steps[0]) if len(steps) == 1 else np.hstack([at(step) for step in steps])
            own = (draws[:, steps] * weights[:, None]).reshape(len(draws), -1)
            if self.correction is not None:
                more, theirs = self.correction
                loadings = np.hstack([loadings, more[:, row].T])
                own = np.hstack([own, theirs])
            yield loadings, own


def _variance(draws: Array, loadings: Array, linked: int | None) -> Array:
    """Of (..., draw, k) @ (k, output), where only the first `linked` factors are correlated."""
    if linked is not None:
        alone = draws[..., linked:]
        sizes = np.einsum("...dk,...dk->...k", alone, alone, dtype=float) / draws.shape[-2]
        return sizes @ loadings[linked:] ** 2 + _variance(
            draws[..., :linked], loadings[:linked], None
        )
    draws = draws.astype(float, copy=False)
    count, k = draws.shape[-2:]
    # Whichever order of the products is cheaper.
    if count * loadings.shape[1] <= k * (count + loadings.shape[1]):
        values = np.tensordot(draws, loadings, 1)
        return np.einsum("...dj,...dj->...j", values, values) / count
    return np.einsum("...kj,kj->...j", draws.mT @ draws / count @ loadings, loadings)


def view_of(
    source: Source, maps: Maps, band: slice, columns: Array, block: Components, wanted: Wanted
) -> View:
    """The part of the outputs in `band` that comes from these columns of the source."""
    space = None if maps.anomaly is None else maps.anomaly[band][:, columns]

    mean = block.mean
    # Where one map serves the anomalies and the climate, observed values stay exact.
    apart = maps.climate is not maps.anomaly
    mean = along(space, mean - block.normal if maps.as_anomaly or apart else mean)
    if apart and maps.climate is not None and not maps.as_anomaly:
        normal = block.normal
        if maps.homogenised and len(source.state.breaks):
            normal = normal - source.offsets(columns) * source.state.slopes[columns]
        mean = mean + (maps.climate[band][:, columns] @ normal.T).T
    view = View(maps.time @ mean)
    if wanted.members:
        each = _deviations(source, block, columns, wanted)
        view = replace(view, noise=np.vstack([along(maps.time, along(space, x), -2) for x in each]))
    if not wanted.spread:
        return view

    own = _variance_in_time(block, maps.time)
    if space is not None:
        field, alone = sharing(source, columns)
        own = (space.power(2) @ (own * alone**2).T).T
    if space is not None and field is not None:
        for row in range(len(own)):
            for part in _independent_parts(block, maps.time, row):
                shared = space @ sparse.csr_array(sparse.diags_array(part) @ field)
                own[row] += shared.power(2).sum(axis=1)
    patterns = np.ascontiguousarray(block.patterns.T)

    def loadings(step: int) -> Array:
        scaled = patterns * block.gain[step, :, None]
        return scaled if space is None else space @ scaled

    unmapped = (block.gain, block.patterns) if space is None else None
    return replace(view, own=own, loadings=loadings, gain_and_patterns=unmapped)


def completed(view: View, maps: Maps, band: slice, wanted: Wanted) -> View:
    """With what does not come from the source: offsets, added errors and outputs with no value."""
    mean = view.mean
    own = view.own
    noise = view.noise
    for offset in maps.offsets:
        mean = mean + maps.time @ offset.table[:, band][offset.rows]
    for error in maps.errors:
        carry = error.to_outputs[band]
        if wanted.spread:
            passing = np.outer(maps.time.power(2).sum(axis=1), carry.power(2) @ error.passing)
            own = own + passing + carry.power(2) @ error.steady
        if wanted.members:
            places = np.unique(carry.indices)
            n = maps.time.shape[1]
            carry = carry[:, places]
            draws = []
            for member in wanted.members:
                normals = member.shocks(error.key, n + 1, places)
                errors = normals[:, :n] * np.sqrt(error.passing[places])
                errors += normals[:, n:] * np.sqrt(error.steady[places])
                draws.append(along(maps.time, along(carry, errors), -2))
            noise = noise + np.vstack(draws)
    if maps.anomaly is not None:
        mean = np.where(maps.valid[band], mean, np.nan)
    return replace(view, mean=mean, own=own, noise=noise)


def _variance_in_time(block: Components, time: sparse.csr_array) -> Array:
    """The remainder's variance at each output after the map in time."""
    variance = time.power(2) @ (block.white + block.slow.sum(axis=0))
    if block.steady is not None:
        variance += time.power(2) @ block.steady.variance
    for row in np.flatnonzero(np.diff(time.indptr) > 1):
        variance[row] = 0.0
        for part in _independent_parts(block, time, int(row)):
            variance[row] += part**2
    return variance


def _independent_parts(block: Components, time: sparse.csr_array, row: int) -> Iterator[Array]:
    """What each independent shock adds to every output's remainder, at one time of the result.

    Neighbours share only shocks of the same step, which matters where their gaps differ.
    """
    at = slice(time.indptr[row], time.indptr[row + 1])
    weights = dict(zip(time.indices[at], time.data[at], strict=True))
    first = min(weights)
    carried = 0.0
    for step in range(max(weights), first - 1, -1):
        weight = weights.get(step, 0.0)
        carried = weight * np.sqrt(block.slow[:, step]) + block.link[:, step] * carried
        slow = carried
        if step > first:
            slow = carried * np.sqrt((1 - block.link[:, step - 1] ** 2).clip(0))
        white = weight * np.sqrt(block.white[step])
        if len(weights) == 1:
            yield np.sqrt(np.sum(slow**2, axis=0) + white**2)
        else:
            yield from [*slow, white]
    if block.steady is not None and len(weights) == 1:
        yield weights[first] * np.sqrt(block.steady.variance[first])
    elif block.steady is not None:
        yield from block.steady.in_mean(time.indices[at], time.data[at])


def _deviations(
    source: Source, block: Components, columns: Array, wanted: Wanted
) -> Iterator[Array]:
    """Each member's deviation from the mean, on the source's own steps and outputs."""
    field, alone = sharing(source, columns)
    if field is not None:
        knots = np.unique(field.indices)
        field = field[:, knots]
    for member in wanted.members:
        shocks = member.shocks(OWN, block.n_shocks, columns)
        if field is not None:
            shocks = alone * shocks + along(field, member.shocks(SHARED, block.n_shocks, knots))
        yield block.gain * (member.factors(source) @ block.patterns) + block.remainder(shocks)

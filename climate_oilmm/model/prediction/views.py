"""A source seen through the maps, for one band of outputs."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
from scipy import sparse

from climate_oilmm.core.arrays import Array
from climate_oilmm.core.distributions import Distribution, Gaussian, GaussianMixture
from climate_oilmm.core.threads import stretches
from climate_oilmm.model.conditioning.paths import Paths
from climate_oilmm.model.conditioning.series import Series
from climate_oilmm.model.conditioning.sources import Components, Source
from climate_oilmm.model.prediction.affine import Maps, along
from climate_oilmm.model.prediction.loadings import Loadings
from climate_oilmm.model.prediction.shocks import OWN, SHARED, Member, sharing


@dataclass(frozen=True)
class Wanted:
    """Beyond the mean: the spread, and these members. A scenario has `measured` each `Drawn`.

    The spread comes with the distribution's `shape`, unless that is not needed.
    """

    spread: bool = False
    members: tuple[Member, ...] = ()
    measured: tuple[Array, ...] = ()
    shape: bool = True


@dataclass(frozen=True)
class View:
    """Every part adds up over the source's outputs, so views of pieces of a source can be summed.

    `mean` and `own`, the variance that is not the factors', are (time, output), and `noise` is
    (member, time, output). A scenario's `correction` of the draws comes last, with
    (value, time, output) loadings and (draw, value) draws.
    """

    mean: Array
    own: Array | float = 0.0
    loadings: Loadings | None = None
    noise: Array | float = 0.0
    correction: tuple[Array, Array] | None = None

    def worked_out(self) -> View:
        return replace(self, loadings=self.loadings and self.loadings.worked_out())

    def __add__(self, other: View) -> View:
        loadings = self.loadings and other.loadings and self.loadings + other.loadings
        return View(
            self.mean + other.mean, self.own + other.own, loadings, self.noise + other.noise
        )

    def distribution(
        self, source: Source, time: sparse.csr_array, variance: Array | None = None
    ) -> Distribution:
        """That of each value, whose `variance` may be known. It has none if none was wanted."""
        mean = self.mean.astype(float, copy=False)
        if self.loadings is None:
            return Gaussian(mean, 0 * mean)
        paths = source.paths
        if variance is None:
            variance = self.own + self.loadings.variance(paths, time)
        std = np.sqrt((variance + 0 * mean).clip(0))
        if paths.gaussian:
            return Gaussian(mean, std)
        return GaussianMixture(mean, std, partial(self._drawn, paths, time))

    def _drawn(self, paths: Paths, time: sparse.csr_array, row: int) -> tuple[Array, Array]:
        assert self.loadings is not None
        (loadings,), (draws,) = self.loadings.drawn(paths, time[row : row + 1])
        if self.correction is None:
            return loadings, draws
        more, theirs = self.correction
        return np.hstack([loadings, more[:, row].T]), np.hstack([draws, theirs])


def view_of(
    source: Source, maps: Maps, band: slice, columns: Array, block: Components, wanted: Wanted
) -> View:
    """The part of the outputs in `band` that comes from these columns of the source."""
    space = None if maps.anomaly is None else maps.anomaly[band][:, columns]

    # Where one map serves the anomalies and the climate, observed values stay exact.
    apart = maps.climate is not maps.anomaly
    normal: Any = block.normal() if maps.as_anomaly or apart else 0.0
    mean = along(space, block.mean - normal)
    if apart and maps.climate is not None and not maps.as_anomaly:
        if maps.homogenised and len(source.state.breaks):
            normal = normal - source.offsets(columns) * source.state.slopes[columns]
        mean = mean + (maps.climate[band][:, columns] @ normal.T).T
    view = View(maps.time @ mean)
    if wanted.members:
        each = _deviations(source, block, columns, wanted)
        view = replace(view, noise=np.vstack([along(maps.time, along(space, x), -2) for x in each]))
    if not wanted.spread:
        return view

    if space is None:
        own = block.remainder.variance_after(maps.time)
    else:
        own = _mapped_variance(block.remainder, maps.time, space, *sharing(source, columns))
    return replace(view, own=own, loadings=Loadings.of(block.patterns, block.gain, space))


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
            random = np.outer(maps.time.power(2).sum(axis=1), carry.power(2) @ error.random)
            own = own + random + carry.power(2) @ error.systematic
        if wanted.members:
            places = np.unique(carry.indices)
            n = maps.time.shape[1]
            carry = carry[:, places]
            draws = []
            for member in wanted.members:
                normals = member.shocks(error.key, n + 1, places)
                errors = normals[:, :n] * np.sqrt(error.random[places])
                errors += normals[:, n:] * np.sqrt(error.systematic[places])
                draws.append(along(maps.time, along(carry, errors), -2))
            noise = noise + np.vstack(draws)
    if maps.anomaly is not None:
        mean = np.where(maps.valid[band], mean, np.nan)
    return replace(view, mean=mean, own=own, noise=noise)


def _mapped_variance(
    remainder: Series,
    time: sparse.csr_array,
    space: sparse.csr_array,
    field: sparse.csr_array,
    alone: Array,
) -> Array:
    """The remainder's variance after both maps, where shocks are shared as `sharing` says.

    Neighbours share only shocks of the same step, which matters where their gaps differ.
    """
    # Each pair of an output and a knot gets a row, with the columns' weights in it.
    entries = space.tocoo()
    routes = field[entries.col].tocoo()
    keys = entries.row[routes.row].astype(np.int64) * field.shape[1] + routes.col
    pairs, which = np.unique(keys, return_inverse=True)
    weights = routes.data * entries.data[routes.row], (which, entries.col[routes.row])
    by_pair = sparse.csr_array(weights, (len(pairs), space.shape[1]))
    adding = sparse.eye_array(space.shape[0], format="csr")[pairs // field.shape[1]].T
    unshared = space.power(2)
    variance = np.empty((time.shape[0], space.shape[0]))
    for rows in stretches(len(variance), len(pairs) + len(alone)):
        own = shared = 0.0
        for part in remainder.parts_after(time[rows]):
            own += part**2
            shared += (by_pair @ part.T) ** 2
        variance[rows] = (unshared @ (own * alone**2).T + adding @ shared).T
    return variance


def _deviations(
    source: Source, block: Components, columns: Array, wanted: Wanted
) -> Iterator[Array]:
    """Each member's deviation from the mean, on the source's own steps and outputs."""
    field, alone = sharing(source, columns)
    knots = np.unique(field.indices)
    field = field[:, knots]
    n_shocks = block.remainder.n_shocks
    for member in wanted.members:
        shocks = member.shocks(OWN, n_shocks, columns)
        if len(knots):
            shocks = alone * shocks + along(field, member.shocks(SHARED, n_shocks, knots))
        yield block.gain * (member.factors @ block.patterns) + block.remainder.drawn(shocks)

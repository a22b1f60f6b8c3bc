"""Values that are far from their place's climatology, while the places around are not."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from climate_oilmm.core.arrays import Array, packed_outer, unpack
from climate_oilmm.core.passes import BAND_VALUES, Arrays, Matrix
from climate_oilmm.core.patterns.survey import Survey
from climate_oilmm.core.residual.neighbours import Neighbourhood
from climate_oilmm.core.residual.remainder import SEASON_PRIOR
from climate_oilmm.field import Field
from climate_oilmm.field.time.terms import Terms
from climate_oilmm.model.state import State

# In standard deviations of a place's anomalies. The last is past any weather, however widespread.
WILD = 4.0
GROSS = 8.5
IMPOSSIBLE = 30.0
# An extreme is real where two of the nearest places that report show this share of it.
NEAREST = 8
SEARCHED = 32
SHARED = 0.3
# Amounts lie within so many standard deviations of zero. Their tail is so many times longer.
NEAR_ZERO = 2.5
LONG_TAIL = 6.0
# So many places with the same least value have met a floor, as water does when it freezes.
AT_FLOOR = 10
MEDIAN_OF = 20_000
# Errors up to this share of a field's values, and this number, are too few to shape its fit.
RARE_SHARE = 1e-4
RARE_COUNT = 1000


@dataclass(frozen=True)
class Usual:
    """What is usual at each output of a field, and its `extreme` departure from that.

    `spread` is (season, output). `level` and `low` are the mean and the least of some values.
    """

    field: Field
    design: Array
    seasons: Array
    active: Array
    low: Array
    coefficients: Array
    spread: Array
    level: Array
    extreme: Array

    @classmethod
    def rough(cls, field: Field, terms: Terms, found: Survey, columns: Arrays) -> Usual:
        """Before there is a model, from the `columns` that `rough_tile` gave."""
        parts = (columns[name] for name in ("rough", "spread", "level", "extreme"))
        design = terms.design(field.time)
        seasons = terms.seasons(field.time)
        return cls(field, design, seasons, found.active, found.low, *parts)

    @classmethod
    def under(cls, state: State, field: Field) -> Usual:
        climatology = state.climatology
        time = field.time
        return cls(
            field, climatology.design(time), climatology.terms.seasons(time), state.outputs.active,
            np.fmin.reduce(state.recent), climatology.coefficients,
            anomaly_spread(state) * state.remainder.season_scale,
            np.nan_to_num(state.recent_steps[0]).mean(axis=0) @ climatology.coefficients,
            climatology.remove(field.values, time).sweep(_extreme_tile)["extreme"],
        )  # fmt: skip

    @cached_property
    def amounts(self) -> Array:
        """The outputs of variables like rain, which are never negative but often near zero."""
        amounts = np.zeros(len(self.low), bool)
        spread = self.spread.mean(axis=0)
        near_zero = self.active & (self.level < NEAR_ZERO * spread)
        # Packing, and a model's numerics, leave rain a hair under zero.
        negative = self.active & (self.low < -1e-3 * spread)
        for at in self.field.layout.slices:
            amounts[at] = 4 * near_zero[at].sum() > self.active[at].sum() and not negative[at].any()
        return amounts

    @cached_property
    def icy(self) -> Array:
        """The outputs that come near a floor. Ice comes and goes there, cell by cell."""
        icy = np.zeros(len(self.low), bool)
        for at in self.field.layout.slices:
            low = np.where(self.active[at], self.low[at], np.nan)
            if (floor := np.fmin.reduce(low)) != 0 and np.sum(low == floor) >= AT_FLOOR:
                icy[at] = low < floor + 2 * np.median(self.spread[:, at][:, self.active[at]])
        return icy

    @cached_property
    def scale(self) -> Array:
        """(season, output): the spread, but a place that seldom varies may do as the others do."""
        scale = np.full(self.spread.shape, np.inf)
        for at in self.field.layout.slices:
            spread = self.spread[:, at]
            if (varies := self.active[at] & spread.all(axis=0)).any():
                some = np.flatnonzero(varies)[:: 1 + varies.sum() // MEDIAN_OF]
                usual = np.median(spread[:, some], axis=1, keepdims=True)
                scale[:, at] = np.where(self.active[at], spread.clip(usual), np.inf)
        return scale * np.where(self.icy, LONG_TAIL, 1)

    def standardised(self, columns: Array) -> Array:
        values = Matrix(self.field.values).columns(columns)
        z = values - self.design @ self.coefficients[:, columns]
        z /= self.scale[:, columns][self.seasons]
        return np.where(self.amounts[columns] & (z > 0), z / LONG_TAIL, z)


@dataclass(frozen=True)
class Suspects:
    """The row and column of each, and its `size` in standard deviations of the anomalies."""

    steps: Array
    outputs: Array
    size: Array
    stand_ins: Array | None = None

    @classmethod
    def none(cls) -> Suspects:
        return cls(np.zeros(0, int), np.zeros(0, int), np.zeros(0))

    @classmethod
    def among(cls, usual: Usual, limit: float) -> Suspects:
        """Only the outputs that may have a far value are read again, with their neighbours."""
        far = np.flatnonzero(usual.extreme > limit * usual.scale.min(axis=0))
        if not len(far):
            return cls.none()
        near = _neighbours(usual.field, usual.active, far)
        batches = 1 + min(len(usual.low), near.size) * len(usual.design) // BAND_VALUES
        parts = np.array_split(np.arange(len(far)), min(batches, len(far)))
        found = [_lone(usual, limit, far[part], near[part]) for part in parts]
        return cls(*map(np.concatenate, zip(*found, strict=True)))

    def __len__(self) -> int:
        return len(self.steps)

    def __getitem__(self, chosen: Array) -> Suspects:
        return Suspects(self.steps[chosen], self.outputs[chosen], self.size[chosen])

    def replaced_if_rare(self, usual: Usual) -> Suspects:
        """With their neighbours' anomalies to stand in for them, so that they leave no gaps."""
        if len(self) > min(RARE_SHARE * len(usual.design) * usual.active.sum(), RARE_COUNT):
            return self
        near = _neighbours(usual.field, usual.active, self.outputs)[:, :NEAREST]
        needed = np.union1d(near[near >= 0], self.outputs)
        normal = usual.design @ usual.coefficients[:, needed]
        anomalies = self.blanked(Matrix(usual.field.values).columns(needed), needed) - normal
        around = anomalies[self.steps[:, None], np.searchsorted(needed, near)]
        known = (near >= 0) & ~np.isnan(around)
        values = normal[self.steps, np.searchsorted(needed, self.outputs)]
        values += np.sum(around, axis=1, where=known) / known.sum(axis=1).clip(1)
        return replace(
            self, stand_ins=values.clip(np.where(usual.amounts[self.outputs], 0, -np.inf))
        )

    def blanked(self, values: Array, columns: Array) -> Array:
        """These sorted columns of the field, with NaN or their stand-ins for the suspects."""
        if not (inside := np.isin(self.outputs, columns)).any():
            return values
        values = values.copy()
        values[self.steps[inside], np.searchsorted(columns, self.outputs[inside])] = (
            np.nan if self.stand_ins is None else self.stand_ins[inside]
        )
        return values

    def removed_from(self, field: Field) -> Field:
        if not len(self):
            return field
        if not field.lazy:
            columns = np.arange(field.values.shape[1])
            return replace(field, values=self.blanked(field.values, columns))
        return replace(field, values=field.values.map_blocks(self._band, meta=field.values))

    def _band(self, values: Array, block_info: Any = None) -> Array:
        return self.blanked(values, np.arange(*block_info[0]["array-location"][1]))


def anomaly_spread(state: State, columns: Array | slice = slice(None)) -> Array:
    patterns = state.factors.patterns[:, columns]
    shared = np.einsum("k,kj,kj->j", state.factors.spread**2, patterns, patterns)
    return np.sqrt(shared + state.remainder.variance[columns])


def rough_tile(design: Array, window: Array, y: Array, _: Arrays) -> tuple[Arrays, Arrays]:
    """Least squares at each output, and again without its wild values where it has any.

    `window`, (season, step), weighs the steps that give each season's spread.
    """
    found, size = _regressed(design, window, y, np.isfinite(y))
    wild = np.flatnonzero(found["extreme"] > GROSS * found["spread"].min(axis=0))
    for _round in range(2 * bool(len(wild))):
        tame = size[:, wild] <= WILD * found["spread"][:, wild].mean(axis=0)
        again, size[:, wild] = _regressed(design, window, y[:, wild], tame)
        for name, part in again.items():
            found[name][..., wild] = part
    return {}, found


def _regressed(design: Array, window: Array, y: Array, used: Array) -> tuple[Arrays, Array]:
    q = design.shape[1]
    count = used.sum(axis=0)
    whole = used.all()
    ridge = np.diag([1e-12, *[1e-3] * (q - 1)])
    moments = design.T @ (y if whole else np.where(used, y, 0.0))
    if whole:
        coefficients = np.linalg.solve(design.T @ design + ridge, moments)
    else:
        grams = unpack(used.T @ packed_outer(design), q) + ridge
        coefficients = np.linalg.solve(grams, moments.T[..., None])[..., 0].T
    size = design @ coefficients
    size = np.abs(np.subtract(y, size, out=size), out=size)
    # The mean size is swayed far less by a few errors than the mean square is.
    counted = size if whole else np.where(used, size, 0.0)
    weight = window.sum(axis=1, keepdims=True) if whole else window @ used
    usual = counted.sum(axis=0) / count.clip(1)
    mean_size = (window @ counted + SEASON_PRIOR * usual) / (weight + SEASON_PRIOR)
    return {
        "rough": coefficients,
        "level": moments[0] / count.clip(1),
        "spread": mean_size * np.sqrt(np.pi / 2 * count / (count - q).clip(1)),
        "extreme": np.fmax.reduce(size),
    }, size


def _extreme_tile(anomalies: Array, _: Arrays) -> tuple[Arrays, Arrays]:
    return {}, {"extreme": np.fmax.reduce(np.abs(anomalies))}


def _neighbours(field: Field, active: Array, outputs: Array) -> Array:
    """Nearest first, padded with -1. Without a position, they are the columns to either side."""
    offsets = np.outer(np.arange(1, SEARCHED // 2 + 1), [1, -1]).ravel()
    near = outputs[:, None] + offsets
    places = Neighbourhood(field.layout.points, active)
    if (placed := np.isin(outputs, places.members)).any():
        found = places.nearest(outputs[placed], SEARCHED)[1]
        near[placed] = -1
        near[placed, : found.shape[1]] = found
    ends = [at.stop for at in field.layout.slices]
    block, own = (np.searchsorted(ends, j, side="right") for j in (near, outputs[:, None]))
    return np.where((near >= 0) & (block == own) & (near != outputs[:, None]), near, -1)


def _lone(usual: Usual, limit: float, outputs: Array, near: Array) -> tuple[Array, Array, Array]:
    """The far values that too few neighbours bear out."""
    needed = np.union1d(near[near >= 0], outputs)
    z = usual.standardised(needed)
    own = z[:, np.searchsorted(needed, outputs)]
    step, which = np.nonzero(np.abs(own) > limit)
    own = own[step, which]
    near = near[which]
    shares = z[step[:, None], np.searchsorted(needed, near)] / own[:, None]
    reports = (near >= 0) & ~np.isnan(shares)
    agree = reports & (reports.cumsum(axis=1) <= NEAREST) & (shares > SHARED)
    # In a thin network, one neighbour may be all that there is to ask.
    real = agree.sum(axis=1) >= np.clip(reports.sum(axis=1) // 2, 1, 2)
    real |= (usual.icy[near] & (near >= 0))[:, : NEAREST + 1].any(axis=1)
    lone = ~real | (np.abs(own) > IMPOSSIBLE)
    return step[lone], outputs[which[lone]], np.abs(own[lone])

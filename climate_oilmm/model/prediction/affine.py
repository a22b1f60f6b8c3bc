"""The affine maps that a `Prediction` has been put through, composed into one."""

from __future__ import annotations

import math
import zlib
from collections.abc import Callable
from dataclasses import dataclass, field, fields, replace
from functools import partial
from typing import Any

import numpy as np
from scipy import sparse

from climate_oilmm.core.arrays import Array
from climate_oilmm.errors import InputError, warn
from climate_oilmm.field import Layout, TimeAxis


@dataclass(frozen=True)
class Offset:
    """Added to the climatology: the row `rows[t]` of `table` at the source's step t."""

    table: Array
    rows: Array


@dataclass(frozen=True)
class Scaling:
    """Amounts take another climatology by ratio, between the maps in space `before` and `after`.

    The ratios at the source's step t are the row `rows[t]` of `table`.
    """

    before: sparse.csr_array
    table: Array
    rows: Array
    after: sparse.csr_array


@dataclass(frozen=True)
class AddedError:
    """Independent shocks, carried to the outputs by `to_outputs`. Near outputs share them.

    `systematic` variance is an error of the climatology; `random` variance is new at each step.
    `key` names the shocks, so that two regriddings to the same places have the same errors.
    """

    to_outputs: sparse.csr_array
    systematic: Array
    random: Array
    key: int

    @classmethod
    def of(
        cls, to_outputs: sparse.csr_array, *, systematic: bool, layout: Layout, earlier: Maps
    ) -> AddedError:
        """An error at the places of `layout`, which the `earlier` maps lead to."""
        # The weights are left out, or a change in their last bit would give other samples.
        before = [error.key for error in earlier.errors]
        identity = layout.names, to_outputs.shape, systematic, before
        places = np.rint(1e7 * np.nan_to_num(layout.points)).astype(np.int64)
        key = zlib.crc32(repr(identity).encode() + places.tobytes())
        share = np.full(to_outputs.shape[1], float(systematic))
        return cls(to_outputs, share, 1 - share, key)

    def shock_weights(self, in_time: Array, output: int) -> sparse.csr_array:
        """In one output's sum over steps: those of the random shocks, then the systematic."""
        carry = self.to_outputs[[output]]
        random = sparse.kron(in_time[:, None], carry.multiply(np.sqrt(self.random)))
        return sparse.csr_array(sparse.vstack([random, carry.multiply(np.sqrt(self.systematic))]))


@dataclass(frozen=True)
class Pooling:
    """Means of a reduction's results, which lie on `layout` and have a value where `valid`."""

    weights: sparse.csr_array
    layout: Layout
    valid: Array

    def applied(self, members: Any) -> Array:
        """From a dask array of (member, run, output), which is never held whole."""
        means = []
        for weights in self.weights.toarray():
            used = np.flatnonzero(weights)
            at = slice(used[0], used[-1] + 1)
            means.append(np.where(weights[at] > 0, members[..., at] * weights[at], 0).sum(axis=-1))
        return np.asarray(np.stack(means, axis=-1))


@dataclass(frozen=True)
class Reduction:
    """A user's function, applied to the times in each of the (run, step) `rows`."""

    function: Callable[..., Array]
    rows: Array

    def __post_init__(self) -> None:
        trial = np.linspace(1, 2, 6 * self.rows.shape[1]).reshape(2, -1, 3)
        try:
            if np.asarray(self.function(trial, axis=1), float).shape != (2, 3):
                raise ValueError("it does not take away just that axis")
        except (TypeError, ValueError) as error:
            raise InputError(
                "The function must reduce a numpy array along `axis`, as np.max and "
                f"`lambda t, axis: (t < 0).sum(axis)` do. This one fails: {error}"
            ) from error

    def applied(self, members: Array) -> Array:
        """From (member, time, output) to (member, run, output)."""
        results = np.empty((len(members), len(self.rows), members.shape[2]))
        for i, rows in enumerate(self.rows):
            run = members[:, rows]
            # A count of values that are NaN would be a confident zero.
            known = ~np.isnan(run[0]).any(axis=0)
            results[:, i] = np.nan
            if known.any():
                results[:, i, known] = self.function(run[..., known], axis=1)
        return results


@dataclass(frozen=True)
class Maps:
    """output = time @ (anomalies @ anomaly' + normal @ climate' + offsets + errors).

    Both maps in space are None until there is one. `valid` marks the outputs that have a value.
    After the maps, an anomaly may be put in `percent` of normal, and then comes any `reduction`.
    Only its `pooling` follows that. With `homogenised`, normals are at stations' latest levels.
    """

    time: sparse.csr_array
    valid: Array
    anomaly: sparse.csr_array | None = None
    climate: sparse.csr_array | None = None
    offsets: tuple[Offset, ...] = ()
    errors: tuple[AddedError, ...] = ()
    scaling: Scaling | None = None
    homogenised: bool = False
    as_anomaly: bool = False
    percent: bool = False
    reduction: Reduction | None = None
    pooling: Pooling | None = None

    @classmethod
    def picking(cls, rows: Array, n: int, valid: Array) -> Maps:
        """These steps of a source with n of them, and nothing else."""
        return cls(sparse.eye_array(n, format="csr")[rows], valid)

    @property
    def spans(self) -> sparse.csr_array:
        """(time, step): not zero at the source's steps that each time of the result is made of."""
        if self.reduction is None:
            return self.time
        return sparse.csr_array(run_means(self.reduction.rows, self.time.shape[0]) @ self.time)

    @property
    def last_steps(self) -> Array:
        """By time: the last of those steps."""
        spans = self.spans
        return np.maximum.reduceat(spans.indices, spans.indptr[:-1]).astype(int)

    @property
    def mixes(self) -> bool:
        """Whether any value is more than a copy of one of the source's."""
        return bool(self.errors or self.scaling) or not (_picks(self.time) and _picks(self.anomaly))

    def refuse_if_reduced(self) -> None:
        if self.reduction is not None:
            raise InputError(
                "reduce() comes last, but for spatial_mean() and sel(). Regrid, average over time "
                "and take anomalies before it, or work on its results, such as .sample()."
            )

    def in_time(self, matrix: sparse.csr_array) -> Maps:
        self.refuse_if_reduced()
        return replace(self, time=sparse.csr_array(matrix @ self.time))

    def in_space(self, anomaly: sparse.csr_array, climate: sparse.csr_array, valid: Array) -> Maps:
        def then(first: sparse.csr_array | None, second: sparse.csr_array) -> sparse.csr_array:
            return sparse.csr_array(second if first is None else second @ first)

        if (pooling := self.pooling) is not None:
            pooling = replace(pooling, weights=then(pooling.weights, anomaly))
            return replace(self, pooling=pooling, valid=valid)
        if not _picks(anomaly):
            self.refuse_if_reduced()
        scaling = self.scaling
        return replace(
            self,
            scaling=scaling and replace(scaling, after=then(scaling.after, anomaly)),
            valid=valid,
            anomaly=then(self.anomaly, anomaly),
            climate=then(self.climate, climate),
            offsets=tuple(Offset((climate @ o.table.T).T, o.rows) for o in self.offsets),
            errors=tuple(replace(e, to_outputs=then(e.to_outputs, anomaly)) for e in self.errors),
        )

    def at_times(self, rows: Array) -> Maps:
        """These times, and no others."""
        if (reduction := self.reduction) is None:
            return replace(self, time=self.time[rows])
        return replace(self, reduction=replace(reduction, rows=reduction.rows[rows]))

    def only(self, outputs: slice | Array) -> Maps:
        """These outputs, and no others."""
        rows = sparse.eye_array(len(self.valid), format="csr")[outputs]
        maps = self.in_space(rows, rows, self.valid[outputs])
        return replace(maps, climate=maps.anomaly) if self.climate is self.anomaly else maps

    def without_climate(self) -> Maps:
        """With the climatology, and its error, taken out."""
        errors = tuple(replace(e, systematic=np.zeros_like(e.systematic)) for e in self.errors)
        climate = None if self.climate is None else sparse.csr_array(self.climate.shape)
        return replace(self, climate=climate, offsets=(), errors=errors)

    def at_steps(self, steps: Array) -> Maps:
        """For another source, whose steps are like these of the present one."""
        offsets = tuple(replace(offset, rows=offset.rows[steps]) for offset in self.offsets)
        scaling = self.scaling and replace(self.scaling, rows=self.scaling.rows[steps])
        return replace(self, offsets=offsets, scaling=scaling)

    def whole_values(self, band: slice, columns: Array | slice) -> Callable[[Array], Array]:
        """The map in space, with any scaling, from (..., step, column) to a band's outputs."""
        if (scaling := self.scaling) is None:
            return partial(along, None if self.anomaly is None else self.anomaly[band][:, columns])
        between = np.unique(scaling.after[band].indices)
        before = scaling.before[between][:, columns]
        ratios = scaling.table[:, between][scaling.rows]
        after = scaling.after[band][:, between]
        return lambda values: along(after, ratios * along(before, values))

    def weights(self, output: int, columns: Array) -> Array:
        """(step or 1, column): the weights in space of one output."""
        if (scaling := self.scaling) is not None:
            after = scaling.after[[output]]
            ratios = scaling.table[:, after.indices][scaling.rows]
            return (ratios * after.data) @ scaling.before[after.indices][:, columns]
        if self.anomaly is None:
            return 1.0 * (columns == output)[None]
        return self.anomaly[[output]][:, columns].toarray()

    def needs(self, band: slice) -> Array:
        """The source's outputs that these outputs are made from."""
        if self.anomaly is None or self.climate is None:
            return np.arange(band.start, band.stop)
        used = (
            m.indices[m.indptr[band.start] : m.indptr[band.stop]]
            for m in (self.anomaly, self.climate)
        )
        needed = np.union1d(*used)
        # A band wholly outside the source reads one output, so that no array is empty.
        return needed if len(needed) else np.zeros(1, int)


def along(matrix: sparse.csr_array | None, array: Array, axis: int = -1) -> Array:
    """A sparse map, if there is one, applied to one axis."""
    if matrix is None:
        return array
    first = np.moveaxis(array, axis, 0)
    mapped = matrix @ first.reshape(len(first), math.prod(first.shape[1:]))
    return np.moveaxis(mapped.reshape(len(mapped), *first.shape[1:]), 0, axis)


def run_means(runs: Array | list[Array], n: int) -> sparse.csr_array:
    """The (run, n) map to the mean of the times in each run."""
    widths = np.array([len(run) for run in runs])
    entries = np.repeat(1 / widths, widths), np.concatenate(runs), np.cumsum([0, *widths])
    return sparse.csr_array(entries, shape=(len(runs), n))


def monthly_means(time: TimeAxis, period: Any) -> tuple[sparse.csr_array, Array]:
    """The (month, time) weights, and the months that the period holds."""
    if time.month is None or not time.regular or (time.steps_per_year or 0) < 12:
        raise InputError(f"Monthly normals need monthly or finer data, not {time.frequency} ones.")
    inside = np.ones(len(time), bool) if period is None else time.within(period)
    record = f"The prediction runs from {time.extent}"
    if not inside.any():
        raise InputError(f"{record}, outside period={period!r}. Fill the data of that period.")
    months = np.unique(time.month[inside])
    steps = time.steps[inside]
    year = np.ceil(time.steps_per_year or 0)
    around = time.at_steps(np.arange(steps.min() - year, steps.max() + year + 1))
    wanted = (around.steps >= steps.min()) & (around.steps <= steps.max())
    ends = (period.start, period.stop) if isinstance(period, slice) else period
    if ends is not None and None not in ends:
        wanted = around.within(period)
    if np.sum(wanted & np.isin(np.asarray(around.month), months)) > len(steps):
        warn(
            f"{record}, and lacks steps of the period, so the normals are of its other steps. "
            "Add them to the data as NaN, with reindex, and fill again."
        )
    member = inside & (time.month == months[:, None])
    return sparse.csr_array(member / member.sum(axis=1, keepdims=True)), months


def _picks(matrix: sparse.csr_array | None) -> bool:
    return matrix is None or bool(np.all(np.diff(matrix.indptr) <= 1) and np.all(matrix.data == 1))


@dataclass(frozen=True, eq=False)
class Windows(TimeAxis):
    """The times of running means, whose bounds reach back to each run's first step."""

    firsts: Array = field(kw_only=True)

    @classmethod
    def ending(cls, time: TimeAxis, firsts: Array) -> Windows:
        return cls(**{f.name: getattr(time, f.name) for f in fields(time)}, firsts=firsts)

    def bounds(self) -> Array:
        starts = self.time_step.intervals(self.firsts)
        ends = self.time_step.intervals(self.steps)
        return self.notation.write(np.column_stack([starts[:, 0], ends[:, 1]]))

"""Work out a statistic of a distribution band by band, at once or as a dask array."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Any

import dask
import dask.array as da
import numpy as np
from dask.system import CPU_COUNT
from scipy.special import ndtri

from climate_oilmm.core import mixtures
from climate_oilmm.core.arrays import Array
from climate_oilmm.core.memory import check_memory
from climate_oilmm.core.passes import Parcel, ship
from climate_oilmm.core.threads import map_threads, one_blas_thread
from climate_oilmm.field import Layout
from climate_oilmm.model.prediction.affine import Maps
from climate_oilmm.model.prediction.amounts import amounts_of, law_of
from climate_oilmm.model.prediction.ensemble import Ensemble
from climate_oilmm.model.prediction.shocks import Drawn
from climate_oilmm.model.prediction.sources import Source
from climate_oilmm.model.prediction.views import View, Wanted, completed, view_of

BLOCK_VALUES = 1_000_000
# A larger result is lazy even where the input was in memory.
LARGEST_EAGER = 10_000_000
MIXTURE_OUTPUTS = 1024
SERIAL_STEPS = 10_000
# For statistics that have no formula. A long period gets fewer.
MOST_MEMBERS = 1000
FEWEST_MEMBERS = 256
MEMBER_STEPS = 120_000
# Members are drawn in batches of pairs, with about this many steps in each half.
BATCH_STEPS = 100


@dataclass(frozen=True)
class Distribution:
    source: Source
    maps: Maps
    layout: Layout
    lazy: bool

    @property
    def amounts(self) -> Array:
        """Marks the outputs that have a gamma distribution."""
        names = self.source.state.amounts
        blocks = self.layout.blocks
        return np.repeat([b.name in names for b in blocks], [b.places.size for b in blocks])

    def only(self, name: str) -> Distribution:
        layout = self.layout.only(name)
        return replace(self, layout=layout, maps=self.maps.only(self.layout.columns(name)))

    def mean(self) -> Any:
        return self._evaluate("mean", Wanted())

    def std(self) -> Any:
        return self._evaluate("std", Wanted(spread=True))

    def moments(self) -> Any:
        """The mean and the spread, stacked, and where they have formulas in one pass."""
        if self.maps.reduction or self.amounts.any():
            return np.stack([self.mean(), self.std()])
        return self._evaluate("moments", Wanted(spread=True), (2,))

    def quantiles(self, levels: Array) -> Any:
        return self._evaluate("quantiles", Wanted(spread=True), (len(levels),), (levels,))

    def tails(self, edges: Any, above: tuple[bool, ...]) -> Any:
        """P(value > edge) or P(value < edge), for `edges` shaped (k, time or 1, output)."""
        return self._evaluate("tails", Wanted(spread=True), (len(above),), (above,), edges)

    def sample(self, count: int, rng: np.random.Generator) -> Any:
        row = self.maps.time.shape[0] * max(self.layout.bands(1))
        check_memory(4 * count * row, f"A sample of {count:,} members", "Ask for fewer at a time.")
        draws = np.resize(rng.permutation(len(self.source.draws)), count)
        members = self._members(draws[:, None], int(rng.integers(2**63)))
        return self._evaluate("sample", members, (count,))

    def _members(self, batches: Iterable[Array], seed: int) -> Wanted:
        members = tuple(Drawn(draws, seed, number) for number, draws in enumerate(batches))
        scenario = self.source.scenario
        return Wanted(False, members, tuple(map(scenario.measure, members)) if scenario else ())

    def _needs(self, wanted: Wanted, amounts: bool) -> tuple[Wanted, int]:
        """A statistic with no formula takes so many more members, the same ones every time."""
        source = self.source
        maps = self.maps
        n = len(self.source.time)
        count = 0
        if not wanted.members and (maps.reduction or (amounts and wanted.spread and maps.mixes)):
            count = int(np.clip(MEMBER_STEPS // n, FEWEST_MEMBERS, MOST_MEMBERS))
            draws = np.arange(count) * len(source.draws) // count
            batch = 2 + BATCH_STEPS // n * 2
            wanted = self._members(np.split(draws, range(batch, count, batch)), 0)
        conditions = source.scenario.conditions if source.scenario else ()
        return replace(wanted, members=(*conditions, *wanted.members)), count + len(conditions)

    def _evaluate(
        self, name: str, wanted: Wanted, leading: tuple[int, ...] = (), arguments: tuple = (),
        given: Any = None,
    ) -> Any:  # fmt: skip
        source = self.source
        maps = self.maps
        outputs = self.layout.n_outputs
        shape = (*leading, maps.spans.shape[0])
        amounts = self.amounts
        needs = {}
        inner = 0
        for kind in np.unique(amounts).tolist():
            needs[kind], count = self._needs(wanted, kind)
            inner = max(inner, count)
        held = np.prod(shape) + (3 * inner + 20 * amounts.any()) * maps.time.shape[0]
        width = max(1, BLOCK_VALUES // (len(source.time) + len(source.state.factors.patterns)))
        if inner or amounts.any():
            width = min(width, 1 + BLOCK_VALUES // (4 * (BATCH_STEPS + 2 * len(source.time))))
        # A coarser output is made from many of the source's.
        fan = max(1.0, len(source.state.outputs.kept) / outputs)
        most = max(
            1, int(min(width / fan, 8 * BLOCK_VALUES / held, max(256, outputs / CPU_COUNT + 1)))
        )
        widths = self.layout.bands(most)
        ends = np.cumsum([0, *widths]).tolist()
        if inner:
            # The members of even one row of a grid may be too many to hold.
            ends = [*(end for a, b in pairwise(ends) for end in range(a, b, most)), outputs]
        bands = [slice(start, stop) for start, stop in pairwise(ends)]
        largest = LARGEST_EAGER * (1 + (name == "moments"))
        lazy = self.lazy or np.prod(shape) * outputs > largest or dask.is_dask_collection(given)
        # Tasks are handed the values that they need, so the field never travels with a source.
        job = Job(source.changed(data=None), maps, amounts, needs, name, arguments)
        parcel, call = (
            (ship(job), dask.delayed) if lazy else (Parcel(job), lambda function: function)
        )

        def slicer(array: Any) -> Callable[[Any], Any]:
            """Hands tasks their columns of an array, which is itself never put in the graph."""
            if array is None:
                return lambda index: None
            if dask.is_dask_collection(array):
                return lambda index: array[..., index].rechunk(-1).to_delayed().item()
            whole = ship(array) if lazy else Parcel(array)
            return lambda index: call(_columns)(whole, index)

        data_at = slicer(source.data)
        given_at = slicer(given)

        def band_result(band: slice) -> Any:
            columns = maps.needs(band)
            pieces = np.array_split(columns, max(1, len(columns) // (2 * width)))
            values = [data_at(source.needs(piece)) for piece in pieces]
            if len(pieces) == 1:
                return call(_whole_band)(parcel, band, columns, values[0], given_at(band))
            views = [call(_piece)(parcel, band, *part) for part in zip(pieces, values, strict=True)]
            return call(_finish)(parcel, band, views, given_at(band))

        if not lazy:
            # The bands of a long fill each hold most of the field, for their neighbours' sake.
            parallel = source.data is None or len(source.time) < SERIAL_STEPS
            return np.concatenate(map_threads(band_result, bands, parallel=parallel), axis=-1)
        blocks = [da.from_delayed(band_result(b), (*shape, b.stop - b.start), float) for b in bands]
        return da.concatenate(blocks, axis=-1).rechunk({len(shape): widths})


@dataclass(frozen=True)
class Job:
    """The statistic `name`, and what it `needs` at outputs that are `amounts`, and at others."""

    source: Source
    maps: Maps
    amounts: Array
    needs: dict[bool, Wanted]
    name: str
    arguments: tuple

    def piece(self, band: slice, columns: Array, values: Array | None) -> View | Array:
        source = self.source
        maps = self.maps
        if self.amounts[band.start]:
            return amounts_of(source, maps, band, columns, values, self.needs[True])
        return view_of(
            source, maps, band, columns, source.block(columns, values), self.needs[False]
        )

    def finish(self, band: slice, total: View | Array, given: Any) -> Array:
        source = self.source
        maps = self.maps
        wanted = self.needs[self.amounts[band.start]]
        law: Any
        if isinstance(total, View):
            view = completed(total, maps, band, wanted)
            if source.scenario:
                view = source.scenario.applied(view, source, maps, wanted.measured)
            if maps.reduction is None:
                return _STATISTICS[self.name](*self.arguments, view, source, maps, given)
            law = Ensemble(view.mean + view.noise)
        else:
            law = law_of(total, source, maps, band, wanted)
        if maps.reduction is not None:
            law = maps.reduction.applied(law.members)
        return getattr(law, self.name)(*self.arguments, *([] if given is None else [given]))


def _columns(array: Parcel, index: Any) -> Array:
    return array.content[..., index]


@one_blas_thread()
def _whole_band(
    job: Parcel, band: slice, columns: Array, values: Array | None, given: Any
) -> Array:
    return job.content.finish(band, job.content.piece(band, columns, values), given)


@one_blas_thread()
def _piece(job: Parcel, band: slice, columns: Array, values: Array | None) -> View | Array:
    part = job.content.piece(band, columns, values)
    return part.worked_out(len(job.content.source.time)) if isinstance(part, View) else part


@one_blas_thread()
def _finish(job: Parcel, band: slice, pieces: list, given: Any) -> Array:
    return job.content.finish(band, functools.reduce(operator.add, pieces), given)


def _mean(view: View, source: Source, maps: Maps, given: None) -> Array:
    return view.mean.astype(float)


def _sample(view: View, source: Source, maps: Maps, given: None) -> Array:
    return view.mean + view.noise


def _std(view: View, source: Source, maps: Maps, given: None) -> Array:
    return view.std(source, maps.time)


def _moments(*given: Any) -> Array:
    return np.stack([_mean(*given), _std(*given)])


def _components(
    view: View, source: Source, maps: Maps
) -> Iterator[tuple[int, Array, Array, Array]]:
    """For the values that are uncertain: a time, outputs, their mixtures' centres and spread."""
    spread = np.sqrt(view.own + 0 * view.mean)
    for row, (loadings, draws) in enumerate(view.factor_parts(source.draws, maps.time)):
        uncertain = np.flatnonzero(
            np.isfinite(spread[row]) & ((spread[row] > 0) | loadings.any(axis=1))
        )
        for start in range(0, len(uncertain), MIXTURE_OUTPUTS):
            at = uncertain[start : start + MIXTURE_OUTPUTS]
            yield row, at, loadings[at] @ draws.T, spread[row, at]


def _quantiles(levels: Array, view: View, source: Source, maps: Maps, given: None) -> Array:
    result = np.repeat(view.mean[None].astype(float), len(levels), axis=0)
    for row, at, centres, spread in _components(view, source, maps):
        total = np.sqrt(np.mean(centres**2, axis=1) + spread**2)
        for k, level in enumerate(levels):
            result[k, row, at] += mixtures.quantile(centres, spread, level, ndtri(level) * total)
    return result


def _tails(above: tuple[bool, ...], view: View, source: Source, maps: Maps, edges: Array) -> Array:
    signs = np.where(above, -1.0, 1.0)
    gaps = (edges - view.mean) * signs[:, None, None]
    result = (gaps > 0).astype(float)
    for row, at, centres, spread in _components(view, source, maps):
        for k, sign in enumerate(signs):
            result[k, row, at] = mixtures.probability_below(
                sign * centres, spread, gaps[k, row, at]
            )
    return np.where(np.isnan(gaps), np.nan, result)


_STATISTICS: dict[str, Callable[..., Array]] = {
    "mean": _mean, "std": _std, "quantiles": _quantiles, "tails": _tails, "sample": _sample,
    "moments": _moments,
}  # fmt: skip

"""Work out a statistic band by band, at once or as a dask array.

Every statistic takes one path: pieces of the source are put through the maps and summed, which
gives the band's `Distribution`, and the statistic is asked of that.
"""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Callable
from dataclasses import dataclass, replace
from itertools import accumulate, pairwise
from typing import Any

import dask
import numpy as np
from dask.system import CPU_COUNT

from climate_oilmm.core.arrays import Array
from climate_oilmm.core.distributions import Distribution, Ensemble
from climate_oilmm.core.passes import as_task, column_reader, lazy_bands
from climate_oilmm.core.threads import map_threads, one_blas_thread
from climate_oilmm.field import Layout
from climate_oilmm.model.conditioning.series import is_pointwise
from climate_oilmm.model.conditioning.sources import Source
from climate_oilmm.model.marginals.transforms import Marginal
from climate_oilmm.model.prediction.affine import Maps
from climate_oilmm.model.prediction.pointwise import Pointwise
from climate_oilmm.model.prediction.shocks import Drawn
from climate_oilmm.model.prediction.transformed import Linearised, layers_distribution, layers_of
from climate_oilmm.model.prediction.views import View, Wanted, completed, view_of

# The size of each of the dozen (step, output) arrays that a piece of the source holds.
BLOCK_VALUES = 1_000_000
# A larger result is lazy even where the input was in memory.
LARGEST_EAGER = 10_000_000
# The bands of a longer fill each hold most of the field, for their neighbours' sake, so they are
# worked out one at a time.
SERIAL_STEPS = 10_000
# The members for a statistic that has no formula. Probabilities are then good to about 0.02.
MOST_MEMBERS = 1000
# A long period gets fewer members, so that they have this many steps in all,
MEMBER_STEPS = 120_000
# but enough for probabilities that are good to about 0.03.
FEWEST_MEMBERS = 256
# Members are drawn in batches of antithetic pairs, with about this many steps in each half.
BATCH_STEPS = 100


@dataclass(frozen=True)
class Statistic:
    """`function` takes a band's distribution to an array, (*leading, time, output).

    If there is an array that is `given` by output, it also takes the band's columns of that.
    """

    function: Callable[..., Array]
    wanted: Wanted
    leading: tuple[int, ...] = ()
    given: Any = None
    # How many of the user's results it holds, each of which may be as large as an eager one.
    n_results: int = 1


def members(source: Source, count: int, rng: np.random.Generator, batch: int = 1) -> Wanted:
    """Joint samples, in batches of this size."""
    paths = source.paths.sample(count, rng)
    seed = int(rng.integers(2**63))
    batches = np.split(np.arange(count) % len(paths), range(batch, count, batch))
    drawn = tuple(Drawn(paths, rows, seed, number) for number, rows in enumerate(batches))
    measured = tuple(map(source.scenario.measure, drawn)) if source.scenario else ()
    return Wanted(False, drawn, measured)


def sample_size(source: Source) -> int:
    """The number of members behind a statistic that has no formula."""
    return int(np.clip(MEMBER_STEPS // len(source.time), FEWEST_MEMBERS, MOST_MEMBERS))


def evaluate(statistic: Statistic, source: Source, maps: Maps, layout: Layout, lazy: bool) -> Any:
    """The statistic at all outputs, as a numpy or a dask array."""
    shape = (*statistic.leading, maps.spans.shape[0])
    kinds = [source.state.marginals.kind_of(block.name) for block in layout.blocks]
    needs = {}
    n_members = 0
    for kind in set(kinds):
        needs[kind], count = _needs(statistic.wanted, source, maps, kind)
        n_members = max(n_members, count)
    layered = any(_layered(kind, wanted) for kind, wanted in needs.items())
    piece_width, band_width = _widths(source, maps, np.prod(shape), n_members, any(kinds), layered)
    chunks = layout.bands(band_width)
    ends = list(accumulate(chunks, initial=0))
    if n_members:
        # The members of even one row of a grid may be too many to hold.
        ends = [*(end for a, b in pairwise(ends) for end in range(a, b, band_width)), ends[-1]]
    large = np.prod(shape) * layout.n_outputs > LARGEST_EAGER * statistic.n_results
    lazy = lazy or large or dask.is_dask_collection(statistic.given)

    if statistic.wanted.spread and not is_pointwise(maps.time):
        # Made now, or each task would make its own.
        _ = source.paths.draws
    # Tasks are handed the values that they need, so the field never travels with a source.
    light = source if source.data is None else replace(source, data=None)
    job = Job(light, maps, needs, statistic.function)
    data_at = column_reader(source.data, lazy)
    given_at = column_reader(statistic.given, lazy)
    part_of = as_task(job.part) if lazy else job.part
    block_ends = [at.stop for at in layout.slices]

    def arguments(band: slice) -> tuple:
        kind = kinds[np.searchsorted(block_ends, band.start, "right")]
        columns = maps.needs(band)
        pieces = np.array_split(columns, max(1, len(columns) // (2 * piece_width)))
        if len(pieces) == 1:
            return kind, band, given_at(band), columns, data_at(source.needs(columns))
        parts = [part_of(kind, band, piece, data_at(source.needs(piece))) for piece in pieces]
        return kind, band, given_at(band), None, None, *parts

    bands = [slice(start, stop) for start, stop in pairwise(ends)]
    if lazy:
        result = lazy_bands(job.result, map(arguments, bands), shape, np.diff(ends).tolist())
        return result.rechunk({len(shape): chunks})
    parallel = source.data is None or len(source.time) < SERIAL_STEPS
    results = map_threads(lambda band: job.result(*arguments(band)), bands, parallel=parallel)
    return np.concatenate(results, axis=-1)


Kind = type[Marginal] | None
Part = View | Linearised | Array


@dataclass(frozen=True)
class Job:
    """What all bands share. A band lies within one variable, whose transform is of one `Kind`."""

    source: Source
    maps: Maps
    needs: dict[Kind, Wanted]
    function: Callable[..., Array]

    @one_blas_thread()
    def part(self, kind: Kind, band: slice, columns: Array, values: Array | None) -> Part:
        """What one of several pieces of the source adds to a band."""
        part = self._mapped(kind, band, columns, values)
        return part if isinstance(part, np.ndarray) else part.worked_out()

    @one_blas_thread()
    def result(
        self,
        kind: Kind,
        band: slice,
        given: Array | None,
        columns: Array,
        values: Array | None,
        *parts: Part,
    ) -> Array:
        """A band's statistic, from its `parts` or else from these columns of the source."""
        total = functools.reduce(operator.add, parts or [self._mapped(kind, band, columns, values)])
        distribution = self._distribution(kind, band, total)
        if self.maps.reduction is not None:
            assert isinstance(distribution, Ensemble)
            distribution = Ensemble(self.maps.reduction.applied(distribution.members))
        return self.function(distribution) if given is None else self.function(distribution, given)

    def _mapped(self, kind: Kind, band: slice, columns: Array, values: Array | None) -> Any:
        source = self.source
        wanted = self.needs[kind]
        if kind is None:
            return view_of(source, self.maps, band, columns, source.block(columns, values), wanted)
        mapped = layers_of if _layered(kind, wanted) else Linearised.of
        return mapped(Pointwise(kind, source, columns, values), self.maps, band, wanted)

    def _distribution(self, kind: Kind, band: slice, total: Any) -> Distribution:
        source = self.source
        wanted = self.needs[kind]
        if kind is None:
            return self._linear(total, band, wanted)
        if isinstance(total, Linearised):
            linear = self._linear(total.view, band, wanted, total.known_variance(self.maps))
            shaped = wanted.spread and wanted.shape
            return total.shaped(kind, linear, self.maps, band) if shaped else linear
        return layers_distribution(kind, total, source, self.maps, band, wanted)

    def _linear(
        self, total: View, band: slice, wanted: Wanted, variance: Array | None = None
    ) -> Distribution:
        source = self.source
        view = completed(total, self.maps, band, wanted)
        if source.scenario:
            view = source.scenario.applied(view, wanted.measured)
        if any(isinstance(member, Drawn) for member in wanted.members):
            return Ensemble(view.mean + view.noise)
        return view.distribution(source, self.maps.time, variance)


def _layered(kind: Kind, wanted: Wanted) -> bool:
    """Whether the values themselves go through the maps, since no linear view will do."""
    drawn = any(isinstance(member, Drawn) for member in wanted.members)
    return kind is not None and (kind.is_amount or drawn)


def _needs(wanted: Wanted, source: Source, maps: Maps, kind: Kind) -> tuple[Wanted, int]:
    """With the members that the statistic takes beyond those asked for, and their number.

    They are a scenario's conditions and, where there is no formula, the same sample every time.
    """
    # A reduction holds its members at every step, though its result has few.
    count = len(wanted.members) if maps.reduction else 0
    no_formula = _layered(kind, wanted) and wanted.spread and maps.mixes
    if not wanted.members and (maps.reduction or no_formula):
        count = sample_size(source)
        batch = 2 + BATCH_STEPS // len(source.time) * 2
        wanted = members(source, count, np.random.default_rng(0), batch)
    conditions = source.scenario.conditions if source.scenario else ()
    return replace(wanted, members=(*conditions, *wanted.members)), count + len(conditions)


def _widths(
    source: Source, maps: Maps, result_size: int, n_members: int, transformed: bool, layered: bool
) -> tuple[int, int]:
    """How many of the source's outputs a piece may have, and how many of the result's a band."""
    n_steps = len(source.time)
    n_outputs = len(maps.valid)
    piece = max(1, BLOCK_VALUES // (n_steps + len(source.state.factors.patterns)))
    if n_members or layered:
        piece = min(piece, 1 + BLOCK_VALUES // (4 * (BATCH_STEPS + 2 * n_steps)))
    # Members are held about three times over, and a transform has some twenty temporaries.
    held = result_size + (3 * n_members + 20 * transformed) * maps.time.shape[0]
    # A coarser output is made from many of the source's.
    fan_in = max(1.0, len(source.state.outputs.kept) / n_outputs)
    # A small job is not worth splitting among the cores.
    share_of_a_core = max(256, piece / 4, n_outputs / CPU_COUNT + 1)
    # Neighbours are worked out again for each band, so it should be wider than they reach.
    roomy = max(8 * BLOCK_VALUES / held, 1 if n_members else 2 * source.reach)
    band = max(1, min(piece / fan_in, roomy, share_of_a_core))
    return piece, math.ceil(n_outputs / max(1, round(n_outputs / band)))

"""Map a function over bands of columns: on threads, on dask's scheduler, or lazily.

`map_bands` and `lazy_bands` take any bands. `Matrix.map` is a pass over the (n, p) data, built on
the first. Only such passes cost anything in p.
"""

from __future__ import annotations

import sys
import uuid
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import CancelledError, ThreadPoolExecutor
from dataclasses import dataclass
from functools import cache, partial
from importlib import import_module
from itertools import accumulate, islice
from typing import Annotated, Any, TypeAlias, TypeVar, get_args, get_type_hints

import dask
import dask.array as da
import numpy as np
from dask.delayed import Delayed
from dask.system import CPU_COUNT

from climate_oilmm.core.arrays import Array
from climate_oilmm.core.memory import BAND_VALUES, CACHE_VALUES
from climate_oilmm.core.threads import one_blas_thread, stream_threads

# Marks a field of a tile's result that is added up over the tiles. Other arrays are joined along
# their last axis, which is the outputs'.
Summed: TypeAlias = Annotated[Array, "summed"]
Result = TypeVar("Result")

# Matrix products on narrower tiles are inefficient.
MIN_TILE_WIDTH = 128
# Tile functions also hold a small matrix for each output, however short the record.
MAX_TILE_WIDTH = 2048


def map_bands(
    function: Callable[..., Result], bands: Iterable[tuple], lazy: bool, batch: int | None = None
) -> Iterator[Result]:
    """`function(*band)` for each band, in order and a few at a time, so that none pile up.

    If `lazy`, dask's scheduler does the work, `batch` bands at once (by default one a thread), and
    the arguments may be dask collections, as for `as_task`.
    """
    if not lazy:
        yield from stream_threads(lambda band: function(*band), bands)
        return
    if batch is None:
        client = cluster_client()
        batch = max(sum(client.nthreads().values()), 1) if client else CPU_COUNT
    task = as_task(function)
    bands = iter(bands)
    while some := list(islice(bands, batch)):
        try:
            results = dask.compute(*(task(*band) for band in some))
        except CancelledError:
            # A cluster cannot remake what it was sent, if the worker with the last copy dies.
            task = as_task(function)
            results = dask.compute(*(task(*band) for band in some))
        yield from results


def lazy_bands(
    function: Callable[..., Array],
    bands: Iterable[tuple],
    leading: tuple[int, ...],
    widths: Sequence[int],
    dtype: Any = float,
) -> da.Array:
    """A dask array whose chunks are `function(*band)`, each shaped (*leading, its width)."""
    task = as_task(function)
    chunks = [
        da.from_delayed(task(*band), (*leading, width), dtype)
        for band, width in zip(bands, widths, strict=True)
    ]
    return da.concatenate(chunks, axis=-1)


def map_columns(function: Callable[[Array, Array], Array], values: Any, dtype: Any) -> Any:
    """`function(values, columns)`, of the same shape: at once, or lazily for each dask chunk."""

    def of_chunk(chunk: Array, block_info: Any = None) -> Array:
        return function(chunk, np.arange(*block_info[0]["array-location"][1]))

    if dask.is_dask_collection(values):
        return values.map_blocks(of_chunk, meta=np.empty((0, 0), dtype))
    return function(values, np.arange(values.shape[1]))


def as_task(function: Callable[..., Any]) -> Callable[..., Delayed]:
    """Like `dask.delayed`, but whatever `function` holds goes to each worker only once.

    Arguments that are dask arrays or other tasks arrive computed. The rest arrive untouched.
    """
    shipped = _ship(function)
    return lambda *arguments: dask.delayed(_call)(shipped, *map(_argument, arguments))


def column_reader(array: Any, lazy: bool) -> Callable[[Any], Any]:
    """Maps an index to the argument `array[..., index]` of a band. No array gives None."""
    if array is None:
        return lambda index: None
    read = partial(_columns, array)
    # Slicing in a task avoids a copy of each band's columns in the graph.
    return as_task(read) if lazy and not dask.is_dask_collection(array) else read


def cluster_client() -> Any:
    """The active dask.distributed client, if there is one."""
    if "distributed" not in sys.modules:
        return None
    try:
        # Another thread may be halfway through importing it, and an import waits for that.
        return import_module("distributed").default_client()
    except ValueError:
        return None


class _Parcel:
    """Keeps dask from hashing or searching through what it holds."""

    def __init__(self, content: Any) -> None:
        self.content = content


def _ship(content: Any, to_all: bool = True) -> Any:
    """A task argument that arrives as a `_Parcel`, without being copied into each task."""
    client = cluster_client()
    if client is None:
        return dask.delayed(_Parcel(content), name=f"parcel-{uuid.uuid4().hex}", traverse=False)
    return client.scatter(_Parcel(content), broadcast=to_all, hash=False)


def _argument(value: Any) -> Any:
    if isinstance(value, da.Array):
        return value.rechunk(-1).to_delayed().item()
    if isinstance(value, Delayed):
        return value
    if isinstance(value, np.ndarray) and value.size > CACHE_VALUES:
        # A large graph holds up a cluster's scheduler.
        return _ship(value, to_all=False)
    return _Parcel(value)


def _call(function: _Parcel, *arguments: Any) -> Any:
    return function.content(*(a.content if isinstance(a, _Parcel) else a for a in arguments))


def _columns(array: Any, index: Any) -> Any:
    return array[..., index]


@dataclass(frozen=True)
class Matrix:
    """(n, p) numpy values, or dask values with all steps in one chunk."""

    values: Any

    @classmethod
    def of(cls, values: Any) -> Matrix:
        if not dask.is_dask_collection(values):
            return cls(np.asarray(values))
        return cls(values.rechunk((-1, max(1, BAND_VALUES // len(values)))))

    @property
    def shape(self) -> tuple[int, int]:
        return self.values.shape

    @property
    def size(self) -> int:
        return self.shape[0] * self.shape[1]

    @one_blas_thread()
    def map(self, function: Callable[[Array, slice], Result]) -> Result:
        """One pass. `function` takes a float64 tile, which it may overwrite, and its columns.

        It returns an array by output, or a NamedTuple of such arrays, of `Summed` ones, of None
        and of further NamedTuples. The result has the same type, for the whole matrix.
        """
        n, p = self.shape
        lazy = not isinstance(self.values, np.ndarray)
        tile_width = _tile_width(n, p)
        over_band = partial(_map_tiles, function, tile_width)
        if p <= tile_width and not lazy:
            return over_band(self.values, 0)
        if lazy:
            starts = [0, *accumulate(self.values.chunks[1][:-1])]
            blocks = self.values.to_delayed()[0]
        else:
            # At least two bands for each thread, where there are tiles enough.
            tiles = np.clip(p // (2 * CPU_COUNT * tile_width), 1, BAND_VALUES // CACHE_VALUES)
            starts = list(range(0, p, tiles * tile_width))
            blocks = np.split(self.values, starts[1:], axis=1)
        # A cluster gets all bands at once, as it may have to shuffle the field for each batch.
        batch = len(starts) if cluster_client() else 4 * CPU_COUNT
        total: Any = None

        def merge(result: Any, start: int) -> None:
            nonlocal total
            total = _merge(total, result, start, p)

        # dask's next batch waits for this one's results, so a thread of its own merges them.
        with ThreadPoolExecutor(1) as merger:
            results = map_bands(over_band, zip(blocks, starts, strict=True), lazy, batch)
            list((merger.map if lazy else map)(merge, results, starts))
        return total

    def columns(self, chosen: Array) -> Array:
        """A few outputs, in memory."""
        return np.asarray(self.values[:, chosen], float)


def outputs_at_once(n: int, p: int) -> int:
    """How many outputs the threads work on together, in a pass over an (n, p) matrix."""
    return min(p, CPU_COUNT * _tile_width(n, p))


def _tile_width(n: int, p: int) -> int:
    width = int(np.clip(CACHE_VALUES // n, MIN_TILE_WIDTH, MAX_TILE_WIDTH))
    # All but the smallest matrices are cut in four at least, to share them among the cores.
    return width if n * p <= CACHE_VALUES // 4 else min(width, max(-(-p // 4), 8))


def _map_tiles(
    function: Callable[[Array, slice], Any], tile_width: int, band: Array, start: int
) -> Any:
    total = None
    for first in range(0, band.shape[1], tile_width):
        # float32 sums of temperatures in kelvin lose whole degrees.
        tile = np.array(band[:, first : first + tile_width], np.float64, order="C")
        columns = slice(start + first, start + first + tile.shape[1])
        total = _merge(total, function(tile, columns), first, band.shape[1])
    return total


def _merge(total: Any, part: Any, start: int, width: int, summed: bool = False) -> Any:
    """Put the result for the columns from `start` into that for all `width` of them."""
    if part is None:
        return total
    if isinstance(part, tuple):
        kind = type(part)
        fields = zip(total or [None] * len(part), part, _summed_fields(kind), strict=True)
        return kind(*(_merge(old, new, start, width, add) for old, new, add in fields))
    if summed:
        if total is None:
            return np.array(part)
        total += part
        return total
    if total is None:
        total = np.empty((*part.shape[:-1], width), part.dtype)
    total[..., start : start + part.shape[-1]] = part
    return total


@cache
def _summed_fields(kind: Any) -> list[bool]:
    hints = get_type_hints(kind, include_extras=True)
    return [Summed in (hints[name], *get_args(hints[name])) for name in kind._fields]

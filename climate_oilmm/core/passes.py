"""Passes over the (n, p) matrix, band by band and in float64. Only these cost anything in p."""

from __future__ import annotations

import sys
import uuid
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import cache, partial
from importlib import import_module
from itertools import islice
from typing import Annotated, Any, TypeAlias, TypeVar, get_args, get_type_hints

import dask
import numpy as np
from dask.system import CPU_COUNT

from climate_oilmm.core.arrays import Array
from climate_oilmm.core.threads import one_blas_thread, stream_threads

Arrays: TypeAlias = dict[str, Array]
# Takes a tile and its slices of the per-output arrays. Returns sums, and per-output results.
TileFunction: TypeAlias = Callable[[Array, Arrays], tuple[Arrays, Arrays]]

# Marks a field of a tile's result that is added up over the tiles. Other arrays are joined along
# their last axis, which is the outputs'.
Summed: TypeAlias = Annotated[Array, "summed"]
Result = TypeVar("Result")

BAND_VALUES = 4_000_000
# A tile and its temporaries stay in the processor's cache.
TILE_VALUES = 250_000
MIN_TILE = 128
MAX_TILE = 2048


def cluster_client() -> Any:
    """The active dask.distributed client, if there is one."""
    if "distributed" not in sys.modules:
        return None
    try:
        # Another thread may be halfway through importing it, and an import waits for that.
        return import_module("distributed").default_client()
    except ValueError:
        return None


@dataclass(frozen=True, eq=False)
class Parcel:
    """Keeps dask from hashing or searching through what it holds."""

    content: Any


def ship(content: Any, to_all: bool = True) -> Any:
    """A task argument that arrives as a `Parcel`, without being copied into each task."""
    client = cluster_client()
    if client is None:
        return dask.delayed(Parcel(content), name=f"parcel-{uuid.uuid4().hex}", traverse=False)
    # Every worker gets a copy, so that losing one loses nothing.
    return client.scatter(Parcel(content), broadcast=to_all, hash=False)


@dataclass(frozen=True)
class Matrix:
    """numpy values, or dask values with all steps in one chunk.

    `less` is a pair, (n, q) and (q, p), whose product is taken off the values in every pass.
    """

    values: Any
    less: tuple[Array, Array] | None = None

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

    def map(self, function: Callable[[Array, slice], Result]) -> Result:
        """One pass. `function` takes a float64 tile, which it may overwrite, and its columns.

        It returns an array by output, or a NamedTuple of such arrays, of `Summed` ones, of None
        and of further NamedTuples. The result has the same type, for the whole matrix.
        """
        found = self.sweep(partial(_flat_tile, function), columns=np.arange(self.shape[1]))
        return _rebuilt(found)

    def sweep(self, function: TileFunction, **per_output: Array) -> Arrays:
        """One pass. The result has both the sums and the per-output arrays, by name."""
        sums: Arrays = {}
        joined: Arrays = {}
        with one_blas_thread():
            for start, (band_sums, columns) in self._bands(
                Parcel((function, per_output, self.less, _tile_width(*self.shape)))
            ):
                _add(sums, band_sums)
                _place(joined, columns, start, self.shape[1])
        return sums | joined

    def _bands(self, job: Parcel) -> Any:
        """Results in order, a few bands at a time, so that they never pile up."""
        if isinstance(self.values, np.ndarray):
            n, p = self.shape
            tile = _tile_width(n, p)
            width = tile * int(np.clip(p // (2 * CPU_COUNT * tile), 1, 16))
            yield from stream_threads(
                lambda s: (s, _band(job, self.values[:, s : s + width], s)), range(0, p, width)
            )
            return
        starts = np.cumsum((0, *self.values.chunks[1]))[:-1].tolist()
        blocks = self.values.to_delayed()[0]
        shipped = ship(job.content)
        size = len(starts) if cluster_client() else 4 * CPU_COUNT
        for first in range(0, len(starts), size):
            part = range(first, min(first + size, len(starts)))
            tasks = [dask.delayed(_band)(shipped, blocks[i], starts[i]) for i in part]
            yield from zip(starts[first : first + size], dask.compute(*tasks), strict=True)

    def columns(self, chosen: Array) -> Array:
        """A few outputs, in memory."""
        return np.asarray(self.values[:, chosen], float)


def map_bands(function: Callable[..., Any], bands: Iterable[tuple], lazy: bool) -> Iterator[Any]:
    """Results in order, a few at a time. If `lazy`, each band's first argument is a dask array."""
    if not lazy:
        yield from stream_threads(lambda band: function(*band), bands)
        return
    client = cluster_client()
    bands = iter(bands)
    shipped = ship(function)
    size = max(sum(client.nthreads().values()), 1) if client else CPU_COUNT
    while batch := list(islice(bands, size)):
        tasks = (dask.delayed(_call)(shipped, first, ship(rest, False)) for first, *rest in batch)
        yield from dask.compute(*tasks)


def _call(function: Parcel, first: Any, rest: Parcel) -> Any:
    return function.content(first, *rest.content)


def outputs_at_once(n: int, p: int) -> int:
    return min(p, CPU_COUNT * _tile_width(n, p))


def _tile_width(n: int, p: int) -> int:
    """A long record of few outputs is still cut, to share it among the cores."""
    return int(np.clip(TILE_VALUES // n, np.clip(-(-p // 4), 8, MIN_TILE), MAX_TILE))


def _band(job: Parcel, values: Array, start: int) -> tuple[Arrays, Arrays]:
    function, per_output, less, step = job.content
    width = values.shape[1]
    sums: Arrays = {}
    joined: Arrays = {}
    for first in range(0, width, step):
        # float32 sums of temperatures in kelvin lose whole degrees.
        tile = np.array(values[:, first : first + step], np.float64, order="C")
        at = slice(start + first, start + first + tile.shape[1])
        if less is not None:
            tile -= less[0] @ less[1][:, at]
        tile_sums, columns = function(tile, {name: a[..., at] for name, a in per_output.items()})
        _add(sums, tile_sums)
        _place(joined, columns, first, width)
    return sums, joined


def _add(totals: Arrays, parts: Arrays) -> None:
    for name, part in parts.items():
        if name in totals:
            totals[name] += part
        else:
            totals[name] = np.array(part)


def _place(joined: Arrays, columns: Arrays, start: int, width: int) -> None:
    for name, part in columns.items():
        if name not in joined:
            joined[name] = np.empty((*part.shape[:-1], width), part.dtype)
        joined[name][..., start : start + part.shape[-1]] = part


@cache
def _summed_fields(kind: type) -> set[str]:
    hints = get_type_hints(kind, include_extras=True)
    return {name for name, hint in hints.items() if Summed in (hint, *get_args(hint))}


def _flat_tile(function: Any, tile: Array, given: Arrays) -> tuple[Any, Any]:
    columns = given["columns"]
    sums: dict = {}
    joined: dict = {}

    def visit(value: Any, path: tuple, summed: bool) -> None:
        if isinstance(value, tuple):
            for name, part in zip(value._fields, value, strict=True):  # type: ignore[attr-defined]
                visit(part, (*path, (type(value), name)), name in _summed_fields(type(value)))
        elif value is not None:
            (sums if summed else joined)[path] = value

    visit(function(tile, slice(columns[0], columns[-1] + 1)), (), False)
    return sums, joined


def _rebuilt(found: dict) -> Any:
    if not found or () in found:
        return found.get(())
    kind = next(iter(found))[0][0]
    parts = ({p[1:]: v for p, v in found.items() if p[0][1] == name} for name in kind._fields)
    return kind(*map(_rebuilt, parts))

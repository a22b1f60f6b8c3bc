"""Cut a labelled field into bands of places that each hold the whole record.

Rechunking alone would hold the whole field wherever a chunk of the input reaches across many
bands, as with one step a chunk. So the route depends on the input's chunks:

- Narrow chunks, and small fields, are rechunked. Each chunk is read once a pass.
- Wide chunks are copied to a temporary file on first use. Each is read once in all.
- Wide chunks on a cluster, whose workers may share no disk, go through dask's peer-to-peer
  shuffle. Each is read once a pass.
"""

import math
import shutil
import sys
import tempfile
import threading
import weakref
from collections.abc import Hashable, Sequence
from concurrent.futures import Executor, ThreadPoolExecutor
from typing import IO

import dask
import dask.array as da
import numpy as np
import xarray as xr
from dask.base import get_scheduler, tokenize

from climate_oilmm.errors import InputError
from climate_oilmm.field.chunking.reads import BLOCK_BYTES, HELD_BYTES, divide_reads, merge_reads


def to_bands(
    data: xr.DataArray,
    time_dim: Hashable,
    space_dims: Sequence[Hashable],
    band_rows: tuple[int, ...],
) -> da.Array:
    """Flatten a field to a lazy (time, place) matrix with one chunk for each band.

    Nothing is read until the result is computed. A temporary copy, if one is needed, goes in
    dask's ``temporary-directory`` (by default the system's) and lasts as long as the result or
    anything lazy made from it.

    Parameters
    ----------
    data
        A field with any chunking, or none.
    time_dim, space_dims
        All of its dimensions. Places are counted in C order of `space_dims`.
    band_rows
        How many entries of ``space_dims[0]`` each band takes.
    """
    if not space_dims:
        return data.variable.chunk(-1).data[:, None]

    array = merge_reads(data.data) if data.chunks else data.variable.chunk(-1).data
    band_bytes = array.nbytes * max(band_rows) // sum(band_rows)
    limit = max(HELD_BYTES, 2 * band_bytes)
    if array.nbytes > limit:
        array = divide_reads(array, data.encoding, data.dims.index(space_dims[0]))
    array = array.transpose(data.get_axis_num([time_dim, *space_dims]))

    chunks = (array.shape[0], band_rows, *array.shape[2:])
    row_size = math.prod(array.shape[2:])
    flat_chunks = ((array.shape[0],), tuple(rows * row_size for rows in band_rows))
    meta = np.empty((0, 0), array.dtype)

    if array.nbytes * max(array.chunks[1]) // array.shape[1] <= limit:
        # The threshold rules out intermediate chunks, which could reach across all bands.
        bands = array.rechunk(chunks, method="tasks", threshold=sys.maxsize)
    elif _on_cluster():
        bands = _merge_steps(array).rechunk(chunks, method="p2p")
    else:
        return da.map_blocks(
            _DiskCopy(_merge_steps(array), band_rows),
            name=f"bands-{tokenize(array.name, band_rows)}",
            chunks=flat_chunks,
            meta=meta,
        )
    return bands.map_blocks(_flatten, drop_axis=range(2, array.ndim), chunks=flat_chunks, meta=meta)


def _flatten(band: np.ndarray) -> np.ndarray:
    return band.reshape(len(band), -1)


def _on_cluster() -> bool:
    distributed = sys.modules.get("distributed")
    owner = getattr(get_scheduler(), "__self__", None)
    return distributed is not None and isinstance(owner, distributed.Client)


def _merge_steps(array: da.Array) -> da.Array:
    """Join small chunks along time, so that a band is not gathered from countless scraps."""
    count = max(1, BLOCK_BYTES // int(math.prod(array.chunksize) * array.itemsize))
    steps = array.chunks[0]
    merged = tuple(sum(steps[start : start + count]) for start in range(0, len(steps), count))
    return array.rechunk({0: merged}, method="tasks")


class _DiskCopy:
    """A (time, row, ...) array that is streamed to a nameless file when a band is first needed.

    Each chunk is stored with its rows outermost, so its share of any band is one run of bytes.
    """

    def __init__(self, source: da.Array, band_rows: tuple[int, ...]) -> None:
        self._source = source.swapaxes(0, 1)
        self._edges = np.cumsum([0, *band_rows]).tolist()
        self._lock = threading.Lock()
        self._file: IO[bytes] | None = None
        self._chunks: list[tuple[tuple[slice, ...], int]] = []  # Region, and offset in the file.

    def __call__(self, block_id: tuple[int, int]) -> np.ndarray:
        """Read one band as a (time, place) matrix."""
        start, stop = self._edges[block_id[1] : block_id[1] + 2]
        _, n_steps, *row_shape = self._source.shape
        band = np.empty((n_steps, stop - start, *row_shape), self._source.dtype)
        with self._lock:
            file = self._file = self._file or self._write()
        for (rows, steps, *others), offset in self._chunks:
            first = max(start, rows.start)
            last = min(stop, rows.stop)
            if first < last:
                share = band[steps, first - start : last - start, *others].swapaxes(0, 1)
                with self._lock:
                    file.seek(offset + (first - rows.start) * share[0].nbytes)
                    stored = file.read(share.nbytes)
                share[...] = np.frombuffer(stored, band.dtype).reshape(share.shape)
        return _flatten(band)

    def _write(self) -> IO[bytes]:
        folder = dask.config.get("temporary-directory", None) or tempfile.gettempdir()
        free = shutil.disk_usage(folder).free
        if free < self._source.nbytes:
            raise InputError(
                f"The field needs a temporary copy of {self._source.nbytes / 1e9:.1f} GB, but "
                f"{folder} has {free / 1e9:.1f} GB free. Name a larger disk in the environment "
                "variable DASK_TEMPORARY_DIRECTORY."
            )
        file = tempfile.TemporaryFile(dir=folder)  # noqa: SIM115
        weakref.finalize(self, file.close)
        with ThreadPoolExecutor(1) as pool:
            writer = _Writer(file, self._source.dtype, pool)
            # This runs inside a task, where waiting on the caller's own pool could deadlock.
            da.store(self._source, writer, lock=False, scheduler="synchronous")  # type: ignore[arg-type]
            writer.writing.result()
        self._chunks = writer.chunks
        return file

    def __dask_tokenize__(self) -> tuple:
        return self._source.name, self._edges

    def __reduce__(self) -> tuple:
        # The file cannot follow to another process, as when a cluster is started afterwards.
        return _Reread, (self._source, self._edges)


class _Writer:
    """A target for `dask.array.store` that appends each chunk to a file while the next is read."""

    def __init__(self, file: IO[bytes], dtype: np.dtype, pool: Executor) -> None:
        self._file = file
        self._dtype = dtype
        self._pool = pool
        self.writing = pool.submit(lambda: None)
        self.chunks: list[tuple[tuple[slice, ...], int]] = []

    def __setitem__(self, region: tuple[slice, ...], chunk: np.ndarray) -> None:
        self.writing.result()
        self.writing = self._pool.submit(self._append, region, chunk)

    def _append(self, region: tuple[slice, ...], chunk: np.ndarray) -> None:
        self.chunks.append((region, self._file.tell()))
        # In parts, as reordering a very large chunk at once would double it.
        for part in np.array_split(chunk, 1 + chunk.nbytes // BLOCK_BYTES):
            self._file.write(np.ascontiguousarray(part, self._dtype).data)

    def __dask_tokenize__(self) -> int:
        return id(self)


class _Reread:
    """What another process gets for a `_DiskCopy`: slower, as it goes to the source each time."""

    def __init__(self, source: da.Array, edges: list[int]) -> None:
        self._source = source
        self._edges = edges

    def __call__(self, block_id: tuple[int, int]) -> np.ndarray:
        start, stop = self._edges[block_id[1] : block_id[1] + 2]
        return _flatten(self._source[start:stop].swapaxes(0, 1).compute(scheduler="synchronous"))

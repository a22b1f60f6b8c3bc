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
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from itertools import accumulate, pairwise
from typing import IO

import dask
import dask.array as da
import numpy as np
import xarray as xr
from dask.array.core import slices_from_chunks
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

    `data` has any chunking, or none. Places are counted in C order of `space_dims`, and
    `band_rows` says how many entries of the first of those each band takes.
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
    client = getattr(sys.modules.get("distributed"), "Client", None)
    return client is not None and isinstance(getattr(get_scheduler(), "__self__", None), client)


def _merge_steps(array: da.Array) -> da.Array:
    """Join small chunks along time, so that a band is not gathered from many small pieces."""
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
        self._bands = list(pairwise(accumulate(band_rows, initial=0)))
        self._lock = threading.Lock()
        self._file: IO[bytes] | None = None
        self._offsets: Sequence[int] = ()

    def __call__(self, block_id: tuple[int, int]) -> np.ndarray:
        start, stop = self._bands[block_id[1]]
        _, n_steps, *row_shape = self._source.shape
        band = np.empty((n_steps, stop - start, *row_shape), self._source.dtype)
        with self._lock:
            file = self._file = self._file or self._write()
        regions = slices_from_chunks(self._source.chunks)
        for (rows, steps, *others), offset in zip(regions, self._offsets, strict=True):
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
        append = dask.delayed(partial(_append, file, threading.Lock(), self._source.dtype))
        # One thread reads while the other writes. This runs inside a task, where waiting on the
        # caller's own pool could deadlock.
        with ThreadPoolExecutor(2) as pool:
            chunks = self._source.to_delayed().ravel()
            self._offsets = dask.compute(*map(append, chunks), scheduler=pool)
        return file

    def __reduce__(self) -> tuple:
        # The file cannot follow to another process, as when a cluster is started afterwards.
        return partial, (_reread, self._source, self._bands)


def _append(file: IO[bytes], lock: threading.Lock, dtype: np.dtype, chunk: np.ndarray) -> int:
    """Write a chunk, and give its offset in the file."""
    with lock:
        offset = file.tell()
        # In parts, as reordering a very large chunk at once would double it.
        for part in np.array_split(chunk, 1 + chunk.nbytes // BLOCK_BYTES):
            file.write(np.ascontiguousarray(part, dtype).data)
    return offset


def _reread(source: da.Array, bands: list[tuple[int, int]], block_id: tuple) -> np.ndarray:
    band = source[slice(*bands[block_id[1]])].swapaxes(0, 1)
    return _flatten(band.compute(scheduler="synchronous"))

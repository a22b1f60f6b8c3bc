"""Resize the reads of a file that was opened in chunks too large to hold, or very small.

``chunks={}`` opens a contiguous netCDF variable as one chunk, and dask does not push a slice
through arithmetic or a transpose. So the steps that follow the read are replayed on a finely
chunked view of the same file. Given dask arrays, they compute nothing and return dask arrays.
"""

import math
import warnings
from collections.abc import Mapping
from typing import Any

import dask
import dask.array as da
import numpy as np
from dask.base import tokenize
from dask.core import flatten
from dask.utils import key_split

from climate_oilmm.errors import DataWarning

BLOCK_BYTES = 16_000_000  # The size in which a field is streamed.
LARGEST_READ_BYTES = 80_000_000
MANY_READS = 100
SHORTEST_RUN_BYTES = 16_000  # HDF5 reads 64 kB at a time, so shorter runs are mostly waste.

# Besides numpy's ufuncs, the steps known to treat a dask array as they would a numpy array.
_REPLAYABLE = frozenset(
    {"getitem", "transpose", "concatenate", "stack", "rechunk-split", "rechunk-merge"}
    | {"astype", "where", "clip", "broadcast_to", "sub", "mul", "truediv", "neg"}
    | {"lt", "le", "gt", "ge", "eq", "ne", "and_", "or_", "inv"}
)


def divide_reads(array: da.Array, encoding: Mapping, row_axis: int) -> da.Array:
    """Give the same values, read from their files in pieces of about `BLOCK_BYTES`.

    The pieces follow the chunks on disk that `encoding` names. A contiguous variable is cut along
    `row_axis` of `array` where that is efficient, and anything else in the order of storage.
    """
    layers = array.dask.layers
    files = _files(array)
    reads = {name.removeprefix("original-"): file for name, file in files.items()}
    sizes = [_nbytes(file) // len(layers[name]) for name, file in reads.items() if name in layers]
    if max(sizes, default=0) <= LARGEST_READ_BYTES:
        return array

    for name in layers:
        if not (name in files or name in reads or _is_replayable(name, layers[name])):
            warnings.warn(
                f"The field was opened in chunks of {max(sizes) / 1e6:.0f} MB, and its step "
                f"{key_split(name)!r} may need each of them whole. To use less memory, open it "
                "in smaller chunks, such as xr.open_dataset(path, chunks={'time': 12}).",
                DataWarning,
                stacklevel=2,
            )
            return array

    if encoding.get("contiguous") and len(files) == 1:
        ((name, file),) = files.items()
        # Transposes and selections hide which axis of the file became the rows, so try each.
        for axis in range(file.ndim):
            if BLOCK_BYTES // math.prod(file.shape[:axis]) >= SHORTEST_RUN_BYTES:
                divided = _replay(array, {name: _view(name, file, _sheet(file, axis))})
                if divided.numblocks[row_axis] == divided.npartitions > 1:
                    return divided

    on_disk = encoding.get("chunksizes") or encoding.get("chunks") or ()
    views = {
        name: _view(name, file, tuple(on_disk) if len(on_disk) == file.ndim else _sheet(file, 0))
        for name, file in files.items()
    }
    return _replay(array, views)


def merge_reads(array: da.Array) -> da.Array:
    """Read a file's many small chunks, such as a step each, several at a time."""
    file = _files(array).get(name := f"original-{array.name}")
    if file is None or array.npartitions < MANY_READS:
        return array
    return _view(name, file, tuple(map(int, array.chunksize)))


def _files(array: da.Array) -> dict[str, Any]:
    return {
        name: layer[name]
        for name, layer in array.dask.layers.items()
        if name.startswith("original-") and type(layer[name]).__module__.startswith("xarray")
    }


def _nbytes(file: Any) -> int:
    return math.prod(file.shape) * file.dtype.itemsize


def _is_replayable(name: str, layer: Mapping) -> bool:
    step = key_split(name)
    return (
        step in _REPLAYABLE
        or isinstance(getattr(np, step, None), np.ufunc)
        or all(isinstance(chunk, np.ndarray) for chunk in layer.values())
    )


def _sheet(file: Any, axis: int) -> tuple[int, ...]:
    """The shape of one entry along an axis."""
    return (*file.shape[:axis], 1, *file.shape[axis + 1 :])


def _view(name: str, file: Any, unit: tuple[int, ...]) -> da.Array:
    """Chunk a file's variable in whole multiples of `unit`, the last axes growing first."""
    sizes = [min(pair) for pair in zip(unit, file.shape, strict=True)]
    for axis in reversed(range(file.ndim)):
        count = max(1, BLOCK_BYTES // (math.prod(sizes) * file.dtype.itemsize))
        sizes[axis] = min(count * sizes[axis], file.shape[axis])
    token = tokenize(name, sizes)
    return da.from_array(file, tuple(sizes), name=f"read-{token}", meta=np.empty(0, file.dtype))


def _replay(array: da.Array, views: dict[str, da.Array]) -> da.Array:
    def nest(keys: list | tuple) -> list | da.Array:
        return [nest(key) for key in keys] if isinstance(keys, list) else blocks[keys]

    keys = list(flatten(array.__dask_keys__()))
    blocks = dict(zip(keys, dask.get(dict(array.dask) | views, keys), strict=True))
    return da.block(nest(array.__dask_keys__()))

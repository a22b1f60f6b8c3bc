"""Resize the reads of a file that was opened in chunks too large to hold, or very small.

``chunks={}`` opens a contiguous netCDF variable as one chunk, and dask does not push a slice
through arithmetic or a transpose. So the tasks that follow the read are traced: each is run on a
`_Tracer`, which applies numpy's operations lazily to a finely chunked view of the same file.
"""

import math
from collections.abc import Callable, Mapping
from typing import Any

import dask
import dask.array as da
import numpy as np
from dask.base import tokenize
from dask.core import flatten
from numpy.lib.mixins import NDArrayOperatorsMixin

from climate_oilmm.errors import warn

# The size in which a field is streamed.
BLOCK_BYTES = 16_000_000
# The most that one thread may hold to read a chunk, or to cut one band.
HELD_BYTES = 80_000_000
# With fewer chunks than this, the overhead of each read does not matter.
MANY_READS = 100
# HDF5 reads 64 kB at a time, so shorter runs are mostly waste.
SHORTEST_RUN_BYTES = 16_000
# Besides ufuncs, the functions known to treat a dask array as they would a numpy array.
_TRACED = (np.broadcast_to, np.clip, np.concatenate, np.stack, np.take, np.transpose, np.where)


def divide_reads(array: da.Array, encoding: Mapping, row_axis: int) -> da.Array:
    """Give the same values, read from their files in pieces of about `BLOCK_BYTES`.

    The pieces follow the chunks on disk that `encoding` names. A contiguous variable is cut along
    `row_axis` of `array` where that is efficient, and anything else in the order of storage.
    """
    graph = array.dask
    files = _files(array)
    sizes = [
        math.prod(file.shape) * file.dtype.itemsize // len(graph.layers[reads])
        for name, file in files.items()
        for reads in graph.dependents[name]
    ]
    if max(sizes, default=0) <= HELD_BYTES:
        return array
    try:
        return _divided(array, files, encoding, row_axis)
    except Exception as error:  # A user's own function may refuse a tracer in any way.
        warn(
            f"The field was opened in chunks of {max(sizes) / 1e6:.0f} MB, and a later step may "
            f"need each of them whole ({error}). To use less memory, open it in smaller chunks, "
            "such as xr.open_dataset(path, chunks={'time': 12})."
        )
        return array


def merge_reads(array: da.Array) -> da.Array:
    """Read a file's many small chunks, such as a step each, several at a time."""
    files = _files(array)
    only_reads = len(files) == 1 and len(array.dask.layers) == 2
    if not only_reads or array.npartitions < MANY_READS:
        return array
    ((name, file),) = files.items()
    return _view(name, file, tuple(map(int, array.chunksize)))


def _divided(array: da.Array, files: dict[str, Any], encoding: Mapping, row_axis: int) -> da.Array:
    for name, layer in _inputs(array).items():
        if name not in files and not all(isinstance(v, np.ndarray) for v in layer.values()):
            # Tracing would compute it here and now.
            raise TypeError("it uses a lazy array that is not from a file")

    if encoding.get("contiguous") and len(files) == 1:
        ((name, file),) = files.items()
        # Transposes and selections hide which axis of the file became the rows, so try each.
        for axis in range(file.ndim):
            if BLOCK_BYTES // math.prod(file.shape[:axis]) >= SHORTEST_RUN_BYTES:
                divided = _trace(array, {name: _view(name, file, _sheet(file, axis))})
                if divided.numblocks[row_axis] == divided.npartitions > 1:
                    return divided

    on_disk = encoding.get("chunksizes") or encoding.get("chunks") or ()
    views = {
        name: _view(name, file, tuple(on_disk) if len(on_disk) == file.ndim else _sheet(file, 0))
        for name, file in files.items()
    }
    return _trace(array, views)


def _inputs(array: da.Array) -> dict[str, Any]:
    """The layers of the graph that depend on no other."""
    graph = array.dask
    return {name: layer for name, layer in graph.layers.items() if not graph.dependencies[name]}


def _files(array: da.Array) -> dict[str, Any]:
    """The inputs that are xarray's lazily indexed variables, by their key in the graph."""
    return {
        name: layer[name]
        for name, layer in _inputs(array).items()
        if len(layer) == 1 and type(layer.get(name)).__module__ == "xarray.core.indexing"
    }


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


def _trace(array: da.Array, views: dict[str, da.Array]) -> da.Array:
    def nest(keys: list | tuple) -> list | da.Array:
        return [nest(key) for key in keys] if isinstance(keys, list) else _untraced(blocks[keys])

    keys = list(flatten(array.__dask_keys__()))
    graph = dict(array.dask) | {name: _Tracer(view) for name, view in views.items()}
    blocks = dict(zip(keys, dask.get(graph, keys), strict=True))
    return da.block(nest(array.__dask_keys__()))


class _Tracer(NDArrayOperatorsMixin):
    """Stands in for a chunk. It allows what dask does exactly as numpy, and gives no values."""

    def __init__(self, lazy: Any) -> None:
        self.lazy = lazy
        self.shape = lazy.shape
        self.ndim = lazy.ndim
        self.dtype = lazy.dtype

    def __array_function__(self, function: Callable, _: Any, args: tuple, kwargs: dict) -> Any:
        if function not in _TRACED:
            raise TypeError(f"it calls {function.__name__!r}")
        return _Tracer(function(*_untraced(args), **kwargs))

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *args: Any, **kwargs: Any) -> Any:
        if method != "__call__" or ufunc.signature or "out" in kwargs:
            raise TypeError(f"it calls {ufunc.__name__!r}")
        return _Tracer(ufunc(*_untraced(args), **kwargs))

    def __getitem__(self, index: Any) -> "_Tracer":
        return _Tracer(self.lazy[index])

    def astype(self, dtype: Any, **kwargs: Any) -> "_Tracer":
        return _Tracer(self.lazy.astype(dtype, **kwargs))

    def __array__(self, *args: Any, **kwargs: Any) -> Any:
        raise TypeError("it needs their values")

    __bool__ = __array__


def _untraced(value: Any) -> Any:
    if isinstance(value, list | tuple):
        return [_untraced(item) for item in value]
    return value.lazy if isinstance(value, _Tracer) else value

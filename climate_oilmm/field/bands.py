"""Cut a labelled field into bands of places that each hold the whole record."""

from collections.abc import Hashable, Sequence

import dask.array as da
import xarray as xr


def to_bands(
    data: xr.DataArray,
    time_dim: Hashable,
    space_dims: Sequence[Hashable],
    band_rows: tuple[int, ...],
) -> da.Array:
    """Flatten a field to a lazy (time, place) matrix with one chunk for each band."""
    chunks = {dim: -1 for dim in data.dims} | dict(zip(space_dims[:1], [band_rows], strict=False))
    array = data.variable.chunk(chunks).transpose(time_dim, *space_dims).data
    return array.reshape(array.shape[0], -1)

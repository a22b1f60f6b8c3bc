"""Take values outside `valid_range`, `valid_min` and `valid_max` as missing (CF, section 2.5.1)."""

import warnings
from typing import Any

import dask
import numpy as np
import xarray as xr

from climate_oilmm.errors import warn


def mask_invalid(name: str, variable: xr.Variable, values: Any) -> Any:
    """Put NaN where `values`, which are a decoded variable's, lie outside its valid range.

    xarray keeps the attributes through arithmetic, so they may describe other values than these.
    """
    low, high = _limits(variable)
    if (low, high) == (-np.inf, np.inf):
        return values
    outside = (values < low) | (values > high)
    # Arithmetic drops the encoding.
    as_stored = "dtype" in variable.encoding
    if as_stored and np.dtype(variable.encoding["dtype"]).kind in "iu":
        # Joined files keep the first one's packing, and what it cannot hold is from another.
        room = np.iinfo(_stored_type(variable))
        least, most = _unpack(variable, np.array([room.min - 0.5, room.max + 0.5]))
        outside &= (values >= least) & (values <= most)

    if not (as_stored and dask.is_dask_collection(values)):
        below, above = (np.where(side, values, np.nan) for side in (values < low, values > high))
        inside = np.where(outside, np.nan, values)
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", RuntimeWarning)  # Any of the three may be empty.
            spread, *ends = dask.compute(
                np.nanstd(inside, dtype=float),
                *(end(side) for side in (below, above) for end in (np.nanmin, np.nanmax)),
            )
        # Flags are single values far from the data. A change of units moves all the data outside,
        # and anomalies run smoothly across an edge.
        if np.isnan(spread) and (ends[0] < ends[1] or ends[2] < ends[3]):
            return values
        if not as_stored and np.fmin(low - ends[1], ends[2] - high) < spread / 10:
            warn(
                f"{name!r} runs smoothly past its valid range, {low:g} to {high:g}, as if that "
                "were left over from before some arithmetic, so every value is kept. Delete the "
                "attribute, and mask any bad values with .where()."
            )
            return values
    return np.where(outside, values.dtype.type(np.nan), values)


def _limits(variable: xr.Variable) -> tuple[float, float]:
    """Give the valid range in the units of the decoded values."""
    attrs = variable.attrs
    limits = np.array([-np.inf, np.inf])
    both = np.ravel(attrs.get("valid_range", ()))
    given: Any = both if len(both) == 2 else (attrs.get("valid_min"), attrs.get("valid_max"))
    stated = {i: np.ravel(end) for i, end in enumerate(given)}
    stated = {i: end for i, end in stated.items() if end.dtype.kind in "iuf" and end.size == 1}
    stored = _stored_type(variable)
    packed = True
    for i, end in stated.items():
        # CF states them in packed units, but floats on packed integers are unpacked ones.
        packed &= end.dtype.kind != "f" or stored.kind == "f"
        if end.dtype.kind == "i" and stored.kind == "u" and end.itemsize == stored.itemsize:
            end = end.view(stored)
        limits[i] = end[0]
    if not limits[0] < limits[1]:
        return -np.inf, np.inf
    margin = np.array([-1, 1])
    if stored.kind != "f":
        # Half a count, as unpacking rounds.
        limits += margin * (0.5 if packed else abs(variable.encoding.get("scale_factor", 1)) / 2)
    if packed:
        limits = _unpack(variable, limits)
    low, high = limits + margin * abs(limits) * np.finfo(np.float32).eps
    return low, high


def _stored_type(variable: xr.Variable) -> np.dtype:
    dtype = np.dtype(variable.encoding.get("dtype", float))
    unsigned = str(variable.encoding.get("_Unsigned")).lower() == "true"
    return np.dtype(f"u{dtype.itemsize}") if unsigned else dtype


def _unpack(variable: xr.Variable, counts: np.ndarray) -> np.ndarray:
    encoding = variable.encoding
    return np.sort(counts * encoding.get("scale_factor", 1) + encoding.get("add_offset", 0))

"""The times that GRIB's values stand for, from the coordinates and keys that cfgrib gives.

In GRIB, "time" is when a forecast began, and "valid_time" is when its "step" ends.
"""

import re
from collections.abc import Mapping

import numpy as np
import xarray as xr

_STEP = "time since forecast_reference_time"
_DAY = np.timedelta64(1, "D")
_HOUR = np.timedelta64(1, "h")


def has_step(ds: xr.Dataset) -> bool:
    """Tell whether a dataset has cfgrib's step."""
    return "step" in ds.variables and ds.variables["step"].attrs.get("long_name") == _STEP


def is_one_record(ds: xr.Dataset) -> bool:
    """Tell whether cfgrib's starts by steps are forecasts that do not overlap."""
    valid = ds.variables.get("valid_time")
    if not has_step(ds) or valid is None or valid.dims != ("time", "step"):
        return False
    return len(np.unique(valid)) == valid.size


def find_times(ds: xr.Dataset, dim: str) -> tuple[xr.Variable, np.ndarray | None] | None:
    """Give the stamps and any bounds along `dim`. None unless the times are as cfgrib left them."""
    began = ds.variables.get("time")
    if began is None or began.dtype.kind != "M":
        return None
    attrs = keys_of(ds)
    valid = ds.variables.get("valid_time")
    if valid is None:
        # The other coordinates were dropped, but a monthly mean is still known by its keys.
        started = began.attrs.get("standard_name") == "forecast_reference_time"
        months = _averaged_months(began.to_numpy(), attrs) if began.dims == (dim,) else None
        return stamped(dim, months) if started and months is not None else None
    if began.dims == (dim,) and not valid.ndim:
        valid = valid.set_dims(began.sizes)  # One step was selected.
    if not has_step(ds) or valid.dims != (dim,) or valid.dtype.kind != "M":
        return None
    step = ds.variables["step"]
    leads = valid - began
    if (leads != (step if step.dtype.kind == "m" else (step * 60).astype("m8[m]"))).any():
        return None  # The user has set them.
    bounds = intervals(valid.to_numpy(), leads.to_numpy(), attrs)
    return stamped(dim, valid.to_numpy() if bounds is None else bounds)


def keys_of(ds: xr.Dataset) -> Mapping:
    """Give the attributes of the field that says most about intervals."""
    return max((field.attrs for field in ds.data_vars.values()), key=spans_time, default={})


def spans_time(attrs: Mapping) -> bool:
    """Tell a mean, a sum or an extreme from a value at an instant."""
    instant = attrs.get("GRIB_stepType", "instant") == "instant"
    return not instant or attrs.get("GRIB_dataType") == "fcmean"


def stamped(dim: str, times: np.ndarray) -> tuple[xr.Variable, np.ndarray | None]:
    """Give the stamps and bounds of instants, or of (n, 2) intervals, which go by their starts."""
    bounds = times if times.ndim == 2 else None
    stamps = times if bounds is None else bounds[:, 0]
    return xr.Variable(dim, stamps, {"standard_name": "time"}), bounds


def intervals(
    ends: np.ndarray, leads: np.ndarray, attrs: Mapping, lengths: np.ndarray | None = None
) -> np.ndarray | None:
    """Give the (n, 2) intervals of a record's valid times, or None for instants.

    cfgrib leaves out the `lengths` of the steps. Without them, a step reaches back to the start of
    its forecast, or to the step before if that is later.
    """
    if (months := _averaged_months(ends, attrs)) is not None:
        return months
    if (months := forecast_months(ends, leads, attrs)) is not None:
        return months
    if not spans_time(attrs):
        return None
    if lengths is None:
        apart = np.diff(np.unique(ends)).min(initial=leads.max())
        # The margin is for months, which differ in length.
        lengths = leads if leads.max() < 1.2 * apart else np.minimum(leads, apart)
    return np.column_stack([ends - lengths, ends]).astype(ends.dtype) if lengths.any() else None


def forecast_months(ends: np.ndarray, leads: np.ndarray, attrs: Mapping) -> np.ndarray | None:
    """Give the bounds of a seasonal forecast's monthly means. January's is valid on 1 February."""
    months = ends.astype("M8[M]")
    monthly = attrs.get("GRIB_dataType", "fcmean") == "fcmean"
    if monthly and (months == ends).all() and (leads >= 28 * _DAY).all():
        return np.column_stack([months - 1, months]).astype(ends.dtype)
    return None


def _averaged_months(times: np.ndarray, attrs: Mapping) -> np.ndarray | None:
    """A reanalysis stamps the mean of a month's forecasts or analyses with the first of them."""
    if not re.fullmatch("avg[a-z]{2}", str(attrs.get("GRIB_stepType"))):
        return None
    # ERA5's first forecast of a month begins at 18:00 on the day before.
    shifted = times + 6 * _HOUR
    months = shifted.astype("M8[M]")
    if len(np.unique(months)) < len(months) or (shifted - months >= 2 * _DAY).any():
        return None
    return np.column_stack([months, months + 1]).astype(times.dtype)

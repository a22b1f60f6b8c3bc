"""Date the fields of a GRIB file by the times or intervals that their values belong to."""

from collections.abc import Callable
from pathlib import Path

import numpy as np
import pandas as pd
import xarray as xr

from climate_oilmm.errors import warn


def dated(data: xr.Dataset, path: Path, reopen: Callable[..., xr.Dataset]) -> xr.Dataset:
    """Lay what cfgrib opened along one time. Means, sums and extremes get bounds.

    In GRIB, "time" is when a forecast began, and "valid_time" is when a step ends.
    """
    dims = data.valid_time.dims
    if len(dims) < 2 and not any(map(_spans_time, data.values())):
        return _along_valid_time(data)
    began, start, end = _read_times(path, set(map(str, data))).T
    if len(dims) == 2:
        if len(set(zip(began, end, strict=True))) > len(set(end)):
            return data  # Forecasts that overlap, of which the user must choose a step.
        data = reopen(time_dims=["valid_time"]).rename(valid_time="time")
    else:
        data = _along_valid_time(data)
    if (start == end).all():
        return data

    dim = "valid_time" if "valid_time" in data.coords else "time"
    bounds = np.unique(np.column_stack([start, end]).astype(np.int64), axis=0).astype("M8[s]")
    if not len(bounds) == len(set(start)) == len(set(end)) == data[dim].size:
        warn(
            f"The fields of {path} cover unlike intervals, as running totals do, so each is dated "
            "by the end of its interval. Name one variable, or take differences first."
        )
        return data
    if not data[dim].ndim:
        data = data.drop_vars(["time", "step"]).expand_dims(dim).rename({dim: "time"})
        dim = "time"
    bounds = bounds.astype(data[dim].dtype)
    attrs = {"standard_name": "time", "bounds": f"{dim}_bnds"}
    stamps = xr.Variable(dim, bounds[:, 0], attrs, data[dim].encoding)
    return data.assign_coords({dim: stamps, f"{dim}_bnds": ((dim, "bnds"), bounds)})


def _spans_time(field: xr.DataArray) -> bool:
    attrs = field.attrs
    return attrs.get("GRIB_stepType") != "instant" or attrs.get("GRIB_dataType") == "fcmean"


def _along_valid_time(data: xr.Dataset) -> xr.Dataset:
    if data.valid_time.dims == ("time",):
        return data.assign_coords(time=data.valid_time.variable).drop_vars("valid_time")
    if data.valid_time.dims == ("step",):
        return data.swap_dims(step="valid_time").drop_vars(["time", "step"])
    return data


def _read_times(path: Path, names: set[str]) -> np.ndarray:
    """Give, for each message, when its forecast began and when its interval starts and ends."""
    from cfgrib import FileStream

    times = []
    for _, message in FileStream(str(path)).items():
        if not names.isdisjoint((message["cfVarName"], message["shortName"])):
            began = pd.Timestamp(f"{message['dataDate']:08d}T{message['dataTime']:04d}")
            message["stepUnits"] = "m"
            ends = [
                began + pd.Timedelta(minutes=message[f"{key}Step:int"]) for key in ("start", "end")
            ]
            if month := message.get("verifyingMonth"):
                # ECMWF's monthly means of seasonal forecasts name their month, and no interval.
                first = pd.Timestamp(f"{month}01")
                ends = [first, first + pd.DateOffset(months=1)]
            times.append([began, *ends])
    return np.array(times, dtype="M8[s]")

"""Opening GRIB with cfgrib, as one record along time."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import xarray as xr

from climate_oilmm.errors import InputError, warn
from climate_oilmm.field.cf import axes, grib


def open_grib(
    path: Path, read: Callable[..., xr.Dataset], wanted: Sequence[str], forecasts: bool
) -> xr.Dataset:
    """Open the `wanted` fields, or all. Forecasts keep their starts and leads."""
    from cfgrib import DatasetBuildError, FileStream
    from eccodes import CodesInternalError

    chosen = partial(read, filter_by_keys={"cfVarName": list(wanted)}) if wanted else read
    try:
        data = chosen()
        if wanted and not data.data_vars:
            # Unfiltered, the file can say which names it has.
            return open_grib(path, read, (), forecasts)
        return data if forecasts or "valid_time" not in data.coords else _dated(data, path, chosen)
    except CodesInternalError as error:
        raise InputError(
            f"{path} cannot be read as GRIB ({error}). If it was cut short, fetch it again."
        ) from error
    except DatasetBuildError as error:
        if len(wanted) > 1:
            # Fields that GRIB stamps differently may still stand for the same times.
            fields = [open_grib(path, read, [name], forecasts) for name in wanted]
            with suppress(ValueError):
                return xr.merge(fields, "minimal", "exact", combine_attrs="drop_conflicts")
        names = sorted({message["cfVarName"] for _, message in FileStream(str(path)).items()})
        raise InputError(
            f"{path} holds fields that differ in their times, levels or grids: "
            f"{axes.listing(names)}. Name one, as in --variable {names[0]}, or several that agree, "
            "or split the file with grib_copy."
        ) from error


def _dated(data: xr.Dataset, path: Path, reopen: Callable[..., xr.Dataset]) -> xr.Dataset:
    """Lay what cfgrib opened along one time. Means, sums and extremes get bounds."""
    keys = grib.keys_of(data)
    crossed = data.valid_time.ndim == 2
    if not crossed and not grib.spans_time(keys):
        return _along_valid_time(data)
    began, start, end = _message_times(path, set(map(str, data))).T
    if not crossed:
        data = _along_valid_time(data)
    elif len(set(zip(began, end, strict=True))) > len(set(end)):
        return data  # Forecasts that overlap, of which the user must choose a step.
    else:
        data = reopen(time_dims=["valid_time"]).rename(valid_time="time")

    dim = "valid_time" if "valid_time" in data.coords else "time"
    ends, first = np.unique(end, return_index=True)
    ends = ends.astype(data[dim].dtype)
    bounds = grib.intervals(ends, (end - began)[first], keys, (end - start)[first])
    if bounds is None:
        return data
    alike = len(set(zip(start, end, strict=True))) == len(set(bounds[:, 0])) == data[dim].size
    if not alike:
        warn(
            f"The fields of {path} cover unlike intervals, as running totals do, so each is dated "
            "by the end of its interval. Name one variable, or take differences first."
        )
        return data
    if not data[dim].ndim:
        data = data.drop_vars(["time", "step"]).expand_dims(dim).rename({dim: "time"})
        dim = "time"
    stamps, _ = grib.stamped(dim, bounds)
    stamps.attrs["bounds"] = f"{dim}_bnds"
    stamps.encoding = data[dim].encoding
    return data.assign_coords({dim: stamps, f"{dim}_bnds": ((dim, "bnds"), bounds)})


def _along_valid_time(data: xr.Dataset) -> xr.Dataset:
    if data.valid_time.dims == ("time",):
        return data.assign_coords(time=data.valid_time.variable).drop_vars("valid_time")
    if data.valid_time.dims == ("step",):
        return data.swap_dims(step="valid_time").drop_vars(["time", "step"])
    return data


def _message_times(path: Path, names: set[str]) -> np.ndarray:
    """Give, for each message, when its forecast began and when its step starts and ends."""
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

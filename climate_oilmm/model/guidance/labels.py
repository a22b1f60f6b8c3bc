"""Which coordinates of a dynamical model's forecasts are the start, the lead and the valid time."""

from __future__ import annotations

import re
from dataclasses import dataclass

import xarray as xr

from climate_oilmm.errors import InputError
from climate_oilmm.field.cf import axes

FORECAST_MONTH = "forecast_?month|leadtime_month|fcmonth"
_NAMES = {
    "realization": r"(.*_)?(members?|number|ens(emble)?|reali[sz]ation)(_.*)?|m",
    "forecast_period": rf"leads?(_?time.*)?|step|forecast_?period|l|{FORECAST_MONTH}",
    "forecast_reference_time": r"init(_?time)?|start(_?date)?|sdate|forecast_reference_time|s",
    "indexing_time": r"indexing_?(time|date)",
    "valid_time": r"(valid|verifying)_time",
}


@dataclass(frozen=True)
class Labels:
    """The names of coordinates, or None where there is none.

    One forecast is one entry of all the `dims`. The `members` are the dimensions to average.
    """

    start: str | None
    lead: str | None
    valid: str | None
    dims: tuple[str, ...]
    members: tuple[str, ...]

    @classmethod
    def of(cls, data: xr.DataArray) -> Labels:
        members = [name for name in _named(data, "realization") if name in data.dims]
        leads = _named(data, "forecast_period")
        lead = next(iter([name for name in leads if is_forecast_month(name)] + leads), None)
        # The nominal start of a lagged ensemble goes before its members' own.
        starts = _named(data, "indexing_time") + _named(data, "forecast_reference_time")
        others = [name for name in _names(data) if name not in starts + leads]
        times = axes.time_dims(data.to_dataset(), [dim for dim in data.dims if dim in others])
        times += [name for name in others if axes.is_named(name, "T")]
        valid = next(iter(_named(data, "valid_time") + times), None)
        if valid:
            # Stations may have a start_date of their own, and starts may be mere numbers.
            along = {*data[valid].dims, *members, *leads, *starts}
            starts = [name for name in starts if set(data[name].dims) <= along and name != valid]
            starts = [name for name in starts if _is_dated(data[name], data[valid])]
        start = next(iter(starts), None)
        if not start and lead and data[lead].size > 1:
            if not (is_forecast_month(lead) and valid == "time"):
                raise InputError(
                    f"The guidance has {data[lead].size} leads along {lead!r}, but no starts. If "
                    f"its times are the starts, say so: guidance.rename({valid or 'time'}='init'). "
                    "If not, add them as a coordinate 'init'."
                )
            start, valid = valid, None
        if not start and not valid:
            raise InputError(
                f"The guidance has no times; its dimensions are {axes.listing(data.dims)}. Name "
                "that of its starts 'init', or that of the times that it is for 'valid_time'."
            )
        spanned = {dim for name in (start, valid, *leads) if name for dim in data[name].dims}
        dims = tuple(str(dim) for dim in data.dims if dim in spanned)
        return cls(start, lead, valid, dims, tuple(dim for dim in members if dim not in dims))


def is_forecast_month(name: str | None) -> bool:
    """Whether a lead is ECMWF's, which counts the first whole month as 1."""
    return re.fullmatch(FORECAST_MONTH, name or "", re.IGNORECASE) is not None


def _names(data: xr.DataArray) -> list[str]:
    """The dimensions, and then the other coordinates."""
    return list(map(str, dict.fromkeys([*data.dims, *data.coords])))


def _named(data: xr.DataArray, role: str) -> list[str]:
    return [
        name
        for name in _names(data)
        if re.fullmatch(_NAMES[role], name, re.IGNORECASE)
        or data[name].attrs.get("standard_name") == role
    ]


def _is_dated(start: xr.DataArray, valid: xr.DataArray) -> bool:
    """Whether starts can be compared with the valid times. 19930101 is a date too."""
    if axes.holds_dates(start.variable):
        return True
    if start.dtype.kind not in "iuf" or start.name not in start.coords:
        return False
    return not axes.holds_dates(valid.variable) or bool((start > 1e5).all())

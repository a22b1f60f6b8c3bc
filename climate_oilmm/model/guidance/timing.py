"""Which step of the data each forecast is for, and at what lead."""

import numpy as np
import pandas as pd
import xarray as xr

from climate_oilmm.core.arrays import Array
from climate_oilmm.errors import InputError
from climate_oilmm.field import TimeAxis
from climate_oilmm.field.cf import axes, grib
from climate_oilmm.field.time.axis import AVERAGED, time_of_result
from climate_oilmm.field.time.calendars import DAY, Calendar
from climate_oilmm.field.time.notation import Notation, as_stamps
from climate_oilmm.field.time.steps import MonthStep
from climate_oilmm.model.guidance.labels import Labels, is_forecast_month

ENTRY = "entry"
MONTH = 365.2425 * DAY / 12
_MONTHS = {"month": 1, "season": 3, "year": 12}
_SECONDS = {"second": 1, "minute": 60, "hour": 3600, "day": DAY, "pentad": 5 * DAY, "week": 7 * DAY}


def schedule(entries: xr.Dataset, labels: Labels, attrs: dict, time: TimeAxis) -> pd.DataFrame:
    """The `lead`, `step` and `valid` instant of each of the `entries` that is of use.

    `attrs` are those of the forecasts' values. Several valid instants may make up one step.
    """
    if labels.start is None:
        steps = time.place(*_valid_times(entries, labels, attrs)).steps
        return pd.DataFrame({"lead": np.nan, "step": steps, "valid": steps})
    time = _with_seasons(time)
    time_step = time.time_step
    start = _instants(entries[labels.start].variable, time)
    stated = labels.valid is not None and not is_forecast_month(labels.lead)
    if stated:
        stamps, bounds = _valid_times(entries, labels, attrs)
        edges = _instants(stamps, time, bounds).reshape(len(start), -1)
        valid = edges.mean(axis=1)
        length = float(np.median(np.ptp(edges, axis=1))) or _spacing(start, valid)
        # Leads a month apart are monthly means, which no daily or weekly step is.
        covers = bounds is not None or (length > 27 * DAY and not isinstance(time_step, MonthStep))
        step = (time_step.locate_stamps if bounds is None else time_step.locate)(valid)
    else:
        valid, length = _start_plus_lead(entries, labels, attrs, start, time)
        covers = True
        step = time_step.locate(valid)
    begins, ends = time_step.intervals(step).T
    table = pd.DataFrame({"step": step, "valid": valid, "issue": 0})

    if isinstance(time_step, MonthStep):
        apart = time_step.step * MONTH
        month = _month_from(start, time_step.calendar)
        first = np.ceil((month - time_step.origin) / time_step.step)
        table["issue"] = time_step.first_months(first) - month
        if time_step.span < time_step.step and not time.bounded:
            _refuse_unknown_season(_spacing(start, valid), time)
            first = step - np.maximum(valid - start, 0) // apart
            table["issue"] = 0
            length = np.nan
    else:
        apart = time_step.step
        first = np.ceil((start - time_step.intervals(np.zeros(1))[0, 0]) / apart - 1e-9)
    if time_step.span and length > 1.5 * max(apart, (ends - begins).max()) and covers:
        raise InputError(
            f"Each lead of the guidance covers {length / DAY:.3g} days, but the data are "
            f"{time.frequency}. Average the data to the guidance's steps, with data.resample."
        )
    table["lead"] = step - first
    useful = (table["lead"] >= 0) & (step % 1 == 0)
    if length < 0.9 * min(apart, (ends - begins).min()):
        useful &= (begins <= valid) & (valid < ends)
        covered = table[useful].groupby(["lead", "step", "issue"])["valid"].transform("nunique")
        span = np.minimum(ends - begins, apart)
        useful &= span - length * covered.reindex(table.index) <= np.minimum(span / 4, 7 * DAY)
    _check_schedule(table[useful], labels.start, time)
    return table[useful]


def _valid_times(
    entries: xr.Dataset, labels: Labels, attrs: dict
) -> tuple[xr.Variable, Array | None]:
    """Stamps and any bounds. GRIB stamps a mean by its end, so that January's is 1 February."""
    valid = entries[labels.valid].variable
    names = axes.reference(valid, "bounds"), f"{labels.valid}_bnds", f"{labels.valid}_bounds"
    bounds = next((entries[name].to_numpy() for name in names if name in entries), None)
    stamps = xr.Variable(str(labels.valid), valid.to_numpy(), valid.attrs)
    if bounds is not None or valid.dtype.kind != "M" or not grib.has_step(entries):
        return stamps, bounds
    ends = valid.to_numpy()
    lead = _seconds(entries["step"])
    if labels.start and ((ends - entries[labels.start]) / np.timedelta64(1, "s") != lead).any():
        return stamps, None  # The user has set them.
    if (months := grib.forecast_months(ends, lead.astype("m8[s]"), attrs)) is not None:
        return stamps, months
    if attrs.get("GRIB_stepType", "instant") != "instant":
        return stamps - (lead > 0) * np.timedelta64(1, "s"), None
    return stamps, None


def _start_plus_lead(
    entries: xr.Dataset, labels: Labels, attrs: dict, start: Array, time: TimeAxis
) -> tuple[Array, float]:
    """An instant in what each forecast covers, and the length of that in seconds, or NaN."""
    if labels.lead is None:
        raise InputError(
            f"The guidance is labelled by its starts, {labels.start!r}. Add the times that it is "
            f"for: guidance.assign_coords(valid_time=({labels.start!r}, times))"
        )
    lead = entries[labels.lead]
    calendar = time.notation.calendar
    if calendar is None:
        return start + lead.to_numpy(), np.nan
    unit = _unit(lead) or _implied_unit(lead, time)
    if is_forecast_month(labels.lead):
        lagged = "GRIB_dataType" in attrs or np.ptp(calendar.split(start)[1]) > 3 * DAY
        months = _month_from(start, calendar) if lagged else calendar.month_of(start)
        return calendar.month_start(months + lead.to_numpy() - 1) + MONTH / 2, MONTH
    if unit in _MONTHS:
        months = calendar.month_of(start) + _MONTHS[unit] * np.floor(lead.to_numpy())
        return calendar.month_start(months) + MONTH / 2, _MONTHS[unit] * MONTH
    if unit in _SECONDS:
        valid = start + _seconds(lead.assign_attrs(units=unit))
        length = _spacing(start, valid)
        # 31 days from 1 January may be the end of January's mean, or the start of February's.
        on_edge = calendar.month_of(valid - 3 * DAY) != calendar.month_of(valid + 3 * DAY)
        monthly = isinstance(time.time_step, MonthStep) and not length < 27 * DAY
        if not (monthly and on_edge.all() and (valid > start).all()):
            return valid, length
    name = labels.lead
    raise InputError(
        f"The guidance's leads along {name!r}, such as {lead.to_numpy()[0]}, could count from the "
        "start's own month or step, or from the next. Add the times that they are for, as a "
        "coordinate valid_time, or give them units. If they are months, and the first is that of "
        f"the start: guidance.assign_coords({name}=({name!r}, np.arange(guidance.sizes[{name!r}]) "
        "+ 0.5, {'units': 'months'}))"
    )


def _unit(lead: xr.DataArray) -> str:
    if lead.dtype.kind == "m":
        return "second"
    return str(lead.attrs.get("units", "")).lower().removesuffix("s")


def _implied_unit(lead: xr.DataArray, time: TimeAxis) -> str:
    """Bare leads are plain if they count from 0, or are the middles of months."""
    if lead.dtype.kind not in "iuf":
        return ""
    leads = np.unique(lead)
    if isinstance(time.time_step, MonthStep) and (leads % 1 == 0.5).all():
        return "month"
    counted = np.array_equal(leads, np.arange(len(leads)))
    return {"monthly": "month", "daily": "day"}.get(time.frequency, "") if counted else ""


def _seconds(lead: xr.DataArray) -> Array:
    if lead.dtype.kind == "m":
        return lead.to_numpy() / np.timedelta64(1, "s")
    return lead.to_numpy().astype(float) * _SECONDS[_unit(lead)]


def _instants(stamps: xr.Variable, time: TimeAxis, bounds: Array | None = None) -> Array:
    """Stamps, or else their bounds, in the calendar of the data."""
    values = as_stamps(stamps.to_numpy() if bounds is None else bounds, "guidance")
    notation = Notation.of(values, attrs=stamps.attrs)
    source = notation.calendar
    target = time.notation.calendar
    if target is None and values.dtype.kind in "iufm":
        return time.notation.read(values)
    if source is None or target is None:
        raise InputError(
            f"The guidance has times such as {values.flat[0]}, but the data have times such as "
            f"{time.label(0)}. Give it starts and valid times of the data's kind."
        )
    return target.join(*source.split(notation.read(values)), clip=True)


def _spacing(start: Array, valid: Array) -> float:
    """The usual time from one lead of a start to the next. NaN if each start has one."""
    pairs = pd.DataFrame({"start": start, "valid": valid}).drop_duplicates().sort_values("valid")
    gaps = pairs.groupby("start")["valid"].diff().dropna()
    return float(gaps.median())


def _month_from(start: Array, calendar: Calendar) -> Array:
    """The first month that begins on or after the day of each start."""
    months, seconds = calendar.split(start)
    return months + (seconds >= DAY)


def _with_seasons(time: TimeAxis) -> TimeAxis:
    """A DataArray has no bounds, but its time may say which months it is a mean of."""
    if time.bounded or AVERAGED not in time.attrs:
        return time
    stamps = time.at_steps(np.arange(3)).coordinate()
    return time_of_result(xr.Dataset(coords={time.dim: stamps}), time.dim)


def _refuse_unknown_season(spacing: float, time: TimeAxis) -> None:
    if spacing < 11 * MONTH:
        raise InputError(
            "The data have one value a year and do not say which months it covers, so the leads "
            "of the guidance cannot be matched to it. Give the data time bounds, or say which "
            "months they are, from that of the stamp. For June to August, stamped in June: "
            f"data[{time.dim!r}].attrs['months_averaged'] = '0 to 2'"
        )


def _check_schedule(table: pd.DataFrame, start: str, time: TimeAxis) -> None:
    if table.empty:
        raise InputError(
            f"No forecast in the guidance covers a whole step of the data, such as {time.label(-1)}"
            ", that begins at or after its start. Give earlier starts, or more leads."
        )
    if table["issue"].nunique() > 1:
        raise InputError(
            "The guidance forecasts a season of the data from starts in several months, which "
            "differ in skill. Keep the months in which you will forecast, one for each season, as "
            f"in guidance.sel({start}=guidance[{start!r}].dt.month.isin([5]))"
        )

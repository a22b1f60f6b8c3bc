"""The input checks. Each refuses or warns of one kind of mistake, and says where it is.

check                     applies to
refuse_invalid_values     all data
without_flags             the record to be fitted
warn_of_running_means     the record, once it is fitted
check_other_units         data given to a fitted model
warn_of_other_months      data given to a fitted model
warn_of_new_places        an update
"""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np
import pandas as pd
from scipy.special import ndtr

from climate_oilmm.core.arrays import Array
from climate_oilmm.core.passes import Matrix
from climate_oilmm.core.patterns.columns import MIN_CONSTANT, ColumnStatistics, column_statistics
from climate_oilmm.errors import InputError, warn
from climate_oilmm.field import Field, TimeAxis
from climate_oilmm.field.cf.units import temperature_unit
from climate_oilmm.field.time.axis import MONTHS
from climate_oilmm.field.time.steps import MonthStep
from climate_oilmm.model.quality.baseline import GROSS_ERROR_Z, MIN_PLACES
from climate_oilmm.model.state import State

# One normal score in 4,000 is lower, so a place with none higher was not just in a drought.
DRIEST_SCORE = -3.5
# In millimetres. So much rain can fall anywhere, so 99.9 is never out of range.
POSSIBLE_RAIN = 100.0
# Sea water freezes within 0.3 degrees of these, in Celsius and kelvin.
FREEZING = np.array([-1.8, 271.35])


def check_values(field: Field) -> ColumnStatistics:
    """One pass, for data that need no other check."""
    statistics = column_statistics(Matrix(field.values))
    refuse_invalid_values(field, statistics)
    return statistics


def refuse_invalid_values(field: Field, statistics: ColumnStatistics) -> None:
    for block, (name, at) in zip(field.layout.blocks, _variables(field), strict=True):
        in_mm = str(block.attrs.get("units")).startswith("mm")
        if invalid := statistics.invalid_value(at, POSSIBLE_RAIN if in_mm else -np.inf):
            step, output, value = invalid
            kind = "looks like a missing-value code"
            remedy = f"~np.isclose(data, {value:.7g})"
            if np.isinf(value):
                kind = "is not finite"
                remedy = "np.isfinite(data)"
            raise InputError(
                f"{name!r} is {value:.7g} at {field.time.label(step)}, "
                f"{field.layout.describe(output)}, which {kind}. Mark such values as missing "
                f"first: data.where({remedy})"
            )


def without_flags(field: Field, statistics: ColumnStatistics) -> ColumnStatistics:
    """Places that hold only a flag are left out. A flag among true values is refused."""
    count = statistics.count.copy()
    for block, (name, at) in zip(field.layout.blocks, _variables(field), strict=True):
        flag = _flag(statistics, at)
        if temperature_unit(block.attrs.get("units") or "degC"):
            flag = flag or _zero_flag(statistics, at)
        if flag:
            value, holders = flag
            step = int(np.argmax(Matrix(field.values).columns(holders[:1]) == value))
            message = (
                f"{name!r} is {value:.7g} at {len(holders):,} of the places, as at "
                f"{field.time.label(step)}, {field.layout.describe(holders[0])}. So far from all "
                "other values, that looks like a flag for land, ice or missing data. Mark such "
                f"values as missing first: data.where(~np.isclose(data, {value:.7g}))"
            )
            if not statistics.constant[holders].all():
                raise InputError(message)
            warn(f"{message}. Those places are left out.")
            count[holders] = 0
    return statistics._replace(count=count)


def _zero_flag(statistics: ColumnStatistics, at: slice) -> tuple[float, Array] | None:
    """Zero at all times, where most places stay well above it. Rain and anomalies do not."""
    holders = at.start + np.flatnonzero((statistics.constant & (statistics.low == 0))[at])
    varying = at.start + np.flatnonzero(statistics.active[at])
    low = statistics.low[varying]
    clear = low > (statistics.high[varying] - low) / 4
    return (0.0, holders) if len(holders) and 2 * clear.sum() > len(varying) else None


def _flag(statistics: ColumnStatistics, at: slice) -> tuple[float, Array] | None:
    """A shared value, further from all others than those range over, and the outputs with it."""
    kept = at.start + np.flatnonzero(statistics.kept[at])
    # The highest value is the lowest of the negated data.
    for sign, low, high in (
        (1, statistics.low, statistics.high),
        (-1, -statistics.high, -statistics.low),
    ):
        value = np.fmin.reduce(low[kept], initial=np.inf)
        holders = kept[low[kept] == value]
        others = kept[low[kept] > value]
        if len(others) < 2 or 2 * low[others].min() - high[others].max() <= value:
            continue
        if sign > 0 and np.abs(value - FREEZING).min() < 0.3:
            continue
        # A summit is far from all the others too, but never joins them and is never constant.
        in_a_season = (statistics.seasonal_constant[:, holders] == sign * value).any()
        joining = np.sum(high[holders] >= low[others].min())
        if statistics.constant[holders].any() or in_a_season or joining >= MIN_PLACES:
            return sign * float(value), holders
    return None


def check_other_units(
    field: Field, statistics: ColumnStatistics, state: State, mean: Array, spread: Array
) -> Array:
    """From each output's `mean` value and usual `spread`. Marks the variables warned of."""
    level = state.climatology.coefficients[0]
    cycle = np.abs(state.climatology.coefficients[1:]).sum(axis=0)
    reach = cycle + GROSS_ERROR_Z * spread
    far = (statistics.low > level + reach) | (statistics.high < level - reach)
    scored = np.zeros(len(far), bool)
    for name in state.amounts:
        scored[state.layout.columns(name)] = True
    # Normal scores stop where the dry ones begin, however small the amounts. But no drought or
    # flood keeps their mean three standard errors beyond 1.5.
    lasting = np.abs(mean) > 1.5 + 3 / np.sqrt(statistics.count.clip(1))
    far |= scored & ((statistics.high < DRIEST_SCORE) | lasting)
    seen = state.outputs.active & (statistics.count > 0)
    far = (far | _only_traces(field, state, scored)) & seen
    warned = np.zeros(len(far), bool)
    for name, at in _variables(field):
        if 2 * far[at].sum() > seen[at].sum():
            warned[at] = True
            first = at.start + int(far[at].argmax())
            where = field.layout.describe(first)
            cause = f"{name!r} is far from the model's climatology at most places"
            remedy = "Check its units attribute, and that values and anomalies are not mixed."
            if not scored[first]:
                example = (
                    f"{statistics.low[first]:.4g} at {where}, whose mean is {level[first]:.4g}"
                )
                raise InputError(f"{cause}: {example}. {remedy}")
            # A drought or a flood can look the same.
            warn(f"{cause}, such as {where}. {remedy}")
    return warned


def _only_traces(field: Field, state: State, amounts: Array) -> Array:
    """By output: whether it was wet more than once, but only ever by next to nothing.

    Where dry steps are common these have ordinary scores, so they are ranked among the wet ones.
    """
    if not amounts.any():
        return amounts

    def traces(y: Array, at: slice) -> Array:
        found = np.zeros(y.shape[1], bool)
        for own, transform in state.marginals.among(field.time, np.arange(at.start, at.stop)):
            dry = ndtr(transform.floor_score)
            rank = (ndtr(y[:, own]) - dry) / (1 - dry).clip(1e-9)
            wet = (rank > 0).sum(axis=0)
            found[own] = (wet > 1) & (np.fmax.reduce(rank) ** 2 < ndtr(DRIEST_SCORE))
        return found

    return amounts & Matrix(field.values).map(traces)


def warn_of_new_places(before: State, after: State) -> None:
    """A place that the fit left out has no climatology, and an update cannot give it one."""
    left_out = np.flatnonzero(~after.outputs.kept)
    recent = after.recent[:, left_out]
    later = after.time.steps[-len(recent) :] > before.time.steps[-1]
    # Flags for land, and stuck gauges, go on as they were.
    stuck = np.fmin.reduce(recent) == np.fmax.reduce(recent)
    stuck &= np.isfinite(recent).sum(axis=0) >= MIN_CONSTANT
    new = left_out[np.isfinite(recent[later]).any(axis=0) & ~stuck]
    if len(new):
        warn(
            f"{len(new):,} of the places, such as {after.layout.describe(new[0])}, had too few "
            "values when the model was fitted, and now report. They stay NaN. Fit again."
        )


def warn_of_other_months(time: TimeAxis) -> None:
    """With one value a year, the stamps do not tell a record of Julys from one of annual means."""
    time_step = time.time_step
    if isinstance(time_step, MonthStep) and time_step.span < time_step.step and not time.bounded:
        instants = time.notation.read(time.stamps), time_step.stamps(time.steps)
        given, usual = map(time_step.calendar.month_of, instants)
        if (other := given != usual).any():
            at = int(other.argmax())
            warn(
                f"The model's times are stamped in {MONTHS[usual[at] % 12]}, but the data have "
                f"{MONTHS[given[at] % 12]}, which counts as {time.label(at)}. Check that they "
                "cover the same part of the year."
            )


def warn_of_running_means(state: State) -> None:
    """Second differences of a mean of w steps have a correlation near -0.5 at lag w alone.

    Weather has none beyond lag 2, and an oscillation has one at other lags too.
    """
    time = state.time[state.seen]
    factors = state.factors
    if not time.regular or len(time) < 60 or np.ptp(time.steps) > 2 * len(time):
        return
    modes = pd.DataFrame(factors.record.factors[state.seen, : factors.n_modes], time.steps)
    differences = modes.reindex(np.arange(time.steps[0], time.steps[-1] + 1)).diff().diff()
    if time.steps_per_year == 12:
        differences -= differences.groupby(differences.index % 12).transform("mean")
    values = np.nan_to_num((differences / differences.std()).to_numpy())

    def correlation(lag: int) -> float:
        found = np.vdot(values[lag:], values[:-lag]) / (np.vdot(values, values) or 1)
        # Taking off each month's mean over k years leaves a correlation of -1 / k a year apart.
        return float(found + lag / len(values) if lag == time.steps_per_year else found)

    width = min(range(3, 13), key=correlation)
    chance = 4.5 / np.sqrt(values.size)
    periodic = max(correlation(1), correlation(2 * width))
    later = max(abs(correlation(lag)) for lag in range(width + 3, width + 7))
    if correlation(width) < -max(0.3, chance, 2 * later) and periodic < 0.2:
        warn(
            f"The data look like running means of {width} steps. Those overlap, so forecasts of "
            "them seem far more skilful than they are. Fit the single steps, and take "
            f"rolling_mean({width}) of the forecast or the hindcast."
        )


def _variables(field: Field) -> Iterator[tuple[str, slice]]:
    return zip(field.layout.names, field.layout.slices, strict=True)

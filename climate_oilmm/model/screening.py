"""Look over a field before it is used: refuse what is wrong, and say where it is."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from climate_oilmm.core.arrays import Array
from climate_oilmm.core.passes import Arrays, Matrix, TileFunction
from climate_oilmm.core.patterns.survey import Survey, survey
from climate_oilmm.errors import InputError, warn
from climate_oilmm.field import Field, TimeAxis
from climate_oilmm.field.time.names import MONTHS
from climate_oilmm.field.time.rulers import MonthRuler
from climate_oilmm.model.outliers import gross_errors
from climate_oilmm.model.state import State
from climate_oilmm.model.suspects import GROSS, IMPOSSIBLE, Suspects, Usual, anomaly_spread

# Standard deviations beyond the climatology's range, past which values are hardly weather.
FAR = 10
DRIEST = -3.5
# No drought or flood keeps the mean of n scores past the first plus the second over the root of n.
LASTING = 1.5
BRIEF = 3.0
FEWEST_PLACES = 3
JUDGED_PLACES = 300
# Skewed amounts reach this many times further above their mean than below it.
LOPSIDED = 1.5


def screen(
    field: Field, seasons: Array, also: TileFunction | None = None,
    beside: TileFunction | None = None, **per_output: Array,
) -> tuple[Survey, Arrays]:  # fmt: skip
    layout = field.layout
    found, sums = survey(Matrix(field.values), seasons, also, beside, **per_output)
    for name, outputs in zip(layout.names, layout.slices, strict=True):
        if suspect := found.suspect(outputs):
            step, output, value = suspect
            kind = (
                "which is not finite"
                if np.isinf(value)
                else "which looks like a missing-value code"
            )
            remedy = "np.isfinite(data)" if np.isinf(value) else f"~np.isclose(data, {value:.7g})"
            raise InputError(
                f"{name!r} is {value:.7g} at {field.time.label(step)}, {layout.describe(output)}, "
                f"{kind}. Mark such values as missing first: data.where({remedy})"
            )
    return found, sums


def refuse_flags(field: Field, found: Survey) -> None:
    """A flag at places that never vary does the fit no harm, so it is only warned of."""
    for name, outputs in zip(field.layout.names, field.layout.slices, strict=True):
        if flag := found.flag(outputs):
            value, holders = flag
            step = int(np.argmax(Matrix(field.values).columns(holders[:1]) == value))
            message = (
                f"{name!r} is {value:.7g} at {len(holders):,} of the places, as at "
                f"{field.time.label(step)}, {field.layout.describe(holders[0])}. So far from all "
                "other values, that looks like a flag for land, ice or missing data. Mark such "
                f"values as missing first: data.where(~np.isclose(data, {value:.7g}))"
            )
            if not found.constant[holders].all():
                raise InputError(message)
            warn(message)


def warn_of_skew(usual: Usual, found: Survey) -> None:
    layout = usual.field.layout
    lopsided = found.high - usual.level > LOPSIDED * usual.level
    for name, at in zip(layout.names, layout.slices, strict=True):
        if 4 * np.sum((usual.amounts & usual.active & lopsided)[at]) > usual.active[at].sum():
            warn(
                f"{name!r} is never negative and is strongly skewed, as rain is, but the model is "
                "Gaussian: its low quantiles will be negative, and its terciles biased. Fit it "
                "with distribution='gamma', or --distribution gamma in the command."
            )


def warn_of_other_months(time: TimeAxis) -> None:
    """With one value a year, the stamps do not tell a record of Julys from one of annual means."""
    ruler = time.ruler
    if isinstance(ruler, MonthRuler) and ruler.span < ruler.step and not time.bounded:
        instants = time.notation.read(time.stamps), ruler.stamps(time.steps)
        given, usual = map(ruler.calendar.month_of, instants)
        if (other := given != usual).any():
            at = int(other.argmax())
            warn(
                f"The model's times are stamped in {MONTHS[usual[at] % 12]}, but the data have "
                f"{MONTHS[given[at] % 12]}, which counts as {time.label(at)}. Check that they "
                "cover the same part of the year."
            )


def warn_of_far_steps(usual: Usual) -> None:
    """Neighbours bear each other out, so a step that is wrong everywhere passes for weather."""
    field = usual.field
    far = usual.extreme > GROSS * usual.scale.min(axis=0)
    for name, at in zip(field.layout.names, field.layout.slices, strict=True):
        seen = at.start + np.flatnonzero(usual.active[at] & ~np.isnan(usual.extreme[at]))
        if far[seen].sum() < max(len(seen) / 10, FEWEST_PLACES):
            continue
        z = usual.standardised(seen[:: 1 + len(seen) // JUDGED_PLACES])
        # Values past any weather are set aside, with a warning of their own.
        count = np.sum((np.abs(z) > GROSS) & (np.abs(z) <= IMPOSSIBLE), axis=1)
        if (odd := (2 * count > np.isfinite(z).sum(axis=1)) & (count >= FEWEST_PLACES)).any():
            warn(
                f"{name!r} is over {GROSS} standard deviations from its climatology at most places "
                f"in {odd.sum()} of the steps, from {field.time.label(int(odd.argmax()))}. Check "
                "those for zeros, other units, anomalies or another variable."
            )


def screen_for(state: State, field: Field) -> Survey:
    """Screen other data for a fitted model, and warn where they seem to be in other units."""
    found, _ = screen(field, np.zeros(len(field.time), int))
    _in_other_units(state, field, found)
    return found


def without_gross_errors(state: State, field: Field) -> tuple[Field, Survey, Suspects]:
    """The same, and give the field and its survey with any gross errors left out, and those."""
    found, _ = screen(field, np.zeros(len(field.time), int))
    usual = Usual.under(state, field)
    active = usual.active & ~_in_other_units(state, field, found)
    usual = replace(usual, active=active)
    warn_of_far_steps(usual)
    errors = gross_errors(state, usual)
    count = found.count - np.bincount(errors.outputs, minlength=len(found.count))
    by_step = found.by_step - np.bincount(errors.steps, minlength=len(found.by_step))
    return errors.removed_from(field), replace(found, count=count, by_step=by_step), errors


def _sum_tile(y: Array, _: Arrays) -> tuple[Arrays, Arrays]:
    return {}, {"sum": np.nansum(y, axis=0)}


def _in_other_units(state: State, field: Field, found: Survey) -> Array:
    """The outputs of the variables that are warned of."""
    level = state.climatology.coefficients[0]
    reach = np.abs(state.climatology.coefficients[1:]).sum(axis=0) + FAR * anomaly_spread(state)
    seen = state.outputs.active & (found.count > 0)
    far = seen & ((found.low > level + reach) | (found.high < level - reach))
    if state.margins is not None:
        # Scores stop where the dry ones begin, however small the amounts.
        lasting = np.abs(Matrix(field.values).sweep(_sum_tile)["sum"]) / found.count.clip(1)
        lasting = lasting > LASTING + BRIEF / np.sqrt(found.count.clip(1))
        far |= seen & state.margins.gamma & ((found.high < DRIEST) | lasting)
    warned = np.zeros(len(far), bool)
    for name, outputs in zip(field.layout.names, field.layout.slices, strict=True):
        if 2 * far[outputs].sum() > seen[outputs].sum():
            at = outputs.start + int(far[outputs].argmax())
            warned[outputs] = True
            where = field.layout.describe(at)
            example = f": {found.low[at]:.4g} at {where}, whose mean is {level[at]:.4g}"
            if state.margins is not None and state.margins.gamma[at]:
                example = f", such as {where}"
            warn(
                f"{name!r} is far from the model's climatology at most places{example}. Check its "
                "units attribute, and that values and anomalies are not mixed."
            )
    return warned

"""Let the trend follow the curve of its region's record, as the warming of a century does."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from climate_oilmm.core.smooth_trend import nonlinear_part
from climate_oilmm.model.state import State

# A shorter record cannot tell a nonlinear trend from slow weather.
LEAST_YEARS = 32
# A longer one is averaged over several years at a time, to this many values.
MOST_MEANS = 200
# The curve's line is taken as at least so many standard errors steep. Without a regional trend the
# curve then stays nearly straight, and places can still have trends of their own.
LEAST_SLOPE_ERRORS = 2


def with_nonlinear_trend(state: State) -> State:
    """The curve is learned afresh. What the factors held of it moves to the climatology.

    The result is yet to be `rebalanced`.
    """
    climatology = state.climatology
    terms = climatology.terms
    seen = climatology.seen
    year = seen.steps_per_year or 1
    regional = state.regional_trend
    if np.ptp(seen.elapsed) < LEAST_YEARS * year or not regional.any():
        return state
    # The field's projection on the regional trend, in which the present curve has a size of one.
    weights = state.outputs.weights * regional
    weights /= weights @ regional
    series = state.anomalies @ (state.factors.patterns @ weights)
    series += terms.design(seen)[:, -1] * (climatology.coefficients[-1] @ weights)

    width = year * np.ceil(np.ptp(seen.elapsed) / year / MOST_MEANS)
    last = seen.elapsed.max()
    years, which, counts = np.unique(
        -((last - seen.elapsed) // width), return_inverse=True, return_counts=True
    )
    # Times are counted once, as the years of an update have fewer members than an ensemble's own.
    distinct = np.bincount(which[np.unique(seen.elapsed, return_index=True)[1]])
    whole = 2 * distinct > np.median(distinct)
    if whole.sum() < LEAST_YEARS / 2:
        return state
    part = nonlinear_part(years[whole], (np.bincount(which, series) / counts)[whole])
    steepness = max(abs(part.slope), LEAST_SLOPE_ERRORS * part.slope_std)
    scale = 2 * width / terms.span / np.copysign(steepness + 1e-300, part.slope)
    knots = last + part.years * width - np.mean((last - seen.elapsed) % width)
    rows = np.column_stack([knots, part.mean * scale, part.std * abs(scale)])
    curved = replace(terms, nonlinear=tuple(map(tuple, rows.tolist())))

    change = terms.design(state.time)[:, -1] - curved.design(state.time)[:, -1]
    shift = np.outer(change, state.geometry[1][-1] + state.regional_trend_factors)
    state = state.with_factors(record=state.factors.record.shifted(shift, state.factors.prior))
    return replace(state, climatology=replace(climatology, terms=curved))

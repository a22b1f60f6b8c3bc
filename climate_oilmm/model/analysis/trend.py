"""The least-squares trend at each place, and its standard error."""

from __future__ import annotations

from typing import Any

import numpy as np

from climate_oilmm.core.arrays import Array
from climate_oilmm.core.residual.persistence import Persistence
from climate_oilmm.errors import InputError
from climate_oilmm.model.analysis.rotation import principal_axes
from climate_oilmm.model.state import State


def trend_of(state: State) -> Any:
    """With what the shrinkage left to the factors put back, so that it has no bias."""
    drift, _ = _drift(state)
    slope = state.climatology.coefficients[-1] + drift[-1] @ state.factors.patterns
    return _labelled(state, slope * state.outputs.active, "trend")


def trend_error(state: State) -> Any:
    """From the slow swings of the factors, and from those of each place's remainder."""
    climatology = state.climatology
    remainder = state.remainder
    _, anomalies = _drift(state)
    regression = climatology.regression
    second = anomalies.T @ anomalies / (len(anomalies) - len(climatology.coefficients))
    second += np.diag(state.factors.record.variance[state.seen].mean(axis=0))
    to_axes, _ = principal_axes(second, state.geometry[0])
    slow = regression.variance(Persistence.of(anomalies @ to_axes, regression.t, pooled_pairs=0))
    shared = slow[-1] @ np.linalg.solve(to_axes, state.factors.patterns) ** 2
    own = remainder.variance / regression.root[-1, -1] ** 2
    if climatology.covariance is not None:
        own = np.maximum(own, climatology.covariance[-1])
    own = own * remainder.persistence.spectrum(regression.frequencies[-1])
    variance = (shared / regression.root[-1, -1] ** 2 + own) * state.outputs.active
    return _labelled(state, np.sqrt(variance), "trend_std")


def _drift(state: State) -> tuple[Array, Array]:
    """The factors' own coefficients on the climatology's terms, and what those leave."""
    if not state.climatology.terms.trend:
        raise InputError("This model has no trend. Fit it with trend=True.")
    regression = state.climatology.regression
    factors = state.factors.record.factors[state.seen]
    drift = regression.solve(regression.design.T @ factors)
    return drift, factors - regression.design @ drift


def _labelled(state: State, coefficients: Array, quantity: str) -> Any:
    # Times that are plain numbers are mostly years.
    decade = 10 * (state.time.steps_per_year or 1)
    values = coefficients * 2 / state.climatology.terms.span * decade * state.slopes
    return state.layout.wrap(np.where(state.outputs.kept, values, np.nan), quantity=quantity)

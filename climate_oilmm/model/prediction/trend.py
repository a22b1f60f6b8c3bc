"""The least-squares slope of any view, with its error from gaps and from weather."""

from __future__ import annotations

from typing import Any

import numpy as np

from climate_oilmm.core.arrays import Array
from climate_oilmm.errors import InputError
from climate_oilmm.field import TimeAxis
from climate_oilmm.field.time.terms import Terms, spans_two_years
from climate_oilmm.model.prediction.predictive import Predictive

# More waves would steady the error, but reach frequencies at which persistent weather is weaker.
MOST_WAVES = 8
# With fewer, Student's t has no variance.
FEWEST_WAVES = 3
# With the constant, these give every month a level of its own.
HARMONICS = 6


def slope_and_error(predictive: Predictive) -> tuple[Any, Any]:
    """By output, per decade.

    A slope is the slowest wave that a series holds, so the next few show how large weather makes
    it (Lazarus et al., 2018). The mean shows the weather that is known, and the spread the rest.
    """
    if not (predictive.maps.reduction or predictive.maps.as_anomaly):
        predictive = predictive.anomaly()
    slope, waves = _weights(predictive.time)
    series = predictive.mean()
    # Less two, for the variance of Student's t.
    weather = np.sum((waves @ series) ** 2, axis=0) / (len(waves) - 2)
    gaps = predictive.std_of_sum(slope) ** 2
    return slope @ series, np.sqrt(weather + gaps + _from_breaks(predictive, slope))


def _from_breaks(predictive: Predictive, slope: Array) -> Array | float:
    """The variance that the sizes of breaks give it, since they move observed values too."""
    source = predictive.source
    state = source.state
    maps = predictive.maps
    if maps.reduction or maps.percent or not len(state.breaks):
        return 0.0
    variance = state.breaks.variance_of_sum(source.time.steps, slope @ maps.time, len(state.slopes))
    variance *= np.nan_to_num(state.slopes) ** 2
    return variance if maps.anomaly is None else maps.anomaly.power(2) @ variance


def _weights(time: TimeAxis) -> tuple[Array, Array]:
    """The slope's, and (wave, time) ones of the same size that see neither cycles nor a line."""
    per_year = time.steps_per_year or 1
    terms = Terms.choose(time, HARMONICS, trend=False)
    design = np.column_stack([terms.design(time), (time.elapsed - terms.centre) / (10 * per_year)])
    n, q = design.shape
    if n - q < FEWEST_WAVES or not spans_two_years(time):
        raise InputError(
            f"A trend needs at least two years and {q + FEWEST_WAVES} times, and the prediction "
            f"has {n}, from {time.extent}. Fill or predict a longer period."
        )
    phase = (np.argsort(np.argsort(time.steps)) + 0.5) / n
    cosines = np.cos(np.pi * np.outer(phase, 2 + np.arange(min(MOST_WAVES, n - q))))
    basis, root = np.linalg.qr(np.hstack([design, cosines]))
    weights = basis.T[q - 1 :] / root[q - 1, q - 1]
    return weights[0], weights[1:]

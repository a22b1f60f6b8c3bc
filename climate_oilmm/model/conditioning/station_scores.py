"""Stations as normal scores of their cells. A value at the floor only sets a limit to its score."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from scipy.special import log_ndtr

from climate_oilmm.core.arrays import LOG_2PI, Array
from climate_oilmm.field import Field
from climate_oilmm.model.marginals.scores import refuse_negative
from climate_oilmm.model.state import State

# An amount of so many times its station's usual one may be a gross error, and sets no ratio.
LARGEST_RATIO = 50
# Further from its limit, in standard deviations, a censored value's curvature would underflow.
FARTHEST_LIMIT = 30.0
# A limit this many standard deviations above the mean says next to nothing.
EMPTY_LIMIT_Z = 5.0


@dataclass(frozen=True)
class StationScores:
    """(step, station). A station is its `scale` times a value that suits the cell, plus `level`.

    A Gaussian variable's scores are its values.
    """

    state: State
    field: Field
    values: Array
    cells: Array
    scale: Array
    level: Array

    @classmethod
    def of(
        cls, state: State, field: Field, values: Array, cells: Array, grid: Array
    ) -> StationScores:
        """`grid` has the cells' scores by the patterns alone, where a station's level is learned.

        That comes first, since a transform is right only in the range of its cell's own values.
        """
        scale = np.ones(len(cells))
        level = np.zeros(len(cells))
        seasons = state.climatology.terms.seasons(field.time)
        for own, transform in state.marginals.among(field.time, cells):
            spread = np.nan_to_num(state.noise_spread(seasons, cells[own]))
            unknown = np.isnan(grid[:, own] + values[:, own])
            expected = transform.moments(np.nan_to_num(grid[:, own]), spread)[0]
            given = np.ma.array(values[:, own], mask=unknown)
            if not transform.is_amount:
                level[own] = np.ma.median(given - expected, axis=0).filled(0)
                continue
            trace = np.where(own, state.marginals.trace[cells], np.nan)
            refuse_negative(field, np.fmin.reduce(values), trace)
            usual = np.ma.median(np.ma.masked_less_equal(given, trace[own]), axis=0)
            given = np.ma.masked_greater(given, LARGEST_RATIO * usual.filled(0))
            ratio = given.sum(axis=0) / np.ma.array(expected, mask=given.mask).sum(axis=0)
            scale[own] = np.ma.masked_less_equal(ratio, 0).filled(1)
        return cls(state, field, values, cells, scale, level)

    def scores(self, shift: Array | float = 0.0) -> Array:
        """Those of the values, or of values so much higher."""
        scores = (self.values + shift - self.level) / self.scale
        for own, transform in self.state.marginals.among(self.field.time, self.cells):
            above = np.maximum(scores[:, own], transform.floor)
            # What lies far below a floor must still look like a gross error.
            below = 0.0 if transform.is_amount else scores[:, own] - above
            scores[:, own] = transform.to_scores(above) + below
        return scores

    def censored(self) -> Array:
        marginals = self.state.marginals
        trace = marginals.trace[self.cells] if marginals else np.nan
        return (self.values - self.level) / self.scale <= trace

    def errors(self, sizes: Array) -> Array:
        """Standard deviations in the data's units, as those of the scores."""
        return (self.scores(sizes) - self.scores(-sizes)) / 2

    def in_units(self, scores: Array) -> Array:
        values = np.array(scores)
        for own, transform in self.state.marginals.among(self.field.time, self.cells):
            values[:, own] = transform.to_values(np.nan_to_num(scores[:, own]))
        return self.scale * values + self.level


def inverse_mills_ratio(limits: Array) -> Array:
    """Minus the mean of a standard normal that lies below each limit."""
    limits = limits.clip(-FARTHEST_LIMIT, FARTHEST_LIMIT)
    return np.exp(-(limits**2 + LOG_2PI) / 2 - log_ndtr(limits))


def truncated(limit: Array, std: Array) -> tuple[Array, Array]:
    """The mean and the variance of a centred Gaussian that is below a limit."""
    z = (limit / std).clip(-FARTHEST_LIMIT, EMPTY_LIMIT_Z)
    mills = inverse_mills_ratio(z)
    return np.minimum(-std * mills, limit), std**2 * (1 - mills * (mills + z))


def below_limit(limit: Array, std: Array) -> tuple[Array, Array]:
    """The value and the noise that tell as much of a centred Gaussian as that it is below a limit.

    They leave it the mean and the variance of its truncation, as in expectation propagation.
    """
    mean, variance = truncated(limit, std)
    learned = 1 - variance / std**2
    return mean / learned, variance / learned

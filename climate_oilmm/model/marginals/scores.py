"""Data as normal scores. A value at the floor is censored: its score is drawn below a limit.

Gibbs sampling alternates between the factors and the censored scores, so a dry place amid a
drought lies far below its limit, and one amid rain just below it.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
from scipy.special import log_ndtr, ndtri_exp

from climate_oilmm.core.arrays import Array, times_vector
from climate_oilmm.core.likelihood.information import InformationSums
from climate_oilmm.core.passes import Matrix, map_columns
from climate_oilmm.errors import InputError
from climate_oilmm.field import Field, TimeAxis
from climate_oilmm.model.marginals.transforms import Marginals, Scored
from climate_oilmm.model.quality.checks import check_values
from climate_oilmm.model.state import State

# Each is a pass over the data. The factors rest on many places, so the chain settles in a few.
GIBBS_SWEEPS = 6
# Gross errors are found later, from the scores. Until then they must not move the factors far.
MAX_SCORE = 6.0


@dataclass(frozen=True, eq=False)
class NormalScores:
    """Gives the scores of any columns. The censored ones are drawn given any `factors`.

    Their random numbers belong to the `sweep`, step and output, so every band sees the same.
    """

    marginals: Marginals
    time: TimeAxis
    sweep: int = 0
    state: State | None = None
    factors: Array | None = None

    def __call__(self, values: Array, columns: Array) -> Array:
        scores = np.array(values, float)
        for own, transform in self.marginals.among(self.time, columns):
            trace = self.marginals.trace[columns[own]]
            given = scores[:, own]
            censored = given <= trace
            found = transform.to_scores(np.where(censored, transform.floor, given))
            found[censored] = self._drawn_below(found[censored], censored, columns[own])
            scores[:, own] = np.where(censored & np.isinf(trace), 0.0, found)
        return scores

    def given(self, state: State, values: Any) -> NormalScores:
        """After some Gibbs sweeps under this model."""
        scoring = self
        for sweep in range(self.sweep + 1, self.sweep + 1 + GIBBS_SWEEPS):
            sums = Matrix(values).map(partial(scoring._information, state))
            mean, covariance = sums.information().posterior(state.factors.prior)
            normals = np.random.default_rng(sweep).standard_normal(mean.shape)
            factors = mean + times_vector(np.linalg.cholesky(covariance), normals)
            scoring = replace(self, sweep=sweep, state=state, factors=factors)
        return scoring

    def applied(self, field: Field) -> Scored:
        if field.lazy:
            values = map_columns(self, field.values, float)
        else:
            values = Matrix(field.values).map(self._of_tile)
        parts = []
        for part in field.parts:
            name = part.layout.variables[0]
            rows = np.searchsorted(self.time.steps, part.time.steps)
            own = vars(part) | {"values": values[:, field.layout.columns(name)][rows]}
            parts.append(Scored(**own, original=part.values, marginals=self.marginals.only(name)))
        whole: dict[str, Any] = vars(field) | {"values": values, "parts": tuple(parts)}
        return Scored(**whole, original=field.values, marginals=self.marginals, scoring=self)

    def _drawn_below(self, limits: Array, censored: Array, columns: Array) -> Array:
        mean = np.zeros(1)
        std = np.ones(1)
        if (state := self.state) is not None:
            normal, noise, scale = self._standardised(state, columns)
            expected = normal + self.factors @ state.factors.patterns[:, columns]
            mean = np.nan_to_num((expected / scale)[censored])
            std = np.nan_to_num((noise / scale)[censored], nan=1.0)
        step, output = np.nonzero(censored)
        # A place's parameters identify it, wherever it stands among the others.
        parameters = np.nan_to_num(self.marginals.table[..., columns]).astype(np.float32)
        places = parameters.view(np.uint32).sum(axis=(0, 1))
        uniform = _uniform(self.sweep, np.rint(self.time.steps[step]), places[output])
        return truncated_normal(limits, mean, std, uniform)

    def _standardised(self, state: State, columns: Array) -> tuple[Array, Array, Array]:
        """The model's normal and noise, by (step, column), and what scores are multiplied by.

        The scores of amounts have a mean of zero and a variance of one by construction. Censored
        values hardly hold a model to that, so its errors would grow from round to round.
        """
        climatology = state.climatology
        noise = state.noise_spread(climatology.terms.seasons(self.time), columns)
        normal = climatology.at(climatology.design(self.time), columns)
        design = climatology.regression.design
        coefficients = climatology.coefficients[:, columns]
        patterns = state.factors.patterns[:, columns]
        cycles = np.atleast_2d(np.cov(design.T))
        variance = noise**2 + np.sum(patterns * (state.factors.prior @ patterns), axis=0)
        variance += np.sum(coefficients * (cycles @ coefficients), axis=0)
        amount = np.isfinite(self.marginals.trace[columns]) & (variance > 0)
        normal = normal - amount * (design.mean(axis=0) @ coefficients)
        return normal, noise, np.where(amount, np.sqrt(variance), 1.0)

    def _of_tile(self, tile: Array, at: slice) -> Array:
        return self(tile, np.arange(at.start, at.stop))

    def _information(self, state: State, tile: Array, at: slice) -> InformationSums:
        columns = np.arange(at.start, at.stop)
        largest = np.where(np.isnan(self.marginals.trace[at]), np.inf, MAX_SCORE)
        normal, noise, scale = self._standardised(state, columns)
        anomalies = scale * self(tile, columns).clip(-largest, largest) - normal
        weights = np.nan_to_num(state.outputs.duplicate_weights[at] / noise**2)
        n_outputs = state.layout.n_outputs
        return InformationSums.of(anomalies, state.factors.patterns[:, at], weights, n_outputs)


def scored(state: State, field: Field) -> Field:
    """Other data for a fitted model, as its normal scores."""
    marginals = state.marginals
    if marginals.keep_values:
        return field
    low = check_values(field).low
    refuse_negative(field, low, marginals.trace)
    scoring = NormalScores(marginals, field.time)
    if np.any(low <= marginals.trace):
        scoring = scoring.given(state, field.values)
    return scoring.applied(field)


def refuse_negative(field: Field, low: Array, trace: Array) -> None:
    if (negative := low < -trace).any():
        output = int(negative.argmax())
        step = int(np.nanargmin(Matrix(field.values).columns(np.array([output]))))
        name = field.layout.names[sum(at.stop <= output for at in field.layout.slices)]
        raise InputError(
            f"{name!r} is {low[output]:.4g} at {field.time.label(step)}, "
            f"{field.layout.describe(output)}, but distribution='gamma' is for amounts, which are "
            "never negative. Give the values and not their anomalies, and mark errors as missing: "
            "data.where(data >= 0)"
        )


def truncated_normal(limit: Array, mean: Array, std: Array, uniform: Array) -> Array:
    """Draws from a Gaussian that is cut off above `limit`."""
    return mean + std * ndtri_exp(np.log(uniform) + log_ndtr((limit - mean) / std))


def _uniform(*keys: Any) -> Array:
    """A number in (0, 1) for each combination of whole numbers, by the SplitMix64 hash."""
    bits = np.zeros(1, np.uint64)
    for key in keys:
        bits = bits + np.asarray(key).astype(np.int64).astype(np.uint64) + 0x9E3779B97F4A7C15
        for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB), (31, 1)):
            bits = (bits ^ (bits >> shift)) * factor
    return ((bits >> 12) + 0.5) / 2.0**52

"""The noise model: what the factors leave of each output, as every path sees it.

    remainder(t, j) = sqrt(level(t) * noise(j)) * season(t, j) * (red(t, j) + white(t, j)) + errors

The red part persists, and the white part is correlated over short distances. The errors are those
of the output's own coefficients, in the climatology and in the patterns. The projection weighs
values by this variance, and predictions add it to the factors' spread.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import NamedTuple

import numpy as np
from scipy import sparse

from climate_oilmm.core.arrays import Array, diagonals, pack, packed_quadratic
from climate_oilmm.core.likelihood.information import Solved
from climate_oilmm.core.passes import Matrix, Summed
from climate_oilmm.core.regression import masked_grams
from climate_oilmm.core.residual.neighbours import Neighbourhood
from climate_oilmm.core.significance import steps_per_sample
from climate_oilmm.field import TimeAxis
from climate_oilmm.model.conditioning.observations import Observations
from climate_oilmm.model.conditioning.series import CoefficientErrors
from climate_oilmm.model.state import State

# A step's level is drawn toward that of all steps, as if by this many values.
LEVEL_PRIOR = 30
# The variance inflation is an average, which so many outputs and their nearest so many settle.
SAMPLED_OUTPUTS = 128
MOST_NEIGHBOURS = 2000
# So many steps show how a record is spaced.
SAMPLED_STEPS = 1500
# On a larger grid the many outputs average their remainders away, and refining gains nothing.
MAX_REFINED_OUTPUTS = 50_000
# In a longer record no pattern rests on a single step.
SHORT_RECORD = 60
# Below this, kriging changes nothing that is worth its time.
LEAST_LOCAL_SHARE = 0.02
# So many steps before the record, a residual owes nothing to it.
LONG_AGO = 1e9
# Generalised cross-validation has a pole where a regression takes up all the values.
MOST_USED = 0.7


@dataclass(frozen=True)
class NoiseModel:
    """As it bears on these `observations`, at their times.

    `level`, (step, block), is the remainder's variance over the usual, which `calibrated` learns.
    """

    state: State
    observations: Observations
    level: Array | None = None

    @property
    def time(self) -> TimeAxis:
        return self.observations.time

    @property
    def aligned_steps(self) -> Array:
        """The steps as they stand to the record's. Without values, those within it are unknown."""
        t = self.time.steps
        if len(self.observations.outputs):
            return t
        return t - LONG_AGO * (t <= self.state.time.steps[-1])

    @cached_property
    def seasons(self) -> Array:
        return self.state.climatology.terms.seasons(self.time)

    @cached_property
    def design(self) -> Array:
        return self.state.climatology.design(self.time)

    def spread(self, outputs: Array) -> Array:
        """(step, output): the remainder's usual standard deviation."""
        return self.state.remainder.spread(self.seasons, outputs)

    def level_at(self, outputs: Array) -> Array | float:
        return 1.0 if self.level is None else self.level[:, self._blocks[outputs]]

    def climatology_errors(
        self, outputs: Array, gain: Array | float = 1.0
    ) -> CoefficientErrors | None:
        covariance = self.state.climatology.covariance
        if covariance is None:
            return None
        return CoefficientErrors(np.nan_to_num(self.design), covariance[:, outputs], gain)

    @property
    def refined(self) -> bool:
        """Whether the projection takes out what the other steps say of each remainder."""
        few = len(self.observations.outputs) <= MAX_REFINED_OUTPUTS
        return few and not self.state.remainder.white

    def innovations(self, y: Array, columns: slice, factors: Array | None) -> tuple[Array, Array]:
        """Observed anomalies, and the variance of their remainder.

        Given the `factors`, what an output's other steps say of its remainder is taken out of both.
        """
        state = self.state
        outputs = self.observations.outputs[columns]
        y -= state.climatology.at(self.design, outputs)
        if factors is None:
            return y, state.remainder.noise[outputs]
        spread = self.spread(outputs)
        if not self.refined:
            return y, spread**2
        remainder = (y - factors @ state.factors.patterns[:, outputs]) / spread
        mean, variance = state.remainder.persistence[outputs].from_other_steps(
            remainder, self.time.steps, self.observations.error(columns) / spread**2
        )
        errors = self.climatology_errors(outputs)
        return y - mean * spread, variance * spread**2 + (errors.variance if errors else 0.0)

    def recent(self, outputs: Array) -> tuple[Array, Array]:
        """The standardised remainder at the record's last steps, and those steps."""
        state = self.state
        design, seasons, factors = state.recent_steps
        past = state.recent[:, outputs] - state.climatology.at(design, outputs)
        past -= factors @ state.factors.patterns[:, outputs]
        return past / state.noise_spread(seasons, outputs), state.time.steps[-len(past) :]

    def from_earlier_steps(self, remainder: Array, outputs: Array) -> tuple[Array, Array]:
        """The mean and variance of each remainder after the record, given the steps before it."""
        past, past_t = self.recent(outputs)
        spread = self.state.noise_spread(self.seasons, outputs)
        mean, variance = self.state.remainder.persistence[outputs].from_earlier_steps(
            np.vstack([past, remainder / spread]), np.append(past_t, self.time.steps)
        )
        return mean[len(past) :] * spread, variance[len(past) :] * spread**2

    def weights(self, columns: slice, variance: Array) -> Array:
        """The precision of some columns of the observations, whose remainder has this variance.

        It is up to a factor that all values of a step share.
        """
        outputs = self.observations.outputs[columns]
        variance = variance + self.state.remainder.estimation[outputs]
        if self.state.remainder.local.later:
            variance = variance * (self.inflation[outputs] / self.inflation.min())
        if self.observations.noise is not None:
            variance = variance + self.observations.noise[:, columns] / self.inflation.min()
        return self.state.outputs.duplicate_weights[outputs] / variance

    @cached_property
    def places(self) -> Neighbourhood:
        """The outputs that vary and are observed at some step."""
        usable = np.zeros(len(self._blocks), bool)
        usable[self.observations.outputs[self.observations.count > 0]] = True
        usable &= self.state.outputs.active
        if np.array_equal(usable, self.state.outputs.active):
            return self.state.places
        return Neighbourhood(self.state.places.positions, usable)

    def candidates(self, n_steps: int) -> Array | None:
        """(output, candidate), padded with -1: observed outputs to krige each one from.

        One that has its own value at all `n_steps` that have any needs none.
        """
        lacking = self.state.outputs.active
        if self.observations.noise is None:
            lacking = lacking & (self.observations.count < n_steps)
        wanted = np.flatnonzero(lacking)
        shares = [local.share for _, local in self.state.remainder.local.by_field(wanted)]
        if max(shares, default=0) <= LEAST_LOCAL_SHARE or not self.places.spacing:
            return None
        candidates = self.places.candidates(wanted)
        near = np.full((len(lacking), candidates.shape[1]), -1, np.int32)
        near[wanted] = candidates
        return near

    @cached_property
    def inflation(self) -> Array:
        """By output: the sum of its field's correlations with one of its observed places.

        Nearby errors are correlated, so that many observations tell as much as one that is not.
        """
        inflation = np.ones(len(self._blocks))
        for outputs, _, correlation in self._pairs:
            inflation[outputs] += correlation.sum() / correlation.shape[0]
        return inflation

    def calibrated(self, values: Matrix, solved: Solved) -> tuple[NoiseModel, Array, Array]:
        """With the levels that the observations show, given their projection, and two more by step.

        One is how many times less the values tell of the factors than `weights` implies. The other
        runs from 0 for gaps that the steps around lack to 1 for lasting ones that repeat an error.
        """
        n_outputs = len(self._blocks)
        targets = np.concatenate([np.zeros(0, int), *(pair[1] for pair in self._pairs)])
        correlation = sparse.vstack(
            [sparse.csr_array((0, n_outputs)), *(pair[2] for pair in self._pairs)], format="csc"
        )
        itself = sparse.eye_array(n_outputs, format="csr")[targets].tocsc()
        sums = values.map(partial(self._residual_sums, solved.mean, itself, correlation))
        free = 1 - solved.taken / sums.n_values.sum(axis=1).clip(1)
        level = step_levels(sums.squares, sums.n_values * free[:, None])
        discount = self._values_per_sample(sums, correlation) * level.min(axis=1)
        return replace(self, level=level), discount, self._error_persistence(sums)

    def _values_per_sample(self, sums: _ResidualSums, correlation: sparse.csc_array) -> Array:
        """By step: how many of its values count as one, since their errors are correlated.

        Into a hole the patterns are extrapolated. Their own errors then count, and neighbours share
        those as they share the noise. Shared noise that persists is mistaken for factors at every
        step, so the precision that the other steps added to it is taken back.
        """
        n_values = sums.n_values.sum(axis=1)
        scattered = (n_values / max(float(sums.n_places), 1.0)).clip(0, 1 - 1e-9)
        pairs = np.sum(sums.targets * sums.neighbours, axis=1)
        density = (pairs / (sums.targets @ correlation.sum(axis=1) + 1e-300)).clip(scattered, 1)
        contiguity = (density - scattered) / (1 - scattered)
        shared = self.inflation.min() - 1
        in_time = (sums.added_precision / n_values.clip(1)).clip(1)
        return (1 + shared * density * in_time) * (1 + shared * contiguity)

    def _error_persistence(self, sums: _ResidualSums) -> Array:
        """What another step sees of a step's gaps counts for as long as the modes remember it."""
        state = self.state
        n_values = sums.n_values.sum(axis=1)
        fewer = np.minimum(n_values, state.outputs.duplicate_weights.sum() - n_values)
        seen_nearby = sums.in_adjacent_step.max(axis=1) * (n_values > 0)
        new = np.log((seen_nearby / fewer.clip(1)).clip(1e-6, 1))
        forgotten = 2 * self.time.steps / state.factor_persistence.time_scale[0]
        forward = np.maximum.accumulate(new + forgotten) - forgotten
        backward = np.maximum.accumulate((new - forgotten)[::-1])[::-1] + forgotten
        return (1 - np.exp(np.maximum(forward, backward))) * (1 - self._steps_per_error**-2)

    @property
    def _steps_per_error(self) -> float:
        """How many steps of the residual count as one, in a long mean."""
        state = self.state
        further = slice(state.factors.n_modes, None)
        of_factors = state.anomaly_spread[further] ** 2
        of_outputs = state.outputs.weights * state.remainder.noise
        power = of_factors @ state.factor_persistence[further].spectrum(0.0)
        power += of_outputs @ state.remainder.persistence.spectrum(0.0)
        return float(power / (of_factors.sum() + of_outputs.sum()))

    def optimism(self, variance: Array) -> Array:
        """By step: how many times the factors' true error exceeds their posterior `variance`.

        That posterior is a regression on the observed values, learned from the record. Its degrees
        of freedom take up a share u of the record's independent steps, and generalised
        cross-validation gives 1 / (1 - u)^2.
        """
        state = self.state
        if state.remainder.white:
            return np.ones(len(variance))
        learned = (1 - variance / state.factors.spread**2).clip(0, 1)
        persistence = state.factor_persistence
        steps = state.climatology.seen.steps[-SAMPLED_STEPS:]
        alike = steps_per_sample(persistence, persistence, steps)
        seen = state.factors.record.variance[state.seen] / state.factors.spread**2
        n_steps = np.sum(1 - seen.clip(0, 1), axis=0).clip(1)
        used = learned @ (alike.mean(axis=1) / n_steps)
        return 1 / (1 - used.clip(0, MOST_USED)) ** 2

    def loading_variance(self, outputs: Array, factors: Array, observed: Array) -> Array | float:
        """(step, output): what the patterns' errors add in a short record with gaps.

        A pattern may rest on one step there, and is unknown under that step's clouds. EM borrowed
        it from the neighbours, which were no help as far as they share their noise.
        """
        state = self.state
        if state.factors.by_weights or len(state.time) > SHORT_RECORD or self.level is None:
            return 0.0
        # The record's other steps count as observed.
        others = state.factors.record.factors[~np.isin(state.time.steps, self.time.steps)]
        fitted = observed & np.isin(self.time.steps, state.time.steps)[:, None]
        variance = loading_errors(
            np.vstack([factors, others]),
            np.vstack([fitted, np.ones((len(others), len(outputs)), bool)]),
            state.remainder.noise[outputs],
            self._loading_sizes[self._blocks[outputs]],
        )
        return variance[: len(observed)] * (1 - 1 / self.inflation[outputs])

    @cached_property
    def _blocks(self) -> Array:
        sizes = [block.places.size for block in self.state.layout.blocks]
        return np.repeat(np.arange(len(sizes), dtype=np.int16), sizes)

    @cached_property
    def _loading_sizes(self) -> Array:
        patterns = self.state.factors.patterns
        active = self.state.outputs.active
        squares = (patterns[:, at][:, active[at]] ** 2 for at in self.state.layout.slices)
        return np.array([block.mean(axis=1) for block in squares])

    @cached_property
    def _pairs(self) -> list[tuple[slice, Array, sparse.csr_array]]:
        """By field: its outputs, a sample of them, and their correlations with observed others."""
        every = np.arange(len(self._blocks))
        pairs = []
        for outputs, local in self.state.remainder.local.by_field(every):
            places = self.places
            if self.state.remainder.local.later:
                inside = np.isin(every, places.members) & np.isin(every, every[outputs])
                places = Neighbourhood(places.positions, inside)
            if not (local.share and places.spacing):
                continue
            targets = places.some(SAMPLED_OUTPUTS)
            # Those within five correlation lengths hold nearly all of the sum.
            count = min(int(np.pi * (5 * local.width / places.spacing) ** 2) + 9, MOST_NEIGHBOURS)
            distances, near = places.nearest(targets, count)
            values = local(distances) * (near != targets[:, None])
            rows = np.arange(len(targets) + 1) * near.shape[1]
            entries = values.ravel(), near.ravel(), rows
            pairs.append((outputs, targets, sparse.csr_array(entries, (len(targets), len(every)))))
        return pairs

    def _residual_sums(
        self,
        factors: Array,
        itself: sparse.csc_array,
        correlation: sparse.csc_array,
        values: Array,
        columns: slice,
    ) -> _ResidualSums:
        state = self.state
        outputs = self.observations.outputs[columns]
        values, variance = self.innovations(values, columns, factors)
        values -= factors @ state.factors.patterns[:, outputs]
        variance += state.remainder.estimation[outputs]
        squares = values**2 / (variance + self.observations.error(columns))
        observed = 1.0 * ~np.isnan(squares)
        in_block = self._blocks[outputs, None] == np.arange(len(state.layout.blocks))
        counted = in_block * state.outputs.duplicate_weights[outputs, None]
        each = counted.sum(axis=1)
        # Before the first step comes the record.
        before = np.vstack([np.ones_like(observed[:1]), observed[:-1]])
        after = np.vstack([observed[1:], observed[-1:]])
        return _ResidualSums(
            squares=np.nan_to_num(squares) @ counted,
            n_values=observed @ counted,
            n_places=(self.observations.count[columns] > 0) @ each,
            added_precision=np.nan_to_num(observed * self.spread(outputs) ** 2 / variance) @ each,
            in_adjacent_step=np.column_stack([(at > observed) @ each for at in (before, after)]),
            targets=(observed @ itself[:, outputs].T).astype(np.int8),
            neighbours=observed @ correlation[:, outputs].T,
        )


class _ResidualSums(NamedTuple):
    """By step and block; and by step and sampled output, whether it and its neighbours report."""

    squares: Summed
    n_values: Summed
    n_places: Summed
    added_precision: Summed
    in_adjacent_step: Summed
    targets: Summed
    neighbours: Summed


def step_levels(squares: Array, freedom: Array) -> Array:
    """The patterns miss more of some steps than of others, and most of those never fitted.

    From the sums of squares of each step's standardised remainder, and their degrees of freedom.
    A level under one is not believed, since the values that were fitted show that by themselves.
    """
    # Levels are pooled as logarithms, so that a few rough steps do not widen all the others.
    # The logarithm of a mean of k squares is too low by about 1 / k.
    logs = np.log((squares + 1) / (freedom + 1)) + 1 / (freedom + 1)
    usual = np.sum(freedom * logs, axis=0) / (freedom.sum(axis=0) + LEVEL_PRIOR)
    level = np.exp((freedom * logs + LEVEL_PRIOR * usual) / (freedom + LEVEL_PRIOR))
    return np.where(freedom > 0, level.clip(1), 1.0)


def loading_errors(factors: Array, observed: Array, noise: Array, sizes: Array) -> Array:
    """(step, output): the predictive variance of a Bayesian regression on the factors.

    `sizes` has the loadings' prior variances.
    """
    regressors = np.column_stack([np.ones(len(factors)), factors])
    precision = masked_grams(regressors, observed) / noise[:, None, None]
    diagonals(precision)[:] += np.column_stack([1e-6 / noise, 1 / sizes.clip(1e-300)])
    return packed_quadratic(regressors) @ pack(np.linalg.inv(precision)).T

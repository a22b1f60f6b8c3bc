"""The leave-one-out score: how far a value lies from what all the other values imply.

Values are judged against a Gaussian factor model,

    y(t) = design(t) @ coefficients + f(t) @ patterns + noise(t),    f(t) ~ N(0, prior).

Let r be a value's residual given its whole step, s^2 its noise variance, v the posterior variance
of f @ pattern, and h = v / s^2 its leverage. Left out, its residual is r / (1 - h), with variance
s^2 + v / (1 - h). Persistent noise is then predicted from the output's other steps too.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy import sparse

from climate_oilmm.core.arrays import Array, pack, packed_outer
from climate_oilmm.core.likelihood.information import InformationSums
from climate_oilmm.core.passes import Matrix
from climate_oilmm.core.patterns.eofs import randomised_spectrum
from climate_oilmm.core.residual.persistence import Persistence
from climate_oilmm.core.residual.remainder import noise_spread
from climate_oilmm.field import TimeAxis
from climate_oilmm.model.state import State

# The factors' covariance is held for each step, so listed values are scored so many steps at once.
STEPS_AT_ONCE = 256
# Before there is a fit, this many EOFs are enough to tell a gross error from weather.
SAMPLE_FACTORS = 16


@dataclass(frozen=True)
class Reference:
    """The factor model at some `steps`. `noise_std` is (season, output).

    `weights` are the duplicate weights, and zero at outputs that are not judged.
    """

    steps: Array
    design: Array
    seasons: Array
    coefficients: Array
    patterns: Array
    prior: Array
    noise_std: Array
    weights: Array
    persistence: Persistence

    @classmethod
    def of_model(cls, state: State, time: TimeAxis) -> Reference:
        climatology = state.climatology
        remainder = state.remainder
        every_season = np.arange(len(remainder.season_scale))
        noise = remainder.noise + remainder.estimation
        return cls(
            time.steps,
            climatology.design(time),
            climatology.terms.seasons(time),
            climatology.coefficients,
            state.factors.patterns,
            state.factors.prior,
            noise_spread(noise, remainder.season_scale, every_season),
            state.outputs.duplicate_weights,
            remainder.persistence,
        )

    @classmethod
    def of_sample(
        cls, values: Array, design: Array, seasons: Array, coefficients: Array, spread: Array
    ) -> Reference:
        """From the leading EOFs of a few columns, whose anomalies have this seasonal `spread`."""
        n_steps, n_outputs = values.shape
        annual = spread.mean(axis=0)
        seen = ~np.isnan(values)
        z = np.where(seen, values - design @ coefficients, 0.0) / annual
        # Several outputs and steps to each factor, so that it cannot fit one of them alone.
        count = min(SAMPLE_FACTORS, n_outputs // 4, n_steps // 8)
        spectrum = randomised_spectrum(lambda x: z @ (z.T @ x), n_steps, count, 2, n_outputs)
        spectrum = spectrum.leading(count)
        patterns = spectrum.analysis.T @ z
        squares = np.sum((z - spectrum.scores @ patterns) ** 2, axis=0, where=seen)
        freedom = seen.sum(axis=0) * (1 - np.sum(patterns**2, axis=0))
        # One more value of unit variance keeps the noise above zero.
        unexplained = (squares + 1) / (freedom + 1)
        return cls(
            np.arange(n_steps, dtype=float),
            design,
            seasons,
            coefficients,
            patterns * annual,
            spectrum.scores.T @ spectrum.scores / n_steps,
            spread * np.sqrt(unexplained),
            np.ones(n_outputs),
            Persistence.none(n_outputs),
        )

    def at_rows(self, rows: Array) -> Reference:
        return replace(
            self, steps=self.steps[rows], design=self.design[rows], seasons=self.seasons[rows]
        )


@dataclass(frozen=True)
class LeaveOneOut:
    """The factors' posterior at each step, given the values that are not `set_aside`."""

    reference: Reference
    set_aside: sparse.csc_array
    mean: Array
    packed_covariance: Array

    @classmethod
    def given(cls, reference: Reference, values: Any, steps: Array, outputs: Array) -> LeaveOneOut:
        """One pass over `values`, without those at these rows and columns."""
        set_aside = sparse.csc_array((np.ones(len(steps), bool), (steps, outputs)), values.shape)

        def sums(y: Array, columns: slice) -> InformationSums:
            anomalies = y - reference.design @ reference.coefficients[:, columns]
            trusted = ~set_aside[:, columns].toarray()
            noise = reference.noise_std[:, columns][reference.seasons] ** 2
            weights = trusted * reference.weights[columns] / noise
            patterns = reference.patterns[:, columns]
            return InformationSums.of(anomalies, patterns, weights, len(reference.weights))

        mean, covariance = Matrix(values).map(sums).information().posterior(reference.prior)
        # A packed quadratic form counts each term off the diagonal twice.
        packed = pack(covariance * (2 - np.eye(len(reference.prior))))
        return cls(reference, set_aside, mean, packed)

    def scores(self, y: Array, columns: Array | slice) -> tuple[Array, Array]:
        """For these columns of the values: each one's score, and what the others imply for it."""
        reference = self.reference
        patterns = reference.patterns[:, columns]
        weights = reference.weights[columns]
        trusted = ~self.set_aside[:, columns].toarray()
        noise = reference.noise_std[:, columns][reference.seasons] ** 2
        fitted = reference.design @ reference.coefficients[:, columns] + self.mean @ patterns
        fitted_variance = self.packed_covariance @ packed_outer(patterns.T).T
        # 1 - h. A value that is set aside has no leverage.
        remaining = (1 - trusted * weights * fitted_variance / noise).clip(1e-6)
        std = np.sqrt(noise + fitted_variance / remaining)
        z = np.where(weights > 0, y - fitted, np.nan) / remaining / std
        persistent, variance = reference.persistence[columns].from_other_steps(
            np.where(trusted, z, np.nan), reference.steps
        )
        return (z - persistent) / np.sqrt(variance), y - (z - persistent) * std


def score_suspects(reference: Reference, values: Any, steps: Array, outputs: Array) -> Array:
    """(3, suspect): the score, value and expectation at these rows and columns, given the rest."""
    result = np.zeros((3, len(steps)))
    all_rows = np.unique(steps)
    for first in range(0, len(all_rows), STEPS_AT_ONCE):
        rows = all_rows[first : first + STEPS_AT_ONCE]
        here = np.isin(steps, rows)
        row = np.searchsorted(rows, steps[here])
        columns, column = np.unique(outputs[here], return_inverse=True)
        left_out = LeaveOneOut.given(reference.at_rows(rows), values[rows], row, outputs[here])
        y = Matrix(values[rows]).columns(columns)
        score, expected = left_out.scores(y, columns)
        result[:, here] = np.stack([score, y, expected])[:, row, column]
    return result

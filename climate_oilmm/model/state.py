"""Everything that a fitted model knows about the field, as arrays.

    y(t) = climatology(t) + factors(t) @ patterns + remainder(t)

The first `n_modes` factors are the modes. The others, with the remainder, are the residual.
"""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np

from climate_oilmm.core.arrays import Array, times_vector
from climate_oilmm.core.latents.evidence import Evidence
from climate_oilmm.core.patterns.columns import ColumnStatistics
from climate_oilmm.core.patterns.shrinkage import in_patterns
from climate_oilmm.core.residual.neighbours import Neighbourhood
from climate_oilmm.core.residual.persistence import Persistence
from climate_oilmm.core.residual.remainder import Remainder, season_scale, season_window
from climate_oilmm.field import Layout, TimeAxis
from climate_oilmm.model.breaks.offsets import Breaks
from climate_oilmm.model.climatology import Climatology, Cycles
from climate_oilmm.model.marginals.transforms import Marginals

# Late reports may replace so many of the last steps, and the remainder persists from them.
RECENT_STEPS = 24
# A factor that seems to be all noise keeps a little variance, so that it can be conditioned on.
LEAST_SIGNAL = 0.01


@dataclass(frozen=True)
class Outputs:
    """Which outputs count, and how much.

    `kept` have enough values. Copies of a series share a `duplicate_weights` of one, and it is zero
    for outputs that are left out or constant. An output's value in seasons when it never varies is
    in its `constant_column` of the (season, k) `constant_table`.
    """

    kept: Array
    duplicate_weights: Array
    weights: Array
    constant_column: Array
    constant_table: Array

    @classmethod
    def of(cls, found: ColumnStatistics, weights: Array, n_seasons: int) -> Outputs:
        constant = np.full((n_seasons, 1), np.nan)
        columns = np.flatnonzero(found.constant | ~np.isnan(found.seasonal_constant).all(axis=0))
        table = np.repeat(constant, len(columns), axis=1)
        table[: len(found.seasonal_constant)] = found.seasonal_constant[:, columns]
        table = np.where(found.constant[columns], found.low[columns], table)
        position = np.zeros(len(weights), np.int32)
        position[columns] = 1 + np.arange(len(columns))
        return cls(
            found.kept,
            found.duplicate_weights,
            weights * found.active,
            position,
            np.hstack([constant, table]),
        )

    @property
    def active(self) -> Array:
        return self.duplicate_weights > 0

    def constant(self, seasons: Array, columns: Array) -> Array:
        return self.constant_table[:, self.constant_column[columns]][seasons]


@dataclass(frozen=True)
class Record:
    """The factors at each step: their means, their variances, and the evidence on the modes."""

    factors: Array
    variance: Array
    evidence: Evidence

    @classmethod
    def exact(cls, factors: Array, mode_prior: Array) -> Record:
        modes = Evidence(factors[:, : len(mode_prior)], None, mode_prior)
        return cls(factors, np.zeros_like(factors), modes)

    def continued(self, count: int, later: Record, first: int) -> Record:
        """Its first `count` steps, and then those of `later` from `first` on."""
        total = count + len(later.factors) - first
        earlier = self.evidence[:count].placed(np.arange(count), total)
        evidence = later.evidence[first:].under(earlier.prior)
        evidence = evidence.placed(np.arange(count, total), total, earlier)
        factors = np.vstack([self.factors[:count], later.factors[first:]])
        factors[:, : len(evidence.prior)] = evidence.mean
        variance = np.vstack([self.variance[:count], later.variance[first:]])
        return Record(factors, variance, evidence)

    def shifted(self, shift: Array, prior: Array) -> Record:
        """With `shift` added to the true factors, which shows as far as each step was seen."""
        evidence = self.evidence
        m = len(self.evidence.prior)
        factors = self.factors + shift * (1 - self.variance / np.diag(prior))
        unseen = times_vector(
            evidence.covariances, np.linalg.solve(evidence.prior, shift[:, :m].T).T
        )
        factors[:, :m] = evidence.mean + shift[:, :m] - unseen
        return Record(factors, self.variance, replace(evidence, mean=factors[:, :m]))


@dataclass(frozen=True)
class Factors:
    """The `patterns`, (factor, output), the factors' covariance `prior`, and their `record`.

    `by_weights` says that a complete step is projected under the weights, as for isotropic noise.
    """

    patterns: Array
    prior: Array
    record: Record
    by_weights: bool
    # The share of the further factors' variance that is a slow drift, and its time scale.
    drift: tuple[float, float] = (0.0, 1.0)

    @property
    def n_modes(self) -> int:
        return len(self.record.evidence.prior)

    @cached_property
    def spread(self) -> Array:
        return np.sqrt(np.mean(self.record.factors**2 + self.record.variance, axis=0))


@dataclass(frozen=True)
class State:
    """`recent` holds the last steps' values as they came.

    Everything else here describes the normal scores that the `marginals` give. All are at each
    station's latest level, with the `breaks` taken out.
    """

    layout: Layout
    time: TimeAxis
    outputs: Outputs
    climatology: Climatology
    factors: Factors
    remainder: Remainder
    recent: Array
    marginals: Marginals = field(default_factory=Marginals)
    breaks: Breaks = field(default_factory=Breaks)

    @property
    def amounts(self) -> tuple[str, ...]:
        """The variables that are never negative, such as precipitation."""
        return self.marginals.amounts

    @cached_property
    def slopes(self) -> Array:
        """What takes a pattern or a trend to the data's units."""
        return self.marginals.slopes(self.climatology.seen, self.layout.n_outputs)

    @cached_property
    def seen(self) -> Array:
        """The rows of the record that have data."""
        return np.searchsorted(self.time.steps, self.climatology.seen.steps)

    @cached_property
    def recent_steps(self) -> tuple[Array, Array, Array]:
        """The design, the seasons and the factors at the steps of `recent`."""
        last = slice(-len(self.recent), None)
        climatology = self.climatology
        time = self.time[last]
        factors = self.factors.record.factors[last]
        return climatology.design(time), climatology.terms.seasons(time), factors

    @cached_property
    def places(self) -> Neighbourhood:
        return Neighbourhood(self.layout.points, self.outputs.active)

    @cached_property
    def cycles(self) -> Cycles:
        climatology = self.climatology
        factors = self.factors.record.factors[self.seen]
        return Cycles.of(climatology.terms, climatology.seen, factors)

    @cached_property
    def anomalies(self) -> Array:
        """(step with data, factor): the factors, less any cycles that they carry."""
        return self.factors.record.factors[self.seen] - self.cycles.at(self.climatology.seen)

    @cached_property
    def anomaly_spread(self) -> Array:
        """By factor: its spread about those cycles."""
        factors = self.factors.record.factors[self.seen]
        in_cycles = np.sum(factors**2 - self.anomalies**2, axis=0) / len(self.time)
        return np.sqrt(self.factors.spread**2 - in_cycles + self.cycles.error)

    @cached_property
    def factor_persistence(self) -> Persistence:
        return Persistence.of(self.anomalies, self.time.steps[self.seen], 20, self.factors.drift)

    @cached_property
    def climatology_error(self) -> Array:
        """(orthonormal term, factor): the variance that a new step owes to the climatology's fit.

        The weather that a term took up counts twice, as in Akaike's final prediction error: the
        climatology is wrong by it, and the factors' record lacks it, unless it was shrunk back.
        """
        regression = self.climatology.regression
        taken = regression.variance(self.anomalies)
        return taken + (taken - (regression.orthonormal.T @ self.anomalies) ** 2).clip(0)

    @cached_property
    def signal_share(self) -> Array:
        """By factor: the share of its recorded variance that is not the outputs' own noise."""
        projected = self.outputs.weights @ (self.remainder.noise - self.remainder.variance)
        recorded = self.factors.spread**2 * np.diag(self.geometry[0])
        share = 1 - projected / len(recorded) / recorded
        # With gaps, only the modes take in the noise, as the evidence's wider prior shows.
        m = self.factors.n_modes
        with_noise = np.diag(self.factors.record.evidence.prior)
        share[:m] *= (np.diag(self.factors.prior)[:m] / with_noise).clip(0, 1)
        return share.clip(LEAST_SIGNAL, 1)

    @cached_property
    def factor_seasons(self) -> Array:
        """(season, factor): each one's spread in a season, over its usual one."""
        terms = self.climatology.terms
        record = self.factors.record
        usual = self.factors.spread**2
        window = season_window(terms.seasons(self.time), terms.n_seasons)
        squares = (record.factors**2 + record.variance) / usual
        return season_scale(window @ squares, window.sum(axis=1, keepdims=True))

    @cached_property
    def geometry(self) -> tuple[Array, Array]:
        """The patterns' weighted Gram matrix, and the coordinates in them of what is shrunk."""
        return in_patterns(
            self._deviations(slice(None)), self.factors.patterns, self.outputs.weights
        )

    @cached_property
    def _discount(self) -> Array:
        gram, inside = self.geometry
        weights = self.outputs.weights
        remainder = self.remainder
        coefficients = self._deviations(slice(None))
        regression = self.climatology.regression
        products = (coefficients * weights) @ coefficients.T - inside @ gram @ inside.T
        frequencies, which = np.unique(regression.frequencies, return_inverse=True)
        sizes = weights * remainder.variance
        variance = np.array([sizes @ remainder.persistence.spectrum(each) for each in frequencies])
        return regression.outside_discount(products, variance[which])

    def expected(self, design: Array, columns: Array) -> Array:
        """The climatology, less what it owes to the remainder of the steps that were fitted."""
        outside = self._deviations(columns) - self.geometry[1] @ self.factors.patterns[:, columns]
        return self.climatology.at(design, columns) - design @ self._discount @ outside

    def _deviations(self, columns: Array | slice) -> Array:
        """The climatology's coefficients, less what they are shrunk toward."""
        coefficients = self.climatology.coefficients[:, columns].copy()
        coefficients[-1] -= self.regional_trend[columns]
        return coefficients

    @cached_property
    def regional_trend(self) -> Array:
        """Each block's mean trend by least squares, with whatever of it the factors hold."""
        climatology = self.climatology
        factors = self.factors
        weights = self.outputs.weights
        regional = np.zeros(len(weights))
        regression = climatology.regression
        if climatology.terms.trend and climatology.terms.regional:
            constant = regression.solve(regression.design.T @ self.anomalies)[-1]
            trend = climatology.coefficients[-1] + constant @ factors.patterns
            for at in self.layout.slices:
                regional[at] = np.average(trend[at], weights=weights[at])
        return regional * self.outputs.active

    @cached_property
    def regional_trend_factors(self) -> Array:
        """That trend's coordinates in the patterns."""
        overlap = self.factors.patterns @ (self.outputs.weights * self.regional_trend)
        return np.linalg.solve(self.geometry[0], overlap)

    def normal(self, design: Array, seasons: Array, columns: Array) -> Array:
        """The climatology of the base period, to which anomalies refer."""
        cycles = self.climatology.terms.n_cycles
        base = self.climatology.base
        if base is not None:
            return self.settled(design[:, :cycles] @ base[:, columns], seasons, columns)
        design = design.copy()
        design[:, cycles:] = self.climatology.regression.design[:, cycles:].mean(axis=0)
        return self.settled(self.expected(design, columns), seasons, columns)

    def settled(self, values: Array, seasons: Array, columns: Array) -> Array:
        """Values with those that never vary put right, and NaN at outputs that are left out."""
        constant = self.outputs.constant(seasons, columns)
        return np.where(
            self.outputs.kept[columns], np.where(np.isnan(constant), values, constant), np.nan
        )

    def varying(self, seasons: Array, columns: Array) -> Array:
        return np.isnan(self.outputs.constant(seasons, columns)) & self.outputs.active[columns]

    def noise_spread(self, seasons: Array, columns: Array) -> Array:
        """(step, output): the remainder's standard deviation, and NaN where nothing varies."""
        spread = self.remainder.spread(seasons, columns)
        return np.where(self.varying(seasons, columns), spread, np.nan)

    def with_factors(self, **changes: Any) -> State:
        return replace(self, factors=replace(self.factors, **changes))

    def rebalanced(self) -> State:
        """With the climatology and its shrinkage brought up to date with the factors."""
        climatology = self.climatology
        factors = self.factors
        moved = climatology.regression.transfer(*self.geometry, self.anomalies)
        shift = np.zeros_like(factors.record.factors)
        shift[self.seen] = -climatology.regression.design @ moved
        state = self.with_factors(record=factors.record.shifted(shift, factors.prior))
        return replace(state, climatology=climatology.moved(moved @ factors.patterns))

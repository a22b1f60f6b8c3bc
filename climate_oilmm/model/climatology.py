"""The cycles and the trend at every output, and how well they are known."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from climate_oilmm.core.arrays import Array
from climate_oilmm.core.patterns.shrinkage import Shrinkage
from climate_oilmm.errors import warn
from climate_oilmm.field import TimeAxis
from climate_oilmm.field.time.terms import Terms


@dataclass(frozen=True)
class Climatology:
    """c(t) = design(t) @ coefficients, learned from the steps `seen`.

    Its error has three parts. One is shared by all outputs, and comes from the weather of those
    steps. With gaps, each output has its own, whose packed `covariance` is (pair of terms, output).
    In a season or at an hour that nothing was seen in, the climatology is NaN.

    `base` has the cycles of the base period, where that is not simply the whole record.
    """

    terms: Terms
    seen: TimeAxis
    coefficients: Array
    covariance: Array | None
    base: Array | None
    base_steps: tuple[float, float]

    @cached_property
    def regression(self) -> Shrinkage:
        terms = self.terms
        seen = self.seen
        return Shrinkage(
            terms.design(seen),
            seen.steps,
            terms.frequencies(seen),
            terms.shrunk_groups,
            terms.trend and terms.regional,
            seen.steps_per_year or np.inf,
        )

    def design(self, time: TimeAxis) -> Array:
        design = self.terms.design(time)
        design[self._unknown(time)] = np.nan
        return design

    def _unknown(self, time: TimeAxis) -> Array:
        """A point of the cycles that was seen is known, which nearly always settles it."""
        if self._seen_phases.issuperset(_phases(time)):
            return np.zeros(len(time), bool)
        return self.terms.unknown(self.seen, time)

    @cached_property
    def _seen_phases(self) -> set[complex]:
        return set(_phases(self.seen))

    def design_of_results(self, time: TimeAxis) -> Array:
        """With no annual cycle, values of any season can be taken in, but not predicted."""
        design = self.design(time)
        design[self.terms.out_of_season(self.seen, time)] = np.nan
        return design

    def at(self, design: Array, columns: Array) -> Array:
        return design @ self.coefficients[:, columns]

    def moved(self, change: Array) -> Climatology:
        moved = replace(self, coefficients=self.coefficients + change)
        vars(moved)["regression"] = self.regression
        return moved

    def updated(self, seen: TimeAxis, moments: Array) -> Climatology:
        """By least squares, where design' @ remainder has changed by `moments`."""
        longer = replace(self, seen=seen)
        return longer.moved(longer.regression.solve(moments))

    def warn_of_unknown(self, time: TimeAxis) -> None:
        """Say which of these times, at which a result is wanted, the record cannot speak for."""

        def report(found: Array, trouble: str) -> None:
            if found.any():
                first = time.label(int(found.argmax()))
                warn(f"{found.sum()} of the times, from {first}, lie {trouble}.")

        report(
            self._unknown(time),
            "in a season or at an hour that the record lacks, and are NaN. "
            "Fit on data that cover it",
        )
        report(
            self.terms.out_of_season(self.seen, time),
            "in another season than the data near them, and are NaN: under two years give "
            "no annual cycle. Fit a longer record, or fit anomalies with climatology=False",
        )


@dataclass(frozen=True)
class Cycles:
    """The cycles that the factors carry, where the climatology was asked to leave them in.

    Each factor has `coefficients` of the `terms`, which add this `error` to its variance. The
    cycles average zero over the steps `seen`. Under a fitted climatology they are all zero.
    """

    terms: Terms
    seen: TimeAxis
    coefficients: Array
    error: Array

    @classmethod
    def of(cls, fitted: Terms, seen: TimeAxis, factors: Array) -> Cycles:
        """Each harmonic keeps its James-Stein share, so that anomalies get next to none."""
        terms = replace(fitted, waves=fitted.left_out(seen), trend=False, cyclic=True)
        if not terms.waves:
            return cls(terms, seen, np.zeros((1, factors.shape[1])), np.zeros(factors.shape[1]))
        groups = list(terms.harmonics.values())
        regression = Shrinkage(
            terms.design(seen), seen.steps, terms.frequencies(seen), groups, regional=False
        )
        estimate = regression.orthonormal.T @ factors
        variance = regression.variance(factors)
        kept = 1 - regression.dropped(estimate**2, variance)
        kept[0] = 0.0
        # Twice, as the cycle is wrong by the weather that it took up, and the record lacks that.
        error = 2 * np.sum(kept * variance, axis=0) / len(seen)
        return cls(terms, seen, regression.inverse_root @ (kept * estimate), error)

    def at(self, time: TimeAxis) -> Array:
        """(step, factor), and zero in a season that the record lacks."""
        design = self.terms.design(time)
        if self.terms.waves:
            design[self.terms.unknown(self.seen, time)] = 0.0
        return design @ self.coefficients


def _phases(time: TimeAxis) -> list[complex]:
    """The phases of the year and of the day, as one complex number."""
    year, day = (0.0 if phase is None else phase for phase in (time.year_phase, time.day_phase))
    return np.ravel(year + 1j * day).tolist()

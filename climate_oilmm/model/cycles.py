"""The cycles that the factors carry, where the climatology was asked to leave them in."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from climate_oilmm.core.arrays import Array
from climate_oilmm.core.patterns.shrinkage import Shrinkage
from climate_oilmm.field import TimeAxis
from climate_oilmm.field.time.terms import Terms


@dataclass(frozen=True)
class Cycles:
    """Each factor's `coefficients` of the `terms`, and the `error` that they add to its variance.

    The cycles average zero over the steps `seen`. Under a fitted climatology they are all zero.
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
        return cls(terms, seen, np.linalg.solve(regression.root, kept * estimate), error)

    def at(self, time: TimeAxis) -> Array:
        """(step, factor), and zero in a season that the record lacks."""
        design = self.terms.design(time)
        if self.terms.waves:
            design[self.terms.unknown(self.seen, time)] = 0.0
        return design @ self.coefficients

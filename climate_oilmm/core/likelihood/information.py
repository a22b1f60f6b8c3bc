"""The projection: what each step's observed values say about the factors, whatever the gaps.

For  y = patterns' f + noise,  a step enters only through J = F D^-1 F' and h = F D^-1 y, summed
over its observed outputs. Both are matrix products with the mask, so the cost does not depend on
how many patterns of gaps there are.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from climate_oilmm.core.arrays import (
    LOG_2PI,
    Array,
    diagonals,
    pack,
    packed_outer,
    times_vector,
    unpack,
)
from climate_oilmm.core.latents.evidence import Evidence
from climate_oilmm.core.passes import Summed
from climate_oilmm.core.stacks import Stack, StackSums, invert
from climate_oilmm.core.threads import map_threads, stretches


class Solved(NamedTuple):
    """By step: each factor's mean and variance, and how many of the values the factors take up."""

    mean: Array
    variance: Array
    taken: Array
    log_likelihood: float
    evidence: Evidence


@dataclass(frozen=True)
class Information:
    """Each step has `count` values, and lacks `unseen`, which would have added the precision
    `missing`. Where that is None, they would have made it `whole`."""

    precision: Stack
    shift: Array
    whole: Array
    misfit: Array
    count: Array
    unseen: Array
    missing: Stack | None = None

    def discounted(self, rows: Array, redundancy: Array) -> Information:
        """At these steps, as if the noise were so many times larger. It is for ordinary noise."""
        by = redundancy[rows, None]
        return replace(
            self,
            precision=Stack(self.precision.weights[rows] / by, self.precision.outer),
            missing=None,
            misfit=self.misfit[rows] * np.nan,
            shift=self.shift[rows] / by,
            count=self.count[rows],
            unseen=self.unseen[rows],
        )

    def of_step(self, step: int, mean: Array) -> Information:
        """Of one step alone, about the factors less this `mean`."""
        rows = slice(step, step + 1)
        precision = self.precision[rows]
        whole = self.whole if self.missing is None else (precision + self.missing[rows])[0]
        shift = self.shift[rows] - precision @ mean
        misfit = self.misfit[rows] - (self.shift[rows] + shift) @ mean
        return Information(
            Stack(pack(precision)), shift, whole, misfit, self.count[rows], self.unseen[rows]
        )

    def posterior(self, prior: Array) -> tuple[Array, Array]:
        """Each step's mean and covariance of factors that are N(0, prior), step by step."""
        covariance = invert(self.precision[:] + np.linalg.inv(prior))[0]
        return times_vector(covariance, self.shift), covariance

    def solved(self, prior: Array, m: int = 0, *, orthogonal_noise: bool = True) -> Solved:
        """The same in less memory, with the log density of the observed values, and the evidence
        about the first m factors, to which the others count as noise.

        With orthogonal noise the modes are T y, the projection of the complete step, so they are
        exact where nothing is missing. With ordinary noise they are the factors themselves.
        """
        n, size = self.shift.shape
        inverse = np.linalg.inv(prior)
        others = np.zeros_like(prior)
        others[m:, m:] = np.linalg.inv(prior[m:, m:])
        usual = np.linalg.inv(self.whole + others)[:, :m] if m and orthogonal_noise else None
        mean, variance = np.empty((2, n, size))
        taken, logs = np.empty((2, n))
        modes = np.empty((n, m))
        spread = np.empty((n, m, m))

        def solve(rows: slice) -> None:
            precision = self.precision[rows]
            shift = self.shift[rows]
            covariance, logs[rows] = invert(precision + inverse)
            mean[rows] = times_vector(covariance, shift)
            variance[rows] = diagonals(covariance)
            taken[rows] = np.einsum("tab,tab->t", covariance, precision)
            if usual is None:
                modes[rows] = mean[rows, :m]
                spread[rows] = covariance[:, :m, :m]
                return
            # T y = h' project, for the h of the complete step.
            missing = self.whole - precision
            project = usual
            if self.missing is not None:
                missing = self.missing[rows]
                project = invert(precision + missing + others)[0][:, :, :m]
            hidden = missing @ project * (self.unseen[rows, None, None] > 0)
            modes[rows] = times_vector(project.mT, shift) + times_vector(hidden.mT, mean[rows])
            spread[rows] = hidden.mT @ (covariance @ hidden + project)

        map_threads(solve, stretches(n, size**2))
        evidence = Evidence(modes, (spread + spread.mT) / 2, prior[:m, :m])
        if usual is not None:
            reference = usual.T @ (self.whole @ prior @ self.whole + self.whole) @ usual
            evidence = Evidence(modes, evidence.covariance if spread.any() else None, reference)
        log_determinant = logs.sum() + n * np.linalg.slogdet(prior)[1]
        density = float(np.vdot(self.shift, mean) - self.misfit.sum() - log_determinant) / 2
        return Solved(mean, variance, taken, density, evidence)


class InformationSums(NamedTuple):
    """A tile's part of an `Information`, with `whole` packed."""

    precision: StackSums
    shift: Summed
    whole: Summed
    misfit: Summed
    n_observed: Summed
    n_missing: Summed
    missing: StackSums | None

    @classmethod
    def of(
        cls,
        anomalies: Array,
        patterns: Array,
        weights: Array,
        n_outputs: int = 0,
        share: Array | float = 1.0,
    ) -> InformationSums:
        """`weights` is 1 / noise, by output or by value, and zero to leave a value out.

        `n_outputs` is the number in all tiles together, if there are others. A value with a `share`
        under one was seen through further noise, which leaves it that share of its weight.
        """
        observed = ~np.isnan(anomalies)
        n_outputs = n_outputs or anomalies.shape[1]
        anomalies = np.where(observed, anomalies, 0.0)
        seen = observed * share
        used = seen * weights
        outer = packed_outer(patterns.T)
        by_output = weights if weights.ndim == 1 else weights.mean(axis=0)
        counted = by_output > 0
        weighted = used * anomalies
        logs = np.log(np.where(weights > 0, weights, 1.0)) - LOG_2PI * counted
        return cls(
            precision=StackSums.of(used, outer, n_outputs),
            shift=weighted @ patterns.T,
            whole=by_output @ outer,
            misfit=np.vecdot(weighted, anomalies) - np.sum(observed * logs, axis=1),
            n_observed=np.count_nonzero(used, axis=1),
            n_missing=((seen < 1) & counted).sum(axis=1),
            missing=None if weights.ndim == 1 else StackSums.of(weights - used, outer, n_outputs),
        )

    def information(self) -> Information:
        return Information(
            self.precision.stack(),
            self.shift,
            unpack(self.whole, self.shift.shape[1]),
            self.misfit,
            self.n_observed,
            self.n_missing,
            self.missing and self.missing.stack(),
        )

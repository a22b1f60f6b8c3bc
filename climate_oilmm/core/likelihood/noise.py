"""The shape S of `MultiOutput`'s noise, whose covariance is s2 S: diagonal, or a full matrix."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

import numpy as np
from scipy.linalg import cho_solve, solve_triangular

from climate_oilmm.core.arrays import LOG_2PI, Array, pack
from climate_oilmm.core.likelihood.information import Information, InformationSums
from climate_oilmm.core.passes import Matrix
from climate_oilmm.core.stacks import Stack
from climate_oilmm.errors import InputError


@dataclass(frozen=True)
class Noise:
    """`covariance` is (p,) or (p, p). Outputs outside `active` are constant, and left out."""

    covariance: Array
    active: Array

    @classmethod
    def given(cls, noise: Any, active: Array) -> Noise:
        covariance = np.array(noise, float)
        p = len(active)
        if covariance.shape not in ((p,), (p, p)):
            raise InputError(f"noise must be shaped ({p},) or ({p}, {p}), not {covariance.shape}.")
        full = covariance.ndim == 2
        proper = np.isfinite(covariance).all() and np.allclose(
            covariance, covariance.T, atol=1e-8 * np.abs(covariance).max()
        )
        if not (proper and np.all((np.linalg.eigvalsh(covariance) if full else covariance) > 0)):
            raise InputError(
                "noise must be positive variances, or symmetric and positive definite."
            )
        return cls(covariance, active)

    @property
    def full(self) -> bool:
        return self.covariance.ndim == 2

    @property
    def variances(self) -> Array:
        return (np.diag(self.covariance) if self.full else self.covariance) * self.active

    @cached_property
    def root(self) -> Array:
        return np.linalg.cholesky(self.covariance[np.ix_(self.active, self.active)])

    def solve(self, basis: Array) -> Array:
        """The inverse covariance times a (p, m) matrix."""
        if not self.full:
            return basis * (self.active / self.covariance)[:, None]
        solved = np.zeros_like(basis)
        solved[self.active] = cho_solve((self.root, True), basis[self.active])
        return solved

    def information(self, matrix: Matrix, basis: Array) -> Information:
        if not self.full:
            return matrix.map(partial(self._information_tile, basis)).information()
        y = np.asarray(matrix.values, float)
        m = basis.shape[1]
        masks, mask_of_step = np.unique(np.isfinite(y) & self.active, axis=0, return_inverse=True)
        precision = np.zeros((len(y), m, m))
        shift = np.zeros((len(y), m))
        misfit = np.zeros(len(y))
        whole = basis.T @ self.solve(basis)
        for number, seen in enumerate(masks):
            if not seen.any():
                continue
            steps = np.flatnonzero(mask_of_step == number)
            root = np.linalg.cholesky(self.covariance[np.ix_(seen, seen)])
            white = solve_triangular(
                root, np.hstack([basis[seen], y[steps][:, seen].T]), lower=True
            )
            complete = seen.sum() == self.active.sum()
            precision[steps] = whole if complete else white[:, :m].T @ white[:, :m]
            shift[steps] = white[:, m:].T @ white[:, :m]
            constant = 2 * np.log(np.diag(root)).sum() + seen.sum() * LOG_2PI
            misfit[steps] = np.sum(white[:, m:] ** 2, axis=0) + constant
        count = masks.sum(axis=1)[mask_of_step]
        unseen = self.active.sum() - count
        return Information(Stack(pack(precision)), shift, whole, misfit, count, unseen)

    def given_seen(self, seen: Array, hidden: Array, values: Array) -> tuple[Array, Noise]:
        """For ordinary noise: its mean at `hidden` given its `values` at `seen`, and the rest."""
        every = self.active[hidden]
        if not self.full:
            return np.zeros((len(every), values.shape[1])), Noise(self.covariance[hidden], every)
        cross = self.covariance[np.ix_(seen, hidden)]
        weights = np.linalg.solve(self.covariance[np.ix_(seen, seen)], cross)
        rest = self.covariance[np.ix_(hidden, hidden)] - weights.T @ cross
        return weights.T @ values, Noise(rest, every)

    def _information_tile(self, basis: Array, y: Array, columns: slice) -> InformationSums:
        weights = self.active[columns] / self.covariance[columns]
        return InformationSums.of(y, basis[columns].T, weights, len(basis))

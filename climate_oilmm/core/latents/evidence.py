"""What the observed values at each step say about the modes at that step.

Gaps act as extra noise on the modes, with covariance S_miss. That matrix is singular where few
values are missing, and infinite in some directions where few are left. So it is held as the
posterior N(mean, covariance) that it gives under a reference prior N(0, prior), which is always
finite: the likelihood of the modes is that posterior divided by that prior.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from climate_oilmm.core.arrays import LOG_2PI, Array, diagonals, times_vector

# A mode that keeps more than this share of its prior variance counts as unseen in training.
UNSEEN = 0.999
# The noise of such a mode, in prior variances: as good as infinite, but safe to factorise.
UNSEEN_NOISE = 1e8


@dataclass(frozen=True)
class Evidence:
    """`mean` is (n, m), `covariance` (n, m, m) or None for exact modes, and `prior` (m, m)."""

    mean: Array
    covariance: Array | None
    prior: Array

    @classmethod
    def exact(cls, z: Array) -> Evidence:
        return cls(z, None, np.diag(_mean_squares(z)))

    @classmethod
    def from_noise(cls, z: Array, noise: Array | None) -> Evidence:
        """From values with independent noise of known variance. NaN is a value not seen."""
        if noise is None and np.isfinite(z).all():
            return cls.exact(z)
        added = np.where(np.isnan(z), np.inf, 0.0 if noise is None else noise)
        z = np.where(np.isinf(added), np.nan, z)
        prior = _mean_squares(z)
        seen = prior / (prior + added)
        covariance = ((1 - seen) * prior)[:, :, None] * np.eye(len(prior))
        return cls(np.nan_to_num(z) * seen, covariance, np.diag(prior))

    @property
    def covariances(self) -> Array:
        n, m = self.mean.shape
        return np.zeros((n, m, m)) if self.covariance is None else self.covariance

    @property
    def unexplained(self) -> Array:
        """The share of each mode's prior variance that is left at each step."""
        if self.covariance is None:
            return np.zeros_like(self.mean)
        return (diagonals(self.covariance) / np.diag(self.prior)).clip(0, 1)

    @property
    def empty(self) -> Array:
        """The steps of which nothing is known."""
        return self.unexplained.min(axis=1) > UNSEEN

    @property
    def independent(self) -> bool:
        """Whether the noise leaves the modes uncoupled."""
        if self.covariance is None:
            return True
        spread = np.sqrt(np.diag(self.prior))
        coupling = self.covariance / np.outer(spread, spread) * (1 - np.eye(len(spread)))
        return bool(np.abs(coupling).max() < 1e-12)

    def mapped(self, matrix: Array) -> Evidence:
        """The evidence about modes @ matrix."""
        covariance = None if self.covariance is None else matrix.T @ self.covariance @ matrix
        return Evidence(self.mean @ matrix, covariance, matrix.T @ self.prior @ matrix)

    def under(self, prior: Array) -> Evidence:
        """The same likelihood, held under another reference prior."""
        if self.covariance is None or np.array_equal(prior, self.prior):
            return Evidence(self.mean, self.covariance, prior)
        change = np.linalg.inv(prior) - np.linalg.inv(self.prior)
        shrink = np.linalg.inv(np.eye(len(prior)) + self.covariance @ change)
        covariance = shrink @ self.covariance
        return Evidence(times_vector(shrink, self.mean), (covariance + covariance.mT) / 2, prior)

    def reference_log_density(self) -> float:
        """The log density of `mean` under the reference prior."""
        squares = np.vdot(self.mean, np.linalg.solve(self.prior, self.mean.T).T)
        constant = np.linalg.slogdet(self.prior)[1] + len(self.prior) * LOG_2PI
        return -float(squares + len(self.mean) * constant) / 2

    def log_ratio(self, prior: Array) -> float:
        """How much the log likelihood of the data grows if the reference prior becomes `prior`."""
        return float(self.log_ratios(prior).sum())

    def log_ratios(self, prior: Array) -> Array:
        """The same by step."""
        change = np.linalg.inv(prior) - np.linalg.inv(self.prior)
        volume = np.linalg.slogdet(prior)[1] - np.linalg.slogdet(self.prior)[1]
        log_dets = np.linalg.slogdet(np.eye(len(prior)) + self.covariances @ change)[1]
        quadratic = np.vecdot(self.mean @ change, self.under(prior).mean)
        return -(quadratic + log_dets + volume) / 2

    def standardised(self, scale: Array) -> Evidence:
        return self.mapped(np.diag(1 / scale)).under(np.eye(len(scale)))

    def placed(self, rows: Array, count: int, others: Evidence | None = None) -> Evidence:
        """These steps at `rows` of `count` steps; the rest are empty, or those of `others`."""
        mean = np.zeros((count, len(self.prior)))
        covariance = np.tile(self.prior, (count, 1, 1))
        if others is not None:
            rest = np.delete(np.arange(count), rows)
            kept = others[rest].under(self.prior)
            mean[rest] = kept.mean
            covariance[rest] = kept.covariances
        mean[rows] = self.mean
        covariance[rows] = self.covariances
        return Evidence(mean, covariance if covariance.any() else None, self.prior)

    def __getitem__(self, rows: Array | slice) -> Evidence:
        covariance = self.covariances[rows]
        return Evidence(self.mean[rows], covariance if covariance.any() else None, self.prior)

    def as_noise(self) -> tuple[Array, Array]:
        """Mode by mode: the factor that turns `mean` into an unbiased value, and its noise."""
        left = self.unexplained
        seen = left < UNSEEN
        boost = np.where(seen, 1 / (1 - left.clip(max=UNSEEN)), 0.0)
        return boost, np.where(seen, left * boost, UNSEEN_NOISE) * np.diag(self.prior)


def _mean_squares(z: Array) -> Array:
    squares = np.nansum(z**2, axis=0) / np.isfinite(z).sum(axis=0).clip(1)
    return np.where(squares > 0, squares, 1.0)

"""How far the modes would differ in another record of the same length, persistence and gaps.

The covariance of all the factors is redrawn from its sampling distribution, and the modes are
found again in each draw. Unlike a first-order formula, this holds where two variances are close.
"""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.special import expit, logit, ndtri

from climate_oilmm.core.arrays import Array
from climate_oilmm.core.residual.persistence import Persistence
from climate_oilmm.core.significance import LEVEL, largest_by_chance, steps_per_sample
from climate_oilmm.core.threads import one_blas_thread
from climate_oilmm.model.analysis.rotation import principal_axes, some_of, varimax
from climate_oilmm.model.fitted import Fitted

DRAWS = 120
SAMPLED_PLACES = 500
BAND = 16384
# Patterns as congruent as this are commonly taken to be the same.
STEADY = 0.95
# Two equal variances have error bars that part one time in three. Widened so, it is one in twenty.
BAR_WIDTH = np.sqrt(-np.log(LEVEL))


@dataclass(frozen=True)
class Sampling:
    """The principal axes of all factors, over the steps `t` that were fitted.

    `to_axes` takes factors to `scores`, in standard deviations. `known` is the share of each
    score's variance that the values of its step settle: 1 without gaps.
    """

    fitted: Fitted
    t: Array
    to_axes: Array
    variance: Array
    scores: Array
    known: Array

    @classmethod
    def of(cls, fitted: Fitted) -> Sampling:
        state = fitted.state
        record = fitted.state.factors.record
        rows = state.seen[state.seen < fitted.report.steps]
        m = state.factors.n_modes
        factors = record.factors[rows]
        doubt = record.variance[rows]
        unseen = np.diag(doubt.mean(axis=0))
        unseen[:m, :m] = record.evidence.covariances[rows].mean(axis=0)
        second = factors.T @ factors / len(rows) + unseen
        to_axes, variance = principal_axes(second, state.geometry[0])
        known = (1 - doubt @ to_axes**2).clip(1e-6)
        return cls(fitted, state.time.steps[rows], to_axes, variance, factors @ to_axes, known)

    @cached_property
    def persistence(self) -> Persistence:
        return Persistence.of(self.scores, self.t, pooled_pairs=0)

    @cached_property
    def mix(self) -> Array:
        """(mode, axis): each shown pattern, as a sum of the axes' patterns per s.d."""
        unit = self.fitted.report.unit
        return np.linalg.solve(unit, self.to_axes[: len(unit)])

    @cached_property
    def shown(self) -> Array:
        """(mode, axis): the shown patterns in orthonormal coordinates."""
        return self.mix * np.sqrt(self.variance)

    @cached_property
    def spread(self) -> Array:
        """Each shown mode's true standard deviation: above 1 by what gaps hide of it."""
        unit = self.fitted.report.unit
        return np.linalg.norm(np.linalg.inv(self.to_axes)[:, : len(unit)] @ unit, axis=0)

    @cached_property
    def error(self) -> Array:
        """(axis, axis): the standard error of the scores' covariance, heavy tails included."""
        squares = self.scores**2
        scatter = squares.T @ squares
        np.fill_diagonal(scatter, np.sum((squares - self.known) ** 2, axis=0))
        slow = steps_per_sample(self.persistence, self.persistence, self.t)
        return np.sqrt(scatter * slow) / (self.known.T @ self.known)

    @cached_property
    def draws(self) -> tuple[Array, Array]:
        """The patterns, (draw, mode, axis) like `shown`, and the variance of the whole field."""
        state = self.fitted.state
        size = len(self.variance)
        m = len(self.mix)
        normals = np.random.default_rng(0).standard_normal((DRAWS // 2, size, size))
        normals = np.triu(normals) + np.triu(normals, 1).mT
        spread = np.sqrt(np.outer(self.variance, self.variance))
        covariance = (np.eye(size) + np.concatenate([normals, -normals]) * self.error) * spread
        variance, axes = (part[..., ::-1] for part in np.linalg.eigh(covariance))
        axes = axes * np.where(axes.diagonal(axis1=1, axis2=2) < 0, -1, 1)[:, None]
        loadings = (axes * np.sqrt(variance.clip(0))[:, None]).mT
        total = variance.clip(0).sum(axis=1) + state.outputs.weights @ state.remainder.variance
        if self.fitted.report.rotation != "varimax":
            return self.mix @ loadings, total
        places = self._orthonormal(some_of(state.outputs.active, SAMPLED_PLACES))
        # Each search starts nearest to the shown patterns, which keeps their order and signs.
        left, _, right = np.linalg.svd(self.shown @ loadings[:, :m].mT)
        near = left @ right @ loadings[:, :m]
        turned = np.array([varimax(draw @ places, 1e-5) @ draw for draw in near])
        return turned / self.spread[:, None], total

    @one_blas_thread()
    def basis_std(self) -> Array:
        """(mode, output): from mixing with other patterns, and from each place's own remainder."""
        state = self.fitted.state
        report = self.fitted.report
        moved = (self.draws[0] * self.spread[:, None] - self.shown).swapaxes(0, 1)
        covariance = moved.mT @ moved / DRAWS
        modes = self.scores @ np.linalg.pinv(self.mix)
        persistence = Persistence.of(modes, self.t, pooled_pairs=0)
        variance = np.empty((len(self.mix), len(report.count)))
        for start in range(0, len(report.count), BAND):
            at = slice(start, start + BAND)
            own = state.remainder.variance[at] / report.count[at].clip(1)
            slow = steps_per_sample(persistence, state.remainder.persistence[at], self.t)
            patterns = self._orthonormal(at)
            mixing = [np.sum(each @ patterns * patterns, axis=0) for each in covariance]
            variance[:, at] = mixing + own * slow / np.mean(modes**2, axis=0)[:, None]
        return np.where(state.outputs.kept, np.sqrt(variance), np.nan)

    def share_limits(self) -> tuple[Array, Array]:
        """The 95 % limits of each mode's share of the variance."""
        share = self.fitted.report.explained
        patterns, total = self.draws
        drawn = _log_odds(np.sum(patterns**2, axis=2) / total[:, None])
        found = _log_odds(np.sum(self.shown**2, axis=1) / total.mean())
        # A record flatters its leading patterns as the draws flatter theirs.
        bias = drawn.mean(axis=0) - found
        reach = -ndtri(LEVEL / 2) * drawn.std(axis=0)
        # The share that is reported leaves out what gaps hide of a mode.
        whole = _log_odds(np.sum(self.shown**2, axis=1) * self.spread**2 / total.mean())
        low = np.minimum(_log_odds(share), whole) - bias.clip(0) - reach
        return expit(low), expit(np.maximum(_log_odds(share), whole) - bias.clip(max=0) + reach)

    def distinct(self) -> Array:
        """By North et al. (1982): the error bar of the variance touches neither neighbour's."""
        if self.fitted.report.rotation == "varimax":
            patterns = self.draws[0]
            lengths = np.linalg.norm(patterns, axis=2) * np.linalg.norm(self.shown, axis=1)
            return np.mean(np.sum(patterns * self.shown, axis=2) / lengths, axis=0) > STEADY
        bar = BAR_WIDTH * self.variance * np.diag(self.error)
        apart = np.r_[True, -np.diff(self.variance) > bar[1:] + bar[:-1], True]
        return self._mostly(apart[1:] & apart[:-1])

    def above_noise(self) -> Array:
        """Each axis against places that vary on their own by all that earlier axes leave."""
        state = self.fitted.state
        report = self.fitted.report
        m = len(self.mix)
        places = some_of(state.outputs.active, 10 * SAMPLED_PLACES)
        p = state.outputs.votes.sum()
        n = len(self.t) - len(state.climatology.coefficients)
        squares = self._orthonormal(places) ** 2 * self.variance[:, None]
        own = state.remainder.variance[places]
        seen = report.count[places] / len(self.t)
        frequencies = (np.arange(400)[:, None] + 0.5) / 800
        of_axes = self.persistence.spectrum(frequencies)
        of_places = state.remainder.persistence[places].spectrum(frequencies)
        passed = np.zeros(len(self.variance), bool)
        for k in range(min(m, int(p) - 1, n - 1)):
            left = (squares[k:].sum(axis=0) + own).clip(1e-300)
            spectrum = of_axes[:, k:] @ (squares[k:] @ (1 / left)) + of_places @ (own / left)
            # With gaps, the patterns are those of the signal alone.
            found = p * np.mean(seen * squares[k] / left) + (not state.factors.by_weights)
            if found <= largest_by_chance(spectrum / len(places), n - k, p - k) * p / (p - k):
                break
            passed[k] = True
        return self._mostly(passed)

    def _mostly(self, marked: Array) -> Array:
        """Which modes have a series that is mostly made of the marked axes."""
        return self.mix**2 @ marked > np.sum(self.mix**2, axis=1) / 2

    def _orthonormal(self, outputs: Array | slice) -> Array:
        """(axis, output): the axes' patterns, of unit length under the weights."""
        patterns = self.fitted.state.factors.patterns[:, outputs]
        return np.linalg.solve(self.to_axes * np.sqrt(self.variance), patterns)


def _log_odds(share: Array) -> Array:
    return logit(share.clip(1e-12, 1 - 1e-12))

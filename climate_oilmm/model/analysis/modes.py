"""Rotation of the modes, and their sampling uncertainty.

A rotation changes only the `Report`, so it changes no prediction. For the uncertainty, the
covariance of all the factors is redrawn from its sampling distribution, and the modes are found
again in each draw. Unlike a first-order formula, this holds where two variances are close.
"""

from dataclasses import replace
from functools import cached_property

import numpy as np
from scipy.special import expit, logit, ndtri

from climate_oilmm.core.arrays import Array, evenly_spaced
from climate_oilmm.core.residual.persistence import Persistence
from climate_oilmm.core.significance import LEVEL, largest_by_chance, steps_per_sample
from climate_oilmm.core.threads import one_blas_thread
from climate_oilmm.errors import InputError
from climate_oilmm.model.fitted import Fitted, signs_of

# Varimax converges linearly, and slowly where two rotations are about as simple.
MAX_VARIMAX_ITERATIONS = 2000
# Varimax sums over places, and an even sample of this many gives the same rotation.
VARIMAX_PLACES = 20_000
# In antithetic pairs. A standard error from this many is good to about a tenth.
N_DRAWS = 120
# Each draw is rotated anew, so it takes fewer places.
PLACES_PER_DRAW = 500
# The test against noise averages over places, and this many settle the averages.
NOISE_TEST_PLACES = 5000
# Bounds the temporaries of `basis_std`, which are (lag, output).
OUTPUTS_PER_BAND = 16384
# Patterns with this congruence coefficient are commonly taken to be the same.
MIN_CONGRUENCE = 0.95
# Two equal variances have error bars that part one time in three. Widened so, it is one in twenty.
ERROR_BAR_WIDTH = np.sqrt(-np.log(LEVEL))


def rotated(fitted: Fitted, method: str) -> Fitted:
    if method not in ("principal", "varimax"):
        raise InputError(f"There is no rotation {method!r}. Choose 'principal' or 'varimax'.")
    state = fitted.state
    m = state.factors.n_modes
    patterns = state.factors.patterns[:m]
    gram = state.geometry[0][:m, :m]
    unit, _ = principal_axes(np.atleast_2d(np.cov(fitted.modes.T, bias=True)), gram)
    if method == "varimax":
        places = _thinned(state.outputs.active, VARIMAX_PLACES)
        unit = unit @ varimax(np.linalg.solve(unit, patterns[:, places])).T
    back = np.linalg.inv(unit)
    variance = np.diag(back @ gram @ back.T)
    order = np.argsort(-variance)
    unit = (unit * signs_of(back @ patterns, state))[:, order]
    explained = fitted.report.explained.sum() * variance[order] / variance.sum()
    report = replace(fitted.report, unit=unit, explained=explained, rotation=method)
    return replace(fitted, report=report)


def principal_axes(covariance: Array, gram: Array) -> tuple[Array, Array]:
    """What takes factors to principal components of unit variance, and the variance of each."""
    root = np.linalg.cholesky(gram)
    variance, axes = np.linalg.eigh(root.T @ covariance @ root)
    variance = variance[::-1].clip(1e-14 * variance[-1])
    return root @ axes[:, ::-1] / np.sqrt(variance), variance


def varimax(loadings: Array, tolerance: float = 1e-10) -> Array:
    """The rotation R for which R @ loadings, (mode, place), is simplest (Kaiser, 1958).

    Each place's loadings are scaled to unit length first, so its weight drops out.
    """
    loadings = loadings / np.linalg.norm(loadings, axis=0).clip(1e-300)
    rotation = np.eye(len(loadings))
    criterion = 0.0
    for _ in range(MAX_VARIMAX_ITERATIONS):
        simple = rotation @ loadings
        squares = simple * simple
        gradient = simple * (squares - squares.mean(axis=1, keepdims=True)) @ loadings.T
        left, sizes, right = np.linalg.svd(gradient)
        rotation = left @ right
        if sizes.sum() - criterion <= tolerance * sizes.sum():
            break
        criterion = sizes.sum()
    return rotation


def _thinned(marked: Array, most: int) -> Array:
    """The positions of the marked outputs, evenly thinned."""
    found = np.flatnonzero(marked)
    return found[evenly_spaced(len(found), most)]


class Sampling:
    """The principal axes of all factors, over the steps `t` that were fitted."""

    def __init__(self, fitted: Fitted) -> None:
        self.state = state = fitted.state
        self.report = report = fitted.report
        record = state.factors.record
        rows = state.seen[state.seen < report.steps]
        m = state.factors.n_modes
        factors = record.factors[rows]
        unseen = np.diag(record.variance[rows].mean(axis=0))
        unseen[:m, :m] = record.evidence.covariances[rows].mean(axis=0)
        second = factors.T @ factors / len(rows) + unseen
        self.t = state.time.steps[rows]
        self.to_axes, self.variance = principal_axes(second, state.geometry[0])
        # In standard deviations.
        self.scores = factors @ self.to_axes
        self.persistence = Persistence.of(self.scores, self.t, pooled_pairs=0)
        # (mode, axis): each shown pattern as a sum of the axes' patterns per s.d., and the same in
        # orthonormal coordinates.
        self.mix = np.linalg.solve(report.unit, self.to_axes[:m])
        self.shown = self.mix * np.sqrt(self.variance)
        # Each shown mode's true standard deviation: above 1 by what gaps hide of it.
        self.spread = np.linalg.norm(np.linalg.inv(self.to_axes)[:, :m] @ report.unit, axis=0)
        # The share of each score's variance that the values of its step determine: 1 without gaps.
        known = (1 - record.variance[rows] @ self.to_axes**2).clip(1e-6)
        squares = self.scores**2
        scatter = squares.T @ squares
        np.fill_diagonal(scatter, np.sum((squares - known) ** 2, axis=0))
        inflation = steps_per_sample(self.persistence, self.persistence, self.t)
        # (axis, axis): the standard error of the scores' covariance, heavy tails included.
        self.error = np.sqrt(scatter * inflation) / (known.T @ known)

    @cached_property
    def draws(self) -> tuple[Array, Array]:
        """The patterns, (draw, mode, axis) like `shown`, and the variance of the whole field."""
        state = self.state
        size = len(self.variance)
        m = len(self.mix)
        normals = np.random.default_rng(0).standard_normal((N_DRAWS // 2, size, size))
        normals = np.triu(normals) + np.triu(normals, 1).mT
        spread = np.sqrt(np.outer(self.variance, self.variance))
        covariance = (np.eye(size) + np.concatenate([normals, -normals]) * self.error) * spread
        variance, axes = np.linalg.eigh(covariance)
        variance = variance[:, ::-1].clip(0)
        axes = axes[..., ::-1]
        axes = axes * np.where(axes.diagonal(axis1=1, axis2=2) < 0, -1, 1)[:, None]
        loadings = (axes * np.sqrt(variance)[:, None]).mT
        total = variance.sum(axis=1) + state.outputs.weights @ state.remainder.variance
        if self.report.rotation != "varimax":
            return self.mix @ loadings, total
        places = self._orthonormal(_thinned(state.outputs.active, PLACES_PER_DRAW))
        # Each search starts nearest to the shown patterns, which keeps their order and signs.
        left, _, right = np.linalg.svd(self.shown @ loadings[:, :m].mT)
        near = left @ right @ loadings[:, :m]
        simple = np.array([varimax(draw @ places, 1e-5) @ draw for draw in near])
        return simple / self.spread[:, None], total

    @one_blas_thread()
    def basis_std(self) -> Array:
        """(mode, output): from mixing with other patterns, and from each place's own remainder."""
        state = self.state
        moved = (self.draws[0] * self.spread[:, None] - self.shown).swapaxes(0, 1)
        covariance = moved.mT @ moved / N_DRAWS
        modes = self.scores @ np.linalg.pinv(self.mix)
        persistence = Persistence.of(modes, self.t, pooled_pairs=0)
        variance = np.empty((len(self.mix), len(self.report.count)))
        for start in range(0, len(self.report.count), OUTPUTS_PER_BAND):
            at = slice(start, start + OUTPUTS_PER_BAND)
            own = state.remainder.variance[at] / self.report.count[at].clip(1)
            inflation = steps_per_sample(persistence, state.remainder.persistence[at], self.t)
            patterns = self._orthonormal(at)
            mixing = [np.sum(each @ patterns * patterns, axis=0) for each in covariance]
            variance[:, at] = mixing + own * inflation / np.mean(modes**2, axis=0)[:, None]
        return np.where(state.outputs.kept, np.sqrt(variance), np.nan)

    def share_limits(self) -> tuple[Array, Array]:
        """The 95 % limits of each mode's share of the variance."""
        patterns, total = self.draws
        drawn = _log_odds(np.sum(patterns**2, axis=2) / total[:, None])
        found = np.sum(self.shown**2, axis=1) / total.mean()
        # Leading sample eigenvalues are biased high, in the record as in the draws.
        bias = drawn.mean(axis=0) - _log_odds(found)
        half_width = -ndtri(LEVEL / 2) * drawn.std(axis=0)
        # The share that is reported leaves out what gaps hide of a mode.
        low, high = _log_odds(np.sort([self.report.explained, found * self.spread**2], axis=0))
        return expit(low - bias.clip(0) - half_width), expit(high - bias.clip(max=0) + half_width)

    def distinct(self) -> Array:
        """By North et al. (1982): the error bar of the variance touches neither neighbour's."""
        if self.report.rotation == "varimax":
            patterns = self.draws[0]
            lengths = np.linalg.norm(patterns, axis=2) * np.linalg.norm(self.shown, axis=1)
            return np.mean(np.sum(patterns * self.shown, axis=2) / lengths, axis=0) > MIN_CONGRUENCE
        bar = ERROR_BAR_WIDTH * self.variance * np.diag(self.error)
        apart = np.r_[True, -np.diff(self.variance) > bar[1:] + bar[:-1], True]
        return self._mostly(apart[1:] & apart[:-1])

    def above_noise(self) -> Array:
        """Each axis against places that vary on their own by all that earlier axes leave.

        It must pass the limit for white noise both as it is and after prewhitening. A limit for red
        noise would be set by a few stations' drifts, which say nothing of a faster mode.
        """
        state = self.state
        m = len(self.mix)
        places = _thinned(state.outputs.active, NOISE_TEST_PLACES)
        p = state.outputs.duplicate_weights.sum()
        squares = self._orthonormal(places) ** 2 * self.variance[:, None]
        own = state.remainder.variance[places]
        seen = self.report.count[places] / len(self.t)
        # Chance correlations are largest if each shorter record lies within each longer one.
        pairs = 2 * np.arange(len(seen)) + 1
        steps = len(self.t) - len(state.climatology.coefficients)
        n = steps / np.average(1 / np.sort(seen), weights=pairs)
        frequencies = (np.arange(400)[:, None] + 0.5) / 800
        of_axes = self.persistence.spectrum(frequencies)
        of_places = state.remainder.persistence[places].spectrum(frequencies)
        passed = np.zeros(len(self.variance), bool)
        for k in range(min(m, int(p) - 1, int(n) - 1)):
            left = (squares[k:].sum(axis=0) + own).clip(1e-300)
            spectrum = of_axes[:, k:] @ (squares[k:] @ (1 / left)) + of_places @ (own / left)
            shares = seen * squares[k] / left * p / len(places)
            found = shares.sum()
            if not state.factors.by_weights:
                # The patterns are the signal's alone, and a place's own part of it is like noise.
                found += 1 - shares @ shares / max(found, 1e-300)
            prewhitened = found * np.mean(of_axes[:, k] / spectrum) * len(places)
            if min(found, prewhitened) <= largest_by_chance(n - k, p - k) * p / (p - k):
                break
            passed[k] = True
        return self._mostly(passed)

    def _mostly(self, marked: Array) -> Array:
        """Which modes have a series that is mostly made of the marked axes."""
        return self.mix**2 @ marked > np.sum(self.mix**2, axis=1) / 2

    def _orthonormal(self, outputs: Array | slice) -> Array:
        """(axis, output): the axes' patterns, of unit length under the weights."""
        patterns = self.state.factors.patterns[:, outputs]
        return np.linalg.solve(self.to_axes * np.sqrt(self.variance), patterns)


def _log_odds(share: Array) -> Array:
    return logit(share.clip(1e-12, 1 - 1e-12))

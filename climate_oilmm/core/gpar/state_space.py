"""A sum of Matern kernels plus noise, factorised by a Kalman filter in linear time.

The model is  state[t+1] = A[t] state[t] + N(0, Q[t])  and  value[t] = h . state[t] + N(0, noise).
The filter's covariances come from one banded Cholesky factorisation, and all else is a linear
recursion. The backward ones are those of the disturbance smoother (Durbin and Koopman, Time Series
Analysis by State Space Methods).
"""

from functools import cache, cached_property, reduce

import numpy as np
from scipy.linalg import block_diag, cholesky_banded

from climate_oilmm.core.arrays import Array, symmetric_root
from climate_oilmm.core.gpar.chain import Steps
from climate_oilmm.core.recursion import Recursion, as_band, product

# For each smoothness: the drift of (value, derivatives) plus the identity, which is nilpotent,
# and the stationary covariance, with time in units of scale / sqrt(2 nu).
_FORMS = {
    0.5: (np.zeros((1, 1)), np.eye(1)),
    1.5: (np.array([[1.0, 1], [-1, -1]]), np.eye(2)),
    2.5: (
        np.array([[1.0, 1, 0], [0, 1, 1], [-1, -3, -2]]),
        np.array([[1, 0, -1 / 3], [0, 1 / 3, 0], [-1 / 3, 0, 1]]),
    ),
}
# As a share of a term's variance. Q is inverted, and is singular where a time is repeated.
LEAST_STATE_NOISE = 1e-10


@cache
def _structure(smoothness: tuple[float, ...]) -> tuple[Array, Array, Array]:
    """Each state's term, and the block diagonals of the terms' two matrices."""
    nilpotents, covariances = zip(*(_FORMS[nu] for nu in smoothness), strict=True)
    term = np.repeat(np.arange(len(smoothness)), [len(block) for block in covariances])
    return term, block_diag(*nilpotents), block_diag(*covariances)


class StateSpaceProcess:
    """`terms` has the smoothness, log variance and log scale of each Matern term.

    `h` adds up the `firsts` of the terms' states, which are their values.
    """

    def __init__(self, terms: list[tuple[float, ...]], steps: Steps, noise: Array) -> None:
        # Without any, one of no variance keeps the arrays from being empty.
        smoothness, log_variance, log_scale = np.transpose(terms or [(0.5, -100.0, 0.0)])
        term, self.nilpotent, correlation = _structure(tuple(smoothness))
        self.t = steps.t
        self.state_size = len(term)
        self.firsts = np.searchsorted(term, range(len(smoothness)))
        self.h = np.zeros(self.state_size)
        self.h[self.firsts] = 1.0
        self.rates = (np.sqrt(2 * smoothness) * np.exp(-log_scale))[term, None]
        self.stationary = np.exp(log_variance)[term] * correlation
        gaps, kind = steps.gaps
        A = self._transitions(gaps)
        Q = self._innovations(A)
        self.A = A.take(kind, axis=0)
        self.filtered = self._filtered_covariances(A, Q, kind[:-1], noise)
        # The covariance of each predicted state with its value.
        with_value = product(self.A, product(self.filtered, (self.h @ A).take(kind, 0)[..., None]))
        with_value = with_value[:-1, :, 0] + (Q @ self.h).take(kind[:-1], axis=0)
        with_value = np.concatenate([[self.stationary @ self.h], with_value])
        variance = with_value.dot(self.h) + noise
        self.std = np.sqrt(variance)
        self.gain = (with_value / variance[:, None])[:, :, None]
        self.onward_gain = product(self.A, self.gain)
        self.recursion = Recursion(self.A - self.onward_gain * self.h)

    def _transitions(self, gaps: Array) -> Array:
        """A: the exponential of the drift, whose series ends since a part is nilpotent."""
        s = gaps[..., None, None] * self.rates
        series = s * (self.nilpotent + s / 2 * (self.nilpotent @ self.nilpotent))
        return np.exp(-s) * (np.eye(self.state_size) + series)

    def _innovations(self, A: Array) -> Array:
        """Q."""
        return self.stationary - A @ self.stationary @ A.mT

    def _filtered_covariances(self, A: Array, Q: Array, kind: Array, noise: Array) -> Array:
        """From the states' block-tridiagonal posterior precision.

        Eliminating the earlier states leaves a state's filtered precision, plus the next one's
        A' Q^-1 A, as the square of its block of the Cholesky factor.
        """
        spread = np.sqrt(self.stationary.diagonal())
        scale = spread * spread[:, None]
        # The first state's innovation is all of it.
        values, vectors = np.linalg.eigh(np.concatenate([[self.stationary], Q]) / scale)
        inverse = (vectors / np.maximum(values, LEAST_STATE_NOISE)[:, None]) @ vectors.mT / scale
        coupling = inverse[1:] @ A
        onward = (A.mT @ coupling).take(kind, axis=0)
        diagonal = self.h * self.h[:, None] / noise[:, None, None]
        diagonal[0] += inverse[0]
        diagonal[1:] += inverse[1:].take(kind, axis=0)
        diagonal[:-1] += onward
        band = as_band(diagonal, -coupling.take(kind, axis=0))
        factor = cholesky_banded(band, overwrite_ab=True, lower=True, check_finite=False)
        size = self.state_size
        roots = np.zeros(diagonal.shape)
        for column in range(size):
            roots[:, column:, column] = factor[: size - column, column::size].T
        precision = product(roots, roots.mT)
        precision[:-1] -= onward
        return 1 / precision if size == 1 else np.linalg.inv(precision)

    def filter(self, values: Array) -> tuple[Array, Array]:
        """L^-1 values, where L L' is the covariance, and the predicted states, (n + 1, s, column).

        The last of those is the last filtered one, and all that `mean_at` needs of the values.
        """
        states = np.empty((len(values) + 1, self.state_size, values.shape[1]))
        states[0] = 0.0
        np.multiply(self.onward_gain, values[:, None], out=states[1:])
        states = self.recursion.forward(states)
        white = reduce(np.subtract, (states[:-1, first] for first in self.firsts), values)
        white *= 1 / self.std[:, None]
        return white, states

    def whiten(self, values: Array) -> Array:
        return self.filter(values)[0]

    def whiten_transposed(self, white: Array) -> Array:
        return self._solved(self._adjoints(white))

    def _adjoints(self, white: Array) -> Array:
        """Of the predicted states."""
        own = np.empty((len(white) + 1, self.state_size, white.shape[1]))
        own[-1] = 0.0
        np.multiply((self.h / self.std[:, None])[:, :, None], white[:, None], out=own[:-1])
        return self.recursion.backward(own)

    def _solved(self, adjoints: Array) -> Array:
        """From adjoints[t] = A' adjoints[t + 1] + h solved[t]."""
        carried = product(self.A.mT[:, :1], adjoints[1:])[:, 0]
        return np.subtract(adjoints[:-1, 0], carried, out=carried)

    @cached_property
    def _adjoint_covariances(self) -> Array:
        """N[t] = F' N[t + 1] F + h h' / variance, for the filter's links F, in its s^2 entries."""
        links = self.recursion.links
        size = self.state_size
        squared = links[:, :, None, :, None] * links[:, None, :, None, :]
        own = np.outer(np.append(self.std**-2, 0.0), np.outer(self.h, self.h))[:, :, None]
        entries = Recursion(squared.reshape(-1, size**2, size**2)).backward(own)
        return entries.reshape(-1, size, size)

    @cached_property
    def precision_diagonal(self) -> Array:
        gain = self.onward_gain
        return self.std**-2 + (gain.mT @ self._adjoint_covariances[1:] @ gain)[:, 0, 0]

    def gradients(self, white: Array, states: Array, weights: Array) -> tuple[Array, Array, Array]:
        """Differentiate -(log|K| + trace(V' K^-1 V weights)) / 2, given `filter(V)`.

        Returns K^-1 V weights, and derivatives by each step's noise and each term's two parameters.
        """
        adjoints = self._adjoints(white)
        weighted = (adjoints.reshape(-1, len(weights)) @ weights).reshape(adjoints.shape)
        solved = self._solved(weighted)
        carried = np.sum(np.vecdot(adjoints[1:], solved[:, None]) * self.A[:, :, 0], axis=1)
        by_noise = (np.vecdot(adjoints[:-1, 0], solved) - carried - self.precision_diagonal) / 2

        # With Q = P - A P A' for the stationary P, both parameters act through A and P alone.
        by_Q = (np.vecdot(weighted[:, :, None], adjoints[:, None]) - self._adjoint_covariances) / 2
        through_A = by_Q[1:] @ self.A
        with_error = np.vecdot(weighted[1:], white[:, None]) * self.std[:, None]
        by_A = np.vecdot(weighted[1:, :, None], states[:-1, None])
        by_A += with_error[:, :, None] * self.gain.mT
        by_A += 2 * through_A @ (self.filtered - self.stationary)
        # A's derivative by a log scale is minus the drift, times the gap, times A.
        drift = self.rates * (self.nilpotent - np.eye(self.state_size))
        gaps = np.diff(self.t, append=self.t[-1])
        by_scale = -drift * np.einsum("t,tij,tkj->ik", gaps, by_A, self.A)
        by_variance = (by_Q.sum(axis=0) - (self.A.mT @ through_A).sum(axis=0)) * self.stationary
        by_state = np.column_stack([by_variance.sum(axis=1), by_scale.sum(axis=1)])
        return solved, by_noise, np.add.reduceat(by_state, self.firsts)

    def mean_at(self, x: Array, summary: Array) -> Array:
        """At later times, for each column of the last state that `filter` gave."""
        return self.h @ self._transitions(x[:, 0] - self.t[-1]) @ summary

    def covariance_at(self, x: Array) -> Array:
        """At later times, without the noise: the prior's, less what the last state explains."""
        prior = self.h @ self._transitions(np.abs(x - x.T)) @ (self.stationary @ self.h)
        onward = self.h @ self._transitions(x[:, 0] - self.t[-1])
        return prior - onward @ (self.stationary - self.filtered[-1]) @ onward.T

    def deviations_at(self, x: Array, normals: Array) -> Array:
        """Draws with that covariance, in linear time, from normals (1 + len(x), s, draw)."""
        A = self._transitions(np.diff(x[:, 0], prepend=self.t[-1]))
        covariances = np.concatenate([self.filtered[-1:], self._innovations(A)])
        return self.h @ Recursion(A).forward(product(symmetric_root(covariances), normals))[1:]

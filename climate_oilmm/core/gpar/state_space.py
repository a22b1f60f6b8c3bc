"""A sum of Matern kernels plus noise, factorised by a Kalman filter in linear time.

The model is  state[t+1] = A[t] state[t] + N(0, Q[t])  and  value[t] = h . state[t] + N(0, noise).
The filter's covariances come from one banded Cholesky factorisation, and all else is a linear
recursion. The backward ones are those of the disturbance smoother (Durbin and Koopman, Time Series
Analysis by State Space Methods).
"""

from functools import cached_property, reduce

import numpy as np
from scipy.linalg import cholesky_banded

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


class StateSpaceProcess:
    """`terms` has the smoothness, log variance and log scale of each Matern term.

    `h` adds up each term's first state, which is its value.
    """

    def __init__(self, terms: list[tuple[float, ...]], steps: Steps, noise: Array) -> None:
        # Without any, one of no variance keeps the arrays from being empty.
        self.terms = terms or [(0.5, -100.0, 0.0)]
        self.last = steps.t[-1]
        ends = np.cumsum([0] + [len(_FORMS[nu][1]) for nu, _, _ in self.terms])
        self.blocks = list(map(slice, ends[:-1], ends[1:]))
        self.state_size = int(ends[-1])
        self.h = np.zeros(self.state_size)
        self.stationary = np.eye(self.state_size)
        for (nu, log_variance, _), block in zip(self.terms, self.blocks, strict=True):
            self.h[block.start] = 1.0
            self.stationary[block, block] = np.exp(log_variance) * _FORMS[nu][1]
        gaps, kind = steps.gaps
        A, by_scale, Q = self._transitions(gaps)
        self.A = A[kind]
        self.A_by_scale = by_scale[kind]
        self.filtered = self._filtered_covariances(A, Q, kind[:-1], noise)
        predicted = self.A @ self.filtered @ self.A.mT + Q[kind]
        with_value = np.vstack([self.stationary @ self.h, predicted[:-1] @ self.h])
        variance = with_value @ self.h + noise
        self.std = np.sqrt(variance)
        self.gain = (with_value / variance[:, None])[:, :, None]
        self.onward_gain = self.A @ self.gain
        self.recursion = Recursion(self.A - self.onward_gain * self.h)

    def _transitions(self, gaps: Array) -> tuple[Array, Array, Array]:
        """A, its derivative by the log scales, and Q."""
        A, by_scale = np.zeros((2, len(gaps), *self.stationary.shape))
        for (nu, _, log_scale), block in zip(self.terms, self.blocks, strict=True):
            nilpotent = _FORMS[nu][0]
            identity = np.eye(len(nilpotent))
            s = (gaps * np.sqrt(2 * nu) * np.exp(-log_scale))[:, None, None]
            step = np.exp(-s) * (identity + s * nilpotent + s**2 / 2 * (nilpotent @ nilpotent))
            A[:, block, block] = step
            by_scale[:, block, block] = s * (identity - nilpotent) @ step
        return A, by_scale, self.stationary - A @ self.stationary @ A.mT

    def _filtered_covariances(self, A: Array, Q: Array, kind: Array, noise: Array) -> Array:
        """From the states' block-tridiagonal posterior precision.

        Eliminating the earlier states leaves a state's filtered precision, plus the next one's
        A' Q^-1 A, as the square of its block of the Cholesky factor.
        """
        scale = np.sqrt(np.outer(np.diag(self.stationary), np.diag(self.stationary)))
        values, vectors = np.linalg.eigh(Q / scale)
        inverse = (vectors / values.clip(LEAST_STATE_NOISE)[:, None]) @ vectors.mT / scale
        onward = (A.mT @ inverse @ A)[kind]
        diagonal = np.outer(self.h, self.h) / noise[:, None, None]
        diagonal[0] += np.linalg.inv(self.stationary)
        diagonal[1:] += inverse[kind]
        diagonal[:-1] += onward
        band = as_band(diagonal, -(inverse @ A)[kind])
        factor = cholesky_banded(band, overwrite_ab=True, lower=True, check_finite=False)
        size = self.state_size
        roots = np.zeros_like(diagonal)
        for column in range(size):
            roots[:, column:, column] = factor[: size - column, column::size].T
        precision = roots @ roots.mT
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
        white = reduce(np.subtract, (states[:-1, block.start] for block in self.blocks), values)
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
        by_scale = (by_A * self.A_by_scale).sum(axis=0)
        by_variance = (by_Q.sum(axis=0) - (self.A.mT @ through_A).sum(axis=0)) * self.stationary
        by_terms = np.array([[by_variance[b, b].sum(), by_scale[b, b].sum()] for b in self.blocks])
        return solved, by_noise, by_terms

    def mean_at(self, x: Array, summary: Array) -> Array:
        """At later times, for each column of the last state that `filter` gave."""
        return self.h @ self._transitions(x[:, 0] - self.last)[0] @ summary

    def covariance_at(self, x: Array) -> Array:
        """At sorted later times, without the noise."""
        size = (len(x) + 1) * self.state_size
        root = self.deviations_at(x, np.eye(size).reshape(-1, self.state_size, size))
        return root @ root.T

    def deviations_at(self, x: Array, normals: Array) -> Array:
        """Draws with that covariance, in linear time, from normals (1 + len(x), s, draw)."""
        A, _, Q = self._transitions(np.diff(x[:, 0], prepend=self.last))
        shocks = product(symmetric_root(np.concatenate([self.filtered[-1:], Q])), normals)
        return self.h @ Recursion(A).forward(shocks)[1:]

"""A sum of Matern kernels plus noise, factorised by a Kalman filter in linear time.

The model is  state[t+1] = A[k] state[t] + N(0, Q[k])  with k = kind[t], the kind of gap after
step t, and  value[t] = h . state[t] + N(0, noise[t]).  The backward recursions are those of the
disturbance smoother (Durbin and Koopman, Time Series Analysis by State Space Methods). The
compiled recursions take many right-hand sides at once, and their working arrays last, as zeros.
"""

from functools import cached_property

import numpy as np

from climate_oilmm.core.arrays import Array, symmetric_root
from climate_oilmm.core.compiling import compiled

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


class Gaps:
    """The distinct gaps between sorted times: a regular axis needs one transition matrix."""

    def __init__(self, t: Array) -> None:
        self.last = float(t[-1])
        gaps = np.diff(t)
        self.sizes, self.kind = np.unique(
            np.append(gaps, gaps[-1:] if len(gaps) else 0.0), return_inverse=True
        )


class StateSpaceProcess:
    """`terms` has the smoothness, log variance and log scale of each Matern term."""

    def __init__(self, terms: list[tuple[float, float, float]], gaps: Gaps, noise: Array) -> None:
        self.terms = terms
        self.gaps = gaps
        ends = np.cumsum([0] + [len(_FORMS[nu][1]) for nu, _, _ in terms])
        self.blocks = [slice(ends[i], ends[i + 1]) for i in range(len(terms))]
        size = max(int(ends[-1]), 1)
        n = len(noise)
        self.state_size = size
        self.h = np.zeros(size)
        self.stationary = np.zeros((size, size))
        for (nu, log_variance, _), block in zip(terms, self.blocks, strict=True):
            self.h[block.start] = 1.0
            self.stationary[block, block] = np.exp(log_variance) * _FORMS[nu][1]
        self.A, self.A_by_scale, Q = self._transitions(gaps.sizes)
        self.At = np.ascontiguousarray(self.A.mT)
        self.gain = np.empty((n, size))
        self.std = np.empty(n)
        self.filtered = np.empty((n, size, size))
        _filter_covariances(
            self.A, self.At, Q, gaps.kind, self.stationary.copy(), self.h,
            np.ascontiguousarray(noise), self.gain, self.std, self.filtered,
            np.zeros((size, size)),
        )  # fmt: skip
        self.log_determinant = 2 * float(np.log(self.std).sum())

    def _transitions(self, gaps: Array) -> tuple[Array, Array, Array]:
        A = np.zeros((len(gaps), *self.stationary.shape))
        by_scale = A.copy()
        for (nu, _, log_scale), block in zip(self.terms, self.blocks, strict=True):
            nilpotent = _FORMS[nu][0]
            identity = np.eye(len(nilpotent))
            s = (gaps * np.sqrt(2 * nu) * np.exp(-log_scale))[:, None, None]
            step = np.exp(-s) * (identity + s * nilpotent + s**2 / 2 * (nilpotent @ nilpotent))
            A[:, block, block] = step
            by_scale[:, block, block] = s * (identity - nilpotent) @ step
        return A, by_scale, self.stationary - A @ self.stationary @ A.mT

    def _forward(self, values: Array) -> tuple[Array, Array]:
        values = np.ascontiguousarray(values)
        white = np.empty_like(values)
        states = self._states(values)
        _whiten(self.A, self.gaps.kind, self.h, self.gain, self.std, values, white, *states)
        return white, states[1]

    def _states(self, values: Array) -> Array:
        return np.zeros((2, self.state_size, values.shape[1]))

    def whiten(self, values: Array) -> Array:
        """L^-1 values, where L L' is the covariance."""
        return self._forward(values)[0]

    def whiten_transposed(self, white: Array, adjoints: Array | None = None) -> Array:
        white = np.ascontiguousarray(white)
        out = np.empty_like(white)
        _whiten_transposed(
            self.At, self.gaps.kind, self.h, self.gain, self.std, white, out,
            np.empty((0, 0, 0)) if adjoints is None else adjoints, *self._states(white),
        )  # fmt: skip
        return out

    @cached_property
    def _precisions(self) -> tuple[Array, Array]:
        diagonal = np.empty_like(self.std)
        states = np.empty_like(self.filtered)
        _precision_recursion(
            self.A, self.At, self.gaps.kind, self.h, self.gain, self.std, diagonal, states,
            *np.zeros((3, *self.stationary.shape)), np.zeros(self.state_size),
        )  # fmt: skip
        return diagonal, states

    @property
    def precision_diagonal(self) -> Array:
        return self._precisions[0]

    def gradients(self, white: Array) -> tuple[Array, Array, Array]:
        """Differentiate -(log|K| + sum of b' K^-1 b) / 2 over columns b, given L^-1 b.

        Returns K^-1 b, and derivatives by each step's noise and each term's two parameters.
        """
        n, size = self.gain.shape
        adjoints = np.empty((n, size, white.shape[1]))
        solved = self.whiten_transposed(white, adjoints)
        with_self = np.empty_like(self.filtered)
        with_state = np.empty_like(self.filtered)
        _adjoint_moments(
            self.A, self.gaps.kind, self.gain, self.std, white, adjoints, with_self, with_state,
            *self._states(white),
        )  # fmt: skip
        diagonal, states = self._precisions
        by_noise = (np.einsum("tc,tc->t", solved, solved) - diagonal) / 2

        # With Q = P - A P A' for the stationary P, both parameters act through A and P alone.
        by_Q = (with_self - states) / 2
        kind = self.gaps.kind[:-1] if len(self.A) > 1 else slice(None)
        pulled = by_Q[1:] @ self.A[kind]
        by_A = with_state[1:] + 2 * pulled @ (self.filtered[:-1] - self.stationary)
        by_scale = (by_A * self.A_by_scale[kind]).sum(axis=0)
        by_variance = (by_Q.sum(axis=0) - (self.At[kind] @ pulled).sum(axis=0)) * self.stationary
        by_terms = np.array([[by_variance[b, b].sum(), by_scale[b, b].sum()] for b in self.blocks])
        return solved, by_noise, by_terms

    def extend(self, x: Array, values: Array, normals: Array) -> tuple[Array, Array]:
        """At sorted later times: the noise-free mean given each column, and draws around it.

        `normals` is (draw, 1 + len(x), width).
        """
        A, _, Q = self._transitions(np.diff(x[:, 0], prepend=self.gaps.last))
        roots = symmetric_root(Q)
        mean = self._forward(values)[1]
        means = np.empty((len(x), values.shape[1]))
        draws = np.empty((len(x), len(normals)))
        state = symmetric_root(self.filtered[-1]) @ normals[:, 0].T
        for step in range(len(x)):
            mean = A[step] @ mean
            state = A[step] @ state + roots[step] @ normals[:, step + 1].T
            means[step] = self.h @ mean
            draws[step] = self.h @ state
        return means, draws


@compiled
def _product(left: Array, right: Array, out: Array) -> None:
    for i in range(left.shape[0]):
        for c in range(right.shape[1]):
            out[i, c] = 0.0
        for j in range(left.shape[1]):
            factor = left[i, j]
            if factor != 0.0:
                for c in range(right.shape[1]):
                    out[i, c] += factor * right[j, c]


@compiled
def _filter_covariances(
    A: Array, At: Array, Q: Array, kind: Array, P: Array, h: Array, noise: Array,
    gain: Array, std: Array, filtered: Array, scratch: Array,
) -> None:  # fmt: skip
    """Fill in each step's gain, innovation standard deviation and filtered covariance.

    `P` starts as the stationary covariance.
    """
    size = len(h)
    for t in range(len(noise)):
        variance = noise[t]
        for i in range(size):
            gain[t, i] = 0.0
            for j in range(size):
                gain[t, i] += P[i, j] * h[j]
            variance += h[i] * gain[t, i]
        std[t] = np.sqrt(variance)
        for i in range(size):
            gain[t, i] /= variance
        for i in range(size):
            for j in range(size):
                filtered[t, i, j] = P[i, j] - gain[t, i] * gain[t, j] * variance
        _product(A[kind[t]], filtered[t], scratch)
        _product(scratch, At[kind[t]], P)
        for i in range(size):
            for j in range(size):
                P[i, j] += Q[kind[t], i, j]


@compiled
def _whiten(
    A: Array, kind: Array, h: Array, gain: Array, std: Array, values: Array, out: Array,
    state: Array, filtered: Array,
) -> None:  # fmt: skip
    """Write standardised innovations to `out`, and leave the last `filtered` state."""
    size = len(h)
    width = values.shape[1]
    for t in range(len(values)):
        for c in range(width):
            out[t, c] = values[t, c]
        for i in range(size):
            if h[i] != 0.0:
                for c in range(width):
                    out[t, c] -= state[i, c]
        for i in range(size):
            weight = gain[t, i]
            for c in range(width):
                filtered[i, c] = state[i, c] + weight * out[t, c]
        inverse = 1.0 / std[t]
        for c in range(width):
            out[t, c] *= inverse
        _product(A[kind[t]], filtered, state)


@compiled
def _whiten_transposed(
    At: Array, kind: Array, h: Array, gain: Array, std: Array, white: Array, out: Array,
    adjoints: Array, later: Array, now: Array,
) -> None:  # fmt: skip
    """Apply the transpose of `_whiten`. Keep each predicted state's adjoint if there is room."""
    size = len(h)
    width = white.shape[1]
    for t in range(len(white) - 1, -1, -1):
        _product(At[kind[t]], later, now)
        inverse = 1.0 / std[t]
        for c in range(width):
            out[t, c] = white[t, c] * inverse
        for i in range(size):
            weight = gain[t, i]
            for c in range(width):
                out[t, c] -= weight * now[i, c]
        for i in range(size):
            weight = h[i]
            for c in range(width):
                later[i, c] = now[i, c] + weight * out[t, c]
            if len(adjoints):
                for c in range(width):
                    adjoints[t, i, c] = later[i, c]


@compiled
def _precision_recursion(
    A: Array, At: Array, kind: Array, h: Array, gain: Array, std: Array,
    diagonal: Array, states: Array, N: Array, M: Array, scratch: Array, pulled: Array,
) -> None:  # fmt: skip
    """Fill in the diagonal of the inverse covariance, and the variance of each adjoint."""
    size = len(h)
    for t in range(len(std) - 1, -1, -1):
        _product(At[kind[t]], N, scratch)
        _product(scratch, A[kind[t]], M)
        diagonal[t] = 1.0 / std[t] ** 2
        for i in range(size):
            pulled[i] = 0.0
            for j in range(size):
                pulled[i] += M[i, j] * gain[t, j]
            diagonal[t] += gain[t, i] * pulled[i]
        for i in range(size):
            for j in range(size):
                N[i, j] = M[i, j] - h[i] * pulled[j] - pulled[i] * h[j] + diagonal[t] * h[i] * h[j]
                states[t, i, j] = N[i, j]


@compiled
def _adjoint_moments(
    A: Array, kind: Array, gain: Array, std: Array, white: Array, adjoints: Array,
    with_self: Array, with_state: Array, state: Array, filtered: Array,
) -> None:  # fmt: skip
    """Sum, over columns, each adjoint's product with itself and with the filtered state before."""
    size = gain.shape[1]
    width = white.shape[1]
    for t in range(len(white)):
        for i in range(size):
            for j in range(size):
                own = 0.0
                cross = 0.0
                for c in range(width):
                    own += adjoints[t, i, c] * adjoints[t, j, c]
                    cross += adjoints[t, i, c] * filtered[j, c]
                with_self[t, i, j] = own
                with_state[t, i, j] = cross
        for i in range(size):
            weight = gain[t, i] * std[t]
            for c in range(width):
                filtered[i, c] = state[i, c] + weight * white[t, c]
        _product(A[kind[t]], filtered, state)

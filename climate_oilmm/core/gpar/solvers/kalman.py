"""Compiled Kalman recursions, for many right-hand sides at once.

The model is  state[t+1] = A[k] state[t] + N(0, Q[k])  with k = kind[t], the kind of gap after
step t, and  value[t] = h . state[t] + N(0, noise[t]).  The backward recursions are those of the
disturbance smoother (Durbin and Koopman, Time Series Analysis by State Space Methods).
Each takes its working arrays last, as zeros.
"""

import numpy as np

from climate_oilmm.core.arrays import Array
from climate_oilmm.core.compiling import compiled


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
def filter_covariances(
    A: Array, At: Array, Q: Array, kind: Array, P: Array, h: Array, noise: Array,
    gain: Array, spread: Array, filtered: Array, scratch: Array,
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
        spread[t] = np.sqrt(variance)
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
def whiten(
    A: Array, kind: Array, h: Array, gain: Array, spread: Array, values: Array, out: Array,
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
        inverse = 1.0 / spread[t]
        for c in range(width):
            out[t, c] *= inverse
        _product(A[kind[t]], filtered, state)


@compiled
def whiten_transposed(
    At: Array, kind: Array, h: Array, gain: Array, spread: Array, white: Array, out: Array,
    adjoints: Array, later: Array, now: Array,
) -> None:  # fmt: skip
    """Apply the transpose of `whiten`. Keep each predicted state's adjoint if there is room."""
    size = len(h)
    width = white.shape[1]
    for t in range(len(white) - 1, -1, -1):
        _product(At[kind[t]], later, now)
        inverse = 1.0 / spread[t]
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
def precisions(
    A: Array, At: Array, kind: Array, h: Array, gain: Array, spread: Array,
    diagonal: Array, states: Array, N: Array, M: Array, scratch: Array, pulled: Array,
) -> None:  # fmt: skip
    """Fill in the diagonal of the inverse covariance, and the variance of each adjoint."""
    size = len(h)
    for t in range(len(spread) - 1, -1, -1):
        _product(At[kind[t]], N, scratch)
        _product(scratch, A[kind[t]], M)
        diagonal[t] = 1.0 / spread[t] ** 2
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
def adjoint_moments(
    A: Array, kind: Array, gain: Array, spread: Array, white: Array, adjoints: Array,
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
            weight = gain[t, i] * spread[t]
            for c in range(width):
                filtered[i, c] = state[i, c] + weight * white[t, c]
        _product(A[kind[t]], filtered, state)

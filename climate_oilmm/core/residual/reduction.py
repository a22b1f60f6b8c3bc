"""The posterior of a Markov chain of pairs, by cyclic reduction of its tridiagonal precision.

A Kalman smoother takes one step at a time. This eliminates every second step at once, and then
every second of those left, so that it needs only operations on whole arrays. The steps are on the
last axis, and vectors and 2 x 2 blocks on the first ones.
"""

import numpy as np

from climate_oilmm.core.arrays import Array

# Steps that are coupled by less than this count as independent. The precision is at least one.
NEGLIGIBLE = 1e-13


def chain_posterior(diagonal: Array, coupling: Array, shift: Array) -> tuple[Array, Array, Array]:
    """Each step's mean, its covariance, and its covariance with the next step.

    The log density is  sum_t shift_t' x_t - x_t' diagonal_t x_t / 2 + x_t' coupling_t x_(t+1),
    and the last coupling is zero.
    """
    if np.abs(coupling[0, 0]).max() + np.abs(coupling[1, 1]).max() < NEGLIGIBLE:
        covariance = _inverse(diagonal)
        return _times(covariance, shift), covariance, np.zeros_like(covariance)

    # Each odd step given its neighbours: from_left x_(t-1) + from_right x_(t+1) + own, with the
    # covariance `given`. The last one may have no step to its right.
    n_odd = shift.shape[-1] // 2
    n_inner = (shift.shape[-1] - 1) // 2
    left = coupling[..., :-1:2].copy()
    right = coupling[..., 1::2].copy()
    given = _inverse(diagonal[..., 1::2])
    from_left = _times(given, left.swapaxes(0, 1))
    from_right = _times(given, right)
    own = _times(given, shift[..., 1::2])

    even_diagonal = diagonal[..., ::2].copy()
    even_diagonal[..., :n_odd] -= _times(left, from_left)
    even_diagonal[..., 1:] -= _times(right.swapaxes(0, 1), from_right)[..., :n_inner]
    even_shift = shift[..., ::2].copy()
    even_shift[..., :n_odd] += _times(left, own)
    even_shift[..., 1:] += _times(right.swapaxes(0, 1), own)[..., :n_inner]
    even_coupling = np.zeros_like(even_diagonal)
    even_coupling[..., :n_odd] = _times(left, from_right)
    even = chain_posterior(even_diagonal, even_coupling, even_shift)

    left_mean, left_covariance, across = (part[..., :n_odd] for part in even)
    right_mean, right_covariance = (np.roll(part, -1, axis=-1)[..., :n_odd] for part in even[:2])
    with_left = _times(from_left, left_covariance) + _times(from_right, across.swapaxes(0, 1))
    with_right = _times(from_left, across) + _times(from_right, right_covariance)
    own += _times(from_left, left_mean) + _times(from_right, right_mean)
    given += _times(with_left, from_left.swapaxes(0, 1))
    given += _times(with_right, from_right.swapaxes(0, 1))
    even[2][..., :n_odd] = with_left.swapaxes(0, 1)
    mean, covariance, with_next = map(_interleaved, even, (own, given, with_right))
    return mean, covariance, with_next


def _times(matrices: Array, other: Array) -> Array:
    return np.einsum("abt,b...t->a...t", matrices, other)


def _inverse(matrices: Array) -> Array:
    (a, b), (_, d) = matrices
    return np.array([[d, -b], [-b, a]]) * (1 / (a * d - b * b))


def _interleaved(even: Array, odd: Array) -> Array:
    both = np.empty((*even.shape[:-1], even.shape[-1] + odd.shape[-1]))
    both[..., ::2] = even
    both[..., 1::2] = odd
    return both

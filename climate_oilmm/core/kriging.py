"""Kriging in local neighbourhoods, on plain arrays.

Many small systems are solved together. They lie along the last axis, so each step of the Cholesky
factorisation is one vector operation, and targets with the same neighbours share a factor.

`Neighbourhoods` serves series whose gaps change from step to step. `ordinary_kriging` gives
weights that serve any number of complete fields.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np

from climate_oilmm.core.arrays import Array

# Values to krige at a time, so that their matrices take a few megabytes.
BATCH = 4096


@dataclass(frozen=True)
class Neighbourhoods:
    """The k observed places from which each of w values is kriged, as g distinct sets.

    `at` is the values' steps and targets, and `group` (w,) their sets. `places` (k + 1, g) has each
    set's members, padded with -1, and last its target. `distances` are those below the diagonal.
    """

    at: tuple[Array, Array]
    group: Array
    places: Array
    distances: Array

    @classmethod
    def in_batches(
        cls,
        seen: Array,
        positions: Array,
        targets: Array,
        candidates: Array,
        wanted: Array,
        count: int,
    ) -> Iterator[Neighbourhoods]:
        """For each `wanted` (n, q) value, the first `count` candidates that are `seen` (n, p).

        `candidates` (q, any) is padded with -1. A target may be among its own.
        """
        # The padding indexes a last place, which is never seen and is nowhere.
        seen = np.pad(seen, ((0, 0), (0, 1)))
        positions = np.pad(positions, ((0, 1), (0, 0)), constant_values=np.nan).T
        all_columns, all_steps = np.nonzero(wanted.T)
        for start in range(0, len(all_steps), BATCH):
            steps = all_steps[start : start + BATCH]
            columns = all_columns[start : start + BATCH]
            near = candidates[columns]
            # Where too few are seen, the last padding makes up the count.
            chosen = np.pad(seen[steps[:, None], near], ((0, 0), (0, count)), constant_values=True)
            chosen &= chosen.cumsum(axis=1, dtype=np.int16) <= count
            # Gaps last, so a target keeps its neighbours over runs of steps.
            changed = (chosen[1:] != chosen[:-1]).any(axis=1) | (columns[1:] != columns[:-1])
            first = np.append(True, changed)
            members = np.pad(near[first], ((0, 0), (0, count)), constant_values=-1)[chosen[first]]
            places = np.vstack([members.reshape(-1, count).T, targets[columns[first]]])
            points = positions.take(places, axis=1)
            offsets = (points[:, :row] - points[:, row, None] for row in range(len(places)))
            distances = np.sqrt(np.vstack([np.einsum("ikg,ikg->kg", x, x) for x in offsets]))
            distances[np.isnan(distances)] = np.inf
            yield cls((steps, columns), first.cumsum() - 1, places, distances)

    def krige(
        self, correlation: Callable[[Array], Array], values: Array, noise: Array | None = None
    ) -> tuple[Array, Array]:
        """The mean and variance (w,) of a field of zero mean and unit variance.

        `correlation` is that of two different places, by distance. `noise` is the variance of the
        error of each of the `values` (n, p).
        """
        size, n_sets = self.places.shape
        members = self.places[:-1]
        joint = np.empty((size, size, n_sets), self.distances.dtype)
        joint[np.diag_indices(size)] = 1.0
        joint[np.tril_indices(size, -1)] = correlation(self.distances)
        joint[-1, :-1][members == self.places[-1]] = 1.0
        members = members.take(self.group, axis=1)
        steps = self.at[0]
        group = self.group
        if noise is not None:
            joint = joint.take(group, axis=2)
            group = np.arange(len(group))
            np.einsum("kkw->kw", joint)[:-1] += np.where(members < 0, 0.0, noise[steps, members])
        cross = joint[-1, :-1]
        weights = _solve(_cholesky(joint[:-1, :-1]), cross)
        observed = np.where(members < 0, 0.0, values[steps, members])
        variance = 1 - np.einsum("kg,kg->g", weights, cross)
        return np.einsum("kw,kw->w", weights.take(group, axis=1), observed), variance.clip(0)[group]


def ordinary_kriging(
    among: Array, cross: Array, prior_variance: Array, group: Array
) -> tuple[Array, Array]:
    """Weights (k, q) that sum to one, and the variance (q,), for a field of unknown constant mean.

    `among` (k, k, g), which is overwritten, is the covariance of the observations in each of g
    neighbourhoods. `cross` (k, q) is each target's with those of its neighbourhood, `group` (q,).
    """
    factor = _cholesky(among)
    of_mean = _solve(factor, np.ones(among.shape[1:])).take(group, axis=1)
    weights = _solve(factor.take(group, axis=2), cross)
    # What the simple kriging weights lack of one goes to the estimate of the mean.
    multiplier = (1 - weights.sum(axis=0)) / of_mean.sum(axis=0)
    weights += multiplier * of_mean
    return weights, prior_variance - np.einsum("kq,kq->q", weights, cross) + multiplier


def _cholesky(matrices: Array) -> Array:
    """Turn the lower triangles of (k, k, g) matrices into their factors, in place."""
    for j in range(len(matrices)):
        column = matrices[j:, j]
        column -= np.einsum("ikg,kg->ig", matrices[j:, :j], matrices[j, :j])
        column /= np.sqrt(column[0])
    return matrices


def _solve(factor: Array, right: Array) -> Array:
    """(L L')^-1 `right` (k, g), by substitution forward and back."""
    x = right.copy()
    for j in range(len(x)):
        x[j] -= np.einsum("kg,kg->g", factor[j, :j], x[:j])
        x[j] /= factor[j, j]
    for j in reversed(range(len(x))):
        x[j] -= np.einsum("kg,kg->g", factor[j + 1 :, j], x[j + 1 :])
        x[j] /= factor[j, j]
    return x

"""Statistics that have no formula, from a fixed set of joint samples."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from climate_oilmm.core.arrays import Array
from climate_oilmm.errors import InputError


@dataclass(frozen=True)
class Ensemble:
    """`members` is (member, time, output). Their mean may be known more exactly."""

    members: Array
    expected: Array | None = None

    def mean(self) -> Array:
        return self.members.mean(axis=0) if self.expected is None else self.expected

    def std(self) -> Array:
        # Members that are all alike then have no spread at all.
        return (self.members - self.members[0]).std(axis=0)

    def quantiles(self, levels: Array) -> Array:
        rank = (levels * len(self.members) - 0.5).clip(0, len(self.members) - 1)
        ordered = np.sort(self.members, axis=0)
        low = ordered[np.floor(rank).astype(int)]
        high = ordered[np.ceil(rank).astype(int)]
        return low + (rank % 1)[:, None, None] * (high - low)

    def tails(self, above: tuple[bool, ...], edges: Array) -> Array:
        pairs = zip(above, edges, strict=True)
        shares = [np.mean(self.members > e if up else self.members < e, axis=0) for up, e in pairs]
        return np.where(np.isnan(edges + self.members[0]), np.nan, shares)

    def sample(self) -> Array:
        return self.members


@dataclass(frozen=True)
class Reduction:
    """A user's function, applied to the times in each of the (run, step) `rows`."""

    function: Callable[..., Array]
    rows: Array

    def __post_init__(self) -> None:
        trial = np.linspace(1, 2, 6 * self.rows.shape[1]).reshape(2, -1, 3)
        try:
            if np.asarray(self.function(trial, axis=1), float).shape != (2, 3):
                raise ValueError("it does not take away just that axis")
        except (TypeError, ValueError) as error:
            raise InputError(
                "The function must reduce a numpy array along `axis`, as np.max and "
                f"`lambda t, axis: (t < 0).sum(axis)` do. This one fails: {error}"
            ) from error

    def applied(self, members: Array) -> Ensemble:
        results = np.empty((len(members), len(self.rows), members.shape[2]))
        for i, rows in enumerate(self.rows):
            run = members[:, rows]
            # A count of values that are NaN would be a confident zero.
            known = ~np.isnan(run[0]).any(axis=0)
            results[:, i] = np.nan
            if known.any():
                results[:, i, known] = self.function(run[..., known], axis=1)
        return Ensemble(results)

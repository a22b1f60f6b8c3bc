"""What its neighbours imply for each station, whichever of them report.

The reference is their weighted mean, plus a regression on their departures from that mean. Its
weights therefore sum to one at every step, and what a whole region shares leaves no residual.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from scipy import sparse

from climate_oilmm.core.arrays import Array
from climate_oilmm.core.residual.neighbours import Neighbourhood
from climate_oilmm.core.threads import map_threads

# Enough to leave a few in the early years of a network.
CANDIDATES = 48
# With fewer, a step cannot be told from one of a neighbour's own.
MIN_BUDDIES = 3
# Two stations are compared if they share so many changes from one month to the next.
MIN_SHARED = 24
# A neighbour that differs so many times more than the station varies is in another climate.
MAX_MISMATCH = 1.5
# The mean favours the closest matches by this power of the mismatch.
SHARPNESS = 3
# The regression is drawn toward the mean with the weight of so many months.
RIDGE = 30.0
# Stations are revised a group at a time, lest two close ones both take up the step of one.
GROUPS = 4
# A buddy with less weight than this, beside the closest one's, may share a station's group.
WEAK_LINK = 0.25


@dataclass(frozen=True)
class Buddies:
    """The stations at the sorted `outputs`, each with (station, candidate) arrays.

    `near` indexes those stations. `mismatch` is the variance of the difference from each, and
    infinite for one of no use. `scale` turns it into the residual's variance in a long mean.
    `alone` is the variance of the station's own anomaly in such a mean, times its length.
    """

    outputs: Array
    near: Array
    mismatch: Array
    slopes: Array
    scale: Array
    alone: Array

    @classmethod
    def of(cls, outputs: Array, points: Array, anomalies: Array) -> Buddies:
        """From the changes of (station, month) `anomalies`, among which a break is one value."""
        near = Neighbourhood(points).others(np.arange(len(outputs)), CANDIDATES)
        mismatch = np.full(near.shape, np.inf)
        slopes = np.zeros(near.shape)
        changes = np.diff(anomalies)
        present = ~np.isnan(changes)
        changes = np.nan_to_num(changes)
        count = present.sum(axis=1).clip(1)
        variance = (np.vecdot(changes, changes) / count).clip(1e-100)

        def compare(station: int) -> None:
            own = present[station]
            span = slice(own.argmax(), len(own) - own[::-1].argmax())
            both = present[near[station], span] & own[span]
            differences = (changes[near[station], span] - changes[station, span]) * both
            shared = np.count_nonzero(both, axis=1)
            squares = np.vecdot(differences, differences) / shared.clip(1)
            relative = squares / variance[station]
            # A copy of the station has its breaks too.
            useful = (shared >= MIN_SHARED) & (relative > 1e-6) & (relative < MAX_MISMATCH)
            if len(at := np.flatnonzero(useful)) >= MIN_BUDDIES:
                mismatch[station, at] = squares[at]
                slopes[station, at] = _slopes(
                    differences[at], 1.0 * both[at], squares[at], count[station]
                )

        map_threads(compare, range(len(near)))
        return cls(outputs, near, mismatch, slopes, *np.ones((2, len(near))))

    def sums(self, weights: Array, values: Array, stations: Array | slice = slice(None)) -> Array:
        """Of the (station, month) values around these, with (any, station, candidate) weights."""
        weights = weights[:, stations].astype(values.dtype)
        near = np.broadcast_to(self.near[stations], weights.shape)
        pointers = np.arange(0, near.size + 1, near.shape[2])
        shape = len(pointers) - 1, len(values)
        matrix = sparse.csr_array((weights.ravel(), near.flatten(), pointers), shape)
        matrix.eliminate_zeros()
        return (matrix @ values).reshape(*near.shape[:2], -1)


class Comparison:
    """Each station with its buddies, given the (station, month) values that are `present`.

    It is `judged` where the `fewest` buddies report. The residual's `variance` there is right up
    to a factor.
    """

    def __init__(self, buddies: Buddies, present: Array, fewest: int = MIN_BUDDIES) -> None:
        weights = _weights(buddies.mismatch)
        useful = weights > 0
        distances = weights * np.where(useful, buddies.mismatch, 0.0)
        terms = np.stack([weights, buddies.slopes, weights**2, distances, useful])
        total, taken, squares, distance, count = buddies.sums(terms, 1.0 * present)
        self.judged = present & (count >= fewest)
        total[~self.judged] = 1.0
        # As for stations with independent errors: its own, and that of the mean.
        self.variance = np.where(self.judged, distance / total * (1 + squares / total**2), np.inf)
        self._gain = (1 - taken) / total
        self._buddies = buddies
        self._weights = terms[:2]

    def reference(self, anomalies: Array, stations: Array) -> Array:
        """At these stations, from anomalies that are zero in gaps. It is zero unless `judged`."""
        total, regressed = self._buddies.sums(self._weights, anomalies, stations)
        return (self._gain[stations] * total + regressed) * self.judged[stations]

    def apart(self, stations: Array) -> list[Array]:
        """These in a few groups, each of which has few close buddies. Their order plays no part."""
        near = self._buddies.near
        weights = self._weights[0]
        group = np.full(len(near), GROUPS)
        for station in stations[np.argsort(-weights[stations].sum(axis=1))]:
            links = np.bincount(group[near[station]], weights[station], GROUPS + 1)
            group[station] = np.argmin(links[:GROUPS] // WEAK_LINK)
        return [np.flatnonzero(group == k) for k in np.unique(group[stations])]


def _weights(mismatch: Array) -> Array:
    closeness = 1 / mismatch
    return (closeness / closeness.max(axis=-1, keepdims=True).clip(1e-300)) ** SHARPNESS


def _slopes(differences: Array, present: Array, mismatch: Array, count: int) -> Array:
    """From the (buddy, month) differences of their changes from the station's `count` changes."""
    weights = _weights(mismatch)
    residual = -(weights @ differences) / (weights @ present).clip(1e-300)
    departures = differences + present * residual
    ridge = RIDGE * (residual @ residual) / count / np.sqrt(weights)
    return np.linalg.solve(departures @ departures.T + np.diag(ridge), departures @ residual)

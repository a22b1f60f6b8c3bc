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
        present = 1.0 * ~np.isnan(changes)
        changes = np.nan_to_num(changes)
        variance = np.vecdot(changes, changes) / present.sum(axis=1).clip(1)
        for station, others in enumerate(near):
            both = present[others] * present[station]
            differences = (changes[others] - changes[station]) * both
            shared = both @ present[station]
            squares = np.vecdot(differences, differences) / shared.clip(1)
            # A copy of the station has its breaks too.
            alike = (1e-6 * variance[station] < squares) & (
                squares < MAX_MISMATCH * variance[station]
            )
            at = np.flatnonzero(alike & (shared >= MIN_SHARED))
            if len(at) >= MIN_BUDDIES:
                mismatch[station, at] = squares[at]
                count = present[station].sum()
                slopes[station, at] = _slopes(differences[at], both[at], squares[at], count)
        return cls(outputs, near, mismatch, slopes, *np.ones((2, len(near))))

    def matrix(self, weights: Array) -> sparse.csr_array:
        """(station, station), from a weight for each candidate."""
        pointers = np.arange(0, weights.size + 1, weights.shape[1])
        return sparse.csr_array((weights.ravel(), self.near.ravel(), pointers), (len(weights),) * 2)


class Comparison:
    """Each station with its buddies, given the (station, month) values that are `present`.

    It is `judged` where the `fewest` buddies report. The residual's `variance` there is right up
    to a factor.
    """

    def __init__(self, buddies: Buddies, present: Array, fewest: int = MIN_BUDDIES) -> None:
        useful = np.isfinite(buddies.mismatch)
        mismatch = np.where(useful, buddies.mismatch, 0.0)
        self.weights = weights = _weights(buddies.mismatch)
        self._mean = buddies.matrix(weights)
        self._slopes = buddies.matrix(buddies.slopes)
        terms = 1.0 * useful, weights, weights**2, weights * mismatch, buddies.slopes
        count, total, squares, distance, taken = (buddies.matrix(t) @ present for t in terms)
        self.judged = present & (count >= fewest)
        total[~self.judged] = 1.0
        # As for stations with independent errors: its own, and that of the mean.
        self.variance = np.where(self.judged, distance / total * (1 + squares / total**2), np.inf)
        self._gain = (1 - taken) / total

    def reference(self, anomalies: Array, stations: Array) -> Array:
        """At these stations, from anomalies that are zero in gaps. It is zero unless `judged`."""
        total = self._mean[stations] @ anomalies
        regressed = self._slopes[stations] @ anomalies
        return (self._gain[stations] * total + regressed) * self.judged[stations]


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

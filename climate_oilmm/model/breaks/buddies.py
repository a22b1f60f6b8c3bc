"""What its neighbours imply for each station, whichever of them report.

The reference is their weighted mean, plus a regression on their departures from that mean. Its
weights therefore sum to one at every step, and what a whole region shares leaves no residual.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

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
        stations = np.arange(len(outputs))
        near = Neighbourhood(points).others(stations, CANDIDATES)
        near = np.pad(near, ((0, 0), (0, CANDIDATES - near.shape[1])), "edge")
        mismatch = np.full(near.shape, np.inf)
        buddies = cls(outputs, near, mismatch, np.zeros(near.shape), *np.ones((2, len(near))))
        changes = np.diff(anomalies)
        count = min(CANDIDATES, len(near) - 1)
        for station in range(len(outputs)):
            seen = np.flatnonzero(~np.isnan(changes[station]))
            others = changes[near[station, :count]][:, seen]
            if len(seen) >= MIN_SHARED:
                buddies._learn(station, changes[station, seen], others)
        return buddies

    def _learn(self, station: int, own: Array, others: Array) -> None:
        present = ~np.isnan(others)
        differences = np.where(present, others - own, 0.0)
        shared = present.sum(axis=1)
        mismatch = np.sum(differences**2, axis=1) / shared.clip(1)
        relative = mismatch / np.mean(own**2).clip(1e-300)
        # A copy of the station has its breaks too.
        useful = (shared >= MIN_SHARED) & (relative > 1e-6) & (relative < MAX_MISMATCH)
        if useful.sum() < MIN_BUDDIES:
            return
        at = np.flatnonzero(useful)
        present = present[at]
        weights = (mismatch[at].min() / mismatch[at]) ** SHARPNESS
        residual = -(weights @ differences[at]) / (weights @ present).clip(1e-300)
        departures = present * (differences[at] + residual)
        ridge = RIDGE * np.mean(residual**2) / np.sqrt(weights)
        gram = departures @ departures.T + np.diag(ridge)
        self.mismatch[station, at] = mismatch[at]
        self.slopes[station, at] = np.linalg.solve(gram, departures @ residual)

    def comparison(self, station: int, present: Array, fewest: int = MIN_BUDDIES) -> Comparison:
        """`present` is (station, month), and marks the values that there are."""
        useful = np.isfinite(self.mismatch[station])
        near = self.near[station, useful]
        mismatch = self.mismatch[station, useful]
        slopes = self.slopes[station, useful]
        others = present[near]
        months = np.flatnonzero(present[station] & (others.sum(axis=0) >= fewest))
        weights = (mismatch.min(initial=np.inf) / mismatch) ** SHARPNESS
        terms = np.stack([weights, weights**2, weights * mismatch, slopes])
        total, squares, distance, taken = (terms @ others)[:, months]
        # As for stations with independent errors: its own, and that of the mean.
        variance = distance / total * (1 + squares / total**2)
        gain = (1 - taken) / total
        return Comparison(station, months, near, np.stack([weights, slopes]), gain, variance)

    def with_normal(self, station: int, present: Array) -> Comparison:
        """For a station whose buddies have closed: a reference of zero, with all of its weather."""
        near = np.unique(self.near[station])
        months = np.flatnonzero(present[station] & (present[near].sum(axis=0) >= MIN_BUDDIES))
        ones = np.ones(len(months))
        variance = ones * self.alone[station] / self.scale[station]
        return Comparison(station, months, near, np.zeros((2, len(near))), ones, variance)


@dataclass(frozen=True)
class Comparison:
    """One station in the `months` when it can be judged. `variance` is right up to a factor."""

    station: int
    months: Array
    near: Array
    weights: Array
    gain: Array
    variance: Array

    def reference(self, anomalies: Array) -> Array:
        """From (station, month) anomalies that are zero in gaps."""
        total, regressed = (self.weights @ anomalies[self.near])[:, self.months]
        return self.gain * total + regressed

"""The short-range correlation in space of what no pattern explains, and kriging with it."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
from scipy.optimize import minimize
from scipy.special import expit

from climate_oilmm.core.arrays import Array
from climate_oilmm.core.compiling import compiled
from climate_oilmm.core.residual.neighbours import LEVELS, Neighbourhood

NEIGHBOURS = 12
MAX_SHARE = 0.995
SAMPLE_VALUES = 2000


@dataclass(frozen=True)
class LocalCorrelation:
    """Two outputs at a distance d correlate by  share * exp(-d / reach).

    Each field after the first has its own, in `later`: its first output, share and reach.
    """

    share: float = 0.0
    reach: float = 1.0
    later: tuple[tuple[int, float, float], ...] = ()

    def by_field(self, outputs: Array) -> Iterator[tuple[slice, LocalCorrelation]]:
        """Each field's run of these sorted outputs, with its correlation."""
        fields = [(0, self.share, self.reach), *self.later]
        ends = [*np.searchsorted(outputs, [first for first, _, _ in fields]), len(outputs)]
        for (start, stop), (_, share, reach) in zip(pairwise(ends), fields, strict=True):
            if start < stop:
                yield slice(start, stop), LocalCorrelation(share, reach)

    @classmethod
    def fit(cls, remainders: Array, places: Neighbourhood) -> LocalCorrelation:
        """From standardised remainders at a few steps: the best leave-out predictive density."""
        if not places.spacing:
            return cls()
        seen = np.isfinite(remainders).sum() / len(places.members)
        targets = places.some(int(SAMPLE_VALUES / max(seen, 1)))
        near = places.candidates(targets)
        needed, near, targets = localise(near, targets)
        # Predicting without the nearest neighbours too is what pins down the reach.
        far = np.where(np.arange(near.shape[1]) >= LEVELS[0][1], near, -1)
        if len(places.members) > 2000:
            near = np.vstack([near, far])
            targets = np.tile(targets, 2)
        values = np.ascontiguousarray(remainders[:, needed], float)
        truth = values[:, targets]
        wanted = np.isfinite(truth)
        if wanted.sum() < 50 or not np.nanstd(truth) > 0:
            return cls()
        positions = places.positions[needed]

        def at(point: Array) -> LocalCorrelation:
            return cls(MAX_SHARE * float(expit(point[0])), places.spacing * float(np.exp(point[1])))

        def cost(point: Array) -> float:
            mean, variance = at(point).krige(values, positions, targets, near, wanted)
            misfit = np.mean((truth - mean)[wanted] ** 2 / variance[wanted])
            prior = (point[0] / 3) ** 2 + (point[1] - 0.5) ** 2
            return float(np.log(misfit) + np.log(variance[wanted]).mean() + prior / wanted.sum())

        options = {
            "xatol": 0.05,
            "fatol": 1e-3,
            "initial_simplex": [[0, 0.5], [1.5, 0.5], [0, 1.5]],
        }
        return at(minimize(cost, [0, 0.5], method="Nelder-Mead", options=options).x)

    def krige(
        self, values: Array, positions: Array, targets: Array, near: Array, wanted: Array
    ) -> tuple[Array, Array]:
        """The mean and variance of `targets`, where `wanted`, given the nearest values seen."""
        mean = np.zeros(wanted.shape)
        variance = np.ones(wanted.shape)
        _krige(
            np.ascontiguousarray(values.T), np.ascontiguousarray(positions / self.reach), targets,
            near, np.ascontiguousarray(wanted), self.share, mean, variance,
            np.empty((near.shape[1] + 1,) * 2), np.zeros((NEIGHBOURS + 1,) * 2),
            np.zeros(NEIGHBOURS), np.zeros(NEIGHBOURS + 1, np.int64),
        )  # fmt: skip
        return mean, variance


def localise(near: Array, targets: Array) -> tuple[Array, Array, Array]:
    """The outputs that these refer to, and both renumbered within them."""
    needed = np.union1d(near[near >= 0], targets)
    return (
        needed,
        np.where(near >= 0, np.searchsorted(needed, near), -1),
        np.searchsorted(needed, targets),
    )


@compiled
def _krige(
    series: Array, positions: Array, targets: Array, near: Array, wanted: Array, share: float,
    mean: Array, variance: Array, correlation: Array, factor: Array, white: Array, chosen: Array,
) -> None:  # fmt: skip
    count = near.shape[1]
    for j in range(len(targets)):
        # Row and column `count` are the target's. Entries are worked out when first needed.
        for a in range(count + 1):
            for b in range(count + 1):
                correlation[a, b] = -1.0
        for t in range(series.shape[1]):
            if not wanted[t, j]:
                continue
            size = 0
            for c in range(count):
                if near[j, c] >= 0 and not np.isnan(series[near[j, c], t]):
                    chosen[size] = c
                    size += 1
                    if size == NEIGHBOURS:
                        break
            chosen[size] = count
            # The last row of the Cholesky factor holds the kriging weights and variance.
            for a in range(size + 1):
                one = near[j, chosen[a]] if a < size else targets[j]
                left = 1.0
                expected = 0.0
                for b in range(a):
                    entry = correlation[chosen[a], chosen[b]]
                    if entry < 0:
                        other = near[j, chosen[b]]
                        squared = 0.0
                        for axis in range(positions.shape[1]):
                            squared += (positions[one, axis] - positions[other, axis]) ** 2
                        entry = share * np.exp(-np.sqrt(squared))
                        correlation[chosen[a], chosen[b]] = entry
                    for k in range(b):
                        entry -= factor[a, k] * factor[b, k]
                    entry *= factor[b, b]
                    factor[a, b] = entry
                    left -= entry * entry
                    expected += entry * white[b]
                if a < size:
                    factor[a, a] = 1 / np.sqrt(left)
                    white[a] = (series[one, t] - expected) * factor[a, a]
                else:
                    mean[t, j] = expected
                    variance[t, j] = left

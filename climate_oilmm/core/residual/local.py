"""The short-range correlation in space of what no pattern explains, and kriging with it."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import pairwise

import numpy as np
from scipy.optimize import minimize
from scipy.special import expit

from climate_oilmm.core.arrays import Array
from climate_oilmm.core.kriging import Neighbourhoods
from climate_oilmm.core.residual.neighbours import NEAREST_CANDIDATES, Neighbourhood

# Under an exponential correlation, the nearest dozen screen off nearly all the others.
NEIGHBOURS = 12
# A small nugget keeps the kriging system regular where two outputs share a position.
MAX_SHARE = 0.995
# Enough held-out values to fit three parameters.
SAMPLE_VALUES = 1000
# The numbers of nearest neighbours that are left out with a value.
HOLES = (0, 9, NEAREST_CANDIDATES)


@dataclass(frozen=True)
class LocalCorrelation:
    """Two outputs at a distance d correlate by  share * exp(-(d / reach) ** exponent).

    The exponent runs from 1, for a rough field, to 2 for a smooth one. Each field after the first
    has its own parameters in `later`, after the number of its first output.
    """

    share: float = 0.0
    reach: float = 1.0
    exponent: float = 1.0
    later: tuple[tuple[float, ...], ...] = ()

    def __call__(self, distance: Array) -> Array:
        # A power takes several times as long as a logarithm and an exponential.
        with np.errstate(divide="ignore"):
            return self.share * np.exp(-np.exp(self.exponent * np.log(distance / self.reach)))

    @property
    def width(self) -> float:
        """That of the Gaussian correlation with the same integral over the plane."""
        return self.reach * math.sqrt(math.gamma(2 / self.exponent) / self.exponent)

    def by_field(self, outputs: Array) -> Iterator[tuple[slice, LocalCorrelation]]:
        """Each field's run of these sorted outputs, with its correlation."""
        fields = [(0, self.share, self.reach, self.exponent), *self.later]
        ends = [*np.searchsorted(outputs, [field[0] for field in fields]), len(outputs)]
        for (start, stop), (_, share, reach, exponent) in zip(pairwise(ends), fields, strict=True):
            if start < stop:
                yield slice(start, stop), LocalCorrelation(share, reach, exponent)

    @classmethod
    def fit(cls, remainders: Array, places: Neighbourhood) -> LocalCorrelation:
        """From standardised remainders at a few steps: the best leave-one-out density."""
        if not places.spacing:
            return cls()
        seen = np.isfinite(remainders).sum() / len(places.members)
        targets = places.some(int(SAMPLE_VALUES / max(seen, 1)))
        needed, near, targets = localise(places.candidates(targets), targets)
        # Gaps come in all sizes, so each value is predicted across holes of several.
        rank = np.arange(near.shape[1])
        near = np.vstack([np.where(rank >= hole, near, -1) for hole in HOLES])
        targets = np.tile(targets, len(HOLES))
        values = np.ascontiguousarray(remainders[:, needed], float)
        wanted = np.isfinite(values[:, targets])
        if wanted.sum() < 50 * len(HOLES) or not np.nanstd(values) > 0:
            return cls()
        values /= np.sqrt(np.nanmean(values**2))
        truth = values[:, targets].T[wanted.T]
        positions = places.positions[needed]
        seen = np.isfinite(values)
        batches = Neighbourhoods.in_batches(seen, positions, targets, near, wanted, NEIGHBOURS)
        # The search is coarse, and the nugget keeps the systems regular in float32.
        sets = [replace(batch, distances=batch.distances.astype(np.float32)) for batch in batches]

        def at(point: Array) -> LocalCorrelation:
            share, smoothness = expit(point[[0, 2]]).tolist()
            return cls(MAX_SHARE * share, places.spacing * math.exp(point[1]), 1 + smoothness)

        def cost(point: Array) -> float:
            mean, variance = np.hstack([batch.krige(at(point), values) for batch in sets])
            misfit = (truth - mean) ** 2 / variance + np.log(variance)
            prior = (point[0] / 3) ** 2 + (point[1] - 0.5) ** 2 + (point[2] / 3) ** 2
            return float((misfit.sum() + len(HOLES) * prior) / len(misfit))

        start = np.array([0, 0.5, 0])
        simplex = start + np.vstack([np.zeros(3), np.diag([1.5, 1, 1.5])])
        options = {"xatol": 0.2, "fatol": 2e-3, "initial_simplex": simplex}
        return at(minimize(cost, start, method="Nelder-Mead", options=options).x)

    def krige(
        self,
        values: Array,
        positions: Array,
        targets: Array,
        near: Array,
        wanted: Array,
        noise: Array | None = None,
    ) -> tuple[Array, Array]:
        """The mean and variance of `targets`, where `wanted`, given the nearest values seen.

        `noise` is the error variance of each of the standardised `values` (n, p). To use a
        target's own observation, list the target first in its row of `near`.
        """
        mean = np.zeros(wanted.shape)
        variance = np.ones(wanted.shape)
        seen = ~np.isnan(values)
        for batch in Neighbourhoods.in_batches(seen, positions, targets, near, wanted, NEIGHBOURS):
            mean[batch.at], variance[batch.at] = batch.krige(self, values, noise)
        return mean, variance


def localise(near: Array, targets: Array) -> tuple[Array, Array, Array]:
    """The outputs that these refer to, and both renumbered within them."""
    needed = np.union1d(near[near >= 0], targets)
    return (
        needed,
        np.where(near >= 0, np.searchsorted(needed, near), -1),
        np.searchsorted(needed, targets),
    )

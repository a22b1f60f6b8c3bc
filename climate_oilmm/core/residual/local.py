"""The short-range correlation in space of what no pattern explains, and kriging with it."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
from scipy.optimize import minimize
from scipy.spatial.distance import cdist
from scipy.special import expit

from climate_oilmm.core.arrays import Array
from climate_oilmm.core.kriging import simple_kriging
from climate_oilmm.core.residual.neighbours import NEAREST_CANDIDATES, Neighbourhood

# Under an exponential correlation, the nearest dozen screen off nearly all the others.
NEIGHBOURS = 12
# A small nugget keeps the kriging system regular where two outputs share a position.
MAX_SHARE = 0.995
# Enough held-out values to fit two parameters.
SAMPLE_VALUES = 2000


@dataclass(frozen=True)
class LocalCorrelation:
    """An exponential correlation with a nugget: share * exp(-d / reach) at a distance d.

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
        """From standardised remainders at a few steps: the best leave-one-out density."""
        if not places.spacing:
            return cls()
        seen = np.isfinite(remainders).sum() / len(places.members)
        targets = places.some(int(SAMPLE_VALUES / max(seen, 1)))
        near = places.candidates(targets)
        needed, near, targets = localise(near, targets)
        if len(places.members) > 2000:
            # On a large grid, predicting without the nearest neighbours too identifies the reach.
            far = np.where(np.arange(near.shape[1]) >= NEAREST_CANDIDATES, near, -1)
            near = np.vstack([near, far])
            targets = np.tile(targets, 2)
        values = np.ascontiguousarray(remainders[:, needed], float)
        truth = values[:, targets]
        wanted = np.isfinite(truth)
        if wanted.sum() < 50 or not np.nanstd(truth) > 0:
            return cls()
        positions = places.positions[needed]

        def at(point: Array) -> LocalCorrelation:
            """A point is the logit of the share, and the log of the reach in spacings."""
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
        return simple_kriging(
            values,
            noise,
            positions / self.reach,
            share=self.share,
            targets=targets,
            candidates=near,
            wanted=wanted,
            count=NEIGHBOURS,
        )

    def matrix(self, positions: Array) -> Array:
        """The correlation (p, p) of one field's outputs at these positions."""
        correlation = self.share * np.exp(-cdist(positions, positions) / self.reach)
        np.fill_diagonal(correlation, 1.0)
        return correlation


def localise(near: Array, targets: Array) -> tuple[Array, Array, Array]:
    """The outputs that these refer to, and both renumbered within them."""
    needed = np.union1d(near[near >= 0], targets)
    return (
        needed,
        np.where(near >= 0, np.searchsorted(needed, near), -1),
        np.searchsorted(needed, targets),
    )

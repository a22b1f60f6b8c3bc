"""The breaks that a model knows, and the offsets that they give from a latest level."""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from functools import partial

import numpy as np

from climate_oilmm.core.arrays import Array
from climate_oilmm.core.passes import map_columns
from climate_oilmm.field import Field
from climate_oilmm.model.breaks.buddies import Buddies


@dataclass(frozen=True)
class Breaks:
    """Sorted by output, and then by the first step at the new level. `sizes` are in scores.

    `variances` is (3, break): of the size, of the level before, and of the level after. They are
    NaN for a known move that could not be sized. `searched` says whether others are looked for.
    """

    outputs: Array = field(default_factory=partial(np.zeros, 0, int))
    steps: Array = field(default_factory=partial(np.zeros, 0))
    sizes: Array = field(default_factory=partial(np.zeros, 0))
    variances: Array = field(default_factory=partial(np.zeros, (3, 0)))
    buddies: Buddies | None = None
    searched: bool = False

    def __len__(self) -> int:
        return len(self.outputs)

    def plus(self, other: Breaks) -> Breaks:
        """Where both have a break, the sizes add up, and the variances are the other's."""
        keys = np.hstack([[other.outputs, other.steps], [self.outputs, self.steps]])
        keys, first, index = np.unique(keys, axis=1, return_index=True, return_inverse=True)
        return replace(
            self,
            outputs=keys[0].astype(int),
            steps=keys[1],
            sizes=np.bincount(index, np.concatenate([other.sizes, self.sizes])).astype(float),
            variances=np.hstack([other.variances, self.variances])[:, first],
        )

    def offsets(self, steps: Array, columns: Array) -> Array:
        """(step, column): the level of that time, less the latest."""
        offsets = np.zeros((len(steps), len(columns)))
        for i in np.flatnonzero(np.isin(self.outputs, columns)):
            offsets[np.ix_(steps < self.steps[i], columns == self.outputs[i])] -= self.sizes[i]
        return offsets

    def offsets_at(self, steps: Array, outputs: Array) -> Array:
        """The same for pairs of a step and an output."""
        return ((outputs[:, None] == self.outputs) & (steps[:, None] < self.steps)) @ -self.sizes

    def level_errors(self, steps: Array, columns: Array) -> tuple[Array, Array]:
        """(step, column): the variance of the level, and its correlation with the next step's."""
        variance = np.zeros((len(steps), len(columns)))
        segment = np.zeros(variance.shape, int)
        for i in np.flatnonzero(np.isin(self.outputs, columns) & ~np.isnan(self.variances[0])):
            own = columns == self.outputs[i]
            if not variance[:, own].any():
                variance[:, own] = self.variances[1, i]
            later = np.ix_(steps >= self.steps[i], own)
            variance[later] = self.variances[2, i]
            segment[later] += 1
        return variance, 1.0 * (np.diff(segment, axis=0, append=-1) == 0)

    def variance_of_sum(self, steps: Array, weights: Array, n_outputs: int) -> Array:
        """By output: what the levels' errors give a weighted sum over these sorted steps."""
        columns = np.unique(self.outputs)
        variance, held = self.level_errors(steps, columns)
        total = np.zeros(n_outputs)
        for output, errors, links in zip(columns, variance.T, held.T, strict=True):
            starts = np.flatnonzero(np.roll(links, 1) == 0)
            total[output] = np.sum(np.add.reduceat(weights * np.sqrt(errors), starts) ** 2)
        return total

    def removed_from(self, data: Field) -> Field:
        """At each station's latest level."""

        def shifted(values: Array, columns: Array) -> Array:
            return values - self.offsets(steps, columns).astype(values.dtype)

        steps = data.time.steps
        if not np.any(self.steps > steps[0]):
            return data
        return replace(data, values=map_columns(shifted, data.values, data.values.dtype))

"""Linear observations of the model:  values = operator @ unknowns + noise."""

from __future__ import annotations

from collections.abc import Callable, Collection
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy import sparse

from climate_oilmm.core.arrays import Array
from climate_oilmm.field import Field, TimeAxis


@dataclass(frozen=True)
class Observations:
    """Of single outputs: the operator picks the sorted `outputs`.

    `values` is (step, len(outputs)), numpy or dask, NaN in gaps, with `count` values a column.
    `noise` is the variance of each value's error, or None for the field's own values everywhere.
    """

    time: TimeAxis
    outputs: Array
    values: Any
    count: Array
    noise: Array | None = None

    @classmethod
    def of(cls, field: Field, count: Array) -> Observations:
        """A field on the model's own places."""
        return cls(field.time, np.arange(len(count)), field.values, count)

    @classmethod
    def none(cls, time: TimeAxis) -> Observations:
        return cls(time, np.zeros(0, int), None, np.zeros(0, int))

    def without_field(self) -> Observations:
        """Light enough to send to every worker. Tasks are handed the field's columns instead."""
        return replace(self, values=None) if self.noise is None else self

    def error(self, columns: slice) -> Array | float:
        return 0.0 if self.noise is None else self.noise[:, columns]

    def at(self, outputs: Array) -> tuple[Array, Array]:
        """The values and their noise at any sorted outputs: NaN and 0 where there is none."""
        assert self.noise is not None
        _, wanted, own = np.intersect1d(outputs, self.outputs, return_indices=True)
        values = np.full((len(self.time), len(outputs)), np.nan)
        noise = np.zeros(values.shape)
        values[:, wanted] = self.values[:, own]
        noise[:, wanted] = self.noise[:, own]
        return values, noise


@dataclass(frozen=True)
class PathObservations:
    """Of the factors' path, such as a dynamical model's forecast of it.

    `operator` is (value, step * factor), and `noise` the covariance of the values' errors.
    They come from the forecasts with these `names`. `without` gives them again with no anomalies
    in some of those, nor in the part of the observed factors that a matrix projects on.
    """

    operator: sparse.csr_array
    values: Array
    noise: Array
    names: tuple[str, ...]
    without: Callable[[Collection[str], Array], PathObservations]

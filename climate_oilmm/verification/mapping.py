"""A `Prediction`'s maps, worked out once and applied to every start and to the observations."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import accumulate, pairwise
from typing import Any

import numpy as np
from scipy import sparse

from climate_oilmm.core.arrays import Array, rows_at
from climate_oilmm.field import Field, Layout
from climate_oilmm.field.field import BAND_VALUES
from climate_oilmm.model.model import fitted_of
from climate_oilmm.model.prediction.affine import Maps, Offset
from climate_oilmm.model.prediction.evaluation import Distribution
from climate_oilmm.model.prediction.prediction import Prediction, distribution_of
from climate_oilmm.model.prediction.sources import Normals
from climate_oilmm.verification.starts import Starts

# A mean over places is observed where this share of its weight is.
LEAST_OBSERVED = 0.5


@dataclass(frozen=True, eq=False)
class Mapping:
    """`template` is the normals of the whole record, put through the maps, once there are any."""

    field: Field
    starts: Starts
    template: Prediction | None = None

    def then(self, step: Callable[[Prediction], Prediction]) -> Mapping:
        if self.template is not None:
            return replace(self, template=step(self.template))
        time = self.starts.schedule.time
        normals = self._normals(fitted_of(self.starts.reference).state, time)
        return replace(self, template=step(Prediction(normals, time, ("hindcast",), {})))

    @property
    def layout(self) -> Layout:
        return self.field.layout if self._mapped is None else self._mapped.layout

    @property
    def as_anomaly(self) -> bool:
        return self._mapped is not None and self._mapped.maps.as_anomaly

    @cached_property
    def window(self) -> Array:
        """The weights of the steps in a running mean, the earliest first."""
        if self._mapped is None:
            return np.ones(1)
        return np.trim_zeros(self._mapped.maps.time[[0]].toarray()[0])

    @cached_property
    def added_variance(self) -> Array:
        """What regridding adds to each output's variance."""
        errors = () if self._mapped is None else self._mapped.maps.errors
        passing = self.window @ self.window
        parts = (e.to_outputs.power(2) @ (e.steady + passing * e.passing) for e in errors)
        return sum(parts, np.zeros(self.layout.n_outputs))

    def of_start(self, prediction: Prediction, init: int, leads: Array) -> tuple[Array, Any]:
        """Which leads a start has, and their `Distribution`. A short season lacks some."""
        own = distribution_of(prediction)
        mapped = self._mapped
        steps = self.starts.schedule.time.steps
        source = own.source
        width = len(self.window)
        wanted = steps[init] + leads[:, None] + np.arange(1 - width, 1)
        columns = rows_at(source.time.steps, wanted, 0.499)
        found = columns.min(axis=1) >= 0
        count = found.sum()
        entries = np.tile(self.window, count), columns[found].ravel(), np.arange(count + 1) * width
        time = sparse.csr_array(entries, shape=(count, len(source.time)))
        if mapped is None:
            return found, replace(own, maps=replace(own.maps, time=time))
        rows = rows_at(steps, source.time.steps, 0.499)
        offsets = [Offset(offset.table, offset.rows[rows]) for offset in mapped.maps.offsets]
        if self.as_anomaly:
            # Each start has normals of its own, but all anomalies must refer to the same.
            its, common = (
                np.asarray(self._normals(state, source.time).mean())
                for state in (source.state, mapped.source.state)
            )
            moved = its - common
            if mapped.maps.anomaly is not None:
                moved = (mapped.maps.anomaly @ moved.T).T
            offsets.append(Offset(moved, np.arange(len(rows))))
        maps = replace(mapped.maps, time=time, offsets=tuple(offsets))
        return found, replace(own, maps=maps, layout=mapped.layout)

    @cached_property
    def record(self) -> Any:
        """(row, output): the observations after the maps in space. It may be a dask array."""
        schedule = self.starts.schedule
        mapped = self._mapped
        values = self.field.values
        if len(schedule.rows) < len(schedule.time):
            rows = rows_at(schedule.rows, np.arange(len(schedule.time)), 0.499)
            values = np.where(rows[:, None] < 0, values.dtype.type(np.nan), values[rows])
        if mapped is None or (mapped.maps.anomaly is None and not self.as_anomaly):
            return values
        anomalies = values - self._normals(mapped.source.state, schedule.time).mean()
        if (space := mapped.maps.anomaly) is None:
            return anomalies if self.field.lazy else np.asarray(anomalies)
        # Anomalies are averaged, so that the gap of a mountain station does not warm the mean.
        total, weight = np.zeros((2, space.shape[0], len(values)))
        widths = self.field.layout.bands(BAND_VALUES // len(values))
        for start, stop in pairwise(accumulate(widths, initial=0)):
            if (part := space[:, start:stop]).nnz:
                band = np.asarray(anomalies[:, start:stop]).T
                total += part @ np.nan_to_num(band)
                weight += abs(part) @ np.isfinite(band)
        share = weight.T / abs(space).sum(axis=1).clip(1e-300)
        single_steps = replace(mapped.maps, time=sparse.eye_array(len(values), format="csr"))
        normals = np.asarray(replace(mapped, maps=single_steps).mean())
        means = normals + total.T / np.where(share > LEAST_OBSERVED - 1e-9, share, np.nan)
        # The anomalies of wet places, where dry ones are missing, could take amounts below zero.
        return np.where(mapped.amounts & (not self.as_anomaly), means.clip(0), means)

    @property
    def _mapped(self) -> Distribution | None:
        return None if self.template is None else distribution_of(self.template)

    def _normals(self, state: Any, time: Any) -> Distribution:
        source = Normals(state, time)
        n = len(time)
        maps = Maps.picking(np.arange(n), n, state.outputs.kept)
        return Distribution(source, maps, self.field.layout, lazy=False)

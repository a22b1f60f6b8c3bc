"""The model against the baselines, scored by band of places and batch of starts."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import dask
import numpy as np
from dask.system import CPU_COUNT

from climate_oilmm.core.arrays import Array
from climate_oilmm.core.distributions import Distribution, Gaussian, Quantiles
from climate_oilmm.core.memory import BAND_VALUES, check_memory
from climate_oilmm.core.passes import map_bands
from climate_oilmm.core.threads import one_blas_thread
from climate_oilmm.errors import InputError
from climate_oilmm.verification.baselines import Baselines, Predictand, PrincipalComponents
from climate_oilmm.verification.predictions import (
    EDGES,
    MEAN,
    QUANTILES,
    STD,
    Predictions,
    observable,
)
from climate_oilmm.verification.schedule import Schedule
from climate_oilmm.verification.scores import FINE_BINS, Batch, ScoreSums, block_length

# The inverse model's EOFs are found from at most so many places, evenly spread.
EOF_PLACES = 4000
# The (start, lead, place) values that are scored at once, so that their terms stay in the cache.
BATCH_VALUES = 30_000
# Narrower bands cost more in overhead than a further thread gains.
LEAST_BAND_PLACES = 500
# What detailed scores and their copy hold for each lead: at a place, and in bins of probability.
VALUES_BY_PLACE = 350
VALUES_BY_BIN = 400_000
# A lower edge that leaves two categories. Infinity would make the cdfs NaN.
BELOW_ALL = -1e30

# Takes a band's batches and its places' weights.
Scorer = Callable[[Iterator[Batch], Array], Any]


class Skill:
    """The sums behind a hindcast's scores, which are kept once they are computed.

    With a `threshold`, the category "above" is that of the values that exceed it.
    """

    def __init__(self, predictions: Predictions, threshold: Any = None) -> None:
        self.predictions = predictions
        self.layout = predictions.layout
        self.schedule = predictions.schedule
        self.predictand = Predictand(self.schedule.leads, self.schedule.periods, predictions.window)
        self._threshold = None
        if threshold is not None:
            quantity = "anomaly" if predictions.template.maps.as_anomaly else "value"
            self._threshold = self.layout.flatten(threshold, quantity=quantity)
            if self._threshold.ndim > 1:
                raise InputError(
                    "threshold must be a number or one map. For one that follows the seasons, "
                    "take anomaly() first."
                )
        self._sums: list[ScoreSums] = []

    @property
    def block_length(self) -> int:
        """How many starts the bootstrap draws together."""
        return block_length(len(self.schedule), self.schedule.steps / self.schedule.every)

    def lead_positions(self, leads: int | Sequence[int] | None) -> Array:
        known = self.schedule.lead.values
        wanted = known if leads is None else np.ravel(leads)
        if not wanted.size or not np.isin(wanted, known).all():
            raise InputError(f"This hindcast has the leads {known.tolist()}, not {leads!r}.")
        return np.flatnonzero(np.isin(known, wanted))

    @one_blas_thread()
    def sums(self, *, detailed: bool = True) -> list[ScoreSums]:
        """One for each variable. Without detail they have only the sums by start."""
        if self._sums and (self._sums[0].groups or not detailed):
            return self._sums
        shape = self.schedule.valid_rows.shape
        groups = {}
        if detailed:
            groups = {"all": np.zeros(shape, int), **self.schedule.groups}
            size = shape[1] * (VALUES_BY_PLACE * self.layout.n_outputs + VALUES_BY_BIN)
            check_memory(size, "Scoring each place", "Use summary(), or regrid() to fewer places.")
        totals = []
        for number, block in enumerate(self.layout.blocks):
            total = ScoreSums(shape, groups)
            for places, band in self._by_band(number, partial(ScoreSums.of, shape, groups)):
                total.add(band, places, block.places.size)
            totals.append(total)
        if not any(total.by_start.any() for total in totals):
            raise InputError(
                "No forecast has an observation to be scored against. A regional mean needs "
                "values for half its weight, so leave closed stations out of its mask, as in "
                "spatial_mean(data.sel(time=slice(start, None)).notnull().mean('time') > 0.5)."
            )
        self._sums = totals
        return totals

    def by_category(self, function: Callable[[Batch], Array]) -> Array:
        """(category, start, lead, output), from a function that gives that of each batch."""
        shape = (3, *self.schedule.valid_rows.shape, self.layout.n_outputs)
        check_memory(math.prod(shape), "The terciles", "Cut out a region, or use a larger every=.")
        values = np.full(shape, np.nan)
        for number, at in enumerate(self.layout.slices):
            for places, found in self._by_band(number, lambda each, _: list(map(function, each))):
                values[..., at.start + places] = np.concatenate(found, axis=1)
        return values

    def _by_band(self, number: int, scorer: Scorer) -> Iterator[tuple[Array, Any]]:
        """Some of a variable's places at a time, with what `scorer` makes of their batches."""
        predictions = self.predictions
        schedule = self.schedule
        at = self.layout.slices[number]
        record = predictions.record[:, at]
        statistics = predictions.statistics[..., at]
        added = predictions.regridding_variance[at]
        weights = self.layout.weights("area")[at]
        places = np.flatnonzero(_read_locally(np.isfinite(statistics[MEAN]).any(axis=(0, 1))))
        if not len(places):
            raise InputError(
                f"No start forecasts {self.layout.names[number]!r} at these leads, so there is "
                "nothing to score. Use more steps, or a shorter mean."
            )
        few = places[np.unique(np.linspace(0, len(places) - 1, EOF_PLACES).astype(int))]
        sample = np.ascontiguousarray(record[:, few], np.float64)
        components = [
            PrincipalComponents.fit(sample, weights[few], fold, schedule.periods)
            for fold in schedule.baseline_folds
        ]
        empirical = bool(predictions.empirical[at.start])
        task = _BandTask(schedule, self.predictand, components, empirical, scorer)

        # The ROC by place keeps the probabilities of all of a band's starts.
        width = min(
            BAND_VALUES // max(len(record), schedule.valid_rows.size),
            BATCH_VALUES // len(schedule.leads),
            max(math.ceil(len(places) / CPU_COUNT), LEAST_BAND_PLACES),
        )
        bands = np.array_split(places, math.ceil(len(places) / max(width, 1)))
        reduced = predictions.reduced
        arguments = (
            (
                record[:, band],
                _read_locally(statistics[..., band]),
                added[band],
                weights[band],
                None if reduced is None else reduced[:, at][:, band],
                None if self._threshold is None else self._threshold[at][band],
            )
            for band in bands
        )
        results = map_bands(task, arguments, dask.is_dask_collection(record))
        return zip(bands, predictions.counted(results, "Scoring", len(bands), "band"), strict=True)


@dataclass(frozen=True)
class _BandTask:
    """What all bands of a variable share. It holds no model, so it is light to send to a worker."""

    schedule: Schedule
    predictand: Predictand
    components: list[PrincipalComponents]
    empirical: bool
    scorer: Scorer

    @one_blas_thread()
    def __call__(
        self,
        record: Array,
        statistics: Array,
        added: Array,
        weights: Array,
        reduced: Array | None,
        threshold: Array | None,
    ) -> Any:
        # Picking columns leaves them in Fortran order, which slows every pass over the rows.
        record = np.ascontiguousarray(record, np.float64)
        return self.scorer(self._batches(record, statistics, added, reduced, threshold), weights)

    def _batches(
        self,
        record: Array,
        statistics: Array,
        added: Array,
        reduced: Array | None,
        threshold: Array | None,
    ) -> Iterator[Batch]:
        schedule = self.schedule
        observed = self.predictand.of(record) if reduced is None else reduced
        # Each start and lead has bins of probability, however few the places are.
        size = max(BATCH_VALUES // (len(schedule.leads) * max(record.shape[1], FINE_BINS)), 1)
        done = 0
        for fold, components in zip(schedule.baseline_folds, self.components, strict=True):
            baselines = Baselines(record, fold, self.predictand, components, reduced)
            for first in range(0, len(fold.inits), size):
                within = slice(first, min(first + size, len(fold.inits)))
                starts = slice(done + within.start, done + within.stop)
                own = statistics[:, starts].astype(np.float64, order="C")
                forecasts: dict[str, Distribution] = {}
                if self.empirical:
                    forecasts["model"] = Quantiles(own[QUANTILES], own[MEAN])
                    forecasts.update(baselines.empirical(within))
                else:
                    forecasts["model"] = Gaussian(own[MEAN], observable(own[STD], added))
                    forecasts.update(baselines.gaussian(within))
                edges = own[EDGES]
                if threshold is not None:
                    edges[0] = BELOW_ALL
                    edges[1] = threshold
                outcomes = observed[schedule.valid_rows[starts]]
                yield Batch(starts, forecasts, outcomes, edges, terciles=threshold is None)
            done += len(fold.inits)


def _read_locally(array: Any) -> Array:
    """Workers may not see the disk that holds the forecasts."""
    return dask.compute(array, scheduler="synchronous", traverse=False)[0]

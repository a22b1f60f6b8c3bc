"""The model against the baselines, scored by band of places and batch of starts."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import dask
import numpy as np
from dask.system import CPU_COUNT

from climate_oilmm.core.arrays import Array, evenly_spaced
from climate_oilmm.core.distributions import Distribution, Gaussian, Quantiles, tercile_outcomes
from climate_oilmm.core.memory import check_memory
from climate_oilmm.core.passes import map_bands
from climate_oilmm.core.threads import map_threads, one_blas_thread
from climate_oilmm.errors import InputError
from climate_oilmm.verification.baselines import Baselines, Predictand, PrincipalComponents
from climate_oilmm.verification.predictions import EDGES, FIRST_QUANTILE, MEAN, STD, Predictions
from climate_oilmm.verification.schedule import Schedule
from climate_oilmm.verification.scores import (
    FINE_BINS,
    Batch,
    ScoreSums,
    block_length,
    tercile_probabilities,
)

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
            quantity = predictions.template.quantity("value")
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

    @property
    def observed(self) -> Any:
        """(row, output): what the forecasts of each row are scored against."""
        reduced = self.predictions.reduced
        return self.predictand.of(self.predictions.record) if reduced is None else reduced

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
        totals = [self._sums_of(number, groups) for number in range(len(self.layout.blocks))]
        if not any(total.by_start.any() for total in totals):
            raise InputError(
                "No forecast has an observation to be scored against. A regional mean needs "
                "values for half its weight, so leave closed stations out of its mask, as in "
                "spatial_mean(data.sel(time=slice(start, None)).notnull().mean('time') > 0.5)."
            )
        self._sums = totals
        return totals

    def probabilities(self) -> Array:
        """(category, start, lead, output): the model's, as they are scored."""
        values = np.full(self._checked_shape(), np.nan)
        for number, block in enumerate(self.layout.blocks):
            n_levels = len(self.predictions.levels(block.name))
            for band in self._bands(number):
                statistics = self._statistics(band)
                forecast = _distribution(statistics, n_levels)
                values[..., band] = tercile_probabilities(forecast, statistics[EDGES])
        return values

    def outcomes(self) -> Array:
        """The same shape, with one for the category that was observed."""
        self._checked_shape()
        rows = self.schedule.valid_rows
        observed = np.asarray(self.observed[rows.min() :])[rows - rows.min()]
        return tercile_outcomes(observed, _read_locally(self.predictions.statistics[EDGES]))

    def _checked_shape(self) -> tuple[int, ...]:
        shape = (3, *self.schedule.valid_rows.shape, self.layout.n_outputs)
        check_memory(math.prod(shape), "The terciles", "Cut out a region, or use a larger every=.")
        return shape

    def _statistics(self, band: Array) -> Array:
        """The forecasts' at these outputs, with any threshold in place of the tercile edges."""
        # Indexing would leave them in Fortran order, which slows every pass over the rows.
        statistics = _read_locally(np.take(self.predictions.statistics, band, axis=-1))
        if self._threshold is not None:
            statistics = statistics.astype(float)
            statistics[EDGES][0] = BELOW_ALL
            statistics[EDGES][1] = self._threshold[band]
        return statistics

    def _bands(self, number: int) -> list[Array]:
        """The outputs of a block that some start forecasts, a few at a time."""
        at = self.layout.slices[number]
        forecast = np.isfinite(self.predictions.statistics[MEAN, ..., at]).any(axis=(0, 1))
        outputs = at.start + np.flatnonzero(_read_locally(forecast))
        if not len(outputs):
            raise InputError(
                f"No start forecasts {self.layout.names[number]!r} at these leads, so there is "
                "nothing to score. Use more steps, or a shorter mean."
            )
        share_of_a_core = max(math.ceil((at.stop - at.start) / CPU_COUNT), LEAST_BAND_PLACES)
        ends = np.cumsum(self.layout.bands(min(self.schedule.band_width, share_of_a_core)))
        return [band for band in np.split(outputs, np.searchsorted(outputs, ends)) if len(band)]

    def _sums_of(self, number: int, groups: dict[str, Array]) -> ScoreSums:
        predictions = self.predictions
        schedule = self.schedule
        block = self.layout.blocks[number]
        record = predictions.record
        reduced = predictions.reduced
        weights = self.layout.weights("area")
        bands = self._bands(number)
        outputs = np.concatenate(bands)
        few = outputs[evenly_spaced(len(outputs), EOF_PLACES)]
        sample = np.asarray(np.take(record, few, axis=1), float)
        fit_components = partial(
            PrincipalComponents.fit, sample, weights[few], periods=schedule.periods
        )
        scorer = _BandScorer(
            schedule,
            self.predictand,
            map_threads(fit_components, schedule.baseline_folds),
            groups,
            n_levels=len(predictions.levels(block.name)),
            empirical=predictions.is_empirical(block.name),
            terciles=self._threshold is None,
        )
        arguments = (
            (
                np.take(record, band, axis=1),
                _columns(reduced, band),
                self._statistics(band),
                weights[band],
            )
            for band in bands
        )
        results = map_bands(scorer, arguments, dask.is_dask_collection(record))
        total = ScoreSums(schedule.valid_rows.shape, groups)
        counted = predictions.counted(results, "Scoring", len(bands), "band")
        for band, sums in zip(bands, counted, strict=True):
            total.add(sums, band - self.layout.slices[number].start, block.places.size)
        return total


@dataclass(frozen=True)
class _BandScorer:
    """What all bands of a variable share. It holds no model, so it is light to send to a worker."""

    schedule: Schedule
    predictand: Predictand
    components: list[PrincipalComponents]
    groups: dict[str, Array]
    n_levels: int
    empirical: bool
    terciles: bool

    @one_blas_thread()
    def __call__(
        self, record: Array, reduced: Array | None, statistics: Array, weights: Array
    ) -> ScoreSums:
        shape = self.schedule.valid_rows.shape
        total = ScoreSums(shape, self.groups)
        count = math.ceil(len(weights) / max(BATCH_VALUES // shape[1], 1))
        for places in np.array_split(np.arange(len(weights)), count):
            at = slice(places[0], places[-1] + 1)
            own = np.ascontiguousarray(record[:, at], float)
            batches = self._batches(own, _columns(reduced, at), statistics[..., at])
            total.add(ScoreSums.of(shape, self.groups, batches, weights[at]), places, len(weights))
        return total

    def _batches(self, record: Array, reduced: Array | None, statistics: Array) -> Iterator[Batch]:
        schedule = self.schedule
        observed = self.predictand.of(record) if reduced is None else reduced
        # Each start and lead has bins of probability, however few the places are.
        size = max(BATCH_VALUES // (len(schedule.leads) * max(record.shape[1], FINE_BINS)), 1)
        starts = slice(0)
        for fold, components in zip(schedule.baseline_folds, self.components, strict=True):
            baselines = Baselines(record, fold, self.predictand, components, reduced)
            usual = baselines.empirical if self.empirical else baselines.gaussian
            for first in range(0, len(fold.inits), size):
                within = slice(first, first + size)
                starts = slice(starts.stop, starts.stop + len(fold.inits[within]))
                own = statistics[:, starts].astype(float)
                forecasts = {"model": _distribution(own, self.n_levels), **usual(within)}
                outcomes = observed[schedule.valid_rows[starts]]
                yield Batch(starts, forecasts, outcomes, own[EDGES], self.terciles)


def _distribution(statistics: Array, n_levels: int) -> Distribution:
    mean, std = statistics[[MEAN, STD]].astype(float)
    if not n_levels:
        return Gaussian(mean, std)
    return Quantiles.through(statistics[FIRST_QUANTILE:][:n_levels].astype(float), mean)


def _columns(values: Array | None, at: slice | Array) -> Array | None:
    return None if values is None else values[:, at]


def _read_locally(array: Any) -> Array:
    """Workers may not see the disk that holds the forecasts."""
    return dask.compute(array, scheduler="synchronous", traverse=False)[0]

"""Predictions along `init`: one chain of maps, over every start's source and the observations."""

from __future__ import annotations

import shutil
import tempfile
from collections.abc import Callable, Iterable
from dataclasses import replace
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import dask
import dask.array as da
import numpy as np
from scipy import sparse
from scipy.special import ndtri
from tqdm import tqdm

from climate_oilmm.core.arrays import Array, rows_at
from climate_oilmm.core.distributions import LEVELS, even_levels
from climate_oilmm.core.memory import check_memory
from climate_oilmm.core.threads import one_blas_thread
from climate_oilmm.errors import InputError
from climate_oilmm.field import Layout, TimeAxis
from climate_oilmm.model.conditioning.sources import ClimateNormals, Source
from climate_oilmm.model.prediction.affine import Maps, Offset, Pooling
from climate_oilmm.model.prediction.observing import LEAST_OBSERVED, Observing, mapped_with_gaps
from climate_oilmm.model.prediction.predictive import Predictive
from climate_oilmm.model.prediction.terciles import model_edges
from climate_oilmm.model.progress import shown
from climate_oilmm.model.state import State
from climate_oilmm.verification.climatology import HarmonicRegression
from climate_oilmm.verification.forecasts import RollingForecasts
from climate_oilmm.verification.schedule import Schedule

# Positions along the first axis of `Predictions.statistics`. Only some have quantiles.
EDGES = slice(0, 2)
MEAN = 2
STD = 3
FIRST_QUANTILE = 4
# These give the CRPS of a skewed variable, or of one that is often at its floor, within 1 %.
FEW_LEVELS = even_levels(15)
# The spread that tercile edges have is worked out anew once the past has grown by this share.
EDGES_GROWTH = 0.25
# Statistics beyond the first size go to a temporary file. Beyond the second they would take days.
HELD_BYTES = 400e6
MOST_DISK_BYTES = 100e9


class Predictions:
    """The forecasts of all starts, after the maps.

    The maps are worked out once, on `template`: the normals of the whole record. Each start puts
    its own source under them. Statistics are computed on first use, so a chain of maps goes
    through the starts once.
    """

    def __init__(
        self, forecasts: RollingForecasts, template: Predictive, progress: bool | None
    ) -> None:
        self.forecasts = forecasts
        self.template = template
        self.progress = progress
        # The maps in time over the record's first steps are also those over any start's leads.
        spans = template.maps.spans
        leads = template.maps.last_steps + 1
        steps = forecasts.schedule.steps
        if leads[0] > steps:
            raise InputError(
                f"There are no {leads[0]} consecutive leads to combine, only {steps}. "
                "Hindcast more steps, or use fewer."
            )
        self.schedule = replace(forecasts.schedule, leads=leads[leads <= steps])
        self._spans = spans[: len(self.schedule.leads), : self.schedule.steps]
        # The weights of the steps in a running mean, the earliest first.
        self.window = spans[[0], : leads[0]].toarray()[0]

    @classmethod
    def of(cls, forecasts: RollingForecasts, progress: bool | None) -> Predictions:
        """With no maps yet. What has no room is refused before anything is fitted."""
        field = forecasts.field
        _needs_disk(forecasts.schedule, field.layout, FIRST_QUANTILE * field.values.dtype.itemsize)
        template = _normals(forecasts.first_fit.state, forecasts.schedule.time)
        return cls(forecasts, template, progress)

    @property
    def layout(self) -> Layout:
        return self.template.layout

    def is_empirical(self, name: str) -> bool:
        """Whether a variable is so unlike a Gaussian that its baselines must take its shape too."""
        return name in self.forecasts.first_fit.state.amounts or bool(self.template.maps.reduction)

    def levels(self, name: str) -> Array:
        """Those of the quantiles that a variable is scored by. A Gaussian one needs none."""
        if self.is_empirical(name):
            return LEVELS
        return FEW_LEVELS if self.forecasts.first_fit.state.marginals.kind_of(name) else np.empty(0)

    def mapped(self, step: Callable[[Predictive], Predictive]) -> Predictions:
        """After one more map."""
        template = self.template
        # Only a map needs the reference, which with `leave_out` is one more fit.
        if not template.history and template.maps.anomaly is None:
            template = _normals(self.forecasts.reference_fit.state, self.schedule.time)
        return Predictions(self.forecasts, step(template), self.progress)

    def only(self, name: str) -> Predictions:
        """Of one field, variable or level. The statistics of all are computed together, once."""
        one = self.mapped(lambda predictive: predictive.only(name))
        one.statistics = self.statistics[..., self.layout.columns(name)]
        return one

    @cached_property
    def statistics(self) -> Any:
        """(statistic, start, lead, output): what scores need of the forecasts.

        Observations are regridded too, so the error that regridding adds is left out.
        """
        count = FIRST_QUANTILE + max(len(self.levels(name)) for name in self.layout.variables)
        renewals = self.schedule.refits | self.schedule.grown(EDGES_GROWTH)
        edges: dict[str, _Edges] = {}

        def statistics_of(forecast: Predictive, start: int) -> Array:
            if renewals[start]:
                edges.clear()
            forecast = forecast.remapped(errors=())
            layout = forecast.layout
            values = np.full((count, len(forecast.time), layout.n_outputs), np.nan)
            for name in layout.variables:
                one = forecast.only(name) if len(layout.variables) > 1 else forecast
                own = values[..., layout.columns(name)]
                levels = self.levels(name)
                own[MEAN : FIRST_QUANTILE + len(levels)] = one.moments(levels)
                if name not in edges:
                    edges[name] = _Edges(not self.is_empirical(name), one_shape=not len(levels))
                own[EDGES] = edges[name].of(one)
            return values

        return self._along_init(statistics_of, count)

    @cached_property
    def moments(self) -> Any:
        """The mean and the spread as they would be issued."""
        if not self.template.maps.errors:
            return self.statistics[MEAN : STD + 1]
        return self._along_init(lambda forecast, _: forecast.moments(), 2)

    def sample(self, count: int, rng: np.random.Generator) -> Any:
        """(member, start, lead, output)."""
        size = count * self.schedule.valid_rows.size * self.layout.n_outputs
        doubles = size * self.forecasts.field.values.dtype.itemsize / 8
        check_memory(doubles, f"An ensemble of {count}", "Ask for fewer members.")
        return self._along_init(lambda each, _: each.sample(count, rng), count, spill=False)

    @cached_property
    def record(self) -> Any:
        """(row, output): the observations after the maps in space. It may be a dask array."""
        schedule = self.schedule
        template = self.template
        field = self.forecasts.observed
        values = field.values
        if len(schedule.rows) < len(schedule.time):
            rows = rows_at(schedule.rows, np.arange(len(schedule.time)))
            values = np.where(rows[:, None] < 0, values.dtype.type(np.nan), values[rows])
        maps = template.maps
        if (pooling := maps.pooling) is not None:
            # The baselines forecast a pooled reduction from the regional mean of the values.
            maps = replace(maps, reduction=None, pooling=None)
            maps = maps.in_space(pooling.weights, pooling.weights, maps.valid)
            maps = replace(maps, reduction=template.maps.reduction)
        if maps.anomaly is None and not maps.as_anomaly:
            return values
        anomalies = values - _normals(template.source.state, schedule.time).mean()
        if maps.anomaly is None:
            return anomalies if field.lazy else np.asarray(anomalies)
        parts = []
        for name in self.layout.variables:
            observing = Observing.of(replace(template, maps=maps).only(name), schedule.time)
            moved = observing.moved(anomalies[:, field.layout.columns(name)])
            parts.append(observing.completed(moved, np.asarray(observing.normals)))
        return np.hstack(parts)

    @cached_property
    def reduced(self) -> Array | None:
        """(row, output): any reduction of the observations up to each row. It never sees a gap."""
        maps = self.template.maps
        if maps.reduction is None:
            return None
        if maps.pooling is not None:
            return self._pooled(maps.pooling)
        width = len(self.window)
        means = maps.time[maps.reduction.rows[0]][:, :width]
        one_run = replace(maps.reduction, rows=np.arange(means.shape[0])[None])
        record = np.asarray(self.record)
        values = np.full(record.shape, np.nan)
        for stop in range(width, len(record) + 1):
            run = means @ record[stop - width : stop]
            values[stop - 1] = one_run.applied(run[None])[0, 0]
        return values

    def counted(self, items: Iterable, description: str, total: int, unit: str) -> Iterable:
        """The items, behind a progress bar if one is wanted."""
        hidden = not shown(self.progress)
        return tqdm(items, description, total, unit=unit, leave=False, disable=hidden)

    def _pooled(self, pooling: Pooling) -> Array:
        """The regional mean of the observed reductions. With gaps, that of their anomalies."""
        by_place = self.template.remapped(pooling=None, valid=pooling.valid)
        by_place = replace(by_place, layout=pooling.layout)
        values = Predictions(self.forecasts, by_place, self.progress).reduced
        assert values is not None
        regression = HarmonicRegression(values, len(values), self.schedule.periods, trend=False)
        normals = regression.trained_mean(np.arange(len(values)))
        mean = partial(
            mapped_with_gaps, pooling.weights, layout=pooling.layout, least=LEAST_OBSERVED
        )
        return mean(normals) + mean(values - normals)

    @one_blas_thread()
    def _along_init(
        self, statistic: Callable[[Predictive, int], Any], count: int, spill: bool = True
    ) -> Any:
        """(count, start, lead, output), from a statistic of a start's distribution and number.

        Where that is large and may `spill`, it is a dask array of a temporary file.
        """
        schedule = self.schedule
        shape = (count, *schedule.valid_rows.shape, self.layout.n_outputs)
        dtype = self.forecasts.field.values.dtype
        spill = spill and _needs_disk(schedule, self.layout, count * dtype.itemsize)
        out = _DiskArray(shape, dtype) if spill else np.empty(shape, dtype)
        sources = self.counted(self.forecasts, "Forecasting", len(schedule), "start")
        for start, source in enumerate(sources):
            leads, forecast = self._of_start(source, schedule.inits[start])
            values = np.full((count, *shape[2:]), np.nan, dtype)
            if leads.any():
                values[:, leads] = statistic(forecast, start)
            out[:, start] = values
        if not spill:
            return out
        chunks = (1, -1, -1, self.layout.bands(schedule.band_width))
        return da.from_array(out, chunks, name=False, meta=np.empty((0, 0, 0, 0), dtype))

    def _of_start(self, source: Source, init: int) -> tuple[Array, Predictive]:
        """Which leads a start has, as a short season lacks some, and their distribution."""
        template = self.template
        steps = self.schedule.time.steps
        count = self.schedule.steps
        own_steps = steps[init] + np.arange(1, count + 1)
        columns = rows_at(source.time.steps, own_steps)
        leads = self._spans @ (columns < 0) == 0
        runs = np.flatnonzero(leads)
        reduction = template.maps.reduction
        if reduction is not None:
            runs, within = np.unique(reduction.rows[runs], return_inverse=True)
            reduction = replace(reduction, rows=within)
        picking = sparse.eye_array(len(source.time), format="csr")[columns.clip(0)]
        time = sparse.csr_array(template.maps.time[runs][:, :count] @ picking)

        rows = rows_at(steps, source.time.steps)
        maps = template.maps.at_steps(rows)
        offsets = list(maps.offsets)
        if maps.as_anomaly:
            # Each start has normals of its own, but all anomalies must refer to the same.
            own = np.asarray(_normals(source.state, source.time).mean())
            shift = own - np.asarray(_normals(template.source.state, source.time).mean())
            shift = maps.whole_values(slice(None), slice(None))(shift)
            offsets.append(Offset(shift, np.arange(len(rows))))
        # A refit may have places that the first fit lacked.
        unmapped = maps.anomaly is None and maps.pooling is None
        valid = source.state.outputs.kept if unmapped else maps.valid
        maps = replace(maps, time=time, offsets=tuple(offsets), valid=valid, reduction=reduction)
        return leads, replace(template, source=source, maps=maps)


class _Edges:
    """Tercile edges are slow to find, so a season keeps those of the first forecast for it.

    If they are `moving`, they keep their distance from the normals, which each update changes.
    Those of amounts and reductions stay as they are, since they could leave the range. With no
    transform, the base period has `one_shape`, whose spread alone follows the seasons.
    """

    def __init__(self, moving: bool, one_shape: bool) -> None:
        self._moving = moving
        self._one_shape = one_shape
        self._standard: Array | None = None
        self._by_season: dict[int, Array] = {}

    def of(self, forecast: Predictive) -> Array:
        """(2, lead, output)."""
        centre = np.zeros((len(forecast.time), 1))
        if self._moving:
            centre = np.asarray(forecast.normals().mean())
        seasons = forecast.source.seasons[forecast.maps.last_steps]
        distinct, firsts = np.unique(seasons, return_index=True)
        rows = firsts[~np.isin(distinct, list(self._by_season))]
        if len(rows):
            found = self._found(forecast.at_times(rows)) - centre[rows]
            self._by_season.update(zip(seasons[rows], found.swapaxes(0, 1), strict=True))
        return centre + np.stack([self._by_season[season] for season in seasons], axis=1)

    def _found(self, forecast: Predictive) -> Array:
        if not self._one_shape:
            return np.asarray(model_edges(forecast))
        mean, std = np.asarray(forecast.base_period().moments())
        if self._standard is None:
            gaps = np.asarray(model_edges(forecast.at_times(np.arange(1)))) - mean[0]
            # A place that is constant or unknown in that season is taken for a Gaussian.
            gaussian = ndtri([1 / 3, 2 / 3])[:, None, None] + np.zeros(gaps.shape)
            self._standard = np.divide(gaps, std[0], out=gaussian, where=std[0] > 0)
        return mean + self._standard * std


def _normals(state: State, time: TimeAxis) -> Predictive:
    maps = Maps.picking(np.arange(len(time)), len(time), state.outputs.kept)
    return Predictive(ClimateNormals(state, time), maps, state.layout, lazy=False)


def _needs_disk(schedule: Schedule, layout: Layout, bytes_per_forecast: int) -> bool:
    """Whether the statistics are too many to hold. Refuses those that have no room either way."""
    size = bytes_per_forecast * schedule.valid_rows.size * layout.n_outputs
    n_places = sum(places.size for places in layout.place_sets)
    job = f"A hindcast of {len(schedule)} starts and {schedule.steps} steps on {n_places:,} places"
    remedy = "Coarsen the grid or cut out a region, or use a larger every= or fewer steps=."
    if size <= HELD_BYTES:
        check_memory(size / 8, job, remedy)
        return False
    folder = _temporary_folder()
    room = min(shutil.disk_usage(folder).free, MOST_DISK_BYTES)
    if room < size:
        raise InputError(
            f"{job} needs about {size / 1e9:,.1f} GB of disk, and may use {room / 1e9:,.1f} GB "
            f"in {folder}, which DASK_TEMPORARY_DIRECTORY can change. {remedy}"
        )
    return True


def _temporary_folder() -> str:
    return dask.config.get("temporary-directory", None) or tempfile.gettempdir()


class _DiskArray:
    """(statistic, start, lead, output) in a temporary file, written by start and read by band."""

    ndim = 4

    def __init__(self, shape: tuple[int, ...], dtype: np.dtype) -> None:
        self.shape = shape
        self.dtype = dtype
        self._folder = tempfile.TemporaryDirectory(dir=_temporary_folder())
        self._path = Path(self._folder.name, "forecasts")
        self._mapped("w+")

    def __getitem__(self, index: Any) -> Array:
        return np.array(self._mapped("r")[index], order="C")

    def __setitem__(self, index: Any, values: Array) -> None:
        self._mapped("r+")[index] = values

    def __getstate__(self) -> dict[str, Any]:
        """Copies, as on workers, only borrow the file."""
        return vars(self) | {"_folder": None}

    def _mapped(self, mode: Any) -> Array:
        """Mapped anew each time, or the pages once touched would stay in the process's memory."""
        count, starts, leads, outputs = self.shape
        stored = np.memmap(self._path, self.dtype, mode, shape=(starts, outputs, count, leads))
        return stored.transpose(2, 0, 3, 1)

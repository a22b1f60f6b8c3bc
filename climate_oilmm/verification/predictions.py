"""Predictions along `init`: one chain of maps, over every start's source and the observations."""

from __future__ import annotations

import math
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
from tqdm import tqdm

from climate_oilmm.core.arrays import Array, rows_at
from climate_oilmm.core.distributions import LEVELS
from climate_oilmm.core.memory import BAND_VALUES, check_memory
from climate_oilmm.core.threads import one_blas_thread
from climate_oilmm.errors import InputError
from climate_oilmm.field import Layout, TimeAxis
from climate_oilmm.model.conditioning.sources import BasePeriod, ClimateNormals, Source
from climate_oilmm.model.prediction.affine import Maps, Offset, Pooling, along
from climate_oilmm.model.prediction.gaps import LEAST_OBSERVED, least_share, mapped_with_gaps
from climate_oilmm.model.prediction.predictive import Predictive
from climate_oilmm.model.prediction.terciles import model_edges
from climate_oilmm.model.progress import shown
from climate_oilmm.model.state import State
from climate_oilmm.verification.climatology import HarmonicRegression
from climate_oilmm.verification.forecasts import RollingForecasts
from climate_oilmm.verification.schedule import Schedule

# Positions along the first axis of `Predictions.statistics`. Only some have quantiles.
MEAN = 0
STD = 1
EDGES = slice(2, 4)
QUANTILES = slice(4, 4 + len(LEVELS))
# Statistics beyond the first size go to a temporary file. Beyond the second they would take days.
HELD_BYTES = 400e6
MOST_DISK_BYTES = 100e9
# That file's chunks are about as wide as the bands that are scored, so little is read twice.
DISK_CHUNK_PLACES = 2500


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
        leads = _last_steps(spans) + 1
        steps = forecasts.schedule.steps
        if leads[0] > steps:
            raise InputError(
                f"There are no {leads[0]} consecutive leads to combine, only {steps}. "
                "Hindcast more steps, or use fewer."
            )
        self.schedule = replace(forecasts.schedule, leads=leads[leads <= steps])
        # The weights of the steps in a running mean, the earliest first.
        self.window = spans[[0], : leads[0]].toarray()[0]

    @classmethod
    def of(cls, forecasts: RollingForecasts, progress: bool | None) -> Predictions:
        """With no maps yet. What has no room is refused before anything is fitted."""
        field = forecasts.field
        _needs_disk(forecasts.schedule, field.layout, EDGES.stop * field.values.dtype.itemsize)
        template = _normals(forecasts.first_fit.state, forecasts.schedule.time)
        return cls(forecasts, template, progress)

    @property
    def layout(self) -> Layout:
        return self.template.layout

    @property
    def empirical(self) -> Array:
        """Marks the outputs that are scored by their quantiles, as no Gaussian is like them."""
        return self.template.amounts | (self.template.maps.reduction is not None)

    def mapped(self, step: Callable[[Predictive], Predictive]) -> Predictions:
        """After one more map."""
        template = self.template
        # Only a map needs the reference, which with `leave_out` is one more fit.
        if not template.history and template.maps.anomaly is None:
            template = _normals(self.forecasts.reference_fit.state, self.schedule.time)
        return Predictions(self.forecasts, step(template), self.progress)

    def only(self, name: str) -> Predictions:
        """Of one field, variable or level, whose statistics need not be computed again."""
        one = self.mapped(lambda predictive: predictive.only(name))
        one.statistics = self.statistics[..., self.layout.columns(name)]
        return one

    @one_blas_thread()
    def along_init(self, statistic: Callable[[Predictive, int], Any], out: Any) -> Any:
        """Fill `out`, (k, start, lead, output), with a statistic that gives (k, lead, output).

        It takes a start's distribution, and the number of the fit that the start comes from.
        """
        fits = self.schedule.refits.cumsum()
        sources = self.counted(self.forecasts, "Forecasting", len(self.schedule), "start")
        for start, source in enumerate(sources):
            leads, predictive = self._of_start(source, self.schedule.inits[start])
            values = np.full((out.shape[0], *out.shape[2:]), np.nan, out.dtype)
            if leads.any():
                values[:, leads] = statistic(predictive, fits[start])
            out[:, start] = values
        return out

    @cached_property
    def statistics(self) -> Any:
        """(statistic, start, lead, output): what scores need of the forecasts.

        Where they are many, this is a dask array of a temporary file.
        """
        count = QUANTILES.stop if self.empirical.any() else EDGES.stop
        shape = (count, *self.schedule.valid_rows.shape, self.layout.n_outputs)
        dtype = self.forecasts.field.values.dtype
        statistic = partial(self._statistics_of, count, {})
        if not _needs_disk(self.schedule, self.layout, count * dtype.itemsize):
            values = self.along_init(statistic, np.empty(shape, dtype))
            # Results are views of this array, and a change to one would change the scores.
            values.flags.writeable = False
            return values
        values = self.along_init(statistic, _DiskArray(shape, dtype))
        width = min(BAND_VALUES // self.schedule.valid_rows.size, DISK_CHUNK_PLACES)
        widths = self.layout.bands(max(width, 1))
        meta = np.empty((0, 0, 0, 0), dtype)
        return da.from_array(values, (1, -1, -1, widths), name=False, meta=meta)

    def sample(self, count: int, rng: np.random.Generator) -> Array:
        """(member, start, lead, output)."""
        shape = (count, *self.schedule.valid_rows.shape, self.layout.n_outputs)
        dtype = self.forecasts.field.values.dtype
        doubles = math.prod(shape) * dtype.itemsize / 8
        check_memory(doubles, f"An ensemble of {count}", "Ask for fewer members.")
        return self.along_init(lambda each, _: each.sample(count, rng), np.empty(shape, dtype))

    @cached_property
    def record(self) -> Any:
        """(row, output): the observations after the maps in space. It may be a dask array."""
        schedule = self.schedule
        field = self.forecasts.observed
        template = self.template
        if (pooling := template.maps.pooling) is not None:
            plain = replace(template.maps, pooling=None, reduction=None)
            maps = plain.in_space(pooling.weights, pooling.weights, plain.valid)
            return Predictions(self.forecasts, replace(template, maps=maps), self.progress).record
        space = template.maps.anomaly
        values = field.values
        if len(schedule.rows) < len(schedule.time):
            rows = rows_at(schedule.rows, np.arange(len(schedule.time)), 0.499)
            values = np.where(rows[:, None] < 0, values.dtype.type(np.nan), values[rows])
        if space is None and not template.maps.as_anomaly:
            return values
        anomalies = values - _normals(template.source.state, schedule.time).mean()
        if space is None:
            return anomalies if field.lazy else np.asarray(anomalies)
        single_steps = replace(
            template.maps, time=sparse.eye_array(len(values), format="csr"), reduction=None
        )
        normals = np.asarray(replace(template, maps=single_steps).mean())
        # Anomalies are averaged, so that the gap of a mountain station does not warm the mean.
        scaling = template.maps.scaling
        weights = scaling.before if scaling else space
        mapped = mapped_with_gaps(weights, anomalies, field.layout, least_share(template))
        means = normals + (along(scaling.after, mapped * scaling.table) if scaling else mapped)
        if template.maps.as_anomaly:
            return means
        # The anomalies of wet places, where dry ones are missing, could take amounts below zero.
        return np.where(template.amounts, means.clip(0), means)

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

    @cached_property
    def regridding_variance(self) -> Array:
        """What regridding adds to each output's variance, and regridded observations lack."""
        variance = np.zeros(self.layout.n_outputs)
        # The quantiles of a reduction leave the errors out already.
        for error in () if self.template.maps.reduction else self.template.maps.errors:
            in_window = error.steady + self.window @ self.window * error.passing
            variance += error.to_outputs.power(2) @ in_window
        return variance

    def counted(self, items: Iterable, description: str, total: int, unit: str) -> Iterable:
        """The items, behind a progress bar if one is wanted."""
        hidden = not shown(self.progress)
        return tqdm(items, description, total, unit=unit, leave=False, disable=hidden)

    def _pooled(self, pooling: Pooling) -> Array:
        """The regional mean of the observed reductions. With gaps, that of their anomalies."""
        maps = replace(self.template.maps, pooling=None, valid=pooling.valid)
        by_place = replace(self.template, maps=maps, layout=pooling.layout)
        values = Predictions(self.forecasts, by_place, self.progress).reduced
        assert values is not None
        regression = HarmonicRegression(values, len(values), self.schedule.periods, trend=False)
        normals = regression.trained.mean(np.arange(len(values))[None])[0]
        mean = partial(
            mapped_with_gaps, pooling.weights, layout=pooling.layout, least=LEAST_OBSERVED
        )
        return mean(normals) + mean(values - normals)

    def _of_start(self, source: Source, init: int) -> tuple[Array, Predictive]:
        """Which leads a start has, as a short season lacks some, and their distribution."""
        template = self.template
        steps = self.schedule.time.steps
        count = self.schedule.steps
        own_steps = steps[init] + np.arange(1, count + 1)
        columns = rows_at(source.time.steps, own_steps, 0.499)
        leads = template.maps.spans[: len(self.schedule.leads), :count] @ (columns < 0) == 0
        runs = np.flatnonzero(leads)
        reduction = template.maps.reduction
        if reduction is not None:
            runs, within = np.unique(reduction.rows[runs], return_inverse=True)
            reduction = replace(reduction, rows=within)
        picking = sparse.eye_array(len(source.time), format="csr")[columns.clip(0)]
        time = sparse.csr_array(template.maps.time[runs][:, :count] @ picking)

        rows = rows_at(steps, source.time.steps, 0.499)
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
        return leads, replace(template, source=source, maps=maps, lazy=self.forecasts.field.lazy)

    def _statistics_of(self, count: int, by_fit: dict, forecast: Predictive, fit: int) -> Array:
        """One start's part of `statistics`. `by_fit` keeps the terciles until the next fit."""
        by_fit.pop(fit - 1, None)
        edges = by_fit.setdefault(fit, {})
        if not self.empirical.any():
            return _gaussian_statistics(forecast, self.regridding_variance, edges)
        layout = forecast.layout
        values = np.full((count, forecast.maps.spans.shape[0], layout.n_outputs), np.nan)
        for name in layout.variables:
            at = layout.columns(name)
            one = forecast.only(name)
            own = edges.setdefault(name, {})
            if self.empirical[at.start]:
                values[..., at] = _empirical_statistics(one, own)
            else:
                added = self.regridding_variance[at]
                values[: EDGES.stop, :, at] = _gaussian_statistics(one, added, own)
        return values


def observable(std: Array, regridding_variance: Array) -> Array:
    """Observations are regridded too, so the variance that this adds is not there to find."""
    return np.sqrt((std**2 - regridding_variance).clip(0))


def _gaussian_statistics(forecast: Predictive, regridding_variance: Array, cache: dict) -> Array:
    """The tercile edges keep their distance in standard deviations as the normals move."""
    source = forecast.source
    usual = replace(forecast, source=BasePeriod(source.state, source.time))
    mean, std = np.asarray(usual.moments())
    standard_edges = _edges_by_season(forecast, mean, np.where(std > 0, std, np.inf), cache)
    edges = mean + standard_edges * observable(std, regridding_variance)
    return np.concatenate([np.asarray(forecast.moments()), edges])


def _empirical_statistics(forecast: Predictive, cache: dict) -> Array:
    """The tercile edges stay as they are, since one that moved could leave the range."""
    moments = np.asarray(forecast.moments())
    forecast = replace(forecast, maps=replace(forecast.maps, errors=()))
    ones = np.ones(moments.shape[1])
    edges = _edges_by_season(forecast, 0 * ones, ones, cache)
    return np.concatenate([moments, edges, np.asarray(forecast.quantiles(LEVELS))])


def _edges_by_season(forecast: Predictive, centre: Array, scale: Array, cache: dict) -> Array:
    """(2, lead, output): (edges - centre) / scale. They are slow, so a season's are found once."""
    maps = forecast.maps
    seasons = forecast.source.seasons[_last_steps(maps.spans)]
    for row, season in enumerate(seasons):
        if season not in cache:
            one = replace(forecast, maps=maps.at_times(np.array([row])))
            cache[season] = (np.asarray(model_edges(one))[:, 0] - centre[row]) / scale[row]
    return np.stack([cache[season] for season in seasons], axis=1)


def _last_steps(spans: sparse.csr_array) -> Array:
    return np.maximum.reduceat(spans.indices, spans.indptr[:-1]).astype(int)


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

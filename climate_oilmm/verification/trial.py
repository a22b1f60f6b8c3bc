"""The arrays behind a `Hindcast`: its forecasts after the maps, set against the baselines."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import cached_property, partial
from typing import Any

import dask
import dask.array as da
import numpy as np
from dask.system import CPU_COUNT

from climate_oilmm.core.memory import check_memory
from climate_oilmm.core.passes import map_bands
from climate_oilmm.core.threads import one_blas_thread
from climate_oilmm.errors import InputError
from climate_oilmm.field.field import BAND_VALUES
from climate_oilmm.model.prediction.evaluation import Distribution
from climate_oilmm.model.prediction.sources import Normal
from climate_oilmm.model.prediction.terciles import model_edges
from climate_oilmm.verification.baselines import Components, Task
from climate_oilmm.verification.cases import Scorer, Scoring, observable
from climate_oilmm.verification.forecasts import LEVELS
from climate_oilmm.verification.mapping import Mapping
from climate_oilmm.verification.spill import Spill
from climate_oilmm.verification.starts import with_progress
from climate_oilmm.verification.tally import Tally, block_length

# The inverse model's EOFs are found from at most so many places, evenly spread.
EOF_PLACES = 4000
# Limits on a band's (lead, place) values, so that they stay in the cache, and on those of all its
# starts, whose probabilities are kept for the ROC.
CASE_VALUES = 30_000
STORED_VALUES = 3_000_000
HELD_BYTES = 400e6
# Of the scores and their copy, for each lead: at a place, and in the bins of probability.
_VALUES_BY_PLACE = 160
_VALUES_BY_BIN = 400_000


class Trial:
    """Everything is worked out on first use, so a chain of maps goes through the starts once."""

    def __init__(self, mapping: Mapping, progress: bool | None) -> None:
        self.mapping = mapping
        self.layout = mapping.layout
        self.progress = progress
        schedule = mapping.starts.schedule
        window = mapping.window
        self.schedule = replace(schedule, leads=schedule.leads[len(window) - 1 :])
        self.task = Task(self.schedule.leads, schedule.periods, window)
        self._tallies: list[Tally] = []

    @cached_property
    def moments(self) -> Any:
        """(4, start, lead, output): the mean and spread of the forecast, then the terciles.

        Amounts add their quantiles. Where they are many, this is a dask array of a temporary file.
        """
        job = (
            f"A hindcast of {len(self.schedule)} starts and {self.schedule.steps} steps on "
            f"{sum(places.size for places in self.layout.place_sets):,} places"
        )
        remedy = "Coarsen the grid or cut out a region, or use a larger every= or fewer steps=."
        amounts = set(self.layout.variables) & set(self.mapping.starts.amounts)
        count = 4 + len(LEVELS) * bool(amounts)
        moments = self._gathered(count, partial(self._moments, {}), job, remedy, spill=True)
        if isinstance(moments, np.ndarray):
            # Results are views of this array, and a change to one would change the scores.
            moments.flags.writeable = False
        return moments

    def only(self, name: str) -> "Trial":
        """Of one field, variable or level, whose forecasts need not be made again."""
        trial = Trial(self.mapping.then(lambda prediction: prediction[name]), self.progress)
        trial.moments = self.moments[..., self.layout.columns(name)]
        return trial

    def members(self, count: int, rng: np.random.Generator) -> np.ndarray:
        """(member, start, lead, output)."""
        job = f"An ensemble of {count}"
        remedy = "Ask for fewer members."
        return self._gathered(count, lambda _, found: found.sample(count, rng), job, remedy, False)

    @one_blas_thread()
    def tallies(self, *, detailed: bool = True) -> list[Tally]:
        """One for each variable. Without detail they have only the sums by start."""
        if self._tallies and (self._tallies[0].groups or not detailed):
            return self._tallies
        shape = self.schedule.valid_rows.shape
        groups = {}
        if detailed:
            groups = {"all": np.zeros(shape, int), **self.schedule.groups}
            size = shape[1] * (_VALUES_BY_PLACE * self.layout.n_outputs + _VALUES_BY_BIN)
            check_memory(size, "Scoring each place", "Use summary(), or regrid() to fewer places.")
        tallies = [Tally(shape, groups) for _ in self.layout.blocks]
        for number, (tally, block) in enumerate(zip(tallies, self.layout.blocks, strict=True)):
            for places, part in self.scored(number, partial(Tally.of, shape, groups)):
                tally.add(part, places, block.places.size)
        if not any(tally.by_start.any() for tally in tallies):
            raise InputError(
                "No forecast has an observation to be scored against. A regional mean needs "
                "values for half its weight, so leave closed stations out of its mask, as in "
                "spatial_mean(data.sel(time=slice(start, None)).notnull().mean('time') > 0.5)."
            )
        self._tallies = tallies
        return tallies

    def scored(self, number: int, scorer: Scorer) -> Iterator[tuple[np.ndarray, Any]]:
        """Some of a variable's places at a time, with what `scorer` makes of their cases."""
        at = self.layout.slices[number]
        schedule = self.schedule
        record = self.mapping.record[:, at]
        weights = self.layout.weights("area")[at]
        moments = self.moments[..., at]
        added = self.mapping.added_variance[at]
        if not len(places := np.flatnonzero(_here(np.isfinite(moments[0]).any(axis=(0, 1))))):
            raise InputError(
                f"No start forecasts {self.layout.names[number]!r} at these leads, so there is "
                "nothing to score. Use more steps, or a shorter mean."
            )
        amounts = self.layout.blocks[number].name in self.mapping.starts.amounts
        few = places[np.unique(np.linspace(0, len(places) - 1, EOF_PLACES).astype(int))]
        sample = np.asarray(record[:, few], np.float64)
        folds = schedule.baseline_folds
        components = [Components.of(sample, weights[few], fold, self.task) for fold in folds]
        width = min(BAND_VALUES // len(record), self._width, max(-(-len(places) // CPU_COUNT), 500))
        bands = np.array_split(places, -(-len(places) // max(width, 1)))
        given = ((record[:, b], _here(moments[..., b]), added[b], weights[b]) for b in bands)
        scoring = Scoring(schedule, self.task, components, amounts, scorer)
        results = map_bands(scoring, given, dask.is_dask_collection(record))
        shown = with_progress(results, "Scoring", self.progress, len(bands), "band")
        return zip(bands, shown, strict=True)

    @property
    def _width(self) -> int:
        starts, leads = self.schedule.valid_rows.shape
        return max(min(CASE_VALUES // leads, STORED_VALUES // (starts * leads)), 1)

    def lead_positions(self, leads: int | Sequence[int] | None) -> np.ndarray:
        known = self.schedule.lead.values
        wanted = known if leads is None else np.ravel(leads)
        if not wanted.size or not np.isin(wanted, known).all():
            raise InputError(f"This hindcast has the leads {known.tolist()}, not {leads!r}.")
        return np.flatnonzero(np.isin(known, wanted))

    @property
    def block(self) -> int:
        """How many starts the bootstrap draws together."""
        return block_length(len(self.schedule), self.schedule.steps / self.schedule.every)

    def _moments(self, shapes: dict, start: int, forecast: Distribution) -> np.ndarray:
        if self.schedule.refits[start]:
            shapes.clear()
        if not forecast.amounts.any():
            return self._of_one_kind(shapes, forecast, slice(None))
        layout = forecast.layout
        found = np.full((4 + len(LEVELS), forecast.maps.time.shape[0], layout.n_outputs), np.nan)
        for name in layout.variables:
            at = layout.columns(name)
            own = self._of_one_kind(shapes.setdefault(name, {}), forecast.only(name), at)
            found[: len(own), :, at] = own
        return found

    def _of_one_kind(self, shapes: dict, forecast: Distribution, outputs: slice) -> np.ndarray:
        """Terciles are slow to find. In standard deviations they hold until the next fit."""
        source = forecast.source
        time = forecast.maps.time
        moments = np.asarray(forecast.moments())
        quantiles = []
        if forecast.amounts.any():
            forecast = replace(forecast, maps=replace(forecast.maps, errors=()))
            quantiles = list(np.asarray(forecast.quantiles(LEVELS)))
            # Moved, an edge could fall below zero. So those of amounts are held as they are.
            std = seen = np.ones((time.shape[0], 1))
            mean = 0 * std
        else:
            normal = replace(forecast, source=Normal(source.state, source.time))
            mean, std = np.asarray(normal.moments())
            seen = observable(std, self.mapping.added_variance[outputs])
        seasons = source.seasons[time.indices[time.indptr[1:] - 1]]
        for row, season in enumerate(seasons):
            if season not in shapes:
                one = replace(forecast, maps=replace(forecast.maps, time=time[[row]]))
                edges = np.asarray(model_edges(one))[:, 0]
                shapes[season] = (edges - mean[row]) / np.where(std[row] > 0, std[row], np.inf)
        edges = mean + np.stack([shapes[s] for s in seasons], axis=1) * seen
        return np.stack([*moments, *edges, *quantiles])

    @one_blas_thread()
    def _gathered(self, count: int, statistic: Callable, job: str, remedy: str, spill: bool) -> Any:
        """`statistic` takes each start's number and distribution to (count, lead, output)."""
        schedule = self.schedule
        dtype = self.mapping.field.values.dtype
        shape: Any = (count, *schedule.valid_rows.shape, self.layout.n_outputs)
        size = math.prod(shape) * dtype.itemsize
        if not (spill := spill and size > HELD_BYTES):
            check_memory(size / 8, job, remedy)
        values: Any = Spill(shape, dtype, job, remedy) if spill else np.empty(shape, dtype)
        starts = with_progress(self.mapping.starts, "Forecasting", self.progress)
        for i, prediction in enumerate(starts):
            leads, found = self.mapping.of_start(prediction, schedule.inits[i], schedule.leads)
            own = np.full((count, *shape[2:]), np.nan, dtype)
            if leads.any():
                own[:, leads] = statistic(i, found)
            values[:, i] = own
        if not spill:
            return values
        chunks = (1, -1, -1, self.layout.bands(self._width))
        return da.from_array(values, chunks, name=False, meta=np.empty((0,) * 4, dtype))


def _here(array: Any) -> np.ndarray:
    """Workers may not see the disk that forecasts were spilled to."""
    return dask.compute(array, scheduler="synchronous", traverse=False)[0]

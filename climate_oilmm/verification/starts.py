"""A model taken through a record, with each forecast kept from the steps that it is to predict."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import xarray as xr
from tqdm import tqdm

from climate_oilmm.core.threads import stream_threads
from climate_oilmm.errors import InputError, warn
from climate_oilmm.field import Layout
from climate_oilmm.model.fitting.fit import fit
from climate_oilmm.model.model import Model, fitted_of
from climate_oilmm.model.prediction.prediction import Prediction, distribution_of
from climate_oilmm.model.progress import shown
from climate_oilmm.model.state import RECENT_STEPS
from climate_oilmm.verification.baselines import Fold
from climate_oilmm.verification.schedule import Schedule

KEPT_BYTES = 300e6
# About what an updated model holds for each output: its recent steps and its climatology.
_BYTES_PER_OUTPUT = 500


class Starts:
    """Yields each start's `Prediction` in turn. It may hold other steps than those forecast.

    The predictions are kept if they are small. Otherwise only the fits are, and going through
    again repeats the updates, so that thousands of starts need no more memory than one.
    """

    def __init__(
        self,
        records: dict[str | None, "Record"],
        variable: str | list[str] | None,
        schedule: Schedule,
        fit_options: dict[str, Any],
    ) -> None:
        """`records` has each of several fields by name, or the only one under None."""
        self.records = records
        self.variable = variable
        self.schedule = schedule
        self.fit_options = fit_options
        self._fits: dict[tuple[int, int | None], Model] = {}
        self._kept: list[Prediction] = []
        if fit_options.get("predictors") is not None:
            _check_lag(fit_options.get("predictor_lag", 1), schedule)

    def __len__(self) -> int:
        return len(self.schedule)

    def __iter__(self) -> Iterator[Prediction]:
        if self._kept:
            yield from self._kept
            return
        kept = []
        for fold in self.schedule.folds:
            for prediction in (self._inside if self.schedule.leave_out else self._ahead)(fold):
                found = distribution_of(prediction)
                size = found.source.draws.nbytes + _BYTES_PER_OUTPUT * found.layout.n_outputs
                kept += [prediction] * (size * len(self) < KEPT_BYTES)
                yield prediction
        self._kept = kept if len(kept) == len(self) else []

    @property
    def reference(self) -> Model:
        """The model whose normals and regridding serve all starts."""
        return self._fit(slice(0, 0) if self.schedule.leave_out else self.schedule.folds[0].hidden)

    @property
    def layout(self) -> Layout:
        """That of the first fit, which has any Thiessen polygons."""
        return fitted_of(self._fit(self.schedule.folds[0].hidden)).layout

    @property
    def amounts(self) -> tuple[str, ...]:
        """The variables that have a gamma distribution. Without the option, no fit is needed."""
        if "distribution" not in self.fit_options:
            return ()
        return fitted_of(self._fit(self.schedule.folds[0].hidden)).state.amounts

    def _ahead(self, fold: Fold) -> Iterator[Prediction]:
        # Fitting and updating cut the predictors at the data's end. A forecast gets none.
        predictors, guidance = map(self.fit_options.get, ("predictors", "guidance"))
        forecast = partial(Model.forecast, steps=self.schedule.steps, guidance=guidance)
        return stream_threads(forecast, self._updated(fold, predictors, guidance))

    def _updated(self, fold: Fold, predictors: Any, guidance: Any) -> Iterator[Model]:
        model = self._fit(fold.hidden)
        seen = fold.hidden.start
        for init in fold.inits:
            if init >= seen:
                model = model.update(
                    self._between(seen, init + 1), predictors=predictors, guidance=guidance
                )
            seen = init + 1
            yield model

    def _inside(self, fold: Fold) -> Iterator[Prediction]:
        """Within the record, a forecast is a fill of the steps after those that were seen."""
        model = self._fit(fold.hidden)
        rows = self.schedule.rows
        guidance = self.fit_options.get("guidance")
        for init in fold.inits:
            stop = init + 1 + self.schedule.steps
            if init < rows[0]:
                yield model.predict(self.schedule.time.stamps[rows[rows < stop]], guidance=guidance)
            else:
                seen = self._between(init + 1 - RECENT_STEPS, stop, hidden=slice(init + 1, stop))
                yield model.fill(seen, guidance=guidance)

    def _fit(self, hidden: slice) -> Model:
        if (key := (hidden.start, hidden.stop)) not in self._fits:
            if hidden.stop is None:
                known = self._between(0, hidden.start)
            else:
                known = self._between(0, len(self.schedule.time), hidden)
            self._fits[key] = fit(known, self.variable, progress=False, **self.fit_options)
        return self._fits[key]

    def _between(self, first: int, stop: int, hidden: slice | None = None) -> Any:
        """The data in these rows, with NaN in those that are `hidden`."""
        cut = {name: record.between(first, stop, hidden) for name, record in self.records.items()}
        return cut.get(None, cut)


@dataclass(frozen=True)
class Record:
    """One field's `data`, sorted along `dim`, with its variables' `names` and each step's row."""

    data: xr.Dataset | xr.DataArray
    dim: str
    names: Sequence[str]
    rows: np.ndarray

    def between(self, first: int, stop: int, hidden: slice | None) -> Any:
        wanted = slice(*np.searchsorted(self.rows, [first, stop]))
        data = self.data.isel({self.dim: wanted})
        rows = self.rows[wanted]
        if hidden is None:
            return data
        shown = xr.Variable(self.dim, (rows < hidden.start) | (rows >= hidden.stop))

        def hide(values: xr.DataArray) -> xr.DataArray:
            return values.copy(data=values.variable.where(shown).data)

        if isinstance(data, xr.DataArray):
            return hide(data)
        return data.assign({name: hide(data[name]) for name in self.names})


def _check_lag(lag: int, schedule: Schedule) -> None:
    if schedule.leave_out and lag < schedule.steps:
        raise InputError(
            f"With leave_out, a forecast of {schedule.steps} steps would see predictors from after "
            f"its start. Use fewer steps, predictor_lag={schedule.steps}, or start=."
        )
    if lag == 0:
        warn(
            "With predictor_lag=0 a step needs the predictors' values at that same step, which a "
            "hindcast withholds: it forecasts them from their own past. For values that are known "
            "in advance, shift them a step earlier and pass predictor_lag=1."
        )


def with_progress(
    starts: Iterable, description: str, progress: bool | None, total: int | None = None,
    unit: str = "start",
) -> Iterable:  # fmt: skip
    hidden = not shown(progress)
    return tqdm(starts, description, total, unit=unit, leave=False, disable=hidden)

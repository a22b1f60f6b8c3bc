"""The columns of the calibration matrix: views of a prediction, each beside the same of the truth.

The truth's views are computed with xarray alone, so they check the prediction's own methods.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace

import numpy as np
import xarray as xr

import climate_oilmm as co


@dataclass(frozen=True)
class Case:
    """A prediction, and the truth on the same (time, *space).

    `hidden` is true at the values that the model was not given; only those are scored.
    `elsewhere` is the truth at places that the model lacks, for regridding.
    `sampled` asks for scores from one sample, where each result would draw members of its own.
    """

    prediction: co.Prediction
    truth: xr.DataArray
    hidden: xr.DataArray
    elsewhere: xr.DataArray | None = None
    sampled: bool = False

    @property
    def amounts(self) -> bool:
        return self.truth.name == "precip"


View = Callable[[Case], Iterator[Case]]


def everywhere(truth: xr.DataArray) -> xr.DataArray:
    return xr.ones_like(truth, bool)


def places(case: Case) -> Iterator[Case]:
    yield case


def whole_mean(case: Case) -> Iterator[Case]:
    """The mean over all places that have hidden values."""
    yield _spatial_mean(case, _scored_places(case))


def regional_means(case: Case) -> Iterator[Case]:
    """The means over four quadrants of the places that have hidden values."""
    scored = _scored_places(case)
    north = scored.lat > scored.lat.where(scored).median()
    east = scored.lon > scored.lon.where(scored).median()
    for quadrant in (north & east, north & ~east, ~north & east, ~north & ~east):
        if (scored & quadrant).any():
            yield _spatial_mean(case, scored & quadrant)


def seasonal_means(case: Case) -> Iterator[Case]:
    yield _rolling_mean(case, _steps_a_year(case) // 4)


def decadal_means(case: Case) -> Iterator[Case]:
    yield _rolling_mean(case, _steps_a_year(case) * 10)


def regridded(case: Case) -> Iterator[Case]:
    yield Case(case.prediction.regrid(case.elsewhere), case.elsewhere, everywhere(case.elsewhere))


def regridded_means(case: Case) -> Iterator[Case]:
    for moved in regridded(case):
        # Places beyond the data's reach are NaN, which the view of single places reports.
        reached = moved.prediction.mean.notnull().to_numpy()
        yield from regional_means(replace(moved, hidden=moved.hidden & reached))


def maxima(case: Case) -> Iterator[Case]:
    """The highest day of each month, or month of each year."""
    yield _reduce(case, np.max)


def counts(case: Case) -> Iterator[Case]:
    """The days of each month, or months of each year, that are over 1 K warmer than normal."""
    truth = case.truth - case.prediction.climatology.to_numpy()
    anomalies = Case(case.prediction.anomaly(), truth, case.hidden)
    yield _reduce(anomalies, lambda values, axis: (values > 1).sum(axis))


def monthly_degree_days(case: Case) -> Iterator[Case]:
    """Heating degree days in runs of 30 days, in the cold half of the year."""
    yield _degree_days(case, 30)


def seasonal_degree_days(case: Case) -> Iterator[Case]:
    yield _degree_days(case, 90)


def regional_degree_days(case: Case) -> Iterator[Case]:
    """The monthly ones, weighted by a made-up population."""
    monthly = _degree_days(case, 30)
    people = np.random.default_rng(0).lognormal(size=case.truth.shape[1])
    complete = monthly.truth.notnull().all("time")
    weights = complete * people
    truth = monthly.truth.weighted(weights).mean("station")
    yield Case(monthly.prediction.spatial_mean(weights), truth, everywhere(truth), sampled=True)


def _degree_days(case: Case, steps: int) -> Case:
    runs = _reduce(case, lambda values, axis: (18 - values).clip(0).sum(axis), steps)
    ends = runs.truth.time[::steps]
    # In summer most are zero, and any interval would cover them.
    ends = ends[~ends.dt.month.isin(range(5, 11))]
    truth = runs.truth.sel(time=ends)
    return Case(runs.prediction.sel(time=ends), truth, everywhere(truth), sampled=True)


def _steps_a_year(case: Case) -> int:
    step = case.truth.time[1] - case.truth.time[0]
    return 365 if step <= np.timedelta64(1, "D") else 12


def _scored_places(case: Case) -> xr.DataArray:
    complete = case.truth.notnull().mean("time") > 0.97
    return complete & case.hidden.any("time")


def _spatial_mean(case: Case, region: xr.DataArray) -> Case:
    space = case.truth.dims[1:]
    weights = region * np.cos(np.radians(region.lat)) if len(space) == 2 else region.astype(float)
    truth = case.truth.where(region, 0).weighted(weights).mean(space, skipna=False)
    hidden = (case.hidden & region).any(space)
    return Case(case.prediction.spatial_mean(region), truth, hidden, sampled=case.amounts)


def _rolling_mean(case: Case, steps: int) -> Case:
    truth = case.truth.rolling(time=steps).mean()[steps - 1 :]
    return Case(
        case.prediction.rolling_mean(steps), truth, _runs(case, steps), sampled=case.amounts
    )


def _reduce(case: Case, function: Callable, steps: int | None = None) -> Case:
    steps = steps or (12 if _steps_a_year(case) == 12 else 30)
    runs = case.truth.rolling(time=steps).construct("step")[steps - 1 :]
    truth = runs.reduce(function, "step").where(runs.notnull().all("step"))
    prediction = case.prediction.reduce(function, steps=steps)
    return Case(prediction, truth, _runs(case, steps), sampled=True)


def _runs(case: Case, steps: int) -> xr.DataArray:
    """The runs to score: those that lie end to end, and have a hidden value."""
    hidden = case.hidden.rolling(time=steps).sum()[steps - 1 :] > 0
    return hidden & xr.DataArray(np.arange(hidden.sizes["time"]) % steps == 0, dims="time")

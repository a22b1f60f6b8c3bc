"""Bias and 90 % coverage over data, evidence and views, with default options.

    CLIMATE_OILMM_DATA=folder uv run python -m benchmarks.calibration [--list] [NAME ...]

A name selects every row that contains it, such as "hidden region", "rain" or "simulated". To add a
row, add a `Row` to `ROWS`: its records, the evidence that the model gets, and the views to score.
"""

import argparse
import time
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from itertools import product

import numpy as np
import pandas as pd
import xarray as xr

import climate_oilmm as co
from benchmarks import calibration_views as views
from benchmarks.calibration_scores import RAIN_RATIO, Cell, compare, score
from benchmarks.calibration_views import Case, View, everywhere
from benchmarks.real_data import open_real, table
from benchmarks.synthetic import rain, weather


@dataclass(frozen=True)
class Row:
    """Each record, with the evidence applied, is one replicate. Its views share one fit."""

    records: Callable[[], Iterable[xr.DataArray]]
    evidence: Callable[[xr.DataArray], Iterator[Case]]
    views: tuple[View, ...]
    amounts: bool = False

    def cells(self) -> dict[str, Cell]:
        found: dict[View, list[pd.DataFrame]] = {view: [] for view in self.views}
        for replicate, record in enumerate(self.records()):
            for case, view in product(self.evidence(record), self.views):
                found[view] += [compare(x, replicate, part) for part, x in enumerate(view(case))]
        return {
            view.__name__.replace("_", " "): score(pd.concat(values), amounts=self.amounts)
            for view, values in found.items()
        }


# Records, each as (time, lat, lon) or (time, station).


def simulated(make: Callable, replicates: int, *args, **options) -> Callable:
    return lambda: (make(*args, seed=seed, **options) for seed in range(replicates))


def real(prefix: str, variable: str, first: int, last: int) -> xr.DataArray:
    data = open_real(prefix)[variable]
    if "valid_time" in data.dims:
        data = data.rename(valid_time="time", latitude="lat", longitude="lon")
        data = data.reset_coords(drop=True)
    return data.sel(time=slice(str(first), str(last)))


def complete(stations: xr.DataArray, share: float = 0.97) -> xr.DataArray:
    return stations[:, stations.notnull().mean("time").to_numpy() > share]


def brazil() -> Iterator[xr.DataArray]:
    yield real("t2m_era5_south_brazil", "t2m", 1980, 2024)[:, ::2, ::2]


def iberia() -> Iterator[xr.DataArray]:
    yield real("t2m_cru_iberia", "tas", 2001, 2010)


def europe() -> Iterator[xr.DataArray]:
    yield real("t2m_cru_nw_europe", "tmp", 1991, 2020)[:, ::2, ::2]


def equatorial_pacific() -> Iterator[xr.DataArray]:
    sst = real("sst_ersstv3b_global", "sst", 1960, 2008)
    yield sst.sel(lat=slice(-10, 10), lon=slice(140, 280))


def short_pacific(years: int) -> Iterator[xr.DataArray]:
    """So many years up to every third year, and the year after."""
    sst = real("sst_ersstv3b_tropical_pacific", "sst", 1960, 2016)[:, ::4, ::4]
    for last in range(1975, 2015, 3):
        yield sst.sel(time=slice(str(last - years + 1), str(last + 1)))


def colorado(first: int = 1958, share: float = 0.97) -> Iterator[xr.DataArray]:
    yield complete(real("stations_colorado", "tmean", first, 1997), share)


def shuffled_colorado(replicates: int) -> Iterator[xr.DataArray]:
    (stations,) = colorado(1988)
    for seed in range(replicates):
        yield stations[:, np.random.default_rng(seed).permutation(stations.shape[1])]


def us_daily() -> Iterator[xr.DataArray]:
    yield complete(real("stations_us_central_daily", "tmin", 1990, 1993), 0.995)[:, ::10]


def daily_means(prefix: str, first: int, last: int, every: int) -> Iterator[xr.DataArray]:
    low, high = (real(prefix, name, first, last) for name in ("tmin", "tmax"))
    yield complete(low.copy(data=(low + high) / 2).rename("tmean"), 0.95)[:, ::every]


def ncep_daily() -> Iterator[xr.DataArray]:
    air = real("t2m_ncep", "air", 2013, 2014).sel(lat=slice(55, 30), lon=slice(245, 280))
    yield air[:, ::2, ::2].resample(time="D").mean(keep_attrs=True)


def us_rain() -> Iterator[xr.DataArray]:
    yield real("anchors/rain_us_climate_divisions", "precip", 1960, 1999)[:, ::12]


# Evidence: what the model is given of a record.


def fit(data: xr.DataArray, **options) -> co.Model:
    return co.fit(data, progress=False, **options)


def forecasts(record: xr.DataArray, years: int = 1, **options) -> Iterator[Case]:
    """Forecast each of the last years from its start, after one fit and an update a year."""
    year = record.time.dt.year.to_numpy()
    scored = np.unique(year)[-years:]
    model = fit(record[year < scored[0]], **options)
    for current in scored:
        truth = record[year == current]
        yield Case(model.forecast(len(truth)), truth, everywhere(truth))
        if current < scored[-1]:
            model = model.update(truth)


def filled(record: xr.DataArray, hidden: xr.DataArray) -> Case:
    hidden = everywhere(record) & hidden
    given = record.where(~hidden)
    return Case(fit(given).fill(given), record, hidden)


def scattered_gaps(record: xr.DataArray) -> Iterator[Case]:
    hidden = np.random.default_rng(0).random(record.shape) < 0.2
    yield filled(record, record.copy(data=hidden))


def hidden_region(record: xr.DataArray, years: int = 10) -> Iterator[Case]:
    """The eastern half is hidden for the last years."""
    late = record.time.dt.year > record.time.dt.year.max() - years
    yield filled(record, late & (record.lon > record.lon.median()))


def hidden_decade(record: xr.DataArray) -> Iterator[Case]:
    """Each station lacks one decade, or none; a fifth of them share each choice."""
    decade = np.arange(len(record))[:, None] // 120
    yield filled(record, record.copy(data=decade == np.arange(record.shape[1]) % 5))


def few_stations(record: xr.DataArray, count: int = 8, years: int = 10) -> Iterator[Case]:
    """A grid's last years are assimilated from a few of its cells."""
    steps = 12 * years
    cells = record.stack(station=["lat", "lon"]).reset_index("station").dropna("station")
    stations = cells[:, np.random.default_rng(0).choice(cells.shape[1], count, replace=False)]
    given = ((record.lat == stations.lat) & (record.lon == stations.lon)).any("station")
    hidden = (record.time >= record.time[-steps].to_numpy()) & ~given
    yield Case(fit(record[:-steps]).assimilate(stations), record, everywhere(record) & hidden)


def kriging(record: xr.DataArray, count: int) -> Iterator[Case]:
    """The first `count` stations, for regridding to the others."""
    case = filled(record[:, :count], xr.DataArray(False))
    yield replace(case, elsewhere=record[:, count:])


def block_means(record: xr.DataArray) -> Iterator[Case]:
    coarse = record.coarsen(lat=3, lon=3, boundary="trim").mean(keep_attrs=True)
    yield replace(filled(coarse, xr.DataArray(False)), elsewhere=record)


def thinned(record: xr.DataArray) -> Iterator[Case]:
    """The last ten years of every third row and column, for regridding to the cells between."""
    record = record[-120:]
    case = filled(record[:, ::3, ::3], xr.DataArray(False))
    yield replace(case, elsewhere=record[:, 1::3, 1::3])


def regridded_forecasts(record: xr.DataArray, years: int) -> Iterator[Case]:
    """Forecasts of every second station, with the others for regridding."""
    for case in forecasts(record[:, ::2], years):
        yield replace(case, elsewhere=record[:, 1::2].sel(time=case.truth.time))


MEANS = (views.places, views.regional_means, views.seasonal_means)
WHOLE = (views.places, views.whole_mean, views.seasonal_means)
REDUCED = (*WHOLE, views.counts, views.maxima)
REGION = (*MEANS, views.whole_mean)
DECADE = (views.places, views.regional_means, views.decadal_means)
REGRIDDED = (views.regridded, views.regridded_means)
RAIN = (*WHOLE, views.maxima)
DEGREE_DAYS = (views.monthly_degree_days, views.seasonal_degree_days, views.regional_degree_days)
GRID = (6, 6)

ROWS = {
    "Simulated stations, 2 years: forecast": Row(simulated(weather, 12, 3, 20), forecasts, WHOLE),
    "Simulated stations, 5 years: forecast": Row(simulated(weather, 12, 6, 20), forecasts, WHOLE),
    "Simulated stations, 30 years: forecast": Row(
        simulated(weather, 2, 34, 40), partial(regridded_forecasts, years=4), REDUCED + REGRIDDED
    ),
    "Simulated grid, 100 years: forecast": Row(
        simulated(weather, 1, 108, GRID), partial(forecasts, years=8), MEANS
    ),
    "Simulated daily stations, 3 years: forecast": Row(
        simulated(weather, 1, 5, 6, freq="D"), partial(forecasts, years=2), REDUCED
    ),
    "Simulated stations, 3 years: scattered gaps": Row(
        simulated(weather, 3, 3, 30), scattered_gaps, MEANS
    ),
    "Simulated grid, 30 years: scattered gaps": Row(
        simulated(weather, 1, 30, GRID), scattered_gaps, MEANS
    ),
    "Simulated grid, 30 years: hidden region": Row(
        simulated(weather, 2, 30, GRID), hidden_region, REGION
    ),
    "Simulated stations, 40 years: hidden decade": Row(
        simulated(weather, 1, 40, 30), hidden_decade, DECADE
    ),
    "Simulated grid, 20 years: a few stations": Row(
        simulated(weather, 2, 30, GRID), few_stations, MEANS
    ),
    "Simulated stations, 10 years: kriging from 3": Row(
        simulated(weather, 10, 10, 30), partial(kriging, count=3), REGRIDDED
    ),
    "Simulated stations, 10 years: kriging from 25": Row(
        simulated(weather, 4, 10, 60), partial(kriging, count=25), REGRIDDED
    ),
    "Simulated grid, 10 years: finer grid": Row(
        simulated(weather, 3, 10, (15, 15)), block_means, REGRIDDED
    ),
    "Simulated rain, 30 years: forecast": Row(
        simulated(rain, 1, 42, 20, wet=0.5), partial(forecasts, years=12), RAIN, amounts=True
    ),
    "Simulated rain, 20 years: scattered gaps": Row(
        simulated(rain, 1, 20, 20, wet=0.5), scattered_gaps, RAIN, amounts=True
    ),
    "Simulated daily rain, 4 years: forecast": Row(
        simulated(rain, 1, 6, 6, wet=0.3, freq="D"),
        partial(forecasts, years=2),
        RAIN,
        amounts=True,
    ),
    "Hidden region": Row(equatorial_pacific, hidden_region, REGION),
    **{
        f"Short records, {years} years": Row(
            partial(short_pacific, years), forecasts, (views.places, views.whole_mean)
        )
        for years in (2, 3, 5)
    },
    "Finer grid": Row(iberia, block_means, REGRIDDED),
    "Brazil, 30 years: forecast": Row(brazil, partial(forecasts, years=15), WHOLE),
    "Brazil, raw temperatures: forecast": Row(
        brazil, partial(forecasts, years=15, n_modes=8, climatology=False), WHOLE
    ),
    "Brazil, 35 years: a few stations": Row(brazil, few_stations, MEANS),
    "Brazil, 10 years: thinned grid": Row(brazil, thinned, REGRIDDED),
    "Europe, 30 years: hidden region": Row(europe, hidden_region, REGION),
    "Iberia, 10 years: scattered gaps": Row(iberia, scattered_gaps, MEANS),
    "Colorado, 90 years: forecast": Row(
        partial(colorado, 1898, 0.9), partial(forecasts, years=8), REDUCED
    ),
    "Colorado, 40 years: hidden decade": Row(colorado, hidden_decade, DECADE),
    "Colorado, 10 years: kriging from 3": Row(
        partial(shuffled_colorado, 10), partial(kriging, count=3), REGRIDDED
    ),
    "Colorado, 10 years: kriging from 30": Row(
        partial(shuffled_colorado, 3), partial(kriging, count=30), REGRIDDED
    ),
    "US daily minima, 2 years: forecast": Row(us_daily, partial(forecasts, years=2), REDUCED),
    "US degree days, 2 years: forecast": Row(
        partial(daily_means, "stations_us_central_daily", 1990, 1993, 8),
        partial(forecasts, years=2),
        DEGREE_DAYS,
    ),
    "Trentino degree days, 15 years: forecast": Row(
        partial(daily_means, "stations_trentino", 1983, 2007, 2),
        partial(forecasts, years=10),
        DEGREE_DAYS,
    ),
    "NCEP daily grid, 2 years: scattered gaps": Row(
        ncep_daily, scattered_gaps, (views.places, views.whole_mean)
    ),
    "US rain, 30 years: forecast": Row(us_rain, partial(forecasts, years=10), RAIN, amounts=True),
}


# Checks of a model's climate against its own record: one figure each, and its limits.


def rain_total(wet: float, freq: str) -> float:
    """A year's mean forecast over the record's mean."""
    years, steps = (6, 365) if freq == "D" else (40, 12)
    record = rain(years, 20, wet=wet, freq=freq)
    return float(fit(record).forecast(steps).mean.mean() / record.mean())


def hottest_day() -> float:
    """The stations' mean yearly maximum: its median in 200 sampled years, less the record's."""
    record = complete(real("stations_trentino", "tmax", 1993, 2007), 0.9)
    members = co.fit(record, trend=False, progress=False).forecast(365).sample(200)
    observed = record.groupby("time.year").max().mean("station").median()
    return float(members.max("time").mean("station").median() - observed)


CHECKS = {
    **{
        f"Rain totals, {name}, {wet:.0%} wet": (partial(rain_total, wet, freq), RAIN_RATIO)
        for name, freq in {"monthly": "MS", "daily": "D"}.items()
        for wet in (0.15, 0.5)
    },
    "Hottest day": (hottest_day, (-1, 1)),
}


def matrix_lines(name: str) -> Iterator[dict]:
    row = ROWS[name]
    for view, cell in row.cells().items():
        yield {
            "Row": name,
            "View": view,
            "Bias": f"x {cell.bias:.2f}" if row.amounts else f"{cell.bias:+.2f}",
            "RMSE": f"{cell.rmse:#.3g}",
            "Spread / error": f"{cell.spread_ratio:.2f}",
            "90 % coverage": f"{cell.coverage:.1%}",
            "Cases": f"{cell.n_cases:.0f}",
            "Falls short": ", ".join(cell.shortfalls),
        }


def check_lines(name: str) -> Iterator[dict]:
    measure, (low, high) = CHECKS[name]
    value = measure()
    yield {
        "Check": name,
        "Value": f"{value:.2f}",
        "Aim": f"{low} to {high}",
        "Falls short": "" if low <= value <= high else "biased",
    }


def print_table(lines: Iterable[dict]) -> None:
    """Markdown, a line as soon as it is known."""
    for index, line in enumerate(lines):
        text = table([line])
        print(text.splitlines()[-1] if index else f"\n{text}", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("names", nargs="*", help="parts of rows' names; all rows by default")
    parser.add_argument("--list", action="store_true", help="name the rows, and run none")
    arguments = parser.parse_args()
    chosen = []
    for part in arguments.names or [""]:
        matches = [name for name in ROWS | CHECKS if part.lower() in name.lower()]
        if not matches:
            parser.error(f"no row's name contains {part!r}: see --list")
        chosen += matches
    chosen = list(dict.fromkeys(chosen))
    if arguments.list:
        print("\n".join(chosen))
        return
    print_table(line for name in chosen if name in ROWS for line in matrix_lines(name))
    print_table(line for name in chosen if name in CHECKS for line in check_lines(name))
    print(f"\n{time.process_time():.0f} s of processor time")


if __name__ == "__main__":
    main()

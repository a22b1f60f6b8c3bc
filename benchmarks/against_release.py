"""Small jobs of each kind, with the release and with the current code, in a few minutes.

    CLIMATE_OILMM_DATA=folder uv run python -m benchmarks.against_release [JOB ...]

A cell is the current figure, and in brackets its ratio to the release's. The error is the RMSE of
values that the model did not see. Coverage is that of their 90 % intervals, beside the release's.
CPU times vary by about a tenth.
"""

import argparse
import warnings
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import xarray as xr

import climate_oilmm as co
from benchmarks import release, synthetic
from benchmarks.real_data import open_real, table


def scores(prediction, truth, quantiles=False):
    """At the values of `truth` that are not NaN. A prediction that lacks one scores NaN."""
    known = truth.notnull().values
    mean = prediction.mean.values
    if quantiles:
        low, high = prediction.quantile([0.05, 0.95]).values
    else:
        half_width = 1.645 * prediction.std.values
        low = mean - half_width
        high = mean + half_width
    inside = (low <= truth.values) & (truth.values <= high)
    error = np.sqrt(np.mean((mean - truth.values)[known] ** 2))
    return {"error": float(error), "coverage": float(inside[known].mean())}


def colorado():
    data = co.catalog.open("colorado").tmax.sel(time=slice("1968", "1997"))
    return data.isel(station=(data.count("time") > 240).values)


def pacific():
    return open_real("sst_ersstv3b_tropical_pacific").sst[:540]


def filled(data, quantiles=False, **options):
    hidden = np.random.default_rng(0).random(data.shape) < 0.2
    return scores(data.where(~hidden).oilmm.fill(**options), data.where(hidden), quantiles)


def grid_forecast():
    data = pacific()
    return scores(data[:-24].oilmm.fit().forecast(24), data[-24:])


def large_file(folder):
    data = xr.open_dataset(Path(folder, "grid.nc"), chunks={}).t2m
    return scores(data[:-6].oilmm.fit(n_modes=8).forecast(6), data[-6:].load())


def station_fill():
    return filled(colorado())


def daily_fill():
    return filled(synthetic.daily_stations(1600, 40))


def update():
    """A month at a time, each forecast before it is seen."""
    data = colorado()[:, ::3]
    model = data[:-24].oilmm.fit()
    months = []
    for step in range(len(data) - 24, len(data)):
        months.append(scores(model.forecast(1), data[[step]]))
        model = model.update(data[[step]])
    return {name: float(np.mean([month[name] for month in months])) for name in months[0]}


def hindcast():
    data = pacific()[:, ::2, ::2]
    past = data.oilmm.hindcast(start=data.time.values[-72], steps=12, every=3)
    summary = past.summary().loc["model"]
    return {"error": float(summary["rmse"]), "coverage": float(summary["coverage"])}


def regrid():
    """From half of the stations to the sites of the others."""
    data = colorado()
    others = data[:, 1::2]
    return scores(data[:, ::2].oilmm.fill().regrid(others[0].drop_vars("time")), others)


def rain():
    data = open_real("anchors/rain_us_climate_divisions").precip[-360:, ::4]
    return filled(data, quantiles=True, distribution="gamma")


def read_table(folder):
    found = co.read_stations(Path(folder, "stations.csv"))["t"]
    expected = synthetic.daily_stations(5000)
    np.testing.assert_allclose(found.values, expected.values, atol=0.051)
    return {}


def write_grid(folder):
    synthetic.temperature((120, 240), n_steps=240).to_netcdf(Path(folder, "grid.nc"))


def write_table(folder):
    data = synthetic.daily_stations(5000).assign_coords(station=[f"S{i:03}" for i in range(100)])
    data.to_series().round(1).to_csv(Path(folder, "stations.csv"))


JOBS = {
    job.__name__: job
    for job in (
        grid_forecast,
        large_file,
        station_fill,
        daily_fill,
        update,
        hindcast,
        regrid,
        rain,
        read_table,
    )
}
INPUT_WRITERS = {"large_file": write_grid, "read_table": write_table}


def run(name, folder):
    warnings.simplefilter("ignore", co.DataWarning)
    return JOBS[name](folder) if name in INPUT_WRITERS else JOBS[name]()


def row(name, then, now):
    def with_ratio(old, new):
        return f"{new:.3g} ({new / old:.2f})"

    cells = {"Job": name, "Error": "", "Coverage": ""}
    if now.result:
        cells["Error"] = with_ratio(then.result["error"], now.result["error"])
        cells["Coverage"] = f"{now.result['coverage']:.1%} (was {then.result['coverage']:.1%})"
    cells["CPU seconds"] = with_ratio(then.cpu_seconds, now.cpu_seconds)
    cells["Peak GB"] = with_ratio(then.gigabytes, now.gigabytes)
    return cells


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("jobs", nargs="*", help=f"any of {', '.join(JOBS)}; by default, all")
    names = parser.parse_args().jobs or list(JOBS)
    if unknown := set(names) - set(JOBS):
        parser.error(f"unknown jobs {sorted(unknown)}: choose from {list(JOBS)}")
    rows = []
    with TemporaryDirectory() as folder:
        for name in names:
            if name in INPUT_WRITERS:
                # In its own process, as a job would inherit this one's peak memory.
                release.current(INPUT_WRITERS[name], folder)
            rows.append(row(name, *release.compare(run, name, folder)))
            print(*rows[-1].values(), sep="  ", flush=True)
    print(f"\n{table(rows)}")


if __name__ == "__main__":
    main()

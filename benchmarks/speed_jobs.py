"""The jobs that `speed.py` times. Each runs in a process of its own, so its peak memory is its own.

    python -m benchmarks.speed_jobs JOB '{"argument": "value"}'

A job opens its input and returns the work to be timed. Imports are not timed, and a small fit
comes first, so that the modules which load on first use have loaded.
"""

import json
import resource
import sys
import time
import warnings

import numpy as np
import xarray as xr

import climate_oilmm as co
from benchmarks import synthetic
from benchmarks.real_data import open_real

PERU_MONTHS = 468
# These jobs run none of our code.
YARDSTICKS = ("xeofs_file", "read_file", "multiply")


def real_field(name, variable, steps=None):
    data = open_real(name)[variable]
    return data.isel({data.dims[0]: slice(steps)})


def peru_size():
    return real_field("sst_ersstv3b_tropical_pacific", "sst", PERU_MONTHS)


def fit_peru_size(n_modes=None):
    data = peru_size()
    return lambda: data.oilmm.fit(n_modes=n_modes)


def fit_real(name, variable, steps=None, n_modes=None, markov=None, fill=False):
    data = real_field(name, variable, steps)
    latent = None if markov is None else co.GPAR(markov=markov)

    def work():
        model = data.oilmm.fit(n_modes=n_modes, latent=latent)
        return model.fill(data).to_dataset().load() if fill else model

    return work


def gappy_record(name, steps=None):
    """What is shown, and the truth where it is hidden."""
    rng = np.random.default_rng(0)
    if name == "aqi36":
        data = open_real("anchors/aqi36")
        return data.train, data.truth.where(data.test == 1)
    if name == "synthetic":
        data = synthetic.daily_stations(steps)
        hidden = rng.random(data.shape) < synthetic.MISSING_SHARE
    else:
        data = real_field("stations_trentino", "tmax", steps)
        hidden = np.repeat(rng.random((len(data) // 10 + 1, data.shape[1])) < 0.02, 10, axis=0)
    return data.where(~hidden[: len(data)]), data.where(hidden[: len(data)])


def fit_and_fill(name, steps=None):
    shown, truth = gappy_record(name, steps)

    def work():
        filled = shown.oilmm.fit().fill(shown).to_dataset().load()[shown.name]
        return {"rmse": float(np.sqrt(((filled - truth) ** 2).mean())), "shape": shown.shape}

    return work


def scored_hindcast(data, start, rolling=1, **options):
    past = data.oilmm.hindcast(start=start, **options)
    summary = (past.rolling_mean(rolling) if rolling > 1 else past).summary().loc["model"]
    return {"rmse": summary["rmse"], "coverage": summary["coverage"]}


def pacific_hindcast(start="2009", rolling=1):
    data = real_field("sst_ersstv3b_tropical_pacific", "sst")
    return lambda: scored_hindcast(data, start, rolling)


def colorado():
    return real_field("stations_colorado", "tmax").sel(time=slice("1968", "1997"))


def colorado_hindcast():
    data = colorado()
    return lambda: scored_hindcast(data, "1992", every=3)


def colorado_terciles():
    data = colorado()
    return lambda: data.oilmm.fit().forecast(3).rolling_mean(3).regrid(0.05).terciles().load()


def pacific_fit(gaps=0):
    data = real_field("sst_ersstv3b_tropical_pacific", "sst").copy()
    sea = np.argwhere(data.notnull().values)
    data.values[tuple(np.random.default_rng(0).choice(sea, gaps).T)] = np.nan
    return lambda: data.oilmm.fit()


def hindcast_file(path, starts):
    def work():
        data = xr.open_dataset(path, chunks={}).t2m
        return scored_hindcast(data, data.time.values[-11 - starts])

    return work


def growing(work, shape=(30, 60), steps=240, starts=0):
    """A fit, a fit and fill, or a hindcast, of a synthetic field of any size."""
    data = synthetic.temperature(tuple(shape), n_steps=steps + starts, gaps=work == "fill")
    return {
        "fit": lambda: data.oilmm.fit(n_modes=8),
        "fill": lambda: data.oilmm.fit(n_modes=8).fill(data).to_dataset().load(),
        "hindcast": lambda: scored_hindcast(data, data.time.values[steps - 11], n_modes=8),
    }[work]


def whole_job(path, cluster):
    """A fit, a hindcast and a regridded forecast of a file, in threads or on worker processes."""
    client = start_cluster() if cluster else None
    data = xr.open_dataset(path, chunks={}).t2m
    report = {}

    def timed(name, stage):
        began = time.perf_counter()
        result = stage()
        report[name] = time.perf_counter() - began
        return result

    def work():
        model = timed("fit", lambda: data.oilmm.fit(n_modes=8))
        report.update(timed("hindcast", lambda: scored_hindcast(data, data.time.values[-23])))
        outlook = timed("regrid", lambda: model.forecast(12).regrid(0.5).to_dataset().load())
        report["spread"] = float(outlook.t2m_std.mean())
        if client:
            report["worker_gigabytes"] = max(client.run(peak_gigabytes).values())
            client.shutdown()
        return report

    return work


def start_cluster():
    from dask.distributed import Client

    client = Client(host="127.0.0.1", dashboard_address="127.0.0.1:0", threads_per_worker=1)
    client.run(warm_up)
    return client


def first_fit():
    """Run with an empty cache of kernels, and no warming up."""
    small = synthetic.temperature((4, 6), n_steps=130, gaps=True)
    fit = co.fit
    return lambda: fit(small, n_modes=2)


def read_file(path):
    return lambda: xr.load_dataset(path)


def multiply(size):
    matrix = np.ones((size, size))
    matrix @ matrix
    return lambda: matrix @ matrix


def fit_file(path):
    return lambda: xr.open_dataset(path, chunks={}).oilmm.fit("t2m", n_modes=8)


def xeofs_file(path, chunks=None):
    from xeofs.single import EOF

    return lambda: EOF(n_modes=8).fit(xr.open_dataset(path, chunks=chunks)["t2m"], dim="time")


def update_with_late_stations():
    data = real_field("stations_colorado", "tmax").sel(time=slice("1958", "1997"))
    began = time.perf_counter()
    model = data[:-1].oilmm.fit()
    report = {"fit_seconds": time.perf_counter() - began}
    month = data[-1:].copy()
    month[:, ::3] = np.nan

    def work():
        model.update(month)
        return report

    return work


def regrid_to_a_million():
    data = real_field("t2m_era5_south_brazil", "t2m").sel(valid_time=slice("1980", "2018"))
    model = data.oilmm.fit(n_modes=8)
    ends = {name: (data[name].min().item(), data[name].max().item()) for name in data.dims[1:]}
    target = xr.Dataset(coords={name: np.linspace(*pair, 1000) for name, pair in ends.items()})
    return lambda: model.forecast(12).regrid(target).to_dataset().load()


def warm_up():
    small = synthetic.temperature((4, 6), n_steps=130, gaps=True)
    small.oilmm.fit(n_modes=2).forecast(1).mean.load()
    scored_hindcast(small, small.time.values[-2], steps=1, n_modes=2)


def peak_gigabytes():
    # Linux counts in units of 1024 bytes, and macOS in bytes.
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    return peak * (1 if sys.platform == "darwin" else 1024) / 1e9


def main():
    warnings.simplefilter("ignore")
    name, arguments = sys.argv[1], json.loads(sys.argv[2])
    if name not in (*YARDSTICKS, "first_fit"):
        warm_up()
    work = globals()[name](**arguments)
    began = time.perf_counter()
    result = work()
    report = {"seconds": time.perf_counter() - began, "gigabytes": peak_gigabytes()}
    print(json.dumps(report | (result if isinstance(result, dict) else {})))


if __name__ == "__main__":
    main()

"""The jobs that `speed.py` times. Each runs in a process of its own, so its peak memory is its own.

    python -m benchmarks.speed_jobs JOB '{"argument": "value"}'

A job opens its input and returns the work to be timed. Imports and compilation are not timed.
"""

import json
import resource
import sys
import time
import warnings
from pathlib import Path

import numpy as np
import xarray as xr

import climate_oilmm as co
from benchmarks import synthetic
from benchmarks.real_data import open_real

PERU_MONTHS = 468


def real_field(name, variable, steps=None):
    data = open_real(name)[variable]
    return data.isel({data.dims[0]: slice(steps)})


def peru_size(source):
    if source == "synthetic":
        return synthetic.temperature()
    return real_field("sst_ersstv3b_tropical_pacific", "sst", PERU_MONTHS)


def fit_peru_size(source):
    data = peru_size(source)
    return lambda: data.oilmm.fit(n_modes=8)


def fit_real(name, variable, steps=None, n_modes=None, markov=None, fill=False):
    data = real_field(name, variable, steps)
    latent = None if markov is None else co.GPAR(markov=markov)

    def work():
        model = data.oilmm.fit(n_modes=n_modes, latent=latent)
        return model.fill(data).to_dataset().load() if fill else model

    return work


def fit_file(path):
    return lambda: xr.open_dataset(path, chunks={}).oilmm.fit("t2m", n_modes=8)


def fit_file_and_write_forecast(path):
    def work():
        model = fit_file(path)()
        began = time.perf_counter()
        target = Path(path).with_name("forecast.nc")
        model.forecast(12).to_dataset().to_netcdf(target)
        target.unlink()
        return {"forecast_seconds": time.perf_counter() - began}

    return work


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


def main():
    warnings.simplefilter("ignore")
    name, arguments = sys.argv[1], json.loads(sys.argv[2])
    if not name.startswith("xeofs"):
        warm_up()
    work = globals()[name](**arguments)
    began = time.perf_counter()
    result = work()
    report = {"seconds": time.perf_counter() - began}
    # Linux counts in units of 1024 bytes, and macOS in bytes.
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    report["gigabytes"] = peak * (1 if sys.platform == "darwin" else 1024) / 1e9
    print(json.dumps(report | (result if isinstance(result, dict) else {})))


if __name__ == "__main__":
    main()

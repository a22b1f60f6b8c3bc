"""Whether more years make a better forecast.

    CLIMATE_OILMM_DATA=folder uv run python -m benchmarks.long_records [--thin N] [NAME ...]

The stations of a region that are over 90 % complete are fitted to 1995, once from 1900 and once
from 1965. Each model is then updated, and leads 3-12 are scored from every seventh month to 2010.
"""

import argparse
from typing import NamedTuple

import xarray as xr

import climate_oilmm as co
from benchmarks.real_data import table
from benchmarks.regions import LAND, inside, opened

REGIONS = ["Europe", "East Asia", "Tropics"]
LEADS = list(range(3, 13))


class Scores(NamedTuple):
    """The bias is the forecast less the observation. It and the CRPS are in K."""

    crps: float
    bias: float
    coverage: float


def stations(name: str, thin: int = 1) -> xr.DataArray:
    """Every `thin`-th of a region's stations that are over 90 % complete in 1900-2010."""
    data = opened("stations_global").tmean.sel(time=slice("1900", "2010"))
    rows, columns = inside(data, LAND[name])
    complete = data.notnull().mean("time") > 0.9
    return data.isel(station=(rows & columns & complete).values)[:, ::thin]


def scores(data: xr.DataArray, first: int, **fit_options) -> Scores:
    """The scores after 1995 of a fit from the year `first`."""
    record = data.sel(time=slice(str(first), None))
    past = co.hindcast(record, start="1996", steps=12, every=7, progress=False, **fit_options)
    summary = past.summary(leads=LEADS).loc["model"]
    forecasts = past.to_dataset().sel(lead=LEADS)
    errors = forecasts[data.name] - past.observations.sel(time=forecasts.valid_time)
    return Scores(float(summary["crps"]), float(errors.mean()), float(summary["coverage"]))


def more_years(name: str, thin: int = 1, **fit_options) -> dict[str, str | int]:
    """A region's row of the table."""
    data = stations(name, thin)
    long, short = (scores(data, first, **fit_options) for first in (1900, 1965))
    return {
        "Region": name,
        "Stations": data.sizes["station"],
        "CRPS from 1900 (K)": f"{long.crps:.4f}",
        "From 1965": f"{short.crps:.4f}",
        "Change": f"{long.crps / short.crps - 1:+.1%}",
        "Bias from 1900 (K)": f"{long.bias:+.2f}",
        "Bias from 1965": f"{short.bias:+.2f}",
        "90 % coverage from 1900": f"{long.coverage:.1%}",
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("regions", nargs="*", default=REGIONS)
    parser.add_argument("--thin", type=int, default=1, help="take every N-th station")
    options = parser.parse_args()
    print(table([more_years(name, options.thin) for name in options.regions]))


if __name__ == "__main__":
    main()

"""What sea surface temperature adds to forecasts at stations, as Markdown tables.

    CLIMATE_OILMM_DATA=folder uv run python -m benchmarks.several_fields [Peru] [Tropics]

Each model is fitted on 1960-1998, and forecasts six months from every fifth month up to 2010.
"""

import sys

import numpy as np
import xarray as xr

import climate_oilmm as co
from benchmarks.forecast_skill import resampled_crps
from benchmarks.real_data import open_real, table
from climate_oilmm.verification.scores import interval

YEARS = slice("1960", "2010")
START = "1999"
STEPS = 6
EVERY = 5


def peru() -> tuple[xr.DataArray, xr.DataArray]:
    sea = open_real("sst_ersstv3b_tropical_pacific").sst[:, ::2, ::2]
    return open_real("stations_peru").tmean, sea


def tropics() -> tuple[xr.DataArray, xr.DataArray]:
    land = open_real("stations_global").tmean.sel(time=slice("1951", "2010"))
    seen = land.notnull()
    whole = (seen.mean("time") > 0.93) & (seen.sel(time=slice("1995", None)).mean("time") > 0.9)
    sea = open_real("sst_ersstv3b_global").sst
    return land[:, whole & (abs(land.lat) <= 23)], sea[:, abs(sea.lat) <= 25][:, ::2, ::3]


def rows(land: xr.DataArray, sea: xr.DataArray) -> list[dict]:
    land = land.sel(time=YEARS)
    sea = sea.sel(time=YEARS)
    options = {"start": START, "steps": STEPS, "every": EVERY, "progress": False}
    hindcasts = {
        "Stations alone": co.hindcast(land, **options),
        "SST as `predictors`": co.hindcast(land, predictors=sea, **options),
        "SST as a second field": co.hindcast({"t": land, "sst": sea}, **options)["t"],
    }
    found = []
    alone = None
    for name, past in hindcasts.items():
        resampled = resampled_crps(past, EVERY).mean(axis=0)
        scores = past.summary().loc["model"]
        alone = alone or (scores["crps"], resampled)
        low, high = 100 * np.array(interval(resampled / alone[1] - 1))
        change = f"{100 * (scores['crps'] / alone[0] - 1):+.1f} ({low:+.1f} to {high:+.1f})"
        by_lead = (past.summary(leads=lead).loc["model", "crps"] for lead in range(1, STEPS + 1))
        found.append(
            {"Model": name}
            | {f"Lead {lead}": f"{crps:.3f}" for lead, crps in enumerate(by_lead, 1)}
            | {
                "Change (%)": change if found else "",
                "Coverage (%)": f"{100 * scores['coverage']:.0f}",
            }
        )
    return found


if __name__ == "__main__":
    cases = {"Peru": peru, "Tropics": tropics}
    for case in sys.argv[1:] or cases:
        land, sea = cases[case]()
        print(
            f"{case}, {land.shape[1]} stations: CRPS in K\n\n{table(rows(land, sea))}\n", flush=True
        )

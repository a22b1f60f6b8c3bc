"""Regridded forecasts at stations that were withheld, beside interpolating the stations' forecasts.

Set CLIMATE_OILMM_DATA to the folder of the real files. Run from the project's folder:

    uv run --group benchmarks python -m benchmarks.withheld_forecasts [NETWORK ...]
"""

import argparse

import numpy as np
import scoringrules

import climate_oilmm as co
from benchmarks.gap_filling import NINETY, colorado, rmse
from benchmarks.real_data import open_real, table

FOLDS = 3
# Starts this many months apart go through all seasons.
EVERY = 7
LEAST_YEARS = 10


def peru():
    return open_real("stations_peru").tmean.sel(time=slice("1960", "2009"))


# Each network's stations, and the first year that is forecast.
NETWORKS = {"Peru": (peru, 1988), "Colorado": (colorado, 1986)}


def inverse_distance(values, sources, targets):
    """Squared inverse distance, over the stations that have a value."""
    north = targets.lat.values[:, None] - sources.lat.values
    east = targets.lon.values[:, None] - sources.lon.values
    weights = 1 / ((east * np.cos(np.radians(sources.lat.values))) ** 2 + north**2 + 1e-9)
    return np.nan_to_num(values) @ weights.T / (np.isfinite(values) @ weights.T)


def observed_anomalies(stations, year, months):
    """Running means less each station's own normals before `year`, and their spread then."""
    means = stations.rolling(time=months).mean()
    before = means.sel(time=slice(None, str(year - 1))).groupby("time.month")
    normals = before.mean().where(before.count() >= LEAST_YEARS)
    month = means.time.dt.month
    return means - normals.sel(month=month), before.std(ddof=1).sel(month=month)


def cases(at_stations, moved, seen, withheld, year, months):
    """(forecaster, mean error or spread, case) for the mean of the next `months`."""
    names = seen.name, f"{seen.name}_std"
    own = at_stations.rolling_mean(months).to_dataset().isel(lead=0)
    regridded = moved.rolling_mean(months).to_dataset().isel(lead=0)
    truth, usual = (
        part.sel(time=own.valid_time, method="bfill").values
        for part in observed_anomalies(withheld, year, months)
    )
    found = np.array(
        [
            [regridded[name].values for name in names],
            [inverse_distance(own[name].values, seen, withheld) for name in names],
            [np.zeros_like(usual), usual],
        ]
    )
    found[:, 0] -= truth
    return found[..., np.isfinite(found).all(axis=(0, 1))]


def rows(name):
    read, year = NETWORKS[name]
    stations = read()
    fold = np.arange(stations.sizes["station"]) % FOLDS
    found = {1: [], 3: []}
    for number in range(FOLDS):
        seen = stations.isel(station=fold != number)
        withheld = stations.isel(station=fold == number)
        past = co.hindcast(
            seen, start=str(year), steps=3, every=EVERY, n_modes=4, learn_basis=False
        )
        at_stations = past.anomaly()
        moved = at_stations.regrid(withheld.isel(time=0, drop=True))
        for months, parts in found.items():
            parts.append(cases(at_stations, moved, seen, withheld, year, months))
    for months, parts in found.items():
        errors, spreads = np.concatenate(parts, axis=-1).swapaxes(0, 1)
        crps = scoringrules.crps_normal(errors, 0.0, spreads).mean(axis=1)
        covered = np.mean(np.abs(errors) < NINETY * spreads, axis=1)
        row = {"Network": name, "Months": months, "Cases": errors.shape[1]}
        for i, label in enumerate(["`regrid`", "Inverse distance", "The station's climatology"]):
            row[label] = f"{rmse(errors[i]):.2f}, {crps[i]:.3f}, {covered[i]:.0%}"
        yield row


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("networks", nargs="*", help=f"of {', '.join(NETWORKS)}; all by default")
    print(table([row for name in parser.parse_args().networks or NETWORKS for row in rows(name)]))

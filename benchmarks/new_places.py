"""Regridding to places that were left out: with heights, without them, and as regional means.

Set CLIMATE_OILMM_DATA to the folder of the real files. Run from the project's folder:

    uv run --group benchmarks python -m benchmarks.new_places [TABLE ...]
"""

import argparse

import numpy as np
import xarray as xr

import climate_oilmm  # noqa: F401
from benchmarks.gap_filling import NINETY, colorado, rmse
from benchmarks.real_data import open_real, table

LAPSE_RATE = -0.0065


def folds(data, labels):
    """Each fold's stations, and the filled record of all the others."""
    for label in np.unique(labels):
        yield data.isel(station=labels == label), data.isel(station=labels != label).oilmm.fill()


def in_turn(data, count):
    return np.arange(data.sizes["station"]) % count


def misses(prediction, truth):
    """The errors and spreads (2, n) where there are a truth and an uncertain prediction."""
    pairs = np.stack([prediction.mean.values - truth.values, prediction.std.values]).reshape(2, -1)
    return pairs[:, np.isfinite(pairs[0]) & (pairs[1] > 0)]


def score(found):
    errors, spreads = np.hstack(found)
    covered = np.mean(np.abs(errors) < NINETY * spreads)
    return f"{rmse(errors):.2f} ({rmse(spreads):.2f}), {covered:.0%}"


def inverse_distance(sources, targets):
    """Squared inverse distance over the stations that report, with the standard lapse rate."""
    east = (targets.lon.values[:, None] - sources.lon.values) * np.cos(
        np.radians(sources.lat.values)
    )
    weights = 1 / (east**2 + (targets.lat.values[:, None] - sources.lat.values) ** 2 + 1e-9)
    level = sources.values - LAPSE_RATE * sources.elevation.values
    mean = np.nan_to_num(level) @ weights.T / (np.isfinite(level) @ weights.T)
    return mean + LAPSE_RATE * targets.elevation.values


def with_heights():
    stations, croatia = colorado(), open_real("anchors/stations_croatia")
    daily = croatia.tmean.drop_vars("dem")
    networks = {
        "Colorado": (stations, in_turn(stations, 5)),
        "Croatia, the paper's heights": (
            daily.assign_coords(elevation=croatia.dem.variable),
            daily.fold.values,
        ),
    }
    for name, (data, labels) in networks.items():
        found, baseline = [], []
        for targets, filled in folds(data, labels):
            found.append(misses(filled.regrid(targets), targets))
            errors = inverse_distance(data.drop_sel(station=targets.station), targets) - targets
            baseline.extend(errors.values[np.isfinite(errors.values)])
        simple = f"{rmse(baseline):.2f}"
        yield {"Stations": name, "Inverse distance": simple, "climate_oilmm": score(found)}


def normal_period(name):
    if name == "Mexico":
        data = open_real("stations_global").tmean
        data = data.isel(station=data.country.str.contains("mexico", case=False).values)
    else:
        data = open_real(f"stations_{name.lower()}").tmean
    data = data.sel(time=slice("1961", "1990"))
    return data.isel(station=((data.count("time") >= 120) & data.elevation.notnull()).values)


def without_heights():
    for name in ("Peru", "Mexico", "Colorado"):
        data, found = normal_period(name), {}
        for targets, filled in folds(data, in_turn(data, 4)):
            positions = targets.drop_vars("elevation")
            for column, moved in {
                "`terrain=False`": filled.regrid(positions, terrain=False),
                "Default": filled.regrid(positions),
                "True heights": filled.regrid(targets),
            }.items():
                found.setdefault(column, []).append(misses(moved, targets))
        yield {"Stations": name} | {column: score(parts) for column, parts in found.items()}


def unrecorded_heights():
    for name in ("Peru", "South America"):
        data = open_real(f"stations_{name.lower().replace(' ', '_')}").tmean[-480:]
        data = data.isel(station=data.count("time").values >= 24)
        lacking = data.elevation.isnull().values
        targets, filled = data[:, lacking], data[:, ~lacking].oilmm.fill()
        yield {"Stations": f"{name}, the {lacking.sum()} with none on record"} | {
            column: score([misses(filled.regrid(targets, terrain=terrain), targets)])
            for column, terrain in {"`terrain=False`": False, "Default": None}.items()
        }


def coarsened(fine):
    return fine.coarsen(dict.fromkeys(fine.dims[1:], 3), boundary="trim").mean(keep_attrs=True)


def finer_grid():
    grids = {
        "Iberia": open_real("t2m_cru_iberia").tas,
        "North-west Europe": open_real("t2m_cru_nw_europe").tmp,
        "Brazil": open_real("t2m_era5_south_brazil").t2m,
        "Pacific SST": open_real("sst_ersstv3b_tropical_pacific").sst.squeeze(drop=True),
    }
    for name, record in grids.items():
        fine = record[-120:]
        filled = coarsened(fine).oilmm.fill()
        yield {"Grid": name} | {
            column: score([misses(filled.regrid(fine, terrain=terrain), fine)])
            for column, terrain in {"`terrain=False`": False, "Default": None}.items()
        }


def boxes(places, count):
    """Masks that cut the places' extent into count x count boxes."""
    names = [name for name in places.coords if name[:3] in ("lat", "lon")]
    north, east = (
        np.floor(count * 0.999 * (axis - axis.min()) / (axis.max() - axis.min()))
        for axis in (places[name] for name in names)
    )
    return [(north == i) & (east == j) for i in range(count) for j in range(count)]


def regional_means():
    stations = normal_period("Colorado")[-120:]
    stations = stations.isel(station=stations.count("time").values >= 114)
    stations = stations.oilmm.fill().mean
    brazil, iberia = (
        open_real("t2m_era5_south_brazil").t2m[-60:],
        open_real("t2m_cru_iberia").tas[:60],
    )
    scattered = brazil.stack(station=brazil.dims[1:]).reset_index("station").dropna("station")
    chosen = np.random.default_rng(0).permutation(scattered.sizes["station"])
    cases = {
        "Colorado, a quarter to the rest": [
            (stations[:, k::4], stations[:, in_turn(stations, 4) != k]) for k in range(4)
        ],
        "Brazil, 60 random cells to all": [
            (scattered[:, chosen[k : k + 60]], brazil) for k in (0, 60, 120)
        ],
        "Brazil, every third row and column to all": [(brazil[:, ::3, ::3], brazil)],
        "Brazil, means of 3 x 3 cells to all": [(coarsened(brazil), brazil)],
        "Iberia, means of 3 x 3 cells to all": [(coarsened(iberia), iberia)],
        "Iberia, every second row and column to all": [(iberia[:, ::2, ::2], iberia)],
    }
    for name, pairs in cases.items():
        found = {}
        for source, truth in pairs:
            moved = source.oilmm.fill().regrid(truth, terrain=False, mask_sea=False)
            valid = (moved.mean[0] + truth[0]).notnull().drop_vars(truth.dims[0])
            latitude = next(truth[name] for name in truth.coords if name.startswith("lat"))
            area = np.cos(np.radians(latitude)) if truth.ndim == 3 else xr.ones_like(latitude)
            found.setdefault("Single places", []).append(misses(moved, truth))
            for count in (5, 2):
                for mask in boxes(valid, count):
                    if (mask & valid).sum() >= 4:
                        mean = truth.weighted(area * (mask & valid)).mean(truth.dims[1:])
                        parts = found.setdefault(f"Means of {count} x {count} boxes", [])
                        parts.append(misses(moved.spatial_mean(mask & valid), mean))
        yield {"From and to": name} | {column: score(parts) for column, parts in found.items()}


JOBS = with_heights, without_heights, unrecorded_heights, finer_grid, regional_means
TABLES = {job.__name__: job for job in JOBS}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tables", nargs="*", help=f"any of {', '.join(TABLES)}; all by default")
    for name in parser.parse_args().tables or TABLES:
        print(table(list(TABLES[name]())), end="\n\n", flush=True)

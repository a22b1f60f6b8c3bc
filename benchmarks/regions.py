"""Forecast skill in five seas and eight land regions.

    CLIMATE_OILMM_DATA=folder uv run python -m benchmarks.regions [--tuning] [--release] [NAME ...]

The method is that of forecast_skill.py. `--tuning` takes other regions and years, for choosing
defaults on. `--release` runs the release too.
"""

import argparse
from functools import cache

import climate_oilmm as co
from benchmarks import release
from benchmarks.real_data import open_real, table

LEADS = [1, 3, 6, 12]
# South, north, west and east.
SEAS = {
    "Atlantic": (-26, 26, -60, 14),
    "Indian": (-30, 24, 40, 116),
    "North Pacific": (24, 56, 140, 236),
    "North Atlantic": (26, 60, -70, -8),
}
LAND = {
    "United States": (25, 50, -125, -65),
    "Canada": (50, 80, -170, -50),
    "Europe": (35, 70, -10, 35),
    "Siberia": (50, 75, 35, 180),
    "East Asia": (20, 50, 95, 146),
    "Australia": (-45, -10, 110, 180),
    "Tropics": (-23, 23, -180, 179.99),
    "South America": (-56, -15, -80, -40),
}
TUNING_SEAS = {
    "South Pacific": (-50, -20, 170, 280),
    "South Atlantic": (-50, -20, -50, 20),
    "South Indian": (-50, -26, 30, 120),
    "Warm pool": (-16, 24, 100, 170),
}
TUNING_LAND = {
    f"{name}, 1921-1980": LAND[name] for name in ("Europe", "Siberia", "East Asia", "Australia")
}
opened = cache(open_real)


def inside(data, box):
    south, north, west, east = box
    return (data.lat >= south) & (data.lat <= north), (data.lon - west) % 360 <= east - west


def region(name):
    if name == "Pacific":
        return opened("sst_ersstv3b_tropical_pacific").sst
    if box := (SEAS | TUNING_SEAS).get(name):
        sst = opened("sst_ersstv3b_global").sst[:, ::2, ::2]
        rows, columns = inside(sst, box)
        return sst.sel(lat=rows, lon=columns)
    first = 1951 if name in LAND else 1921
    data = opened("stations_global").tmean.sel(time=slice(str(first), str(first + 59)))
    seen, (rows, columns) = data.notnull(), inside(data, (LAND | TUNING_LAND)[name])
    late = seen.sel(time=slice(str(first + 44), None)).mean("time")
    return data.isel(station=(rows & columns & (seen.mean("time") > 0.93) & (late > 0.9)).values)


def skill(name):
    """The model's CRPS skill and coverage, and the best baseline's skill."""
    data = region(name)
    past = co.hindcast(data, start=data.time.values[468], steps=12, every=5, progress=False)
    scores = past.summary(leads=LEADS)
    best = scores["crps_skill"].drop("model").max()
    return *scores.loc["model", ["crps_skill", "coverage"]], best


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("regions", nargs="*")
    parser.add_argument("--tuning", action="store_true")
    parser.add_argument("--release", action="store_true")
    options = parser.parse_args()
    every = [*TUNING_SEAS, *TUNING_LAND] if options.tuning else ["Pacific", *SEAS, *LAND]
    rows = []
    for name in options.regions or every:
        now, covered, baseline = skill(name)
        rows.append(
            {
                "Region": name,
                "The model": f"{now:.3f}",
                "Best baseline": f"{baseline:.3f}",
                "90 % coverage": f"{covered:.1%}",
            }
        )
        if options.release:
            rows[-1]["The release"] = f"{release.released(skill, name).result[0]:.3f}"
    print(table(rows))


if __name__ == "__main__":
    main()

"""How much of the trend error that station breaks cause is removed, and what that costs.

    CLIMATE_OILMM_DATA=folder uv run python -m benchmarks.breaks [--seeds N] [--stations N ...]

The networks follow the HOME benchmark (Venema et al., 2012): five breaks a century at each station,
of 0.8 K each. The peer runs if CLIMATE_OILMM_RUCOLA_PYTHON names an interpreter that has `rucola`.
"""

import argparse
import json
import os
import subprocess
import time
from pathlib import Path

import numpy as np
import pandas as pd
import xarray as xr
from scipy.signal import lfilter

import climate_oilmm as co
from benchmarks.real_data import open_real, table

PEER_VARIABLE = "CLIMATE_OILMM_RUCOLA_PYTHON"
BREAKS_A_MONTH = 5 / 1200
BREAK_STD = 0.8
MISSING = 0.05
# A station's own noise is red, with these innovations in K and this persistence a month.
NOISE_STD, NOISE_PERSISTENCE = 0.3, 0.2


def brazil() -> xr.DataArray:
    """The cells of 1965-2024, along ``station``."""
    grid = open_real("t2m_era5_south_brazil").t2m.rename(valid_time="time").reset_coords(drop=True)
    cells = grid.sel(time=slice("1965", "2024")).stack(station=["latitude", "longitude"])
    return cells.dropna("station").reset_index("station")


def network(cells: xr.DataArray, size: int, seed: int) -> tuple[xr.DataArray, xr.DataArray]:
    """Random cells with a station's noise and gaps: without breaks, and with them."""
    rng = np.random.default_rng(seed)
    chosen = cells.isel(station=rng.choice(cells.sizes["station"], size, replace=False))
    chosen = chosen.assign_coords(station=[f"{k:04}" for k in range(size)])
    shape = chosen.shape
    noise = lfilter([NOISE_STD], [1, -NOISE_PERSISTENCE], rng.standard_normal(shape), axis=0)
    clean = chosen.copy(data=chosen.values + noise).where(rng.random(shape) > MISSING)
    moves = rng.random(shape) < BREAKS_A_MONTH
    levels = np.cumsum(moves * rng.normal(0, BREAK_STD, shape), axis=0)
    return clean, clean.copy(data=clean.values + levels - levels[-1])


def trend_error(data: xr.DataArray, clean: xr.DataArray) -> float:
    """The root mean square error of the stations' trends, in K a century."""
    annual = (data - clean).groupby("time.year").mean()
    slopes = annual.polyfit("year", 1).polyfit_coefficients.sel(degree=1)
    return 100 * float(np.sqrt((slopes**2).mean()))


def by_peer(data: xr.DataArray, python: str) -> xr.DataArray:
    """The data, with each month moved as the peer moves its year."""
    anomalies = data.groupby("time.month") - data.groupby("time.month").mean()
    annual = anomalies.groupby("time.year").mean().transpose("station", "year")
    script = Path(__file__).parent / "peers" / "snht.py"
    given = json.dumps(annual.values.tolist())
    answer = subprocess.check_output([python, "-I", script], input=given, text=True)
    return data.groupby("time.year") + (annual.copy(data=json.loads(answer)) - annual)


def timed_fit(data: xr.DataArray, **options) -> tuple[co.Model, float]:
    start = time.process_time()
    model = co.fit(data, progress=False, **options)
    return model, time.process_time() - start


def measures(clean: xr.DataArray, broken: xr.DataArray, peer: str | None) -> dict[str, float]:
    model, seconds = timed_fit(broken)
    of_clean, clean_seconds = timed_fit(clean)
    found = {
        "came": trend_error(broken, clean),
        "left": trend_error(model.homogenise(broken), clean),
        "added": trend_error(of_clean.homogenise(clean), clean),
        "found": len(model.breaks),
        "false": len(of_clean.breaks),
        "seconds": seconds,
        "clean seconds": clean_seconds,
        # Breaks that are left in change what the fit has to learn, so the clean one is the measure.
        "plain seconds": timed_fit(clean, breaks=False)[1],
    }
    if peer:
        found["peer left"] = trend_error(by_peer(broken, peer), clean)
        found["peer added"] = trend_error(by_peer(clean, peer), clean)
    return found


def row(size: int, mean: pd.Series) -> dict[str, str | int]:
    cells = {
        "Stations": size,
        "As it came": f"{mean['came']:.2f}",
        "Left": f"{mean['left']:.2f} ({mean['left'] / mean['came']:.0%})",
        "Added to clean": f"{mean['added']:.2f}",
    }
    if "peer left" in mean:
        cells["SNHT: left"] = f"{mean['peer left']:.2f} ({mean['peer left'] / mean['came']:.0%})"
        cells["SNHT: added"] = f"{mean['peer added']:.2f}"
    plain = mean["plain seconds"]
    longer = (f"{mean[name] / plain - 1:+.0%}" for name in ("seconds", "clean seconds"))
    return cells | {
        "Breaks found; in clean": f"{mean['found']:.0f}; {mean['false']:.1f}",
        "Plain fit (s)": f"{plain:.1f}",
        "Time added; to clean": "; ".join(longer),
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--stations", type=int, nargs="+", default=[50])
    options = parser.parse_args()
    peer = os.environ.get(PEER_VARIABLE)
    if not peer:
        print(f"The peer is skipped: {PEER_VARIABLE} names no interpreter with rucola.")
    cells = brazil()
    # The first fit also imports what it needs.
    timed_fit(network(cells[:240], 15, 0)[1])
    rows = []
    for size in options.stations:
        runs = [measures(*network(cells, size, seed), peer) for seed in range(options.seeds)]
        rows.append(row(size, pd.DataFrame(runs).mean()))
    print(table(rows))


if __name__ == "__main__":
    main()

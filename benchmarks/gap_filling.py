"""Gap filling on real data, beside the peers.

Set CLIMATE_OILMM_DATA to the folder of the real files. Run from the project's folder:

    uv run --group benchmarks python -m benchmarks.gap_filling [--slow-peers]
"""

import argparse
import time

import numpy as np
from scipy.ndimage import gaussian_filter

import climate_oilmm  # noqa: F401
from benchmarks.peers import gap_fillers
from benchmarks.real_data import open_real, table

RANKS = (1, 2, 3, 4, 6, 8, 12, 16, 24)
NINETY = 1.6449


def colorado():
    tmax = open_real("stations_colorado").tmax.sel(time=slice("1958", "1997")).load()
    return tmax.isel(station=tmax.count("time").values >= 120)


def half_years(data, seed=0):
    """A random tenth of the station half-years."""
    chosen = np.random.default_rng(seed).random((-(-len(data) // 6), data.shape[1])) < 0.1
    return np.repeat(chosen, 6, axis=0)[: len(data)] & np.isfinite(data.values)


def clouds(data, seed=0):
    """Smooth random patches over a tenth of each image."""
    field = gaussian_filter(np.random.default_rng(seed).normal(size=data.shape), (0, 8, 8))
    return (field > np.quantile(field, 0.9, axis=(1, 2), keepdims=True)) & np.isfinite(data.values)


def real_clouds(data, days=1):
    """The clouds of the image so many before, laid over each one."""
    return np.roll(np.isnan(data.values), days, axis=0) & np.isfinite(data.values)


def rmse(errors):
    return float(np.sqrt(np.mean(np.square(errors))))


def compare(name, data, hidden, slow_peers=False):
    shown = data.where(~hidden)
    start = time.perf_counter()
    filled = shown.oilmm.fill()
    mean, std = filled.mean.values, filled.std.values
    seconds = time.perf_counter() - start
    # A place left with under two values is filled by no method here.
    scored = hidden & np.isfinite(mean)
    truth = data.values[scored]
    own = rmse(mean[scored] - truth)
    covered = np.mean(np.abs(mean[scored] - truth) < NINETY * std[scored])

    flat = shown.values.reshape(len(data), -1).astype(float)
    kept = np.isfinite(flat).sum(axis=0) >= 2
    flat, month = flat[:, kept], data.time.dt.month.values - 1
    if len(data) < 24:
        month = np.zeros(len(data), int)

    def error(filler, **options):
        return rmse(filler(flat, month, **options)[scored.reshape(len(data), -1)[:, kept]] - truth)

    ranks = [rank for rank in RANKS if rank <= min(flat.shape) // 2]
    svd = {rank: error(gap_fillers.iterated_svd, rank=rank) for rank in ranks}
    best = min(svd, key=svd.get)
    row = {
        "Data": name,
        "Climatology": f"{error(gap_fillers.climatology):.3f}",
        "Iterated SVD (best rank)": f"{svd[best]:.3f} ({best})",
        "climate_oilmm": f"{own:.3f}",
        "Ratio": f"{own / svd[best]:.2f}",
        "90 % coverage": f"{covered:.1%}",
        "Seconds": f"{seconds:.1f}",
    }
    peers = []
    for peer, filler in {
        "pyDINEOF": gap_fillers.dineof,
        "DynamicFactorMQ": gap_fillers.dynamic_factors,
    }.items():
        if slow_peers:
            start = time.perf_counter()
            score = error(filler)
            peers.append(
                {
                    "Peer": peer,
                    "RMSE (K)": f"{score:.3f}",
                    "Seconds": f"{time.perf_counter() - start:.0f}",
                }
            )
    return row, peers


def under_real_clouds(days):
    images = open_real("sst_satellite_alboran")
    hidden = real_clouds(images.SST, days)
    shown = images.SST.where(~hidden)
    filled = shown.oilmm.fill(mask=images["mask"])
    errors, std = (filled.mean - images.SST).values, filled.std.values
    left_out = shown.count("time").values < 2
    row = {"Clouds of the image": f"{abs(days)} {'before' if days > 0 else 'after'}"}
    for name, scored in {"Fitted": hidden & ~left_out, "Mask only": hidden & left_out}.items():
        scored &= np.isfinite(errors)
        covered = np.mean(np.abs(errors[scored]) < NINETY * std[scored])
        row[f"{name} pixels: RMSE; coverage"] = f"{rmse(errors[scored]):.3f}; {covered:.1%}"
    return row


def published():
    """Two benchmarks of the literature, each with its own hidden values and score."""
    rows = []
    for name, file in {"Solent": "anchors/solent", "Beijing": "anchors/aqi36"}.items():
        data = open_real(file)
        filled, hidden = data.train.oilmm.fill(), data.train.isnull() & data.truth.notnull()
        hidden &= data.get("test", 1) == 1
        errors = (filled.mean - data.truth).where(hidden)
        naive = ((data.train.mean("time") - data.truth).where(hidden) ** 2).mean("time")
        rows.append(
            {
                "Data": f"{name}, {hidden.sum().item():,} values",
                "MAE": f"{abs(errors).mean():.3f}",
                "SMSE": f"{((errors**2).mean('time') / naive).mean():.3f}",
                "90 % coverage": f"{(abs(errors) < NINETY * filled.std).sum() / hidden.sum():.1%}",
            }
        )
    return rows


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--slow-peers", action="store_true", help="also pyDINEOF and statsmodels")
    slow = parser.parse_args().slow_peers
    stations = colorado()
    # The first fit also imports what it needs.
    stations[:150, :30].oilmm.fill().mean  # noqa: B018
    peru, south = (open_real(f"stations_{name}").tmean.load() for name in ("peru", "south_america"))
    sea = open_real("sst_satellite_alboran").SST.load()
    first, peers = compare("Colorado stations", stations, half_years(stations), slow)
    others = [
        compare("Peru stations", peru, half_years(peru))[0],
        compare("South America stations", south, half_years(south))[0],
        compare("Alboran satellite images", sea, clouds(sea))[0],
    ]
    clouded = [under_real_clouds(days) for days in (1, 3, -1)]
    for rows in filter(None, ([first, *others], peers, clouded, published())):
        print(table(rows), end="\n\n", flush=True)


if __name__ == "__main__":
    main()

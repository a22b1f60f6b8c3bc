"""Time the product beside its peers, and write docs/speed.md and its figure.

Set CLIMATE_OILMM_DATA to the folder of the real files. On an idle machine, from the project's
folder:

    uv run --group benchmarks python -m benchmarks.speed

It takes about half an hour, and keeps 4 GB of synthetic files and the reference's environment in
`--cache`. To print only some tables and write nothing, name them. With `--release`, the
release runs the everyday jobs too, and the ratios to it are printed and not written.
"""

import argparse
import json
import os
import platform
import subprocess
import sys
import tempfile
from functools import cache as once
from importlib.metadata import version
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import psutil

from benchmarks import release, speed_jobs, synthetic
from benchmarks.peers.environment import reference_python
from benchmarks.real_data import table

HERE = Path(__file__).parent
DOCS = HERE.parent / "docs"
GRIDS = [(90, 180), (180, 360), synthetic.HALF_DEGREE, synthetic.QUARTER_DEGREE]
DAYS = [1600, 16_000]
PACIFIC_STARTS = 85
FILE_STARTS = 12
CLUSTER_GRID = GRIDS[0]
# For the floors: the passes of EM, the terms of a climatology, and the most patterns.
PASSES, TERMS, PATTERNS = 14, 9, 64
IMPORT = (
    "import time, xarray; start = time.perf_counter(); import climate_oilmm; "
    "print(time.perf_counter() - start)"
)

PAGE = """# Speed

`benchmarks/speed.py` writes this page in one run:

```sh
CLIMATE_OILMM_DATA=folder uv run --group benchmarks python -m benchmarks.speed
```

Each job runs once, with default options, in a process of its own. Memory is that process's peak,
about 0.2 GB of libraries included. Imports are not timed. Times vary by up to a third between runs.
The machine: {machine}. [scale.md](scale.md) explains the
costs and limits, and [benchmarks.md](benchmarks.md) credits the real data.

![Time against the number of cells and the number of steps](speed.png)

A floor is the time of the arithmetic that the method cannot avoid, at the {rate:.0f} GFLOP/s of a
large matrix product here, plus one read of any file. For n steps, p places and k patterns, that
is n^2 p + 4 n p k for a complete field; 14 passes of n (2 p (k + 9)^2 + k^3) with gaps; and 48 p
k^2 for each start of a hindcast. It leaves out GPAR and all work value by value.

## Fits, fills and hindcasts

{fits}

## At ten times the size

Synthetic monthly fields in memory, with 8 modes. Each row changes one size of the job, and gives
the seconds and the memory before and after.

{growth}

## On a cluster

A file of 468 x {cluster_cells:,}, with a step a chunk, is fitted, hindcast from 12 months and
forecast on a grid of 0.5 degrees. The cluster is dask's `Client()` on the same machine, with a
worker process for each core. It has no more cores than the threads have, so the difference is its
overhead. The last two columns show that the results agree.

{cluster}

## Beside the gpar package

The reference is the orthogonal-noise likelihood written on `gpar.GPARRegressor(linear=True,
nonlinear=True)`, started from the EOFs and run by its own L-BFGS for up to 1,000 iterations. It is
handed anomalies, while our time includes the climatology and the residual model. Both have 8 modes.

{reference}

## Beside xeofs

Synthetic monthly fields in uncompressed netCDF, 8 modes. We open each with `chunks={{}}`.
`xeofs.single.EOF` runs in memory, and on the file in bands through dask too, and is compared at
the faster. With a step a chunk, its run through dask is many times slower. It gives EOFs alone.

{grids}

## Other jobs

{records}
"""


def output_of(*command, env=None):
    done = subprocess.run(
        command, check=True, stdout=subprocess.PIPE, text=True, cwd=HERE.parent, env=env
    )
    print(*command[-2:], done.stdout.strip(), file=sys.stderr, flush=True)
    return json.loads(done.stdout.splitlines()[-1])


def run_from(source, job, compiled, arguments):
    """Only the release compiles, and does so anew unless `compiled`."""
    start = f"import sys; sys.path.insert(0, {str(source)!r})\n"
    start += "from benchmarks.speed_jobs import main; main()"
    with tempfile.TemporaryDirectory() as empty:
        env = None if compiled else os.environ | {"NUMBA_CACHE_DIR": empty}
        given = json.dumps(arguments, default=str)
        return output_of(sys.executable, "-c", start, job, given, env=env)


def run(job, compiled=True, everyday=False, **arguments):
    now = run_from(HERE.parent, job, compiled, arguments)
    if options().release and everyday:
        then = run_from(release.folder(), job, compiled, arguments)
        figures = [name for name in ("seconds", "gigabytes", "rmse") if name in now]
        ratios = ", ".join(f"{name} {now[name] / then[name]:.2f}" for name in figures)
        print(f"Ratio to the release, {job} {arguments}: {ratios}", flush=True)
    return now


@once
def flops_a_second():
    return 2 * 3000**3 / run("multiply", size=3000)["seconds"]


def floor(n, p, gaps=False, starts=0, path=None):
    k = min(PATTERNS, p // 2, 12_000_000 // p)
    flops = PASSES * n * (2 * p * (k + TERMS) ** 2 + k**3) if gaps else n * p * (n + 4 * k)
    read = run("read_file", path=path)["seconds"] if path else 0
    return f"{(flops + starts * 48 * p * k**2) / flops_a_second() + read:.2g}"


def columns(case, seconds, gigabytes="", compared="", least=""):
    return {"Case": case, "Seconds": seconds, "Floor": least, "GB": gigabytes, "Compared": compared}


def row(case, report, compared="", least=""):
    return columns(case, f"{report['seconds']:.3g}", f"{report['gigabytes']:.2f}", compared, least)


def times(report, other, name):
    return f"{report['seconds'] / other['seconds']:.2f} of {name}"


def fits(cache, curves):
    def everyday(job, **arguments):
        return run(job, everyday=True, **arguments)

    def filled(case, **given):
        report = everyday("fit_and_fill", **given)
        n, p = report["shape"]
        return row(f"{case}, {n:,} x {p}: fit and fill", report, least=floor(n, p, gaps=True))

    complete = everyday("pacific_fit")
    gappy = everyday("pacific_fit", gaps=1)
    first = everyday("first_fit", compiled=False)
    later = everyday("first_fit")
    least = floor(588, 2418, starts=PACIFIC_STARTS)
    return [
        row("Pacific, 684 x 2,418: fit", complete, least=floor(684, 2418)),
        row("... with one value missing", gappy, times(gappy, complete, "the complete fit")),
        row("Pacific: hindcast from 2009, `summary()`", everyday("pacific_hindcast"), least=least),
        row("... through `rolling_mean(3)`", everyday("pacific_hindcast", rolling=3)),
        row("Colorado, 1968-1997: hindcast from 1992, `every=3`", everyday("colorado_hindcast")),
        row("... fit, and seasonal terciles at 0.05 degrees", everyday("colorado_terciles")),
        filled("Trentino daily", name="trentino"),
        filled("Beijing hourly", name="aqi36"),
        filled("Synthetic daily, 30 % missing", name="synthetic", steps=DAYS[1]),
        row(
            "The first fit after an install, 130 x 24 with gaps",
            first,
            f"a later one takes {later['seconds']:.3g}",
        ),
    ]


def growth(cache, curves):
    def grown(case, small, large):
        return {
            "Job": case,
            "Seconds": f"{small['seconds']:.2f} to {large['seconds']:.2f}",
            "Times": f"{large['seconds'] / small['seconds']:.1f}",
            "GB": f"{small['gigabytes']:.2f} to {large['gigabytes']:.2f}",
        }

    rows = []
    for work, name, starts in [
        ("fit", "Fit", 0),
        ("fill", "Fit and fill, 30 % missing", 0),
        ("hindcast", "Hindcast with `summary()`", 12),
    ]:
        small = run("growing", work=work, starts=starts)
        larger = {
            "1,800 to 18,000 places": {"shape": (100, 180)},
            "240 to 2,400 steps": {"steps": 2400},
        }
        if starts:
            larger["12 to 120 starts"] = {"starts": 120}
        for change, size in larger.items():
            large = run("growing", **{"work": work, "starts": starts} | size)
            rows.append(grown(f"{name}: {change}", small, large))
    daily = {n: run("fit_and_fill", name="synthetic", steps=n) for n in DAYS}
    curve = {n: report["seconds"] for n, report in daily.items()}
    curves["Steps (100 stations with gaps)", "fit and fill"] = curve
    return [*rows, grown("Fit and fill of 100 stations: 1,600 to 16,000 days", *daily.values())]


def on_a_cluster(cache, curves):
    path = synthetic.temperature_file(cache, CLUSTER_GRID)
    rows = []
    for name, cluster in {"Threads": False, "A local cluster": True}.items():
        report = run("whole_job", path=path, cluster=cluster)
        memory = f"{report['gigabytes']:.2f}"
        if cluster:
            memory += f", and {report['worker_gigabytes']:.2f} a worker"
        rows.append(
            {
                "On": name,
                "Fit, seconds": f"{report['fit']:.1f}",
                "Hindcast": f"{report['hindcast']:.1f}",
                "Regridded forecast": f"{report['regrid']:.1f}",
                "GB": memory,
                "Hindcast RMSE": f"{report['rmse']:.4f}",
                "Forecast spread": f"{report['spread']:.4f}",
            }
        )
    return rows


def weighted_anomalies(data):
    months = data.groupby("time.month")
    values = (months - months.mean()) * np.sqrt(np.cos(np.radians(data.lat)))
    values = values.values.reshape(len(data), -1)
    return values[:, np.isfinite(values).all(axis=0)]


def beside_reference(cache, curves):
    anomalies, path = weighted_anomalies(speed_jobs.peru_size()), cache / "anomalies.npy"
    np.save(path, anomalies)
    ours = run("fit_peru_size", n_modes=8)["seconds"]
    peer = output_of(reference_python(cache), HERE / "peers" / "reference.py", path, "8")
    return [
        {
            "Case": f"Pacific SST, {len(anomalies)} x {anomalies.shape[1]:,}",
            "Seconds": f"{ours:.1f}",
            "Reference's seconds": f"{peer['seconds']:.0f}",
            "Its iterations": f"{peer['iterations']}, {'' if peer['converged'] else 'not '}settled",
            "Times faster": f"{peer['seconds'] / ours:.0f}",
        }
    ]


def beside_xeofs(cache, curves):
    def file(shape=synthetic.HALF_DEGREE, **options):
        return synthetic.temperature_file(cache, shape, **options)

    ours = {shape: run("fit_file", path=file(shape)) for shape in GRIDS}
    peers = {shape: run("xeofs_file", path=file(shape)) for shape in GRIDS[:-1]}
    for name, reports in {"climate_oilmm": ours, "xeofs, in memory": peers}.items():
        curves["Cells (468 steps)", name] = {np.prod(s): r["seconds"] for s, r in reports.items()}

    def beside(case, shape, report, others, path):
        best = min(others.values(), key=lambda peer: peer["seconds"])
        least = floor(synthetic.N_STEPS, np.prod(shape), path=path)
        case = f"468 x {np.prod(shape):,}, {case}"
        own = row(case, report, times(report, best, "xeofs's best"), least)
        return [own, *(row(f"... xeofs, {name}", peer) for name, peer in others.items())]

    rows, half, banded = [], synthetic.HALF_DEGREE, file(chunking="bands")
    for shape in GRIDS[0], half:
        rows += beside(
            "a step a chunk", shape, ours[shape], {"in memory": peers[shape]}, file(shape)
        )
    others = {"in memory": None, "`chunks={'lat': 90}`": {"lat": 90}}
    others = {name: run("xeofs_file", path=banded, chunks=c) for name, c in others.items()}
    rows += beside("bands of latitude", half, run("fit_file", path=banded), others, banded)
    gappy, million = run("fit_file", path=file(gaps=True)), ours[synthetic.QUARTER_DEGREE]
    past = run("hindcast_file", path=file(), starts=FILE_STARTS)
    return [
        *rows,
        row("468 x 259,200, 30 % missing", gappy, times(gappy, ours[half], "the complete field's")),
        row("468 x 1,036,800", million, times(million, ours[half], "468 x 259,200")),
        row(
            f"468 x 259,200: a hindcast from {FILE_STARTS} months, with `summary()`",
            past,
            least=floor(synthetic.N_STEPS, np.prod(half), starts=FILE_STARTS, path=file()),
        ),
    ]


def other_jobs(cache, curves):
    update = run("update_with_late_stations")
    imported = min(output_of(sys.executable, "-c", IMPORT) for _ in range(3))
    return [
        row(
            "NCEP 6-hourly, 2,920 x 1,325: fit",
            run("fit_real", name="t2m_ncep", variable="air"),
        ),
        row(
            "Global SST, 684 x 10,988: 50 modes, `GPAR(markov=2)`",
            run("fit_real", name="sst_ersstv3b_global", variable="sst", n_modes=50, markov=2),
        ),
        row(
            "Global stations, 1,337 x 4,951, 44 % missing: fit and fill",
            run("fit_real", name="stations_global", variable="tmean", fill=True),
        ),
        row(
            "Colorado stations: `update` with a month in which a third are late",
            update,
            f"{update['seconds'] / update['fit_seconds']:.3f} of the fit",
        ),
        row("Brazil: a 12-month mean and spread on a million cells", run("regrid_to_a_million")),
        columns("`import climate_oilmm`, after xarray", f"{imported:.2f}"),
    ]


def draw(curves, path):
    labels = list(dict.fromkeys(label for label, _ in curves))
    figure, axes = plt.subplots(1, len(labels), figsize=(9, 3.6), layout="constrained")
    for (label, name), points in curves.items():
        axes[labels.index(label)].loglog(list(points), list(points.values()), "o-", label=name)
    for ax, label in zip(axes, labels, strict=True):
        sizes, seconds = ax.lines[0].get_data()
        ax.loglog(sizes, seconds[-1] * sizes / sizes[-1], ":", color="grey", label="linear growth")
        ax.set_xticks(sizes, [f"{size:,}" for size in sizes])
        ax.set_xticks([], minor=True)
        ax.set(xlabel=label, ylabel="Seconds")
        ax.yaxis.set_major_formatter("{x:g}")
        ax.yaxis.set_minor_formatter("")
        ax.legend(frameon=False)
    figure.savefig(path, dpi=130)


def machine():
    packages = ", ".join(f"{name} {version(name)}" for name in ("numpy", "dask", "xeofs"))
    return (
        f"{psutil.cpu_count()} {platform.machine()} cores, "
        f"{psutil.virtual_memory().total / 1e9:.0f} GB, {platform.system()}, "
        f"Python {platform.python_version()}, {packages}"
    )


PARTS = {
    "fits": fits,
    "growth": growth,
    "cluster": on_a_cluster,
    "grids": beside_xeofs,
    "records": other_jobs,
    "reference": beside_reference,
}


@once
def options():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("parts", nargs="*", help=f"any of {', '.join(PARTS)}; by default, all")
    parser.add_argument("--cache", type=Path, default=HERE / "cache")
    parser.add_argument("--release", action="store_true", help="also run the release")
    arguments = parser.parse_args()
    if unknown := set(arguments.parts) - set(PARTS):
        parser.error(f"unknown parts {sorted(unknown)}: choose from {list(PARTS)}")
    return arguments


def main():
    arguments = options()
    cache = arguments.cache.absolute()
    tables = {}
    curves = {}
    cache.mkdir(parents=True, exist_ok=True)
    for part in arguments.parts or PARTS:
        tables[part] = table(PARTS[part](cache, curves))
        print(tables[part], end="\n\n", flush=True)
    if not arguments.parts:
        rate = flops_a_second() / 1e9
        cells = np.prod(CLUSTER_GRID)
        page = PAGE.format(machine=machine(), rate=rate, cluster_cells=cells, **tables)
        (DOCS / "speed.md").write_text(page, encoding="utf-8")
        draw(curves, DOCS / "speed.png")


if __name__ == "__main__":
    main()

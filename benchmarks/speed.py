"""Time the product beside its peers, and write docs/speed.md and its figure.

Set CLIMATE_OILMM_DATA to the folder of the real files. On an idle machine, from the project's
folder:

    uv run --group benchmarks python -m benchmarks.speed

It takes about half an hour, and keeps 4 GB of synthetic files and the reference's environment in
`--cache`. To print only some tables and write nothing, name them.
"""

import argparse
import json
import platform
import subprocess
import sys
from importlib.metadata import version
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import psutil

from benchmarks import speed_jobs, synthetic
from benchmarks.peers.environment import reference_python
from benchmarks.real_data import table

HERE = Path(__file__).parent
DOCS = HERE.parent / "docs"
GRIDS = [(90, 180), (180, 360), synthetic.HALF_DEGREE, synthetic.QUARTER_DEGREE]
TRENTINO = {"name": "stations_trentino", "variable": "tmax", "fill": True}
TRENTINO_STEPS = [1826, 5479, 18262]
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
about 0.3 GB of libraries included. Imports are not timed, nor is the compilation that follows an
install. The machine: {machine}. [scale.md](scale.md) explains the costs and limits, and
[benchmarks.md](benchmarks.md) credits the real data.

![Time against the number of cells and the number of steps](speed.png)

## Beside the gpar package

The reference is the orthogonal-noise likelihood written on `gpar.GPARRegressor(linear=True,
nonlinear=True)`, started from the EOFs and run by its own L-BFGS for up to 1,000 iterations. It is
handed anomalies, while our time includes the climatology and the residual model. Both have 8 modes.

{reference}

## Beside xeofs

Synthetic monthly fields in uncompressed netCDF, 8 modes. We open each with `chunks={{}}`.
`xeofs.single.EOF` runs both in memory and through dask, and is compared at the faster.

{grids}

## Real records

{records}
"""


def output_of(*command):
    done = subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True, cwd=HERE.parent)
    print(*command[-2:], done.stdout.strip(), file=sys.stderr)
    return json.loads(done.stdout.splitlines()[-1])


def run(job, **arguments):
    given = json.dumps(arguments, default=str)
    return output_of(sys.executable, "-m", "benchmarks.speed_jobs", job, given)


def columns(case, seconds, gigabytes="", compared=""):
    return {"Case": case, "Seconds": seconds, "GB": gigabytes, "Compared": compared}


def row(case, report, compared=""):
    return columns(case, f"{report['seconds']:.3g}", f"{report['gigabytes']:.2f}", compared)


def weighted_anomalies(data):
    months = data.groupby("time.month")
    values = (months - months.mean()) * np.sqrt(np.cos(np.radians(data.lat)))
    values = values.values.reshape(len(data), -1)
    return values[:, np.isfinite(values).all(axis=0)]


def beside_reference(cache, curves):
    rows, python = [], reference_python(cache)
    for source, case in {"pacific": "Pacific SST", "synthetic": "Synthetic"}.items():
        anomalies, path = weighted_anomalies(speed_jobs.peru_size(source)), cache / "anomalies.npy"
        np.save(path, anomalies)
        ours = run("fit_peru_size", source=source)["seconds"]
        peer = output_of(python, HERE / "peers" / "reference.py", path, "8")
        settled = "settled" if peer["converged"] else "not settled"
        rows.append(
            {
                "Case": f"{case}, {len(anomalies)} x {anomalies.shape[1]:,}",
                "Seconds": f"{ours:.1f}",
                "Reference's seconds": f"{peer['seconds']:.0f}",
                "Its iterations": f"{peer['iterations']}, {settled}",
                "Times faster": f"{peer['seconds'] / ours:.0f}",
            }
        )
    return rows


def beside_xeofs(cache, curves):
    def file(shape=synthetic.HALF_DEGREE, **options):
        return synthetic.temperature_file(cache, shape, **options)

    def times(report, other, name):
        return f"{report['seconds'] / other['seconds']:.2f} of {name}"

    ours = {shape: run("fit_file", path=file(shape)) for shape in GRIDS}
    peers = {shape: run("xeofs_file", path=file(shape)) for shape in GRIDS[:-1]}
    for name, reports in {"climate_oilmm": ours, "xeofs, in memory": peers}.items():
        curves["Cells (468 steps)", name] = {np.prod(s): r["seconds"] for s, r in reports.items()}

    rows, base = [], ours[synthetic.HALF_DEGREE]
    for chunking, label in {"steps": "a step a chunk", "bands": "bands of latitude"}.items():
        path = file(chunking=chunking)
        report = base if chunking == "steps" else run("fit_file", path=path)
        loaded, lazy = (run("xeofs_file", path=path, chunks=c) for c in (None, {"lat": 90}))
        best = min(loaded, lazy, key=lambda peer: peer["seconds"])
        rows += [
            row(f"468 x 259,200, {label}", report, times(report, best, "xeofs's best")),
            row("... xeofs, in memory", loaded),
            row("... xeofs, `chunks={'lat': 90}`", lazy),
        ]
    gappy, million = run("fit_file", path=file(gaps=True)), ours[synthetic.QUARTER_DEGREE]
    written = run("fit_file_and_write_forecast", path=file(synthetic.QUARTER_DEGREE))
    return [
        *rows,
        row("468 x 259,200, a step a chunk, 30 % missing", gappy, times(gappy, base, "row 1")),
        row("468 x 1,036,800, a step a chunk", million, times(million, base, "row 1")),
        row("... and a 12-month forecast written to netCDF", written),
    ]


def real_records(cache, curves):
    days = {steps: run("fit_real", steps=steps, **TRENTINO) for steps in TRENTINO_STEPS}
    curves["Steps (52 stations with gaps)", "climate_oilmm, fit and fill"] = {
        steps: report["seconds"] for steps, report in days.items()
    }
    tenth, whole = days[TRENTINO_STEPS[0]], days[TRENTINO_STEPS[-1]]
    update = run("update_with_late_stations")
    imported = min(output_of(sys.executable, "-c", IMPORT) for _ in range(3))
    return [
        row(
            "Trentino daily, 18,262 x 52, 32 % missing: fit and fill",
            whole,
            f"{whole['seconds'] / tenth['seconds']:.1f} times its first tenth",
        ),
        row("NCEP 6-hourly, 2,920 x 1,325: fit", run("fit_real", name="t2m_ncep", variable="air")),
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


PARTS = {"reference": beside_reference, "grids": beside_xeofs, "records": real_records}


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("parts", nargs="*", help=f"any of {', '.join(PARTS)}; by default, all")
    parser.add_argument("--cache", type=Path, default=HERE / "cache")
    arguments = parser.parse_args()
    if unknown := set(arguments.parts) - set(PARTS):
        parser.error(f"unknown parts {sorted(unknown)}: choose from {list(PARTS)}")
    cache, tables, curves = arguments.cache.absolute(), {}, {}
    cache.mkdir(parents=True, exist_ok=True)
    for part in arguments.parts or PARTS:
        tables[part] = table(PARTS[part](cache, curves))
        print(tables[part], end="\n\n", flush=True)
    if not arguments.parts:
        (DOCS / "speed.md").write_text(PAGE.format(machine=machine(), **tables), encoding="utf-8")
        draw(curves, DOCS / "speed.png")


if __name__ == "__main__":
    main()

"""Run a benchmark's function with release 4f6ac6b, and with the current code, to compare them.

    from benchmarks import release

    def mean_spread(n_modes):
        model = co.catalog.open("colorado").oilmm.fit("tmax", n_modes=n_modes)
        return float(model.forecast(6).std.mean())

    if __name__ == "__main__":
        then, now = release.compare(mean_spread, n_modes=4)
        print(then.result, now.result, now.cpu_seconds / then.cpu_seconds)

Each call has a process of its own. The function stands at the top level of a file that uses only
the release's public API, and its arguments and result are plain data, such as numbers or xarray
objects. Imports are not timed. Nor is a small fit and forecast, which warms each up.

`against_release.py` does this for small jobs of each kind. `release_results.md` has the figures
that the release documented for the long benchmarks.
"""

import io
import pickle
import runpy
import subprocess
import sys
import tarfile
import time
import warnings
from collections.abc import Callable
from inspect import getfile
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple

COMMIT = "4f6ac6b"
PROJECT = Path(__file__).resolve().parents[1]
CACHE = PROJECT / "benchmarks" / "cache"


class Run(NamedTuple):
    result: Any
    cpu_seconds: float
    wall_seconds: float
    gigabytes: float


def folder() -> Path:
    """The release's package and samples, taken from git on first use."""
    target = CACHE / f"release_{COMMIT}"
    if not target.exists():
        command = ["git", "archive", COMMIT, "climate_oilmm", "data_catalog"]
        packed = subprocess.run(command, cwd=PROJECT, check=True, stdout=subprocess.PIPE).stdout
        CACHE.mkdir(exist_ok=True)
        with (
            TemporaryDirectory(dir=CACHE) as draft,
            tarfile.open(fileobj=io.BytesIO(packed)) as tar,
        ):
            tar.extractall(Path(draft, "release"), filter="data")
            Path(draft, "release").rename(target)
    return target


def released(function: Callable, /, *args: Any, **kwargs: Any) -> Run:
    return _run(folder(), function, args, kwargs)


def current(function: Callable, /, *args: Any, **kwargs: Any) -> Run:
    return _run(PROJECT, function, args, kwargs)


def compare(function: Callable, /, *args: Any, **kwargs: Any) -> tuple[Run, Run]:
    """The release's run, then the current code's."""
    return released(function, *args, **kwargs), current(function, *args, **kwargs)


def _run(source: Path, function: Callable, args: tuple, kwargs: dict) -> Run:
    start = (
        f"import sys; sys.path[:0] = {[str(source), str(PROJECT)]!r}; "
        "from benchmarks.release import _serve; _serve(sys.argv[1])"
    )
    with TemporaryDirectory() as scratch:
        exchange = Path(scratch, "call.pickle")
        exchange.write_bytes(pickle.dumps((getfile(function), function.__name__, args, kwargs)))
        subprocess.run([sys.executable, "-c", start, exchange], check=True)
        return pickle.loads(exchange.read_bytes())


def _serve(exchange: str) -> None:
    from benchmarks.speed_jobs import peak_gigabytes, warm_up

    file, name, args, kwargs = pickle.loads(Path(exchange).read_bytes())
    function = runpy.run_path(file)[name]
    with warnings.catch_warnings(action="ignore"):
        warm_up()
    cpu, wall = time.process_time(), time.perf_counter()
    result = function(*args, **kwargs)
    run = Run(result, time.process_time() - cpu, time.perf_counter() - wall, peak_gigabytes())
    Path(exchange).write_bytes(pickle.dumps(run))

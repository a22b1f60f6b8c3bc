from dataclasses import dataclass

import pytest
import xarray as xr

from climate_oilmm.command import main
from tests.command.records import monthly_grid


@dataclass
class Run:
    status: int
    out: str
    err: str


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    """Run the command in this process, in an empty folder. Text is split at its spaces."""
    monkeypatch.chdir(tmp_path)

    def run(*parts):
        words = [w for part in parts for w in (part.split() if type(part) is str else [str(part)])]
        capsys.readouterr()
        return Run(main(words), *capsys.readouterr())

    return run


@pytest.fixture
def result(run):
    """Run a command that must succeed, and read the netCDF file that it writes."""

    def result(*parts):
        done = run(*parts, "-o result.nc")
        assert done.status == 0, done.err
        return xr.load_dataset("result.nc", decode_timedelta=False)

    return result


@pytest.fixture
def refusal(run, tmp_path):
    """Run a command that must fail in one line and write nothing, and give that line."""

    def refusal(*parts, status=1):
        before = {path: path.stat().st_mtime_ns for path in tmp_path.rglob("*")}
        done = run(*parts)
        assert (done.status, done.out) == (status, "")
        *progress, line = done.err.splitlines()
        assert line.startswith("Error: ")
        assert all(text.startswith(("Fitting", "Hindcasting", "Updating")) for text in progress)
        assert {path: path.stat().st_mtime_ns for path in tmp_path.rglob("*")} == before
        return line

    return refusal


@pytest.fixture
def grid():
    return monthly_grid()


@pytest.fixture(scope="session")
def grid_file(tmp_path_factory):
    path = tmp_path_factory.mktemp("grid") / "grid.nc"
    monthly_grid().to_netcdf(path)
    return path


@pytest.fixture(scope="session")
def model_file(grid_file):
    path = grid_file.with_name("model.nc")
    assert main(["fit", str(grid_file), "--n-modes", "1", "-o", str(path)]) == 0
    return path


@pytest.fixture(scope="session")
def reference():
    """What the library forecasts from the grid, with no file in between."""
    return monthly_grid().oilmm.fit(n_modes=1).forecast(12)

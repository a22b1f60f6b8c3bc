"""A mistake gets one line and a status, and no run leaves half a file."""

import errno
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import pytest
import xarray as xr

from tests.command.records import monthly_grid, network, write_tables
from tests.field.inputs import months

MISTAKES = {
    "fit absent.nc -o m.nc": "no file absent.nc",
    "fit grid.nc -v t2m -o m.nc": "no variable 't2m'. Choose from 'tas'",
    "fit grid.nc --n-modes many -o m.nc": "whole number or auto",
    "fit grid.nc --n-modes 0 -o m.nc": "at least 1",
    "fit grid.nc --n-modes 12 -o m.nc": "the limit is 11",
    "fit grid.nc --period 1980-2018 -o m.nc": "START/END",
    "fit grid.nc --period 1980/1990 -o m.nc": "run from 2000-01 to 2003-04",
    "fit grid.nc --period spring/ -o m.nc": "spring",
    "fit grid.nc --period /2000-03 -o m.nc": "too few time steps",
    "fit grid.nc --base-period /1990 -o m.nc": "--base-period /1990 holds 0",
    "fit grid.nc --lat 50 60 -o m.nc": "span latitudes 0 to 20",
    "fit grid.nc --lat 10 10 --lon 180 180 -o m.nc": "at least 2",
    "fit grid.nc --select level -o m.nc": "DIM=LABEL",
    "fit grid.nc --merge expver -o m.nc": "no dimension 'expver'",
    "fit grid.nc --time-dim day -o m.nc": "--time-dim 'day' is not a dimension",
    "fit grid.nc --units K -o m.nc": "--units does not apply",
    "fit grid.nc -o m.csv": "must end in .nc",
    "fit grid.nc -o absent/m.nc": "no folder",
    "fit grid.nc -o grid.nc": "would change the input",
    "fit *.nc -o ./model.nc": "would change the input",
    "fit model.nc -o m.nc": "is a fitted model",
    "forecast model.nc -o model.nc": "would change the input",
    "forecast model.nc --grid grid.nc -o grid.nc": "would change the input",
    "forecast grid.nc --model model.nc -o model.nc": "would change the input",
    "forecast grid.nc --model grid.nc -o f.nc": "not a saved model",
    "forecast grid.nc --model model.nc --period /2000 -o f.nc": "only its last 24 steps",
    "forecast model.nc --n-modes 3 -o f.nc": "--n-modes does not apply",
    "forecast model.nc --lat 0 10 -o f.nc": "--lat does not apply",
    "forecast model.nc -o f.csv": "CSV holds a list of stations",
    "forecast model.nc --grid fine -o f.nc": "neither a file nor a resolution",
    "forecast model.nc --grid 0 -o f.nc": "above 0",
    "forecast model.nc --grid 0.00001 -o f.nc": "coarser",
    "forecast model.nc --grid model.nc -o f.nc": "no latitude and longitude",
    "forecast model.nc --mask-sea -o f.nc": "Give --grid too",
    "forecast model.nc --grid 1 --terrain hills -o f.nc": "is not a file",
    "forecast model.nc --quantile 90 -o f.nc": "between 0 and 1",
    "forecast model.nc --steps 2 --rolling-mean 3 -o f.nc": "at least as many --steps",
    "forecast model.nc --figures grid.nc/maps -o f.nc": "is a file, not a folder",
    "demo --out grid.nc": "is a file, not a folder",
    "forecast values.csv --grid 1 -o f.nc": "give them with --stations",
    "fill values.csv sites.csv -o f.nc": "goes after --stations",
    "fill values.csv --stations sites.csv -o sites.csv": "would change the input",
    "fill values.csv --stations absent.csv -o f.nc": "absent.csv",
    "fill sites.csv -o f.nc": "no column of times",
    "hindcast grid.nc --start 1990": "--start 1990 leaves nothing to learn from",
    "hindcast grid.nc --start 2003": "fewer than --steps 12",
    "hindcast grid.nc --start 2002 -o a.nc --scores a.nc": "a name of its own",
    "catalog mars": "no 'mars'. Choose from: north_america",
}


@pytest.fixture
def files(run, grid_file, model_file):
    shutil.copy(grid_file, "grid.nc")
    shutil.copy(model_file, "model.nc")
    write_tables(network())


@pytest.mark.parametrize(("command", "cause"), MISTAKES.items())
def test_a_mistake_is_named_in_one_line(files, refusal, command, cause):
    assert cause in refusal(command)


@pytest.mark.parametrize(
    "command", ["fit", "fit a.nc", "fits", "forecast a.nc --steps 0 -o f.nc", "hindcast a.nc"]
)
def test_a_misused_option_has_its_own_status(refusal, command):
    assert "--help" in refusal(command, status=2)


@pytest.mark.parametrize("mistake", ["--quantile 90", "--rolling-mean 13", "--grid 0"])
def test_a_mistake_in_the_outlook_costs_no_fit(files, refusal, monkeypatch, mistake):
    monkeypatch.setattr("climate_oilmm.command.inputs.fit_field", None)
    assert mistake.split()[0] in refusal(f"forecast grid.nc {mistake} -o f.nc")


def test_a_link_to_the_input_is_not_written_through(files, refusal):
    Path("link.nc").symlink_to("grid.nc")
    assert "would change the input" in refusal("fill grid.nc -o link.nc")


def test_a_truncated_model_and_damaged_values_are_named(files, refusal):
    Path("model.nc").write_bytes(Path("model.nc").read_bytes()[:5000])
    assert "cut short" in refusal("forecast model.nc -o f.nc")
    monthly_grid(months(900)).to_netcdf("grid.nc", encoding={"tas": {"zlib": True}})
    content = Path("grid.nc").read_bytes()
    middle = len(content) // 2
    Path("grid.nc").write_bytes(content[:middle] + bytes(500) + content[middle + 500 :])
    assert "damaged" in refusal("fit grid.nc -o m.nc")


def fail_with_full_disk():
    raise OSError(errno.ENOSPC, "No space left on device")


@pytest.mark.parametrize(
    ("stop", "status"),
    [
        (lambda: signal.default_int_handler(signal.SIGINT, None), 130),
        (lambda: signal.getsignal(signal.SIGTERM)(signal.SIGTERM, None), 143),
        (fail_with_full_disk, 1),
    ],
    ids=["Ctrl-C", "SIGTERM", "full disk"],
)
def test_a_run_stopped_while_writing_keeps_the_old_file(run, model_file, monkeypatch, stop, status):
    def write_half(_, path, *mode, **options):
        Path(path).write_text("half")
        stop()

    Path("forecast.nc").write_text("old")
    monkeypatch.setattr(xr.Dataset, "to_netcdf", write_half)
    assert run("forecast -o forecast.nc", model_file).status == status
    assert {path.name: path.read_text() for path in Path().iterdir()} == {"forecast.nc": "old"}


@pytest.mark.slow
def test_a_disk_that_really_fills_leaves_nothing(tmp_path, grid_file, model_file):
    pytest.importorskip("resource")
    # In a process of its own, since the limit would also stop pytest's own files from growing.
    script = """
import resource, sys
from climate_oilmm.command import main
resource.setrlimit(resource.RLIMIT_FSIZE, (9000, 9000))
print(main(["fit", sys.argv[1], "--n-modes", "1", "-o", "model.nc"]))
for name in ("f.nc", "f.zarr"):
    print(main(["forecast", sys.argv[2], "--grid", "1", "-o", name]))
"""
    command = [sys.executable, "-B", "-c", script, grid_file, model_file]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=True)
    assert done.stdout.split() == ["1", "1", "1"]
    assert done.stderr.count("Error: Could not write") == 3
    assert not list(tmp_path.iterdir())

"""Every kind of output passes the CF checker, and other programs read all of it."""

import json
import shutil
import subprocess
from contextlib import chdir

import pytest
import xarray as xr

import climate_oilmm as co
from climate_oilmm.command import main
from tests.command import lookalikes
from tests.command.records import network, with_gaps, write_tables

HINDCAST = "--n-modes 1 --start 2002-10 --steps 2 --every 4"
COMMANDS = {
    "outlook": "forecast model.nc --rolling-mean 3 --anomaly --terciles --quantile 0.9",
    "regridded": "forecast model.nc --grid 5",
    "filled_time_last": "fill time_last.nc --model model.nc",
    "two_variables": "forecast two.nc -v tas -v tmax --n-modes 1",
    "noleap_with_bounds": "forecast cesm.nc --period /1602 --n-modes 1",
    "curvilinear_years": "forecast pop.nc --n-modes 1",
    "plain_steps": "forecast ncl.nc --time-dim timestep --n-modes 1",
    "stations": "fill values.csv --stations sites.csv --units K --n-modes 1",
    "hindcast": f"hindcast two.nc -v tas {HINDCAST} --scores scores.nc",
    "station_hindcast": f"hindcast values.csv --stations sites.csv {HINDCAST}",
}
OUTPUTS = [*COMMANDS, "scores", "spatial_mean"]


@pytest.fixture(scope="module")
def folder(tmp_path_factory, grid_file, model_file):
    with chdir(folder := tmp_path_factory.mktemp("outputs")):
        shutil.copy(model_file, "model.nc")
        grid = xr.load_dataset(grid_file)
        with_gaps(grid).transpose(..., "time").to_netcdf("time_last.nc")
        grid.assign(tmax=grid.tas + 5).to_netcdf("two.nc")
        lookalikes.cesm_noleap().to_netcdf("cesm.nc")
        lookalikes.pop_curvilinear().to_netcdf("pop.nc")
        lookalikes.ncl_tstorm().to_netcdf("ncl.nc")
        write_tables(with_gaps(network()))
        for name, command in (COMMANDS | {"catalog": "catalog colorado"}).items():
            assert main([*command.split(), "-o", f"{name}.nc"]) == 0
        co.load("model.nc").forecast(3).spatial_mean().to_dataset().to_netcdf("spatial_mean.nc")
    return folder


@pytest.fixture(scope="module")
def cf_faults():
    suite = pytest.importorskip("compliance_checker.suite").CheckSuite()
    suite.load_all_available_checkers()

    def cf_faults(path):
        with suite.load_dataset(str(path)) as ds:
            version = ds.Conventions.replace("CF-", "cf:")
            results, errors = suite.run_all(ds, [version], skip_checks=[])[version]
        assert not errors
        faults = [text for item in results if item.value[0] < item.value[1] for text in item.msgs]
        # The checker asks CF-1.11 files for a keyword that only CF-1.12 defines.
        return [text for text in faults if "leap_seconds" not in text]

    return cf_faults


def output_of(*command):
    if not shutil.which(command[0]):
        pytest.skip(f"needs {command[0]}")
    return subprocess.run(command, capture_output=True, text=True, check=True).stdout


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::DeprecationWarning")
@pytest.mark.parametrize(
    "name", [*COMMANDS, "spatial_mean", "catalog", pytest.param("scores", marks=pytest.mark.slow)]
)
def test_an_output_passes_the_cf_checker_for_the_version_it_claims(folder, cf_faults, name):
    assert cf_faults(folder / f"{name}.nc") == []


@pytest.mark.parametrize("name", OUTPUTS)
def test_ncdump_shows_the_history_and_settings(folder, name):
    header = output_of("ncdump", "-h", folder / f"{name}.nc")
    assert all(f":{key} = " in header for key in ("history", "source", "oilmm_settings"))


@pytest.mark.parametrize("name", [*OUTPUTS, "catalog"])
def test_cdo_reads_every_variable(folder, name):
    read = output_of("cdo", "-s", "showname", folder / f"{name}.nc").split()
    with xr.open_dataset(folder / f"{name}.nc", decode_times=False, decode_coords="all") as ds:
        assert sorted(read) == sorted(ds.data_vars)


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_plain_numbers_called_time_are_not_passed_off_as_dates(result, cf_faults):
    lookalikes.unnamed().to_netcdf("in.nc")
    assert "units" not in result("forecast in.nc --n-modes 1").time.attrs
    (fault,) = set(cf_faults("result.nc"))
    assert "should have standard_name='time'" in fault


def test_stations_are_a_time_series_with_its_history_and_settings(folder):
    ds = xr.load_dataset(folder / "stations.nc")
    assert (ds.featureType, ds.station.cf_role) == ("timeSeries", "timeseries_id")
    assert (ds.history, json.loads(ds.oilmm_settings)["n_modes"]) == ("gaps filled", 1)

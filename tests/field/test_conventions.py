import json
import shutil
import subprocess

import numpy as np
import pytest
import xarray as xr
from numpy.testing import assert_array_equal

from climate_oilmm.field import Field
from tests.field.inputs import curvilinear, end_stamped, grid, months, noise, rotated, stations

UNTIDY = {
    "standard_name": "unknown",
    "Model run": True,
    "units": "[K]",
    "cell_methods": "day: mean",
}
INPUTS = {
    "grid": grid().assign_attrs(UNTIDY, none=None, valid_range=[0, 1]),
    "end-stamped grid": end_stamped(),
    "curvilinear": curvilinear(months(6, calendar="360_day")),
    "rotated": end_stamped(rotated, calendar="standard"),
    "stations": stations(),
    "end-stamped stations": end_stamped(stations),
    "stacked years": grid(np.arange(1990, 1996)).stack(cell=["lat", "lon"]),
}


def forecast_of(data):
    field = Field.from_xarray(data)
    layout, time = field.layout, field.time.following(3)
    values = noise(3, layout.n_outputs)
    parts = [
        layout.wrap(values, time=time),
        layout.wrap(abs(values), time=time, quantity="std", suffix="_std"),
        layout.wrap(values, time=time, quantity="anomaly", suffix="_anomaly"),
        layout.wrap(values > 0, time=time, quantity="flag", suffix="_filled"),
    ]
    merged = xr.merge(parts, compat="override")
    return layout.finish(merged, time, history="made", settings={"n_modes": np.int64(2)})


@pytest.fixture(scope="module", params=INPUTS)
def written(request, tmp_path_factory):
    path = tmp_path_factory.mktemp("cf") / "forecast.nc"
    forecast_of(INPUTS[request.param]).to_netcdf(path)
    return path


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_results_pass_the_cf_checker_for_the_version_they_claim(written):
    suite = pytest.importorskip("compliance_checker.suite").CheckSuite()
    suite.load_all_available_checkers()
    with suite.load_dataset(str(written)) as ds:
        version = ds.Conventions.replace("CF-", "cf:")
        results, errors = suite.run_all(ds, [version], skip_checks=[])[version]
    assert not errors
    faults = [text for item in results if item.value[0] < item.value[1] for text in item.msgs]
    # The checker asks CF-1.11 files for a keyword that only CF-1.12 defines.
    assert [text for text in faults if "leap_seconds" not in text] == []


@pytest.mark.parametrize("command", [["cdo", "-s", "showname"], ["ncdump", "-h"]])
def test_results_open_in_other_programs(written, command):
    if not shutil.which(command[0]):
        pytest.skip(f"needs {command[0]}")
    run = subprocess.run([*command, written], capture_output=True, text=True, check=True)
    assert "tas_std" in run.stdout


def test_a_written_forecast_of_end_stamped_data_is_read_as_the_same_months(tmp_path):
    forecast_of(end_stamped(stations)).to_netcdf(tmp_path / "forecast.nc")
    ds = xr.load_dataset(tmp_path / "forecast.nc")
    assert_array_equal(ds.time_bnds[:, 0], months(3, "2001-03-01", "noleap"))
    assert_array_equal(Field.from_xarray(ds, "tas").time.month, [3, 4, 5])
    assert_array_equal(ds.station, stations().station)
    assert (ds.featureType, ds.station.cf_role) == ("timeSeries", "timeseries_id")
    assert (ds.history, json.loads(ds.oilmm_settings)) == ("made", {"n_modes": 2})


def test_months_since_are_written_as_dates_that_xarray_decodes(tmp_path):
    data = grid(np.arange(6.0))
    data["time"].attrs["units"] = "months since 1780-01-15"
    forecast_of(data).to_netcdf(tmp_path / "forecast.nc")
    assert xr.load_dataset(tmp_path / "forecast.nc").time[0] == np.datetime64("1780-07-15")


@pytest.mark.parametrize(
    ("quantity", "units", "units_metadata", "standard_name"),
    [
        ("value", "K", "temperature: on_scale", "air_temperature"),
        ("anomaly", "K", "temperature: difference", "air_temperature_anomaly"),
        ("std", "K", "temperature: difference", None),
        ("anomaly_std", "K", "temperature: difference", None),
        ("basis", "K", "temperature: difference", None),
        ("probability", "1", None, None),
        ("weight", "1", None, None),
        ("flag", None, None, None),
    ],
)
def test_each_quantity_has_its_own_metadata(quantity, units, units_metadata, standard_name):
    attrs = Field.from_xarray(grid()).layout.wrap(noise(12), quantity=quantity).attrs
    keys = ("units", "units_metadata", "standard_name")
    assert [attrs.get(key) for key in keys] == [units, units_metadata, standard_name]
    assert (attrs["long_name"] == "air temperature") == (quantity == "value")


def test_leap_seconds_which_cf_1_11_lacks_are_neither_written_nor_inherited():
    data = grid()
    data.time.attrs["units_metadata"] = "leap_seconds: none"
    field = Field.from_xarray(data)
    result = field.layout.wrap(field.values, time=field.time).to_dataset()
    finished = field.layout.finish(result, field.time, history="", settings={})
    assert finished.Conventions == "CF-1.11"
    assert "units_metadata" not in finished.time.attrs


@pytest.mark.filterwarnings("ignore:::zarr")
def test_a_flag_of_zeros_reaches_zarr_whole(tmp_path):
    field = Field.from_xarray(grid())
    flag = field.layout.wrap(np.zeros((6, 12), np.int8), time=field.time, quantity="flag")
    finished = field.layout.finish(flag.to_dataset(), field.time, history="", settings={})
    finished.chunk(time=3).to_zarr(tmp_path / "out.zarr", zarr_format=2)
    assert len(list((tmp_path / "out.zarr" / "tas").glob("?.0.0"))) == 2

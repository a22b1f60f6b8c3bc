import csv

import numpy as np
import pandas as pd
import pytest
import xarray as xr

from climate_oilmm.errors import InputError
from climate_oilmm.files.tables import read_stations, write_stations


def stations(ids=("a", "b"), time=None):
    time = pd.date_range("1990", periods=4, freq="MS") if time is None else time
    values = np.random.default_rng(0).normal(size=(len(time), len(ids)))
    values[0, 0] = np.nan
    return xr.Dataset(
        {"tmax": (("time", "station"), values, {"units": "degC"})},
        {
            "time": time,
            "station": list(ids),
            "lat": ("station", np.linspace(-10.1, 10, len(ids))),
            "lon": ("station", np.linspace(-80.3, -70, len(ids))),
            "elevation": ("station", np.linspace(0, 3000, len(ids))),
            "station_name": ("station", list(ids)),
        },
    )


def rows(path):
    with path.open(encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file))


def test_awkward_names_stay_text_and_come_back_as_they_were(tmp_path):
    risky = ["=1+1", "+A1", "-A1", "@SUM(A1)", "007", "1E5", "3-4", "MAR1", "TRUE", "1" * 16, "'=1"]
    safe = ["843770", "'s-Hertogenbosch", "Cañete", 'Lima, "centro"', "NA", "two\nlines"]
    data = stations(risky + safe)
    write_stations(data, tmp_path / "out.csv", digits=None)
    expected = [f"'{name}" for name in risky] + safe
    for column in ("station", "station_name"):
        assert [row[column] for row in rows(tmp_path / "out.csv")][: len(expected)] == expected
    back = read_stations(tmp_path / "out.csv")
    xr.testing.assert_allclose(back.sel(station=data.station), data, rtol=1e-13)
    assert back.tmax.units == "degC"


@pytest.mark.parametrize(
    "time",
    [
        pd.date_range("1990", periods=1),
        pd.date_range("1990", periods=5, freq="6h"),
        xr.date_range("1500-02-28", periods=5, calendar="360_day", use_cftime=True),
        np.arange(5.0),
    ],
    ids=["one step", "hours", "360_day", "numbers"],
)
def test_times_come_back_as_they_were(tmp_path, time):
    write_stations(stations(time=time).transpose().chunk(), tmp_path / "out.csv")
    xr.testing.assert_allclose(read_stations(tmp_path / "out.csv"), stations(time=time))


def test_a_month_stamped_at_its_end_is_written_as_that_month(tmp_path):
    edges = pd.date_range("1990", periods=5, freq="MS")
    data = stations(time=edges[1:])
    data["time_bnds"] = ("time", "bnds"), np.column_stack([edges[:-1], edges[1:]])
    write_stations(data, tmp_path / "out.csv")
    np.testing.assert_array_equal(read_stations(tmp_path / "out.csv").time, edges[:-1])


@pytest.mark.parametrize("count", [1, 4])
@pytest.mark.parametrize("at_end", [False, True], ids=["stamped at the start", "at the end"])
@pytest.mark.parametrize(("freq", "width"), [("MS", 3), ("MS", 12), ("D", 7), ("YS", 5)])
def test_a_running_mean_is_written_as_its_last_step(tmp_path, freq, width, at_end, count):
    edges = pd.date_range("1990-03-01", periods=count + width, freq=freq)
    last = edges[width - 1 : -1]
    data = stations(time=edges[width:] if at_end else last)
    data["time_bnds"] = ("time", "bnds"), np.column_stack([edges[:count], edges[width:]])
    write_stations(data, tmp_path / "out.csv")
    np.testing.assert_array_equal(read_stations(tmp_path / "out.csv").time, last)


def test_categories_become_columns_and_flags_become_numbers(tmp_path):
    data = stations()
    data["chance"] = data.tmax * xr.DataArray([1, 2], {"category": ["below", "above"]})
    data["filled"] = data.tmax.isnull()
    write_stations(data, tmp_path / "out.csv", digits=None)
    back = read_stations(tmp_path / "out.csv")
    np.testing.assert_allclose(back.chance_above, 2 * data.tmax)
    np.testing.assert_array_equal(back.filled, data.filled)


def test_a_grid_is_refused(tmp_path):
    grid = stations().tmax.drop_vars(["lat", "lon"]).rename(station="lat").expand_dims(lon=[1, 2])
    with pytest.raises(InputError, match="netCDF or Zarr"):
        write_stations(grid.assign_coords(lat=[0, 1]), tmp_path / "out.csv")
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("name", ["t.xlsx", "t.XLS", "t.ods"])
def test_a_workbook_is_refused(tmp_path, name):
    with pytest.raises(InputError, match=r"Name it \.csv"):
        write_stations(stations(), tmp_path / name)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(("digits", "expected"), [(3, "0.0"), (6, "0.0"), (None, "3.57e-07")])
def test_a_tiny_probability_is_zero(tmp_path, digits, expected):
    chance = xr.full_like(stations().tmax, 3.57e-07).drop_attrs()
    chance.attrs["long_name"] = "probability for tmax"
    write_stations(chance, tmp_path / "out.csv", digits=digits)
    assert rows(tmp_path / "out.csv")[0]["tmax"] == expected

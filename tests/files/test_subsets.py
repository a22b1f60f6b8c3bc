import numpy as np
import pandas as pd
import pytest
import xarray as xr

from climate_oilmm.errors import InputError
from climate_oilmm.files.subsets import merge_entries, select_box, select_entry, select_period


def globe(first_longitude=0):
    """Each value is its longitude, from 0 to 360."""
    lon = first_longitude + np.arange(0.0, 360, 10)
    coords = {"time": pd.date_range("1990", periods=24, freq="MS"), "lat": [20, 10, 0, -10]}
    field = xr.DataArray(lon % 360, {"lon": lon}).expand_dims(coords)
    data = xr.Dataset({"t": field, "lon_bnds": (("lon", "bnds"), lon[:, None] + [-5, 5])})
    data.lon.attrs["bounds"] = "lon_bnds"
    return data


@pytest.mark.parametrize(
    ("first", "box", "expected"),
    [
        (0, (170, -170), [170, 180, 190]),
        (-180, (170, -170), [170, 180, 190]),
        (-180, (170, 190), [170, 180, 190]),
        (0, (-10, 10), [-10, 0, 10]),
        (0, (350, 10), [-10, 0, 10]),
        (0, (-80, -70), [280, 290]),
        (-180, (280, 290), [-80, -70]),
    ],
)
def test_a_box_is_one_piece_in_either_convention(first, box, expected):
    cut = select_box(globe(first).chunk(), latitude=(0, 10), longitude=box)
    assert cut.t.chunks is not None
    assert list(cut.lat) == [10, 0]
    assert list(cut.lon) == expected
    np.testing.assert_array_equal(cut.t[0, 0], np.mod(expected, 360))
    np.testing.assert_array_equal(cut.lon_bnds.mean("bnds"), expected)


def test_stations_outside_the_box_are_dropped():
    coords = {"lat": ("station", [0, 0, 0, 50]), "lon": ("station", [-175, 0, 175, 175])}
    data = xr.Dataset({"t": (("time", "station"), [[1, 2, 3, 4]])}, coords)
    assert select_box(data, latitude=(-5, 5), longitude=(170, -170)).t.values.tolist() == [[1, 3]]


def test_a_curvilinear_grid_keeps_exactly_the_values_in_the_box():
    y, x = np.mgrid[:10, :10]
    coords = {"lat": (("y", "x"), y + x), "lon": (("y", "x"), x - y)}
    data = xr.Dataset({"t": (("time", "y", "x"), [10.0 * y + x], {"units": "K"})}, coords)
    cut = select_box(data, latitude=(6, 10), longitude=(-2, 2))
    inside = (abs(y + x - 8) <= 2) & (abs(x - y) <= 2)
    np.testing.assert_array_equal(cut.t.values[cut.t.notnull()], (10 * y + x)[inside])
    assert (cut.t.shape, cut.t.units) == ((1, 5, 5), "K")


def test_a_period_includes_both_ends_even_in_months_since():
    data = globe().assign_coords(time=("time", np.arange(24), {"units": "months since 1990-01-01"}))
    assert list(select_period(data, "time", ("1990-11", "1991-02")).time) == [10, 11, 12, 13]
    assert select_period(globe(), "time", (1991, None)).sizes["time"] == 12


def test_an_empty_cut_says_what_the_data_cover():
    with pytest.raises(InputError, match="from 1990-01 to 1991-12"):
        select_period(globe(), "time", (2000, 2001))
    with pytest.raises(InputError, match="latitudes -10 to 20"):
        select_box(globe(), latitude=(50, 60))


def test_entries_are_selected_by_label_and_merged_only_if_they_agree():
    data = xr.Dataset({"t": (("expver", "time"), [[1, np.nan], [np.nan, 2]])}, {"expver": [1, 5]})
    assert select_entry(data, "expver", "5").t[1] == 2
    assert list(merge_entries(data, "expver").t) == [1, 2]
    with pytest.raises(InputError, match="Choose from '1', '5'"):
        select_entry(data, "expver", "final")
    with pytest.raises(InputError, match="different values"):
        merge_entries(data.fillna(0), "expver")

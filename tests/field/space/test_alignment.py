import numpy as np
import pandas as pd
import pytest
import xarray as xr
from numpy.testing import assert_allclose, assert_array_equal

from climate_oilmm.errors import DataWarning, InputError
from climate_oilmm.field import Field
from tests.field.inputs import curvilinear, end_stamped, grid, months, noise, rotated, stations


def like(data, fitted):
    field = Field.from_xarray(fitted)
    return Field.like(data, field.layout, field.time)


def unlabelled():
    return stations().isel(station=[0, 1, 3]).drop_vars("station")


def counted(ds):
    return ds.assign_coords(station=range(ds.sizes["station"]))


@pytest.mark.parametrize(
    ("fitted", "other"),
    [
        (grid(), grid().sortby("lat").transpose("lon", "time", "lat")),
        (grid(), grid().assign_coords(lon=[170, -180, -170, -160]).sortby("lon")),
        (grid(), grid().sortby("lat").rename(lat="latitude", lon="longitude", time="valid_time")),
        (grid(), grid().assign_coords(lat=grid().lat + 1e-5).expand_dims(level=1)),
        (grid(), grid().stack(cell=["lon", "lat"])),
        (grid().stack(cell=["lat", "lon"]), grid().sortby("lat").stack(cell=["lon", "lat"])),
        (stations(), stations().isel(station=[2, 0, 3, 1])),
        (stations(), stations().tas.isel(station=[2, 0, 3, 1]).rename(station="site")),
        (unlabelled(), unlabelled().isel(station=[2, 0, 1])),
        (counted(unlabelled()), counted(unlabelled().isel(station=[2, 0, 1]))),
        (counted(stations()), counted(stations()).isel(station=[2, 0, 3, 1])),
        (curvilinear(), curvilinear().isel(y=[2, 1, 0]).transpose("x", "y", "time")),
        (rotated(), rotated().tas.isel(rlat=[2, 1, 0])),
    ],
)
def test_the_same_data_in_another_arrangement_give_the_same_matrix(fitted, other):
    assert_array_equal(like(other, fitted).values, Field.from_xarray(fitted).values)


def test_absent_stations_are_missing_and_new_ones_are_reported():
    other = stations().isel(station=[3, 1]).assign_coords(station=["Iquitos", "Puno"])
    with pytest.warns(DataWarning, match="1 of the 2 places"):
        values = like(other, stations()).values
    assert np.isnan(values[:, :3]).all()
    assert_array_equal(values[:, 3], stations().tas[:, 3])


@pytest.mark.parametrize(
    ("units", "convert"),
    [
        ("°C", lambda kelvin: kelvin - 273.15),
        ("degrees Celcius", lambda kelvin: kelvin - 273.15),
        ("deg_F", lambda kelvin: kelvin * 1.8 - 459.67),
        ("[K]", lambda kelvin: kelvin),
    ],
)
def test_temperatures_are_converted(units, convert):
    other = convert(grid()).assign_attrs(units=units)
    assert_allclose(like(other, grid()).values, grid().values.reshape(6, -1))


def test_anomalies_are_scaled_but_not_shifted():
    fitted = grid().assign_attrs(long_name="temperature anomaly")
    other = (1.8 * fitted).assign_attrs(units="degF")
    assert_allclose(like(other, fitted).values, fitted.values.reshape(6, -1))


def test_other_units_must_be_of_one_kind():
    fitted = grid().assign_attrs(units="m s**-1")
    assert like(grid().assign_attrs(units="m/s"), fitted).values[0, 0] == fitted[0, 0, 0]
    converted = like(grid().assign_attrs(units="km/h"), fitted).values[0, 0]
    assert converted == pytest.approx(fitted[0, 0, 0].item() / 3.6)
    for units in ("m s-2", "K"):
        with pytest.raises(InputError, match=f"is in '{units}'"):
            like(grid().assign_attrs(units=units), fitted)


def test_new_steps_go_on_the_models_ruler_in_its_time_type():
    fitted = grid(months(6, calendar="noleap"))
    time = like(grid(pd.to_datetime(["2001-03-31", "2001-01-15"])), fitted).time
    assert_array_equal(time.steps, [12, 14])
    assert_array_equal(time.stamps, months(3, "2001-01-01", "noleap")[::2])


def test_end_stamps_are_understood_with_or_without_their_bounds():
    ds = end_stamped()
    for other in (ds.isel(time=[5]), ds.isel(time=5), ds.tas.isel(time=5)):
        assert_array_equal(like(other, ds).time.steps, [5])
    on_starts = like(ds, grid(months(6, calendar="noleap"))).time
    assert_array_equal(on_starts.stamps, ds.time_bnds[:, 0])


@pytest.mark.parametrize(
    ("other", "fitted", "message"),
    [
        (grid(lat=(1.0, 2.0)), grid(), "None of the model's places"),
        (stations(), grid(), "None of the model's places"),
        (grid().mean("lon"), grid(), "places lie along 'lat', 'lon'"),
        (grid().expand_dims(member=2), grid(), "'member'"),
        (grid().to_dataset(name="tmin"), grid(), "no variable 'tas'"),
        (grid(pd.date_range("2001", periods=3)), grid(), "same monthly step, 2001-01"),
        (end_stamped(), grid(pd.date_range("2001", periods=3)), "model is daily"),
        (grid(np.arange(3)), grid(), "times of the model's kind"),
        (stations().isel(station=[0, 0, 1]), stations(), "'Cusco' occurs twice"),
        (unlabelled().tas[:, :2], unlabelled(), "no labels"),
        (unlabelled(), stations().drop_vars("station"), "share the position"),
    ],
)
def test_data_that_cannot_be_aligned_are_refused(other, fitted, message):
    with pytest.raises(InputError, match=message):
        like(other, fitted)


def test_monthly_data_given_to_a_daily_model_are_queried():
    with pytest.warns(DataWarning, match="look monthly"):
        like(grid(), grid(pd.date_range("2001", periods=3)))


@pytest.mark.parametrize(
    ("given", "fitted", "looks"),
    [("YS", "MS", "annual"), ("QS-DEC", "MS", "seasonal"), ("D", "6h", "daily")],
)
def test_so_are_any_means_that_are_coarser_than_the_models_steps(given, fitted, looks):
    data, record = (grid(pd.date_range("2001", periods=3, freq=freq)) for freq in (given, fitted))
    with pytest.warns(DataWarning, match=f"look {looks}"):
        like(data, record)


def test_maps_are_broadcast_filled_and_converted():
    layout = Field.from_xarray(grid()).layout
    assert_array_equal(layout.flatten(2.5), np.full(12, 2.5))
    north = grid().lat[:2] > 20
    assert_array_equal(layout.flatten(north, fill=-1), np.repeat([1, 0, -1], 4))
    freezing = xr.DataArray(0, attrs={"units": "degC"})
    assert_allclose(layout.flatten(freezing, quantity="value"), 273.15)
    assert_allclose(layout.flatten(freezing, quantity="anomaly"), 0)


def test_each_variable_takes_its_own_map():
    layout = Field.from_xarray(xr.Dataset({"a": grid(), "b": grid()}), ["a", "b"]).layout
    assert_array_equal(layout.flatten(xr.Dataset({"b": 2, "a": 1})), np.repeat([1, 2], 12))
    with pytest.raises(InputError, match="called 'b'"):
        layout.flatten(xr.Dataset({"a": 1}))


def test_a_map_on_unknown_dimensions_is_not_broadcast():
    layout = Field.from_xarray(grid()).layout
    with pytest.raises(InputError, match="lies along 'y', 'x'"):
        layout.flatten(xr.DataArray(noise(3, 4), dims=("y", "x")))
    with pytest.raises(InputError, match="not ndarray"):
        layout.flatten(noise(3, 4))


def test_a_grid_joined_from_files_that_differ_by_rounding_is_refused(tmp_path):
    first, second = grid(), grid(months(6, "2000-07-01"), lat=(30.000004, 10.0, -9.999996))
    joined = xr.concat([first, second], "time", join="outer")
    field = Field.from_xarray(first)
    with pytest.raises(InputError, match=r"'lat' holds both -10\.0 and -9\.999996.*override"):
        Field.from_xarray(joined)
    with pytest.raises(InputError, match="differ by rounding"):
        Field.like(joined, field.layout, field.time)
    paths = [tmp_path / "first.nc", tmp_path / "second.nc"]
    xr.save_mfdataset([first.to_dataset(), second.to_dataset()], paths)
    with xr.open_mfdataset(paths, combine="nested", concat_dim="time", join="override") as mended:
        assert Field.from_xarray(mended).values.shape == (12, 12)


def test_a_very_fine_grid_is_no_rounding_error():
    assert Field.from_xarray(grid(lat=(0, 2e-5), lon=(9, 9.00002))).values.shape == (6, 4)

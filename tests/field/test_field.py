from itertools import permutations

import dask
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from numpy.testing import assert_allclose, assert_array_equal

from climate_oilmm.errors import InputError
from climate_oilmm.field import Field, Places
from climate_oilmm.field import field as field_module
from tests.field.inputs import curvilinear, grid, months, noise, rotated, stations


def refuse_to_compute(*args, **kwargs):
    raise AssertionError("the field was loaded")


def rewrapped(data, *args, **options):
    field = Field.from_xarray(data, *args, **options)
    return field.layout.wrap(field.values, time=field.time)


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(12))
def test_wrap_undoes_flattening_for_any_order_of_dimensions(seed):
    rng = np.random.default_rng(seed)
    lat, lon = rng.permutation(rng.integers(1, 6)), rng.permutation(rng.integers(1, 6))
    data = grid(lat=lat, lon=lon).expand_dims(level=[850])
    data = data.transpose(*map(str, rng.permutation(data.dims)))
    data = data.chunk(lat=2, lon=1, time=4) if seed % 3 == 0 else data
    result = rewrapped(data)
    xr.testing.assert_equal(result, data)
    assert result.dims == data.dims

    layout = Field.from_xarray(data).layout
    values = rng.normal(size=(2, layout.n_outputs))
    maps = layout.wrap(values, leading={"mode": [1, 2]})
    for order in permutations(maps.dims):
        assert_array_equal(layout.flatten(maps.transpose(*order)), values)


@pytest.mark.parametrize(
    ("data", "kind"),
    [
        (grid(), "regular"),
        (grid().stack(cell=["lat", "lon"]), "points"),
        (grid().isel(lat=0, lon=0), "points"),
        (grid().drop_vars(["lat", "lon"]), "unlocated"),
        (grid().mean("lon"), "unlocated"),
        (xr.DataArray(noise(6, 3), {"time": range(6)}, ("time", "x")), "unlocated"),
        (xr.DataArray(noise(2, 3, 6), {"time": range(6)}, ("y", "x", "time")), "unlocated"),
        (curvilinear().tas, "curvilinear"),
    ],
)
def test_the_layout_of_the_input_comes_back(data, kind):
    assert Field.from_xarray(data).layout.places.kind == kind
    xr.testing.assert_equal(rewrapped(data), data)


def test_outputs_run_through_one_variable_after_another():
    ds = xr.Dataset({"a": grid(), "b": 2 * grid().transpose("lon", "time", "lat")})
    field = Field.from_xarray(ds, ["a", "b"])
    assert_array_equal(field.values[:, 12:], 2 * field.values[:, :12])
    assert field.layout.bands(9) == (8, 4, 8, 4)
    assert field.layout.describe(13) == "variable='b', lat=30, lon=180"
    xr.testing.assert_equal(rewrapped(ds, ["a", "b"]), ds.transpose("time", "lat", "lon"))
    assert isinstance(rewrapped(ds, ["a"]), xr.Dataset)


def test_station_positions_held_as_data_variables_are_kept():
    places = Field.from_xarray(stations()).layout.places
    assert (places.kind, places.describe(0)) == ("points", "station='Cusco'")
    assert_array_equal(places.elevation, stations().elevation)
    assert_array_equal(rewrapped(stations()).lat, stations().lat)


def test_positions_that_repeat_along_time_are_positions():
    table = stations().to_dataframe().iloc[1:]
    field = Field.from_xarray(table.to_xarray().sel(station=stations().station), "tas")
    assert_array_equal(field.layout.places.latitude, stations().lat)
    assert_array_equal(field.layout.places.elevation, stations().elevation)
    table.iloc[-1, table.columns.get_loc("lat")] += 1
    with pytest.raises(InputError, match="'lat' changes along 'time'"):
        Field.from_xarray(table.to_xarray(), "tas")


@pytest.mark.parametrize("make", [rotated, stations])
def test_joining_files_along_time_loses_no_geography(make):
    joined = xr.concat([make(), make(months(6, "2000-07-01"))], "time", data_vars="all")
    places, single = Field.from_xarray(joined, "tas").layout.places, Places.of(make())
    assert_array_equal(places.latitude, single.latitude)
    assert_array_equal(places.elevation, single.elevation)


def test_radians_and_feet_are_converted():
    ds = stations()
    ds["lat"] = np.radians(ds.lat).assign_attrs(units="radian")
    ds["elevation"].attrs["units"] = "ft"
    places = Places.of(ds)
    assert_allclose(places.latitude, stations().lat)
    assert_allclose(places.elevation[1], 3.9624)


def test_a_rotated_grid_is_placed_by_its_grid_mapping():
    for source in (rotated(), rewrapped(rotated())):
        places = Places.of(source)
        # The rotated origin lies 90 degrees from the pole, on the opposite meridian.
        assert_allclose(places.latitude[[1, 4, 7]], [45.75, 50.75, 55.75])
        assert_allclose(places.longitude[4], 18)


@pytest.mark.slow
def test_a_projected_grid_may_be_in_kilometres():
    crs = {
        "grid_mapping_name": "azimuthal_equidistant",
        "latitude_of_projection_origin": 0.0,
        "longitude_of_projection_origin": 20.0,
        "earth_radius": 6371000.0,
    }
    axes = {name: (name, [0.0, 1000.0], {"units": "km"}) for name in "yx"}
    places = Places.of(xr.Dataset({"crs": ((), 0, crs)}, axes))
    assert_allclose(places.longitude[1], 20 + np.degrees(1000 / 6371))


def test_results_move_to_other_places_and_to_none():
    field = Field.from_xarray(grid().assign_coords(height=2.0).transpose("lat", "lon", "time"))
    moved = field.layout.moved_to({field.layout.places: Places.of(stations())})
    result = moved.wrap(noise(6, 4), time=field.time)
    assert result.dims == ("station", "time")
    assert set(result.coords) == {"station", "time", "lat", "lon", "elevation", "height"}
    series = moved.without_space().wrap(noise(6, 1), time=field.time)
    assert set(series.coords) == {"time", "height"}


def test_a_leading_dimension_replaces_a_coordinate_of_its_name():
    for data in (grid().assign_coords(member=3), grid().expand_dims(member=[3])):
        result = Field.from_xarray(data).layout.wrap(noise(2, 12), leading={"member": [0, 1]})
        assert result.sizes == {"member": 2, "lat": 3, "lon": 4}


def test_neither_the_input_nor_the_layout_can_be_changed_through_results():
    data = grid()
    field = Field.from_xarray(data)
    with pytest.raises(ValueError, match="read-only"):
        field.values[0] = 0
    result = field.layout.wrap(noise(6, 12), time=field.time)
    for labelled in (result, result.lat, result.time):
        labelled.attrs["touched"] = 1
    field.layout.finish(result.to_dataset(), field.time, history="", settings={})
    xr.testing.assert_identical(data, grid())
    again = field.layout.wrap(noise(6, 12), time=field.time)
    assert "touched" not in {*again.lat.attrs, *again.time.attrs, *again.attrs}


def test_dask_input_is_banded_and_never_computed(monkeypatch):
    monkeypatch.setattr(field_module, "BAND_VALUES", 48)
    data = grid().isel(time=[3, 0, 1, 2, 5, 4]).astype("f4")
    with dask.config.set(scheduler=refuse_to_compute):
        field = Field.from_xarray(data.chunk(time=1, lon=2))
        result = field.layout.wrap(field.values, time=field.time)
        other = Field.like(data.chunk().isel(lat=[2, 0]), field.layout, field.time)
    assert field.values.chunks == other.values.chunks == ((6,), (8, 4))
    assert field.values.dtype == other.values.dtype == np.float32
    xr.testing.assert_equal(result, data.sortby("time"))
    assert_array_equal(other.values, result.where(result.lat != 10).values.reshape(6, -1))


def test_a_large_file_is_chunked_and_a_small_one_loaded(tmp_path, monkeypatch):
    grid().to_netcdf(tmp_path / "in.nc")
    with xr.open_dataset(tmp_path / "in.nc") as ds:
        assert not Field.from_xarray(ds).lazy
    monkeypatch.setattr(field_module, "LARGEST_LOAD_BYTES", 100)
    with xr.open_dataset(tmp_path / "in.nc") as ds:
        field = Field.from_xarray(ds)
        assert field.lazy
        assert not ds.tas.variable._in_memory
        assert_array_equal(field.values, grid().values.reshape(6, -1))
    assert not Field.from_xarray(grid()).lazy


@pytest.mark.parametrize("mask_and_scale", [True, False])
def test_packing_is_undone_and_not_inherited(tmp_path, mask_and_scale):
    data = grid().where(grid().lat > 0)
    packing = {"dtype": "int16", "scale_factor": 0.01, "add_offset": 280.0, "_FillValue": -999}
    data.to_netcdf(tmp_path / "in.nc", encoding={"tas": packing})
    result = rewrapped(xr.load_dataset(tmp_path / "in.nc", mask_and_scale=mask_and_scale))
    assert_allclose(result, data, atol=0.01)
    assert not set(packing) & {*result.attrs, *result.encoding}


@pytest.mark.parametrize("dim", ["mode", "member", "lead", "number", "level"])
@pytest.mark.parametrize(
    "data", [grid(), grid().drop_vars(["lat", "lon"]), grid().isel(lat=0, lon=0)]
)
def test_other_dimensions_are_never_flattened_unasked(data, dim):
    with pytest.raises(InputError, match=rf"(?s)'{dim}' \(size 2\).*isel\({dim}=0\)"):
        Field.from_xarray(data.expand_dims({dim: 2}))


def test_the_remedy_for_expver_works():
    data = grid()
    ds = xr.concat([data[:4], data[4:]], pd.Index([1, 5], name="expver"), join="outer").to_dataset()
    with pytest.raises(InputError) as error:
        Field.from_xarray(ds)
    assert str(error.value).endswith("ds.sel(expver=1).combine_first(ds.sel(expver=5))")
    merged = ds.sel(expver=1).combine_first(ds.sel(expver=5))
    assert_array_equal(rewrapped(merged), data)


@pytest.mark.parametrize(
    ("data", "variable", "message"),
    [
        (grid().isel(time=0), None, "no time axis"),
        (grid().rename(time="timestep").drop_vars("timestep"), None, "time_dim='timestep'"),
        (grid().expand_dims(init=months(2)), None, "several time dimensions"),
        (grid().to_dataset(), "t2m", "no variable 't2m'. Choose from 'tas'"),
        (xr.Dataset({"a": grid(), "b": grid()}), None, "several fields: 'a', 'b'"),
        (xr.Dataset({"a": grid(), "b": grid()[:, 0].drop_vars("lat")}), ["a", "b"], "must share"),
        (grid().to_dataset(), ["tas", "tas"], "only once"),
        (grid().astype(str), None, "not real numbers"),
        (grid().sel(lat=slice(-10, 30)), None, "'lat' is empty"),
        (grid().rename(lat="lon", lon="lat"), None, "not a latitude"),
        (grid().expand_dims(anything=2), None, "'anything'"),
        (stations().expand_dims(pathway=2), None, "'pathway'"),
        (xr.Dataset(), None, "no data variables"),
        (noise(3, 3), None, "not ndarray"),
    ],
)
def test_unusable_input_gets_its_cause(data, variable, message):
    with pytest.raises(InputError, match=message):
        Field.from_xarray(data, variable)


def test_a_time_dimension_may_be_named_or_be_dated_by_another_coordinate():
    data = grid().rename(time="record").drop_vars("record")
    assert_array_equal(Field.from_xarray(data, time_dim="record").time.steps, np.arange(6))
    dated = data.assign_coords(time=("record", months(6)))
    assert Field.from_xarray(dated).time.frequency == "monthly"
    with pytest.raises(InputError, match="Choose from 'record', 'lat', 'lon'"):
        Field.from_xarray(data, time_dim="time")

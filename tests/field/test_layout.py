"""A layout whose blocks lie on different places."""

import numpy as np
import pytest
import xarray as xr
from numpy.testing import assert_allclose, assert_array_equal

from climate_oilmm.errors import InputError
from climate_oilmm.field import Field, Layout
from climate_oilmm.field.layout import split_rows
from tests.field.inputs import grid, stations


def joined(*arrays):
    fields = [Field.from_xarray(array) for array in arrays]
    layout = Layout(tuple(field.layout.blocks[0] for field in fields), "time", as_dataset=True)
    return Field(layout, fields[0].time, np.hstack([f.values for f in fields]), fields[0].order)


@pytest.fixture(scope="module")
def mixed():
    return joined(grid().rename("sst").rename(lat="latitude", lon="longitude"), stations())


def test_each_block_has_its_own_columns_weights_and_names(mixed):
    layout = mixed.layout
    assert layout.slices == (slice(0, 12), slice(12, 16))
    assert layout.bands(9) == (8, 4, 4)
    assert layout.describe(12) == "variable='tas', station='Cusco'"
    alone = Field.from_xarray(grid()).layout.weights("area")
    assert_allclose(layout.weights("area"), np.r_[alone, np.ones(4)])
    assert_array_equal(layout.flatten(xr.Dataset({"sst": 1, "tas": 2})), [1] * 12 + [2] * 4)
    with pytest.raises(InputError, match="different places"):
        _ = layout.places


def test_each_block_lies_in_a_world_of_its_own():
    points = joined(grid().rename("a"), grid(), grid().drop_vars(["lat", "lon"])).layout.points
    assert_allclose(np.linalg.norm(points[:12], axis=1), 1)
    assert_allclose(points[:12, 2], np.sin(np.radians(grid().lat)).values.repeat(4))
    assert_allclose(points[12:24] - points[:12], [[100, 0, 0]] * 12)
    assert np.isnan(points[24:]).all()


def test_blocks_come_back_on_their_own_places_after_saving(mixed, tmp_path):
    mixed.layout.to_dataset().to_netcdf(tmp_path / "layout.nc")
    layout = Layout.from_dataset(xr.load_dataset(tmp_path / "layout.nc"))
    result = layout.wrap(mixed.values, time=mixed.time)
    assert result.sst.dims == ("time", "latitude", "longitude")
    assert_array_equal(result.sst, grid())
    assert_array_equal(result.tas, stations().tas)
    assert_array_equal(result.tas.lat, stations().lat)
    means = layout.without_space().wrap(mixed.values[:, :2], time=mixed.time)
    assert dict(means.sizes) == {"time": 6}


def test_two_grids_are_never_aligned_with_each_other():
    field = joined(grid().rename("a"), grid().isel(lat=[0, 1]))
    with pytest.raises(ValueError, match="cannot align"):
        field.layout.wrap(field.values, time=field.time)


@pytest.mark.parametrize("n_rows", [1, 13, 50, 181])
def test_only_the_last_band_is_shorter_as_zarr_needs(n_rows):
    *whole, last = split_rows((n_rows, 60), 800)
    assert sum(whole) + last == n_rows
    assert set(whole) <= set(whole[:1])
    assert 0 < last <= max(whole, default=last) <= 800 // 60

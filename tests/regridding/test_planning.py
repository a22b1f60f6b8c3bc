import numpy as np
import pytest
import xarray as xr

from climate_oilmm.errors import InputError
from climate_oilmm.field import Places
from climate_oilmm.regridding.planning import target_places
from tests.regridding.places import curvilinear, grid, moved, planned, stations

BOX = grid(np.arange(4.0, -1, -1), np.arange(10.0, 16))
SITES = stations([1.0, 1, 2, 3], [11.0, 11, 12, 14], elevation=[5, 900, np.nan, 20])


def at_resolution(degrees, source):
    return target_places(degrees, source, np.ones(source.size, dtype=bool))


@pytest.mark.parametrize("source", [BOX, SITES, curvilinear(*np.indices((3, 4)) * 1.0)])
def test_the_sources_own_places_change_nothing(source):
    valid = np.arange(source.size) != 2
    regridding = planned(source, Places.of(source.coords), valid=valid)
    np.testing.assert_array_equal(regridding.anomaly_map.toarray(), np.diag(valid))
    np.testing.assert_array_equal(regridding.climate_map.toarray(), np.diag(valid))
    np.testing.assert_array_equal(regridding.valid, valid)
    assert regridding.offset is None
    assert not (regridding.anomaly_variance + regridding.climate_variance).any()


def test_a_method_overrides_the_default():
    target, values = grid([1.0, 3], [11.0, 13]), np.arange(30.0) ** 2
    picked = values.reshape(5, 6)[[3, 1]][:, [1, 3]].ravel()
    np.testing.assert_array_equal(moved(planned(BOX, target, method="bilinear"), values), picked)
    assert (moved(planned(BOX, target), values) > picked).all()


def test_a_single_row_is_interpolated_along_itself():
    source = grid([5.0], [0.0, 1, 2])
    regridding = planned(source, stations([5.0, 6], [0.5, 0.5]))
    np.testing.assert_allclose(moved(regridding, np.array([0.0, 2, 4])), [1, np.nan])


@pytest.mark.parametrize(
    ("source", "target", "method", "message"),
    [
        (BOX, SITES, "nearest", "'nearest' is unknown"),
        (SITES, BOX, "bilinear", "scattered points"),
        (BOX, SITES, "conservative", "regular grid"),
        (BOX, stations([12.0], [2.0]), None, "No place.*latitudes 12 to 12"),
        (SITES, stations([-60.0], [2.0]), None, "No place"),
    ],
)
def test_what_cannot_be_done_is_refused(source, target, method, message):
    with pytest.raises(InputError, match=message):
        planned(source, target, method=method)


@pytest.mark.parametrize(
    ("source", "degrees", "lat", "lon"),
    [
        (BOX, 1, np.arange(4, -1, -1), np.arange(10, 16)),
        (BOX, 0.5, np.arange(4, -0.1, -0.5), np.arange(10, 15.1, 0.5)),
        (BOX, 3, [4, 1], [11, 14]),
        (grid([0.0, 2], [178.0, 180, 182]), 1, [0, 1, 2], np.arange(178, 183)),
        (stations([0.2, 1.7], [178.5, -179.5]), 1, [0, 1, 2], [-180, -179, 178, 179]),
        (stations([0.2, 0.7], [359.5, 0.5]), 1, [0, 1], [0, 1, 359]),
        (stations([0.2, 0.7], [-70.5, -69.9]), 1, [0, 1], [-71, -70, -69]),
        (grid([-90.0, 0, 90], [0.0, 90, 180, 270]), 45, np.arange(-2, 3) * 45, np.arange(8) * 45),
        (grid([-45.0, 45], [-135.0, -45, 45, 135]), 45, [-45, 0, 45], np.arange(-3, 5) * 45),
    ],
)
def test_a_resolution_spans_the_source_in_its_own_convention(source, degrees, lat, lon):
    places = at_resolution(degrees, source)
    np.testing.assert_allclose(places.coords["lat"], lat)
    np.testing.assert_allclose(places.coords["lon"], lon)


def test_empty_stations_do_not_widen_the_grid():
    places = target_places(1, SITES, np.array([True, True, True, False]))
    assert places.shape == (2, 2)


@pytest.mark.parametrize("target", [0, -1, np.nan, np.inf, True, "grid.nc", [1, 2], 1e-5, 1e-300])
def test_an_absurd_resolution_is_refused(target):
    with pytest.raises(InputError, match="resolution"):
        at_resolution(target, BOX)


def test_a_target_without_positions_is_refused():
    with pytest.raises(InputError, match="no latitude and longitude"):
        at_resolution(xr.DataArray(np.zeros((2, 2)), dims=("a", "b")), BOX)

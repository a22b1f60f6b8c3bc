"""Where places are, when their coordinates do not simply say so."""

import numpy as np
import pyproj
import pytest
import xarray as xr
from numpy.testing import assert_allclose, assert_array_equal

from climate_oilmm.errors import InputError
from climate_oilmm.field import Places
from climate_oilmm.field.space.weights import place_weights
from climate_oilmm.plotting.geography import Cells
from tests.regridding.places import grid, moved, planned, smooth

EUROPE = {
    "grid_mapping_name": "lambert_azimuthal_equal_area",
    "latitude_of_projection_origin": 52.0,
    "longitude_of_projection_origin": 10.0,
}
GOES_EAST = {
    "grid_mapping_name": "geostationary",
    "perspective_point_height": 35786023.0,
    "semi_major_axis": 6378137.0,
    "semi_minor_axis": 6356752.31414,
    "latitude_of_projection_origin": 0.0,
    "longitude_of_projection_origin": -75.0,
    "sweep_angle_axis": "x",
}


def projected(mapping, x, y, units):
    axes = {"y": ("y", y, {"units": units}), "x": ("x", x, {"units": units})}
    return Places.of(xr.Dataset({"crs": ((), 0, mapping)}, axes))


@pytest.mark.parametrize("units", ["km", "kilometer", "Kilometres"])
@pytest.mark.parametrize(
    "mapping",
    [
        EUROPE | {"false_easting": 4321.0, "false_northing": 3210.0},
        EUROPE | {"false_easting": 4321000.0, "false_northing": 3210000.0},
        pyproj.CRS(3035).to_cf(),
    ],
    ids=["as CF says", "in metres", "with WKT"],
)
def test_a_false_origin_in_kilometres_is_the_projections_origin(mapping, units):
    places = projected(mapping, [4321.0, 4421.0], [3210.0, 3310.0], units)
    assert_allclose([places.latitude[0], places.longitude[0]], [52, 10])
    assert_allclose(places.latitude[2], 52 + 100 / 111.27, atol=1e-3)


@pytest.mark.slow
@pytest.mark.parametrize(("units", "scale"), [("rad", 1), ("microradian", 1e6), ("m", 35786023)])
def test_scanning_angles_are_placed_as_the_satellites_geometry_says(units, scale):
    places = projected(GOES_EAST, np.array([0.1, 0.2]) * scale, [0.0, 0.01 * scale], units)
    # The sine rule in the plane of the equator. The second column looks past the Earth.
    east = np.degrees(np.arcsin((1 + 35786023 / 6378137) * np.sin(0.1)) - 0.1)
    assert_allclose(places.longitude[:2], [-75 + east, np.nan])


def test_an_unknown_length_is_refused():
    with pytest.raises(InputError, match="'100km', which is not a known length"):
        _ = projected(EUROPE, [0.0, 1], [0.0, 1], "100km").latitude


def ocean(mark=None):
    lat, lon = np.meshgrid(np.arange(-21.0, 20, 5), np.arange(-2.0, 358, 10), indexing="ij")
    land = np.zeros(lat.shape, bool)
    land[6:, :3] = True
    if mark is not None:
        lat[land], lon[land] = mark
    coords = {"TLAT": (("j", "i"), lat), "TLONG": (("j", "i"), lon)}
    return Places.of(xr.Dataset(coords=coords)), land.ravel()


@pytest.mark.parametrize("mark", [(-1, -1), (-1, 359), (0, 0), (np.nan, np.nan)])
def test_land_blocks_without_positions_are_left_out_of_areas_maps_and_regridding(mark):
    (places, land), (whole, _) = ocean(mark), ocean()
    assert_array_equal(np.isnan(places.latitude), land)

    weights, true = place_weights(places, "area"), place_weights(whole, "area")
    assert not weights[land].any()
    assert_allclose(weights[~land] / weights[~land].mean(), true[~land] / true[~land].mean(), 0.02)
    assert_array_equal(Cells.of(places).index, np.flatnonzero(~land))

    for method in ("bilinear", "conservative"):
        target = grid([-15.0, -5.0], np.arange(5.0, 360, 10))
        climate = np.where(land, 1e3, smooth(whole))
        regridding = planned(places, target, climate=climate, method=method)
        assert_allclose(moved(regridding, climate), smooth(target), atol=0.2)

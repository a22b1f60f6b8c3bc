import numpy as np
import pytest

import climate_oilmm as co
from climate_oilmm.field.space.terrain import FILE, Raster, bundled_heights, on_land

LAND = {
    "Lima": (-12.0, -77.1),
    "Lima, from 0 to 360": (-12.0, 282.9),
    "a polder": (52.5, 5.5),
    "Lake Titicaca": (-15.8, -69.4),
    "Bermuda": (32.3, -64.75),
    "Chukotka, on the dateline": (67, 180),
    "the South Pole": (-90, 0),
}
SEA = {"off Lima": (-12, -77.6), "0, 0": (0, 0), "the North Pole": (90, 0), "none": (np.nan, 0)}


def test_land_is_told_from_sea():
    found = on_land(*np.transpose([*LAND.values(), *SEA.values()]))
    assert dict(zip(LAND | SEA, found, strict=True)) == {k: k in LAND for k in LAND | SEA}
    assert on_land(*np.transpose([SEA["off Lima"]]), size=(1, 1)).all()


def test_the_bundled_terrain_is_small_and_agrees_with_a_finer_one():
    fine = co.catalog.open("colorado_elevation").elevation.stack(cell=[...])
    found = bundled_heights().mean(fine.latitude.values, fine.longitude.values)
    assert (
        np.sqrt(np.mean((found - fine.values) ** 2)) < 100
    )  # 225 m if left where the source has it
    assert FILE.stat().st_size < 2e6


@pytest.mark.parametrize(
    ("lat", "lon", "size", "expected"),
    [
        (-45, 45, (0, 0), 0),
        (-22.5, 45, (0, 0), 1),  # a quarter of the way from 0 to 4
        (-45, 360, (0, 0), 1.5),  # across the seam
        (0, -180, (180, 180), 3.5),
        (45, 315, (0, 0), np.nan),
        (45, 225, (0, 180), 17 / 3),  # all of 6, half of 5, and none of the unknown
    ],
)
def test_means_over_boxes_are_exact(lat, lon, size, expected):
    raster = Raster(np.array([[0, 1, 2, 3], [4, 5, 6, np.nan]]), -90, 0, (90, 90))
    np.testing.assert_allclose(raster.mean(np.array([lat]), np.array([lon]), size), expected)


def test_a_regional_raster_knows_nothing_beyond_itself():
    raster = Raster(np.ones((2, 2)), 0, 359, (1, 1))
    found = raster.mean(np.array([1.0, 1, 1, 5]), np.array([0.5, -0.5, 3, 0]))
    np.testing.assert_array_equal(found, [1, 1, np.nan, np.nan])
    assert np.isnan(raster.mean(np.array([50.0]), np.array([100.0])))

"""Regridding to a country or polygons."""

import numpy as np
import pytest
import shapely
import xarray as xr
from numpy.testing import assert_allclose, assert_array_equal

import climate_oilmm as co
from tests.regridding.places import random_fields, stations


def forecast_within(west, south, east, north):
    lat, lon = np.random.default_rng(0).uniform([[south], [west]], [[north], [east]], (2, 20))
    data = xr.DataArray(
        random_fields(stations(lat, lon), 72, 400, nugget=0.05),
        dims=("time", "station"),
        coords={
            "time": xr.date_range("2000", periods=72, freq="MS"),
            "lat": ("station", lat),
            "lon": ("station", lon),
        },
    )
    return data.oilmm.fit(n_modes=2).forecast(1)


@pytest.fixture(scope="module")
def central_peru():
    return forecast_within(-76, -12, -73, -9)


def test_a_grid_covers_the_country_alone_and_is_less_sure_beyond_the_stations(central_peru):
    moved = central_peru.regrid(0.5, region="Peru")
    std = moved.std[0]
    area = (std.notnull() * np.cos(np.radians(std.lat))).sum() * (0.5 * 111.2) ** 2
    assert float(area) == pytest.approx(1_285_000, rel=0.03)
    assert std.sel(lat=-8, lon=-71).isnull()  # Brazil
    assert std.sel(lat=-1, lon=-75) > 1.2 * std.sel(lat=-10.5, lon=-74.5)
    assert_allclose(moved.spatial_mean("Peru").mean, moved.spatial_mean().mean)


def test_the_mean_of_a_country_that_the_map_does_not_cover_is_refused(central_peru):
    moved = central_peru.regrid(0.5)
    with pytest.raises(co.InputError, match="region='Peru'"):
        moved.spatial_mean("Peru")
    assert moved.spatial_mean(shapely.box(-75, -11, -74, -10)).mean.notnull().all()


def test_a_region_masks_a_given_target_and_changes_no_value(central_peru):
    whole = central_peru.regrid(0.5).mean.drop_vars("elevation")
    part = central_peru.regrid(whole, region=shapely.box(-75.2, -11.2, -73.8, -9.8)).mean
    assert part.count() == 9
    assert_allclose(part, whole.where(part.notnull()), atol=1e-6)


def test_regions_out_of_reach(central_peru):
    with pytest.raises(co.InputError, match="km from all the data"):
        central_peru.regrid(1, region="Kenya")
    with pytest.raises(co.InputError, match="finer resolution"):
        central_peru.regrid(1, region=shapely.box(-75.4, -10.4, -75.2, -10.2))
    with pytest.warns(co.DataWarning, match="too far from the data"):
        central_peru.regrid(2, region="Brazil")


def test_overseas_parts_are_left_out():
    lon = forecast_within(0, 44, 5, 49).regrid(1, region="France").mean.lon
    assert_array_equal(lon[[0, -1]], [-5, 10])


def test_a_region_may_cross_the_dateline():
    forecast = forecast_within(177, -19, 183, -15)
    moved = forecast.regrid(1, region=shapely.box(175, -20, 185, -14), mask_sea=False).mean
    assert_array_equal(moved.lon, np.arange(175, 186))
    assert moved.notnull().all()


def test_a_map_from_buoys_need_not_cover_the_land():
    moved = forecast_within(-84, -16, -80, -12).regrid(1)
    assert moved.spatial_mean(shapely.box(-85, -17, -70, -11)).mean.notnull().all()

"""Heights from a terrain. The truth is Colorado's 4 km grid, which is not the bundled one."""

import numpy as np
import pytest
import xarray as xr

import climate_oilmm as co
from climate_oilmm.field import Places
from climate_oilmm.regridding.terrain import choose_terrain, land_of
from tests.model.fields import rms
from tests.regridding.places import curvilinear, grid, moved, planned, stations

FINE = co.catalog.open("colorado_elevation").elevation[:, :130]
NETWORK = Places.of(co.catalog.open("colorado")).coords.rename(latitude="lat", longitude="lon")
NETWORK = NETWORK.isel(station=(NETWORK.lon < -104.5).values)
CELLS = FINE.coarsen(latitude=6, longitude=6, boundary="trim").mean()
PLAIN = grid(CELLS.latitude, CELLS.longitude)


def climate(places, metres):
    return (320 - 0.8 * places.latitude - 0.0065 * np.ravel(metres))[None]


def network(chosen, heights=True):
    """Stations, which may hide their heights, and their climate."""
    some = NETWORK.isel(station=chosen)
    places = stations(some.lat, some.lon, elevation=some.elevation.values if heights else None)
    return places, climate(places, some.elevation)


def errors(source, values, target, truth, terrain):
    """The root mean square error, and how many of the truths the 90 % intervals cover."""
    regridding = planned(source, target, climate=values, terrain=terrain)
    miss = (moved(regridding, values) - truth)[0, regridding.valid]
    return rms(miss), np.mean(miss**2 < 1.645**2 * regridding.climate_variance[regridding.valid])


def name(option, source, target=PLAIN, **attrs):
    terrain = choose_terrain(option, source, target, np.ones((1, source.size)), attrs)
    return terrain and terrain.name


@pytest.mark.slow
@pytest.mark.parametrize(("heights", "most"), [(True, 0.25), (False, 0.6)])
def test_cells_lie_at_the_terrains_height(heights, most):
    case = *network(slice(0, None, 4), heights), PLAIN, climate(PLAIN, CELLS)
    error, covered = errors(*case, None)
    assert error < most * errors(*case, False)[0]
    assert covered > 0.8


def test_sites_lie_in_the_valleys_as_the_stations_do():
    (source, values), (target, truth) = (
        network(slice(0, None, 3)),
        network(slice(1, None, 3), False),
    )
    error, covered = errors(source, values, target, truth, None)
    terrain = choose_terrain(None, source, target, np.ones((1, source.size)), {})
    on_the_terrain = climate(target, 1e3 * terrain.target.height)
    assert error < 0.85 * rms(on_the_terrain - truth)
    assert 0.8 < covered < 0.99


def test_a_given_terrain_replaces_the_bundled_one_in_any_layout():
    case = *network(slice(0, None, 4)), PLAIN, climate(PLAIN, CELLS)
    turned = (FINE[::-1].T / 1000).assign_coords(longitude=FINE.longitude % 360)
    for terrain in (FINE.to_dataset(), turned.rename("z").assign_attrs(units="km")):
        assert errors(*case, terrain)[0] < 0.02


def test_a_given_terrains_sea_floor_is_no_height():
    coast = grid([-13.0, -12.5], [-79.0, -78.5])
    floor = xr.DataArray(
        np.full((9, 9), -4000), {"lat": np.arange(-16, -7), "lon": np.arange(-84, -75)}
    )
    assert not choose_terrain(floor, coast, coast, np.ones((1, 4)), {}).target.height.any()


@pytest.mark.parametrize("shape", ["regular", "curvilinear"])
def test_a_coarse_grid_shows_its_valleys_if_it_follows_them(shape):
    coarse = CELLS.coarsen(latitude=3, longitude=3, boundary="trim").mean()
    source = grid(coarse.latitude, coarse.longitude)
    target = PLAIN
    if shape == "curvilinear":
        target = curvilinear(*(axis.reshape(PLAIN.shape) for axis in PLAIN.positions))
    case = source, climate(source, coarse), target, climate(PLAIN, CELLS)
    assert errors(*case, None) == errors(*case, True)
    unrelated = np.random.default_rng(0).normal(size=(1, source.size))
    assert choose_terrain(None, source, target, unrelated, {}) is None
    assert choose_terrain(None, source, source, case[1], {}) is None
    assert errors(*case, True)[0] < 0.2 * errors(*case, False)[0]
    assert errors(*case, True)[1] > 0.8


def test_a_station_makes_its_island_land():
    ocean, island = grid([-30.0, -29.0], [-130.0, -129.0]), stations([-29.9, 0], [-129.1, -60])
    assert land_of(ocean, island, np.ones(2, bool)).tolist() == [False, True, False, False]


def test_a_cell_is_not_the_station_at_its_centre():
    source = stations([39.0, 39.5, 38.4, 38.8], [-106.0, -106.4, -106.1, -105.2])
    target = grid([39.0, 39.25], [-106.0, -105.75])
    assert planned(source, target, terrain=None).climate_variance.all()


def test_the_default_terrain_serves_only_stations_in_their_own_landscape():
    land, _ = network(slice(20))
    assert name(None, land) == name(True, PLAIN) == "ETOPO5"
    assert name(FINE, land) == "given"
    assert name(FINE[:60], land) == "given, and ETOPO5 beyond it"
    assert name(None, land, land) is None
    assert name(None, land, standard_name="sea_water_temperature") is None
    assert name(None, stations([0.0, 5, 9], [-140.0, -150, -130])) is None
    assert name(None, stations([52.0, 53, 52], [8.0, 10, 12], elevation=[900, 1500, 2000])) is None


@pytest.mark.parametrize(
    ("terrain", "message"),
    [
        ("dem.nc", "cannot be a str"),
        (FINE.expand_dims(band=2), "not one map"),
        (NETWORK, "not one map"),
        (FINE.isel(latitude=[0, 1, 2, 50]), "unevenly"),
        (FINE.where(FINE < 3000, -32768), "-32768 m"),
        (FINE.assign_coords(longitude=-FINE.longitude), "no height at any place"),
    ],
)
def test_a_bad_terrain_is_refused(terrain, message):
    with pytest.raises(co.InputError, match=message):
        name(terrain, network(slice(20))[0])

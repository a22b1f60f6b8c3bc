import numpy as np
import pytest
import xarray as xr
from matplotlib.collections import PathCollection, QuadMesh

import climate_oilmm as co
from climate_oilmm.field import Places
from climate_oilmm.plotting.maps import Map, MapLayer, map_panels
from tests.model.fields import months
from tests.model.known_fields import quick_fit

RNG = np.random.default_rng(0)
SERIES = xr.DataArray(RNG.normal(size=72), {"time": months(72)})


def pattern(lat, lon):
    return 2 + 0.1 * (lat + 10) + 0.05 * ((lon + 180) % 360 - 105)


def observed(truth):
    data = SERIES * truth
    return (data + 0.02 * RNG.normal(size=data.shape)).assign_attrs(units="K")


def grid(lat, lon):
    return xr.DataArray(np.zeros((len(lat), len(lon))), {"lat": lat, "lon": lon})


SITES = xr.Dataset(
    coords={
        "lat": ("station", RNG.uniform(-12, -6, 25)),
        "lon": ("station", RNG.uniform(-76, -70, 25)),
    }
)
LAND = observed(pattern(SITES.lat, SITES.lon)).rename("land")
OCEAN = grid(np.arange(-14.0, -3, 2), np.arange(270.0, 281, 2))
SEA = observed(pattern(OCEAN.lat, OCEAN.lon)).rename("sea")


def drawn(ax, kind):
    return [each for each in ax.collections if isinstance(each, kind)]


def test_the_map_between_the_stations_is_the_true_pattern():
    model = quick_fit(LAND, n_modes=1)
    target = grid(np.arange(-11, -6.9, 0.5), np.arange(-75, -70.9, 0.5))
    [ax] = model.plot.basis(grid=target, stipple=True, contours=True).axes
    [mesh], [stations, dots] = drawn(ax, QuadMesh), drawn(ax, PathCollection)
    truth = pattern(target.lat, target.lon) * SERIES.std()
    assert mesh.get_array().count() == target.size
    np.testing.assert_allclose(
        mesh.get_array() / mesh.get_array().mean(), truth / truth.mean(), 0.04
    )
    np.testing.assert_allclose(mesh.get_array().mean(), model.basis.mean(), 0.05)
    np.testing.assert_allclose(stations.get_array(), model.basis[0])
    assert stations.norm is mesh.norm
    assert len(dots.get_offsets()) == 25
    with pytest.raises(co.InputError, match="resolution in degrees"):
        model.plot.basis(grid="fine")


@pytest.mark.slow
@pytest.mark.parametrize(
    ("other", "panels"),
    [(SEA, 1), (SEA.assign_attrs(units="hPa"), 2), (observed(pattern(SITES.lat, SITES.lon)), 2)],
)
def test_fields_share_a_map_if_they_lie_apart_in_the_same_units(other, panels):
    axes = quick_fit({"land": LAND, "other": other}, n_modes=1).plot.basis(grid=1).axes
    assert len(axes) == panels
    assert sum(len(drawn(ax, QuadMesh)) for ax in axes) == 2
    if panels == 1:
        np.testing.assert_allclose(axes[0].get_xlim(), (-90.5, -69.5))


def test_eight_maps_make_two_rows_of_four():
    box = Places.of(grid(np.arange(-14.5, 0), np.arange(-89.5, -70)))
    axes = map_panels([Map([MapLayer(box, None)])] * 8, None).axes
    assert axes[0].get_gridspec().get_geometry() == (2, 4)

import numpy as np
import pytest
import xarray as xr
from numpy.testing import assert_allclose
from scipy.spatial import SphericalVoronoi

import climate_oilmm as co
from climate_oilmm.field import Places
from climate_oilmm.field.space.places import EARTH_RADIUS_KM, unit_vectors
from climate_oilmm.field.space.weights import with_polygons
from tests.model import fields


def areas(lat, lon, used=True):
    places = Places.of(xr.Dataset(coords={"lat": ("station", lat), "lon": ("station", lon)}))
    return with_polygons(places, np.broadcast_to(used, len(lat))).coords["thiessen_area"].values


def test_areas_are_those_of_the_voronoi_cells_on_the_sphere():
    count = np.arange(60)
    lat, lon = np.degrees(np.arcsin((count + 0.5) / 30 - 1)), count * 137.5 % 360
    lat, lon = np.append(lat, [10, 10.5, 11]), np.append(lon, [179.5, -179.5, 180])
    exact = SphericalVoronoi(unit_vectors(lat, lon), 1.0).calculate_areas()
    assert_allclose(areas(lat, lon) / EARTH_RADIUS_KM**2, exact, rtol=0.03)


def test_twins_share_an_area_and_unused_stations_take_none():
    lat, lon = np.array([0.0, 0, 0, 0, 0, 0]), np.array([0.0, 1, 2, 1, 1.1, np.nan])
    found, plain = areas(lat, lon, lon != 1.1), areas(lat[:3], lon[:3])
    assert_allclose(found, [plain[0], plain[1] / 2, plain[2], plain[1] / 2, np.nan, np.nan])


def test_a_cluster_dominates_neither_a_mode_nor_a_mean(tmp_path):
    rng = np.random.default_rng(0)
    lat, lon = (np.append(part, 2 + rng.normal(0, 0.01, 40)) for part in np.divmod(range(25), 5))
    local = np.hypot(lat - 2, lon - 2) < 0.5
    wide, town = (fields.red_noise(rng, 60, 0.3)[:, None] for _ in range(2))
    values = np.where(local, 1.5 * town, wide) + rng.normal(0, 0.1, (60, 65))
    coords = {"time": fields.months(60), "lat": ("station", lat), "lon": ("station", lon)}
    data = xr.DataArray(values, coords, ("time", "station"), "t")
    options = {"n_modes": 1, "latent": co.GPAR(markov=0), "learn_basis": False}
    model = data.oilmm.fit(weights="thiessen", **options)
    assert model.weights[local].sum() == pytest.approx(1 / 25, rel=0.2)
    assert abs(np.corrcoef(model.latents[:, 0], wide[:, 0])[0, 1]) > 0.8
    model.save(tmp_path / "model.nc")
    forecast = co.load(tmp_path / "model.nc").forecast(2)
    assert_allclose(forecast.spatial_mean().mean, forecast.mean @ model.weights)
    assert "thiessen_area" not in forecast.regrid(1.0, terrain=False).mean.coords


def test_polygons_need_positions():
    with pytest.raises(co.InputError, match="latitude and longitude"):
        fields.stations(36).drop_vars(["lat", "lon"]).oilmm.fit(weights="thiessen")

import numpy as np
import pytest
from scipy.optimize import approx_fprime
from scipy.spatial.distance import cdist
from sklearn.gaussian_process import GaussianProcessRegressor
from sklearn.gaussian_process.kernels import ConstantKernel, Matern, WhiteKernel

from climate_oilmm.regridding.kriging import Covariance, restricted_deviance, solve_neighbourhoods
from climate_oilmm.regridding.sites import Sites
from tests.regridding.places import grid, moved, planned, random_fields, smooth, stations


def scattered(count, seed=0):
    return np.random.default_rng(seed).uniform([[35], [177]], [[41], [183]], (2, count))


def test_weights_and_variance_match_a_gaussian_process_with_a_vague_mean():
    rng = np.random.default_rng(0)
    sites, values = Sites(rng.uniform(0, 100, (25, 3)), np.zeros(25)), rng.normal(size=20)
    covariance = Covariance(2.0, 40.0, 30.0, 1.0, 0.5, 50.0, 0.1)
    index = rng.permuted(np.tile(np.arange(20), (5, 1)), axis=1)
    weights, variance = solve_neighbourhoods(covariance, sites[:20], sites[20:], index, 0 * values)

    kernel = 2 * Matern(40 * 3**0.5, nu=1.5) + Matern(30, nu=0.5) + WhiteKernel(0.1)
    peer = GaussianProcessRegressor(kernel + ConstantKernel(1e6), optimizer=None)
    mean, std = peer.fit(sites.position[:20], values).predict(sites.position[20:], return_std=True)
    np.testing.assert_allclose((weights * values[index]).sum(axis=1), mean, atol=1e-5)
    np.testing.assert_allclose(variance, std**2, atol=1e-5)


def test_the_likelihood_has_the_right_gradient():
    rng = np.random.default_rng(0)
    position, values = rng.normal(size=(15, 3)), rng.normal(size=(15, 4))
    blocks = [(cdist(position, position), rng.normal(size=15), values @ values.T)] * 2
    logs = rng.normal(size=7)
    expected = approx_fprime(logs, lambda x: restricted_deviance(x, blocks)[0], 1e-7)
    np.testing.assert_allclose(restricted_deviance(logs, blocks)[1], expected, atol=1e-4)


def test_errors_at_new_places_are_as_large_as_stated_and_below_inverse_distance():
    lat, lon = scattered(450)
    everywhere, source = stations(lat, lon), stations(lat[:150], lon[:150])
    anomalies = random_fields(everywhere, 100, 300, nugget=0.05)
    climate = 3 * random_fields(everywhere, 1, 100, nugget=0.02, matern=True, seed=1)
    regridding = planned(
        source,
        stations(lat[150:], lon[150:]),
        climate=climate[:, :150],
        anomalies=anomalies[:, :150],
    )
    errors = regridding.anomaly_map @ anomalies[:, :150].T - anomalies[:, 150:].T
    assert np.mean(errors**2 / regridding.anomaly_variance[:, None]) == pytest.approx(1, abs=0.1)
    errors = moved(regridding, climate[0, :150]) - climate[0, 150:]
    assert np.mean(errors**2 / regridding.climate_variance) == pytest.approx(1, abs=0.35)
    closeness = cdist(np.c_[lat, 0.8 * lon][150:], np.c_[lat, 0.8 * lon][:150]) ** -3
    baseline = closeness @ climate[0, :150] / closeness.sum(axis=1) - climate[0, 150:]
    assert errors.std() < 0.9 * baseline.std()


@pytest.mark.parametrize("count", [2, 3, 5, 40])
def test_a_constant_stays_constant(count):
    lat, lon = scattered(count)
    source = stations(lat, lon, elevation=100 * np.arange(count))
    target, constant = stations(lat + 0.1, lon), np.full(count, 5.0)
    regridding = planned(source, target, climate=constant, anomalies=np.zeros((3, count)))
    np.testing.assert_allclose(regridding.anomaly_map @ constant, 5)
    assert not regridding.anomaly_variance.any()
    if count > 4:  # fewer keep the standard lapse rate
        np.testing.assert_allclose(moved(regridding, constant), 5, atol=1e-6)


@pytest.mark.slow
def test_three_stations_do_not_pin_down_the_lapse_rate():
    rng, inside = np.random.default_rng(0), []
    for _ in range(20):
        lat, lon, metres = rng.uniform([[39], [0], [0]], [[40], [1], [2000]], (3, 13))
        climate = 290 - 0.0065 * metres + rng.normal(size=13)
        ends = (stations(lat[at], lon[at], elevation=metres[at]) for at in np.s_[:3, 3:])
        regridding = planned(*ends, climate=climate[:3])
        miss = (moved(regridding, climate[:3]) - climate[3:])[regridding.valid]
        inside.extend(miss**2 < 1.645**2 * regridding.climate_variance[regridding.valid])
    assert np.mean(inside) > 0.85


@pytest.mark.parametrize("scale", [1e-9, 1e9])
def test_the_scale_of_the_data_does_not_matter(scale):
    source = stations(*scattered(30), elevation=np.arange(30) * 50)
    target = stations(*scattered(10, seed=1))
    fields = random_fields(source, 22, 200)
    plain = planned(source, target, climate=fields[:2], anomalies=fields[2:], units="1")
    scaled = planned(
        source, target, climate=scale * fields[:2], anomalies=scale * fields[2:], units="1"
    )
    np.testing.assert_allclose(scaled.climate_variance / scale**2, plain.climate_variance, 1e-3)
    np.testing.assert_allclose(scaled.anomaly_map.toarray(), plain.anomaly_map.toarray(), atol=1e-4)


def test_stations_at_one_spot_are_told_apart_by_name():
    lat, lon = scattered(12)
    lat[1], lon[1] = lat[0], lon[0]
    names, values = np.array(list("abcdefghijkl")), np.arange(12.0)
    source, order = stations(lat, lon, names), [1, 5, 0]
    regridding = planned(source, stations(lat[order], lon[order], names[order]))
    np.testing.assert_array_equal(moved(regridding, values), order)
    assert not regridding.anomaly_variance.any()

    regridding = planned(source, stations([lat[0], 38], [lon[0] - 360, 180]))
    assert moved(regridding, values)[0] == 0.5
    assert (regridding.anomaly_variance > 0).tolist() == [False, True]


def test_far_places_get_no_value_but_an_empty_station_leaves_no_hole():
    lat, lon = scattered(60)
    valid = np.arange(60) % 3 > 0
    target = stations([lat[0], 38, 50, -38, np.nan], [lon[0], -179, 180, 0, 180])
    regridding = planned(stations(lat, lon), target, valid=valid)
    assert regridding.valid.tolist() == [True, True, False, False, False]
    assert regridding.climate_map[:, ~valid].nnz == regridding.anomaly_map[2:].nnz == 0


@pytest.mark.parametrize("as_mesh", [False, True])
def test_the_land_of_a_grid_or_mesh_stays_empty(as_mesh):
    cells = grid(np.arange(10.0), np.arange(10.0))
    source = stations(cells.latitude, cells.longitude) if as_mesh else cells
    target = stations([4.2, 4.2], [5.3, 5.7])
    regridding = planned(source, target, valid=cells.longitude < 5.5, method="kriging")
    expected = [smooth(target)[0], np.nan]
    np.testing.assert_allclose(moved(regridding, smooth(source)), expected, atol=0.01)


def test_a_place_does_not_copy_a_far_station_that_happens_to_be_at_its_height():
    lat, lon = scattered(24)
    rng = np.random.default_rng(0)
    elevation = np.repeat(np.arange(12) * 300.0, 2)
    source = stations(lat, lon, elevation=elevation)
    # Stations of one height agree, as some pairs do by chance in a short record.
    anomalies = random_fields(source, 100, 500) + rng.normal(size=(100, 12)).repeat(2, axis=1)
    slope = stations(np.full(61, 38.0), np.full(61, 180.0), elevation=np.arange(61) * 50.0)
    weights = planned(source, slope, anomalies=anomalies).anomaly_map.toarray()
    assert np.abs(np.diff(weights, 2, axis=0)).max() < 0.1

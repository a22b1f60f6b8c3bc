import numpy as np
import pytest
import xarray as xr
import xarray_regrid  # noqa: F401

from climate_oilmm.regridding.planning import target_places
from tests.regridding.places import (
    curvilinear,
    grid,
    labelled,
    moved,
    planned,
    random_fields,
    smooth,
    stations,
)

rng = np.random.default_rng(0)
ANYWHERE = stations(np.r_[90, -90, rng.uniform(-90, 90, 3000)], rng.uniform(-360, 360, 3002))


@pytest.mark.parametrize("dims", [("lat", "lon"), ("lon", "lat")])
def test_means_agree_with_xarray_regrid(dims):
    source = grid([9.0, 7, 4, 2, 1], np.arange(10.0, 22, 2), dims)
    target = grid(np.linspace(8.7, 1.2, 11), np.linspace(10.1, 19.9, 14))
    values = rng.normal(size=source.size)
    expected = labelled(source, values).regrid.linear(target.coords).transpose("lat", "lon")
    np.testing.assert_allclose(moved(planned(source, target), values), expected.values.ravel())


@pytest.mark.parametrize(
    ("lat", "lon"),
    [
        (np.arange(-89.0, 90, 2), np.arange(0.0, 360, 2)),
        (np.arange(90.0, -91, -2), np.arange(-180.0, 181, 2)),
        (np.arange(-88.0, 89, 2), np.arange(379.0, 20, -2)),
    ],
)
def test_a_global_grid_has_no_seam_and_covers_the_poles(lat, lon):
    source = grid(lat, lon)
    regridding = planned(source, ANYWHERE)
    np.testing.assert_allclose(moved(regridding, smooth(source)), smooth(ANYWHERE), atol=0.04)
    np.testing.assert_allclose(regridding.anomaly_map.sum(axis=1), 1)


def test_a_box_across_the_dateline_ends_at_the_edges_of_its_cells():
    source = grid([0.0, 2, 4], [176.0, 178, -180, -178])
    target = stations([1, 1, 1, 1, 1, 4.9, 5.1], [179, 181, 182.9, 183.1, 0, 178, 178])
    values = moved(planned(source, target), source.longitude % 360)
    np.testing.assert_allclose(values, [179, 181, 182, np.nan, np.nan, 178, np.nan])


def test_land_does_not_spread_and_neither_does_the_sea():
    source = grid(np.arange(5.0), np.arange(5.0))
    target = grid(np.arange(0.1, 4, 0.25), np.arange(0.1, 4, 0.25))
    sea = source.longitude < 2.5
    regridding = planned(source, target, valid=sea)
    expected = np.where(target.longitude < 2.5, 7.0, np.nan)
    np.testing.assert_allclose(moved(regridding, np.where(sea, 7.0, np.nan)), expected)
    assert regridding.anomaly_map[~regridding.valid].nnz == 0
    assert np.isfinite(regridding.anomaly_variance + regridding.climate_variance).all()


def test_a_cut_of_the_source_in_single_precision_is_copied_without_error():
    lat, lon = np.arange(10) * 0.1 - 30, np.arange(10) * 0.1 + 300
    source, target = grid(lat, lon), grid(np.float32(lat[:4]), np.float32(lon[5:] - 360))
    regridding, values = planned(source, target), rng.normal(size=(10, 10))
    np.testing.assert_array_equal(moved(regridding, values.ravel()), values[:4, 5:].ravel())
    assert not regridding.anomaly_variance.any()
    assert not regridding.climate_variance.any()


def test_a_curvilinear_grid_interpolates_in_its_own_indices():
    def position(i, j):
        return 0.01 * (i + 0.8 * j + 0.02 * i * j), 179.9 + 0.01 * (3 * j - i)

    i, j = np.indices((12, 9))
    at_i, at_j = rng.uniform(-2, 13, 800), rng.uniform(-2, 10, 800)
    regridding = planned(curvilinear(*position(i, j)), stations(*position(at_i, at_j)))
    found = moved(regridding, np.stack([i.ravel(), j.ravel()]))
    expected = np.stack([at_i.clip(0, 11), at_j.clip(0, 8)])
    expected[:, (abs(at_i - 5.5) > 6) | (abs(at_j - 4) > 4.5)] = np.nan
    np.testing.assert_allclose(found, expected, atol=5e-3)


def test_a_curvilinear_grid_that_wraps_has_no_seam():
    lon, lat = np.meshgrid(np.arange(0.0, 360, 3), np.arange(-60.0, 61, 3))
    source = curvilinear(lat + 4 * np.sin(np.radians(lon)), lon + lat / 5)
    target = grid(np.arange(-50.0, 50, 7), np.arange(-30.0, 30, 0.4))
    values = moved(planned(source, target), smooth(source))
    np.testing.assert_allclose(values, smooth(target), atol=0.03)


@pytest.mark.parametrize("matern", [False, True])
def test_the_error_variance_is_near_the_true_one_of_cell_means(matern):
    fine = grid(np.arange(-1, 38) * 0.25, np.arange(-1, 38) * 0.25)
    source = grid(np.arange(13) * 0.75, np.arange(13) * 0.75)
    fields = random_fields(fine, 100, 800, matern=matern)
    coarse = fields.reshape(-1, 13, 3, 13, 3).mean(axis=(2, 4)).reshape(100, -1)
    regridding = planned(source, fine, climate=coarse[:12], anomalies=coarse)
    actual = np.mean((regridding.anomaly_map @ coarse.T - fields.T) ** 2)
    assert 0.75 < regridding.anomaly_variance.mean() / actual < 1.4
    assert 0.67 < regridding.climate_variance.mean() / actual < 1.5
    assert regridding.anomaly_variance.all()


def test_a_cells_centre_is_uncertain_but_the_cell_is_not():
    source = grid(np.arange(6.0), np.arange(6.0))
    assert planned(source, stations([2.0, 3.0], [1.0, 4.0])).anomaly_variance.all()
    assert not planned(source, grid([2.0, 3.0], [1.0, 2.0])).anomaly_variance.any()


@pytest.mark.slow
@pytest.mark.parametrize(
    "name", ["wrf_allvars_cropped", "cordex_eur11_rotated", "mpiom_bipolar_tos", "camse_unstruct"]
)
def test_model_grids_work_as_targets(real_file, name):
    source = grid(np.arange(-89.0, 90, 2), np.arange(0.0, 360, 2))
    with xr.open_dataset(real_file(f"formats/{name}")) as ds:
        target = target_places(ds, source, np.ones(source.size, dtype=bool))
    values = moved(planned(source, target), smooth(source))
    np.testing.assert_allclose(values, smooth(target), atol=0.03)

"""Rotation, and which modes are real, against xeofs and fields whose truth is known."""

import numpy as np
import pytest
import xarray as xr
from numpy.testing import assert_allclose

import climate_oilmm as co
from benchmarks.modes import trial
from climate_oilmm.core.significance import largest_by_chance
from tests.model import known_fields as known

ROTATIONS = ["principal", "varimax"]


@pytest.mark.parametrize("method", ROTATIONS)
def test_a_rotation_changes_the_modes_and_no_prediction(fitted, method):
    model, data = fitted
    turned = model.rotate(method)
    xr.testing.assert_identical(turned.forecast(1).mean, model.forecast(1).mean)
    assert_allclose(turned.basis.dot(turned.latents).T, model.basis.dot(model.latents).T, atol=1e-9)
    assert_allclose(turned.inverse_transform(turned.latents), model.reconstruct())
    assert_allclose(np.cov(turned.latents.T, bias=True), np.eye(3), atol=1e-9)
    assert_allclose(turned.transform(data), turned.latents, atol=0.1)
    shares = turned.explained_variance_ratio
    assert shares.sum() == pytest.approx(float(model.explained_variance_ratio.sum()))
    assert (shares.diff("mode") < 0).all()


def test_principal_modes_are_orthogonal_whatever_was_shown_before(grid_model):
    basis = grid_model.rotate("varimax").rotate("principal").basis
    products = (basis * grid_model.weights).dot(basis.rename(mode="other"))
    assert_allclose(products, np.diag(np.diag(products)), atol=1e-9)


def test_varimax_is_that_of_xeofs(grid_model):
    xeofs = pytest.importorskip("xeofs")
    modes = grid_model.basis.dot(grid_model.latents)
    eofs = xeofs.single.EOF(n_modes=3, use_coslat=True).fit(modes, "time")
    rotator = xeofs.single.EOFRotator(n_modes=3).fit(eofs)
    ours = grid_model.rotate("varimax")
    assert_allclose(abs(xr.corr(rotator.scores(), ours.latents, "time")), 1, atol=1e-4)


@pytest.mark.slow
def test_a_rotation_is_saved_and_outlives_an_update(grid_model, grid, tmp_path):
    turned = grid_model.rotate("varimax")
    turned.save(tmp_path / "model.nc")
    again = co.load(tmp_path / "model.nc").update(grid[-2:])
    xr.testing.assert_identical(again.basis, turned.basis)
    assert_allclose(again.basis_std, turned.basis_std, rtol=0.01)
    assert again.summary().attrs["rotation"] == "varimax"


def test_an_unknown_rotation_gets_the_choices(grid_model):
    with pytest.raises(co.InputError, match="'principal' or 'varimax'"):
        grid_model.rotate("promax")


def test_the_latent_is_a_fitted_copy(grid_model):
    ahead = grid_model.forecast(1).mean
    grid_model.latent.fit(np.arange(9.0), np.random.default_rng(0).normal(size=(9, 3)))
    assert grid_model.latent.predict([144.0])[0].shape == (1, 3)
    xr.testing.assert_identical(grid_model.forecast(1).mean, ahead)


def test_the_summary_marks_twins_and_noise():
    table = known.quick_fit(known.field(0, (2.5, 1.0, 1.0)), n_modes=5).summary()
    assert table["above_noise"].tolist() == [True, True, True, False, False]
    assert table["distinct"].tolist()[:3] == [True, False, False]
    assert table.attrs["modes like noise"] == "4, 5"
    assert table.attrs["modes like a neighbour"] == "2, 3"


def test_persistent_noise_of_unequal_size_has_no_real_mode():
    noise = known.red(np.random.default_rng(0), 240, known.PLACES, 0.8) * (0.2 + known.ALONG**4)
    assert not known.quick_fit(known.network(noise)).summary()["above_noise"].any()


@pytest.mark.parametrize(("n", "p"), [(120, 15), (30, 60)])
def test_white_noise_seldom_passes_the_largest_eigenvalue_by_chance(n, p):
    noise = np.random.default_rng(0).normal(size=(200, n, p))
    largest = np.linalg.svd(noise, compute_uv=False)[:, 0] ** 2 / n
    assert largest_by_chance(n, p) == pytest.approx(np.quantile(largest, 0.95), rel=0.03)


@pytest.mark.slow
@pytest.mark.parametrize("second", [0.0, 0.35])
def test_drifting_stations_with_gaps_neither_hide_a_weak_mode_nor_make_one(second):
    data = known.uneven_field(2, second, gaps=True, drift=1.5)
    assert known.quick_fit(data, n_modes=2).summary()["above_noise"].tolist() == [True, second > 0]


def test_a_station_with_a_short_record_has_a_wide_error():
    data = known.field(0, (1.5, 0, 0))
    data[40:, 14] = np.nan
    error = known.quick_fit(data, n_modes=1).basis_std[0]
    assert error[14] > 2 * error[15]


@pytest.mark.slow
@pytest.mark.parametrize("gaps", [0.0, 0.4])
def test_errors_cover_the_truth(gaps):
    trials = [trial(seed, gaps) for seed in range(12)]
    rate = {name: np.mean([each[name] for each in trials]) for name in trials[0]}
    assert all(0.85 < rate[name] < 0.995 for name in rate if "1.96" in name), rate
    assert rate["share within its limits"] > 0.85
    assert 0.02 < rate["unrelated places with p < 0.05"] < 0.1

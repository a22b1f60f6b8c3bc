import warnings

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from numpy.testing import assert_allclose, assert_array_equal
from scipy.linalg import subspace_angles

import climate_oilmm as co
from tests.model import fields
from tests.model.fields import rms

BARE = {"climatology": False, "trend": False, "residual": False, "seasonal_spread": False}


def matrix(data):
    return data.to_numpy().reshape(len(data), -1)


def gram(model):
    basis = matrix(model.basis)
    return basis * model.weights.to_numpy().ravel() @ basis.T


def test_the_accessors_and_the_function_fit_the_same_model(grid, grid_model):
    for model in (grid.oilmm.fit(n_modes=3), grid.to_dataset().oilmm.fit("t2m", n_modes=3)):
        xr.testing.assert_identical(model.basis, grid_model.basis)
        assert model.log_likelihood == grid_model.log_likelihood


def test_the_basis_is_orthogonal_under_the_weights(fitted):
    products = gram(fitted[0])
    assert_allclose(products, np.diag(np.diag(products)), atol=1e-8)


def test_modes_count_from_one_and_their_largest_loading_is_positive(fitted):
    model, data = fitted
    assert model.basis.dims == ("mode", *data.dims[1:])
    assert model.latents.dims == ("time", "mode")
    assert_array_equal(model.basis["mode"], [1, 2, 3])
    basis = matrix(model.basis)
    assert (basis.max(axis=1) == np.abs(basis).max(axis=1)).all()


def test_the_basis_spans_the_true_patterns(grid, grid_model):
    truth = fields.patterns(grid.lat.values[:, None], grid.lon.values).reshape(3, -1)
    assert np.degrees(subspace_angles(matrix(grid_model.basis).T, truth.T)).max() < 5


def test_basis_times_latents_is_the_reconstructed_anomaly(fitted):
    model, _ = fitted
    anomaly = (model.basis * model.latents).sum("mode")
    climatology = model.inverse_transform(0 * model.latents)
    assert rms(model.reconstruct() - climatology - anomaly) < 1e-10
    assert_allclose(model.latents.std("time"), 1)


def test_the_reconstruction_is_labelled_like_the_input_and_leaves_only_noise(fitted):
    model, data = fitted
    result = model.reconstruct()
    assert (result.name, result.dims, result.attrs["units"]) == (data.name, data.dims, "K")
    xr.testing.assert_identical(result.coords.to_dataset(), data.coords.to_dataset())
    assert 0.7 * fields.NOISE < rms(result - data) < fields.NOISE


def test_explained_variance_is_each_modes_share_of_the_weighted_anomalies(grid, grid_model):
    model = grid_model
    anomalies = grid - model.inverse_transform(0 * model.latents)
    parts = ((model.basis * model.latents) ** 2 * model.weights).sum(["time", "lat", "lon"])
    shares = parts / (anomalies**2 * model.weights).sum()
    assert_allclose(model.explained_variance_ratio, shares, rtol=0.02)


def test_transforming_the_fitted_data_gives_the_latents(fitted):
    model, data = fitted
    assert rms(model.transform(data) - model.latents) < 0.01


def test_transform_undoes_inverse_transform(grid_model):
    latents = grid_model.latents.isel(time=slice(10, 20)) * 2 - 1
    again = grid_model.transform(grid_model.inverse_transform(latents))
    assert_allclose(again, latents, atol=1e-8)


def test_modes_left_out_of_inverse_transform_count_as_zero(grid_model):
    latents = grid_model.latents
    xr.testing.assert_allclose(
        grid_model.inverse_transform(latents.sel(mode=2)),
        grid_model.inverse_transform(latents.where(latents["mode"] == 2, 0)),
    )


def test_a_held_basis_is_the_eofs_of_xeofs(grid):
    xeofs = pytest.importorskip("xeofs")
    model = grid.oilmm.fit(n_modes=3, learn_basis=False, climatology=2, trend=False)
    angle = 2 * np.pi * np.outer(np.arange(len(grid)), [1, 2]) / 12
    design = np.column_stack([np.ones(len(grid)), np.cos(angle), np.sin(angle)])
    cycle = design @ np.linalg.lstsq(design, matrix(grid), rcond=None)[0]
    anomalies = grid - cycle.reshape(grid.shape)
    peer = xeofs.single.EOF(n_modes=3, use_coslat=True, solver="full").fit(anomalies, "time")

    assert_allclose(model.explained_variance_ratio, peer.explained_variance_ratio(), rtol=1e-6)
    scores = peer.scores().transpose("time", "mode")
    assert_allclose(abs(model.latents), abs(scores / scores.std("time")), atol=1e-6)
    expected = peer.inverse_transform(peer.scores()) + cycle.reshape(grid.shape)
    assert rms(model.reconstruct() - expected) < 1e-6


def test_learning_the_basis_raises_the_likelihood(grid, grid_model):
    held = grid.oilmm.fit(n_modes=3, learn_basis=False)
    assert grid_model.log_likelihood > held.log_likelihood
    assert "held at the EOFs" in repr(held)


def test_a_general_basis_need_not_be_orthogonal_but_reconstructs_as_well(grid, grid_model):
    model = grid.oilmm.fit(n_modes=3, orthogonal=False)
    assert np.abs(np.triu(gram(model), 1)).max() > 1e-4
    assert rms(model.reconstruct() - grid_model.reconstruct()) < 0.05
    assert_allclose(
        model.explained_variance_ratio.sum(), grid_model.explained_variance_ratio.sum(), atol=1e-3
    )


def test_with_everything_switched_off_it_is_the_bare_model(grid):
    options = {"latent": co.GPAR(3, markov=0), "learn_basis": False}
    model = grid.oilmm.fit(weights=None, **BARE, **options)
    y, t = matrix(grid), np.arange(len(grid) + 2.0)
    bare = co.MultiOutput(**options).fit(t[:-2], y - y.mean(axis=0))
    assert model.log_likelihood == pytest.approx(bare.log_density(t[:-2], y - y.mean(axis=0)))

    mean, variance = bare.predict(t[-2:])
    forecast = model.forecast(2)
    assert_allclose(matrix(forecast.mean), mean + y.mean(axis=0), atol=0.02)
    assert_allclose(matrix(forecast.std), np.sqrt(variance), rtol=0.05)


@pytest.mark.parametrize("name", ["grid", "gappy"])
def test_auto_finds_the_true_number_of_modes(request, name):
    assert request.getfixturevalue(name).oilmm.fit(n_modes="auto").basis.sizes["mode"] == 3


def test_auto_takes_one_mode_for_one_pattern():
    rng = np.random.default_rng(0)
    values = np.outer(fields.red_noise(rng, 200, 0.8), np.ones(40)) + rng.normal(0, 0.7, (200, 40))
    data = xr.DataArray(values, {"time": fields.months(200)}, ("time", "x"))
    assert data.oilmm.fit(n_modes="auto").basis.sizes["mode"] == 1


@pytest.mark.parametrize("n", [6, 9, 20])
def test_auto_works_on_a_very_short_record(grid, n):
    assert grid[:n].oilmm.fit(n_modes="auto").forecast(1).std.notnull().all()


def test_the_default_is_eight_modes_or_fewer_for_small_data(grid):
    assert grid[:48].oilmm.fit(learn_basis=False).basis.sizes["mode"] == 8
    assert grid[:48, :2, :3].oilmm.fit().basis.sizes["mode"] == 3


def test_the_summary_is_a_table_by_mode(grid_model, gappy_model):
    table = grid_model.summary()
    assert isinstance(table, pd.DataFrame)
    assert list(table.index) == [1, 2, 3]
    assert_allclose(table["explained_variance_ratio"], grid_model.explained_variance_ratio)
    assert list(table["parents"]) == ["none", "1", "1-2"]
    assert table["converged"].all()
    assert table["time_scale"].max() == pytest.approx(-1 / np.log(fields.PERSISTENCE[0]), rel=0.5)
    assert "(exact)" in table.attrs["log likelihood"]
    assert "approximate" in gappy_model.summary().attrs["log likelihood"]
    assert "144 monthly, 1991-01 to 2002-12" in repr(grid_model)


def test_names_stay_text_in_html(grid):
    name = "<script>alert(1)</script>"
    model = grid[:36].rename(name).rename(lon="<b>lon").oilmm.fit(n_modes=1)
    for shown in (model, model.summary(), model.forecast(1)):
        html = shown._repr_html_()
        assert "&lt;script&gt;" in html
        assert "<script>" not in html
        assert "<b>" not in html
        assert name in repr(shown)


def test_the_progress_bar_shows_on_request_and_not_in_a_log(grid, capsys):
    grid[:36].oilmm.fit(n_modes=1)
    assert capsys.readouterr().err == ""
    grid[:36].oilmm.fit(n_modes=1, progress=True)
    assert "Learning the modes" in capsys.readouterr().err


def test_a_model_never_changes(fitted):
    model, data = fitted

    def results():
        forecast = model.forecast(2)
        maps = [model.basis, model.latents, model.weights, model.explained_variance_ratio]
        return [*maps, model.reconstruct(), forecast.mean, forecast.std, forecast.sample(2)]

    before = [result.copy(deep=True) for result in results()]
    for result in results():
        result.values[...] = 0
        result.attrs.clear()
    table = model.summary()
    table.loc[:, "explained_variance_ratio"] = 0.0
    model.update(data[-3:] + 5)
    model.fill(data[-12:])
    for old, new in zip(before, results(), strict=True):
        xr.testing.assert_identical(old, new)


@pytest.mark.slow
def test_changing_the_input_afterwards_changes_no_result(gappy):
    data = gappy[:48].copy(deep=True)
    model = data.oilmm.fit(n_modes=2)
    expected, filled = model.fill(data).mean, model.fill(data)
    forecast = model.forecast(1).mean
    data.values[...] = 0
    data["elevation"].values[...] = 0
    assert_array_equal(filled.mean, expected)
    assert_array_equal(model.forecast(1).mean, forecast)
    assert_array_equal(model.basis["elevation"], gappy["elevation"])


def test_results_repeat_by_default_and_follow_rng(grid_model):
    first, again, other = (grid_model.forecast(2, **o) for o in ({}, {}, {"rng": 5}))
    xr.testing.assert_identical(first.sample(3), again.sample(3))
    assert rms(first.sample(3) - first.sample(3, rng=np.random.default_rng(1))) > 0.1
    assert rms(first.sample(3) - other.sample(3)) > 0.1


def test_predict_takes_any_times_in_their_order(grid, grid_model):
    prediction = grid_model.predict(["2003-02", "1995-06-17", "2003-01"])
    assert_array_equal(
        prediction.mean["time"], pd.to_datetime(["2003-02-01", "1995-06-01", "2003-01-01"])
    )
    ahead = grid_model.forecast(2)
    assert rms(prediction.mean - ahead.mean) < 0.05
    past = prediction.mean.sel(time="1995-06-01")
    assert rms(past - grid.sel(time=past.time)) < 1.5 * fields.NOISE
    assert (prediction.std[1] < prediction.std[2]).all()


def test_good_data_give_no_warning(gappy):
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        gappy[:60].oilmm.fill(n_modes=2).terciles()

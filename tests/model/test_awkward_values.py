"""Gaps, constants, wrong values, weights and scales, from the fit to its results."""

import numpy as np
import pytest
import xarray as xr
from numpy.testing import assert_allclose, assert_array_equal

import climate_oilmm as co
from tests.model import fields
from tests.model.fields import rms


@pytest.fixture(params=["complete", "gappy"])
def small(request):
    data = fields.grid(96, (4, 5))
    return data if request.param == "complete" else fields.with_gaps(data, 0.1)


def every_result(model, data):
    forecast, filled = model.forecast(12), model.fill(data)
    results = [model.basis, model.weights, model.reconstruct(), filled.mean, filled.std]
    results += [forecast.mean, forecast.std, forecast.quantile(0.1), forecast.sample(2)]
    return [*results, forecast.exceedance(280), forecast.terciles(), forecast.anomaly().mean]


@pytest.mark.slow
def test_land_and_places_with_one_value_are_nan_in_every_result_and_counted(small):
    small[:, 0, :2] = np.nan
    small[3, 0, 1] = 280.0
    model = small.oilmm.fit(n_modes=3)
    assert "2 left out" in model.summary().attrs["places"]
    left_out = small.count("time") < 2
    for result in every_result(model, small.where(~left_out)):
        assert (result.isnull() == left_out).all()
    assert model.forecast(2).spatial_mean().std.notnull().all()
    assert not model.fill(small).to_dataset()["t2m_filled"][:, 0, :2].any()


@pytest.mark.slow
def test_ten_cloudy_days_keep_their_places():
    data = fields.with_gaps(fields.grid(10, (12, 12)), 0.45)
    data["time"] = xr.date_range("2017-05-14", periods=11).delete(4)
    assert_array_equal(data.oilmm.fill().mean.notnull().all("time"), data.count("time") >= 2)


@pytest.mark.slow
def test_constant_cells_stay_constant_and_do_not_capture_the_fit(small):
    usual = small.oilmm.fit(n_modes=3).forecast(1)
    winter = small["time"].dt.month.isin([1, 2, 3])
    small[:, 0, 0] = small[winter, 0, 1] = 271.35
    small[12, 0, :2] = np.nan if small.isnull().any() else 271.35
    model = small.oilmm.fit(n_modes=3)
    assert "1 constant" in model.summary().attrs["places"]
    for result in every_result(model, small):
        assert result.notnull().all()
    forecast = model.forecast(12)
    for values in (forecast.mean, forecast.sample(1)[0], forecast.quantile(0.9)):
        assert_allclose(values[:, 0, 0], 271.35)
        assert_allclose(values[:3, 0, 1], 271.35)
    assert_allclose(model.fill(small).mean[12, 0, :2], 271.35)
    assert (forecast.std[3:, 0, 1] > 0).all()
    assert (forecast.terciles().sel(category="normal")[:3, 0, :2] == 1).all()
    assert rms((forecast.mean - usual.mean)[:, 1:]) < 0.3 * rms(usual.std)


@pytest.mark.slow
def test_a_duplicated_station_does_not_capture_the_fit(network, gappy, gappy_model):
    data = xr.concat([gappy, gappy[:, [0]].assign_coords(station=["copy"])], "station")
    filled, usual = data.oilmm.fill(n_modes=3), gappy_model.fill(gappy)
    assert filled.std.notnull().all()
    assert rms(filled.mean - network) < 1.05 * rms(usual.mean - network)
    assert filled.std.sel(station="copy").max() > 0.8 * fields.NOISE


@pytest.mark.parametrize("wrong", [np.inf, -np.inf, -999, -99.9, 9.96921e36])
def test_infinity_or_a_missing_value_code_is_an_error_with_its_place_and_time(
    grid, grid_model, wrong
):
    data = grid.copy()
    data[-2, 1, 2] = wrong
    for call in (co.fit, grid_model.fill, grid_model.update, grid_model.transform):
        with pytest.raises(co.InputError, match=r"2002-11, lat=41, lon=8.*data\.where"):
            call(data[-20:])


def test_a_row_at_the_pole_in_single_precision_has_positive_weight():
    data = fields.grid(48, (4, 5)).assign_coords(lat=np.float32([60, 70, 80, 90]))
    model = data.oilmm.fit(n_modes=2)
    assert (model.weights > 0).all()
    assert model.weights.sum() == pytest.approx(1)
    assert (model.weights.diff("lat") < 0).all()
    assert model.forecast(1).std[0, -1].max() < 2 * model.forecast(1).std[0, 0].max()


def test_a_curvilinear_grid_is_weighted_by_its_cells_or_by_the_areas_supplied():
    data = fields.grid(48, (4, 5))
    regular = data.oilmm.fit(n_modes=2).weights
    lat, lon = (c.values for c in xr.broadcast(data.lat, data.lon))
    data = data.drop_vars(["lat", "lon"]).rename(lat="y", lon="x")
    data = data.assign_coords(lat=(("y", "x"), lat), lon=(("y", "x"), lon))
    assert_allclose(data.oilmm.fit(n_modes=2).weights, regular, rtol=0.01)
    areas = np.arange(1.0, 21).reshape(4, 5)
    data.coords["area"] = ("y", "x"), areas, {"standard_name": "cell_area", "units": "m2"}
    assert_allclose(data.oilmm.fit(n_modes=2).weights, areas / areas.sum())


@pytest.mark.slow
def test_places_of_zero_weight_shape_no_mode_but_are_still_forecast(small):
    weights = (small.lat > 40) * (1 + small.lon)
    model = small.oilmm.fit(n_modes=3, weights=weights)
    assert_allclose(model.weights, weights / weights.sum())
    assert abs((model.basis[:2].prod("mode") * weights).sum()) < 1e-8
    forecast, usual = model.forecast(1), small.oilmm.fit(n_modes=3).forecast(1)
    assert rms(forecast.mean - usual.mean) < 0.4 * rms(usual.std)
    assert_allclose(forecast.std, usual.std, rtol=0.3)


@pytest.mark.slow
def test_calling_twice_gives_the_same_and_changes_no_input(small):
    weights = np.cos(np.radians(small.lat))
    copies = small.copy(deep=True), weights.copy(deep=True)
    first, second = (small.oilmm.fill(n_modes=2, weights=weights).to_dataset() for _ in range(2))
    xr.testing.assert_identical(first, second)
    xr.testing.assert_identical(small, copies[0])
    xr.testing.assert_identical(weights, copies[1])
    assert small.values.flags.writeable


@pytest.mark.slow
def test_data_scaled_by_a_billion_either_way_give_the_same_fit_scaled(small):
    usual = small.oilmm.fit(n_modes=2)
    for scale in (1e-9, 1e9):
        model = (small * scale).oilmm.fit(n_modes=2)
        assert_allclose(model.basis / scale, usual.basis, atol=2e-3)
        assert_allclose(model.forecast(2).mean / scale, usual.forecast(2).mean, atol=2e-3)
        assert_allclose(model.forecast(2).std / scale, usual.forecast(2).std, atol=2e-3)
        shift = int(small.count()) * np.log(scale)
        assert model.log_likelihood + shift == pytest.approx(usual.log_likelihood, abs=0.1)


def test_noise_free_smooth_data_fit_with_a_kernel_that_is_nearly_singular():
    t = np.arange(70.0)[:, None]
    phase = np.random.default_rng(0).uniform(0, 6, (3, 12))
    values = sum(np.sin(t / period + p) for period, p in zip((9, 5, 3), phase, strict=True))
    data = xr.DataArray(values, dims=("time", "x"))
    latent = co.GPAR(kernel=co.kernels.SquaredExponential(scale=10))
    forecast = data[:68].oilmm.fit(n_modes=4, latent=latent, trend=False).forecast(2)
    assert (forecast.std > 0).all()
    assert rms(forecast.mean.values - values[68:]) < 0.3

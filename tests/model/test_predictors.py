import numpy as np
import pytest
import xarray as xr
from numpy.testing import assert_allclose

import climate_oilmm as co
from tests.model import fields
from tests.model.fields import rms

N, LAG = 144, 2


@pytest.fixture(scope="module")
def index():
    values = fields.red_noise(np.random.default_rng(7), N + 36, 0.2)
    return xr.DataArray(values, {"time": fields.months(N + 36)}, name="index")


@pytest.fixture(scope="module")
def driven(index):
    return (fields.grid(N + 36) + 2 * index.shift(time=LAG, fill_value=0)).rename("t2m")


@pytest.fixture(scope="module")
def model(driven, index):
    return co.fit(driven[:N], n_modes=3, predictors=index, predictor_lag=LAG)


def test_a_predictor_that_drives_the_field_improves_its_forecasts(driven, index, model):
    plain, errors = co.fit(driven[:N], n_modes=3), []
    for start in range(N, N + 36, 2):
        new = driven[start : start + 2]
        errors.append([rms(m.forecast(2).mean - new) for m in (model, plain)])
        model, plain = model.update(new, predictors=index), plain.update(new)
    with_index, without = np.mean(errors, axis=0)
    assert with_index < 0.75 * without


def test_an_unrelated_predictor_does_no_harm(grid, grid_model, index):
    forecast = co.fit(grid, n_modes=3, predictors=index).forecast(2)
    assert rms(forecast.mean - grid_model.forecast(2).mean) < 0.15 * rms(forecast.std)


def test_values_after_the_datas_end_are_never_seen(driven, index, model):
    changed = index.where(index["time"] <= driven["time"][N - 1], 50.0)
    other = co.fit(driven[:N], n_modes=3, predictors=changed, predictor_lag=LAG)
    xr.testing.assert_identical(other.forecast(5).mean, model.forecast(5).mean)
    new = driven[N : N + 2]
    xr.testing.assert_identical(
        model.update(new, predictors=index).forecast(5).mean,
        model.update(new, predictors=index[: N + 2]).forecast(5).mean,
    )


def test_the_spread_grows_once_the_predictor_must_itself_be_forecast(model):
    forecast = model.forecast(LAG + 1)
    std = forecast.spatial_mean().std
    assert std[LAG] > 1.3 * std[LAG - 1]
    assert "forecast from their own past" in repr(forecast)


def test_a_scenario_moves_only_the_steps_that_it_drives(index, model):
    calm, strong = (model.forecast(4, predictors=0 * index[N:] + level) for level in (0, 2))
    effect = strong.spatial_mean().mean - calm.spatial_mean().mean
    assert_allclose(effect[:LAG], 0, atol=0.02)
    assert effect[LAG] == pytest.approx(4, abs=1)
    assert (strong.std[LAG] < model.forecast(4).std[LAG]).all()


def test_predictors_are_aligned_by_date_in_any_container(driven, index, model):
    mid_month = index.assign_coords(time=index["time"] + np.timedelta64(14, "D"))
    for given in (index.to_series(), mid_month[::-1].rename(time="date").to_dataset()):
        other = co.fit(driven[:N], n_modes=3, predictors=given, predictor_lag=LAG)
        xr.testing.assert_allclose(other.forecast(3).mean, model.forecast(3).mean)


def test_several_predictors_with_gaps_serve_data_with_gaps(driven, index):
    late = index.copy(data=np.random.default_rng(0).normal(size=N + 36))[20:]
    given = xr.merge([fields.with_gaps(index, 0.05), late.rename("other")], join="outer")
    data = fields.with_gaps(driven[:N])
    data[60] = np.nan
    model = co.fit(data, n_modes=3, predictors=given, predictor_lag=LAG)
    assert model.summary().attrs["predictors"] == "index, other at lag 2"
    assert model.forecast(4).std.notnull().all()
    assert rms(model.fill(data).std[60]) < 1.7
    with pytest.raises(co.InputError, match=r"lacks.*'other'"):
        model.update(driven[[N]], predictors=index)


def test_an_update_needs_the_predictors(driven, model):
    with pytest.raises(co.InputError, match=r"update\(data, predictors="):
        model.update(driven[[N]])


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda index: index.values, "labelled by time"),
        (lambda index: index[:30], "has 30 values"),
        (lambda index: index[N:], "has 0 values"),
        (lambda index: 0 * index, "must vary"),
        (lambda index: index * 0 + index["time"].dt.month % 2, "must vary"),
        (lambda index: index.expand_dims(x=2), "one series in time"),
        (lambda index: index.where(index < 2, np.inf), "infinite"),
        (lambda index: index.where(index < 2, -99.99), "-99.99"),
        (lambda index: index.astype(str).str.replace("1", "x"), "numbers"),
    ],
)
def test_unusable_predictors_are_refused(grid, index, change, cause):
    with pytest.raises(co.InputError, match=cause):
        co.fit(grid, predictors=change(index), climatology=6)


@pytest.mark.filterwarnings("error::climate_oilmm.DataWarning")
def test_a_scenario_for_a_predictor_without_weight_says_so(grid, index, model):
    model.forecast(4, predictors=index)
    idle = co.fit(grid, n_modes=3, predictors=index, learn_basis=False)
    idle.forecast(4)
    with pytest.warns(co.DataWarning, match="'index' earned no more weight than chance"):
        idle.forecast(4, predictors=index)


def test_a_hindcast_says_that_it_withholds_a_predictor_at_lag_zero(driven, index):
    with pytest.warns(co.DataWarning, match="predictor_lag=0.*withholds"):
        driven[:42].oilmm.hindcast(
            start="1994-04", steps=1, n_modes=1, predictors=index, predictor_lag=0
        )


def test_a_predictor_in_other_units_is_warned_of_and_kept_out_of_the_record(driven, index, model):
    new, wrong = driven[N : N + 2], index.where(index.time != index.time[N + 1], 273.0)
    with pytest.warns(co.DataWarning, match="is 273 at 2003-02.*left out"):
        found = model.update(new, predictors=wrong)
    expected = model.update(new, predictors=wrong.where(wrong < 273))
    xr.testing.assert_identical(found.forecast(3).mean, expected.forecast(3).mean)
    with pytest.warns(co.DataWarning, match="left out"):
        scenario = model.forecast(4, predictors=wrong)
    assert_allclose(scenario.mean, model.forecast(4, predictors=wrong.where(wrong < 273)).mean)

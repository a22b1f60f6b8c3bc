import numpy as np
import pytest
import xarray as xr
from numpy.testing import assert_allclose, assert_array_equal

import climate_oilmm as co
from tests.model import fields
from tests.model.fields import rms


@pytest.fixture(scope="module", params=["grid", "gappy"])
def earlier(request):
    """A model of all but the last year, and all the data."""
    data = request.getfixturevalue(request.param)
    return co.fit(data[:132], n_modes=3), data


def assert_same_forecast(model, other, atol):
    assert_allclose(model.forecast(3).mean, other.forecast(3).mean, atol=atol)


@pytest.mark.slow
def test_an_updated_model_forecasts_like_one_fitted_to_everything(earlier):
    model, data = earlier
    updated, refitted = model.update(data[132:]), co.fit(data, n_modes=3)
    assert_array_equal(updated.latents["time"], data["time"])
    assert_array_equal(updated.forecast(1).mean["time"], refitted.forecast(1).mean["time"])
    apart = rms(updated.forecast(1).mean - refitted.forecast(1).mean)
    assert apart < 0.15 * rms(refitted.forecast(1).std)
    xr.testing.assert_identical(updated.basis, model.basis)


def test_steps_may_come_one_at_a_time(earlier):
    model, data = earlier
    stepwise = model
    for step in range(132, 136):
        stepwise = stepwise.update(data.isel(time=step))
    assert_same_forecast(stepwise, model.update(data[132:136]), 0.03)


def test_giving_recent_steps_again_changes_nothing(earlier):
    model, data = earlier
    assert_same_forecast(model.update(data[108:132]), model, 0.01)


def test_late_stations_can_follow(earlier):
    model, data = earlier
    month, late = data[[132]], np.arange(data.shape[1]) % 3 == 0
    partial, complete = model.update(month[:, ~late]), model.update(month)
    assert_same_forecast(partial, complete, 0.5)
    assert_same_forecast(partial.update(month[:, late]), complete, 0.01)


def test_a_corrected_value_replaces_the_old_one(earlier):
    model, data = earlier
    wrong, right = model.update(data[132:135] + 4), model.update(data[132:135])
    assert rms(wrong.forecast(1).mean - right.forecast(1).mean) > 1
    assert_same_forecast(wrong.update(data[132:135]), right, 0.01)


@pytest.mark.filterwarnings("ignore:The data leap")
def test_skipped_and_empty_steps_widen_nothing_that_follows(earlier):
    model, data = earlier
    skipped, whole = model.update(data[138:]).forecast(1), model.update(data[132:]).forecast(1)
    assert rms(skipped.mean - whole.mean) < 0.3 * rms(whole.std)
    assert_allclose(skipped.std, whole.std, rtol=0.1)
    empty, ahead = model.update(data[[132]] * np.nan).forecast(1), model.forecast(2)
    assert rms(empty.mean - ahead.mean) < 0.1 * rms(ahead.std)
    assert_allclose(empty.std[0], ahead.std[1], rtol=0.1)


def test_an_older_step_is_an_error_that_gives_the_limit(earlier):
    model, data = earlier
    with pytest.raises(co.InputError, match="last 24 steps, from 2000-01"):
        model.update(data[107:])


def test_the_climatology_and_the_trend_are_brought_up_to_date():
    data = fields.grid(360)
    data = data + xr.DataArray(np.arange(-120, 240).clip(0) / 60, dims="time")
    model, refitted = co.fit(data[:120], n_modes=3), co.fit(data, n_modes=3)
    updated, far = model.update(data[120:]), ["2030-01", "2030-07"]
    before, after, best = (one.predict(far) for one in (model, updated, refitted))
    assert rms(after.climatology - best.climatology) < 0.1 * rms(
        before.climatology - best.climatology
    )
    assert rms(after.mean - best.mean) < 0.2 * rms(before.mean - best.mean)


def test_a_base_period_stays_where_it_is(grid):
    model = co.fit(grid[:120], n_modes=2, base_period=("1991", "2000"))
    before, after = (m.predict("2005-01") for m in (model, model.update(grid[120:] + 3)))
    xr.testing.assert_allclose(before.climatology, after.climatology)

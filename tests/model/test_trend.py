"""The slope of a prediction, and the errors of trends."""

import numpy as np
import pytest
import xarray as xr
from numpy.testing import assert_allclose

import climate_oilmm as co
from tests.model import known_fields as known

CYCLE = 10 * np.random.default_rng(0).normal(size=12)


@pytest.fixture(scope="module")
def data():
    return known.field(0, n=240, trend=0.3) + np.tile(CYCLE, 20)[:, None]


@pytest.fixture(scope="module")
def model(data):
    return known.quick_fit(data)


@pytest.fixture(scope="module")
def holed(data):
    return data.where((data.time.dt.year < data.time.dt.year[96]) | (data.lat > 42))


def test_the_slope_is_that_of_a_line_with_a_level_for_each_month(model, data):
    design = np.column_stack([np.eye(12)[np.arange(235) % 12], np.arange(235) / 120])
    expected = np.linalg.lstsq(design, data.values[:235])[0][-1]
    filled = model.fill(data[:235])
    assert_allclose(filled.trend().t, expected, atol=1e-6)
    assert_allclose(filled.anomaly().trend().t, expected, atol=1e-6)
    assert filled.spatial_mean().trend().t == pytest.approx(expected.mean(), abs=1e-6)
    assert filled.trend().t.units == filled.trend().t_std.units == "K/(10 year)"


@pytest.mark.slow
def test_yearly_means_and_extremes_have_slopes_per_decade(model, data):
    years = data.values[:60, :2].reshape(5, 12, 2)
    filled = model.fill(data[:60]).sel(station=[0, 1])
    for view, values in [
        (filled.resample(12), years.mean(axis=1)),
        (filled.reduce(np.max, steps=12).sel(time=data.time[11:60:12]), years.max(axis=1)),
    ]:
        assert_allclose(view.trend().t, np.polyfit(np.arange(5) / 10, values, 1)[0], atol=1e-5)


def test_gaps_add_the_spread_of_the_members_slopes(model, holed):
    filled = model.fill(holed).resample(12).sel(station=[0, 1, 2])
    members = filled.sample(200).transpose("time", ...).values
    slopes = np.polyfit(np.arange(20) / 10, members.reshape(20, -1), 1)[0].reshape(200, 3)
    weather = model.fill(model.fill(holed).mean).resample(12).sel(station=[0, 1, 2]).trend().t_std
    assert_allclose(np.sqrt(filled.trend().t_std ** 2 - weather**2), slopes.std(axis=0), rtol=0.2)


def test_a_trend_is_lazy_where_the_prediction_is(model, holed):
    lazy = model.fill(holed.chunk(station=10)).trend()
    assert lazy.t.chunks
    assert lazy.t_std.chunks
    xr.testing.assert_allclose(lazy.compute(), model.fill(holed).trend())


def test_a_short_prediction_has_no_trend(model):
    with pytest.raises(co.InputError, match="at least two years"):
        model.forecast(12).trend()


@pytest.mark.slow
def test_both_errors_cover_the_truth_and_a_few_gaps_hardly_widen_them():
    rng = np.random.default_rng(0)
    weather = known.red(rng, 360, known.PLACES, 0.8)
    complete = known.network(weather + 0.3 * np.arange(360)[:, None] / 120)
    gappy = complete.where(rng.random(complete.shape) > 0.05)
    model = known.quick_fit(gappy, n_modes=1)
    found = model.fill(gappy).trend()
    true_error = 120 * np.sqrt(12 / 360**3 * 1.8 / 0.2)
    for slope, error in [(model.trend, model.trend_std), (found.t, found.t_std)]:
        assert error.mean() == pytest.approx(true_error, rel=0.25)
        assert np.mean(abs(slope - 0.3) < 1.96 * error) > 0.85

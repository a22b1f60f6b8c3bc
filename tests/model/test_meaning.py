"""Trends, and the modes' relation to other fields."""

import numpy as np
import pytest
import xarray as xr
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats

import climate_oilmm as co
from climate_oilmm.core.significance import discoveries, spectrum_and_red_noise
from tests.model import fields
from tests.model import known_fields as known


def less_cycles_and_trend(series):
    """By least squares on a constant, five harmonics and a line, with the line's slope."""
    t = np.flatnonzero(np.isfinite(series))
    waves = [f(2 * np.pi * k * t / 12) for k in range(1, 6) for f in (np.sin, np.cos)]
    design = np.column_stack([np.ones(len(t)), *waves, t])
    coefficients = np.linalg.lstsq(design, series[t])[0]
    return series[t] - design @ coefficients, coefficients[-1]


def test_the_trend_is_the_least_squares_line_per_decade(grid_model, grid):
    _, slope = less_cycles_and_trend(grid[:, 1, 2].values)
    assert float(grid_model.trend[1, 2]) == pytest.approx(120 * slope, abs=0.01)
    assert grid_model.trend.units == grid_model.trend_std.units == "K/(10 year)"


def test_the_error_of_a_trend_is_that_of_red_noise():
    noise = known.red(np.random.default_rng(0), 360, known.PLACES, 0.6)
    error = known.quick_fit(known.network(noise), n_modes=1).trend_std
    assert error.mean() == pytest.approx(120 * np.sqrt(12 / 360**3 * 1.6 / 0.4), rel=0.15)


def test_a_model_without_a_trend_says_how_to_get_one(grid):
    with pytest.raises(co.InputError, match="trend=True"):
        _ = known.quick_fit(grid[:36], n_modes=1).trend


def test_correlation_and_regression_are_those_of_the_anomalies(grid_model, gappy):
    series = gappy[:, 3].values
    mode = grid_model.latents.sel(mode=2).values + 0 * series
    line = stats.linregress(less_cycles_and_trend(mode)[0], less_cycles_and_trend(series)[0])
    found = grid_model.regression(gappy.to_dataset().chunk(station=5)).sel(mode=2)[3]
    assert_allclose(found, line.slope, atol=0.01)
    assert found.standard_error > line.stderr
    assert_allclose(grid_model.correlation(gappy).sel(mode=2)[3], line.rvalue, atol=0.01)


def test_a_series_that_follows_a_mode_peaks_at_its_lag(grid_model):
    later = grid_model.latents.sel(mode=1, drop=True).shift(time=3).to_series()[20:]
    found = grid_model.correlation(later, lag=range(-4, 5)).sel(mode=1)
    assert (found.idxmax("lag"), found.max()) == (3, pytest.approx(1))


def test_persistent_strangers_are_not_significant(grid_model, grid):
    noise = known.red(np.random.default_rng(0), 144, 600, 0.8)
    other = xr.DataArray(noise, {"time": grid.time}, ("time", "place"), "other")
    other[:, 0], other[12:, 1] = 7.0, np.nan
    found = grid_model.correlation(other).sel(mode=1)
    assert found[:2].isnull().all()
    assert 0.02 < np.mean(found.p_value < 0.05) < 0.09
    assert not found.significant.any()


@pytest.mark.parametrize(
    ("change", "lag", "message"),
    [
        (lambda data: data.assign_coords(time=fields.months(144, "1950")), 0, "share 0 steps"),
        (lambda data: data, 0.5, "whole number"),
        (lambda data: data.where(data.time != data.time[5], -999), 0, "missing-value code"),
    ],
)
def test_data_that_cannot_be_compared_get_the_remedy(grid_model, network, change, lag, message):
    with pytest.raises(co.InputError, match=message):
        grid_model.correlation(change(network), lag=lag)


def test_untested_places_do_not_count_toward_the_false_discovery_rate():
    # The three tests' limits are 0.05 / 3, 0.1 / 3 and 0.05.
    p_values = np.array([[0.03, np.nan, 0.02], [np.nan, 0.06, np.nan]])
    assert_array_equal(discoveries(p_values), [[True, False, True], [False, False, False]])
    assert not discoveries(np.full(3, np.nan)).any()


def test_a_cycle_stands_out_of_red_noise_with_gaps():
    rng = np.random.default_rng(0)
    t = np.flatnonzero(rng.random(3000) > 0.3)
    series = fields.red_noise(rng, 3000, 0.7)[t] + 0.4 * np.sin(2 * np.pi * t / 20)
    frequency, power, red, limit = spectrum_and_red_noise(series, t.astype(float))
    assert 1 / frequency[np.argmax(power / red)] == pytest.approx(20, rel=0.03)
    assert np.mean(power > limit) < 0.1
    assert np.trapezoid(red, frequency) == pytest.approx(series.var(), rel=0.02)

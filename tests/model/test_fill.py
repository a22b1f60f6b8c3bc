import numpy as np
import pytest
import xarray as xr
from numpy.testing import assert_allclose, assert_array_equal
from scipy.ndimage import gaussian_filter

from tests.model import fields
from tests.model.fields import rms


@pytest.fixture(scope="module")
def filled(gappy, gappy_model):
    return gappy_model.fill(gappy)


def test_observed_values_come_back_untouched_with_no_spread(gappy, filled):
    seen = gappy.notnull()
    for result in (filled.mean, filled.quantile(0.05), filled.sample(2)[1]):
        assert_array_equal(result.where(seen), gappy)
        assert result.notnull().all()
    assert_array_equal(filled.std == 0, seen)


def test_single_precision_values_come_back_untouched(gappy):
    data = gappy[:48].astype(np.float32)
    assert_array_equal(data.oilmm.fill(n_modes=2).mean.where(data.notnull()), data)


def test_the_output_flags_what_was_filled(gappy, filled):
    result = filled.to_dataset()
    assert list(result.data_vars) == ["t2m", "t2m_std", "t2m_filled"]
    assert_array_equal(result["t2m_filled"].transpose(*gappy.dims), gappy.isnull())
    assert "t2m_filled" not in filled.spatial_mean().to_dataset()


def test_the_accessor_fits_and_then_fills(gappy, filled):
    xr.testing.assert_identical(gappy.oilmm.fill(n_modes=3).mean, filled.mean)


def test_gaps_are_filled_to_near_the_noise_with_an_honest_spread(network, gappy, filled):
    errors = (filled.mean - network).values[gappy.isnull()]
    assert rms(errors) < 1.25 * fields.NOISE
    assert 0.86 < np.mean(np.abs(errors) < 1.645 * filled.std.values[gappy.isnull()]) < 0.95


def test_complete_data_are_their_own_fill(grid, grid_model):
    same = grid_model.fill(grid)
    assert_array_equal(same.mean, grid)
    assert not same.std.any()


def test_a_model_of_complete_data_fills_gaps_in_new_data():
    data = fields.grid(156)
    new = fields.with_gaps(data[144:], 0.5)
    errors = data[:144].oilmm.fit(n_modes=3).fill(new).mean - data
    assert rms(errors.where(new.isnull())) < 1.5 * fields.NOISE


def test_empty_steps_are_carried_by_time_and_drawn_jointly(network, gappy):
    empty = np.isin(np.arange(144), [*range(5, 144, 10), 70, 71])
    data = gappy.where(xr.DataArray(~empty, dims="time"))
    filled = data.oilmm.fill(n_modes=3)
    errors = (filled.mean - network)[empty]
    assert rms(errors) < 0.8 * rms((filled.climatology - network)[empty])
    assert rms(errors / filled.std) == pytest.approx(1, abs=0.3)
    assert filled.std[empty].min() > filled.std[~empty].max()

    regional = filled.sample(200).mean("station")
    assert regional[:, 70].std() > 0.5 * filled.std[70].mean()
    assert xr.corr(regional[:, 70], regional[:, 71]) > 0.2


def test_the_one_value_of_a_step_is_used(network, gappy, gappy_model):
    data = network[-12:].copy()
    data[6, 1:] = np.nan
    warmer = data.copy()
    warmer[6, 0] += 3
    assert (gappy_model.fill(warmer).mean - gappy_model.fill(data).mean)[6, 1:].mean() > 0.5


def test_a_station_that_ran_only_in_warm_years_is_not_biased(network):
    yearly = network.mean("station").groupby("time.year").mean()
    warm = (yearly > yearly.quantile(0.7)).sel(year=network["time"].dt.year, drop=True)
    data = network.where(warm | (network["station"] != "s00"))
    truth = network.sel(station="s00")
    assert truth[warm].mean() - truth[~warm].mean() > 0.8
    errors = (data.oilmm.fill(n_modes=3).mean.sel(station="s00") - truth)[~warm]
    assert abs(errors.mean()) < 0.2


def test_a_short_record_borrows_its_cycle_from_the_others(network):
    data = network.copy()
    data[5:, :6] = np.nan
    filled = data.oilmm.fill(n_modes=3)
    errors = (filled.mean - network)[5:, :6]
    assert rms(errors) < 0.3 * network.std("time").mean()
    assert np.mean(abs(errors) < 1.645 * filled.std[5:, :6]) > 0.8
    assert filled.std[5:, :6].min() > fields.NOISE


def test_stations_that_never_overlap_are_all_filled(network):
    data = network.copy()
    data[:80, :8] = data[64:, 16:] = np.nan
    filled = data.oilmm.fill(n_modes=3)
    errors = (filled.mean - network).where(data.isnull())
    assert rms(errors) < 2.5 * fields.NOISE
    assert_allclose(rms(errors / filled.std), 1, atol=0.4)


@pytest.mark.slow
def test_a_long_mean_of_a_short_record_keeps_the_error_of_its_climatology():
    truth = fields.stations(240, 60, noise=1.0)
    data = truth.copy()
    data[:-30, :30] = np.nan
    decades = data.oilmm.fill(n_modes=3, trend=False).rolling_mean(120)
    errors, std = (decades.mean[0] - truth[:120].mean("time"))[:30], decades.std[0, :30]
    assert_allclose(rms(errors / std), 1, atol=0.3)
    assert_allclose(rms(decades.sample(300)[:, 0, :30].std("member") / std), 1, atol=0.07)


@pytest.mark.slow
def test_a_smooth_field_under_large_clouds_gets_honest_intervals():
    rng, shape = np.random.default_rng(0), (80, 24, 24)

    def smooth(width):
        field = gaussian_filter(rng.standard_normal(shape), (0, width, width))
        return field / field.std()

    truth = fields.grid(shape[0], shape[1:], noise=0.02) + smooth(2.5)
    hidden = smooth(3) > 0.3
    filled = truth.where(~hidden).oilmm.fill(n_modes=3, climatology=1)
    standard = ((filled.mean - truth) / filled.std).values[hidden]
    assert 0.82 < np.mean(np.abs(standard) < 1.645) < 0.97

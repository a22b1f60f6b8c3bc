"""Records that lack whole seasons or hours."""

import warnings

import numpy as np
import pytest
import xarray as xr

import climate_oilmm as co
from tests.model import fields
from tests.model.fields import rms

QUICK = {"n_modes": 2, "learn_basis": False, "latent": co.GPAR(markov=0)}


def weather(time, seed=0, count=12):
    """Stations with uneven annual and daily cycles, and anomalies that spread by about 2."""
    rng, data = np.random.default_rng(seed), fields.stations(len(time), count, seed=seed)
    basis = fields.patterns(data.lat, data.lon)
    modes = np.column_stack([fields.red_noise(rng, len(time), a) for a in fields.PERSISTENCE])
    year, day = 2 * np.pi * time.day_of_year.values / 365.25, 2 * np.pi * time.hour.values / 24
    waves = np.column_stack([np.cos(year), np.sin(2 * year), np.cos(day + 1), np.cos(2 * day)])
    sizes = np.array([[-9], [1.5], [-4], [1]]) * (
        1 + 0.15 * rng.standard_normal((4, count)) + 0.1 * basis[1]
    )
    values = (
        285 + waves @ sizes + modes * fields.SPREAD @ basis + 0.3 * rng.standard_normal(data.shape)
    )
    return data.copy(data=values).assign_coords(time=time)


def in_winter(data):
    return data.time.dt.month.isin([12, 1, 2])


def test_a_season_that_no_place_saw_is_nan_with_a_warning():
    data = weather(fields.months(120))
    model = co.fit(data.where(~in_winter(data)), **QUICK)
    with pytest.warns(co.DataWarning, match="30 of the times, from 1991-01.*are NaN"):
        filled = model.fill(data.where(~in_winter(data)))
    assert (filled.mean.isnull() == in_winter(data)).all()
    with pytest.warns(co.DataWarning, match="are NaN"):
        forecast = model.forecast(4)
    assert forecast.std.notnull().all("station").values.tolist() == [False, False, True, True]


def test_an_update_in_an_unseen_season_warns_and_spoils_nothing():
    data = weather(fields.months(127))
    model = co.fit(data[:120].sel(time=in_winter(data[:120])), **QUICK)
    with pytest.warns(co.DataWarning, match="season"):
        updated = model.update(data[-1:])
    before, after = (m.predict(["2002-01"]) for m in (model, updated))
    assert rms(after.mean - before.mean) < 0.1 * rms(before.std)


@pytest.mark.slow
@pytest.mark.parametrize("located", [True, False])
def test_stations_that_close_for_the_winter_borrow_it_from_the_others(located):
    data = weather(fields.months(120), count=16)
    data = data if located else data.drop_vars(["lat", "lon"])
    hidden = in_winter(data) & (xr.DataArray(range(16), dims="station") % 2 == 0)
    filled = data.where(~hidden).oilmm.fill(**QUICK)
    errors = (filled.mean - data).where(hidden)
    assert rms(errors) < 1.5
    assert (abs(errors) < 1.645 * filled.std).sum() > 0.8 * hidden.sum()


@pytest.mark.slow
def test_the_spread_covers_a_winter_of_its_own_that_a_whole_region_lacks():
    data = weather(fields.months(120), count=40)
    region = data.lon > data.lon.median()
    year = 2 * np.pi * data.time.dt.dayofyear / 365.25
    data = data - region * (8 * np.cos(year) + 5 * np.cos(year).clip(0) ** 4)
    hidden = data.time.dt.month.isin([11, 12, 1, 2, 3]) & region
    filled = data.where(~hidden).oilmm.fill(**QUICK)
    errors = (filled.mean - data).where(hidden)
    assert (abs(errors) < 1.645 * filled.std).sum() > 0.8 * hidden.sum()
    assert rms(filled.std.where(hidden)) < 2.5 * rms(errors)


def test_a_drift_does_not_blow_up_the_spread_of_a_borrowed_winter():
    data, rng = weather(fields.months(120), count=16), np.random.default_rng(1)
    data += 0.5 * np.column_stack([fields.red_noise(rng, 120, 0.9) for _ in range(16)])
    hidden = in_winter(data) & (xr.DataArray(range(16), dims="station") % 4 == 0)
    filled = data.where(~hidden).oilmm.fill(**QUICK)
    assert 0.5 < rms(filled.std.where(hidden)) / rms((filled.mean - data).where(hidden)) < 2


@pytest.mark.slow
@pytest.mark.parametrize("gaps", [0, 0.1])
@pytest.mark.parametrize(("step", "years"), [("D", 3), ("MS", 30)])
def test_a_record_of_winters_forecasts_an_ordinary_winter(step, years, gaps):
    data = weather(xr.date_range("1990-12-01", f"{1990 + years}-02-28", freq=step))
    data = fields.with_gaps(data.sel(time=in_winter(data)), gaps)
    forecast = co.fit(data, n_modes=2).forecast(len(data) // years - 1)
    by_month = data.groupby("time.month")
    spread = rms(by_month - by_month.mean())
    assert rms(forecast.mean.groupby("time.month").mean() - by_month.mean()) < 0.3 * spread
    assert 0.9 < rms(forecast.std) / spread < 1.2


def test_exactly_two_years_give_an_annual_cycle():
    data = weather(xr.date_range("2013-01-01", "2015-07-31"))
    july = co.fit(data.sel(time=slice("2014")), **QUICK).predict(data.time[-31:])
    assert abs(july.mean.mean() - data[-31:].mean()) < 2


def test_a_shorter_record_warns_only_of_times_in_another_season():
    model = co.fit(weather(xr.date_range("2013-01-01", "2013-04-30")), **QUICK)
    with warnings.catch_warnings(action="error"):
        model.forecast(10)
        model.predict(["2014-03-01"])
    with pytest.warns(co.DataWarning, match="no annual cycle"):
        model.predict(["2013-07-15"])


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(8))
def test_missing_seasons_and_hours_are_covered_or_nan_with_a_warning(seed):
    rng = np.random.default_rng(seed)
    if seed % 2:
        data = weather(xr.date_range("2001-06-01", periods=240, freq="3h"), seed)
        phase, period = data.time.dt.hour.values // 3, 8
    else:
        data = weather(fields.months(96), seed)
        phase, period = data.time.dt.month.values - 1, 12
    # All stations, or most of one side of the network, or a few, lack the same stretch.
    lacking = data.lon.values.argsort().argsort() < (12, 10, 6, 3)[seed // 2]
    start, length = rng.integers(period), rng.integers(1, period // 2 + 1)
    hidden = np.outer((phase - start) % period < length, lacking)
    with warnings.catch_warnings(record=True, action="always") as caught:
        filled = data.where(~hidden).oilmm.fill(**QUICK)
    errors = ((filled.mean - data) / filled.std).values[hidden]
    assert np.isnan(errors).any() == any("NaN" in str(warning.message) for warning in caught)
    assert np.mean(np.abs(errors) > 1.645) <= 0.2

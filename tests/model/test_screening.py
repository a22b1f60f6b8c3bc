"""Bad values in fit, update and fill: said aloud, and kept from moving anything else."""

import re

import numpy as np
import pytest
import xarray as xr
from numpy.testing import assert_allclose, assert_array_equal

import climate_oilmm as co
from climate_oilmm.field import Field
from climate_oilmm.model.fitting.options import FitOptions
from climate_oilmm.model.fitting.setup import FitSetup
from tests.model import fields

pytestmark = pytest.mark.filterwarnings("error::climate_oilmm.DataWarning")
QUICK = {"n_modes": 3, "latent": co.GPAR(markov=0, nonlinear=False), "learn_basis": False}


@pytest.fixture(scope="module")
def celsius(network):
    return (network - 265).assign_attrs(units="degC")


@pytest.fixture(scope="module")
def model(celsius):
    return co.fit(celsius[:-6], **QUICK)


def spoiled(data, where, value):
    data = data.copy()
    data[where] = value
    return data


def nearest(data, station, count):
    distance = np.hypot(data.lat - data.lat[station], 0.7 * (data.lon - data.lon[station]))
    return np.argsort(distance.values)[:count]


@pytest.mark.parametrize("error", [266.4, -14])
def test_a_mistyped_report_is_named_and_updates_as_if_missing(celsius, model, error):
    new = celsius[-6:-5]
    true = float(new[0, 4])
    with pytest.warns(co.DataWarning, match=f"{true + error:.4g} at 2002-07.*s04") as said:
        forecast = model.update(spoiled(new, (0, 4), true + error)).forecast(2)
    assert said[0].filename == __file__
    expected = str(said[0].message).split("imply ")[1].split(". ")[0]
    assert float(expected) == pytest.approx(true, abs=1)
    without = model.update(spoiled(new, (0, 4), np.nan)).forecast(2)
    xr.testing.assert_allclose(forecast.mean, without.mean)
    assert abs(forecast.mean - model.update(new).forecast(2).mean).max() < 0.3


@pytest.mark.parametrize("lazy", [False, True])
def test_a_fill_takes_a_gross_error_as_a_gap(celsius, model, lazy, monkeypatch):
    monkeypatch.setattr("climate_oilmm.field.field.BAND_VALUES", 40)
    gappy = spoiled(celsius[-6:], (slice(2, 4), nearest(celsius, 14, 4)[1:]), np.nan)
    gappy[3, 14] = np.nan
    data = spoiled(gappy, (2, 14), 296.0)
    with pytest.warns(co.DataWarning, match="296 at 2002-09"):
        filled = model.fill(data.chunk(time=2) if lazy else data).to_dataset()
    without = model.fill(spoiled(gappy, (2, 14), np.nan)).mean
    assert_allclose(filled["t2m"], without, atol=1e-6)
    assert_array_equal(filled["t2m_filled"], data.isnull() | (data == 296))


def test_a_fit_with_a_lost_sign_is_the_fit_without_that_value(celsius):
    data = spoiled(celsius, (42, 7), -celsius[42, 7])
    with pytest.warns(co.DataWarning, match=r"1994-07, station=.?s07.*model\.outliers"):
        model = co.fit(data, **QUICK)
    without = co.fit(spoiled(data, (42, 7), np.nan), **QUICK)
    xr.testing.assert_allclose(model.forecast(2).to_dataset(), without.forecast(2).to_dataset())
    assert model.outliers(data)["station"][0] == "s07"


@pytest.mark.parametrize("lazy", [False, True])
def test_a_rare_error_leaves_a_complete_field_complete(lazy):
    clean = fields.grid(72, (12, 15))
    data = spoiled(clean, (40, 5, 5), 29.6)
    with pytest.warns(co.DataWarning, match="29.6 at 1994-05"):
        model = co.fit(data.chunk(lat=4) if lazy else data, **QUICK)
    assert "isotropic" in repr(model)
    assert_allclose(model.forecast(2).mean, co.fit(clean, **QUICK).forecast(2).mean, atol=0.1)


def test_a_fit_and_a_fitted_model_set_the_same_values_aside(celsius, model):
    data = celsius.copy()
    data[30, 4] += 40
    data[31, 9] -= 40
    data[50, nearest(celsius, 4, 5)] += 22
    for job in lambda: co.fit(data, **QUICK), lambda: model.transform(data):
        with pytest.warns(co.DataWarning, match="gross errors") as said:
            job()
        named = re.findall(r"at (\S+), station=.?(s\d+).*?imply (-?[\d.]+\d)", str(said[0].message))
        assert sorted(place for *place, _ in named) == [["1993-07", "s04"], ["1993-08", "s09"]]
        for month, station, implied in named:
            true = celsius.sel(time=month, station=station).item()
            assert float(implied) == pytest.approx(true, abs=1.5)


def test_a_step_of_zeros_in_kelvin_is_no_weather(grid, grid_model):
    with pytest.warns(co.DataWarning, match="0 at 2002-11.*and 27 more"):
        modes = grid_model.transform(spoiled(grid[-4:], 2, 0.0))
    assert abs(modes).max() < 4


def test_errors_are_found_without_positions(celsius):
    data = spoiled(celsius[:48].drop_vars(["lat", "lon", "elevation"]), (20, 0), 296.0)
    with pytest.warns(co.DataWarning, match="296 at 1992-09"):
        co.fit(data, **QUICK)


def test_a_regional_extreme_that_no_pattern_knows_is_used_in_full(celsius, model):
    region = nearest(celsius, 4, 5)
    data = celsius.copy()
    data[-6, region] += 22
    co.fit(data, **QUICK)
    small = (celsius + (data - celsius) / 10)[-6:-5]
    calm, mild, hot = (model.transform(d) for d in (celsius[-6:-5], small, data[-6:-5]))
    assert_allclose(hot - calm, 10 * (mild - calm), atol=1e-6)


@pytest.mark.parametrize("flag", [-1000, 1e15, 0])
def test_a_flag_for_ice_is_refused_and_one_for_land_is_warned_of(grid, flag):
    winter = grid["time"].dt.month.values < 3
    remedy = r"lat=37, lon=0.*flag.*data\.where"
    with pytest.raises(co.InputError, match=remedy):
        co.fit(spoiled(grid, (winter, 0, slice(2)), flag))
    with pytest.warns(co.DataWarning, match=remedy):
        co.fit(spoiled(grid[:36], (slice(None), 0, 0), flag), **QUICK)


def test_a_summit_and_its_copies_are_no_flag(network):
    co.fit(spoiled(network[:36], (slice(None), slice(3)), network.values[:36, :1] - 80), **QUICK)


def test_rain_is_not_warned_of_and_its_local_storms_are_kept(network):
    rain = network.copy(data=np.random.default_rng(0).gamma(0.6, 30, network.shape))
    rain[-1, 3] = 350.0
    model = co.fit(rain.assign_attrs(units="mm")[:-1], **QUICK)
    model.update(rain.assign_attrs(units="mm")[-1:])


def test_an_update_that_skips_steps_says_so(celsius, model):
    with pytest.warns(co.DataWarning, match="leap from 2002-06 to 2002-09"):
        model.update(celsius[-4:])


def test_a_record_of_winters_may_skip_the_summer(celsius):
    winters = celsius[celsius["time"].dt.month < 4]
    assert len(co.fit(winters[:-3], **QUICK).update(winters[-3:]).latents) == len(winters)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("prefix", "name", "errors"),
    [
        ("sst_ersstv3b_global", "sst", 0),
        ("t2m_ncep", "air", 0),
        ("stations_colorado", "tmax", 0),
        ("stations_trentino", "tmax", 0),
        ("stations_peru", "tmean", 1),
    ],
)
def test_real_records_keep_their_extremes(real_file, prefix, name, errors):
    field = Field.from_xarray(xr.load_dataset(real_file(prefix, ".nc")), name)
    assert len(FitSetup.of(field, FitOptions()).errors) == errors


@pytest.mark.slow
def test_a_step_in_other_units_at_every_place_is_set_aside(celsius, model):
    others = celsius.time != celsius.time[-2]
    wrong = celsius.where(others, celsius * 1.8 + 16)
    jobs = (
        lambda data: model.update(data[-6:]).forecast(1),
        lambda data: model.fill(data[-6:]),
        lambda data: co.fit(data, **QUICK).forecast(1),
    )
    for job in jobs:
        with pytest.warns(co.DataWarning, match="treated as missing.*at 2002-11"):
            found = job(wrong)
        gap = job(celsius.where(others))
        assert (abs(found.mean - gap.mean) <= 0.3 * gap.std).all()


def test_a_frozen_season_thaws_with_the_data_and_a_constant_place_warns(celsius):
    icy = celsius.copy()
    icy[:-12:12, 3], icy[:-12, 4] = 8.0, 20.0
    model = co.fit(icy[:-12], **QUICK)
    assert model.predict("2003-01").std[0, 3] == 0
    with pytest.warns(co.DataWarning, match="1 of the places, such as station='s04'.*Fit again"):
        later = model.update(icy[-12:])
    assert later.predict("2003-01").std[0, 3] > 0.5


def test_a_few_equal_values_are_no_constant(celsius):
    stuck = celsius.copy()
    stuck[:, 3], stuck[5:11, 3] = np.nan, 31.0
    assert co.fit(stuck, **QUICK).forecast(1).mean[0, 3].isnull()


def test_another_month_than_the_records_one_is_warned_of():
    months = fields.stations(360)
    model = co.fit(months[6:-12:12], **QUICK)
    model.update(months[-6:-5])
    with pytest.warns(co.DataWarning, match="stamped in Jul, but the data have Sep"):
        model.update(months[-4:-3])


def test_two_months_of_days_warn_of_a_forecast_a_month_on(celsius):
    days = celsius[:60].assign_coords(time=xr.date_range("2001-08-09", periods=60))
    model = co.fit(days, **QUICK)
    model.forecast(10)
    with pytest.warns(co.DataWarning, match="another season"):
        month = model.forecast(30).mean
    assert month[:10].notnull().any()
    assert month[-1].isnull().all()


def test_daily_cycles_that_change_are_no_running_means():
    data = fields.stations(600).assign_coords(time=xr.date_range("2001", periods=600, freq="6h"))
    hours = xr.DataArray(np.arange(600), dims="time")
    data = data.copy(data=np.random.default_rng(0).normal(size=data.shape))
    waves = 3 * np.cos(np.pi * hours) + 8.5 * np.cos(np.pi * hours / 2)
    assert co.fit(data + (hours / 300 - 1) * waves, **QUICK | {"n_modes": 1}).basis.notnull().all()

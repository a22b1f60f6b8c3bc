"""Each kind of bad value leaves the result that the data would give without it."""

import numpy as np
import pytest
import xarray as xr
from numpy.testing import assert_allclose

import climate_oilmm as co
from climate_oilmm.model.quality.gross_errors import gross_errors_in
from tests.model import fields
from tests.model.test_screening import QUICK, spoiled

pytestmark = pytest.mark.filterwarnings("error::climate_oilmm.DataWarning")
CELSIUS = (fields.stations() - 265).assign_attrs(units="degC")
INDEX = xr.DataArray(
    fields.red_noise(np.random.default_rng(7), 144, 0.8), {"time": CELSIUS.time}, name="index"
)


@pytest.fixture(scope="module")
def model():
    return co.fit(CELSIUS[:-36], **QUICK)


def rain(mean, dry=0.2):
    rng = np.random.default_rng(0)
    values = rng.gamma(2, mean / 2, CELSIUS.shape) * (rng.random(CELSIUS.shape) > dry)
    return CELSIUS.copy(data=values).rename("pr").drop_attrs(deep=False).assign_attrs(units="mm")


def test_a_typing_error_is_a_gap_in_every_view(model):
    wrong, gap = (spoiled(CELSIUS[-36:], (20, 4), value) for value in (202.0, np.nan))
    with pytest.warns(co.DataWarning, match="202 at"):
        filled = model.fill(wrong)
    clean = model.fill(gap)
    for view in lambda p: p.spatial_mean(), lambda p: p.regrid(4.0), lambda p: p.anomaly():
        assert_allclose(view(filled).mean, view(clean).mean, atol=1e-6)
    assert model.outliers(wrong)["value"][0] == 202


@pytest.mark.slow
@pytest.mark.parametrize("step", [-2, -1])
def test_a_hindcast_is_not_scored_against_a_typing_error(step):
    def skill(value):
        past = co.hindcast(spoiled(CELSIUS, (step, 4), value), start="2002-09", steps=1, **QUICK)
        return past.scores()

    with pytest.warns(co.DataWarning, match="202 at"):
        found = skill(202.0)
    xr.testing.assert_allclose(found, skill(np.nan), atol=1e-6)


@pytest.mark.slow
@pytest.mark.parametrize("value", [28.3, -9.99])
def test_a_bad_last_value_of_a_predictor_is_a_gap_in_a_fit(value):
    data = (CELSIUS + 2 * INDEX.shift(time=1, fill_value=0)).rename("t2m")
    with pytest.warns(co.DataWarning, match=f"'index' is {value} at 2002-12"):
        found = co.fit(data, predictors=spoiled(0.8 * INDEX, -1, value), **QUICK)
    without = co.fit(data, predictors=spoiled(0.8 * INDEX, -1, np.nan), **QUICK)
    assert_allclose(found.forecast(1).mean, without.forecast(1).mean)


@pytest.mark.parametrize("decay", [0.9, 0.4])
def test_eruptions_are_no_errors_but_a_repeated_code_is(decay):
    steps = np.arange(400)
    forcing = 0.01 * np.random.default_rng(0).normal(size=400)
    for start, peak in (50, -1.5), (220, -2.0), (330, -3.3):
        forcing[start:] += peak * decay ** steps[: 400 - start]
    assert not len(gross_errors_in(np.c_[forcing, -forcing]))
    padded = spoiled(0.8 * INDEX.values, slice(-5, None), -9.99)
    assert len(gross_errors_in(padded[:, None])) == 5


def test_a_bad_value_in_guidance_is_left_out():
    system = fields.grid()
    with pytest.warns(co.DataWarning, match="guidance.*2850 at 1995-03"):
        guided = co.fit(CELSIUS[:-1], guidance=spoiled(system, (50, 2, 2), 2850.0), **QUICK)
    with pytest.warns(co.DataWarning, match="guidance.*28.5 at 2002-12"):
        found = guided.forecast(1, guidance=spoiled(system, (-1, 2, 2), 28.5))
    assert_allclose(found.mean, guided.forecast(1, guidance=system).mean, atol=0.25)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("run", "factor", "offset"),
    [(slice(-36, None), 1.8, 32), (slice(90), 1.8, 32), (slice(40, 70), 1, 273.15)],
)
def test_years_on_another_scale_are_set_aside_in_a_fit(run, factor, offset):
    wrong = spoiled(CELSIUS, (run, 4), CELSIUS[run, 4] * factor + offset)
    with pytest.warns(co.DataWarning, match="are at station='s04'.*check its units"):
        found = co.fit(wrong, **QUICK)
    without = co.fit(spoiled(CELSIUS, (run, 4), np.nan), **QUICK)
    assert_allclose(found.forecast(2).mean, without.forecast(2).mean, atol=1e-6)


def test_years_in_fahrenheit_are_set_aside_in_an_update(model):
    new = CELSIUS[-36:]
    with pytest.warns(co.DataWarning, match="36 are at station='s04', from 2000-01"):
        found = model.update(spoiled(new, (slice(None), 4), new[:, 4] * 1.8 + 32))
    without = model.update(spoiled(new, (slice(None), 4), np.nan))
    assert_allclose(found.forecast(2).mean, without.forecast(2).mean, atol=1e-6)


def test_a_station_that_was_moved_is_left_alone(model):
    moved = spoiled(CELSIUS, (slice(-36, None), 4), CELSIUS[-36:, 4] + 3)
    assert co.fit(moved, **QUICK).forecast(1).mean.notnull().all()
    later = model.update(moved[-36:]).forecast(1).mean
    assert later[0, 4] > model.update(CELSIUS[-36:]).forecast(1).mean[0, 4] + 0.3


def test_one_fall_of_99_9_mm_is_rain_and_many_are_a_code():
    options = QUICK | {"distribution": "gamma"}
    light = rain(12)[:72]
    assert light.max() < 80
    co.fit(spoiled(light, (30, 4), 99.9), **options)
    for steps, code in (slice(30, 36), 99.9), (30, 999.9):
        with pytest.raises(co.InputError, match="missing-value code"):
            co.fit(spoiled(light, (steps, 4), code), **options)


def test_rain_in_metres_is_warned_of_where_dry_months_are_common():
    data = rain(80)
    model = co.fit(data[:-3], distribution="gamma", **QUICK)
    model.update(data[-3:])
    model.update(data[-3:].copy(data=data.values[-3:] / 2))
    with pytest.warns(co.DataWarning, match="far from the model's climatology"):
        model.update(data[-3:].copy(data=data.values[-3:] / 1000))


@pytest.mark.slow
def test_land_stored_as_zero_is_left_out_but_ice_and_deserts_stay():
    sea = (fields.grid(48) - 262).assign_attrs(units="degC")
    land = slice(None), 0, slice(3)
    with pytest.warns(co.DataWarning, match="is 0 at 3 of the places.*left out"):
        model = co.fit(spoiled(sea[:-1], land, 0.0), **QUICK)
    without = co.fit(spoiled(sea[:-1], land, np.nan), **QUICK)
    assert_allclose(model.forecast(1).regrid(2.0).mean, without.forecast(1).regrid(2.0).mean)
    model.update(spoiled(sea[-1:], land, 0.0))
    assert co.fit(spoiled(sea, land, -1.8), **QUICK).forecast(1).mean[0, 0, 0] == -1.8
    desert = spoiled(rain(80, dry=0)[:48], (slice(None), 4), 0.0)
    assert co.fit(desert, distribution="gamma", **QUICK).forecast(1).mean[0, 4] == 0


def test_a_station_that_begins_to_report_asks_for_a_new_fit():
    late = spoiled(CELSIUS[:48], (slice(-1), 4), np.nan)
    model = co.fit(late[:-2], **QUICK).update(late[-2:-1])
    with pytest.warns(co.DataWarning, match="station='s04'.*now report.*Fit again"):
        model.update(late[-1:])

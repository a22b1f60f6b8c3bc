"""Each forecast holds 100 times its valid month, plus its lead, so a misplaced one shows."""

import numpy as np
import pandas as pd
import pytest
import xarray as xr

from climate_oilmm.errors import InputError
from climate_oilmm.field import TimeAxis
from climate_oilmm.model.guidance.reading import read_forecasts

STARTS = pd.date_range("2001", periods=24, freq="MS")
LEADS = np.arange(4)


def axis(times, bounds=None, **attrs):
    return TimeAxis.from_coordinate(xr.Variable("time", times, attrs), bounds)


MONTHLY = axis(pd.date_range("2001", periods=36, freq="MS"))
JUNES = pd.date_range("2001-06", periods=3, freq="12MS")
SUMMERS = axis(JUNES, np.column_stack([JUNES, JUNES + pd.DateOffset(months=3)]))
BASE = xr.DataArray(
    100.0 * (np.arange(24)[:, None] + LEADS) + LEADS,
    {"init": STARTS, "lead": ("lead", LEADS, {"units": "months"})},
    ("init", "lead"),
    "t",
) + xr.DataArray([[-1.0, -1.0], [1.0, 1.0]], {"lat": [0.0, 1.0]}, ("member", "lat"))
BASE = BASE.rename("t").expand_dims(lon=[5.0, 6.0], axis=-1)
VALID = xr.DataArray(
    (STARTS.to_numpy().astype("M8[M]")[:, None] + LEADS).astype("M8[ns]"), dims=("init", "lead")
)
C3S = BASE.rename(init="forecast_reference_time", lead="forecastMonth", member="number")
C3S = C3S.assign_coords(forecastMonth=LEADS + 1)
IRI = {"units": "months since 1960-01-01", "calendar": "360"}
LAYOUTS = {
    "climpred": BASE,
    "lazy, turned": BASE.transpose().chunk(member=1),
    "from zero": BASE.assign_coords(lead=LEADS),
    "valid_time": BASE.assign_coords(lead=LEADS + 1, valid_time=VALID),
    "C3S": C3S,
    "C3S, stamped at the end": C3S.assign_coords(
        valid_time=(C3S.dims[:2], (VALID.values.astype("M8[M]") + 1).astype("M8[ns]"))
    ),
    "C3S, time": C3S.rename(forecast_reference_time="time"),
    "indexingDate": C3S.rename(forecast_reference_time="indexingDate").assign_coords(
        indexingDate=STARTS.strftime("%Y%m%d").astype(int)
    ),
    "NMME": BASE.rename(init="S", lead="L", member="M", lat="Y", lon="X").assign_coords(
        S=("S", 492.0 + np.arange(24), IRI), L=("L", LEADS + 0.5, {"units": "months"})
    ),
    "a start for each member": BASE.assign_coords(
        valid_time=VALID,
        start=(("init", "member"), STARTS.values[:, None] - np.array([0, 9], "m8[D]")),
    ).drop_vars(["init", "lead"]),
}


def leads_of(given, time=MONTHLY):
    (found,) = read_forecasts(given, time).values()
    return found.leads


def assert_placed(leads, expected=LEADS, starts=24):
    assert [at.lead for at in leads] == list(expected)
    for at in leads:
        assert len(at.time) == starts
        np.testing.assert_allclose(at.values - 100 * at.time.steps[:, None], at.lead, atol=1e-9)


@pytest.mark.parametrize("name", LAYOUTS)
def test_every_layout_gives_the_same_forecasts(name):
    assert_placed(leads_of(LAYOUTS[name]))


def test_one_start_one_lead_and_an_index():
    assert_placed(leads_of(BASE.isel(init=5)), starts=1)
    assert_placed(leads_of(C3S.isel(forecastMonth=2)), [2])
    assert_placed(leads_of(BASE.isel(init=5, lead=1).mean(["member", "lat", "lon"])), [1], 1)
    (at,) = leads_of(BASE.isel(lead=0, drop=True).rename(init="time"))
    assert np.isnan(at.lead)
    np.testing.assert_array_equal(at.time.steps, np.arange(24))


def test_months_along_time_get_their_leads_from_their_starts():
    januaries = BASE.assign_coords(valid_time=VALID)[::12]
    flat = januaries.stack(time=["init", "lead"]).reset_index("time").drop_vars("lead")
    flat = flat.assign_coords(time=flat["valid_time"].values).drop_vars("valid_time")
    assert_placed(leads_of(flat), starts=2)
    assert_placed(leads_of(flat[..., :4].assign_coords(init=STARTS[0])), starts=1)


def test_models_may_be_ragged_and_are_read_again_on_the_fitted_places():
    short = BASE.where((BASE.lead < 2) & (BASE.init > STARTS[3]))
    both = xr.concat([BASE, short], pd.Index(["long", "short"], name="model"))
    both = both.pad(member=(0, 1)).assign_attrs(units="degC")
    found = read_forecasts(both, MONTHLY)
    assert_placed(found["short"].leads, [0, 1], 20)
    assert read_forecasts(found, MONTHLY)["long"] is found["long"]
    layouts = {name: each.layout for name, each in found.items()}
    latest = (both.sel(model="long").isel(init=-1, lat=[1]) + 273.15).assign_attrs(units="K")
    (at, *_) = read_forecasts(latest, MONTHLY, layouts)["long"].leads
    np.testing.assert_allclose(at.values, [[np.nan, np.nan, 2300, 2300]])


def test_lagged_starts_count_by_their_members():
    on_time = C3S.isel(forecast_reference_time=[1]) + 1
    early = (on_time - 3).assign_coords(forecast_reference_time=[pd.Timestamp("2001-01-25")])
    lagged = xr.concat(
        [early.mean("number").expand_dims("number").pad(number=(0, 1)), on_time], C3S.dims[0]
    )
    assert_placed(leads_of(lagged), starts=1)


def test_daily_leads_make_whole_months_only():
    days = xr.DataArray(np.arange(70.0), {"step": pd.to_timedelta(np.arange(70), "D")})
    leads = leads_of(days.assign_coords(init=STARTS[0]))
    assert [(at.lead, at.values.item()) for at in leads] == [(0, 15), (1, 44.5)]


def test_a_season_is_the_mean_of_its_leads():
    with pytest.raises(InputError, match=r"init=guidance\['init'\].dt.month.isin\(\[5\]\)"):
        leads_of(BASE, SUMMERS)
    may = BASE.sel(init=BASE["init"].dt.month.isin([5]))
    with pytest.raises(InputError, match=r"attrs\['months_averaged'\] = '0 to 2'"):
        leads_of(may, axis(JUNES))
    for time in SUMMERS, axis(JUNES, months_averaged="0 to 2"):
        (at,) = leads_of(may, time)
        assert (at.lead, *at.time.steps) == (0, 0, 1)
        np.testing.assert_allclose(at.values[:, 0], [602, 1802])
    with pytest.raises(InputError, match="covers a whole step"):
        leads_of(may.isel(lead=[0, 1, 2]), SUMMERS)


@pytest.mark.parametrize("leads", [LEADS + 1, pd.to_timedelta(30 * LEADS + 30, "D")])
def test_leads_that_could_mean_two_things_are_refused_with_a_remedy(leads):
    guidance = BASE[:1].assign_coords(lead=leads)
    with pytest.raises(InputError, match="valid_time") as caught:
        leads_of(guidance)
    remedy = str(caught.value).split("the start: ")[1]
    assert_placed(leads_of(eval(remedy, {"guidance": guidance, "np": np})), starts=1)


@pytest.mark.parametrize(
    ("given", "time", "message"),
    [
        (BASE.rename(init="time"), MONTHLY, r"rename\(time='init'\)"),
        (BASE.isel(lead=0, drop=True), MONTHLY, "valid_time"),
        (BASE.isel(lead=0, init=0, drop=True), MONTHLY, "has no times"),
        (BASE.pad(member=(0, 1), constant_values=-9999), MONTHLY, "missing-value code"),
        (BASE.expand_dims(level=2), MONTHLY, "neither time nor space"),
        (BASE, axis(pd.date_range("2001", periods=99)), "the data are daily"),
        (BASE, axis(np.arange(9)), "of the data's kind"),
    ],
)
def test_what_cannot_be_placed_is_refused(given, time, message):
    with pytest.raises(InputError, match=message):
        leads_of(given, time)

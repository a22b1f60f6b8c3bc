import cftime
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from numpy.testing import assert_allclose, assert_array_equal

from climate_oilmm.errors import DataWarning, InputError
from climate_oilmm.field import Field
from tests.field.inputs import axis_of, end_stamped, grid, months

CALENDARS = ["standard", "proleptic_gregorian", "noleap", "360_day", "all_leap", "julian"]
EDGES = pd.date_range("1997-01-01", periods=61, freq="MS")
MIDDLES = EDGES[:-1] + (EDGES[1:] - EDGES[:-1]) / 2
MONTHLY = {
    "start": EDGES[:-1],
    "fifteenth": EDGES[:-1] + pd.Timedelta(days=14),
    "middle": MIDDLES,
    "middle day": MIDDLES.floor("D"),
    "last day": EDGES[1:] - pd.Timedelta(days=1),
    "last second": EDGES[1:] - pd.Timedelta(seconds=1),
}


@pytest.mark.parametrize("stamps", MONTHLY.values(), ids=MONTHLY)
def test_any_monthly_stamp_gives_the_same_steps_and_is_continued(stamps):
    axis = axis_of(stamps[:30])
    assert (axis.frequency, axis.steps_per_year) == ("monthly", 12)
    assert_array_equal(axis.steps, np.arange(30))
    assert_allclose(axis.year_phase, (np.arange(30) % 12 + 0.5) / 12)
    assert_array_equal(axis.following(30).stamps, stamps[30:])


@pytest.mark.parametrize("calendar", CALENDARS)
@pytest.mark.parametrize("freq", ["MS", "ME", "QS-DEC", "QE", "YS", "YE", "D", "5D", "6h"])
def test_every_calendar_continues_as_xarray_counts_it(calendar, freq):
    dates = xr.date_range("1599-12-01", periods=100, freq=freq, calendar=calendar, use_cftime=True)
    axis = axis_of(dates[:20])
    assert_array_equal(axis.steps, np.arange(20))
    assert_array_equal(axis.following(80).stamps, dates[20:])
    assert_array_equal(axis.at(dates[::-7]).steps, np.arange(100)[::-7])


@pytest.mark.parametrize("calendar", ["standard", "noleap", "360_day"])
def test_a_control_run_may_start_in_the_year_one(calendar):
    dates = xr.date_range("0001-01-01", periods=15, freq="MS", calendar=calendar, use_cftime=True)
    axis = axis_of(dates[:13])
    assert_array_equal(axis.month, dates[:13].month)
    assert_array_equal(axis.following(2).stamps, dates[13:])


@pytest.mark.parametrize(
    ("calendar", "days"), [("standard", 366), ("noleap", 365), ("360_day", 360)]
)
def test_the_phase_of_a_day_is_its_share_of_its_own_year(calendar, days):
    axis = axis_of(xr.date_range("2000-01-01", periods=days, calendar=calendar))
    assert_allclose(axis.year_phase, (np.arange(days) + 0.5) / days)
    assert (axis.frequency, axis.steps_per_day) == ("daily", 1)


def test_a_slice_of_times_is_refused_with_the_way_to_list_them():
    axis = axis_of(pd.date_range("2000-01-01", periods=5, freq="MS"))
    with pytest.raises(InputError, match=r"slice.*xr\.date_range"):
        axis.at(slice("2000", "2001"))


def test_hours_have_a_phase_of_the_day():
    axis = axis_of(pd.date_range("2000-01-01 06:00", periods=5, freq="6h"))
    assert_allclose(axis.day_phase, [0.25, 0.5, 0.75, 0, 0.25])
    assert (axis.frequency, axis.label(1)) == ("6-hourly", "2000-01-01 12:00")
    assert axis.at("2000-01-01 09:00").steps == 0.5


@pytest.mark.parametrize("calendar", ["noleap", "standard"])
def test_january_stamped_1_february_is_january(calendar):
    ds = end_stamped(calendar=calendar)
    axis = Field.from_xarray(ds).time
    assert (axis.month[0], axis.label(0)) == (1, "2000-01")
    edges = months(3, "2001-03-01", calendar).to_numpy()
    assert_array_equal(axis.following(2).stamps, edges[1:])
    assert_array_equal(axis.following(2).bounds()[:, 0], edges[:-1])
    assert axis.at("2000-02-01").steps == 1
    assert_array_equal(axis.at(ds.time[:2]).steps, [0, 1])
    assert axis.within(("2000", "2000")).sum() == 12


def test_a_date_of_another_type_is_not_taken_for_an_end_stamp():
    assert Field.from_xarray(end_stamped()).time.at(np.datetime64("2000-02-01")).steps == 1


def test_bounds_that_were_left_behind_are_missed_aloud():
    with pytest.warns(DataWarning, match="pass the Dataset"):
        Field.from_xarray(end_stamped().tas)


def test_days_stamped_at_their_end_are_the_days_before():
    days = pd.date_range("1999-12-31", periods=6)
    ds = grid(days[1:]).to_dataset().assign(time_bnds=(("time", "nb"), np.c_[days[:-1], days[1:]]))
    axis = Field.from_xarray(ds).time
    assert (axis.month[0], axis.label(0)) == (12, "1999-12-31")
    assert axis.at("2000-01-01").stamps == days[2]


@pytest.mark.parametrize("span", [2, 3])
def test_running_means_with_overlapping_bounds_are_monthly(span):
    bounds = np.c_[EDGES[:12], EDGES[span : 12 + span]]
    ds = grid(EDGES[1:13]).to_dataset().assign(time_bnds=(("time", "nb"), bounds))
    field = Field.from_xarray(ds)
    assert_array_equal(field.time.steps, np.arange(12))
    assert_array_equal(field.time.bounds(), bounds)
    assert_array_equal(Field.like(ds, field.layout, field.time).time.steps, np.arange(12))


def test_unsorted_and_absent_steps_are_at_their_true_times():
    data = grid(months(12)).isel(time=[7, 0, 1, 11, 2, 4])
    field = Field.from_xarray(data)
    assert_array_equal(field.time.steps, [0, 1, 2, 4, 7, 11])
    assert_array_equal(field.time[field.order].stamps, data.time)
    assert_array_equal(field.values[field.order], data.values.reshape(6, -1))


@pytest.mark.parametrize("freq", ["MS", "D", "12h"])
@pytest.mark.parametrize("season", [(6, 7, 8), (12, 1, 2)])
def test_one_season_a_year_continues_in_season(freq, season):
    dates = pd.date_range("2000-04-01", "2006-04-01", freq=freq)
    dates = dates[dates.month.isin(season)]
    past = dates < "2003-04-01"
    assert_array_equal(axis_of(dates[past]).following((~past).sum()).stamps, dates[~past])


def test_one_missing_month_is_not_a_season():
    axis = axis_of(months(17).delete(5))
    assert axis.following(1).month == 6


def test_one_value_a_year_is_annual_and_found_by_its_year():
    axis = axis_of(pd.date_range("1982-08-01", periods=9, freq="YS-AUG"))
    assert axis.frequency == "annual"
    for time in (1995, "1995", "1995-12-31"):
        assert axis.at(time).stamps == np.datetime64("1995-08-01")


@pytest.mark.parametrize(
    ("stamps", "attrs", "following", "first"),
    [
        ([19841001, 19841101, 19841201], {"units": "1"}, 19850101, "1984-10"),
        ([19840227, 19840228, 19840229], {}, 19840301, "1984-02-27"),
        ([1984022906, 1984022912, 1984022918], {}, 1984030100, "1984-02-29 06:00"),
        ([198410, 198411, 198412], {}, 198501, "1984-10"),
        ([1948, 1949, 1951], {}, 1952, "1948"),
        ([1990.875, 1990.958, 1991.042], {}, 1991.125, "1990-11"),
        ([0.0, 1.0, 2.0], {"units": "months since 1780-01-15 00:00:00"}, 3, "1780-01"),
        ([6.5, 7.5, 8.5], {"units": "months since 1960-01-01", "calendar": "360"}, 9.5, "1960-07"),
        ([0, 31, 59], {"units": "days since 2000-01-01", "calendar": "365_day"}, 90, "2000-01"),
    ],
)
def test_dates_written_as_numbers_are_read_and_continued(stamps, attrs, following, first):
    axis = axis_of(stamps, **attrs)
    assert axis.label(0) == first
    assert str(axis.dates[0]).replace("T", " ").startswith(first)
    assert_allclose(axis.following(1).stamps, following, rtol=1e-12)
    assert axis.following(1).stamps.dtype == np.array(stamps).dtype
    assert axis.at(first).steps == 0
    assert axis.at(stamps[1]).steps == 1


@pytest.mark.parametrize(
    "stamps",
    [
        ["2000-01", "2000-02", "2000-03"],
        pd.period_range("2000-01", periods=3, freq="M"),
        pd.date_range("2000-01-01", periods=3, freq="MS", tz="Asia/Tokyo"),
    ],
)
def test_text_periods_and_zoned_dates_are_dates(stamps):
    assert axis_of(stamps).following(1).stamps == np.datetime64("2000-04-01")


@pytest.mark.parametrize(("start", "step"), [(0, 1), (1_600_000_000, 86400), (0.3, 0.1), (0, 1e-9)])
def test_plain_numbers_give_the_same_steps_at_any_scale(start, step):
    counts = np.array([0, 1, 2, 5, 6])
    axis = axis_of(start + step * counts)
    assert_array_equal(axis.steps, counts)
    assert_allclose(axis.following(1).stamps, start + 7 * step)
    assert (axis.steps_per_year, axis.year_phase, axis.month) == (None, None, None)
    assert axis.within((start + 0.5 * step, start + 5.5 * step)).sum() == 3


def test_irregular_times_keep_their_spacing():
    times = np.array([0.0, 1.0, 2.37, 3.1, 5.55])
    axis = axis_of(times)
    assert (axis.regular, axis.frequency) == (False, "irregular")
    assert_allclose(axis.steps / axis.steps[1], times)


def test_dekads_are_irregular_and_continue_in_ten_days():
    starts = months(24).to_numpy()[:, None] + np.array([0, 10, 20], "timedelta64[D]")
    time = axis_of(starts.ravel())
    assert time.frequency == "irregular"
    assert time.following(1).stamps[0] == np.datetime64("2001-12-31")


def test_visits_about_a_month_apart_are_irregular():
    days = np.random.default_rng(0).integers(20, 40, 60).cumsum()
    axis = axis_of(pd.Timestamp("2000") + pd.to_timedelta(days, "D"))
    assert_allclose(axis.steps / axis.steps[-1], (days - days[0]) / np.ptp(days))


def test_a_first_day_stamped_just_before_midnight_is_the_day_meant():
    days = pd.date_range("2000", periods=4) + pd.to_timedelta([-3, 2, 0, 1], "s")
    assert axis_of(days).label(0) == "2000-01-01"


def test_thirty_day_steps_are_not_months():
    dates = pd.date_range("2000-01-01", periods=40, freq="30D")
    assert_array_equal(axis_of(dates[:30]).following(10).stamps, dates[30:])


def test_days_observed_at_changing_hours_are_days():
    hours = pd.to_timedelta([7, 7, 9, 7, 12, 8], "h")
    axis = axis_of(pd.date_range("2000-01-01", periods=6) + hours)
    assert axis.frequency == "daily"
    assert_array_equal(axis.steps, np.arange(6))


def test_rounding_in_stamps_is_kept_in_the_record_and_not_continued():
    exact = pd.date_range("2000-01-01", periods=12, freq="h")
    stamps = exact[:10] + pd.to_timedelta([0, 2, -2, 0, 1, 0, -1, 2, 0, 1], "s")
    axis = axis_of(stamps)
    assert_array_equal(axis.at_steps(np.arange(12)).stamps, stamps.append(exact[10:]))


def test_forecasts_pass_the_last_nanosecond_date():
    axis = axis_of(pd.date_range("2255", periods=5, freq="YS", unit="ns"))
    assert axis.following(10).stamps[-1] == np.datetime64("2269-01-01")


def test_any_day_of_a_month_means_that_month():
    axis = axis_of(months(24, calendar="360_day"))
    for time in ("2003-03-31", "2003-03", np.datetime64("2003-03-31"), pd.Timestamp("2003-03-09")):
        assert axis.at(time).stamps == cftime.Datetime360Day(2003, 3, 1)


@pytest.mark.parametrize(
    "period",
    [("1998", "1999"), (1998, 1999), slice("1998-01-20", "1999-12-01"), (EDGES[12], EDGES[35])],
)
def test_a_period_includes_both_its_ends(period):
    assert_array_equal(np.flatnonzero(axis_of(MIDDLES).within(period)), np.arange(12, 36))


@pytest.mark.parametrize(
    ("stamps", "message"),
    [
        (months(5)[[0, 1, 2, 2, 3]], "repeats the stamp 2000-03-01.*drop_duplicates"),
        (months(9).insert(3, pd.Timestamp("2000-03-16")), "2000-03-01 and 2000-03-16"),
        (months(4).insert(2, pd.NaT), "no value at position 2"),
        (["01/02/2000", "02/02/2000"], "not all ISO dates"),
        (months(0), "holds no times"),
    ],
)
def test_unusable_stamps_are_named(stamps, message):
    with pytest.raises(InputError, match=message):
        axis_of(stamps)


def test_times_of_the_wrong_kind_are_refused():
    days = axis_of(xr.date_range("2000-01-01", periods=5, calendar="noleap"))
    for time, message in [("2000-02-29", "noleap"), ("June", "Cannot read"), (3, "not a time")]:
        with pytest.raises(InputError, match=message):
            days.at(time)
    with pytest.raises(InputError, match="plain numbers"):
        axis_of([0, 1, 2]).at("2000")
    with pytest.raises(InputError, match="a start and an end"):
        days.within("2000")


@pytest.mark.parametrize("decode", [True, False])
@pytest.mark.parametrize(
    ("units", "first", "per_hour", "hours"),
    [
        ("days since 1900-01-01", 43_000, 1 / 24, 1),
        ("days since 1900-01-01", 32_760, 1 / 24, 1),
        ("days since 1800-01-01", 80_000 + 1 / 48, 1 / 24, 1),
        ("days since 1900-01-01", 43_000, 1 / 24, 2),
        ("seconds since 1970-01-01", 1_599_998_400, 3600, 1),
    ],
)
def test_hours_rounded_by_float32_are_hours(units, first, per_hour, hours, decode):
    exact = first + np.arange(403) * per_hour * hours
    data = grid(exact.astype(np.float32)).to_dataset()
    data.time.attrs["units"] = units
    data = xr.decode_cf(data, decode_times=decode)
    field = Field.from_xarray(data.isel(time=slice(400)))
    assert field.time.frequency == ("hourly" if hours == 1 else "2-hourly")
    assert_array_equal(field.time.steps, np.arange(400))
    assert_array_equal(field.time.stamps, data.time[:400])
    assert_array_equal(field.time.at(data.time[398:].values).steps, np.arange(398, 403))
    assert Field.like(data.isel(time=[401]), field.layout, field.time).time.steps == [401]


@pytest.mark.parametrize("later", [np.timedelta64(6, "h"), np.timedelta64(14, "D")])
def test_monthly_variables_that_were_merged_with_unlike_stamps_are_refused(later):
    merged = xr.merge([grid(), grid(months(6) + later).rename("pr")], join="outer")
    for names in ("pr", ["tas", "pr"]):
        with pytest.raises(InputError, match=r"one value a month.*resample\(time='MS'\)"):
            Field.from_xarray(merged, names)
    with xr.set_options(use_flox=False, use_numbagg=False):  # They would compile for seconds.
        mended = merged.resample(time="MS").mean()
    assert Field.from_xarray(mended, "pr").time.frequency == "monthly"
    assert len(Field.from_xarray(merged.fillna(0), "pr").time) == 12


@pytest.mark.parametrize("units", ["year A.D.", "years AD", "yr CE", "decimal_year", "Year (C.E.)"])
@pytest.mark.parametrize("first", [850, 2001])
def test_decimal_years_are_months_however_their_units_are_spelled(units, first):
    data = grid(first + (np.arange(30) + 0.5) / 12)
    data["time"].attrs["units"] = units
    time = Field.from_xarray(data).time
    assert time.frequency == "monthly"
    assert_array_equal(time.month, np.arange(30) % 12 + 1)


def test_years_before_the_present_are_not_dates():
    data = grid(2001 + np.arange(30) / 12)
    data["time"].attrs["units"] = "years BP"
    assert Field.from_xarray(data).time.month is None


def test_stamps_lie_within_the_months_that_short_bounds_stand_for():
    stamps = EDGES - pd.Timedelta(hours=6)
    bounds = np.column_stack([stamps, stamps + pd.Timedelta(hours=24)])
    data = grid(stamps).to_dataset().assign_coords(time_bnds=(("time", "bnds"), bounds))
    time = Field.from_xarray(data).time
    assert_array_equal(time.stamps, EDGES)
    assert_array_equal(time.following(3).stamps, time.following(3).bounds()[:, 0])

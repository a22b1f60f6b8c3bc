"""GRIB files, written here with ecCodes, are dated by what their values stand for."""

import re

import numpy as np
import pandas as pd
import pytest
import xarray as xr

from climate_oilmm.errors import DataWarning, InputError
from climate_oilmm.field import Field
from climate_oilmm.files.opening import open_files, open_forecasts

eccodes = pytest.importorskip("eccodes")

GRID = {
    "Ni": 3,
    "Nj": 2,
    "latitudeOfFirstGridPointInDegrees": 0,
    "latitudeOfLastGridPointInDegrees": -2,
    "longitudeOfFirstGridPointInDegrees": 0,
    "longitudeOfLastGridPointInDegrees": 4,
}
MONTHS = pd.date_range("2001", periods=4, freq="MS")


def write(path, messages, edition=2, values=None):
    """Write (start of the forecast, keys) pairs, the first with the value 0, the next with 1."""
    with path.open("wb") as file:
        for value, (began, keys) in enumerate(messages):
            message = eccodes.codes_grib_new_from_samples(f"regular_ll_sfc_grib{edition}")
            when = {"dataDate": int(f"{began:%Y%m%d}"), "dataTime": began.hour * 100}
            for key, entry in (GRID | when | keys).items():
                eccodes.codes_set(message, key, entry)
            own = np.full(6, float(value)) if values is None else values[value]
            eccodes.codes_set_values(message, own)
            eccodes.codes_write(message, file)
            eccodes.codes_release(message)
    return path


def over(start, end, kind="avg"):
    return {"stepType": kind, "stepRange": f"{start}-{end}"}


def labels(*paths):
    field = Field.from_xarray(open_files(paths))
    np.testing.assert_array_equal(field.values[:, 0], np.arange(len(field.time)) * (len(paths) < 2))
    return [field.time.label(i) for i in range(len(field.time))]


def in_python(path):
    return xr.open_dataset(path, engine="cfgrib", indexpath="", decode_timedelta=True)


def era5(months, names=("tp",), early=6, hours=12):
    """Monthly means as ERA5 stamps them: rain by its first forecast, in the month before."""
    rain = {"paramId": 228, "timeRangeIndicator": 130, "P1": 0, "P2": hours}
    keys = {"tp": rain, "t2m": {"paramId": 167, "timeRangeIndicator": 123}}
    return [
        (month - pd.Timedelta(hours=early * (name == "tp")), keys[name])
        for month in months
        for name in names
    ]


@pytest.mark.slow
@pytest.mark.parametrize("edition", [1, 2])
@pytest.mark.parametrize("kind", ["avg", "accum"])
@pytest.mark.parametrize("starts", [1, 2, 4], ids=["steps", "times by steps", "times"])
def test_a_day_s_mean_or_sum_is_dated_by_that_day(tmp_path, starts, kind, edition):
    days = 4 // starts
    messages = [
        (began, over(24 * day, 24 * day + 24, kind))
        for began in pd.date_range("2001", periods=starts, freq=f"{days}D")
        for day in range(days)
    ]
    path = write(tmp_path / "days.grib", messages, edition)
    assert labels(path) == [f"2001-01-0{day}" for day in (1, 2, 3, 4)]


def test_monthly_means_are_dated_by_their_months_in_one_file_or_many(tmp_path):
    messages = [(month, over(0, 24 * month.days_in_month)) for month in MONTHS]
    expected = [f"{month:%Y-%m}" for month in MONTHS]
    assert labels(write(tmp_path / "all.grib", messages)) == expected
    files = [write(tmp_path / f"{i}.grib", [message]) for i, message in enumerate(messages)]
    assert labels(*files) == expected


def test_the_months_of_a_seasonal_forecast_are_those_that_it_names(tmp_path):
    local = {"setLocalDefinition": 1, "localDefinitionNumber": 16, "marsType": "fcmean"}
    messages = [
        (MONTHS[0], local | {"verifyingMonth": 200100 + month, "step": 24 * days})
        for month, days in ((1, 31), (2, 59), (3, 90))
    ]
    assert labels(write(tmp_path / "s.grib", messages, 1)) == ["2001-01", "2001-02", "2001-03"]


def test_times_by_steps_are_read_along_valid_time_unless_they_overlap(tmp_path):
    starts = pd.date_range("2001", periods=2, freq="12h")
    messages = [(began, {"step": step}) for began in starts for step in (6, 12)]
    hours = ["01 06:00", "01 12:00", "01 18:00", "02 00:00"]
    assert labels(write(tmp_path / "a.grib", messages)) == [f"2001-01-{hour}" for hour in hours]
    messages = [(began, {"step": step}) for began in starts for step in (6, 18)]
    with pytest.raises(InputError, match="dimension 'step'"):
        labels(write(tmp_path / "b.grib", messages))


def test_running_totals_warn(tmp_path):
    messages = [(MONTHS[0], over(0, end, "accum")) for end in (24, 48, 72)]
    with pytest.warns(DataWarning, match="running totals"):
        assert labels(write(tmp_path / "rain.grib", messages))[0] == "2001-01-02"


@pytest.mark.parametrize(("early", "hours"), [(6, 12), (-6, 12), (0, 24)])
def test_a_reanalysis_s_monthly_means_are_their_own_months(tmp_path, early, hours):
    path = write(tmp_path / "tp.grib", era5(MONTHS, early=early, hours=hours), 1)
    opened = in_python(path)
    opened.to_netcdf(tmp_path / "tp.nc")
    saved = open_files([tmp_path / "tp.nc"])
    for data in (open_files([path]), opened, opened.tp, opened.reset_coords(drop=True), saved):
        time = Field.from_xarray(data).time
        np.testing.assert_array_equal(time.stamps, MONTHS)
        np.testing.assert_array_equal(time.bounds()[:, 1], MONTHS.shift(1))
    one = Field.like(opened.isel(time=2), Field.from_xarray(opened).layout, time)
    assert one.time.label(0) == "2001-03"


@pytest.mark.parametrize(
    "messages",
    [
        [(day, over(24, 48, "accum")) for day in pd.date_range("2001", periods=4)],
        [(MONTHS[0], over(24 * day, 24 * day + 24)) for day in range(4)],
        [(day, {"step": 48}) for day in pd.date_range("2001", periods=4)],
    ],
    ids=["second days", "steps", "instants"],
)
def test_python_and_the_command_agree(tmp_path, messages):
    path = write(tmp_path / "a.grib", messages)
    ours, theirs = (Field.from_xarray(data).time for data in (open_files([path]), in_python(path)))
    np.testing.assert_array_equal(theirs.stamps, ours.stamps)
    np.testing.assert_array_equal(theirs.bounds(), ours.bounds())


@pytest.mark.parametrize(
    "messages",
    [
        [(month, over(0, 24 * month.days_in_month)) for month in MONTHS],
        [
            (began, over(hour, hour + 1, "accum"))
            for began in pd.date_range("2001", periods=2, freq="3h")
            for hour in range(3)
        ],
    ],
    ids=["months", "hours"],
)
def test_the_advice_for_starts_by_steps_gives_the_whole_record(tmp_path, messages):
    path = write(tmp_path / "a.grib", messages)
    with pytest.raises(InputError, match="along one time") as refusal:
        Field.from_xarray(in_python(path))
    field = Field.from_xarray(eval(str(refusal.value).split(": ")[-1], {"ds": in_python(path)}))
    np.testing.assert_array_equal(field.values[:, 0], np.arange(len(messages)))
    np.testing.assert_array_equal(field.time.bounds(), open_files([path]).time_bnds)


def test_times_that_the_user_has_set_are_kept(tmp_path):
    opened = in_python(write(tmp_path / "tp.grib", era5(MONTHS), 1))
    own = MONTHS.shift(12)
    np.testing.assert_array_equal(
        Field.from_xarray(opened.assign_coords(time=own)).time.stamps, own
    )


def test_fields_that_are_stamped_differently_join_as_the_error_advises(tmp_path):
    path = write(tmp_path / "both.grib", era5(MONTHS, ("t2m", "tp")), 1)
    with pytest.raises(InputError, match="'t2m', 'tp'") as refusal:
        open_files([path])
    advised = re.findall(r"--variable (\w+)", str(refusal.value))
    np.testing.assert_array_equal(open_files([path], advised).t2m[:, 0, 0], [0, 2, 4, 6])
    field = Field.from_xarray(open_files([path], ["t2m", "tp"]), ["t2m", "tp"])
    np.testing.assert_array_equal(field.time.stamps, MONTHS)
    np.testing.assert_array_equal(field.values[:, [0, -1]].ravel(), np.arange(8))


def test_fields_of_other_months_are_not_joined(tmp_path):
    path = write(tmp_path / "both.grib", era5(MONTHS, ["t2m"]) + era5(MONTHS[1:]), 1)
    with pytest.raises(InputError, match="Name one, as in --variable t2m"):
        open_files([path], ["t2m", "tp"])


@pytest.mark.parametrize("edition", [1, 2])
@pytest.mark.parametrize("share", [0.1, 0.6, 0.99])
@pytest.mark.parametrize("opener", [open_files, open_forecasts])
def test_a_file_that_was_cut_short_is_refused(tmp_path, opener, share, edition):
    path = write(tmp_path / "a.grib", [(month, {}) for month in MONTHS], edition)
    path.write_bytes(path.read_bytes()[: int(share * path.stat().st_size)])
    with pytest.raises(InputError, match="cut short"):
        opener([path])

import numpy as np
import pytest
import xarray as xr

from climate_oilmm.errors import DataWarning, InputError
from climate_oilmm.field import Block, Layout, TimeAxis
from climate_oilmm.regridding.climatology import read_climatology
from tests.regridding.places import grid

LAYOUT = Layout(
    (Block("t", {"units": "K"}, grid([1.0, 0], [350.0, 351]), ("time", "lat", "lon")),),
    "time",
    False,
)
MAP = xr.DataArray([[2.0, 3], [0, 1]], {"lat": [0.0, 1], "lon": [-10.0, -9]}, name="t")
PLACES = np.arange(4)


def axis(start, periods, freq, **options):
    dates = xr.date_range(start, periods=periods, freq=freq, **options)
    return TimeAxis.from_coordinate(xr.Variable("time", dates))


def along(dim, labels, values):
    return MAP + xr.DataArray(values, {dim: labels})


MONTHS = np.arange(1, 13)
MONTHLY = along("month", MONTHS, 10.0 * MONTHS)
WINTER = axis("2030-11", 4, "MS")


@pytest.mark.parametrize(
    "climatology",
    [
        MONTHLY,
        MONTHLY.isel(month=[1, 0, 11, 10]),
        MONTHLY.drop_vars("month").to_dataset(name="normal"),
        MONTHLY.rename(month="time"),
        (MONTHLY - 273.15).assign_attrs(units="degC"),
        along("time", axis("1990-07", 12, "ME").stamps, 10.0 * np.roll(MONTHS, 6)),
        along("time", axis("2030-10", 5, "MS").stamps, [0.0, 110, 120, 10, 20]),
    ],
)
def test_each_time_gets_its_own_month_at_each_place(climatology):
    expected = np.add.outer([110, 120, 10, 20], PLACES)
    np.testing.assert_allclose(read_climatology(climatology, LAYOUT, WINTER), expected)


def test_a_map_holds_at_all_times():
    np.testing.assert_array_equal(read_climatology(MAP, LAYOUT, WINTER), [PLACES] * 4)


def test_a_gap_in_one_month_stays_there():
    values = read_climatology(MONTHLY.where(MONTHLY != 120), LAYOUT, WINTER)
    assert np.argwhere(np.isnan(values)).tolist() == [[1, 0]]


def test_days_follow_a_smooth_line_that_keeps_the_monthly_means():
    cycle = 10 * np.cos(MONTHS * np.pi / 6)
    days = axis("2001", 360, "D", calendar="360_day")
    values = read_climatology(along("month", MONTHS, cycle), LAYOUT, days)[:, 0]
    np.testing.assert_allclose(values.reshape(12, 30).mean(axis=1), cycle, atol=1e-9)
    assert np.abs(np.diff(values)).max() < 0.2


def test_longer_steps_take_the_mean_over_their_days():
    days = along("dayofyear", np.arange(1, 366), np.arange(1.0, 366))
    assert read_climatology(days, LAYOUT, WINTER)[2:, 0] == pytest.approx([16, 45.5])
    assert read_climatology(days, LAYOUT, axis("2024-12-30", 3, "D"))[:, 0].tolist() == [
        365,
        365,
        1,
    ]
    spring = read_climatology(MONTHLY, LAYOUT, axis("2001-03", 8, "QS-DEC"))[0, 0]
    assert spring == pytest.approx(40)


def test_a_yearly_value_of_unknown_season_is_not_guessed_at():
    with pytest.raises(InputError, match="which part of"):
        read_climatology(MONTHLY, LAYOUT, axis("2001", 3, "YS"))


def test_the_loss_of_the_daily_cycle_is_pointed_out():
    with pytest.warns(DataWarning, match="no daily cycle"):
        read_climatology(MONTHLY, LAYOUT, axis("2001", 8, "6h"))


@pytest.mark.parametrize(
    ("climatology", "message"),
    [
        (MONTHLY.assign_attrs(units="mm"), "'mm'"),
        (MONTHLY.assign_coords(month=MONTHS - 1), "from 1 to 12"),
        (MONTHLY.isel(month=slice(6)), "lacks month 11"),
        (MONTHLY.isel(lon=[0]), "absent.*longitude=351|absent.*lon=351"),
        (MONTHLY.expand_dims(level=2), "'level'"),
        (along("time", axis("1990", 24, "MS").stamps, np.zeros(24)), "lacks 2030-11"),
        (np.zeros(4), "xarray"),
    ],
)
def test_a_climatology_that_does_not_fit_is_refused(climatology, message):
    with pytest.raises(InputError, match=message):
        read_climatology(climatology, LAYOUT, WINTER)

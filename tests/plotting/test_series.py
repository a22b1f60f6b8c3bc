import cftime
import matplotlib.pyplot as plt
import numpy as np
import pytest
import xarray as xr

from climate_oilmm.field import TimeAxis
from climate_oilmm.plotting.series import draw_line, label_time


def drawn(stamps):
    time = TimeAxis.from_coordinate(xr.Variable("time", np.asarray(stamps)))
    ax = plt.figure().add_subplot()
    draw_line(ax, time, np.arange(len(time)))
    label_time(ax, time)
    return ax


@pytest.mark.parametrize(
    ("frequency", "periods", "label", "step"),
    [("YS", 100, "1640", 40), ("MS", 30, "1601-01", 12), ("D", 5, "1600-01-03", 2)],
)
def test_ticks_follow_a_model_calendar(frequency, periods, label, step):
    start = cftime.Datetime360Day(1600, 1, 1)
    ax = drawn(xr.date_range(start, periods=periods, freq=frequency, calendar="360_day"))
    ticks = {text.get_text(): text.get_position()[0] for text in ax.get_xticklabels()}
    assert ticks[label] == ax.lines[0].get_xdata()[step]


def test_plain_numbers_are_kept_and_absent_steps_break_the_line():
    x, y = drawn([0, 1, 2, 3, 7, 8]).lines[0].get_data()
    assert list(x[np.isfinite(y)]) == [0, 1, 2, 3, 7, 8]
    assert list(np.flatnonzero(np.isnan(y))) == [4]

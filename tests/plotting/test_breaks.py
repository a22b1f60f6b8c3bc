import numpy as np
import pytest
import xarray as xr

import climate_oilmm as co

MOVED = r"$\frac$ hill"
AT, SIZE, NOISE = 100, 2.0, 0.2


@pytest.fixture(scope="module")
def data():
    """Shared weather, and a step in the second variable of one station."""
    rng = np.random.default_rng(0)
    values = 2 * rng.normal(size=(2, 180, 1)) + NOISE * rng.normal(size=(2, 180, 12))
    values[1, AT:, 3] += SIZE
    values[1, 40:50, 3] = np.nan
    coords = {
        "time": xr.date_range("1980", periods=180, freq="MS"),
        "station": [*"abc", MOVED, *"defghijk"],
        "lat": ("station", rng.uniform(40, 41, 12)),
        "lon": ("station", rng.uniform(10, 11, 12)),
    }
    fields = [(("time", "station"), each, {"units": "K"}) for each in values]
    return xr.Dataset(dict(zip(["tmax", "tmin"], fields, strict=True)), coords)


@pytest.fixture(scope="module")
def model(data):
    return co.fit(data, ["tmax", "tmin"], n_modes=2)


def test_the_residuals_keep_the_step_and_lose_the_weather(model, data):
    figure = model.plot.breaks(data, variable="tmin", station=MOVED)
    figure.draw_without_rendering()  # Fails if the name is read as mathtext.
    (ax,) = figure.axes
    dots, level, rule = ax.lines
    truth = -SIZE * (np.arange(180) < AT)
    assert MOVED in ax.get_title("left")
    assert rule.get_xdata()[0] == data.time.values[AT]
    np.testing.assert_allclose(level.get_ydata(), truth, atol=0.15)
    assert np.isnan(dots.get_ydata()).sum() == 10
    assert np.sqrt(np.nanmean((dots.get_ydata() - truth) ** 2)) < 1.5 * NOISE


def test_a_station_without_breaks_has_one_level(model, data):
    _, level = model.plot.breaks(data, variable="tmax", station=MOVED).axes[0].lines
    assert not level.get_ydata().any()


def test_what_cannot_be_drawn_is_refused(model, data):
    with pytest.raises(co.InputError, match="Name the station"):
        model.plot.breaks(data)
    with pytest.raises(co.InputError, match="whole network"):
        model.plot.breaks(data.where(data.station == "a"), station="a")
    with pytest.raises(co.InputError, match="No breaks were looked for"):
        co.fit(data.tmax, n_modes=1, breaks=False).plot.breaks(data.tmax, station="a")

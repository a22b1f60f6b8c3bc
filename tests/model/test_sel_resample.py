"""Selections, means over periods and regional means of reductions, beside xarray's."""

import numpy as np
import pytest
import xarray as xr

import climate_oilmm as co
from benchmarks.synthetic import weather
from climate_oilmm.model.prediction import evaluation


@pytest.fixture(scope="module")
def grid():
    return co.fit(weather(8, (4, 5), seed=0), n_modes=2, progress=False).forecast(7)


@pytest.fixture(scope="module")
def record():
    return weather(3, 6, freq="D", seed=0)[:-10].assign_coords(station=list("abcdef"))


@pytest.fixture(scope="module")
def model(record):
    return co.fit(record, n_modes=1, progress=False)


@pytest.fixture(scope="module")
def days(model):
    return model.forecast(75)


def degree_days(values, axis):
    return (18 - values).clip(0).sum(axis)


def test_selections_are_those_of_the_results(grid):
    lat, lon, time = (grid.mean[name].values for name in ("lat", "lon", "time"))
    sites = {"lat": xr.DataArray(lat[:2], dims="site"), "lon": xr.DataArray(lon[2:4], dims="site")}
    for labels in (
        {"time": slice(time[1], time[3]), "lon": lon[[3, 0]]},
        {"lat": lat[1] + 0.01, "lon": lon[2], "method": "nearest"},
        {"lat": lat[2], "time": time[[4, 1]]},
        sites,
    ):
        chosen = grid.sel(**labels)
        xr.testing.assert_allclose(chosen.std, grid.std.sel(**labels))
        xr.testing.assert_allclose(chosen.sample(2), grid.sample(2).sel(**labels))
        xr.testing.assert_allclose(chosen.terciles(), grid.terciles().sel(**labels), atol=2e-3)
        assert chosen.to_dataset()


def test_one_place_takes_maps_and_data_of_all_places(days, record):
    station = record.station.values[2]
    one = days.sel(station=station)
    chance = days.exceedance(record[0]).sel(station=station)
    np.testing.assert_allclose(one.exceedance(record[0]), chance, atol=2e-3)
    lines = one.plot.series(record, history=5).axes[0].lines
    (drawn,) = [line.get_ydata() for line in lines if line.get_label() == "Data"]
    np.testing.assert_allclose(drawn, record[-5:, 2], rtol=1e-5)


def test_levels_are_selected():
    air = weather(4, (3, 3), seed=0)
    data = xr.concat([air, air - 20, 2 * air], "level").assign_coords(level=[850, 500, 200])
    outlook = co.fit(data, level_dim="level", n_modes=1, progress=False).forecast(2)
    for labels in ({"level": 500}, {"level": [200, 850], "lat": air.lat.values[1]}):
        xr.testing.assert_allclose(outlook.sel(labels).mean, outlook.mean.sel(labels))


def test_a_selection_of_filled_data_keeps_its_flags(model, record):
    gappy = record[-20:].where(record.time != record.time[-3])
    one = model.fill(gappy).sel(station=record.station.values[2]).to_dataset()
    assert one[f"{record.name}_filled"].values.nonzero()[0].tolist() == [17]


def test_seasons_are_every_third_running_mean(grid):
    running = grid.rolling_mean(3).to_dataset().isel(time=[0, 3])
    xr.testing.assert_allclose(grid.resample(3).to_dataset(), running)
    xr.testing.assert_allclose(grid.resample("QS").to_dataset(), running)
    xr.testing.assert_allclose(grid.resample(3).rolling_mean(2).std, grid.resample(6).std)


def test_runs_start_again_after_a_hole(grid):
    time = grid.mean.time.values
    pairs = grid.sel(time=time[[0, 1, 2, 4, 5]]).resample(2)
    np.testing.assert_array_equal(pairs.mean.time, time[[1, 5]])


@pytest.mark.parametrize(("frequency", "fewest"), [("MS", 28), ("W", 7), ("10D", 10)])
def test_only_whole_periods_are_averaged(days, frequency, fewest):
    periods = days.mean.resample(time=frequency)
    sizes = periods.count()[:, 0].values
    result = days.resample(frequency)
    np.testing.assert_allclose(result.mean, periods.mean()[sizes >= fewest], rtol=1e-5)
    lengths = np.diff(result.to_dataset().time_bnds).ravel() / np.timedelta64(1, "D")
    np.testing.assert_array_equal(lengths, sizes[sizes >= fewest])


@pytest.mark.slow
def test_a_reduction_is_averaged_member_by_member(days, monkeypatch):
    days = days.sel(time=days.mean.time[:30])
    people = days.mean[0].drop_vars("time").copy(data=[5.0, 0, 1, 1, 9, 2])
    members = days.sample(400).reduce(degree_days, "time").weighted(people).mean("station")
    # One station in each band.
    monkeypatch.setattr(evaluation, "BLOCK_VALUES", 20_000)
    region = days.reduce(degree_days).spatial_mean(people)
    np.testing.assert_allclose(region.sample(400)[:, 0], members, rtol=1e-5)
    np.testing.assert_allclose(region.std, members.std(), rtol=0.15)


def test_a_regional_mean_of_totals_is_the_total_of_a_regional_mean(grid):
    first = grid.reduce(np.sum, steps=3).spatial_mean().sel(time=grid.mean.time[-1])
    last = grid.spatial_mean().reduce(np.sum, steps=3).sel(time=grid.mean.time[-1])
    for result in (lambda p: p.std, lambda p: p.climatology, lambda p: p.terciles()):
        np.testing.assert_allclose(result(first), result(last), rtol=1e-4, atol=2e-3)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda p: p.sel(station=1), "no dimension 'station'"),
        (lambda p: p.sel(time="1800-01"), "'time' runs from"),
        (lambda p: p.sel(lat=slice(200, 300)), "empty"),
        (lambda p: p.resample("W"), "finer than monthly"),
        (lambda p: p.resample("YS"), "no whole period"),
        (lambda p: p.resample("season"), "not a frequency"),
        (lambda p: p.resample(8), "no 8 consecutive"),
    ],
)
def test_bad_requests_are_explained(grid, call, message):
    with pytest.raises(co.InputError, match=message):
        call(grid)

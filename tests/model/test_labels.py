"""Layouts, calendars and metadata, from the input to the results."""

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from numpy.testing import assert_allclose, assert_array_equal

import climate_oilmm as co
from tests.model import fields
from tests.model.fields import rms

N = 48


@pytest.fixture(scope="module")
def small():
    return fields.grid(N, (4, 5))


@pytest.fixture(scope="module")
def usual(small):
    return co.fit(small, n_modes=2)


@pytest.mark.slow
@pytest.mark.parametrize(
    "arranged",
    [
        lambda d: d.isel(lat=slice(None, None, -1)),
        lambda d: d.transpose("lon", "lat", "time"),
        lambda d: d.expand_dims(level=[850], axis=1),
        lambda d: d.stack(cell=["lat", "lon"]),
        lambda d: d.rename(time="valid_time", lat="latitude", lon="longitude"),
    ],
    ids=["descending", "time last", "one level", "stacked", "renamed"],
)
def test_the_inputs_own_layout_comes_back(small, usual, arranged):
    data = arranged(small)
    model = data.oilmm.fit(n_modes=2)
    xr.testing.assert_equal(model.fill(data).mean, data)
    xr.testing.assert_allclose(model.reconstruct(), arranged(usual.reconstruct()), atol=1e-4)
    xr.testing.assert_allclose(model.forecast(2).mean, arranged(usual.forecast(2).mean), atol=1e-3)
    assert model.forecast(2).sample(2).dims == ("member", *data.dims)
    assert model.forecast(2).regrid(5.0).spatial_mean().terciles().notnull().all()


def test_dimensions_without_coordinates_stay_without(small):
    data = xr.DataArray(small.values, dims=("time", "y", "x"))
    model = data.oilmm.fit(n_modes=2)
    assert model.reconstruct().dims == data.dims
    assert set(model.basis.coords) == {"mode"}
    assert_array_equal(model.forecast(2).mean["time"], [N, N + 1])


def test_new_data_are_aligned_by_label(small):
    data = small.assign_coords(lon=small.lon - 10)
    model, new = data[:-2].oilmm.fit(n_modes=2), data[-2:]
    other = new.assign_coords(lon=new.lon % 360).sortby("lon").isel(lat=slice(None, None, -1)).T
    xr.testing.assert_allclose(model.transform(other), model.transform(new))
    xr.testing.assert_equal(model.fill(other).mean, new)
    xr.testing.assert_allclose(model.update(other).latents, model.update(new).latents)


def test_stations_may_be_reordered_or_absent(gappy, gappy_model):
    some = gappy[-12:, ::-2]
    expected = gappy_model.fill(some.reindex(station=gappy["station"]).drop_vars(["lat", "lon"]))
    xr.testing.assert_allclose(gappy_model.fill(some).mean, expected.mean)


def test_new_data_in_other_units_are_converted_or_refused(small, usual):
    celsius = (small - 273.15).assign_attrs(units="degC")
    xr.testing.assert_allclose(usual.transform(celsius), usual.transform(small))
    filled = usual.fill(celsius).mean
    assert_allclose(filled, small)
    assert filled.attrs["units"] == "K"
    with pytest.raises(co.InputError, match="'Pa'"):
        usual.update(small[-1:].assign_attrs(units="Pa"))


@pytest.mark.parametrize("attrs", [{}, {"units": "K"}], ids=["no units", "stale units"])
def test_new_data_whose_units_are_mislabelled_are_queried(small, usual, attrs):
    celsius = (small[-1:] - 273.15).drop_attrs(deep=False).assign_attrs(attrs)
    for call in (usual.transform, usual.fill, usual.update):
        with pytest.raises(co.InputError, match="far from the model's climatology"):
            call(celsius)


@pytest.mark.parametrize("dim", ["mode", "member", "lead", "expver"])
def test_other_dimensions_are_never_flattened_into_space(small, usual, dim):
    for call in (co.fit, usual.fill):
        with pytest.raises(co.InputError, match=rf"(?s){dim}.*sel\("):
            call(small.expand_dims({dim: [1, 5]}))


def test_one_mode_works_and_too_many_are_refused_with_the_limit(small):
    assert small.oilmm.fit(n_modes=1).forecast(2).terciles().notnull().all()
    with pytest.raises(co.InputError, match="limit is 19"):
        small.oilmm.fit(n_modes=20)
    with pytest.raises(co.InputError, match="at least 2"):
        small[:, 0, 0].oilmm.fit()


def stamped(times):
    return lambda data: (data.assign_coords(time=times[:N]), times[N:])


def stamped_at_the_end(data):
    edges = fields.months(N + 3)
    ds = data.to_dataset().assign_coords(time=("time", edges[1:-2], {"bounds": "time_bnds"}))
    ds["time_bnds"] = ("time", "bnds"), np.column_stack([edges[:-3], edges[1:-2]])
    return ds, edges[-2:]


@pytest.mark.parametrize(
    "restamp",
    [
        stamped(fields.months(N + 2) + pd.Timedelta(days=14)),
        stamped(xr.date_range("1991-01", periods=N + 2, freq="ME")),
        stamped(fields.months(N + 2, calendar="noleap", use_cftime=True)),
        stamped(fields.months(N + 2, calendar="360_day", use_cftime=True)),
        stamped(fields.months(N + 2, "1600-01-01", use_cftime=True)),
        stamped_at_the_end,
    ],
    ids=["middle", "end", "noleap", "360_day", "1600", "bounds"],
)
def test_any_stamps_give_the_same_fit_and_the_forecast_continues_them(small, usual, restamp):
    data, following = restamp(small)
    forecast = data.oilmm.fit(n_modes=2).forecast(2)
    assert_array_equal(forecast.mean["time"], following)
    assert_array_equal(forecast.to_dataset()["time"], following)
    assert_allclose(forecast.mean, usual.forecast(2).mean, atol=1e-6)
    assert_allclose(forecast.std, usual.forecast(2).std, atol=1e-6)


@pytest.mark.parametrize(("calendar", "days"), [("standard", 29), ("noleap", 28), ("360_day", 30)])
def test_daily_data_keep_the_phase_of_the_year_through_february(calendar, days):
    time = xr.date_range("2001-02-01", "2004-02-28", calendar=calendar)[:-27]
    data = xr.DataArray(
        np.random.default_rng(0).normal(0, 0.1, (len(time), 4)), {"time": time, "x": range(4)}
    )
    data = data + 10 * np.sin(2 * np.pi * data["time"].dt.decimal_year)
    forecast = data.oilmm.fit(n_modes=1).forecast(40).mean
    assert (forecast["time"].dt.month == 2).sum() == days - 1
    assert rms(forecast - 10 * np.sin(2 * np.pi * forecast["time"].dt.decimal_year)) < 0.05


def test_unsorted_steps_are_placed_at_their_times_and_come_back_in_their_order(small, usual):
    order = np.random.default_rng(0).permutation(N)
    model = small[order].oilmm.fit(n_modes=2)
    xr.testing.assert_allclose(model.reconstruct(), usual.reconstruct()[order])
    xr.testing.assert_allclose(model.latents, usual.latents[order])
    xr.testing.assert_allclose(model.forecast(1).mean, usual.forecast(1).mean)
    xr.testing.assert_equal(model.fill(small[order]).mean, small[order])
    means = model.fill(small[order]).rolling_mean(2).mean
    assert_allclose(means, small.rolling(time=2).mean()[1:])


def test_absent_steps_keep_the_seasons_in_place(grid, grid_model):
    model = grid.drop_isel(time=[3, 40, 41, 42, 43, 44, 100]).oilmm.fit(n_modes=3)
    assert rms(model.forecast(12).mean - grid_model.forecast(12).mean) < 0.5
    assert rms(model.predict("1994-07").mean - grid) < 2


def test_one_season_a_year_is_forecast_for_that_season(grid):
    summers = grid.sel(time=grid["time"].dt.season == "JJA")
    forecast = summers.oilmm.fit(n_modes=2).forecast(4)
    assert list(forecast.mean["time"].dt.month) == [6, 7, 8, 6]
    assert abs(forecast.mean.mean() - summers.mean()) < 1.5
    assert forecast.rolling_mean(3).terciles().sizes["time"] == 1


def test_plain_numbers_of_any_size_give_the_same_fit(small):
    seconds = 1.7e9 + 86400.0 * np.arange(N + 1)
    counted, timed = (
        small.assign_coords(time=t[:N]).oilmm.fit(n_modes=2).forecast(1).mean
        for t in (np.arange(N), seconds)
    )
    assert_allclose(timed, counted, atol=1e-6)
    assert timed["time"] == seconds[-1]


@pytest.mark.slow
def test_irregular_times_are_forecast_and_filled(small):
    times = np.cumsum(np.random.default_rng(0).uniform(0.2, 2, N))
    data = fields.with_gaps(small).assign_coords(time=times)
    model = data[:-1].oilmm.fit(n_modes=3).update(data[-1:])
    assert rms(model.fill(data).mean.values - small.values) < 0.5
    near, far = model.predict([times[-1] + 0.1, times[-1] + 9]).spatial_mean().std
    assert near < far


def test_a_repeated_stamp_is_named(small):
    with pytest.raises(co.InputError, match="1991-04"):
        small[[*range(N), 3]].oilmm.fit()


def test_under_two_years_get_no_annual_cycle_and_the_summary_says_so(small):
    model = small[:20].oilmm.fit(n_modes=2)
    assert "no annual cycle" in repr(model)
    assert model.forecast(12).climatology.std("time").max() < 1e-9


def test_anomalies_spreads_and_probabilities_have_their_own_metadata(usual):
    forecast = usual.forecast(3)
    difference = "temperature: difference"
    for result, units, scale, words in [
        (forecast.mean, "K", "temperature: on_scale", "temperature"),
        (forecast.std, "K", difference, "standard deviation"),
        (forecast.anomaly().quantile(0.5), "K", difference, "anomaly"),
        (usual.basis, "K", difference, "pattern"),
        (forecast.exceedance(280), "1", None, "probability"),
        (forecast.anomaly().terciles(), "1", None, "probability"),
    ]:
        assert (result.attrs["units"], result.attrs.get("units_metadata")) == (units, scale)
        assert words in result.attrs["long_name"]
        assert (result.attrs.get("standard_name") == "air_temperature") == (words == "temperature")


def test_the_dataset_records_what_was_done(usual, tmp_path):
    usual.forecast(4).rolling_mean(3).spatial_mean().to_dataset().to_netcdf(tmp_path / "out.nc")
    ds = xr.load_dataset(tmp_path / "out.nc")
    assert set(ds) == {"t2m", "t2m_std", "time_bnds"}
    assert ds.attrs["Conventions"].startswith("CF-")
    assert ds.attrs["history"].startswith("forecast of 4 steps after 1994-12, mean of the 3 steps")
    assert '"n_modes": 2' in ds.attrs["oilmm_settings"]
    assert ds["t2m"].attrs["cell_methods"] == "time: mean area: mean"
    assert ds["time_bnds"].dt.month.values.tolist() == [[1, 4], [2, 5]]

from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
import xarray as xr

from climate_oilmm.errors import InputError
from climate_oilmm.model.fitting.fit import fit
from climate_oilmm.verification import hindcast

QUICK = {"n_modes": 2, "learn_basis": False}


def test_forecasts_are_those_of_fitting_and_updating_by_hand(grid, past):
    model = fit(grid[:108], **QUICK)
    updated = model.update(grid[108:110])
    ds = past.to_dataset()

    for init, source in ("1998-12-01", model), ("1999-02-01", updated):
        forecast = source.forecast(3)
        np.testing.assert_allclose(ds["tas"].sel(init=init), forecast.mean)
        np.testing.assert_allclose(ds["tas_std"].sel(init=init), forecast.std)
    assert ds["tas"].dims == ("init", "lead", "lat", "lon")
    np.testing.assert_array_equal(past.observations, grid)
    assert "1998-12 to 2001-08 (17 starts)" in repr(past)


@pytest.mark.slow
@pytest.mark.parametrize("refit_every", [None, 4])
def test_changing_the_data_after_a_start_changes_nothing_in_its_forecast(grid, refit_every):
    grid = grid[:116]
    index = (grid[:, 1, 1] - grid[:, 1, 2]).reset_coords(drop=True).rename("index")
    shift = 3 * (grid["time"] >= np.datetime64("1999-05-01"))
    options = {"start": "1999", "steps": 2, "every": 2, "refit_every": refit_every, **QUICK}

    first, second = (
        hindcast(data, predictors=outside, predictor_lag=1, **options).to_dataset()
        for data, outside in [(grid, index), (grid.copy(data=grid + shift), index - shift)]
    )

    until = {"init": slice(None, "1999-04-01")}
    assert first.sel(until).sizes["init"] == 3
    xr.testing.assert_allclose(first.sel(until), second.sel(until), rtol=0, atol=1e-9)
    assert abs(first["tas"] - second["tas"]).sel(init="1999-06-01").mean() > 0.1


def test_a_refit_learns_from_the_whole_past(grid):
    past = hindcast(grid[:122], start="1999", steps=2, every=6, refit_every=12, **QUICK)
    expected = fit(grid[:120], **QUICK).forecast(2).mean
    np.testing.assert_allclose(past.to_dataset()["tas"].isel(init=-1), expected)


def test_dask_unsorted_times_and_the_order_of_dimensions_change_nothing(grid, past):
    shuffled = grid[:113][np.random.default_rng(0).permutation(113)].transpose("lat", "lon", "time")
    other = hindcast(shuffled.chunk(time=50), start="1999", steps=3, every=2, **QUICK)
    xr.testing.assert_allclose(other.to_dataset(), past.to_dataset().isel(init=[0, 1]))
    xr.testing.assert_equal(other.observations, past.observations[:113])


@pytest.mark.slow
def test_gappy_stations_with_two_variables_and_absent_steps(grid):
    rng = np.random.default_rng(0)
    values = grid.values.reshape(144, 12)[:, 1:]
    both = np.stack([values, 100 * values + 30 * rng.standard_normal(values.shape)])
    both[rng.random(both.shape) < 0.2] = np.nan
    ds = xr.Dataset(
        {"low": (("valid_time", "station"), both[0]), "high": (("valid_time", "station"), both[1])},
        {"valid_time": grid["time"].values, "station": list("abcdefghijk")},
    ).drop_isel(valid_time=[40, 109])

    past = hindcast(ds, ["low", "high"], start="1999", steps=2, every=3, **QUICK)

    assert set(past.to_dataset()) == {"low", "low_std", "high", "high_std"}
    assert past.observations.sel(time="1999-02-01").to_dataarray().isnull().all()
    scores = past.scores()
    observed = past.observations.sel(time=past.to_dataset()["valid_time"])
    np.testing.assert_array_equal(scores["count"], observed.count("init").to_dataarray())
    rmse = scores["rmse"].sel(forecaster="model", lead=1)
    assert 50 < rmse.sel(variable="high") / rmse.sel(variable="low") < 200
    assert past.summary().loc[("low", "model"), "crps_skill"] > 0


@pytest.mark.parametrize(
    ("freq", "calendar", "has_seasons"), [("D", "360_day", True), ("YS", "noleap", False)]
)
@pytest.mark.filterwarnings("ignore:Unable to decode time axis")
def test_daily_and_annual_cftime_records(make_grid, tmp_path, freq, calendar, has_seasons):
    time = xr.date_range("1600", periods=70, freq=freq, calendar=calendar)
    past = hindcast(make_grid(time), start=time[62], steps=2, every=3, **QUICK)

    past.to_dataset().to_netcdf(tmp_path / "hindcast.nc")
    past.scores().to_netcdf(tmp_path / "scores.nc")

    ds = xr.load_dataset(tmp_path / "hindcast.nc", decode_timedelta=False)
    assert ds["valid_time"].values[0].tolist() == [time[62], time[63]]
    scores = xr.load_dataset(tmp_path / "scores.nc", decode_timedelta=False)
    assert scores["crps"].notnull().all()
    assert ("season" in scores.dims) == has_seasons


def test_one_season_a_year_is_forecast_at_its_true_leads(grid):
    winters = grid.sel(time=grid["time"].dt.month.isin([12, 1, 2]))
    past = hindcast(winters, start="2000-12", steps=12, every=12, **QUICK)
    forecast = past.to_dataset()["tas"].isel(lat=1, lon=1).sel(init="2000-02-01").dropna("lead")
    assert forecast["lead"].values.tolist() == [10, 11, 12]
    assert past.summary()["crps"].notnull().all()


def test_members_have_the_forecasts_moments_and_repeat(grid):
    past = hindcast(grid[:112], start="1999", steps=2, every=2, **QUICK)
    moments, members = past.to_dataset(), past.to_dataset(n_members=400)["tas"]

    assert members.dims == ("member", "init", "lead", "lat", "lon")
    standardised = ((members - moments["tas"]) / moments["tas_std"]).isel(lat=slice(1, None))
    assert abs(standardised.mean("member")).max() < 0.25
    assert abs(standardised.std("member") - 1).max() < 0.2
    xr.testing.assert_identical(members, past.to_dataset(n_members=400)["tas"])


def test_the_dataset_goes_straight_into_climpred_and_xskillscore(past, monkeypatch):
    import climpred
    import xskillscore
    from cf_xarray.accessor import CFAccessor

    # climpred would fetch the table of CF standard names.
    monkeypatch.setattr(CFAccessor, "add_canonical_attributes", lambda self, **_: self._obj)
    moments, members = past.to_dataset(), past.to_dataset(n_members=5)
    observed = past.observations.sel(time=moments["valid_time"])
    scores = past.scores().sel(forecaster="model")

    def verify(ds, **options):
        ensemble = climpred.HindcastEnsemble(ds).add_observations(past.observations)
        return ensemble.verify(alignment="same_inits", **options)["tas"].transpose("lead", ...)

    rmse = verify(moments, metric="rmse", comparison="e2o", dim="init")
    np.testing.assert_allclose(rmse, scores["rmse_by_place"])
    crps = verify(members, metric="crps", comparison="m2o", dim=["member", "init"])
    np.testing.assert_allclose(
        crps, xskillscore.crps_ensemble(observed, members["tas"], dim="init")
    )
    gaussian = xskillscore.crps_gaussian(observed, moments["tas"], moments["tas_std"], dim="init")
    np.testing.assert_allclose(gaussian, scores["crps_by_place"])


def test_a_hindcast_too_large_for_memory_is_refused_before_anything_is_read():
    import dask.array as da

    def unreadable(block):
        raise AssertionError("The data were read.")

    values = da.zeros((2000, 300, 600), chunks=-1).map_blocks(unreadable, meta=np.empty((0, 0, 0)))
    coords = {
        "time": pd.date_range("2000", periods=2000),
        "lat": np.linspace(-80, 80, 300),
        "lon": np.linspace(0, 359, 600),
    }
    with pytest.raises(InputError, match=r"180,000 places needs about .* GB.*larger every="):
        hindcast(xr.DataArray(values, coords, name="tas"), start="2002", steps=600)


def test_an_ensemble_is_refused():
    with pytest.raises(InputError, match="leave member_dim out"):
        hindcast(xr.DataArray(np.zeros((40, 3))), start=30, member_dim="member")


def test_too_many_members_are_refused(past, monkeypatch):
    monkeypatch.setattr("psutil.virtual_memory", lambda: SimpleNamespace(total=10**6))
    with pytest.raises(InputError, match="fewer members"):
        past.to_dataset(n_members=10_000)

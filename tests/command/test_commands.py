import json
from pathlib import Path

import numpy as np
import pytest
import xarray as xr
from numpy.testing import assert_allclose, assert_array_equal
from scipy.stats import norm

import climate_oilmm as co
from tests.command.records import NAMES, is_picture, monthly_grid, network, with_gaps, write_tables
from tests.field.inputs import months


@pytest.mark.slow
def test_the_demo_gives_a_model_maps_and_forecasts(run):
    done = run("demo")
    assert done.status == 0
    assert "annual means of climate model output" in done.err
    assert "Warning" not in done.err
    for name in ("basis", "reconstruction", "latents", "colorado_forecast"):
        assert is_picture(f"demo/{name}.png")
    forecast = xr.load_dataset("demo/forecast.nc")
    assert_allclose(forecast.air_temperature, co.load("demo/model.nc").forecast(10).mean)
    january = xr.load_dataset("demo/colorado_forecast.nc").isel(time=0)
    assert xr.corr(january.tmax, january.elevation) < -0.5
    assert (january.tmax_std > 0).all()


def test_no_arguments_list_the_commands(run):
    done = run()
    assert done.status == 0
    assert all(name in done.out for name in ("demo", "fit", "forecast", "fill", "hindcast"))
    assert run("--version").out.strip() == co.__version__


@pytest.mark.slow
def test_fit_prints_a_summary_and_draws_on_request(run, grid_file):
    done = run("fit", grid_file, "--n-modes 2 --no-climatology -o model.nc --figures new/figures")
    assert "Fitting tas: 40 monthly steps, 2000-01 to 2003-04" in done.err
    assert "explained_variance_ratio" in done.out
    model = co.load("model.nc")
    assert model.basis.sizes["mode"] == 2
    assert "annual" not in model.summary().attrs["climatology"]
    assert is_picture("new/figures/basis.png")


def test_a_saved_model_and_its_data_forecast_as_the_library_does(
    result, grid_file, model_file, reference
):
    for forecast in (result("forecast", model_file), result("forecast --n-modes 1", grid_file)):
        assert_allclose(forecast.tas, reference.mean)
        assert_allclose(forecast.tas_std, reference.std)
        assert_array_equal(forecast.time, months(12, "2003-05-01"))


def test_an_outlook_has_terciles_and_quantiles_of_seasonal_anomalies(result, model_file, reference):
    options = "--rolling-mean 3 --anomaly --terciles --quantile 0.9 --quantile 0.025 --figures ."
    outlook = result("forecast", model_file, options)
    expected = reference.rolling_mean(3).anomaly()
    assert_allclose(outlook.tas, expected.mean)
    assert_allclose(outlook.tas_above, expected.terciles().sel(category="above"))
    assert_allclose(outlook.tas_below + outlook.tas_normal + outlook.tas_above, 1)
    for name, level in (("tas_q90", 0.9), ("tas_q2_5", 0.025)):
        assert_allclose((outlook[name] - outlook.tas) / outlook.tas_std, norm.ppf(level), atol=0.3)
    assert is_picture("forecast.png")
    assert is_picture("terciles.png")


def test_a_model_is_updated_from_a_whole_record_and_stays_as_it_was(result, model_file):
    record, saved = monthly_grid(months(44)), model_file.read_bytes()
    record.to_netcdf("longer.nc")
    forecast = result("forecast longer.nc --steps 2 --model", model_file)
    expected = co.load(model_file).update(record.isel(time=slice(16, None))).forecast(2)
    assert_array_equal(forecast.time, months(2, "2003-09-01"))
    assert_allclose(forecast.tas, expected.mean)
    assert model_file.read_bytes() == saved


def test_a_forecast_goes_to_a_resolution_a_file_or_a_table_of_sites(
    run, result, model_file, reference
):
    assert_allclose(np.diff(result("forecast --grid 2.5", model_file).lon), 2.5)
    midway = reference.mean.sel(lat=10, lon=[180, 190]).mean("lon")
    xr.Dataset(coords={"lat": [10.0, 15], "lon": [-175.0, -165]}).to_netcdf("target.nc")
    assert_allclose(result("forecast --grid target.nc", model_file).tas[:, 0, 0], midway)
    Path("sites.csv").write_text("station,lat,lon\nbuoy,10,-175\n")
    assert run("forecast --grid sites.csv -o sites_forecast.csv", model_file).status == 0
    in_table = co.read_stations("sites_forecast.csv").tas.sel(station="buoy")
    assert_allclose(in_table, [float(f"{value:.6g}") for value in np.ravel(midway)])


def test_a_table_is_filled_into_a_table(run):
    truth = network()
    gappy = with_gaps(truth)
    write_tables(gappy)
    assert run("fill values.csv --stations sites.csv --n-modes 1 -o filled.csv").status == 0
    filled, hidden = co.read_stations("filled.csv"), gappy.tas.isnull().to_numpy()
    assert list(filled.station) == NAMES
    assert "'=1+1" in Path("filled.csv").read_text(encoding="utf-8")
    assert_array_equal(filled.tas_filled, hidden)
    assert_array_equal(filled.tas_std > 0, hidden)
    error = abs(filled.tas.to_numpy() - truth.tas.to_numpy())
    assert error[~hidden].max() < 1e-9
    assert error[hidden].mean() < 0.2


def test_several_variables_share_one_model(result, grid):
    grid.assign(tmax=grid.tas + 5, other=grid.tas * 0).to_netcdf("three.nc")
    forecast = result("forecast three.nc -v tas -v tmax --n-modes 1 --terciles")
    assert "other" not in forecast
    assert_allclose(forecast.tmax - forecast.tas, 5, atol=0.01)
    assert_allclose(forecast.tmax_above, forecast.tas_above, atol=0.01)


@pytest.mark.slow
def test_a_hindcast_prints_its_skill_and_writes_forecasts_and_scores(run, grid_file, grid):
    options = "--start 2002-07 --steps 2 --every 4 --n-modes 1 -o past.nc --scores scores.zarr"
    done = run("hindcast", grid_file, options, "--figures .")
    assert all(word in done.out for word in ("crps_skill", "model", "persistence"))
    past = xr.load_dataset("past.nc", decode_timedelta=False)
    assert_array_equal(past.init, months(9, "2002-06-01")[::4])
    error = past.tas - grid.tas.sel(time=past.valid_time)
    rmse = np.sqrt((error**2).weighted(np.cos(np.radians(grid.lat))).mean(["init", "lat", "lon"]))
    scores = xr.open_zarr("scores.zarr", decode_timedelta=False)
    assert_allclose(scores.rmse.sel(forecaster="model"), rmse, rtol=1e-3)
    assert is_picture("skill.png")


def test_the_catalog_lists_describes_and_writes(run, result):
    assert "north_america" in run("catalog").out
    assert "NCAR" in run("catalog colorado").out
    assert_allclose(result("catalog colorado").tmax, co.catalog.open("colorado").tmax)


def test_a_result_records_its_input_and_settings(result, grid_file):
    forecast = result("forecast", grid_file, "--period 2000-03/ --base-period 2001/2003 --steps 1")
    assert json.loads(forecast.oilmm_input) == {"files": [str(grid_file)], "period": "2000-03/"}
    assert json.loads(forecast.oilmm_settings)["base_period"] == "2001-01 to 2003-04"


@pytest.mark.slow
@pytest.mark.parametrize("command", ["fit", "forecast", "fill", "hindcast --start 2003 --steps 1"])
def test_a_terminal_shows_progress_and_a_pipe_does_not(run, grid_file, monkeypatch, command):
    arguments = (command, grid_file, "--n-modes 1 -o out.nc")
    assert "\r" not in run(*arguments).err
    monkeypatch.setattr("sys.stderr.isatty", lambda: True)
    assert "\r" in run(*arguments).err


def test_a_terrain_is_chosen_by_name_or_by_file(result, model_file, grid):
    xr.full_like(grid.tas[0], 500).drop_attrs(deep=False).drop_vars("time").to_netcdf("hills.nc")
    for option, name in {"bundled": "ETOPO5", "none": "none", "hills.nc": "given"}.items():
        forecast = result("forecast --steps 1 --grid 2.5 --terrain", option, model_file)
        assert f"(terrain: {name})" in forecast.history

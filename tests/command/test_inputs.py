"""However the same record is stored or labelled, the command gives the same forecast."""

from pathlib import Path

import numpy as np
import pytest
import xarray as xr
from numpy.testing import assert_allclose, assert_array_equal

from tests.command.records import monthly_grid, network, with_gaps, write_tables
from tests.field.inputs import months

FORECAST = "forecast --n-modes 1"
PACKED = {"dtype": "int16", "scale_factor": 0.001, "add_offset": 280.0, "_FillValue": -32768}


@pytest.mark.slow
def test_several_files_a_glob_and_zarr_are_one_record(result, grid, reference):
    for year, part in grid.groupby("time.year"):
        part.to_netcdf(f"tas_{year}.nc")
    grid.chunk(time=7, lat=1, lon=2).to_zarr("tas.zarr", zarr_format=2)
    for files in ("tas_2003.nc tas_2000.nc tas_2002.nc tas_2001.nc", "tas_*.nc", "tas.zarr"):
        assert_allclose(result(FORECAST, files).tas, reference.mean, atol=1e-4)


@pytest.mark.slow
def test_data_too_large_to_load_give_the_same_results(run, result, grid, monkeypatch):
    with_gaps(grid).to_netcdf("in.nc")
    loaded = result("fill in.nc --n-modes 1")
    monkeypatch.setattr("climate_oilmm.command.inputs.LARGEST_LOAD_BYTES", 0)
    xr.testing.assert_allclose(result("fill in.nc --n-modes 1"), loaded, atol=1e-4)
    assert run("fill in.nc --n-modes 1 -o out.zarr").status == 0
    xr.testing.assert_allclose(xr.open_zarr("out.zarr"), loaded, atol=1e-4)


def encoded(ds, name, **encoding):
    ds[name].encoding = encoding
    return ds


SAME_RECORD = {
    "packed": lambda ds: encoded(ds, "tas", **PACKED),
    "float32": lambda ds: ds.astype("float32"),
    "time last": lambda ds: ds.transpose("lon", "lat", "time"),
    "ascending latitude": lambda ds: ds.sortby("lat"),
    "one level": lambda ds: ds.expand_dims(level=[850], axis=1),
    "unsorted": lambda ds: ds.isel(time=np.random.default_rng(0).permutation(40)),
    "mid-month": lambda ds: ds.assign_coords(time=ds.time + np.timedelta64(14, "D")),
    "month end": lambda ds: ds.assign_coords(time=xr.date_range("2000", periods=40, freq="ME")),
    "360_day in 1200": lambda ds: ds.assign_coords(time=months(40, "1200-01-01", "360_day")),
    "seconds": lambda ds: encoded(ds, "time", units="seconds since 1970-01-01"),
}


@pytest.mark.slow
@pytest.mark.parametrize("change", SAME_RECORD)
def test_storage_and_labels_do_not_change_the_forecast(result, grid, reference, change):
    SAME_RECORD[change](grid).to_netcdf("in.nc")
    forecast = result(FORECAST, "in.nc").tas
    assert forecast.dims[0] == "time"
    assert "scale_factor" not in forecast.encoding
    assert_array_equal(forecast.time.dt.month, reference.mean.time.dt.month)
    values = forecast.squeeze().sel(lat=reference.mean.lat).transpose("time", "lat", "lon")
    assert_allclose(values, reference.mean, atol=0.02)


@pytest.mark.parametrize("scale", [1e-9, 1e9])
def test_scaled_data_give_the_scaled_forecast(result, grid, reference, scale):
    (grid * scale).drop_attrs().to_netcdf("in.nc")
    assert_allclose(result(FORECAST, "in.nc").tas_std / scale, reference.std, rtol=1e-3)


def test_a_box_across_the_dateline_and_a_period_are_cut_before_the_fit(result):
    world = monthly_grid(lon=np.arange(-180.0, 180, 30))
    world.to_netcdf("in.nc")
    forecast = result(FORECAST, "in.nc --lon 150 -120 --lat 0 10 --period 2000-02/2002")
    cut = world.sel(lon=[150, -180, -150, -120], lat=[10, 0], time=slice("2000-02", "2002"))
    assert_array_equal(forecast.lon, [150, 180, 210, 240])
    assert_allclose(forecast.tas, cut.oilmm.fit(n_modes=1).forecast(12).mean, atol=1e-4)


@pytest.mark.slow
def test_gaps_land_and_constant_cells_each_keep_their_nature(result, grid):
    data = with_gaps(grid)
    data.tas[5], data.tas[:, 0, 0], data.tas[:, 1, 1] = np.nan, np.nan, 271.35
    data.drop_isel(time=9).to_netcdf("in.nc")
    sea = np.arange(12).reshape(3, 4) > 0
    forecast = result(FORECAST, "in.nc --terciles")
    for name in ("tas", "tas_std", "tas_above"):
        assert (forecast[name].notnull() == sea).all()
    assert_allclose(forecast.tas[:, 1, 1], 271.35)
    filled = result("fill in.nc --n-modes 1")
    assert (filled.tas.notnull() == sea).all()
    assert_allclose(filled.tas[5, 2], grid.tas[5, 2], atol=2)


def test_an_undeclared_mark_is_located_and_can_be_declared(run, result, grid):
    grid.tas[3, 1, 2] = -999
    grid.to_netcdf("in.nc")
    message = run(FORECAST, "in.nc -o f.nc").err
    assert all(part in message for part in ("-999", "2000-04", "lat=10", "lon=190"))
    assert_allclose(result("fill in.nc --n-modes 1 --missing -999").tas[3, 1, 2], 280, atol=3)


@pytest.mark.parametrize(
    ("spoil", "cause"),
    [
        (lambda ds: ds.where(ds.time != ds.time[3], np.inf), "2000-04"),
        (lambda ds: ds.isel(time=[*range(40), 3]), "2000-04"),
        (lambda ds: ds.expand_dims(member=[1, 2]), "--select member=LABEL"),
        (lambda ds: ds.isel(time=0, drop=True), "no time axis"),
        (lambda ds: ds * np.nan, "no place"),
    ],
    ids=["infinity", "repeated stamp", "members", "no time", "empty"],
)
def test_unusable_data_are_refused_with_the_cause(refusal, grid, spoil, cause):
    spoil(grid).to_netcdf("in.nc")
    assert cause in refusal("fit in.nc -o model.nc")


def test_under_two_years_the_summary_has_no_annual_cycle(run, grid_file):
    summary = run("fit", grid_file, "--period /2001-06 --n-modes 1 -o model.nc").out
    (line,) = [line for line in summary.splitlines() if "climatology" in line]
    assert "no annual cycle" in line


@pytest.mark.slow
def test_new_data_are_aligned_by_label_and_converted(result, refusal, grid, model_file):
    gappy = with_gaps(grid)
    gappy.to_netcdf("same.nc")
    other = gappy.sortby("lat").assign_coords(lon=(gappy.lon + 180) % 360 - 180).sortby("lon")
    other.assign(tas=(other.tas - 273.15).assign_attrs(units="degC")).to_netcdf("other.nc")
    expected = result("fill same.nc --model", model_file)
    xr.testing.assert_allclose(result("fill other.nc --model", model_file), expected)
    gappy.assign(tas=gappy.tas.assign_attrs(units="mm")).to_netcdf("rain.nc")
    assert "'mm'" in refusal("fill rain.nc -o f.nc --model", model_file)


def test_new_reports_may_reorder_stations_and_lack_some(run, result):
    data = network()
    data.tas[:, 5] = data.tas[:, 4]
    write_tables(data.isel(time=slice(39)))
    assert run("fit values.csv --stations sites.csv --n-modes 1 -o model.nc").status == 0
    latest = data.isel(time=[39])
    latest.tas.isel(station=[4, 2, 0, 1]).to_pandas().to_csv("latest.csv")
    filled = result("fill latest.csv --model model.nc")
    assert_array_equal(filled.tas_filled, [[0, 0, 0, 1, 0, 1]])
    assert_allclose(filled.tas, latest.tas, atol=0.3)


def test_one_season_a_year_is_forecast_in_season(result):
    data = monthly_grid(months(120))
    data.sel(time=data.time.dt.season == "JJA").to_netcdf("summers.nc")
    forecast = result(FORECAST, "summers.nc --steps 4")
    assert list(forecast.time.dt.strftime("%Y-%m")) == ["2010-06", "2010-07", "2010-08", "2011-06"]


@pytest.mark.slow
def test_a_wide_european_table_equals_the_clean_long_one(result, refusal):
    data = with_gaps(network())
    write_tables(data)
    expected = result(FORECAST, "values.csv --stations sites.csv")
    spelling = {"sep": ";", "decimal": ",", "date_format": "%d/%m/%Y", "na_rep": "M"}
    data.tas.to_pandas().to_csv("wide.csv", encoding="cp1252", **spelling)
    Path("sites.csv").write_text(Path("sites.csv").read_text("utf-8"), "cp1252")
    command = f"{FORECAST} wide.csv --stations sites.csv -v tas"
    for option in ("--encoding cp1252", "--missing M"):
        assert option in refusal(command, "-o f.nc").replace("'", "")
        command += f" {option}"
    xr.testing.assert_allclose(result(command), expected)


def test_grib_fields_with_different_times_are_chosen_by_name(result, refusal):
    eccodes = pytest.importorskip("eccodes")
    data = monthly_grid(xr.date_range("2019-03-01", periods=40, freq="h"), period=1).tas
    corners = {"latitudeOfFirstGridPointInDegrees": 20, "latitudeOfLastGridPointInDegrees": 0}
    corners |= {"longitudeOfFirstGridPointInDegrees": 170, "longitudeOfLastGridPointInDegrees": 200}
    with Path("era5.grib").open("wb") as file:
        for name, part in (("2t", data), ("skt", data[:5])):
            for date, values in zip(part.indexes["time"], part.to_numpy(), strict=True):
                message = eccodes.codes_grib_new_from_samples("regular_ll_sfc_grib1")
                when = {"dataDate": int(f"{date:%Y%m%d}"), "dataTime": 100 * date.hour}
                for key, value in {"shortName": name, "Ni": 4, "Nj": 3, **corners, **when}.items():
                    eccodes.codes_set(message, key, value)
                eccodes.codes_set_values(message, values.ravel())
                eccodes.codes_write(message, file)
                eccodes.codes_release(message)
    assert "as in --variable skt" in refusal("fit era5.grib -o model.nc")
    expected = data.oilmm.fit(n_modes=1).forecast(12).mean
    assert_allclose(result(FORECAST, "era5.grib -v t2m").t2m, expected, atol=0.02)

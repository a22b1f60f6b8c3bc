"""Public sample files as they come, and small look-alikes, by the accessor and by the command."""

import zipfile
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import pytest
import xarray as xr
from matplotlib import pyplot
from numpy.testing import assert_allclose, assert_array_equal

import climate_oilmm as co
from tests.command import lookalikes
from tests.command.records import is_picture, monthly_grid

pytestmark = pytest.mark.filterwarnings("ignore::xarray.SerializationWarning")


@dataclass
class Case:
    """A cut of a file, in Python and as options, and the start of the first date forecast."""

    variable: str | None
    cut: dict
    options: str
    following: str
    cycle: str | None
    opening: dict = field(default_factory=dict)
    fitting: dict = field(default_factory=dict)


def first(dim, n):
    return {dim: slice(n)}


CASES = {
    "cru_ts401": Case("tmp", first("time", 36), "--period /1903", "1904-01-1", "annual"),
    "era5_new_cds": Case("t2m", first("valid_time", 36), "--period /2010", "2011-01-01", "annual"),
    "era5_date_int": Case("t2m", first("date", 36), "--period /1986", "1987-01-01", "annual"),
    # January is stamped 1 February.
    "cesm_noleap": Case(None, first("time", 36), "--period /1602", "1603-02-01", "annual"),
    "hadgem2": Case("tasmax", first("time", 59), "--period /2095-02-29", "2095-02-30", None),
    "hadcm3": Case(None, first("time", 30), "--period /1889", "1890-06", None),
    "histalp": Case(
        None, first("time", 36), "--period /1782", "1783-01", "annual", {"decode_times": False}
    ),
    "ostia": Case(None, first("time", 33), "--period /2008", "2009-01-16", "annual"),
    "pop_curvilinear": Case(None, first("time", 30), "--period /1977", "1978", None),
    "iri_txy": Case(None, first("T", 20), "--period /2001", "2002", None),
    "unnamed": Case(None, first("time", 30), "--period /29", "30", None),
    "ncl_tstorm": Case(
        None,
        first("timestep", 16),
        "--time-dim timestep --period /90",
        "96",
        None,
        fitting={"time_dim": "timestep"},
    ),
}


@pytest.fixture(params=["real", "look-alike"])
def sample(request, real_file, tmp_path):
    """Find a file of the `formats` folder by the start of its name, or write its look-alike."""

    def find(start):
        if request.param == "real":
            return real_file(f"formats/{start}")
        getattr(lookalikes, start)().to_netcdf(path := tmp_path / f"{start}.nc")
        return path

    return find


def cycles(model):
    text = model.summary().attrs["climatology"]
    return [name for name in ("annual", "daily") if f", {name} cycle" in text]


@pytest.mark.slow
@pytest.mark.parametrize("start", CASES)
def test_a_file_fits_as_it_is_and_its_time_continues(sample, result, start):
    case, path = CASES[start], sample(start)
    with xr.open_dataset(path, decode_timedelta=False, **case.opening) as ds:
        data = ds.isel(case.cut).load()
    model = data.oilmm.fit(case.variable, n_modes=1, **case.fitting)
    assert cycles(model) == ([case.cycle] if case.cycle else [])
    mean = model.forecast(1).mean
    source = data.get(mean.name, next(iter(data.values())))
    (time,) = case.cut
    assert mean.dims == source.dims
    assert (mean.notnull() == (source.count(time) > 2)).all()
    assert source.min() - source.std() < mean.min() <= mean.max() < source.max() + source.std()

    named = f"-v {case.variable}" if case.variable else ""
    written = result("forecast --n-modes 1 --steps 1", path, named, case.options)[mean.name]
    assert str(written[time].to_numpy()[0]).startswith(case.following)
    assert_allclose(written.transpose(*mean.dims), mean, rtol=1e-4, atol=1e-4)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("start", "variable", "in_python", "in_the_command"),
    [
        ("cru_ts401", None, "'tmp', 'stn'", "'tmp', 'stn'"),
        ("era5_expver", "t2m", r"'expver'(?s:.*)combine_first", "--merge expver"),
        ("cera20c", None, r"isel\(number=0\)", "--select number="),
        ("ncl_tstorm", None, "time_dim='timestep'", "--time-dim 'timestep'"),
        ("wrf", "T2", "too few time steps", "too few time steps"),
    ],
)
def test_a_file_that_needs_more_says_what(
    sample, refusal, start, variable, in_python, in_the_command
):
    path = sample(start)
    with xr.open_dataset(path) as ds, pytest.raises(co.InputError, match=in_python):
        ds.oilmm.fit(variable)
    assert in_the_command in refusal("fit -o model.nc", path, f"-v {variable}" if variable else "")


@pytest.mark.slow
@pytest.mark.parametrize(
    ("start", "options", "remedy"),
    [
        (
            "era5_expver",
            "--merge expver --period 2021/",
            lambda ds: (
                ds.sel(expver=1).combine_first(ds.sel(expver=5)).sel(time=slice("2021", None))
            ),
        ),
        (
            "cera20c",
            "--select number=1 --period /1903",
            lambda ds: ds.sel(number=1, time=slice("1903")),
        ),
    ],
)
def test_the_remedy_for_an_extra_dimension_works(sample, result, start, options, remedy):
    path = sample(start)
    with xr.open_dataset(path) as ds:
        expected = remedy(ds).oilmm.fit("t2m", n_modes=1).forecast(12).mean
    forecast = result("forecast -v t2m --n-modes 1", path, options)
    assert_array_equal(forecast.time, expected.time)
    assert_allclose(forecast.t2m, expected, atol=1e-3)


def test_january_stamped_1_february_is_the_coldest_month(sample):
    with xr.open_dataset(sample("cesm_noleap")) as ds:
        forecast = ds.isel(time=slice(120)).oilmm.fit(n_modes=1).forecast(12)
    assert "1610-01 to 1610-12" in repr(forecast)
    assert forecast.climatology.mean(["lat", "lon"]).argmin("time") == 0


def test_a_zip_named_nc_is_called_a_zip(refusal):
    with zipfile.ZipFile("era5.nc", "w") as archive:
        archive.writestr("data_0.nc", "")
    assert "ZIP archive" in refusal("fit era5.nc -o model.nc")


def test_the_zip_from_the_copernicus_store_is_called_a_zip(refusal, real_file):
    assert "Unpack it" in refusal("fit -o model.nc", real_file("formats/era5_zip"))


@pytest.mark.slow
def test_hourly_grib_has_a_daily_cycle_and_no_annual_one(run, real_file):
    pytest.importorskip("cfgrib")
    # Three days of messages, since cfgrib indexes the whole of a file.
    messages = real_file("formats/era5_t2m_uk").read_bytes().split(b"GRIB")
    (path := Path("era5.grib")).write_bytes(b"GRIB".join(messages[: 1 + 72]))
    assert run("fit", path, "--n-modes 1 -o model.nc").status == 0
    with xr.open_dataset(path, indexpath="") as ds:
        model = ds.oilmm.fit(n_modes=1)
    assert cycles(model) == cycles(co.load("model.nc")) == ["daily"]
    assert_allclose(co.load("model.nc").basis, model.basis, atol=1e-4)


@pytest.mark.slow
def test_a_curvilinear_grid_is_mapped_where_it_lies(sample, run):
    path = sample("pop_curvilinear")
    assert run("forecast --n-modes 1 --period /1977 -o f.nc --figures .", path).status == 0
    assert is_picture("forecast.png")
    with xr.open_dataset(path) as ds:
        figure = ds.isel(time=slice(30)).oilmm.fit(n_modes=1).plot.basis()
        latitudes = ds.TLAT.min(), ds.TLAT.max()
    assert_allclose(figure.axes[0].get_ylim(), latitudes, atol=3)
    pyplot.close(figure)


@pytest.mark.slow
def test_three_stations_allow_two_modes(sample, result, refusal):
    path, options = sample("ahccd"), "-v tasmax --period 1960-01/1960-03"
    with xr.open_dataset(path) as ds:
        data = ds.sel(time=slice("1960-01", "1960-03")).load()
    mean = data.oilmm.fit("tasmax", n_modes=2).forecast(12).mean
    assert_allclose(result("forecast --n-modes 2", path, options).tasmax.T, mean, atol=1e-3)
    with pytest.raises(co.InputError, match="the limit is 2"):
        data.oilmm.fit("tasmax", n_modes=3)
    assert "the limit is 2" in refusal("fit --n-modes 3 -o model.nc", path, options)


@pytest.fixture(scope="module")
def world(tmp_path_factory):
    """A saved model of a field that rises by 0.5 K with each degree of latitude."""
    data = monthly_grid(lon=np.arange(0.0, 360, 60)).assign_coords(lat=[90.0, 0, -90])
    data["tas"] = data.tas.copy(data=data.tas + 0.5 * data.lat)
    model, path = data.oilmm.fit(n_modes=1), tmp_path_factory.mktemp("world") / "model.nc"
    model.save(path)
    return model, path


@pytest.mark.slow
@pytest.mark.parametrize("start", ["wrf", "cordex", "mpiom", "camse"])
def test_a_models_own_grid_serves_as_a_target(sample, result, world, start):
    (model, saved), path = world, sample(start)
    with xr.open_dataset(path, decode_times=False) as target:
        mean = model.forecast(1).regrid(target).mean
    written = result("forecast --steps 1 --grid", path, saved)
    assert_allclose(written.tas, mean)
    (latitude,) = [v for v in written.coords.values() if v.attrs.get("standard_name") == "latitude"]
    # The forecast is for May, when the annual cycle is at -5 K.
    assert_allclose(written.tas - 0.5 * latitude, 275, atol=1)

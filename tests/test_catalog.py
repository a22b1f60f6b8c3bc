import gzip
import hashlib
import socket
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
import xarray as xr

from climate_oilmm import catalog
from climate_oilmm.errors import InputError


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    monkeypatch.delenv("CLIMATE_OILMM_DATA", raising=False)
    monkeypatch.setenv("CLIMATE_OILMM_CACHE", str(tmp_path / "cache"))
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    return tmp_path / "cache"


@pytest.fixture
def grid():
    time = pd.date_range("2000-01", periods=48, freq="MS")
    values = np.random.default_rng(0).normal(size=(48, 4, 3))
    dims = ("time", "lat", "lon")
    return xr.Dataset(
        {"tmp": (dims, values), "stn": (dims, values > 0)},
        coords={"time": time, "lat": [-20.0, -10, 0, 10], "lon": [0.0, 1, 2]},
    )


@pytest.fixture
def netcdf_bytes(tmp_path):
    def encode(data):
        data.to_netcdf(tmp_path / "encoded.nc")
        return (tmp_path / "encoded.nc").read_bytes()

    return encode


@pytest.fixture
def declare(tmp_path, monkeypatch):
    """Replace the catalog by one entry, 'mine'."""

    def write(*lines, files=("grid.nc",)):
        head = ["[mine]", 'variables = ["tmp"]', f"files = {list(files)}"]
        credits = [f'{key} = "My {key}"' for key in ("title", "producer", "terms", "citation")]
        (tmp_path / "catalog.toml").write_text("\n".join([*head, *credits, *lines]))
        monkeypatch.setattr(catalog, "_CATALOG", tmp_path)

    return write


@pytest.fixture
def archive(grid, netcdf_bytes):
    state = SimpleNamespace(files={"grid.nc": netcdf_bytes(grid)}, requests=0, hang_up=False)

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            state.requests += 1
            body = state.files.get(self.path.lstrip("/"))
            if body is None:
                self.send_error(404)
                return
            self.send_response(200)
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            self.wfile.write(body[: len(body) // 2] if state.hang_up else body)

        def log_message(self, *args):
            pass

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        state.url = f'url = "http://127.0.0.1:{server.server_port}/"'
        yield state
        server.shutdown()


def found():
    return catalog.entries().set_index("name")["found"]


def test_every_entry_is_credited_and_says_where_it_is():
    credits = catalog.entries()[["title", "variable", "producer", "terms", "citation"]]
    assert (credits != "").all(axis=None)
    assert list(found()[["colorado", "peru", "brazil"]]) == ["bundled", "download", "missing"]


def test_north_america_is_annual_model_output_in_kelvin():
    data = catalog.open("north_america")
    assert data.air_temperature.shape == (240, 37, 49)
    assert list(data.time.dt.year) == list(range(1860, 2100))
    assert data.time.attrs["bounds"] in data
    assert "model output" in data.title
    assert 250 < data.air_temperature.min() < data.air_temperature.max() < 310


def test_colorado_is_warm_in_july_and_cold_on_the_mountains():
    data = catalog.open("colorado")
    assert data.tmax.groupby("time.month").mean(...).idxmax() == 7
    assert xr.corr(data.tmax.mean("time"), data.elevation) < -0.8
    assert (data.tmax - data.tmin).mean() > 10


def test_the_elevation_grid_agrees_with_the_stations_heights():
    stations = catalog.open("colorado")
    heights = catalog.open("colorado_elevation").elevation.sel(
        latitude=stations.latitude, longitude=stations.longitude, method="nearest"
    )
    assert np.median(abs(heights.values - stations.elevation.values)) < 50


@pytest.mark.parametrize(
    ("name", "start"),
    [
        ("peru_stations", "stations_peru"),
        ("brazil", "t2m_era5_south_brazil"),
        ("pacific", "sst_ersstv3b_tropical_pacific"),
        ("alboran", "sst_satellite_alboran"),
    ],
)
def test_real_files_are_found_in_the_data_folder(name, start, real_file, monkeypatch):
    path = real_file(start, ".nc")
    monkeypatch.setenv("CLIMATE_OILMM_DATA", str(path.parent))
    [variable] = catalog.open(name).data_vars.values()
    xr.testing.assert_identical(variable, xr.load_dataset(path)[variable.name])


def test_an_unknown_name_lists_the_choices():
    with pytest.raises(InputError, match=r"no entry 'colarado'.*colorado"):
        catalog.open("colarado")


def test_a_download_is_checked_and_made_once(archive, declare, grid):
    digest = hashlib.sha256(archive.files["grid.nc"]).hexdigest()
    declare(archive.url, f'hashes = {{ "grid.nc" = "sha256:{digest}" }}')
    assert found()["mine"] == "download"
    xr.testing.assert_equal(catalog.open("mine"), grid[["tmp"]])
    assert catalog.open("mine").attrs["license"] == "My terms"
    assert (archive.requests, found()["mine"]) == (1, "cache")


def test_packed_files_are_joined_and_cut(archive, declare, grid, netcdf_bytes):
    parts = {"a.nc.gz": grid.isel(time=slice(24)), "b.nc.gz": grid.isel(time=slice(24, None))}
    archive.files = {name: gzip.compress(netcdf_bytes(part)) for name, part in parts.items()}
    declare(archive.url, 'cut = { time = ["2001", "2002"], lat = [-15, 5] }', files=parts)
    expected = grid[["tmp"]].isel(time=slice(12, 36), lat=[1, 2])
    xr.testing.assert_equal(catalog.open("mine"), expected)


@pytest.mark.parametrize("declared", ["grid.nc", "grid.nc.gz"])
def test_the_data_folder_comes_first(declared, archive, declare, grid, tmp_path, monkeypatch):
    declare(archive.url, files=[declared])
    (grid[["tmp"]] + 1).to_netcdf(tmp_path / "grid.nc")
    monkeypatch.setenv("CLIMATE_OILMM_DATA", str(tmp_path))
    xr.testing.assert_equal(catalog.open("mine").tmp, grid.tmp + 1)
    assert (archive.requests, found()["mine"]) == (0, "CLIMATE_OILMM_DATA")


def test_an_interrupted_download_leaves_nothing_and_can_be_retried(archive, declare, grid, cache):
    declare(archive.url)
    archive.hang_up = True
    with pytest.raises(InputError, match="Could not download"):
        catalog.open("mine")
    assert list(cache.iterdir()) == []
    archive.hang_up = False
    xr.testing.assert_equal(catalog.open("mine").tmp, grid.tmp)


def test_a_download_with_the_wrong_hash_is_discarded(archive, declare, cache):
    declare(archive.url, f'hashes = {{ "grid.nc" = "sha256:{hashlib.sha256().hexdigest()}" }}')
    with pytest.raises(InputError, match="does not match the catalog's hash"):
        catalog.open("mine")
    assert list(cache.iterdir()) == []


def test_offline_the_error_says_which_file_to_put_where(declare, tmp_path, monkeypatch):
    monkeypatch.setenv("CLIMATE_OILMM_DATA", str(tmp_path))
    with socket.socket() as closed:  # Bound, so that nobody else has the port, but not listening.
        closed.bind(("127.0.0.1", 0))
        declare(f'url = "http://127.0.0.1:{closed.getsockname()[1]}/"')
        with pytest.raises(InputError) as raised:
            catalog.open("mine")
    assert f"Put grid.nc in {tmp_path}" in str(raised.value)


def test_a_file_without_an_address_is_asked_for():
    with pytest.raises(InputError, match=r"Put stations_peru\S+\.nc in .*CLIMATE_OILMM_DATA"):
        catalog.open("peru_stations")


@pytest.mark.parametrize("damage", ["web page", "last value lost", "half lost", "gzip garbled"])
def test_a_download_that_is_not_the_data_is_named_and_not_kept(
    damage, archive, declare, grid, cache, tmp_path
):
    grid.to_netcdf(tmp_path / "classic.nc", format="NETCDF3_CLASSIC")
    whole = (tmp_path / "classic.nc").read_bytes()
    name, whole = ("grid.nc.gz", gzip.compress(whole)) if "gzip" in damage else ("grid.nc", whole)
    archive.files[name] = {
        "web page": b"<html>Down for maintenance</html>",
        "last value lost": whole[:-8],
        "half lost": whole[: len(whole) // 2],
        "gzip garbled": whole[:10] + b"\xff" * 100,
    }[damage]
    declare(archive.url, files=[name])
    with pytest.raises(InputError, match=r"http.*grid\.nc\S* is not a whole netCDF file.*not kept"):
        catalog.open("mine")
    assert list(cache.iterdir()) == []
    archive.files[name] = whole
    xr.testing.assert_equal(catalog.open("mine").tmp, grid.tmp)


def test_a_damaged_file_in_the_cache_is_named(declare, cache):
    cache.mkdir()
    (cache / "grid.nc").write_text("<html>Down for maintenance</html>")
    declare()
    with pytest.raises(InputError, match=r"grid\.nc is not a whole netCDF file.*Delete"):
        catalog.open("mine")


def test_a_download_that_stalls_is_given_up(declare, cache, monkeypatch):
    monkeypatch.setattr(catalog, "_TIMEOUT_SECONDS", 0.05)
    with socket.create_server(("127.0.0.1", 0)) as silent:
        declare(f'url = "http://127.0.0.1:{silent.getsockname()[1]}/"')
        with pytest.raises(InputError, match=r"no answer for 0\.05 seconds"):
            catalog.open("mine")
    assert list(cache.iterdir()) == []


def test_no_two_entries_share_a_file():
    files = [file for entry in catalog._read_catalog().values() for file in entry.files]
    assert len(set(files)) == len(files)


def test_a_version_is_not_taken_for_another_whose_file_has_its_name(
    declare, archive, grid, netcdf_bytes
):
    archive.files["v2/grid.nc"] = netcdf_bytes(grid[["tmp"]] + 1)
    declare(archive.url)
    old = catalog.open("mine")
    declare(archive.url, files=["v2/grid.nc"])
    np.testing.assert_allclose(catalog.open("mine").tmp, old.tmp + 1)
    assert found()["mine"] == "cache"

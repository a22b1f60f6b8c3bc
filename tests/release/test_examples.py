"""The documented examples of release 4f6ac6b run as written, and give what its docs say.

They run on small cuts of the samples.
"""

import re
import shlex
from pathlib import Path

import climpred
import dask
import distributed
import matplotlib.pyplot as plt
import numpy as np
import pytest
import xarray as xr
import xskillscore
from cf_xarray.accessor import CFAccessor
from numpy.testing import assert_allclose

import climate_oilmm as co
from climate_oilmm.command import main
from tests.model import fields

_, *PARTS = re.split(
    r"^## (\w+)$", Path(__file__).with_name("examples.md").read_text(encoding="utf-8"), flags=re.M
)
PAGES = dict(zip(PARTS[::2], PARTS[1::2], strict=True))


@pytest.fixture(autouse=True)
def _small_surroundings(tmp_path, monkeypatch):
    whole = co.catalog.open

    def cut(name):
        data = whole(name)
        if name != "colorado":
            return data.thin(
                {dim: 6 for dim in data.dims if data.sizes[dim] > 30 and dim != "time"}
            )
        complete = data.tmax.sel(time=slice("1968", None)).notnull().mean("time") > 0.95
        kept = {*data.station[complete].values[::12], "050848"}
        return data.sel(station=sorted(kept))

    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(co.catalog, "open", cut)
    yield
    plt.close("all")


def peru(shape):
    """Made-up values on a grid around Cusco and Puno."""
    data = fields.grid(60, shape)
    return data.assign_coords(lat=data.lat / 4 - 26, lon=data.lon / 5 - 73).to_dataset()


@pytest.fixture
def for_regridding():
    peru((5, 6)).to_netcdf("wrf_grid.nc")
    return {"model": peru((3, 4)).oilmm.fit(n_modes=2), "fine": peru((7, 7))}


@pytest.fixture
def for_scale():
    peru((2, 2)).to_netcdf("era5.nc")
    peru((2, 2)).to_zarr("era5.zarr", consolidated=False)
    # The page's Client() joins this cluster, which keeps to loopback.
    options = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "silence_logs": 50}
    with (
        distributed.LocalCluster(n_workers=1, threads_per_worker=1, **options) as cluster,
        dask.config.set(scheduler_address=cluster.scheduler_address),
    ):
        yield {}
        distributed.default_client().close()


@pytest.fixture
def for_tables():
    data = fields.with_gaps(fields.stations(48, 4)) - 273.15
    data.to_pandas().to_csv("values.csv")
    data.station.to_dataframe()[["lat", "lon", "elevation"]].to_csv("sites.csv")
    return {}


@pytest.fixture
def for_verification(monkeypatch):
    # climpred would fetch the table of CF standard names.
    monkeypatch.setattr(CFAccessor, "add_canonical_attributes", lambda self, **_: self._obj)
    ds = fields.grid(120, (2, 2)).to_dataset(name="sst")
    return {"ds": ds, "climpred": climpred, "xskillscore": xskillscore}


@pytest.fixture
def for_fields():
    sst = fields.grid(133, (3, 3)).rename("sst")
    stations = fields.stations(133, 6).rename("t")
    grids = [fields.grid(48, (2, 3), seed=seed).rename("t") for seed in range(3)]
    return {
        "co": co,
        "sst": sst[:-1],
        "new_sst": sst[-1:],
        "stations": stations[:-1],
        "new_t": stations[-1:],
        "ds": xr.concat(grids[:2], "level").assign_coords(level=[850, 500]).to_dataset(),
        "ensemble": xr.concat(grids[:2], "member").to_dataset(),
        "other": grids[2],
    }


@pytest.fixture
def for_guidance():
    truth = fields.grid(145, (4, 4))
    system = truth + np.random.default_rng(0).normal(0, 0.5, truth.shape)
    return {
        "observed": truth[:-1],
        "new": truth[-1:],
        "hindcasts": system[:-1],
        "latest": system[-1:],
        # The page goes on to assimilate the Colorado stations.
        "grid": grid_over_colorado(),
    }


def grid_over_colorado():
    data = fields.grid(120, (4, 4)).assign_coords(time=fields.months(120, "1985-01-01"))
    places = {"lat": np.linspace(36, 42, 4), "lon": np.linspace(-110, -101, 4)}
    return data.assign_coords(places).rename("tmax")


def months_of(prediction):
    return list(prediction.mean.time.dt.strftime("%Y-%m").values)


def check_readme(names):
    assert months_of(names["outlook"]) == [f"1998-0{month}" for month in range(1, 7)]
    written = xr.load_dataset("outlook.nc")
    assert {"tmax", "tmax_std"} <= set(written)
    assert written["tmax"].ndim == 3


def check_api(names):
    assert months_of(names["current"].forecast(3)) == ["1998-01", "1998-02", "1998-03"]
    assert {"time", "station", "value", "expected", "score"} <= set(names["suspects"])
    assert names["members"].sizes["member"] == 200
    terciles = names["season"].terciles()
    assert list(terciles["category"]) == ["below", "normal", "above"]
    assert_allclose(terciles.sum("category"), 1, atol=1e-5)
    filled = names["filled"].to_dataset()
    observed = names["past"]["tmax"]
    assert_allclose(filled["tmax"].where(observed.notnull()), observed)
    assert_allclose(filled["tmax_std"].where(observed.notnull(), 0), 0)
    assert (filled["tmax_filled"] == observed.isnull()).all()


def check_command(_):
    added = {"tmax", "tmax_std", "tmax_below", "tmax_normal", "tmax_above"}
    assert added <= set(xr.load_dataset("outlook.nc"))
    assert "crps_skill" in xr.load_dataset("scores.nc")


def check_data(names):
    columns = {"title", "variable", "producer", "terms", "citation", "cut", "found"}
    assert columns <= set(co.catalog.entries())
    assert isinstance(names["stations"], xr.Dataset)


def check_fields(names):
    assert set(names["model"].latents.dims) == {"member", "time", "mode"}
    assert set(names["outlook"].spatial_mean().mean.dims) == {"time", "level"}
    assert set(xr.load_datatree("outlook.nc").children) == {"sst", "t"}


def check_guidance(names):
    mountains = names["warm"].spatial_mean(names["stations"].elevation > 2500)
    assert_allclose(mountains.mean[1], 3, atol=0.01)


def check_latents(names):
    assert names["draws"].shape == (20, 2, 50)
    assert names["mean"].shape == names["variance"].shape == (2, 50)


def check_rain(names):
    assert names["outlook"].quantile(0.01).min() >= 0
    assert 0 <= names["frosts"].mean.min() <= names["frosts"].mean.max() <= 12


def check_tables(names):
    assert "read_layout" in names["data"].attrs
    assert co.read_stations("filled.csv")["value"].notnull().all()


def check_verification(names):
    forecasts = names["forecasts"]
    assert str(forecasts["init"].values[0])[:10] == "1998-12-01"
    assert str(forecasts["valid_time"].values[0, 0])[:10] == "1999-01-01"
    assert list(forecasts["lead"]) == list(range(1, 13))
    assert forecasts["lead"].attrs["units"] == "months"


# What a page's comments and text say of its results.
CHECKS = {
    "README": check_readme,
    "api": check_api,
    "command": check_command,
    "data": check_data,
    "fields": check_fields,
    "guidance": check_guidance,
    "latents": check_latents,
    "rain": check_rain,
    "tables": check_tables,
    "verification": check_verification,
}
# These pages take the reader to have names or files, which the fixture for_<page> provides.
GIVEN = {"fields", "guidance", "regridding", "scale", "tables", "verification"}
SLOW = {"README", "command", "fields", "guidance", "scale", "verification"}


@pytest.mark.parametrize(
    "page", [pytest.param(page, marks=[pytest.mark.slow] * (page in SLOW)) for page in PAGES]
)
def test_a_page_runs_from_top_to_bottom(page, request):
    namespace = {"xr": xr, **(request.getfixturevalue(f"for_{page}") if page in GIVEN else {})}
    blocks = re.findall(r"^```(python|sh)\n(.*?)^```", PAGES[page], flags=re.S | re.M)
    assert blocks
    for language, code in blocks:
        if language == "python":
            exec(compile(code, f"<{page}>", "exec"), namespace)
        else:
            for line in code.splitlines():
                words = shlex.split(line.partition("climate-oilmm")[2], comments=True)
                assert main(words) == 0, line
    if page in CHECKS:
        CHECKS[page](namespace)

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import xarray as xr

import climate_oilmm as co


@pytest.fixture
def stations(run, grid):
    data = grid.to_dataarray()[0] if isinstance(grid, xr.Dataset) else grid
    data = data.stack(station=data.dims[1:]).reset_index("station").dropna("station", how="all")
    data = data.drop_vars("variable", errors="ignore").rename("t")
    data[-8:, 0] = np.nan
    data = data.assign_coords(station=[f"=S{i}" for i in range(data.sizes["station"])])
    data.to_netcdf("all.nc")
    data[:-2].to_netcdf("old.nc")
    return data


@pytest.mark.slow
def test_a_month_from_new_reports_to_the_table(run, stations):
    reports = stations[-4:].copy()
    reports[-1, 2] += 25
    co.write_stations(reports, "new.csv")
    assert run("fit old.nc --n-modes 1 -o a.nc").status == 0

    assert "1 suspect value" in run("outliers new.csv --model a.nc -o suspects.csv").out
    assert pd.read_csv("suspects.csv")["station"].tolist() == ["'=S2"]

    assert run("update new.csv --model a.nc -o b.nc").status == 0
    assert run("update new.csv --model b.nc -o c.nc").status == 0
    once, twice = (co.load(name).forecast(2).to_dataset() for name in ("b.nc", "c.nc"))
    xr.testing.assert_equal(once, twice)
    assert once["time"][0] > stations["time"][-1]

    done = run("forecast c.nc --steps 3 --rolling-mean 3 --reporting 6 --tidy -o o.csv")
    assert f"the forecast for {pd.read_csv('o.csv')['season'][0]}" in done.out
    assert len(pd.read_csv("o.csv")) == 2 * (stations.sizes["station"] - 1)


@pytest.mark.slow
def test_predictors_and_guidance_reach_the_model(run, refusal, result, stations):
    noise = np.random.default_rng(0).standard_normal(len(stations))
    pd.DataFrame({"time": stations["time"], "nino": noise}).to_csv("index.csv", index=False)
    stations.to_netcdf("system.nc")
    both = "--predictors index.csv --guidance system.nc"
    done = run("fit old.nc --n-modes 1 -o a.nc --predictor-lag 2", both)
    assert done.status == 0, done.err
    assert "at lag 2" in str(co.load("a.nc").summary().attrs)
    assert "--predictors FILE" in refusal("update all.nc --model a.nc -o b.nc")
    assert "with the guidance" in result("forecast a.nc --steps 2", both).attrs["history"]
    assert run("update all.nc --model a.nc -o b.nc", both).status == 0


def test_a_hindcast_takes_the_maps_of_a_forecast(result, stations):
    start = str(stations["time"].values[-4])[:7]
    maps = "--rolling-mean 2 --spatial-mean all --anomaly --scores scores.nc"
    ds = result("hindcast all.nc --n-modes 1 --steps 3 --start", start, maps)
    assert dict(ds["t"].sizes) == {"init": 2, "lead": 2}
    assert abs(ds["t"]).max() < 10


def test_a_saved_model_of_levels_is_updated_and_forecast(run, result, grid):
    levels = xr.concat([grid.tas, 2 * grid.tas.roll(time=12)], "level")
    levels = levels.assign_coords(level=[1000, 850])
    levels.to_netcdf("levels.nc")
    co.fit(levels[:, :-2], level_dim="level", n_modes=1).save("a.nc")
    assert run("update levels.nc --model a.nc -o b.nc").status == 0
    ds = result("forecast b.nc --steps 1 --terciles")
    assert ds.time > grid.time[-1]
    assert ds.tas_above.sizes["level"] == 2


def test_predictors_come_from_a_psl_index_or_a_table_with_gaps(run, stations):
    years, rng = np.unique(stations["time"].dt.year), np.random.default_rng(0)
    rows = [" ".join(map(str, [year, *rng.normal(size=12).round(2)])) for year in years]
    Path("index.data").write_text("\n".join([f"{years[0]} {years[-1]}", *rows, "-99.99"]))
    values = np.append(-99.99, rng.normal(size=len(stations) - 1))
    pd.DataFrame({"fecha": stations["time"], "ICEN": values}).to_csv("icen.csv", index=False)
    for given in "index.data", "icen.csv --missing -99.99":
        done = run("fit old.nc --n-modes 1 -o a.nc --predictors", given)
        assert (done.status, "Warning" in done.err) == (0, False), done.err
        assert "index at lag 1" in done.out

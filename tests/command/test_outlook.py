import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from matplotlib import pyplot
from matplotlib.text import Text

import climate_oilmm as co
from climate_oilmm.command import outputs

SEASON = "--steps 3 --rolling-mean 3 --terciles"


@pytest.fixture(scope="module")
def desk(tmp_path_factory):
    """A record in kelvin, and the model of all but its last three months."""
    rng = np.random.default_rng(0)
    coords = {"time": xr.date_range("1990-01", periods=99, freq="MS"), "station": list("abcdef")}
    coords["lat"] = ("station", rng.uniform(-14, -8, 6))
    coords["lon"] = ("station", rng.uniform(-76, -73, 6))
    values = 290 + rng.normal(size=(99, 1)) + 0.5 * rng.normal(size=(99, 6))
    data = xr.DataArray(values, coords, ("time", "station"), "t", {"units": "K"})
    path = tmp_path_factory.mktemp("desk") / "model.nc"
    data[:-3].oilmm.fit(n_modes=1).save(path)
    return data, path


@pytest.mark.slow
@pytest.mark.parametrize(("maps", "name"), [("", "o.zarr"), ("--grid 2 --region Peru", "o.nc")])
def test_the_file_alone_scores_as_python_does(run, result, refusal, desk, maps, name):
    data, model = desk
    assert run("forecast", model, SEASON, maps, "--celsius -o", name).status == 0
    co.write_stations(data[-5:], "new.csv", digits=None)
    found = result("verify", name, "new.csv")
    season = co.load(model).forecast(3).rolling_mean(3)
    season = season.regrid(2, region="Peru") if maps else season
    expected = season.verify(data)
    np.testing.assert_allclose(found.observed + 273.15, expected.observed)
    for score in "observed_category", "error", "pit", "crps", "rps":
        np.testing.assert_allclose(found[score], expected[score], atol=1e-4)
    with xr.open_dataset(name) as written:
        np.testing.assert_allclose(written.t_climatology + 273.15, season.climatology)
        np.testing.assert_allclose(written.t_upper_edge + 273.15, season.tercile_edges()[1])
    co.write_stations(data[-5:-1], "early.csv")
    assert "no value for 1998-03" in refusal("verify", name, "early.csv")
    assert "forecast --terciles" in refusal("verify", model, "new.csv")


def test_an_outlook_issued_earlier_is_still_verified(result, desk):
    """The fixture is this model's `forecast SEASON --grid 2 --region Peru`, and is never remade."""
    data, model = desk
    data.to_netcdf("all.nc")
    shutil.unpack_archive(Path(__file__).parents[1] / "fixtures" / "outlook.zip")
    found = result("verify", "issued.nc", "all.nc")
    expected = co.load(model).forecast(3).rolling_mean(3).regrid(2, region="Peru").verify(data)
    assert expected.crps.count() > 3
    # A new fit need not be quite the one that issued it.
    for score in "observed", "crps":
        np.testing.assert_allclose(found[score], expected[score], atol=0.1)


def test_a_regional_anomaly_as_a_table(run, desk):
    data, model = desk
    done = run("forecast", model, SEASON, "--spatial-mean all --anomaly -o o.csv -o o.nc")
    assert done.status == 0, done.err
    row = pd.read_csv("o.csv").iloc[0]
    assert not row.index.str.contains("bnds").any()
    mean = co.load(model).forecast(3).rolling_mean(3).spatial_mean()
    assert row["t_anomaly [K]"] == pytest.approx(mean.anomaly().mean.item(), rel=1e-4)
    assert row["t_climatology [K]"] == pytest.approx(mean.climatology.item(), rel=1e-5)
    assert row["t_above [1]"] == pytest.approx(round(mean.terciles()[2].item(), 3))
    data.to_netcdf("all.nc")
    printed = run("verify o.nc all.nc").out
    assert "Jan-Mar 1998" in printed
    assert f"{mean.verify(data).crps.item():.3f}" in printed


@pytest.mark.slow
def test_several_fields(run, refusal, result, desk):
    data, _ = desk
    other = (2 * data[:, :4]).rename("other").assign_attrs(units="m")
    other[:-3].to_netcdf("z.nc")
    co.write_stations(data[:-3], "t.csv", digits=None)
    done = run("fit z=z.nc t=t.csv --n-modes 1 -o a.nc")
    assert done.status == 0, done.err
    co.write_stations(data, "new.csv", digits=None)
    assert "t=new.csv" in refusal("update new.csv --model a.nc -o b.nc")
    assert run("update t=new.csv --model a.nc -o b.nc").status == 0
    assert run("forecast b.nc --steps 1 -o o.csv").status == 0
    assert [len(pd.read_csv(f"o_{name}.csv")) for name in "zt"] == [4, 6]
    expected = co.load("a.nc").update({"t": data[-24:]}).forecast(1)["t"].mean
    np.testing.assert_allclose(result("forecast b.nc --steps 1 -v t").t, expected)


@pytest.mark.slow
def test_the_map_takes_a_region_a_title_words_and_skill(run, refusal, desk, monkeypatch):
    data, model = desk
    figures = {}
    monkeypatch.setattr(outputs, "save_figure", lambda f, path, _: figures.update({path.stem: f}))
    data.to_netcdf("all.nc")
    past = "hindcast all.nc --n-modes 1 --start 1997-06 --every 3 --steps 1 --scores s.nc"
    assert run(past).status == 0
    bulletin = "--region Peru --skill s.nc --title Perspectiva --word Stations=Estaciones"
    assert "--figures" in refusal("forecast", model, "--steps 1 -o o.nc", bulletin)
    done = run("forecast", model, "--steps 1 --terciles -o o.nc --figures f", bulletin)
    assert done.status == 0, done.err
    text = " ".join(each.get_text() for each in figures["terciles"].findobj(Text))
    pyplot.close("all")
    for phrase in "Perspectiva", "Estaciones", "No skill":
        assert phrase in text

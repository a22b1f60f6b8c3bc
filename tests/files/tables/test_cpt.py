"""CPT files as the IRI writes them, and as its help pages ask for them."""

import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import xarray as xr

import climate_oilmm as co
from climate_oilmm.errors import InputError

TOP = "xmlns:cpt=http://iri.columbia.edu/CPT/v10/\n"
YEARS = range(1992, 2022)


def record(season="06/09", described=""):
    values = np.random.default_rng(0).normal(20, 1, (len(YEARS), 3))
    rows = [
        f"{year}-{season}" + "".join(f"\t {value:.3f}   " for value in row)
        for year, row in zip(YEARS, values, strict=True)
    ]
    return (
        f"{TOP}cpt:nfields=1\ncpt:field=t, cpt:nrow=30, cpt:ncol=3, cpt:row=T, cpt:col=station, "
        "cpt:units=C, cpt:missing=-99.\n\tc\ta\tb\ncpt:X\t1\t2\t3\ncpt:Y\t4\t6\t5\n"
        + described
        + "\n".join(rows)
    )


def grid(time):
    coords = {"time": time, "lat": [1.0, 0.0], "lon": [5.0, 6.0]}
    return xr.DataArray(np.ones((len(time), 2, 2)), coords, name="t")


def written(data):
    co.write_stations(data, "out.cpt")
    return Path("out.cpt").read_text("utf-8")


@pytest.mark.parametrize("newline", ["\n", "\r\n"])
@pytest.mark.parametrize("heights", ["\t\t\t", "", "\t\t7\t-99."])
def test_stations_may_have_names_and_lack_heights(save, heights, newline):
    described = f"cpt:elev{heights}\ncpt:Name\tUPPER FORD\tLOCK & DAM, 2E\tBATH\n"
    data = co.read_stations(save(record("06", described).replace("\n", newline)))
    assert list(data.station) == ["c", "a", "b"]
    assert list(data.station_name) == ["UPPER FORD", "LOCK & DAM, 2E", "BATH"]
    np.testing.assert_array_equal(data.lat, [4, 6, 5])
    if "7" in heights:
        np.testing.assert_array_equal(data.elevation, [np.nan, 7, np.nan])
    else:
        assert "elevation" not in data.coords


@pytest.mark.parametrize("steps", [[0], [0, 1, 2]])
@pytest.mark.parametrize(
    ("season", "period", "name"), [("06/09", "1992-06/1992-09", "Jun-Sep"), ("06", "1992-06", None)]
)
def test_a_data_array_keeps_its_season(save, season, period, name, steps):
    data = co.read_stations(save(record(season))).t.isel(time=steps)
    assert f"\n{period}\t" in written(data)
    co.write_stations(data, "out.csv")
    first = pd.read_csv("out.csv").iloc[0]
    assert (first.time, first.get("season")) == ("1992-06", name and f"{name} 1992")
    rasterio = pytest.importorskip("rasterio")
    co.write_geotiff(grid(data.time), "out.tif")
    with rasterio.open("out.tif") as file:
        assert file.descriptions[0] == (f"t {name} 1992" if name else "t 1992-06-01")


def test_a_seasons_terciles_are_categories_in_percent(save):
    terciles = co.fit(co.read_stations(save(record())).t, n_modes=1).forecast(1).terciles()
    text = written(terciles.isel(category=[2, 0, 1]))
    assert text.startswith(f"{TOP}cpt:ncats=3\ncpt:field=t, cpt:C=1, cpt:clim_prob=0.333")
    assert text.count("\n2022-06/2022-09\t") == text.count("cpt:units=probability (%),") == 3
    back = co.read_stations("out.cpt").t
    np.testing.assert_allclose(back.transpose(*terciles.dims), 100 * terciles, atol=1e-4)
    assert written(back) == text


@pytest.mark.parametrize(
    ("calendar", "freq"), [("standard", "YS"), ("standard", "YE"), ("360_day", "YS")]
)
def test_annual_terciles_on_a_grid_go_by_period_and_then_category(save, calendar, freq):
    chances = xr.DataArray([0.2, 0.3, 0.5], {"category": ["below", "normal", "above"]})
    data = grid(xr.date_range("1992", periods=3, freq=freq, calendar=calendar)) * chances
    text = written(data.rename("t").assign_attrs(units="1"))
    expected = [(c, f"{y}-01/{y}-12") for y in YEARS[:3] for c in "123"]
    assert re.findall(r"cpt:C=(\d).*cpt:T=([^,]+)", text) == expected
    np.testing.assert_allclose(co.read_stations("out.cpt").t[0, :, 0, 0], [20, 30, 50])


def test_long_ids_are_cut_and_stay_apart(save):
    ids = ["Estación meteorológica 1", "Estación meteorológica 2", "x" * 16]
    data = co.read_stations(save(record())).assign_coords(station=ids)
    with pytest.warns(UserWarning, match="16 characters"):
        names = written(data).splitlines()[3].split()
    assert names == ["Estación_mete~1", "Estación_mete~2", "x" * 16]


@pytest.mark.parametrize(
    "block",
    [
        "cpt:nrow=1, cpt:ncol=1, cpt:row=station, cpt:col=Mode\nStation\tLat\tLon\t1\na\t1\t2\t.3",
        "cpt:nrow=1, cpt:ncol=1, cpt:row=Mode, cpt:col=index\n\tcorrelation\n1\t.9",
        "cpt:nrow=1, cpt:ncol=2, cpt:row=Y, cpt:col=X\n\t1\t2\n5\t.1\t.2",
        "cpt:Mode=1, cpt:T=1990-01, cpt:nrow=1, cpt:ncol=2, cpt:row=Y, cpt:col=X\n\t1\t2\n5\t1\t2",
    ],
)
def test_scores_and_loadings_are_not_supported(save, block):
    with pytest.raises(InputError, match="not supported"):
        co.read_stations(save(f"{TOP}cpt:field=skill, {block}\n"))


def test_joined_seasons_of_two_lengths_are_not_labelled_as_one(tmp_path):
    paths = [tmp_path / "long.tsv", tmp_path / "short.tsv"]
    for path, season in zip(paths, ["06/09", "01/02"], strict=True):
        path.write_text(record(season), "utf-8")
    assert co.read_stations(paths[0]).time.attrs["months_averaged"] == "0 to 3"
    assert "months_averaged" not in co.read_stations(paths).time.attrs

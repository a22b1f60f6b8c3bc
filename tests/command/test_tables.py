from pathlib import Path

import pytest
import xarray as xr
from numpy.testing import assert_allclose

import climate_oilmm as co
from tests.command.records import network


@pytest.mark.slow
def test_files_with_their_own_headings_are_read_by_the_options_that_errors_show(run, refusal):
    data = network()
    for k in range(data.sizes["station"]):
        table = (
            (10 * data.tas.isel(station=k)).round().to_pandas().rename("YLIN").rename_axis("PVM")
        )
        table = table.to_frame().assign(LAATU=[0, 9] + [0] * (len(table) - 2), PUUSKA="<31")
        table.to_excel(f"s{k}.xlsx", sheet_name="data", startrow=1)
    command = "fill s*.xlsx --n-modes 1 -o out.nc --sheet data --skip-rows 1 --failed LAATU=8|9"
    assert "--variable YLIN" in refusal(command, "--column PUUSKA=")
    assert "such as TAG=time" in refusal(command, "--column YLIN")
    done = run(command, "--column YLIN=tas -v tas --units 0.1K --column PUUSKA=")
    assert done.status == 0, done.err
    assert "Read: layout 6 tables: a column for each variable; stations 6: s0, s1" in done.err
    filled = xr.load_dataset("out.nc")
    assert filled.tas_filled.sum("station").values.tolist()[:3] == [0, 6, 0]
    assert_allclose(filled.tas[2:], data.tas[2:], atol=0.051)


def test_units_traces_and_marks_are_given_by_variable(run, refusal):
    data = (10 * network().tas).round().to_dataframe()[["tas"]]
    data.astype(str).add("*").to_csv("t.csv")
    command = "fill t.csv --n-modes 1 -o out.nc"
    assert "--ignore '*'" in refusal(command)
    assert "such as RH=-1" in refusal(command, "--trace tas=T")
    done = run(command, "--ignore * --units tas=0.1K --trace tas=-7777")
    assert done.status == 0, done.err
    assert_allclose(xr.load_dataset("out.nc").tas.mean(), data.tas.mean() / 10, rtol=1e-5)


@pytest.mark.parametrize("options", ["", "--rolling-mean 3"])
def test_a_grid_is_forecast_into_cpt(run, result, model_file, options):
    expected = result("forecast", model_file, options)
    assert run("forecast -o out.cpt", model_file, options).status == 0
    assert_allclose(co.read_stations("out.cpt").tas_std, expected.tas_std, rtol=1e-6)
    first = "2003-05/2003-07" if options else "2003-05"
    assert f"cpt:T={first}," in Path("out.cpt").read_text().splitlines()[2]


def test_terciles_go_into_cpt_alone(run, result, model_file):
    options = "--rolling-mean 3 --terciles"
    expected = result("forecast", model_file, options)
    assert run("forecast -o out.cpt", model_file, options).status == 0
    back = co.read_stations("out.cpt")
    assert list(back) == ["tas"]
    assert_allclose(back.tas.sel(category=3), 100 * expected.tas_above, atol=1e-3)
    assert "cpt:T=2003-05/2003-07," in Path("out.cpt").read_text()

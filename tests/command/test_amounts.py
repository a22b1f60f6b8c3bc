import xarray as xr

from tests.model.rain import rain_and_scores


def test_one_variable_of_several_is_rain(run, result, refusal):
    xr.merge(rain_and_scores(years=4, side=3)).to_netcdf("both.nc")
    assert result("forecast both.nc -v rain --n-modes 2 --quantile 0.001").rain_q0_1.min() == 0
    ds = result("forecast both.nc -v rain -v score --distribution rain=gamma --quantile 0.01")
    assert ds.rain_q1.min() == 0 > ds.score_q1.max()
    assert run("fit both.nc -v rain --n-modes 2 --distribution gamma -o gamma.nc").status == 0
    ds = result("forecast gamma.nc --steps 7 --percent --quantile 0.001")
    assert (ds.rain.units, ds.rain_q0_1.min().round(6)) == ("%", -100)
    assert "NAME=gamma" in refusal("fit both.nc --distribution gamma --distribution a=b -o x.nc")

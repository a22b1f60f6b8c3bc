import warnings

import numpy as np
import pytest
import xarray as xr
from numpy.testing import assert_allclose

import climate_oilmm as co
from tests.model import fields


def test_clean_data_have_no_outliers(fitted):
    model, data = fitted
    assert model.outliers(data).empty


def test_scores_of_clean_data_are_standard_normal(gappy, gappy_model):
    share = len(gappy_model.outliers(gappy, threshold=1.96)) / int(gappy.count())
    assert 0.03 < share < 0.08


def test_an_error_within_the_usual_range_is_found_with_its_place_and_time(grid, grid_model):
    data = grid.copy()
    data[40, 2, 3] += 3.5
    ((_, row),) = grid_model.outliers(data).iterrows()
    assert (row["time"], row["lat"], row["lon"]) == (data.time[40], data.lat[2], data.lon[3])
    assert row["value"] == data[40, 2, 3]
    assert row["expected"] == pytest.approx(float(grid[40, 2, 3]), abs=4 * fields.NOISE)
    assert row["score"] == pytest.approx(3.5 / fields.NOISE, rel=0.35)


def test_an_extreme_that_the_whole_network_shares_is_no_outlier(grid, grid_model):
    data = grid.copy()
    data[40] += 5 * grid_model.basis.sel(mode=1, drop=True)
    assert grid_model.outliers(data).empty


def test_one_new_step_can_be_checked(network, gappy_model):
    data = network[-1].copy()
    data[4] -= 6
    assert list(gappy_model.outliers(data)["station"]) == ["s04"]


@pytest.mark.slow
@pytest.mark.parametrize("lazy", [False, True])
def test_gross_errors_are_warned_of_and_listed_without_framing_others(network, gappy, lazy):
    data, planted = gappy - 273.15, [(7, 2), (7, 9), (55, 2), (90, 17), (127, 20)]
    for step, station in planted:
        data[step, station] = (network[step, station] - 273.15) * (10 if step != 55 else -1)
    data = data.chunk(time=50) if lazy else data
    with pytest.warns(co.DataWarning, match=r"gross errors.*station=.*model\.outliers") as caught:
        model = data.oilmm.fit(n_modes=3)
    assert caught[0].filename == __file__
    table = model.outliers(data)
    expected = {(data.time.values[step], f"s{station:02d}") for step, station in planted}
    assert set(zip(table["time"].to_numpy(), table["station"], strict=True)) == expected
    assert (np.diff(table["score"].abs()) <= 0).all()


def test_heavy_tails_alone_give_no_warning(network):
    data = network + 0.3 * np.random.default_rng(0).standard_t(4, network.shape)
    with warnings.catch_warnings():
        warnings.simplefilter("error", co.DataWarning)
        data.oilmm.fit(n_modes=3)


def test_the_variable_is_named_where_there_are_several(network):
    ds = xr.Dataset({"tmax": network, "tmin": fields.stations(noise=0.2) - 8})
    model = ds.oilmm.fit(["tmax", "tmin"], n_modes=3)
    ds["tmin"][30, 5] += 5
    table = model.outliers(ds)
    assert table[["variable", "station"]].to_numpy().tolist() == [["tmin", "s05"]]
    assert_allclose(table["value"] - table["expected"], 5, atol=1)


def test_a_run_of_bad_values_is_listed_in_full():
    clean = fields.stations(720, 12)
    data = clean.copy()
    data[::3, 0] += np.random.default_rng(0).choice([-20, 20], 240)
    table = clean.oilmm.fit(n_modes=3).outliers(data)
    assert (table["station"] == "s00").sum() == 240

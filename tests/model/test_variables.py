"""Several variables in one model."""

import numpy as np
import pytest
import xarray as xr
from numpy.testing import assert_allclose, assert_array_equal

import climate_oilmm as co
from tests.model import fields
from tests.model.fields import rms

NAMES = ["t2m", "pressure"]


@pytest.fixture(scope="module")
def both(network):
    noise = np.random.default_rng(5).normal(0, fields.NOISE, network.shape)
    pressure = 1e5 - 100 * (fields.stations(noise=0) + noise - 280)
    return xr.Dataset({"t2m": network, "pressure": pressure.drop_attrs(deep=False)}).assign(
        pressure=lambda ds: ds["pressure"].assign_attrs(units="Pa")
    )


@pytest.fixture(scope="module")
def model(both):
    return both.oilmm.fit(NAMES, n_modes=3)


def test_results_are_datasets_with_each_variables_units(both, model):
    forecast = model.forecast(3)
    results = [model.basis, model.reconstruct(), forecast.mean, forecast.std, forecast.sample(2)]
    results += [forecast.spatial_mean().quantile(0.1), forecast.regrid(4.0).mean]
    for result in [*results, model.fill(both).mean]:
        assert {name: result[name].attrs["units"] for name in result} == {
            "t2m": "K",
            "pressure": "Pa",
        }
    assert list(forecast.terciles()) == NAMES
    assert set(forecast.to_dataset()) == {*NAMES, "t2m_std", "pressure_std"}


def test_a_list_of_one_name_gives_datasets_too(both):
    assert isinstance(both.isel(time=slice(36)).oilmm.fit(["t2m"], n_modes=1).basis, xr.Dataset)


def test_the_modes_are_shared_and_each_variable_counts_equally(both, model):
    assert rms(model.basis["pressure"] / -100 - model.basis["t2m"]) < 0.06
    errors = model.reconstruct() - both
    assert rms(errors["pressure"]) / 100 == pytest.approx(rms(errors["t2m"]), rel=0.1)


def test_the_units_of_one_variable_do_not_matter(both, model):
    scaled = both.assign(pressure=both["pressure"] / 1e5).oilmm.fit(NAMES, n_modes=3)
    assert_allclose(scaled.explained_variance_ratio, model.explained_variance_ratio, atol=1e-4)
    assert_allclose(scaled.latents, model.latents, atol=1e-3)
    assert_allclose(scaled.forecast(2).mean["t2m"], model.forecast(2).mean["t2m"], atol=1e-3)


def test_one_variable_fills_the_gaps_of_another(both):
    data = both.copy(deep=True)
    data["t2m"][50:70] = np.nan
    filled = data.oilmm.fill(NAMES, n_modes=3)
    assert rms((filled.mean - both)["t2m"][50:70]) < 1.3 * fields.NOISE
    assert_array_equal(filled.mean["pressure"], both["pressure"])
    assert filled.to_dataset()["t2m_filled"].sum() == 20 * 24


def test_each_variable_has_its_own_threshold_and_regional_mean(model):
    forecast = model.forecast(2)
    assert_allclose(forecast.exceedance(forecast.quantile(0.8)).to_dataarray(), 0.2, atol=1e-3)
    regional = forecast.spatial_mean().mean
    assert_allclose(regional.to_dataarray(), forecast.mean.mean("station").to_dataarray())


def test_new_data_must_hold_every_variable(both, model):
    with pytest.raises(co.InputError, match="'pressure'"):
        model.update(both[["t2m"]].isel(time=[-1]))


def test_an_empty_variable_is_named(both):
    with pytest.raises(co.InputError, match="'pressure' is missing or constant"):
        both.assign(pressure=both["pressure"] * np.nan).oilmm.fit(NAMES)


def test_the_summary_counts_a_place_once_however_many_variables_it_lacks(both):
    data = both.isel(time=slice(36)).copy(deep=True)
    for name in NAMES:
        data[name][{"station": 0}] = np.nan
    assert "; 1 left out" in data.oilmm.fit(NAMES, n_modes=1).summary().attrs["places"]
    data["t2m"][{"station": 1}] = np.nan
    places = data.oilmm.fit(NAMES, n_modes=1).summary().attrs["places"]
    assert "2 of t2m and 1 of pressure left out" in places

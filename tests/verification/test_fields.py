"""Hindcasts of several fields, and of levels."""

import numpy as np
import pytest
import xarray as xr
from numpy.testing import assert_allclose

import climate_oilmm as co
from tests.model import fields

QUICK = {"n_modes": 3, "latent": co.GPAR(markov=0), "learn_basis": False, "progress": False}
SEA, LAND = fields.grid(72), fields.stations(72)


@pytest.mark.slow
def test_each_field_is_hindcast_as_by_hand():
    land = LAND[:5:-1].rename(time="date").chunk()
    options = {**QUICK, "weights": {"land": "thiessen"}}
    past = co.hindcast({"sea": SEA[:62], "land": land}, start="1996", steps=4, every=4, **options)
    model = co.fit({"sea": SEA[:60], "land": LAND[6:60]}, **options)
    expected = model.update({"sea": SEA[60:62], "land": LAND[60:64]}).forecast(4)["land"]
    assert_allclose(past.to_dataset()["land/land"][1], expected.mean)
    assert_allclose(
        past["land"].spatial_mean().to_dataset()["land"][1], expected.spatial_mean().mean
    )
    assert_allclose(past["land"].observations[6:], LAND[6:])
    assert_allclose(past["land"].summary(), past.summary().loc["land"].astype(float), atol=1e-6)
    assert past.scores()["sea/crps_by_place"].dims[-2:] == ("lat", "lon")
    assert_allclose(past.terciles()["land/land"].sum("category"), 1)
    assert "5 lat x 6 lon and 24 station" in repr(past)


@pytest.mark.slow
def test_years_are_left_out_of_every_field():
    def second_year(sea):
        past = co.hindcast({"land": LAND, "sea": sea[6:]}, leave_out=1, steps=2, every=24, **QUICK)
        return past["land"].to_dataset()["land"][1]

    assert_allclose(second_year(SEA), second_year(SEA + (SEA.time.dt.year == 1993)))


@pytest.mark.slow
def test_each_level_is_scored():
    air = xr.concat([SEA, 2 * fields.grid(72, noise=0.5)], "level").assign_coords(level=[850, 500])
    past = air.oilmm.hindcast(level_dim="level", start="1996", steps=4, every=4, **QUICK)
    errors = past.scores()["rmse"].sel(forecaster="model")
    assert_allclose(errors.sel(variable="t2m_500"), past["t2m_500"].scores()["rmse"][0])
    assert np.all(errors.sel(variable="t2m_500") > errors.sel(variable="t2m_850"))
    assert past.to_dataset()["t2m"].dims == ("init", "lead", "level", "lat", "lon")
    assert "t2m_850" in past.summary().index


def test_each_field_has_its_own_gaps_and_positions():
    land = LAND[24:].where(np.random.default_rng(0).random(LAND[24:].shape) > 0.3)
    model = co.fit({"sea": SEA, "land": land}, **QUICK)
    assert f"{land.isnull().mean().item():.1%} of land" in model.summary().attrs["missing"]
    sea = SEA.copy()
    sea[30, 2, 3] += 15
    land[10, 4] = LAND[34, 4] + 15
    found = model.outliers({"sea": sea, "land": land}).groupby("variable").first()
    for name, place in {"sea": SEA[0, 2, 3], "land": LAND[0, 4]}.items():
        assert_allclose(found.loc[name, ["latitude", "longitude"]].tolist(), [place.lat, place.lon])


def test_a_field_that_begins_after_the_start_is_refused():
    with pytest.raises(co.InputError, match="'land' begins at 1996-03"):
        co.hindcast({"sea": SEA, "land": LAND[62:]}, start="1996", steps=2, **QUICK)

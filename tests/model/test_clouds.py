"""Fills of smooth images, whose gaps are patches and whose neighbours share their errors."""

import numpy as np
import pytest
import xarray as xr
from numpy.testing import assert_allclose, assert_array_equal
from scipy.ndimage import gaussian_filter
from scipy.signal import lfilter

import climate_oilmm as co
from climate_oilmm.model.conditioning import noise
from tests.model import fields

QUICK = {"latent": co.GPAR(markov=0, nonlinear=False), "learn_basis": False}


def coverage(filled, truth, where):
    return float(np.mean((abs(filled.mean - truth) < 1.645 * filled.std).values[where]))


def smooth(seed, shape, width):
    values = gaussian_filter(np.random.default_rng(seed).normal(size=shape), (0, width, width))
    return values / values.std()


def test_the_spread_follows_what_the_patterns_miss_at_each_step():
    data = fields.grid(72, (10, 10))
    model, later = co.fit(data[:60], n_modes=3, **QUICK), data[60:].copy()
    later[::2] += 3 * fields.NOISE * np.random.default_rng(5).normal(size=later[::2].shape)
    shown = fields.with_gaps(later)
    filled, rough = model.fill(shown), np.arange(12)[:, None, None] % 2 == 0
    for steps in (rough, ~rough):
        assert 0.82 < coverage(filled, later, shown.isnull().values & steps) < 0.98


def test_a_lasting_hole_is_no_better_known_for_its_many_steps():
    """The field has one persistence throughout, so other steps say nothing more of the hole."""
    like = fields.grid(400, (12, 12))
    values = sum(smooth(width, like.shape, width) * width for width in (1, 2, 5))
    data = like.copy(data=280 + lfilter([0.44], [1, -0.9], values, axis=0))
    model = co.fit(data[:340], n_modes=4, learn_basis=False)
    hole = (data.lon > data.lon[3]).broadcast_like(data[340:]).transpose(*data.dims)
    shown = data[340:].where(~hole)
    together = model.fill(shown).std[30]
    alone = model.fill(shown[30:31]).std[0]
    assert fields.rms(together) > 0.95 * fields.rms(alone)


def test_loading_errors_are_those_of_a_bayesian_regression():
    rng = np.random.default_rng(0)
    factors, seen = rng.normal(size=(9, 2)), rng.random((9, 1)) < 0.6
    x = np.column_stack([np.ones(9), factors])
    kernel = x * [1e5, 2.0, 0.5] @ x.T
    at = seen[:, 0]
    explained = kernel[:, at] @ np.linalg.solve(
        kernel[at][:, at] + 0.3 * np.eye(at.sum()), kernel[at]
    )
    errors = noise.loading_errors(factors, seen, np.array([0.3]), np.array([[2.0, 0.5]]))
    assert_allclose(errors[:, 0], np.diag(kernel - explained), atol=1e-4)


@pytest.fixture(scope="module")
def images():
    """Ten days, of which the first stands out."""
    like = fields.grid(10, (30, 30)).assign_coords(time=xr.date_range("2017-05-14", periods=10))
    values = 290 + smooth(1, (1, 30, 30), 4) + 0.3 * smooth(2, like.shape, 2)
    values[:1] += 1.5 * smooth(3, (1, 30, 30), 3)
    return like.copy(data=values)


@pytest.mark.slow
def test_a_pattern_that_rests_on_one_image_is_unknown_under_its_clouds(images, monkeypatch):
    cloud = smooth(4, images.shape, 4) > 0.3
    shown = images.where(~cloud)
    model = co.fit(shown, n_modes=1, **QUICK)
    cloud[1:] = False
    cloud &= shown.count("time").values > 1
    counted = coverage(model.fill(shown), images, cloud)
    monkeypatch.setattr(noise, "loading_errors", lambda _, seen, *__: 0 * seen)
    assert counted > 0.67
    assert counted > coverage(model.fill(shown), images, cloud) + 0.1


@pytest.mark.slow
def test_a_mask_fills_places_that_were_never_seen(images):
    shown = fields.with_gaps(images, 0.1)
    shown[:, 10:16, 10:16] = shown[:, :3] = np.nan
    shown[4, 12, 12] = images[4, 12, 12]
    sea = images.lat > images.lat[2]
    filled = shown.oilmm.fill(mask=sea, n_modes=1, **QUICK)
    assert_array_equal(filled.mean.notnull().all(["time", "lon"]), sea)
    assert_array_equal(filled.to_dataset()["t2m_filled"], shown.isnull() & sea)
    assert filled.mean[4, 12, 12] == images[4, 12, 12]
    hole = np.s_[:, 10:16, 10:16]
    assert coverage(filled, images, hole) > 0.8
    assert fields.rms((filled.mean - images)[hole]) < 0.6 * images.std()
    assert filled.std[0, 13, 13] > filled.std[0, 10, 10]


def test_a_mask_needs_positions(images):
    shown = (
        images[:, :5, :5].where(images.lat > 37).drop_vars(["lat", "lon"]).rename(lat="y", lon="x")
    )
    with pytest.raises(co.InputError, match="latitude"):
        shown.oilmm.fill(mask=True, n_modes=1, **QUICK)

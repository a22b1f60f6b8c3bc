"""Which distribution the default chooses, and that the choice gives the right numbers."""

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from numpy.testing import assert_allclose
from scipy import stats

import climate_oilmm as co
from climate_oilmm.model.marginals.floored import Floored
from tests.model.rain import QUICK, rain_and_scores

RAIN, SCORES = rain_and_scores(years=8, side=4)


def chosen(data):
    return co.fit(data, **QUICK).summary().attrs["distribution"].split()[0]


def daily(anomalies):
    time = pd.date_range("2000", periods=len(anomalies))
    cycle = 10 - 8 * np.cos(2 * np.pi * time.dayofyear.to_numpy() / 365.25)
    lat = ("station", 40.0 + np.arange(anomalies.shape[1]))
    coords = {"time": time, "lat": lat, "lon": ("station", 0 * lat[1])}
    return xr.DataArray(cycle[:, None] + 3 * anomalies, coords, ("time", "station"), "tmin")


@pytest.mark.slow
@pytest.mark.parametrize(
    ("data", "kind"),
    [
        (RAIN.rename("x").drop_attrs(), "gamma"),
        ((SCORES + 9).assign_attrs(standard_name="precipitation_flux"), "gamma"),
        ((SCORES + 9).assign_attrs(units="mm/day"), "gamma"),
        (RAIN - RAIN.mean("time"), "normal"),
        (SCORES - SCORES.min(), "normal"),
        (SCORES.clip(-1.0), "floored"),
        (daily(np.random.default_rng(0).normal(size=(1100, 4))), "normal"),
    ],
)
def test_the_choice_follows_labels_and_values(data, kind):
    assert chosen(data) == kind


@pytest.mark.slow
def test_skewed_days_get_their_own_tails(tmp_path):
    truth = stats.skewnorm(-5)
    data = daily(truth.rvs((1461, 6), random_state=0))
    co.fit(data, **QUICK).save(tmp_path / "model.nc")
    model = co.load(tmp_path / "model.nc")
    assert model.summary().attrs["distribution"] == "skewed for tmin"
    levels = [0.01, 0.5, 0.99]
    found = model.forecast(365).anomaly().quantile(levels).mean(["time", "station"])
    # A Gaussian misses both tails by 0.9.
    assert_allclose(found, 3 * (truth.ppf(levels) - truth.mean()), atol=0.35)


def test_no_quantile_lies_below_a_floor():
    forecast = co.fit(SCORES.clip(-1.0).chunk(), **QUICK).forecast(3)
    assert forecast.quantile(0.01).min() == -1


@pytest.mark.parametrize(("mean", "std"), [(0.0, 1.0), (-1.5, 0.5), (30.0, 2.0), (-9.0, 0.1)])
def test_moments_above_a_floor_are_those_of_a_sample(mean, std):
    scores = stats.norm.ppf((np.arange(100_000) + 0.5) / 100_000, mean, std)
    values = scores.clip(-1)
    found = Floored(np.array([[-1.0]])).moments(np.array([mean]), np.array([std]))
    assert_allclose(np.ravel(found), [values.mean(), values.std(), np.mean(scores > -1)], atol=1e-3)


@pytest.mark.slow
def test_mostly_dry_rain_keeps_its_total_in_any_order_of_places():
    rain = rain_and_scores(years=20, side=4, dry=0.7)[0]
    forward, backward = (co.fit(data, **QUICK).forecast(12) for data in (rain, rain[:, ::-1]))
    normal = forward.mean - forward.anomaly().mean
    assert_allclose(normal.mean(), rain.mean(), rtol=0.05)
    assert_allclose(backward.mean[:, ::-1], forward.mean, rtol=1e-3)

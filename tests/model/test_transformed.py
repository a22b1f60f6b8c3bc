"""Scenarios, stations, climatologies and means of variables that are not Gaussian."""

from operator import attrgetter

import numpy as np
import pytest
import xarray as xr
from numpy.testing import assert_allclose

import climate_oilmm as co
from climate_oilmm.model.marginals.fitting import KINDS
from climate_oilmm.model.marginals.transforms import Marginal, MarginalFit
from climate_oilmm.model.prediction.evaluation import Statistic, evaluate, members
from climate_oilmm.model.prediction.loadings import Loadings
from tests.model.rain import GAMMA, QUICK, rain_and_scores

RAIN, SCORES = rain_and_scores(years=25, dry=0.3)


class Bent(Marginal):
    """A skewed kind that is not an amount, and whose scores are known."""

    name = "bent"

    @classmethod
    def fit(cls, sample):
        return MarginalFit(np.full((1, len(sample.in_season), sample.values.shape[1]), 0.25))

    def to_scores(self, values):
        return np.log(np.maximum(values, 1e-9)) / self.parameters[0]

    def to_values(self, scores):
        return np.exp(scores * self.parameters[0])

    def log_jacobian(self, values):
        return -np.log(values * self.parameters[0])

    def level(self, typical):
        return self.mean


@pytest.fixture(scope="module")
def model():
    return co.fit(RAIN[:180], **GAMMA)


@pytest.fixture(scope="module")
def outlooks(model):
    with pytest.MonkeyPatch.context() as patch:
        patch.setitem(KINDS, Bent.name, Bent)
        bent = co.fit(np.exp(SCORES[:180] / 4), **QUICK, distribution="bent")
    return {"rain": model.forecast(2), "bent": bent.forecast(2)}


def many_members(prediction):
    """10,000, drawn in one batch for speed, and alike for all views of one prediction."""
    inner = prediction._predictive
    wanted = members(inner.source, 10_000, np.random.default_rng(1), batch=10_000)
    statistic = Statistic(attrgetter("members"), wanted, (10_000,))
    values = evaluate(statistic, inner.source, inner.maps, inner.layout, lazy=False)
    return np.asarray(values).reshape(-1, *prediction.mean.shape)


def test_a_skewed_variables_variance_is_worked_out_once(outlooks, monkeypatch):
    calls = []
    variance = Loadings.variance
    monkeypatch.setattr(Loadings, "variance", lambda *given: calls.append(1) or variance(*given))
    assert outlooks["bent"].anomaly().std.min() > 0
    assert len(calls) == 1


def at_one_place(outlook, value):
    values = xr.full_like(outlook.mean, np.nan)
    values[0, 2, 2] = value
    return values


@pytest.mark.parametrize(
    "view", [lambda p: p, lambda p: p.spatial_mean().rolling_mean(2), lambda p: p.regrid(0.7)]
)
def test_formulas_for_a_skewed_variable_agree_with_members(outlooks, view):
    seen = view(outlooks["bent"])
    drawn = many_members(seen)
    size = float(seen.std.mean())
    assert_allclose(seen.mean, drawn.mean(axis=0), atol=0.05 * size)
    assert_allclose(seen.std, drawn.std(axis=0), rtol=0.07)
    for level in 0.05, 0.5, 0.95:
        edge = seen.quantile(level)
        assert abs((drawn < edge.values).mean() - level) < 0.012
        assert_allclose(seen.exceedance(edge), 1 - level, atol=1e-3)


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["rain", "bent"])
@pytest.mark.parametrize("view", [lambda p: p.spatial_mean(), lambda p: p.rolling_mean(2)])
def test_a_scenario_is_the_members_that_agree_with_it(outlooks, kind, view):
    outlook = outlooks[kind]
    seen = view(outlook)
    first = (0,) * seen.mean.ndim
    drawn = many_members(seen)[:, *first]
    low, value, high = np.quantile(drawn, [0.85, 0.9, 0.95])
    chosen = many_members(outlook)[(drawn > low) & (drawn < high)]
    values = xr.full_like(seen.mean, np.nan)
    values[first] = value
    given = outlook.given(seen, values)
    assert_allclose(view(given).mean[first], value, rtol=1e-3)
    assert view(given).std[first] < 0.3 * seen.std[first]
    assert np.abs((given.mean - chosen.mean(axis=0)) / outlook.std).mean() < 0.1
    assert_allclose(given.std.mean(), chosen.std(axis=0).mean(), rtol=0.1)


@pytest.mark.parametrize(("value", "error"), [(0.0, 0.0), (0.5, 0.0), (150.0, 0.0), (150.0, 40.0)])
def test_rain_at_a_place_follows_bayes_rule(outlooks, value, error):
    outlook = outlooks["rain"]
    fields = many_members(outlook)
    drawn = fields[:, 0, 2, 2]
    weights = np.exp(-(((drawn - value) / (error or 1e-9 + value**0.5)) ** 2) / 2)
    if value and not error:
        weights *= drawn > 0
    given = outlook.given(outlook, at_one_place(outlook, value), error=error)
    expected = np.average(fields, axis=0, weights=weights)
    assert np.abs((given.mean - expected) / outlook.std).mean() < 0.1
    assert_allclose(given.mean[0, 2, 2], expected[0, 2, 2] if error else value, rtol=0.05)


@pytest.mark.parametrize(
    "view", [lambda p: p.anomaly(percent=True).spatial_mean(), lambda p: p.regrid(0.7)]
)
def test_rain_meets_the_values_of_other_views(outlooks, view):
    seen = view(outlooks["rain"])
    first = (0, *[2] * (seen.mean.ndim - 1))
    values = xr.full_like(seen.mean, np.nan)
    values[first] = 90.0
    assert_allclose(seen.given(seen, values).mean[first], 90, rtol=2e-3)


def test_rain_takes_another_climatology_by_ratio(outlooks):
    outlook = outlooks["rain"]
    target = RAIN[0, :4, :4].drop_vars("time")
    normals = (10 + target) * xr.DataArray(np.arange(1.0, 13), {"month": np.arange(1, 13)})
    plain = outlook.regrid(target)
    moved = outlook.regrid(target, climatology=normals)
    assert_allclose(moved.climatology, normals[..., :2].transpose("month", ...), rtol=1e-6)
    assert_allclose(moved.mean / moved.climatology, plain.mean / plain.climatology, rtol=1e-6)
    assert moved.quantile(0.01).min() >= 0
    region = moved.spatial_mean()
    weighted = moved.mean.weighted(np.cos(np.deg2rad(target.lat))).mean(["lat", "lon"])
    assert_allclose(region.mean, weighted, rtol=1e-4)
    assert_allclose(region.given(region, 200.0).mean, 200, rtol=2e-3)


def test_regridded_rain_has_no_bias_and_its_intervals_hold():
    rain = rain_and_scores(years=10, side=9, dry=0.2)[0]
    known, truth = rain[:, ::2, ::2], rain[-24:, 1::2, 1::2]
    found = co.fit(known, **GAMMA).fill(known[-24:]).regrid(truth[0].drop_vars("time"))
    low, high = found.quantile([0.05, 0.95]).values
    assert_allclose(found.mean.mean(), truth.mean(), rtol=0.04)
    assert 0.85 < ((truth >= low) & (truth <= high)).mean() < 0.95
    assert (low[truth == 0] == 0).mean() > 0.8, "a place between wet ones may be dry"


def test_gauges_with_a_bias_carry_the_rain_on(model):
    gauges = 1.4 * RAIN[:, ::2, ::2]
    found = model.assimilate(gauges)
    mean, low, high = found.mean[180:], found.quantile(0.05)[180:], found.quantile(0.95)[180:]
    truth = RAIN[180:]
    hidden = np.ones((5, 5), bool)
    hidden[::2, ::2] = False
    assert_allclose(mean.mean(), truth.mean(), rtol=0.08)
    filled = model.fill(truth.where(~hidden[None].repeat(len(truth), axis=0))).mean
    errors = [((guess - truth) ** 2).values[:, hidden].mean() for guess in (mean, filled)]
    assert errors[0] < 1.05 * errors[1], "as good as the cells' own values"
    assert 0.85 < ((truth >= low) & (truth <= high)).values[:, hidden].mean() < 0.96
    assert low.min() >= 0
    assert_allclose(model.assimilate(2 * gauges).mean, found.mean, rtol=1e-3, atol=1e-2)

"""The leave-one-out score against a dense Gaussian, and the screen of a plain matrix."""

from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_allclose

import climate_oilmm as co
from climate_oilmm.core.residual.persistence import Persistence
from climate_oilmm.model.quality.gross_errors import gross_errors_in
from climate_oilmm.model.quality.score import LeaveOneOut
from tests.model import fields


def test_the_score_is_that_of_a_dense_gaussian_given_the_trusted_others():
    data = fields.stations(60, 7)
    state = co.fit(data, n_modes=2, learn_basis=False)._fitted.state
    remainder = replace(state.remainder, persistence=Persistence.none(7))
    time = state.time[:4]
    y = data.to_numpy()[:4].copy()
    y[1, 2] = y[2, :5] = np.nan
    aside = np.array([0, 0, 3]), np.array([1, 4, 6])
    left_out = LeaveOneOut(replace(state, remainder=remainder), time, y, aside)
    score, expected = left_out.scores(y, slice(None))

    mean = state.climatology.design(time) @ state.climatology.coefficients
    shared = state.factors.patterns.T @ state.factors.prior @ state.factors.patterns
    noise = (remainder.noise + remainder.estimation) * remainder.season_scale**2
    trusted = np.isfinite(y)
    trusted[aside] = False
    for t, j in np.argwhere(np.isfinite(y)):
        covariance = shared + np.diag(noise[t])
        others = trusted[t] & (np.arange(7) != j)
        gain = np.linalg.solve(covariance[np.ix_(others, others)], covariance[others, j])
        implied = mean[t, j] + gain @ (y - mean)[t, others]
        std = np.sqrt(covariance[j, j] - gain @ covariance[others, j])
        assert_allclose([expected[t, j], score[t, j]], [implied, (y[t, j] - implied) / std], 1e-5)


@pytest.mark.parametrize("error", [28.3, -9.99])
@pytest.mark.parametrize("units", [1e-9, 1, 1e9])
def test_each_plain_series_is_judged_in_its_own_units(error, units):
    rng = np.random.default_rng(0)
    cycle = np.cos(np.arange(240) * np.pi / 6)
    values = np.c_[0.8 * rng.normal(size=240), 1e4 * (cycle + 0.1 * rng.normal(size=240))]
    values[5:20, 0] = np.nan
    design = np.c_[np.ones(240), cycle]
    assert not len(gross_errors_in(values * units, design))
    values[-1, 0] = error
    values[6, 1] *= -1
    errors = gross_errors_in(values * units, design)
    assert sorted(zip(errors.steps, errors.outputs, strict=True)) == [(6, 1), (239, 0)]
    assert errors.expected[errors.outputs == 1] / units == pytest.approx(-1e4, rel=0.05)


def test_an_indicator_a_storm_and_an_empty_series_are_no_errors():
    rain = np.random.default_rng(0).gamma(0.5, 30, 200)
    rain[7] = 300
    indicator = 1.0 * (np.arange(200) % 90 == 0)
    assert not len(gross_errors_in(np.c_[rain, indicator, indicator + 5, rain * np.nan]))


def test_one_step_of_anomalies_is_judged_by_a_known_spread_and_by_its_buddies():
    points = np.c_[np.arange(30.0), np.zeros(30)]
    anomalies = np.random.default_rng(0).normal(size=(1, 30))
    anomalies[0, 3:7] += 24
    anomalies[0, 20] += 24
    assert list(gross_errors_in(anomalies, spread=2.0, points=points).outputs) == [20]
    assert list(gross_errors_in(anomalies, spread=2.0).outputs) == [3, 4, 5, 6, 20]

from collections import namedtuple

import numpy as np
import pytest

from climate_oilmm.verification.baselines import (
    BASELINES,
    Baselines,
    Predictand,
    PrincipalComponents,
)
from climate_oilmm.verification.schedule import Fold

Moments = namedtuple("Moments", ["mean", "std"])


def baselines_of(past, inits, predictand):
    fold = Fold(inits, slice(inits[0] + 1, None))
    components = PrincipalComponents.fit(past, np.ones(past.shape[1]), fold, predictand.periods)
    return Baselines(past, fold, predictand, components)


def forecast_baselines(past, leads, periods=(), learned=None, **options):
    """From the last step, with the dynamics learned on the first `learned` steps."""
    inits = np.unique([learned or len(past), len(past)]) - 1
    baselines = baselines_of(past, inits, Predictand(np.array(leads), periods, **options))
    forecasts = baselines.gaussian(slice(None))
    return {name: Moments(each.mean[-1], each.std[-1]) for name, each in forecasts.items()}


def autoregression(propagator, n, rng):
    states = rng.standard_normal((n, len(propagator)))
    for t in range(1, n):
        states[t] += states[t - 1] @ propagator
    return states


@pytest.mark.parametrize("name", ["climatology", "climatology_trend"])
def test_climatology_is_least_squares_on_the_observed_values(name):
    rng = np.random.default_rng(0)
    t = np.arange(603)
    waves = [f(2 * np.pi * k * t / 12) for k in (1, 2, 3) for f in (np.sin, np.cos)]
    design = np.column_stack([np.ones(603), *waves] + [t / 600] * name.endswith("trend"))
    past = 280 + design[:600] @ rng.standard_normal((design.shape[1], 4))
    past += rng.standard_normal(past.shape)
    past[rng.random(past.shape) < 0.3] = np.nan

    mean = forecast_baselines(past, [1, 2, 3], periods=(12,))[name].mean

    for place, series in enumerate(past.T):
        seen = np.isfinite(series)
        expected = design[600:] @ np.linalg.lstsq(design[:600][seen], series[seen])[0]
        np.testing.assert_allclose(mean[:, place], expected, atol=0.01)


def test_spread_follows_the_season():
    std = np.sqrt(1 + 0.7 * np.cos(2 * np.pi * np.arange(6012) / 12))
    past = std[:6000, None] * np.random.default_rng(0).standard_normal((6000, 2))
    for forecast in forecast_baselines(past, np.arange(1, 13), periods=(12,)).values():
        np.testing.assert_allclose(forecast.std / std[6000:, None], 1, atol=0.08)


def test_persistence_is_the_best_forecast_of_red_noise_even_from_a_late_station():
    past = autoregression(0.8 * np.eye(2), 20_000, np.random.default_rng(0))
    past[-1, 0], past[-3, 1], past[-2:, 1] = 3.0, 3.0, np.nan
    damping = 0.8 ** np.array([[1, 3], [4, 6]])

    mean, std = forecast_baselines(past, [1, 4])["persistence"]

    np.testing.assert_allclose(mean, 3 * damping, atol=0.1)
    np.testing.assert_allclose(std, np.sqrt((1 - damping**2) / (1 - 0.8**2)), rtol=0.04)


@pytest.mark.parametrize("missing", [0.0, 0.4])
def test_linear_inverse_model_follows_an_oscillation(missing):
    rng = np.random.default_rng(0)
    propagator = 0.9 * np.array([[np.cos(0.5), np.sin(0.5)], [-np.sin(0.5), np.cos(0.5)]])
    states, patterns = autoregression(propagator, 3000, rng), rng.standard_normal((2, 30))
    states[-1] = 4.0, -2.0
    past = states @ patterns + 0.1 * rng.standard_normal((3000, 30))
    past[rng.random(past.shape) < missing] = np.nan

    mean, std = forecast_baselines(past, [3])["lim"]

    expected = states[-1] @ np.linalg.matrix_power(propagator, 3) @ patterns
    assert np.linalg.norm(mean[0] - expected) < 0.15 * np.linalg.norm(expected)
    variance = (1 + 0.9**2 + 0.9**4) * (patterns**2).sum(axis=0) + 0.1**2
    np.testing.assert_allclose(std[0], np.sqrt(variance), rtol=0.12)


def test_land_is_nan_ice_is_constant_and_an_unseen_season_is_not_guessed():
    past = np.random.default_rng(0).standard_normal((120, 5))
    past[:, 0], past[:, 1] = np.nan, -1.8
    past[np.arange(120) % 12 >= 3, 2] = np.nan

    forecasts = forecast_baselines(past, [1, 7], periods=(12,))

    assert tuple(forecasts) == BASELINES
    for mean, std in forecasts.values():
        assert np.isnan(mean[:, 0]).all()
        assert (mean[:, 1] == -1.8).all()
        assert (std[:, 1] == 0).all()
        assert np.isfinite(mean[:, 2]).tolist() == [True, False]
        assert (std[:, 3:] > 0.5).all()


def test_units_change_nothing():
    rng = np.random.default_rng(0)
    past = autoregression(0.6 * np.eye(20), 200, rng)
    past[rng.random(past.shape) < 0.2] = np.nan
    plain, scaled = (forecast_baselines(past * s, [1, 2], periods=(12,)) for s in (1, 1e-9))
    for name in BASELINES:
        np.testing.assert_allclose(np.array(scaled[name]) * 1e9, plain[name], atol=1e-6)


def test_running_sums_give_the_climatology_of_the_whole_past():
    rng = np.random.default_rng(0)
    past = 280 + rng.standard_normal((200, 6))
    past[rng.random(past.shape) < 0.2], past[:160, 0] = np.nan, np.nan
    anew, summed = (forecast_baselines(past, [1, 2], (12,), n)["climatology"] for n in (200, 150))
    np.testing.assert_allclose(summed.mean, anew.mean, atol=1e-6)


def test_a_mean_of_three_steps_has_the_mean_and_spread_of_theory():
    past = autoregression(0.8 * np.eye(2), 20_000, np.random.default_rng(0))
    past[-1] = 3.0
    forecasts = forecast_baselines(past, [3], window=np.full(3, 1 / 3))
    for name in "persistence", "lim":
        np.testing.assert_allclose(forecasts[name].mean, 0.8 + 0.64 + 0.512, atol=0.1)
        np.testing.assert_allclose(
            forecasts[name].std, np.linalg.norm([1, 1.8, 2.44]) / 3, rtol=0.04
        )


@pytest.mark.parametrize("kind", ["gaussian", "empirical"])
@pytest.mark.parametrize("width", [1, 3])
def test_a_start_in_a_batch_sees_nothing_after_its_init(kind, width):
    rng = np.random.default_rng(0)
    past = autoregression(0.6 * np.eye(8), 130, rng)
    past[rng.random(past.shape) < 0.2] = np.nan
    past[:110, 0] = np.nan
    inits = np.array([99, 100, 107, 121, 125])
    predictand = Predictand(np.array([3, 4]), (12,), np.full(width, 1 / width))

    together = getattr(baselines_of(past, inits, predictand), kind)(slice(None))

    for start, init in enumerate(inits):
        so_far = baselines_of(past[: init + 1], inits[: start + 1], predictand)
        for name, alone in getattr(so_far, kind)(slice(start, None)).items():
            np.testing.assert_allclose(together[name].mean[start], alone.mean[0], atol=1e-6)
            np.testing.assert_allclose(together[name].std[start], alone.std[0], atol=1e-6)

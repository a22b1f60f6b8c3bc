"""A nonlinear trend, in simulations with a known curve."""

import numpy as np
import pytest

import climate_oilmm as co
from climate_oilmm.core.smooth_trend import BEYOND, nonlinear_part
from tests.model import fields
from tests.model.fields import rms

QUICK = {"n_modes": 3, "learn_basis": False, "latent": co.GPAR(lags=1, nonlinear=False)}
YEARS = np.arange(100.0)


def test_the_curve_is_found_within_its_error_and_a_line_gets_none():
    rng = np.random.default_rng(0)
    curve = 2 * (YEARS / 100) ** 4
    true = curve - np.polyval(np.polyfit(YEARS, curve, 1), YEARS)
    inside = slice(len(BEYOND), -len(BEYOND))
    found = [nonlinear_part(YEARS, curve + rng.normal(0, 0.3, 100)) for _ in range(30)]
    errors = np.array([part.mean[inside] - true for part in found])
    assert rms(errors) < 0.35 * rms(true)
    assert rms(errors / [part.std[inside] for part in found]) == pytest.approx(1, abs=0.35)
    straight = [nonlinear_part(YEARS, 0.01 * YEARS + rng.normal(0, 0.3, 100)) for _ in range(30)]
    assert rms(np.array([part.mean[inside] for part in straight])) < 0.03


@pytest.fixture(scope="module", params=[0, 0.2])
def century(request):
    weather = fields.stations(1260, 12)
    loading = np.linspace(0.8, 1.2, 12)
    warming = np.outer(6 * (np.arange(1260) / 1200) ** 5, loading)
    normal = np.tile(weather.groupby("time.month").mean().values, (105, 1))
    return fields.with_gaps(weather + warming, request.param), normal + warming, warming


@pytest.mark.slow
def test_a_forecast_follows_the_curve_after_a_fit_an_update_and_a_save(century, tmp_path):
    data, expected, warming = century
    fitted = co.fit(data[:1200], **QUICK)
    co.fit(data[:1080], **QUICK).update(data[1080:1200]).save(tmp_path / "model.nc")
    line = np.polyfit(np.arange(1200), warming[:1200].mean(axis=1), 1)
    miss = warming[1212:].mean() - np.polyval(line, 1236)
    for model in fitted, co.load(tmp_path / "model.nc"):
        bias = (model.forecast(60).mean.values - expected[1200:])[12:].mean()
        assert abs(bias) < 0.3 * miss
        assert float(model.trend.mean()) == pytest.approx(120 * line[0], rel=0.15)
    std = fitted.predict(["2097-01", "2200-01"]).spatial_mean().std
    assert std[-1] > 1.5 * std[0]

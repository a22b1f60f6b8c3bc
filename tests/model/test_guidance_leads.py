"""Guidance at several leads, in simulations whose best forecast is known."""

import numpy as np
import pytest
import xarray as xr

import climate_oilmm as co
from tests.model import fields
from tests.model.fields import rms
from tests.model.test_guidance import TIMES, TRAIN, WHITE, N, at_stations, on_grid, weather

TRUTH = weather(1)
OBSERVED = at_stations(TRUTH)
CORRELATIONS = [0.9, 0.6, 0.0]


def by_start(leads):
    """Forecasts by valid time, one for each lead, as the NMME lays them out."""
    shifted = [each.shift(time=-lead) for lead, each in enumerate(leads)]
    lead = xr.DataArray(np.arange(len(leads)) + 0.5, dims="L", attrs={"units": "months"})
    return xr.concat(shifted, "L").assign_coords(L=lead).rename(time="S")


def system(errors, correlations=CORRELATIONS):
    """With a drift that depends on the lead and on the start's month."""
    drift = np.cos(np.arange(N) * np.pi / 6)[:, None, None]
    leads = [
        on_grid(r * TRUTH + np.sqrt(1 - r**2) * error) + 5 * lead * np.roll(drift, lead, axis=0)
        for lead, (r, error) in enumerate(zip(correlations, errors, strict=True))
    ]
    return by_start(leads)


SYSTEM = system([weather(seed) for seed in (5, 6, 7)])


@pytest.fixture(scope="module")
def model():
    return co.fit(OBSERVED[:TRAIN], guidance=SYSTEM, **WHITE)


def test_each_lead_has_its_own_trust_and_later_steps_none(model):
    forecast = model.forecast(4, guidance=SYSTEM)
    usual = rms(OBSERVED[:TRAIN] - 280)
    left = [rms(forecast.std[lead]) / usual for lead in range(4)]
    np.testing.assert_allclose(left, np.sqrt(1 - np.square([*CORRELATIONS, 0])), atol=0.14)
    assert "by lead 1: 0.8" in model.summary().attrs["guidance"]


@pytest.mark.slow
def test_a_hindcast_is_as_good_and_as_sure_as_each_lead_allows():
    past = co.hindcast(OBSERVED, start=TIMES[-60], steps=3, every=2, guidance=SYSTEM, **WHITE)
    said = past.to_dataset()
    rows = np.arange(N - 60, N - 2, 2)
    for lead, r in enumerate(CORRELATIONS):
        truth = OBSERVED.values[rows + lead]
        error = said.t2m.values[: len(rows), lead] - truth
        assert rms(error) / rms(truth - 280) == pytest.approx(np.sqrt(1 - r**2), abs=0.15)
        assert rms(error) / rms(said.t2m_std.values[:, lead]) == pytest.approx(1, abs=0.25)


def test_no_start_after_the_data_is_used(model):
    later = TIMES[TRAIN] < SYSTEM.S
    expected = model.forecast(3, guidance=SYSTEM.sel(S=[TIMES[TRAIN]])).mean
    xr.testing.assert_allclose(model.forecast(3, guidance=SYSTEM.where(~later, 0)).mean, expected)
    with pytest.warns(co.DataWarning, match="update the model first"):
        model.forecast(3, guidance=SYSTEM.sel(S=[TIMES[TRAIN + 1]]))


def test_leads_that_were_not_learned_are_left_out():
    first = SYSTEM.isel(L=0, drop=True).rename(S="time")
    for past in SYSTEM.isel(L=[0]), first:
        model = co.fit(OBSERVED[:TRAIN], guidance=past, **WHITE)
        with pytest.warns(co.DataWarning, match="absent at 2 of the times"):
            forecast = model.forecast(3, guidance=SYSTEM.sel(S=[TIMES[TRAIN]]))
        assert rms(forecast.std[0]) < 0.55 * rms(forecast.std[1])


def test_a_hindcast_takes_guidance_without_starts_for_its_first_step_alone():
    data = OBSERVED[:130]
    past = co.hindcast(data, start=TIMES[120], steps=2, guidance=on_grid(TRUTH), **WHITE)
    std = past.to_dataset().t2m_std
    assert rms(std[:, 0]) < 0.4 * rms(std[:, 1])
    assert rms(std[:, 1]) > 0.9 * rms(data - 280)


def test_errors_that_last_through_a_forecast_widen_its_mean():
    """With one error at all leads, the three forecasts say no more of the mean than it allows."""
    error = weather(5)
    same = system([np.roll(error, lead, axis=0) for lead in range(3)], [0.7] * 3)
    model = co.fit(OBSERVED[:TRAIN], guidance=same, **WHITE)
    season = model.forecast(3, guidance=same).rolling_mean(3)
    # The mean of the truth has a variance of 1/3, and is seen with an error of variance 1.04.
    best = np.sqrt(1 / (3 + 0.49 / 0.51))
    assert rms(season.std) / rms(OBSERVED[:TRAIN] - 280) == pytest.approx(best, rel=0.12)


@pytest.mark.slow
def test_trust_follows_the_place():
    north = on_grid(TRUTH).lat > 45
    guidance = xr.where(north, on_grid(TRUTH), on_grid(weather(5))).transpose("time", ...)
    data = on_grid(TRUTH + 0.5 * weather(6), name="t2m") + 0.1 * fields.grid(N, (6, 7)).values % 1
    model = co.fit(data[:TRAIN], guidance=guidance, **WHITE)
    forecast = model.predict(TIMES[TRAIN : TRAIN + 60], guidance=guidance)
    error = (forecast.mean - data).where(north)
    assert rms(error) < 0.6 * rms(data.where(north) - data.mean("time"))
    assert rms(error) / rms(forecast.std.where(north)) == pytest.approx(1, abs=0.2)


def test_an_index_steers_its_region_and_another_field(tmp_path):
    sea = on_grid(TRUTH, name="sea") + 0.1 * fields.grid(N, (6, 7)).values % 1
    box = (sea.lat > 45) & (sea.lon > 10)
    true_index = sea.where(box).mean(["lat", "lon"])
    noise = 0.5 * float(true_index.std()) * weather(8)[:, 0]
    index = xr.concat([by_start([true_index + noise] * 2)] * 2, "model").assign_coords(
        model=["a", "b"]
    )
    data = {"sea": sea[:TRAIN], "land": OBSERVED[:TRAIN]}
    with pytest.raises(co.InputError, match="guidance_region=box"):
        co.fit(sea[:TRAIN], guidance=index, **WHITE)
    model = co.fit(data, guidance={"sea": index}, guidance_region=box, **WHITE)
    model.save(tmp_path / "model.nc")
    forecast = co.load(tmp_path / "model.nc").forecast(3, guidance={"sea": index})
    std = forecast["sea"].spatial_mean(box).std / true_index.std()
    np.testing.assert_allclose(std, [np.sqrt(0.2), np.sqrt(0.2), 1], atol=0.12)
    assert rms(forecast["land"].std[0]) < 0.9 * rms(forecast["land"].std[2])


def test_a_model_with_too_few_years_is_left_out():
    both = {"long": SYSTEM, "short": SYSTEM.isel(S=slice(TRAIN - 5, None))}
    with pytest.warns(co.DataWarning, match="'short' has 5 times in common"):
        model = co.fit(OBSERVED[:TRAIN], guidance=both, **WHITE)
    assert "short" not in model.summary().attrs["guidance"]


def test_a_record_of_one_season_takes_the_start_that_opens_it():
    summers = OBSERVED[:TRAIN].sel(time=TIMES[:TRAIN][TIMES[:TRAIN].month.isin([6, 7, 8])])
    junes = SYSTEM.sel(S=TIMES[TIMES.month == 6])
    forecast = co.fit(summers, guidance=junes, **WHITE).forecast(3, guidance=junes)
    assert rms(forecast.std[0]) < 0.9 * rms(co.fit(summers, **WHITE).forecast(3).std[0])


def test_guidance_too_short_to_show_its_annual_cycle_is_refused():
    with pytest.raises(co.InputError, match="over two years"):
        co.fit(OBSERVED[:TRAIN], guidance=SYSTEM.isel(S=slice(TRAIN - 20, None)), **WHITE)

import warnings

import numpy as np
import pytest
import xarray as xr

import climate_oilmm as co
from tests.model import fields

N, TRAIN = 360, 240
QUICK = {"n_modes": 3, "learn_basis": False, "trend": False}
WHITE = QUICK | {"latent": co.GPAR(markov=0)}
TIMES = fields.months(N)
LAT, LON = np.linspace(35, 55, 6), np.linspace(-2, 22, 7)


def weather(seed, persistence=0.0):
    rng = np.random.default_rng(seed)
    return np.column_stack([fields.red_noise(rng, N, persistence) for _ in range(3)])


def on_grid(modes, lat=LAT, lon=LON, name="system"):
    values = np.tensordot(modes * fields.SPREAD, fields.patterns(lat[:, None], lon), 1)
    return xr.DataArray(values, {"time": TIMES, "lat": lat, "lon": lon}, name=name)


def at_stations(modes):
    network = fields.stations(N)
    values = (modes * fields.SPREAD) @ fields.patterns(network.lat.values, network.lon.values)
    return network.copy(data=280 + values + np.random.default_rng(9).normal(0, 0.1, values.shape))


# The truth is 0.8 of a signal plus 0.6 of noise. The system has a bias, a cycle and other units.
OBSERVED = at_stations(0.8 * weather(1) + 0.6 * weather(2))
SYSTEM = (40 + 3 * on_grid(weather(1))).pipe(lambda data: data + 5 * np.cos(data.time.dt.month / 2))
SYSTEM = SYSTEM.rename("system")
NOISE = on_grid(weather(3), LAT[::2] + 2, LON[::2], "noise")


@pytest.fixture(scope="module")
def model():
    return co.fit(OBSERVED[:TRAIN], guidance=SYSTEM, **WHITE)


def scores(model, guidance):
    """The error as a share of the climatology's, and as a share of the spread."""
    forecast = model.predict(TIMES[TRAIN:], guidance=guidance)
    error = fields.rms(forecast.mean - OBSERVED)
    return error / fields.rms(OBSERVED[TRAIN:] - 280), error / fields.rms(forecast.std)


@pytest.mark.slow
def test_it_finds_the_known_skill_and_downscales_to_stations(model):
    error, ratio = scores(model, SYSTEM)
    assert error == pytest.approx(0.6, abs=0.07)
    assert ratio == pytest.approx(1, abs=0.12)
    assert float(model.summary().attrs["guidance"].split()[2].rstrip(",")) == pytest.approx(
        0.8, abs=0.06
    )


@pytest.mark.slow
def test_noise_is_ignored_alone_and_beside_a_good_model(model):
    alone = co.fit(OBSERVED[:TRAIN], guidance=NOISE, **WHITE)
    assert scores(alone, NOISE) == pytest.approx((1, 1), abs=0.08)
    both = {"system": SYSTEM, "noise": NOISE}
    joint = co.fit(OBSERVED[:TRAIN], guidance=both, **WHITE)
    assert scores(joint, both) == pytest.approx(scores(model, SYSTEM), abs=0.02)
    with pytest.warns(co.DataWarning, match="'noise' is absent"):
        assert scores(joint, {"system": SYSTEM}) == pytest.approx(scores(model, SYSTEM))


def test_what_the_record_already_says_does_not_count_twice():
    modes = weather(4, 0.8)
    data, repeated = at_stations(modes), on_grid(np.roll(modes, 1, axis=0))
    options = QUICK | {"latent": co.GPAR(lags=1, nonlinear=False)}
    model = co.fit(data[:TRAIN], guidance=repeated, **options)
    guided = model.forecast(1, guidance=repeated)
    with pytest.warns(co.DataWarning, match="absent"):
        alone = model.forecast(1)
    assert fields.rms(guided.mean - alone.mean) < 0.2 * fields.rms(alone.std)
    assert fields.rms(guided.std / alone.std - 1) < 0.06


def test_a_forecast_without_it_is_the_statistical_one_and_says_so(model):
    plain = co.fit(OBSERVED[:TRAIN], **WHITE).forecast(2)
    with pytest.warns(co.DataWarning, match="absent at 1 of the times, from 2011-02") as caught:
        partly = model.forecast(2, guidance=SYSTEM[TRAIN])
    assert caught[0].filename == __file__
    assert "without the guidance" in partly.to_dataset().attrs["history"]
    # The weather is white, so the guidance for one month says next to nothing of the next.
    assert (abs(partly.mean[1] - plain.mean[1]) < 0.1 * plain.std[1]).all()
    assert (partly.std[0] < 0.8 * plain.std[0]).all()
    xr.testing.assert_allclose(partly.climatology, plain.climatology)
    with warnings.catch_warnings(action="error"):
        model.predict(TIMES[:2])


def test_members_of_a_guided_forecast_have_its_spread(model):
    outlook = model.forecast(6, guidance=SYSTEM).spatial_mean()
    xr.testing.assert_allclose(outlook.sample(200).std("member"), outlook.std, rtol=0.01)


@pytest.mark.slow
def test_a_scenario_that_uses_up_a_guided_forecasts_draws_warns(model):
    outlook = model.forecast(41, guidance=SYSTEM)
    with pytest.warns(co.DataWarning, match="too many for the 1000 draws"):
        outlook.given(outlook, outlook.mean[:40, :6])


def test_members_order_and_labels_do_not_matter(model):
    expected = model.forecast(2, guidance=SYSTEM).mean
    members = SYSTEM + xr.DataArray([-1.0, 1.0], dims="number")
    starts = SYSTEM.rename(time="init").assign_coords(
        init=TIMES.shift(-1), valid_time=("init", TIMES)
    )
    for form in members, SYSTEM[:, ::-1].chunk(), SYSTEM.to_dataset(), starts.expand_dims("lead"):
        xr.testing.assert_allclose(model.forecast(2, guidance=form).mean, expected)


def test_an_update_learns_from_it_and_a_saved_model_keeps_it(model, tmp_path):
    longer = model.update(OBSERVED[TRAIN:-1], guidance=SYSTEM)
    assert f"from {N - 1} times" in longer.summary().attrs["guidance"]
    longer.save(tmp_path / "model.nc")
    before, after = (
        m.forecast(1, guidance=SYSTEM) for m in (longer, co.load(tmp_path / "model.nc"))
    )
    xr.testing.assert_allclose(before.to_dataset(), after.to_dataset())


def test_a_hindcast_uses_it():
    past = co.hindcast(OBSERVED[:100], start="1998", steps=1, guidance=SYSTEM, **WHITE)
    error = past.to_dataset().t2m.values[:, 0] - OBSERVED.values[84:100]
    assert fields.rms(error) < 0.8 * fields.rms(OBSERVED[84:100] - 280)


def test_guidance_far_from_its_own_climate_is_left_out(model):
    with pytest.warns(co.DataWarning) as caught:
        forecast = model.forecast(1, guidance=SYSTEM + 273.15)
    assert "from its own climate" in str(caught[0].message)
    assert abs(forecast.anomaly().mean).max() < 1


@pytest.mark.parametrize(
    ("guidance", "message"),
    [
        (SYSTEM.expand_dims(lead=3), "leads along 'lead', but no starts"),
        (SYSTEM.rename(time="init"), "valid_time"),
        (SYSTEM[55:], "5 times in common"),
        (SYSTEM[100:], "0 times in common"),
        (SYSTEM.assign_coords(lon=LON + 100), "cannot be regridded"),
        (0 * SYSTEM, "constant"),
        (SYSTEM.values, "must be a DataArray"),
    ],
)
def test_unusable_guidance_is_refused(guidance, message):
    with pytest.raises(co.InputError, match=message):
        co.fit(OBSERVED[:60], guidance=guidance, **WHITE)


def test_guidance_must_be_what_was_fitted(model, grid_model):
    with pytest.raises(co.InputError, match="fitted without guidance"):
        grid_model.forecast(1, guidance=SYSTEM)
    with pytest.raises(co.InputError, match="was fitted with 'system'"):
        model.forecast(1, guidance={"system": SYSTEM, "other": NOISE})


def test_guidance_that_is_stamped_at_its_end_is_placed_by_its_bounds(model):
    ends = fields.months(N + 1)[1:]
    stamped = SYSTEM.assign_coords(time=("time", ends, {"bounds": "time_bnds"})).to_dataset()
    stamped["time_bnds"] = ("time", "side"), np.column_stack([TIMES, ends])
    expected = model.forecast(2, guidance=SYSTEM).mean
    for given in stamped, {"another name": stamped}:
        xr.testing.assert_allclose(model.forecast(2, guidance=given).mean, expected)

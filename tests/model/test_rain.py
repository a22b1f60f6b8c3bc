import pickle

import numpy as np
import pytest
import xarray as xr
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats

import climate_oilmm as co
from climate_oilmm.model.prediction import evaluation
from tests.model.rain import GAMMA, QUICK, SHAPE, rain_and_scores, truth

RAIN, SCORES = rain_and_scores()
POINTS = xr.Dataset(coords={"lat": ("site", [11.5, 12.2]), "lon": ("site", [21.5, 23.6])})
MAPS = {
    "none": lambda p: p,
    "season": lambda p: p.rolling_mean(3),
    "region": lambda p: p.spatial_mean().rolling_mean(2),
    "sites": lambda p: p.regrid(POINTS, method="kriging"),
    "percent": lambda p: p.anomaly(percent=True).rolling_mean(2),
}


@pytest.fixture(scope="module")
def model():
    return co.fit(RAIN[:-8], **GAMMA)


@pytest.fixture(scope="module")
def outlook(model):
    """May to August."""
    return model.forecast(4)


@pytest.fixture(scope="module")
def members(outlook):
    return outlook.sample(2000, rng=1)


def test_a_far_forecast_has_the_true_distribution(model):
    far = model.predict([f"2001-{month:02}" for month in range(1, 13)])
    dry, scale = truth(0, np.arange(1, 13), 25)
    upper = stats.gamma.isf(0.1 / (1 - dry), SHAPE) * scale
    assert_allclose(far.exceedance(0).mean(["lat", "lon"]), 1 - dry[:, 0], atol=0.1)
    assert_allclose(far.quantile(0.9).mean(), upper.mean(), rtol=0.1)
    assert far.quantile(0.5)[6].max() == 0
    months = RAIN[:-8].groupby("time.month").mean().mean(["lat", "lon"])
    assert_allclose(far.climatology.mean(["lat", "lon"]), months, rtol=0.05, atol=1)


@pytest.mark.slow
@pytest.mark.parametrize("name", MAPS)
def test_statistics_are_those_of_samples_of_the_rain_itself(outlook, members, name):
    view, normal = MAPS[name](outlook), outlook.climatology
    drawn = {
        "none": lambda: members,
        "season": lambda: members.rolling(time=3).mean()[:, 2:],
        "region": lambda: outlook.spatial_mean().sample(2000, rng=1).rolling(time=2).mean()[:, 1:],
        "sites": lambda: view.sample(2000, rng=1),
        "percent": lambda: (
            100 * (members.rolling(time=2).sum() / normal.rolling(time=2).sum())[:, 1:] - 100
        ),
    }[name]()
    least, spread = -100.000001 if name == "percent" else 0, drawn.std("member")
    assert min(drawn.min(), view.quantile(0.001).min(), view.mean.min()) >= least
    assert abs((view.mean - drawn.mean("member")) / spread).max() < 0.09
    assert_allclose((view.std / spread).mean(), 1, atol=0.05)
    high = view.quantile(0.9)
    assert_allclose((drawn > high).mean("member"), 0.1, atol=0.04)
    assert_allclose(view.exceedance(high), 0.1, atol=2e-3)


def test_means_over_places_and_cells_conserve_the_rain(outlook):
    area = np.cos(np.deg2rad(RAIN.lat))
    assert_allclose(outlook.spatial_mean().mean, outlook.mean.weighted(area).mean(["lat", "lon"]))
    between = outlook.regrid(POINTS, method="bilinear").mean
    assert_allclose(between, outlook.mean.interp(lat=POINTS.lat, lon=POINTS.lon), rtol=1e-6)
    assert_allclose(outlook.anomaly().mean, outlook.mean - outlook.climatology, atol=1e-9)


def test_results_repeat_whatever_the_bands_and_after_saving(model, outlook, tmp_path, monkeypatch):
    def results(found):
        return found.rolling_mean(2).std, found.spatial_mean().quantile(0.3)

    first = results(outlook)
    model.save(tmp_path / "rain.nc")
    assert_array_equal(results(pickle.loads(pickle.dumps(outlook)))[0], first[0])
    monkeypatch.setattr(evaluation, "BLOCK_VALUES", 4000)
    for found, wanted in zip(
        results(co.load(tmp_path / "rain.nc").forecast(4)), first, strict=True
    ):
        assert_allclose(found, wanted, rtol=1e-6)


def test_a_dry_season_has_no_terciles(model):
    far = model.predict(["2001-06", "2001-07", "2001-08"])
    for terciles in (far.terciles(), far.terciles(reference=RAIN)):
        assert terciles[:, 1].isnull().all()
        assert_allclose(terciles[:, [0, 2]].mean(["time", "lat", "lon"], skipna=False), 1 / 3, 0.2)
    assert_allclose(far.rolling_mean(3).terciles(), 1 / 3, atol=0.1)


def test_dry_values_keep_the_correlation_that_ties_or_noise_would_lose():
    rain = rain_and_scores(20, dry=0.6)[0]
    true = rain / truth(0.6, rain.time.dt.month.to_numpy(), 25)[1].reshape(rain.shape)
    far = co.fit(true, **GAMMA, climatology=False).predict(["2001-04"])
    together = far.spatial_mean().std.item() / far.std.mean()
    assert_allclose(together, true.mean(["lat", "lon"]).std() / true.std("time").mean(), atol=0.05)


@pytest.mark.slow
def test_a_fill_keeps_the_data_and_is_calibrated_and_the_same_on_dask():
    hidden = np.random.default_rng(0).random(RAIN[-96:].shape) < 0.3
    gappy = RAIN[-96:].where(~hidden)
    model = co.fit(xr.concat([RAIN[:-96], gappy], "time"), **GAMMA)
    filled = model.fill(gappy)
    ds = filled.to_dataset()
    assert_array_equal(ds.rain.where(~hidden), gappy)
    assert_array_equal(ds.rain_filled, hidden)
    assert_array_equal(ds.rain_std.where(~hidden, 0), 0)
    assert 0.06 < (RAIN[-96:] > filled.quantile(0.9)).to_numpy()[hidden].mean() < 0.14
    assert np.corrcoef(ds.rain.to_numpy()[hidden], RAIN[-96:].to_numpy()[hidden])[0, 1] > 0.85
    lazy = model.fill(gappy.chunk(lat=2)).mean
    assert lazy.chunks
    assert_allclose(lazy, ds.rain, rtol=1e-4, atol=1e-4)


def test_a_place_without_data_borrows_its_distribution():
    rain = RAIN[:120].where((RAIN.lat != 12) | (RAIN.lon != 22))
    filled = rain.oilmm.fill(mask=RAIN[0] >= 0, **GAMMA).mean[:, 2, 2]
    assert_allclose(filled.mean(), RAIN[:120, 2, 2].mean(), rtol=0.15)


def test_an_update_takes_amounts(model):
    normal = model.predict(["1999-05"]).climatology
    dry, wet = (model.update(normal * k).forecast(1).anomaly(percent=True) for k in (0, 3))
    assert dry.mean.max() < 0 < wet.mean.min()
    assert wet.mean.units == "%"
    with pytest.warns(co.DataWarning, match="Check its units"):
        model.update(normal * 1e3)


def test_patterns_and_trends_are_in_the_datas_units():
    rain = RAIN * np.linspace(0.7, 1.3, len(RAIN))[:, None, None]
    model = co.fit(rain, **GAMMA | {"trend": True})
    anomalies = rain.groupby("time.month") - rain.groupby("time.month").mean()
    slope = np.polyfit(np.arange(len(rain)) / 120, anomalies.mean(["lat", "lon"]), 1)[0]
    assert abs(model.trend.mean() - slope) < model.trend_std.mean() / 2
    assert_allclose(model.basis[0].mean(), (anomalies * model.latents[:, 0]).mean(), rtol=0.15)
    assert model.reconstruct().min() >= 0
    assert xr.corr(model.transform(rain)[:, 0], model.latents[:, 0]) > 0.98


def test_errors_are_reported_in_the_datas_units(model):
    wrong = RAIN[:-8].copy()
    wrong[24, 1, 2] = 54321.0
    with pytest.warns(co.DataWarning, match="5.432e.04 at 1972-01, lat=11, lon=22"):
        again = co.fit(wrong, **GAMMA)
    assert_allclose(again.forecast(12).mean, model.forecast(12).mean, rtol=0.15, atol=1)
    worst = model.outliers(wrong).iloc[0]
    assert worst.value == 54321
    assert 0.5 < worst.expected / RAIN[24, 1, 2] < 2


def test_negative_input_is_refused_with_its_place(model):
    wrong = RAIN.copy()
    wrong[-3, 1, 2], wrong[0, 0, 0] = -0.5, -1e-9
    for use in (model.update, model.fill, lambda data: co.fit(data, **GAMMA)):
        with pytest.raises(co.InputError, match=r"-0.5 at 1999-10, lat=11, lon=22"):
            use(wrong[-24:])
    model.transform(wrong[:3])


@pytest.mark.slow
def test_each_field_has_its_own_distribution_and_a_scenario_moves_the_rain():
    fields = {"rain": RAIN[:180], "score": SCORES[12:180, ::2, ::2]}
    both = co.fit(fields, **QUICK, distribution={"rain": "gamma"}).forecast(2)
    assert both["rain"].quantile(0.001).min() >= 0 > both["score"].quantile(0.001).max()
    assert_allclose(both.std["rain"].rain, both["rain"].std)
    index = both["score"].spatial_mean().rolling_mean(2)
    wet = both.given(index, 1.2)["rain"].spatial_mean().rolling_mean(2)
    drawn = both.sample(8000, rng=0)
    off = drawn["score"].score.mean(["time", "lat", "lon"]).to_numpy() - 1.2
    alike = abs(off) < 0.2
    kept = drawn["rain"].rain.mean(["time", "lat", "lon"]).to_numpy()[alike]
    # Rain rises across the window, which adds a spread that the scenario does not have.
    kept = kept - np.polyfit(off[alike], kept, 1)[0] * off[alike]
    assert_allclose([wet.mean.item(), wet.std.item()], [kept.mean(), kept.std()], rtol=0.15)
    assert wet.mean > 1.5 * both["rain"].mean.mean()


@pytest.mark.parametrize(
    ("use", "words"),
    [
        (lambda m, p: p.given(p.spatial_mean(), -5.0), "below 0, the lowest"),
        (lambda m, p: m.assimilate(RAIN - 1), "never negative"),
        (lambda m, p: p.regrid(RAIN[0], climatology=RAIN[0] - 999), "negative amounts"),
        (lambda m, p: co.fit(RAIN, distribution="beta"), "'normal', 'gamma'"),
        (lambda m, p: co.fit(RAIN, distribution={"snow": "gamma"}), "snow"),
        (lambda m, p: co.fit(-RAIN, distribution="gamma"), "nowhere above zero"),
    ],
)
def test_what_has_no_meaning_for_amounts_is_refused(model, outlook, use, words):
    with pytest.raises(co.InputError, match=words):
        use(model, outlook)


def test_a_total_is_a_reduction(outlook):
    totals, means = outlook.reduce(np.sum, steps=3, units="mm"), outlook.rolling_mean(3)
    assert_allclose(totals.quantile(0.8), 3 * means.quantile(0.8))
    assert_allclose(totals.terciles(), means.terciles(), atol=2e-3)


@pytest.mark.parametrize("factor", [0.01, 10])
def test_months_in_another_scale_are_warned_of(factor):
    rain = rain_and_scores(years=12, side=3, dry=0.001)[0]
    model = co.fit(rain[:-12], **GAMMA)
    with pytest.warns(co.DataWarning, match="far from the model's climatology"):
        model.update((factor * rain[-12:]).drop_attrs())


def test_the_same_months_again_change_nothing(model):
    once = model.update(RAIN[-20:])
    again = once.update(RAIN[-20:])
    xr.testing.assert_allclose(again.forecast(1).mean, once.forecast(1).mean, rtol=1e-12, atol=0)


def test_a_place_where_it_never_rained_stays_dry(tmp_path):
    rain = RAIN[:72].copy()
    rain[:, 1, 2] = 0
    co.fit(rain, **GAMMA).save(tmp_path / "model.nc")
    outlook = co.load(tmp_path / "model.nc").update(rain[-1:]).forecast(2)
    for result in (
        outlook.mean,
        outlook.std,
        outlook.quantile(0.999),
        outlook.sample(9).max("member"),
    ):
        assert result[:, 1, 2].max() == 0 < result[:, 1, 1].min()
    assert outlook.anomaly(percent=True).mean[:, 1, 2].isnull().all()

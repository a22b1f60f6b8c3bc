"""Several fields in one model, each on its own places and years."""

import matplotlib.pyplot as plt
import numpy as np
import pytest
import xarray as xr
from numpy.testing import assert_allclose, assert_array_equal
from scipy.ndimage import gaussian_filter

import climate_oilmm as co
from climate_oilmm.core.patterns.held_out import joint_correlation
from tests.model import fields
from tests.model.fields import rms

QUICK = {"latent": co.GPAR(markov=0), "learn_basis": False}
# The same three series drive the grid and the stations.
SEA = fields.grid(180).rename("sst")
LAND = (fields.stations(180) - 273.15).rename("tmean").assign_attrs(units="degC")
LAND["time"] = LAND.time + np.timedelta64(14, "D")


@pytest.fixture(scope="module")
def data():
    """The stations start later and end earlier, have gaps, and stamp time in their own way."""
    return {"sea": SEA[:144], "land": fields.with_gaps(LAND, 0.1)[24:141].rename(time="date")}


@pytest.fixture(scope="module")
def model(data):
    return co.fit(data, n_modes=3, **QUICK)


def errors(prediction, truth):
    return (prediction.mean - truth) / prediction.std


def test_results_are_trees_with_each_fields_places_and_units(model):
    forecast = model.forecast(3)
    results = [model.basis, model.reconstruct(), forecast.mean, forecast.std, forecast.sample(2)]
    for result in [*results, forecast.quantile(0.1), forecast.to_dataset()]:
        sea, land = result["sea/sea"], result["land/land"]
        assert (sea.dims[-2:], sea.attrs["units"]) == (("lat", "lon"), "K")
        assert (land.dims[-1], land.attrs["units"]) == ("station", "degC")
    assert_array_equal(forecast.mean["sea"].time, SEA.time[144:147])
    assert_array_equal(forecast.mean["land"].time, LAND.time[144:147])
    assert "land 1993-01 to 2002-09" in repr(model)
    assert "land (station: 24)" in repr(forecast)


def test_a_mode_has_the_same_true_pattern_in_each_field(model):
    mixes = []
    for name, data in (("sea", SEA), ("land", LAND)):
        true = fields.patterns(*xr.broadcast(data.lat, data.lon)).reshape(3, -1)
        mixes.append(np.linalg.lstsq(true.T, model.basis[name][name].values.reshape(3, -1).T)[0])
    assert_allclose(*mixes, atol=0.2)


@pytest.mark.slow
def test_one_field_of_a_prediction_is_an_ordinary_prediction(model):
    whole = model.forecast(4)
    for view in (
        lambda p: p.mean,
        lambda p: p.sample(2),
        lambda p: p.anomaly().rolling_mean(3).spatial_mean().std,
        lambda p: p.terciles(),
        lambda p: p.regrid(4.0, terrain=False).mean,
    ):
        xr.testing.assert_allclose(view(whole["land"]), view(whole)["land/land"])
    assert_allclose(whole.exceedance(whole.quantile(0.8))["land/land"], 0.2, atol=1e-3)
    assert_allclose(whole["land"].terciles(reference=LAND).sum("category"), 1)
    assert "sea" not in whole["land"].to_dataset()


@pytest.mark.slow
def test_anomalies_refer_to_each_fields_own_years():
    warming = {"sea": SEA, "land": (LAND + 0.02 * np.arange(180)[:, None])[:120]}
    normal = co.fit(warming, n_modes=3, **QUICK).forecast(12)["land"].climatology
    assert_allclose(normal.mean("time"), warming["land"].mean("time"), atol=0.05)


def test_a_field_that_ends_early_is_told_by_the_other(model):
    filled = model.fill({"sea": SEA[144:]})
    assert_array_equal(filled["sea"].mean, SEA[144:])
    assert rms(filled["land"].mean - LAND[144:]) < 0.3 * rms(model.forecast(36)["land"].mean - LAND)
    # The spread allows for a trend and fine harmonics of the land's own, which these data lack.
    assert 0.5 < rms(errors(filled["land"], LAND)) < 1.2
    assert filled.to_dataset()["land/land_filled"].all()
    assert 0.5 < rms(errors(model.predict(LAND.time[141:144])["land"], LAND)) < 1.2


def test_each_field_has_its_normals(model):
    normals = model.fill({"sea": SEA[120:144]}).normals()
    assert_allclose(normals["sea/sea"], SEA[120:144].groupby("time.month").mean())
    assert (normals["land/land_std"] > 0).all()


def test_a_scenario_for_one_field_moves_the_other(model):
    outlook = model.forecast(2).anomaly()
    warm = outlook.given(outlook["sea"].spatial_mean(), 2.0)
    assert_allclose(warm["land"].spatial_mean().mean, 2.0, atol=0.5)


@pytest.mark.slow
def test_each_field_is_filled_as_well_as_it_is_alone():
    """One field's noise is smooth in space and the other's is not."""
    sea = fields.grid(72, (20, 20), noise=0)
    smooth = gaussian_filter(np.random.default_rng(2).standard_normal(sea.shape), (0, 1, 1))
    truth = {"sea": sea + 2 * smooth, "land": fields.stations(72, 40, seed=3, noise=0.6)}
    data = {name: fields.with_gaps(whole) for name, whole in truth.items()}
    together = co.fit(data, n_modes=6, **QUICK).fill(data)
    for name, whole in truth.items():
        hidden, alone = whole.where(data[name].isnull()), data[name].oilmm.fill(n_modes=6, **QUICK)
        assert rms(together[name].mean - hidden) < 1.05 * rms(alone.mean - hidden)
        assert rms(errors(together[name], hidden)) == pytest.approx(
            rms(errors(alone, hidden)), abs=0.1
        )


@pytest.mark.slow
def test_an_unrelated_field_gives_no_confidence():
    other = fields.stations(180, seed=5)
    model = co.fit({"sea": SEA, "land": other[:48]}, **QUICK)
    assert 0.75 < rms(errors(model.fill({"sea": SEA[48:]})["land"], other)) < 1.25


def test_chance_correlations_are_dropped_and_real_ones_kept():
    series = np.random.default_rng(0).standard_normal((150, 40))
    series[:, 20] = 0.8 * series[:, 0] + 0.6 * series[:, 20]
    series[:30, 20:] = np.nan
    cross = joint_correlation(series, [slice(0, 20), slice(20, 40)])[:20, 20:]
    assert cross[0, 0] == pytest.approx(np.corrcoef(series[30:, [0, 20]].T)[0, 1], abs=0.02)
    assert not cross[4:].any()


@pytest.mark.parametrize(("weights", "share"), [("area", 0.5), ({"land": 3, "sea": None}, 0.75)])
def test_fields_count_as_weighted_however_large_or_smooth(weights, share):
    sea = 1000 * fields.grid(72, (12, 15), noise=0.001)
    land = fields.with_gaps(fields.stations(72, 12, seed=5), 0.1)
    model = co.fit({"sea": sea, "land": land}, n_modes=6, weights=weights, **QUICK)
    held = (model.basis**2 * model.weights).sum()
    assert held["land/land"] / (held["land/land"] + held["sea/sea"]) == pytest.approx(
        share, abs=0.04
    )


def test_fields_may_be_updated_together_or_as_they_arrive(model):
    at_once = model.update({"sea": SEA[144:150], "land": LAND[141:148]})
    in_turn = model.update({"sea": SEA[144:150], "land": LAND[:0]}).update({"land": LAND[141:148]})
    first, second = (each.forecast(2)["land"].mean for each in (at_once, in_turn))
    assert first.time[0] == LAND.time[150]
    assert rms(first - second) < 0.1 < rms(first - model.predict(first.time)["land"].mean)


def test_a_field_stamped_at_the_end_of_each_month_keeps_its_months(tmp_path):
    edges = fields.months(62, calendar="noleap", use_cftime=True).values
    land = LAND[:61].assign_coords(time=edges[1:]).to_dataset()
    land["time_bnds"] = ("time", "bnds"), np.column_stack([edges[:-1], edges[1:]])
    model = co.fit({"sea": SEA[:60], "land": land.isel(time=slice(5, 60))}, n_modes=3, **QUICK)
    assert "land 1991-06 to 1995-12" in repr(model)
    model.save(tmp_path / "model.nc")
    outlook = co.load(tmp_path / "model.nc").update({"land": land.tmean[60:]}).forecast(1)
    assert outlook["sea"].mean.time == SEA.time[61]
    assert outlook["land"].to_dataset().time_bnds[0, 0] == edges[61]


def test_a_saved_model_gives_the_same_forecast(model, tmp_path):
    model.save(tmp_path / "model.nc")
    forecast = co.load(tmp_path / "model.nc").forecast(2).to_dataset()
    xr.testing.assert_allclose(
        forecast["land"].to_dataset(), model.forecast(2)["land"].to_dataset()
    )
    forecast.to_netcdf(tmp_path / "forecast.nc")


@pytest.mark.slow
def test_a_tree_with_a_field_in_dask_gives_the_same_model(data, model):
    tree = xr.DataTree.from_dict(
        {"sea": data["sea"].chunk(time=50, lat=2).to_dataset(), "a/land": data["land"].to_dataset()}
    )
    lazy = tree.oilmm.fit(n_modes=3, **QUICK)
    new = {"sea": SEA[144:147].chunk(time=1)}
    found, expected = (each.update(new).forecast(2)["land"].mean for each in (lazy, model))
    assert found.chunks
    assert_allclose(found, expected, atol=1e-3)


@pytest.mark.slow
def test_the_basis_is_drawn_with_a_row_a_mode_and_a_column_a_field(model):
    figure = model.plot.basis(modes=[1, 3])
    titles = [title for ax in figure.axes if (title := ax.get_title("left") or ax.get_title())]
    assert [title.split("\n")[-1] for title in titles] == ["sea", "land"] * 2
    assert titles[2].startswith("Mode 3")
    plt.close(figure)


def test_outliers_are_placed_in_their_own_field(model):
    land = LAND[24:141].copy()
    land[50, 3] += 8
    worst = model.outliers({"sea": SEA[:144], "land": land}).iloc[0]
    assert (worst["variable"], worst["station"], worst["time"]) == ("land", "s03", SEA.time[74])


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"sea": SEA[:60], "land": LAND[60:]}, "shares no times.*land 1996-01 to 2005-12"),
        ({"sea": SEA, "land": LAND.where(LAND.time.dt.month > 4)}, "'land' does not cover"),
        ({"sea": SEA, "land": LAND[:18]}, "'land' does not cover"),
        ({"sea": SEA, "land": LAND[::12]}, "'land' is annual, but 'sea' is monthly"),
        ({"sea": SEA, "land": LAND * np.nan}, "'land' has no place"),
        ({"sea": SEA, "station": LAND}, "'station' clashes"),
        ({"sea": SEA, "mode": LAND}, "'mode' clashes"),
        ({"sea": SEA, "a/b": LAND}, "without a '/'"),
        ({"sea": SEA.to_dataset().assign(ice=SEA)}, "must hold one variable"),
        (xr.DataTree.from_dict({"a/t": SEA.to_dataset(), "b/t": LAND.to_dataset()}), "clashes"),
        ({}, "no fields"),
    ],
)
def test_fields_that_cannot_be_joined_are_refused(given, message):
    with pytest.raises(co.InputError, match=message):
        co.fit(given)


def test_fields_must_be_named_as_the_model_knows_them(model, data):
    for call, message in [
        (lambda: model.update(SEA[144:]), "Say which"),
        (lambda: model.update({"ice": SEA[144:]}), "no field 'ice'"),
        (lambda: model.forecast(1)["ice"], "no field 'ice'"),
        (lambda: model.forecast(1).plot, "Plot one field"),
        (lambda: co.fit(data, weights={"ice": 2}), "no field 'ice'"),
        (lambda: co.fit(data, weights={"sea": 0}), "positive"),
    ]:
        with pytest.raises(co.InputError, match=message):
            call()


def test_each_field_says_which_of_its_places_report(model):
    reporting = model.reporting(3)
    assert reporting["sea/sea"].all()
    assert not reporting["land/land"].any()

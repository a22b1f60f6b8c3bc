"""Steps that are put into a simulated network are found, sized and kept out of the results."""

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from scipy.signal import lfilter

import climate_oilmm as co
from tests.model.fields import rms, stations, with_gaps

QUICK = {"n_modes": 2, "learn_basis": False, "latent": co.GPAR(nonlinear=False)}
# The station, the first row at the new level, and the size.
MOVES = [(3, 60, 2.0), (3, 130, -1.5), (11, 100, -2.5)]
RECORD = 180


def moved(data, moves=MOVES):
    data = data.copy()
    for station, row, size in moves:
        data[:row, station] -= size
    return data


@pytest.fixture(scope="module")
def clean():
    return stations(RECORD + 36, 20)


@pytest.fixture(scope="module")
def raw(clean):
    return with_gaps(moved(clean)[:RECORD], 0.05)


@pytest.fixture(scope="module")
def model(raw):
    return raw.oilmm.fit(**QUICK)


def test_the_table_has_each_move_within_its_error(model, raw):
    table = model.breaks
    assert list(table.station) == ["s03", "s03", "s11"]
    _, rows, sizes = np.transpose(MOVES)
    assert np.abs(raw.indexes["time"].get_indexer(table.time) - rows).max() <= 2
    assert np.all(np.abs(table["size"] - sizes) < 3 * table["std"])
    assert table["std"].max() < 0.3
    assert model.summary().attrs["breaks"] == "3 found at 2 stations"


@pytest.mark.slow
def test_the_adjusted_record_trends_and_forecasts_are_free_of_the_steps(model, raw, clean):
    adjusted = model.homogenise(raw)
    assert rms((adjusted - clean)[:, [3, 11]]) < 0.3
    xr.testing.assert_equal(adjusted[133:], raw[133:])
    xr.testing.assert_equal(model.homogenise(raw.chunk(station=7)), adjusted)
    ideal = clean[:RECORD].where(raw.notnull()).oilmm.fit(**QUICK)
    assert ideal.breaks.empty
    assert abs(model.trend - ideal.trend).max() < 0.3
    assert abs(model.forecast(3).mean - ideal.forecast(3).mean).max() < 0.3
    assert model.trend_std[3] > 1.02 * ideal.trend_std[3]


def test_a_fill_keeps_the_values_and_the_level_of_their_time(model, raw, clean):
    holed = raw.copy()
    holed[20:44, 11] = np.nan
    filled = model.fill(holed)
    xr.testing.assert_equal(filled.mean.where(holed.notnull()), holed)
    assert abs((filled.mean - moved(clean))[20:44, 11].mean()) < 0.4
    normal = (clean - filled.anomaly().mean)[:, 11]
    assert abs(normal[:96].mean() - normal[108:].mean()) < 0.4
    xr.testing.assert_allclose(model.fill(holed.chunk(station=7)).mean.compute(), filled.mean)


def test_a_regridded_field_leaves_the_steps_out(model, raw, clean):
    site = raw.isel(time=0, station=[11], drop=True)
    error = model.fill(raw).regrid(site).mean - clean
    assert abs(error[:100].mean() - error[100:].mean()) < 0.4


@pytest.mark.parametrize("stride", [24, 4])
def test_an_update_notices_a_new_step(model, clean, stride):
    later = clean[RECORD:].copy()
    later[:, 7] -= 2
    for start in range(0, 24, stride):
        model = model.update(later[start : start + stride])
    [new] = model.breaks.query("station == 's07'").itertuples()
    assert len(model.breaks) == 4
    assert new.size == pytest.approx(-2, abs=0.4)
    error = later[24:] - model.forecast(12).mean
    assert abs(error[:, 7].mean() - error.mean()) < 0.6


def test_a_shift_that_all_share_stays(model, clean):
    assert len(model.update(clean[RECORD:] + 2).breaks) == len(model.breaks)
    shifted = clean.copy()
    shifted[100:] += 2
    assert shifted.oilmm.fit(**QUICK).breaks.empty


def test_red_noise_and_local_trends_are_no_breaks(clean):
    rng = np.random.default_rng(0)
    noise = lfilter([0.3], [1, -0.85], rng.standard_normal(clean.shape), axis=0)
    trends = np.outer(np.linspace(-1, 1, len(clean)), rng.standard_normal(20))
    assert (clean + noise + trends).oilmm.fit(**QUICK).breaks.empty


@pytest.mark.slow
def test_known_moves_are_sized_once_the_record_reaches_them(raw):
    times = raw.time.values[[100, 170]]
    known = pd.DataFrame({"station": ["s11", "s05"], "time": times})
    data = moved(raw, [(5, 170, 3.0)])
    model = data[:160].oilmm.fit(breaks=known, **QUICK)
    np.testing.assert_allclose(model.breaks["size"], [np.nan, -2.5], atol=0.4)
    table = model.update(data[160:]).breaks
    np.testing.assert_allclose(table["size"], [3.0, -2.5], atol=0.5)
    np.testing.assert_array_equal(table.time, times[::-1])


def test_too_few_neighbours_give_none_and_the_summary_says_so(raw):
    model = raw[:, [1, 3, 11]].oilmm.fit(**QUICK)
    assert model.breaks.empty
    assert "3 stations have too few neighbours" in model.summary().attrs["breaks"]


def test_a_saved_model_keeps_its_breaks_and_goes_on_looking(model, clean, tmp_path):
    model.save(tmp_path / "model.nc")
    later = clean[RECORD:] - 2 * (clean.station == "s07")
    opened = co.load(tmp_path / "model.nc")
    pd.testing.assert_frame_equal(opened.update(later).breaks, model.update(later).breaks)


@pytest.mark.parametrize(
    ("breaks", "words"),
    [
        ("yes", "must be 'auto'"),
        (pd.DataFrame({"station": ["s01"]}), "needs the columns"),
        (pd.DataFrame({"station": ["x"], "time": ["2001-01"]}), "'x', which is not a station"),
    ],
)
def test_bad_options_are_refused(raw, breaks, words):
    with pytest.raises(co.InputError, match=words):
        raw.oilmm.fit(breaks=breaks)


def test_the_order_of_the_stations_plays_no_part(model, raw):
    table = raw[:, ::-1].oilmm.fit(**QUICK).breaks
    pd.testing.assert_frame_equal(
        table.sort_values(["station", "time"], ignore_index=True), model.breaks
    )


def test_a_station_whose_close_neighbours_have_closed_is_judged_alone(model, clean):
    later = clean[RECORD:] - 9 * (clean.station == "s07")
    buddies = model._fitted.state.breaks.buddies
    close = buddies.near[7, np.isfinite(buddies.mismatch[7])]
    later[:, close] = np.nan
    assert len(close) <= 16
    [new] = model.update(later).breaks.query("station == 's07'").itertuples()
    assert new.size == pytest.approx(-9, abs=3 * new.std)


def test_an_update_judges_each_variable_among_its_own(clean):
    noise = np.random.default_rng(0).normal(0, 0.2, clean.shape)
    data = xr.Dataset(
        {"small": moved(clean, [(7, 185, -3.0)]) / 1e3, "large": 1e3 * (clean + noise)}
    )
    model = data.isel(time=slice(RECORD)).oilmm.fit(["small", "large"], **QUICK)
    table = model.update(data.isel(time=slice(RECORD, None))).breaks
    assert table[["variable", "station"]].to_numpy().tolist() == [["small", "s07"]]


@pytest.mark.slow
def test_a_real_move_is_dated_to_the_season(real_file):
    peru = xr.load_dataset(real_file("stations_peru", ".nc")).tmean
    table = peru.oilmm.fit(**QUICK).breaks
    [iquitos] = table[table.station.astype(str) == "844010"].time
    assert abs(iquitos - pd.Timestamp("1981-03")) < pd.Timedelta(days=70)

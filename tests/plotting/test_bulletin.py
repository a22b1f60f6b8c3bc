"""Regions, the tercile map, tables and GeoTIFF, and the network's inventory and normals."""

import json

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
import shapely
import xarray as xr

import climate_oilmm as co
from climate_oilmm.field import Places
from climate_oilmm.plotting.maps import Map, MapLayer, draw_maps
from climate_oilmm.plotting.terciles import label_points

QUICK = {"n_modes": 1, "learn_basis": False, "latent": co.GPAR(markov=0)}
# Callao's point lies just offshore, and Arica is 20 km beyond the border.
SITES = {
    "Callao": (-12.07, -77.2), "Cusco": (-13.5, -72.0), "$Iquitos$": (-3.7, -73.2),
    "Arica": (-18.48, -70.3), "La Paz": (-16.5, -68.1),
}  # fmt: skip


@pytest.fixture(autouse=True)
def close_figures():
    yield
    plt.close("all")


@pytest.fixture(scope="module")
def truth():
    rng, (lat, lon) = np.random.default_rng(0), np.transpose(list(SITES.values()))
    values = 20 + rng.standard_normal((119, 1)) + 0.5 * rng.standard_normal((119, 5))
    coords = {"time": xr.date_range("2006", periods=119, freq="MS"), "station": list(SITES)}
    data = xr.DataArray(values, coords, name="t", attrs={"units": "degC"})
    return data.assign_coords(lat=("station", lat), lon=("station", lon))


@pytest.fixture(scope="module")
def stations(truth):
    data = truth.copy()
    data[-30:, 4], data[10:14, 0] = np.nan, np.nan
    return data


@pytest.fixture(scope="module")
def model(stations):
    return co.fit(stations, **QUICK)


@pytest.fixture(scope="module")
def outlook(model):
    return model.forecast(3).rolling_mean(3)


def test_a_region_is_a_country_a_polygon_or_a_file(outlook, tmp_path):
    box = shapely.box(285, -20, 295, -15)
    (tmp_path / "box.geojson").write_text(json.dumps(box.__geo_interface__))
    for region, inside in [
        ("Peru", [0, 1, 2]), (["CL", "bolivie"], [3, 4]), (box, [3, 4]),
        (tmp_path / "box.geojson", [3, 4]),
    ]:  # fmt: skip
        expected = outlook.mean[:, inside].mean("station")
        np.testing.assert_allclose(outlook.spatial_mean(region).mean, expected)
    for region, message in [
        ("Perru", "Did you mean.*Peru"), ("Kenya", "no place"), ("absent.shp", "no file"),
        (shapely.box(0, 0, 5e5, 5e5), "EPSG:4326"), (np.ones(5), "Cannot read"),
    ]:  # fmt: skip
        with pytest.raises(co.InputError, match=message):
            outlook.spatial_mean(region)


def test_the_tercile_map_is_masked_labelled_and_translated(outlook, stations):
    skill = stations["lat"].copy(data=[0.1, -0.1, np.nan, 0.1, 0.1])
    words = {"Above normal": "Superior", "Dec": "dic", "Most likely tercile": "Tercil"}
    figure = outlook.plot.terciles(mask="Peru", skill=skill, names=True, words=words, levels=[33])
    figure.canvas.draw()
    ax = figure.axes[0]
    assert ax.get_title("left").endswith("Tercil, dic 2015-Feb 2016")
    note, *labels = (text.get_text() for text in ax.texts)
    assert labels == list(SITES)[:3]
    assert note.splitlines() == [
        "Start: 2015-12, from data to 2015-11",
        "Base period: 2006-01 to 2015-11",
        "Stations: 5, with 4 reporting in 2015-11",
    ]
    assert [text.get_text() for text in ax.get_legend().get_texts()] == ["Under 33 %", "No skill"]
    assert ax.child_axes[2].get_xlabel().startswith("Superior")
    (points,) = (c for c in ax.collections if c.get_array() is not None)
    assert (points.get_array() > 0).tolist() == [True, False, False]


def test_crowded_labels_are_left_out_rather_than_overprinted():
    _, ax = plt.subplots(figsize=(3, 3))
    points = ax.scatter(*np.random.default_rng(0).normal(size=(2, 60)))
    label_points(ax, points, [f"Station {i}" for i in range(60)])
    boxes = [text.get_window_extent() for text in ax.texts]
    assert 15 < len(boxes) < 60
    assert {box.count_overlaps(boxes) for box in boxes} == {1}


def test_a_gridded_outlook_marks_its_stations_and_states_its_base_period(stations):
    model = co.fit(stations, base_period=("2007", "2012"), **QUICK)
    figure = model.forecast(1).regrid(2.0, terrain=False).plot.terciles(mask="Peru")
    figure.canvas.draw()
    ax = figure.axes[0]
    (marks,) = (c for c in ax.collections if c.get_gid() == "stations")
    np.testing.assert_allclose(marks.get_offsets()[:, 1], stations["lat"])
    assert marks.get_facecolors()[:, 0].tolist() == [0, 0, 0, 0, 1]
    assert "Base period: 2007-01 to 2012-12" in ax.texts[0].get_text()
    parts = [*ax.child_axes, ax.get_legend(), ax.texts[0]]
    boxes = [part.get_tightbbox().padded(-1) for part in parts]
    assert {box.count_overlaps(boxes) for box in boxes} == {1}
    assert boxes[-1].y0 > 0


def test_the_labels_of_close_stations_do_not_cover_each_other():
    figure, ax = plt.subplots()
    points = ax.scatter([0, 0.5, 0.51, 0.52, 1], [0, 0.5, 0.5, 0.5, 1])
    label_points(ax, points, ["Tacna", "Lima", "Callao", "Chosica", "Iquitos"])
    boxes = [text.get_window_extent() for text in ax.texts]
    assert [box.count_overlaps(boxes) for box in boxes] == [1] * 5
    plt.close(figure)


@pytest.mark.slow
def test_a_hindcast_masks_only_a_map_of_the_same_season_length(outlook, stations):
    past = co.hindcast(stations, start="2015", steps=3, every=4, **QUICK)
    with pytest.raises(co.InputError, match="same rolling_mean"):
        outlook.plot.terciles(skill=past)
    with pytest.raises(co.InputError, match="same regrid"):
        outlook.plot.terciles(
            skill=co.hindcast(
                stations[:, :2], start="2015", steps=3, every=4, n_modes=1
            ).rolling_mean(3)
        )
    with pytest.warns(co.DataWarning, match="skill needs 10"):
        ax = outlook.plot.terciles(skill=past.rolling_mean(3), levels=[33]).axes[0]
    (points,) = (c for c in ax.collections if c.get_array() is not None)
    assert not np.ma.filled(points.get_array() > 0, False).any()

    scores = past.rolling_mean(3).scores()
    scores["count_by_season_and_place"][:] = 10
    scores["rps_skill_by_season_and_place"][:] = -0.1
    scores["rps_skill_by_season_and_place"].loc[{"season": "DJF", "station": "Cusco"}] = 0.1
    ax = outlook.plot.terciles(skill=scores, levels=[33]).axes[0]
    (points,) = (c for c in ax.collections if c.get_array() is not None)
    np.testing.assert_array_equal(points.get_array() > 0, stations.station == "Cusco")


def test_tables_name_the_season_and_have_six_digits(outlook, tmp_path):
    path, ds = tmp_path / "out.csv", outlook.to_dataset()
    co.write_stations(ds, path)
    table = pd.read_csv(path, dtype=str)
    assert table.loc[0, ["time", "season"]].tolist() == ["2016-02", "Dec 2015-Feb 2016"]
    assert table["t [degC]"].str.len().max() == 7
    np.testing.assert_allclose(co.read_stations(path)["t"].sel(station=list(SITES)), ds["t"], 1e-5)

    co.write_stations(ds, path, tidy=True, digits=3)
    rows = pd.read_csv(path).set_index(["variable", "station"])
    assert rows.loc[("t_std", "Cusco"), "value"] == pytest.approx(
        ds["t_std"].values[0, 1], rel=5e-3
    )


def test_a_gis_finds_each_value_where_it_belongs(outlook, tmp_path):
    rioxarray = pytest.importorskip("rioxarray")
    target = xr.Dataset(coords={"lat": [-14.0, -13.0, -12.0], "lon": [287.0, 288.0]})
    grid = outlook.regrid(target, terrain=False)
    ds = grid.to_dataset()
    ds.to_netcdf(tmp_path / "t.nc")
    assert xr.load_dataset(tmp_path / "t.nc")["t"].rio.crs.to_epsg() == 4326
    assert rioxarray.open_rasterio(f"netcdf:{tmp_path}/t.nc:t").rio.crs.is_geographic

    co.write_geotiff(ds, tmp_path / "t.tif")
    raster = rioxarray.open_rasterio(tmp_path / "t.tif")
    assert raster.attrs["long_name"] == ("t Dec 2015-Feb 2016", "t_std Dec 2015-Feb 2016")
    np.testing.assert_allclose(raster[0].sel(x=-73, y=-14), ds["t"].sel(lon=287, lat=-14), 1e-6)
    with pytest.raises(co.InputError, match="Regrid"):
        co.write_geotiff(outlook.to_dataset(), tmp_path / "t.tif")
    assert grid.plot.terciles(mask="land", title="Own").axes[0].get_title("left") == "Own"


def test_the_inventory_counts_absent_steps_as_gaps(stations, model):
    inventory = stations.drop_isel(time=14).oilmm.inventory()
    table = inventory.to_dataframe()
    assert table.loc["Callao", ["count", "longest_gap", "silent"]].tolist() == [114, 5, 0]
    assert table.loc["La Paz", ["first", "last", "silent"]].tolist() == ["2006-01", "2013-05", 30]
    assert inventory.plot().axes[0].collections[0].get_array().sum() == table["count"].sum()
    assert model.reporting().values.tolist() == [True] * 4 + [False]


def test_normals_are_exact_without_gaps_and_cover_the_truth_with_them(model, stations, truth):
    filled = model.fill(stations)
    normals = filled.normals(("2006", "2014"))
    error = normals["t"] - truth.sel(time=slice("2006", "2014")).groupby("time.month").mean()
    np.testing.assert_allclose([error[:, 1:4], normals["t_std"][:, 1:4]], 0, atol=1e-6)
    assert 0.5 < (error / normals["t_std"]).sel(station="La Paz").std() < 1.6
    with pytest.warns(co.DataWarning, match="lacks steps"):
        filled.normals(("1991", "2020"))


def test_a_season_and_its_units_survive_in_every_file(outlook, tmp_path):
    co.write_stations(outlook.terciles(), tmp_path / "a.csv")
    assert set(pd.read_csv(tmp_path / "a.csv")["season"]) == {"Dec 2015-Feb 2016"}
    both = xr.Dataset({"t": outlook.mean, "warm": outlook.exceedance(20)})
    for name, options in (("b.cpt", {}), ("b.csv", {"tidy": True})):
        co.write_stations(both, tmp_path / name, **options)
        back = co.read_stations(tmp_path / name)
        assert (back["t"].units[-1], back["warm"].units) == ("C", "1")
    assert "2015-12/2016-02" in (tmp_path / "b.cpt").read_text()


def test_long_words_stay_apart_and_inside_a_narrow_figure(outlook):
    words = {f"{side} normal": f"{side} de lo que es normal" for side in ("Below", "Near", "Above")}
    title = "Previsão sazonal da temperatura média do ar, de janeiro a março de 2011, em graus"
    figure = outlook.plot.terciles(mask="Peru", words=words, title=title)
    figure.canvas.draw()
    boxes = [key.xaxis.label.get_window_extent() for key in figure.axes[0].child_axes]
    assert [box.count_overlaps(boxes) for box in boxes] == [1, 1, 1]
    assert figure.get_tightbbox().x1 <= figure.get_figwidth()


def test_the_months_on_an_axis_are_translated(outlook, stations):
    figure = outlook.plot.series(stations, words={"May": "Mayo", "Jul": "Julio"})
    figure.canvas.draw()
    assert {"Mayo", "Julio"} & {label.get_text() for label in figure.axes[0].get_xticklabels()}


def test_white_stays_at_zero_between_uneven_limits(outlook):
    ax = outlook.anomaly().plot.map(limits=(-0.5, 1.5)).axes[0]
    (points,) = (c for c in ax.collections if c.get_array() is not None)
    low, zero, high = points.to_rgba(np.array([-0.3, 0.01, 0.3]))[:, :3]
    assert zero.min() > 0.9
    assert (low.argmax(), high.argmax()) == (2, 0)


def test_normals_are_written_by_month(stations, tmp_path):
    co.write_stations(stations.oilmm.fill(**QUICK).normals(), tmp_path / "normals.csv")
    assert pd.read_csv(tmp_path / "normals.csv")["month"].unique().tolist() == [*range(1, 13)]


def test_the_observed_category_is_mapped_beside_the_forecast(model):
    outlook = model.forecast(2)
    departures = np.array([[0, 0, 0, 0, 0], [3, -3, 0, np.nan, 3]])
    words = {"Observed": "Observado", "Near normal": "$Normal"}
    figure = outlook.plot.verification(
        outlook.climatology + departures, time="2016-01", mask=["Peru", "Chile"], words=words
    )
    figure.canvas.draw()
    left, right = figure.axes
    (points,) = (c for c in right.collections if c.get_array() is not None)
    assert points.get_array().tolist() == [2, 0, 1]
    assert points.to_rgba(points.get_array())[:, :3].argmax(axis=1).tolist() == [0, 2, 1]
    labels = [text.get_text() for text in right.get_legend().get_texts()]
    assert labels == ["Below normal", "$Normal", "Above normal", "No data"]
    assert (left.get_title("left"), right.get_title("left")) == ("Forecast", "Observado")
    assert figure.get_suptitle().endswith("2016-01")


def test_a_letter_and_a_long_title_stay_apart_on_narrow_maps():
    chile = xr.Dataset(coords={"lat": np.arange(-55.5, -17), "lon": np.arange(-75.5, -66)})
    layer = MapLayer(Places.of(chile), np.arange(390))
    panels = draw_maps([Map([layer], "Standard deviation", None)] * 2, None)
    figure, axes = panels.figure, panels.axes
    titles = [text for text in figure.findobj(plt.Text) if "Standard" in text.get_text()]
    figure.canvas.draw()
    boxes = [text.get_window_extent() for text in (*titles, *axes[0].texts, *axes[1].texts)]
    assert [box.count_overlaps(boxes) for box in boxes] == [1] * 4
    assert min(box.x0 for box in boxes) > 0

import io

import cartopy.crs as ccrs
import matplotlib.pyplot as plt
import numpy as np
import pytest
import xarray as xr

from climate_oilmm.errors import InputError
from climate_oilmm.model.fitting.fit import fit


@pytest.fixture(scope="module")
def data():
    rng = np.random.default_rng(0)
    values = rng.normal(size=(72, 2)) @ rng.normal(size=(2, 20)) + 0.2 * rng.normal(size=(72, 20))
    coords = {
        "time": xr.date_range("2000-01", periods=72, freq="MS"),
        "lat": [10.0, 5, 0, -5],
        "lon": [170.0, 175, 180, 185, 190],
    }
    return xr.DataArray(20 + values.reshape(72, 4, 5), coords, name="t", attrs={"units": "degC"})


@pytest.fixture(scope="module")
def model(data):
    return fit(data, n_modes=2)


@pytest.fixture(scope="module")
def forecast(model):
    return model.forecast(3)


def mapped(ax):
    """A panel's values, with north first as in the data."""
    return ax.collections[0].get_array()[::-1]


def line(figure, label):
    return next(drawn for drawn in figure.axes[0].lines if drawn.get_label() == label)


def test_the_basis_has_a_panel_a_mode_with_its_share(model):
    for mode, ax in zip((1, 2), model.plot.basis().axes, strict=True):
        np.testing.assert_allclose(mapped(ax), model.basis.sel(mode=mode))
        share = 100 * float(model.explained_variance_ratio.sel(mode=mode))
        assert f"{share:.1f} %" in ax.get_title("left")


def test_a_mode_may_be_numbered_by_a_float(model):
    (ax,) = model.plot.basis(modes=2.0).axes
    np.testing.assert_allclose(mapped(ax), model.basis.sel(mode=2))


@pytest.mark.slow
def test_a_figure_for_a_journal_has_one_scale_letters_and_no_image(model):
    figure = model.plot.basis(limits="shared", cmap="PuOr", projection=ccrs.Mercator(180))
    first, second = (ax.collections[0] for ax in figure.axes)
    assert (first.norm is second.norm, first.cmap.name) == (True, "PuOr")
    assert isinstance(first.axes.projection, ccrs.Mercator)
    assert [ax.texts[0].get_text() for ax in figure.axes] == ["(a)", "(b)"]
    figure.savefig(svg := io.StringIO(), format="svg")
    assert "<image" not in svg.getvalue()


def test_latents_are_continued_by_their_forecast(model):
    figure = model.plot.latents(steps=4, history=10, modes=2)
    np.testing.assert_allclose(line(figure, "Fitted").get_ydata(), model.latents.sel(mode=2)[-10:])
    assert line(figure, "Median").get_xdata()[-1] == np.datetime64("2006-04-01")


def test_the_reconstruction_and_the_difference_add_up_to_the_data(model, data):
    axes = plt.subplots(1, 3)[1]
    model.plot.reconstruction(data.sortby("lat"), time="2003-05", ax=axes)
    observed, modelled, difference = map(mapped, axes)
    np.testing.assert_allclose(observed, data.sel(time="2003-05-01"))
    np.testing.assert_allclose(modelled + difference, observed)
    assert abs(difference).max() < 1


def test_dependence_scatters_a_mode_against_its_parent(model):
    [ax] = model.plot.dependence(every_parent=True).axes
    np.testing.assert_allclose(ax.collections[0].get_offsets(), model.latents)
    assert (ax.get_xlabel(), ax.get_ylabel()) == ("Mode 1", "Mode 2")


def test_the_map_shows_mean_and_spread_at_the_chosen_time(forecast):
    left, right = forecast.plot.map(time="2006-02").axes
    np.testing.assert_allclose(mapped(left), forecast.mean[1])
    np.testing.assert_allclose(mapped(right), forecast.std[1])


@pytest.mark.parametrize("place", [{"lat": 5, "lon": 185}, {"latitude": 6, "longitude": -174}])
def test_the_plume_is_that_of_the_nearest_place(forecast, data, place):
    figure = forecast.plot.series(data, history=5, **place)
    median = forecast.quantile([0.5]).sel(lat=5, lon=185).squeeze()
    np.testing.assert_allclose(line(figure, "Median").get_ydata(), median, atol=0.02)
    np.testing.assert_allclose(line(figure, "Data").get_ydata(), data[-5:, 1, 3])
    assert figure.axes[0].get_title("left") == "5°N 175°W"


def test_without_a_place_the_observations_are_an_area_mean(forecast, data):
    expected = data.weighted(np.cos(np.radians(data.lat))).mean(["lat", "lon"])[-24:]
    observed = line(forecast.plot.series(data), "Data").get_ydata()
    np.testing.assert_allclose(observed, expected, atol=1e-4)


def test_one_of_several_variables_is_chosen(data):
    model = fit(xr.Dataset({"a": data, "b": data**2}), ["a", "b"], n_modes=2)
    [ax] = model.plot.basis(modes=1, variable="b").axes
    np.testing.assert_allclose(mapped(ax), model.basis["b"].sel(mode=1))


def test_the_tercile_map_has_a_key_for_each_category(forecast):
    keys = [key.get_xlabel() for key in forecast.plot.terciles().axes[0].child_axes]
    assert keys == ["Below normal (%)", "Near normal (%)", "Above normal (%)"]


@pytest.mark.parametrize(
    ("draw", "message"),
    [
        (lambda model, _: model.plot.basis(modes=3), "modes 1 to 2"),
        (lambda model, _: model.plot.basis(variable="rain"), r"Choose from \['t'\]"),
        (lambda model, _: model.plot.dependence(modes=1, every_parent=True), "no parents"),
        (lambda model, _: model.rotate("varimax").plot.dependence(every_parent=True), "rotating"),
        (lambda _, forecast: forecast.plot.map(time="2010-01"), "from 2006-01 to 2006-03"),
        (lambda _, forecast: forecast.plot.series(lat=50, lon=0), "outside the data"),
        (lambda _, forecast: forecast.plot.series(lat=5), "latitude and longitude"),
        (lambda _, forecast: forecast.plot.series(town="Apia"), "no coordinate 'town'"),
        (lambda _, forecast: forecast.plot.series(lat="5N", lon=180), "lat='5N' is not a number"),
        (lambda _, forecast: forecast.plot.terciles(levels=40), "rising percentages"),
        (lambda model, _: model.plot.latents(steps=-1), "steps must be a whole number"),
    ],
)
def test_a_choice_that_does_not_exist_gets_the_remedy(model, forecast, draw, message):
    with pytest.raises(InputError, match=message):
        draw(model, forecast)


def test_a_seasonal_mean_is_titled_with_its_whole_season(forecast):
    season = forecast.rolling_mean(2)
    title = season.plot.terciles(time="2006-03").axes[0].get_title("left")
    assert title.endswith("Feb-Mar 2006")
    assert season.anomaly().plot.map().get_suptitle() == "t anomaly, Jan-Feb 2006"
    assert forecast.plot.map().get_suptitle() == "t, 2006-01"


def test_many_parents_make_a_table_with_a_row_a_mode_and_a_column_a_parent(data):
    model = fit(data, n_modes=4, learn_basis=False)
    axes = model.plot.dependence(every_parent=True).axes
    assert len(axes) == 6
    for ax in axes:
        cell = ax.get_subplotspec()
        pair = model.latents.sel(mode=[cell.colspan.start + 1, cell.rowspan.start + 2])
        np.testing.assert_allclose(ax.collections[0].get_offsets(), pair)
    assert [ax.get_xlabel() for ax in axes] == ["", "", "", "Mode 1", "Mode 2", "Mode 3"]

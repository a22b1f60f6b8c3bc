import cartopy.crs as ccrs
import cartopy.io
import matplotlib.pyplot as plt
import numpy as np
import pytest
import shapely
import xarray as xr
from matplotlib.collections import PathCollection
from matplotlib.colors import BoundaryNorm

from climate_oilmm.errors import InputError
from climate_oilmm.field import Places
from climate_oilmm.plotting.maps import NO_DATA, Map, MapLayer, colour_scale, map_panels
from climate_oilmm.plotting.panels import name_of, with_units


def map_of(field, stipple=None, centre=None, **options):
    layer = MapLayer(
        Places.of(field), np.ravel(field), None if stipple is None else np.ravel(stipple)
    )
    return Map([layer], label=with_units(name_of(field), field), centre=centre, **options)


def draw_map(field, ax=None, **options):
    shown = map_of(field, **options)
    return shown.draw(*map_panels([shown], ax).axes)


def greys(reach):
    return {"norm": BoundaryNorm(np.linspace(-reach, reach, 257), 256), "cmap": "gray"}


def known(lat, lon):
    return np.sin(np.radians(lon)) + lat / 40


def grid(lat, lon):
    coords = xr.Dataset(coords={"lat": np.asarray(lat, float), "lon": np.asarray(lon, float)})
    return known(coords.lat, coords.lon).transpose("lat", "lon").rename("t")


def curvilinear(lat, lon):
    lon, lat = np.meshgrid(lon, lat)
    lon = (lon + 0.2 * lat) % 360
    coords = {"lat": (("j", "i"), lat), "lon": (("j", "i"), lon)}
    return xr.DataArray(known(lat, lon), dims=("j", "i"), coords=coords)


def stations(values):
    coords = {"lat": ("station", [-18.0, -14, -21]), "lon": ("station", [178.0, -171, -175])}
    return xr.DataArray(values, dims="station", coords=coords)


def colours_at(drawn, places):
    """What the rendered figure shows at each (latitude, longitude)."""
    ax = drawn.axes
    for line_work in [*ax.artists, *(lines for lines in ax.collections if lines.get_gid())]:
        line_work.remove()
    ax.figure.canvas.draw()
    pixels = np.asarray(ax.figure.canvas.buffer_rgba())[::-1] / 255
    lat, lon = np.transpose(places).astype(float)
    xy = np.column_stack([lon, lat])
    if hasattr(ax, "projection"):
        xy = ax.projection.transform_points(ccrs.PlateCarree(), lon, lat)[:, :2]
    columns, rows = ax.transData.transform(xy).astype(int).T
    return pixels[rows, columns]


def outline(ax, layer):
    [lines] = [drawn for drawn in ax.collections if drawn.get_gid() == layer]
    return ccrs.PlateCarree().project_geometry(
        shapely.MultiLineString(lines.get_segments()), ax.projection
    )


TROPICS = np.arange(-20, 21, 2)
WORLD = np.arange(-88, 89, 4)
PACIFIC = [(-10, 150), (0, 180), (14, 230)]
SCATTERED = [(0, 4), (40, 352), (-60, 180), (60, 100)]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("field", "places"),
    [
        (grid(TROPICS, np.arange(140, 241, 2)), PACIFIC),
        (grid(TROPICS[::-1], np.r_[-180:-119:2, 140:180:2]).T, PACIFIC),
        (curvilinear(TROPICS, np.arange(140, 241, 2)), PACIFIC),
        (grid(TROPICS, np.r_[0:30:2, 330:360:2]), [(10, -20), (0, 20)]),
        (grid(WORLD, np.arange(0, 361, 4)), SCATTERED),
        (curvilinear(WORLD, np.arange(0, 360, 4)), SCATTERED),
        (grid(np.arange(52, 89, 4), np.arange(-180, 180, 4)), [(60, 0), (72, 100), (56, -180)]),
    ],
    ids=["dateline", "reversed", "curvilinear", "greenwich", "global", "ocean", "arctic"],
)
def test_each_place_shows_its_own_value(field, places):
    drawn = draw_map(field, **greys(3.5))
    shown = 7 * colours_at(drawn, places)[:, 0] - 3.5
    np.testing.assert_allclose(shown, known(*np.transpose(places)), atol=0.08)


@pytest.mark.slow
@pytest.mark.parametrize("projection", [None, ccrs.PlateCarree(), ccrs.Mercator(180)])
def test_the_callers_axes_are_drawn_on(projection):
    ax = plt.figure().add_subplot(projection=projection)
    field = grid(TROPICS, np.arange(140, 241, 4))
    drawn = draw_map(field, ax=ax, **greys(2))
    assert drawn.axes is ax
    shown = 4 * colours_at(drawn, [(0, 152), (10, 228)])[:, 0] - 2
    np.testing.assert_allclose(shown, [known(0, 152), known(10, 228)], atol=0.08)


def test_a_box_across_the_dateline_is_centred_and_labelled():
    ax = draw_map(grid(TROPICS, np.r_[-180:-119:2, 140:180:2])).axes
    assert np.ptp(ax.get_xlim()) == pytest.approx(102)
    assert {"160°E", "180°", "160°W"} <= {label.get_text() for label in ax.get_xticklabels()}


@pytest.mark.parametrize(
    ("lat", "lon", "layer", "landmark"),
    [
        ([-15, -10], [-80, -75], "coasts", (-77.15, -12.06)),  # Callao
        ([45, 52], [-125, -110], "borders", (-116.05, 49)),
        ([36, 42], [-110, -101], "states", (-109.05, 37)),  # Four Corners
        ([-20, 30], [130, 260], "coasts", (-155.7, 18.9)),  # Hawaii
    ],
)
def test_outlines_are_in_place_without_a_download(lat, lon, layer, landmark, monkeypatch):
    monkeypatch.delattr(cartopy.io.Downloader, "path")
    ax = draw_map(grid(np.linspace(*lat, 9), np.linspace(*lon, 9))).axes
    ax.figure.canvas.draw()
    assert outline(ax, layer).distance(shapely.Point(landmark)) < 0.2


def test_stations_are_points_and_those_without_a_value_are_marked():
    drawn = draw_map(stations([1.0, np.nan, 3.0]))
    absent, present = (c for c in drawn.axes.collections if isinstance(c, PathCollection))
    assert (len(absent.get_offsets()), list(present.get_array())) == (1, [1, 3])
    assert np.ptp(drawn.axes.get_xlim()) < 15
    shown = colours_at(drawn, [(-18, 178), (-21, -175)])
    np.testing.assert_allclose(shown, drawn.to_rgba(np.array([1, 3])), atol=0.01)


def test_cells_without_data_are_grey():
    field = grid(TROPICS, np.arange(0, 41, 2))
    drawn = draw_map(field.where(field.lat > 0), centre=0)
    np.testing.assert_allclose(colours_at(drawn, [(-10, 20)])[0, :3], float(NO_DATA), atol=0.01)


@pytest.mark.parametrize("values", [[1, 2, 30], [-1e-9, 5e-9], [0, 0], [np.nan], [1] * 500 + [90]])
def test_diverging_colours_are_centred_on_zero(values):
    norm = colour_scale(xr.DataArray(values), centre=0)
    np.testing.assert_allclose(norm.boundaries, -norm.boundaries[::-1])
    little = norm.vmax / 100
    assert norm(-little) + norm(little) in (254, 255)


def test_values_beyond_the_scale_are_flagged_on_the_colour_bar():
    values = np.r_[np.linspace(0, 1, 1000), 50]
    norm = colour_scale(xr.DataArray(values))
    assert (norm.vmax < 2, norm.extend) == (True, "max")


def test_a_constant_field_lies_within_its_scale():
    norm = colour_scale(xr.DataArray([273.15, 273.15]))
    assert norm.vmin < 273.15 < norm.vmax


def test_labels_keep_the_users_text_and_give_the_units():
    field = stations([1.0, 2, 3]).assign_attrs(long_name=r"Cost $\nope$", units="degC")
    drawn = draw_map(field, title=r"$\nope$")
    drawn.figure.canvas.draw()
    assert drawn.colorbar.ax.get_ylabel() == r"Cost $\nope$ (°C)"


def test_data_without_positions_get_the_remedy():
    with pytest.raises(InputError, match=r"needs latitude and longitude.*assign_coords"):
        draw_map(xr.DataArray(np.ones((3, 4)), dims=("a", "b")))


def test_a_score_whose_centre_is_not_zero_is_white_there():
    drawn = draw_map(stations([0.2, 0.51, 0.9]), centre=0.5)
    low, middle, high = drawn.to_rgba(drawn.get_array())[:, :3]
    assert middle.min() > 0.85
    assert (low.argmax(), high.argmax()) == (2, 0)


def test_the_wrong_number_of_axes_is_refused():
    with pytest.raises(InputError, match=r"3 panel.*2 axes"):
        map_panels([map_of(stations([1.0, 2, 3]))] * 3, ax=plt.subplots(2)[1])


@pytest.mark.parametrize(("limits", "ends"), [(2, (-2, 2)), ((0.13, 0.9), (0.13, 0.9))])
def test_given_limits_are_the_ends_of_the_scale(limits, ends):
    norm = colour_scale(xr.DataArray([0.5, 7]), limits=limits)
    assert ((norm.vmin, norm.vmax), norm.extend) == (pytest.approx(ends), "max")


def test_contours_and_dots_lie_where_the_field_has_their_values():
    field = grid(TROPICS[::-1], np.r_[-180:-119:2, 140:180:2]).T
    ax = draw_map(field, ax=plt.gca(), contours=[0.2], stipple=field > 0.2).axes
    drawn = {lines.get_gid(): lines for lines in ax.collections}
    lon, lat = drawn["contours"].get_paths()[0].vertices.T
    np.testing.assert_allclose(known(lat, lon), 0.2, atol=0.002)
    lon, lat = drawn["stipple"].get_offsets().T
    assert (len(lon), known(lat, lon).min() > 0.2) == ((field > 0.2).sum(), True)


@pytest.mark.parametrize(
    ("style", "message"),
    [
        ({"limits": (2, 1)}, "no range"),
        ({"limits": "same"}, "no range"),
        ({"projection": "mercator"}, "cartopy projection"),
        ({"contours": True}, "Regrid"),
    ],
)
def test_a_style_that_cannot_be_drawn_gets_the_remedy(style, message):
    with pytest.raises(InputError, match=message):
        draw_map(stations([1.0, 2, 3]), **style)

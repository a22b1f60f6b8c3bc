import matplotlib.pyplot as plt
import numpy as np
import xarray as xr

from climate_oilmm.field import Places
from climate_oilmm.plotting.terciles import draw_terciles


def test_hue_gives_the_likeliest_tercile_and_depth_its_probability():
    chances = [[0.45, 0.3, 0.25], [0.9, 0.1, 0], [0.2, 0.6, 0.2], [0, 0, 1], [0.3, 0.32, 0.38]]
    probability = xr.DataArray(
        [*chances, [np.nan] * 3],
        dims=("station", "category"),
        coords={
            "category": ["below", "normal", "above"],
            "lat": ("station", np.arange(6.0)),
            "lon": ("station", np.arange(6.0)),
        },
    )
    ax = plt.figure().add_subplot()
    draw_terciles(ax, probability, Places.of(probability[:, 0]), "")
    points = ax.collections[1]
    cool, cold, normal, warm, unsure = points.to_rgba(points.get_array())[:, :3]
    assert [cool.argmax(), cold.argmax(), warm.argmax()] == [2, 2, 0]
    assert cold.sum() < cool.sum()
    assert normal.argmax() == 1
    assert np.ptp(normal) > 0.2  # Greys are for places without a forecast.
    assert list(unsure) == [1, 1, 1]

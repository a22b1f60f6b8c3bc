import numpy as np
import xarray as xr

import climate_oilmm as co
from tests.model import known_fields as known


def test_hue_gives_the_likeliest_tercile_and_depth_its_probability(monkeypatch):
    chances = [[0.45, 0.3, 0.25], [0.9, 0.1, 0], [0.2, 0.6, 0.2], [0, 0, 1], [0.3, 0.32, 0.38]]
    outlook = known.quick_fit(known.field(0)[:, :6], n_modes=1).forecast(1)
    probability = xr.DataArray([*chances, [np.nan] * 3], dims=("station", "category"))
    given = xr.zeros_like(outlook.terciles()) + probability
    monkeypatch.setattr(co.Prediction, "terciles", lambda _: given)
    points = outlook.plot.terciles().axes[0].collections[1]
    cool, cold, normal, warm, unsure = points.to_rgba(points.get_array())[:, :3]
    assert [cool.argmax(), cold.argmax(), warm.argmax()] == [2, 2, 0]
    assert cold.sum() < cool.sum()
    assert normal.argmax() == 1
    assert np.ptp(normal) > 0.2  # Greys are for places without a forecast.
    assert list(unsure) == [1, 1, 1]

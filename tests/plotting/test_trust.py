import numpy as np
import pytest
import xarray as xr

import climate_oilmm as co
from tests.model import known_fields as known

NAMES = [r"_a $\frac$", "noise"]


@pytest.fixture(scope="module")
def data():
    return known.field(0, n=240, persistence=0.2, noise=0.3)


def by_lead(first):
    """Two models at two leads. Only the first model's first lead knows anything."""
    values = np.random.default_rng(1).normal(size=(2, 2, *first.shape))
    values[0, 0] = first + 0.3 * values[0, 0]
    first = first.rename(time="init")
    lead = ("lead", [0.5, 1.5], {"units": "months"})
    coords = {**first.coords, "model": NAMES, "lead": lead}
    return xr.DataArray(values, coords, ("model", "lead", *first.dims))


def test_trust_has_a_line_for_each_model_and_a_map(data):
    figure = co.fit(data, n_modes=3, guidance=by_lead(data)).plot.trust()
    figure.draw_without_rendering()  # Fails if a name is read as mathtext.
    weights, explained, places = figure.axes[:3]
    assert [text.get_text() for text in weights.get_legend().texts] == [*NAMES, "All together"]
    good, useless, together = (line.get_ydata() for line in weights.lines[:3])
    assert good[0] > 0.5 > max(good[1], *useless)
    np.testing.assert_allclose(together, good + useless)
    assert explained.lines[0].get_ydata()[0] > 50 > explained.lines[0].get_ydata()[1]
    assert places.collections[0].get_array().size == known.PLACES


def test_an_index_has_no_map(data):
    region = data.lat < 43
    guidance = by_lead(data.where(region).mean("station"))
    model = co.fit(data, n_modes=3, guidance=guidance, guidance_region=region)
    assert len(model.plot.trust().axes) == 2


def test_trust_needs_guidance(data):
    with pytest.raises(co.InputError, match="Fit it with guidance="):
        known.quick_fit(data).plot.trust()

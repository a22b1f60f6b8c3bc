"""What must hold for any input, on seeded random shapes, orders and masks."""

import numpy as np
import pytest
import xarray as xr

import climate_oilmm as co
from climate_oilmm.field import Field
from tests.model import fields

SHUFFLED = ("time", "station")


def random_field(rng):
    n, seed = rng.integers(14, 60), rng.integers(1000)
    if rng.random() < 0.5:
        return fields.stations(n, rng.integers(6, 20), seed=seed)
    return fields.grid(n, rng.integers(3, 6, 2), seed=seed)


def random_mask(data, rng):
    """Scattered gaps whose rate differs by step and by place, and some whole runs and places."""
    by_step, by_place = rng.random(len(data)) ** 4, rng.random(data[0].size) ** 4
    hidden = rng.random((len(data), data[0].size)) < np.add.outer(by_step, by_place) * rng.uniform(
        0.2, 2
    )
    start = rng.integers(len(data))
    hidden[start : start + rng.integers(4)] = True
    hidden[:, rng.integers(hidden.shape[1])] = True
    return data.where(~hidden.reshape(data.shape))


def shuffled(data, rng):
    order = {dim: rng.permutation(data.sizes[dim]) for dim in data.dims if dim in SHUFFLED}
    return data.isel(order).transpose(*rng.permutation(data.dims).tolist())


def chunked(data, rng):
    return data.chunk({dim: int(rng.integers(size // 2, size)) for dim, size in data.sizes.items()})


def in_fahrenheit(data, rng):
    return (1.8 * data - 459.67).assign_attrs(units="degF")


@pytest.mark.parametrize("seed", range(8))
def test_flattening_is_undone_exactly(seed):
    rng = np.random.default_rng(seed)
    data = shuffled(random_mask(random_field(rng), rng), rng)
    field = Field.from_xarray(chunked(data, rng) if seed % 2 else data)
    again = field.layout.wrap(field.values[field.order], time=field.time[field.order])
    xr.testing.assert_equal(again, data)


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(4))
def test_results_do_not_depend_on_chunks_order_or_units(seed):
    rng = np.random.default_rng(seed)
    data = random_field(rng)
    data = fields.with_gaps(data, 0.2 * (seed % 2), seed=seed)

    def results(given):
        model = given.oilmm.fit(n_modes=2)
        return xr.Dataset({"fill": model.fill(given).mean}), model.forecast(2).to_dataset()

    expected = results(data)
    for change in (chunked, shuffled, in_fahrenheit):
        for new, old in zip(results(change(data, rng)), expected, strict=True):
            for name in old:
                values = new[name].reindex_like(old[name]).transpose(*old[name].dims)
                if change is in_fahrenheit:
                    values = (values + 459.67 * (name != "t2m_std")) / 1.8
                np.testing.assert_allclose(values, old[name], atol=0.02, err_msg=change.__name__)


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(10))
def test_any_mask_gives_finite_results_that_survive_saving(seed, tmp_path):
    rng = np.random.default_rng(seed)
    data = random_mask(random_field(rng), rng)
    model, kept = data.oilmm.fit(), data.count("time") >= 2
    forecast, filled = model.forecast(2), model.fill(data)
    assert np.isfinite(model.log_likelihood)
    for result in (model.basis, forecast.mean, forecast.std, forecast.terciles()):
        assert (np.isfinite(result) == kept).all()
    assert (np.isfinite(filled.std) == (kept | data.notnull())).all()
    assert abs(filled.mean - data.mean()).max() < 5 * (data.max() - data.min())
    model.save(tmp_path / "model.nc")
    xr.testing.assert_allclose(co.load(tmp_path / "model.nc").forecast(2).mean, forecast.mean)

from typing import NamedTuple

import dask
import dask.array as da
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from climate_oilmm.core.passes import Matrix, Summed, as_task, column_reader, lazy_bands, map_bands

VALUES = np.random.default_rng(0).normal(280, 5, (30, 5003)).astype("float32")
BANDS = [slice(0, 7), slice(7, 3000), slice(3000, 5003)]
in_memory_or_not = pytest.mark.parametrize(
    "values", [VALUES, da.from_array(VALUES, (-1, 450))], ids=["numpy", "dask"]
)


class Extremes(NamedTuple):
    ends: np.ndarray
    count: Summed


class Statistics(NamedTuple):
    gram: Summed
    extremes: Extremes
    first_column: Summed | None
    absent: np.ndarray | None = None


@in_memory_or_not
def test_a_pass_adds_sums_and_joins_the_rest(values):
    weights = np.linspace(1, 2, VALUES.shape[1])

    def statistics(tile, columns):
        extremes = Extremes(np.stack([tile.argmin(0), tile.argmax(0)]), tile.shape[1])
        first = tile[:, 0] if columns.start == 0 else None
        return Statistics(tile * weights[columns] @ tile.T, extremes, first)

    found = Matrix(values).map(statistics)
    exact = VALUES.astype(float)
    assert_allclose(found.gram, exact * weights @ exact.T, rtol=1e-12)
    assert_array_equal(found.extremes.ends, [exact.argmin(0), exact.argmax(0)], strict=True)
    assert found.extremes.count == VALUES.shape[1]
    assert_array_equal(found.first_column, exact[:, 0])
    assert found.absent is None


@in_memory_or_not
def test_a_pass_leaves_the_data_alone(values):
    before = VALUES.copy()
    found = Matrix(values).map(lambda tile, _: np.negative(tile, out=tile))
    assert_array_equal(found, -before)
    assert_array_equal(VALUES, before)


@in_memory_or_not
@pytest.mark.parametrize("lazy", [False, True])
def test_bands_come_in_order(values, lazy):
    read = column_reader(values, lazy)
    results = map_bands(np.multiply, ((read(band), 2) for band in BANDS), lazy)
    assert_array_equal(np.concatenate(list(results), axis=1), 2 * VALUES)


@in_memory_or_not
def test_lazy_bands_compute_nothing_until_asked(values):
    def refuse(*args, **kwargs):
        raise AssertionError("computed")

    with dask.config.set(scheduler=refuse):
        read = column_reader(values, lazy=True)
        negated = as_task(np.negative)
        bands = [(negated(read(band)), 2) for band in BANDS]
        result = lazy_bands(np.multiply, bands, (30,), (7, 2993, 2003), VALUES.dtype)
    assert result.chunks == ((30,), (7, 2993, 2003))
    assert_array_equal(result.compute(), -2 * VALUES, strict=True)

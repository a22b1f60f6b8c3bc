import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import climate_oilmm as co


@pytest.fixture(scope="module")
def outlook(grid_model):
    return grid_model.forecast(6).anomaly()


def test_a_count_has_the_sum_of_its_chances_as_its_mean(outlook):
    count = outlook.reduce(lambda t, axis: (t > 0.5).sum(axis))
    chances = outlook.exceedance(0.5).sum("time", skipna=False)
    assert_allclose(count.mean[0], chances, atol=0.12)
    assert_array_equal(count.std, outlook.reduce(lambda t, axis: np.sum(t > 0.5, axis)).std)
    assert set(np.unique(count.sample(20).fillna(0))) <= set(range(7))
    assert "units" not in count.mean.attrs
    assert count.mean.time == outlook.mean.time[-1]


def test_a_mean_is_the_exact_rolling_mean(outlook):
    sampled, exact = outlook.reduce(np.mean, steps=3, units="K"), outlook.rolling_mean(3)
    assert_allclose(sampled.std, exact.std, rtol=0.1)
    assert_allclose(sampled.terciles(), exact.terciles(), atol=0.08)
    bounds = [view.to_dataset()[view.to_dataset().time.bounds] for view in (sampled, exact)]
    assert_array_equal(*bounds)


def test_an_extreme_is_that_of_each_member(outlook):
    region = outlook.spatial_mean()
    assert_allclose(region.reduce(np.max).sample(5)[:, 0], region.sample(5).max("time"))


@pytest.mark.parametrize(
    ("use", "words"),
    [
        (lambda p: p.reduce(lambda t: t.max()), "along `axis`"),
        (lambda p: p.reduce(np.cumsum), "along `axis`"),
        (lambda p: p.reduce(np.max, steps=7), "no 7 consecutive"),
        (lambda p: p.reduce(np.max).regrid(2.0), "comes last"),
        (lambda p: p.reduce(np.max).rolling_mean(1), "comes last"),
        (lambda p: p.reduce(np.max).anomaly(), "comes last"),
        (lambda p: p.given(p.reduce(np.max), 1.0), "a reduction is neither"),
        (lambda p: p.anomaly(percent=True), "is for amounts"),
    ],
)
def test_mistakes_are_refused(outlook, use, words):
    with pytest.raises(co.InputError, match=words):
        use(outlook)

import numpy as np
import pytest

from climate_oilmm.core.recursion import Recursion


@pytest.mark.parametrize("shape", [(1, 2, 3), (9, 1, 1), (101, 1, 300), (64, 3, 200), (2, 1, 5000)])
def test_a_recursion_equals_its_loop_and_has_its_transpose(shape):
    rng = np.random.default_rng(0)
    n, size, _ = shape
    links = rng.uniform(-1, 1, (n - 1, size, size)) / size
    u, v = rng.normal(size=(2, *shape))
    expected = u.copy()
    for t, link in enumerate(links):
        expected[t + 1] += link @ expected[t]
    recursion = Recursion(links)
    np.testing.assert_allclose(recursion.forward(u.copy()), expected, atol=1e-12)
    assert np.vdot(recursion.backward(v.copy()), u) == pytest.approx(np.vdot(v, expected))

"""Matrices by step."""

import numpy as np

from climate_oilmm.core.stacks import invert


def test_inverses_by_halves_agree_with_lapack_at_any_scale():
    rng = np.random.default_rng(0)
    roots = rng.normal(size=(5, 23, 50)) * 10.0 ** rng.integers(-6, 6, (5, 23, 1))
    matrices = roots @ roots.mT
    inverses, logs = invert(matrices.copy())
    np.testing.assert_allclose(inverses, np.linalg.inv(matrices), rtol=1e-7)
    np.testing.assert_allclose(logs, np.linalg.slogdet(matrices)[1])

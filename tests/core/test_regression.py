import numpy as np
import pytest
from numpy.testing import assert_allclose

from climate_oilmm.core.regression import masked_regression


@pytest.mark.parametrize("missing", [0.0, 0.4])
@pytest.mark.parametrize("ridge", [0.0, np.arange(3.0), np.arange(15.0).reshape(5, 3)])
def test_each_column_is_a_ridge_regression_on_its_own_rows(missing, ridge):
    rng = np.random.default_rng(0)
    design = rng.standard_normal((30, 3))
    values = np.where(rng.random((30, 5)) < missing, np.nan, rng.standard_normal((30, 5)))
    found = masked_regression(design, values, ridge)
    for column, penalty in enumerate(np.broadcast_to(ridge, (5, 3))):
        rows = ~np.isnan(values[:, column])
        stacked = np.vstack([design[rows], np.diag(np.sqrt(penalty))])
        expected = np.linalg.lstsq(stacked, np.append(values[rows, column], np.zeros(3)))[0]
        assert_allclose(found.coefficients[:, column], expected)
        inverse = np.broadcast_to(found.inverse, (5, 3, 3))[column]
        assert_allclose(inverse, np.linalg.inv(stacked.T @ stacked))

import numpy as np
import pytest

from climate_oilmm.core.passes import Matrix
from climate_oilmm.core.patterns import eofs


@pytest.mark.parametrize("unit", [1e-25, 1.0, 1e25])
@pytest.mark.parametrize("rank", [5, 59])
def test_products_in_single_precision_give_the_singular_vectors(monkeypatch, rank, unit):
    monkeypatch.setattr(eofs, "HELD_VALUES", 0)
    rng = np.random.default_rng(0)
    scores = rng.normal(size=(60, rank)) * np.geomspace(1, 0.01, rank)
    values = np.float32(unit * (20 + scores @ rng.normal(size=(rank, 9000))))
    matrix = Matrix(values)
    assert eofs.gram_dtype(matrix) is np.float32
    design = np.full((60, 1), 60**-0.5)
    spectrum = eofs.find_spectrum(matrix, design, np.ones(9000), np.ones(9000, bool), 5)

    anomalies = values - values.mean(axis=0, dtype=float)
    expected = np.linalg.svd(anomalies, full_matrices=False).Vh[:5]
    patterns, _ = spectrum.leading(5).split(anomalies)
    assert spectrum.rank == rank or spectrum.rank == rank + 1 == len(values)
    np.testing.assert_allclose(np.abs(patterns @ expected.T), np.eye(5), atol=1e-3)

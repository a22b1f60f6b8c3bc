import numpy as np
import pytest

from tests.regridding.places import grid, planned, random_fields, stations

AXIS = np.arange(25) * 0.25
FINE = grid(AXIS, AXIS)


@pytest.mark.parametrize("kind", ["stations", "grid"])
def test_regional_means_cover_the_truth(kind):
    fields = random_fields(FINE, 400, 300)
    if kind == "grid":
        kept, source = np.arange(625).reshape(25, 25)[::4, ::4].ravel(), grid(AXIS[::4], AXIS[::4])
    else:
        kept = np.random.default_rng(0).choice(625, 40, replace=False)
        source = stations(FINE.latitude[kept], FINE.longitude[kept])
    regridding = planned(source, FINE, anomalies=fields[:100, kept])
    errors = regridding.anomaly_map @ fields[100:, kept].T - fields[100:].T
    box = (FINE.latitude // 1.25 * 5 + FINE.longitude // 1.25).astype(int)
    means = (box == np.arange(25)[:, None]) / 25
    variance = ((means @ regridding.anomaly_error) ** 2).sum(axis=1)
    assert 0.85 < np.mean((means @ errors) ** 2 < 1.645**2 * variance[:, None]) < 0.99
    assert variance.mean() < 1.5**2 * np.mean((means @ errors) ** 2)
    independent = means**2 @ regridding.anomaly_variance
    assert np.mean((means @ errors) ** 2 < 1.645**2 * independent[:, None]) < 0.75

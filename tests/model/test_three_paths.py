"""`fill`, `assimilate` and `given` are one Gaussian model, given the same values."""

import numpy as np
import pytest

import climate_oilmm as co
from tests.model import fields

pytestmark = pytest.mark.filterwarnings("ignore:.*taken to have none")

TRAIN = 1200
SHAPE = (8, 9)
NOISE = 0.4
RED = 0.7


@pytest.fixture(scope="module")
def world():
    """Three red modes and noise that neighbours share, with the covariance of the last 3 steps."""
    rng = np.random.default_rng(0)
    like = fields.grid(TRAIN + 3, SHAPE)
    basis = fields.patterns(like.lat.values[:, None], like.lon.values).reshape(3, -1)
    basis *= fields.SPREAD[:, None]
    cells = np.indices(SHAPE).reshape(2, -1).T
    local = NOISE**2 * np.exp(-np.linalg.norm(cells[:, None] - cells, axis=2) / 0.8)
    modes = np.column_stack([fields.red_noise(rng, len(like), RED) for _ in range(3)])
    noise = rng.standard_normal((len(like), len(cells))) @ np.linalg.cholesky(local).T
    data = like.copy(data=(modes @ basis + noise).reshape(like.shape))
    # The dense Gaussian also spans the record's last steps, which are all observed.
    lags = np.abs(np.subtract.outer(range(6), range(6)))
    return data, np.kron(RED**lags, basis.T @ basis) + np.kron(np.eye(6), local)


@pytest.fixture(scope="module")
def model(world):
    latent = co.GPAR(lags=1, nonlinear=False)
    options = {"climatology": False, "trend": False, "learn_basis": False}
    return co.fit(world[0][:TRAIN], n_modes=3, latent=latent, **options)


@pytest.mark.parametrize("path", ["fill", "assimilate", "given"])
@pytest.mark.parametrize("every", [2, 4])
def test_each_path_matches_the_dense_gaussian_that_made_the_data(world, model, path, every):
    data, covariance = world
    later = data[TRAIN:]
    shown = np.zeros(later.shape, bool)
    shown[:, ::every, ::every] = True
    if path == "fill":
        result = model.fill(later.where(shown))
    elif path == "assimilate":
        stations = later[:, ::every, ::every].stack(station=["lat", "lon"]).reset_index("station")
        result = model.assimilate(stations, error=0)
    else:
        forecast = model.forecast(3)
        result = forecast.given(forecast, later.where(shown))

    known = np.append(np.ones(shown.size, bool), shown)
    gain = np.linalg.solve(covariance[known][:, known], covariance[known][:, ~known]).T
    mean = gain @ data.values[-6:].ravel()[known]
    std = np.sqrt(np.diag(covariance[~known][:, ~known] - gain @ covariance[known][:, ~known]))
    assert fields.rms(result.mean.values[~shown] - mean) < 0.25 * fields.rms(std)
    assert fields.rms(result.std.values[~shown]) == pytest.approx(fields.rms(std), rel=0.1)
    np.testing.assert_allclose(result.mean.values[shown], later.values[shown], atol=0.01)

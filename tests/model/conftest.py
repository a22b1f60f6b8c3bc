import pytest

import climate_oilmm as co
from tests.model import fields


@pytest.fixture(scope="session")
def grid():
    return fields.grid()


@pytest.fixture(scope="session")
def network():
    return fields.stations()


@pytest.fixture(scope="session")
def gappy(network):
    return fields.with_gaps(network)


@pytest.fixture(scope="session")
def grid_model(grid):
    return co.fit(grid, n_modes=3)


@pytest.fixture(scope="session")
def gappy_model(gappy):
    return co.fit(gappy, n_modes=3)


@pytest.fixture(params=["grid", "gappy"])
def fitted(request):
    """A model with its data: a complete grid, and then stations with gaps."""
    return request.getfixturevalue(f"{request.param}_model"), request.getfixturevalue(request.param)

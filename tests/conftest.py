import os
from pathlib import Path

import pytest

os.environ.setdefault("MPLBACKEND", "Agg")

REAL_DATA = Path(
    os.environ.get("CLIMATE_OILMM_DATA", Path(__file__).parents[2] / "shared" / "data")
)
# The workers inherit this. Each has a core, so more threads would only spin against each other.
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")


@pytest.fixture(scope="session")
def real_file():
    """Find a file of real data by the start of its name, or skip the test."""

    def find(start, suffix=""):
        found = sorted(REAL_DATA.glob(f"{start}*{suffix}"))
        if not found:
            pytest.skip(f"needs the real file {start}*: set CLIMATE_OILMM_DATA to its folder")
        return found[0]

    return find

"""C3S's GRIB, which stamps a month's mean by its end, reads the same in the command and Python."""

import numpy as np
import pandas as pd
import pytest
import xarray as xr

from climate_oilmm.command.inputs import open_guidance
from climate_oilmm.files.opening import find_files
from climate_oilmm.model.guidance.reading import read_forecasts
from tests.files.test_grib import write
from tests.model.test_guidance_layouts import MONTHLY

LOCAL = {"setLocalDefinition": 1, "localDefinitionNumber": 16, "marsType": "fcmean"}


def seasonal(path, starts, n_leads):
    """The messages hold 0, 1, 2 and so on, by start and then by lead."""
    messages = []
    for start in pd.to_datetime(starts):
        for lead, month in enumerate(pd.date_range(start, periods=n_leads, freq="MS"), 1):
            hours = 24 * ((month - start).days + month.days_in_month)
            keys = {"verifyingMonth": int(f"{month:%Y%m}"), "step": hours}
            messages.append((start, LOCAL | keys | {"forecastMonth": lead}))
    return write(path, messages, 1)


def in_command(path):
    return open_guidance(find_files([path]))


def table(given):
    (found,) = read_forecasts(given, MONTHLY).values()
    return [np.r_[at.lead, at.time.steps, at.values[:, 0]].tolist() for at in found.leads]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("starts", "n_leads", "expected"),
    [
        (["2001-01-01", "2002-01-01"], 1, [[0, 0, 12, 0, 1]]),
        (["2001-01-01", "2001-02-01"], 1, [[0, 0, 1, 0, 1]]),
        (["2001-05-01", "2002-05-01"], 2, [[0, 4, 16, 0, 2], [1, 5, 17, 1, 3]]),
        (["2001-04-25", "2001-05-01"], 2, [[0, 4, 1], [1, 5, 2]]),
    ],
    ids=["Januaries", "a step that varies", "leads that do not overlap", "lagged"],
)
def test_each_lead_is_its_own_and_in_its_month(tmp_path, starts, n_leads, expected):
    path = seasonal(tmp_path / "c3s.grib", starts, n_leads)
    given = in_command(path)
    assert given.chunks
    assert table(given) == expected
    for dims in ("time", "step"), ("forecastMonth", "time"):
        assert table(xr.open_dataset(path, indexpath="", time_dims=dims)) == expected


@pytest.mark.parametrize("n_leads", [1, 2])
def test_files_are_joined_along_their_starts(tmp_path, n_leads):
    for start in "2001-01-01", "2001-02-01":
        seasonal(tmp_path / f"{start}.grib", [start], n_leads)
    expected = [[0, 0, 1, 0, 0], [1, 1, 2, 1, 1]]
    assert table(in_command(tmp_path / "*.grib")) == expected[:n_leads]

"""The tutorial runs and gives what it says, and the reference leaves no public name out."""

import re
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import pytest
import xarray as xr

import climate_oilmm as co

DOCS = Path(__file__).parents[1] / "docs"


def test_the_reference_lists_every_public_name():
    pages = "".join(page.read_text(encoding="utf-8") for page in DOCS.glob("reference/*.rst"))
    listed = re.findall(r"^\.\. auto\w+:: (?:\w+\.)*(\w+)", pages, flags=re.M)
    assert set(co.__all__) <= set(listed)


@pytest.mark.slow
def test_the_tutorial_runs_and_gives_what_it_says(tmp_path, monkeypatch, recwarn):
    monkeypatch.chdir(tmp_path)
    page = (DOCS / "tutorial.md").read_text(encoding="utf-8")
    names = {}
    for code in re.findall(r"^```python\n(.*?)^```", page, flags=re.S | re.M):
        exec(compile(code, "<tutorial>", "exec"), names)
    plt.close("all")

    [warning] = [found for found in recwarn if found.category is co.DataWarning]
    assert "now report" in str(warning.message)
    assert names["model"].basis.sel(mode=1).min() > 0
    hidden = {"time": slice("1996", "1997"), **names["boulder"]}
    error = (names["filled"].mean - names["recent"]).sel(hidden)
    anomaly = (names["recent"] - names["filled"].climatology).sel(hidden)
    assert np.sqrt((error**2).mean()) < anomaly.std() / 2
    assert {"tmax", "tmax_std"} <= set(xr.load_dataset("outlook.nc"))
    months = names["next_season"].mean.time.dt.strftime("%Y-%m")
    assert list(months.values) == ["1998-01", "1998-02", "1998-03"]

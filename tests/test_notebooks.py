"""The notebooks as they are stored. `.ci/run` runs them, and `notebooks/make.py` stores them."""

import json
import re
from pathlib import Path

import pytest

NOTEBOOKS = sorted((Path(__file__).parents[1] / "notebooks").glob("*.ipynb"))
MACHINE_PATH = r"(?<![\w.:/<-])/\w+/[\w.-]+|[A-Z]:\\\\|site-packages"
TIME_OF_A_RUN = r"20[2-9]\d-\d\d-\d\d[T ]\d\d:\d\d"
PROGRESS_BAR = r"\\r|\[\d\d:\d\d"

pytestmark = pytest.mark.parametrize("path", NOTEBOOKS, ids=lambda path: path.stem)


def cells(path, kind):
    notebook = json.loads(path.read_text(encoding="utf-8"))
    return [cell for cell in notebook["cells"] if cell["cell_type"] == kind]


def outputs(path):
    return [output for cell in cells(path, "code") for output in cell["outputs"]]


def printed(path):
    """All that the cells gave, but for the pictures."""
    parts = [output.get("data") or {"stream": output.get("text")} for output in outputs(path)]
    return json.dumps([text for part in parts for kind, text in part.items() if "png" not in kind])


def test_every_cell_ran_in_order_without_an_error(path):
    counts = [cell["execution_count"] for cell in cells(path, "code")]
    assert counts == list(range(1, len(counts) + 1))
    assert "error" not in [output["output_type"] for output in outputs(path)]


def test_it_has_a_title_and_a_figure_in_under_a_megabyte(path):
    assert cells(path, "markdown")[0]["source"][0].startswith("# ")
    assert any("image/png" in output.get("data", {}) for output in outputs(path))
    assert path.stat().st_size < 1_000_000


def test_it_keeps_nothing_of_the_machine_that_ran_it(path):
    assert not re.findall(f"{MACHINE_PATH}|{TIME_OF_A_RUN}|{PROGRESS_BAR}", printed(path))
    assert not any("execution" in cell["metadata"] for cell in cells(path, "code"))


def test_it_ran_on_the_real_files_and_not_on_their_stand_ins(path):
    assert not re.findall("MADE.UP|stand-in|Skipped", printed(path))

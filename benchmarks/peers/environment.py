"""The Python environment of the `gpar` and `oilmm` packages, whose pins clash with ours."""

import os
import subprocess
import sys
import venv
from pathlib import Path

INTERPRETER_VARIABLE = "CLIMATE_OILMM_REFERENCE_PYTHON"
REQUIREMENTS = (
    "gpar==0.3.2",
    "oilmm==0.5.0",
    "plum-dispatch==2.5.7",
    "backends==1.6.6",
    "beartype==0.18.5",
    "numpy<2.3",
    "torch==2.13.0",
)


def reference_python(cache: Path | str) -> Path:
    """Give the environment's interpreter, first building it under `cache` if need be.

    The environment variable CLIMATE_OILMM_REFERENCE_PYTHON can name an interpreter to use instead.
    """
    if named := os.environ.get(INTERPRETER_VARIABLE):
        return Path(named)

    folder = Path(cache).absolute() / "reference-environment"
    python = folder / ("Scripts/python.exe" if os.name == "nt" else "bin/python")
    # Written last, so that an interrupted install or a changed pin builds afresh.
    record = folder / "installed.txt"
    wanted = "\n".join(REQUIREMENTS)
    if not (record.exists() and record.read_text() == wanted):
        venv.create(folder, clear=True, symlinks=os.name != "nt", with_pip=True)
        install = [python, "-m", "pip", "install", "--quiet", *REQUIREMENTS]
        subprocess.run(install, check=True, stdout=sys.stderr)
        record.write_text(wanted)
    return python

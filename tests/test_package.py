import re
import subprocess
import sys
from importlib import metadata, resources
from pathlib import Path

import pytest

import climate_oilmm as co


def test_importing_registers_the_accessor_and_loads_nothing_slow():
    script = "import sys, climate_oilmm, xarray; xarray.Dataset().oilmm; print(*sys.modules)"
    run = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True)
    loaded = set(run.stdout.split())
    assert "climate_oilmm.accessor" in loaded
    assert loaded & {"matplotlib", "cartopy", "numba", "scipy.linalg"} == set()


@pytest.mark.parametrize("name", co.__all__)
def test_a_public_name_resolves_to_a_documented_object(name):
    found = getattr(co, name)
    assert found.__name__.rpartition(".")[2] == name
    assert found.__doc__
    assert name in dir(co)


def test_an_unknown_name_is_an_attribute_error():
    with pytest.raises(AttributeError, match="no attribute 'forecast'"):
        _ = co.forecast


def test_the_package_is_marked_as_typed():
    assert resources.files(co).joinpath("py.typed").is_file()


def test_the_version_is_that_of_the_distribution():
    assert co.__version__ == metadata.version("climate-oilmm")


def test_the_lock_file_names_only_the_public_registry():
    lock = (Path(__file__).parents[1] / "uv.lock").read_text(encoding="utf-8")
    assert set(re.findall(r'://([^/"]+)', lock)) == {"pypi.org", "files.pythonhosted.org"}

import doctest
import inspect
import re
import subprocess
import sys
import tomllib
from importlib import import_module, metadata, resources
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import pytest
import xarray as xr

import climate_oilmm as co
from climate_oilmm.model.quality.inventory import Inventory
from climate_oilmm.plotting import ModelPlots, PredictionPlots
from climate_oilmm.plotting.skill import HindcastPlots

PACKAGE = Path(co.__file__).parent
WITH_EXAMPLES = [
    ".".join(path.relative_to(PACKAGE.parent).with_suffix("").parts).removesuffix(".__init__")
    for path in sorted(PACKAGE.rglob("*.py"))
    if ">>>" in path.read_text(encoding="utf-8")
]


def test_importing_registers_the_accessor_and_loads_nothing_slow():
    script = "import sys, climate_oilmm, xarray; xarray.Dataset().oilmm; print(*sys.modules)"
    run = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True)
    loaded = set(run.stdout.split())
    assert "climate_oilmm.accessor" in loaded
    assert loaded & {"matplotlib", "cartopy", "scipy.linalg"} == set()


@pytest.mark.parametrize("name", co.__all__)
def test_a_public_name_resolves_to_a_documented_object(name):
    found = getattr(co, name)
    assert found.__name__.rpartition(".")[2] == name
    assert found.__doc__
    assert name in dir(co)


@pytest.mark.parametrize("data", [xr.Dataset(), xr.DataArray()], ids=["Dataset", "DataArray"])
@pytest.mark.parametrize("name", ["fit", "hindcast"])
def test_the_accessor_shows_the_help_and_signature_of_the_function(data, name):
    method, function = getattr(data.oilmm, name), getattr(co, name)
    assert inspect.getdoc(method) == inspect.getdoc(function)
    shown, (_, *wanted) = (inspect.signature(f).parameters.values() for f in (method, function))
    assert [(p.name, p.kind, p.default) for p in shown] == [
        (p.name, p.kind, p.default) for p in wanted
    ]


def test_the_accessors_fill_shows_its_own_help_and_then_that_of_fit():
    accessor = xr.Dataset().oilmm
    own, shared, rest = inspect.getdoc(accessor.fill).partition(inspect.getdoc(co.fit))
    assert "fill the gaps" in own
    assert (bool(shared), rest) == (True, "")
    fit, fill = (set(inspect.signature(f).parameters) for f in (accessor.fit, accessor.fill))
    assert fill == fit | {"mask", "rng"}


@pytest.fixture(scope="module")
def shared():
    """The names that a class's first example makes, and its methods' examples go on with."""
    names = {"co": co, "np": np, "xr": xr}
    for first in (co.Prediction, co.Hindcast, co.GPAR.fit, co.MultiOutput.fit):
        for example in doctest.DocTestParser().get_examples(first.__doc__):
            exec(example.source, names)
    return names


def test_every_public_function_and_method_has_an_example():
    classes = [co.Model, co.Prediction, co.Hindcast, co.GPAR, co.MultiOutput, co.SklearnLatent]
    classes += [ModelPlots, PredictionPlots, HindcastPlots, Inventory]
    found = [getattr(co, name) for name in co.__all__] + [co.catalog.open, co.catalog.entries]
    found += [f for kind in classes for name, f in vars(kind).items() if not name.startswith("_")]
    functions = filter(inspect.isfunction, found)
    assert [f.__qualname__ for f in functions if ">>>" not in (f.__doc__ or "")] == []


@pytest.mark.slow
@pytest.mark.parametrize("module", WITH_EXAMPLES)
def test_the_examples_in_docstrings_give_what_they_show(module, shared, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    failed, _ = doctest.testmod(
        import_module(module),
        extraglobs=shared,
        optionflags=doctest.ELLIPSIS | doctest.NORMALIZE_WHITESPACE,
        verbose=False,
    )
    plt.close("all")
    assert failed == 0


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


def test_the_licence_covers_every_bundled_file():
    root = Path(__file__).parents[1]
    declared = tomllib.loads((root / "pyproject.toml").read_text("utf-8"))["project"]["license"]
    rows = (root / "licenses" / "DATA.md").read_text("utf-8").splitlines()
    for path in (*root.glob("data_catalog/samples/*"), *root.glob("climate_oilmm/**/*.npz")):
        (row,) = (row for row in rows if f"`{path.name}`" in row)
        assert row.split("|")[3].split("`")[1] in declared.split(" AND ")

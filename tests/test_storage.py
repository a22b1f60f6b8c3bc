import dataclasses
import json
import pickle
import re
from pathlib import Path

import netCDF4
import numpy as np
import pytest
import xarray as xr

import climate_oilmm as co
from climate_oilmm import kernels
from climate_oilmm.core.latents.adapter import process_of
from climate_oilmm.core.latents.process import Process
from climate_oilmm.model import storage
from tests.fixtures import saved_models
from tests.model import fields

ODD_ATTRS = {
    "units": "[K]",
    "empty": "",
    "none": None,
    "flag": True,
    "pair": (1, "a"),
    "é": b"\xff",
}


def plain_grid():
    return fields.grid(132, (4, 5)).isel(time=np.roll(np.arange(132), 5)), {}


def odd_stations():
    data = fields.with_gaps(fields.stations(60, 8)).astype(np.float32).assign_attrs(ODD_ATTRS)
    names = ["Cañete", "Huánuco", "007", "", "a/b", "=1+1", "Łódź", "東京"]
    return data.assign_coords(station=names).rename("air temperature/2 m"), {"n_modes": 2}


def old_calendar():
    data = fields.grid(60, (3, 4))
    time = fields.months(60, "1600-01-01", calendar="360_day", use_cftime=True)
    kernel = kernels.Matern(1.5) * kernels.Periodic(30) + kernels.RationalQuadratic(scale=4)
    options = {"base_period": ("1600", "1603"), "latent": co.GPAR(kernel=kernel, markov=1)}
    return data.assign_coords(time=time).stack(cell=["lat", "lon"]), options


def two_variables():
    ds = xr.Dataset({"tmax": fields.stations(48, 8), "tmin": fields.stations(48, 8, noise=1) - 9})
    return ds.chunk(), {"variable": ["tmax", "tmin"], "residual": False, "orthogonal": False}


def with_predictors():
    data = fields.grid(60, (3, 4))
    index = fields.grid(72, seed=1).mean(["lat", "lon"]).rename("niño 1+2")
    return data, {"predictors": index, "predictor_lag": 2, "latent": co.GPAR(lags=1, memory=4)}


def assert_same(loaded, saved):
    """Every field of nested dataclasses, so that a new one cannot be left out of the file."""
    if isinstance(saved, Process):
        assert_same(loaded.saved(), saved.saved())
        assert_same(loaded.drivers, saved.drivers)
    elif dataclasses.is_dataclass(saved):
        for field in dataclasses.fields(saved):
            assert_same(getattr(loaded, field.name), getattr(saved, field.name))
    elif isinstance(saved, tuple):
        for pair in zip(loaded, saved, strict=True):
            assert_same(*pair)
    elif isinstance(saved, co.GPAR):
        assert_same(process_of(loaded), process_of(saved))
    elif isinstance(saved, xr.Dataset):
        xr.testing.assert_identical(loaded, saved)
    else:
        np.testing.assert_equal(loaded, saved)


@pytest.mark.parametrize(
    "case", [plain_grid, odd_stations, old_calendar, two_variables, with_predictors]
)
def test_a_loaded_model_is_the_one_that_was_saved(case, tmp_path):
    data, options = case()
    model = co.fit(data, **{"n_modes": 2} | options)
    model.save(tmp_path / "model.nc")
    loaded = co.load(tmp_path / "model.nc")
    assert_same(loaded._fitted, model._fitted)
    assert repr(loaded) == repr(model)

    last = data.sortby("time").isel(time=slice(-3, None))
    later = {name: options[name] for name in options.keys() & {"predictors"}}
    for result in (
        lambda m: m.basis,
        lambda m: m.latents,
        lambda m: m.reconstruct(),
        lambda m: m.forecast(3).to_dataset(),
        lambda m: m.forecast(1).terciles(),
        lambda m: m.fill(last).sample(2),
        lambda m: m.update(last + 1, **later).forecast(1).mean,
        lambda m: m._fitted.dependence(2, 1),
    ):
        new, old = result(loaded), result(model)
        xr.testing.assert_allclose(new, old, rtol=1e-10)
        assert new.attrs == old.attrs
        assert bool(new.chunks) == bool(old.chunks)


@pytest.fixture
def path(tmp_path):
    """A saved model of the newest format."""
    return saved_models.unpack("predictors", storage.FORMAT_VERSION, tmp_path)


def test_an_updated_model_is_saved_over_the_file_that_it_came_from(path):
    _, later, options = saved_models.split(saved_models.predictors()[0])
    updated = co.load(path).update(later, **options)
    updated.save(path)
    xr.testing.assert_allclose(co.load(path).forecast(2).mean, updated.forecast(2).mean)


def stored_names(path):
    with netCDF4.Dataset(path) as file:
        return {
            name: {*group.variables, *json.loads(getattr(group, "values", "{}"))}
            for name, group in file.groups.items()
        }


def test_the_names_that_are_written_are_those_of_this_format_version(path, tmp_path):
    co.load(path).save(tmp_path / "again.nc")
    assert stored_names(tmp_path / "again.nc") == stored_names(path)


def test_every_stored_name_is_documented(path):
    page = (Path(__file__).parents[1] / "docs" / "file-format.md").read_text(encoding="utf-8")
    names = stored_names(path)
    del names["layout"]
    assert set(names).union(*names.values()) - set(re.findall(r"`(\w+)", page)) == set()


def test_the_file_needs_no_pickle_and_does_not_hold_the_field(tmp_path, monkeypatch):
    data = fields.grid(400, (40, 40))
    model = co.fit(data, n_modes=1, learn_basis=False)
    for name in ("dump", "dumps", "load", "loads"):
        monkeypatch.delattr(pickle, name)
    model.save(tmp_path / "model.nc")
    co.load(tmp_path / "model.nc")
    monkeypatch.undo()
    assert (tmp_path / "model.nc").stat().st_size < data.nbytes / 2


def test_an_interrupted_save_leaves_the_old_file(path, monkeypatch):
    before = {file: file.read_bytes() for file in path.parent.iterdir()}

    def interrupted(tree, target, **options):
        Path(target).write_bytes(b"\x89HDF")
        raise KeyboardInterrupt

    monkeypatch.setattr(xr.DataTree, "to_netcdf", interrupted)
    with pytest.raises(KeyboardInterrupt):
        co.load(path).save(path)
    assert {file: file.read_bytes() for file in path.parent.iterdir()} == before


def change_a_digit(file):
    text = file["model"].getncattr("values")
    file["model"].setncattr("values", text.replace('"trend_span": ', '"trend_span": 1'))


def unsigned(group):
    group.delncattr(storage.CHECKSUM)
    return group


def cut_short(path):
    path.write_bytes(path.read_bytes()[:-2000])


def flip_a_bit(path):
    content = bytearray(path.read_bytes())
    content[content.index(co.load(path)._fitted.state.factors.patterns[0].tobytes())] ^= 1
    path.write_bytes(content)


def edited(change):
    def edit(path):
        co.load(path).save(path)
        with netCDF4.Dataset(path, "a") as file:
            change(file)

    return edit


@pytest.mark.parametrize(
    ("spoil", "cause"),
    [
        (Path.unlink, "no model file"),
        (cut_short, "cut short"),
        (flip_a_bit, "damaged"),
        (lambda path: path.write_bytes(b""), "not netCDF"),
        (lambda path: path.write_bytes(pickle.dumps({"basis": 1})), "not netCDF"),
        (lambda path: fields.grid(6).to_netcdf(path), "not a saved model"),
        (lambda path: fields.grid(6).to_netcdf(path, format="NETCDF3_CLASSIC"), "not a saved"),
        (edited(lambda file: file.setncattr(storage.VERSION_ATTRIBUTE, 99)), "format 99.*Upgrade"),
        (edited(lambda file: file["model"].renameVariable("patterns", "x")), "damaged.*patterns"),
        (edited(lambda file: file["gpar"].setncattr("values", "{")), "damaged"),
        (edited(lambda file: file["time"]["steps"].__setitem__(0, -5)), "damaged.*time"),
        (edited(lambda file: file["layout"]["coordinate_1"].__setitem__(0, 1)), "damaged.*layout"),
        (edited(lambda file: file["layout"].setncattr("layout", "[]")), "damaged.*layout"),
        (edited(change_a_digit), "damaged.*model"),
        (edited(lambda file: unsigned(file["model"]).setncattr("values", "[]")), "damaged"),
        (edited(lambda file: unsigned(file["time"])["steps"].__setitem__(0, 9)), "damaged"),
    ],
)
def test_a_file_that_is_no_model_of_ours_gets_a_clear_error(spoil, cause, path):
    spoil(path)
    with pytest.raises(co.InputError, match=cause):
        co.load(path)

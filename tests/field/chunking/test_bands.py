import gc
import os
import pickle
import shutil
import tempfile
from collections import Counter

import dask
import dask.array as da
import numpy as np
import pytest
import xarray as xr
from xarray.backends.netCDF4_ import NetCDF4ArrayWrapper

from climate_oilmm.errors import DataWarning, InputError
from climate_oilmm.field.chunking import bands, reads
from climate_oilmm.field.chunking.bands import to_bands

VALUES = np.random.default_rng(0).normal(280, 5, (12, 20, 6)).astype("float32")
FIELD = xr.DataArray(
    VALUES,
    {"time": np.arange(12), "lat": np.arange(20.0), "lon": np.arange(6.0)},
    ("time", "lat", "lon"),
    name="t2m",
)
ROWS = (3, 3, 3, 3, 3, 3, 2)
SPACE = ("lat", "lon")
STORAGE = {
    "contiguous": {"contiguous": True},
    "steps": {"chunksizes": (1, 20, 6), "zlib": True},
    "bands": {"chunksizes": (12, 2, 6), "zlib": True},
    "tiles": {"chunksizes": (5, 11, 4)},
    "meridians": {"chunksizes": (12, 20, 1)},
}


@pytest.fixture(autouse=True)
def small_limits(monkeypatch):
    """Make a field of 6 kB count as large."""
    monkeypatch.setattr(bands, "HELD_BYTES", 1500)
    monkeypatch.setattr(bands, "BLOCK_BYTES", 1000)
    monkeypatch.setattr(reads, "BLOCK_BYTES", 1000)
    monkeypatch.setattr(reads, "HELD_BYTES", 1500)
    monkeypatch.setattr(reads, "SHORTEST_RUN_BYTES", 50)


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    folder = tmp_path_factory.mktemp("bands")
    for name, encoding in STORAGE.items():
        FIELD.to_netcdf(folder / f"{name}.nc", encoding={"t2m": encoding})
    for start in (0, 6):
        FIELD[start : start + 6].to_netcdf(folder / f"part{start}.nc")
    FIELD.chunk(time=1).to_zarr(folder / "steps.zarr", consolidated=False)
    return folder


@pytest.fixture
def read_sizes(monkeypatch):
    """The number of values in each read of the field from netCDF."""
    sizes, read = [], NetCDF4ArrayWrapper._getitem

    def spy(self, key):
        values = read(self, key)
        if self.variable_name == "t2m":
            sizes.append(values.size)
        return values

    monkeypatch.setattr(NetCDF4ArrayWrapper, "_getitem", spy)
    return sizes


def opened(files, name, **options):
    return xr.open_dataarray(files / f"{name}.nc", engine="netcdf4", **{"chunks": {}} | options)


def assert_is_field(matrix):
    assert matrix.chunks == ((12,), (18, 18, 18, 18, 18, 18, 12))
    np.testing.assert_array_equal(matrix.compute(), VALUES.reshape(12, -1), strict=True)


@pytest.mark.parametrize("chunks", [{}, -1, None], ids=["as stored", "one chunk", "no dask"])
@pytest.mark.parametrize("storage", STORAGE)
def test_a_pass_reads_each_value_once_and_in_small_pieces(files, read_sizes, storage, chunks):
    matrix = to_bands(opened(files, storage, chunks=chunks), "time", SPACE, ROWS)
    assert not read_sizes
    assert_is_field(matrix)
    assert sum(read_sizes) == VALUES.size
    assert max(read_sizes) <= 250


@pytest.mark.parametrize(("storage", "times"), [("steps", 1), ("bands", 3), ("contiguous", 3)])
def test_only_wide_chunks_are_copied_for_later_passes(files, read_sizes, storage, times):
    matrix = to_bands(opened(files, storage), "time", SPACE, ROWS)
    for _ in range(3):
        assert_is_field(matrix)
    assert sum(read_sizes) == times * VALUES.size


@pytest.mark.parametrize("storage", ["contiguous", "steps"])
@pytest.mark.parametrize(
    "change",
    [
        lambda field: field - 273.15,
        lambda field: field.sel(time=slice(2, 10)),
        lambda field: field.transpose("lon", "time", "lat"),
        lambda field: field.isel(lat=slice(None, None, -1)).astype("float64") * 2,
        lambda field: field.roll(lon=2, roll_coords=True).sortby("lon"),
        lambda field: field.where(field > 275).fillna(0),
        lambda field: field.where(field.lat > 3) + FIELD[0],
        lambda field: field.chunk(time=5, lon=4),
        lambda field: field.chunk(time=5).chunk(time=7).isel(time=[3, 1, 8, 2]),
        lambda field: xr.concat([field[:4].clip(275, 285), -np.sqrt(field[4:])], "time"),
        lambda field: xr.apply_ufunc(lambda x: 1.8 * x - 459.67, field, dask="parallelized"),
    ],
)
def test_a_users_own_steps_keep_reads_small(files, read_sizes, storage, change):
    expected = change(FIELD).transpose("time", *SPACE).values
    matrix = to_bands(change(opened(files, storage)), "time", SPACE, ROWS)
    np.testing.assert_array_equal(matrix, expected.reshape(len(expected), -1), strict=True)
    assert max(read_sizes) <= 250


def test_an_unknown_step_on_a_huge_chunk_warns_and_is_right(files, read_sizes):
    data = opened(files, "contiguous")
    data = data.copy(data=data.data.map_blocks(np.sort, axis=0))
    with pytest.warns(DataWarning, match="'sort'.*smaller chunks"):
        matrix = to_bands(data, "time", SPACE, ROWS)
    np.testing.assert_array_equal(matrix, np.sort(VALUES, axis=0).reshape(12, -1))
    assert read_sizes == [VALUES.size]


def clip(block):
    """Named like a step that can be traced, which this is not."""
    return block - block.mean(axis=0)


@pytest.mark.parametrize(
    ("change", "expected"),
    [
        (lambda x: x.map_blocks(clip), clip(VALUES)),
        (lambda x: x.map_blocks(lambda b: np.array(b)[::-1]), VALUES[::-1]),
        (lambda x: x.map_blocks(lambda b: b if b[0, 0, 0] < 0 else -b, dtype="f4"), -VALUES),
        (lambda x: x + da.ones_like(x), VALUES + 1),
    ],
)
def test_a_step_that_needs_values_reads_nothing_early(files, read_sizes, change, expected):
    data = opened(files, "contiguous")
    with pytest.warns(DataWarning, match="smaller chunks"):
        matrix = to_bands(data.copy(data=change(data.data)), "time", SPACE, ROWS)
    assert not read_sizes
    np.testing.assert_array_equal(matrix, expected.reshape(12, -1))


def test_many_small_chunks_are_read_together(files, read_sizes, monkeypatch):
    monkeypatch.setattr(reads, "MANY_READS", 10)
    assert_is_field(to_bands(opened(files, "steps"), "time", SPACE, ROWS))
    assert read_sizes == [240] * 6


def test_an_optimised_graph_is_not_taken_for_a_plain_read(files, monkeypatch):
    monkeypatch.setattr(reads, "MANY_READS", 10)
    (data,) = dask.optimize(-opened(files, "steps"))
    assert_is_field(-to_bands(data, "time", SPACE, ROWS))


def test_several_files_are_read_in_small_pieces(files, read_sizes):
    data = xr.open_mfdataset(sorted(files.glob("part*.nc")), engine="netcdf4").t2m
    assert_is_field(to_bands(data, "time", SPACE, ROWS))
    assert max(read_sizes) <= 250


def test_zarr_gives_the_field(files):
    data = xr.open_zarr(files / "steps.zarr", consolidated=False).t2m
    assert_is_field(to_bands(data, "time", SPACE, ROWS))


@pytest.mark.parametrize(
    ("data", "space", "rows"),
    [
        (FIELD[:, 0, 0], (), ()),
        (FIELD.stack(station=SPACE), ("station",), (15,) * 8),
        (FIELD.expand_dims(level=2, axis=3), (*SPACE, "level"), ROWS),
    ],
)
def test_any_number_of_space_dimensions_is_flattened(data, space, rows):
    matrix = to_bands(data.chunk(time=1), "time", space, rows)
    np.testing.assert_array_equal(matrix, data.values.reshape(12, -1))


def test_two_copies_in_one_graph_stay_apart():
    first, second = (to_bands(x.chunk(time=1), "time", SPACE, ROWS) for x in (FIELD, FIELD * 2))
    assert_is_field(second - first)


def test_the_copy_lasts_as_long_as_lazy_results(monkeypatch, tmp_path):
    made, make = [], tempfile.TemporaryFile

    def spy(dir):
        made.append((dir, make(dir=dir)))
        return made[-1][1]

    monkeypatch.setattr(tempfile, "TemporaryFile", spy)
    result = to_bands(FIELD.chunk(time=1), "time", SPACE, ROWS) + 0
    gc.collect()
    with dask.config.set({"temporary-directory": str(tmp_path)}):
        assert_is_field(result)
    ((folder, file),) = made
    assert folder == str(tmp_path)
    assert not file.closed
    del result
    gc.collect()
    assert file.closed
    assert not os.listdir(tmp_path)


def test_a_full_disk_is_refused_with_a_remedy(monkeypatch):
    usage = shutil.disk_usage(".")._replace(free=10)
    monkeypatch.setattr(shutil, "disk_usage", lambda folder: usage)
    with pytest.raises(InputError, match="DASK_TEMPORARY_DIRECTORY"):
        to_bands(FIELD.chunk(time=1), "time", SPACE, ROWS).compute()


def test_a_failed_read_leaves_no_partial_copy():
    calls = Counter()

    def flaky(step, block_id):
        calls[block_id] += 1
        if block_id[0] == 7 and calls[block_id] == 1:
            raise OSError("the disk went away")
        return step

    source = da.from_array(VALUES, (1, -1, -1)).map_blocks(flaky, meta=VALUES[:0])
    matrix = to_bands(FIELD.copy(data=source), "time", SPACE, ROWS)
    with pytest.raises(OSError, match="went away"):
        matrix.compute(scheduler="synchronous")
    assert_is_field(matrix)


def test_a_copied_field_can_go_to_another_process(files):
    matrix = to_bands(opened(files, "steps"), "time", SPACE, ROWS)
    matrix.compute()
    assert_is_field(pickle.loads(pickle.dumps(matrix)))


@pytest.mark.slow
def test_a_cluster_needs_no_copy_on_the_client(files, monkeypatch, tmp_path):
    distributed = pytest.importorskip("distributed")
    monkeypatch.delattr(bands, "_DiskCopy")
    with distributed.Client(
        n_workers=2,
        threads_per_worker=1,
        processes=False,
        host="127.0.0.1",
        protocol="tcp",
        dashboard_address="127.0.0.1:0",
        local_directory=tmp_path,
    ):
        for storage in STORAGE:
            matrix = to_bands(opened(files, storage) * 1, "time", SPACE, ROWS)
            assert_is_field(matrix)
            np.testing.assert_array_equal(matrix[:, 20:30], VALUES.reshape(12, -1)[:, 20:30])

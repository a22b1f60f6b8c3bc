"""The whole job on a real cluster of two processes, which these tests start on loopback."""

import os
import warnings
from functools import partial

import dask
import numpy as np
import pytest
import xarray as xr

from climate_oilmm.core.passes import map_bands
from tests.model import fields

distributed = pytest.importorskip("distributed")

FINER = xr.Dataset(coords={"lat": np.linspace(38, 52, 50), "lon": np.linspace(1, 19, 60)})
OPTIONS = {"n_modes": 2, "learn_basis": False}


class LargestResult(distributed.SchedulerPlugin):
    size = 0

    def transition(self, key, start, finish, *args, **details):
        if (start, finish) == ("processing", "memory"):
            self.size = max(self.size, details["nbytes"])


@pytest.fixture(scope="module")
def cluster():
    options = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "silence_logs": 50}
    with distributed.LocalCluster(n_workers=2, threads_per_worker=1, **options) as cluster:
        yield cluster


@pytest.fixture
def client(cluster, monkeypatch):
    """With sizes cut down, so that a field of 2 MB is treated like a large one."""
    monkeypatch.setattr("climate_oilmm.field.field.BAND_VALUES", 60_000)
    monkeypatch.setattr("climate_oilmm.field.chunking.bands.HELD_BYTES", 100_000)
    monkeypatch.setattr("climate_oilmm.field.chunking.bands.BLOCK_BYTES", 400_000)
    monkeypatch.setattr("climate_oilmm.model.prediction.evaluation.BLOCK_VALUES", 60_000)
    with distributed.Client(cluster) as client:
        client.wait_for_workers(2)
        yield client


@pytest.fixture(scope="module")
def data():
    return fields.grid(120, (40, 50))


@pytest.fixture(scope="module")
def local(data):
    return data.oilmm.fit(**OPTIONS)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("engine", "write", "chunking"),
    [
        ("netcdf4", xr.Dataset.to_netcdf, {"chunksizes": (12, 40, 50)}),
        ("zarr", partial(xr.Dataset.to_zarr, zarr_format=2), {"chunks": (120, 10, 25)}),
    ],
    ids=["netCDF by steps", "Zarr by tiles"],
)
def test_a_cluster_does_the_whole_job_in_small_tasks_and_small_graphs(
    client, data, local, tmp_path, engine, write, chunking
):
    def results(model, cloudy):
        outlook = model.update(cloudy).forecast(2).regrid(FINER)
        return {"outlook": outlook.to_dataset(), "fill": model.fill(cloudy).to_dataset()}

    cloudy = fields.with_gaps(data[-6:])
    write(data.to_dataset(), tmp_path / "field", encoding={"t2m": chunking})
    write(cloudy.to_dataset(), tmp_path / "cloudy")
    opened = partial(xr.open_dataset, engine=engine, chunks={})
    largest = LargestResult()
    client.cluster.scheduler.add_plugin(largest, name=engine)
    with (
        dask.config.set({"distributed.admin.large-graph-warning-threshold": data.nbytes // 10}),
        warnings.catch_warnings(),
        opened(tmp_path / "field") as field,
        opened(tmp_path / "cloudy") as recent,
    ):
        warnings.filterwarnings("error", "Sending large graph")
        for name, result in results(field.oilmm.fit(**OPTIONS), recent).items():
            assert result["t2m"].chunks is not None
            write(result, tmp_path / name)
    assert 0 < largest.size < data.nbytes / 2

    for name, expected in results(local, cloudy).items():
        written = xr.load_dataset(tmp_path / name, engine=engine)
        xr.testing.assert_allclose(written, expected, rtol=0, atol=1e-3)


@pytest.mark.slow
def test_a_field_with_gaps_is_fitted_as_it_is_in_memory(client):
    gappy = fields.with_gaps(fields.stations(60, 12))
    remote, here = (given.oilmm.fit(**OPTIONS) for given in (gappy.chunk(), gappy))
    xr.testing.assert_allclose(remote.basis, here.basis, atol=1e-4)


@pytest.mark.slow
def test_a_fit_survives_a_worker_that_dies_in_its_second_pass(client, data, local, tmp_path):
    def dying(block, block_id):
        """The process that reads the third band for the second time ends on the spot."""
        if block_id[1] == 2:
            reads = len(list(tmp_path.iterdir()))
            (tmp_path / str(reads)).touch()
            if reads == 1:
                os._exit(1)
        return block

    before, lazy = set(client.nthreads()), data.chunk(lat=10).data
    model = data.copy(data=lazy.map_blocks(dying, meta=lazy._meta)).oilmm.fit(**OPTIONS)
    assert before - set(client.nthreads())
    xr.testing.assert_allclose(model.basis, local.basis, atol=1e-6)


@pytest.mark.slow
def test_a_pass_goes_on_when_all_copies_of_what_it_sent_are_lost(client):
    def bands():
        yield (1,)
        client.restart_workers(list(client.nthreads()))
        yield (2,)

    assert list(map_bands(partial(pow, 3), bands(), lazy=True, batch=1)) == [3, 9]


@pytest.mark.slow
def test_a_hindcast_is_scored_on_the_workers(client, data, monkeypatch):
    small, options = data[:, :12, :10], {"start": data.time.values[-4], "steps": 2, "every": 2}
    expected = small.oilmm.hindcast(**options, **OPTIONS).summary()
    monkeypatch.setattr("climate_oilmm.verification.forecasts.LARGEST_LOAD_BYTES", 0)
    monkeypatch.setattr("climate_oilmm.verification.predictions.HELD_BYTES", 0)
    past = small.chunk().oilmm.hindcast(**options, **OPTIONS)
    with distributed.get_task_stream(client) as tasks:
        summary = past.summary()
    assert any("call" in str(task["key"]) for task in tasks.data)
    assert abs(summary - expected).max(axis=None) < 1e-3
    assert past.to_dataset()["t2m"].compute().notnull().any()

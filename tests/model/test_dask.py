import dask
import dask.array as da
import numpy as np
import pytest
import xarray as xr
from numpy.testing import assert_allclose

import climate_oilmm as co
from climate_oilmm.field import Field
from tests.model import fields

FINER = xr.Dataset(coords={"lat": np.linspace(38, 52, 9), "lon": np.linspace(1, 19, 11)})


class Counted:
    """An array that counts how often each value is read, and its largest read."""

    def __init__(self, values):
        self.values, self.reads, self.largest = values, np.zeros(values.shape, int), 0
        self.shape, self.dtype, self.ndim = values.shape, values.dtype, values.ndim

    def __getitem__(self, index):
        self.reads[index] += 1
        self.largest = max(self.largest, self.values[index].size)
        return self.values[index]


def counted(data, chunks):
    source = Counted(data.values)
    return data.copy(data=da.from_array(source, chunks, name=False, lock=True)), source


def refuse_to_compute(*args, **kwargs):
    raise AssertionError("a lazy result was computed")


def assert_same_model(model, other, atol=1e-5):
    assert model.log_likelihood == pytest.approx(other.log_likelihood, abs=100 * atol)
    assert_allclose(model.basis, other.basis, atol=atol)
    assert_allclose(model.forecast(2).mean, other.forecast(2).mean, atol=atol)


@pytest.fixture
def small_bands(monkeypatch):
    """Bands of one row, so that a small field is treated like a large one."""
    monkeypatch.setattr("climate_oilmm.field.field.BAND_VALUES", 1000)


@pytest.mark.slow
@pytest.mark.parametrize("chunks", [{}, {"lat": 2, "lon": 4}, {"time": 1}])
def test_any_chunking_gives_the_model_of_data_in_memory(grid, grid_model, chunks, small_bands):
    assert_same_model(grid.chunk(chunks).oilmm.fit(n_modes=3), grid_model)


@pytest.mark.slow
def test_so_it_does_with_gaps(gappy, gappy_model, small_bands):
    data = gappy.chunk(time=50, station=7)
    model = data.oilmm.fit(n_modes=3)
    assert_same_model(model, gappy_model, atol=1e-3)
    xr.testing.assert_allclose(
        gappy_model.fill(data).to_dataset(), gappy_model.fill(gappy).to_dataset()
    )


def test_packed_kelvin_in_many_files_gives_unpacked_results(grid, tmp_path):
    packing = {"dtype": "int16", "scale_factor": 0.002, "add_offset": 285.0, "_FillValue": -32767}
    for year, part in grid[:48].groupby("time.year"):
        part.to_netcdf(tmp_path / f"{year}.nc", encoding={"t2m": packing})
    with xr.open_mfdataset(str(tmp_path / "*.nc")) as ds:
        model = ds.oilmm.fit(n_modes=2)
        assert_same_model(model, ds.compute().oilmm.fit(n_modes=2))
    forecast = model.forecast(2).to_dataset()
    forecast.to_netcdf(tmp_path / "forecast")
    xr.testing.assert_equal(xr.load_dataset(tmp_path / "forecast", engine="netcdf4"), forecast)


def test_single_precision_kelvin_is_summed_in_double(grid):
    faint = (300 + (grid - 285) / 100).astype(np.float32)
    assert_same_model(
        faint.chunk(time=12).oilmm.fit(n_modes=3), faint.astype(float).oilmm.fit(n_modes=3), 1e-7
    )


def test_a_complete_field_is_read_twice_and_never_whole(grid, small_bands):
    data, source = counted(grid, (-1, 1, -1))
    model = data.oilmm.fit(n_modes=3)
    assert (source.reads == 2).all()
    model.forecast(3).to_dataset().compute()
    model.reconstruct().compute()
    assert (source.reads == 2).all()
    assert source.largest == grid.size // grid.sizes["lat"]


def test_no_task_holds_more_than_a_band(gappy, gappy_model, small_bands):
    sizes = []

    def note_size(key, result, *state):
        sizes.append(getattr(result, "size", 0))

    data = gappy.chunk(time=12, station=6)
    with dask.callbacks.Callback(posttask=note_size):
        data.oilmm.fit(n_modes=3).outliers(data)
    assert 0 < max(sizes) <= 1000


def test_the_passes_over_a_gappy_field_are_bounded(grid, monkeypatch):
    monkeypatch.setattr("climate_oilmm.field.field.BAND_VALUES", 3000)
    data, source = counted(fields.with_gaps(grid), (-1, 1, -1))
    data.oilmm.fit(n_modes=3)
    assert source.reads.max() <= 50


def test_results_are_lazy_where_the_input_was_and_equal_those_in_memory(grid, grid_model):
    def results(model, data):
        forecast, filled = model.forecast(3), model.fill(fields.with_gaps(grid[-6:]).chunk(data))
        moved = forecast.regrid(FINER)
        with dask.config.set(scheduler=refuse_to_compute):
            return [
                *(model.reconstruct(), forecast.std, forecast.quantile([0.1]), forecast.sample(2)),
                *(forecast.exceedance(280), forecast.rolling_mean(3).terciles()),
                *(forecast.spatial_mean().std, moved.to_dataset(), moved.terciles()),
                *(filled.to_dataset(), filled.anomaly().sample(2)),
            ]

    model = grid.chunk(time=12).oilmm.fit(n_modes=3)
    assert model.basis.chunks is model.latents.chunks is None
    for lazy, eager in zip(results(model, {"lat": 2}), results(grid_model, {}), strict=True):
        assert dask.is_dask_collection(lazy)
        xr.testing.assert_allclose(lazy, eager, atol=1e-4)
    assert grid_model.forecast(1).mean.chunks is None


def test_a_very_large_result_is_lazy_even_for_data_in_memory(grid_model, monkeypatch):
    monkeypatch.setattr("climate_oilmm.model.prediction.evaluation.LARGEST_EAGER", 1000)
    assert grid_model.forecast(2).sample(20).chunks is not None


def test_lazy_data_update_and_transform_like_data_in_memory(grid, small_bands):
    model, new = co.fit(grid[:60], n_modes=2), fields.with_gaps(grid[58:70])
    assert_same_model(model.update(new.chunk(time=1)), model.update(new))
    xr.testing.assert_allclose(model.transform(new.chunk(time=1)), model.transform(new))


def test_a_file_of_single_steps_is_read_in_few_tasks(grid, tmp_path):
    encoding = {grid.name: {"chunksizes": (1, *grid.shape[1:])}}
    grid.to_netcdf(tmp_path / "steps.nc", encoding=encoding)
    with xr.open_dataarray(tmp_path / "steps.nc", chunks={}) as opened:
        assert opened.data.npartitions == len(grid) >= 100
        values = Field.from_xarray(opened, None).values
        assert len(values.dask) < 10
        np.testing.assert_array_equal(values, grid.values.reshape(len(grid), -1))

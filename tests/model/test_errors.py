"""Input that cannot be used is refused with its cause."""

import dask
import dask.array as da
import numpy as np
import psutil
import pytest
import xarray as xr

import climate_oilmm as co
from tests.model import fields


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda d: d.isel(time=0, drop=True), "time"),
        (lambda d: d[:4], "too few time steps: 4"),
        (lambda d: d[:0], "time"),
        (lambda d: d * np.nan, "no place with at least 2 values"),
        (lambda d: d * 0, "0 independent series"),
        (lambda d: d.sel(lat=slice(60, 30)), "'lat' is empty"),
        (lambda d: d.astype(str), "numbers|numeric"),
    ],
)
def test_unusable_data(grid, change, cause):
    with pytest.raises(co.InputError, match=cause):
        change(grid).oilmm.fit()


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"variable": "tas"}, "'tas'.*'t2m'"),
        ({"n_modes": 0}, "at least 1"),
        ({"n_modes": 2.5}, "whole number"),
        ({"n_modes": "many"}, "n_modes"),
        ({"n_modes": 2, "latent": co.GPAR(3)}, "num_outputs=3"),
        ({"latent": co.GPAR}, "instance"),
        ({"latent": object()}, "'fit'"),
        ({"noise": "pink"}, "per_output"),
        ({"weights": "volume"}, "area"),
        ({"climatology": "monthly"}, "harmonics"),
        ({"trend": "linear"}, "trend"),
        ({"base_period": ("1950", "1960")}, "1991-01 to 2002-12"),
        ({"base_period": "1991"}, "a start and an end"),
        ({"time_dim": "when"}, "when"),
    ],
)
def test_unusable_options(grid, options, cause):
    with pytest.raises(co.InputError, match=cause):
        grid.to_dataset().oilmm.fit(**options)


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (lambda m: m.forecast(0), "steps"),
        (lambda m: m.forecast(1.5), "steps"),
        (lambda m: m.forecast(10**9), "limit"),
        (lambda m: m.predict([]), "time"),
        (lambda m: m.predict("soon"), "soon"),
        (lambda m: m.forecast(1, predictors=m.latents[:, 0]), "without predictors"),
        (lambda m: m.inverse_transform(m.latents.values), "DataArray"),
        (lambda m: m.inverse_transform(m.latents.assign_coords(mode=[0, 1, 2])), "1 to 3"),
        (lambda m: m.fill(m.reconstruct().values), "xarray|DataArray"),
        (lambda m: m.fill(m.reconstruct()[:0]), "time"),
        (lambda m: m.outliers(m.reconstruct(), threshold=0), "threshold"),
        (lambda m: m.outliers(m.reconstruct(), threshold="high"), "threshold"),
        (lambda m: m.forecast(2).quantile(95), "between 0 and 1"),
        (lambda m: m.forecast(2).quantile("median"), "between 0 and 1"),
        (lambda m: m.forecast(2).sample(0), "n_members"),
        (lambda m: m.forecast(2).sample(10**13), "GB of memory"),
        (lambda m: m.forecast(2).rolling_mean(3), "3 consecutive"),
        (lambda m: m.forecast(2).spatial_mean(m.weights > 1), "no place"),
        (lambda m: m.forecast(2).spatial_mean(m.basis > 0), "no other dimension"),
        (lambda m: m.forecast(2).spatial_mean().regrid(1.0), "latitude|mean"),
        (lambda m: m.forecast(2).exceedance([280, 290]), "number or a DataArray"),
        (lambda m: m.forecast(2).exceedance(m.basis), "neither time nor space"),
        (lambda m: m.forecast(2).exceedance(m.forecast(1).mean), "no value for 2003-02"),
        (lambda m: m.forecast(2).terciles(reference=m.reconstruct()[:36]), "at least 6"),
    ],
)
def test_unusable_requests(grid_model, call, cause):
    with pytest.raises(co.InputError, match=cause):
        call(grid_model)


def refuse_to_compute(*args, **kwargs):
    raise AssertionError("the field was read")


def test_a_fit_too_large_for_memory_is_refused_before_any_value_is_read(monkeypatch):
    memory = psutil.virtual_memory()._replace(total=10**9)
    monkeypatch.setattr(psutil, "virtual_memory", lambda: memory)
    values = da.zeros((120, 1000, 2000), chunks=(120, 10, 2000))
    data = xr.DataArray(values, {"time": fields.months(120)}, ("time", "y", "x"))
    with (
        dask.config.set(scheduler=refuse_to_compute),
        pytest.raises(co.InputError, match=r"needs about .* GB .* has 1\.0 GB.*coarsen"),
    ):
        data.oilmm.fit()

"""Read-only folders, limits on memory, threads and other processes."""

import pickle
import subprocess
import sys
import tracemalloc

import numpy as np
import psutil
import pytest
import xarray as xr

import climate_oilmm as co
from climate_oilmm.core import memory
from tests.model import fields

QUICK = {"n_modes": 2, "latent": co.GPAR(markov=0, nonlinear=False), "learn_basis": False}


@pytest.fixture(scope="module")
def data():
    return fields.with_gaps(fields.stations(36, 10))


@pytest.fixture(scope="module")
def model(data):
    return co.fit(data, **QUICK)


@pytest.mark.parametrize(
    ("line", "file"),
    [("0::/job/step", "job/memory.max"), ("4:memory:/job", "memory/memory.limit_in_bytes")],
)
def test_a_cgroup_above_the_process_limits_it(line, file, data, tmp_path, monkeypatch):
    (tmp_path / "cgroup").write_text(f"3:cpu:/\n{line}\n")
    (tmp_path / "memory.max").write_text("max\n")
    (tmp_path / file).parent.mkdir()
    (tmp_path / file).write_text(f"{psutil.Process().memory_info().rss + 3 * 10**8}\n")
    monkeypatch.setattr(memory, "MEMBERSHIP", tmp_path / "cgroup")
    monkeypatch.setattr(memory, "CGROUPS", tmp_path)
    days = xr.date_range("1970", periods=16_000)
    values = np.random.default_rng(0).normal(size=(len(days), 100))
    long = fields.with_gaps(xr.DataArray(values, {"time": days}, ("time", "x")), 0.3)
    with pytest.raises(co.InputError, match=r"needs about 0\.[4-7] GB.*job's limit leaves"):
        co.fit(long)


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux enforces it")
def test_so_does_ulimit():
    process = psutil.Process()
    before = process.rlimit(psutil.RLIMIT_AS)
    process.rlimit(psutil.RLIMIT_AS, (process.memory_info().vms + 10**9, before[1]))
    try:
        memory.check_memory(1e8, "A job", "")
        with pytest.raises(co.InputError, match=r"1\.6 GB.*ulimit -v leaves 1\.0 GB"):
            memory.check_memory(2e8, "A job", "")
    finally:
        process.rlimit(psutil.RLIMIT_AS, before)


@pytest.mark.slow
def test_estimates_for_a_gappy_fit_and_a_fill_are_within_a_factor_of_two(model, monkeypatch):
    rng, estimates = np.random.default_rng(0), []
    data = fields.stations(600, 60) + 0.2 * rng.normal(size=(600, 40)) @ rng.normal(size=(40, 60))
    data = fields.with_gaps(data, 0.3)
    for module in ("fitting.decomposition", "conditioning.posterior"):
        target = f"climate_oilmm.model.{module}.check_memory"
        monkeypatch.setattr(target, lambda values, *_: estimates.append(8 * values))

    def measured(job):
        tracemalloc.start()
        result, peak = job(), tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        assert 0.5 < estimates[-1] / peak < 2
        return result

    fitted = measured(lambda: co.fit(data, **QUICK))
    measured(lambda: fitted.fill(data))


def test_absurd_lengths_are_refused(model):
    with pytest.raises(co.InputError, match="no 1000000000000 consecutive"):
        model.forecast(3).rolling_mean(10**12)
    with pytest.raises(co.InputError, match="memory=1,000,000,000 is past the limit"):
        co.GPAR(lags=1, memory=10**9)


@pytest.mark.parametrize("lazy", [False, True])
def test_a_filled_prediction_survives_pickle(data, model, lazy):
    filled = model.fill(data.chunk(time=5) if lazy else data)
    xr.testing.assert_equal(pickle.loads(pickle.dumps(filled)).to_dataset(), filled.to_dataset())


@pytest.mark.slow
def test_the_first_use_may_come_from_several_threads_at_once():
    script = """
from concurrent.futures import ThreadPoolExecutor
import climate_oilmm
from tests.model import fields
data = fields.grid(24).chunk(time=12)
def job(_):
    return float(data.oilmm.fit(n_modes=1).forecast(1).mean.sum())
print(len(set(ThreadPoolExecutor(4).map(job, range(4)))))
"""
    assert subprocess.check_output([sys.executable, "-c", script], text=True).strip() == "1"

import threading

import numpy as np
import pytest
from dask.system import CPU_COUNT

from climate_oilmm.core.passes import Matrix
from climate_oilmm.core.threads import map_threads


def test_passes_in_turn_share_their_threads():
    workers = set()

    def tile(values, columns):
        workers.add(threading.current_thread())
        return values[0]

    for _ in range(CPU_COUNT + 1):
        Matrix(np.zeros((600, 600))).map(tile)
    assert len(workers) <= CPU_COUNT


def test_threads_may_be_nested_and_outlive_an_error():
    with pytest.raises(ZeroDivisionError):
        map_threads(lambda x: 1 / x, [1, 0, 2])
    rows = range(2 * CPU_COUNT)
    sums = map_threads(lambda x: sum(map_threads(abs, [x, -x])), rows)
    assert sums == [2 * x for x in rows]

"""Who gets the cores: the library's own threads, each with one BLAS thread."""

import functools
import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from threading import Lock
from typing import Any, TypeVar

import scipy.linalg  # noqa: F401  (its BLAS must be loaded before the pools are listed)
from dask.system import CPU_COUNT
from threadpoolctl import ThreadpoolController

from climate_oilmm.core.memory import CACHE_VALUES

Item = TypeVar("Item")
Result = TypeVar("Result")

_lock = Lock()
_limits: list[Any] = []
_idle: deque[ThreadPoolExecutor] = deque(maxlen=1)
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_idle.clear)


@functools.cache
def _controller() -> ThreadpoolController:
    return ThreadpoolController()


@contextmanager
def one_blas_thread() -> Iterator[None]:
    """Hold BLAS at one thread, and give the user's setting back when the last caller leaves.

    numpy and scipy each bring a pool, and the two fight over the cores on small matrices.
    """
    with _lock:
        _limits.append(None if _limits else _controller().limit(limits=1, user_api="blas"))
    try:
        yield
    finally:
        with _lock:
            original = _limits.pop()
            if original is not None:
                original.restore_original_limits()


@contextmanager
def _pool() -> Iterator[ThreadPoolExecutor]:
    """The last caller's threads if they are free, since each new one may keep a heap of its own."""
    try:
        pool = _idle.pop()
    except IndexError:
        pool = ThreadPoolExecutor(CPU_COUNT)
    try:
        yield pool
    except BaseException:
        pool.shutdown()
        raise
    _idle.append(pool)


def map_threads(
    function: Callable[[Item], Result], items: Iterable[Item], *, parallel: bool = True
) -> list[Result]:
    """Results in order, all at once."""
    items = list(items)
    if not parallel or len(items) < 2:
        return [function(item) for item in items]
    with _pool() as pool:
        return list(pool.map(function, items))


def stream_threads(function: Callable[[Item], Result], items: Iterable[Item]) -> Iterator[Result]:
    """Results in order. The next few are worked on while the caller uses one."""
    with _pool() as pool:
        running: deque[Future[Result]] = deque()
        for item in items:
            running.append(pool.submit(function, item))
            if len(running) > CPU_COUNT:
                yield running.popleft().result()
        while running:
            yield running.popleft().result()


def stretches(n: int, width: int) -> list[slice]:
    """Runs of `n` rows, so short that a few arrays of this width stay in the processor's cache."""
    length = max(CACHE_VALUES // max(width, 1), 16)
    return [slice(start, min(start + length, n)) for start in range(0, n, length)]


def in_stretches(n: int, width: int) -> int:
    """About how many values the threads hold while they work through such runs."""
    return 8 * min(n * width, CPU_COUNT * CACHE_VALUES)

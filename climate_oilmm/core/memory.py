"""The memory budget: the sizes that work is cut to, and the refusal of a job that cannot fit.

The sizes count array entries. They are the same on every machine, and so the results are too.
"""

from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path, PurePosixPath

import psutil

from climate_oilmm.errors import InputError

# An array this large and its temporaries stay in the processor's cache.
CACHE_VALUES = 250_000
# What one task reads: enough to hide the cost of scheduling it, and one for each thread is small.
BAND_VALUES = 4_000_000
# The largest array of a size that the library is free to choose, such as draws: about 100 MB.
HELD_VALUES = 12_000_000

GIGABYTE = 1e9
MEMBERSHIP = Path("/proc/self/cgroup")
CGROUPS = Path("/sys/fs/cgroup")


def check_memory(values: float, job: str, remedy: str) -> None:
    """Refuse a job that would hold more float64 values than the tightest limit allows."""
    if values <= BAND_VALUES:
        return  # Reading the limits takes a millisecond, and a hindcast asks at every start.
    needed = 8 * values
    room, limit = min(_limits())
    if needed > room:
        raise InputError(
            f"{job} needs about {needed / GIGABYTE:,.1f} GB of memory, and {limit} "
            f"{max(room, 0) / GIGABYTE:,.1f} GB. {remedy}"
        )


def _limits() -> Iterator[tuple[float, str]]:
    yield psutil.virtual_memory().total, "this machine has"
    process = psutil.Process()
    used = process.memory_info()
    if hasattr(process, "rlimit"):
        allowed = process.rlimit(psutil.RLIMIT_AS)[0]
        if allowed != psutil.RLIM_INFINITY:
            yield allowed - used.vms, "ulimit -v leaves"
    for file in _cgroup_files():
        # The file may be absent, or say "max".
        with suppress(OSError, ValueError):
            yield int(file.read_text()) - used.rss, "the container's or job's limit leaves"


def _cgroup_files() -> Iterator[Path]:
    """Of version 2 and version 1. A batch system sets its limit on a group above the process's."""
    with suppress(OSError):
        for line in MEMBERSHIP.read_text().splitlines():
            _, controllers, path = line.split(":", 2)
            if not controllers or "memory" in controllers.split(","):
                name = "memory.limit_in_bytes" if controllers else "memory.max"
                group = PurePosixPath(path.lstrip("/"))
                for folder in (group, *group.parents):
                    yield CGROUPS / controllers / folder / name

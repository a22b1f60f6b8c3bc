"""Refuse a job that this process has no room for, before it starts."""

from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path, PurePosixPath

import psutil

from climate_oilmm.errors import InputError

GIGABYTE = 1e9
MEMBERSHIP = Path("/proc/self/cgroup")
CGROUPS = Path("/sys/fs/cgroup")


def check_memory(values: float, job: str, remedy: str) -> None:
    """Refuse a job that would hold more float64 values than the tightest limit allows."""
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

"""Rejection of allocations that exceed the physical memory or the cgroup memory limit."""

import math
from collections.abc import Iterator
from pathlib import Path, PurePosixPath

import psutil

PROCESS_CGROUP_FILE = Path("/proc/self/cgroup")
CGROUP_MOUNT = Path("/sys/fs/cgroup")
# Any process has this much memory, and querying the limits costs as much as a small prediction.
_MIN_CHECKED_BYTES = 2**28


def check_memory(n_bytes: float, description: str, hint: str) -> None:
    """Raise ValueError if `n_bytes` exceeds the memory of the machine or of the container."""
    if n_bytes < _MIN_CHECKED_BYTES:
        return
    limit = psutil.virtual_memory().total
    limit_source = "this machine has"
    if (cgroup_limit := min(_iter_cgroup_limits(), default=math.inf)) < limit:
        limit = cgroup_limit
        limit_source = "this container or job is limited to"
    if n_bytes > limit:
        raise ValueError(
            f"{description} would need {n_bytes / 1e9:,.1f} GB of memory, but {limit_source} "
            f"{limit / 1e9:,.1f} GB. {hint}"
        )


def _iter_cgroup_limits() -> Iterator[int]:
    """Yield the hard memory limits of this process's Linux cgroup and of its ancestors.

    psutil reports the host's memory. Dask reads only the root cgroup, missing Slurm and systemd.
    """
    for line in _read_text_or_empty(PROCESS_CGROUP_FILE).splitlines():
        _, controllers, path = line.split(":", 2)
        if controllers and "memory" not in controllers.split(","):
            continue
        file_name = "memory.limit_in_bytes" if controllers else "memory.max"  # cgroup v1, v2
        # A container may report its path on the host while its cgroup is mounted at the root.
        cgroup = PurePosixPath(path.lstrip("/"))
        for directory in (cgroup, *cgroup.parents):
            limit = _read_text_or_empty(CGROUP_MOUNT / controllers / directory / file_name).strip()
            if limit.isdigit():  # "max" means unlimited
                yield int(limit)


def _read_text_or_empty(path: Path) -> str:
    try:
        return path.read_text(errors="surrogateescape")
    except OSError:
        return ""

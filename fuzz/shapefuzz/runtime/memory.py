"""How much memory is free, and how much a process holds."""

import contextlib
from pathlib import Path
from typing import NamedTuple

import psutil

from shapefuzz.core.settings import Settings

_SMALLEST_LIMIT = 2**20


class _CgroupFiles(NamedTuple):
    """Where one version of Linux's control groups, with which containers are limited, keeps its figures."""

    folder: str
    limit: str
    usage: str
    # The entries of memory.stat that count cached files, which the system drops when it needs the room.
    cache: tuple[str, ...]


# By the list of controllers in /proc/self/cgroup, which is empty for version 2.
_CGROUP_FILES = {
    "": _CgroupFiles("sys/fs/cgroup", "memory.max", "memory.current", ("active_file", "inactive_file")),
    "memory": _CgroupFiles(
        "sys/fs/cgroup/memory",
        "memory.limit_in_bytes",
        "memory.usage_in_bytes",
        ("total_active_file", "total_inactive_file"),
    ),
}


def default_limit(jobs: int) -> int:
    """The default of --memory, with which all jobs together stay within half of the free memory.

    It is a power of two, so that it is the same from one run to the next though the free memory varies a little.
    """
    share = free_bytes() // 2 // jobs
    limit = Settings.memory
    while limit > max(share, _SMALLEST_LIMIT):
        limit //= 2
    return limit


def free_bytes(root: Path = Path("/")) -> int:
    """The memory that can still be taken, on this machine and within the limit of any container around us."""
    machine = psutil.virtual_memory()
    free = [int(machine.available)]
    for group, files in _control_groups(root):
        with contextlib.suppress(OSError, ValueError):  # a group without a limit has no such file, or says "max"
            limit = int((group / files.limit).read_text())
            if limit < machine.total:
                free.append(limit - _used_in(group, files))
    return max(0, min(free))


def _control_groups(root: Path) -> list[tuple[Path, _CgroupFiles]]:
    """The folders of this process's groups, and of the groups above them, whose limits hold too."""
    try:
        lines = (root / "proc/self/cgroup").read_text(errors="replace").splitlines()
    except OSError:
        return []
    groups = []
    for line in lines:
        _, controllers, path = line.split(":", 2)
        for controller in controllers.split(","):
            if files := _CGROUP_FILES.get(controller):
                own = Path(path.lstrip("/"))
                groups += [(root / files.folder / group, files) for group in (own, *own.parents)]
    return groups


def _used_in(group: Path, files: _CgroupFiles) -> int:
    """Return the bytes that one control group uses. Cached files do not count."""
    usage = int((group / files.usage).read_text())
    statistics = dict(line.split() for line in (group / "memory.stat").read_text().splitlines())
    cached = sum(int(statistics.get(name, 0)) for name in files.cache)
    return usage - cached


def own_bytes(process: psutil.Process) -> int:
    """What a process holds. Weights that are mapped from a file are left out, where the system tells them apart."""
    try:
        used = process.memory_info()
    except psutil.Error:
        return 0
    return int(getattr(used, "private", used.rss - getattr(used, "shared", 0)))


def descendants_bytes(process: psutil.Process) -> int:
    """What the processes under this one hold, without the pages that they share with it. This is slow to ask."""
    total = 0
    with contextlib.suppress(psutil.Error):
        for descendant in process.children(recursive=True):
            with contextlib.suppress(psutil.Error):
                total += descendant.memory_full_info().uss
    return total

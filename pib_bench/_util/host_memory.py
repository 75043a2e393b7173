"""Find out how much main memory this process may use.

`psutil` reports the whole machine, even inside a container or a Slurm job that has a lower limit. So this
module also reads the limits of Linux control groups (cgroups) and Slurm's environment variables.
"""

import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path, PurePosixPath
from typing import NamedTuple

import psutil


class Memory(NamedTuple):
    """A memory limit, and how much of it is still available, both in bytes."""

    total: int
    available: int


class _CgroupLayout(NamedTuple):
    """The names under which one version of cgroups reports memory."""

    limit_file: str
    usage_file: str
    stat_prefix: str


_PROCESS_CGROUPS_FILE = Path("/proc/self/cgroup")
_CGROUP_ROOT = Path("/sys/fs/cgroup")
# By the name of the controller, which is `memory` in cgroups version 1 and empty in version 2.
_CGROUP_LAYOUTS = {
    "": _CgroupLayout("memory.max", "memory.current", ""),
    "memory": _CgroupLayout("memory.limit_in_bytes", "memory.usage_in_bytes", "total_"),
}


def host_memory() -> Memory:
    """Return the total and the available memory under the tightest limit: machine, container or Slurm job."""
    machine = psutil.virtual_memory()
    limits = [Memory(machine.total, machine.available), *_cgroup_limits(), *_slurm_limits()]
    total = min(limit.total for limit in limits)
    available = min(limit.available for limit in limits)
    return Memory(total, max(0, available))


def _cgroup_limits() -> Iterator[Memory]:
    """Yield the memory limit of this process's cgroup, and of each of that cgroup's ancestors.

    The ancestors matter because Slurm sets its limit on the job, which is above the task's cgroup, and
    because a container sees its own cgroup as the root.
    """
    with suppress(OSError, ValueError):
        for line in _PROCESS_CGROUPS_FILE.read_text(encoding="utf-8").splitlines():
            _, controller, name = line.split(":", 2)
            if controller not in _CGROUP_LAYOUTS:
                continue
            process_cgroup = PurePosixPath(name.lstrip("/"))
            for cgroup in (process_cgroup, *process_cgroup.parents):
                # Skip a cgroup that is hidden from this process, or whose limit is the word "max".
                with suppress(OSError, ValueError):
                    yield _read_cgroup_limit(_CGROUP_ROOT / controller / cgroup, _CGROUP_LAYOUTS[controller])


def _read_cgroup_limit(folder: Path, layout: _CgroupLayout) -> Memory:
    limit = int((folder / layout.limit_file).read_bytes())
    used = int((folder / layout.usage_file).read_bytes())
    # The page cache counts as used, but the kernel frees it on demand. Some sandboxes lack `memory.stat`.
    with suppress(OSError):
        stats = dict(line.split() for line in (folder / "memory.stat").read_text("ascii").splitlines())
        used -= int(stats.get(f"{layout.stat_prefix}active_file", 0))
        used -= int(stats.get(f"{layout.stat_prefix}inactive_file", 0))
    return Memory(limit, limit - used)


def _slurm_limits() -> Iterator[Memory]:
    """Yield the memory that the Slurm job requested, if any. Some clusters enforce it without a cgroup.

    Only this process's own memory counts as used, and not that of the job's other processes.
    """
    mebibytes = _environment_int("SLURM_MEM_PER_NODE")
    if not mebibytes:
        mebibytes = _environment_int("SLURM_MEM_PER_CPU") * _environment_int("SLURM_CPUS_ON_NODE")
    # A request for 0 means the whole node.
    if mebibytes:
        limit = 2**20 * mebibytes
        yield Memory(limit, limit - psutil.Process().memory_info().rss)


def _environment_int(name: str) -> int:
    """Return an environment variable as an integer, or 0 if it is unset or not a whole number."""
    value = os.environ.get(name, "")
    return int(value) if value.isdecimal() else 0

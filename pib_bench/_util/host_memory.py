"""How much main memory this process may use. `psutil` sees the whole machine, whatever a job's limit."""

import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path, PurePosixPath
from typing import NamedTuple

import psutil

_OWN_GROUPS = Path("/proc/self/cgroup")
_GROUPS = Path("/sys/fs/cgroup")
# By controller, which version 2 leaves blank: the files of the limit and the usage, and the counts' prefix.
_LAYOUTS = {
    "": ("memory.max", "memory.current", ""),
    "memory": ("memory.limit_in_bytes", "memory.usage_in_bytes", "total_"),
}


class Memory(NamedTuple):
    total: int
    available: int


def host_memory() -> Memory:
    """Return the bytes under the tightest limit: the machine's, a container's or a Slurm job's."""
    machine = psutil.virtual_memory()
    limits = [Memory(machine.total, machine.available), *_cgroup_limits(), *_slurm_limits()]
    return Memory(min(limit.total for limit in limits), max(0, min(limit.available for limit in limits)))


def _cgroup_limits() -> Iterator[Memory]:
    """Yield the limit of this process's group and of each above it.

    Slurm limits the job, above the task's group. A container sees its own group as the topmost.
    """
    with suppress(OSError, ValueError):
        for line in _OWN_GROUPS.read_text(encoding="utf-8").splitlines():
            _, controller, name = line.split(":", 2)
            if controller in _LAYOUTS:
                own = PurePosixPath(name.lstrip("/"))
                for group in (own, *own.parents):
                    # A group may be hidden, and one without a limit says "max".
                    with suppress(OSError, ValueError):
                        yield _group_limit(_GROUPS / controller / group, *_LAYOUTS[controller])


def _group_limit(group: Path, limit_file: str, usage_file: str, prefix: str) -> Memory:
    limit, used = (int((group / name).read_bytes()) for name in (limit_file, usage_file))
    # Cached files count as used, but give way. Some sandboxes keep no such counts.
    with suppress(OSError):
        counts = dict(line.split() for line in (group / "memory.stat").read_text("ascii").splitlines())
        used -= sum(int(counts.get(f"{prefix}{state}_file", 0)) for state in ("active", "inactive"))
    return Memory(limit, limit - used)


def _slurm_limits() -> Iterator[Memory]:
    """Yield what the job asked for, which some clusters enforce without a cgroup. 0 means the whole node."""
    per_node, per_cpu, cpus = (
        int(value) if (value := os.environ.get(f"SLURM_{name}", "")).isdecimal() else 0
        for name in ("MEM_PER_NODE", "MEM_PER_CPU", "CPUS_ON_NODE")
    )
    if limit := 2**20 * (per_node or per_cpu * cpus):
        yield Memory(limit, limit - psutil.Process().memory_info().rss)

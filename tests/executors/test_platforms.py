"""Behaviour in containers, in Slurm jobs and on other operating systems, all simulated."""

import os
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import psutil
import pytest
import torch

from pib_bench import PibBenchError
from pib_bench._util import files, host_memory
from pib_bench.models.backbone import ModelSpec
from pib_bench.models.memory import is_out_of_memory, require_memory

GB = 10**9
CGROUP_V1 = {"memory.limit_in_bytes": 8 * GB, "memory.usage_in_bytes": 5 * GB}
CGROUP_V1 |= {"memory.stat": f"inactive_file 7\ntotal_inactive_file {GB}\ntotal_active_file {2 * GB}\n"}
CGROUP_V2 = {"memory.max": 8 * GB, "memory.current": 5 * GB}
CGROUP_V2 |= {"memory.stat": f"anon 7\ninactive_file {GB}\nactive_file {2 * GB}\n"}


@pytest.fixture
def machine(monkeypatch):
    """Simulate a machine with 100 of its 128 GB available, and a process that uses 1 GB.

    Returns:
        A function that takes the text of `/proc/self/cgroup` and each cgroup's files, and writes them.
    """
    monkeypatch.setattr(psutil, "virtual_memory", lambda: SimpleNamespace(total=128 * GB, available=100 * GB))
    monkeypatch.setattr(psutil.Process, "memory_info", lambda _: SimpleNamespace(rss=GB))
    monkeypatch.setattr(host_memory, "_PROCESS_CGROUPS_FILE", Path("membership"))
    monkeypatch.setattr(host_memory, "_CGROUP_ROOT", Path("cgroups"))
    for name in ("MEM_PER_NODE", "MEM_PER_CPU", "CPUS_ON_NODE"):
        monkeypatch.delenv(f"SLURM_{name}", raising=False)

    def set_cgroups(membership, cgroups):
        Path("membership").write_text(membership)
        for group, contents in cgroups.items():
            for name, content in contents.items():
                files.write_text(Path("cgroups", group, name), f"{content}".rstrip() + "\n")

    return set_cgroups


@pytest.mark.parametrize(
    ("membership", "cgroups", "total", "available"),
    [
        pytest.param("0::/", {"": CGROUP_V2}, 8, 6, id="container, v2"),
        pytest.param(
            "5:cpu,cpuacct:/x\n4:memory:/docker/a\n0::/", {"memory": CGROUP_V1}, 8, 6, id="container, v1"
        ),
        pytest.param(
            "0::/job/task",
            {"job": CGROUP_V2, "job/task": CGROUP_V2 | {"memory.max": "max"}},
            8,
            6,
            id="job, v2",
        ),
        pytest.param(
            "4:memory:/job/task",
            {"memory/job": CGROUP_V1, "memory/job/task": CGROUP_V1 | {"memory.limit_in_bytes": 2**63 - 4096}},
            8,
            6,
            id="job, v1",
        ),
        pytest.param(
            "0::/a", {"": CGROUP_V2 | {"memory.max": 4 * GB}, "a": CGROUP_V2}, 4, 2, id="the tighter of two"
        ),
        pytest.param("0::/", {"": {"memory.max": 8 * GB, "memory.current": GB}}, 8, 7, id="no counts"),
        pytest.param("0::/mine", {"other": CGROUP_V2}, 128, 100, id="unrelated cgroup"),
        pytest.param("?", {}, 128, 100, id="unreadable"),
    ],
)
def test_memory_is_limited_by_the_tightest_cgroup(machine, membership, cgroups, total, available):
    machine(membership, cgroups)
    assert host_memory.host_memory() == (total * GB, available * GB)


@pytest.mark.parametrize(
    ("variables", "expected"),
    [
        ({}, (128 * GB, 100 * GB)),
        ({"MEM_PER_NODE": "0"}, (128 * GB, 100 * GB)),
        ({"MEM_PER_NODE": "4096"}, (2**32, 2**32 - GB)),
        ({"MEM_PER_CPU": "1024", "CPUS_ON_NODE": "4"}, (2**32, 2**32 - GB)),
    ],
)
def test_memory_is_limited_by_the_slurm_request(machine, monkeypatch, variables, expected):
    for name, value in variables.items():
        monkeypatch.setenv(f"SLURM_{name}", value)
    assert host_memory.host_memory() == expected


def test_a_model_that_fits_the_machine_but_not_the_container_is_refused(machine):
    message = "at least 10.0 GB of memory, and the cpu has 8.0 GB within the limit of this container"
    arguments = ModelSpec("model"), GB // 2, 0, torch.device("cpu")
    require_memory(*arguments)
    machine("0::/", {"": CGROUP_V2})
    with pytest.raises(PibBenchError, match=message):
        require_memory(*arguments)


def test_out_of_memory_errors_are_recognized_on_every_platform():
    with pytest.raises(RuntimeError) as raised:
        torch.empty(2**60, dtype=torch.uint8)
    other_messages = [
        "DefaultCPUAllocator: not enough memory: you tried",
        "MPS backend out of memory (MPS allocated",
    ]
    assert all(map(is_out_of_memory, [raised.value, *map(RuntimeError, other_messages)]))
    assert not is_out_of_memory(RuntimeError("CUDA error: an illegal memory access was encountered"))


@pytest.mark.parametrize(("refusals", "expected"), [(2, "new"), (99, "old")])
def test_a_file_that_is_open_elsewhere_is_replaced_once_it_is_closed(monkeypatch, refusals, expected):
    path = Path("e.json")
    refusals_left = iter(range(refusals))
    replace = Path.replace
    path.write_text("old")

    def as_on_windows(source, target):
        if next(refusals_left, None) is not None:
            raise PermissionError(13, "Access is denied")
        replace(source, target)

    monkeypatch.setattr(Path, "replace", as_on_windows)
    monkeypatch.setattr(files, "_RETRY_DELAY_SECONDS", [0] * 3)
    if expected == "old":
        with pytest.raises(PibBenchError, match="Access is denied"):
            files.write_text(path, "new")
    else:
        files.write_text(path, "new")
    assert path.read_text() == expected
    assert list(Path().iterdir()) == [path]


def test_a_file_name_that_starts_with_a_tilde_is_not_expanded(monkeypatch):
    # Windows expands any name after a tilde, whether or not such a user exists.
    monkeypatch.setattr(os.path, "expanduser", lambda path: str(path).replace("~", "/absent/", 1))
    assert files.user_path("~old.json") == Path("~old.json")
    assert files.user_path("~/e.json") == Path("/absent/e.json")


@pytest.mark.parametrize("encoding", ["cp1252", "utf-8"])
def test_a_character_that_the_output_encoding_lacks_is_escaped(encoding):
    script = "import pib_bench.cli.commands as cli; cli.app = lambda *_, **__: print(chr(0x4e2d)); cli.run()"
    printed = subprocess.check_output(
        [sys.executable, "-c", script], env=os.environ | {"PYTHONIOENCODING": encoding}
    )
    assert printed.strip() == (b"\\u4e2d" if encoding == "cp1252" else b"\xe4\xb8\xad")

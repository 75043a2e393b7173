"""Containers, Slurm jobs and other systems, as far as they can be made up here."""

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
from pib_bench.models.memory import is_out_of_memory, require_room

GB = 10**9
V1 = {"memory.limit_in_bytes": 8 * GB, "memory.usage_in_bytes": 5 * GB}
V1 |= {"memory.stat": f"inactive_file 7\ntotal_inactive_file {GB}\ntotal_active_file {2 * GB}\n"}
V2 = {"memory.max": 8 * GB, "memory.current": 5 * GB}
V2 |= {"memory.stat": f"anon 7\ninactive_file {GB}\nactive_file {2 * GB}\n"}


@pytest.fixture
def machine(monkeypatch):
    """Call it to put this process, of 1 GB, into groups on a machine with 100 of its 128 GB available."""
    monkeypatch.setattr(psutil, "virtual_memory", lambda: SimpleNamespace(total=128 * GB, available=100 * GB))
    monkeypatch.setattr(psutil.Process, "memory_info", lambda _: SimpleNamespace(rss=GB))
    monkeypatch.setattr(host_memory, "_OWN_GROUPS", Path("own"))
    monkeypatch.setattr(host_memory, "_GROUPS", Path("groups"))
    for name in ("MEM_PER_NODE", "MEM_PER_CPU", "CPUS_ON_NODE"):
        monkeypatch.delenv(f"SLURM_{name}", raising=False)

    def join(own, groups):
        Path("own").write_text(own)
        for group, contents in groups.items():
            for name, content in contents.items():
                files.write_text(Path("groups", group, name), f"{content}".rstrip() + "\n")

    return join


@pytest.mark.parametrize(
    ("own", "groups", "total", "available"),
    [
        pytest.param("0::/", {"": V2}, 8, 6, id="container, v2"),
        pytest.param("5:cpu,cpuacct:/x\n4:memory:/docker/a\n0::/", {"memory": V1}, 8, 6, id="container, v1"),
        pytest.param("0::/job/task", {"job": V2, "job/task": V2 | {"memory.max": "max"}}, 8, 6, id="job, v2"),
        pytest.param(
            "4:memory:/job/task",
            {"memory/job": V1, "memory/job/task": V1 | {"memory.limit_in_bytes": 2**63 - 4096}},
            8,
            6,
            id="job, v1",
        ),
        pytest.param("0::/a", {"": V2 | {"memory.max": 4 * GB}, "a": V2}, 4, 2, id="the tighter of two"),
        pytest.param("0::/", {"": {"memory.max": 8 * GB, "memory.current": GB}}, 8, 7, id="no counts"),
        pytest.param("0::/mine", {"other": V2}, 128, 100, id="another's limit"),
        pytest.param("?", {}, 128, 100, id="unreadable"),
    ],
)
def test_memory_is_that_of_the_tightest_group(machine, own, groups, total, available):
    machine(own, groups)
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
def test_memory_is_what_a_slurm_job_asked_for(machine, monkeypatch, variables, expected):
    for name, value in variables.items():
        monkeypatch.setenv(f"SLURM_{name}", value)
    assert host_memory.host_memory() == expected


def test_a_model_that_fits_the_machine_but_not_the_container_is_refused(machine):
    fault = "at least 10.0 GB of memory, and the cpu has 8.0 GB within the limit of this container"
    arguments = ModelSpec("model"), GB // 2, 0, torch.device("cpu")
    require_room(*arguments)
    machine("0::/", {"": V2})
    with pytest.raises(PibBenchError, match=fault):
        require_room(*arguments)


def test_each_systems_words_for_a_lack_of_memory_are_known():
    with pytest.raises(RuntimeError) as here:
        torch.empty(2**60, dtype=torch.uint8)
    others = ["DefaultCPUAllocator: not enough memory: you tried", "MPS backend out of memory (MPS allocated"]
    assert all(map(is_out_of_memory, [here.value, *map(RuntimeError, others)]))
    assert not is_out_of_memory(RuntimeError("CUDA error: an illegal memory access was encountered"))


@pytest.mark.parametrize(("refusals", "expected"), [(2, "new"), (99, "old")])
def test_a_file_that_is_open_elsewhere_is_replaced_once_it_is_closed(monkeypatch, refusals, expected):
    path, answers, replace = Path("e.json"), iter(range(refusals)), Path.replace
    path.write_text("old")

    def as_on_windows(source, target):
        if next(answers, None) is not None:
            raise PermissionError(13, "Access is denied")
        replace(source, target)

    monkeypatch.setattr(Path, "replace", as_on_windows)
    monkeypatch.setattr(files, "_REPLACE_PAUSES", [0] * 3)
    if expected == "old":
        with pytest.raises(PibBenchError, match="Access is denied"):
            files.write_text(path, "new")
    else:
        files.write_text(path, "new")
    assert path.read_text() == expected and list(Path().iterdir()) == [path]


def test_a_name_that_starts_with_a_tilde_is_no_users_folder(monkeypatch):
    # As on Windows, which takes any name for that of a user.
    monkeypatch.setattr(os.path, "expanduser", lambda path: str(path).replace("~", "/absent/", 1))
    assert files.user_path("~old.json") == Path("~old.json")
    assert files.user_path("~/e.json") == Path("/absent/e.json")


@pytest.mark.parametrize("encoding", ["cp1252", "utf-8"])
def test_output_that_lacks_a_letter_escapes_it(encoding):
    script = "import pib_bench.cli as cli; cli.app = lambda *_, **__: print(chr(0x4e2d)); cli.main()"
    printed = subprocess.check_output(
        [sys.executable, "-c", script], env=os.environ | {"PYTHONIOENCODING": encoding}
    )
    assert printed.strip() == (b"\\u4e2d" if encoding == "cp1252" else b"\xe4\xb8\xad")

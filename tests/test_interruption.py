"""Real processes, stopped halfway."""

import signal
import subprocess
import sys
import time
from pathlib import Path

import psutil
import pytest

from helpers import COMMAND, figures
from pib_bench import Evaluation, evaluate, read_entry

OPTIONS = {"protocol": "smoke", "tasks": "npi-*,gap-base-l*", "device": "cpu", "quiet": True}
ARGUMENTS = [
    "evaluate",
    "--model",
    "lstm",
    "--protocol",
    "smoke",
    "--tasks",
    OPTIONS["tasks"],
    "--device",
    "cpu",
]
CTRL_C = pytest.param(
    lambda process: process.send_signal(signal.SIGINT),
    marks=pytest.mark.skipif(sys.platform == "win32", reason="Ctrl-C goes to a whole console there"),
    id="Ctrl-C",
)


@pytest.fixture(scope="module")
def unbroken(tmp_path_factory, all_rows):
    return evaluate("lstm", **OPTIONS, workers=1, output=tmp_path_factory.mktemp("unbroken") / "e.json")


@pytest.mark.parametrize("stop", [CTRL_C, subprocess.Popen.kill])
def test_a_stopped_evaluation_resumes_from_its_entry_alone(unbroken, new_cache, stop):
    command = [*COMMAND, *ARGUMENTS, "--output", "e.json", "--workers", "2"]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True) as process:
        while process.poll() is None and not (Path("e.json").exists() and read_entry("e.json").runs):
            time.sleep(0.02)
        workers = psutil.Process(process.pid).children(recursive=True)
        stop(process)
        _, errors = process.communicate(timeout=60)
    assert process.returncode != 0 and "Traceback" not in errors
    assert all(worker.status() == psutil.STATUS_ZOMBIE for worker in psutil.wait_procs(workers, timeout=2)[1])

    stopped = read_entry("e.json")
    new_cache()
    evaluation = Evaluation("lstm", **OPTIONS, workers=1, output="e.json")
    assert stopped.partial and len(evaluation.pending) == 24 - len(stopped.runs)
    assert figures(evaluation.run()) == figures(unbroken)


def test_two_commands_share_one_cache(unbroken):
    commands = [[*COMMAND, *ARGUMENTS, "--workers", "1", "--output", name] for name in ("a.json", "b.json")]
    processes = [subprocess.Popen(command, stdout=subprocess.DEVNULL) for command in commands]
    assert [process.wait(timeout=300) for process in processes] == [0, 0]
    assert figures(read_entry("a.json")) == figures(read_entry("b.json")) == figures(unbroken)


def test_a_disk_that_fills_up_loses_nothing(unbroken):
    resource = pytest.importorskip("resource", reason="Windows has no limit on a file's size")

    def fill_up():
        resource.setrlimit(resource.RLIMIT_FSIZE, (12_000, 12_000))

    command = [*COMMAND, *ARGUMENTS, "--output", "e.json", "--workers", "1"]
    done = subprocess.run(command, preexec_fn=fill_up, capture_output=True, text=True)
    assert done.returncode == 1 and "Cannot write e.json" in done.stderr and "Traceback" not in done.stderr
    assert read_entry("e.json").runs and [path.name for path in Path().iterdir()] == ["e.json"]
    assert figures(evaluate("lstm", **OPTIONS, workers=1, output="e.json")) == figures(unbroken)

"""Real processes, stopped halfway. Each that imports torch costs seconds, so there are few."""

import signal
import subprocess
import sys
import time
from pathlib import Path

import psutil
import pytest

from helpers import COMMAND, reproducible_results
from pib_bench import Evaluation, evaluate, read_entry
from pib_bench._util.processes import process_pool

OPTIONS = {"protocol": "smoke", "tasks": "npi-*", "device": "cpu", "quiet": True}
ARGUMENTS = ["evaluate", "--model", "lstm", "--protocol", "smoke", "--tasks", "npi-*", "--device", "cpu"]
CTRL_C = pytest.param(
    lambda process: process.send_signal(signal.SIGINT),
    2,
    marks=pytest.mark.skipif(sys.platform == "win32", reason="Ctrl-C goes to a whole console there"),
    id="Ctrl-C",
)
INTERRUPTED_IMPORT = """
import signal, sys

class Interrupter:
    def find_spec(self, name, *_):
        if name == "MODULE":
            try:
                signal.raise_signal(signal.SIGINT)
            except BaseException as error:
                raise ImportError from error

signal.signal(signal.SIGINT, signal.default_int_handler)
sys.meta_path.insert(0, Interrupter())
from pib_bench.cli import main
main()
"""
BUSY_POOL = """
import time
from pib_bench._util.processes import process_pool
with process_pool(1, apart=True) as pool:
    print(pool.submit(str, "ready").result(), flush=True)
    pool.submit(time.sleep, 60).result()
"""


@pytest.fixture(scope="module")
def unbroken(tmp_path_factory, all_rows):
    return evaluate("lstm", **OPTIONS, workers=1, output=tmp_path_factory.mktemp("unbroken") / "e.json")


def under_way(workers):
    """Start the command, and return once it has finished a run."""
    command = [*COMMAND, *ARGUMENTS, "--output", "e.json", "--workers", str(workers)]
    # A shell's background job ignores Ctrl-C, and would pass that on.
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    process = subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True)
    signal.signal(signal.SIGINT, before)
    while process.poll() is None and not (Path("e.json").exists() and read_entry("e.json").runs):
        time.sleep(0.02)
    return process


def have_ended(processes):
    return all(left.status() == psutil.STATUS_ZOMBIE for left in psutil.wait_procs(processes, timeout=2)[1])


@pytest.mark.parametrize(("stop", "workers"), [CTRL_C, (subprocess.Popen.kill, 1)])
def test_a_stopped_evaluation_resumes_from_its_entry_alone(unbroken, new_cache, stop, workers, monkeypatch):
    with under_way(workers) as process:
        children = psutil.Process(process.pid).children(recursive=True)
        stop(process)
        _, errors = process.communicate(timeout=60)
    assert process.returncode != 0
    assert "Traceback" not in errors
    assert have_ended(children)

    stopped = read_entry("e.json")
    new_cache()
    # It may have died with the lock in its hand.
    monkeypatch.setattr("pib_bench._util.lock._ABANDONED_SECONDS", 1)
    evaluation = Evaluation("lstm", **OPTIONS, workers=1, output="e.json")
    assert stopped.partial
    assert len(evaluation.pending) == 16 - len(stopped.runs)
    assert reproducible_results(evaluation.run()) == reproducible_results(unbroken)


def test_workers_end_when_their_command_is_killed():
    with subprocess.Popen([sys.executable, "-c", BUSY_POOL], stdout=subprocess.PIPE, text=True) as process:
        assert process.stdout.readline() == "ready\n"
        children = psutil.Process(process.pid).children(recursive=True)
        process.kill()
    assert children
    assert have_ended(children)


def test_two_commands_share_one_cache(unbroken):
    second = Evaluation("lstm", **OPTIONS, workers=1, output="second.json")
    with under_way(1) as first:
        assert reproducible_results(second.run()) == reproducible_results(unbroken)
        first.communicate(timeout=300)
    assert first.returncode == 0
    assert reproducible_results(read_entry("e.json")) == reproducible_results(unbroken)


def test_a_disk_that_fills_up_loses_nothing(unbroken, cli):
    resource = pytest.importorskip("resource", reason="Windows has no limit on a file's size")
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (12_000, limits[1]))
    try:
        code, printed = cli(*ARGUMENTS, "--output", "e.json", "--workers", 1)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert code == 1
    assert "Cannot write e.json" in printed
    assert read_entry("e.json").runs
    assert [path.name for path in Path().iterdir()] == ["e.json"]
    assert reproducible_results(
        evaluate("lstm", **OPTIONS, workers=1, output="e.json")
    ) == reproducible_results(unbroken)


@pytest.mark.skipif(sys.platform == "win32", reason="Ctrl-C goes to a whole console there")
@pytest.mark.parametrize("module", ["lazy_loader", "typer", "numpy"])
def test_ctrl_c_during_an_import_is_a_quiet_exit_even_if_the_library_catches_it(module):
    script = INTERRUPTED_IMPORT.replace("MODULE", module)
    process = subprocess.run([sys.executable, "-c", script, "tasks"], capture_output=True, text=True)
    assert (process.returncode, process.stderr) == (130, "")


@pytest.mark.skipif(sys.platform == "win32", reason="Ctrl-C goes to a whole console there")
def test_a_worker_that_is_still_starting_ignores_ctrl_c():
    with process_pool(1, apart=True) as pool:
        future = pool.submit(str, "ready")
        for pid in pool._processes:
            psutil.Process(pid).send_signal(signal.SIGINT)
        assert future.result() == "ready"

"""An output never loses runs, whoever else writes to it."""

import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor, wait
from pathlib import Path

import pytest

from helpers import TASK, reproducible_results
from pib_bench import Evaluation, PibBenchError, evaluate, merge, read_entry
from pib_bench._util import lock
from pib_bench._util.lock import locked
from pib_bench.runs.entry_file import write_entry

OPTIONS = {"protocol": "smoke", "tasks": TASK, "output": "e.json", "quiet": True}


def test_an_entry_that_appears_after_planning_is_not_replaced(bert):
    late = Evaluation("lstm", **OPTIONS)
    first = evaluate(bert, **OPTIONS)
    with pytest.raises(PibBenchError, match="other weights"):
        late.run()
    assert read_entry("e.json") == first


def test_shards_with_one_output_keep_each_others_runs(new_cache):
    whole = evaluate("lstm", **OPTIONS | {"output": "whole.json"})
    shards = []
    for part in ("1/2", "2/2"):
        new_cache()
        shards.append(Evaluation("lstm", **OPTIONS, shard=part))
    for shard in shards:
        shard.run()
    assert reproducible_results(read_entry("e.json")) == reproducible_results(whole)


def test_runs_of_another_engine_are_not_erased(monkeypatch):
    first = evaluate("lstm", **OPTIONS)
    monkeypatch.setattr("pib_bench.runs.plan.ENGINE_VERSION", 0)
    with pytest.raises(PibBenchError, match="4 runs from another release"):
        evaluate("lstm", **OPTIONS)
    assert read_entry("e.json") == first
    assert not evaluate("lstm", **OPTIONS, overwrite=True).partial


@pytest.mark.parametrize("command", ["evaluate", "merge"])
def test_a_command_waits_for_another_writer_and_keeps_its_runs(command, new_cache):
    parts = [evaluate("lstm", **OPTIONS | {"output": f"{k}.json"}, shard=f"{k}/2") for k in (1, 2)]
    whole = merge(["1.json", "2.json"], save=False)
    new_cache()
    second = Evaluation("lstm", **OPTIONS, shard="2/2").run
    with ThreadPoolExecutor() as pool:
        with locked(Path("e.json").absolute()):
            late = pool.submit(second if command == "evaluate" else lambda: merge(["2.json"], "e.json"))
            assert not wait([late], timeout=0.3).done
            assert not Path("e.json").exists()
            write_entry(parts[0], "e.json")
        late.result()
    assert reproducible_results(read_entry("e.json")) == reproducible_results(whole)
    assert {path.name for path in Path().iterdir()} == {"1.json", "2.json", "e.json"}


HOLDER = """
import os, pathlib
from pib_bench._util import lock
lock._ABANDONED_SECONDS = 1
with lock.locked(pathlib.Path("e.json")):
    os._exit(9)
"""


def test_the_lock_of_a_killed_command_is_taken_over(monkeypatch):
    assert subprocess.run([sys.executable, "-c", HOLDER]).returncode == 9
    assert any(Path().iterdir())
    monkeypatch.setattr(lock, "_ABANDONED_SECONDS", 1)
    with locked(Path("e.json")):
        pass
    assert not any(Path().iterdir())


def test_a_lock_that_cannot_be_made_is_said_plainly():
    Path("file").touch()
    with pytest.raises(PibBenchError, match="Cannot write file"), locked(Path("file/e.json")):
        pass

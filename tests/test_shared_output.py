"""An output never loses runs, whoever else writes to it."""

import pytest

from helpers import TASK, figures
from pib_bench import Evaluation, PibBenchError, evaluate, read_entry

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
    assert figures(read_entry("e.json")) == figures(whole)


def test_runs_of_another_engine_are_not_erased(monkeypatch):
    first = evaluate("lstm", **OPTIONS)
    monkeypatch.setattr("pib_bench.runs.plan.ENGINE_VERSION", 0)
    with pytest.raises(PibBenchError, match="4 runs from another release"):
        evaluate("lstm", **OPTIONS)
    assert read_entry("e.json") == first and not evaluate("lstm", **OPTIONS, overwrite=True).partial

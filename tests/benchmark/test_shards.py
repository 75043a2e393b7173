from pathlib import Path

import pytest

from helpers import TASK, reproducible_results, saved_entry, variant
from made_up_ladders import made_up_ladders
from pib_bench import Evaluation, PibBenchError, evaluate, merge, read_entry
from pib_bench.runs.entry_file import write_entry
from pib_bench.runs.summary import make_entry

CALIBRATED = variant(settings={"learning_rates": [1e-4, 1e-3]}, calibration={"tasks": [TASK], "rows": 32})
SMOKE = {"protocol": "smoke", "tasks": TASK, "quiet": True}


def test_shards_from_separate_machines_merge_into_the_unbroken_entry(cli, bert, new_cache):
    options = {"protocol": CALIBRATED, "tasks": [TASK, "npi-plural"], "quiet": True}
    whole = evaluate(bert, **options, output="whole.json")
    shards = []
    for number in (1, 2, 3):
        new_cache()
        shards.append(evaluate(bert, **options, shard=f"{number}/3"))
    assert [(shard.partial, len(shard.runs)) for shard in shards] == [(True, 5), (True, 5), (True, 4)]
    files = sorted(Path("results").iterdir())

    code, printed = cli("merge", *files[:2], "--output", "merged.json")
    assert code == 0
    assert read_entry("merged.json").partial
    assert "2 tasks" in printed
    code, printed = cli("merge", files[2], "--output", "merged.json")
    assert code == 0
    assert "Which feature won" in printed
    merged = read_entry("merged.json")
    assert reproducible_results(merged) == reproducible_results(whole)
    assert not merged.partial


def test_merging_ladders_prints_the_overall_count_as_evaluate_does(cli):
    entry = made_up_ladders("m", [3] * 20)
    code, printed = cli("merge", saved_entry(entry), "--output", "merged.json")
    assert code == 0
    assert f"needs about {entry.overall.counterexamples_needed.count} counterexamples" in printed


def test_a_shard_keeps_the_other_runs_that_its_output_holds(new_cache):
    evaluate("lstm", **SMOKE, shard="1/2", output="e.json")
    new_cache()
    assert not evaluate("lstm", **SMOKE, shard="2/2", output="e.json").partial


def test_a_run_that_another_command_has_done_meanwhile_is_not_repeated():
    waiting = Evaluation("lstm", **SMOKE, output="second.json")
    first = evaluate("lstm", **SMOKE)
    assert waiting.run().runs == first.runs


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"protocol": variant()}, "another protocol"),
        ({"tasks": "npi-plural"}, "npi-plural"),
        ({"lora": True}, "lora=True"),
    ],
)
def test_entries_of_different_evaluations_are_refused(bert, change, message):
    evaluate(bert, **SMOKE, shard="1/2", output="a.json")
    evaluate(bert, **SMOKE | change, shard="2/2", output="b.json")
    with pytest.raises(PibBenchError, match=f"b.json does not belong with a.json.*{message}"):
        merge(["a.json", "b.json"])
    assert not Path("results").exists()


def test_shards_that_disagree_are_never_mixed(caplog):
    entry = evaluate("lstm", **SMOKE, output="a.json")
    write_entry(make_entry(entry, entry.runs[:2]), "part.json")
    others = [run.model_copy(update={"learning_rate": 0.5}) for run in entry.runs[2:]]
    write_entry(entry.model_copy(update={"learning_rate": 0.5, "runs": others}), "b.json")
    merged = merge(["part.json", "b.json"], save=False)
    assert merged.partial
    assert merged.runs == entry.runs[:2]
    assert "learning rate 0.5, not 0.001" in caplog.text
    write_entry(
        entry.model_copy(update={"runs": [entry.runs[0].model_copy(update={"key": "0" * 64})]}), "b.json"
    )
    with pytest.raises(PibBenchError, match="had other input"):
        merge(["a.json", "b.json"])


@pytest.mark.parametrize("shard", ["0/4", "5/4", "1/0", "3", "a/b", ""])
def test_a_shard_is_counted_from_one(shard):
    with pytest.raises(PibBenchError, match="K from 1 to N"):
        Evaluation("lstm", shard=shard)

"""The two-sided protocol: its rows, its search, its count, the runs that it reuses, and the board."""

import json
import math
from collections import Counter
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from helpers import ROOT, TASK, filed_entry, reviews, saved_entry, variant, write_csv
from made_up_ladders import (
    QUICK,
    RUNGS,
    SMALL,
    TWO_SIDED,
    made_up_ladders,
    made_up_two_sided,
    run_search,
    two_sided_rung,
)
from pib_bench import (
    Evaluation,
    LadderResult,
    PibBenchError,
    evaluate,
    explain,
    leaderboard,
    read_entry,
    report,
)
from pib_bench.forecast.refit import has_same_training
from pib_bench.reporting.leaderboard.board import board_sections
from pib_bench.results.records import RunId
from pib_bench.runs.early_estimate import estimate_overall_count
from pib_bench.runs.ladder import ladder_count
from pib_bench.runs.registry import make_job
from pib_bench.runs.summary import make_entry
from pib_bench.training.early_stopping import EarlyStoppingTrainer

CALIBRATED = {"calibration": {"tasks": [TASK], "rows": 32}, "tasks": [TASK]}
SETTINGS = SMALL | {"learning_rates": [1e-3, 1e-4]}
ONE = variant("demo@3", SETTINGS, **CALIBRATED)
TWO = variant("demo@3", SETTINGS, name="both-kinds", two_sided=True, **CALIBRATED)


def test_two_sided_differs_from_quick_only_in_its_ladders(all_rows):
    def content(protocol, kind):
        return make_job(
            RunId(task=TASK, kind=kind, seed=1), all_rows[TASK], protocol, "encoder"
        ).content_hash()

    for kind in ("encoder", "decoder", "encoder-decoder", "lstm"):
        assert TWO_SIDED.settings_for(kind) == QUICK.settings_for(kind)
    for kind in ("calibration", "mdl_s", "mdl_t"):
        assert content(TWO_SIDED, kind) == content(QUICK, kind)
    assert content(TWO_SIDED, "ladder") != content(QUICK, "ladder")


def test_half_of_a_rungs_counterexamples_are_of_each_kind(bert, monkeypatch):
    trained, original = [], EarlyStoppingTrainer.__init__

    def record(self, setup, examples, groups):
        trained.append(list(zip(examples, groups, strict=True)))
        original(self, setup, examples, groups)

    monkeypatch.setattr(EarlyStoppingTrainer, "__init__", record)
    entry = evaluate(bert, protocol=TWO, workers=1, save=False, quiet=True)
    task = entry.tasks[TASK]
    assert isinstance(task, LadderResult)
    assert [rate.counterexamples for rate in task.rates] == [0, 2, 4, 8]
    assert all({"s_only", "t_only"} <= rate.errors.keys() for rate in task.rates)
    assert Counter((part, example.label) for example, part in trained[-1]) == {
        ("both", 1): 28,
        ("neither", 0): 28,
        ("s_only", 0): 4,
        ("t_only", 1): 4,
    }
    explain.saliency(bert, TASK, protocol=TWO, counterexamples=8, rows=1, save=False, quiet=True)
    assert len(trained) == 5
    assert trained[-1] == trained[-2], "explain trains on exactly the rows of the rung"


def test_the_count_is_where_the_worse_error_falls():
    errors = {0: (1, 1), 2: (0.5, 1), 4: (0, 0.2), 8: (0, 0)}
    needed = ladder_count([two_sided_rung(count, *pair) for count, pair in errors.items()])
    # Halfway from 5 to 9 on a log scale is 6.7, less the 1 that was added.
    assert (needed.count, needed.least, needed.most) == (6, 5, 8)


@given(st.integers(0, 9), st.integers(0, 9))
def test_the_search_finds_the_rung_at_which_both_errors_have_fallen(s_step, t_step):
    rungs = run_search(lambda n: two_sided_rung(n, RUNGS.index(n) < s_step, RUNGS.index(n) < t_step))
    assert ladder_count(rungs).most == RUNGS[max(s_step, t_step)]


def test_two_sided_leaves_out_the_task_without_t_only_rows(monkeypatch):
    monkeypatch.setattr("pib_bench.benchmark.runner.measure_speed", lambda *_: 0)
    runs = Evaluation("lstm", protocol="two-sided", tasks="gap-hard-[nt]*", quiet=True).runs
    assert {run.id.task for run in runs} == {"gap-hard-tense"}


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"tasks": "gap-hard-none"}, "it has no t_only rows"),
        ({"tasks": "synthetic-adj-dupl"}, "it is synthetic"),
        ({"mode": "prompt"}, "is for fine-tuning"),
        ({"data": "a.csv", "spurious_regex": "often"}, "not tables"),
    ],
)
def test_what_would_get_a_one_sided_sweep_is_refused(options, cause):
    write_csv("a.csv", reviews())
    with pytest.raises(PibBenchError, match=cause):
        Evaluation("lstm", protocol="two-sided", quiet=True, **options)


@pytest.mark.parametrize("rungs", [[0, 2, 3], []])
def test_a_protocol_whose_rungs_cannot_be_halved_is_refused(rungs):
    with pytest.raises(ValueError, match="each must be an even number"):
        variant("demo@3", SMALL | {"rungs": rungs}, two_sided=True)


@pytest.mark.parametrize("place", [None, "quick.json", "out/quick.json", "leaderboard/entries/quick.json"])
def test_calibration_and_probes_come_from_the_one_sided_entry(bert, new_cache, place):
    one_sided = evaluate(bert, protocol=ONE, output=place, quiet=True)
    Path("notes.json").write_text(json.dumps({"weights_hash": one_sided.model.weights_hash}))
    new_cache()
    evaluation = Evaluation(bert, protocol=TWO, output="out/two.json", quiet=True)
    assert [run.id.kind for run in evaluation.pending] == ["ladder"]
    shared = [run for run in evaluation.run().runs if run.kind != "ladder"]
    assert shared == [run for run in one_sided.runs if run.kind != "ladder"]


def test_calibration_and_probes_come_from_the_cache_but_not_from_a_lora_entry(bert, new_cache):
    evaluate(bert, protocol=ONE, save=False, quiet=True)
    assert len(Evaluation(bert, protocol=TWO, quiet=True).pending) == 1
    evaluate(bert, protocol=ONE, lora=True, quiet=True)
    new_cache()
    evaluation = Evaluation(bert, protocol=TWO, quiet=True)
    assert evaluation.pending == evaluation.runs


def test_a_precision_that_was_asked_for_takes_no_runs_of_the_other(bert, new_cache, processor):
    processor(native=True)
    evaluate(bert, protocol=ONE, precision="bfloat16", workers=1, quiet=True)
    new_cache()
    evaluation = Evaluation(bert, protocol=TWO, precision="float32", quiet=True)
    assert evaluation.pending == evaluation.runs


def test_one_sided_and_two_sided_counts_are_not_mixed_in_the_estimate_or_the_forecast():
    entry = made_up_two_sided(made_up_ladders("m", [3] * 20), step=5)
    assert not estimate_overall_count(entry, entry.tasks).adjusted
    filed = filed_entry("t5-small", 3)
    assert has_same_training(QUICK, filed)
    assert not has_same_training(QUICK, filed.model_copy(update={"protocol": TWO_SIDED}))


def test_the_board_has_one_line_for_each_model_and_a_column_for_each_count():
    both, one_sided, other = (made_up_ladders(name, [step] * 20) for step, name in enumerate("abc", start=2))
    for entry in (both, one_sided, made_up_two_sided(both, step=5), made_up_two_sided(other, step=7)):
        leaderboard.submit(saved_entry(entry))
    (section,) = board_sections(leaderboard.build(), archive=False)
    cells = [[column.cell(line) for column in section.columns()[:5]] for line in section.lines()]
    # Each is nine tenths of the way between two rungs, on a log scale.
    assert cells == [
        ["lstm+a", "1", "4 (4 to 4)", "100%", "30 (30 to 30)"],
        ["lstm+b", "2", "7 (7 to 7)", "100%", "not run"],
        ["lstm+c", "-", "-", "-", "119 (119 to 119)"],
    ]
    page = Path("leaderboard/index.html").read_text()
    assert all(path.name in page for path in Path("leaderboard/reports").iterdir())


def test_validation_requires_two_sided_ladders_and_tasks_with_t_only_rows():
    one_sided = made_up_ladders("m", [3] * 20)
    entry = made_up_two_sided(one_sided, step=5)
    assert len(leaderboard.validate(saved_entry(entry), folder=None).tasks) == 19
    relabelled = make_entry(entry, [run for run in one_sided.runs if run.task in entry.tasks])
    with pytest.raises(PibBenchError, match="does not have the protocol's numbers of rows"):
        leaderboard.validate(saved_entry(relabelled), folder=None)
    every_task = make_entry(one_sided.model_copy(update={"protocol": TWO_SIDED}), one_sided.runs)
    with pytest.raises(PibBenchError, match="cannot measure gap-hard-none"):
        leaderboard.validate(saved_entry(every_task), folder=None)


def test_the_filed_counts_lie_where_the_raw_errors_of_both_kinds_fall():
    (path,) = (ROOT / "leaderboard/entries").glob("google-t5-t5-small.two-sided.*.json")
    entry = read_entry(path)
    for run in (run for run in entry.runs if run.kind == "ladder"):
        needed = entry.tasks[run.task].counterexamples_needed
        wrong = {
            rung.counterexamples: max(rung.confusion["s_only"][1], rung.confusion["t_only"][0])
            for rung in run.rungs
        }
        if needed.most is not None and not needed.unstable:
            assert wrong[needed.most] <= 20
    counts = [task.fewest_needed() + 1 for task in entry.tasks.values()]
    assert entry.overall.counterexamples_needed.count == round(math.prod(counts) ** (1 / 19) - 1)
    assert "half s_only and half t_only" in report(entry, formats=())[0].read_text()

"""The ladder: its search, its count, its agreement with plain sweep runs, and how it is reported."""

import json
import math
import textwrap
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from helpers import TASK, filed_entry, lstm_entry, reproducible_results, saved_entry, variant
from made_up_ladders import (
    QUICK,
    RUNGS,
    SMALL,
    TINY,
    made_up_ladders,
    made_up_rung,
    run_search,
    rungs_with_errors,
)
from pib_bench import (
    CounterexamplesNeeded,
    PibBenchError,
    Rung,
    compare,
    evaluate,
    explain,
    leaderboard,
    load_protocol,
    merge,
    read_entry,
    report,
)
from pib_bench.explain.fine_tuning import FineTuning
from pib_bench.leaderboard.board import make_board
from pib_bench.leaderboard.breakdown import error_curve
from pib_bench.leaderboard.entry_stats import results_by_seed
from pib_bench.models.backbone import ModelSpec
from pib_bench.models.loading import load_backbone
from pib_bench.reporting.entry.ladders import summarize_ladders
from pib_bench.reporting.leaderboard.comparison import summarize_pair
from pib_bench.reporting.metric_text import format_needed
from pib_bench.reporting.progress import describe_finished
from pib_bench.results.entry import DatasetInfo
from pib_bench.results.records import RunId
from pib_bench.runs.aggregate import geometric_mean_count
from pib_bench.runs.calibration import chosen_learning_rate
from pib_bench.runs.execution import run_job
from pib_bench.runs.kind import Conditions
from pib_bench.runs.ladder import LADDER, ladder_count, ladder_metrics
from pib_bench.runs.registry import make_job, task_runs
from pib_bench.runs.summary import make_entry
from pib_bench.runs.verdicts import verdict_of


@pytest.mark.parametrize(
    ("rungs", "expected"),
    [
        (rungs_with_errors(0.05), (0, 0, 0)),
        # Halfway from 5 to 9 on a log scale is 6.7, less the 1 that was added.
        (rungs_with_errors(1, 1, 0.2, 0), (6, 5, 8)),
        # 6% and 18% are out of order, and both become 12%: a fifth of the way from 5 to 9.
        # The range starts at the first crossing.
        (rungs_with_errors(1, 0.06, 0.18, 0.02), (5, 1, 8)),
        # 2% and 14% both become 8%, so the crossing lies before them. The range ends at the last.
        (rungs_with_errors(1, 0.02, 0.14, 0), (2, 1, 8)),
        (rungs_with_errors(*[0.5] * 10), (None, 513, None)),
        # 90% of the way from 3 to 5.
        ([made_up_rung(0, 0), made_up_rung(2, 0, fitted=False), made_up_rung(4, 0)], (4, 0, 4)),
        ([made_up_rung(0, 0), made_up_rung(2, 0, both_error=0.3), made_up_rung(4, 0)], (4, 0, 4)),
        ([made_up_rung(0, 1), Rung(counterexamples=2, fitted=False), made_up_rung(4, 0)], (4, 3, 4)),
    ],
)
def test_the_count_is_that_worked_out_by_hand(rungs, expected):
    needed = ladder_count(rungs)
    assert (needed.count, needed.least, needed.most) == expected


@given(st.lists(st.floats(0, 1), min_size=1, max_size=10), st.data())
def test_failing_never_lowers_a_count_and_scores_as_the_shortcut_does(errors, data):
    rungs, index = rungs_with_errors(*errors), data.draw(st.integers(0, len(errors) - 1))
    count, run = RUNGS[index], lstm_entry().runs[0]

    def metrics_with(changed):
        changed = [*rungs[:index], changed, *rungs[index + 1 :]]
        return ladder_metrics([run.model_copy(update={"rungs": changed})], QUICK.settings)

    kept_shortcut = metrics_with(made_up_rung(count, 1))
    for failed in (made_up_rung(count, 0, fitted=False), made_up_rung(count, 0, both_error=1)):
        metrics = metrics_with(failed)
        fewest = metrics.get("imputed_count") or metrics["counterexamples_needed"].fewest()
        assert fewest >= max(ladder_count(rungs).fewest(), count + 1)
        assert metrics["mean_f"] == pytest.approx(kept_shortcut["mean_f"])


def test_a_skipped_rung_counts_as_the_one_below_and_seeds_are_averaged_on_a_log_scale():
    runs = [
        lstm_entry().runs[0].model_copy(update={"seed": seed, "rungs": rungs})
        for seed, rungs in enumerate(
            [rungs_with_errors(0), [made_up_rung(0, 1), made_up_rung(8, 1), made_up_rung(16, 0)]]
        )
    ]
    metrics = ladder_metrics(runs, QUICK.settings)
    assert metrics["mean_f"] == pytest.approx((16 + 4 * 2 / 3) / 20)
    assert [(rate.counterexamples, rate.errors["s_only"]) for rate in metrics["rates"]] == [
        *((count, 0.5) for count in (0, 8)),
        (16, 0),
    ]
    assert [len(rate.runs) for rate in metrics["rates"]] == [2, 1, 1]
    # The second seed needs 15, and the root of 1 x 16 is 4.
    assert metrics["counterexamples_needed"] == CounterexamplesNeeded(count=3, least=0, most=16)


@pytest.mark.parametrize(
    ("errors", "expected_counts"),
    [
        ({0: 0.05}, [0]),
        ({0: 0.1, 2: 0.1}, [0, 2]),
        ({0: 0.4, 2: 0.3, 4: 0}, [0, 2, 4]),
        ({0: 1, 32: 0.9, 64: 0}, [0, 32, 64]),
        ({0: 1, 8: 0.5, 16: 0, 32: 0}, [0, 8, 16, 32]),
        # Near 10%, one more rung on that side.
        ({0: 1, 32: 0.9, 64: 0.08, 128: 0.08}, [0, 32, 64, 128]),
        ({0: 1, 16: 0.15, 32: 0.15, 64: 0}, [0, 16, 32, 64]),
        ({0: 1, **dict.fromkeys(RUNGS[1:], 0)}, [0, 2, 4, 8, 16, 32]),
        (dict.fromkeys(RUNGS, 1), [0, 32, 64, 128, 256, 512]),
    ],
)
def test_only_validation_rows_choose_the_rungs(errors, expected_counts):
    for test_error in (0, 1):
        rungs = run_search(lambda count: made_up_rung(count, test_error, validation_error=errors[count]))  # noqa: B023
        assert [rung.counterexamples for rung in rungs] == expected_counts


@given(st.integers(0, 10), st.sampled_from(RUNGS), st.sampled_from(["fit", "validation", "test"]))
def test_no_kind_of_failure_lowers_the_count_that_the_search_finds(step, failing, way):
    def honest(count):
        return made_up_rung(count, RUNGS.index(count) < step)

    def with_failure(count):
        bad = made_up_rung(count, 0, both_error=0.2).confusion
        change = {
            "fit": {"fitted": False},
            "validation": {"validation": bad},
            "test": {"confusion": bad, "validation": made_up_rung(count, 0).validation},
        }
        return honest(count).model_copy(update=change[way] if count == failing else {})

    assert (
        ladder_count(run_search(with_failure), 512).fewest() >= ladder_count(run_search(honest), 512).fewest()
    )


def test_a_seed_that_fails_counts_in_the_curve_as_one_that_keeps_the_shortcut():
    entry = made_up_ladders("m", [2] * 20)
    failed_rungs = run_search(lambda count: Rung(counterexamples=count, fitted=False))
    second_seed = [
        run.model_copy(update={"seed": 2} | ({"rungs": failed_rungs} if run.rungs else {}))
        for run in entry.runs
    ]
    two_seeds = make_entry(
        entry.model_copy(update={"protocol": QUICK.model_copy(update={"seeds": [1, 2]})}),
        [*entry.runs, *second_seed],
    )
    assert error_curve(two_seeds).points == list(zip(RUNGS, [1, 1, *[0.5] * 8], strict=True))
    assert two_seeds.overall.unlearned_runs == 20 * len(failed_rungs)


def test_a_rung_that_was_not_fit_sends_the_search_up():
    rungs = run_search(lambda count: made_up_rung(count, count == 0, fitted=count != 32))
    assert [rung.counterexamples for rung in rungs] == [0, 32, 64]


@given(st.lists(st.integers(0, 100), min_size=10, max_size=10))
def test_the_search_gives_the_count_that_all_rungs_would(percents):
    all_rungs = rungs_with_errors(*(percent / 100 for percent in sorted(percents, reverse=True)))
    assert ladder_count(run_search(lambda count: all_rungs[RUNGS.index(count)])) == ladder_count(all_rungs)


def as_unrelated_tasks(counts):
    return {f"task-{number}": needed for number, needed in enumerate(counts)}


def test_the_overall_count_is_a_geometric_mean_with_students_interval():
    tasks = [CounterexamplesNeeded(count=count, least=0, most=None) for count in (0, 3, 15)]
    # In log2 these are 0, 2 and 4: a mean of 2, and 4.303 x 2 / sqrt(3) = 4.968 either side.
    overall = geometric_mean_count(as_unrelated_tasks(tasks))
    assert (overall.count, overall.interval) == (3, (0, pytest.approx(2**6.968 - 1, abs=0.2)))


def test_one_seeds_interval_covers_the_mean_over_all_seeds():
    rng = np.random.default_rng(0)
    means = rng.normal(5, 0.3, 20)
    truth, covered = 2 ** means.mean() - 1, 0
    for _ in range(200):
        counts = np.round(2 ** rng.normal(means, 0.8) - 1)
        low, high = geometric_mean_count(
            as_unrelated_tasks(CounterexamplesNeeded(count=n, least=0, most=None) for n in counts)
        ).interval
        covered += low <= truth <= high
    assert covered >= 186


def test_each_task_has_its_own_seed_but_other_sweeps_keep_their_runs(all_rows):
    def job(task, protocol, kind="mdl_s", model="encoder"):
        return make_job(RunId(task=task, kind=kind, seed=1), all_rows[task], protocol, model)

    old = load_protocol("quick@2")
    assert job(TASK, QUICK).seed != job("npi-plural", QUICK).seed
    assert job(TASK, old).seed == job("npi-plural", old).seed == 1
    assert job(TASK, QUICK, model="prompt").content_hash() == job(TASK, old, model="prompt").content_hash()
    for case in ({"synthetic": True}, {"table": True}):
        assert QUICK.settings_for("encoder", **case).recipe() == old.settings_for("encoder", **case).recipe()
    kinds = [run.kind for run in task_runs(QUICK, "encoder", TASK, all_rows[TASK].task)]
    assert kinds == ["mdl_s", "mdl_t", "ladder"]


def test_a_rung_equals_the_sweep_run_and_test_rows_do_not_affect_the_search(bert, all_rows):
    backbone = load_backbone(ModelSpec(str(bert)), torch.device("cpu"))
    job = make_job(RunId(task=TASK, kind="ladder", seed=1), all_rows[TASK], TINY, "encoder")
    run = run_job(backbone, job, 1e-3, "0" * 64)
    assert LADDER.has_expected_size(run, Conditions(TINY, "encoder", all_rows[TASK].task))
    last = run.rungs[-1]
    assert last.counterexamples == 8
    sweep = make_job(RunId(task=TASK, kind="sweep", seed=1, rate=8 / 64), all_rows[TASK], TINY, "encoder")
    tests = {part: texts[: sum(last.confusion[part])] for part, texts in sweep.tests.items()}
    sweep_run = run_job(backbone, replace(sweep, tests=tests), 1e-3, "0" * 64)
    assert (sweep_run.confusion, sweep_run.fitted) == (last.confusion, last.fitted)
    with_other_tests = run_job(
        backbone,
        replace(
            job, tests={partition: job.train.texts[: len(texts)] for partition, texts in job.tests.items()}
        ),
        1e-3,
        "0" * 64,
    )
    assert [rung.validation for rung in with_other_tests.rungs] == [rung.validation for rung in run.rungs]
    assert with_other_tests.trained_rows == run.trained_rows


def test_the_result_of_one_task_starts_with_the_answer_and_fits_a_screen():
    filed = filed_entry("t5-small", version=3)
    dataset = DatasetInfo.of(filed.dataset.version, {TASK: filed.dataset.tasks[TASK]})
    header = filed.model_copy(update={"dataset": dataset, "protocol": load_protocol("quick")})
    entry = make_entry(header, [run for run in filed.runs if run.seed == 1])
    blocks = describe_finished(entry, ["entry.json"])
    assert blocks[1].startswith("google-t5/t5-small needs about 32 counterexamples")
    # A table of one row takes three lines.
    lines = [len(textwrap.wrap(block, 100)) or 1 if isinstance(block, str) else 3 for block in blocks]
    assert sum(lines) <= 24


def test_ladders_resume_shard_and_report(bert, new_cache, capsys):
    options = {"protocol": TINY, "tasks": [TASK, "npi-plural"]}
    unsharded = evaluate(bert, **options, output="whole.json")
    printed = " ".join(capsys.readouterr().out.split())
    assert printed.index(" ".join(summarize_ladders(unsharded))) < printed.index("Verdict")
    new_cache()
    for number in (1, 2):
        evaluate(bert, **options, shard=f"{number}/2", output=f"{number}.json", quiet=True)
    assert (
        reproducible_results(merge(["1.json", "2.json"], save=False))
        == reproducible_results(unsharded)
        == reproducible_results(read_entry("whole.json"))
    )
    assert "Error by rung" in report(unsharded, formats=[])[0].read_text()
    assert list(unsharded.to_pandas("rates").counterexamples[:4]) == [0, 2, 4, 8]


@pytest.mark.parametrize("count", [0, 2, 8])
def test_explain_looks_at_the_model_of_a_rung(bert, count):
    quiet = {"protocol": TINY, "save": False, "quiet": True}
    entry = evaluate(bert, tasks=TASK, **quiet)
    (matching_rung,) = (rung for run in entry.runs for rung in run.rungs if rung.counterexamples == count)

    seen = []
    with pytest.MonkeyPatch.context() as patch:
        original = FineTuning.sentences
        patch.setattr(FineTuning, "sentences", lambda self: seen.append(self) or original(self))
        explained = explain.saliency(bert, TASK, counterexamples=count, rows=1, **quiet)
    assert explained.tuning.rate == count / 64
    for part, (zeros, ones) in matching_rung.confusion.items():
        assert sum(seen[0].classifier.predict(seen[0].job.tests[part][: zeros + ones])) == ones


def test_calibration_stops_early_at_the_same_point_in_any_order_of_its_runs(bert, new_cache):
    calibration = {"tasks": [TASK, "npi-plural"], "rows": 160, "give_up": 1.1, "close": 1.05}
    protocol = variant(
        "demo@3", SMALL | {"learning_rates": [1e-3, 30.0]}, calibration=calibration, tasks=[TASK]
    )
    runs_by_shard = []
    for shard in ("1/3", "3/3"):
        new_cache()
        entry = evaluate(bert, protocol=protocol, shard=shard, save=False, quiet=True)
        runs_by_shard.append(
            [run.model_dump(exclude={"seconds"}) for run in entry.runs if run.kind == "calibration"]
        )
    assert runs_by_shard[0] == runs_by_shard[1]
    assert entry.learning_rate == 1e-3
    for first, second in zip(runs_by_shard[0][::2], runs_by_shard[0][1::2], strict=True):
        assert second["bits_limit"] == pytest.approx(1.1 * sum(first["block_bits"]), abs=1e-3)
        assert sum(second["block_bits"][:-1]) <= second["bits_limit"] < sum(second["block_bits"])
        assert second["trained_rows"] < first["trained_rows"]


@pytest.mark.parametrize(
    ("model", "before", "now"),
    # RoBERTa's codes are 10% longer at 3e-5. MiniLM's are 11% longer, but there it learns one task fewer.
    [
        ("t5-small", 1e-3, 3e-4),
        ("roberta-base", 1e-4, 3e-5),
        ("bert-base-uncased", 1e-4, 1e-4),
        ("L6-v2", 1e-4, 1e-4),
    ],
)
def test_calibration_prefers_the_lower_of_two_close_learning_rates(model, before, now):
    entry = filed_entry(model, 2)
    assert [
        chosen_learning_rate(protocol, "encoder", entry.runs) for protocol in (entry.protocol, QUICK)
    ] == [
        before,
        now,
    ]


def test_the_board_and_compare_rank_by_the_count():
    steps = [2 + n % 5 for n in range(20)]
    changes = {"middle": 0, "same": None, "high": 2, "low": -2}
    entries = {
        name: made_up_ladders(name, steps[::-1] if change is None else [step + change for step in steps])
        for name, change in changes.items()
    }
    (table,) = make_board(entries).tables
    assert [(row.entry, row.group) for row in table.rows] == [
        ("low", 1),
        ("middle", 2),
        ("same", 2),
        ("high", 3),
    ]
    assert [row.ranks for row in table.rows] == [(1, 1), (2, 3), (2, 3), (4, 4)]
    # A fifth of the tasks drop the shortcut at each of the rungs 4 to 64.
    assert table.rows[1].curve == list(zip(RUNGS, [1, 1, 0.8, 0.6, 0.4, 0.2, 0, 0, 0, 0], strict=True))
    counts = {
        name: [task.counterexamples_needed.count for task in entries[name].tasks.values()] for name in changes
    }
    gaps = np.log2(np.add(counts["middle"], 1)) - np.log2(np.add(counts["high"], 1))
    comparison = compare([entries["middle"], entries["high"]], latex="c.tex", figure="c.svg", quiet=True)
    pair, polarity = comparison.pairs[0], round(math.prod(n + 1 for n in counts["high"][9:13]) ** (1 / 4) - 1)
    assert comparison.needed_by_group["Grammar: polarity"]["lstm+high"].count == polarity
    assert f"& {polarity} " in Path("c.tex").read_text()
    assert "lstm+high" in Path("c.svg").read_text()
    difference = pair.differences["counterexamples_needed"]
    assert difference.a == pytest.approx(math.prod(n + 1 for n in counts["middle"]) ** (1 / 20) - 1)
    assert difference.difference == pytest.approx(gaps.mean())
    assert difference.interval[0] < difference.difference < difference.interval[1]
    assert summarize_pair(pair).startswith(
        "lstm+middle needs fewer counterexamples than lstm+high to stop accepting the shortcut alone: "
        "15 against 60"
    )


def test_many_tasks_that_tie_as_the_hardest_are_only_named():
    hardest = summarize_ladders(made_up_ladders("model", [3] * 15 + [10] * 5))[1]
    assert hardest.startswith("The hardest shortcuts tie, in 5 tasks: sva-base-plural, sva-hard-")


def test_validation_rejects_rungs_that_do_not_match_the_search():
    entry = made_up_ladders("model", [3] * 19 + [10])
    assert leaderboard.validate(saved_entry(entry), folder=None).overall.counterexamples_needed.interval
    # 8^0.95 x 514^0.05 is 9.85.
    first, hardest, _ = summarize_ladders(entry)
    assert "needs at least 9 counterexamples" in first
    assert "in 1, no rung that was run was enough" in first
    assert "(513 or more in sva-hard-plural" in hardest
    ladder_index = next(index for index, run in enumerate(entry.runs) if run.rungs)
    rungs = entry.runs[ladder_index].rungs
    for changed in (rungs[:-1], [*rungs, made_up_rung(64, 0, has_t_only=False)], [rungs[0], *rungs[2:]]):
        runs = [
            run.model_copy(update={"rungs": changed}) if index == ladder_index else run
            for index, run in enumerate(entry.runs)
        ]
        with pytest.raises(PibBenchError, match="does not have the protocol's numbers of rows"):
            leaderboard.validate(saved_entry(make_entry(entry, runs)), folder=None)


def test_an_overall_count_with_unsolved_tasks_is_a_lower_bound():
    unsolved = CounterexamplesNeeded(count=None, least=513, most=None)
    assert format_needed(geometric_mean_count(as_unrelated_tasks([unsolved] * 5))) == "513 or more"
    mixed = geometric_mean_count(
        as_unrelated_tasks([unsolved, *[CounterexamplesNeeded(count=3, least=3, most=4)] * 6])
    )
    # The seventh root of 514 * 4 ** 6, less one.
    assert mixed.most is None
    assert format_needed(mixed).startswith("7 or more (")


def rung_with_t_only_errors(count, error, wrong):
    rung = made_up_rung(count, error)
    return rung.model_copy(update={"confusion": rung.confusion | {"t_only": (wrong, 50 - wrong)}})


@pytest.mark.parametrize(
    ("seeds", "verdict", "worst"),
    [
        ([[(0, 1, 50), (4, 1, 50), (8, 0, 45), (16, 0, 30), (32, 0, 0)]], "conjunction", 0.1),
        ([[(0, 1, 50), (4, 1, 50), (8, 0, 5), (16, 0, 50)]], "target", 0.9),
        # No rung is enough, so the last one gives the verdict.
        ([[(0, 1, 50), (512, 0.3, 0)]], "target", 0.7),
        # Each seed is judged at its own count: the first at 8, and the second at 16.
        ([[(0, 1, 50), (8, 0, 50), (16, 0, 10)], [(0, 1, 50), (16, 0, 20), (32, 0, 0)]], "conjunction", 0.3),
    ],
)
def test_a_task_is_judged_at_its_count(seeds, verdict, worst):
    runs = [
        lstm_entry()
        .runs[0]
        .model_copy(update={"seed": seed, "rungs": [rung_with_t_only_errors(*values) for values in rungs]})
        for seed, rungs in enumerate(seeds)
    ]
    metrics = ladder_metrics(runs, QUICK.settings)
    assert (metrics["verdict"], metrics["worst_accuracy"]) == (verdict, pytest.approx(worst))


def test_two_real_seeds_are_each_judged_at_their_own_count():
    entry = filed_entry("t5-small", 3)
    for name, seeds in results_by_seed(entry).items():
        task = entry.tasks[name]
        assert task.verdict_rungs == [seed.counterexamples_needed.most for seed in seeds]
        assert task.worst_accuracy == pytest.approx(np.mean([seed.worst_accuracy for seed in seeds]))
        assert all(rate.verdict == verdict_of(rate.errors) for rate in task.rates)
    # The first seed errs on 18% of t_only at 128, and the second on all of it at 64.
    assert (
        "npi-length & 68 (33 to 128) & 128, 64 & needs both & 59" in report(entry, formats=())[3].read_text()
    )


def test_a_comparison_marks_a_count_that_is_a_lower_bound(capsys):
    (pair,) = compare(made_up_ladders("a", [3] * 20), made_up_ladders("b", [4] * 19 + [10])).pairs
    assert pair.ladders.lower_bounds == ["b"]
    assert "7 against 18 or more, which at face" in summarize_pair(pair)
    assert capsys.readouterr().out.count("18 or more") >= 2


def test_a_stored_verdict_of_the_last_rung_is_computed_anew_and_reported():
    stored = filed_entry("bert-base-uncased", 3).model_dump(mode="json") | {"schema_version": 4}
    # It errs on all of t_only with 8 counterexamples, which are enough, and follows t only with 32.
    stored["tasks"]["gap-hard-tense"] |= {"verdict": "target", "worst_accuracy": 1}
    del (
        stored["tasks"]["gap-hard-tense"]["verdict_rungs"],
        stored["tasks"]["gap-hard-tense"]["verdict_errors"],
    )
    stored["overall"]["verdicts"]["conjunction"] = 11
    Path("e.json").write_text(json.dumps(stored))
    entry = leaderboard.validate("e.json")
    task = entry.tasks["gap-hard-tense"]
    assert (task.verdict, task.worst_accuracy, entry.overall.verdicts["conjunction"]) == (
        "conjunction",
        0,
        13,
    )
    page, _, _, verdicts = (path.read_text() for path in report(entry, "out", formats=()))
    cells = page.partition(">gap-hard-tense</th>")[2].partition("</tr>")[0]
    assert all(f">{cell}<" in cells for cell in ("7 (5 to 8)", "8", "needs both", "100%"))
    assert "gap-hard-tense & 7 (5 to 8) & 8 & needs both & 100" in verdicts
    assert "Superseded" not in page


def test_the_table_of_runs_has_a_row_for_each_rung():
    entry = made_up_ladders("m", [3] * 20)
    frame, run = entry.to_pandas("runs"), next(run for run in entry.runs if run.rungs)
    rows = frame[(frame.kind == "ladder") & (frame.task == run.task)]
    assert rows.s_only_error.tolist() == [
        rung.confusion["s_only"][1] / sum(rung.confusion["s_only"]) for rung in run.rungs
    ]
    assert frame.trained_rows.sum() == entry.cost.trained_rows
    assert rows.verdict.notna().all()

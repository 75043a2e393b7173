"""Runs that did not learn must not make a model look better."""

import csv
import itertools
import json
from pathlib import Path
from statistics import fmean

import pytest
from scipy import stats

from helpers import ROOT, filed_entry, lstm_entry
from pib_bench import PibBenchError, compare, read_entry, report
from pib_bench.leaderboard.board import make_board
from pib_bench.leaderboard.comparison import COMPARED_METRICS
from pib_bench.reporting.entry.series import SERIES_COLUMNS, SeriesRow
from pib_bench.reporting.entry.summary import summarize_verdicts
from pib_bench.reporting.entry.tables import count_column, headline_columns
from pib_bench.reporting.leaderboard.board import BoardSection, section_notes
from pib_bench.reporting.leaderboard.comparison import task_columns
from pib_bench.results.partitions import PARTITIONS
from pib_bench.runs.summary import make_entry

(WORST,) = (
    column for column in headline_columns(uses_ladder=False) if column.heading == "Worst-group accuracy"
)
FAILURES = {
    "diverging": {"diverged": True, "confusion": {}, "fitted": None},
    "guessing": {"fitted": False, "confusion": dict.fromkeys(PARTITIONS, (100, 100))},
    "not fitting": {"fitted": False},
}


def with_failed_runs(entry, failure, should_fail):
    runs = [
        run.model_copy(update=FAILURES[failure]) if run.kind == "sweep" and should_fail(run) else run
        for run in entry.runs
    ]
    return make_entry(entry, runs)


def test_runs_that_did_not_learn_count_as_full_s_only_error():
    rates = [rate for task in lstm_entry().tasks.values() for rate in task.rates]
    by_hand = fmean(1 if rate.verdict == "unlearned" else rate.errors["s_only"] for rate in rates)
    difference = compare(lstm_entry(), filed_entry("t5-small"), quiet=True).differences["s_only_error"]
    assert (difference.tasks, difference.a, difference.sign) == (20, pytest.approx(by_hand), 1)


@pytest.mark.parametrize("how", FAILURES)
def test_a_model_gains_nothing_by_failing_its_worst_tasks(how):
    honest, other = filed_entry("uncased", 2), filed_entry("t5-small", 2)
    worst_tasks = {name for name, task in honest.tasks.items() if task.verdict == "conjunction"}
    failed = with_failed_runs(honest, how, lambda run: run.task in worst_tasks and run.rate == 0.2)
    before, after = (compare(entry, other, quiet=True).differences for entry in (honest, failed))
    accuracy_sum = sum(task.worst_accuracy for name, task in honest.tasks.items() if name not in worst_tasks)
    assert after["worst_accuracy"].a == pytest.approx(accuracy_sum / 20)
    for name in ("worst_accuracy", "counterexamples_needed", "mean_f", "s_only_error"):
        assert after[name].tasks == 20
        assert COMPARED_METRICS[name].better * (after[name].a - before[name].a) <= 0
    (table,) = make_board({"failed": failed, "other": other}).tables
    assert [row.group for row in table.rows] == [1, 1]
    (row,) = (row for row in table.rows if row.entry == "failed")
    assert WORST.value(row) == pytest.approx(accuracy_sum / 20)
    assert WORST.cell(row) == f"{accuracy_sum / 20:.0%}"
    assert failed.overall.worst_accuracy == WORST.value(row)


def test_a_count_difference_is_centred_in_its_interval_when_different_seeds_fail():
    entry = filed_entry("t5-small", 2)
    failing_seed = dict(zip(entry.tasks, itertools.cycle((1, 2))))
    failed = with_failed_runs(
        entry, "not fitting", lambda run: (run.rate, run.seed) == (0.2, failing_seed[run.task])
    )
    difference = compare(failed, filed_entry("MiniLM-L6-v2", 2), quiet=True).differences[
        "counterexamples_needed"
    ]
    assert difference.difference == pytest.approx(fmean(difference.interval), abs=15)


def test_a_table_keeps_its_measured_worst_group_accuracy_if_a_run_did_not_learn():
    entry = read_entry(ROOT / "tests/released/4157509/own-data.json")
    (task,) = entry.tasks.values()
    differences = compare(entry, entry, quiet=True).differences
    assert task.verdict == "unlearned"
    assert differences["worst_accuracy"].a == 0.2
    assert "s_only_error" not in differences
    assert task.worst_accuracy == 0.2
    assert task.counterexamples_needed is None


def test_failing_to_fit_the_counterexamples_does_not_lower_the_count():
    slow, other = filed_entry("distilgpt2", 2), filed_entry("MiniLM-L6-v2", 2)

    def by_hand(task):
        error_at_0, error_at_64, error_at_256 = (
            1 if rate.verdict == "unlearned" else rate.errors["s_only"] for rate in task.rates
        )
        if error_at_256 > 0.1:
            return 257
        if error_at_64 > 0.1:
            return round(65 * (257 / 65) ** ((error_at_64 - 0.1) / (error_at_64 - error_at_256)) - 1)
        return round(65 ** ((error_at_0 - 0.1) / (error_at_0 - error_at_64)) - 1) if error_at_0 > 0.1 else 0

    counts = sorted(map(by_hand, slow.tasks.values()))
    needed = compare(slow, other, quiet=True).differences["counterexamples_needed"]
    assert (needed.tasks, needed.a, needed.sign) == (20, pytest.approx(fmean(counts)), 0)
    assert f"in the median task: {counts[10]} (65 to 256)." in summarize_verdicts(slow)
    assert sorted(task.counterexamples_needed.fewest() for task in slow.tasks.values()) == counts
    (table,) = make_board({"a.json": slow, "b.json": other}).tables
    column = count_column(two_sided=False)
    (row,) = (row for row in table.rows if "distilgpt2" in row.label)
    assert (column.value(row), column.cell(row)) == (counts[10], f"{counts[10]} (65 to 256)")
    (in_series,) = (candidate for candidate in SERIES_COLUMNS if "needed" in candidate.heading)
    assert in_series.cell(SeriesRow("slow", slow)) == column.cell(row)
    comparison = compare(slow, other, quiet=True)
    cell = task_columns(comparison)[1].detail(("sva-base-lexical", comparison.tasks["sva-base-lexical"]))
    assert cell.endswith("count 257 or more")


def test_a_run_that_did_not_fit_gets_no_higher_f_than_the_shortcut():
    honest = filed_entry("uncased", 2)
    halfway = {"both": (40, 160), "neither": (200, 0), "s_only": (120, 80)}
    runs = [
        run.model_copy(update={"fitted": False, "confusion": {**run.confusion, **halfway}})
        if run.rate == 0
        else run
        for run in honest.runs
    ]
    failed = make_entry(honest, runs)
    assert all(task.rates[0].f > 0.75 for task in failed.tasks.values())
    by_hand = fmean((2 / 3 + task.rates[1].f + task.rates[2].f) / 3 for task in honest.tasks.values())
    difference = compare(failed, honest, quiet=True).differences["mean_f"]
    assert difference.a == pytest.approx(by_hand)
    assert difference.sign <= 0


@pytest.mark.parametrize(("lost", "last"), [(10, False), (11, True)])
def test_a_model_comes_last_only_if_it_did_not_learn_most_tasks(lost, last):
    strong, weak = filed_entry("roberta-base", 2), filed_entry("distilgpt2", 2)
    hardest = sorted(strong.tasks, key=lambda name: strong.tasks[name].worst_accuracy)[:lost]
    failed = with_failed_runs(strong, "not fitting", lambda run: run.task in hardest and run.rate == 0.2)
    assert failed.overall.verdict == "unlearned"
    (table,) = make_board({"failed": failed, "weak": weak}).tables
    assert table.rows[last].entry == "failed"


def test_random_guessing_does_not_raise_the_worst_group_accuracy_in_the_summary():
    honest = filed_entry("uncased", 2)
    worst_tasks = {name for name, task in honest.tasks.items() if task.verdict == "conjunction"}
    guessing = with_failed_runs(honest, "guessing", lambda run: run.task in worst_tasks and run.rate == 0.2)
    accuracy_sum = sum(task.worst_accuracy for name, task in honest.tasks.items() if name not in worst_tasks)
    assert f"Its worst-group accuracy is {accuracy_sum / 20:.0%}" in summarize_verdicts(guessing)


def test_the_board_gives_predictability_without_the_tasks_that_failed():
    entry = filed_entry("MiniLM-L6-v2", 2)
    clean = [task for task in entry.tasks.values() if all(rate.verdict != "unlearned" for rate in task.rates)]
    rho = stats.spearmanr(
        [task.mdl_s_bits / task.mdl_t_bits for task in clean], [task.mean_f for task in clean]
    ).statistic
    (table,) = make_board({"a": entry, "b": filed_entry("uncased", 2)}).tables
    (note,) = (note for note in section_notes(BoardSection(table)) if "all runs learned" in note)
    assert "the 18 kept tasks" in note
    assert note.endswith(f"MiniLM-L6-v2 is {rho:.2f}.")


def test_every_table_of_a_report_counts_a_failed_run_as_too_few():
    entry, name = filed_entry("distilgpt2", 2), "sva-hard-length"
    assert [rate.verdict for rate in entry.tasks[name].rates] == ["spurious", "unlearned", "unlearned"]
    page, table, _, verdicts = (path.read_text() for path in report(entry, "out", formats=()))
    assert ">257 or more<" in page.partition(f">{name}</th>")[2].partition("</tr>")[0]
    assert f"{name} & did not learn & 0\\% & 257 or more & - & 2 " in verdicts
    least = {row["task"]: row["counterexamples_least"] for row in csv.DictReader(table.splitlines())}
    assert least[name] == "257"
    row = entry.to_pandas().set_index("task").loc[name]
    assert (row["counterexamples_least"], row["unlearned_runs"]) == (257, 2)


def stored_with_a_count_that_skips_failed_runs():
    stored = filed_entry("distilgpt2", 2).model_dump(mode="json") | {"schema_version": 3}
    stored["overall"]["counterexamples_needed"]["count"] = 147
    stored["tasks"]["sva-hard-length"]["counterexamples_needed"]["least"] = 1
    return stored


def test_a_stored_count_that_skipped_failed_runs_is_computed_anew():
    Path("e.json").write_text(json.dumps(stored_with_a_count_that_skips_failed_runs()))
    entry = read_entry("e.json")
    assert entry.overall.counterexamples_needed.count == 223
    assert entry.tasks["sva-hard-length"].counterexamples_needed.least == 257


def test_a_stored_entry_that_lacks_the_runs_to_compute_it_from_is_refused():
    stored = stored_with_a_count_that_skips_failed_runs()
    stored["runs"] = [run for run in stored["runs"] if run["task"] != "sva-hard-length"]
    Path("e.json").write_text(json.dumps(stored))
    with pytest.raises(PibBenchError, match="some runs of 'sva-hard-length' are missing"):
        read_entry("e.json")

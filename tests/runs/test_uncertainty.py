"""How a count's uncertainty is reported: related tasks, unstable errors, failed runs and skipped rungs."""

import json
from collections import defaultdict
from pathlib import Path

import numpy as np
import pandas
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from helpers import ROOT, base_name, cluster_bootstrap, filed_entries, filed_entry, lstm_entry, saved_entry
from made_up_ladders import made_up_ladders, made_up_rung, run_search, rungs_with_errors
from made_up_runs import sweep_result
from pib_bench import LadderResult, SweepResult, compare, leaderboard, list_tasks, read_entry, report
from pib_bench.leaderboard.board import make_board
from pib_bench.leaderboard.breakdown import error_curve
from pib_bench.leaderboard.comparison import COUNT_METRIC
from pib_bench.reporting.entry.charts import error_chart
from pib_bench.reporting.entry.ladders import summarize_ladders
from pib_bench.reporting.entry.summary import summarize_verdicts
from pib_bench.reporting.leaderboard.board import BoardSection, board_sections, section_notes
from pib_bench.reporting.leaderboard.comparison import summarize_pair
from pib_bench.reporting.leaderboard.curves import curves_chart
from pib_bench.reporting.metric_text import format_needed
from pib_bench.runs.aggregate import cluster_of
from pib_bench.runs.ladder import ladder_count
from pib_bench.runs.summary import make_entry
from pib_bench.stats.correlation import spearman, spearman_rho
from pib_bench.stats.resampling import sign_flip_p
from pib_bench.tasks.catalogue import EVERY_TASK


@pytest.fixture(scope="module")
def filed_bert():
    return filed_entry("uncased", 3)


@pytest.fixture(scope="module")
def roberta():
    return filed_entry("roberta-base", 3)


def log_counts(entry):
    return pandas.Series({name: np.log2(1 + task.fewest_needed()) for name, task in entry.tasks.items()})


def cluster_robust_interval(values):
    """Return the mean's 95% Student interval, with a cluster-robust (sandwich) standard error."""
    residuals = (values - values.mean()).groupby(base_name).sum()
    clusters = len(residuals)
    error = np.sqrt(clusters / (clusters - 1) * (residuals**2).sum()) / len(values)
    return np.array(stats.t.interval(0.95, clusters - 1, values.mean(), error))


def test_a_cluster_is_the_tasks_of_one_grammar_that_share_their_two_features():
    features = defaultdict(set)
    for task in list_tasks(EVERY_TASK):
        # A hard variant's target may add a clause to that of its base task.
        features[cluster_of(task.name)].add((task.target[:40], task.spurious))
    assert all(len(shared) == 1 for shared in features.values())
    assert len(set.union(*features.values())) == len(features)
    assert len({cluster_of(name) for name in lstm_entry().tasks}) == 13


def test_the_overall_count_and_a_comparison_treat_a_pair_of_related_tasks_as_one_cluster(filed_bert, roberta):
    expected = 2 ** cluster_robust_interval(log_counts(roberta)) - 1
    assert roberta.overall.counterexamples_needed.interval == pytest.approx(tuple(expected), abs=0.05)
    log_ratios = log_counts(roberta) - log_counts(filed_bert)
    difference = compare(roberta, filed_bert, quiet=True).pairs[0].ladders
    assert difference.interval == pytest.approx(tuple(cluster_robust_interval(log_ratios)))
    assert [round(2**end, 2) for end in difference.interval] == [0.30, 1.04]
    sums = log_ratios.groupby(base_name).sum().to_numpy()
    exact = stats.permutation_test([sums], np.sum, permutation_type="samples", n_resamples=np.inf)
    assert (difference.clusters, difference.p) == (13, pytest.approx(exact.pvalue))


def test_a_stored_correlation_resamples_and_tests_clusters(filed_bert):
    tasks = filed_bert.to_pandas().query("kept").set_index("task")[["ratio", "mean_f"]]
    expected = cluster_bootstrap(tasks.index, lambda x, y: stats.spearmanr(x, y).statistic, *tasks.T.values)
    assert filed_bert.correlations.ratio.ci == pytest.approx(expected, abs=0.07)
    by_cluster = tasks.rank().groupby(base_name).mean()
    assert filed_bert.correlations.ratio.p == pytest.approx(stats.spearmanr(by_cluster).pvalue)


@given(st.lists(st.tuples(st.integers(0, 5), st.integers(0, 5), st.integers(0, 3)), min_size=3, max_size=9))
def test_a_weighted_rho_is_that_of_the_repeated_values(rows):
    x, y, weights = np.array(rows).T
    repeated = np.repeat(x, weights), np.repeat(y, weights)
    rho = spearman_rho(x, y, weights.astype(float))
    if min(len(set(side)) for side in repeated) < 2:
        assert np.isnan(rho)
    else:
        assert rho == pytest.approx(stats.spearmanr(*repeated).statistic)


def test_a_copy_of_every_task_adds_no_evidence():
    x, y = list(np.random.default_rng(0).normal(size=10)), list(range(10))
    clusters = [*range(10)] * 2
    once, twice = spearman(x, y), spearman(x * 2, y * 2, clusters=clusters)
    assert (twice.p, *twice.ci) == pytest.approx((once.p, *once.ci))
    assert sign_flip_p(x * 2, clusters) == sign_flip_p(x)


def test_the_board_and_compare_give_each_pair_the_same_verdict():
    entries = filed_entries(version=3)
    (table,) = make_board(entries).tables
    by_label = {row.label: entries[row.entry] for row in table.rows}
    verdicts = BoardSection(table).neighbour_verdicts()
    assert len(verdicts) == len(entries) - 1
    for _, pair, note in verdicts:
        (alone,) = compare(by_label[pair.a], by_label[pair.b], quiet=True).pairs
        assert note.startswith(summarize_pair(alone))
        assert ("Holm's correction" in note) == (alone.ladders.sign != pair.ladders.sign)


def test_a_count_whose_error_rose_again_is_unstable_from_its_first_crossing(filed_bert):
    task = filed_bert.tasks["sva-base-agreement"]
    assert [round(100 * rate.errors["s_only"]) for rate in task.rates] == [8, 55, 13, 10, 2]
    assert task.counterexamples_needed.model_dump() == {"count": 9, "least": 0, "most": 16, "unstable": True}
    assert "sva-base-agreement & 9 (0 to 16), unstable" in report(filed_bert, formats=())[3].read_text()


@given(st.lists(st.integers(0, 30), min_size=1, max_size=10))
def test_an_unstable_counts_range_spans_every_pair_of_contradictory_rungs(percents):
    rungs = rungs_with_errors(*(percent / 100 for percent in percents))
    needed = ladder_count(rungs)
    contradictions = [
        (low.counterexamples, high.counterexamples)
        for index, low in enumerate(rungs)
        for high, percent in zip(rungs[index:], percents[index:], strict=True)
        if percents[index] <= 10 < percent
    ]
    assert needed.unstable == bool(contradictions)
    if needed.count is not None:
        assert all(needed.least <= low < high <= needed.most for low, high in contradictions)


def without_learning(entry, tasks):
    failed = {"rungs": run_search(lambda count: made_up_rung(count, 0, fitted=False))}
    runs = [
        run.model_copy(update=failed if run.rungs else {"fitted": False})
        if run.task in tasks and run.kind in ("ladder", "sweep")
        else run
        for run in entry.runs
    ]
    return make_entry(entry, runs)


def test_a_sweep_in_which_no_run_learned_has_no_count():
    entry = without_learning(lstm_entry(), lstm_entry().tasks)
    assert entry.overall.counterexamples_needed is None
    assert all(task.counterexamples_needed is None for task in entry.tasks.values())
    assert entry.to_pandas().counterexamples_least.isna().all()
    assert "It has no count" in summarize_verdicts(entry)
    counts = compare(entry, filed_entry("t5-small"), latex="c.tex", quiet=True).differences[COUNT_METRIC]
    assert (counts.unlearned, counts.p, counts.sign) == (["a"], None, 0)
    assert "Counterexamples needed & did not learn & " in Path("c.tex").read_text()
    assert "or more &" not in report(entry, formats=())[3].read_text()


def test_a_ladder_that_never_learned_has_no_count_and_gains_nothing_by_that():
    honest = made_up_ladders("honest", [3] * 20)
    partly = without_learning(made_up_ladders("partly", [3] * 20), ["npi-tense"])
    wholly = without_learning(made_up_ladders("wholly", [3] * 20), honest.tasks)
    assert partly.tasks["npi-tense"].counterexamples_needed is None
    # 8^0.95 x 514^0.05 is 9.85.
    assert (partly.overall.counterexamples_needed.count, partly.overall.counterexamples_needed.most) == (
        9,
        None,
    )
    assert wholly.overall.counterexamples_needed is None
    assert summarize_ladders(wholly) == [
        "lstm+wholly has no count, since none of its runs learned, in 20 tasks."
    ]
    (table,) = make_board({"wholly": wholly, "partly": partly, "honest": honest}).tables
    assert [row.entry for row in table.rows] == ["honest", "partly", "wholly"]
    assert "did not learn on its highest rung in 1 task (npi-tense)" in " ".join(
        section_notes(BoardSection(table))
    )
    compare(honest, wholly, figure="c.svg", latex="c.tex", quiet=True)
    assert "513" not in Path("c.tex").read_text() + report(wholly, formats=())[0].read_text().split("<svg")[0]


def test_a_prompt_that_fails_once_it_has_counterexamples_has_no_count_and_beats_no_model():
    tuned = filed_entry("uncased", 2)
    prompted = tuned.model_copy(update={"model": tuned.model.model_copy(update={"kind": "prompt"})})
    entry = make_entry(prompted, [run.model_copy(update={"fitted": not run.rate}) for run in tuned.runs])
    assert {task.fewest_needed() for task in entry.tasks.values()} == {8}
    assert entry.overall.counterexamples_needed is None
    assert compare(entry, tuned, quiet=True).differences[COUNT_METRIC].sign == 0


def test_a_lead_by_a_lower_bound_is_not_called_fewer():
    failing = without_learning(made_up_ladders("a", [2] * 20), ["npi-tense"])
    (pair,) = compare(failing, made_up_ladders("b", [7] * 20), quiet=True).pairs
    assert pair.ladders.sign == -1
    assert "only a lower bound, so it may not need fewer" in summarize_pair(pair)
    assert "in the 18 tasks where it has one" in summarize_ladders(failing)[0]


def test_a_bound_over_too_few_clusters_for_an_interval_is_still_a_bound():
    entry = made_up_ladders("m", [10] * 20)
    few = make_entry(entry, [run for run in entry.runs if run.task.endswith("agreement")])
    assert format_needed(few.overall.counterexamples_needed) == "513 or more"


def test_each_seed_of_a_sweep_gives_its_t_only_error_at_its_own_count():
    early = [(0, 0, 100, 100), (0, 0, 0, 100), (0, 0, 0, 0)]
    late = [(0, 0, 100, 100), (0, 0, 12, 100), (0, 0, 0, 40)]
    assert sweep_result(early, early, late).t_only_error == pytest.approx((1 + 1 + 0.4) / 3)


def test_the_t_only_error_is_reported_with_the_count(filed_bert, roberta):
    missed = []
    for run in (run for run in filed_bert.runs if run.rungs and run.task != "gap-hard-none"):
        count = filed_bert.tasks[run.task].counterexamples_needed.count
        at_count = next(rung for rung in run.rungs if rung.counterexamples >= count)
        missed.append(at_count.confusion["t_only"][0] / 50)
    assert filed_bert.overall.t_only_error == pytest.approx(np.mean(missed))
    summary = summarize_ladders(filed_bert)[0]
    assert "stops accepting the shortcut alone" in summary
    assert f"still rejects {np.mean(missed):.0%} of the t_only rows" in summary
    compare(filed_bert, roberta, latex="c.tex", quiet=True)
    assert f"only error at the count & {100 * np.mean(missed):.0f}" in Path("c.tex").read_text()


def test_a_curve_distinguishes_measured_from_filled_in_points_and_marks_the_count(filed_bert):
    tasks_per_rung = pandas.Series(
        rung.counterexamples for run in filed_bert.runs for rung in run.rungs
    ).value_counts()
    (series,) = curves_chart({"BERT": error_curve(filed_bert)}, two_sided=False).series

    def counts(points):
        return sorted(round(2**x - 1) for x, _ in points)

    assert counts(series.marked) == sorted(tasks_per_rung.index[tasks_per_rung == 20])
    assert counts(series.filled_in) == sorted(tasks_per_rung.index[tasks_per_rung < 20])
    assert counts(series.points) == sorted(tasks_per_rung.index)
    assert (series.label, series.guide) == ("BERT (count 10)", pytest.approx(np.log2(11)))


def test_a_rung_that_one_of_two_seeds_ran_is_drawn_as_filled_in():
    entry = filed_entry("t5-small", 3)
    seeds = [run for run in entry.runs if run.rungs and run.task == "npi-length"]
    first, second = ({rung.counterexamples for rung in run.rungs} for run in seeds)
    series = error_chart("", entry.tasks["npi-length"]).series[0]
    assert len(series.filled_in) == len(first ^ second) > 0
    assert len(series.marked) == len(first & second)


def test_each_kind_of_task_has_its_result_type_and_its_correlation_is_named_for_it(filed_bert):
    sweep = filed_entry("uncased", 2)
    for entry, result_type in ((filed_bert, LadderResult), (sweep, SweepResult)):
        assert {type(task) for task in read_entry(saved_entry(entry)).tasks.values()} == {result_type}
    tasks = filed_bert.to_pandas().query("kept")
    expected = stats.spearmanr(tasks.ratio, tasks.counterexamples_needed).statistic
    assert filed_bert.other_correlations.counterexamples_needed.ratio.rho == pytest.approx(expected)
    assert filed_bert.other_correlations.s_rate_star is None
    assert sweep.other_correlations.counterexamples_needed is None
    assert sweep.other_correlations.s_rate_star.ratio.n == sweep.correlations.ratio.n


def test_a_board_of_an_earlier_release_is_shown_with_todays_intervals(roberta):
    leaderboard.submit(saved_entry(roberta))
    stored = json.loads(Path("leaderboard/leaderboard.json").read_text()) | {"schema_version": 2}
    stored["tables"][0]["rows"][0]["overall"]["counterexamples_needed"]["interval"] = [2, 11]
    Path("leaderboard/leaderboard.json").write_text(json.dumps(stored))
    assert leaderboard.show().tables[0].rows[0].needed == roberta.overall.counterexamples_needed


def test_the_readme_has_the_boards_numbers():
    (section, *_) = board_sections(leaderboard.show(ROOT / "leaderboard"), archive=False)
    rows = [
        line for line in (ROOT / "README.md").read_text().splitlines() if line[:2] == "| " and "%" in line
    ]
    for line, row in zip(section.lines(), rows[-len(section.lines()) :], strict=True):
        assert all(column.cell(line) in row for column in section.columns()[1:5])

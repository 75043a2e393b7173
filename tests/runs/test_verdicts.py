"""A sweep's verdicts, counts and intervals, on made-up records whose results can be worked out by hand."""

from random import Random
from statistics import fmean

import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from helpers import ROOT, variant
from made_up_runs import count_and_range, made_up_header, made_up_task_runs, s_only_errors, sweep_result
from pib_bench import read_entry
from pib_bench.reporting.entry.live_table import format_task_line
from pib_bench.reporting.entry.tables import TaskRow
from pib_bench.reporting.metric_text import format_needed
from pib_bench.runs.differences import mean_difference
from pib_bench.runs.summary import finished_tasks, make_entry


@pytest.mark.parametrize(
    ("errors", "verdict", "worst"),
    [
        ((0, 0, 2, 7), "target", 0.93),
        ((0, 0, 100, 100), "spurious", 0),
        ((0, 0, 50, 0), "spurious", 0.5),
        ((0, 0, 0, 95), "conjunction", 0.05),
        ((15, 15, 0, 0), "target", 0.85),
        ((100, 0, 0, 100), "unlearned", 0),
        ((0, 16, 0, 0), "unlearned", 0.84),
        ((0, 0, 100, 100, ("fitted", False)), "unlearned", 0),
        ((0, 0, 0, 0, ("diverged", True)), "unlearned", None),
    ],
)
def test_a_runs_verdict_and_worst_group_accuracy(errors, verdict, worst):
    task = sweep_result([errors])
    for result in (task.rates[0], task.rates[0].runs[0]):
        assert (result.verdict, result.worst_accuracy) == (verdict, worst)
    assert (task.verdict, task.worst_accuracy) == (verdict, 0 if verdict == "unlearned" else worst)


@pytest.mark.parametrize(
    ("errors", "expected", "text"),
    [
        ((100, 20, 0, 0), (7, 4, 15), "7 (4 to 15)"),
        ((10, 0, 0, 0), (0, 0, 0), "0"),
        ((100, 0, 20, 0), (31, 1, 63), "31 (1 to 63), unstable"),
        ((100, 0, 0, 11), (None, 64, None), "64 or more, unstable"),
    ],
)
def test_the_counterexamples_needed_are_those_from_which_the_error_stays_down(errors, expected, text):
    task = sweep_result(s_only_errors(*errors))
    assert count_and_range(task) == expected
    assert format_needed(task.counterexamples_needed) == text


def test_a_run_that_calls_everything_negative_is_marked_and_has_not_dropped_the_shortcut():
    task = sweep_result([*s_only_errors(100, 100, 100), (100, 0, 0, 100)])
    assert count_and_range(task) == (None, 64, None)
    assert task.verdict == "unlearned"
    assert format_task_line(TaskRow("a", task), 1, uses_ladder=False).endswith("100%    0%?")
    assert sweep_result([(100, 0, 0, 100)]).counterexamples_needed is None


UNFIT, ALL_NEGATIVE = (0, 0, 90, 0, ("fitted", False)), (100, 0, 0, 100)
FAILURES = [UNFIT, ALL_NEGATIVE, (50, 50, 50, 50), (0, 0, 0, 0, ("diverged", True))]


@pytest.mark.parametrize("failure", FAILURES)
def test_a_run_that_did_not_learn_had_too_few_counterexamples(failure):
    def fewest(*seeds):
        return sweep_result(*seeds).fewest_needed()

    # 4 * (16 / 4) ** 0.9 - 1, where skipping the run would read 11 between 0 and 15.
    assert fewest([*s_only_errors(100), failure, *s_only_errors(0)]) == 13
    assert fewest([*s_only_errors(100), failure, *s_only_errors(0)], s_only_errors(100, 0, 0)) == 13
    # 16 * (64 / 16) ** 0.9 - 1.
    assert fewest([*s_only_errors(100, 5), failure, *s_only_errors(0)]) == 55
    assert fewest([*s_only_errors(100, 0), failure]) == fewest([failure] * 3) == 16


@given(
    st.lists(st.lists(st.integers(0, 100), min_size=4, max_size=4), min_size=1, max_size=3),
    st.lists(st.tuples(st.integers(0, 2), st.integers(0, 3), st.sampled_from(FAILURES)), max_size=4),
)
def test_a_further_failure_never_lowers_the_count(errors, failures):
    seeds = [s_only_errors(*seed) for seed in errors]
    counts = [sweep_result(*seeds).fewest_needed()]
    for seed, rate, failure in failures:
        seeds[seed % len(seeds)][rate] = failure
        counts.append(sweep_result(*seeds).fewest_needed())
    assert counts == sorted(counts)


def test_on_a_table_a_low_error_of_a_run_that_did_not_learn_neither_raises_nor_lowers_the_count():
    noisy = (16, 5, 2, 0)
    assert count_and_range(sweep_result([*s_only_errors(100, 0), noisy], own_data=True)) == count_and_range(
        sweep_result(s_only_errors(100, 0, 0))
    )
    assert count_and_range(sweep_result([*s_only_errors(100, 0), (16, 5, 40, 0)], own_data=True)) == (
        None,
        16,
        None,
    )
    for unknown in (noisy, ALL_NEGATIVE, FAILURES[-1]):
        assert sweep_result([*s_only_errors(100, 100), unknown], own_data=True).counterexamples_needed is None


def test_the_range_spans_the_seeds_and_the_verdict_ignores_an_unlearned_seed():
    assert count_and_range(sweep_result(s_only_errors(100, 0, 0, 0), s_only_errors(100, 100, 40, 0))) == (
        31,
        1,
        63,
    )
    task = sweep_result(s_only_errors(100), s_only_errors(100), [(100, 0, 0, 100)])
    assert task.verdict == "spurious"
    assert task.rates[0].errors["s_only"] == pytest.approx(2 / 3)
    assert sweep_result(s_only_errors(0), [(100, 0, 0, 100)], [(100, 0, 0, 100)]).verdict == "unlearned"


def test_one_lucky_seed_does_not_set_the_count_of_a_task_that_no_count_was_enough_for():
    assert count_and_range(sweep_result(s_only_errors(100, 0, 0, 0), s_only_errors(100, 100, 100, 100))) == (
        None,
        64,
        None,
    )


@given(st.lists(st.lists(st.integers(0, 100), min_size=4, max_size=4), min_size=1, max_size=3))
def test_the_count_lies_in_its_range(seeds):
    count, least, most = count_and_range(sweep_result(*(s_only_errors(*errors) for errors in seeds)))
    assert (most is None) == any(errors[-1] > 10 for errors in seeds)
    assert count is None or least <= count <= (count if most is None else most)


def test_the_verdicts_on_a_filed_entry_match_a_count_of_its_raw_runs():
    (path,) = (ROOT / "leaderboard/entries").glob("*bert-base-uncased.quick.8bfa017d.json")
    entry = read_entry(path)
    last = [run.confusion for run in entry.runs if run.rate == 0.2]
    worst = [min(counts[part in ("both", "t_only")] for part, counts in run.items()) / 200 for run in last]
    assert entry.overall.worst_accuracy == pytest.approx(fmean(worst))
    conjunctions = sum(run.get("t_only", [0])[0] >= 100 for run in last)
    assert (entry.overall.verdicts["conjunction"], entry.overall.verdict) == (conjunctions, "target")


def test_intervals_resample_seeds_as_a_plain_bootstrap_does():
    rng, names = Random(0), "abcdefghijkl"
    bits_and_errors = {
        name: [(10 + index + rng.gauss(0, 2), round(70 - 4 * index + rng.uniform(-20, 20))) for _ in range(3)]
        for index, name in enumerate(names)
    }
    runs = [
        run
        for name, seeds in bits_and_errors.items()
        for seed, (bits, wrong) in enumerate(seeds, start=1)
        for run in made_up_task_runs(name, bits, 100, (wrong, wrong), seed=seed)
    ]
    header = made_up_header(names).model_copy(update={"protocol": variant(seeds=[1, 2, 3])})

    def f(wrong):
        return (2 / (2 + wrong / 100) + 2 * (2 - wrong / 100) / (4 - wrong / 100)) / 2

    def rho():
        seeds = rng.choices(range(3), k=3)
        drawn = [[bits_and_errors[name][seed] for seed in seeds] for name in rng.choices(names, k=len(names))]
        means = [(fmean(bits for bits, _ in task), fmean(f(wrong) for _, wrong in task)) for task in drawn]
        return stats.spearmanr(*zip(*means, strict=True)).statistic

    rhos = sorted(rho() for _ in range(2000))
    correlation = make_entry(header, runs).correlations.ratio
    assert correlation.ci == pytest.approx((rhos[50], rhos[-50]), abs=0.04)


def test_tasks_that_differ_by_their_seeds_alone_get_no_narrow_interval():
    # The means are in perfect order, which every resample of the tasks alone would keep.
    runs = [
        run
        for index, name in enumerate("abcdefgh")
        for seed, wrong in ((1 + index % 2, 10 - index), (2 - index % 2, 90 - index))
        for run in made_up_task_runs(name, 1 + index, 100, (wrong, wrong), seed=seed)
    ]
    entry = make_entry(
        made_up_header("abcdefgh").model_copy(update={"protocol": variant(seeds=[1, 2])}), runs
    )
    assert entry.correlations.ratio.rho == pytest.approx(1)
    assert entry.correlations.ratio.ci[0] < 0
    low, high = entry.overall.worst_accuracy_ci
    assert low < 0.35
    assert high > 0.7


def test_a_seed_that_is_lucky_in_every_task_does_not_average_away():
    names = "abcdefghijklmnopqrst"
    runs = [
        run
        for name in names
        for seed, wrong in ((1, 80), (2, 20))
        for run in made_up_task_runs(name, 1, 100, (wrong, wrong), seed=seed)
    ]
    header = made_up_header(names).model_copy(update={"protocol": variant(seeds=[1, 2])})
    # A quarter of the resamples hold the first seed alone, and a quarter the second.
    assert make_entry(header, runs).overall.worst_accuracy_ci == pytest.approx((0.2, 0.8))
    steady = [
        run
        for name in names
        for seed in (1, 2)
        for run in made_up_task_runs(name, 1, 100, (60, 60), seed=seed)
    ]
    sides = (finished_tasks(header, model_runs).values() for model_runs in (runs, steady))
    difference = mean_difference(list(zip(*sides, strict=True)), lambda task: task.worst_accuracy)
    assert difference.p < 0.001
    assert difference.interval == pytest.approx((-0.2, 0.4))
    assert difference.sign == 0

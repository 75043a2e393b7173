"""Thresholds, ties and exceptions in the logic that computes the metrics."""

import math

import pytest

from helpers import TASK, variant
from made_up_runs import (
    count_and_range,
    made_up_header,
    made_up_record,
    made_up_task_runs,
    s_only_errors,
    sweep_result,
)
from pib_bench import CounterexamplesNeeded
from pib_bench.reporting.entry.summary import describe_entry
from pib_bench.results.entry import EntryHeader
from pib_bench.results.partitions import score_confusion
from pib_bench.runs.aggregate import median_count
from pib_bench.runs.calibration import chosen_learning_rate
from pib_bench.runs.counts import count_from_curves
from pib_bench.runs.probe import code_has_converged
from pib_bench.runs.summary import make_entry
from pib_bench.stats.correlation import spearman
from pib_bench.stats.resampling import bootstrap_seed_means
from pib_bench.tasks.sampling import draw_training_set


@pytest.mark.parametrize(("t_only_error", "verdict"), [(49, "target"), (50, "conjunction")])
def test_the_verdict_is_conjunction_from_50_percent_t_only_error(t_only_error, verdict):
    assert sweep_result([(0, 0, 0, t_only_error)]).verdict == verdict


def test_one_seed_of_two_that_learned_gives_the_verdict():
    assert sweep_result(s_only_errors(100), [(100, 0, 0, 100)]).verdict == "spurious"


def test_s_rate_star_takes_an_f_above_99_percent():
    # 3 errors in 100 give an F of 0.9888, and 2 give 0.9925.
    assert sweep_result(s_only_errors(100, 3, 2, 0)).s_rate_star == 0.15


def test_a_tie_between_the_tasks_verdicts_goes_to_the_worse():
    runs = [*made_up_task_runs("a", 1, 1, (100, 0)), *made_up_task_runs("b", 1, 1, (100, 100))]
    assert make_entry(made_up_header("ab"), runs).overall.verdict == "spurious"


def test_the_correlation_over_learned_tasks_leaves_out_one_with_an_unfit_run():
    ordered = [
        run for n, name in enumerate("abc") for run in made_up_task_runs(name, 1 + n, 9, (100, 30 - 10 * n))
    ]
    *others, last = made_up_task_runs("d", 4, 9, (100, 100))
    entry = make_entry(made_up_header("abcd"), [*ordered, *others, last.model_copy(update={"fitted": False})])
    learned = entry.other_correlations.learned.ratio
    assert (learned.n, learned.rho, entry.other_correlations.unfiltered.ratio.n) == (3, pytest.approx(1), 4)


def test_a_task_that_no_rate_solves_ranks_last_in_every_resample_of_seeds():
    errors = [(100, 100), (100, 0), (0, 0)]
    names = {f"task-{n}": n % 3 for n in range(12)}
    runs = [
        run
        for name, ease in names.items()
        for seed in (1, 2)
        for run in made_up_task_runs(name, 1 + ease, 9, errors[ease], seed=seed)
    ]
    entry = make_entry(made_up_header(names).model_copy(update={"protocol": variant(seeds=[1, 2])}), runs)
    assert entry.other_correlations.s_rate_star.ratio.ci == pytest.approx((-1, -1))


def test_a_direct_probe_that_diverged_drops_no_task():
    header = made_up_header("a").model_dump() | {"protocol": variant(settings={"direct_probe": True})}
    header["dataset"]["tasks"]["a"]["has_t_only"] = True
    runs = [*made_up_task_runs("a", 1, 1, (100, 0)), made_up_record("a", "mdl_t_direct", diverged=True)]
    task = make_entry(EntryHeader(**header), runs).tasks["a"]
    assert task.kept
    assert task.mdl_t_direct_bits is None


@pytest.mark.parametrize(
    ("points", "expected"),
    [
        pytest.param([(0, 1), (3, 0.4 - 0.3)], (3, 1, 3), id="10% but for rounding"),
        pytest.param([(2, 0.5), (2, 0), (8, 0)], (6, 3, 8), id="two rates with one count"),
        pytest.param([(10, 0.101), (20, 0)], (11, 11, 20), id="barely too few"),
    ],
)
def test_a_number_that_was_too_few_is_never_the_estimated_count(points, expected):
    assert tuple(count_from_curves(points, []).model_dump().values()) == expected


def test_an_unsolved_task_ranks_last_in_the_median():
    counts = [(2, 1, 3), (7, 4, 15), (None, 64, None)]
    easy, middling, unsolved = (
        CounterexamplesNeeded(count=count, least=least, most=most) for count, least, most in counts
    )
    assert median_count([unsolved, easy, middling]) == middling
    assert median_count([unsolved, easy]) == unsolved


def test_a_run_that_diverged_leaves_the_first_solved_rate_unknown():
    task = sweep_result([*s_only_errors(100), (0, 0, 0, 0, ("diverged", True)), *s_only_errors(0)])
    assert task.s_rate_star is None
    assert count_and_range(task)[1:] == (4, 15)


def test_every_unlearned_run_is_counted_and_two_tasks_give_no_interval():
    unfit = [run.model_copy(update={"fitted": False}) for run in made_up_task_runs("a", 1, 1, (100, 50))]
    overall = make_entry(made_up_header("ab"), [*unfit, *made_up_task_runs("b", 1, 1, (100, 0))]).overall
    assert (overall.unlearned_runs, overall.worst_accuracy, overall.worst_accuracy_ci) == (2, 0.5, None)


def test_the_difference_and_the_ratio_can_rank_tasks_in_opposite_orders():
    # The ratios rise with F, as 0.1, 0.5 and 0.9. The differences fall, as -9, -50 and -100.
    costs = {"a": (1, 10, 50), "b": (50, 100, 20), "c": (900, 1000, 0)}
    runs = [
        run.model_copy(update={"validation_bits_per_row": run.block_bits})
        for name, (s, t, wrong) in costs.items()
        for run in made_up_task_runs(name, s, t, (100, wrong))
    ]
    protocol = variant("paper", {"direct_probe": False}, seeds=[1], rates=[0, 0.2])
    entry = make_entry(made_up_header("abc").model_copy(update={"protocol": protocol}), runs)
    for correlations in (entry.correlations, entry.other_correlations.auc):
        assert (correlations.ratio.rho, correlations.difference.rho) == pytest.approx((1, -1))


def test_the_p_value_of_eight_tasks_is_exact():
    assert spearman(range(8), range(8)).p == pytest.approx(2 / math.factorial(8))


def test_equal_means_of_resampled_seeds_stay_tied():
    # Three draws from three evenly spaced values have seven means.
    assert len(set(bootstrap_seed_means([[0.1, 0.2, 0.3]]).flat)) == 7


def test_no_learning_rate_is_chosen_where_all_diverged():
    protocol = variant(settings={"learning_rates": [1.0, 2.0]}, calibration={"tasks": ["a"], "rows": 2})
    runs = [
        made_up_record("a", "calibration", learning_rate=learning_rate, diverged=True)
        for learning_rate in (1, 2)
    ]
    assert chosen_learning_rate(protocol, "encoder", runs) is None


@pytest.mark.parametrize(
    ("bits", "converged"), [([9, 0.79, 0, 0, 0], True), ([9, 0.8, 0, 0, 0], False), ([0, 0, 0], False)]
)
def test_an_online_code_converges_after_four_batches_under_a_twentieth_of_a_bit_per_row(bits, converged):
    assert code_has_converged([16] * 5, variant("quick").settings, bits) == converged


def test_there_is_no_f_without_one_of_its_partitions():
    assert score_confusion({"both": (1, 3), "neither": (4, 0), "s_only": (0, 0)}) == (
        {"both": 0.25, "neither": 0},
        None,
    )


def test_a_higher_rate_adds_to_the_counterexamples_of_a_lower_one(all_rows):
    mixes = (draw_training_set(all_rows[TASK], rate, 200, seed=1).to_pylist() for rate in (0.05, 0.2))
    few, many = ({row["text"] for row in mix if row["partition"] == "s_only"} for mix in mixes)
    assert len(few) == 10
    assert few < many


@pytest.mark.parametrize(("unfit", "quoted"), [((), ["0%", "20%"]), ((0,), ["20%"]), ((0, 0.2), [])])
def test_a_run_that_did_not_learn_is_not_quoted_as_evidence_of_a_shortcut(unfit, quoted):
    header = made_up_header("a").model_dump()
    header["dataset"]["tasks"]["a"]["own_data"] = True
    runs = [
        run.model_copy(update={"fitted": run.rate not in unfit})
        for run in made_up_task_runs("a", 1, 1, (90, 0))
    ]
    blocks = describe_entry(make_entry(EntryHeader(**header), runs))
    words = " ".join(block for block in blocks if isinstance(block, str))
    assert [rate for rate in ("0%", "20%") if f"At a rate of {rate}," in words] == quoted
    assert ("pull of the shortcut" in words) == bool(quoted)

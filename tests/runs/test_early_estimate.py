"""The order in which ladders run, and the early estimate of the overall count from the first few."""

import math

import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import t as student

from helpers import ROOT, filed_entries, filed_entry
from pib_bench import read_entry
from pib_bench.runs import early_estimate
from pib_bench.runs.early_estimate import extrapolate, ladder_order, overall_count_tasks, reference_models
from pib_bench.runs.summary import make_entry

COUNTS = st.integers(0, 513)


def with_ladders(entry, tasks):
    """Return the entry as it was when only calibration and these tasks' ladders had finished."""
    runs = [
        run for run in entry.runs if run.kind == "calibration" or (run.kind == "ladder" and run.task in tasks)
    ]
    return make_entry(entry, runs)


def test_the_order_is_fixed_and_starts_with_every_grammar_and_five_shortcuts():
    tasks = filed_entry("t5-small", 3).dataset.tasks
    order = ladder_order(tasks)
    assert order[:5] == [
        "gap-hard-lexical",
        "sva-hard-plural",
        "npi-length",
        "gap-base-tense",
        "sva-base-agreement",
    ]
    assert sorted(order) == sorted(tasks)
    assert ladder_order(dict(reversed(tasks.items()))) == order


def test_without_other_models_it_is_students_interval_for_a_finite_population():
    # The logs are 1, 2, 3 and 4, with a variance of 5/3.
    margin = student.ppf(0.975, 3) * math.sqrt(5 / 3 / 4 * (1 - 4 / 20))
    expected = [2 ** (2.5 + shift) - 1 for shift in (-margin, 0, margin)]
    assert extrapolate([1, 3, 7, 15], 20, [], 513) == pytest.approx(expected)


def test_a_model_at_a_constant_log_offset_from_a_reference_is_predicted_exactly():
    # The logs are 0, 1, 2, 3, 6 and 6 for the other model, and one more for this one.
    assert extrapolate([1, 3, 7, 15], 6, [[0, 1, 3, 7, 63, 63]], 513) == pytest.approx([15] * 3)


def test_equal_residuals_still_get_an_interval_from_the_variance_of_reference_models():
    # The two differ by 2, -2, 2, -2, 2 and -2 in logs: a variance of 4.8, with 2 of 5 degrees of freedom.
    margin = student.ppf(0.975, 5) * math.sqrt(2 * 4.8 / 5 / 4 * (1 - 4 / 6))
    expected = [2 ** (4 + shift) - 1 for shift in (-margin, 0, margin)]
    assert extrapolate([15] * 4, 6, [[15, 3] * 3, [3, 15] * 3], 513) == pytest.approx(expected)


@given(
    st.lists(COUNTS, min_size=4, max_size=8), st.lists(st.lists(COUNTS, min_size=8, max_size=8), max_size=3)
)
def test_the_interval_contains_the_estimate_and_only_counts_that_are_still_possible(counts, reference):
    def overall_count(rest):
        return math.prod(1 + count for count in counts + [rest] * (8 - len(counts))) ** (1 / 8) - 1

    values = [
        round(value, 6)
        for value in (overall_count(0), *extrapolate(counts, 8, reference, 513), overall_count(513))
    ]
    assert values == sorted(values)


def test_the_interval_covers_each_leaderboard_result_at_least_90_percent_of_the_time():
    for entry in filed_entries(version=3).values():
        order, final_count = overall_count_tasks(entry), entry.overall.counterexamples_needed.count
        covered = []
        for size in range(4, 20):
            results = {name: entry.tasks[name] for name in order[:size]}
            low, high = early_estimate.estimate_overall_count(entry, results).interval
            covered.append(round(low) <= final_count <= round(high))
        assert sum(covered) >= 0.9 * len(covered), entry.model.name


def test_tasks_without_reference_counts_get_an_unadjusted_estimate_with_90_percent_coverage():
    entry = read_entry(ROOT / "benchmarks/studies/data/t5-small.extended.json")
    order, final_count = overall_count_tasks(entry), entry.overall.counterexamples_needed.count
    estimates = [with_ladders(entry, order[:size]).overall.estimate for size in range(4, len(order))]
    assert not any(estimate.adjusted for estimate in estimates)
    assert sum(
        low <= final_count <= high for low, high in (estimate.interval for estimate in estimates)
    ) >= 0.9 * len(estimates)
    low, count, high = extrapolate([15] * 4, 17, [], 513, fallback_variances=[1, 2])
    assert low < count < high


def test_the_estimate_uses_only_tasks_whose_predecessors_have_finished():
    entry = filed_entry("t5-small", 3)
    order = overall_count_tasks(entry)
    assert with_ladders(entry, order[1:9]).overall.estimate is None
    assert with_ladders(entry, order[:3]).overall.estimate is None
    assert with_ladders(entry, order[:4] + order[5:9]).overall.estimate.tasks == 4


def test_all_ladders_give_the_final_count_before_any_probe():
    entry = filed_entry("t5-small", 3)
    unprobed = with_ladders(entry, entry.tasks)
    estimate = unprobed.overall.estimate
    assert unprobed.partial
    assert unprobed.overall.model_copy(update={"estimate": None}) == entry.overall
    assert (estimate.count, estimate.tasks) == (entry.overall.counterexamples_needed.count, 20)
    assert estimate.interval[0] == estimate.interval[1]


def test_a_model_is_never_adjusted_by_its_own_result(monkeypatch):
    entry = filed_entry("t5-small", 3)
    first = overall_count_tasks(entry)[:5]
    expected = with_ladders(entry, first).overall.estimate
    others = [model for model in reference_models() if model.name != entry.model.name]
    assert len(others) == len(reference_models()) - 1
    monkeypatch.setattr(early_estimate, "reference_models", lambda: others)
    assert with_ladders(entry, first).overall.estimate == expected


def test_the_reference_counts_are_those_of_the_filed_entries():
    filed = {entry.model.weights_hash: entry for entry in filed_entries(version=3).values()}
    for model in reference_models():
        tasks = filed[model.weights_hash].tasks
        assert model.counts == {
            name: tasks[name].fewest_needed() for name in overall_count_tasks(filed[model.weights_hash])
        }

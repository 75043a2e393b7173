"""Computing an entry's metrics from made-up records, whose results can be worked out by hand."""

import itertools
import json
from random import Random

import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from helpers import variant
from made_up_runs import made_up_header, made_up_record, made_up_task_runs
from pib_bench.reporting.metric_text import format_rho_interval
from pib_bench.runs.calibration import chosen_learning_rate
from pib_bench.runs.summary import make_entry
from pib_bench.stats.correlation import spearman


def summarize_task(runs):
    seeds = sorted({run.seed for run in runs})
    return make_entry(made_up_header("a").model_copy(update={"protocol": variant(seeds=seeds)}), runs).tasks[
        "a"
    ]


def test_a_task_averages_over_seeds_and_rates():
    task = summarize_task(
        made_up_task_runs("a", 10, 100, (100, 0))
        + made_up_task_runs("a", 30, 200, (0, 0), t_misses=10, seed=2)
    )
    assert (task.mdl_s_bits, task.mdl_t_bits, task.auc_s_bits, task.probe_t_accuracy) == (20, 150, 1.5, 0.975)
    assert [rate.errors["s_only"] for rate in task.rates] == [0.5, 0]
    assert task.mean_f == pytest.approx((2 / 3 + 1 + 1 + 1) / 4)
    assert task.s_rate_star == 0.2


@pytest.mark.parametrize(("misses", "reason"), [(20, None), (21, "the t probe reached 89.5%")])
def test_a_task_is_kept_from_90_percent(misses, reason):
    task = summarize_task(made_up_task_runs("a", 1, 1, (0, 0), misses))
    assert (task.kept, task.reason) == (reason is None, reason)


def test_correlations_cover_kept_grammar_tasks():
    runs = [
        *made_up_task_runs("a", 10, 400, (100, 50)),
        *made_up_task_runs("b", 30, 300, (100, 0)),
        *made_up_task_runs("c", 20, 100, (0, 0)),
        *made_up_task_runs("unlearned", 900, 900, (100, 100), t_misses=50),
        *made_up_task_runs("synthetic", 900, 1, (100, 100)),
    ]
    entry = make_entry(made_up_header(["a", "b", "c", "unlearned", "synthetic", "unfinished"]), runs)
    correlations = entry.correlations
    assert [
        correlations.ratio.rho,
        correlations.difference.rho,
        correlations.target.rho,
        correlations.spurious.rho,
    ] == [1, 1, -1, 0.5]
    assert (correlations.ratio.n, correlations.ratio.p) == (3, pytest.approx(1 / 3))
    assert entry.other_correlations.unfiltered.ratio.rho == pytest.approx(-0.2)
    # Task a never reaches an F of 0.99, and so ranks last.
    assert entry.other_correlations.s_rate_star.ratio.rho == -1
    assert entry.partial
    assert "unfinished" not in entry.tasks
    assert (entry.cost.trained_rows, entry.cost.scored_rows) == (200, 100)


def test_constant_scores_give_null_and_a_reason():
    runs = [
        run for number, name in enumerate("abc") for run in made_up_task_runs(name, 1 + number, 9, (0, 0))
    ]
    entry = make_entry(made_up_header("abc"), runs)
    assert entry.correlations.ratio.rho is None
    assert "outcome is the same" in entry.correlations.ratio.reason
    assert "NaN" not in json.dumps(entry.model_dump(mode="json"))


@given(st.lists(st.tuples(st.integers(0, 6), st.integers(0, 6)), min_size=9, max_size=20))
def test_spearman_matches_scipy_under_ties(pairs):
    x, y = zip(*pairs, strict=True)
    correlation = spearman(x, y)
    if len(set(x)) == 1 or len(set(y)) == 1:
        assert correlation.rho is None
    else:
        assert correlation.rho == pytest.approx(stats.spearmanr(x, y).statistic)
        assert correlation.p == pytest.approx(stats.spearmanr(x, y).pvalue)


def test_spearmans_interval_is_that_of_a_plain_bootstrap():
    rng = Random(0)
    pairs = [(n // 2, round(n + rng.gauss(0, 5))) for n in range(20)]
    rhos = sorted(stats.spearmanr(rng.choices(pairs, k=20)).statistic for _ in range(2000))
    assert spearman(*zip(*pairs, strict=True)).ci == pytest.approx((rhos[50], rhos[-50]), abs=0.03)


@pytest.mark.parametrize(
    ("n", "differing", "has_interval"),
    [(7, 1, False), (20, 2, False), (20, 5, True), (3, 3, False), (5, 5, True)],
)
def test_there_is_no_interval_if_too_few_tasks_differ(n, differing, has_interval):
    # By hand, 34%, 12%, 0.3%, 11% and 0.2% of the resamples are constant.
    correlation = spearman(range(n), [0] * (n - differing) + list(range(1, differing + 1)))
    assert correlation.rho > 0
    assert (correlation.ci is not None) == has_interval


def test_the_interval_matches_scipys_bootstrap():
    x, y = list(range(20)), [3, 0, 9, 1, 2, 12, 5, 4, 17, 6, 7, 14, 8, 19, 10, 11, 18, 13, 16, 15]
    expected = stats.bootstrap(
        (x, y),
        lambda a, b: stats.spearmanr(a, b).statistic,
        paired=True,
        method="percentile",
        n_resamples=2000,
        rng=0,
    )
    assert spearman(x, y).ci == pytest.approx(tuple(expected.confidence_interval), abs=0.04)


def test_calibration_takes_the_shortest_total_code_that_did_not_diverge():
    protocol = variant(
        settings={"learning_rates": [1.0, 2.0, 3.0]}, calibration={"tasks": ["a", "b"], "rows": 2}
    )
    bits = {("a", 1): 5, ("b", 1): 50, ("a", 2): 20, ("b", 2): 20, ("a", 3): 1}
    runs = [
        made_up_record(task, "calibration", learning_rate=rate, block_bits=[cost])
        for (task, rate), cost in bits.items()
    ]
    assert chosen_learning_rate(protocol, "encoder", runs) is None
    runs.append(made_up_record("b", "calibration", learning_rate=3, diverged=True))
    assert chosen_learning_rate(protocol, "encoder", runs) == 2


def test_the_p_value_of_few_tasks_counts_every_order_under_ties():
    x, y = [1, 2, 2, 3, 4], [1, 1, 3, 2, 5]
    rhos = [abs(stats.spearmanr(x, order).statistic) for order in itertools.permutations(y)]
    assert spearman(x, y).p == pytest.approx(sum(rho >= rhos[0] - 1e-9 for rho in rhos) / 120)


def test_tasks_in_perfect_order_show_no_interval():
    assert format_rho_interval(spearman(range(8), [2, 3, 5, 7, 9, 10, 12, 15])) is None
    assert format_rho_interval(spearman(range(8), [3, 2, 5, 7, 9, 10, 12, 15])).endswith(" to 1.00")


@pytest.mark.parametrize(
    "change",
    [
        {"settings": {"learning_rates": [1.0, 2.0, 1.0]}},
        {"overrides": {"lstm": {"learning_rates": [1.0, 1.0]}}},
        {"calibration": {"tasks": ["a", "a"], "rows": 2}},
        {"seeds": [1, 1]},
    ],
)
def test_a_protocol_with_a_duplicate_value_is_refused(change):
    with pytest.raises(ValueError, match="twice"):
        variant("quick", **change)

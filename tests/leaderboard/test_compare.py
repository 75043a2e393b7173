"""`compare`, the paired tests behind it, agreement between seeds, and `Entry.to_pandas`."""

import itertools
import json
from pathlib import Path
from statistics import fmean

import numpy as np
import pandas
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from helpers import cluster_bootstrap, filed_entries, filed_entry, made_up_entry, saved_entry
from pib_bench import Difference, EntryPair, PibBenchError, compare, load_protocol
from pib_bench.leaderboard.entry_stats import measure_seed_agreement, results_by_seed
from pib_bench.reporting.entry.summary import summarize_seed_agreement
from pib_bench.reporting.leaderboard.comparison import summarize_pair
from pib_bench.runs.differences import apply_holm_correction, ratio_advantage
from pib_bench.runs.summary import finished_tasks, make_entry
from pib_bench.stats.resampling import sign_flip_p


@pytest.fixture(scope="module")
def bert():
    return filed_entry("uncased")


@pytest.fixture(scope="module")
def t5():
    return filed_entry("t5-small")


@given(st.lists(st.integers(-5, 5), min_size=1, max_size=8))
def test_the_sign_flip_test_agrees_with_brute_force(values):
    sums = [np.dot(signs, values) for signs in itertools.product((1, -1), repeat=len(values))]
    assert sign_flip_p([value / 10 for value in values]) == fmean(abs(s) >= abs(sum(values)) for s in sums)


def test_the_sampled_sign_flip_test_agrees_with_the_binomial_test():
    assert sign_flip_p([1] * 21 + [-1] * 9) == pytest.approx(stats.binomtest(21, 30).pvalue, abs=0.005)


def test_holms_correction_agrees_with_a_hand_calculation():
    differences = [
        Difference(a=0, b=0, difference=0, interval=None, p=p, p_adjusted=p, tasks=5)
        for p in (0.04, None, 0.01, 0.03)
    ]
    apply_holm_correction(differences)
    assert [difference.p_adjusted for difference in differences] == pytest.approx([0.06, None, 0.03, 0.06])


def test_the_summary_of_sweeps_leads_with_worst_group_accuracy_and_warns_of_an_old_protocol(bert, t5, capsys):
    (pair,) = compare(bert, t5).pairs
    worst = pair.differences["worst_accuracy"]
    worst.p = worst.p_adjusted = 0.5
    assert summarize_pair(pair).startswith("These tasks cannot tell")
    assert "does better" in summarize_pair(pair)
    worst.p = worst.p_adjusted = 0.01
    worst.difference = 0.2
    worst.interval = (0.1, 0.3)
    assert summarize_pair(pair).startswith(f"{pair.a} does better than {pair.b} in: worst-group accuracy")
    worst.difference = -0.2
    worst.interval = (-0.3, -0.1)
    assert summarize_pair(pair).startswith(
        f"{pair.b} does better than {pair.a} in: worst-group accuracy. {pair.a} does"
    )
    assert "is superseded" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("interval", "p", "start", "end"),
    [
        ((-1.5, -0.2), 0.02, "A needs fewer", "Holm's correction for the 3 pairs compared here (p = 0.06)."),
        ((-1.5, -0.2), 0.06, "These tasks cannot tell", "but the paired test gives p = 0.06."),
        ((-2, 0.5), 0.02, "These tasks cannot tell", "0.50 times (0.25 to 1.41) as many."),
    ],
)
def test_the_summary_uses_the_uncorrected_test_and_mentions_any_correction(interval, p, start, end):
    counts = Difference(
        a=5, b=11, difference=-1, interval=interval, p=p, p_adjusted=0.06, tasks=20, in_doublings=True
    )
    summary = summarize_pair(EntryPair(a="A", b="B", differences={"counterexamples_needed": counts}), pairs=3)
    assert summary.startswith(start)
    assert summary.endswith(end)


def test_a_difference_agrees_with_scipy_and_changes_sign_with_the_order(bert, t5, cli):
    gaps = np.array([bert.tasks[name].mean_f - task.mean_f for name, task in t5.tasks.items()])
    code, printed = cli("compare", saved_entry(bert, "a.json"), saved_entry(t5), "--output", "c.json")
    mean_f = json.loads(Path("c.json").read_text())["differences"]["mean_f"]
    assert code == 0
    assert "does better than google-t5/t5-small in: counterexamples needed, mean F" in printed
    assert mean_f["difference"] == pytest.approx(gaps.mean())
    assert mean_f["p"] < 0.01
    assert mean_f["interval"] == pytest.approx(cluster_bootstrap(t5.tasks, np.mean, gaps), abs=0.003)
    swapped = compare(t5, bert, quiet=True).differences["mean_f"]
    assert [-end for end in swapped.interval[::-1]] == mean_f["interval"]
    assert swapped.p == mean_f["p"]


def test_an_entry_is_no_better_than_itself(t5, capsys):
    comparison = compare([t5, t5])
    assert {(gap.difference, gap.p, gap.sign) for gap in comparison.differences.values()} == {(0, 1, 0)}
    assert "cannot tell google-t5/t5-small #1 and google-t5/t5-small #2 apart" in capsys.readouterr().out


def test_the_summary_says_when_a_metric_covers_only_some_tasks():
    (pair,) = compare(filed_entry("t5-small", 2), filed_entry("MiniLM-L6-v2", 2), quiet=True).pairs
    pair.differences["s_only_error"].tasks = 18
    assert "mean F, s_only error (over just 18 of 20 tasks)" in summarize_pair(pair)


def test_resamples_pair_a_seed_with_the_same_seed_and_no_other(capsys):
    entry = filed_entry("t5-small", 2)

    def interval(seeds, second_seed):
        header = entry.model_copy(update={"protocol": entry.protocol.model_copy(update={"seeds": seeds})})
        runs = [run.model_copy(update={"seed": second_seed}) if run.seed == 2 else run for run in entry.runs]
        return compare(entry, make_entry(header, runs)).differences["worst_accuracy"].interval

    assert interval([2, 1], 2) == (0, 0)
    low, high = interval([1, 3], 3)
    assert low < -0.05
    assert high > 0.05
    assert "understate the noise between seeds" in " ".join(capsys.readouterr().out.split())


def test_only_shared_tasks_are_compared_and_two_are_too_few_to_test(bert, t5, capsys):
    two_tasks = make_entry(t5, [run for run in t5.runs if run.task in ("npi-length", "npi-tense")])
    comparison = compare(bert, two_tasks)
    assert list(comparison.tasks) == ["npi-length", "npi-tense"]
    assert comparison.differences["mean_f"].p is None
    assert "too few tasks" in capsys.readouterr().out


def test_incomparable_entries_and_bad_arguments_are_refused(t5, cli):
    other = t5.model_copy(update={"protocol": load_protocol("standard@1")})
    with pytest.raises(PibBenchError, match="different protocols, quick@1 and standard@1"):
        compare(t5, other)
    with pytest.raises(PibBenchError, match="no finished task in common"):
        compare(t5, make_entry(t5, []))
    assert cli("compare", saved_entry(t5)) == (1, "Error: A comparison takes 2 to 20 entries, not 1.")
    assert cli("compare", "entry.json", "entry.json", "--output", "entry.json")[0] == 1


def test_the_ratios_advantage_is_the_difference_of_two_rhos(t5):
    s, t, f = np.array([[task.mdl_s_bits, task.mdl_t_bits, task.mean_f] for task in t5.tasks.values()]).T
    advantages = ratio_advantage(list(finished_tasks(t5, t5.runs).values()))
    for name, alone in {"spurious": s, "target": -t}.items():

        def gap(ratio, alone, f):
            return stats.spearmanr(ratio, f).statistic - stats.spearmanr(alone, f).statistic

        assert advantages[name].difference == pytest.approx(gap(s / t, alone, f))
        bootstrapped = cluster_bootstrap(t5.tasks, gap, s / t, alone, f)
        assert advantages[name].interval == pytest.approx(bootstrapped, abs=0.1)


def test_seed_agreement_counts_equal_verdicts_and_averages_the_gaps():
    first, second = made_up_entry("a", 0), made_up_entry("a", 1)
    second_seed_runs = [
        run.model_copy(update={"seed": 2}) for run in second.runs if run.kind != "calibration"
    ]
    header = first.model_copy(update={"protocol": first.protocol.with_seeds([2])})
    tasks = results_by_seed(make_entry(header, [*first.runs, *second_seed_runs]))
    same_verdicts = sum(
        a.verdict == b.verdict for a, b in zip(first.tasks.values(), second.tasks.values(), strict=True)
    )
    gap = fmean(abs(task.mean_f - second.tasks[name].mean_f) for name, task in first.tasks.items())
    agreement = measure_seed_agreement(tasks)
    assert (agreement.same_verdict, agreement.tasks) == (same_verdicts, 20)
    assert agreement.mean_f_gap == pytest.approx(gap)
    summary = summarize_seed_agreement(agreement)
    assert f"{same_verdicts} of 20 tasks" in summary
    assert f"{gap:.3f}" in summary
    assert same_verdicts < 20
    assert results_by_seed(first) == {}


def test_to_pandas_gives_consistent_tables_of_tasks_rates_and_runs(t5):
    tasks, rates, runs = (t5.to_pandas(table) for table in ("tasks", "rates", "runs"))
    assert (len(tasks), len(rates), len(runs)) == (20, 100, 152)
    assert t5.to_pandas().equals(tasks)
    assert set(runs.model) == {"google-t5/t5-small"}
    by_task = tasks.set_index("task")
    assert runs.groupby("task").f.mean().to_dict() == pytest.approx(by_task.mean_f.to_dict())
    assert runs[runs.kind == "mdl_t"].bits.tolist() == pytest.approx(by_task.mdl_t_bits.tolist())
    assert rates.s_only_error.tolist() == runs.s_only_error.dropna().tolist()
    with pytest.raises(PibBenchError, match="tasks, rates, runs"):
        t5.to_pandas("rows")


def test_two_entries_of_one_name_pivot_by_their_labels_and_keep_numbers_as_numbers():
    entries = list(filed_entries("*MiniLM*").values())
    tasks = pandas.concat(entry.to_pandas() for entry in entries)
    assert tasks.pivot(index="task", columns="label", values="mean_f").shape == (20, 2)
    assert tasks.counterexamples_needed.dtype == tasks.lora_rank.dtype == float
    assert tasks.in_overall.all()
    assert make_entry(entries[0], []).to_pandas().task.empty


def test_with_five_tasks_no_difference_can_show_and_the_conclusion_says_why(t5):
    entries = [
        make_entry(entry, [run for run in entry.runs if run.task in list(t5.tasks)[:5]])
        for entry in (t5, filed_entry("lstm"))
    ]
    assert "too few tasks" in summarize_pair(compare(entries, quiet=True).pairs[0])

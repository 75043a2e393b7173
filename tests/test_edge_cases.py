"""Thresholds, ties and exceptions in the logic that decides a figure."""

import pytest
from test_verdicts import curve, swept

from helpers import variant
from pib_bench.runs.summary import make_entry
from pib_bench.schema.entry import EntryHeader
from test_summary import heading, record, task_runs


@pytest.mark.parametrize(("t_only_error", "verdict"), [(49, "target"), (50, "conjunction")])
def test_a_model_needs_both_from_half_of_t_only_wrong(t_only_error, verdict):
    assert swept([(0, 0, 0, t_only_error)]).verdict == verdict


def test_one_seed_of_two_that_learned_gives_the_verdict():
    assert swept(curve(100), [(100, 0, 0, 100)]).verdict == "spurious"


def test_s_rate_star_takes_an_f_above_99_percent():
    # 3 errors in 100 give an F of 0.9888, and 2 give 0.9925.
    assert swept(curve(100, 3, 2, 0)).s_rate_star == 0.15


def test_a_tie_between_the_tasks_verdicts_goes_to_the_worse():
    runs = [*task_runs("a", 1, 1, (100, 0)), *task_runs("b", 1, 1, (100, 100))]
    assert make_entry(heading("ab"), runs).overall.verdict == "spurious"


def test_the_correlation_over_learned_tasks_leaves_out_one_with_an_unfit_run():
    ordered = [run for n, name in enumerate("abc") for run in task_runs(name, 1 + n, 9, (100, 30 - 10 * n))]
    *others, last = task_runs("d", 4, 9, (100, 100))
    entry = make_entry(heading("abcd"), [*ordered, *others, last.model_copy(update={"fitted": False})])
    learned = entry.other_correlations.learned.ratio
    assert (learned.n, learned.rho, entry.other_correlations.unfiltered.ratio.n) == (3, pytest.approx(1), 4)


def test_a_task_that_no_rate_solves_ranks_last_in_every_resample_of_seeds():
    errors = [(100, 100), (100, 0), (0, 0)]
    names = {f"task-{n}": n % 3 for n in range(12)}
    runs = [
        run
        for name, ease in names.items()
        for seed in (1, 2)
        for run in task_runs(name, 1 + ease, 9, errors[ease], seed=seed)
    ]
    entry = make_entry(heading(names).model_copy(update={"protocol": variant(seeds=[1, 2])}), runs)
    assert entry.other_correlations.s_rate_star.ratio.ci == pytest.approx((-1, -1))


def test_a_direct_probe_that_diverged_drops_no_task():
    header = heading("a").model_dump() | {"protocol": variant(settings={"direct_probe": True})}
    header["dataset"]["tasks"]["a"]["has_t_only"] = True
    runs = [*task_runs("a", 1, 1, (100, 0)), record("a", "mdl_t_direct", diverged=True)]
    task = make_entry(EntryHeader(**header), runs).tasks["a"]
    assert task.kept and task.mdl_t_direct_bits is None

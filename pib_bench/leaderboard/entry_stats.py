"""Statistics that summarise one entry over its tasks and seeds, for the leaderboard and for reports.

A task's *count* is the number of counterexamples that the model needs until it stops accepting the shortcut
alone or, under a two-sided protocol, until it also accepts the right feature alone.
It is measured by a *ladder*, which fine-tunes afresh with 0, 2, 4, 8... counterexamples (its *rungs*), or by
a *sweep*, which fine-tunes at a few fixed rates of counterexamples. A run's *verdict* names the feature that
the model relies on: `target`, `spurious`, `conjunction` (it needs both) or `unlearned`.
"""

from collections.abc import Collection, Mapping
from itertools import combinations
from statistics import fmean, geometric_mean
from typing import NamedTuple

from pydantic import BaseModel, Field

from pib_bench.results.base import is_absent
from pib_bench.results.entry import Entry
from pib_bench.results.metrics import (
    AnyTaskResult,
    Correlation,
    Correlations,
    CounterexamplesNeeded,
    LadderResult,
    Overall,
    TaskResult,
)
from pib_bench.runs.aggregate import task_mdl_ratio
from pib_bench.runs.calibration import LearningRate, learning_rate_of
from pib_bench.runs.counts import MAX_SOLVED_ERROR, log2_of_task_count
from pib_bench.runs.differences import Difference, ratio_advantage
from pib_bench.runs.kind import mean_if_complete
from pib_bench.runs.summary import DIVERGED, finished_tasks
from pib_bench.stats.correlation import MIN_SHOWN_TASKS

# How many tasks are singled out as the hardest, unless more than these tie for the highest count.
MAX_HARDEST_TASKS = 3
_SHORTCUT_VERDICTS = ("spurious", "conjunction")


class Headline(BaseModel):
    """An entry's main metrics over all of its grammar tasks.

    Attributes:
        tasks: The number of grammar tasks.
        correlations: The rank correlations of mean F with how easy the features are to learn, over the tasks
            in which the probes for s and t learned their features, and neither they nor a sweep run diverged.
        mean_f: The paper's F-score, averaged over all grammar tasks, including those that the correlations
            leave out. None if a sweep run diverged. In a ladder, each rung's score is floored at 2/3.
        overall: The counterexamples needed, worst-group accuracy and verdicts over those tasks.
        doublings: The mean over tasks of log2(1 + counterexamples needed), which ranks entries without
            rounding. A task without a count enters with its lower bound. None unless the entry has ladders.
        learning_rate: The learning rate and how it was chosen. None for a prompted model.
        unlearned_tasks: The tasks in which, with some seed, the model did not learn with the most
            counterexamples that it was given. They have no count, or only a lower bound.
        unsolved_tasks: The other tasks in which, with some seed, no number of counterexamples was enough.
        unstable_tasks: The tasks in which some number of counterexamples was enough and a higher one was not.
    """

    tasks: int
    correlations: Correlations
    mean_f: float | None
    overall: Overall | None = None
    doublings: float | None = Field(default=None, exclude_if=is_absent)
    learning_rate: LearningRate | None = None
    unlearned_tasks: list[str] = []
    unsolved_tasks: list[str] = []
    unstable_tasks: list[str] = []

    @property
    def needed(self) -> CounterexamplesNeeded | None:
        """The counterexamples needed over all grammar tasks, or None if the entry has no such count."""
        return self.overall.counterexamples_needed if self.overall else None

    @property
    def count_is_lower_bound(self) -> bool:
        """Whether the counterexamples that were tried were not enough in at least one task."""
        return bool(self.unlearned_tasks or self.unsolved_tasks)


def compute_headline(entry: Entry) -> Headline:
    """Compute an entry's main metrics over its grammar tasks."""
    tasks = entry.dataset.grammar_tasks(entry.tasks)
    unlearned, unsolved, unstable = [], [], []
    for name, task in tasks.items():
        if task.ends_unlearned():
            unlearned.append(name)
        elif task.is_unsolved():
            unsolved.append(name)
        if task.counterexamples_needed and task.counterexamples_needed.unstable:
            unstable.append(name)
    mean_log2_count = None
    if entry.uses_ladder:
        mean_log2_count = mean_if_complete([log2_of_task_count(task) for task in tasks.values()])
    return Headline(
        tasks=len(tasks),
        correlations=entry.correlations,
        mean_f=mean_if_complete([task.mean_f for task in tasks.values()]),
        overall=entry.overall,
        doublings=mean_log2_count,
        learning_rate=learning_rate_of(entry),
        unlearned_tasks=unlearned,
        unsolved_tasks=unsolved,
        unstable_tasks=unstable,
    )


def has_enough_tasks(correlation: Correlation) -> bool:
    """Return whether a rank correlation covers enough tasks to report. Fewer often line up by chance."""
    return correlation.n >= MIN_SHOWN_TASKS


def reportable_rho(correlation: Correlation) -> float | None:
    """Return Spearman's rho, or None if it is undefined or covers too few tasks to report."""
    return correlation.rho if has_enough_tasks(correlation) else None


def compare_ratio_with_codelengths(entry: Entry) -> dict[str, Difference]:
    """Test whether the ratio MDL(s) / MDL(t) predicts mean F better than either codelength does alone.

    Returns:
        The ratio's Spearman's rho minus that of MDL(s), under the key `spurious`, and minus that of -MDL(t),
        under `target`. MDL(t) is negated because a harder right feature should lower F. A key is missing if
        a correlation is undefined, or covers too few tasks.
    """
    tasks = entry.dataset.grammar_tasks(finished_tasks(entry, entry.runs))
    return dict(ratio_advantage(list(tasks.values())))


def count_diverged_tasks(tasks: Collection[TaskResult]) -> int:
    """Count the tasks that the correlations leave out because training diverged."""
    return sum(task.reason == DIVERGED for task in tasks)


def geometric_mean_ratio(tasks: Collection[TaskResult]) -> float | None:
    """Return the geometric mean of the tasks' MDL(s) / MDL(t), or None unless every task has that ratio."""
    ratios = []
    for task in tasks:
        ratio = task_mdl_ratio(task)
        if not ratio:
            return None
        ratios.append(ratio)
    return geometric_mean(ratios) if ratios else None


def mean_t_only_error(tasks: Collection[TaskResult]) -> float | None:
    """Return the mean error on `t_only` rows at each task's count, over the tasks that have such an error."""
    return mean_if_complete([task.t_only_error for task in tasks if task.t_only_error is not None])


def is_high_error(error: float) -> bool:
    """Return whether an error rate is above 10%, the level at which a count is measured."""
    return error > MAX_SOLVED_ERROR


def hardest_tasks(tasks: Mapping[str, TaskResult]) -> list[str]:
    """Name the tasks that need the most counterexamples, the hardest first.

    A task is left out if, with some seed, the model did not learn with the most counterexamples that it got.

    Returns:
        Up to `MAX_HARDEST_TASKS` tasks that each need more than all the rest or, if more than that many tie
        for the highest count, all of those. The list is empty if all tasks tie.
    """
    # A task in which the model did not learn says nothing about how strongly it relies on the shortcut.
    log_counts = {
        name: log2_of_task_count(task) or 0 for name, task in tasks.items() if not task.ends_unlearned()
    }
    if not log_counts:
        return []
    ordered = sorted(log_counts, key=lambda name: -log_counts[name])
    cutoff = log_counts[ordered[min(MAX_HARDEST_TASKS, len(ordered) - 1)]]
    hardest = [name for name in ordered if log_counts[name] > cutoff]
    if not hardest and cutoff > log_counts[ordered[-1]]:
        return [name for name in ordered if log_counts[name] == cutoff]
    return hardest


def relies_on_shortcut(task: TaskResult) -> bool:
    """Return whether the model shows any sign of relying on a task's shortcut.

    In a ladder, it does if its count is above 0 or unstable, or if it needs both features at its count. Rungs
    that did not learn raise the count, so they can make this true too, unless no rung learned at all.
    In a sweep, it does if it follows the shortcut or needs both features at one or more rates.
    """
    if not isinstance(task, LadderResult):
        return any(rate.verdict in _SHORTCUT_VERDICTS for rate in task.rates)
    needed = task.counterexamples_needed
    if needed and (needed.fewest() > 0 or needed.unstable):
        return True
    return task.verdict == "conjunction"


class ShortcutReliance(NamedTuple):
    """Numbers of tasks, by what the model did when it was trained with the fewest counterexamples.

    Attributes:
        relies: It followed the shortcut, or needed both features.
        relies_partly: It mostly followed the right feature, but relied on the shortcut in part, or in a run
            with more counterexamples.
        unlearned: It did not learn.
    """

    relies: int
    relies_partly: int
    unlearned: int


def count_shortcut_reliance(tasks: Collection[TaskResult]) -> ShortcutReliance:
    """Count the tasks in which the model relies on the shortcut when it has the fewest counterexamples."""
    return ShortcutReliance(
        relies=sum(task.rates[0].verdict in _SHORTCUT_VERDICTS for task in tasks),
        relies_partly=sum(task.rates[0].verdict == "target" and relies_on_shortcut(task) for task in tasks),
        unlearned=sum(task.rates[0].verdict == "unlearned" for task in tasks),
    )


def results_by_seed(entry: Entry) -> dict[str, list[AnyTaskResult]]:
    """Return each task's results for each seed separately. The dict is empty if the entry has one seed."""
    tasks = finished_tasks(entry, entry.runs, each_seed=True)
    return {name: task.seeds for name, task in tasks.items() if len(task.seeds) > 1}


class SeedAgreement(NamedTuple):
    """How closely an entry's seeds agree. Each gap is a mean over all tasks and all pairs of seeds.

    Attributes:
        tasks: The number of tasks.
        same_verdict: The number of tasks in which every seed gives the same verdict.
        count_factor: The geometric mean of the factor by which two seeds' values of 1 + count differ.
            None without ladders.
        mean_f_gap: The absolute difference in mean F. None with ladders, or if no two seeds have results.
        worst_accuracy_gap: The absolute difference in worst-group accuracy. None where `mean_f_gap` is.
    """

    tasks: int
    same_verdict: int
    count_factor: float | None = None
    mean_f_gap: float | None = None
    worst_accuracy_gap: float | None = None


def measure_seed_agreement(seed_results: Mapping[str, list[AnyTaskResult]]) -> SeedAgreement:
    """Measure how closely the seeds agree, given each task's results for each seed."""
    same_verdict = 0
    log_count_gaps, f_gaps, accuracy_gaps = [], [], []
    for results in seed_results.values():
        if len({result.verdict for result in results}) == 1:
            same_verdict += 1
        for first, second in combinations(results, 2):
            if isinstance(first, LadderResult):
                log_count_gaps.append(
                    abs((log2_of_task_count(first) or 0) - (log2_of_task_count(second) or 0))
                )
            if first.mean_f is None or second.mean_f is None:
                continue
            if first.worst_accuracy is None or second.worst_accuracy is None:
                continue
            f_gaps.append(abs(first.mean_f - second.mean_f))
            accuracy_gaps.append(abs(first.worst_accuracy - second.worst_accuracy))

    agreement = SeedAgreement(len(seed_results), same_verdict)
    if log_count_gaps:
        return agreement._replace(count_factor=2 ** fmean(log_count_gaps))
    if f_gaps:
        return agreement._replace(mean_f_gap=fmean(f_gaps), worst_accuracy_gap=fmean(accuracy_gaps))
    return agreement

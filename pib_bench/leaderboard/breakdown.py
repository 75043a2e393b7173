"""Break an entry's results down by group of tasks, and by the number of counterexamples in training.

A task's *count* is the number of counterexamples that the model needs until it stops accepting the shortcut
alone or, under a two-sided protocol, until it also accepts the right feature alone.
A *ladder* finds it by fine-tuning afresh with 0, 2, 4, 8... counterexamples. Each of those numbers is a
*rung*, and the search skips rungs that are far from the count. A *sweep* runs a few fixed rates instead.
"""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from statistics import fmean
from typing import NamedTuple

from pib_bench.results.entry import Entry
from pib_bench.results.metrics import CounterexamplesNeeded, LadderResult, TaskResult
from pib_bench.results.partitions import score_confusion
from pib_bench.results.records import RunRecord
from pib_bench.runs.aggregate import overall_ladder_count
from pib_bench.runs.counts import log2_of_task_count, log2_to_count
from pib_bench.runs.ladder import LADDER, counterexample_error, rung_at, rungs_of
from pib_bench.runs.verdicts import RunOutcome
from pib_bench.tasks.release.manifest import release_of

# Pairs of a number of counterexamples and the error with that many.
CurvePoints = list[tuple[int, float]]
# The type of shortcut, by the last part of a ranked task's name. These titles are keys in saved JSON.
_SHORTCUT_TITLES = {
    "lexical": "a word",
    "length": "the sentence's length",
    "plural": "singular or plural",
    "tense": "the tense",
    "agreement": "the nearest noun",
    "none": "a simpler form of the rule",
}


def needed_by_group(tasks: Mapping[str, TaskResult], version: str) -> dict[str, CounterexamplesNeeded | None]:
    """Average the counterexamples needed over the tasks with each type of shortcut, and of each grammar.

    Args:
        tasks: Results by task name. Only tasks that the leaderboard ranks and that have a ladder are used.
        version: The dataset version, which says which tasks are ranked and which grammar each belongs to.

    Returns:
        Each group's geometric mean, under a title such as `Shortcut: a word` or `Grammar: ...`. It is None
        if no run in the group learned, and only a lower bound if in some task no number tried was enough.
        A group without tasks is left out.
    """
    release = release_of(version)
    ranked = [name for name in release.ranked_tasks() if isinstance(tasks.get(name), LadderResult)]
    groups = {}
    for suffix, title in _SHORTCUT_TITLES.items():
        groups[f"Shortcut: {title}"] = [tasks[name] for name in ranked if name.endswith(f"-{suffix}")]
    for family, title in release.families.items():
        groups[f"Grammar: {title}"] = [tasks[name] for name in ranked if release.family_of(name) == family]
    return {title: _geometric_mean_count(members) for title, members in groups.items() if members}


def _geometric_mean_count(tasks: Sequence[TaskResult]) -> CounterexamplesNeeded | None:
    """Return the geometric mean of the counterexamples needed, without an interval. None if no run learned.

    The mean is taken over log2(1 + count). It is only a lower bound if, in some task, no number of
    counterexamples tried was enough. A task in which no run learned enters it with its imputed count.
    """
    if not any(task.counterexamples_needed for task in tasks):
        return None
    mean = round(log2_to_count(fmean(log2_of_task_count(task) or 0 for task in tasks)))
    if any(task.is_unsolved() for task in tasks):
        return CounterexamplesNeeded(count=None, least=mean, most=None)
    return CounterexamplesNeeded(count=mean, least=mean, most=mean)


class ErrorCurve(NamedTuple):
    """A model's mean test error as a function of the number of counterexamples in training.

    The error is that on `s_only` rows or, under a two-sided protocol, the worse of `s_only` and `t_only`.

    Attributes:
        points: Each number of counterexamples, with the mean error over tasks and seeds.
        measured: For each point, the fraction of those tasks and seeds that were trained with exactly that
            number. The errors of the others are imputed from the nearest lower number that they ran.
        needed: The geometric mean of the counterexamples that those tasks need, if they have ladders.
    """

    points: CurvePoints
    measured: list[float]
    needed: CounterexamplesNeeded | None


def error_curve(entry: Entry, tasks: Iterable[str] | None = None) -> ErrorCurve:
    """Average an entry's test error over tasks and seeds, at each number of counterexamples.

    A run that did not learn has an error of 100%. Where a ladder skipped a number of counterexamples, the
    error is that of the nearest lower number that it ran.

    Args:
        entry: The entry.
        tasks: The names of the tasks to average over. By default, its grammar tasks.
    """
    results = {name: entry.tasks[name] for name in tasks or entry.dataset.grammar_tasks(entry.tasks)}
    settings = entry.protocol.settings_for(entry.model.kind)
    count_at_rate = {}
    for name, result in results.items():
        for rate in result.rates:
            count_at_rate[name, rate.rate] = rate.counterexamples or 0

    errors_by_count: dict[int, list[float]] = defaultdict(list)
    imputed_by_count: Counter[int] = Counter()
    for run in entry.runs:
        if run.task not in results:
            continue
        if run.kind == LADDER.name:
            rungs = rungs_of(run, settings)
            for count in settings.rungs:
                nearest = rung_at(rungs, count)
                errors_by_count[count].append(counterexample_error(nearest))
                if nearest.counterexamples != count:
                    imputed_by_count[count] += 1
        elif run.is_sweep and run.rate is not None:
            error = _sweep_error(run)
            if error is not None:
                errors_by_count[count_at_rate[run.task, run.rate]].append(error)

    points, measured = [], []
    for count, errors in sorted(errors_by_count.items()):
        points.append((count, round(fmean(errors), 6)))
        measured.append(round(1 - imputed_by_count[count] / len(errors), 6))
    all_ladders = all(isinstance(result, LadderResult) for result in results.values())
    return ErrorCurve(points, measured, overall_ladder_count(results) if all_ladders else None)


def _sweep_error(run: RunRecord) -> float | None:
    """Return a sweep run's error on `s_only` rows: 1 if it did not learn, and None without such rows."""
    if RunOutcome.from_sweep_run(run).result().verdict == "unlearned":
        return 1
    return score_confusion(run.confusion).errors.get("s_only")

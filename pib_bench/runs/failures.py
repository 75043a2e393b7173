"""A task's figures for comparing models, read so that failing to learn never helps.

Its own figures skip such runs or take them as they are, so there a model can gain by diverging or guessing.
A ladder's own figures need none of this, and are returned as they are.
"""

from pib_bench.runs.kind import whole_mean
from pib_bench.runs.ladder_figures import MEAN_S_ONLY_ERROR
from pib_bench.runs.verdicts import SHORTCUT_F, read_count
from pib_bench.schema.base import CounterexamplesNeeded
from pib_bench.schema.parts import RateResult, TaskResult


def _failed(rate: RateResult) -> bool:
    return any(run.verdict == "unlearned" for run in rate.runs)


def _s_only_error(rate: RateResult) -> float | None:
    return 1 if _failed(rate) else rate.errors.get("s_only")


def needed_with_failures(task: TaskResult) -> CounterexamplesNeeded | None:
    """Read the count as if the model erred on all of `s_only` at each rate where a run did not learn."""
    if task.climbed or not any(map(_failed, task.rates)):
        return task.counterexamples_needed
    points = ((rate.counterexamples or 0, _s_only_error(rate)) for rate in task.rates)
    return read_count([(count, error) for count, error in points if error is not None])


def raised_count(task: TaskResult) -> CounterexamplesNeeded | None:
    """Return the count with failures, or None if the task's own is as high."""
    needed, own = needed_with_failures(task), task.counterexamples_needed
    return needed if needed and (own is None or needed.fewest() > own.fewest()) else None


def worst_with_failures(task: TaskResult) -> float | None:
    """Give a run that did not learn a worst partition of 0."""
    if task.climbed or not task.rates or not _failed(task.rates[-1]):
        return task.worst_accuracy
    return whole_mean(
        [0 if run.verdict == "unlearned" else run.worst_accuracy for run in task.rates[-1].runs]
    )


def s_only_with_failures(task: TaskResult) -> float | None:
    """Average the `s_only` error over the rates, as 100% where a run did not learn."""
    if task.climbed:
        return task.other_figures[MEAN_S_ONLY_ERROR]
    return whole_mean([_s_only_error(rate) for rate in task.rates])


def f_with_divergence(task: TaskResult) -> float | None:
    """Give a rate at which a run diverged an F of 0."""
    return whole_mean([rate.f or 0 for rate in task.rates])


def f_with_failures(task: TaskResult) -> float | None:
    """Give a rate at which a run did not learn at most the shortcut's F, and 0 if it diverged."""
    if task.climbed:
        return task.mean_f
    return whole_mean([min(rate.f or 0, SHORTCUT_F if _failed(rate) else 1) for rate in task.rates])

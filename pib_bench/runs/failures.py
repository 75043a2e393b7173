"""A sweep's means over its rates for comparing models, read so that failing to learn never helps.

An entry's mean F is the paper's, which takes every run as it is. A ladder's figures need none of this.
"""

from pib_bench.results.parts import LadderResult, TaskResult
from pib_bench.runs.kind import whole_mean
from pib_bench.runs.ladder_figures import MEAN_S_ONLY_ERROR
from pib_bench.runs.verdicts import SHORTCUT_F, failed_at, s_only_error_at


def s_only_with_failures(task: TaskResult) -> float | None:
    """Average the `s_only` error over the rates, as 100% where a run did not learn."""
    if isinstance(task, LadderResult):
        return task.other_figures[MEAN_S_ONLY_ERROR]
    return whole_mean([s_only_error_at(rate) for rate in task.rates])


def f_with_divergence(task: TaskResult) -> float | None:
    """Give a rate at which a run diverged an F of 0."""
    return whole_mean([rate.f or 0 for rate in task.rates])


def f_with_failures(task: TaskResult) -> float | None:
    """Give a rate at which a run did not learn at most the shortcut's F, and 0 if it diverged."""
    if isinstance(task, LadderResult):
        return task.mean_f
    return whole_mean([min(rate.f or 0, SHORTCUT_F if failed_at(rate) else 1) for rate in task.rates])

"""Statistics over tasks: the overall count, means with confidence intervals, and rank correlations.

A task's *count* is the number of counterexamples that a model needs on it. Some tasks share their right
feature and their shortcut, and give similar results. Such tasks form a *cluster*, and every confidence
interval and test treats clusters as the independent units. If all tasks of a protocol share their seeds, the
bootstrap resamples the seeds too.

A task is *kept* for the correlations only if its probes learned both features. A probe's *codelength* is its
total loss in bits, which measures how hard a feature is to extract.
"""

import math
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from operator import attrgetter
from statistics import fmean, median_high
from typing import NamedTuple

import numpy as np

from pib_bench.results.entry import EntryHeader
from pib_bench.results.metrics import (
    AnyTaskResult,
    Correlations,
    CounterexamplesNeeded,
    LadderResult,
    OtherCorrelations,
    Overall,
    OverallCountEstimate,
    TaskResult,
    Verdict,
)
from pib_bench.runs.counts import count_to_log2, log2_of_task_count, log2_to_count
from pib_bench.runs.kind import mean_if_complete
from pib_bench.runs.sweep import SOLVED_F
from pib_bench.runs.verdicts import count_unlearned_runs
from pib_bench.stats.correlation import MIN_TASKS, spearman
from pib_bench.stats.estimates import Interval, estimate_mean
from pib_bench.stats.resampling import (
    Array,
    bootstrap_seed_means,
    bootstrap_task_weights,
    percentile_interval,
    weighted_means,
)

# Reads one metric from a task's result.
TaskMetric = Callable[[TaskResult], float | None]

_BASE_OR_HARD_PREFIX = re.compile(r"^(sva|gap)-(?:base|hard)-")
_SAME_FEATURES_AS = {"ext-island-none": "gap-hard-none"}
_VERDICTS_BEST_FIRST: tuple[Verdict, ...] = ("target", "conjunction", "spurious", "unlearned")
# Replaces a codelength of 0 in a denominator.
_MIN_BITS = 1e-9


class FinishedTask(NamedTuple):
    """A task's result, together with what the bootstrap needs to resample it.

    Attributes:
        result: The task's metrics, averaged over its seeds.
        seeds: The result of each seed on its own, or only `result` if seeds are not resampled.
        cluster: The name of the task's cluster of related tasks.
        draw: Labels the random resampling of the seeds. Tasks with the same label and number of seeds get the
            same resamples, which pairs the seeds of two entries.
    """

    result: AnyTaskResult
    seeds: list[AnyTaskResult]
    cluster: str
    draw: tuple[int, ...] = ()


def cluster_of(task: str) -> str:
    """Return the name of a task's cluster. A base task shares one with its hard variant.

    `ext-island-none` shares one with `gap-hard-none`, and any other task is alone.
    Only the task's name is used, because an entry's results must not depend on the current task definitions.
    """
    return _BASE_OR_HARD_PREFIX.sub(r"\1-*-", _SAME_FEATURES_AS.get(task, task))


def clusters_of(tasks: Iterable[FinishedTask]) -> list[str]:
    """Return the cluster of each task."""
    return [task.cluster for task in tasks]


def resample_seeds(tasks: Sequence[FinishedTask], metric: Callable[[TaskResult], object]) -> Array:
    """Return each task's mean of a metric in each bootstrap resample of the seeds.

    The shape is (resamples, tasks), with one more axis if the metric returns several numbers.
    """
    values_by_task = [[metric(seed_result) for seed_result in task.seeds] for task in tasks]
    return bootstrap_seed_means(values_by_task, tasks[0].draw)


def fill_missing_seeds(task: FinishedTask, metric: TaskMetric) -> FinishedTask:
    """Use the task's mean result for any seed that lacks a metric, such as a seed that did not learn."""
    seeds = [task.result if metric(seed_result) is None else seed_result for seed_result in task.seeds]
    return task._replace(seeds=seeds)


def overall_metrics(tasks: Mapping[str, FinishedTask], estimate: OverallCountEstimate | None) -> Overall:
    """Compute the fine-tuning metrics over some tasks, given by name, and attach any early `estimate`."""
    results = {name: task.result for name, task in tasks.items()}
    verdict_counts = {
        verdict: sum(result.verdict == verdict for result in results.values())
        for verdict in _VERDICTS_BEST_FIRST
    }
    # `max` returns the first of equal items, so in this order a tie goes to the worse verdict.
    commonest_verdict = max(reversed(_VERDICTS_BEST_FIRST), key=lambda verdict: verdict_counts[verdict])
    worst_accuracy, worst_accuracy_ci = _mean_with_interval(
        list(tasks.values()), attrgetter("worst_accuracy")
    )
    tasks_with_t_only = [task for task in tasks.values() if task.result.t_only_error is not None]
    t_only_error, t_only_error_ci = _mean_with_interval(tasks_with_t_only, attrgetter("t_only_error"))
    return Overall(
        worst_accuracy=worst_accuracy,
        worst_accuracy_ci=worst_accuracy_ci,
        verdict=commonest_verdict,
        verdicts=verdict_counts,
        counterexamples_needed=overall_counterexamples_needed(results),
        t_only_error=t_only_error,
        t_only_error_ci=t_only_error_ci,
        t_only_tasks=len(tasks_with_t_only),
        unlearned_runs=sum(count_unlearned_runs(result) for result in results.values()),
        estimate=estimate,
    )


def _mean_with_interval(
    tasks: Sequence[FinishedTask], metric: TaskMetric
) -> tuple[float | None, Interval | None]:
    """Return a metric's mean over tasks, and its 95% bootstrap interval if there are enough clusters."""
    mean = mean_if_complete([metric(task.result) for task in tasks])
    clusters = clusters_of(tasks)
    if mean is None or len(set(clusters)) < MIN_TASKS:
        return mean, None
    resampled = resample_seeds([fill_missing_seeds(task, metric) for task in tasks], metric)
    return mean, percentile_interval(weighted_means(resampled, bootstrap_task_weights(clusters)))


def overall_counterexamples_needed(tasks: Mapping[str, TaskResult]) -> CounterexamplesNeeded | None:
    """Combine the counts of some tasks, given by name: a geometric mean for ladders, and a median for sweeps.

    Returns None if no run learned its task or, for sweeps, if at least half of the tasks have a count with no
    upper end, and a seed that did not learn at the highest rate.
    """
    if all(isinstance(task, LadderResult) for task in tasks.values()):
        return overall_ladder_count(tasks)
    failed_tasks = sum(task.is_unsolved() and task.ends_unlearned() for task in tasks.values())
    if 2 * failed_tasks >= len(tasks):
        # The median would be a lower bound that reflects a failure to learn, and not the shortcut.
        return None
    return median_count(task.needed_or_imputed() for task in tasks.values())


def overall_ladder_count(tasks: Mapping[str, TaskResult]) -> CounterexamplesNeeded | None:
    """Return the geometric mean of the counts of some tasks, given by name, or None if no run learned.

    A task in which no run learned enters the mean with its imputed count.
    """
    if not any(task.counterexamples_needed for task in tasks.values()):
        return None
    counts = {name: task.needed_or_imputed() for name, task in tasks.items()}
    return geometric_mean_count({name: needed for name, needed in counts.items() if needed})


def geometric_mean_count(counts: Mapping[str, CounterexamplesNeeded]) -> CounterexamplesNeeded:
    """Return the geometric mean of counts, given by task name, with a 95% confidence interval.

    The mean is that of log2(1 + count), converted back. The interval is Student's on that scale, over
    clusters of related tasks. With fewer than three clusters, there is no interval and no `most`. If any
    task's count has no upper end, the mean is only a lower bound, and has no `most` either.
    """
    log_counts = [count_to_log2(needed.fewest()) for needed in counts.values()]
    clusters = [cluster_of(name) for name in counts]
    count = round(log2_to_count(fmean(log_counts)))
    is_lower_bound = any(needed.most is None for needed in counts.values())
    if len(set(clusters)) < MIN_TASKS:
        return CounterexamplesNeeded(count=count, least=count if is_lower_bound else 0, most=None)
    log_low, log_high = estimate_mean(log_counts, clusters).interval
    low = round(max(0, log2_to_count(log_low)), 1)
    high = round(max(0, log2_to_count(log_high)), 1)
    most = None if is_lower_bound else math.ceil(high)
    return CounterexamplesNeeded(count=count, least=math.floor(low), most=most, interval=(low, high))


def median_count(counts: Iterable[CounterexamplesNeeded | None]) -> CounterexamplesNeeded | None:
    """Return the medians of `count`, `least` and `most` over the tasks that have a result, if any has.

    A `count` or `most` of None counts as higher than any number. Of two middle values, the higher is taken.
    """
    present = [needed for needed in counts if needed]
    if not present:
        return None
    return CounterexamplesNeeded(
        count=_median_with_none_last([needed.count for needed in present]),
        least=median_high(needed.least for needed in present),
        most=_median_with_none_last([needed.most for needed in present]),
    )


def _median_with_none_last(values: Sequence[int | None]) -> int | None:
    median = median_high(math.inf if value is None else value for value in values)
    return None if median == math.inf else int(median)


def task_mdl_ratio(task: TaskResult) -> float | None:
    """Return MDL(s) / MDL(t), if both are known. Above 1, the right feature is easier than the shortcut."""
    if task.mdl_s_bits is None or task.mdl_t_bits is None:
        return None
    return task.mdl_s_bits / max(task.mdl_t_bits, _MIN_BITS)


def extractability_measures(s_bits: Array, t_bits: Array) -> dict[str, Array]:
    """Compute the four predictors of `Correlations` from the shortcut's and right feature's codelengths."""
    return {
        "ratio": s_bits / np.maximum(t_bits, _MIN_BITS),
        "difference": s_bits - t_bits,
        "target": t_bits,
        "spurious": s_bits,
    }


class _Outcome(NamedTuple):
    """A fine-tuning metric that the codelengths are correlated with.

    Attributes:
        observed: Returns its value for one task.
        resampled: Returns its value for each bootstrap resample of the seeds and each task.
    """

    observed: Callable[[AnyTaskResult], float | None]
    resampled: Callable[[Sequence[FinishedTask]], Array]


def _resample_s_rate_star(tasks: Sequence[FinishedTask]) -> Array:
    """Bootstrap the paper's s-rate* over seeds: the lowest rate of counterexamples with F above `SOLVED_F`.

    Returns:
        An array of resamples by tasks. It holds the index of that rate, which ranks the tasks in the same
        order as the rate does, or infinity if no rate is enough.
    """
    solved = resample_seeds(tasks, lambda task: [result.f for result in task.rates]) > SOLVED_F
    return np.where(solved.any(axis=-1), solved.argmax(axis=-1), math.inf)


_MEAN_F = _Outcome(attrgetter("mean_f"), lambda tasks: resample_seeds(tasks, attrgetter("mean_f")))
_LOG_COUNT = _Outcome(log2_of_task_count, lambda tasks: resample_seeds(tasks, log2_of_task_count))
_S_RATE_STAR = _Outcome(attrgetter("s_rate_star"), _resample_s_rate_star)


def main_correlations(tasks: Sequence[FinishedTask]) -> Correlations:
    """Correlate the probes' codelengths with mean F, over those of the tasks that are kept."""
    return _correlate([task for task in tasks if task.result.kept])


def other_correlations(tasks: Sequence[FinishedTask], header: EntryHeader) -> OtherCorrelations:
    """Compute the variants of the main correlations that apply under an entry's protocol."""
    kept = [task for task in tasks if task.result.kept]
    unfiltered = _correlate(tasks)
    auc = None
    if header.protocol.settings_for(header.model.kind).validation_rows > 0:
        auc = _correlate(kept, bits_fields=("auc_s_bits", "auc_t_bits"))
    if header.uses_ladder:
        with_count = _correlate(kept, _LOG_COUNT)
        return OtherCorrelations(
            unfiltered=unfiltered, auc=auc, s_rate_star=None, counterexamples_needed=with_count
        )
    learned = _correlate([task for task in kept if not count_unlearned_runs(task.result)])
    return OtherCorrelations(
        unfiltered=unfiltered, auc=auc, s_rate_star=_correlate(kept, _S_RATE_STAR), learned=learned
    )


def _correlate(
    tasks: Sequence[FinishedTask],
    outcome: _Outcome = _MEAN_F,
    bits_fields: tuple[str, str] = ("mdl_s_bits", "mdl_t_bits"),
) -> Correlations:
    """Correlate each of the four extractability measures with a fine-tuning outcome.

    Args:
        tasks: The tasks. One that lacks either of `bits_fields`, or its mean F, is left out.
        outcome: The fine-tuning metric. A task for which it is None ranks above all others.
        bits_fields: The fields of `TaskResult` that say how hard the shortcut and the right feature are.
    """
    get_bits = attrgetter(*bits_fields)
    tasks = [task for task in tasks if None not in get_bits(task.result) and task.result.mean_f is not None]
    s_bits, t_bits = np.array([get_bits(task.result) for task in tasks]).reshape(-1, 2).T
    outcomes = []
    for task in tasks:
        value = outcome.observed(task.result)
        outcomes.append(math.inf if value is None else value)

    resamples: dict[str, tuple[Array, Array]] = {}
    if tasks and len(tasks[0].seeds) > 1:
        resampled_s_bits, resampled_t_bits = np.moveaxis(resample_seeds(tasks, get_bits), -1, 0)
        resampled_outcomes = outcome.resampled(tasks)
        for name, resampled_measure in extractability_measures(resampled_s_bits, resampled_t_bits).items():
            resamples[name] = (resampled_measure, resampled_outcomes)

    correlations = {
        name: spearman(measure.tolist(), outcomes, resamples.get(name), clusters_of(tasks))
        for name, measure in extractability_measures(s_bits, t_bits).items()
    }
    return Correlations(**correlations)

"""Paired significance tests over tasks: between two models' metrics, and between two correlations.

Both sides of a test are measured on the same tasks. Tasks that share their right feature and their shortcut
form a *cluster*, and count as one independent observation. A task's *count* is the number of counterexamples
that a model needs on it, and *F* is its macro F1 after fine-tuning.

The module ends with per-task metrics for these comparisons. The `penalized_` ones limit the score of a run
that did not learn its task, which could otherwise look good.
"""

import math
from collections.abc import Sequence
from operator import attrgetter, not_
from typing import Literal

import numpy as np
from pydantic import BaseModel, Field

from pib_bench.results.base import is_absent
from pib_bench.results.metrics import Correlation, LadderResult, TaskResult
from pib_bench.runs.aggregate import (
    FinishedTask,
    TaskMetric,
    clusters_of,
    extractability_measures,
    fill_missing_seeds,
    resample_seeds,
)
from pib_bench.runs.counts import log2_of_task_count, log2_to_count
from pib_bench.runs.kind import mean_if_complete
from pib_bench.runs.ladder import MEAN_S_ONLY_ERROR
from pib_bench.runs.verdicts import SHORTCUT_F, any_seed_unlearned, s_only_error_counting_failures
from pib_bench.stats.correlation import MIN_SHOWN_TASKS, MIN_TASKS, drop_undefined_resamples, spearman_rho
from pib_bench.stats.estimates import Interval, estimate_mean
from pib_bench.stats.resampling import (
    Array,
    bootstrap_task_weights,
    holm_adjusted,
    percentile_interval,
    sign_flip_p,
    weighted_means,
)

SIGNIFICANCE_LEVEL = 0.05
# Results are rounded far below any noise, but above the last digits, in which machines differ.
_DECIMALS = 9

Side = Literal["a", "b"]
# For each task, the result of model `a` and the result of model `b`.
_TaskPairs = Sequence[tuple[FinishedTask, FinishedTask]]


class Difference(BaseModel):
    """The difference between two values of a metric on the same tasks, with a paired significance test.

    Attributes:
        a: The first value.
        b: The second value.
        difference: `a` minus `b`, or their difference on a log2 scale if `in_doublings` is true.
        interval: The 95% confidence interval of the difference, over clusters of related tasks. It is
            Student's t interval for ladders' counts, and otherwise from a bootstrap, which also resamples
            seeds that the tasks share. None if there is no test, as with too few clusters.
        p: The two-sided p-value for this pair alone. It is from a sign-flip permutation test over clusters
            for a mean, and from the bootstrap for a correlation. None if there is no test.
        p_adjusted: The p-value after Holm's correction for the pairs of entries that were compared on this
            metric. It equals `p` where no pairs of entries are compared.
        tasks: The number of tasks that both values are based on.
        clusters: The number of clusters that those tasks form. A base task and its hard variant count as one.
        in_doublings: Whether `a` and `b` are geometric means, and `difference` and `interval` are on a log2
            scale. A difference of 1 then means about twice as many, and -1 about half as many.
        lower_bounds: Which of `a` and `b` are only lower bounds, because in some task and seed the error did
            not fall to 10% and stay there.
        unlearned: Which of `a` and `b` had no run that learned its task. Such a value is imputed, and is not
            a measured count.
    """

    a: float
    b: float
    difference: float
    interval: tuple[float, float] | None
    p: float | None
    p_adjusted: float | None
    tasks: int
    clusters: int | None = Field(default=None, exclude_if=is_absent)
    in_doublings: bool = Field(default=False, exclude_if=not_)
    lower_bounds: list[Side] = Field(default=[], exclude_if=not_)
    unlearned: list[Side] = Field(default=[], exclude_if=not_)

    @property
    def unadjusted_sign(self) -> int:
        """1 if `a` is significantly higher, -1 if it is lower, else 0. Both `p` and `interval` must agree."""
        return self._sign(self.p)

    @property
    def sign(self) -> int:
        """1 if `a` is significantly higher, -1 if lower, else 0. `p_adjusted` and `interval` must agree."""
        return self._sign(self.p_adjusted)

    @property
    def smaller_is_a_bound(self) -> bool:
        """Whether the smaller value is only a lower bound, so that it may really be the larger one."""
        smaller_side = "a" if self.difference < 0 else "b"
        return smaller_side in self.lower_bounds

    def _sign(self, p: float | None) -> int:
        if self.interval is None or p is None or p >= SIGNIFICANCE_LEVEL:
            return 0
        low, high = self.interval
        if low > 0 and self.difference > 0:
            return 1
        if high < 0 and self.difference < 0:
            return -1
        return 0


def _make_difference(
    a: float, b: float, clusters: Sequence[str], interval: Interval | None = None, p: float | None = None
) -> Difference:
    """Build a rounded `Difference`, given each task's cluster. Its p-value is not yet adjusted."""
    if interval is not None:
        interval = (round(interval[0], _DECIMALS), round(interval[1], _DECIMALS))
    return Difference(
        a=round(float(a), _DECIMALS),
        b=round(float(b), _DECIMALS),
        difference=round(float(a - b), _DECIMALS),
        interval=interval,
        p=p,
        p_adjusted=p,
        tasks=len(clusters),
        clusters=len(set(clusters)),
    )


def apply_holm_correction(differences: Sequence[Difference]) -> None:
    """Set `p_adjusted` in place on each difference that has a p-value, correcting for their number."""
    tested = [difference for difference in differences if difference.p is not None]
    adjusted_p_values = holm_adjusted([difference.p or 0 for difference in tested])
    for difference, p_adjusted in zip(tested, adjusted_p_values, strict=True):
        difference.p_adjusted = p_adjusted


def mean_difference(pairs: _TaskPairs, metric: TaskMetric) -> Difference | None:
    """Test the difference between two models' means of a metric, over the tasks on which both have it.

    The interval is from a cluster bootstrap, and the p-value from a sign-flip permutation test. A seed that
    lacks the metric is given its task's value.

    Args:
        pairs: For each task, the results of the two models.
        metric: Reads the metric from a task's result.

    Returns:
        The difference, which has no interval or p-value if there are too few clusters of tasks. None if the
        models share no task with the metric.
    """
    pairs = _pairs_with_metric(pairs, metric)
    if not pairs:
        return None
    tasks_a = [fill_missing_seeds(task, metric) for task, _ in pairs]
    tasks_b = [fill_missing_seeds(task, metric) for _, task in pairs]
    values_a = _means_over_seeds(tasks_a, metric)
    values_b = _means_over_seeds(tasks_b, metric)
    clusters = clusters_of(tasks_a)
    if len(set(clusters)) < MIN_TASKS:
        return _make_difference(values_a.mean(), values_b.mean(), clusters)
    resampled_differences = resample_seeds(tasks_a, metric) - resample_seeds(tasks_b, metric)
    interval = percentile_interval(weighted_means(resampled_differences, bootstrap_task_weights(clusters)))
    p = sign_flip_p(values_a - values_b, clusters)
    return _make_difference(values_a.mean(), values_b.mean(), clusters, interval, p)


def _pairs_with_metric(pairs: _TaskPairs, metric: TaskMetric) -> _TaskPairs:
    return [(a, b) for a, b in pairs if metric(a.result) is not None and metric(b.result) is not None]


def _means_over_seeds(tasks: Sequence[FinishedTask], metric: TaskMetric) -> Array:
    """Return each task's mean of its seeds' own values, as the bootstrap computes it.

    The task's overall value would differ for a metric that is not a mean, such as a count, and could then lie
    outside its own confidence interval.
    """
    means = [mean_if_complete([metric(seed_result) for seed_result in task.seeds]) for task in tasks]
    return np.array(means, dtype=float)


def count_difference(pairs: _TaskPairs) -> Difference | None:
    """Test the difference between the numbers of counterexamples that two models need.

    Ladders are compared by their geometric means, and anything else by arithmetic means. A task without a
    count enters with its lower bound or its imputed count.

    Args:
        pairs: For each task, the results of the two models.

    Returns:
        The difference, or None if the models share no task with a count. It has no interval or p-value where
        the counts are not comparable, as when one model learned no task.
    """
    difference: Difference | None
    if all(isinstance(a.result, LadderResult) and isinstance(b.result, LadderResult) for a, b in pairs):
        difference = _log_count_difference(pairs)
    else:
        difference = mean_difference(pairs, TaskResult.fewest_needed)
    if difference is None:
        return None

    pairs = _pairs_with_metric(pairs, TaskResult.fewest_needed)
    results_by_side: dict[Side, list[TaskResult]] = {
        "a": [task.result for task, _ in pairs],
        "b": [task.result for _, task in pairs],
    }
    for side, results in results_by_side.items():
        if any(result.is_unsolved() for result in results):
            difference.lower_bounds.append(side)
        if not any(result.counterexamples_needed for result in results):
            difference.unlearned.append(side)

    # A lower bound from only a few counterexamples, such as fit in a prompt, is no evidence against a count
    # that was measured with many more.
    tried_different_maxima = not difference.in_doublings and any(
        a.result.rates[-1].counterexamples != b.result.rates[-1].counterexamples for a, b in pairs
    )
    if difference.unlearned or (difference.smaller_is_a_bound and tried_different_maxima):
        return difference.model_copy(update={"interval": None, "p": None, "p_adjusted": None})
    return difference


def _log_count_difference(pairs: _TaskPairs) -> Difference:
    """Compare two models' counts on a log scale, with Student's interval as for each overall count alone."""
    log_counts_a = np.array([log2_of_task_count(task.result) for task, _ in pairs])
    log_counts_b = np.array([log2_of_task_count(task.result) for _, task in pairs])
    clusters = clusters_of(task for task, _ in pairs)
    interval = None
    p = None
    if len(set(clusters)) >= MIN_TASKS:
        log_ratios = log_counts_a - log_counts_b
        interval = estimate_mean(log_ratios.tolist(), clusters).interval
        p = sign_flip_p(log_ratios, clusters)
    difference = _make_difference(log_counts_a.mean(), log_counts_b.mean(), clusters, interval, p)
    return difference.model_copy(
        update={
            "a": round(log2_to_count(log_counts_a.mean()), _DECIMALS),
            "b": round(log2_to_count(log_counts_b.mean()), _DECIMALS),
            "in_doublings": True,
        }
    )


def is_significant_correlation(correlation: Correlation) -> bool:
    """Return whether a correlation's p-value is below 0.05, and any confidence interval excludes 0."""
    if correlation.p is None or correlation.p >= SIGNIFICANCE_LEVEL:
        return False
    if correlation.ci is None:
        return True
    low, high = correlation.ci
    return low * high > 0


def ratio_rho_difference(pairs: _TaskPairs) -> Difference | None:
    """Test two models' difference in predictability: the rank correlation of MDL(s) / MDL(t) with mean F.

    Args:
        pairs: For each task, the results of the two models. Only tasks that are `kept` for both are used,
            which are those whose probes learned both features.

    Returns:
        The difference, or None if fewer than eight tasks are kept or a correlation is undefined.
    """
    kept_pairs = [(a, b) for a, b in pairs if a.result.kept and b.result.kept]
    if len(kept_pairs) < MIN_SHOWN_TASKS:
        return None
    tasks_a = [task for task, _ in kept_pairs]
    tasks_b = [task for _, task in kept_pairs]
    rhos_a = _observed_and_resampled_rhos(tasks_a, "ratio")
    rhos_b = _observed_and_resampled_rhos(tasks_b, "ratio")
    return _rho_difference(rhos_a, rhos_b, clusters_of(tasks_a))


def ratio_advantage(tasks: Sequence[FinishedTask]) -> dict[str, Difference]:
    """Test whether the ratio MDL(s) / MDL(t) predicts one model's mean F better than either codelength alone.

    Returns:
        The ratio's rank correlation minus that of MDL(s), under the key `spurious`, and minus that of
        -MDL(t), under `target`. MDL(t) is negated because a harder right feature should lower F. A key is
        missing if a correlation is undefined, or fewer than eight tasks are `kept`. The p-values are not
        corrected for there being two tests.
    """
    kept = [task for task in tasks if task.result.kept]
    if len(kept) < MIN_SHOWN_TASKS:
        return {}
    ratio_rhos = _observed_and_resampled_rhos(kept, "ratio")
    single_codelength_rhos = {
        "spurious": _observed_and_resampled_rhos(kept, "spurious"),
        # A harder right feature should lower F, so this correlation is negated.
        "target": -_observed_and_resampled_rhos(kept, "target"),
    }
    advantages = {}
    for name, rhos in single_codelength_rhos.items():
        difference = _rho_difference(ratio_rhos, rhos, clusters_of(kept))
        if difference:
            advantages[name] = difference
    return advantages


def _observed_and_resampled_rhos(tasks: Sequence[FinishedTask], measure: str) -> Array:
    """Return the rank correlation of mean F with one of the `extractability_measures`.

    The first element is the observed correlation, and the others are those of the bootstrap resamples.
    """
    get_values = attrgetter("mdl_s_bits", "mdl_t_bits", "mean_f")
    observed = np.array([get_values(task.result) for task in tasks])
    values = np.concatenate([observed[None], resample_seeds(tasks, get_values)])
    s_bits, t_bits, mean_f = np.moveaxis(values, -1, 0)
    weights = np.concatenate([np.ones((1, len(tasks))), bootstrap_task_weights(clusters_of(tasks))])
    return spearman_rho(extractability_measures(s_bits, t_bits)[measure], mean_f, weights)


def _rho_difference(rhos_a: Array, rhos_b: Array, clusters: Sequence[str]) -> Difference | None:
    """Test two results of `_observed_and_resampled_rhos` against each other with a paired bootstrap."""
    differences = rhos_a - rhos_b
    if math.isnan(differences[0]):
        return None
    resampled = drop_undefined_resamples(differences[1:].round(_DECIMALS))
    if resampled is None:
        return _make_difference(rhos_a[0], rhos_b[0], clusters)
    smaller_tail = min(np.sum(resampled <= 0), np.sum(resampled >= 0))
    p = min(1, float(2 * (1 + smaller_tail) / (1 + len(resampled))))
    return _make_difference(rhos_a[0], rhos_b[0], clusters, percentile_interval(resampled), p)


def penalized_s_only_error(task: TaskResult) -> float | None:
    """Return a task's mean `s_only` error over its rates or rungs, with 100% where a run did not learn.

    In a sweep, one such seed gives the whole rate 100%. A rung that a ladder skipped takes the error of the
    nearest one below.
    """
    if isinstance(task, LadderResult):
        return task.other_figures[MEAN_S_ONLY_ERROR]
    return mean_if_complete([s_only_error_counting_failures(rate) for rate in task.rates])


def penalized_mean_f(task: TaskResult) -> float | None:
    """Return a task's mean macro F1 over its rates, with a cap on the score of runs that did not learn.

    A sweep's own `mean_f` follows the paper, and takes every run as it is. Here, a rate at which a run did
    not learn scores at most as much as following the shortcut, and 0 if the run diverged. A ladder's `mean_f`
    already allows for such runs.
    """
    if isinstance(task, LadderResult):
        return task.mean_f
    scores = []
    for rate in task.rates:
        ceiling = SHORTCUT_F if any_seed_unlearned(rate) else 1
        scores.append(min(rate.f or 0, ceiling))
    return mean_if_complete(scores)


def mean_f_zero_if_diverged(task: TaskResult) -> float | None:
    """Return a task's mean macro F1 over its rates, with 0 for a rate at which a run diverged."""
    return mean_if_complete([rate.f or 0 for rate in task.rates])

"""Spearman's rank correlation over tasks, with a p-value and a cluster bootstrap confidence interval."""

import itertools
from collections.abc import Sequence
from functools import lru_cache

import numpy as np
from scipy import stats

from pib_bench.results.metrics import Correlation
from pib_bench.stats.estimates import Groups
from pib_bench.stats.resampling import (
    RESAMPLES,
    TAIL,
    Array,
    bootstrap_task_weights,
    cluster_means,
    percentile_interval,
)

# The fewest tasks for which a correlation is computed.
MIN_TASKS = 3
# The fewest tasks for which a table or a plot shows one. Fewer are often in perfect order by chance.
MIN_SHOWN_TASKS = 8
# Up to this many clusters, the p-value is exact. The usual t approximation gives p = 0 for three in order.
_MAX_EXACT_CLUSTERS = 8


def spearman(
    measure: Sequence[float],
    outcome: Sequence[float],
    resamples: tuple[Array, Array] | None = None,
    clusters: Groups = None,
) -> Correlation:
    """Compute Spearman's rank correlation between two metrics of the same tasks.

    Args:
        measure: The first metric of each task, such as how easily its right feature is extracted.
        outcome: The second metric of each task, such as its score after fine-tuning.
        resamples: Both metrics under each bootstrap resample of the seeds, with the shape (resamples,
            tasks). By default, the interval resamples only the tasks.
        clusters: The cluster id of each task. Related tasks share one. By default, all are independent.

    Returns:
        Rho over the tasks, with a 95% interval from a cluster bootstrap. The two-sided p-value is computed
        from the clusters' mean ranks, so that each cluster counts once. If rho is undefined, `reason` says
        why. Even with a rho, the p-value is None if there are under 3 clusters or their mean ranks on either
        metric are all equal, and the interval is None if rho is undefined in over 2.5% of the resamples.
    """
    task_count = len(measure)
    reason = _why_undefined(measure, outcome)
    if reason:
        return Correlation(rho=None, p=None, ci=None, n=task_count, reason=reason)
    if clusters is None:
        clusters = range(task_count)
    measure_ranks = stats.rankdata(measure)
    outcome_ranks = stats.rankdata(outcome)

    measure_by_cluster = tuple(cluster_means(measure_ranks, clusters))
    outcome_by_cluster = tuple(cluster_means(outcome_ranks, clusters))
    p_value = None
    if not _why_undefined(measure_by_cluster, outcome_by_cluster):
        p_value = _p_value(measure_by_cluster, outcome_by_cluster)

    resampled_measure, resampled_outcome = resamples or (measure_ranks, outcome_ranks)
    resampled_rhos = spearman_rho(resampled_measure, resampled_outcome, bootstrap_task_weights(clusters))
    defined_rhos = drop_undefined_resamples(resampled_rhos)
    interval = None if defined_rhos is None else percentile_interval(defined_rhos)

    rho = float(spearman_rho(measure_ranks, outcome_ranks))
    return Correlation(rho=rho, p=p_value, ci=interval, n=task_count)


def spearman_rho(x: Array, y: Array, weights: Array | None = None) -> Array:
    """Compute Spearman's rho along the last axis. It is NaN where `x` or `y` is constant.

    `weights` says how many times each pair of values occurs, as in a bootstrap resample. By default, once.
    """
    if weights is None:
        weights = np.ones(x.shape[-1])
    x_ranks = _centred_ranks(x, weights)
    y_ranks = _centred_ranks(y, weights)
    with np.errstate(invalid="ignore"):
        x_squares = (weights * x_ranks * x_ranks).sum(-1)
        y_squares = (weights * y_ranks * y_ranks).sum(-1)
        cross_products = (weights * x_ranks * y_ranks).sum(-1)
        rho: Array = np.clip(cross_products / np.sqrt(x_squares * y_squares), -1, 1)
    return rho


def drop_undefined_resamples(statistics: Array) -> Array | None:
    """Remove the NaNs from a bootstrap distribution. Rho is NaN in a resample whose values are constant.

    Returns:
        The remaining values, or None if more than 2.5% were NaN. That many could fill a whole tail of the
        95% interval, so the remaining values would give an interval that is too narrow.
    """
    defined = statistics[~np.isnan(statistics)]
    if len(defined) < RESAMPLES * (1 - TAIL):
        return None
    return defined


def _why_undefined(measure: Sequence[float], outcome: Sequence[float]) -> str | None:
    """Return the reason why these values have no rank correlation, or None if they have one."""
    if len(measure) < MIN_TASKS:
        return f"it takes at least {MIN_TASKS} tasks, not {len(measure)}"
    if len(set(measure)) == 1:
        return "the measure is the same on every task"
    if len(set(outcome)) == 1:
        return "the outcome is the same on every task"
    return None


# Cached, because an entry is recomputed after every run, while the ranks change only when a task finishes.
@lru_cache(maxsize=32)
def _p_value(x: tuple[float, ...], y: tuple[float, ...]) -> float:
    """Return rho's two-sided p-value, by an exact permutation test or, for over 8 pairs, by a t test."""
    if len(x) > _MAX_EXACT_CLUSTERS:
        return float(stats.spearmanr(x, y).pvalue)
    permutations = np.array(list(itertools.permutations(y)))
    absolute_rhos = np.abs(spearman_rho(np.array(x), permutations))
    # The first permutation is the observed order.
    return float(np.mean(absolute_rhos >= absolute_rhos[0] - 1e-12))


def _centred_ranks(values: Array, weights: Array) -> Array:
    """Return each value's rank minus the mean rank, where tied values share their average rank.

    That equals half of the total weight below the value, minus half of the total weight above it.
    """
    as_column = values[..., :, None]
    as_row = values[..., None, :]
    signs = (as_column > as_row).astype(np.int8) - (as_column < as_row)
    ranks: Array = np.einsum("...ij,...j->...i", signs, weights) / 2
    return ranks

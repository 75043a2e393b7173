"""The cluster bootstrap and the sign-flip permutation test, for results over the benchmark's tasks.

Tasks that share their features, such as a base task and its hard variant, form a cluster. A cluster is one
piece of evidence, so it is resampled, or has its sign flipped, as a whole. Every random draw is seeded, so
intervals and p-values are reproducible.
"""

from collections import defaultdict
from collections.abc import Hashable, Sequence
from functools import lru_cache
from statistics import fmean

import numpy as np
from numpy.typing import NDArray

from pib_bench._util.hashing import seeded_random
from pib_bench.stats.estimates import Groups

Array = NDArray[np.float64]
RESAMPLES = 2000
# The probability in each tail of a 95% interval.
TAIL = 0.025
# Means are rounded as the stored results are, so that floating-point noise does not break ties.
_DECIMALS = 12
_MAX_EXACT_CLUSTERS = 20
_MONTE_CARLO_FLIPS = 20_000


def bootstrap_task_weights(clusters: Sequence[Hashable]) -> Array:
    """Draw the resamples of a cluster bootstrap, which samples whole clusters of tasks with replacement.

    The same `clusters` always get the same draws, so the resamples of two models are paired.

    Args:
        clusters: The cluster id of each task.

    Returns:
        How many times each task was drawn, with the shape (resamples, tasks).
    """
    index_of_cluster = {cluster: index for index, cluster in enumerate(dict.fromkeys(clusters))}
    cluster_count = len(index_of_cluster)
    drawn_clusters = _resample_indices(("bootstrap", cluster_count), cluster_count)
    task_clusters = [index_of_cluster[cluster] for cluster in clusters]
    weights: Array = (drawn_clusters[..., None] == task_clusters).sum(axis=1, dtype=float)
    return weights


def bootstrap_seed_means(
    by_task_and_seed: Sequence[Sequence[object]] | Array, draw: tuple[int, ...] = ()
) -> Array:
    """Bootstrap the training seeds, and return each task's mean over the seeds of each resample.

    Within a resample, all tasks get the same seeds. Unless a recipe sets `seed_by_task`, a seed initializes
    the same head in every task, so its effect does not average out over tasks.

    Args:
        by_task_and_seed: A metric with the shape (tasks, seeds). Any further axes are kept.
        draw: Selects the random stream. Calls with the same `draw` and number of seeds get the same
            resamples, and so are paired.

    Returns:
        The means, with the shape (resamples, tasks).
    """
    values = np.array(by_task_and_seed, dtype=float)
    seed_count = values.shape[1]
    drawn_seeds = _resample_indices(("seeds", 1, seed_count, *draw), seed_count)
    means: Array = values[:, drawn_seeds].mean(axis=2).swapaxes(0, 1)
    if seed_count == 1:
        return means
    return means.round(_DECIMALS)


def weighted_means(values: Array, weights: Array) -> Array:
    """Return the mean over tasks in each bootstrap resample.

    Args:
        values: Each task's metric in each resample, from `bootstrap_seed_means`.
        weights: How many times each resample drew each task, from `bootstrap_task_weights`.
    """
    means: Array = np.average(values, axis=1, weights=weights).round(_DECIMALS)
    return means


def percentile_interval(statistics: Array) -> tuple[float, float]:
    """Return the 95% percentile bootstrap interval, given the statistic's value in each resample."""
    low, high = np.percentile(statistics, [100 * TAIL, 100 - 100 * TAIL])
    return float(low), float(high)


@lru_cache(maxsize=16)
def _resample_indices(seed_labels: tuple[object, ...], size: int) -> NDArray[np.int64]:
    """Draw `size` indices below `size` with replacement, once for each resample."""
    rng = seeded_random(*seed_labels)
    return np.array([[int(rng.random() * size) for _ in range(size)] for _ in range(RESAMPLES)])


def sign_flip_p(differences: Sequence[float] | Array, clusters: Groups = None) -> float:
    """Return the two-sided p-value of a paired sign-flip permutation test that the mean difference is 0.

    It is the fraction of sign assignments whose sum is at least as far from 0 as the observed sum. The test
    is exact for up to 20 clusters with a non-zero difference, and a Monte Carlo estimate beyond that.

    Args:
        differences: The difference between two models on each task.
        clusters: The cluster id of each task. The differences in a cluster flip their signs together.
    """
    if clusters is not None:
        differences = [sum(members) for members in _split_by_cluster(differences, clusters)]
    nonzero = np.array([difference for difference in differences if difference])
    # Slightly below the observed sum, so that a tie counts despite rounding.
    threshold = abs(nonzero.sum()) - 1e-9 * np.abs(nonzero).sum()
    if len(nonzero) <= _MAX_EXACT_CLUSTERS:
        return _exact_sign_flip_p(nonzero, threshold)

    rng = seeded_random("signs", len(nonzero))
    signs = np.sign([[rng.random() - 0.5 for _ in nonzero] for _ in range(_MONTE_CARLO_FLIPS)])
    extreme_count = np.sum(np.abs(signs @ nonzero) >= threshold)
    return float((1 + extreme_count) / (1 + _MONTE_CARLO_FLIPS))


def _exact_sign_flip_p(differences: Array, threshold: float) -> float:
    """Return the fraction of all sign assignments whose sum has an absolute value of `threshold` or more."""
    # Meet in the middle: 20 differences need 2 x 1,024 sums, and not a million.
    first_half, second_half = np.array_split(differences, 2)
    first_sums = np.sort(_all_signed_sums(first_half))
    second_sums = np.sort(_all_signed_sums(second_half))
    upper_tail_counts = len(second_sums) - np.searchsorted(second_sums, threshold - first_sums)
    # The distribution is symmetric, so the lower tail is as large as the upper one.
    return min(1.0, float(2 * upper_tail_counts.sum() / (len(first_sums) * len(second_sums))))


def _all_signed_sums(values: Array) -> Array:
    """Return the sum of the values under every assignment of signs to them."""
    sums = np.zeros(1)
    for value in values:
        sums = np.concatenate([sums + value, sums - value])
    return sums


def holm_adjusted(p_values: Sequence[float]) -> list[float]:
    """Adjust p-values for multiple comparisons by the Holm-Bonferroni method, and keep their order."""
    adjusted = list(p_values)
    ascending = sorted(range(len(p_values)), key=lambda index: p_values[index])
    running_max = 0.0
    for rank, index in enumerate(ascending):
        remaining_tests = len(p_values) - rank
        running_max = max(running_max, min(1, remaining_tests * p_values[index]))
        adjusted[index] = running_max
    return adjusted


def cluster_means(values: Sequence[float] | Array, clusters: Sequence[Hashable]) -> list[float]:
    """Return the mean of the values in each cluster, in the order in which the clusters first appear."""
    return [fmean(members) for members in _split_by_cluster(values, clusters)]


def _split_by_cluster(values: Sequence[float] | Array, clusters: Sequence[Hashable]) -> list[list[float]]:
    members = defaultdict(list)
    for value, cluster in zip(values, clusters, strict=True):
        members[cluster].append(value)
    return list(members.values())

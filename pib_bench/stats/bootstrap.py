"""Resample clusters of tasks, and seeds, for 95% percentile intervals."""

from collections.abc import Hashable, Sequence
from functools import lru_cache

import numpy as np
from numpy.typing import NDArray

from pib_bench._util.hashing import seeded_random

RESAMPLES = 2000
TAIL = 0.025
_DECIMALS = 12
Array = NDArray[np.float64]


def cluster_weights(clusters: Sequence[Hashable]) -> Array:
    """Resample whole clusters of tasks.

    Args:
        clusters: Each task's cluster.

    Returns:
        For each resample, how many times each task was drawn. The same clusters get the same draws, so that
        two results stay paired.
    """
    numbers = {cluster: number for number, cluster in enumerate(dict.fromkeys(clusters))}
    drawn = _draws(("bootstrap", len(numbers)), len(numbers), len(numbers))
    weights: Array = (drawn[..., None] == [numbers[cluster] for cluster in clusters]).sum(axis=1, dtype=float)
    return weights


def seed_means(by_task_and_seed: Sequence[Sequence[object]] | Array, draw: tuple[int, ...] = ()) -> Array:
    """Return, for each resample and each task, the mean over the seeds drawn.

    The draw of seeds is shared by a resample's tasks: a seed starts the same head in all of them, so its
    luck does not average away. Results with as many seeds and the same `draw` get the same seeds.
    """
    values = np.array(by_task_and_seed, dtype=float)
    seeds = values.shape[1]
    drawn = _draws(("seeds", 1, seeds, *draw), seeds, seeds)
    means: Array = values[:, drawn].mean(axis=2).swapaxes(0, 1)
    # Rounded as the results are, so that equal means stay tied.
    return means if seeds == 1 else means.round(_DECIMALS)


def weighted_means(values: Array, weights: Array) -> Array:
    """Return each resample's mean over its tasks, from `seed_means` and `cluster_weights`."""
    means: Array = np.average(values, axis=1, weights=weights).round(_DECIMALS)
    return means


@lru_cache(maxsize=16)
def _draws(labels: tuple[object, ...], choices: int, each: int) -> NDArray[np.int64]:
    rng = seeded_random(*labels)
    return np.array([[int(rng.random() * choices) for _ in range(each)] for _ in range(RESAMPLES)])


def percentiles(statistics: Array) -> tuple[float, float]:
    low, high = np.percentile(statistics, [100 * TAIL, 100 - 100 * TAIL])
    return float(low), float(high)

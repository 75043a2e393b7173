"""Resample tasks and seeds, for 95% percentile intervals."""

from collections.abc import Sequence
from functools import lru_cache

import numpy as np
from numpy.typing import NDArray

from pib_bench._util.stable import seeded

RESAMPLES = 2000
TAIL = 0.025
Array = NDArray[np.float64]


def resampled(by_task_and_seed: Sequence[Sequence[object]] | Array, draw: tuple[int, ...] = ()) -> Array:
    """Return, for each resample and each task drawn in it, the mean over the seeds drawn.

    The draw of seeds is shared by a resample's tasks: a seed starts the same head in all of them, so its
    luck does not average away.
    Figures with as many tasks and seeds get the same draws, so they stay paired.
    Those with another `draw` share the draws of tasks alone.
    """
    values = np.array(by_task_and_seed, dtype=float)
    tasks, seeds = values.shape[:2]
    drawn_tasks = _draws(("bootstrap", tasks), tasks, tasks)
    drawn_seeds = _draws(("seeds", 1, seeds, *draw), seeds, seeds)[:, None]
    # Rounded as the figures are, so that equal means stay tied.
    means: Array = values[drawn_tasks[..., None], drawn_seeds].mean(axis=2)
    return means if seeds == 1 else means.round(12)


@lru_cache(maxsize=16)
def _draws(labels: tuple[object, ...], choices: int, each: int) -> NDArray[np.int64]:
    rng = seeded(*labels)
    return np.array([[int(rng.random() * choices) for _ in range(each)] for _ in range(RESAMPLES)])


def percentiles(statistics: Array) -> tuple[float, float]:
    low, high = np.percentile(statistics, [100 * TAIL, 100 - 100 * TAIL])
    return float(low), float(high)

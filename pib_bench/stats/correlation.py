"""Spearman's rank correlation over tasks, with a p-value and a bootstrap interval."""

import itertools
from collections.abc import Sequence
from functools import lru_cache

import numpy as np
from scipy import stats

from pib_bench.results.parts import Correlation
from pib_bench.stats.bootstrap import RESAMPLES, TAIL, Array, cluster_weights, percentiles
from pib_bench.stats.estimates import Groups
from pib_bench.stats.over_tasks import cluster_means

MIN_TASKS = 3
# With fewer, chance often gives a perfect order, so no table or figure shows a correlation.
MIN_SHOWN_TASKS = 8
# The usual t approximation gives p = 0 for three tasks in the right order.
_EXACT_P_UP_TO = 8


def spearman(
    measure: Sequence[float],
    outcome: Sequence[float],
    resamples: tuple[Array, Array] | None = None,
    clusters: Groups = None,
) -> Correlation:
    """Correlate two results of each task.

    Args:
        measure: One result of each task.
        outcome: The other.
        resamples: Both of them under each resample of the seeds, if there are several.
        clusters: Each task's cluster. By default, the tasks are independent.

    Returns:
        Rho over the tasks. Its interval resamples whole clusters, and its p-value is that of the clusters'
        mean ranks, so that each cluster counts once.
    """
    n = len(measure)
    if reason := _why_undefined(measure, outcome):
        return Correlation(rho=None, p=None, ci=None, n=n, reason=reason)
    clusters = range(n) if clusters is None else clusters
    x, y = stats.rankdata(measure), stats.rankdata(outcome)
    cluster_x, cluster_y = (tuple(cluster_means(ranks, clusters)) for ranks in (x, y))
    drawn_x, drawn_y = resamples or (x, y)
    rhos = usable(rho_of(drawn_x, drawn_y, cluster_weights(clusters)))
    return Correlation(
        rho=float(rho_of(x, y)),
        p=None if _why_undefined(cluster_x, cluster_y) else _p_value(cluster_x, cluster_y),
        ci=None if rhos is None else percentiles(rhos),
        n=n,
    )


# An entry is rewritten after every run, but its ranks change only when a task ends.
@lru_cache(maxsize=32)
def _p_value(x: tuple[float, ...], y: tuple[float, ...]) -> float:
    if len(x) > _EXACT_P_UP_TO:
        return float(stats.spearmanr(x, y).pvalue)
    rhos = np.abs(rho_of(np.array(x), np.array(list(itertools.permutations(y)))))
    return float(np.mean(rhos >= rhos[0] - 1e-12))


def usable(statistics: Array) -> Array | None:
    """Drop the constant resamples, which have no rho.

    None if they could fill a tail, since the rest would then give a falsely narrow interval.
    """
    known = statistics[~np.isnan(statistics)]
    return None if len(known) < RESAMPLES * (1 - TAIL) else known


def _why_undefined(measure: Sequence[float], outcome: Sequence[float]) -> str | None:
    if len(measure) < MIN_TASKS:
        return f"it takes at least {MIN_TASKS} tasks, not {len(measure)}"
    if len(set(measure)) == 1:
        return "the measure is the same on every task"
    if len(set(outcome)) == 1:
        return "the outcome is the same on every task"
    return None


def rho_of(x: Array, y: Array, weights: Array | None = None) -> Array:
    """Compute Spearman's rho along the last axis. It is NaN where either side is constant.

    `weights` says how many times each value occurs, and is by default 1.
    """
    weights = np.ones(x.shape[-1]) if weights is None else weights
    a, b = _centred_ranks(x, weights), _centred_ranks(y, weights)
    with np.errstate(invalid="ignore"):
        spread = np.sqrt((weights * a * a).sum(-1) * (weights * b * b).sum(-1))
        rho: Array = np.clip((weights * a * b).sum(-1) / spread, -1, 1)
    return rho


def _centred_ranks(values: Array, weights: Array) -> Array:
    """Return each value's rank less the mean rank: half of how many more lie below it than above."""
    each, other = values[..., :, None], values[..., None, :]
    signs = (each > other).astype(np.int8) - (each < other)
    ranks: Array = np.einsum("...ij,...j->...i", signs, weights) / 2
    return ranks

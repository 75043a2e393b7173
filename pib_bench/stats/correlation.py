"""Spearman's rank correlation over tasks, with a p-value and a bootstrap interval."""

import itertools
from collections.abc import Sequence
from functools import lru_cache

import numpy as np
from scipy import stats

from pib_bench.schema.parts import Correlation
from pib_bench.stats.bootstrap import RESAMPLES, TAIL, Array, percentiles, resampled

MIN_TASKS = 3
# With fewer, chance often gives a perfect order, so no table or figure shows a correlation.
MIN_SHOWN_TASKS = 8
# The usual t approximation gives p = 0 for three tasks in the right order.
_EXACT_P_UP_TO = 8


def spearman(
    measure: Sequence[float], outcome: Sequence[float], resamples: tuple[Array, Array] | None = None
) -> Correlation:
    """Correlate two figures of each task. The interval is over their `resamples`, or else over tasks."""
    n = len(measure)
    if reason := _why_undefined(measure, outcome):
        return Correlation(rho=None, p=None, ci=None, n=n, reason=reason)
    x, y = stats.rankdata(measure), stats.rankdata(outcome)
    drawn = resamples or (resampled(x[:, None]), resampled(y[:, None]))
    return Correlation(rho=float(rho_of(x, y)), p=_p_value(tuple(x), tuple(y)), ci=_interval(*drawn), n=n)


# An entry is rewritten after every run, but its ranks change only when a task ends.
@lru_cache(maxsize=32)
def _p_value(x: tuple[float, ...], y: tuple[float, ...]) -> float:
    if len(x) > _EXACT_P_UP_TO:
        return float(stats.spearmanr(x, y).pvalue)
    rhos = np.abs(rho_of(np.array(x), np.array(list(itertools.permutations(y)))))
    return float(np.mean(rhos >= rhos[0] - 1e-12))


def _interval(x: Array, y: Array) -> tuple[float, float] | None:
    rhos = usable(rho_of(x, y))
    return None if rhos is None else percentiles(rhos)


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


def rho_of(x: Array, y: Array) -> Array:
    """Compute Spearman's rho along the last axis. It is NaN where either side is constant."""
    a, b = (stats.rankdata(values, axis=-1) - (values.shape[-1] + 1) / 2 for values in (x, y))
    with np.errstate(invalid="ignore"):
        rho: Array = np.clip((a * b).sum(-1) / np.sqrt((a * a).sum(-1) * (b * b).sum(-1)), -1, 1)
    return rho

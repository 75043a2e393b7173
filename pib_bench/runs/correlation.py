"""Spearman's rank correlation over tasks, with a p-value and a bootstrap interval."""

import itertools
from collections.abc import Sequence
from functools import lru_cache

import numpy as np
from numpy.typing import NDArray
from scipy import stats

from pib_bench._util.stable import seeded
from pib_bench.schema.entry import Correlation

MIN_TASKS = 3
_RESAMPLES = 2000
_TAIL = 0.025
# The usual t approximation gives p = 0 for three tasks in the right order.
_EXACT_P_UP_TO = 8
Array = NDArray[np.float64]


def spearman(measure: Sequence[float], outcome: Sequence[float]) -> Correlation:
    return _spearman(tuple(measure), tuple(outcome))


# An entry is rewritten after every run, but its correlations change only when a task ends.
@lru_cache(maxsize=32)
def _spearman(measure: tuple[float, ...], outcome: tuple[float, ...]) -> Correlation:
    n = len(measure)
    if reason := _why_undefined(measure, outcome):
        return Correlation(rho=None, p=None, ci=None, n=n, reason=reason)
    x, y = stats.rankdata(measure), stats.rankdata(outcome)
    rho = float(_rho(x, y))
    if n <= _EXACT_P_UP_TO:
        p = np.mean(np.abs(_rho(x, np.array(list(itertools.permutations(y))))) >= abs(rho) - 1e-12)
    else:
        p = stats.spearmanr(x, y).pvalue
    return Correlation(rho=rho, p=float(p), ci=_interval(x, y), n=n)


def _interval(x: Array, y: Array) -> tuple[float, float] | None:
    n = len(x)
    rng = seeded("bootstrap", n)
    picks = np.array([[int(rng.random() * n) for _ in range(n)] for _ in range(_RESAMPLES)])
    picks = picks[(np.ptp(x[picks], axis=1) > 0) & (np.ptp(y[picks], axis=1) > 0)]
    # Constant resamples have no rho. If they could fill a tail, the rest give a falsely narrow interval.
    if len(picks) < _RESAMPLES * (1 - _TAIL):
        return None
    low, high = np.percentile(_rho(x[picks], y[picks]), [100 * _TAIL, 100 - 100 * _TAIL])
    return float(low), float(high)


def _why_undefined(measure: Sequence[float], outcome: Sequence[float]) -> str | None:
    if len(measure) < MIN_TASKS:
        return f"it takes at least {MIN_TASKS} tasks, not {len(measure)}"
    if len(set(measure)) == 1:
        return "the measure is the same on every task"
    if len(set(outcome)) == 1:
        return "the outcome is the same on every task"
    return None


def _rho(x: Array, y: Array) -> Array:
    """Compute Spearman's rho along the last axis."""
    a, b = (stats.rankdata(values, axis=-1) - (values.shape[-1] + 1) / 2 for values in (x, y))
    rho: Array = np.clip((a * b).sum(-1) / np.sqrt((a * a).sum(-1) * (b * b).sum(-1)), -1, 1)
    return rho

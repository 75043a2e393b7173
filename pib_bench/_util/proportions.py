"""Tests and intervals for shares of rows."""

import math

import numpy as np
from scipy.special import logsumexp
from scipy.stats import binomtest, hypergeom

Interval = tuple[float, float]


def log_p(hits: int, rows: int, all_hits: int, all_rows: int) -> float:
    """Return the log of the chance that some rows, drawn at random from all, hold so many hits or more.

    That is Fisher's exact test, one-sided. The log still ranks cues whose chance is too small for a float.
    """
    if not hits:
        return 0.0
    tail = np.arange(hits, min(rows, all_hits) + 1)
    return min(0.0, float(logsumexp(hypergeom.logpmf(tail, all_rows, all_hits, rows))))


def share_interval(hits: int, rows: int) -> Interval:
    """Return Wilson's 95% interval, which holds up with few rows and near 0 or 1."""
    low, high = binomtest(hits, rows).proportion_ci(method="wilson")
    return float(low), float(high)


def gap_interval(first: tuple[int, int], second: tuple[int, int]) -> Interval:
    """Return Newcombe's 95% interval for the first share less the second. Each is given as hits and rows."""
    one, other = first[0] / first[1], second[0] / second[1]
    (one_low, one_high), (other_low, other_high) = share_interval(*first), share_interval(*second)
    return (
        one - other - math.hypot(one - one_low, other_high - other),
        one - other + math.hypot(one_high - one, other - other_low),
    )

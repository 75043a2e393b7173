"""Intervals and tests for shares of rows. Related rows count as fewer, as far as they repeat each other."""

import math
from collections.abc import Sequence
from statistics import fmean

import numpy as np
from numpy.typing import NDArray
from scipy.special import logsumexp
from scipy.stats import hypergeom, norm

from pib_bench.stats.estimates import Estimate, Groups

_Z = float(norm.ppf(0.975))
# Until this many groups' worth of both outcomes say otherwise, a group's rows are taken to go together.
_PRIOR_GROUPS = 2


def effective_rows(marks: Sequence[float], groups: Groups) -> float:
    """Count the independent rows that would tell as much of a share: from the number of groups up to all."""
    if groups is None or len(set(groups)) == len(marks):
        return len(marks)
    numbers = {group: number for number, group in enumerate(dict.fromkeys(groups))}
    places, values = np.array([numbers[group] for group in groups]), np.array(marks, dtype=float)
    sizes, gaps = np.bincount(places), values - values.mean()
    pairs, spread = float(sizes @ (sizes - 1)), float(gaps.var())
    together = (
        float(np.square(np.bincount(places, gaps)).sum() - gaps @ gaps) / (pairs * spread) if spread else 1
    )
    # How many groups like the typical one the rarer outcome would fill. Few say little of the correlation.
    related = sizes[places] > 1
    evidence = spread * related.sum() / sizes[places][related].mean()
    correlation = (evidence * together + _PRIOR_GROUPS) / (evidence + _PRIOR_GROUPS)
    return float(len(marks) / (1 + np.clip(correlation, 0, 1) * pairs / len(marks)))


def share_in(share: float, rows: float, z: float = _Z) -> Estimate:
    """Give a share of so many effective rows Wilson's interval, which holds with few rows and near 0 or 1."""
    middle = (share + z**2 / (2 * rows)) / (1 + z**2 / rows)
    reach = z * math.sqrt(share * (1 - share) / rows + (z / (2 * rows)) ** 2) / (1 + z**2 / rows)
    return Estimate(
        value=share, low=0 if share == 0 else middle - reach, high=1 if share == 1 else middle + reach
    )


def share_of(hits: Sequence[bool], groups: Groups = None) -> Estimate:
    return share_in(fmean(hits), effective_rows(hits, groups))


def gap_between(first: Estimate, second: Estimate) -> Estimate:
    """Estimate one share less that of other rows, with Newcombe's interval."""
    gap = first.value - second.value
    return Estimate(
        value=gap,
        low=gap - math.hypot(first.value - first.low, second.high - second.value),
        high=gap + math.hypot(first.high - first.value, second.value - second.low),
    )


def difference_of_shares(first: Sequence[bool], second: Sequence[bool], groups: Groups = None) -> Estimate:
    """Estimate one share less another on the same rows, with Bonett and Price's interval (2012).

    Unlike Student's, it stays wide where a few rows all agree.
    """
    gaps = [one - other for one, other in zip(first, second, strict=True)]
    rows = effective_rows(gaps, groups)
    up, down = ((gaps.count(side) * rows / len(gaps) + 1) / (rows + 2) for side in (1, -1))
    reach = _Z * math.sqrt((up + down - (up - down) ** 2) / (rows + 2))
    return Estimate(value=fmean(gaps), low=max(-1, up - down - reach), high=min(1, up - down + reach))


def log_p(hits: int, rows: int, all_hits: int, all_rows: int) -> float:
    """Return the log of the chance that some rows, drawn at random from all, hold so many hits or more.

    That is Fisher's exact test, one-sided. The log still ranks cues whose chance is too small for a float.
    """
    if not hits:
        return 0.0
    tail = np.arange(hits, min(rows, all_hits) + 1)
    return min(0.0, float(logsumexp(hypergeom.logpmf(tail, all_rows, all_hits, rows))))


def design_effect(
    first: NDArray[np.bool_],
    second: NDArray[np.bool_],
    groups: NDArray[np.intp] | None,
    strata: NDArray[np.intp] | None = None,
) -> float:
    """Return how many rows count as one in the link between two marks. `groups` numbers related rows.

    It is the link's variance between groups, over that between rows. Rao and Scott divide a chi-squared
    statistic by it, and the log of a small p-value is nearly in proportion to that.
    """
    if groups is None:
        return 1.0
    within = np.zeros(len(first), np.intp) if strata is None else strata
    one, other = (
        mark - (np.bincount(within, mark) / np.bincount(within).clip(1))[within] for mark in (first, second)
    )
    # About 0, which is its mean if there is no link. About its own, a strong link in few groups would vanish.
    link = one * other
    return max(1.0, float(np.square(np.bincount(groups, link)).sum() / np.square(link).sum()))

"""Confidence intervals for a proportion, such as an accuracy, and for the difference between two.

Related rows, such as near-duplicates, carry less information than independent rows. The argument `groups`
gives related rows the same cluster id, and the intervals then use the effective sample size.
"""

import math
from collections.abc import Sequence
from functools import lru_cache
from statistics import fmean

import numpy as np
from scipy.optimize import brentq
from scipy.stats import norm

from pib_bench.stats.association import as_indices
from pib_bench.stats.estimates import Estimate, Groups

_Z_95 = float(norm.ppf(0.975))
# The weight, in clusters, of the prior that all the rows of a cluster have the same outcome.
_PRIOR_CLUSTERS = 2


def effective_sample_size(outcomes: Sequence[float], groups: Groups) -> float:
    """Return the number of independent rows that would estimate the mean outcome as precisely as these do.

    It is the number of rows divided by Kish's design effect, and is at most the number of rows. The
    intraclass correlation is estimated from the outcomes, and shrunk towards 1 where there are few clusters
    to estimate it from or the outcomes hardly vary. It is 1 if they are all equal, and is floored at 0.

    Args:
        outcomes: A number for each row, such as whether it was classified correctly.
        groups: A cluster id for each row, or None if all rows are independent.
    """
    row_count = len(outcomes)
    if groups is None or len(set(groups)) == row_count:
        return row_count
    row_clusters = as_indices(groups)
    cluster_sizes = np.bincount(row_clusters)
    # The number of ordered pairs of different rows that share a cluster.
    related_pairs = float(cluster_sizes @ (cluster_sizes - 1))

    values = np.array(outcomes, dtype=float)
    residuals = values - values.mean()
    variance = float(residuals.var())
    observed_correlation = 1.0
    if variance:
        pair_products = np.square(np.bincount(row_clusters, residuals)).sum() - residuals @ residuals
        observed_correlation = float(pair_products) / (related_pairs * variance)

    # The estimate is weighted by roughly how many clusters of typical size the rarer outcome would fill.
    own_cluster_sizes = cluster_sizes[row_clusters]
    has_relatives = own_cluster_sizes > 1
    weight = variance * has_relatives.sum() / own_cluster_sizes[has_relatives].mean()
    correlation = (weight * observed_correlation + _PRIOR_CLUSTERS) / (weight + _PRIOR_CLUSTERS)
    design_effect = 1 + np.clip(correlation, 0, 1) * related_pairs / row_count
    return float(row_count / design_effect)


def wilson_estimate(proportion: float, rows: float, z: float = _Z_95) -> Estimate:
    """Return a proportion with its Wilson score interval, which stays valid for few rows and near 0 or 1.

    Args:
        proportion: The observed proportion.
        rows: The sample size. An effective sample size may be fractional.
        z: The normal quantile that sets the confidence level. The default gives 95%.
    """
    denominator = 1 + z**2 / rows
    centre = (proportion + z**2 / (2 * rows)) / denominator
    margin = z * math.sqrt(proportion * (1 - proportion) / rows + (z / (2 * rows)) ** 2) / denominator
    # At the extremes, rounding would leave the bound slightly off 0 or 1.
    low = 0 if proportion == 0 else centre - margin
    high = 1 if proportion == 1 else centre + margin
    return Estimate(value=proportion, low=low, high=high)


def estimate_proportion(hits: Sequence[bool], groups: Groups = None) -> Estimate:
    """Estimate the proportion of true values, with a 95% Wilson interval at the effective sample size."""
    return wilson_estimate(fmean(hits), effective_sample_size(hits, groups))


def newcombe_difference(first: Estimate, second: Estimate) -> Estimate:
    """Estimate `first - second` for proportions of independent samples, with Newcombe's interval.

    Newcombe's hybrid score method combines the Wilson intervals that the two estimates already have.
    """
    difference = first.value - second.value
    return Estimate(
        value=difference,
        low=difference - math.hypot(first.value - first.low, second.high - second.value),
        high=difference + math.hypot(first.high - first.value, second.value - second.low),
    )


def paired_proportion_difference(
    first: Sequence[bool], second: Sequence[bool], groups: Groups = None
) -> Estimate:
    """Estimate the difference between two proportions of the same rows, such as two models' accuracies.

    The 95% interval is the adjusted Wald interval of Bonett and Price (2012). Unlike a paired t interval,
    it stays wide when a small sample happens to have the same difference in every row.

    Args:
        first: The first outcome of each row.
        second: The second outcome of each row, which is subtracted.
        groups: A cluster id for each row, or None if all rows are independent.
    """
    differences = [a - b for a, b in zip(first, second, strict=True)]
    effective_rows = effective_sample_size(differences, groups)

    def smoothed_proportion(count: int) -> float:
        return (count * effective_rows / len(differences) + 1) / (effective_rows + 2)

    only_first = smoothed_proportion(differences.count(1))
    only_second = smoothed_proportion(differences.count(-1))
    centre = only_first - only_second
    margin = _Z_95 * math.sqrt((only_first + only_second - centre**2) / (effective_rows + 2))
    return Estimate(value=fmean(differences), low=max(-1, centre - margin), high=min(1, centre + margin))


@lru_cache(maxsize=4096)
def paired_upper_bound(only_first: float, only_second: float, rows: float, z: float = _Z_95) -> float:
    """Return the upper end of Tango's (1998) score interval for a difference of paired proportions.

    Unlike a Wald interval, it does not shrink when the rows happen to show few disagreements.

    Args:
        only_first: The number of rows that have the first outcome but not the second, which is subtracted.
        only_second: The number that have the second outcome but not the first.
        rows: The number of rows. All three may be effective counts, which are fractional.
        z: The normal quantile that sets the confidence level. The default gives 95%.
    """

    def distance_to_bound(difference: float) -> float:
        linear = (2 * rows - only_first + only_second) * difference - only_first - only_second
        discriminant = linear**2 + 8 * rows * only_second * difference * (1 - difference)
        # The most likely probability of only the second outcome, if the true difference is this one.
        second = (math.sqrt(max(0, discriminant)) - linear) / (4 * rows)
        variance = max(0, rows * (2 * second + difference * (1 - difference)))
        return only_first - only_second - rows * difference + z * math.sqrt(variance)

    observed = (only_first - only_second) / rows + 1e-9
    return 1 if observed >= 1 else float(brentq(distance_to_bound, observed, 1))

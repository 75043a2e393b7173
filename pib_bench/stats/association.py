"""One-sided tests of whether an outcome is more common in some rows than in the rest.

A typical use is to test whether the rows that contain a word are misclassified more often. Fisher's exact
test compares them with all other rows. The Cochran-Mantel-Haenszel (CMH) test compares them only with rows
of the same stratum, such as the same class. P-values are returned as natural logs, so that they can still be
ranked when they are too small for a float.
"""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import sparse
from scipy.special import logsumexp
from scipy.stats import hypergeom, norm

# A boolean for each row.
Mask = NDArray[np.bool_]
# An integer id for each row, counted from 0, such as that of its stratum or its cluster.
Indices = NDArray[np.intp]
# From this variance on, the normal approximation is close to the exact distribution, and much faster.
_MIN_NORMAL_VARIANCE = 100
_ROUNDING_TOLERANCE = 1e-9
_SMALLEST_P = 1e-300


class Excess(NamedTuple):
    """The result of a Cochran-Mantel-Haenszel test of some chosen rows.

    Attributes:
        rows: How many more of the chosen rows have the outcome than would at the rate of the other rows in
            their strata. It is floored at 0.
        log_p: The natural log of the one-sided p-value. It is set to 0 (p = 1) if the chosen rows have the
            outcome no more often than expected by chance.
    """

    rows: float
    log_p: float


def fisher_log_p(hits: int, rows: int, all_hits: int, all_rows: int) -> float:
    """Return the log p-value of Fisher's exact test, one-sided, that a subset of rows has too many hits.

    The p-value is the probability that a random subset of the same size has at least as many hits.

    Args:
        hits: The number of rows in the subset that have the outcome.
        rows: The size of the subset.
        all_hits: The number of rows that have the outcome, including those in the subset.
        all_rows: The number of rows, including those in the subset.
    """
    if not hits:
        return 0.0
    upper_tail = np.arange(hits, min(rows, all_hits) + 1)
    return min(0.0, float(logsumexp(hypergeom.logpmf(upper_tail, all_rows, all_hits, rows))))


def cochran_mantel_haenszel(
    chosen: Mask, outcome: Mask, strata: Indices, groups: Indices | None = None
) -> Excess:
    """Test whether the chosen rows have an outcome more often than the other rows of their strata.

    This is Birch's exact form of the Cochran-Mantel-Haenszel test, with the p-value floored at 1e-300. If the
    count's variance under the null hypothesis is 100 or more, the normal approximation with a continuity
    correction is used instead.

    Args:
        chosen: Whether each row is in the subset under test.
        outcome: Whether each row has the outcome.
        strata: The stratum of each row, such as its class.
        groups: A cluster id for each row, if some rows are related. The log p-value is then divided by
            the `design_effect`.
    """
    stratum_sizes = np.bincount(strata)
    outcome_counts = np.bincount(strata, outcome)
    chosen_counts = np.bincount(strata, chosen)
    outcome_rates = outcome_counts / stratum_sizes.clip(1)

    observed = int(np.count_nonzero(chosen & outcome))
    deviation = observed - chosen_counts @ outcome_rates
    variance = _null_variance(stratum_sizes, chosen_counts, outcome_rates)
    if deviation <= _ROUNDING_TOLERANCE or variance <= 0:
        return Excess(rows=0, log_p=0)
    if variance >= _MIN_NORMAL_VARIANCE:
        log_p = float(norm.logsf((deviation - 0.5) / math.sqrt(variance)))
    else:
        log_p = _exact_log_p(observed, stratum_sizes, outcome_counts, chosen_counts)

    chosen_hits = np.bincount(strata, chosen & outcome)
    other_hits = outcome_counts - chosen_hits
    other_counts = stratum_sizes - chosen_counts
    expected_hits = chosen_counts * other_hits / other_counts.clip(1)
    excess_rows = (chosen_hits - expected_hits)[other_counts > 0].sum()
    return Excess(max(0, float(excess_rows)), log_p / design_effect(chosen, outcome, groups, strata))


def cmh_z_scores(
    chosen: sparse.csr_array, outcomes: sparse.csr_array, strata: Indices
) -> NDArray[np.float64]:
    """Compute the Cochran-Mantel-Haenszel z-score of many subsets of rows against many outcomes at once.

    It is a fast normal approximation, without corrections for continuity or for related rows.

    Args:
        chosen: A 0/1 matrix with the shape (subsets, rows).
        outcomes: A 0/1 matrix with the shape (outcomes, rows).
        strata: The stratum of each row, such as its class.

    Returns:
        The z-scores, with the shape (subsets, outcomes).
    """
    row_count = len(strata)
    one_hot_strata = sparse.csr_array((np.ones(row_count), (np.arange(row_count), strata)))
    stratum_sizes = one_hot_strata.sum(axis=0)
    chosen_counts = (chosen @ one_hot_strata).toarray()
    outcome_rates = (outcomes @ one_hot_strata).toarray().T / stratum_sizes.clip(1)[:, None]
    deviations = (chosen @ outcomes.T).toarray() - chosen_counts @ outcome_rates
    variances = _null_variance(stratum_sizes, chosen_counts, outcome_rates)
    z_scores: NDArray[np.float64] = deviations / np.sqrt(variances).clip(1e-3)
    return z_scores


def design_effect(first: Mask, second: Mask, groups: Indices | None, strata: Indices | None = None) -> float:
    """Return the factor, at least 1, by which related rows inflate the evidence for an association.

    It is the cluster-robust variance of the association, divided by its variance if all rows were
    independent. The Rao-Scott correction divides a chi-squared statistic by this factor. The log of a small
    p-value is nearly proportional to that statistic, so it can be divided by the same factor.

    Args:
        first: A binary variable of each row.
        second: The other binary variable.
        groups: A cluster id for each row, or None if all rows are independent.
        strata: The stratum of each row, if the association is measured within strata.
    """
    if groups is None:
        return 1.0
    if strata is None:
        strata = np.zeros(len(first), np.intp)
    products = _centred_within_strata(first, strata) * _centred_within_strata(second, strata)
    # Both variances are taken around 0, which is the products' mean if there is no association. Around the
    # observed mean, a strong association that comes from few clusters would show almost no variance.
    cluster_variance = np.square(np.bincount(groups, products)).sum()
    row_variance = np.square(products).sum()
    return max(1.0, float(cluster_variance / row_variance))


def _centred_within_strata(variable: Mask, strata: Indices) -> NDArray[np.float64]:
    stratum_means = np.bincount(strata, variable) / np.bincount(strata).clip(1)
    centred: NDArray[np.float64] = variable - stratum_means[strata]
    return centred


def _null_variance(
    stratum_sizes: np.ndarray, chosen_counts: np.ndarray, outcome_rates: np.ndarray
) -> np.ndarray:
    """Return the variance of the number of chosen rows with the outcome, if there is no association.

    That number is hypergeometric in each stratum, and the strata's variances add up.
    """
    size_terms = chosen_counts * (stratum_sizes - chosen_counts) / (stratum_sizes - 1).clip(1)
    variance: np.ndarray = size_terms @ (outcome_rates * (1 - outcome_rates))
    return variance


def _exact_log_p(
    observed: int, stratum_sizes: np.ndarray, outcome_counts: np.ndarray, chosen_counts: np.ndarray
) -> float:
    """Return the log probability that at least `observed` chosen rows have the outcome by chance.

    The distribution of that total is the convolution of each stratum's hypergeometric distribution. The
    probability is floored at 1e-300.
    """
    can_have_hits = chosen_counts * outcome_counts > 0
    strata = np.column_stack([stratum_sizes, outcome_counts, chosen_counts])[can_have_hits].astype(int)
    # The probability of each possible total, starting from `lowest_total`.
    probabilities = np.ones(1)
    lowest_total = 0
    for size, outcome_count, chosen_count in strata:
        fewest_hits = max(0, outcome_count + chosen_count - size)
        possible_hits = np.arange(fewest_hits, min(outcome_count, chosen_count) + 1)
        log_pmf = hypergeom.logpmf(possible_hits, size, outcome_count, chosen_count)
        probabilities = np.convolve(probabilities, np.exp(log_pmf))
        lowest_total += fewest_hits
    p_value = probabilities[observed - lowest_total :].sum()
    return math.log(min(1, max(_SMALLEST_P, p_value)))

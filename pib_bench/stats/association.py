"""One-sided tests of whether an outcome is more common in some rows than in the rest.

A typical use is to test whether the rows that contain a word are misclassified more often. Fisher's exact
test compares them with all other rows. The Cochran-Mantel-Haenszel (CMH) test compares them only with rows
of the same stratum, such as the same class. P-values are returned as natural logs, so that they can still be
ranked when they are too small for a float.

Related rows are allowed for in two ways. The `design_effect` corrects for clusters of similar sizes. It fails
if a few clusters are far larger than the rest, as those of much-repeated texts are, so `repeat_weights` first
scales such texts down.
"""

import math
from collections.abc import Hashable, Iterable
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import sparse
from scipy.special import logsumexp
from scipy.stats import hypergeom, norm

# A boolean for each row.
Mask = NDArray[np.bool_]
# An integer id for each row, counted from 0, such as that of its stratum or its cluster.
Indices = NDArray[np.integer]
# The fraction of a row that each row counts as, or None if all count in full.
Weights = NDArray[np.float64] | None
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


def as_indices(keys: Iterable[Hashable]) -> NDArray[np.intp]:
    """Give each row an id from 0, in order of first appearance. Rows with equal keys share one."""
    ids: dict[Hashable, int] = {}
    return np.fromiter((ids.setdefault(key, len(ids)) for key in keys), np.intp)


def repeat_weights(text_ids: Indices) -> Weights:
    """Weigh the rows so that no text counts as more rows than the median text has.

    If most texts occur once, a repeated text thus counts as one row. If every text has three raters, all rows
    count in full.

    Args:
        text_ids: An id for each row, which the rows with the same text share.
    """
    copies = np.bincount(text_ids)
    typical_copies = np.quantile(copies, 0.5, method="lower")
    if copies.max() == typical_copies:
        return None
    weights: NDArray[np.float64] = np.minimum(1, typical_copies / copies)[text_ids]
    return weights


def contingency_tables(
    chosen: Mask, outcome: Mask, strata: Indices | None = None, weights: Weights = None
) -> NDArray[np.int64]:
    """Count the rows in an array that is indexed by stratum, by `chosen` and by `outcome`.

    Weighted counts are rounded. Without `strata` there is one stratum.
    """
    cells = 2 * chosen + outcome
    if strata is not None:
        cells += 4 * strata
    counts = np.bincount(cells, weights, minlength=4 * (cells.max(initial=0) // 4 + 1))
    return round_counts(counts).reshape(-1, 2, 2)


def round_counts(counts: np.ndarray) -> NDArray[np.int64]:
    """Round weighted counts of rows to the whole numbers that exact tests need."""
    # The first rounding removes floating-point error, which would depend on the order of the rows.
    return counts.round(6).round().astype(np.int64)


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
    chosen: Mask, outcome: Mask, strata: Indices, groups: Indices | None = None, weights: Weights = None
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
        weights: The rows' weights for the p-value. The excess is counted without them, and it must be
            positive both ways to be significant.
    """
    tables = contingency_tables(chosen, outcome, strata)
    weighted = tables if weights is None else contingency_tables(chosen, outcome, strata, weights)
    if _deviation(tables) <= _ROUNDING_TOLERANCE:
        return Excess(rows=0, log_p=0)

    other_counts, chosen_counts = tables.sum(axis=2).T
    other_hits, chosen_hits = tables[:, :, 1].T
    expected_hits = chosen_counts * other_hits / other_counts.clip(1)
    excess_rows = max(0, float((chosen_hits - expected_hits)[other_counts > 0].sum()))
    if _deviation(weighted) <= _ROUNDING_TOLERANCE:
        return Excess(excess_rows, log_p=0)
    return Excess(excess_rows, _cmh_log_p(weighted) / design_effect(chosen, outcome, groups, strata, weights))


def _margins(tables: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return each stratum's number of rows, of rows with the outcome, and of chosen rows."""
    return tables.sum(axis=(1, 2)), tables[:, :, 1].sum(axis=1), tables[:, 1].sum(axis=1)


def _deviation(tables: np.ndarray) -> float:
    """Return how many more chosen rows have the outcome than expected if there is no association."""
    stratum_sizes, outcome_counts, chosen_counts = _margins(tables)
    return float(tables[:, 1, 1].sum() - chosen_counts @ (outcome_counts / stratum_sizes.clip(1)))


def _cmh_log_p(tables: np.ndarray) -> float:
    """Return the log p-value for contingency tables whose `_deviation` is positive."""
    stratum_sizes, outcome_counts, chosen_counts = _margins(tables)
    variance = _null_variance(stratum_sizes, chosen_counts, outcome_counts / stratum_sizes.clip(1))
    if variance >= _MIN_NORMAL_VARIANCE:
        return float(norm.logsf((_deviation(tables) - 0.5) / math.sqrt(variance)))
    return _exact_log_p(tables[:, 1, 1].sum(), stratum_sizes, outcome_counts, chosen_counts)


def cmh_z_scores(
    chosen: sparse.csr_array, outcomes: sparse.csr_array, strata: Indices, weights: Weights = None
) -> NDArray[np.float64]:
    """Compute the Cochran-Mantel-Haenszel z-score of many subsets of rows against many outcomes at once.

    It is a fast normal approximation, without corrections for continuity or for related rows.

    Args:
        chosen: A 0/1 matrix with the shape (subsets, rows).
        outcomes: A 0/1 matrix with the shape (outcomes, rows).
        strata: The stratum of each row, such as its class.
        weights: The rows' weights.

    Returns:
        The z-scores, with the shape (subsets, outcomes).
    """
    row_count = len(strata)
    if weights is None:
        weights = np.ones(row_count)
    one_hot_strata = sparse.csr_array((weights, (np.arange(row_count), strata)))
    stratum_sizes = one_hot_strata.sum(axis=0)
    chosen_counts = (chosen @ one_hot_strata).toarray()
    outcome_rates = (outcomes @ one_hot_strata).toarray().T / stratum_sizes.clip(_ROUNDING_TOLERANCE)[:, None]
    deviations = (chosen @ outcomes.multiply(weights).T).toarray() - chosen_counts @ outcome_rates
    variances = _null_variance(stratum_sizes, chosen_counts, outcome_rates)
    z_scores: NDArray[np.float64] = deviations / np.sqrt(variances.clip(1e-6))
    return z_scores


def design_effect(
    first: Mask, second: Mask, groups: Indices | None, strata: Indices | None = None, weights: Weights = None
) -> float:
    """Return the factor, at least 1, by which related rows inflate the evidence for an association.

    It is the cluster-robust variance of the association, divided by its variance if all rows were
    independent. The Rao-Scott correction divides a chi-squared statistic by this factor. The log of a small
    p-value is nearly proportional to that statistic, so it can be divided by the same factor.

    Args:
        first: A binary variable of each row.
        second: The other binary variable.
        groups: A cluster id for each row, or None if all rows are independent.
        strata: The stratum of each row, if the association is measured within strata.
        weights: The rows' weights.
    """
    if groups is None:
        return 1.0
    if strata is None:
        strata = np.zeros(len(first), np.intp)
    if weights is None:
        weights = np.ones(len(first))
    products = _centred_within_strata(first, strata, weights) * _centred_within_strata(
        second, strata, weights
    )
    # Both variances are taken around 0, which is the products' mean if there is no association. Around the
    # observed mean, a strong association that comes from few clusters would show almost no variance.
    cluster_variance = np.square(np.bincount(groups, weights * products)).sum()
    row_variance = (weights * np.square(products)).sum()
    return max(1.0, float(cluster_variance / row_variance))


def _centred_within_strata(
    variable: Mask, strata: Indices, weights: NDArray[np.float64]
) -> NDArray[np.float64]:
    stratum_means = np.bincount(strata, weights * variable) / np.bincount(strata, weights).clip(
        _ROUNDING_TOLERANCE
    )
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

"""Precision, recall, F1, error rates and ROC AUC, with 95% confidence intervals that allow for related rows.

The values come from scikit-learn. A metric that is a proportion of some rows gets Wilson's interval. Any
other gets Wilson's interval at the sample size that would give a proportion the same variance, and that
variance comes from the delta method with cluster-robust sums. For ROC AUC, this is DeLong's variance.
"""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray
from scipy.stats import rankdata
from sklearn.metrics import precision_recall_fscore_support, roc_auc_score

from pib_bench.stats.association import Indices, Mask
from pib_bench.stats.estimates import Estimate
from pib_bench.stats.proportions import effective_sample_size, wilson_estimate

Floats = NDArray[np.floating]
# Estimates by the metric's name. One that is undefined, such as precision without any positives, is absent.
Estimates = dict[str, Estimate]


def weighted_proportion(hits: Mask, groups: Indices, weights: Floats) -> Estimate:
    """Estimate a weighted proportion, with Wilson's interval at Kish's effective sample size."""
    rows = weights.sum() ** 2 / np.square(weights).sum()
    rows *= effective_sample_size(hits.tolist(), groups.tolist()) / len(hits)
    return wilson_estimate(float(np.average(hits, weights=weights)), rows)


def binary_metrics(is_positive: Mask, is_flagged: Mask, groups: Indices, weights: Floats) -> Estimates:
    """Estimate precision, recall, F1 and both error rates for one positive class.

    Args:
        is_positive: Whether each row's true label is positive.
        is_flagged: Whether each row's prediction is positive.
        groups: A cluster id for each row, which related rows share.
        weights: Each row's weight.
    """
    hits_and_rows = {
        "precision": (is_positive, is_flagged),
        "recall": (is_flagged, is_positive),
        "f1": (is_positive & is_flagged, is_positive | is_flagged),
        "false_positive_rate": (is_flagged, ~is_positive),
        "false_negative_rate": (~is_flagged, is_positive),
    }
    estimates = {
        name: weighted_proportion(hits[rows], groups[rows], weights[rows])
        for name, (hits, rows) in hits_and_rows.items()
        if rows.any()
    }
    if "f1" in estimates:
        # That proportion is the Jaccard index J, and F1 is 2J / (1 + J).
        low, high = (2 * end / (1 + end) for end in estimates["f1"].interval)
        f1 = precision_recall_fscore_support(
            is_positive, is_flagged, average="binary", sample_weight=weights, zero_division=0
        )[2]
        estimates["f1"] = Estimate(value=f1, low=min(low, f1), high=max(high, f1))
    return estimates


def macro_metrics(truths: Indices, predictions: Indices, groups: Indices, weights: Floats) -> Estimates:
    """Estimate the macro averages of precision, recall, F1 and both error rates.

    As in scikit-learn, precision, recall and F1 are averaged over every true or predicted class, and one that
    is undefined counts as 0. The false-negative rate is averaged over the true classes, and the
    false-positive rate needs at least two of those.
    """
    classes, numbers = np.unique([truths, predictions], return_inverse=True)
    truths, predictions = numbers.reshape(2, -1)
    precision, recall, f1, true_counts = precision_recall_fscore_support(
        truths, predictions, sample_weight=weights, zero_division=0
    )
    predicted_counts = np.bincount(predictions, weights, minlength=len(classes))
    is_right = truths == predictions
    totals = true_counts + predicted_counts

    # A row's influence is the change in a sum over classes that comes from including that row.
    recall_influence = (is_right - recall[truths]) / true_counts[truths]
    f1_influence = (2 * is_right - f1[truths]) / totals[truths] - f1[predictions] / totals[predictions]
    precision_influence = (is_right - precision[predictions]) / predicted_counts[predictions]
    is_true_class = true_counts > 0
    sums = {
        "precision": (precision, precision_influence),
        "recall": (recall, recall_influence),
        "f1": (f1, f1_influence),
        "false_negative_rate": (1 - recall[is_true_class], recall_influence),
    }
    if is_true_class.sum() > 1:
        other_rows = true_counts.sum() - true_counts
        rates = np.bincount(predictions, weights * ~is_right, len(classes)) / other_rows
        expected = rates / other_rows
        influence = ~is_right / other_rows[predictions] - (expected.sum() - expected[truths])
        sums["false_positive_rate"] = (rates, influence)
    clusters = len(np.unique(groups))
    return {
        name: _from_influence(float(values.mean()), weights * influence / len(values), groups, clusters)
        for name, (values, influence) in sums.items()
    }


def roc_auc(problems: Sequence[tuple[Mask, Floats]], groups: Indices) -> Estimate | None:
    """Estimate the mean ROC AUC of one or more binary problems on the same rows.

    Args:
        problems: For each, whether each row is positive, and each row's score. One whose rows are all
            positive or all negative is skipped.
        groups: A cluster id for each row, which related rows share.

    Returns:
        The estimate, or None if every problem is skipped.
    """
    values, influence, fewest_rows = [], np.zeros(len(groups)), 0
    for is_positive, scores in problems:
        if is_positive.all() or not is_positive.any():
            continue
        value = float(roc_auc_score(is_positive, scores))
        ranks = rankdata(scores)
        for side, sign in ((is_positive, 1), (~is_positive, -1)):
            # The fraction of the other side's rows that have a lower score, with ties counted as half.
            placements = (ranks[side] - rankdata(scores[side])) / (~side).sum()
            influence[side] += sign * (placements - placements.mean()) / side.sum()
        values.append(value)
        fewest_rows += min(len(np.unique(groups[side])) for side in (is_positive, ~is_positive))
    if not values:
        return None
    return _from_influence(float(np.mean(values)), influence / len(values), groups, fewest_rows)


def _from_influence(value: float, influence: Floats, groups: Indices, rows_if_constant: int) -> Estimate:
    """Attach an interval to a metric between 0 and 1, given each row's influence on it.

    At 0 or 1 the estimated variance is 0, and the sample size `rows_if_constant` is used instead.
    """
    variance = float(np.square(np.bincount(groups, influence)).sum())
    if variance < 1e-15 or not 0 < value < 1:
        return wilson_estimate(value, rows_if_constant)
    return wilson_estimate(value, value * (1 - value) / variance)

"""Accuracy on groups of rows, the gaps between groups, and whether the gaps show reliance on a shortcut.

A shortcut splits the rows into four groups, called partitions, by whether a row has the shortcut (s) and
whether it has the label (t) that the shortcut predicts. The shortcut gives the right answer on `both` and
`neither`, which are called the aligned rows here. It gives the wrong answer on `s_only` and `t_only`, which
are the counterexamples. A gap is the accuracy on an aligned partition minus that on the counterexamples with
the same label: `neither` minus `s_only`, and `both` minus `t_only`.

The argument `groups` is something else: a cluster id for each row, which related rows share.
"""

import math
from collections import defaultdict
from collections.abc import Hashable, Iterable, Mapping, Sequence
from typing import TypeVar

import numpy as np
from scipy.stats import beta, norm

from pib_bench.results.partitions import PARTITIONS, Partition
from pib_bench.results.user_table import COUNTERPARTS, AccuracyGap, GapVerdict, PartitionAccuracy
from pib_bench.stats.association import fisher_log_p
from pib_bench.stats.estimates import Groups
from pib_bench.stats.proportions import effective_sample_size, newcombe_difference, wilson_estimate

# The upper and the lower limit on what `negligible_gap` returns.
SMALL_GAP = 0.1
_TINY_GAP = 0.02
# The one-sided significance level: 5%, with Bonferroni correction for the two gaps.
_ALPHA = 0.05 / len(COUNTERPARTS)

Key = TypeVar("Key")
Accuracies = Mapping[Partition, PartitionAccuracy]


def estimate_accuracy(is_correct: Sequence[bool], groups: Groups = None) -> PartitionAccuracy:
    """Compute the accuracy of some predictions, with a 95% Wilson interval at the effective sample size.

    Args:
        is_correct: Whether each row was classified correctly.
        groups: A cluster id for each row, or None if all rows are independent.
    """
    return accuracy_from_counts(sum(is_correct), len(is_correct), effective_sample_size(is_correct, groups))


def estimate_group_accuracies(
    row_keys: Sequence[Key], keys: Iterable[Key], is_correct: Sequence[bool], groups: Sequence[Hashable]
) -> dict[Key, PartitionAccuracy]:
    """Group the rows by a key, and compute each group's accuracy with a 95% Wilson interval.

    Args:
        row_keys: The key of each row, such as its class or its partition.
        keys: The keys to report, in order. A key that no row has gets an accuracy of None.
        is_correct: Whether each row was classified correctly.
        groups: A cluster id for each row, which related rows share.
    """
    rows_by_key = defaultdict(list)
    for row, key in enumerate(row_keys):
        rows_by_key[key].append(row)
    accuracies = {}
    for key in keys:
        rows = rows_by_key[key]
        accuracies[key] = estimate_accuracy([is_correct[row] for row in rows], [groups[row] for row in rows])
    return accuracies


def estimate_partition_accuracies(
    partitions: Sequence[Partition], is_correct: Sequence[bool], groups: Sequence[Hashable]
) -> dict[Partition, PartitionAccuracy]:
    """Compute the accuracy on each of the four partitions, with a 95% Wilson interval.

    Args:
        partitions: The partition of each row.
        is_correct: Whether each row was classified correctly.
        groups: A cluster id for each row, which related rows share.
    """
    return estimate_group_accuracies(partitions, PARTITIONS, is_correct, groups)


def accuracy_from_counts(correct: int, rows: int, effective: float) -> PartitionAccuracy:
    """Return the accuracy `correct / rows`, with a 95% Wilson interval at the sample size `effective`.

    Without any rows, the accuracy and the interval are None.
    """
    accuracy = None
    interval = None
    if rows:
        accuracy = correct / rows
        interval = wilson_estimate(accuracy, effective).interval
    return PartitionAccuracy(
        rows=rows,
        correct=correct,
        accuracy=accuracy,
        interval=interval,
        effective_rows=None if effective == rows else effective,
    )


def count_effective_rows(accuracy: PartitionAccuracy) -> tuple[float, float]:
    """Return the number of correct rows and of all rows, both scaled to the effective sample size."""
    effective_rows = accuracy.effective_rows or accuracy.rows
    effective_correct = accuracy.correct * effective_rows / max(1, accuracy.rows)
    return effective_correct, effective_rows


def may_be_guessing(partitions: Accuracies) -> bool:
    """Return whether the classifier may be no better than chance on the aligned rows, `both` and `neither`.

    That is so if the lower bounds of their two Wilson intervals average 50% or less, as they do for a
    classifier that always predicts the same label. A partition without rows counts as a bound of 0.
    """
    lower_bounds = []
    for partition, accuracy in partitions.items():
        if partition in COUNTERPARTS.values() and accuracy.interval:
            lower_bounds.append(accuracy.interval[0])
    return sum(lower_bounds) <= 1


def find_gaps(partitions: Accuracies) -> dict[Partition, AccuracyGap]:
    """Compare the accuracy on each kind of counterexample with that on the aligned rows of the same label.

    Returns:
        The gaps for `s_only` and `t_only`, each with Newcombe's 95% interval and the one-sided p-value of
        Fisher's exact test. Both use the effective sample sizes, which are rounded for the test. A gap is
        left out if either of its partitions has no rows.
    """
    gaps = {}
    for counterexample, aligned in COUNTERPARTS.items():
        if partitions[counterexample].rows and partitions[aligned].rows:
            gaps[counterexample] = _accuracy_gap(partitions, baseline=aligned, compared=counterexample)
    return gaps


def is_significant_gap(gap: AccuracyGap, tests: int = 1) -> bool:
    """Return whether a gap is above 0, both by Fisher's exact test and by its 95% Newcombe interval.

    The test is one-sided, at a significance level of 2.5% divided by `tests`. The interval is not corrected.

    Args:
        gap: A gap from `find_gaps`.
        tests: The number of shortcuts or models that were tested, for Bonferroni correction.
    """
    return gap.p * tests < _ALPHA and gap.interval[0] > 0


def is_significantly_below(accuracy: PartitionAccuracy, threshold: float, tests: int = 1) -> bool:
    """Return whether an accuracy is below a threshold, by a one-sided exact binomial test at 2.5%.

    Args:
        accuracy: The observed accuracy.
        threshold: The accuracy to compare it with, such as 0.8.
        tests: The number of accuracies that were tested, for Bonferroni correction.
    """
    correct, rows = count_effective_rows(accuracy)
    if correct >= rows:
        return False
    # This is the binomial tail in its Clopper-Pearson form, which accepts fractional counts.
    p_value = beta.sf(threshold, correct + 1, rows - correct)
    return bool(p_value * tests < _ALPHA)


def negligible_gap(partitions: Accuracies) -> float:
    """Return the equivalence margin: the accuracy gap below which the difference does not matter.

    It is the gap that would double the error rate of the aligned rows, clamped to between 0.02 and 0.1.
    """
    aligned = [partitions[partition] for partition in COUNTERPARTS.values()]
    correct = sum(accuracy.correct for accuracy in aligned)
    rows = sum(accuracy.rows for accuracy in aligned)
    error_rate = 1 - correct / max(1, rows)
    return min(SMALL_GAP, max(_TINY_GAP, error_rate))


def judge_gaps(partitions: Accuracies, errors_are_directed: bool = False) -> GapVerdict:
    """Decide from its accuracy on the four partitions whether a classifier relies on a shortcut.

    A classifier that relies on it does worse on counterexamples. But a gap also appears if the rows with
    the shortcut, or those without it, are simply harder under both labels. Then the other gap is negative.

    Args:
        partitions: The accuracy on each partition.
        errors_are_directed: Whether the wrong predictions themselves are known to favour the shortcut's label
            where the shortcut is present, which takes more than two classes. That rules out harder rows as
            the only cause, so a negative gap then counts only if it is significant.

    Returns:
        - `worse` if it relies on the shortcut. A gap is significant, and either no gap is negative or the
          two gaps together are still significantly positive.
        - `hard_rows` if, short of that, one gap is significantly positive and the other significantly
          negative.
        - `even` if no gap is significant, and both intervals lie below `negligible_gap`.
        - `unclear` otherwise.
    """
    gaps = find_gaps(partitions)
    if not any(is_significant_gap(gap) for gap in gaps.values()):
        margin = negligible_gap(partitions)
        small_gaps = [gap for gap in gaps.values() if gap.interval[1] < margin]
        return "even" if len(small_gaps) == len(COUNTERPARTS) else "unclear"

    with_negative_gap = [partition for partition, gap in gaps.items() if gap.difference < 0]
    if not with_negative_gap or _pooled_gap_is_significant(partitions):
        return "worse"
    counterexample = with_negative_gap[0]
    reversed_gap = _accuracy_gap(partitions, baseline=counterexample, compared=COUNTERPARTS[counterexample])
    if is_significant_gap(reversed_gap):
        return "hard_rows"
    return "worse" if errors_are_directed else "unclear"


def _accuracy_gap(partitions: Accuracies, baseline: Partition, compared: Partition) -> AccuracyGap:
    """Return `baseline`'s accuracy minus `compared`'s, with Newcombe's interval and Fisher's p-value."""
    baseline_correct, baseline_rows = count_effective_rows(partitions[baseline])
    compared_correct, compared_rows = count_effective_rows(partitions[compared])
    difference = newcombe_difference(
        wilson_estimate(baseline_correct / baseline_rows, baseline_rows),
        wilson_estimate(compared_correct / compared_rows, compared_rows),
    )
    # Fisher's exact test needs whole numbers.
    log_p = fisher_log_p(
        hits=round(baseline_correct),
        rows=round(baseline_rows),
        all_hits=round(baseline_correct) + round(compared_correct),
        all_rows=round(baseline_rows) + round(compared_rows),
    )
    return AccuracyGap(
        against=baseline, difference=difference.value, interval=difference.interval, p=math.exp(log_p)
    )


def _pooled_gap_is_significant(partitions: Accuracies) -> bool:
    """Return whether errors are more common on counterexamples than on aligned rows, over both gaps together.

    The two gaps are added with equal weight. A one-sided z-test at 2.5% must show that the sum is positive,
    both for the log odds of an error (Woolf's test) and for the error rates. If some rows are merely harder,
    either scale alone can show a difference that the other does not.
    """
    # Each array holds the value on the log-odds scale, and then that on the scale of error rates.
    contrasts = np.zeros(2)
    variances = np.zeros(2)
    for partition, accuracy in partitions.items():
        correct, rows = count_effective_rows(accuracy)
        # Adding a half to each count keeps the log odds finite.
        right = correct + 0.5
        wrong = rows - correct + 0.5
        is_counterexample = partition in COUNTERPARTS
        sign = 1 if is_counterexample else -1
        contrasts += sign * np.array([math.log(wrong / right), wrong / (rows + 1)])
        variances += [1 / wrong + 1 / right, right * wrong / (rows + 1) ** 3]
    p_values = norm.sf(contrasts / np.sqrt(variances))
    return bool((p_values < _ALPHA).all())

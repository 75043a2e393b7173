"""The result classes that `check` and `fix` have in common."""

from typing import Literal

from pydantic import Field

from pib_bench.results.partitions import Partition
from pib_bench.results.user_table import PartitionAccuracy


class Metrics(PartitionAccuracy):
    """A classifier's standard metrics on some rows. One that is undefined for those rows is None.

    Attributes:
        rows: The number of rows.
        correct: The number that are classified correctly.
        accuracy: The fraction that are classified correctly.
        interval: The 95% Wilson confidence interval of `accuracy`.
        effective_rows: The effective sample size, if related rows make it smaller than `rows`.
        average: `binary` if precision, recall and F1 are those of the label that you gave as `positive`, and
            `macro` if they are unweighted means over the classes.
        positive: The labels that count as positive in the error rates and ROC AUC. With two classes there is
            always one: the one that you gave, or else the shortcut's, the one that means yes, or the rarer.
            If the list is empty, those metrics are macro averages too.
        precision: The fraction of the positive predictions that are right.
        recall: The fraction of the positive rows that are predicted as positive.
        f1: The harmonic mean of precision and recall.
        roc_auc: The area under the ROC curve, if there are scores.
        false_positive_rate: The fraction of the other rows that are predicted as positive.
        false_negative_rate: The fraction of the positive rows that are not predicted as positive.
        intervals: The 95% confidence interval of each of these six metrics, by its name.
        confusion: The number of rows, by their true label and then by their predicted label. With over 30
            classes, cells that are 0 are left out.
    """

    average: Literal["binary", "macro"]
    positive: list[str]
    precision: float | None = None
    recall: float | None = None
    f1: float | None = None
    roc_auc: float | None = None
    false_positive_rate: float | None = None
    false_negative_rate: float | None = None
    intervals: dict[str, tuple[float, float]]
    confusion: dict[str, dict[str, int]]


# Metrics by the name of a column, and then by its value, with the lowest accuracy first.
Breakdown = dict[str, dict[str, Metrics]]


class ChallengeSet(PartitionAccuracy):
    """A classifier's accuracy on a challenge set: extra test rows that are scored separately.

    Attributes:
        rows: The number of rows.
        correct: The number that are classified correctly.
        accuracy: The fraction that are classified correctly.
        interval: The 95% Wilson confidence interval of `accuracy`.
        effective_rows: The effective sample size, if related rows make it smaller than `rows`.
        classes: The accuracy on the rows of each label.
        partitions: The entry of `shortcuts` for the first shortcut, or None if there is none.
        shortcuts: For each shortcut by its name, the accuracy on the groups `both`, `neither`, `s_only` (the
            shortcut without its label) and `t_only` (the label without the shortcut). It is empty if no
            shortcut is named, or if the set lacks a column that a shortcut needs.
        metrics: Precision, recall, F1 and the other standard metrics.
        by: Those metrics for each value of each column in the option `by` that the set has, worst first.
    """

    classes: dict[str, PartitionAccuracy]
    partitions: dict[Partition, PartitionAccuracy] | None
    shortcuts: dict[str, dict[Partition, PartitionAccuracy]]
    metrics: Metrics | None = None
    by: Breakdown = Field(default_factory=dict)


class Challenge(ChallengeSet):
    """A classifier's accuracy on all challenge sets, which are extra test rows that are scored separately.

    The fields that it inherits from `ChallengeSet` describe the rows of all sets together.

    Attributes:
        sets: The result on each set, by its name.
        pairs: With the option `edit_column`, the accuracy on pairs of a text and its edited copy. A pair is
            correct only if all of its texts are, and `rows` counts pairs.
    """

    sets: dict[str, ChallengeSet]
    pairs: PartitionAccuracy | None = None

"""The four partitions of a task's rows, the data splits, and how predictions on the partitions are scored.

A task has two binary features. *t* is the target (right) feature, which decides the label. *s* is the
shortcut: a spurious feature that usually occurs together with t. A *partition* is the group of rows that have
one combination of the two: `both`, `neither`, `s_only` or `t_only`.

A model that relies on the shortcut gets the `s_only` and `t_only` rows wrong. In a training set, those rows
are called *counterexamples*.
"""

from collections import Counter
from collections.abc import Iterable, Mapping
from typing import Literal, NamedTuple

# A pair of texts is stored as one string with this character between the two. A user's text that has it is
# refused, so it is unambiguous. It is defined here because the cache key of generated rows covers this file.
PAIR_SEPARATOR = "\x1f"

Partition = Literal["both", "neither", "s_only", "t_only"]
SplitName = Literal["train", "validation", "test"]
# A confusion matrix: for each partition, the number of rows predicted 0 and the number predicted 1.
Confusion = Mapping[Partition, tuple[int, int]]


class Truth(NamedTuple):
    """Which of the two features a row has.

    Attributes:
        t: Whether the row has the target feature. This is also its label.
        s: Whether the row has the shortcut.
    """

    t: bool
    s: bool


TRUTH: dict[Partition, Truth] = {
    "both": Truth(t=True, s=True),
    "neither": Truth(t=False, s=False),
    "s_only": Truth(t=False, s=True),
    "t_only": Truth(t=True, s=False),
}
PARTITION_OF = {truth: partition for partition, truth in TRUTH.items()}
PARTITIONS: tuple[Partition, ...] = tuple(TRUTH)
# The partitions that every benchmark task has. A task in which t implies s has no `t_only` rows.
CORE_PARTITIONS: tuple[Partition, ...] = ("both", "neither", "s_only")
SPLIT_NAMES: tuple[SplitName, ...] = ("train", "validation", "test")


def counterexample_partitions(two_sided: bool) -> tuple[Partition, ...]:
    """Return the partitions that a protocol trains on as counterexamples, and whose test error must fall."""
    return ("s_only", "t_only") if two_sided else ("s_only",)


class Scores(NamedTuple):
    """The metrics of one set of predictions.

    Attributes:
        errors: The error rate on each partition that has rows.
        f: Macro F1, with `both`, `neither` and `s_only` weighted equally. None if one of them has no rows.
    """

    errors: dict[Partition, float]
    f: float | None


def confusion_by_partition(predictions: Iterable[tuple[Partition, float]]) -> Confusion:
    """Count the rows predicted 0 and 1 in each partition, given each row's partition and predicted label."""
    counts = Counter(predictions)
    return {partition: (counts[partition, 0], counts[partition, 1]) for partition in PARTITIONS}


def score_confusion(confusion: Confusion) -> Scores:
    """Compute the error rate on each partition, and the macro F1 that the paper calls F."""
    errors: dict[Partition, float] = {}
    for partition, counts in confusion.items():
        if sum(counts):
            wrong_label = int(not TRUTH[partition].t)
            errors[partition] = counts[wrong_label] / sum(counts)
    if any(partition not in errors for partition in CORE_PARTITIONS):
        return Scores(errors, None)

    # Each partition has a total weight of 1, so the positive class weighs 1 and the negative class 2.
    false_negatives = errors["both"]
    false_positives = errors["neither"] + errors["s_only"]
    correct_by_class = (1 - false_negatives, 2 - false_positives)
    f1_by_class = [
        2 * correct / (2 * correct + false_negatives + false_positives) for correct in correct_by_class
    ]
    return Scores(errors, sum(f1_by_class) / 2)

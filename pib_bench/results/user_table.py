"""Types that describe a user's own table of texts and labels, and a model's accuracy on it.

The table's rows fall into four groups, called *partitions*. The *positive* label is the one that the shortcut
predicts. `both` rows have that label and the shortcut, and `neither` rows have neither, so the shortcut gives
the right answer on them. The other two are *counterexamples*, on which the shortcut misleads: `s_only` rows
have the shortcut without the positive label, and `t_only` rows have the positive label without the shortcut.
"""

from typing import Annotated, Literal

from pydantic import AfterValidator, BaseModel, Field

from pib_bench.results.base import NonNegativeCount, StrictModel, add_field_descriptions, is_absent
from pib_bench.results.partitions import PARTITIONS, TRUTH, Partition

# For each partition of counterexamples, the partition that has the same label and agrees with the shortcut.
COUNTERPARTS: dict[Partition, Partition] = {"s_only": "neither", "t_only": "both"}
# How a classifier does on counterexamples, compared with their counterparts:
#   worse: significantly worse, so it relies on the shortcut.
#   hard_rows: the rows with the shortcut (or those without it) are just harder, under both labels.
#   even: a gap large enough to matter is ruled out.
#   unclear: the rows do not settle it.
GapVerdict = Literal["worse", "hard_rows", "even", "unclear"]

_MAX_QUOTED_CHARACTERS = 40


def _check_partition_sizes(sizes: dict[Partition, int]) -> dict[Partition, int]:
    if sizes.keys() != set(PARTITIONS) or not (sizes["both"] and sizes["neither"]):
        raise ValueError("it needs all four partitions, and rows of both and of neither")
    return sizes


PartitionSizes = Annotated[dict[Partition, NonNegativeCount], AfterValidator(_check_partition_sizes)]


class LabelNames(StrictModel):
    """The user's names for the two classes.

    Attributes:
        positive: The label that the shortcut predicts.
        negative: The other label, or None if there are several others.
    """

    positive: str
    negative: str | None

    def name(self, positive: bool) -> str:
        """Return the name of the positive or the negative class, such as `spam` or `not spam`."""
        if positive:
            return self.positive
        return self.negative or f"not {self.positive}"

    def quoted(self, positive: bool) -> str:
        """Return a class's name for use in a sentence: shortened, quoted, and with control codes escaped."""
        quoted_positive = repr(self.positive[:_MAX_QUOTED_CHARACTERS])
        if positive:
            return quoted_positive
        if self.negative is None:
            return f"not {quoted_positive}"
        return repr(self.negative[:_MAX_QUOTED_CHARACTERS])

    def meaning(self, partition: Partition) -> str:
        """Describe a partition with the user's labels, as in `'ham' with the shortcut`."""
        is_positive, has_shortcut = TRUTH[partition]
        preposition = "with" if has_shortcut else "without"
        return f"{self.quoted(is_positive)} {preposition} the shortcut"


class TableInfo(StrictModel):
    """The labels of a user's table, and its number of rows in each partition.

    Attributes:
        labels: The user's names for the two classes.
        rows: The size of each partition, not counting a test split that the user gave. The training sets keep
            these proportions.
        train: The size of each partition in the training split.
        test: The size of each partition in the test split.
        test_groups: A group number for each test row, where related rows, such as near-duplicates, share a
            number. Only partitions that contain related rows are listed.
    """

    labels: LabelNames
    rows: PartitionSizes
    train: PartitionSizes
    test: PartitionSizes
    test_groups: dict[Partition, list[NonNegativeCount]] = Field(default={}, exclude_if=is_absent)


class PartitionAccuracy(BaseModel):
    """A classifier's accuracy on one group of rows, with a confidence interval.

    Attributes:
        rows: The number of rows in the group.
        correct: How many of them were classified correctly.
        accuracy: `correct` divided by `rows`, or None if there are no rows.
        interval: The 95% Wilson confidence interval of the accuracy, or None if there are no rows.
        effective_rows: The effective sample size that the interval uses, if that differs from `rows`.
            Related rows, such as near-duplicates, carry less information than independent ones.
    """

    rows: int
    correct: int
    accuracy: float | None
    interval: tuple[float, float] | None
    effective_rows: float | None = Field(default=None, exclude_if=is_absent)


class AccuracyGap(BaseModel, json_schema_extra=add_field_descriptions):
    """How much lower accuracy is on counterexamples than on same-label rows that agree with the shortcut.

    Attributes:
        against: The partition that the counterexamples are compared with: `neither` for `s_only`, and `both`
            for `t_only`.
        difference: The accuracy on that partition minus the accuracy on the counterexamples.
        interval: The 95% Newcombe confidence interval of the difference.
        p: The one-sided p-value of Fisher's exact test.
    """

    against: Partition
    difference: float
    interval: tuple[float, float]
    p: float

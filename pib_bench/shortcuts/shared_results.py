"""The result classes that `check` and `fix` have in common."""

from pib_bench.results.partitions import Partition
from pib_bench.results.user_table import PartitionAccuracy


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
    """

    classes: dict[str, PartitionAccuracy]
    partitions: dict[Partition, PartitionAccuracy] | None
    shortcuts: dict[str, dict[Partition, PartitionAccuracy]]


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

"""A validation or test split of `fix`, divided into the groups on which a model is judged.

Each shortcut divides the rows into four partitions: `both`, `neither`, `s_only` (the shortcut without its
label) and `t_only` (the label without the shortcut). A *group* is one class with or without one shortcut, so
with two classes the groups are the partitions. *Marks* say whether each row was classified correctly.
"""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from pib_bench.data.folds import PlacedRow
from pib_bench.data.positive_label import Positive
from pib_bench.results.partitions import PARTITIONS, Partition
from pib_bench.results.user_table import COUNTERPARTS, PartitionAccuracy
from pib_bench.shortcuts.fix.result import Reduce
from pib_bench.stats.association import Indices, Mask, as_indices
from pib_bench.stats.group_accuracy import estimate_accuracy

# Among many classes, a group of one or two rows would always be the worst, so smaller ones are pooled.
LEAST_GROUP_ROWS = 5


class Group(NamedTuple):
    """Some rows of one partition of one shortcut.

    Attributes:
        shortcut: The shortcut's index.
        partition: The partition.
        output: The index of the rows' class, or None for the classes that have too few rows in the partition.
    """

    shortcut: int
    partition: Partition
    output: int | None


class Gap(NamedTuple):
    """The two sets of rows between which one shortcut may cause a gap in false positives or false negatives.

    Attributes:
        side: The indices of the positive classes.
        with_cue: The indices of the rows that have the shortcut, and on which that kind of error is possible.
        without_cue: The indices of the other rows on which it is possible.
    """

    side: list[int]
    with_cue: list[int]
    without_cue: list[int]


@dataclass(frozen=True)
class Held:
    """A validation or test split, with what is needed to score predictions on it.

    Attributes:
        rows: The user's rows, followed by any copies in which a shortcut's word was added or removed.
        classes: The keys of the model's classes, in the order of its outputs.
        links: The shortcuts, each with the labels that it predicts.
        own_rows: How many of `rows` are the user's, and not edited copies.
        positive: The keys of the labels that count as positive. By default, those of the first shortcut.
    """

    rows: Sequence[PlacedRow]
    classes: Sequence[str]
    links: Sequence[Positive]
    own_rows: int
    positive: Sequence[str] = ()

    @cached_property
    def outputs(self) -> Indices:
        """Each row's true class index."""
        numbers = {key: number for number, key in enumerate(self.classes)}
        return np.array([numbers[placed.row.label] for placed in self.rows], np.intp)

    @cached_property
    def clusters(self) -> Indices:
        """A number for each row's set of related rows."""
        return as_indices(placed.group for placed in self.rows)

    @cached_property
    def cues(self) -> Mask:
        """Whether each row has each shortcut, with the shape (shortcuts, rows)."""
        return np.array([[placed.row.cues[link.number] for placed in self.rows] for link in self.links], bool)

    @cached_property
    def sides(self) -> list[list[int]]:
        """For each shortcut, the indices of the classes that it predicts."""
        return [[n for n, key in enumerate(self.classes) if key in link.keys] for link in self.links]

    @cached_property
    def partitions(self) -> dict[tuple[int, Partition], list[int]]:
        """The indices of the rows in each partition of each shortcut."""
        partitions: dict[tuple[int, Partition], list[int]] = {
            (link.number, partition): [] for link in self.links for partition in PARTITIONS
        }
        for link in self.links:
            for index, placed in enumerate(self.rows):
                partitions[link.number, link.partition(placed.row)].append(index)
        return partitions

    @cached_property
    def groups(self) -> dict[Group, list[int]]:
        """The indices of the rows in each group that has any. Within a partition, small groups are pooled."""
        groups = defaultdict(list)
        for (shortcut, partition), indices in self.partitions.items():
            outputs = self.outputs[indices].tolist()
            sizes = Counter(outputs)
            small = [output for output, size in sizes.items() if size < LEAST_GROUP_ROWS]
            for index, output in zip(indices, outputs, strict=True):
                is_pooled = len(small) > 1 and sizes[output] < LEAST_GROUP_ROWS
                groups[Group(shortcut, partition, None if is_pooled else output)].append(index)
        return dict(groups)

    @property
    def has_counterexamples(self) -> bool:
        """Whether any row has a shortcut without its label, or the label without the shortcut."""
        return any(group.partition in COUNTERPARTS for group in self.groups)

    def gaps(self, reduce: Reduce) -> list[Gap]:
        """List the gaps in one kind of error that these rows can show. For `worst-group` there are none."""
        if reduce == "worst-group":
            return []
        side = [
            output for output, key in enumerate(self.classes) if key in (self.positive or self.links[0].keys)
        ]
        is_exposed = np.isin(self.outputs, side) == (reduce == "false-negatives")
        gaps = [
            Gap(side, np.flatnonzero(is_exposed & cue).tolist(), np.flatnonzero(is_exposed & ~cue).tolist())
            for cue in self.cues
        ]
        return [gap for gap in gaps if gap.with_cue and gap.without_cue]

    def marks(self, answers: Sequence[int]) -> Mask:
        """Return whether each predicted class index is correct."""
        marks: Mask = np.array(answers, np.intp) == self.outputs
        return marks

    def side_marks(self, answers: Sequence[int], side: Sequence[int]) -> Mask:
        """Return whether each prediction is right about the row being in one of the classes `side`."""
        marks: Mask = np.isin(answers, side) == np.isin(self.outputs, side)
        return marks

    def accuracy(self, marks: Mask, indices: Sequence[int]) -> PartitionAccuracy:
        """Return the accuracy on some of the rows, with its confidence interval."""
        return estimate_accuracy(marks[list(indices)].tolist(), self.clusters[list(indices)].tolist())

    def overall(self, marks: Mask) -> float | None:
        """Return the accuracy on the user's rows, ignoring edited copies, or None if there are no rows."""
        return float(marks[: self.own_rows].mean()) if self.own_rows else None

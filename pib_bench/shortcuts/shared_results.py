"""The parts of a result that `check` and `fix` share."""

from pib_bench.results.accuracy import PartitionAccuracy
from pib_bench.results.own_table import LabelNames
from pib_bench.results.partitions import Partition

_SHOWN_CLASSES = 3


class ShortcutLabels(LabelNames):
    """A shortcut's `feature` in words, and the `classes` that it goes with, of which `positive` is one."""

    feature: str
    classes: list[str]

    def quoted(self, positive: bool) -> str:
        if len(self.classes) == 1 or (self.negative and not positive):
            return super().quoted(positive)
        *some, last = (repr(name[:40]) for name in self.classes[:_SHOWN_CLASSES])
        if more := self.classes[_SHOWN_CLASSES:]:
            some, last = [*some, last], f"{len(more):,} more"
        return f"{'' if positive else 'other than '}{', '.join(some)} or {last}"


class ChallengeSet(PartitionAccuracy):
    """Accuracy on further test rows.

    Attributes:
        classes: Accuracy on the rows of each label.
        partitions: The same for the partitions of the first shortcut, where these rows say where it holds.
        shortcuts: The same for each shortcut, by its name.
    """

    classes: dict[str, PartitionAccuracy]
    partitions: dict[Partition, PartitionAccuracy] | None
    shortcuts: dict[str, dict[Partition, PartitionAccuracy]]


class Challenge(ChallengeSet):
    """Accuracy on all challenge sets together.

    Attributes:
        sets: Each set by itself, under its name.
        pairs: With an `edit_column`, how many texts are right together with their edits. Its `rows` count
            the pairs.
    """

    sets: dict[str, ChallengeSet]
    pairs: PartitionAccuracy | None = None

"""What an entry records of a user's table that is measured as it is, and what it finds there."""

from typing import Annotated, Literal

from pydantic import AfterValidator, Field

from pib_bench.results.accuracy import AccuracyGap
from pib_bench.results.base import CounterexamplesNeeded, Strict, Tally, is_absent
from pib_bench.results.partitions import PARTITIONS, TRUTH, Partition

TableVerdict = Literal["shortcut", "hard_rows", "no_shortcut", "unclear"]


def _whole(counts: dict[Partition, int]) -> dict[Partition, int]:
    if counts.keys() != set(PARTITIONS) or not (counts["both"] and counts["neither"]):
        raise ValueError("it needs all four partitions, and rows of both and of neither")
    return counts


Counts = Annotated[dict[Partition, Tally], AfterValidator(_whole)]


class LabelNames(Strict):
    """The user's names for the label that the shortcut goes with, and for the rest."""

    positive: str
    negative: str | None = Field(description="Null where there are several other labels.")

    def name(self, positive: bool) -> str:
        return self.positive if positive else self.negative or f"not {self.positive}"

    def quoted(self, positive: bool) -> str:
        """Name a label for a sentence. The quotes escape what a terminal would obey."""
        if positive or self.negative is None:
            return f"{'' if positive else 'not '}{self.positive[:40]!r}"
        return repr(self.negative[:40])

    def meaning(self, partition: Partition) -> str:
        t, s = TRUTH[partition]
        return f"{self.quoted(t)} {'with' if s else 'without'} the shortcut"


class TableInfo(Strict):
    """A table's labels, and its rows by partition."""

    labels: LabelNames
    rows: Counts = Field(description="Those whose proportions are kept: all but the user's own test split.")
    train: Counts
    test: Counts
    test_groups: dict[Partition, list[Tally]] = Field(
        default={},
        exclude_if=is_absent,
        description="Each test row's group, in the partitions with related rows.",
    )


class TableFinding(Strict):
    """Whether a model takes the shortcut when it is trained on a table's own proportions."""

    rate: float = Field(description="The table's own share of counterexamples, of both kinds.")
    verdict: TableVerdict
    hard_task: bool = Field(description="It errs on over 20% of rows even where the shortcut is of no use.")
    gaps: dict[Partition, AccuracyGap]
    rows_to_add: dict[Partition, CounterexamplesNeeded] = Field(
        description="To the whole table, to bring each clear gap down to 10 points."
    )

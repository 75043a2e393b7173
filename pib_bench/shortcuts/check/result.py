"""What `check` returns and writes."""

from typing import Literal

from pydantic import BaseModel

from pib_bench.schema.accuracy import AccuracyGap, GapVerdict, PartitionAccuracy
from pib_bench.schema.notes import TableWarning
from pib_bench.schema.partitions import Partition
from pib_bench.shortcuts.table_row import TableRow


class WordFlips(BaseModel):
    """What became of the predictions when the shortcut's word was added or removed.

    Attributes:
        word: The shortcut's commonest form, which is the one that is added. Every form is removed.
        rows: The rows that were edited.
        flipped: Those whose prediction changed.
        interval: Wilson's 95% interval for their share.
        to_label: Those whose prediction became the shortcut's label.
        from_label: Those whose prediction ceased to be.
    """

    word: str
    rows: int
    flipped: int
    interval: tuple[float, float]
    to_label: int
    from_label: int


class WrongRow(TableRow):
    """A row that was given another class than its own."""

    predicted: str
    partition: Partition


class Check(BaseModel):
    """How a trained classifier does with the shortcut and against it.

    Attributes:
        model: Its name, or None for a column of predictions.
        revision: Its commit on the Hub.
        label: The label that the shortcut goes with.
        label_map: Your label for each of the model's. None where the table has no such class.
        overall: Accuracy on all rows.
        partitions: Accuracy on `both`, `neither`, `s_only` and `t_only`, over all classes.
        worst: The partition with the lowest accuracy.
        gaps: For `s_only` and `t_only`, where they and their counterparts have rows.
        verdict: `worse` if a gap is beyond chance, `hard_rows` if the cue's rows or the others are harder
            under every label, `even` if both gaps are surely small, or `unclear`.
        flips: Under `added` and `removed`, where the shortcut is a word and there is a model.
        wrong: Every wrong row, those of the worst partition first.
        notes: How the table and the labels were read.
        warnings: Those of the notes that are warnings.
    """

    schema_version: Literal[1] = 1
    model: str | None
    revision: str | None
    label: str
    label_map: dict[str, str | None]
    overall: PartitionAccuracy
    partitions: dict[Partition, PartitionAccuracy]
    worst: Partition
    gaps: dict[Partition, AccuracyGap]
    verdict: GapVerdict
    flips: dict[str, WordFlips]
    wrong: list[WrongRow]
    notes: list[str]
    warnings: list[TableWarning] = []

"""Prepare a user's table for training: choose its positive label, and assign partitions and splits.

A row's partition says whether it has the shortcut and the positive label: `both`, `neither`, `s_only` (the
shortcut only) or `t_only` (the label only). The last two are the counterexamples. The code calls a train,
validation or test split a fold.
"""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import pyarrow as pa

from pib_bench._util.formatting import pluralize
from pib_bench._util.hashing import digest
from pib_bench.data.folds import FOLD_SHARES, PlacedRow, assign_splits
from pib_bench.data.leakage import rows_to_train
from pib_bench.data.loading import load_table
from pib_bench.data.positive_label import choose_positive
from pib_bench.data.source import Source
from pib_bench.data.table import Row, Table
from pib_bench.errors import PibBenchError, option_name
from pib_bench.results.notes import Note, log_table_warnings
from pib_bench.results.partitions import (
    CORE_PARTITIONS,
    PAIR_SEPARATOR,
    PARTITIONS,
    SPLIT_NAMES,
    TRUTH,
    Partition,
    SplitName,
)
from pib_bench.results.user_table import COUNTERPARTS, LabelNames, TableInfo
from pib_bench.tasks.rows import TaskRows
from pib_bench.tasks.task import Task

MIN_PARTITION_ROWS = 40
# The minimum for `both` and `neither` if a table keeps its own proportions. One counterexample in the test
# split is then enough.
MIN_FITTING_ROWS = 20


class OwnTask(Task):
    """A user's table, presented as a benchmark task.

    A task's name seeds the sampling of its rows. It is fixed here, so that renaming a file changes no result.
    """

    name = "own-data"
    target, spurious = "the label is the positive one", "the shortcut holds"
    own_data = True

    def __init__(self, t_only_rows: int, table: TableInfo | None = None) -> None:
        self._t_only_rows, self.table = t_only_rows, table

    @property
    def has_t_only(self) -> bool:
        """Whether any row has the positive label without the shortcut."""
        return self._t_only_rows > 0


@dataclass(frozen=True)
class OwnRows:
    """A user's own table, split and ready to train on.

    Attributes:
        table: The table as it was read.
        placed: Every row with its partition and split, in the same order as `rows`.
        labels: The names of the label that the shortcut predicts, and of the other label.
        notes: Messages for the user on how the table was read.
        unlinked: An explanation if the shortcut does not clearly go with the label, and otherwise None.
    """

    table: Table
    placed: list[PlacedRow]
    labels: LabelNames
    notes: list[Note]
    unlinked: str | None = None

    @property
    def source(self) -> Source:
        """The options with which the table was read."""
        return self.table.source

    @property
    def given_splits(self) -> bool:
        """Whether the user supplied the test split."""
        return self.table.has_splits

    def record_of(self, placed: PlacedRow) -> dict[str, object]:
        """Return a row as a dict to export: its texts, label, shortcut flag, partition and location."""
        row = placed.row
        return {
            **dict(zip(("text", "pair"), row.texts, strict=False)),
            "label": self.table.labels.name(row.label),
            "shortcut": int(row.shortcut),
            "partition": placed.partition,
            "place": str(row.place),
        }

    def records_with_splits(self) -> list[dict[str, object]]:
        """Return every row as a dict that includes its split, sorted by file name and then by position."""
        in_order = sorted(self.placed, key=lambda placed: placed.row.place)
        return [self.record_of(placed) | {"split": placed.fold} for placed in in_order]

    @cached_property
    def sizes(self) -> Counter[tuple[SplitName, Partition]]:
        """The number of rows for each split and partition."""
        return Counter((row.fold, row.partition) for row in self.placed)

    @cached_property
    def rows(self) -> TaskRows:
        """The table as a benchmark task's rows, labelled 1 for the positive class and 0 otherwise."""
        cells = ((row.fold, row.text, int(TRUTH[row.partition].t), row.partition) for row in self.placed)
        columns = dict(zip(("fold", "text", "label", "partition"), zip(*cells, strict=True), strict=True))
        info = self._info() if self.source.mix == "data" and not self.shortages() else None
        return TaskRows(OwnTask(self.size("t_only"), info), pa.table(columns), digest(columns))

    def size(self, partition: Partition) -> int:
        """Return the number of rows in a partition, over all splits."""
        return sum(self.sizes[fold, partition] for fold in SPLIT_NAMES)

    @property
    def s_only_rate(self) -> float:
        """The fraction of rows that have the shortcut without its label.

        The rows that have the label without the shortcut (`t_only`) are not counted, since the paper does not
        train on them.
        """
        return self.size("s_only") / sum(map(self.size, CORE_PARTITIONS))

    def shortages(self, folds: Sequence[SplitName] = SPLIT_NAMES) -> list[str]:
        """Describe the partitions that have too few rows. An empty list means that the table is large enough.

        `both` and `neither` have a minimum, and with `mix="paper"` so does `s_only`. Only the first of three
        checks that fails is reported: their total sizes, their sizes in the splits `folds`, and whether the
        test split has a counterexample.
        """
        paper = self.source.mix == "paper"
        least = MIN_PARTITION_ROWS if paper else MIN_FITTING_ROWS
        needed = CORE_PARTITIONS if paper else [name for name in PARTITIONS if name not in COUNTERPARTS]
        short = [
            f"{partition} has {pluralize(self.size(partition), 'row')} and needs {least}: "
            f"add {least - self.size(partition)} that are {self.labels.meaning(partition)}"
            for partition in needed
            if self.size(partition) < least
        ]
        cause = "rows in your splits" if self.given_splits else "groups of related rows"
        unnamed = not self.given_splits and self.source.options["group_column"] is None
        apart = f", which {option_name('near_copies', 'apart')} may change" if unnamed else ""
        short = short or [
            f"{partition} has too few {cause} to fill its {fold} split{apart}"
            for partition in needed
            for fold in folds
            if self.sizes[fold, partition] < FOLD_SHARES[fold] * least / 2 and (paper or fold != "validation")
        ]
        if not short and "test" in folds and not any(self.sizes["test", kind] for kind in COUNTERPARTS):
            kinds = ", or ".join(map(self.labels.meaning, COUNTERPARTS))
            return [f"no test row goes against the shortcut: add some that are {kinds}"]
        return short

    def require_enough(self, folds: Sequence[SplitName] = SPLIT_NAMES) -> None:
        """Raise `PibBenchError` if a partition has too few rows, overall or in one of the splits `folds`."""
        if shortages := self.shortages(folds):
            raise PibBenchError(f"Too few rows: {'; '.join(shortages)}.")

    def _info(self) -> TableInfo:
        """Summarise the labels, the partitions' sizes and the related test rows, for the result file."""

        def counts(*folds: SplitName) -> dict[Partition, int]:
            return {part: sum(self.sizes[fold, part] for fold in folds) for part in PARTITIONS}

        kept = counts("train", "validation") if self.given_splits else counts(*SPLIT_NAMES)
        tested = [row for row in self.placed if row.fold == "test"]
        numbers = {group: number for number, group in enumerate(dict.fromkeys(row.group for row in tested))}
        groups = {
            part: [numbers[row.group] for row in tested if row.partition == part] for part in PARTITIONS
        }
        related = {part: found for part, found in groups.items() if len(set(found)) < len(found)}
        return TableInfo(
            labels=self.labels, rows=kept, train=counts("train"), test=counts("test"), test_groups=related
        )


def require_joinable(rows: Sequence[Row]) -> None:
    """Raise `PibBenchError` if a text holds the separator of a pair's texts, and so would be cut in two."""
    places = [row.place for row in rows if any(PAIR_SEPARATOR in text for text in row.texts)]
    if places:
        raise PibBenchError(
            f"{min(places)}: a text holds the control character U+001F, which this command puts between the "
            "two texts of a pair. Replace it with a space."
        )


def load_own(source: Source) -> OwnRows:
    """Read a user's table, choose its positive label, and assign each row a partition and a split."""
    table = rows_to_train(load_table(source))
    notes = log_table_warnings(table.all_notes)
    require_joinable(table.rows)
    positive = choose_positive(table, [row for row in table.rows if row.split != "test"], against_rest=True)
    splits = assign_splits(table, list(map(positive.partition, table.rows)), even=source.mix == "paper")
    placed = [PlacedRow(row, positive.partition(row), split) for row, split in splits]
    labels = LabelNames(positive=positive.names.positive, negative=positive.names.negative)
    return OwnRows(table, placed, labels, [*notes, *log_table_warnings(positive.notes)], positive.doubt)

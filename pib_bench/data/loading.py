"""The one way from a user's options to their rows, with the rows' groups and what there is to say of them."""

import logging
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

from pib_bench.data.groups import grouped
from pib_bench.data.label_column import LabelColumn, read_labels
from pib_bench.data.observations import Observation, Observations, observe
from pib_bench.data.source import Source
from pib_bench.data.splits import read_table
from pib_bench.data.table import Table
from pib_bench.data.values import likeness
from pib_bench.results.notes import Note, logged

_log = logging.getLogger(__name__)
# From so many rows on, reading takes long enough to say how far it has come.
_LONG_TABLE = 50_000


@dataclass(frozen=True)
class LoadedTable:
    """A table's usable rows, as `seen`, with the label `column` that they were read by."""

    source: Source
    table: Table
    column: LabelColumn
    seen: Observations

    @classmethod
    def of(cls, table: Table, source: Source) -> "LoadedTable":
        column = read_labels(table, source)
        return cls(source, table, column, observe(table, column, source))

    @property
    def rows(self) -> list[Observation]:
        return self.seen.kept

    @cached_property
    def groups(self) -> list[str]:
        """Each row's group, named after the first of its texts in the alphabet."""
        names: dict[str, str] = {}
        for row in self.rows:
            group, text = self.table.groups[row.place], likeness(row.texts[0]).casefold()
            names[group] = min(text, names.get(group, text))
        return [names[self.table.groups[row.place]] for row in self.rows]

    @cached_property
    def label_counts(self) -> Counter[str]:
        return Counter(row.label for row in self.rows)

    @property
    def notes(self) -> list[Note]:
        """How the table was read, and what was left out."""
        return [*self.table.notes, *self.column.notes, *self.seen.notes(self.table)]


def load_table(
    source: Source,
    choose: Callable[[Table, Source], Table] = lambda table, _: table,
    read: Callable[[Source], tuple[Table, Source]] = lambda source: (read_table(source), source),
) -> LoadedTable:
    """Read a table, group its rows, keep those that `choose` does, and log the warnings.

    `read` may take in further columns, which the source that it returns lists.
    """
    table, source = read(source)
    # Faults of the labels show before the slow search for near copies.
    read_labels(table, source)
    report_progress(len(table.records), "Looking for near copies among")
    loaded = LoadedTable.of(choose(grouped(table, source), source), source)
    logged(loaded.notes)
    return loaded


def report_progress(rows: int, step: str) -> None:
    if rows >= _LONG_TABLE:
        _log.info("%s", f"{step} {rows:,} rows...")

"""Load a user's table into cleaned, labelled rows. Every command that takes a table does so here."""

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
from pib_bench.results.notes import Note, log_table_warnings

_log = logging.getLogger(__name__)
# Progress is logged for tables with at least this many rows.
_LONG_TABLE = 50_000


@dataclass(frozen=True)
class LoadedTable:
    """A user's table after reading and cleaning, before any splits are made.

    Attributes:
        source: The options with which it was read.
        table: The raw records, with the user's splits and the groups of related rows.
        column: The normalised labels.
        seen: The usable rows, and those that were dropped.
    """

    source: Source
    table: Table
    column: LabelColumn
    seen: Observations

    @classmethod
    def of(cls, table: Table, source: Source) -> "LoadedTable":
        """Normalise a raw table's labels, drop its unusable rows, and mark where each shortcut holds."""
        column = read_labels(table, source)
        return cls(source, table, column, observe(table, column, source))

    @property
    def rows(self) -> list[Observation]:
        """The usable rows, without duplicates."""
        return self.seen.kept

    @cached_property
    def groups(self) -> list[str]:
        """The group of related rows that each row is in, named after its alphabetically first text."""
        names: dict[str, str] = {}
        for row in self.rows:
            group, text = self.table.groups[row.place], likeness(row.texts[0]).casefold()
            names[group] = min(text, names.get(group, text))
        return [names[self.table.groups[row.place]] for row in self.rows]

    @cached_property
    def label_counts(self) -> Counter[str]:
        """The number of usable rows that have each normalised label."""
        return Counter(row.label for row in self.rows)

    @property
    def notes(self) -> list[Note]:
        """Messages for the user on how the table was read, and which rows were dropped."""
        return [*self.table.notes, *self.column.notes, *self.seen.notes(self.table)]


def load_table(
    source: Source,
    choose: Callable[[Table, Source], Table] = lambda table, _: table,
    read: Callable[[Source], tuple[Table, Source]] = lambda source: (read_table(source), source),
) -> LoadedTable:
    """Read a table, find its groups of related rows, clean it, and log any warnings.

    Args:
        source: The table, and the options for reading it.
        choose: Filters the rows once their groups are known, for example to keep only the test split.
        read: Reads the raw table. It may read extra columns, and returns a source that lists them.
    """
    table, source = read(source)
    # Read the labels now, so that an error in them appears before the slow search for near-duplicates.
    read_labels(table, source)
    report_progress(len(table.records), "Looking for near copies among")
    loaded = LoadedTable.of(choose(grouped(table, source), source), source)
    log_table_warnings(loaded.notes)
    return loaded


def report_progress(rows: int, step: str) -> None:
    """Log that a step is starting, but only if the table is large enough for the step to be slow."""
    if rows >= _LONG_TABLE:
        _log.info("%s", f"{step} {rows:,} rows...")

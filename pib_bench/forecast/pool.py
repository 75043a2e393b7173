"""Pick, from texts without labels, those that are the likeliest to go against a table's shortcut."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

from pib_bench._util.formatting import pluralize
from pib_bench._util.hashing import digest
from pib_bench.data.groups import grouped
from pib_bench.data.own_rows import OwnRows
from pib_bench.data.reading import read_split
from pib_bench.data.shortcut import Candidate, find_shortcut
from pib_bench.data.source import Source
from pib_bench.data.splits import renamed
from pib_bench.data.table import Place
from pib_bench.data.values import as_text, as_value
from pib_bench.errors import PibBenchError, option_name
from pib_bench.results.accuracy import COUNTERPARTS
from pib_bench.results.notes import Note, TableWarning
from pib_bench.results.partitions import TRUTH, Partition
from pib_bench.results.texts import PAIR_SEPARATOR

_MOST_TEXTS = 50_000


class PoolRow(NamedTuple):
    texts: tuple[str, ...]
    shortcut: bool
    place: Place
    mark: str = ""

    @property
    def text(self) -> str:
        return PAIR_SEPARATOR.join(self.texts)


def read_pool(data: object, own: OwnRows) -> tuple[list[PoolRow], list[Note]]:
    """Read the texts that the table lacks, one of each set of near copies. Any labels are left unread."""
    text_column = own.source.options["text_column"]
    source = own.source.changed(data=data, label_column=text_column, data_config=None, data_split=None)
    table, width = renamed(read_split(source), "The pool"), source.text_columns
    known = [(Place("", "", number), placed.row.texts) for number, placed in enumerate(own.placed)]
    groups = grouped(replace(table, records=[*table.records, *known]), source).groups
    taken = {groups[place] for place, _ in known}
    rows = [
        Candidate(tuple(as_text(cell, str(place)) for cell in cells[:width]), "", cells[-1], place)
        for place, cells in table.records
        if place in groups and groups[place] not in taken
    ]
    kept = list({groups[row.place]: row for row in sorted(rows, key=lambda row: digest(row.texts))}.values())
    if not kept:
        raise PibBenchError(
            f"{option_name('pool')} has no text that is not in your table, or a near copy of one there."
        )
    notes = [*table.notes]
    if lost := len(table.records) - len(kept):
        notes.append(
            f"Left out {pluralize(lost, 'row')} of the pool with no text, or a copy or near copy of another."
        )
    if kept[_MOST_TEXTS:]:
        notes.append(
            TableWarning(
                kind="rows", message=f"Only {_MOST_TEXTS:,} texts of the pool, drawn at random, are ranked."
            )
        )
    kept = kept[:_MOST_TEXTS]
    return [
        PoolRow(row.texts, has, row.place, as_value(row.mark, []) if source.mark_column else "")
        for row, has in zip(kept, find_shortcut(kept, table, source), strict=True)
    ], notes


def pick_rows(
    pool: Sequence[PoolRow], odds: Sequence[float], errors: Mapping[Partition, float], size: int
) -> list[PoolRow]:
    """Take turns between the two kinds, by the squares of their errors, so that any first part serves too.

    `odds` are those of the positive label. Within a kind, the likeliest come first.
    """
    turns = []
    for kind in COUNTERPARTS:
        has_cue = TRUTH[kind].s
        rows = sorted(
            (odd if has_cue else -odd, row)
            for row, odd in zip(pool, odds, strict=True)
            if row.shortcut == has_cue
        )
        weight = max(errors.get(kind, 0.5), 0.01) ** 2
        turns += [((rank + 0.5) / weight, row) for rank, (_, row) in enumerate(rows)]
    return [row for _, row in sorted(turns)[:size]]


def record_to_label(row: PoolRow, source: Source) -> dict[str, object]:
    """Give a row the table's own columns. Its label is empty, with no hint that could lead a labeller."""
    mark = {} if source.mark_column is None else {source.mark_column: row.mark}
    texts = dict(zip(source.columns, row.texts, strict=False))
    return {**mark, **texts, source.label_column: "", "place": str(row.place)}

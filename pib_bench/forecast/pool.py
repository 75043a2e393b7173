"""Pick the unlabelled texts that are most worth labelling, as in pool-based active learning.

The *pool* is a table of texts without labels. The texts picked are those most likely to be counterexamples:
`s_only` rows have the shortcut but not the label that it predicts, and `t_only` rows have only that label.
"""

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
from pib_bench.results.notes import Note, TableWarning
from pib_bench.results.partitions import PAIR_SEPARATOR, TRUTH, Partition
from pib_bench.results.user_table import COUNTERPARTS

_MAX_POOL_ROWS = 50_000


class PoolRow(NamedTuple):
    """An unlabelled row.

    Attributes:
        texts: Its text, or the two texts of a pair.
        has_shortcut: Whether it has the shortcut.
        place: Its file and row number.
        shortcut_cell: Its value in the column that defines the shortcut, if a column does.
    """

    texts: tuple[str, ...]
    has_shortcut: bool
    place: Place
    shortcut_cell: str = ""

    @property
    def text(self) -> str:
        """The model's input, in which the two texts of a pair are joined."""
        return PAIR_SEPARATOR.join(self.texts)


def read_pool(data: object, table: OwnRows) -> tuple[list[PoolRow], list[Note]]:
    """Read unlabelled texts with the options of the user's labelled table. Any labels are ignored.

    Texts that the labelled table already has, or has a near-duplicate of, are left out. Of each group of
    near-duplicates within the pool, one is kept. Pairs that share their first text count as near-duplicates.

    Returns:
        The rows (a random 50,000 if there are more), and notes for the user on what was left out.

    Raises:
        PibBenchError: No text is left.
    """
    # The reader requires a label column, so the text column stands in for it.
    text_column = table.source.options["text_column"]
    source = table.source.changed(data=data, label_column=text_column, data_config=None, data_split=None)
    pool_table = renamed(read_split(source), "The pool")
    labelled_records = [
        (Place("", "", number), placed.row.texts) for number, placed in enumerate(table.placed)
    ]
    groups = grouped(replace(pool_table, records=[*pool_table.records, *labelled_records]), source).groups
    labelled_groups = {groups[place] for place, _ in labelled_records}

    new_rows = []
    for place, cells in pool_table.records:
        if place in groups and groups[place] not in labelled_groups:
            texts = tuple(as_text(cell, str(place)) for cell in cells[: source.text_columns])
            new_rows.append(Candidate(texts, "", cells[-1], place))
    # Sorting by a hash shuffles the rows in a way that does not depend on their order in the file.
    new_rows.sort(key=lambda row: digest(row.texts))
    row_by_group = {groups[row.place]: row for row in new_rows}
    distinct_rows = list(row_by_group.values())
    if not distinct_rows:
        raise PibBenchError(
            f"{option_name('pool')} has no text that is not in your table, or a near-duplicate of one there."
        )

    notes = [*pool_table.notes]
    dropped = len(pool_table.records) - len(distinct_rows)
    if dropped:
        notes.append(
            f"Left out {pluralize(dropped, 'row')} of the pool with no text, or a duplicate or "
            "near-duplicate of another."
        )
    if len(distinct_rows) > _MAX_POOL_ROWS:
        message = f"Only {_MAX_POOL_ROWS:,} texts of the pool, drawn at random, are ranked."
        notes.append(TableWarning(kind="rows", message=message))
        distinct_rows = distinct_rows[:_MAX_POOL_ROWS]

    pool = []
    for row, is_marked in zip(distinct_rows, find_shortcut(distinct_rows, pool_table, source), strict=True):
        shortcut_cell = as_value(row.mark, []) if source.mark_column else ""
        pool.append(PoolRow(row.texts, is_marked, row.place, shortcut_cell))
    return pool, notes


def pick_rows(
    pool: Sequence[PoolRow], log_odds: Sequence[float], errors: Mapping[Partition, float], count: int
) -> list[PoolRow]:
    """Pick the unlabelled rows that are most likely to be counterexamples.

    The candidates for `s_only` (rows with the shortcut) and for `t_only` (rows without it) share the picks in
    proportion to the squared errors, until one kind runs out. They are interleaved, with the likeliest of
    each kind first, so a user who labels only the start of the list gets about the same mix.

    Args:
        pool: The rows to pick from.
        log_odds: For each row, the log odds of the label that the shortcut predicts.
        errors: The forecast error on each kind of counterexample. It is floored at 1%, and a missing kind
            counts as 50%.
        count: The number of rows to pick.
    """
    queue = []
    for kind in COUNTERPARTS:
        wants_shortcut = TRUTH[kind].s
        candidates = []
        for row, row_log_odds in zip(pool, log_odds, strict=True):
            if row.has_shortcut == wants_shortcut:
                # A counterexample is negative if it has the shortcut, and positive if it lacks it.
                agreement_with_shortcut = row_log_odds if wants_shortcut else -row_log_odds
                candidates.append((agreement_with_shortcut, row))
        weight = max(errors.get(kind, 0.5), 0.01) ** 2
        for rank, (_, row) in enumerate(sorted(candidates)):
            queue.append(((rank + 0.5) / weight, row))
    return [row for _, row in sorted(queue)[:count]]


def record_to_label(row: PoolRow, source: Source) -> dict[str, object]:
    """Lay out an unlabelled row in the columns of the user's table, plus its `place` in the pool's file.

    The label is left empty, and no prediction is shown, because that could bias the annotator.
    """
    record: dict[str, object] = {}
    if source.mark_column is not None:
        record[source.mark_column] = row.shortcut_cell
    record.update(zip(source.columns, row.texts, strict=False))
    record[source.label_column] = ""
    record["place"] = str(row.place)
    return record

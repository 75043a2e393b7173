"""Pick the unlabelled texts that are most worth labelling, as in pool-based active learning.

The *pool* is a table of texts without labels. The texts picked are those most likely to be counterexamples:
`s_only` rows have the shortcut but not the label that it predicts, and `t_only` rows have only that label.
"""

from collections.abc import Mapping, Sequence
from types import MappingProxyType
from typing import NamedTuple

from pib_bench._util.formatting import pluralize
from pib_bench._util.hashing import digest
from pib_bench._util.row_files import PLACE_COLUMNS
from pib_bench.data.loading import load_unlabelled_table
from pib_bench.data.own_rows import OwnRows, require_joinable
from pib_bench.data.raw_table import Place
from pib_bench.data.related_rows import find_groups
from pib_bench.data.source import Source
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
        cells: Its value in each of the pool's columns, as it was read.
    """

    texts: tuple[str, ...]
    has_shortcut: bool
    place: Place
    cells: Mapping[str, object] = MappingProxyType({})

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
    raw, rows = load_unlabelled_table(data, "The pool", table.source)
    require_joinable(rows)
    labelled = [row._replace(group_id="", group="") for row in table.table.rows]
    groups = find_groups([*rows, *labelled], table.source).names
    labelled_groups = set(groups[len(rows) :])
    # Sorting by a hash shuffles the rows in a way that does not depend on their order in the file.
    shuffled = sorted(zip(rows, groups, strict=False), key=lambda pair: digest(pair[0].texts))
    distinct_rows = list({group: row for row, group in shuffled if group not in labelled_groups}.values())
    if not distinct_rows:
        raise PibBenchError(
            f"{option_name('pool')} has no text that is not in your table, or a near-duplicate of one there."
        )

    notes: list[Note] = [*raw.notes]
    dropped = len(raw.places) - len(distinct_rows)
    if dropped:
        notes.append(
            f"Left out {pluralize(dropped, 'row')} of the pool with no text, or a duplicate or "
            "near-duplicate of another."
        )
    if len(distinct_rows) > _MAX_POOL_ROWS:
        message = f"Only {_MAX_POOL_ROWS:,} texts of the pool, drawn at random, are ranked."
        notes.append(TableWarning(kind="rows", message=message))
        distinct_rows = distinct_rows[:_MAX_POOL_ROWS]

    indices = {place: index for index, place in enumerate(raw.places)}
    columns = raw.others | {name: raw.values(name) for name in raw.columns}
    return [
        PoolRow(
            row.texts,
            row.shortcut,
            row.place,
            {name: cells[indices[row.place]] for name, cells in columns.items()},
        )
        for row in distinct_rows
    ], notes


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
        for rank, (_, row) in enumerate(sorted(candidates, key=_by_score_and_text)):
            queue.append(((rank + 0.5) / weight, row))
    return [row for _, row in sorted(queue, key=_by_score_and_text)[:count]]


def _by_score_and_text(scored: tuple[float, PoolRow]) -> tuple[float, tuple[str, ...]]:
    return scored[0], scored[1].texts


def record_to_label(row: PoolRow, source: Source) -> dict[str, object]:
    """Lay out an unlabelled row with all of the pool's columns, plus its `place` in the pool's file.

    The label is left empty, and no prediction is shown, because that could bias the annotator.
    """
    place_column = PLACE_COLUMNS[0] if PLACE_COLUMNS[1] in row.cells else PLACE_COLUMNS[1]
    return {**row.cells, source.label_column: "", place_column: str(row.place)}

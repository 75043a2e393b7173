"""Read challenge sets, which are extra test tables, with the same options as the user's main table."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from os import PathLike
from typing import Any

from pib_bench.data.columns import find_column
from pib_bench.data.groups import grouped
from pib_bench.data.loading import LoadedTable
from pib_bench.data.source import Source
from pib_bench.data.splits import read_test_data, renamed
from pib_bench.data.table import Place, Table
from pib_bench.data.values import as_label, as_text, label_items, likeness
from pib_bench.errors import PibBenchError, option_name
from pib_bench.shortcuts.named import as_list

Texts = tuple[str, ...]


@dataclass(frozen=True)
class ChallengeTable:
    """One challenge set: an extra test table that is scored separately.

    Attributes:
        name: Its path, or a name such as `challenge set 1` if it is in memory.
        loaded: Its cleaned rows.
        marked: Whether it is known in which of its rows each shortcut holds.
        edits: Its normalised texts, by their value in the edit column. That column pairs a text with its
            edited copy.
    """

    name: str
    loaded: LoadedTable
    marked: bool
    edits: dict[str, set[Texts]]


def read_challenges(
    given: object, source: Source, edit_column: str | None, prediction_column: str | None = None
) -> list[ChallengeTable]:
    """Read each challenge set with the main table's options. It may lack the shortcut and group columns.

    Args:
        given: The option `challenge_data`: None, one table or a list of tables.
        source: The options for reading the main table.
        edit_column: The column in which a text and its edited copy have the same value, if there is one.
        prediction_column: A column of predictions to read as well.
    """
    found: list[ChallengeTable] = []
    for number, data in enumerate(as_list(given), start=1):
        name = str(data) if isinstance(data, str | PathLike) else f"challenge set {number}"
        if name in (one.name for one in found):
            raise PibBenchError(f"{option_name('challenge_data')} names {name} twice.")
        plain = bare(source, data)
        header = read_test_data(plain).header
        marked = all(_has(header, one.mark_column) for one in source.shortcuts if one.mark_column)
        own = source.changed(test_data=data, split_column=None, positive=None) if marked else plain
        own = replace(own, other_columns=own.other_columns if own.several else ())
        group = source.options["group_column"]
        own = own.changed(group_column=group if group and _has(header, group) else None)
        last = () if prediction_column is None else (prediction_column,)
        table = renamed(read_test_data(replace(own, other_columns=(*own.other_columns, *last))), name)
        loaded = LoadedTable.of(grouped(table, own), own)
        if not loaded.rows:
            raise PibBenchError(f"{name} has no row with a text and a label.")
        if several := next(filter(label_items, loaded.label_counts), None):
            raise PibBenchError(
                f"A challenge set needs one label for each row, and {name} has {several[:80]}."
            )
        marked = marked and bool(source.names_shortcut or source.several)
        edits = {} if edit_column is None else texts_by_value(plain, edit_column)
        found.append(ChallengeTable(name, loaded, marked, edits))
    if edit_column is not None:
        if not found:
            raise PibBenchError(f"{option_name('edit_column')} goes with {option_name('challenge_data')}.")
        if not any(_has(one.loaded.table.header, edit_column) for one in found):
            raise PibBenchError(f"No challenge set has the column {edit_column!r}.")
    return found


def bare(source: Source, data: object) -> Source:
    """Return a source that reads only the text and label columns, with `data` as its `test_data`."""
    ways: Any = dict.fromkeys(name for name in source.options if name.startswith("spurious_"))
    plain = Source(source.options | ways).changed(spurious_overlap=False, positive=None)
    return plain.changed(test_data=data, split_column=None, group_column=None)


def _has(header: Sequence[str], column: str) -> bool:
    """Return whether a header has a column, ignoring case and spacing."""
    return find_column(column, header, "A challenge set") is not None


def text_key(cells: Sequence[object], place: Place) -> Texts:
    """Return a key for a row's text cells that ignores differences in whitespace and style of quotes."""
    return tuple(likeness(as_text(cell, str(place))) for cell in cells)


def texts_by_value(
    source: Source, column: str, read: Callable[[Source], Table] = read_test_data
) -> dict[str, set[Texts]]:
    """Group a table's normalised texts by their value in a column. It is empty without that column."""
    texts = defaultdict(set)
    if _has(read(source).header, column):
        for place, cells in read(replace(source, other_columns=(column,))).records:
            if name := as_label(cells[-1]):
                texts[name].add(text_key(cells[: source.text_columns], place))
    return texts

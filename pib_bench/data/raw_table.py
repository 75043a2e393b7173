"""`RawTable`, the requested columns of a user's data in one form for every format, and how it is filled."""

import re
import sys
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal, NamedTuple, NoReturn

from pib_bench.data.limits import MAX_COLUMNS, require_row_limit
from pib_bench.data.values import as_text, as_value
from pib_bench.errors import PibBenchError, option_name

# The header of a CSV file or a sheet may follow this many lines of title.
TITLE_LINES = 20
# Stands for a cell that is too long or too complex to be tested as a cue.
SKIPPED_VALUE = "\0"
_MAX_CUE_CHARACTERS = 100
_SHOWN_NAMES = 12


class Place(NamedTuple):
    """The location of a row in the user's data, such as `rows.csv, line 7`. It also identifies the row.

    Attributes:
        origin: The name of the file, sheet or dataset.
        unit: What `number` counts: `line`, `row` or `record`.
        number: The position, counted from 1.
    """

    origin: str
    unit: str
    number: int

    def __str__(self) -> str:
        return f"{self.origin}, {self.unit} {self.number}"


def such_as(places: Iterable[Place], origin: str) -> str:
    """Point to the first of some rows, as in `such as line 7`, in a message that has named `origin`."""
    return "such as " + str(min(places)).removeprefix(f"{origin}, ")


@dataclass(frozen=True)
class Request:
    """Which columns to read, and how a text file is written.

    Attributes:
        texts: The columns that a model will see.
        required: Further columns that must exist.
        optional: Columns that are read if they exist, and are otherwise empty.
        others: What to keep of the columns that are not named: nothing, the short values that can be tested
            as `cues`, or `all` values. They never cause an error.
        label_column: The column of labels, by which a line of a CSV file is recognised as a row.
        encoding: The option of that name.
        quoting: The option of that name.
    """

    texts: tuple[str, ...]
    required: tuple[str, ...] = ()
    optional: tuple[str, ...] = ()
    others: Literal["cues", "all"] | None = None
    label_column: str = ""
    encoding: str = "utf-8"
    quoting: str | None = None

    @property
    def named(self) -> tuple[str, ...]:
        """Every column that is asked for by name."""
        return (*self.texts, *self.required, *self.optional)


@dataclass(frozen=True)
class RawTable:
    """The cells of one file or one split of a dataset, as they were read.

    Attributes:
        origin: The name of the file or dataset, for messages.
        header: The name of every column in the data, whether it was read or not.
        places: Each row's location.
        columns: The cells of each named column, by the name in the request. A missing text is empty.
        others: The cells of the other columns that were kept, by their names in the header.
        classes: The class names of each column that is declared as a `ClassLabel`.
        notes: Messages for the user on how the data was read.
    """

    origin: str
    header: list[str]
    places: list[Place]
    columns: dict[str, list[object]]
    others: dict[str, list[object]]
    classes: dict[str, list[str]] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)

    def has(self, column: str) -> bool:
        """Return whether the data has a column, ignoring case and spacing."""
        return find_column(column, self.header, self.origin) is not None

    def values(self, column: str) -> list[str]:
        """Return the cells of a named column as strings, with declared classes by their names."""
        classes = self.classes.get(column, ())
        return [as_value(cell, classes) for cell in self.columns[column]]


class TableBuilder:
    """Collects a `RawTable` row by row, and refuses it as soon as it passes a limit.

    Args:
        request: The columns to keep.
        origin: The name of the file or dataset.
        unit: What the numbers of its rows count.
    """

    def __init__(self, request: Request, origin: str, unit: str) -> None:
        self._request, self._origin, self._unit = request, origin, unit
        self._header: dict[str, None] = {}
        self._places: list[Place] = []
        self._columns: dict[str, list[object]] = {name: [] for name in request.named}
        self._others: dict[str, list[object]] = {}

    def select(self, header: Sequence[str], is_complete: bool = True) -> dict[str, int]:
        """Return the index in a header of each column to read, by the name that `add` expects for it.

        Args:
            header: The names of the columns.
            is_complete: Whether it must have the required columns. One JSON object need not.
        """
        self._header |= dict.fromkeys(name for name in header if name)
        if len(self._header) > MAX_COLUMNS:
            raise PibBenchError(
                f"{self._origin} has more than {MAX_COLUMNS:,} columns, the limit. Keep those you need."
            )
        if is_complete:
            find_columns([*self._request.texts, *self._request.required], header, self._origin)
        indices = {name: find_column(name, header, self._origin) for name in self._request.named}
        selected = {name: index for name, index in indices.items() if index is not None}
        if self._request.others:
            taken, counts = set(selected.values()), Counter(header)
            for index, name in enumerate(header):
                if index not in taken and name.strip() and counts[name] == 1:
                    selected[name] = index
        return selected

    def add(self, number: int, cells: Mapping[str, object]) -> None:
        """Add the row with this number. A column that `cells` lacks is empty in it."""
        place, size = Place(self._origin, self._unit, number), len(self._places)
        require_row_limit(size + 1, self._origin)
        self._places.append(place)
        for name, column in self._columns.items():
            cell = cells.get(name)
            if name in self._request.texts:
                column.append(as_text(cell, place))
            else:
                # Labels repeat, so one string can serve all of their rows.
                column.append(sys.intern(cell) if type(cell) is str else cell)
        if self._request.others:
            for name, cell in cells.items():
                if name not in self._columns:
                    column = self._others.setdefault(name, [])
                    column += [None] * (size - len(column))
                    column.append(cell if self._request.others == "all" else _cue_value(cell))

    def finish(self, classes: Mapping[str, list[str]] | None = None) -> RawTable:
        """Return the table. `classes` has the class names of each declared column in the header."""
        header = list(self._header)
        for column in (*self._request.texts, *self._request.required):
            if self._places and not count_named([column], header):
                raise_missing_column(column, header, self._origin)
        for cells in self._others.values():
            cells += [None] * (len(self._places) - len(cells))
        table = RawTable(self._origin, header, self._places, self._columns, self._others)
        table.classes.update(classes_by_column(table, classes or {}))
        return table


def classes_by_column(table: RawTable, classes: Mapping[str, list[str]]) -> dict[str, list[str]]:
    """Key the class names of declared columns by the names under which a table holds those columns."""
    declared = list(classes)
    indices = {name: find_column(name, declared, table.origin) for name in table.columns}
    named = {name: classes[declared[index]] for name, index in indices.items() if index is not None}
    return named | {name: classes[name] for name in table.others if name in classes}


def _cue_value(cell: object) -> str:
    """Return a cell of a column that no option names as a short string, or else `SKIPPED_VALUE`."""
    if isinstance(cell, Iterable) and not isinstance(cell, str):
        return SKIPPED_VALUE
    value = as_value(cell)
    return sys.intern(str(value)) if len(value) <= _MAX_CUE_CHARACTERS else SKIPPED_VALUE


def plain_name(name: object) -> str:
    """Normalise a column's name: lower case, with each run of spaces, `_` and `-` as one space."""
    return re.sub(r"[\s_-]+", " ", str(name)).strip().casefold()


def count_named(wanted: Sequence[str], names: Sequence[object]) -> int:
    """Count how many of the `wanted` column names occur in a candidate header, after normalising both."""
    return len(set(map(plain_name, wanted)) & set(map(plain_name, names)))


def find_column(column: str, names: Sequence[object], origin: str) -> int | None:
    """Return the index of a column in the header `names`, or None if it is absent.

    An exact match is preferred. Otherwise case and spacing are ignored.

    Raises:
        PibBenchError: Several columns match. The message names the table by `origin`.
    """
    indices = [index for index, name in enumerate(names) if name == column]
    if not indices:
        indices = [index for index, name in enumerate(names) if plain_name(name) == plain_name(column)]
    if len(indices) > 1:
        raise PibBenchError(f"{origin} has {len(indices)} columns named '{column}'. Rename all but one.")
    return indices[0] if indices else None


def find_columns(wanted: Sequence[str], names: Sequence[object], origin: str) -> list[int]:
    """Return the index of each `wanted` column in the header `names`, which must have each exactly once."""
    indices = []
    for column in wanted:
        index = find_column(column, names, origin)
        if index is None:
            raise_missing_column(column, names, origin)
        indices.append(index)
    return indices


def raise_missing_column(column: str, names: Sequence[object], origin: str) -> NoReturn:
    """Raise the `PibBenchError` for a column that the header `names` lacks."""
    shown = ", ".join(repr(str(name)[:40]) for name in names[:_SHOWN_NAMES]) or "none"
    raise PibBenchError(
        f"{origin} has no column '{column}'. It has {shown}. Name yours with {option_name('text_column')}, "
        f"{option_name('label_column')} and the like. If it has no header, add a first line of names."
    )

"""Describe a result for a reader, independently of the output format.

A `describe_*` function elsewhere in this package turns a result into a list of blocks. `terminal` and `html`
render those blocks, and `export` renders the tables, so the formats take their numbers from one place.
"""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import KW_ONLY, dataclass
from operator import attrgetter, itemgetter
from typing import Any, Generic, Self, TypeVar

from pib_bench._util.formatting import format_optional

Row = TypeVar("Row")
Value = float | str | None


@dataclass(frozen=True)
class Column(Generic[Row]):
    """A table column: its heading, and how to get its cell from a row.

    Attributes:
        heading: The text above the column.
        source: The name of the row's attribute that holds the value, or a function of the row.
        style: A format specification such as `.1%`. A column that has one is numeric, and aligned right.
        key: The column's name in a CSV file. By default, the name of the attribute.
        text: Returns the text to show in place of the formatted value. Sorting and CSV still use the value.
        detail: Returns a second, smaller line for the cell. CSV and LaTeX leave it out.
        link: Returns the address that the cell links to in HTML.
        wrap: Whether a narrow terminal may break the cell over several lines.
        ascending: Whether a sortable page puts the lowest value first, because that is the best.
    """

    heading: str
    source: str | Callable[[Row], Value]
    style: str = ""
    _: KW_ONLY
    key: str = ""
    text: Callable[[Row], str] | None = None
    detail: Callable[[Row], str | None] = lambda _: None
    link: Callable[[Row], str | None] = lambda _: None
    wrap: bool = True
    ascending: bool = False

    def value(self, row: Row) -> Value:
        """Return the row's unformatted value."""
        if isinstance(self.source, str):
            attribute: Value = attrgetter(self.source)(row)
            return attribute
        return self.source(row)

    def cell(self, row: Row) -> str:
        """Return the text that a reader sees for the row."""
        if self.text:
            return self.text(row)
        return format_optional(self.value(row), self.style)


Columns = Sequence[Column[Any]]


class Table:
    """A table that can be rendered for the terminal, HTML, CSV and LaTeX.

    Attributes:
        columns: The columns, from left to right.
        rows: One object for each row, from which the columns take their cells.
    """

    def __init__(self, columns: Columns, rows: Iterable[Any]) -> None:
        self.columns = list(columns)
        self.rows = list(rows)

    @classmethod
    def from_cells(
        cls, headings: Sequence[str], rows: Iterable[Sequence[str]], text_columns: int = 1
    ) -> Self:
        """Make a table from formatted cells. The first `text_columns` align left, and the rest right."""
        columns: list[Column[Sequence[str]]] = []
        for index, heading in enumerate(headings):
            style = "" if index < text_columns else "s"
            columns.append(Column(heading, itemgetter(index), style))
        return cls(columns, rows)


@dataclass(frozen=True)
class Line:
    """Text that is never wrapped, so that a path or a command in it can be copied."""

    text: str


@dataclass(frozen=True)
class HighlightedText:
    """A sentence whose words are shaded by a score.

    Attributes:
        words: Each word with the strength of its shading, from 0 to 1.
    """

    words: Sequence[tuple[str, float]]

    def __str__(self) -> str:
        return " ".join(word for word, _ in self.words)


# A string is a paragraph, and an empty string is a blank line.
Block = str | Line | HighlightedText | Table


def describe_written(*paths: object) -> list[Block]:
    """Say which files a command wrote. A path of None is skipped."""
    written = [str(path) for path in paths if path]
    if not written:
        return []
    return ["", Line(f"Wrote {' and '.join(written)}")]

"""The form in which results store a row of a user's table, and helpers that make its text safe to print."""

from collections.abc import Sequence
from typing import Self, TypeVar

from pydantic import BaseModel

from pib_bench.data.table import Row, Table

_SHOWN_CHARACTERS = 140
Item = TypeVar("Item")


class TableRow(BaseModel):
    """A row of your table.

    Attributes:
        place: Where to find it, such as `rows.csv, line 7`.
        text: Its text.
        pair: Its second text if the table has text pairs, and otherwise None.
        label: Its true label, as your table spells it.
    """

    place: str
    text: str
    pair: str | None
    label: str

    @classmethod
    def of(cls, row: Row, label: str, **fields: str) -> Self:
        """Build it from a row and the user's spelling of its label. `fields` are a subclass's own."""
        pair = row.texts[1] if row.texts[1:] else None
        return cls(place=str(row.place), text=row.texts[0], pair=pair, label=label, **fields)


def in_file_order(table: Table, items: Sequence[Item]) -> list[Item]:
    """Reorder something that each of a table's rows has into the order of the user's file."""
    return [items[index] for index in sorted(range(len(items)), key=lambda index: table.rows[index].place)]


def printable_excerpt(text: str) -> str:
    """Shorten a user's text for display, and escape its unprintable characters."""
    return escape_unprintable(text if len(text) <= _SHOWN_CHARACTERS else f"{text[:_SHOWN_CHARACTERS]}...")


def escape_unprintable(text: str) -> str:
    """Replace each unprintable character, such as a line break or a terminal control code, by its escape."""
    return "".join(sign if sign.isprintable() else repr(sign)[1:-1] for sign in text)

"""A row of a user's table, as results hold it and the terminal shows it."""

from typing import Self

from pydantic import BaseModel

from pib_bench.data.observations import Observation

_SHOWN_CHARACTERS = 140


class TableRow(BaseModel):
    """A row of your table. `place` says where to find it, and `pair` is the second text, if there is one."""

    place: str
    text: str
    pair: str | None
    label: str

    @classmethod
    def of(cls, row: Observation, label: str, **fields: str) -> Self:
        pair = row.texts[1] if row.texts[1:] else None
        return cls(place=str(row.place), text=row.texts[0], pair=pair, label=label, **fields)


def shown(text: str) -> str:
    """Cut a user's text short, and escape what a terminal would obey."""
    return escaped(text if len(text) <= _SHOWN_CHARACTERS else f"{text[:_SHOWN_CHARACTERS]}...")


def escaped(text: str) -> str:
    return "".join(sign if sign.isprintable() else repr(sign)[1:-1] for sign in text)


def shown_texts(row: TableRow) -> str:
    return " | ".join(shown(text) for text in (row.text, row.pair) if text is not None)

"""What a result says of how a user's table and model were read."""

import logging
from collections.abc import Iterable, Sequence
from typing import Literal, NamedTuple

from pydantic import BaseModel

_log = logging.getLogger(__name__)


class TableWarning(BaseModel, frozen=True):
    """Something about your table or model that bears on the result. It is logged too, even if `quiet`.

    Attributes:
        kind: What it is about: the `rows`, the `labels`, your `splits`, texts that were `cut`, or the
            `model`.
        message: What was found, and what to do about it.
    """

    kind: Literal["rows", "labels", "splits", "cut", "model"]
    message: str

    def __str__(self) -> str:
        return f"Warning: {self.message}"


Note = str | TableWarning


class Told(NamedTuple):
    """Some notes as a result keeps them: all as sentences, and the warnings among them once more, typed."""

    notes: list[str]
    warnings: list[TableWarning]


def told(notes: Sequence[Note]) -> Told:
    return Told(list(map(str, notes)), [note for note in notes if isinstance(note, TableWarning)])


def logged(notes: Iterable[Note]) -> list[Note]:
    """Log the warnings among some notes, and return all of those."""
    notes = list(notes)
    for warning in told(notes).warnings:
        _log.warning("%s", warning.message)
    return notes


def remarks(notes: Iterable[str], warnings: Iterable[TableWarning]) -> list[str]:
    """Keep the notes that are left to print, once the warnings have been logged."""
    shown = set(map(str, warnings))
    return [note for note in notes if note not in shown]

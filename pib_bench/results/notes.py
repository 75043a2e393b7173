"""Notes and warnings about how a user's table or model was read.

A *note* is a sentence that a command attaches to its result. It is either a plain string, which is only
informative, or a `TableWarning`, which is also logged.
"""

import logging
from collections.abc import Iterable, Sequence
from typing import Literal, NamedTuple

from pydantic import BaseModel

from pib_bench.results.base import add_field_descriptions

_log = logging.getLogger(__name__)


class TableWarning(BaseModel, frozen=True, json_schema_extra=add_field_descriptions):
    """A problem with your table or model that may affect the result. It is logged even with `quiet=True`.

    Attributes:
        kind: What the warning is about: the table's `rows`, its `labels`, your `splits`, texts that were
            truncated (`cut`), or the `model`.
        message: What was found, and what to do about it.
    """

    kind: Literal["rows", "labels", "splits", "cut", "model"]
    message: str

    def __str__(self) -> str:
        return f"Warning: {self.message}"


Note = str | TableWarning


class StoredNotes(NamedTuple):
    """The values of a result's `notes` and `warnings` fields.

    Attributes:
        notes: Every note as a sentence, including the warnings.
        warnings: The warnings again, as objects.
    """

    notes: list[str]
    warnings: list[TableWarning]


def to_stored_notes(notes: Sequence[Note]) -> StoredNotes:
    """Convert notes to the two lists that a result stores: all of them as text, and the warnings alone."""
    warnings = [note for note in notes if isinstance(note, TableWarning)]
    return StoredNotes([str(note) for note in notes], warnings)


def log_table_warnings(notes: Iterable[Note]) -> list[Note]:
    """Log each note that is a warning, and return all of the notes."""
    notes = list(notes)
    for note in notes:
        if isinstance(note, TableWarning):
            _log.warning("%s", note.message)
    return notes


def notes_without_warnings(notes: Iterable[str], warnings: Iterable[TableWarning]) -> list[str]:
    """Return a result's notes other than its warnings, which were logged and need not be printed again."""
    warning_texts = {str(warning) for warning in warnings}
    return [note for note in notes if note not in warning_texts]

"""Cells as texts, labels and truth values, however they are spelled."""

import math
import re
import unicodedata
from collections.abc import Iterable

from pib_bench.data.own.source import MAX_TEXT_CHARACTERS
from pib_bench.errors import PibBenchError
from pib_bench.schema.texts import PAIR_SEPARATOR

_WHOLE_NUMBER = re.compile(r"([+-]?\d{1,9})(?:[.,]0*)?(?:e[+-]?0+)?")
_SPELLINGS = {"true": "1", "false": "0"} | dict.fromkeys(["na", "n/a", "#n/a", "<na>", "nan", "null"], "")
_PLAIN_SIGNS = str.maketrans("\u2018\u2019\u201c\u201d\u00a0", "''\"\" ")
_YES = {"1", "yes", "y", "t", "positive", "pos"}
_NO = {"0", "-1", "no", "n", "f", "negative", "neg"}


def as_text(cell: object, place: str) -> str:
    """Return a cell as a text, which is empty for a missing one."""
    if isinstance(cell, Iterable) and not isinstance(cell, str):
        raise PibBenchError(f"{place}: a text is expected, not a {type(cell).__name__}.")
    text = "" if _is_missing(cell) else str(cell)
    if len(text) > MAX_TEXT_CHARACTERS:
        raise PibBenchError(f"{place}: a text is over the limit of {MAX_TEXT_CHARACTERS:,} characters.")
    if re.search("[\ud800-\udfff]", text):
        raise PibBenchError(f"{place}: a text holds half of a character, which no tokenizer takes.")
    return unicodedata.normalize("NFC", text.replace(PAIR_SEPARATOR, " ").replace("\r\n", "\n")).strip()


def plainly_typed(text: str) -> str:
    """Return a text with straight quotes and ordinary spaces."""
    return text.translate(_PLAIN_SIGNS)


def as_label(cell: object) -> str:
    """Return a cell as a label.

    1, 1.0 and TRUE are one label, and so are Spam and spam. Empty for a missing one.
    """
    word = "" if _is_missing(cell) else str(cell).strip().casefold()
    number = _WHOLE_NUMBER.fullmatch(word)
    return str(int(number[1])) if number else _SPELLINGS.get(word, word)


def as_truth(label: str) -> bool | None:
    """Read a label as yes or no. None if it means neither."""
    return True if label in _YES else False if label in _NO else None


def _is_missing(cell: object) -> bool:
    return cell is None or (isinstance(cell, float) and math.isnan(cell))


def are_yes_and_no(labels: Iterable[str]) -> bool:
    return {as_truth(as_label(label)) for label in labels} == {True, False}

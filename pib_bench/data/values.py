"""Convert a table's cells to strings, and make the normalised copies by which they are compared.

A model is always given `as_text`, which changes nothing. The copies serve to find cues and related rows.
"""

import math
import re
import unicodedata
from collections.abc import Iterable, Sequence
from decimal import Context

from pib_bench.data.limits import MAX_TEXT_CHARACTERS
from pib_bench.errors import PibBenchError

_SURROGATE = re.compile("[\ud800-\udfff]")
_TYPOGRAPHIC_TO_ASCII = str.maketrans("\u2018\u2019\u201c\u201d\u00a0", "''\"\" ")
_NUMBER = re.compile(r"[+-]?\d{1,40}(\.\d{0,40}|,0{1,2})?(e[+-]?\d{1,2})?", re.ASCII | re.IGNORECASE)
_THOUSANDS = re.compile(r"[+-]?[1-9]\d{0,2}(,\d{3}){1,12}", re.ASCII)
# Enough digits that no number which the patterns match is rounded.
_DECIMALS = Context(prec=80)
_YES = {"1", "true", "yes", "y", "t", "positive", "pos"}
_NO = {"0", "-1", "false", "no", "n", "f", "negative", "neg"}


def is_missing(cell: object) -> bool:
    """Return whether a cell is None or NaN."""
    return cell is None or (isinstance(cell, float) and math.isnan(cell))


def as_text(cell: object, place: object) -> str:
    """Return a text exactly as it is written. A missing cell gives the empty string.

    Raises:
        PibBenchError: The cell is a collection, is too long, or has a lone surrogate. The message starts with
            `place`.
    """
    if not isinstance(cell, str):
        if isinstance(cell, Iterable):
            raise PibBenchError(f"{place}: a text is expected, not a {type(cell).__name__}.")
        return "" if is_missing(cell) else str(cell)
    if len(cell) > MAX_TEXT_CHARACTERS:
        raise PibBenchError(f"{place}: a text is over the limit of {MAX_TEXT_CHARACTERS:,} characters.")
    if not cell.isascii() and _SURROGATE.search(cell):
        raise PibBenchError(
            f"{place}: a text holds half of a character, such as a cut emoji, which no tokenizer takes. "
            "Remove it, in Python with text.encode(errors='ignore').decode()."
        )
    return cell


def as_value(cell: object, classes: Sequence[str] = ()) -> str:
    """Return a cell that no model sees as a string. An index into `classes` becomes that class's name."""
    if is_missing(cell):
        return ""
    value = cell.decode(errors="backslashreplace") if isinstance(cell, bytes) else str(cell)
    if classes and value.isdecimal() and int(value) < len(classes):
        return classes[int(value)]
    return value if value.isascii() else _SURROGATE.sub("\ufffd", value)


def plainly_typed(text: str) -> str:
    """Replace curly quotes and non-breaking spaces by their ASCII forms. The length stays the same."""
    return text if text.isascii() else text.translate(_TYPOGRAPHIC_TO_ASCII)


def searchable(text: str) -> str:
    """Return the copy of a text in which cues are found: in Unicode NFC, stripped, and plainly typed."""
    return plainly_typed(unicodedata.normalize("NFC", text.replace("\r\n", "\n"))).strip()


def duplicate_key(text: str) -> str:
    """Return a key that is equal for texts that differ only in case, spacing, Unicode form or quotes."""
    key = " ".join(searchable(text).split()).casefold()
    # Sharing the string halves the memory for a text that is its own key.
    return text if key == text else key


def canonical_number(value: str) -> str | None:
    """Return one spelling for all the ways to write a number, such as `50` for `50.0`, or else None."""
    if _THOUSANDS.fullmatch(value):
        value = value.replace(",", "")
    elif not _NUMBER.fullmatch(value):
        return None
    number = _DECIMALS.create_decimal(value.replace(",", "."))
    return format(_DECIMALS.normalize(number), "f") if number else "0"


def as_truth(value: str) -> bool | None:
    """Return True for a value that means yes, False for one that means no, and otherwise None."""
    word = value.strip().casefold()
    word = canonical_number(word) or word
    if word in _YES or word in _NO:
        return word in _YES
    return None


def are_yes_and_no(values: Iterable[str]) -> bool:
    """Return whether every value means yes or no, and both meanings occur."""
    return set(map(as_truth, values)) == {True, False}

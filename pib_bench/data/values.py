"""Normalise a table's cells into texts, labels and truth values, however they are spelled."""

import math
import re
import unicodedata
from collections.abc import Iterable, Sequence

import numpy as np

from pib_bench.data.limits import MAX_TEXT_CHARACTERS
from pib_bench.errors import PibBenchError
from pib_bench.results.partitions import PAIR_SEPARATOR

_WHOLE_NUMBER = re.compile(r"([+-]?\d{1,9})(?:[.,]0*)?(?:e[+-]?0+)?")
_THOUSANDS = re.compile(r"[+-]?[1-9]\d{0,2}(?:,\d{3})+")
_SPELLINGS = {"true": "1", "false": "0"}
_ITEM = re.compile(r"""'[^']*'|"[^"]*"|-?\d+(?:\.\d+)?""")
_LIST = re.compile(rf"\[\s*+(?:(?>{_ITEM.pattern})[,\s]*+)*+\]")
# Matches quotes, invisible characters, final punctuation and separators between words, but not the hyphens in
# `A-` and `1-5`.
_DECORATION = re.compile(r"""['"\u00ad\u200b\u2060\ufeff]|(?<=\w)[.!,;]+$|(?<=[^\W\d])[\s_-]+(?=[^\W_])""")
_PLAIN_SIGNS = str.maketrans("\u2018\u2019\u201c\u201d\u00a0", "''\"\" ")
_SPREADSHEET_ERRORS = {"#n/a", "#div/0!", "#name?", "#null!", "#num!", "#ref!", "#value!"}
MISSING_LABELS = {"na", "n/a", "<na>", "nan", "null", *_SPREADSHEET_ERRORS}
_YES = {"1", "yes", "y", "t", "positive", "pos"}
_NO = {"0", "-1", "no", "n", "f", "negative", "neg"}


def as_text(cell: object, place: str) -> str:
    """Return a cell as a cleaned text. A missing cell gives the empty string.

    Raises:
        PibBenchError: The cell is a collection, is too long, or has a lone surrogate. The message starts with
            `place`.
    """
    if isinstance(cell, Iterable) and not isinstance(cell, str):
        raise PibBenchError(f"{place}: a text is expected, not a {type(cell).__name__}.")
    text = "" if _is_missing(cell) else str(cell)
    if len(text) > MAX_TEXT_CHARACTERS:
        raise PibBenchError(f"{place}: a text is over the limit of {MAX_TEXT_CHARACTERS:,} characters.")
    if re.search("[\ud800-\udfff]", text):
        raise PibBenchError(f"{place}: a text holds half of a character, which no tokenizer takes.")
    return _tidy(text)


def as_value(cell: object, classes: Sequence[str] = ()) -> str:
    """Return any cell as a cleaned string. An index into the column's `classes` becomes that name."""
    text = "" if _is_missing(cell) else _tidy(str(cell))
    return _tidy(classes[int(text)]) if classes and text.isdecimal() and int(text) < len(classes) else text


def _tidy(text: str) -> str:
    """Normalise a text's Unicode and line breaks, replace the pair separator by a space, and strip it."""
    return unicodedata.normalize("NFC", text.replace(PAIR_SEPARATOR, " ").replace("\r\n", "\n")).strip()


def plainly_typed(text: str) -> str:
    """Replace curly quotes and non-breaking spaces by their ASCII forms. The length stays the same."""
    return text.translate(_PLAIN_SIGNS)


def likeness(text: str) -> str:
    """Return a key that is equal for texts that differ only in whitespace or in their style of quotes."""
    return " ".join(plainly_typed(text).split())


def as_label(cell: object, decimal_comma: bool = False) -> str:
    """Return a cell as a normalised label. A missing cell or an empty list gives the empty string.

    `1`, `1.0`, `TRUE` and `[1]` all become `1`, and `Spam` becomes `spam`. `1,000` becomes `1000`, or `1` if
    `decimal_comma` is set. A list of several labels becomes the text of that list.
    """
    word = "" if _is_missing(cell) else str(cell).strip().casefold()
    items = list(cell) if isinstance(cell, list | tuple | np.ndarray) else label_items(word)
    if items or _LIST.fullmatch(word):
        labels = list(filter(None, map(as_label, items)))
        return str(labels) if len(labels) > 1 else "".join(labels)
    if not decimal_comma and _THOUSANDS.fullmatch(word):
        word = word.replace(",", "")
    number = _WHOLE_NUMBER.fullmatch(word)
    return str(int(number[1])) if number else _SPELLINGS.get(word, word)


def label_items(label: str) -> list[str]:
    """Return the items of a label that is a written-out list, such as `['a', 'b']`, or else an empty list."""
    return [item.strip("'\"") for item in _ITEM.findall(label)] if _LIST.fullmatch(label) else []


def label_likeness(label: str) -> str:
    """Return a key that is equal for variant spellings of a label, such as `not_spam` and `Not spam`."""
    return as_label(_DECORATION.sub("", plainly_typed(unicodedata.normalize("NFKC", label))))


def as_truth(label: str) -> bool | None:
    """Return True for a normalised label that means yes, False for one that means no, and otherwise None."""
    return True if label in _YES else False if label in _NO else None


def _is_missing(cell: object) -> bool:
    """Return whether a cell is None or NaN."""
    return cell is None or (isinstance(cell, float) and math.isnan(cell))


def are_yes_and_no(labels: Iterable[str]) -> bool:
    """Return whether every label means yes or no, and both meanings occur."""
    return {as_truth(as_label(label)) for label in labels} == {True, False}

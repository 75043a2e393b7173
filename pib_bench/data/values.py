"""Cells as texts, labels and truth values, however they are spelled."""

import math
import re
import unicodedata
from collections.abc import Iterable, Sequence

import numpy as np

from pib_bench.data.limits import MAX_TEXT_CHARACTERS
from pib_bench.errors import PibBenchError
from pib_bench.results.texts import PAIR_SEPARATOR

_WHOLE_NUMBER = re.compile(r"([+-]?\d{1,9})(?:[.,]0*)?(?:e[+-]?0+)?")
_THOUSANDS = re.compile(r"[+-]?[1-9]\d{0,2}(?:,\d{3})+")
_SPELLINGS = {"true": "1", "false": "0"}
_ITEM = re.compile(r"""'[^']*'|"[^"]*"|-?\d+(?:\.\d+)?""")
_LIST = re.compile(rf"\[\s*+(?:(?>{_ITEM.pattern})[,\s]*+)*+\]")
# Quotes, invisible characters, a closing stop, and whatever joins two words. The signs of A- and 1-5 stay.
_DECORATION = re.compile(r"""['"\u00ad\u200b\u2060\ufeff]|(?<=\w)[.!,;]+$|(?<=[^\W\d])[\s_-]+(?=[^\W_])""")
_PLAIN_SIGNS = str.maketrans("\u2018\u2019\u201c\u201d\u00a0", "''\"\" ")
_SPREADSHEET_ERRORS = {"#n/a", "#div/0!", "#name?", "#null!", "#num!", "#ref!", "#value!"}
MISSING_LABELS = {"na", "n/a", "<na>", "nan", "null", *_SPREADSHEET_ERRORS}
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
    return _tidy(text)


def as_value(cell: object, classes: Sequence[str] = ()) -> str:
    """Return any cell as a text to search, which is a class's name if its column declares `classes`."""
    text = "" if _is_missing(cell) else _tidy(str(cell))
    return _tidy(classes[int(text)]) if classes and text.isdecimal() and int(text) < len(classes) else text


def _tidy(text: str) -> str:
    return unicodedata.normalize("NFC", text.replace(PAIR_SEPARATOR, " ").replace("\r\n", "\n")).strip()


def plainly_typed(text: str) -> str:
    """Return a text with straight quotes and ordinary spaces."""
    return text.translate(_PLAIN_SIGNS)


def likeness(text: str) -> str:
    """Return one key for texts that differ in spacing and the shape of their quotes alone."""
    return " ".join(plainly_typed(text).split())


def as_label(cell: object, decimal_comma: bool = False) -> str:
    """Return a cell as a label, which is empty for a missing one or an empty list.

    1, 1.0, TRUE and [1] are one label, and so are Spam and spam. 1,000 is 1 only with `decimal_comma`.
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
    """Return the items of a list that is written out, as in a CSV file. Any other label has none."""
    return [item.strip("'\"") for item in _ITEM.findall(label)] if _LIST.fullmatch(label) else []


def label_likeness(label: str) -> str:
    """Return one key for spellings of a label, such as not_spam, "Not spam" and not-spam."""
    return as_label(_DECORATION.sub("", plainly_typed(unicodedata.normalize("NFKC", label))))


def as_truth(label: str) -> bool | None:
    """Read a label as yes or no. None if it means neither."""
    return True if label in _YES else False if label in _NO else None


def _is_missing(cell: object) -> bool:
    return cell is None or (isinstance(cell, float) and math.isnan(cell))


def are_yes_and_no(labels: Iterable[str]) -> bool:
    return {as_truth(as_label(label)) for label in labels} == {True, False}

"""Parse label cells that hold several labels.

Such a cell may be a list, labels joined by a separator, a Label Studio `choices` object, or a multi-hot
vector of zeros and ones.
"""

import ast
import json
import re
from collections import Counter
from collections.abc import Mapping
from contextlib import suppress

import numpy as np

from pib_bench.data.limits import MAX_LABEL_CHARACTERS, MAX_TEXT_CHARACTERS
from pib_bench.data.source import Source
from pib_bench.data.table import Place, Table
from pib_bench.data.values import MISSING_LABELS, as_label, label_items, label_likeness
from pib_bench.errors import PibBenchError, option_name
from pib_bench.results.notes import Note

_SEPARATOR = re.compile(r"[#|;,+&/\n]")
_BARE_LIST = re.compile(r"[\[{]([^\[\]{}]*)[\]}]")
_NO_CLASS = "none"


def listed_cells(table: Table, source: Source) -> tuple[list[object], object, list[Note]]:
    """Parse each cell of the label column, turning one that holds several labels into a list.

    Multi-hot vectors become lists of class indices.

    Returns:
        The parsed cells, the option `positive` converted in the same way, and any notes for the user.
    """
    if (separator := source.options["label_separator"]) == "":
        raise PibBenchError(f"{option_name('label_separator')} is empty. Name a sign, such as |.")
    cells = [_listed(cells[source.text_columns], separator, place) for place, cells in table.records]
    cells = cells if source.options["exact_labels"] else _without_brackets(cells)
    positive = source.options["positive"]
    if not any(map(_bits, cells)):
        return cells, positive, []
    labelled = [
        (place, _bits(cell))
        for (place, _), cell in zip(table.records, cells, strict=True)
        if as_label(cell) not in ("", *MISSING_LABELS)
    ]
    widths = Counter(len(bits) for _, bits in labelled)
    # A repeated 0 or 1 shows that the cells are vectors, since a list of classes would not repeat one.
    if len(widths) > 1 and any(len(set(bits)) < len(bits) for _, bits in labelled):
        ((usual, _),) = Counter(len(bits) for _, bits in labelled if bits).most_common(1)
        place = next(place for place, bits in labelled if len(bits) != usual)
        raise PibBenchError(f"{place}: other labels are vectors of {usual} zeros and ones, and this is not.")
    if len(widths) != 1:
        return cells, positive, []
    note = f"The labels are vectors of 0 and 1. Each place is a class, from 0 to {max(widths) - 1}."
    return list(map(_marked_places, cells)), _marked_places(label_items(str(positive))) or positive, [note]


def _bits(cell: object) -> list[str]:
    """Return a cell's items if it is a vector of two or more zeros and ones, and otherwise an empty list."""
    bits = list(map(as_label, cell)) if isinstance(cell, list) and len(cell) > 1 else []
    return bits if set(bits) <= {"0", "1"} else []


def _marked_places(cell: object) -> object:
    """Return the indices of the ones in a multi-hot vector, or `"none"` if it has none.

    A cell that is not such a vector gives None.
    """
    bits = _bits(cell)
    return ([place for place, bit in enumerate(bits) if bit == "1"] or _NO_CLASS) if bits else None


def _listed(cell: object, separator: str | None, place: Place) -> object:
    """Parse one label cell into a list if it holds several labels. `place` locates the row in an error."""
    if isinstance(cell, str) and len(cell) <= MAX_TEXT_CHARACTERS:
        cell = _parsed(cell.strip())
    if isinstance(cell, Mapping):
        # As Label Studio exports several choices.
        if "choices" not in cell:
            raise PibBenchError(f"{place}: the label is an object. Give a label, or a list of labels.")
        cell = cell["choices"]
    if isinstance(cell, str) and len(cell) <= MAX_TEXT_CHARACTERS:
        cell = cell.split(separator) if separator and separator in cell else cell
    cell = list(cell) if isinstance(cell, tuple | set | np.ndarray) else cell
    if any(len(str(label)) > MAX_LABEL_CHARACTERS for label in (cell if isinstance(cell, list) else [cell])):
        raise PibBenchError(
            f"{place}: a label is over the limit of {MAX_LABEL_CHARACTERS:,} characters. "
            f"Name the column of classes with {option_name('label_column')}."
        )
    return cell


def _parsed(cell: str) -> object:
    """Parse a list or an object as JSON, Python or NumPy prints it.

    Any other text is returned unchanged, including an interval such as `(0, 5)`.
    """
    if cell[:1] + cell[-1:] not in ("[]", "()", "{}"):
        return cell
    if items := label_items(cell):
        return items
    for parse in (json.loads, ast.literal_eval):
        with suppress(ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
            found = parse(cell)
            if isinstance(found, dict | list) or (isinstance(found, tuple) and {*map(type, found)} == {str}):
                return found
    return cell


def _without_brackets(cells: list[object]) -> list[object]:
    """Split cells such as `[a, b]` and `{a,b}`, which is how databases export lists.

    If no such cell has a comma, the brackets are taken for part of the label.
    """
    inner = [_BARE_LIST.fullmatch(cell) if isinstance(cell, str) else None for cell in cells]
    if not any(found and "," in found[1] for found in inner):
        return cells
    return [found[1].split(",") if found else cell for cell, found in zip(cells, inner, strict=True)]


def require_unjoined(counts: Counter[str], wanted: str | None, table: Table) -> None:
    """Raise `PibBenchError` for a label such as `refund#late` if `refund` is also a label.

    It could be one class or two joined labels, so the user must say which.
    """
    known = {label_likeness(label) for label in (*counts, wanted) if label}
    for label in sorted(counts):
        parts = [part for part in map(label_likeness, _SEPARATOR.split(label)) if part]
        # Labels often contain spaces, so a space counts as a separator only if every word is a label.
        spaced = " " in label and known.issuperset(map(label_likeness, label.split()))
        if ((len(parts) > 1 and known.intersection(parts)) or spaced) and not label_items(label):
            sign = [*_SEPARATOR.findall(label), " "][0]
            raise PibBenchError(
                f"{table.origin} has the label {label[:60]!r}. If that is several labels, pass "
                f"{option_name('label_separator', sign)}. "
                f"If it is one class, pass {option_name('exact_labels', True)}."
            )

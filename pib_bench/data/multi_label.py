"""Parse label cells that hold several labels.

Such a cell may be a list, a list that was written out as text, labels joined by a separator, a Label Studio
`choices` object, or a multi-hot vector of zeros and ones.
"""

import ast
import json
import re
from collections import Counter
from collections.abc import Collection, Mapping
from contextlib import suppress

import numpy as np

from pib_bench.data.raw_table import Place
from pib_bench.data.values import as_value, canonical_number
from pib_bench.errors import PibBenchError

# One label as it is written, or the labels of a list.
LabelCell = str | tuple[str, ...]

_ITEM = re.compile(r"""'[^']*'|"[^"]*"|-?\d+(?:\.\d*)?""")
# As Python or NumPy prints a list. NumPy writes no commas.
_PRINTED_LIST = re.compile(rf"\[\s*+(?:(?>{_ITEM.pattern})[,\s]*+)*+\]")
# As databases export a list: `[a, b]` or `{a,b}`.
_BARE_LIST = re.compile(r"[\[{]([^\[\]{}]*)[\]}]")
_NO_CLASS = "none"


def as_label_cell(cell: object, place: object = "A label") -> LabelCell:
    """Convert a typed cell to a string, or a list to a tuple of them. A whole float loses its `.0`."""
    if isinstance(cell, Mapping):
        if "choices" not in cell:
            raise PibBenchError(f"{place}: the label is an object. Give a label, or a list of labels.")
        cell = cell["choices"]
    if isinstance(cell, list | tuple | set | np.ndarray):
        return tuple(map(label_text, cell))
    return label_text(cell)


def label_text(label: object) -> str:
    """Return one label as a string, which is empty if it is missing."""
    if isinstance(label, float | np.floating) and float(label).is_integer():
        return str(int(label))
    return as_value(label)


def parse_lists(cells: Mapping[LabelCell, Place], separator: str | None) -> dict[LabelCell, LabelCell]:
    """Map each distinct cell of a column to its list of labels if it writes one out, and otherwise to itself.

    Args:
        cells: The distinct cells, each with the location of a row that has it.
        separator: The sign between several labels in a cell, if the user named one.
    """
    parsed = {cell: _parse(cell, separator, place) for cell, place in cells.items()}
    bare = {
        cell: _BARE_LIST.fullmatch(text.strip()) for cell, text in parsed.items() if isinstance(text, str)
    }
    # If no such cell has a comma, the brackets are part of the labels.
    if any(match and "," in match[1] for match in bare.values()):
        parsed |= {cell: tuple(match[1].split(",")) for cell, match in bare.items() if match}
    return parsed


def _parse(cell: LabelCell, separator: str | None, place: Place) -> LabelCell:
    """Parse one cell as JSON, Python or NumPy prints a list. An interval such as `(0, 5)` is not a list."""
    if isinstance(cell, tuple):
        return cell
    text = cell.strip()
    if text[:1] + text[-1:] in ("[]", "()", "{}"):
        value = None
        with suppress(ValueError, RecursionError):
            value = json.loads(text)
        if value is None and _PRINTED_LIST.fullmatch(text):
            value = [item.strip("'\"") for item in _ITEM.findall(text)]
        if value is None:
            with suppress(ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
                value = ast.literal_eval(text)
        if isinstance(value, dict | list) or (isinstance(value, tuple) and set(map(type, value)) == {str}):
            return as_label_cell(value, place)
    if separator and separator in cell:
        return tuple(cell.split(separator))
    return cell


def multi_hot_width(cells: Mapping[LabelCell, Place]) -> int | None:
    """Return the length of the labels if they are vectors of zeros and ones, and otherwise None.

    Raises:
        PibBenchError: Some cells are clearly such vectors, and another is not one of the same length.
    """
    vectors = {cell: _bits(cell) for cell in cells if isinstance(cell, tuple) and cell}
    widths = Counter(map(len, vectors.values()))
    if len(widths) == 1:
        return max(widths) or None
    # A repeated 0 or 1 shows that the cells are vectors, since a list of classes would not repeat one.
    if any(len(set(bits)) < len(bits) for bits in vectors.values()):
        usual = max((width for width in widths if width), key=lambda width: (widths[width], width))
        place = min(cells[cell] for cell, bits in vectors.items() if len(bits) != usual)
        raise PibBenchError(f"{place}: other labels are vectors of {usual} zeros and ones, and this is not.")
    return None


def classes_of_vector(cell: LabelCell) -> LabelCell:
    """Return the indices of the ones in a multi-hot vector, or `none`. Any other cell stays as it is."""
    bits = _bits(cell) if isinstance(cell, tuple) else []
    if not bits:
        return cell
    return tuple(str(index) for index, bit in enumerate(bits) if bit) or _NO_CLASS


def _bits(items: Collection[str]) -> list[bool]:
    """Return a list of two or more zeros and ones as booleans, and any other as an empty list."""
    digits = [canonical_number(item.strip()) or item.casefold() for item in items]
    if len(digits) < 2 or not set(digits) <= {"0", "1", "false", "true"}:
        return []
    return [digit in ("1", "true") for digit in digits]

"""Several labels in one cell, as tools export them: joined by a sign, as choices, or as a vector."""

import json
import re
from collections import Counter
from collections.abc import Mapping
from contextlib import suppress

import numpy as np

from pib_bench.errors import PibBenchError, option
from pib_bench.schema.notes import Note
from pib_bench.tables.limits import MAX_LABEL_CHARACTERS, MAX_TEXT_CHARACTERS
from pib_bench.tables.source import Source
from pib_bench.tables.table import Place, Table
from pib_bench.tables.values import as_label, label_items, label_likeness

_SEPARATOR = re.compile(r"[#|;,+/\n]")
_NO_CLASS = "none"


def listed_cells(table: Table, source: Source) -> tuple[list[object], object, list[Note]]:
    """Return the label column's cells and the positive label, with a list for each that holds several."""
    if (separator := source.options["label_separator"]) == "":
        raise PibBenchError(f"{option('label_separator')} is empty. Name a sign, such as |.")
    cells = [_listed(cells[source.text_columns], separator, place) for place, cells in table.records]
    positive, widths = source.options["positive"], set()
    for cell in cells:
        if cell is not None and cell != "":
            widths.add(len(_bits(cell)))
            if 0 in widths or len(widths) > 1:
                break
    if len(widths) != 1 or 0 in widths:
        return cells, positive, []
    note = f"The labels are vectors of 0 and 1. Each place is a class, from 0 to {max(widths) - 1}."
    return list(map(_marked_places, cells)), _marked_places(label_items(str(positive))) or positive, [note]


def _bits(cell: object) -> list[str]:
    """Return a vector of 0 and 1. Any other cell has no bits."""
    bits = list(map(as_label, cell)) if isinstance(cell, list) and len(cell) > 1 else []
    return bits if set(bits) <= {"0", "1"} else []


def _marked_places(cell: object) -> object:
    bits = _bits(cell)
    return ([place for place, bit in enumerate(bits) if bit == "1"] or _NO_CLASS) if bits else None


def _listed(cell: object, separator: str | None, place: Place) -> object:
    if isinstance(cell, str) and cell.lstrip().startswith("{"):
        with suppress(ValueError, RecursionError):
            cell = json.loads(cell)
    if isinstance(cell, Mapping):
        # As Label Studio exports several choices.
        if "choices" not in cell:
            raise PibBenchError(f"{place}: the label is an object. Give a label, or a list of labels.")
        cell = cell["choices"]
    if isinstance(cell, str) and len(cell) <= MAX_TEXT_CHARACTERS:
        cell = label_items(cell.strip()) or (
            cell.split(separator) if separator and separator in cell else cell
        )
    cell = list(cell) if isinstance(cell, tuple | np.ndarray) else cell
    if any(len(str(label)) > MAX_LABEL_CHARACTERS for label in (cell if isinstance(cell, list) else [cell])):
        raise PibBenchError(
            f"{place}: a label is over the limit of {MAX_LABEL_CHARACTERS:,} characters. "
            f"Name the column of classes with {option('label_column')}."
        )
    return cell


def require_unjoined(counts: Counter[str], wanted: str | None, table: Table) -> None:
    """Refuse a label such as `refund#late` where `refund` is one too, since it may be one class or two."""
    known = {label_likeness(label) for label in (*counts, wanted) if label}
    for label in sorted(counts):
        parts = [part for part in map(label_likeness, _SEPARATOR.split(label)) if part]
        if len(parts) > 1 and not label_items(label) and known.intersection(parts):
            sign = _SEPARATOR.findall(label)[0]
            raise PibBenchError(
                f"{table.origin} has the label {label[:60]!r}. If that is several labels, pass "
                f"{option('label_separator', sign)}. If it is one class, pass {option('exact_labels', True)}."
            )

"""Read the label column as a whole, since what -1, NA or 1,000 means depends on the other cells."""

import re
from collections import Counter
from typing import NamedTuple

import numpy as np

from pib_bench.tables.source import Source
from pib_bench.tables.table import Table
from pib_bench.tables.values import as_label, label_items, label_likeness

RARE_SHARE = 0.02
_SPREADSHEET_ERRORS = {"#n/a", "#div/0!", "#name?", "#null!", "#num!", "#ref!", "#value!"}
_MISSING = {"na", "n/a", "<na>", "nan", "null", *_SPREADSHEET_ERRORS}
_NEGATIVE_NUMBER = re.compile(r"-\d+([.,]\d+)?")


class LabelColumn(NamedTuple):
    """Each record's label, of which those in `unlabelled` stand for none.

    `wanted` is the label that `positive` names. It has taken the place of those in `merged`: its other
    spellings, and lists that hold it. `names` has the declared name of each class's number, and
    `spellings` the way that the table most often writes each label.
    """

    labels: list[str]
    unlabelled: set[str]
    wanted: str | None
    merged: list[str]
    names: dict[str, str]
    spellings: dict[str, str]

    def name(self, label: str) -> str:
        """Return a label as its user knows it. Given as `positive`, that names the same label."""
        return self.names.get(label) or self.spellings.get(label, label)


def read_labels(table: Table, source: Source) -> LabelColumn:
    cells = [cells[source.text_columns] for _, cells in table.records]
    decimal_comma = any(isinstance(cell, str) and cell.strip() in ("0,000", "-1,000") for cell in cells)
    labels = [as_label(cell, decimal_comma) for cell in cells]
    written = Counter(
        (label, str(cell).strip()) for label, cell in zip(labels, cells, strict=True) if np.isscalar(cell)
    )
    spellings = {label: text for (label, text), _ in sorted(written.items(), key=lambda item: item[::-1])}
    names = {str(n): name for n, name in enumerate(table.classes.get(source.label_column, []))}
    numbers = {as_label(name): number for number, name in names.items()}
    # A text file under a dataset's card may hold the classes' names in place of their numbers.
    if any(label in numbers and label not in names and label != "-1" for label in labels):
        labels = [numbers.get(label, label) for label in labels]
    wanted, same = None, set()
    if source.options["positive"] is not None:
        wanted = as_label(source.options["positive"], decimal_comma)
        wanted = numbers.get(wanted, wanted)
        key = label_likeness(wanted)
        same = {
            label
            for label in set(labels) - {"", wanted}
            if key in map(label_likeness, (label, *label_items(label)))
        }
        labels = [wanted if label in same else label for label in labels]
    counts = Counter(label for label in labels if label and (label not in _MISSING or label == wanted))
    unlabelled = {*_MISSING, *(["-1"] if names or _marks_unlabelled(counts) else [])}
    return LabelColumn(labels, unlabelled - {wanted or ""}, wanted, sorted(same), names, spellings)


def _marks_unlabelled(counts: Counter[str]) -> bool:
    """Does -1 stand for no label, as on the Hub? Not where it is one of two classes, or a step on a scale."""
    others = Counter({label: size for label, size in counts.items() if label != "-1"})
    against_one = others["1"] > (1 - RARE_SHARE) * others.total()
    return len(others) > 1 and not against_one and not any(map(_NEGATIVE_NUMBER.fullmatch, others))

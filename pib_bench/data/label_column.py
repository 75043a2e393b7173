"""Normalise a table's label column.

The column is read as a whole, because the meaning of a cell such as `-1`, `NA` or `1,000` depends on the
other cells.
"""

import re
from collections import Counter
from typing import NamedTuple

import numpy as np

from pib_bench._util.formatting import pluralize
from pib_bench.data.label_lists import listed_cells, require_unjoined
from pib_bench.data.limits import MAX_LABELS
from pib_bench.data.source import Source
from pib_bench.data.table import Table
from pib_bench.data.values import MISSING_LABELS, as_label, as_truth, label_items, label_likeness
from pib_bench.errors import PibBenchError, option_name
from pib_bench.results.notes import Note

RARE_SHARE = 0.02
_CODE = re.compile("[A-Z]{2,5}")
_NEGATIVE_NUMBER = re.compile(r"-\d+([.,]\d+)?")


class LabelColumn(NamedTuple):
    """A table's normalised labels.

    Attributes:
        labels: The normalised label of each record, in order. It is empty if the cell is.
        unlabelled: The labels, such as `nan` or `-1`, that mean that a row has no label.
        wanted: The label that the option `positive` names, if it was given.
        merged: The labels that were replaced by `wanted`: its other spellings, and lists that contain it.
        names: For a dataset that declares its classes, the name of each class number.
        spellings: The most common way in which the table writes each label.
        notes: Messages on how the column was interpreted.
    """

    labels: list[str]
    unlabelled: set[str]
    wanted: str | None
    merged: list[str]
    names: dict[str, str]
    spellings: dict[str, str]
    notes: list[Note]

    def name(self, label: str) -> str:
        """Return the user's spelling of a normalised label. The option `positive` accepts that spelling."""
        return self.names.get(label) or self.spellings.get(label, label)


def read_labels(table: Table, source: Source) -> LabelColumn:
    """Normalise a table's labels, merge their spellings, and decide which values mean "no label".

    With the option `exact_labels`, or classes that the dataset declares, variants such as `other` and
    `other.` are merged only for the label that the option `positive` names.

    Raises:
        PibBenchError: There are too many labels, or a label is ambiguous and the user must say what it means.
    """
    cells, positive, notes = listed_cells(table, source)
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
    _require_few(set(labels), table, source)
    exact = source.options["exact_labels"] or bool(names)
    wanted, same = None, set()
    if positive is not None:
        wanted = as_label(positive, decimal_comma)
        wanted = numbers.get(wanted, wanted)
        key = label_likeness(wanted)
        same = {
            label
            for label in set(labels) - {"", wanted}
            if key in map(label_likeness, (label, *label_items(label)))
        }
        labels = [wanted if label in same else label for label in labels]
    if not exact:
        labels = _one_spelling(labels, notes)
    counts = Counter(label for label in labels if label and (label not in MISSING_LABELS or label == wanted))
    if not exact and source.options["label_separator"] is None:
        require_unjoined(counts, wanted, table)
    no_class = _minus_one_is_none(labels, counts, wanted, table, source)
    unlabelled = MISSING_LABELS - {"na"} if source.options["exact_labels"] else set(MISSING_LABELS)
    if no_class:
        unlabelled.add("-1")
    codes = [spellings.get(label, "") for label in counts if as_truth(label) is None]
    if "na" in unlabelled - {wanted} and "na" in spellings and codes and all(map(_CODE.fullmatch, codes)):
        raise PibBenchError(
            f"{table.origin} has the label NA beside codes such as {min(codes)}. If it is a class, pass "
            f"{option_name('exact_labels', True)}. If those rows have no label, empty their cells."
        )
    return LabelColumn(labels, unlabelled - {wanted or ""}, wanted, sorted(same), names, spellings, notes)


def _require_few(labels: set[str], table: Table, source: Source) -> None:
    """Raise `PibBenchError` if there are so many distinct labels that this may be the wrong column."""
    if len({item for label in labels for item in label_items(label) or [label]} - {""}) > MAX_LABELS:
        raise PibBenchError(
            f"{table.origin} has more than {MAX_LABELS:,} labels, the limit. If {source.label_column!r} is "
            f"not the column of classes, name that with {option_name('label_column')}."
        )


def _one_spelling(labels: list[str], notes: list[Note]) -> list[str]:
    """Replace variants of a label, such as `other` and `other.`, by the most common one, and add a note."""
    counts, usual = Counter(labels), dict[str, str]()
    order = sorted(counts.keys() - {"", *MISSING_LABELS}, key=lambda label: (-counts[label], label))
    respelled = {
        label: first for label in order if (first := usual.setdefault(label_likeness(label), label)) != label
    }
    if respelled:
        rare, first = min(respelled.items())
        spellings = pluralize(len(respelled), "rarer spelling")
        notes.append(
            f"Joined {spellings} of a label to the usual one, such as {rare[:40]!r} to {first[:40]!r}."
        )
    return [respelled.get(label, label) for label in labels]


def _minus_one_is_none(
    labels: list[str], counts: Counter[str], wanted: str | None, table: Table, source: Source
) -> bool:
    """Return whether the label -1 marks an unlabelled row, as it does in Hub datasets, and is not a class.

    Raises:
        PibBenchError: Both readings are plausible, so the user must give the option `minus_one`.
    """
    if (meaning := source.options["minus_one"]) not in (None, "class", "unlabelled"):
        raise PibBenchError(f"{option_name('minus_one')} is class or unlabelled, not {meaning!r}.")
    if meaning or wanted == "-1" or table.classes.get(source.label_column):
        return meaning != "class"
    others = Counter({label: size for label, size in counts.items() if label != "-1"})
    against_one = others["1"] > (1 - RARE_SHARE) * others.total()
    # Here -1 is taken for a class: it is one of two, over 98% of the other labels are 1, or it is a step
    # on a scale with other negative values.
    if len(others) < 2 or against_one or any(map(_NEGATIVE_NUMBER.fullmatch, others)):
        return False
    marked = {place for (place, _), label in zip(table.records, labels, strict=True) if label == "-1"}
    tested = {place for place, fold in table.folds.items() if fold == "test"}
    if marked and marked != tested and {"0", "1"} & others.keys():
        raise PibBenchError(
            f"{table.origin} has the label -1 on {pluralize(len(marked), 'row')}, {table.such_as(marked)}. "
            f"If it is a class, as in sentiment, pass {option_name('minus_one', 'class')}. "
            f"If those rows have no label, pass {option_name('minus_one', 'unlabelled')}."
        )
    return True

"""A table's usable rows, each with its label and whether the shortcut holds."""

from collections import defaultdict
from dataclasses import dataclass
from typing import NamedTuple

from pib_bench._util.terminal import count
from pib_bench.errors import option
from pib_bench.schema.notes import Note, TableWarning
from pib_bench.tables.label_column import LabelColumn
from pib_bench.tables.shortcut import Candidate, find_shortcut
from pib_bench.tables.source import Source
from pib_bench.tables.table import Place, Table
from pib_bench.tables.values import as_text, likeness


class Observation(NamedTuple):
    texts: tuple[str, ...]
    label: str
    shortcut: bool
    place: Place


@dataclass(frozen=True)
class Observations:
    """All but `kept` were left out. `unlabelled` holds the places of each label that stands for none."""

    kept: list[Observation]
    incomplete: list[Place]
    unlabelled: dict[str, list[Place]]
    repeats: list[Observation]
    conflicts: list[Observation]

    def notes(self, table: Table) -> list[Note]:
        """Say which rows were left out, and why."""
        reasons = {
            "with no text or no label": self.incomplete,
            "with a text that occurs already": [row.place for row in self.repeats],
            "whose text also has another label or mark": [row.place for row in self.conflicts],
        }
        keeping = {"-1": option("minus_one", "class"), "na": option("exact_labels", True)}
        unlabelled = [
            f"Left out {count(len(places), 'row')} labelled {label.upper()}, {table.such_as(places)}. "
            "If that is a class and not a missing label, "
            + (f"pass {keeping[label]}." if label in keeping else "give it another name.")
            for label, places in sorted(self.unlabelled.items())
        ]
        warnings: list[Note] = [TableWarning(kind="labels", message=message) for message in unlabelled]
        return warnings + [
            f"Left out {count(len(places), 'row')} {reason}, {table.such_as(places)}."
            for reason, places in reasons.items()
            if places
        ]


def observe(table: Table, column: LabelColumn, source: Source) -> Observations:
    candidates, incomplete, unlabelled = [], [], defaultdict(list)
    for (place, cells), label in zip(table.records, column.labels, strict=True):
        texts = tuple(as_text(cell, str(place)) for cell in cells[: source.text_columns])
        if all(texts) and label in column.unlabelled:
            unlabelled[label].append(place)
        elif all(texts) and label:
            mark = None if source.mark_column is None else cells[source.text_columns + 1]
            candidates.append(Candidate(texts, label, mark, place))
        elif any((*texts, label)):
            incomplete.append(place)
    alike: dict[tuple[str, ...], list[Observation]] = defaultdict(list)
    for row, holds in zip(candidates, find_shortcut(candidates, table, source), strict=True):
        alike[tuple(map(likeness, row.texts))].append(Observation(row.texts, row.label, holds, row.place))
    kept, repeats, conflicts = [], [], []
    for rows in alike.values():
        first, *rest = sorted(rows)
        if (
            len({(row.label, source.options["spurious_column"] is not None and row.shortcut) for row in rows})
            > 1
        ):
            conflicts += rows
        else:
            kept.append(first)
            repeats += rest
    return Observations(kept, incomplete, dict(unlabelled), repeats, conflicts)

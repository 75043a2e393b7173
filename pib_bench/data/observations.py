"""Turn a table's raw records into usable rows, each with its texts, label and shortcut flags.

Incomplete, unlabelled, duplicate and contradictory rows are dropped, and kept aside for reporting.
"""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple, cast

from pib_bench._util.formatting import pluralize
from pib_bench.data.label_column import LabelColumn
from pib_bench.data.shortcut import Candidate, find_shortcut
from pib_bench.data.source import Source
from pib_bench.data.table import Place, Table
from pib_bench.data.values import as_text, likeness
from pib_bench.errors import option_name
from pib_bench.results.notes import Note, TableWarning


class Observation(NamedTuple):
    """One cleaned row of a user's table.

    Attributes:
        texts: Its text, or the two texts of a pair.
        label: Its normalised label.
        shortcut: Whether any of the shortcuts holds in it.
        place: Where it is in the user's data.
        cues: Whether each shortcut holds in it, in the order in which they were named.
    """

    texts: tuple[str, ...]
    label: str
    shortcut: bool
    place: Place
    cues: tuple[bool, ...] = ()


@dataclass(frozen=True)
class Observations:
    """A table's usable rows, and the rows that were dropped.

    Attributes:
        kept: The usable rows.
        incomplete: The locations of rows that lack a text or a label. Rows with neither are not listed.
        unlabelled: The locations of rows whose label means "no label", such as `nan`, by that label.
        repeats: Duplicates of a row in `kept`.
        conflicts: Rows with the same text but different labels, or different values in a shortcut's column.
    """

    kept: list[Observation]
    incomplete: list[Place]
    unlabelled: dict[str, list[Place]]
    repeats: list[Observation]
    conflicts: list[Observation]

    def notes(self, table: Table) -> list[Note]:
        """Return messages that say how many rows were dropped, and why."""
        reasons = {
            "with no text or no label": self.incomplete,
            "with a text that occurs already": [row.place for row in self.repeats],
            "whose text also has another label or mark": [row.place for row in self.conflicts],
        }
        keeping = {"-1": option_name("minus_one", "class"), "na": option_name("exact_labels", True)}
        unlabelled = [
            f"Left out {pluralize(len(places), 'row')} labelled {label.upper()}, {table.such_as(places)}. "
            "If that is a class and not a missing label, "
            + (f"pass {keeping[label]}." if label in keeping else "give it another name.")
            for label, places in sorted(self.unlabelled.items())
        ]
        warnings: list[Note] = [TableWarning(kind="labels", message=message) for message in unlabelled]
        return warnings + [
            f"Left out {pluralize(len(places), 'row')} {reason}, {table.such_as(places)}."
            for reason, places in reasons.items()
            if places
        ]


def observe(table: Table, column: LabelColumn, source: Source) -> Observations:
    """Clean a table's texts, mark where each shortcut holds, and separate usable rows from the rest."""
    candidates, incomplete, unlabelled = [], [], defaultdict(list)
    for (place, cells), label in zip(table.records, column.labels, strict=True):
        texts = tuple(as_text(cell, str(place)) for cell in cells[: source.text_columns])
        if all(texts) and label in column.unlabelled:
            unlabelled[label].append(place)
        elif all(texts) and label:
            candidates.append(Candidate(texts, label, cells, place))
        elif any((*texts, label)):
            incomplete.append(place)
    alike: dict[tuple[str, ...], list[Observation]] = defaultdict(list)
    found = zip(*(_holds(candidates, table, source, one) for one in source.shortcuts), strict=True)
    for row, cues in zip(candidates, found, strict=True):
        alike[tuple(map(likeness, row.texts))].append(
            Observation(row.texts, row.label, any(cues), row.place, cues)
        )
    marked = [n for n, one in enumerate(source.shortcuts) if one.options["spurious_column"] is not None]
    kept, repeats, conflicts = [], [], []
    for rows in alike.values():
        first, *rest = sorted(rows)
        if rest and len({(row.label, *(row.cues[n] for n in marked)) for row in rows}) > 1:
            conflicts += rows
        else:
            kept.append(first)
            repeats += rest
    return Observations(kept, incomplete, dict(unlabelled), repeats, conflicts)


def _holds(rows: list[Candidate], table: Table, source: Source, shortcut: Source) -> list[bool]:
    """Return whether one of `source`'s shortcuts holds in each row.

    Here each row's `mark` must hold all of its cells. The one in this shortcut's column is picked from them.
    """
    if shortcut.mark_column is not None:
        place = source.columns.index(shortcut.mark_column, source.text_columns + 1)
        rows = [row._replace(mark=cast(Sequence[object], row.mark)[place]) for row in rows]
    return find_shortcut(rows, table, shortcut)

"""The rows of a table in the form that is searched for cues: one list of cleaned cells for each column.

They are cleaned as in other commands, so the counts of a cue agree between commands that use the same splits.
"""

import os
from collections import Counter, defaultdict

import numpy as np
from numpy.typing import NDArray

from pib_bench.data.label_column import read_labels
from pib_bench.data.loading import LoadedTable
from pib_bench.data.source import Source
from pib_bench.data.values import as_value, label_items, label_likeness, plainly_typed

Mask = NDArray[np.bool_]


def group_numbers(loaded: LoadedTable) -> NDArray[np.intp] | None:
    """Return a number for each row's group of related rows, or None if no two rows are related."""
    numbers = {group: number for number, group in enumerate(dict.fromkeys(loaded.groups))}
    return (
        np.array([numbers[group] for group in loaded.groups]) if len(numbers) < len(loaded.groups) else None
    )


def reading_options(source: Source) -> dict[str, str | bool]:
    """Return the non-default options with which a table was read, to repeat them in a suggested command.

    The options `data` and `positive`, and objects in memory, are left out.
    """
    return {
        name: value if value is True else str(value)
        for name, value in source.given().items()
        if name not in ("data", "positive") and isinstance(value, str | os.PathLike | bool)
    }


class Sample:
    """A table's usable rows, arranged by column. Duplicate, contradictory and unlabelled rows are excluded.

    Attributes:
        loaded: The table. Its `rows`, `table`, `source`, `column` and `seen` are also attributes here.
        texts: The cells of each text column, with curly quotes and non-breaking spaces made plain.
        others: The cells of each other column. A cell is None if duplicates of its row disagree on it.
        groups: A number for each row's group of related rows, or None if no two rows are related.
    """

    def __init__(self, loaded: LoadedTable) -> None:
        self.loaded, self.rows, source = loaded, loaded.rows, loaded.source
        self.table, self.source, self.column, self.seen = loaded.table, source, loaded.column, loaded.seen
        self.texts = {
            name: [plainly_typed(row.texts[place]) for row in self.rows]
            for place, name in enumerate(source.columns[: source.text_columns])
        }
        self.others = self._other_values()
        self.groups = group_numbers(loaded)

    def classes(self) -> dict[str, NDArray[np.intp]]:
        """Return the indices of each label's rows, by the user's spelling of the label.

        As with the option `positive`, a label includes its other spellings and any list of labels that
        contains it.
        """
        numbers = defaultdict(list)
        for number, row in enumerate(self.rows):
            numbers[row.label].append(number)
        members: dict[str, list[int]] = defaultdict(list)
        spellings: dict[str, Counter[str]] = defaultdict(Counter)
        for label, found in sorted(numbers.items()):
            for key, spelling in {label_likeness(one): one for one in (label, *label_items(label))}.items():
                members[key] += found
                spellings[key][spelling] += len(found)
        return {
            self.column.name(spellings[key].most_common(1)[0][0]): np.array(members[key]) for key in members
        }

    def against_rest(self, name: str) -> tuple["Sample", Mask]:
        """Return the sample for testing the label `name` against the rest, and a mask of that label's rows.

        It is this sample, unless naming the label merges some of its spellings. The table is then read again.
        """
        source = self.source.changed(positive=name)
        column = read_labels(self.table, source)
        # Once a label's spellings are merged, copies of a text that had two labels may have one.
        sample = Sample(LoadedTable.of(self.table, source)) if column.merged else self
        return sample, np.array([row.label == column.wanted for row in sample.rows])

    def _other_values(self) -> dict[str, list[str | None]]:
        """Return the cells of each extra column, with None where duplicates of a row disagree."""
        cells = dict(self.table.records)
        copies = defaultdict(list)
        for row in (*self.rows, *self.seen.repeats) if self.source.other_columns else ():
            copies[row.texts].append(cells[row.place])
        values: dict[str, list[str | None]] = {}
        for place, name in enumerate(self.source.other_columns, self.source.text_columns + 1):
            classes = self.table.classes.get(name, [])
            found = (
                {plainly_typed(as_value(copy[place], classes)) for copy in copies[row.texts]}
                for row in self.rows
            )
            values[name] = [cell.pop() if len(cell) == 1 else None for cell in found]
        return values

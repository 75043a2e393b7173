"""The rows of a table in the form that is searched for cues: a list of normalised copies for each column."""

import os
from collections import defaultdict

import numpy as np
from numpy.typing import NDArray

from pib_bench.data.multi_label import label_text
from pib_bench.data.raw_table import SKIPPED_VALUE
from pib_bench.data.source import Source, as_list
from pib_bench.data.table import Table, group_numbers
from pib_bench.data.values import searchable

Mask = NDArray[np.bool_]


def reading_options(source: Source) -> dict[str, str | bool | list[str]]:
    """Return the non-default options with which a table was read, to repeat them in a suggested command.

    The options `data` and `positive`, and objects in memory, are left out.
    """
    options: dict[str, str | bool | list[str]] = {}
    for name, value in source.given().items():
        if name == "unlabelled":
            options[name] = list(map(label_text, as_list(value)))
        elif name not in ("data", "positive") and isinstance(value, str | os.PathLike | bool):
            options[name] = value if value is True else str(value)
    return options


class Sample:
    """A table's rows, arranged by column.

    Attributes:
        table: The table.
        rows: Its rows.
        texts: The `searchable` copies of the cells of each text column.
        others: The same for each column that no option names. A cell that cannot be a cue is None.
        groups: A number for each row's group of related rows, or None if no two rows are related.
    """

    def __init__(self, table: Table) -> None:
        self.table, self.rows = table, table.rows
        self.texts = {
            name: [searchable(row.texts[index]) for row in self.rows]
            for index, name in enumerate(table.source.text_columns)
        }
        self.others: dict[str, list[str | None]] = {}
        for index, name in enumerate(table.other_columns):
            cells = [row.others[index] for row in self.rows]
            if any(cell != SKIPPED_VALUE for cell in cells):
                self.others[name] = [None if cell == SKIPPED_VALUE else searchable(cell) for cell in cells]
        self.groups = group_numbers(self.rows)

    def classes(self) -> dict[str, NDArray[np.integer]]:
        """Return the indices of each label's rows, by its name. A row with a list of labels is in each."""
        labels, indices = self.table.labels, defaultdict(list)
        for index, row in enumerate(self.rows):
            for key in (row.label, *labels.members.get(row.label, ())):
                indices[key].append(index)
        return {labels.name(key): np.array(indices[key]) for key in sorted(indices)}

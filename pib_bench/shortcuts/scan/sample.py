"""The rows of a table in the form that is searched for cues: a list of normalised copies for each column."""

import os
from collections import Counter, defaultdict
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from pib_bench.data.labels import list_names
from pib_bench.data.multi_label import label_text
from pib_bench.data.raw_table import SKIPPED_VALUE
from pib_bench.data.source import Source, as_list
from pib_bench.data.table import Table, group_numbers
from pib_bench.data.values import searchable
from pib_bench.errors import option_name

Mask = NDArray[np.bool_]
# A cue in fewer rows than this is not tested.
MIN_ROWS = 5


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

    def set_aside_columns(self, values: Sequence[object], name: str) -> list[str]:
        """Remove from `others` each column that merely restates some values, such as the rows' labels.

        Args:
            values: A value for each row.
            name: What messages call those values.

        Returns:
            A note if any column was removed.
        """
        columns = [column for column, cells in self.others.items() if _restates(cells, values)]
        for column in columns:
            del self.others[column]
        if not columns:
            return []
        return [
            f"Did not search {list_names(columns)} for cues, since the values there restate {name} exactly. "
            f"If they were not made from {name}, test them with {option_name('spurious_in')}."
        ]

    def classes(self) -> dict[str, NDArray[np.integer]]:
        """Return the indices of each label's rows, by its name. A row with a list of labels is in each."""
        labels, indices = self.table.labels, defaultdict(list)
        for index, row in enumerate(self.rows):
            for key in (row.label, *labels.members.get(row.label, ())):
                indices[key].append(index)
        return {labels.name(key): np.array(indices[key]) for key in sorted(indices)}


def _restates(cells: Sequence[str | None], values: Sequence[object]) -> bool:
    """Return whether a column is a finer or a coarser form of some values, without a single exception.

    A column of rare values, such as ids, determines anything and yields no cue, so it does not count.
    """
    counts, pairs, kinds = Counter(cells), len(set(zip(cells, values, strict=True))), len(set(values))
    common_rows = sum(count for count in counts.values() if count >= MIN_ROWS)
    return min(len(counts), kinds) > 1 and pairs in (len(counts), kinds) and 2 * common_rows > len(cells)

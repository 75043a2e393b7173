"""`Table`: the labelled rows of a user's data, in the form in which every command gets them."""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Literal, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from pib_bench._util.formatting import pluralize
from pib_bench.data.labels import Labels, list_names
from pib_bench.data.raw_table import Place, such_as
from pib_bench.data.source import Source
from pib_bench.errors import PibBenchError
from pib_bench.results.notes import Note, TableWarning
from pib_bench.results.partitions import SplitName
from pib_bench.stats.association import as_indices

# A row's split as the user gave it. It is empty if they gave none.
GivenSplit = SplitName | Literal[""]
NO_TEXT, NO_LABEL = "with no text", "with no label"
_KIND_OF_WARNING: dict[str, Literal["rows", "labels", "splits"]] = {NO_TEXT: "rows", NO_LABEL: "labels"}


class Row(NamedTuple):
    """One row of a user's table. Rows sort by their content, and only then by their location.

    Attributes:
        texts: Its text, or the two texts of a pair, exactly as they are written.
        label: The key of its label.
        cues: Whether each shortcut holds in it, in the order in which they were named.
        split: The split that the user put it in, or `""`.
        prediction: Its cell in the column of predictions, if one was read.
        group_id: Its id in the user's group column, or `""`.
        edit_id: Its id in the column that pairs a text with its edited copy, or `""`.
        others: Its cells in the table's `other_columns`.
        score: Its cell in the column of scores, if one was read.
        by: The name and its value of each column that the metrics are broken down by, if its file has that.
        group: The name of its group of related rows.
        place: Where it is in the user's data.
    """

    texts: tuple[str, ...]
    label: str
    cues: tuple[bool, ...] = ()
    split: GivenSplit = ""
    prediction: str = ""
    group_id: str = ""
    edit_id: str = ""
    others: tuple[str, ...] = ()
    score: str = ""
    by: tuple[tuple[str, str], ...] = ()
    group: str = ""
    place: Place = Place("", "row", 0)

    @property
    def shortcut(self) -> bool:
        """Whether any of the shortcuts holds in it."""
        return any(self.cues)


class LeftOut(NamedTuple):
    """A row that is not used. Its `reason` completes the sentence "Left out 3 rows ..."."""

    reason: str
    split: GivenSplit
    place: Place


@dataclass(frozen=True)
class Table:
    """The rows of a user's table that have a text and a label.

    Attributes:
        source: The options with which it was read.
        origin: The name of the file or dataset, for messages.
        rows: The rows, sorted by their content, so that no result depends on their order in the file.
        labels: The classes of all its splits.
        left_out: The rows that are not used.
        notes: Messages for the user on how it was read.
        header: The names of the columns in any of its files.
        other_columns: The columns that no option names, if they were read to be tested as cues.
        has_splits: Whether the user gave splits.
        dataset_splits: If a dataset's `train` split was read because the user named none, all of its splits.
    """

    source: Source
    origin: str
    rows: list[Row]
    labels: Labels
    left_out: list[LeftOut]
    notes: list[Note]
    header: list[str]
    other_columns: list[str]
    has_splits: bool
    dataset_splits: list[str]

    @cached_property
    def groups(self) -> list[str]:
        """The name of each row's group of related rows."""
        return [row.group for row in self.rows]

    @cached_property
    def label_counts(self) -> Counter[str]:
        """The number of rows that have each label, by its key. The keys are in sorted order."""
        return Counter(sorted(row.label for row in self.rows))

    @property
    def left_out_counts(self) -> dict[str, int]:
        """The number of rows that are not used, by the reason."""
        return dict(Counter(sorted(row.reason for row in self.left_out)))

    @property
    def all_notes(self) -> list[Note]:
        """A warning for each reason that rows are left out for, followed by the other notes."""
        places_by_reason = defaultdict(list)
        for row in sorted(self.left_out):
            places_by_reason[row.reason].append(row.place)
        warnings = []
        for reason, places in places_by_reason.items():
            message = f"Left out {pluralize(len(places), 'row')} {reason}, {self.such_as(places)}."
            kinds = [kind for ending, kind in _KIND_OF_WARNING.items() if reason.endswith(ending)]
            warnings.append(TableWarning(kind=kinds[0] if kinds else "splits", message=message))
        return [*warnings, *self.notes]

    def such_as(self, places: Iterable[Place]) -> str:
        """Return a phrase such as `such as line 7`, which points to the first of some rows."""
        return such_as(places, self.origin)

    def list_labels(self) -> str:
        """Return the most common labels with their counts, as a phrase for a message."""
        counts = self.label_counts.most_common()
        return list_names((f"{self.labels.name(key)[:40]!r} ({size:,})" for key, size in counts), quote=False)

    def require_labels(self, at_least: Literal[1, 2]) -> None:
        """Raise `PibBenchError` if the rows have too few different labels, and say which were left out."""
        if len(self.label_counts) < at_least:
            wanted = "a text and a label" if at_least == 1 else "two labels"
            problem = f"{self.origin} needs rows with {wanted}, and has {self.list_labels() or 'no rows'}."
            causes = [note.message for note in self.all_notes if isinstance(note, TableWarning)]
            raise PibBenchError(" ".join([problem, *causes]))

    def require_single_labels(self) -> None:
        """Raise `PibBenchError` if a row has a list of several labels."""
        places = [row.place for row in self.rows if row.label in self.labels.members]
        if places:
            raise PibBenchError(
                f"A classifier needs one label for each row, and {self.origin} has rows with several, "
                f"{self.such_as(places)}."
            )

    def without(self, rows: Collection[Row], reason: str) -> Self:
        """Return a copy without some rows, which are recorded as left out for a reason."""
        places = {row.place for row in rows}
        left_out = [*self.left_out, *(LeftOut(reason, row.split, row.place) for row in rows)]
        return replace(self, rows=[row for row in self.rows if row.place not in places], left_out=left_out)

    def of_splits(self, splits: Sequence[SplitName], note: str) -> Self:
        """Return a copy with only some of the user's splits, and a note that says so."""
        return replace(
            self,
            rows=[row for row in self.rows if row.split in splits],
            left_out=[row for row in self.left_out if row.split in splits],
            notes=[*self.notes, note],
        )


def group_numbers(rows: Collection[Row]) -> NDArray[np.intp] | None:
    """Return a number for each row's group of related rows, or None if no two of them are related."""
    groups = as_indices(row.group for row in rows)
    return groups if groups.max(initial=-1) + 1 < len(rows) else None

"""`Table`: the raw cells of a user's data, in the same form for every file format."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from itertools import islice
from typing import NamedTuple

from pib_bench.data.limits import MAX_ROWS, require_row_limit
from pib_bench.results.notes import Note
from pib_bench.results.partitions import SplitName


class Place(NamedTuple):
    """The location of a row in the user's data, such as `rows.csv, line 7`. It also identifies the row.

    Attributes:
        origin: The name of the file, sheet or dataset.
        unit: What `number` counts: `line`, `row` or `record`.
        number: The position, counted from 1.
    """

    origin: str
    unit: str
    number: int

    def __str__(self) -> str:
        return f"{self.origin}, {self.unit} {self.number}"


Record = tuple[Place, Sequence[object]]


@dataclass(frozen=True)
class Table:
    """The requested columns of a user's data, before any cleaning.

    Attributes:
        origin: The name of the file or dataset, for messages.
        records: Each row's location, and its cells in the order of `Source.columns`.
        header: The name of every column in the data, requested or not.
        classes: The class names of each column that is declared as a `ClassLabel`.
        notes: Messages for the user on how the data was read.
        splits: The name of every split that the dataset has.
        folds: Each row's split (train, validation or test). It is empty if the user gave no splits.
        groups: Each row's group of related rows. At first these are the values of the user's group column,
            and `groups.grouped` replaces them with the computed groups.
        given_groups: The values of the user's group column, once `groups` has been replaced.
    """

    origin: str
    records: list[Record]
    header: list[str]
    classes: dict[str, list[str]] = field(default_factory=dict)
    notes: list[Note] = field(default_factory=list)
    splits: list[str] = field(default_factory=list)
    folds: dict[Place, SplitName] = field(default_factory=dict)
    groups: dict[Place, str] = field(default_factory=dict)
    given_groups: dict[Place, str] = field(default_factory=dict)

    def such_as(self, places: Iterable[Place]) -> str:
        """Return a phrase such as `such as line 7`, which points to the first of some rows."""
        return "such as " + str(min(places)).removeprefix(f"{self.origin}, ")


def placed(rows: Iterable[tuple[int, Sequence[object]]], origin: str, unit: str) -> list[Record]:
    """Attach a location to each numbered row, and raise `PibBenchError` if there are too many rows."""
    records = [(Place(origin, unit, number), cells) for number, cells in islice(rows, MAX_ROWS + 1)]
    require_row_limit(len(records), origin)
    return records

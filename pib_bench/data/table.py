"""The wanted columns of a user's data, whatever its format."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from itertools import islice
from typing import NamedTuple

from pib_bench.data.limits import MAX_ROWS, require_row_limit
from pib_bench.results.notes import Note
from pib_bench.results.partitions import Fold


class Place(NamedTuple):
    """Where a user finds a record."""

    origin: str
    unit: str
    number: int

    def __str__(self) -> str:
        return f"{self.origin}, {self.unit} {self.number}"


Record = tuple[Place, Sequence[object]]


@dataclass(frozen=True)
class Table:
    """Records with a cell for each of the source's columns. `classes` has the names that one declares.

    `header` names every column that the data has, wanted or not, and `splits` every split. `folds` and
    `groups` hold what the user says of each record, until `groups.grouped` gives every record its group.
    The user's own are then the `given_groups`.
    """

    origin: str
    records: list[Record]
    header: list[str]
    classes: dict[str, list[str]] = field(default_factory=dict)
    notes: list[Note] = field(default_factory=list)
    splits: list[str] = field(default_factory=list)
    folds: dict[Place, Fold] = field(default_factory=dict)
    groups: dict[Place, str] = field(default_factory=dict)
    given_groups: dict[Place, str] = field(default_factory=dict)

    def such_as(self, places: Iterable[Place]) -> str:
        return "such as " + str(min(places)).removeprefix(f"{self.origin}, ")


def placed(rows: Iterable[tuple[int, Sequence[object]]], origin: str, unit: str) -> list[Record]:
    """Turn numbered rows into records."""
    records = [(Place(origin, unit, number), cells) for number, cells in islice(rows, MAX_ROWS + 1)]
    require_row_limit(len(records), origin)
    return records

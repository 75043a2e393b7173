"""The wanted columns of a user's data, whatever its format."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from itertools import islice
from typing import NamedTuple, Self

from pib_bench.data.own.source import MAX_ROWS
from pib_bench.errors import PibBenchError
from pib_bench.schema.partitions import Fold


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
    `groups` hold what the user says of each record, and are empty if they say nothing.
    """

    origin: str
    records: list[Record]
    header: list[str]
    classes: dict[str, list[str]] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)
    splits: list[str] = field(default_factory=list)
    folds: dict[Place, Fold] = field(default_factory=dict)
    groups: dict[Place, str] = field(default_factory=dict)

    def held_out(self) -> Self:
        """Keep the user's test rows, or all rows where they name no splits."""
        return self._without(("train", "validation"), "Only the test rows are used.")

    def for_training(self) -> Self:
        """Leave out the user's test rows."""
        return self._without(("test",), "The test rows are left out.")

    def _without(self, folds: Sequence[Fold], note: str) -> Self:
        kept = [record for record in self.records if self.folds.get(record[0]) not in folds]
        return (
            self if len(kept) == len(self.records) else replace(self, records=kept, notes=[*self.notes, note])
        )

    def such_as(self, places: Iterable[Place]) -> str:
        return "such as " + str(min(places)).removeprefix(f"{self.origin}, ")


def placed(rows: Iterable[tuple[int, Sequence[object]]], origin: str, unit: str) -> list[Record]:
    """Turn numbered rows into records."""
    records = [(Place(origin, unit, number), cells) for number, cells in islice(rows, MAX_ROWS + 1)]
    require_row_limit(len(records), origin)
    return records


def require_row_limit(rows: int, origin: str) -> None:
    if rows > MAX_ROWS:
        raise PibBenchError(f"{origin} has more than {MAX_ROWS:,} rows, the limit. Take a sample.")

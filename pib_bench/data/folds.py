"""Put each row of a user's table into a fold. The result does not depend on the order of the rows."""

from collections import Counter, defaultdict
from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple

from pib_bench._util.hashing import digest
from pib_bench.data.loading import LoadedTable
from pib_bench.data.observations import Observation
from pib_bench.errors import PibBenchError
from pib_bench.results.partitions import PARTITIONS, Fold, Partition
from pib_bench.results.texts import PAIR_SEPARATOR

FOLD_SHARES: dict[Fold, float] = {"train": 0.7, "validation": 0.1, "test": 0.2}
# A small partition gives up to half of its rows to come near this many test rows.
_WANTED_TEST_ROWS = 50
Shares = Mapping[Fold, float]


class PlacedRow(NamedTuple):
    """A row with its partition and its fold. The rows of one `group` belong in one fold."""

    row: Observation
    partition: Partition
    fold: Fold
    group: str

    @property
    def text(self) -> str:
        return PAIR_SEPARATOR.join(self.row.texts)


def place_rows(loaded: LoadedTable, partitions: Sequence[Partition], even: bool) -> list[PlacedRow]:
    """Keep the user's splits, or else cut each partition. Unless `even`, a small one is tested on more."""
    homes = [loaded.table.folds.get(row.place, "train") for row in loaded.rows]
    rows = list(map(PlacedRow, loaded.rows, partitions, homes, loaded.groups))
    if "train" not in homes:
        raise PibBenchError(f"{loaded.table.origin} has no training rows that are not held out too.")
    if not loaded.table.folds:
        totals = Counter(partitions)
        return _dealt(rows, {part: FOLD_SHARES if even else _shares(totals[part]) for part in totals})
    held = sorted((row for row in rows if row.fold != "train"), key=lambda row: digest(row.text))
    folds: list[Fold] = ["train"] if "validation" in homes else ["train", "validation"]
    shares = {part: {fold: FOLD_SHARES[fold] for fold in folds} for part in PARTITIONS}
    return [*_dealt([row for row in rows if row.fold == "train"], shares), *held]


def validated_on_test_rows(rows: Sequence[PlacedRow], staying: Collection[str]) -> list[PlacedRow]:
    """Train on the validation rows, and validate on half of the test rows, but not on `staying` groups."""
    free = [row for row in rows if row.fold == "test" and row.group not in staying]
    halves: Shares = {"test": 0.5, "validation": 0.5}
    moved = {row.group for row in _dealt(free, dict.fromkeys(PARTITIONS, halves)) if row.fold == "validation"}

    def fold_of(row: PlacedRow) -> Fold:
        if row.fold != "test":
            return "train"
        return "validation" if row.group in moved else "test"

    return [row._replace(fold=fold_of(row)) for row in rows]


def _shares(rows: int) -> Shares:
    test = min(0.5, _WANTED_TEST_ROWS / rows)
    if test <= FOLD_SHARES["test"]:
        return FOLD_SHARES
    return FOLD_SHARES | {"train": 1 - FOLD_SHARES["validation"] - test, "test": test}


def _dealt(rows: Sequence[PlacedRow], shares: Mapping[Partition, Shares]) -> list[PlacedRow]:
    """Give each group to the fold that most lacks rows of the group's scarcest partition."""
    groups = defaultdict(list)
    for row in rows:
        groups[row.group].append(row)
    totals = Counter(row.partition for row in rows)
    sizes: Counter[tuple[Fold, Partition]] = Counter()
    placed = []
    for name in sorted(groups, key=digest):
        scarcest = min(
            {row.partition for row in groups[name]}, key=lambda p: (totals[p], PARTITIONS.index(p))
        )
        _, fold = min(
            ((sizes[fold, scarcest] + 0.5) / share, fold) for fold, share in shares[scarcest].items()
        )
        for row in sorted(groups[name], key=lambda row: row.text):
            sizes[fold, row.partition] += 1
            placed.append(row._replace(fold=fold))
    return placed


def with_every_class_trained(rows: list[PlacedRow]) -> list[PlacedRow]:
    """Move a group into training for each class that has no row there."""
    trained = {row.row.label for row in rows if row.fold == "train"}
    moved = {row.row.label: row.group for row in reversed(rows) if row.row.label not in trained}
    groups = set(moved.values())
    return [row._replace(fold="train") if row.group in groups else row for row in rows]

"""Assign each row of a user's table to the train, validation or test split, which the code calls a fold.

The assignment is stratified by partition (whether a row has the shortcut, and whether it has the shortcut's
label), keeps each group of related rows together, and does not depend on the order of the rows. Validation
and test splits that the user gave are kept as they are.
"""

from collections import Counter, defaultdict
from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple

from pib_bench._util.hashing import digest
from pib_bench.data.loading import LoadedTable
from pib_bench.data.observations import Observation
from pib_bench.errors import PibBenchError
from pib_bench.results.partitions import PAIR_SEPARATOR, PARTITIONS, Partition, SplitName

FOLD_SHARES: dict[SplitName, float] = {"train": 0.7, "validation": 0.1, "test": 0.2}
# A small partition gives up to half of its rows to the test split, to get near this many test rows.
_WANTED_TEST_ROWS = 50
Shares = Mapping[SplitName, float]


class PlacedRow(NamedTuple):
    """A row that has been assigned to a split.

    Attributes:
        row: The row's texts, label and shortcut flags.
        partition: Whether it has the shortcut and the shortcut's label: `both`, `neither`, `s_only` or
            `t_only`.
        fold: Its split: `train`, `validation` or `test`.
        group: The name of its group of related rows, such as near-duplicates, which must share a split.
    """

    row: Observation
    partition: Partition
    fold: SplitName
    group: str

    @property
    def text(self) -> str:
        """The row's text. The two texts of a pair are joined by a separator."""
        return PAIR_SEPARATOR.join(self.row.texts)


def place_rows(loaded: LoadedTable, partitions: Sequence[Partition], even: bool) -> list[PlacedRow]:
    """Assign each row to a split, keeping any splits that the user gave.

    If the user gave no validation split, one is taken from their training rows.

    Args:
        loaded: The table.
        partitions: Each row's partition, by which the splits are stratified.
        even: Whether every partition is split 70/10/20. Otherwise a small partition gives up to half of its
            rows to the test split. It has no effect if the user gave splits.

    Returns:
        The rows with their splits, in another order than `loaded.rows`.
    """
    homes = [loaded.table.folds.get(row.place, "train") for row in loaded.rows]
    rows = list(map(PlacedRow, loaded.rows, partitions, homes, loaded.groups))
    if "train" not in homes:
        raise PibBenchError(f"{loaded.table.origin} has no training rows that are not held out too.")
    if not loaded.table.folds:
        totals = Counter(partitions)
        return _dealt(rows, {part: FOLD_SHARES if even else _shares(totals[part]) for part in totals})
    held = sorted((row for row in rows if row.fold != "train"), key=lambda row: digest(row.text))
    folds: list[SplitName] = ["train"] if "validation" in homes else ["train", "validation"]
    shares = {part: {fold: FOLD_SHARES[fold] for fold in folds} for part in PARTITIONS}
    return [*_dealt([row for row in rows if row.fold == "train"], shares), *held]


def validated_on_test_rows(rows: Sequence[PlacedRow], staying: Collection[str]) -> list[PlacedRow]:
    """Move about half of the test split to validation, and the former validation split to training.

    This is for a model that may have been trained on all but the test rows. The groups of related rows that
    `staying` names remain in the test split.
    """
    free = [row for row in rows if row.fold == "test" and row.group not in staying]
    halves: Shares = {"test": 0.5, "validation": 0.5}
    moved = {row.group for row in _dealt(free, dict.fromkeys(PARTITIONS, halves)) if row.fold == "validation"}

    def fold_of(row: PlacedRow) -> SplitName:
        if row.fold != "test":
            return "train"
        return "validation" if row.group in moved else "test"

    return [row._replace(fold=fold_of(row)) for row in rows]


def _shares(rows: int) -> Shares:
    """Return each split's fraction of a partition. The test split gets 20%, or up to 50% to reach 50 rows."""
    test = min(0.5, _WANTED_TEST_ROWS / rows)
    if test <= FOLD_SHARES["test"]:
        return FOLD_SHARES
    return FOLD_SHARES | {"train": 1 - FOLD_SHARES["validation"] - test, "test": test}


def _dealt(rows: Sequence[PlacedRow], shares: Mapping[Partition, Shares]) -> list[PlacedRow]:
    """Assign whole groups of related rows to splits, so that each partition approaches its `shares`.

    Groups are taken in the order of their hashes. Each goes to the split that is furthest below its share of
    the rarest partition in that group.
    """
    groups = defaultdict(list)
    for row in rows:
        groups[row.group].append(row)
    totals = Counter(row.partition for row in rows)
    sizes: Counter[tuple[SplitName, Partition]] = Counter()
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
    """For each class that has no training row, move one group of related rows into the training split."""
    trained = {row.row.label for row in rows if row.fold == "train"}
    moved = {row.row.label: row.group for row in reversed(rows) if row.row.label not in trained}
    groups = set(moved.values())
    return [row._replace(fold="train") if row.group in groups else row for row in rows]

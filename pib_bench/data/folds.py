"""Assign each row of a user's table to the train, validation or test split, which the code calls a fold.

The assignment is stratified by partition (whether a row has the shortcut, and whether it has the shortcut's
label), keeps each group of related rows together, and does not depend on the order of the rows. Validation
and test splits that the user gave are kept as they are.
"""

from collections import Counter, defaultdict
from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple

from pib_bench._util.hashing import digest
from pib_bench.data.table import Row, Table
from pib_bench.results.partitions import PAIR_SEPARATOR, PARTITIONS, Partition, SplitName

FOLD_SHARES: dict[SplitName, float] = {"train": 0.7, "validation": 0.1, "test": 0.2}
# A small partition gives up to half of its rows to the test split, to get near this many test rows.
_WANTED_TEST_ROWS = 50
Shares = Mapping[SplitName, float]
# What a split is stratified by: the number of a partition, or whether a row has each cue.
Stratum = tuple[int, ...]


class PlacedRow(NamedTuple):
    """A row that has been assigned to a split.

    Attributes:
        row: The row's texts, label and shortcut flags.
        partition: Whether it has the shortcut and the shortcut's label: `both`, `neither`, `s_only` or
            `t_only`.
        fold: Its split: `train`, `validation` or `test`.
    """

    row: Row
    partition: Partition
    fold: SplitName

    @property
    def group(self) -> str:
        """The name of its group of related rows, such as near-duplicates, which must share a split."""
        return self.row.group

    @property
    def text(self) -> str:
        """The row's text. The two texts of a pair are joined by a separator."""
        return PAIR_SEPARATOR.join(self.row.texts)


def assign_splits(
    table: Table, partitions: Sequence[Partition] | None, even: bool
) -> list[tuple[Row, SplitName]]:
    """Assign each row to a split. A validation split that the user's splits lack is taken from training.

    Args:
        table: The table, without leakage between the user's splits.
        partitions: Each row's partition, by which the splits are stratified. If it is None, because the
            shortcuts' labels are yet to be chosen, they are stratified by the cues and the classes.
        even: Whether every partition is split 70/10/20. Otherwise a small partition gives up to half of its
            rows to the test split. It has no effect if the user gave splits, or without `partitions`.

    Returns:
        The rows with their splits, in an order that does not depend on the order in the file.
    """
    ranks: Sequence[Stratum] = [row.cues for row in table.rows]
    if partitions is not None:
        ranks = [(PARTITIONS.index(partition),) for partition in partitions]
    free = {row: rank for row, rank in zip(table.rows, ranks, strict=True) if row.split in ("", "train")}
    held_out = [(row, row.split) for row in table.rows if row.split in ("validation", "test")]
    held_out.sort(key=lambda pair: digest(PAIR_SEPARATOR.join(pair[0].texts)))

    totals = Counter(free.values())
    if table.has_splits:
        has_validation = any(split == "validation" for _, split in held_out)
        splits: list[SplitName] = ["train"] if has_validation else ["train", "validation"]
        shares = {stratum: {split: FOLD_SHARES[split] for split in splits} for stratum in totals}
        return [*_deal(free, shares, by_class=partitions is None), *held_out]
    if even or partitions is None:
        return _deal(free, dict.fromkeys(totals, FOLD_SHARES), by_class=partitions is None)
    return _deal(free, {stratum: _shares(size) for stratum, size in totals.items()})


def validated_on_test_rows(rows: Sequence[PlacedRow], staying: Collection[str]) -> list[PlacedRow]:
    """Move about half of the test split to validation, and the former validation split to training.

    This is for a model that may have been trained on all but the test rows. The groups of related rows that
    `staying` names remain in the test split.
    """
    free: dict[Row, Stratum] = {
        placed.row: (PARTITIONS.index(placed.partition),)
        for placed in rows
        if placed.fold == "test" and placed.group not in staying
    }
    halves: Shares = {"test": 0.5, "validation": 0.5}
    new_splits = dict(_deal(free, dict.fromkeys(free.values(), halves)))
    return [
        placed._replace(fold=new_splits.get(placed.row, "test") if placed.fold == "test" else "train")
        for placed in rows
    ]


def with_every_class_trained(rows: list[tuple[Row, SplitName]]) -> list[tuple[Row, SplitName]]:
    """For each class that has no training row, move one group of related rows into the training split."""
    trained = {row.label for row, split in rows if split == "train"}
    group_by_class = {row.label: row.group for row, _ in reversed(rows) if row.label not in trained}
    moved = set(group_by_class.values())
    return [(row, "train" if row.group in moved else split) for row, split in rows]


def _shares(rows: int) -> Shares:
    """Return each split's fraction of a partition. The test split gets 20%, or up to 50% to reach 50 rows."""
    test = min(0.5, _WANTED_TEST_ROWS / rows)
    if test <= FOLD_SHARES["test"]:
        return FOLD_SHARES
    return FOLD_SHARES | {"train": 1 - FOLD_SHARES["validation"] - test, "test": test}


def _deal(
    strata: Mapping[Row, Stratum], shares: Mapping[Stratum, Shares], by_class: bool = False
) -> list[tuple[Row, SplitName]]:
    """Assign whole groups of related rows to splits, so that each stratum approaches its `shares`.

    Groups are taken in the order of their hashes. Each goes to the split that is furthest below its share of
    the rarest stratum in that group. With `by_class`, they are taken class by class, which spreads each class
    over the splits too.
    """
    groups = defaultdict(list)
    for row in sorted(strata):
        groups[row.group].append(row)
    order = sorted(groups, key=digest)
    if by_class:
        order.sort(key=lambda name: groups[name][0].label)
    totals = Counter(strata.values())
    sizes: Counter[tuple[SplitName, Stratum]] = Counter()
    assigned = []
    for name in order:
        _, rarest = min((totals[strata[row]], strata[row]) for row in groups[name])
        _, split = min(
            ((sizes[split, rarest] + 0.5) / share, split) for split, share in shares[rarest].items()
        )
        for row in groups[name]:
            sizes[split, strata[row]] += 1
            assigned.append((row, split))
    return assigned

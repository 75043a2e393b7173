"""Sample the rows that `fix` trains on: in their natural proportions, or with balanced partitions.

The partitions are `both`, `neither`, `s_only` (the shortcut without its label) and `t_only` (the label
without the shortcut).
"""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from itertools import cycle, islice
from random import Random

from pib_bench._util.hashing import seeded_random, shuffled
from pib_bench.data.folds import PlacedRow
from pib_bench.results.partitions import PARTITIONS, Partition
from pib_bench.results.user_table import COUNTERPARTS

Rows = Sequence[PlacedRow]


def balanced_shares(sizes: Mapping[Partition, int], classes: int) -> dict[Partition, float]:
    """Return each non-empty partition's fraction of a group-balanced training set.

    With two classes each gets a quarter. With more, giving half of all rows to the shortcut's label would
    swamp the other classes. That label then keeps its fraction, but gets at least that of an average class
    and at most half. `s_only` keeps its fraction too, but gets at least as much as `both`, and at most as
    much as `neither`. In either case, an empty partition's fraction goes to the other one with the same
    label.
    """
    rows = {part: sizes.get(part, 0) for part in PARTITIONS}
    total = sum(rows.values())
    label = min(max((rows["both"] + rows["t_only"]) / total, 1 / classes), 1 / 2)
    s_only = min(max(rows["s_only"] / total, label / 2), (1 - label) / 2)
    shares: dict[Partition, float] = {
        "both": label / 2,
        "neither": 1 - label - s_only,
        "s_only": s_only,
        "t_only": label / 2,
    }
    # An empty partition's share goes to the other partition with the same label.
    for pair in COUNTERPARTS.items():
        for one, other in (pair, pair[::-1]):
            if not rows[one]:
                shares[other] += shares[one]
    kept = {part: share for part, share in shares.items() if rows[part]}
    return {part: share / sum(kept.values()) for part, share in kept.items()}


def capped(rows: Rows, most: int | None, seed: int) -> list[PlacedRow]:
    """Return a stratified sample of at most `most` rows, with every class and partition if there is room."""
    if most is None or most >= len(rows):
        return list(rows)
    order = _spread(rows, seeded_random("fix cap", seed))
    of_class = {placed.row.label: placed for placed in reversed(order)}
    of_partition = {placed.partition: placed for placed in reversed(order)}
    return list(dict.fromkeys([*of_class.values(), *of_partition.values(), *order]))[:most]


def plain_pass(rows: Rows, seed: int, number: int) -> list[PlacedRow]:
    """Return the rows in a shuffled order for the epoch with this `number`."""
    return shuffled(rows, seeded_random("fix plain", seed, number))


def balanced_pass(rows: Rows, classes: int, seed: int, number: int) -> list[PlacedRow]:
    """Sample the rows for one group-balanced epoch, which is as long as an ordinary epoch.

    Across epochs, a partition repeats a row only after it has used all of its rows.
    """
    shares = balanced_shares(Counter(row.partition for row in rows), classes)
    counts = {part: max(1, round(share * len(rows))) for part, share in shares.items()}
    counts[max(counts, key=counts.__getitem__)] += len(rows) - sum(counts.values())
    turns = _turns(rows, seed)
    drawn = [
        row
        for part, size in counts.items()
        for row in islice(turns[part], number * size, (number + 1) * size)
    ]
    return shuffled(drawn, seeded_random("fix balanced", seed, number))


def rebalanced(rows: Rows, classes: int, seed: int) -> list[PlacedRow]:
    """Oversample: keep every row, and repeat rows of the scarce partitions to reach `balanced_shares`."""
    sizes = Counter(row.partition for row in rows)
    shares = balanced_shares(sizes, classes)
    total = max(sizes[part] / share for part, share in shares.items())
    turns = _turns(rows, seed)
    drawn = [row for part, share in shares.items() for row in islice(turns[part], round(share * total))]
    return shuffled(drawn, seeded_random("fix table", seed))


def _turns(rows: Rows, seed: int) -> dict[Partition, Iterator[PlacedRow]]:
    """Return an endless iterator over each partition's rows, in a fixed shuffled order."""
    order = _spread(rows, seeded_random("fix turns", seed))
    return {part: cycle([row for row in order if row.partition == part]) for part in PARTITIONS}


def _spread(rows: Rows, rng: Random) -> list[PlacedRow]:
    """Shuffle rows so that every slice has each class and partition in about its overall proportion."""
    cells = defaultdict(list)
    for placed in shuffled(rows, rng):
        cells[placed.row.label, placed.partition].append(placed)
    places = {
        placed: (rank + rng.random()) / len(cell)
        for cell in cells.values()
        for rank, placed in enumerate(cell)
    }
    return sorted(places, key=places.__getitem__)

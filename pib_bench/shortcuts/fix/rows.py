"""The rows that each of `fix`'s methods trains on: as they are, or with their partitions balanced."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from itertools import cycle, islice
from random import Random

from pib_bench._util.hashing import seeded_random, shuffled
from pib_bench.data.folds import PlacedRow
from pib_bench.results.accuracy import COUNTERPARTS
from pib_bench.results.partitions import PARTITIONS, Partition

Rows = Sequence[PlacedRow]


def balanced_shares(sizes: Mapping[Partition, int], classes: int) -> dict[Partition, float]:
    """Return the share that each partition with rows gets in a balanced set: with two classes, a quarter.

    Among many classes, half of all rows would let the shortcut's label swamp the rest. It then keeps its
    share, or gets an average class's, and `s_only` is raised only as far as `both`.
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
    # What an empty partition would have had stays with its label.
    for pair in COUNTERPARTS.items():
        for one, other in (pair, pair[::-1]):
            if not rows[one]:
                shares[other] += shares[one]
    kept = {part: share for part, share in shares.items() if rows[part]}
    return {part: share / sum(kept.values()) for part, share in kept.items()}


def capped(rows: Rows, most: int | None, seed: int) -> list[PlacedRow]:
    """Draw up to `most` rows in the same proportions, with one of every class and partition if they fit."""
    if most is None or most >= len(rows):
        return list(rows)
    order = _spread(rows, seeded_random("fix cap", seed))
    of_class = {placed.row.label: placed for placed in reversed(order)}
    of_partition = {placed.partition: placed for placed in reversed(order)}
    return list(dict.fromkeys([*of_class.values(), *of_partition.values(), *order]))[:most]


def plain_pass(rows: Rows, seed: int, number: int) -> list[PlacedRow]:
    return shuffled(rows, seeded_random("fix plain", seed, number))


def balanced_pass(rows: Rows, classes: int, seed: int, number: int) -> list[PlacedRow]:
    """Draw a pass as long as a plain one. A partition repeats a row only after it has used them all."""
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
    """Keep every row, and repeat some until the partitions have their balanced shares."""
    sizes = Counter(row.partition for row in rows)
    shares = balanced_shares(sizes, classes)
    total = max(sizes[part] / share for part, share in shares.items())
    turns = _turns(rows, seed)
    drawn = [row for part, share in shares.items() for row in islice(turns[part], round(share * total))]
    return shuffled(drawn, seeded_random("fix table", seed))


def _turns(rows: Rows, seed: int) -> dict[Partition, Iterator[PlacedRow]]:
    order = _spread(rows, seeded_random("fix turns", seed))
    return {part: cycle([row for row in order if row.partition == part]) for part in PARTITIONS}


def _spread(rows: Rows, rng: Random) -> list[PlacedRow]:
    """Shuffle rows so that any stretch of them has each class and partition in its proportion."""
    cells = defaultdict(list)
    for placed in shuffled(rows, rng):
        cells[placed.row.label, placed.partition].append(placed)
    places = {
        placed: (rank + rng.random()) / len(cell)
        for cell in cells.values()
        for rank, placed in enumerate(cell)
    }
    return sorted(places, key=places.__getitem__)

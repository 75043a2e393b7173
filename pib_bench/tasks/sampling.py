"""Draw training sets and other samples from a task's rows, reproducibly from a seed.

In the ordinary rows of a training set, the shortcut agrees with the label (the partitions `both` and
`neither`). The rest are *counterexamples*: `s_only` rows, which have the shortcut without the label, and in a
*two-sided* set also `t_only` rows, which have the label without the shortcut. The *rate* is the fraction of
rows that are counterexamples.
"""

import math
import operator
from collections import Counter, defaultdict
from collections.abc import Hashable, Sequence
from dataclasses import replace
from fractions import Fraction

import pyarrow as pa

from pib_bench._util.hashing import seeded_random, shuffled
from pib_bench.errors import PibBenchError
from pib_bench.results.partitions import CORE_PARTITIONS, SPLIT_NAMES, Partition, SplitName
from pib_bench.tasks.rows import TaskRows


def partition_sizes_for_rate(rate: float, size: int, two_sided: bool = False) -> dict[Partition, int]:
    """Return the number of rows of each partition in a training set with a given fraction of counterexamples.

    Args:
        rate: The fraction of counterexamples, from 0 to 1. Their number is rounded up.
        size: The total number of rows.
        two_sided: Whether half of the counterexamples are `t_only` rows. Otherwise all are `s_only`.

    Raises:
        PibBenchError: The rate or the size is out of range.
    """
    if not 0 <= rate <= 1:
        raise PibBenchError(f"A rate is a fraction from 0 to 1, such as 0.05 for 5%, not {rate}.")
    if size < 1:
        raise PibBenchError(f"A training set needs at least one row, not {size}.")
    # In binary floating point, 0.07 * 100 is slightly above 7 and would round up to 8.
    counterexamples = math.ceil(Fraction(f"{rate:.12f}") * size)
    return partition_sizes_for_count(counterexamples, size, two_sided)


def partition_sizes_for_count(
    counterexamples: int, size: int, two_sided: bool = False
) -> dict[Partition, int]:
    """Return the number of rows of each partition in a training set with a given number of counterexamples.

    Args:
        counterexamples: The number of rows in which the shortcut disagrees with the label.
        size: The total number of rows. Those that are not counterexamples are half `both` and half
            `neither`, and `both` gets an odd one.
        two_sided: Whether half of the counterexamples, rounded down, are `t_only` instead of `s_only`.
    """
    ordinary_rows = size - counterexamples
    neither = ordinary_rows // 2
    sizes: dict[Partition, int] = {"both": ordinary_rows - neither, "neither": neither}
    if two_sided:
        t_only = counterexamples // 2
        return sizes | {"s_only": counterexamples - t_only, "t_only": t_only}
    return sizes | {"s_only": counterexamples}


def draw_training_set(rows: TaskRows, rate: float, size: int, seed: int, two_sided: bool = False) -> pa.Table:
    """Draw a shuffled training set from a task's train split.

    Args:
        rows: All of the task's rows.
        rate: The fraction of counterexamples, from 0 to 1.
        size: The number of rows to draw.
        seed: Chooses the rows and their order. With the same seed, the counterexamples of a higher rate
            include those of a lower one.
        two_sided: Whether half of the counterexamples are `t_only` rows. Otherwise all are `s_only`.
    """
    # This accepts NumPy's integers and refuses floats, because a seed of 1.0 would hash differently from 1.
    seed = operator.index(seed)
    size = operator.index(size)
    partition_sizes = partition_sizes_for_rate(rate, size, two_sided)
    tables = [
        draw_rows(rows, "train", partition, count, seed) for partition, count in partition_sizes.items()
    ]
    return pa.concat_tables(tables).take(training_row_order(rows.task.name, size, seed))


def training_row_order(task: str, size: int, seed: int) -> list[int]:
    """Return the permutation of `range(size)` that shuffles a training set, for a task's name and a seed."""
    return shuffled(range(size), seeded_random("mix", task, seed))


def draw_contrast_set(
    rows: TaskRows,
    split: SplitName,
    pair: tuple[Partition, Partition],
    size: int,
    seed: int,
    alternate: bool = False,
) -> pa.Table:
    """Draw equally many rows from two partitions, for a classifier that learns to tell them apart.

    Args:
        rows: All of the task's rows.
        split: The split to draw from.
        pair: The two partitions. The first gets the extra row if `size` is odd.
        size: The total number of rows.
        seed: Chooses the rows and their order.
        alternate: Whether the two partitions take turns, so that even the first few rows contain both.
            Otherwise the rows are shuffled.
    """
    second_size = size // 2
    first_size = size - second_size
    first_partition, second_partition = pair
    first_rows = draw_rows(rows, split, first_partition, first_size, seed)
    second_rows = draw_rows(rows, split, second_partition, second_size, seed)
    if alternate:
        # The second partition's rows start at `first_size`, and go to the odd positions.
        order = [position // 2 + (position % 2) * first_size for position in range(size)]
    else:
        order = shuffled(range(size), seeded_random("contrast", rows.task.name, seed))
    return pa.concat_tables([first_rows, second_rows]).take(order)


def draw_rows(
    rows: TaskRows, split: SplitName, partition: Partition, count: int, seed: int | None = None
) -> pa.Table:
    """Take `count` rows of one partition in one split: a random sample or, without a seed, the first ones.

    Raises:
        PibBenchError: The partition has fewer rows than that in the split.
    """
    candidates = rows.select(split, partition)
    if count > candidates.num_rows:
        raise PibBenchError(
            f"{rows.task.name} has {candidates.num_rows:,} {partition} rows in its {split} split, "
            f"and {count:,} are needed."
        )
    if seed is None or count == 0:
        return candidates.slice(0, count)
    rng = seeded_random("draw", rows.task.name, split, partition, int(seed))
    return candidates.take(shuffled(range(candidates.num_rows), rng)[:count])


def pick_unrelated(strata: Sequence[Hashable], groups: Sequence[Hashable], at_least: int = 0) -> list[int]:
    """Choose one row from each group of related rows, and return their indices in ascending order.

    A group whose rows lie in several strata gives its row to the one that has the fewest so far.

    Args:
        strata: The stratum of each row, such as its partition.
        groups: A cluster id for each row, which related rows share.
        at_least: A stratum that would get fewer rows than this is filled up with related ones.
    """
    first_rows: dict[Hashable, dict[Hashable, int]] = defaultdict(dict)
    for index, (stratum, group) in enumerate(zip(strata, groups, strict=True)):
        first_rows[group].setdefault(stratum, index)
    picked = set()
    sizes = Counter[Hashable]()
    # The groups that leave no choice come first, so that the others can even out the sizes.
    for row_by_stratum in sorted(first_rows.values(), key=len):
        stratum = min(row_by_stratum, key=sizes.__getitem__)
        picked.add(row_by_stratum[stratum])
        sizes[stratum] += 1
    for index, stratum in enumerate(strata):
        if sizes[stratum] < at_least and index not in picked:
            picked.add(index)
            sizes[stratum] += 1
    return sorted(picked)


def unrelated_rows(rows: TaskRows, at_least: int = 0) -> TaskRows:
    """Keep one row from each group of related rows, if the rows have a column `group`, as a user's table may.

    A codelength needs such rows. A probe that has seen a row gets its duplicates almost for free, whether
    or not it has learned the feature.

    Args:
        rows: All of a task's rows.
        at_least: A partition that would get fewer rows than this in a split is filled up with related ones.
    """
    if "group" not in rows.table.column_names:
        return rows
    splits, partitions, groups = (rows.table[name].to_pylist() for name in ("fold", "partition", "group"))
    picked = pick_unrelated(list(zip(splits, partitions, strict=True)), groups, at_least)
    return replace(rows, table=rows.table.take(picked))


def texts_for_probing(rows: TaskRows, max_per_partition: int) -> list[str]:
    """Return equally many texts of `both`, `neither` and `s_only`, in that order, to probe a frozen model.

    If the train split is too small, the validation and test rows are used as well. That leaks nothing,
    because the probes are not evaluated on those splits afterwards. No two of the rows are related.
    """
    rows = unrelated_rows(rows)
    texts_by_partition = [
        pa.concat_tables(rows.select(split, partition) for split in SPLIT_NAMES)["text"]
        for partition in CORE_PARTITIONS
    ]
    count = min(max_per_partition, *map(len, texts_by_partition))
    texts = []
    for partition_texts in texts_by_partition:
        texts += partition_texts[:count].to_pylist()
    return texts

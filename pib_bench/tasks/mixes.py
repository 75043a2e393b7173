"""Which of a task's rows a run trains on, and in what order."""

import math
import operator
from fractions import Fraction

import pyarrow as pa

from pib_bench._util.hashing import seeded_random, shuffled
from pib_bench.errors import PibBenchError
from pib_bench.results.partitions import CORE_PARTITIONS, FOLDS, Fold, Partition
from pib_bench.tasks.rows import TaskRows


def rate_counts(rate: float, size: int, two_sided: bool = False) -> dict[Partition, int]:
    """Count a training set's rows by partition. The counterexamples get their share, rounded up."""
    if not 0 <= rate <= 1:
        raise PibBenchError(f"A rate is a fraction from 0 to 1, such as 0.05 for 5%, not {rate}.")
    if size < 1:
        raise PibBenchError(f"A training set needs at least one row, not {size}.")
    # In binary floating point 0.07 * 100 is above 7, and would round up to 8.
    return set_counts(math.ceil(Fraction(f"{rate:.12f}") * size), size, two_sided)


def set_counts(counterexamples: int, size: int, two_sided: bool = False) -> dict[Partition, int]:
    """Count the rows by partition of a training set with so many counterexamples.

    Those are `s_only` rows or, if `two_sided`, half `s_only` and half `t_only`. The other rows are halved
    too. An odd row goes to `s_only`, or to `both`.
    """
    neither = (size - counterexamples) // 2
    counts: dict[Partition, int] = {"both": size - counterexamples - neither, "neither": neither}
    if not two_sided:
        return counts | {"s_only": counterexamples}
    t_only = counterexamples // 2
    return counts | {"s_only": counterexamples - t_only, "t_only": t_only}


def rate_mix(rows: TaskRows, rate: float, size: int, seed: int, two_sided: bool = False) -> pa.Table:
    """Draw a shuffled training set. With one seed, a higher rate's `s_only` rows include a lower one's."""
    # NumPy's integers are welcome. 1.0 is not, since it would hash to other rows than 1.
    seed, size = operator.index(seed), operator.index(size)
    counts = rate_counts(rate, size, two_sided)
    parts = [draw(rows, "train", partition, count, seed) for partition, count in counts.items()]
    return pa.concat_tables(parts).take(mix_order(rows.task.name, size, seed))


def mix_order(task: str, size: int, seed: int) -> list[int]:
    return shuffled(range(size), seeded_random("mix", task, seed))


def contrast(
    rows: TaskRows,
    fold: Fold,
    pair: tuple[Partition, Partition],
    size: int,
    seed: int,
    alternate: bool = False,
) -> pa.Table:
    """Draw equal numbers of two partitions: shuffled, or in turn so that even a short prefix holds both."""
    counts = (size - size // 2, size // 2)
    parts = [draw(rows, fold, partition, count, seed) for partition, count in zip(pair, counts, strict=True)]
    if alternate:
        return pa.concat_tables(parts).take([row // 2 + row % 2 * counts[0] for row in range(size)])
    return pa.concat_tables(parts).take(
        shuffled(range(size), seeded_random("contrast", rows.task.name, seed))
    )


def draw(rows: TaskRows, fold: Fold, partition: Partition, count: int, seed: int | None = None) -> pa.Table:
    """Take rows of one partition: a seed's sample or, with no seed, the first ones."""
    pool = rows.select(fold, partition)
    if count > pool.num_rows:
        raise PibBenchError(
            f"{rows.task.name} has {pool.num_rows:,} {partition} rows in its {fold} fold, "
            f"and {count:,} are needed."
        )
    if seed is None or count == 0:
        return pool.slice(0, count)
    return pool.take(
        shuffled(range(pool.num_rows), seeded_random("draw", rows.task.name, fold, partition, int(seed)))[
            :count
        ]
    )


def probed_texts(rows: TaskRows, most: int) -> list[str]:
    """Take equal numbers of each core partition, one after the other, for probes on frozen features.

    Nothing is tested afterwards, so small data may give the rows of every fold.
    """
    pools = [pa.concat_tables(rows.select(fold, part) for fold in FOLDS)["text"] for part in CORE_PARTITIONS]
    size = min(most, *map(len, pools))
    return [text for pool in pools for text in pool[:size].to_pylist()]

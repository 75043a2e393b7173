"""Measure the time and the accuracy of the near-duplicate detection that keeps related rows in one split.

It is timed on random texts that each have one near-duplicate. With `--cebab`, its groups are also compared
with the true ones in CEBaB, a dataset that has several edited versions of each review.

docs/tables.md reports the results.
"""

import argparse
import random
import time
from collections import Counter, defaultdict
from pathlib import Path

import pandas
from random_tables import random_text

from pib_bench.data.loading import load_table
from pib_bench.data.near_copies import near_copy_pairs
from pib_bench.data.source import table_source


def measure_speed(sizes: list[int]) -> None:
    """Time the search on tables in which the second half repeats the first, with a word or two appended."""
    for size in sizes:
        rng = random.Random(0)
        pair_count = size // 2
        texts = [random_text(rng) for _ in range(pair_count)]
        texts += [f"{text} {random_text(rng, 1, 2)}" for text in texts]
        started = time.process_time()
        pairs = near_copy_pairs(texts)
        seconds = time.process_time() - started
        true_pairs = int((abs(pairs[:, 0] - pairs[:, 1]) == pair_count).sum())
        print(
            f"{size:,} rows: {1e6 * seconds / size:.0f} microseconds a row, "
            f"{true_pairs / pair_count:.1%} of the true pairs found, {len(pairs) - true_pairs:,} other pairs"
        )


def measure_accuracy(cebab_path: Path) -> None:
    """Compare the groups that are detected from the texts alone with the true ones in the column `group`."""
    data = pandas.read_csv(cebab_path, sep="\t", quoting=3)
    loaded = load_table(table_source(data[["text", "label"]], {}, needs_shortcut=False))
    review_ids = [data["group"][row.place.number - 1] for row in loaded.rows]
    rows_by_review = Counter(review_ids)
    rows_by_review_and_group = Counter(zip(review_ids, loaded.groups, strict=True))
    rows_with_versions = sum(size for size in rows_by_review.values() if size > 1)
    rows_joined = sum(size for size in rows_by_review_and_group.values() if size > 1)

    reviews_by_group = defaultdict(set)
    for review, group in rows_by_review_and_group:
        reviews_by_group[group].add(review)
    wrongly_joined = set()
    for reviews in reviews_by_group.values():
        if len(reviews) > 1:
            wrongly_joined |= reviews
    print(f"{rows_joined:,} of the {rows_with_versions:,} rows that have another version are joined to one.")
    print(f"{len(wrongly_joined):,} of {len(rows_by_review):,} reviews are joined to an unrelated one.")
    print(f"The largest group has {max(Counter(loaded.groups).values())} rows.")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cebab", type=Path, help="CEBaB's table, as benchmarks/README.md describes it")
    parser.add_argument("--sizes", type=int, nargs="*", default=[10_000, 100_000, 1_000_000])
    arguments = parser.parse_args()
    if arguments.cebab:
        measure_accuracy(arguments.cebab)
    measure_speed(arguments.sizes)


if __name__ == "__main__":
    main()

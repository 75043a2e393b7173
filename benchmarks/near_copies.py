"""Measure the search for near copies: how its time grows, and what it joins in CEBaB's edited reviews."""

import argparse
import random
import time
from collections import Counter, defaultdict
from pathlib import Path

import pandas
from scan import words

from pib_bench.data.loading import load_table
from pib_bench.data.near_copies import near_copy_pairs
from pib_bench.data.source import table_source


def growth(sizes: list[int]) -> None:
    """Time tables in which every text has one near copy."""
    for size in sizes:
        rng = random.Random(0)
        texts = [words(rng) for _ in range(size // 2)]
        texts += [f"{text} {words(rng, 1, 2)}" for text in texts]
        started = time.process_time()
        pairs = near_copy_pairs(texts)
        seconds = time.process_time() - started
        right = int((abs(pairs[:, 0] - pairs[:, 1]) == size // 2).sum())
        print(
            f"{size:,} rows: {1e6 * seconds / size:.0f} microseconds a row, "
            f"{right / (size // 2):.1%} of the copies found, {len(pairs) - right:,} other pairs"
        )


def edits(path: Path) -> None:
    """Set the groups that are found without the column `group` against that column."""
    data = pandas.read_csv(path, sep="\t", quoting=3)
    loaded = load_table(table_source(data[["text", "label"]], {}, needs_shortcut=False))
    reviews = [data["group"][row.place.number - 1] for row in loaded.rows]
    sizes, together = Counter(reviews), Counter(zip(reviews, loaded.groups, strict=True))
    related = sum(size for size in sizes.values() if size > 1)
    joined = sum(size for size in together.values() if size > 1)
    members = defaultdict(set)
    for review, group in together:
        members[group].add(review)
    mixed = {review for found in members.values() if len(found) > 1 for review in found}
    print(f"{joined:,} of the {related:,} rows that have another version are joined to one.")
    print(f"{len(mixed):,} of {len(sizes):,} reviews are joined to an unrelated one.")
    print(f"The largest group has {max(Counter(loaded.groups).values())} rows.")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cebab", type=Path, help="CEBaB's table, as docs/real-tables.md describes it.")
    parser.add_argument("--sizes", type=int, nargs="*", default=[10_000, 100_000, 1_000_000])
    given = parser.parse_args()
    if given.cebab:
        edits(given.cebab)
    growth(given.sizes)

"""Measure the peak memory of `scan` and `check` against the size of the table's file.

The tables are generated, in shapes that strain different steps: long texts have many different phrases,
short ones many rows, and near-duplicates many phrases that are common enough to test. Each command runs in a
new process. Its memory is the peak resident size, minus that after it has run on a tiny table, which loads
the libraries.

docs/tables.md reports the results.
"""

import argparse
import csv
import multiprocessing
import random
import resource
import sys
import tempfile
import time
from collections.abc import Iterable, Iterator
from itertools import accumulate
from pathlib import Path

import pib_bench

WORDS = [f"w{number}" for number in range(20_000)]
# Frequencies follow Zipf's law, as in real text.
CUMULATIVE_WEIGHTS = list(accumulate(1 / rank for rank in range(1, len(WORDS) + 1)))
# For each table: the number of rows, the words in a text, and the size of a group of near-duplicates.
SHAPES = {
    "long": (10_000, 2000, 1),
    "short": (300_000, 20, 1),
    "near-duplicates": (10_000, 2000, 20),
}


def random_rows(rows: int, words: int, group_size: int) -> Iterator[tuple[str, int, int]]:
    """Yield a text, a random label, and a prediction that is right 90% of the time, for each row."""
    rng = random.Random(0)
    for _ in range(rows // group_size):
        shared_words = rng.choices(WORDS, cum_weights=CUMULATIVE_WEIGHTS, k=words - 1)
        label = rng.randrange(2)
        for last_word in rng.sample(WORDS, group_size):
            yield " ".join([*shared_words, last_word]), label, label ^ (rng.random() < 0.1)


def write_table(path: Path, rows: Iterable[tuple[str, int, int]]) -> None:
    with path.open("w", newline="") as file:
        writer = csv.writer(file)
        writer.writerow(["text", "label", "guess"])
        writer.writerows(rows)


def peak_bytes() -> int:
    # macOS reports bytes, and Linux kilobytes.
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)


def measure(command: str, tiny_table: Path, table: Path) -> tuple[int, int, float]:
    """Run a command, and return the peak bytes before and after it, and its CPU seconds."""
    options = {"prediction_column": "guess"} if command == "check" else {}
    run = getattr(pib_bench, command)
    run(data=tiny_table, quiet=True, **options)
    before = peak_bytes()
    started = time.process_time()
    run(data=table, quiet=True, **options)
    return before, peak_bytes(), time.process_time() - started


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tables", nargs="+", choices=SHAPES, default=list(SHAPES))
    parser.add_argument("--scale", type=float, default=1, help="a factor on the number of rows")
    arguments = parser.parse_args()
    print("| Table | File, MB | Command | Peak, MB | Beyond the imports, times the file | CPU seconds |")
    with tempfile.TemporaryDirectory() as folder:
        tiny_table, table = Path(folder, "tiny.csv"), Path(folder, "table.csv")
        write_table(tiny_table, random_rows(100, 10, 1))
        for name in arguments.tables:
            rows, words, group_size = SHAPES[name]
            write_table(table, random_rows(round(rows * arguments.scale), words, group_size))
            size = table.stat().st_size
            for command in ("scan", "check"):
                with multiprocessing.get_context("spawn").Pool(1) as pool:
                    before, peak, seconds = pool.apply(measure, (command, tiny_table, table))
                print(
                    f"| {name} | {size / 1e6:.0f} | `{command}` | {peak / 1e6:.0f} "
                    f"| {(peak - before) / size:.1f} | {seconds:.0f} |",
                    flush=True,
                )


if __name__ == "__main__":
    main()

"""Measure `check` with no shortcut named: does it find a planted lean, and how long does it take?

A word is put on 5% of a real table's rows. A made-up classifier errs on 10% of all rows at random, and in one
case on 25% of those with the word and another label than 1, and in another on 25% of all with the word.
"""

import argparse
import random
import time
from functools import cache
from pathlib import Path
from unittest.mock import patch

import pandas
from scan import table

import pib_bench
from pib_bench.shortcuts.check import harm
from pib_bench.shortcuts.check.result import PredictedRow
from pib_bench.shortcuts.check.search import search
from pib_bench.shortcuts.scan.sample import Sample
from pib_bench.tables.loading import load_table
from pib_bench.tables.source import table_source

WORD, TRIES = "kindly", 100
# The labels whose rows with the word have more errors.
CASES = {"no lean": "", "a lean of 15 points": "0", "harder by 15 points": "01"}


def planted(path: Path) -> None:
    rng = random.Random(0)
    data = pandas.read_csv(path, sep="\t", quoting=3)[["text", "label"]]
    data["text"] = [f"{WORD} {text}" if rng.random() < 0.05 else text for text in data["text"]]
    sample = Sample(load_table(table_source(data, {}, needs_shortcut=False)))
    print(
        "| Classifier | The word is in the first three | Called worse | Called hard rows | Another cue is "
        "listed |"
    )
    for name, affected in CASES.items():
        counts = [0] * 4
        for _ in range(TRIES):
            rows = []
            for row in sample.rows:
                error = 0.25 if row.texts[0].startswith(WORD) and row.label in affected else 0.1
                guess = str(int(row.label) ^ (rng.random() < error))
                rows.append(PredictedRow.of(row, row.label, predicted=guess))
            findings = search(sample, rows)[0]
            verdicts = [found.verdict for found in findings[:3] if WORD in found.feature]
            others = any(WORD not in found.feature for found in findings)
            marks = bool(verdicts), "worse" in verdicts, "hard_rows" in verdicts, others
            counts = [total + mark for total, mark in zip(counts, marks, strict=True)]
        print(f"| {name} |", " | ".join(map(str, counts)), "|", flush=True)


def speed(size: int = 100_000) -> None:
    rng = random.Random(0)
    data = pandas.DataFrame(table(rng, size))
    data["guess"] = [label if rng.random() < 0.8 else rng.choice(["c0", "c1"]) for label in data["label"]]
    started = time.process_time()
    pib_bench.check(data=data, prediction_column="guess", quiet=True)
    print(f"{size:,} rows: {time.process_time() - started:.0f} CPU seconds")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "table", type=Path, nargs="?", help="a TSV file with labels 0 and 1. Without it, time."
    )
    if (given := parser.parse_args()).table:
        # The texts are the same in every try.
        with patch.object(harm, "find_cues", cache(harm.find_cues)):
            planted(given.table)
    else:
        speed()

"""Measure `check` with no shortcut named: does it find a planted lean, and how long does it take?

A word, or one of 15 adverbs, is put before 5% of a real table's texts. A made-up classifier errs on 10% of
all rows at random. In some cases it errs more on the rows with the word: under the label 0, or under both.
"""

import argparse
import random
import time
from functools import cache
from pathlib import Path

import pandas
from scan import table

import pib_bench
from pib_bench.data.loading import load_table
from pib_bench.data.source import table_source
from pib_bench.shortcuts.check.harm import Cues
from pib_bench.shortcuts.check.result import CheckFinding, PredictedRow
from pib_bench.shortcuts.check.search import search
from pib_bench.shortcuts.scan.sample import Sample

TRIES = 100
WORD = ["kindly"]
ADVERBS = [
    "frankly",
    "honestly",
    "basically",
    "actually",
    "seriously",
    "literally",
    "clearly",
    "simply",
    "truly",
    "surely",
    "anyway",
    "perhaps",
    "indeed",
    "meanwhile",
    "somehow",
]
# The planted words, the labels whose rows with one have more errors, and those rows' error.
CASES = {
    "no lean": (WORD, "", 0.1),
    "a lean of 15 points": (WORD, "0", 0.25),
    "harder by 15 points": (WORD, "01", 0.25),
    "15 adverbs, a lean of 15 points": (ADVERBS, "0", 0.25),
    "15 adverbs, a lean of 30 points": (ADVERBS, "0", 0.4),
}


@cache
def with_words(path: Path, words: tuple[str, ...]) -> Cues:
    rng = random.Random(0)
    data = pandas.read_csv(path, sep="\t", quoting=3)[["text", "label"]]
    chosen = [rng.random() < 0.05 for _ in data["text"]]
    data["text"] = [
        f"{rng.choice(words)} {text}" if has else text for text, has in zip(data["text"], chosen, strict=True)
    ]
    return Cues(Sample(load_table(table_source(data, {}, needs_shortcut=False))))


def is_planted(found: CheckFinding, words: list[str]) -> bool:
    """Does a finding hold over half of the planted words?"""
    return 2 * sum(word in found.words or repr(word) in found.feature for word in words) > len(words)


def planted(path: Path) -> None:
    print(
        "| Classifier | In the first three | Called worse | Called hard rows | Another cue is found | Or is "
        "a lead |"
    )
    for name, (words, affected, raised) in CASES.items():
        cues, counts, rng = with_words(path, tuple(words)), [0] * 5, random.Random(name)
        for _ in range(TRIES):
            rows = []
            for row in cues.sample.rows:
                error = raised if row.texts[0].split()[0] in words and row.label in affected else 0.1
                guess = str(int(row.label) ^ (rng.random() < error))
                rows.append(PredictedRow.of(row, row.label, predicted=guess))
            findings = search(cues, rows)[0]
            verdicts = [found.verdict for found in findings[:3] if is_planted(found, words)]
            others = [found.p_adjusted for found in findings if not is_planted(found, words)]
            marks = (
                bool(verdicts),
                "worse" in verdicts,
                "hard_rows" in verdicts,
                min(others, default=1) < 0.05,
                bool(others),
            )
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
        planted(given.table)
    else:
        speed()

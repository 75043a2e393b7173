"""Measure how reliably `scan` finds the cues that predict a label, on tables of random words.

`planted` adds one kind of cue at a time, and counts how often it is listed, and listed first. `shuffled`
permutes the labels, and counts the scans without a false positive. `speed` gives the CPU time for 100,000
rows.

docs/check.md reports the results.
"""

import argparse
import csv
import random
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from random_tables import Row, random_table, random_text

import pib_bench

PAIR_OPTIONS = {"pair_column": "pair"}


def with_near_duplicates(rng: random.Random, rows: list[Row], group_size: int = 5) -> list[Row]:
    """Replace each row with a group of near-duplicates that have its label and share a `group` value."""
    duplicates = []
    for group, row in enumerate(rows):
        for _ in range(group_size):
            duplicates.append(row | {"text": f"{row['text']} {random_text(rng, 2, 4)}", "group": str(group)})
    return duplicates


def timed_scan(rows: list[Row], **options: str) -> tuple[pib_bench.Scan, float]:
    """Write rows to a CSV file and scan it. Return the result, and the CPU seconds of the scan."""
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "rows.csv")
        with path.open("w", encoding="utf-8", newline="") as file:
            csv.writer(file).writerows([rows[0].keys(), *(row.values() for row in rows)])
        # This triggers a lazy import, which should not be timed.
        scan = pib_bench.scan
        started = time.process_time()
        result = scan(path, quiet=True, **options)
        return result, time.process_time() - started


def insert_word(text: str, word: str) -> str:
    """Insert a word after the first word of a text."""
    return text.replace(" ", f" {word} ", 1)


class PlantedCue(NamedTuple):
    """A cue to add to rows.

    Attributes:
        plant: Takes a row and a random generator, and returns the cells to replace.
        expected_name: The start of the name under which `scan` should list the cue.
    """

    plant: Callable[[Row, random.Random], Row]
    expected_name: str


CUES = {
    "word": PlantedCue(lambda row, _: {"text": insert_word(row["text"], "please")}, "the word 'please'"),
    "2-gram": PlantedCue(
        lambda row, _: {"text": row["text"].replace("you thank", "thank you")}, "the words 'thank you'"
    ),
    "negation": PlantedCue(
        lambda row, rng: {"text": insert_word(row["text"], rng.choice(["no", "not", "never", "isn't"]))},
        "a negation",
    ),
    "punctuation": PlantedCue(lambda row, _: {"text": insert_word(row["text"], ";")}, "the character ';'"),
    "digit": PlantedCue(
        lambda row, rng: {"text": insert_word(row["text"], str(rng.randrange(10**4)))}, "a digit"
    ),
    "case": PlantedCue(lambda row, _: {"text": row["text"].capitalize()}, "a capital"),
    "length": PlantedCue(lambda _, rng: {"text": random_text(rng, 4, 7)}, "7 words or fewer"),
    "column": PlantedCue(lambda *_: {"source": "forum"}, "the column 'source' is 'forum'"),
    "pair: overlap": PlantedCue(
        lambda row, rng: {"pair": " ".join(rng.choices(row["text"].split(), k=len(row["pair"].split())))},
        "every word of 'pair' is in 'text'",
    ),
    "pair: first text": PlantedCue(
        lambda row, _: {"text": insert_word(row["text"], "please")}, "the word 'please', in 'text'"
    ),
    "pair: second text": PlantedCue(
        lambda row, _: {"pair": insert_word(row["pair"], "please")}, "the word 'please', in 'pair'"
    ),
}


def measure_detection(trials: int = 5) -> None:
    """Scan 2,000 rows of 3 classes, with each cue on 20% of one class's rows and 4% of the others."""
    for name, cue in CUES.items():
        pairs = name.startswith("pair")
        options = PAIR_OPTIONS if pairs else {}
        times_listed = 0
        times_first = 0
        for seed in range(trials):
            rng = random.Random(seed)
            rows = random_table(rng, 2000, 3, pairs)
            for row in rows:
                if name == "2-gram":
                    # Every row has both words, so that only their order predicts the label.
                    row["text"] = insert_word(row["text"], "you thank")
                if rng.random() < (0.2 if row["label"] == "c0" else 0.04):
                    row |= cue.plant(row, rng)
            candidates = timed_scan(rows, **options)[0].candidates
            matches = [
                candidate.feature.startswith(cue.expected_name) and candidate.label == "c0"
                for candidate in candidates
            ]
            times_listed += any(matches)
            if matches and matches[0]:
                times_first += 1
            else:
                print(f"  seed {seed} lists {[candidate.feature for candidate in candidates]}")
        print(f"{name}: listed in {times_listed} of {trials}, and first in {times_first}", flush=True)


def measure_false_positives(real_data: str | None, trials: int = 100) -> None:
    """Shuffle the labels of 1,000 rows, and count the scans that rightly list nothing."""
    rng = random.Random(0)
    cases: dict[str, tuple[list[Row], dict[str, str]]] = {
        "2 classes": (random_table(rng, 1000), {}),
        "pairs, 10 classes": (random_table(rng, 1000, 10, pairs=True), PAIR_OPTIONS),
    }
    if real_data:
        with Path(real_data).open(encoding="utf-8", newline="") as file:
            real_rows = list(csv.DictReader(file, delimiter="\t", quoting=csv.QUOTE_NONE))
        cases[Path(real_data).name] = (rng.sample(real_rows, 1000), {})
    for name, (rows, options) in cases.items():
        labels = [row["label"] for row in rows]
        empty_scans = 0
        for seed in range(trials):
            permuted_labels = random.Random(seed).sample(labels, len(labels))
            relabelled = [row | {"label": label} for row, label in zip(rows, permuted_labels, strict=True)]
            if not timed_scan(relabelled, **options)[0].candidates:
                empty_scans += 1
        print(f"{name}: nothing listed in {empty_scans} of {trials}", flush=True)


def measure_speed(size: int = 100_000) -> None:
    """Time scans of tables in which each class has 50 words of its own, so that there is much to rank."""
    rng = random.Random(0)
    for name, classes, options in (
        ("2 classes", 2, {}),
        ("pairs, 20 classes", 20, PAIR_OPTIONS),
        ("2 classes, groups of 5", 2, {"group_column": "group"}),
    ):
        has_groups = "group_column" in options
        rows = random_table(rng, size // 5 if has_groups else size, classes, "pair_column" in options)
        for row in rows:
            row["text"] += f" {row['label']}x{rng.randrange(50)}"
        if has_groups:
            rows = with_near_duplicates(rng, rows)
        result, seconds = timed_scan(rows, **options)
        print(
            f"{name}: {result.rows:,} rows, {result.comparisons:,} comparisons, "
            f"{len(result.candidates)} listed, {seconds:.0f} CPU seconds",
            flush=True,
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("target", choices=["planted", "shuffled", "speed"])
    parser.add_argument("--data", help="also shuffle a TSV file with the columns text and label")
    arguments = parser.parse_args()
    if arguments.target == "planted":
        measure_detection()
    elif arguments.target == "shuffled":
        measure_false_positives(arguments.data)
    else:
        measure_speed()


if __name__ == "__main__":
    main()

"""Measure `scan` on made-up tables: the cues that it finds, its false alarms, and its CPU time."""

import argparse
import csv
import random
import tempfile
import time
from collections.abc import Callable
from itertools import accumulate, product
from pathlib import Path

import pib_bench

Row = dict[str, str]
WORDS = ["".join(letters) for letters in product("bdfgklmnprstvz", "aeiou", repeat=3)][:30_000]
# Zipf's law, so that there are common words and many rare ones, as in real text.
WEIGHTS = list(accumulate(1 / rank for rank in range(1, len(WORDS) + 1)))
PAIR = {"pair_column": "pair"}


def words(rng: random.Random, least: int = 8, most: int = 30) -> str:
    return " ".join(rng.choices(WORDS, cum_weights=WEIGHTS, k=rng.randint(least, most)))


def table(rng: random.Random, size: int, classes: int = 2, pairs: bool = False) -> list[Row]:
    """Make rows whose labels have nothing to do with their texts or their other column."""
    return [
        {"text": words(rng), "label": f"c{rng.randrange(classes)}", "source": rng.choice("abcde")}
        | ({"pair": words(rng, 4, 12)} if pairs else {})
        for _ in range(size)
    ]


def in_groups(rng: random.Random, rows: list[Row], size: int = 5) -> list[Row]:
    """Make near copies of each row, with its label."""
    return [
        row | {"text": f"{row['text']} {words(rng, 2, 4)}", "group": str(number)}
        for number, row in enumerate(rows)
        for _ in range(size)
    ]


def scan(rows: list[Row], **options: str) -> tuple[pib_bench.Scan, float]:
    """Return the scan of a CSV file, and the CPU seconds that it took."""
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "rows.csv")
        with path.open("w", encoding="utf-8", newline="") as file:
            csv.writer(file).writerows([rows[0].keys(), *(row.values() for row in rows)])
        function, start = pib_bench.scan, time.process_time()
        return function(path, quiet=True, **options), time.process_time() - start


def inserted(text: str, word: str) -> str:
    return text.replace(" ", f" {word} ", 1)


# How to plant each cue, and the start of the name that it must be found under.
PLANTS: dict[str, tuple[Callable[[Row, random.Random], Row], str]] = {
    "word": (lambda row, _: {"text": inserted(row["text"], "please")}, "the word 'please'"),
    "2-gram": (
        lambda row, _: {"text": row["text"].replace("you thank", "thank you")},
        "the words 'thank you'",
    ),
    "negation": (
        lambda row, rng: {"text": inserted(row["text"], rng.choice(["no", "not", "never", "isn't"]))},
        "a negation",
    ),
    "punctuation": (lambda row, _: {"text": inserted(row["text"], ";")}, "the character ';'"),
    "digit": (lambda row, rng: {"text": inserted(row["text"], str(rng.randrange(10**4)))}, "a digit"),
    "case": (lambda row, _: {"text": row["text"].capitalize()}, "a capital"),
    "length": (lambda _, rng: {"text": words(rng, 4, 7)}, "7 words or fewer"),
    "column": (lambda *_: {"source": "forum"}, "the column 'source' is 'forum'"),
    "pair: overlap": (
        lambda row, rng: {"pair": " ".join(rng.choices(row["text"].split(), k=len(row["pair"].split())))},
        "every word of 'pair' is in 'text'",
    ),
    "pair: first text": (
        lambda row, _: {"text": inserted(row["text"], "please")},
        "the word 'please', in 'text'",
    ),
    "pair: second text": (
        lambda row, _: {"pair": inserted(row["pair"], "please")},
        "the word 'please', in 'pair'",
    ),
}


def planted(tries: int = 5) -> None:
    """Put a cue on 20% of one class's rows and 4% of the others, in 2,000 rows of 3 classes."""
    for name, (plant, expected) in PLANTS.items():
        listed = first = 0
        for seed in range(tries):
            rng, pairs = random.Random(seed), name.startswith("pair")
            rows = table(rng, 2000, 3, pairs)
            for row in rows:
                if name == "2-gram":  # Every row has both words, so that only their order tells.
                    row["text"] = inserted(row["text"], "you thank")
                if rng.random() < (0.2 if row["label"] == "c0" else 0.04):
                    row |= plant(row, rng)
            found, _ = scan(rows, **PAIR if pairs else {})
            hits = [one.feature.startswith(expected) and one.label == "c0" for one in found.candidates]
            listed, first = listed + any(hits), first + any(hits[:1])
            if not any(hits[:1]):
                print(f"  seed {seed} lists {[one.feature for one in found.candidates]}")
        print(f"{name}: listed in {listed} of {tries}, and first in {first}", flush=True)


def shuffled(data: str | None, tries: int = 100) -> None:
    """Count the scans of 1,000 rows that list nothing, once the labels are shuffled."""
    rng = random.Random(0)
    cases: dict[str, tuple[list[Row], dict[str, str]]] = {
        "2 classes": (table(rng, 1000), {}),
        "pairs, 10 classes": (table(rng, 1000, 10, pairs=True), PAIR),
    }
    if data:
        with Path(data).open(encoding="utf-8", newline="") as file:
            real = list(csv.DictReader(file, delimiter="\t", quoting=csv.QUOTE_NONE))
        cases[Path(data).name] = rng.sample(real, 1000), {}
    for name, (rows, options) in cases.items():
        labels, empty = [row["label"] for row in rows], 0
        for seed in range(tries):
            dealt = random.Random(seed).sample(labels, len(labels))
            mixed = [row | {"label": label} for row, label in zip(rows, dealt, strict=True)]
            empty += not scan(mixed, **options)[0].candidates
        print(f"{name}: nothing listed in {empty} of {tries}", flush=True)


def speed(size: int = 100_000) -> None:
    """Time tables in which each class has words of its own, so that there is much to rank."""
    rng = random.Random(0)
    for name, classes, options in (
        ("2 classes", 2, {}),
        ("pairs, 20 classes", 20, PAIR),
        ("2 classes, groups of 5", 2, {"group_column": "group"}),
    ):
        grouped = "group_column" in options
        rows = table(rng, size // 5 if grouped else size, classes, "pair_column" in options)
        for row in rows:
            row["text"] += f" {row['label']}x{rng.randrange(50)}"
        found, seconds = scan(in_groups(rng, rows) if grouped else rows, **options)
        print(
            f"{name}: {found.rows:,} rows, {found.comparisons:,} comparisons, "
            f"{len(found.candidates)} listed, {seconds:.0f} CPU seconds",
            flush=True,
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("target", choices=["planted", "shuffled", "speed"])
    parser.add_argument("--data", help="also shuffle a TSV file with the columns text and label")
    arguments = parser.parse_args()
    {"planted": planted, "shuffled": lambda: shuffled(arguments.data), "speed": speed}[arguments.target]()


if __name__ == "__main__":
    main()

"""Measure how often `check` discovers a shortcut that it was not told about, or else how long it takes.

A word, or one of 15 adverbs, is put before 5% of a real table's texts. A simulated classifier errs on 10% of
all rows at random. In some cases it errs more often on the rows with the word: under the label 0 only, which
is a shortcut, or under both labels, which just makes those rows hard. Each case is tried 100 times.
Without a table, the script times `check` on 100,000 random rows.

docs/check.md reports the results.
"""

import argparse
import random
import time
from functools import cache
from pathlib import Path
from typing import NamedTuple

import pandas
from random_tables import random_table

import pib_bench
from pib_bench.data.loading import load_table
from pib_bench.data.source import table_source
from pib_bench.shortcuts.check.answers import Answer
from pib_bench.shortcuts.check.harm import Cues
from pib_bench.shortcuts.check.result import CheckFinding
from pib_bench.shortcuts.check.search import search
from pib_bench.shortcuts.scan.sample import Sample

TRIALS = 100
BASE_ERROR = 0.1
ONE_WORD = ("kindly",)
ADVERBS = (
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
)


class SimulatedClassifier(NamedTuple):
    """A classifier that errs at random, and perhaps more often on the rows that start with a planted word.

    Attributes:
        title: Its name in the printed table.
        seed: Seeds its errors. Changing this string changes the results.
        words: The planted words.
        affected_labels: The labels, each one character, whose rows have a higher error with such a word.
        raised_error: That error.
    """

    title: str
    seed: str
    words: tuple[str, ...]
    affected_labels: str
    raised_error: float


CLASSIFIERS = [
    SimulatedClassifier("no extra errors", "no lean", ONE_WORD, "", BASE_ERROR),
    SimulatedClassifier("15 points under one label", "a lean of 15 points", ONE_WORD, "0", 0.25),
    SimulatedClassifier("15 points under both", "harder by 15 points", ONE_WORD, "01", 0.25),
    SimulatedClassifier(
        "15 adverbs, 15 points under one", "15 adverbs, a lean of 15 points", ADVERBS, "0", 0.25
    ),
    SimulatedClassifier(
        "15 adverbs, 30 points under one", "15 adverbs, a lean of 30 points", ADVERBS, "0", 0.4
    ),
]


@cache
def cues_with_planted_words(path: Path, words: tuple[str, ...]) -> Cues:
    """Put one of the words before 5% of a table's texts, and extract the cues that `check` searches."""
    rng = random.Random(0)
    data = pandas.read_csv(path, sep="\t", quoting=3)[["text", "label"]]
    gets_word = [rng.random() < 0.05 for _ in data["text"]]
    data["text"] = [
        f"{rng.choice(words)} {text}" if is_chosen else text
        for text, is_chosen in zip(data["text"], gets_word, strict=True)
    ]
    return Cues(Sample(load_table(table_source(data, {}, needs_shortcut=False))))


def is_planted(finding: CheckFinding, words: tuple[str, ...]) -> bool:
    """Return whether a finding covers more than half of the planted words."""
    covered = sum(word in finding.words or repr(word) in finding.feature for word in words)
    return 2 * covered > len(words)


def simulate_predictions(classifier: SimulatedClassifier, cues: Cues, rng: random.Random) -> list[Answer]:
    predictions = []
    for row in cues.sample.rows:
        is_affected = row.texts[0].split()[0] in classifier.words and row.label in classifier.affected_labels
        is_wrong = rng.random() < (classifier.raised_error if is_affected else BASE_ERROR)
        predicted_label = str(int(row.label) ^ is_wrong)
        predictions.append(Answer(row, row.label, predicted_label))
    return predictions


def measure_detection(path: Path) -> None:
    """Print, for each simulated classifier, how often `check` reports the planted words, or other cues."""
    print(
        "| Extra errors with the words | In the first three | `worse` | `hard_rows` "
        "| Another cue is significant | Another cue is listed |"
    )
    for classifier in CLASSIFIERS:
        words = classifier.words
        cues = cues_with_planted_words(path, words)
        rng = random.Random(classifier.seed)
        totals = [0] * 5
        for _ in range(TRIALS):
            findings = search(cues, simulate_predictions(classifier, cues, rng))[0]
            planted_verdicts = [finding.verdict for finding in findings[:3] if is_planted(finding, words)]
            other_p_values = [finding.p_adjusted for finding in findings if not is_planted(finding, words)]
            outcomes = (
                bool(planted_verdicts),
                "worse" in planted_verdicts,
                "hard_rows" in planted_verdicts,
                min(other_p_values, default=1) < 0.05,
                bool(other_p_values),
            )
            totals = [total + outcome for total, outcome in zip(totals, outcomes, strict=True)]
        print(f"| {classifier.title} |", " | ".join(map(str, totals)), "|", flush=True)


def measure_speed(size: int = 100_000) -> None:
    rng = random.Random(0)
    data = pandas.DataFrame(random_table(rng, size))
    data["guess"] = [label if rng.random() < 0.8 else rng.choice(["c0", "c1"]) for label in data["label"]]
    started = time.process_time()
    pib_bench.check(data=data, prediction_column="guess", quiet=True)
    print(f"{size:,} rows: {time.process_time() - started:.0f} CPU seconds")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("table", type=Path, nargs="?", help="a TSV file with the labels 0 and 1")
    arguments = parser.parse_args()
    if arguments.table:
        measure_detection(arguments.table)
    else:
        measure_speed()


if __name__ == "__main__":
    main()

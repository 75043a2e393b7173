"""Measure `fix` on two harms that overall accuracy hides.

`edos`: MiniLM is fine-tuned with plain Transformers on the training rows of EDOS, and flags far more harmless
texts that contain "women" than others. `fix --reduce false-positives` then starts from that classifier.

`planted`: the intents of CLINC150 are dealt at random into four classes, which are therefore hard to tell
apart. A word is planted on 0, 32, 66 and 100% of the classes' rows, and in the reverse order in a challenge
set. `fix` starts from MiniLM, with its defaults.

The cases were chosen in advance. Each result is saved, so the same command resumes after an interruption.
docs/fix.md reports the results.
"""

import argparse
import random
import tempfile
from pathlib import Path
from typing import Any

import pandas
from datasets import Dataset
from transformers import (
    AutoModelForSequenceClassification,
    AutoTokenizer,
    Trainer,
    TrainingArguments,
    set_seed,
)

from pib_bench import Fix, fix
from pib_bench._util.files import write_text

MODEL = "sentence-transformers/all-MiniLM-L6-v2"
EDOS_LABELS = ["not sexist", "sexist"]
WORD_SHARES = (0, 0.32, 0.66, 1)
PLANTED_ROWS, CHALLENGE_ROWS = 1124, 1000


def train_edos_classifier(table: Path, folder: Path) -> None:
    """Fine-tune MiniLM as an engineer would, for three epochs from 1e-4, and save it."""
    rows = pandas.read_csv(table).query("split == 'train'")
    set_seed(1)
    tokenizer = AutoTokenizer.from_pretrained(MODEL)
    model = AutoModelForSequenceClassification.from_pretrained(MODEL, id2label=dict(enumerate(EDOS_LABELS)))
    data = Dataset.from_dict(
        {
            **tokenizer(list(rows.text), truncation=True),
            "labels": list(map(EDOS_LABELS.index, rows.label_sexist)),
        }
    )
    with tempfile.TemporaryDirectory() as scratch:
        settings = TrainingArguments(
            scratch,
            num_train_epochs=3,
            learning_rate=1e-4,
            per_device_train_batch_size=16,
            save_strategy="no",
        )
        trainer = Trainer(model, settings, train_dataset=data, processing_class=tokenizer)
        trainer.train()
        trainer.save_model(str(folder))


def edos_options(arguments: argparse.Namespace) -> dict[str, Any]:
    table, classifier = arguments.folder / "edos.csv", arguments.output / "edos-classifier"
    if not classifier.exists():
        train_edos_classifier(table, classifier)
    return {
        "model": classifier,
        "data": table,
        "label_column": "label_sexist",
        "split_column": "split",
        "spurious_regex": r"(?i)\bwomen\b",
        "positive": "sexist",
        "reduce": "false-positives",
    }


def planted_options(arguments: argparse.Namespace, seed: int) -> dict[str, Any]:
    rng = random.Random(f"planted {seed}")
    source = pandas.read_csv(arguments.folder / "clinc150.natural.tsv", sep="\t", quoting=3)
    intents = sorted(set(source.label))
    rng.shuffle(intents)
    rows = [(text, intents.index(intent) % 4) for text, intent in zip(source.text, source.label, strict=True)]
    rng.shuffle(rows)

    def plant(some: list[tuple[str, int]], shares: tuple[float, ...]) -> pandas.DataFrame:
        planted = [
            ("kindly " * (rng.random() < shares[label]) + text, f"class {label}") for text, label in some
        ]
        return pandas.DataFrame(planted, columns=["text", "label"])

    return {
        "model": MODEL,
        "data": plant(rows[:PLANTED_ROWS], WORD_SHARES),
        "challenge_data": plant(rows[-CHALLENGE_ROWS:], WORD_SHARES[::-1]),
        "spurious_regex": "kindly",
    }


def load_or_run_fix(arguments: argparse.Namespace, seed: int) -> Fix:
    path = arguments.output / f"{arguments.case}-{seed}.json"
    if not path.exists():
        options = edos_options(arguments) if arguments.case == "edos" else planted_options(arguments, seed)
        with tempfile.TemporaryDirectory() as scratch:
            result = fix(output=scratch, seed=seed, quiet=True, **options)
        write_text(path, result.model_dump_json(indent=2))
    return Fix.model_validate_json(path.read_text(encoding="utf-8"))


def print_row(*cells: str | float) -> None:
    print(
        "|",
        " | ".join(cell if isinstance(cell, str) else f"{100 * cell:.1f}" for cell in cells),
        "|",
        flush=True,
    )


def print_edos(seed: int, result: Fix) -> None:
    for name, method in result.methods.items():
        sides = (*method.with_cue.values(), *method.without_cue.values())
        print_row(
            str(seed),
            name + " (saved)" * (name == result.chosen),
            method.accuracy,
            *(side.false_positive_rate for side in sides),
            *(side.recall for side in sides),
            method.flips.rate,
        )


def print_planted(seed: int, result: Fix) -> None:
    plain = result.methods["plain"]
    print_row(str(seed), "", "plain", plain.accuracy, plain.challenge.accuracy)
    for trade in result.trade:
        print_row(str(seed), f"{trade.max_loss:g}", trade.method, trade.accuracy, trade.challenge_accuracy)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("case", choices=["edos", "planted"])
    parser.add_argument("folder", type=Path, help="the folder of real tables")
    parser.add_argument("--seeds", type=int, nargs="+", default=[1, 2, 3])
    parser.add_argument("--output", type=Path, default=Path("results/fix"))
    arguments = parser.parse_args()
    if arguments.case == "edos":
        print("| Seed | Method | Accuracy | False positives with | without | Recall with | without | Flips |")
    else:
        print("| Seed | `max_loss` | Method | Accuracy | Where the word is reversed |")
    for seed in arguments.seeds:
        (print_edos if arguments.case == "edos" else print_planted)(seed, load_or_run_fix(arguments, seed))


if __name__ == "__main__":
    main()

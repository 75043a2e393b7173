"""Test whether BERT still needs fewer counterexamples than t5-small at neighbouring learning rates.

It evaluates both on the first six tasks that `evaluate` runs, no two of which are closely related, and
compares them at each pair of learning rates. The entries are kept in `data/learning_rates/`, so only those
that are missing or unfinished are trained.

docs/results.md reports the results.
"""

import argparse
from itertools import product
from pathlib import Path

from pib_bench import Entry, compare, evaluate, read_entry
from pib_bench.reporting.metric_text import format_difference, format_needed, format_task_needed
from pib_bench.runs.summary import make_entry

LEADERBOARD_ENTRIES = Path(__file__).resolve().parents[2] / "leaderboard/entries"
STUDY_ENTRIES = Path(__file__).resolve().parent / "data/learning_rates"
TASKS = [
    "gap-hard-lexical",
    "sva-hard-plural",
    "npi-length",
    "gap-base-tense",
    "sva-base-agreement",
    "gap-hard-plural",
]
BERT = "google-bert/bert-base-uncased"
T5_SMALL = "google-t5/t5-small"
NEIGHBOURING_RATES = {BERT: [3e-5], T5_SMALL: [3e-4, 3e-3]}


def entry_at_calibrated_rate(model: str) -> Entry:
    """Return the model's leaderboard entry, restricted to the six tasks and the first seed."""
    entries = map(read_entry, LEADERBOARD_ENTRIES.glob("*.quick.*.json"))
    entry = next(entry for entry in entries if entry.model.name == model and entry.protocol.version == 3)
    header = entry.model_copy(update={"protocol": entry.protocol.model_copy(update={"seeds": [1]})})
    runs = [run for run in entry.runs if run.seed == 1 and (run.task in TASKS or run.kind == "calibration")]
    return make_entry(header, runs)


def entry_at_rate(model: str, learning_rate: float) -> Entry:
    """Return the model's saved entry at a learning rate, or evaluate it if that is missing or partial."""
    path = STUDY_ENTRIES / f"{model.split('/')[-1]}.{learning_rate:g}.json"
    if path.exists():
        entry = read_entry(path)
        if not entry.partial:
            return entry
    return evaluate(model, tasks=TASKS, learning_rate=learning_rate, output=path, quiet=True)


def main() -> None:
    argparse.ArgumentParser(description=__doc__).parse_args()
    entries = {
        model: [entry_at_calibrated_rate(model), *(entry_at_rate(model, rate) for rate in rates)]
        for model, rates in NEIGHBOURING_RATES.items()
    }
    for entry in (*entries[BERT], *entries[T5_SMALL]):
        assert entry.overall
        needed = format_needed(entry.overall.counterexamples_needed)
        print(f"{entry.model.name} at {entry.learning_rate:g}: {needed}")
        for name in TASKS:
            print(f"  {name}: {format_task_needed(entry.tasks[name])}")
    for bert, t5 in product(entries[BERT], entries[T5_SMALL]):
        count_difference = compare(bert, t5, quiet=True).differences["counterexamples_needed"]
        bert_wins = sum(
            (bert.tasks[name].fewest_needed() or 0) < (t5.tasks[name].fewest_needed() or 0) for name in TASKS
        )
        print(
            f"BERT at {bert.learning_rate:g} against t5-small at {t5.learning_rate:g}: "
            f"{format_difference(count_difference, '')}, p = {count_difference.p}, "
            f"fewer in {bert_wins} of {len(TASKS)} tasks"
        )


if __name__ == "__main__":
    main()

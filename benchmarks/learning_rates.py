"""Does BERT still need fewer counterexamples than t5-small at a neighbouring learning rate?

The tasks are the first six that `evaluate` runs, and no two are of one cluster. The entries are kept in
`learning_rates/`, so only those that are missing or unfinished are trained.
"""

from itertools import product
from pathlib import Path

from pib_bench import Entry, compare, evaluate, read_entry
from pib_bench.reporting.tables import difference_text, needed_text, task_needed_text
from pib_bench.runs.summary import make_entry

HERE = Path(__file__).resolve().parent
TASKS = [
    "gap-hard-lexical",
    "sva-hard-plural",
    "npi-length",
    "gap-base-tense",
    "sva-base-agreement",
    "gap-hard-plural",
]
BERT, T5_SMALL = "google-bert/bert-base-uncased", "google-t5/t5-small"
NEIGHBOURING_RATES = {BERT: [3e-5], T5_SMALL: [3e-4, 3e-3]}


def calibrated(model: str) -> Entry:
    """Return the model's filed entry, cut down to the six tasks and the first seed."""
    filed = map(read_entry, (HERE.parent / "leaderboard/entries").glob("*.quick.*.json"))
    entry = next(entry for entry in filed if entry.model.name == model and entry.protocol.version == 3)
    header = entry.model_copy(update={"protocol": entry.protocol.model_copy(update={"seeds": [1]})})
    runs = [run for run in entry.runs if run.seed == 1 and (run.task in TASKS or run.kind == "calibration")]
    return make_entry(header, runs)


def at_rate(model: str, learning_rate: float) -> Entry:
    path = HERE / "learning_rates" / f"{model.split('/')[-1]}.{learning_rate:g}.json"
    if path.exists() and not (entry := read_entry(path)).partial:
        return entry
    return evaluate(model, tasks=TASKS, learning_rate=learning_rate, output=path, quiet=True)


def main() -> None:
    entries = {
        model: [calibrated(model), *(at_rate(model, rate) for rate in rates)]
        for model, rates in NEIGHBOURING_RATES.items()
    }
    for entry in (*entries[BERT], *entries[T5_SMALL]):
        assert entry.overall
        needed = needed_text(entry.overall.counterexamples_needed)
        print(f"{entry.model.name} at {entry.learning_rate:g}: {needed}")
        for name in TASKS:
            print(f"  {name}: {task_needed_text(entry.tasks[name])}")
    for bert, t5 in product(entries[BERT], entries[T5_SMALL]):
        counts = compare(bert, t5, quiet=True).differences["counterexamples_needed"]
        fewer = sum(
            (bert.tasks[name].fewest_needed() or 0) < (t5.tasks[name].fewest_needed() or 0) for name in TASKS
        )
        print(
            f"BERT at {bert.learning_rate:g} against t5-small at {t5.learning_rate:g}: "
            f"{difference_text(counts, '')}, p = {counts.p}, fewer in {fewer} of {len(TASKS)} tasks"
        )


if __name__ == "__main__":
    main()

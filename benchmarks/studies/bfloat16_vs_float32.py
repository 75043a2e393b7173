"""Measure whether training in bfloat16 changes a result more than another seed in float32 does.

Each entry comes from `pib-bench evaluate --model MODEL --precision bfloat16`, and may be unfinished. It is
compared with the first seed of that model's leaderboard entry, on the tasks that it has, and so is any
further seed. The gap is the mean absolute difference of the tasks' values, and the bias is their mean
difference, both in log2. Nothing is trained.

docs/speed.md reports the results.
"""

import argparse
import math
from collections.abc import Callable
from pathlib import Path
from statistics import fmean

from early_estimate_accuracy import quick_entries

from pib_bench import Entry, read_entry
from pib_bench.results.metrics import TaskResult
from pib_bench.runs.aggregate import cluster_of
from pib_bench.runs.counts import log2_of_task_count, log2_to_count
from pib_bench.runs.summary import finished_tasks
from pib_bench.stats.estimates import estimate_paired_difference

DATA_FOLDER = Path(__file__).parent / "data"
ResultsByTask = dict[str, TaskResult]


def log2_bits(bits: float | None) -> float | None:
    """Return log2 of a codelength. A missing one stays None, and 0 stays 0."""
    return math.log2(bits) if bits else bits


# Each function gives a task's value in log2, or None if the task has none.
METRICS: dict[str, Callable[[TaskResult], float | None]] = {
    "Count": log2_of_task_count,
    "MDL(s)": lambda task: log2_bits(task.mdl_s_bits),
    "MDL(t)": lambda task: log2_bits(task.mdl_t_bits),
}


def results_for_each_seed(entry: Entry) -> list[ResultsByTask]:
    tasks = finished_tasks(entry, entry.runs, each_seed=True)
    return [
        {name: task.seeds[index] for name, task in tasks.items()}
        for index in range(len(entry.protocol.seeds))
    ]


def print_comparison(label: str, results: ResultsByTask, reference: ResultsByTask) -> None:
    """Print a table row that compares some tasks' results with the same tasks in `reference`."""
    mean_count = log2_to_count(fmean(log2_of_task_count(results[name]) for name in results))
    reference_mean_count = log2_to_count(fmean(log2_of_task_count(reference[name]) for name in results))
    cells = [label, str(len(results)), f"{mean_count:.1f} against {reference_mean_count:.1f}"]
    for metric in METRICS.values():
        values = [metric(results[name]) for name in results]
        reference_values = [metric(reference[name]) for name in results]
        if None in values:
            cells.append("-")
            continue
        gap = fmean(abs(value - other) for value, other in zip(values, reference_values, strict=True))
        bias = estimate_paired_difference(values, reference_values, list(map(cluster_of, results)))
        cells.append(f"{gap:.2f}, {bias.brief('+.2f')}")
    print(f"| {' | '.join(cells)} |")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    default_entries = sorted(DATA_FOLDER.glob("*.bfloat16.json"))
    parser.add_argument("entries", nargs="*", default=default_entries, help="by default, those in data/")
    arguments = parser.parse_args()
    reference_by_weights = {entry.model.weights_hash: entry for entry in quick_entries()}
    headings = " | ".join(f"{name}: gap, bias" for name in METRICS)
    print(f"| Against the leaderboard's seed 1 | Tasks | Geometric mean of the counts | {headings} |")
    for entry in map(read_entry, arguments.entries):
        reference = reference_by_weights[entry.model.weights_hash]
        first_seed, *other_seeds = results_for_each_seed(reference)
        print_comparison(
            f"{entry.model.name}, {entry.model.precision}", results_for_each_seed(entry)[0], first_seed
        )
        for seed, results in zip(reference.protocol.seeds[1:], other_seeds, strict=True):
            print_comparison(
                f"{reference.model.name}, {reference.model.precision}, seed {seed}", results, first_seed
            )
        print(f"Learning rates: {entry.learning_rate:g}, and {reference.learning_rate:g} on the leaderboard")


if __name__ == "__main__":
    main()

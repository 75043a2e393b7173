"""Measure the accuracy of the early estimate, which extrapolates a model's result from its first few tasks.

The result is the geometric mean, over tasks, of the counterexamples needed. Each leaderboard model is held
out in turn, so its estimate is adjusted for the tasks' difficulty by the other Transformers alone. A trial is
one order of the tasks, cut off after some number of them. `evaluate` always uses the same order, which gives
few trials, so 500 random orders are tried as well.

docs/results.md reports the results.
"""

import argparse
import random
from pathlib import Path
from statistics import fmean, variance
from typing import NamedTuple

import numpy as np

from pib_bench import Entry, load_protocol, read_entry
from pib_bench.runs.counts import count_to_log2, log2_to_count
from pib_bench.runs.early_estimate import (
    MIN_ESTIMATE_TASKS,
    REFERENCE_FILE,
    REFERENCE_MODELS,
    ReferenceModel,
    extrapolate,
    overall_count_tasks,
    reference_models,
)

ENTRIES_FOLDER = Path(__file__).parents[2] / "leaderboard/entries"
QUICK = load_protocol("quick")
RANDOM_ORDERS = 500
REPORTED_TASK_COUNTS = (4, 5, 6, 8, 10, 15)


class EstimateTrial(NamedTuple):
    """One early estimate, compared with the result from all tasks.

    Attributes:
        tasks: The number of tasks that the estimate used.
        factor: The factor between the estimate and the result, which is at least 1.
        covered: Whether the estimate's interval contained the result.
        interval_ratio: The factor between the ends of that interval.
    """

    tasks: int
    factor: float
    covered: bool
    interval_ratio: float


def quick_entries() -> list[Entry]:
    """Read the leaderboard's entries of fully fine-tuned models under the current `quick` protocol."""
    entries = map(read_entry, sorted(ENTRIES_FOLDER.glob("*.json")))
    return [entry for entry in entries if entry.protocol.extends(QUICK) and not entry.model.training_mode()]


def needed_by_task(entry: Entry) -> dict[str, int]:
    """Return the number of counterexamples that a model needed on each task, or its lower bound."""
    return {name: entry.tasks[name].fewest_needed() or 0 for name in sorted(overall_count_tasks(entry))}


def trials_for_order(entry: Entry, order: list[str]) -> list[EstimateTrial]:
    """Estimate a model's result from each long enough prefix of one order of the tasks."""
    counts = needed_by_task(entry)
    full_result = log2_to_count(fmean(map(count_to_log2, counts.values())))
    other_models = [model for model in reference_models() if model.weights_hash != entry.model.weights_hash]
    reference_counts = [[model.counts[name] for name in order] for model in other_models]
    # As in `estimate_overall_count`, the LSTM's estimate takes only the variances from other models.
    variances = [variance(map(count_to_log2, model_counts)) for model_counts in reference_counts]
    if entry.model.kind == "lstm":
        reference_counts = []
    trials = []
    for task_count in range(MIN_ESTIMATE_TASKS, len(order)):
        first_counts = [counts[name] for name in order[:task_count]]
        low, estimate, high = extrapolate(
            first_counts, len(order), reference_counts, QUICK.settings.rungs[-1] + 1, variances
        )
        factor = 2 ** abs(count_to_log2(estimate) - count_to_log2(full_result))
        trials.append(EstimateTrial(task_count, factor, low <= full_result <= high, (1 + high) / (1 + low)))
    return trials


def print_row(label: object, fixed_order: list[EstimateTrial], random_orders: list[EstimateTrial]) -> None:
    median_factor, factor_at_90 = np.quantile([trial.factor for trial in random_orders], [0.5, 0.9])
    cells = [
        str(label),
        f"{sum(trial.covered for trial in fixed_order)} of {len(fixed_order)}",
        f"{max(trial.factor for trial in fixed_order):.2f}",
        f"{fmean(trial.covered for trial in random_orders):.1%}",
        f"{median_factor:.2f}",
        f"{factor_at_90:.2f}",
        f"{np.median([trial.interval_ratio for trial in random_orders]):.1f}",
    ]
    print(f"| {' | '.join(cells)} |")


def write_reference_counts(entries: list[Entry]) -> None:
    """Rewrite the package's file of per-task results, by which the estimate adjusts for a task's difficulty.

    It leaves out models without pretraining and the LSTM, which fails to learn most tasks and so says little
    about how hard they are.
    """
    models = [
        ReferenceModel(
            name=entry.model.name, weights_hash=entry.model.weights_hash, counts=needed_by_task(entry)
        )
        for entry in entries
        if entry.model.kind != "lstm" and not entry.model.random_init
    ]
    REFERENCE_FILE.write_bytes(REFERENCE_MODELS.dump_json(models, indent=2) + b"\n")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--update", action="store_true", help="first rewrite the reference counts from the leaderboard"
    )
    arguments = parser.parse_args()
    entries = quick_entries()
    if arguments.update:
        write_reference_counts(entries)
    evaluate_order = overall_count_tasks(entries[0])
    rng = random.Random(0)
    random_orders = [rng.sample(evaluate_order, len(evaluate_order)) for _ in range(RANDOM_ORDERS)]
    print(f"The order of evaluate: {', '.join(evaluate_order)}\n")

    trials_by_model = {}
    for entry in entries:
        random_trials = []
        for order in random_orders:
            random_trials += trials_for_order(entry, order)
        trials_by_model[entry.model.name] = (trials_for_order(entry, evaluate_order), random_trials)

    print(
        "| Held-out model, or tasks | Covered, in evaluate's order | Worst factor there "
        "| Covered, in random orders | Median factor | 90th percentile | Median interval, high over low |"
    )
    all_fixed = []
    all_random = []
    for name, (fixed_trials, random_trials) in trials_by_model.items():
        print_row(name, fixed_trials, random_trials)
        all_fixed += fixed_trials
        all_random += random_trials
    for task_count in REPORTED_TASK_COUNTS:
        print_row(
            task_count,
            [trial for trial in all_fixed if trial.tasks == task_count],
            [trial for trial in all_random if trial.tasks == task_count],
        )
    print_row("all", all_fixed, all_random)


if __name__ == "__main__":
    main()

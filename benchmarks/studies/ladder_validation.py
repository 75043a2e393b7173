"""Validate the search by which `quick@3` finds the number of counterexamples that a model needs.

That search is a *ladder*: it fine-tunes with 0, 2, 4, 8... counterexamples, each a *rung*, to find where the
`s_only` error falls to 10%. Each measurement compares it with something: `fresh` with separate runs,
`second_seed` and `seeds` with other seeds, `paper` with the paper's longer training, and `work` with the cost
of `quick@2`. `placed` counts the tasks whose result lies between two neighbouring rungs.

The cases were chosen before any ladder was run. Finished runs are kept in `data/ladders.jsonl` and in the
leaderboard's entries, so a command resumes where it stopped, on any machine.

docs/results.md reports the results.
"""

import argparse
import math
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from itertools import combinations, product
from pathlib import Path
from statistics import fmean, stdev

import numpy as np
from saved_runs import LEADERBOARD, SavedRuns
from scipy import stats

from pib_bench import list_tasks, load_protocol, read_entry
from pib_bench.models.backbone import ModelSpec
from pib_bench.results.partitions import score_confusion
from pib_bench.results.records import Rung, RunId, RunRecord
from pib_bench.runs.aggregate import geometric_mean_count
from pib_bench.runs.counts import count_to_log2, log2_to_count
from pib_bench.runs.ladder import ladder_count
from pib_bench.runs.plan import SCORING_COST

RUNS_PATH = Path(__file__).parent / "data/ladders.jsonl"
QUICK = load_protocol("quick@3")
RUNG_COUNTS = QUICK.settings.rungs
TRAIN_ROWS = QUICK.settings.train_rows
TASKS = [task.name for task in list_tasks() if not task.synthetic]
# The four tasks that have saved runs under the protocol `paper`.
PAPER_TASKS = TASKS[2::5]
# Those, and the task two places before each.
FRESH_TASKS = sorted([*PAPER_TASKS, *TASKS[::5]])


def needed_on_log_scale(rungs: Sequence[Rung]) -> float:
    """Return log2 of one plus the number of counterexamples that a ladder found to be needed."""
    return count_to_log2(ladder_count(sorted(rungs, key=lambda rung: rung.counterexamples)).fewest())


def interpolate_error(rungs: Sequence[Rung], count: float) -> float:
    """Interpolate the `s_only` error in percent between rungs, on a log scale. It is constant beyond them."""
    errors = [100 * score_confusion(rung.confusion).errors.get("s_only", 1) for rung in rungs]
    return float(
        np.interp(count_to_log2(count), [count_to_log2(rung.counterexamples) for rung in rungs], errors)
    )


class LadderStudy:
    """The measurements for one model. `main` maps the command line's names to its methods."""

    def __init__(self, model: str, workers: int | None, learning_rate: float | None) -> None:
        self.saved_runs = SavedRuns(RUNS_PATH, ModelSpec(model), TASKS, workers)
        self._model = model
        self._learning_rate_override = learning_rate

    @cached_property
    def learning_rate(self) -> float:
        """The learning rate from the command line, or else the calibrated one."""
        return self._learning_rate_override or self.saved_runs.calibrate(QUICK)

    def _run_ladders(self, tasks: Sequence[str], seed: int) -> list[list[Rung]]:
        jobs = [self.saved_runs.job(RunId(task=task, kind="ladder", seed=seed), QUICK) for task in tasks]
        return [run.rungs for run in self.saved_runs.load_or_train(jobs, self.learning_rate)]

    def _run_separately(self, tasks_and_counts: Sequence[tuple[str, int]]) -> list[Rung]:
        """Fine-tune once for each task and number of counterexamples, outside any ladder."""
        jobs = []
        for task, count in tasks_and_counts:
            job = self.saved_runs.job(RunId(task=task, kind="sweep", seed=1, rate=count / TRAIN_ROWS), QUICK)
            # A rung tests only 50 rows of each partition other than `s_only`.
            tests = {
                partition: texts if partition == "s_only" else texts[:50]
                for partition, texts in job.tests.items()
            }
            jobs.append(replace(job, tests=tests))
        runs = self.saved_runs.load_or_train(jobs, self.learning_rate)
        return [
            Rung(counterexamples=count, fitted=bool(run.fitted), confusion=run.confusion)
            for (_, count), run in zip(tasks_and_counts, runs, strict=True)
        ]

    def compare_with_separate_runs(self) -> None:
        """Measure the ladder's bias against separate runs.

        These start at the rungs around the ladder's result, and extend until their error crosses 10% too.
        """
        ladders = dict(zip(FRESH_TASKS, self._run_ladders(FRESH_TASKS, 1), strict=True))
        counts_by_task = {
            task: _rungs_around(ladder_count(rungs).fewest()) for task, rungs in ladders.items()
        }
        finished: dict[tuple[str, int], Rung] = {}
        while True:
            missing = []
            for task, counts in counts_by_task.items():
                missing += [(task, count) for count in counts if (task, count) not in finished]
            finished |= dict(zip(missing, self._run_separately(missing), strict=True))
            separate = {
                task: [finished[task, count] for count in counts] for task, counts in counts_by_task.items()
            }
            extended_counts = {task: _extend_towards_result(rungs) for task, rungs in separate.items()}
            if extended_counts == counts_by_task:
                break
            counts_by_task = extended_counts

        differences = [
            needed_on_log_scale(ladders[task]) - needed_on_log_scale(separate[task]) for task in ladders
        ]
        for task in ladders:
            print(
                f"  {task}: ladder {_format_rungs(ladders[task])}; fresh {_format_rungs(separate[task])}",
                flush=True,
            )
        low, high = stats.ttest_1samp(differences, 0).confidence_interval()
        print(f"The ladder's bias is {fmean(differences):+.2f} in log2 ({low:+.2f} to {high:+.2f}).")
        print(f"It differs from fresh runs by {fmean(map(abs, differences)):.2f} in log2.", flush=True)

    def compare_two_seeds(self) -> None:
        """Measure the mean absolute difference between two seeds' ladders, on `FRESH_TASKS`."""
        pairs = zip(self._run_ladders(FRESH_TASKS, 1), self._run_ladders(FRESH_TASKS, 2), strict=True)
        distance = fmean(
            abs(needed_on_log_scale(first) - needed_on_log_scale(second)) for first, second in pairs
        )
        print(f"Two seeds differ by {distance:.2f} in log2.")

    def count_bracketed_tasks(self) -> None:
        """Count the tasks whose result lies between two neighbouring rungs, or is 0."""
        ladders = self._run_ladders(TASKS, 1)
        for task, rungs in zip(TASKS, ladders, strict=True):
            print(f"  {task}: {_format_rungs(rungs)}")
        bracketed = sum(ladder_count(rungs).most is not None for rungs in ladders)
        print(f"Placed within a factor of 2: {bracketed} of {len(TASKS)}.")

    def compare_with_paper_protocol(self) -> None:
        """Compare the `s_only` error with that under `paper`, at 5% and 20% counterexamples."""
        protocol = load_protocol("paper")
        cases = list(product(PAPER_TASKS, (0.05, 0.2)))
        jobs = [
            self.saved_runs.job(RunId(task=task, kind="sweep", seed=1, rate=rate), protocol)
            for task, rate in cases
        ]
        paper_runs = self.saved_runs.load_or_train(jobs, protocol.settings.learning_rates[0])
        ladders = dict(zip(PAPER_TASKS, self._run_ladders(PAPER_TASKS, 1), strict=True))
        differences = []
        for (task, rate), paper_run in zip(cases, paper_runs, strict=True):
            ladder_error = interpolate_error(ladders[task], rate * TRAIN_ROWS)
            paper_error = 100 * score_confusion(paper_run.confusion).errors["s_only"]
            differences.append(abs(ladder_error - paper_error))
            print(
                f"  {task} at {rate:.0%}: {ladder_error:.0f}% on the ladder, {paper_error:.0f}% under paper"
            )
        print(f"Distance from paper: {fmean(differences):.1f} points.", flush=True)

    def compare_three_seeds(self) -> None:
        """Compare three seeds' geometric means over tasks with each other's confidence intervals."""
        ladders_by_seed = [self._run_ladders(TASKS, seed) for seed in (1, 2, 3)]
        results = [
            geometric_mean_count(dict(zip(TASKS, map(ladder_count, ladders), strict=True)))
            for ladders in ladders_by_seed
        ]
        # One row for each seed, and one column for each task.
        log_counts = np.array([list(map(needed_on_log_scale, ladders)) for ladders in ladders_by_seed])
        log_means = log_counts.mean(axis=1)
        means = [log2_to_count(log_mean) for log_mean in log_means]
        all_inside = all(
            result.interval[0] <= mean <= result.interval[1] for result, mean in product(results, means)
        )
        texts = [f"{result.count} ({result.interval[0]} to {result.interval[1]})" for result in results]
        print("Geometric means:", "; ".join(texts))
        spread = max(means) / min(means)
        print(f"Highest over lowest: {spread:.2f}. Inside each other's intervals: {all_inside}.")

        task_variance = fmean(
            np.var(first - second, ddof=1) / 2 for first, second in combinations(log_counts, 2)
        )
        print(
            f"In log2, the mean's standard deviation between seeds is {stdev(log_means):.2f}. "
            f"Independent tasks would give {math.sqrt(task_variance / len(TASKS)):.2f}, and one seed's "
            f"standard error over tasks is {fmean(stats.sem(log_counts, axis=1)):.2f}."
        )

    def compare_work(self) -> None:
        """Compare the first seed's work in the model's leaderboard entries under `quick@3` and `quick@2`."""
        work_by_version = {}
        for path in LEADERBOARD.glob("entries/*.json"):
            entry = read_entry(path)
            if entry.model.label == self._model and entry.protocol.name == "quick":
                first_seed_runs = [run for run in entry.runs if run.seed == 1]
                work_by_version[entry.protocol.version] = sum(map(_work_in_rows, first_seed_runs))
        old_work = work_by_version[2]
        new_work = work_by_version[3]
        print(f"Work: {new_work:,.0f} rows against {old_work:,.0f}, or {new_work / old_work:.2f}.")


def _work_in_rows(run: RunRecord) -> float:
    return run.trained_rows + SCORING_COST * run.scored_rows


def _rungs_around(count: int) -> list[int]:
    """Return the lowest rung with at least this many counterexamples, or the last, and the rung below it."""
    upper = next((index for index, rung in enumerate(RUNG_COUNTS) if rung >= count), len(RUNG_COUNTS) - 1)
    return RUNG_COUNTS[max(0, upper - 1) : upper + 1]


def _extend_towards_result(rungs: Sequence[Rung]) -> list[int]:
    """Return the rungs' counts, plus the next one on any side where the error may cross 10% outside them."""
    needed = ladder_count(rungs)
    first = RUNG_COUNTS.index(rungs[0].counterexamples)
    last = RUNG_COUNTS.index(rungs[-1].counterexamples)
    if needed.least == 0:
        first = max(0, first - 1)
    if needed.count is None:
        last += 1
    return RUNG_COUNTS[first : last + 1]


def _format_rungs(rungs: Sequence[Rung]) -> str:
    """Format the number needed and each rung's error. `?` marks a rung that did not fit its training data."""
    errors = []
    for rung in rungs:
        marker = "" if rung.fitted else "?"
        errors.append(f"{rung.counterexamples}:{interpolate_error([rung], 0):.0f}{marker}")
    return f"needs {ladder_count(rungs).fewest()} ({' '.join(errors)})"


def main() -> None:
    measurements = {
        "fresh": LadderStudy.compare_with_separate_runs,
        "second_seed": LadderStudy.compare_two_seeds,
        "placed": LadderStudy.count_bracketed_tasks,
        "paper": LadderStudy.compare_with_paper_protocol,
        "seeds": LadderStudy.compare_three_seeds,
        "work": LadderStudy.compare_work,
    }
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model")
    parser.add_argument("measures", nargs="+", choices=list(measurements))
    parser.add_argument("--workers", type=int)
    parser.add_argument("--learning-rate", type=float, help="in place of the calibrated one")
    arguments = parser.parse_args()
    study = LadderStudy(arguments.model, arguments.workers, arguments.learning_rate)
    with study.saved_runs.session.reusing_workers():
        for name in arguments.measures:
            measurements[name](study)


if __name__ == "__main__":
    main()

"""The sweep: fine-tune with each rate of counterexamples, and test on every partition."""

from collections.abc import Callable, Sequence
from statistics import mean
from typing import TYPE_CHECKING, Any

import pyarrow as pa

from pib_bench.runs.job import Job, Labelled
from pib_bench.runs.kind import (
    Conditions,
    RunKind,
    RunSize,
    Summary,
    Workload,
    reference_texts,
    tested_texts,
    whole_mean,
)
from pib_bench.runs.verdicts import (
    DROPPED_ERROR,
    Curve,
    counterexamples_needed,
    failed_at,
    s_only_error_at,
    verdict_of,
    worst_partition,
)
from pib_bench.schema.base import CounterexamplesNeeded
from pib_bench.schema.partitions import CORE_PARTITIONS, PARTITIONS, Partition
from pib_bench.schema.parts import RateResult, RunId, RunRecord, RunResult
from pib_bench.schema.scoring import score
from pib_bench.tasks.mixes import rate_counts, rate_mix
from pib_bench.tasks.rows import TaskRows

if TYPE_CHECKING:
    from pib_bench.runs.tokenized import TokenizedJob
    from pib_bench.training.learner import Learner

SOLVED_F = 0.99


class Sweep(RunKind):
    name = "sweep"
    tested = CORE_PARTITIONS

    def serves(self, conditions: Conditions) -> bool:
        """Does a task get this sweep? A table as it is has its own, and a ladder needs none."""
        return conditions.task.table is None and not conditions.settings.rungs

    def plan(self, task: str, conditions: Conditions) -> list[RunId]:
        rates, seeds = conditions.protocol.rates if self.serves(conditions) else [], conditions.protocol.seeds
        return [RunId(task=task, kind=self.name, seed=seed, rate=rate) for rate in rates for seed in seeds]

    def size(self, conditions: Conditions) -> RunSize:
        settings, partitions = conditions.settings, PARTITIONS if conditions.task.has_t_only else self.tested
        return RunSize(
            settings.train_rows,
            conditions.test_rows(partitions),
            checks_fit=settings.fit_bits > 0,
        )

    def counts(self, rate: float, conditions: Conditions) -> dict[Partition, int]:
        """Count a training set's rows by partition."""
        return rate_counts(rate, conditions.settings.train_rows)

    def mix(self, rows: TaskRows, rate: float, seed: int, conditions: Conditions) -> pa.Table:
        """Draw a training set."""
        return rate_mix(rows, rate, conditions.settings.train_rows, seed)

    def job(self, run: RunId, rows: TaskRows, conditions: Conditions) -> Job:
        assert run.rate is not None
        settings, size = conditions.settings, self.size(conditions)
        mix = self.mix(rows, run.rate, run.seed, conditions)
        train = Labelled(mix["text"].to_pylist(), mix["label"].to_pylist())
        reference = reference_texts(rows, "validation", settings)
        partitions = mix["partition"].to_pylist() if size.checks_fit else []
        return Job(
            run, settings.recipe(), train, reference, tested_texts(rows, size), train_partitions=partitions
        )

    def workload(self, job: Job) -> Workload:
        trained, scored = super().workload(job)
        reviewed = (job.recipe.passes - 1) * len(job.train.texts) if job.recipe.review else 0
        return Workload(trained + reviewed, scored)

    def likely_workload(self, job: Job) -> Workload:
        most, size = self.workload(job), len(job.train.texts)
        if not job.recipe.fit_bits:
            return most
        # As t5-small does: it steps on about a pass's worth, or far less without counterexamples.
        return Workload(size if job.id.rate else size // 4, most.scored_rows + 3 * size // 2)

    def train(self, tokenized: "TokenizedJob") -> tuple["Learner", bool | None]:
        """Fine-tune a fresh learner, and say whether it fit its training set, if the recipe checks that."""
        from pib_bench.training.loop import fine_tune
        from pib_bench.training.until_fit import UntilFit

        if not tokenized.job.recipe.fit_bits:
            return fine_tune(tokenized.setup, tokenized.train), None
        training = UntilFit(tokenized.setup, tokenized.train, tokenized.job.train_partitions)
        training.train()
        return training.learner, training.fitted

    def measure(self, tokenized: "TokenizedJob") -> dict[str, Any]:
        learner, fitted = self.train(tokenized)
        return {"confusion": tokenized.confusion(learner), "fitted": fitted}

    def summarize(self, runs: Sequence[RunRecord], conditions: Conditions) -> Summary:
        if not self.serves(conditions):
            return Summary({})
        rates = sorted({run.rate for run in runs if run.rate is not None})
        counts = {rate: self.counts(rate, conditions)["s_only"] for rate in rates}

        def by_rate(chosen: Sequence[RunRecord]) -> list[RateResult]:
            found = {rate: [run for run in chosen if run.rate == rate] for rate in rates}
            return [rate_result(rate, counts[rate], some) for rate, some in found.items() if some]

        results = by_rate(runs)
        by_seed = [by_rate([run for run in runs if run.seed == seed]) for seed in conditions.protocol.seeds]
        # Noisy labels can make a sound run count as unlearned.
        if results and conditions.task.own_data:
            worst, needed = results[-1].worst_accuracy, _needed_on_table(results, by_seed)
        else:
            worst = worst_partition(results[-1]) if results else None
            needed = _needed(results, by_seed, s_only_error_at)
        return Summary(
            {
                "rates": results,
                "mean_f": whole_mean([result.f for result in results]),
                "s_rate_star": _lowest_solved_rate(results),
                "worst_accuracy": worst,
                "verdict": results[-1].verdict if results else None,
                "counterexamples_needed": needed,
            }
        )


SWEEP = Sweep()


def _needed(
    rates: Sequence[RateResult],
    seeds: Sequence[Sequence[RateResult]],
    error_at: Callable[[RateResult], float | None],
) -> CounterexamplesNeeded | None:
    def curve(some: Sequence[RateResult]) -> Curve:
        return [(rate.counterexamples or 0, error) for rate in some if (error := error_at(rate)) is not None]

    return counterexamples_needed(curve(rates), list(map(curve, seeds)))


def _error_on_table(rate: RateResult) -> float | None:
    """Pass over a low error where a run did not learn."""
    error = rate.errors.get("s_only")
    return None if error is None or (error <= DROPPED_ERROR and failed_at(rate)) else error


def _needed_on_table(
    rates: Sequence[RateResult], seeds: Sequence[Sequence[RateResult]]
) -> CounterexamplesNeeded | None:
    """Give a table's count, or None where runs that did not learn leave it unknown."""
    needed = _needed(rates, seeds, _error_on_table)
    if needed is None or all(map(failed_at, rates)):
        return None
    return None if needed.count is None and _error_on_table(rates[-1]) is None else needed


def _lowest_solved_rate(rates: Sequence[RateResult]) -> float | None:
    for result in rates:
        if result.f is None:
            return None
        if result.f > SOLVED_F:
            return result.rate
    return None


def run_result(run: RunRecord) -> RunResult:
    """Give a sweep run its worst accuracy and its verdict."""
    errors = {} if run.diverged else score(run.confusion).errors
    worst = whole_mean([1 - max(errors.values())]) if errors else None
    return RunResult(seed=run.seed, worst_accuracy=worst, verdict=verdict_of(errors, run.fitted))


def _learned(runs: Sequence[RunRecord]) -> list[RunRecord]:
    """Keep the runs of one rate that learned, or none if those are fewer than half."""
    learned = [run for run in runs if run_result(run).verdict != "unlearned"]
    return learned if 2 * len(learned) >= len(runs) else []


def _mean_errors(runs: Sequence[RunRecord]) -> dict[Partition, float]:
    errors = [score(run.confusion).errors for run in runs]
    tested = [partition for partition in PARTITIONS if errors and all(partition in seed for seed in errors)]
    return {partition: mean(seed[partition] for seed in errors) for partition in tested}


def rate_result(rate: float, counterexamples: int, runs: Sequence[RunRecord]) -> RateResult:
    finished = [] if any(run.diverged for run in runs) else runs
    results = [run_result(run) for run in runs]
    return RateResult(
        rate=rate,
        errors=_mean_errors(finished),
        f=whole_mean([score(run.confusion).f for run in finished]),
        counterexamples=counterexamples,
        worst_accuracy=whole_mean([result.worst_accuracy for result in results]),
        verdict=verdict_of(_mean_errors(_learned(runs))),
        runs=results,
    )

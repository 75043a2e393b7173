"""The sweep: fine-tune with each rate of counterexamples, and test on every partition."""

from collections.abc import Callable, Sequence
from functools import reduce
from typing import TYPE_CHECKING, Any

import pyarrow as pa

from pib_bench.results.base import CounterexamplesNeeded
from pib_bench.results.partitions import CORE_PARTITIONS, PARTITIONS, Partition
from pib_bench.results.parts import RateResult, RunId, RunRecord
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
    Outcome,
    counterexamples_needed,
    failed_at,
    never_learned,
    rate_result,
    read_count,
    s_only_error_at,
    with_instability,
    worst_partition,
)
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
        return rate_counts(rate, conditions.settings.train_rows, conditions.protocol.two_sided)

    def mix(self, rows: TaskRows, rate: float, seed: int, conditions: Conditions) -> pa.Table:
        """Draw a training set."""
        return rate_mix(rows, rate, conditions.settings.train_rows, seed, conditions.protocol.two_sided)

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
            found = {rate: [Outcome.of_sweep(run) for run in chosen if run.rate == rate] for rate in rates}
            return [rate_result(rate, counts[rate], some) for rate, some in found.items() if some]

        results = by_rate(runs)
        by_seed = [by_rate([run for run in runs if run.seed == seed]) for seed in conditions.protocol.seeds]
        figures = {
            "rates": results,
            "mean_f": whole_mean([result.f for result in results]),
            "s_rate_star": _lowest_solved_rate(results),
            "verdict": results[-1].verdict if results else None,
        }
        if not results:
            return Summary(figures | {"worst_accuracy": None, "counterexamples_needed": None})
        if conditions.task.own_data:
            # Noisy labels can make a sound run count as unlearned.
            worst, needed = results[-1].worst_accuracy, _needed_on_table(results, by_seed)
            return Summary(figures | {"worst_accuracy": worst, "counterexamples_needed": needed})
        return Summary(figures | {"worst_accuracy": worst_partition(results[-1])} | _count(results, by_seed))


SWEEP = Sweep()


def _needed(
    rates: Sequence[RateResult],
    seeds: Sequence[Sequence[RateResult]],
    error_at: Callable[[RateResult], float | None],
) -> CounterexamplesNeeded | None:
    def curve(some: Sequence[RateResult]) -> Curve:
        return [(rate.counterexamples or 0, error) for rate in some if (error := error_at(rate)) is not None]

    curves = list(map(curve, seeds))
    needed = counterexamples_needed(curve(rates), curves)
    return needed and reduce(with_instability, curves, needed)


def _count(rates: Sequence[RateResult], seeds: Sequence[Sequence[RateResult]]) -> dict[str, Any]:
    """Return the fields of a benchmark task's result that give its count."""
    needed = _needed(rates, seeds, s_only_error_at)
    if never_learned(rates):
        return {"counterexamples_needed": None, "imputed_count": needed and needed.fewest()}
    t_only_error = whole_mean([_t_only_error_at_count(seed) for seed in seeds if seed])
    return {"counterexamples_needed": needed, "t_only_error": t_only_error}


def _t_only_error_at_count(rates: Sequence[RateResult]) -> float | None:
    """Return one seed's `t_only` error at the rate at or just above its count, if it has a count."""
    most = read_count([(rate.counterexamples or 0, s_only_error_at(rate) or 0) for rate in rates]).most
    at_count = [rate for rate in rates if rate.counterexamples == most]
    return at_count[-1].errors.get("t_only") if at_count else None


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

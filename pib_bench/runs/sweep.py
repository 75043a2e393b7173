"""The sweep: fine-tune a fresh model with each of a fixed list of rates of counterexamples.

A *rate* is the fraction of training rows that are counterexamples. This is the paper's design. Protocols that
have a ladder still use a sweep for synthetic tasks, prompted models and users' tables.

A task's *count* is the number of counterexamples at which its `s_only` error falls to 10%.
"""

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

import pyarrow as pa

from pib_bench.results.metrics import CounterexamplesNeeded, RateResult
from pib_bench.results.partitions import CORE_PARTITIONS, PARTITIONS, Partition
from pib_bench.results.records import RunId, RunRecord, count_predictions
from pib_bench.runs.counts import (
    MAX_SOLVED_ERROR,
    ErrorsByCount,
    count_from_curve,
    count_from_curves,
    mark_if_unstable,
)
from pib_bench.runs.job import Job, Labelled
from pib_bench.runs.kind import (
    Conditions,
    KindSummary,
    RunKind,
    RunSize,
    Workload,
    draw_reference_texts,
    draw_test_texts,
    mean_if_complete,
)
from pib_bench.runs.verdicts import (
    RunOutcome,
    any_seed_unlearned,
    average_over_seeds,
    never_learned,
    s_only_error_counting_failures,
    worst_accuracy_counting_failures,
)
from pib_bench.tasks.rows import TaskRows
from pib_bench.tasks.sampling import draw_training_set, partition_sizes_for_rate

if TYPE_CHECKING:
    from pib_bench.runs.execution import TokenizedJob

# The paper's s-rate* is the lowest rate at which macro F1 exceeds this.
SOLVED_F = 0.99

# The results at each rate, in increasing order, of one seed or averaged over all seeds.
_RateResults = Sequence[RateResult]
_ErrorAtRate = Callable[[RateResult], float | None]


class Sweep(RunKind):
    """A run that fine-tunes with one rate of counterexamples and one seed, and tests on every partition."""

    name = "sweep"
    tested = CORE_PARTITIONS

    def applies_to(self, conditions: Conditions) -> bool:
        """Return whether a task gets this kind of run, instead of a ladder or a `TableSweep`."""
        return conditions.task.table is None and not conditions.settings.rungs

    def plan(self, task: str, conditions: Conditions) -> list[RunId]:
        """List one run for each rate and seed."""
        if not self.applies_to(conditions):
            return []
        runs = []
        for rate in conditions.protocol.rates:
            runs += [
                RunId(task=task, kind=self.name, seed=seed, rate=rate) for seed in conditions.protocol.seeds
            ]
        return runs

    def size(self, conditions: Conditions) -> RunSize:
        settings = conditions.settings
        partitions = PARTITIONS if conditions.task.has_t_only else self.tested
        return RunSize(
            settings.train_rows, conditions.test_rows(partitions), checks_fit=settings.fit_bits > 0
        )

    def training_set_sizes(self, rate: float, conditions: Conditions) -> dict[Partition, int]:
        """Return the number of training rows in each partition at this rate."""
        return partition_sizes_for_rate(rate, conditions.settings.train_rows, conditions.protocol.two_sided)

    def draw_training_set(self, rows: TaskRows, rate: float, seed: int, conditions: Conditions) -> pa.Table:
        """Draw a shuffled training set with this rate of counterexamples."""
        return draw_training_set(
            rows, rate, conditions.settings.train_rows, seed, conditions.protocol.two_sided
        )

    def job(self, run: RunId, rows: TaskRows, conditions: Conditions) -> Job:
        assert run.rate is not None
        settings = conditions.settings
        size = self.size(conditions)
        training_set = self.draw_training_set(rows, run.rate, run.seed, conditions)
        return Job(
            run,
            settings.recipe(),
            train=Labelled(training_set["text"].to_pylist(), training_set["label"].to_pylist()),
            reference=draw_reference_texts(rows, "validation", settings),
            tests=draw_test_texts(rows, size),
            train_partitions=training_set["partition"].to_pylist() if size.checks_fit else [],
        )

    def workload(self, job: Job) -> Workload:
        trained_rows, scored_rows = super().workload(job)
        if job.recipe.review:
            # Between epochs, up to an epoch's worth of steps may go to the rows that are not yet fit.
            trained_rows += (job.recipe.passes - 1) * len(job.train.texts)
        return Workload(trained_rows, scored_rows)

    def likely_workload(self, job: Job) -> Workload:
        maximum = self.workload(job)
        if not job.recipe.fit_bits:
            return maximum
        # t5-small takes steps on about one epoch's worth of rows, or far fewer without counterexamples.
        train_rows = len(job.train.texts)
        trained_rows = train_rows if job.id.rate else train_rows // 4
        return Workload(trained_rows, maximum.scored_rows + 3 * train_rows // 2)

    def measure(self, tokenized: "TokenizedJob") -> dict[str, Any]:
        learner, fitted = tokenized.fit(tokenized.train, tokenized.job.train_partitions)
        predictions = tokenized.predict(learner)
        return {"confusion": count_predictions(predictions), "predictions": predictions, "fitted": fitted}

    def summarize(self, runs: Sequence[RunRecord], conditions: Conditions) -> KindSummary:
        """Compute a task's fine-tuning metrics, as fields of `SweepResult`."""
        if not self.applies_to(conditions):
            return KindSummary({})
        results = self._results_by_rate(runs, conditions)
        metrics: dict[str, Any] = {
            "rates": results,
            "mean_f": mean_if_complete([result.f for result in results]),
            "s_rate_star": _lowest_solved_rate(results),
        }
        if not results:
            metrics |= {"verdict": None, "worst_accuracy": None, "counterexamples_needed": None}
            return KindSummary(metrics)

        results_by_seed = []
        for seed in conditions.protocol.seeds:
            seed_runs = [run for run in runs if run.seed == seed]
            results_by_seed.append(self._results_by_rate(seed_runs, conditions))
        at_highest_rate = results[-1]
        metrics["verdict"] = at_highest_rate.verdict
        if conditions.task.own_data:
            # Noisy labels can make a sound run look unlearned, so a user's table gets no penalty for those.
            metrics["worst_accuracy"] = at_highest_rate.worst_accuracy
            metrics["counterexamples_needed"] = _table_count(results, results_by_seed)
        else:
            metrics["worst_accuracy"] = worst_accuracy_counting_failures(at_highest_rate)
            metrics |= _benchmark_count_metrics(results, results_by_seed)
        return KindSummary(metrics)

    def _results_by_rate(self, runs: Sequence[RunRecord], conditions: Conditions) -> list[RateResult]:
        """Average the runs at each rate that occurs among them, in increasing order of rate."""
        results = []
        for rate in sorted({run.rate for run in runs if run.rate is not None}):
            outcomes = [RunOutcome.from_sweep_run(run) for run in runs if run.rate == rate]
            counterexamples = self.training_set_sizes(rate, conditions)["s_only"]
            results.append(average_over_seeds(rate, counterexamples, outcomes))
        return results


SWEEP = Sweep()


def _lowest_solved_rate(results: _RateResults) -> float | None:
    """Return the lowest rate whose F exceeds 0.99. None if there is none, or a lower rate diverged."""
    for result in results:
        if result.f is None:
            return None
        if result.f > SOLVED_F:
            return result.rate
    return None


def _benchmark_count_metrics(
    results: _RateResults, results_by_seed: Sequence[_RateResults]
) -> dict[str, Any]:
    """Return a benchmark task's count and `t_only` error, or its imputed count if no run learned."""
    needed = _estimate_count(results, results_by_seed, s_only_error_counting_failures)
    if never_learned(results):
        return {"counterexamples_needed": None, "imputed_count": needed.fewest() if needed else None}
    t_only_errors = [_t_only_error_at_count(seed_results) for seed_results in results_by_seed if seed_results]
    return {"counterexamples_needed": needed, "t_only_error": mean_if_complete(t_only_errors)}


def _t_only_error_at_count(results: _RateResults) -> float | None:
    """Return one seed's `t_only` error at the rate at or just above its count, or None without a count."""
    curve = [(result.counterexamples or 0, s_only_error_counting_failures(result) or 0) for result in results]
    enough = count_from_curve(curve).most
    results_at_count = [result for result in results if result.counterexamples == enough]
    return results_at_count[-1].errors.get("t_only") if results_at_count else None


def _table_count(
    results: _RateResults, results_by_seed: Sequence[_RateResults]
) -> CounterexamplesNeeded | None:
    """Return the count on a user's table, or None if runs that did not learn leave it unknown."""
    needed = _estimate_count(results, results_by_seed, _trusted_s_only_error)
    if needed is None or all(any_seed_unlearned(result) for result in results):
        return None
    if needed.count is None and _trusted_s_only_error(results[-1]) is None:
        return None
    return needed


def _trusted_s_only_error(result: RateResult) -> float | None:
    """Return the `s_only` error, or None if it is low but a run did not learn, so that it proves nothing."""
    error = result.errors.get("s_only")
    if error is not None and error <= MAX_SOLVED_ERROR and any_seed_unlearned(result):
        return None
    return error


def _estimate_count(
    results: _RateResults, results_by_seed: Sequence[_RateResults], error_at: _ErrorAtRate
) -> CounterexamplesNeeded | None:
    """Estimate the count from the errors that `error_at` gives. Any seed can make the count unstable."""
    seed_curves = [_error_curve(seed_results, error_at) for seed_results in results_by_seed]
    needed = count_from_curves(_error_curve(results, error_at), seed_curves)
    if needed is None:
        return None
    for curve in seed_curves:
        needed = mark_if_unstable(needed, curve)
    return needed


def _error_curve(results: _RateResults, error_at: _ErrorAtRate) -> ErrorsByCount:
    """Pair each number of counterexamples with its error, skipping those for which `error_at` gives None."""
    curve = []
    for result in results:
        error = error_at(result)
        if error is not None:
            curve.append((result.counterexamples or 0, error))
    return curve

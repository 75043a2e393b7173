"""The sweep: fine-tune with each rate of counterexamples, and test on every partition."""

from collections.abc import Sequence
from statistics import mean
from typing import TYPE_CHECKING, Any

from pib_bench.data.mixes import rate_mix
from pib_bench.data.rows import TaskRows
from pib_bench.runs.job import Job, Labelled
from pib_bench.runs.kind import (
    Conditions,
    RunKind,
    RunSize,
    Summary,
    reference_texts,
    tested_texts,
    whole_mean,
)
from pib_bench.schema.entry import RateResult, RunId, RunRecord
from pib_bench.schema.partitions import CORE_PARTITIONS, PARTITIONS
from pib_bench.schema.scoring import score

if TYPE_CHECKING:
    from pib_bench.runs.tokenized import TokenizedJob
    from pib_bench.training.learner import Learner

SOLVED_F = 0.99


class Sweep(RunKind):
    name = "sweep"
    tested = CORE_PARTITIONS

    def plan(self, task: str, conditions: Conditions) -> list[RunId]:
        rates, seeds = conditions.protocol.rates, conditions.protocol.seeds
        return [RunId(task=task, kind=self.name, seed=seed, rate=rate) for rate in rates for seed in seeds]

    def size(self, conditions: Conditions) -> RunSize:
        settings, partitions = conditions.settings, PARTITIONS if conditions.task.has_t_only else self.tested
        return RunSize(settings.train_rows, dict.fromkeys(partitions, settings.test_rows))

    def job(self, run: RunId, rows: TaskRows, conditions: Conditions) -> Job:
        assert run.rate is not None
        settings, size = conditions.settings, self.size(conditions)
        mix = rate_mix(rows, run.rate, size.train, run.seed)
        train = Labelled(mix["text"].to_pylist(), mix["label"].to_pylist())
        reference = reference_texts(rows, "validation", settings)
        return Job(run, settings.recipe(), train, reference, tested_texts(rows, size))

    def train(self, tokenized: "TokenizedJob") -> "Learner":
        """Fine-tune a fresh learner on a job's training set."""
        from pib_bench.training.loop import fine_tune

        return fine_tune(tokenized.setup, tokenized.train)

    def measure(self, tokenized: "TokenizedJob") -> dict[str, Any]:
        return {"confusion": tokenized.confusion(self.train(tokenized))}

    def summarize(self, runs: Sequence[RunRecord]) -> Summary:
        results = [
            _rate_result(rate, [run for run in runs if run.rate == rate])
            for rate in sorted({run.rate for run in runs if run.rate is not None})
        ]
        mean_f = whole_mean([result.f for result in results])
        return Summary({"rates": results, "mean_f": mean_f, "s_rate_star": _lowest_solved_rate(results)})


SWEEP = Sweep()


def _lowest_solved_rate(rates: Sequence[RateResult]) -> float | None:
    for result in rates:
        if result.f is None:
            return None
        if result.f > SOLVED_F:
            return result.rate
    return None


def _rate_result(rate: float, runs: Sequence[RunRecord]) -> RateResult:
    if any(run.diverged for run in runs):
        return RateResult(rate=rate, errors={}, f=None)
    scores = [score(run.confusion) for run in runs]
    tested = [partition for partition in PARTITIONS if partition in scores[0].errors]
    errors = {partition: mean(seed.errors[partition] for seed in scores) for partition in tested}
    return RateResult(rate=rate, errors=errors, f=whole_mean([seed.f for seed in scores]))

"""The sweep on a user's table: its own proportions, then fewer and more counterexamples of both kinds."""

from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import pyarrow as pa

from pib_bench.data.table_mix import TableMixes
from pib_bench.results.accuracy import COUNTERPARTS
from pib_bench.results.partitions import PARTITIONS, Partition
from pib_bench.results.parts import RateResult, RunRecord
from pib_bench.runs.kind import Conditions, RunSize, Summary
from pib_bench.runs.sweep import SWEEP, Sweep
from pib_bench.runs.table_finding import accuracies, find
from pib_bench.tasks.rows import TaskRows

if TYPE_CHECKING:
    from pib_bench.runs.tokenized import TokenizedJob


class TableSweep(Sweep):
    name = "table_sweep"
    tested = ("both", "neither")

    def serves(self, conditions: Conditions) -> bool:
        return conditions.task.table is not None

    def size(self, conditions: Conditions) -> RunSize:
        return replace(super().size(conditions), tests=conditions.test_rows(PARTITIONS))

    def counts(self, rate: float, conditions: Conditions) -> dict[Partition, int]:
        return mixes_of(conditions).counts(rate)

    def mix(self, rows: TaskRows, rate: float, seed: int, conditions: Conditions) -> pa.Table:
        return mixes_of(conditions).draw(rows, rate, seed)

    def measure(self, tokenized: "TokenizedJob") -> dict[str, Any]:
        learner, fitted = self.train(tokenized)
        predicted = {
            partition: "".join(map(str, learner.predict([tokenized.tokens[text] for text in texts])))
            for partition, texts in tokenized.job.tests.items()
        }
        return {"confusion": _confusion(predicted), "predictions": predicted, "fitted": fitted}

    def is_whole(self, run: RunRecord) -> bool:
        return super().is_whole(run) and run.confusion == _confusion(run.predictions)

    def summarize(self, runs: Sequence[RunRecord], conditions: Conditions) -> Summary:
        if not (figures := super().summarize(runs, conditions).figures):
            return Summary({})
        mixes = mixes_of(conditions)
        by_rate = {
            result.rate: [run for run in runs if run.rate == result.rate] for result in figures["rates"]
        }
        results = [_completed(result, mixes, by_rate[result.rate]) for result in figures["rates"]]
        own = next((result for result in results if result.rate == mixes.own_rate), None)
        return Summary(
            figures
            | {
                "rates": results,
                "worst_accuracy": own and own.worst_accuracy,
                "verdict": own and own.verdict,
                "finding": find(mixes, by_rate),
            }
        )


TABLE_SWEEP = TableSweep()


def sweep_of(conditions: Conditions) -> Sweep:
    """Return the sweep that a task gets."""
    return TABLE_SWEEP if TABLE_SWEEP.serves(conditions) else SWEEP


def mixes_of(conditions: Conditions) -> TableMixes:
    assert conditions.task.table is not None
    return TableMixes(conditions.task.table, conditions.settings.train_rows)


def _confusion(predicted: dict[Partition, str]) -> dict[Partition, tuple[int, int]]:
    return {partition: (digits.count("0"), digits.count("1")) for partition, digits in predicted.items()}


def _completed(result: RateResult, mixes: TableMixes, runs: Sequence[RunRecord]) -> RateResult:
    counts = mixes.counts(result.rate)
    found = accuracies(runs, mixes.table) if result.errors else {}
    intervals = {
        part: (round(1 - one.interval[1], 12), round(1 - one.interval[0], 12))
        for part, one in found.items()
        if one.interval
    }
    total = sum(counts[kind] for kind in COUNTERPARTS)
    return result.model_copy(update={"counterexamples": total, "train_rows": counts, "intervals": intervals})

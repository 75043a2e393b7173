"""Pair the predictions that fine-tuning runs stored with the test rows that they were made for."""

from collections.abc import Iterator, Mapping
from typing import NamedTuple

from pib_bench.results.entry import Entry
from pib_bench.results.metrics import RateResult
from pib_bench.results.partitions import TRUTH, Confusion, Partition
from pib_bench.results.records import Rung, RunRecord
from pib_bench.tasks.rows import TaskRows


class TestedModel(NamedTuple):
    """One fine-tuned model: a rung of a ladder, or a run of a sweep.

    Attributes:
        seed: The run's seed.
        rate: The task's result at this model's number of counterexamples.
        confusion: For each partition, the number of test rows predicted 0 and the number predicted 1.
        predictions: For each partition, one digit for each test row. Earlier releases stored none.
    """

    seed: int
    rate: RateResult
    confusion: Confusion
    predictions: Mapping[Partition, str]

    def predicted_texts(self, rows: TaskRows, partition: Partition) -> list[tuple[str, int]]:
        """Return each tested text of a partition with its predicted label, or nothing if that is unknown."""
        zeros, ones = self.confusion[partition]
        digits = self.predictions.get(partition, "")
        if not (zeros and ones):
            # Where every row got the same label, the counts are enough.
            digits = "0" * zeros + "1" * ones
        # A run tests on the first rows of a partition's test split.
        texts = rows.select("test", partition)["text"][: len(digits)].to_pylist()
        return list(zip(texts, map(int, digits), strict=False))

    def errors(self, partition: Partition) -> int:
        """Count the test rows of a partition that the model got wrong."""
        return self.confusion[partition][1 - TRUTH[partition].t]


def tested_models(entry: Entry, task: str) -> Iterator[TestedModel]:
    """Yield the fine-tuned models of a finished task, by rising counterexamples and then by seed."""
    runs = [run for run in entry.runs if run.task == task and run.is_fine_tuning]
    for rate in entry.tasks[task].rates:
        for run in runs:
            if run.rate == rate.rate:
                yield TestedModel(run.seed, rate, run.confusion, run.predictions)
            for rung in run.rungs:
                if rung.counterexamples == rate.counterexamples:
                    yield TestedModel(run.seed, rate, rung.confusion, rung.predictions)


def lacks_predictions(record: RunRecord) -> bool:
    """Return whether a fine-tuning run was tested, but by a release that did not store each prediction."""
    models: list[RunRecord | Rung] = [record, *record.rungs]
    return record.is_fine_tuning and any(model.confusion and not model.predictions for model in models)

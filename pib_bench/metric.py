"""The benchmark's scoring as a Hugging Face `evaluate` metric, for people who train with their own loop."""

# `evaluate.load` copies this file and parses its imports, so they must be absolute, with one module per line.
from typing import Any

import datasets
import evaluate

from pib_bench.errors import PibBenchError
from pib_bench.results.partitions import PARTITIONS, TRUTH, confusion_by_partition, score_confusion

_INPUTS_DESCRIPTION = """
Args:
    predictions: The predicted label of each row, 0 or 1.
    references: The dataset's `label` column.
    partitions: The dataset's `partition` column.
Returns:
    `both_error`, `neither_error`, `s_only_error` and `t_only_error`: the error on each partition with rows.
    `f`: macro F1 with `both`, `neither` and `s_only` weighted equally, or None if one of them has no rows.
"""


class PibScore(evaluate.Metric):
    """A Hugging Face `evaluate` metric that scores predictions in the same way as the benchmark.

    Call `compute` with `predictions` (0 or 1 for each row), `references` (the dataset's `label` column) and
    `partitions` (its `partition` column). It returns a dict with the error rate on each partition that has
    rows, such as `s_only_error`, and `f`, the macro F1 with `both`, `neither` and `s_only` weighted equally.
    `f` is None if one of those three has no rows.
    """

    def _info(self) -> Any:
        # A float, because an integer feature would silently turn a probability of 0.9 into the label 0.
        number = datasets.Value("float64")
        return evaluate.MetricInfo(
            description="Does a classifier use the target feature or the spurious one?",
            citation="Lovering, Jha, Linzen and Pavlick, ICLR 2021",
            inputs_description=_INPUTS_DESCRIPTION,
            features=datasets.Features(
                {"predictions": number, "references": number, "partitions": datasets.Value("string")}
            ),
        )

    def _compute(
        self, predictions: list[float], references: list[float], partitions: list[Any]
    ) -> dict[str, float | None]:
        rows = zip(predictions, references, partitions, strict=True)
        for index, (prediction, label, partition) in enumerate(rows):
            if prediction not in (0, 1):
                raise PibBenchError(
                    f"Row {index}: a prediction is 0 or 1, not {prediction}. Take the argmax first."
                )
            if partition not in TRUTH:
                raise PibBenchError(f"Row {index}: '{partition}' is not one of {', '.join(PARTITIONS)}.")
            if label != TRUTH[partition].t:
                raise PibBenchError(
                    f"Row {index}: {partition} cannot have the label {label}. Are the rows in order?"
                )
        scores = score_confusion(confusion_by_partition(zip(partitions, predictions, strict=True)))
        return {"f": scores.f} | {f"{partition}_error": error for partition, error in scores.errors.items()}

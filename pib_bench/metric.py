"""Error by partition and F as an `evaluate` metric, for people who train with their own loop."""

# evaluate.load copies this file and reads its imports, so they are absolute and one to a line.
from typing import Any

import datasets
import evaluate

from pib_bench.errors import PibBenchError
from pib_bench.results.partitions import PARTITIONS, TRUTH
from pib_bench.results.scoring import score, tally

_INPUTS = """
Args:
    predictions: 0 or 1 for each row.
    references: the dataset's `label` column.
    partitions: the dataset's `partition` column.
Returns:
    `both_error`, `neither_error`, `s_only_error` and `t_only_error`, for the partitions present, and
    `f`: macro F1 with the first three weighted equally, or None if one of them is absent.
"""


class PibScore(evaluate.Metric):
    """Scores predictions as the harness does. `compute` takes predictions, references and partitions."""

    def _info(self) -> Any:
        # Floats, since an integer feature would turn a probability of 0.9 into 0 without a word.
        number = datasets.Value("float64")
        return evaluate.MetricInfo(
            description="Does a classifier use the target feature or the spurious one?",
            citation="Lovering, Jha, Linzen and Pavlick, ICLR 2021",
            inputs_description=_INPUTS,
            features=datasets.Features(
                {"predictions": number, "references": number, "partitions": datasets.Value("string")}
            ),
        )

    def _compute(
        self, predictions: list[float], references: list[float], partitions: list[Any]
    ) -> dict[str, float | None]:
        for row, (predicted, label, partition) in enumerate(
            zip(predictions, references, partitions, strict=True)
        ):
            if predicted not in (0, 1):
                raise PibBenchError(
                    f"Row {row}: a prediction is 0 or 1, not {predicted}. Take the argmax first."
                )
            if partition not in TRUTH:
                raise PibBenchError(f"Row {row}: '{partition}' is not one of {', '.join(PARTITIONS)}.")
            if label != TRUTH[partition].t:
                raise PibBenchError(
                    f"Row {row}: {partition} cannot have the label {label}. Are the rows in order?"
                )
        scores = score(tally(zip(partitions, predictions, strict=True)))
        return {"f": scores.f} | {f"{partition}_error": error for partition, error in scores.errors.items()}

"""The command that forecasts an evaluation."""

from typing import Any

import pib_bench
from pib_bench._util.keywords import Option
from pib_bench.cli.options import JSON_OUTPUT, required, with_options
from pib_bench.options import (
    MODEL,
    PredictOptions,
)


@with_options(
    PredictOptions,
    model=required(MODEL)._replace(meaning=f"{MODEL.meaning} Repeat it to compare.", typed=list[str]),
    output=JSON_OUTPUT,
    anchor=Option(
        "The JSON of `check` for this model, trained on this table, to start the forecast from.", "FILE"
    ),
    pool=Option("Texts without labels, in a table like --data.", "FILE_OR_ID"),
    to_label=Option("Write the pool's rows that are the best to label next, as CSV or JSONL.", "FILE"),
    label_rows=Option("How many of them.", "N", 100, int),
)
def predict(**options: Any) -> None:
    """Forecast whether a model will take the shortcut, at a fraction of an evaluation's cost."""
    pib_bench.predict(options.pop("model"), **options)

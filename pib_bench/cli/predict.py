"""The command that forecasts an evaluation."""

from typing import Any

import pib_bench
from pib_bench.cli.options import JSON_OUTPUT, required, with_options
from pib_bench.options import (
    MODEL,
    PredictOptions,
)


@with_options(
    PredictOptions,
    model=required(MODEL)._replace(meaning=f"{MODEL.meaning} Repeat it to compare.", typed=list[str]),
    output=JSON_OUTPUT,
)
def predict(**options: Any) -> None:
    """Forecast whether a model will take the shortcut, at a fraction of an evaluation's cost."""
    pib_bench.predict(options.pop("model"), **options)

"""The `predict` command."""

from typing import Any

import pib_bench
from pib_bench.cli.parsing import required, with_options
from pib_bench.config import MODEL, PredictOptions, repeatable


@with_options(PredictOptions, model=required(repeatable(MODEL)))
def predict(**options: Any) -> None:
    """Forecast whether a model will take the shortcut, at a fraction of an evaluation's cost."""
    pib_bench.predict(options.pop("model"), **options)

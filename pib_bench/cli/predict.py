"""The command that forecasts an evaluation."""

from typing import Any

import pib_bench
from pib_bench.cli.options import MIX, OWN_DATA, REQUIRED, SHARED, Option, with_options


@with_options(
    "model revision tasks task_dir output device workers random_init trust_remote_code vectors",
    model=Option(list[str], REQUIRED, f"{SHARED['model'].help} Repeat it to compare.", "ID_OR_DIR"),
    output=Option(str, None, "Also write the figures as JSON.", "FILE"),
    **OWN_DATA | MIX,
)
def predict(**options: Any) -> None:
    """Forecast whether a model will take the shortcut, at a fraction of an evaluation's cost."""
    pib_bench.predict(options.pop("model"), **options)

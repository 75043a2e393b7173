"""The command that forecasts without fine-tuning."""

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
    """Forecast, from frozen features and in minutes, whether a model will take the shortcut."""
    pib_bench.predict(options.pop("model"), **options)

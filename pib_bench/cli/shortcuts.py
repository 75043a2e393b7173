"""The commands that find a shortcut in a table, and test a trained classifier for it."""

from typing import Any

import pib_bench
from pib_bench.cli.options import OWN_DATA, REQUIRED, Option, with_options
from pib_bench.errors import PibBenchError

_TABLE = OWN_DATA | {"data": OWN_DATA["data"]._replace(default=REQUIRED)}
_OUTPUT = Option(str, None, "Also write the result as JSON.", "FILE")


@with_options(
    "",
    **{name: found for name, found in _TABLE.items() if not name.startswith(("spurious_", "positive"))},
    positive=OWN_DATA["positive"]._replace(help="List only the cues that go with this label."),
    top=Option(int, 10, "The most candidates to list.", "N"),
    output=_OUTPUT,
)
def scan(**options: Any) -> None:
    """List the cues in your table that go with a label, and so may be shortcuts. It needs no model."""
    pib_bench.scan(**options)


@with_options(
    "model revision prediction_column label_map output wrong_rows device trust_remote_code",
    model=Option(str, None, "A fine-tuned classifier: a Hugging Face model id or a folder.", "ID_OR_DIR"),
    prediction_column=Option(str, None, "A column of predicted labels, in place of a model.", "NAME"),
    label_map=Option(list[str], None, "Your label for one of the model's. Repeat it for each.", "ITS=YOURS"),
    output=_OUTPUT,
    wrong_rows=Option(str, None, "Also write the wrong rows as CSV.", "FILE"),
    **_TABLE,
)
def check(**options: Any) -> None:
    """Test whether a classifier that is already trained does worse where a shortcut misleads."""
    pairs = [item.partition("=") for item in options.pop("label_map") or ()]
    label_map = {theirs: yours for theirs, equals, yours in pairs if equals}
    if len(label_map) < len(pairs):
        raise PibBenchError("--label-map takes each of the model's labels once, as in LABEL_0=ham.")
    pib_bench.check(label_map=label_map or None, **options)

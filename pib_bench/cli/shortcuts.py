"""The commands for a user's own classifier: `scan`, `check` and `fix`."""

from typing import Any

import typer

import pib_bench
from pib_bench._util.keywords import Option
from pib_bench.cli.parsing import required, with_options
from pib_bench.config import DATA, CheckOptions, FixOptions, ScanOptions
from pib_bench.errors import PibBenchError, option_name

_FAILED_CHECK_STATUS = 3
_LABEL_MAPS = ("label_map", "challenge_label_map")


@with_options(ScanOptions, data=required(DATA))
def scan(**options: Any) -> None:
    """List the cues in your table that correlate with a label, and so may be shortcuts. It needs no model."""
    pib_bench.scan(**options)


@with_options(
    CheckOptions,
    model=Option("A fine-tuned classifier: a Hub id or a folder.", "ID_OR_DIR"),
    data=required(DATA),
)
def check(**options: Any) -> None:
    """Find the cues on which a trained classifier fails, or test it for shortcuts that you name."""
    options |= {name: _parse_label_map(name, options[name]) for name in _LABEL_MAPS}
    if pib_bench.check(**options).failed:
        raise typer.Exit(_FAILED_CHECK_STATUS)


@with_options(
    FixOptions,
    model=required(Option("The model to start from: a Hub id or a folder.", "ID_OR_DIR")),
    data=required(DATA),
)
def fix(**options: Any) -> None:
    """Train a classifier that relies less on some shortcuts, and save it."""
    options |= {name: _parse_label_map(name, options[name]) for name in _LABEL_MAPS}
    pib_bench.fix(**options)


def _parse_label_map(keyword: str, items: list[str] | None) -> dict[str, str] | None:
    """Turn arguments such as `LABEL_0=ham` into a dict from other labels to the user's."""
    label_map = {}
    for item in items or ():
        model_label, equals, user_label = item.partition("=")
        if not equals or model_label in label_map:
            raise PibBenchError(f"{option_name(keyword)} takes each label once, as in LABEL_0=ham.")
        label_map[model_label] = user_label
    return label_map or None

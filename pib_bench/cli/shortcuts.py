"""The commands that find a shortcut in a table, and test a trained classifier for it."""

from typing import Any

import typer

import pib_bench
from pib_bench._util.keywords import Option
from pib_bench.cli.options import JSON_OUTPUT, LABEL_MAP, read_label_map, required, with_options
from pib_bench.options import (
    DATA,
    CheckOptions,
    ScanOptions,
)


@with_options(
    ScanOptions,
    data=required(DATA),
    top=Option("The most candidates to list.", "N", 10, int),
    output=JSON_OUTPUT,
)
def scan(**options: Any) -> None:
    """List the cues in your table that go with a label, and so may be shortcuts. It needs no model."""
    pib_bench.scan(**options)


@with_options(
    CheckOptions,
    model=Option("A fine-tuned classifier: a Hub id or a folder.", "ID_OR_DIR"),
    data=required(DATA),
    prediction_column=Option("A column of predicted labels, in place of a model.", "NAME"),
    label_map=LABEL_MAP,
    output=JSON_OUTPUT,
    wrong_rows=Option("Also write the wrong rows as CSV.", "FILE"),
    predictions=Option("Also write every row with its prediction, as .csv or .jsonl.", "FILE"),
    fail_under=Option(
        "Exit with status 3 if a partition's accuracy is clearly under this.", "SHARE", typed=float
    ),
    top=Option("With no shortcut named, the most findings to list.", "N", 10, int),
)
def check(**options: Any) -> None:
    """Find the cues at which a trained classifier fails, or test it for shortcuts that you name."""
    if pib_bench.check(label_map=read_label_map(options.pop("label_map")), **options).failed:
        raise typer.Exit(3)

"""The command that trains and saves a classifier that does not lean on a shortcut."""

from typing import Any

import pib_bench
from pib_bench._util.keywords import Option, flag
from pib_bench.cli.options import LABEL_MAP, read_label_map, required, with_options
from pib_bench.options import (
    DATA,
    FixOptions,
)


@with_options(
    FixOptions,
    model=required(Option("The model to start from: a Hub id or a folder.", "ID_OR_DIR")),
    output=Option("The folder for the chosen model and fix.json.", "DIR"),
    data=required(DATA),
    overwrite=flag("Replace the model in a folder that is not empty."),
    methods=Option(
        "Those to choose among, of plain, control, offset, edit, balanced and last_layer, with commas "
        "between them. By default the first three. Name edit only if the shortcut's word never changes a "
        "label.",
        "NAMES",
        typed=list[str],
    ),
    max_loss=Option(
        "The most overall accuracy that a remedy may cost on validation rows.", "SHARE", 0.05, float
    ),
    dry_run=flag("Say what would be done and how long it would take, and train nothing."),
    label_map=LABEL_MAP,
    balanced_table=Option("Also write the rebalanced training rows, as CSV or JSONL.", "FILE"),
    predictions=Option("Also write each test row's predictions, as CSV or JSONL.", "FILE"),
    passes=Option(
        "Passes over the training rows. By default, until validation stops improving.", "N", typed=int
    ),
    learning_rate=Option("The highest learning rate.", "RATE", 5e-5, float),
    seed=Option("Seeds the new head, dropout and the order of rows.", "N", 1, int),
    train_rows=Option("Train on at most so many rows. By default, on all.", "N", typed=int),
)
def fix(**options: Any) -> None:
    """Train a classifier that leans less on some shortcuts, and save it."""
    pib_bench.fix(label_map=read_label_map(options.pop("label_map")), **options)

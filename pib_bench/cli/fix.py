"""The command that trains and saves a classifier that does not lean on a shortcut."""

from typing import Any

import pib_bench
from pib_bench.cli.options import OWN_DATA, REQUIRED, Option, with_options


@with_options(
    "model revision output overwrite balanced_table predictions passes learning_rate seed train_rows "
    "device precision lora random_init trust_remote_code",
    model=Option(str, REQUIRED, "The model to start from: a Hugging Face model id or a folder.", "ID_OR_DIR"),
    output=Option(str, REQUIRED, "The folder for the chosen model and fix.json.", "DIR"),
    overwrite=Option(bool, False, "Replace the model in a folder that is not empty."),
    balanced_table=Option(str, None, "Also write the rebalanced training rows, as CSV or JSONL.", "FILE"),
    predictions=Option(str, None, "Also write each test row's predictions, as CSV or JSONL.", "FILE"),
    passes=Option(int, 3, "Passes over the training rows.", "N"),
    learning_rate=Option(float, 5e-5, "The learning rate at the first step.", "RATE"),
    seed=Option(int, 1, "Seeds the new head, dropout and the order of rows.", "N"),
    train_rows=Option(int, None, "Train on at most so many rows. By default, on all.", "N"),
    precision=Option(str, "auto", "auto, float32 or bfloat16."),
    **OWN_DATA | {"data": OWN_DATA["data"]._replace(default=REQUIRED)},
)
def fix(**options: Any) -> None:
    """Train a classifier in three ways, and save the one that does best where a shortcut misleads."""
    pib_bench.fix(**options)

"""Prepare the public datasets that the studies on real data use, as keyword options for pib-bench.

Each table is a TSV file with the columns `text`, `label` and `shortcut`. benchmarks/README.md says how to
make them. A table's four *partitions* are the rows with `both` the positive label and the shortcut, with
`neither`, with the shortcut alone (`s_only`), and with the label alone (`t_only`).
"""

from pathlib import Path
from typing import Any, NamedTuple

import pandas

from pib_bench.data.own_rows import load_own
from pib_bench.data.source import table_source
from pib_bench.results.partitions import PARTITIONS, TRUTH

NEGATION_REGEX = r"(?i)\b(no|not|never|nothing|none|neither|nor|cannot)\b|n't"
# The forecast's corpus and the numbers in the docs come from splits that do not group near-duplicates.
SPLIT_OPTIONS = {"near_copies": "apart"}
# Partition sizes at which half of the rows have each label, and 4% go against the shortcut.
STRONG_SHORTCUT = (48, 48, 2, 2)


class RealTable(NamedTuple):
    """A binary classification task with a shortcut, made from a public dataset.

    Attributes:
        name: The name of its TSV file, without the suffix.
        source: The public dataset.
        counts: The sizes of `both`, `neither`, `s_only` and `t_only` in that dataset. The file has fewer.
    """

    name: str
    source: str
    counts: tuple[int, int, int, int]


TABLES = (
    RealTable("clinc_smalltalk_you", "CLINC150", (1619, 17103, 3147, 631)),
    RealTable("clinc_finance_my", "CLINC150", (3396, 13523, 4477, 1104)),
    RealTable("clinc_chat_short", "CLINC150", (2734, 13929, 4071, 1766)),
    RealTable("banking_card_word", "BANKING77", (3229, 8118, 605, 1131)),
    RealTable("banking_transfer_words", "BANKING77", (1755, 10081, 830, 417)),
    RealTable("goemotions_curiosity_qmark", "GoEmotions", (2197, 48029, 3511, 526)),
    RealTable("goemotions_amusement_lol", "GoEmotions", (1846, 50792, 576, 1049)),
    RealTable("cebab_negative_negation", "CEBaB", (2967, 3952, 815, 1959)),
)


def whole_file_options(folder: Path, table: RealTable) -> dict[str, Any]:
    """Return the options that read all rows of a table's file in `folder`."""
    options = {"data": folder / f"{table.name}.tsv", "spurious_column": "shortcut", "positive": 1}
    if table.source == "CEBaB":
        options["group_column"] = "group"
    return options | SPLIT_OPTIONS


def sst2_options(path: Path) -> dict[str, Any]:
    """Return the options that read SST-2's training sentences, with negation as a shortcut for label 0."""
    return {"data": path, "spurious_regex": NEGATION_REGEX, "positive": 0, **SPLIT_OPTIONS}


def source_proportion_options(folder: Path, table: RealTable, train_rows: int = 1280) -> dict[str, Any]:
    """Return the options for a subsample of a table, with the public dataset's partition proportions."""
    return subsample_options(folder, table, table.counts, train_rows)


def subsample_options(
    folder: Path, table: RealTable, proportions: tuple[int, ...], train_rows: int
) -> dict[str, Any]:
    """Return the options for a table whose training and validation splits are subsampled.

    All test rows are kept, so that the errors are measured precisely.

    Args:
        folder: The folder of TSV files.
        table: The table to subsample.
        proportions: The relative sizes of `both`, `neither`, `s_only` and `t_only`.
        train_rows: The size of the training split, if the file has enough rows of each partition.
    """
    file_options = whole_file_options(folder, table)
    whole_table = load_own(table_source(file_options["data"], file_options))
    fractions = {
        partition: proportion / sum(proportions)
        for partition, proportion in zip(PARTITIONS, proportions, strict=True)
    }
    size_limits = [
        whole_table.sizes["train", partition] / fraction for partition, fraction in fractions.items()
    ]
    train_size = min(train_rows, *size_limits)
    quota = {}
    for partition, fraction in fractions.items():
        quota["train", partition] = max(1, round(train_size * fraction))
        quota["validation", partition] = max(1, round(train_size / 7 * fraction))
        quota["test", partition] = whole_table.size(partition)

    records = []
    for placed in whole_table.placed:
        if quota[placed.fold, placed.partition]:
            quota[placed.fold, placed.partition] -= 1
            label, shortcut = map(int, TRUTH[placed.partition])
            records.append((placed.text, label, shortcut, placed.fold))
    data = pandas.DataFrame(records, columns=["text", "label", "shortcut", "split"])
    return {
        "data": data,
        "spurious_column": "shortcut",
        "split_column": "split",
        "positive": 1,
        **SPLIT_OPTIONS,
    }

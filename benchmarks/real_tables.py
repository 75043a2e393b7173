"""The public tables that the benchmarks on real data use, in the shapes that they are tried in.

Each is a TSV file with the columns `text`, `label` and `shortcut`. docs/real-tables.md says how to make them.
"""

from pathlib import Path
from typing import Any, NamedTuple

import pandas

from pib_bench.data.own_rows import load_own
from pib_bench.data.source import table_source
from pib_bench.results.partitions import PARTITIONS, TRUTH

NEGATION = r"(?i)\b(no|not|never|nothing|none|neither|nor|cannot)\b|n't"
# Those of the forecast's corpus, and of the figures in the docs.
FOLDS = {"near_copies": "apart"}
# Half of the rows have each label, and 4% go against the shortcut.
STRONG = (48, 48, 2, 2)


class RealTable(NamedTuple):
    """`counts` are the source's own, of both, neither, s_only and t_only. The files hold fewer."""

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


def as_filed(folder: Path, table: RealTable) -> dict[str, Any]:
    """Return the data options for a table's file."""
    grouped = {"group_column": "group"} if table.source == "CEBaB" else {}
    return {
        "data": folder / f"{table.name}.tsv",
        "spurious_column": "shortcut",
        "positive": 1,
        **grouped,
        **FOLDS,
    }


def sst2(path: Path) -> dict[str, Any]:
    """Return the data options for SST-2's training sentences, with negation as a sign of the label 0."""
    return {"data": path, "spurious_regex": NEGATION, "positive": 0, **FOLDS}


def at_source_proportions(folder: Path, table: RealTable, train_rows: int = 1280) -> dict[str, Any]:
    return at_proportions(folder, table, table.counts, train_rows)


def at_proportions(
    folder: Path, table: RealTable, counts: tuple[int, ...], train_rows: int
) -> dict[str, Any]:
    """Thin the training and validation rows to some proportions. All test rows stay, for precise errors."""
    given = as_filed(folder, table)
    own = load_own(table_source(given["data"], given))
    shares = {part: count / sum(counts) for part, count in zip(PARTITIONS, counts, strict=True)}
    size = min(train_rows, *(own.sizes["train", part] / share for part, share in shares.items()))
    left = {("test", part): own.size(part) for part in PARTITIONS} | {
        (fold, part): max(1, round(rows * share))
        for fold, rows in (("train", size), ("validation", size / 7))
        for part, share in shares.items()
    }
    records = []
    for placed in own.placed:
        cell = placed.fold, placed.partition
        if left[cell]:
            left[cell] -= 1
            records.append((placed.text, *map(int, TRUTH[placed.partition]), placed.fold))
    data = pandas.DataFrame(records, columns=["text", "label", "shortcut", "split"])
    return {"data": data, "spurious_column": "shortcut", "split_column": "split", "positive": 1, **FOLDS}

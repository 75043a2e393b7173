"""Test whether the rows that `predict` picks for labelling raise worst-group accuracy more than random rows.

The cases were chosen in advance: the three real tables on which plain training does worst. Each is cut to 640
training rows, and the other rows form a pool at the public dataset's proportions, whose labels are hidden
from `predict`. MiniLM is trained without new rows, with 100 picked rows, and with 100 random ones.
Each result is saved in the output folder, so the same command resumes after an interruption.

docs/predict.md reports the results.
"""

import argparse
import tempfile
from pathlib import Path
from statistics import fmean
from typing import Any, NamedTuple

import pandas
from real_tables import TABLES, RealTable, source_proportion_options, whole_file_options

from pib_bench import Fix, check, fix, predict
from pib_bench._util.files import write_text
from pib_bench.data.own_rows import load_own
from pib_bench.data.source import table_source
from pib_bench.results.partitions import PARTITIONS, TRUTH

MODEL = "sentence-transformers/all-MiniLM-L6-v2"
TABLE_NAMES = ("banking_card_word", "goemotions_curiosity_qmark", "goemotions_amusement_lol")
TRAIN_ROWS = 640
ADDED_ROWS = 100
EPOCHS = 4


class CaseResult(NamedTuple):
    """The worst-group accuracies for one table and seed, in the order of the printed columns."""

    before: float
    with_picked_rows: float
    with_random_rows: float


def unused_rows(folder: Path, table: RealTable, subsample: pandas.DataFrame) -> pandas.DataFrame:
    """Return the rows of a table's file that a subsample lacks, as training rows with their `partition`."""
    file_options = whole_file_options(folder, table)
    used_texts = set(subsample.text)
    rows = []
    for placed in load_own(table_source(file_options["data"], file_options)).placed:
        if placed.text not in used_texts:
            label, shortcut = map(int, TRUTH[placed.partition])
            rows.append((placed.text, label, shortcut, "train", placed.partition))
    return pandas.DataFrame(rows, columns=[*subsample.columns, "partition"])


def draw_pool(unused: pandas.DataFrame, table: RealTable, seed: int) -> pandas.DataFrame:
    """Draw the largest sample of the unused rows whose partitions have the public dataset's proportions."""
    source_sizes = dict(zip(PARTITIONS, table.counts, strict=True))
    available = {partition: unused[unused.partition == partition] for partition in PARTITIONS}
    scale = min(len(available[partition]) / size for partition, size in source_sizes.items())
    return pandas.concat(
        available[partition].sample(int(scale * size), random_state=seed)
        for partition, size in source_sizes.items()
    )


def load_or_train(path: Path, options: dict[str, Any], added_rows: pandas.DataFrame | None, seed: int) -> Fix:
    """Fine-tune without any mitigation, unless `path` already has the result.

    Without `added_rows`, the test predictions are also written beside it, as a `.jsonl` file.
    """
    if not path.exists():
        data = pandas.concat([options["data"], added_rows], ignore_index=True)
        with tempfile.TemporaryDirectory() as scratch:
            result = fix(
                MODEL,
                output=scratch,
                methods="plain",
                passes=EPOCHS,
                seed=seed,
                predictions=path.with_suffix(".jsonl") if added_rows is None else None,
                quiet=True,
                **options | {"data": data},
            )
        write_text(path, result.model_dump_json())
    return Fix.model_validate_json(path.read_text(encoding="utf-8"))


def pick_rows(options: dict[str, Any], predictions_path: Path, pool: pandas.DataFrame) -> pandas.DataFrame:
    """Run `predict`, anchored on a classifier's test predictions. Return the rows that it picks."""
    check_options = {key: options[key] for key in ("spurious_column", "positive", "near_copies")}
    anchor = check(data=predictions_path, prediction_column="prediction", quiet=True, **check_options)
    with tempfile.TemporaryDirectory() as scratch:
        picked_path = Path(scratch, "rows.jsonl")
        predict(
            MODEL,
            anchor=anchor,
            pool=pool[["text", "shortcut"]],
            to_label=picked_path,
            label_rows=ADDED_ROWS,
            workers=1,
            quiet=True,
            **options,
        )
        picked_texts = pandas.read_json(picked_path, lines=True, dtype=False).text
    return pool[pool.text.isin(picked_texts)]


def run_case(table: RealTable, seed: int, arguments: argparse.Namespace) -> CaseResult:
    options = source_proportion_options(arguments.folder, table, TRAIN_ROWS)
    unused = unused_rows(arguments.folder, table, options["data"])
    pool = draw_pool(unused, table, seed)
    stem = f"{table.name}-{seed}"
    before = load_or_train(arguments.output / f"{stem}.json", options, None, seed).methods["plain"]
    picked_rows = pick_rows(options, arguments.output / f"{stem}.jsonl", pool)

    additions = {
        "picked": picked_rows,
        "random": pool.sample(ADDED_ROWS, random_state=seed),
    }
    after = {
        name: load_or_train(arguments.output / f"{stem}-{name}.json", options, rows, seed).methods["plain"]
        for name, rows in additions.items()
    }
    return CaseResult(
        before.worst_accuracy,
        after["picked"].worst_accuracy,
        after["random"].worst_accuracy,
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="the folder of real tables")
    parser.add_argument("--seeds", type=int, nargs="+", default=[1, 2])
    parser.add_argument("--output", type=Path, default=Path("results/rows-to-label"))
    arguments = parser.parse_args()
    print("| Table | Worst before | With 100 picked | With 100 at random |")
    for table in TABLES:
        if table.name in TABLE_NAMES:
            results = [run_case(table, seed, arguments) for seed in arguments.seeds]
            cells = [f"{100 * fmean(column):.1f}" for column in zip(*results, strict=True)]
            print(f"| `{table.name}` |", " | ".join(cells), "|", flush=True)


if __name__ == "__main__":
    main()

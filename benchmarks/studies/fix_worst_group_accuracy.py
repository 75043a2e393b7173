"""Measure what `fix` gains in worst-group accuracy on real data, and what it costs in overall accuracy.

Each table is subsampled to the proportions of its public dataset. The cases were chosen in advance: eight
tables, with the default methods. Each result is saved in the output folder, so the same command resumes after
an interruption.

docs/fix.md reports the results.
"""

import argparse
import tempfile
from collections.abc import Sequence
from fnmatch import fnmatch
from pathlib import Path
from statistics import mean
from typing import Any, NamedTuple

import numpy as np
from real_tables import TABLES, RealTable, source_proportion_options, whole_file_options

from pib_bench import Fix, fix
from pib_bench._util.files import slug, write_text
from pib_bench.data.own_rows import load_own
from pib_bench.data.source import table_source
from pib_bench.results.partitions import PARTITIONS

# Tables on which plain training has a lower worst-group accuracy than this, in percent, get their own mean.
POOR_ACCURACY = 60


class TableRun(NamedTuple):
    """The result of `fix` on one table, with one seed."""

    table: RealTable
    result: Fix


def data_options(folder: Path, table: RealTable, train_rows: int) -> dict[str, Any]:
    """Subsample a table, and restore its groups of related rows, which `last_layer` and the intervals use."""
    options = source_proportion_options(folder, table, train_rows)
    file_options = whole_file_options(folder, table)
    whole_table = load_own(table_source(file_options["data"], file_options))
    group_by_text = {placed.text: placed.group for placed in whole_table.placed}
    data = options["data"].assign(group=options["data"]["text"].map(group_by_text))
    return options | {"data": data, "group_column": "group"}


def result_path(table: RealTable, seed: int, arguments: argparse.Namespace) -> Path:
    return arguments.output / f"{slug(arguments.model)}-{table.name}-{arguments.train_rows}-{seed}.json"


def load_or_run_fix(table: RealTable, seed: int, arguments: argparse.Namespace) -> Fix:
    path = result_path(table, seed, arguments)
    if not path.exists():
        options = data_options(arguments.folder, table, arguments.train_rows)
        with tempfile.TemporaryDirectory() as scratch:
            result = fix(
                arguments.model, output=scratch, methods=arguments.methods, seed=seed, quiet=True, **options
            )
        write_text(path, result.model_dump_json(indent=2))
    return Fix.model_validate_json(path.read_text(encoding="utf-8"))


def worst_and_overall_accuracy(run: TableRun, method: str) -> tuple[float, float]:
    """Return the worst-group test accuracy, and the overall one at the source's proportions, in percent.

    Besides a method of `fix`, `method` may be `TF-IDF` for its baseline, or `saved` for its default choice.
    """
    if method == "TF-IDF":
        scores = run.result.baseline
    elif method == "saved":
        scores = run.result.methods[run.result.chosen]
    else:
        scores = run.result.methods[method]
    partition_scores = [scores.partitions[partition] for partition in PARTITIONS]
    expected_correct = sum(
        source_rows * (measured.correct / measured.rows)
        for source_rows, measured in zip(run.table.counts, partition_scores, strict=True)
    )
    return 100 * scores.worst_accuracy, 100 * expected_correct / sum(run.table.counts)


def print_mean_row(title: str, runs: list[TableRun], methods: Sequence[str]) -> None:
    cells = []
    for method in methods:
        worst, overall = np.mean([worst_and_overall_accuracy(run, method) for run in runs], axis=0)
        cells.append(f"{worst:.1f} / {overall:.1f}")
    print(f"| {title} |", " | ".join(cells), "|")


def print_results(runs: list[TableRun]) -> None:
    methods = ["TF-IDF", *(runs[0].result.methods if runs else ()), "saved"]
    print("| Table | Runs |", " | ".join(methods), "|")
    runs_by_table: dict[RealTable, list[TableRun]] = {}
    for run in runs:
        runs_by_table.setdefault(run.table, []).append(run)
    poor_runs = []
    for table, table_runs in runs_by_table.items():
        print_mean_row(f"`{table.name}` | {len(table_runs)}", table_runs, methods)
        if mean(worst_and_overall_accuracy(run, "plain")[0] for run in table_runs) < POOR_ACCURACY:
            poor_runs += table_runs
    if poor_runs:
        print_mean_row(f"Where `plain` is under {POOR_ACCURACY}% | {len(poor_runs)}", poor_runs, methods)
    if runs:
        print_mean_row(f"All | {len(runs)}", runs, methods)
    print("Epochs:", [run.result.settings.passes for run in runs])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="the folder of real tables")
    parser.add_argument("--model", default="sentence-transformers/all-MiniLM-L6-v2")
    parser.add_argument("--train-rows", type=int, default=1280)
    parser.add_argument("--seeds", type=int, nargs="+", default=[1, 2, 3])
    parser.add_argument("--methods", help="other methods than the default ones. Give another --output too.")
    parser.add_argument("--tables", default="*", help="a glob for the tables' names")
    parser.add_argument(
        "--so-far", action="store_true", help="summarise the saved results, and train nothing"
    )
    parser.add_argument("--output", type=Path, default=Path("results/fix"))
    arguments = parser.parse_args()

    tables = [table for table in TABLES if fnmatch(table.name, arguments.tables)]
    runs = []
    for seed in arguments.seeds:
        for table in tables:
            if not arguments.so_far or result_path(table, seed, arguments).exists():
                runs.append(TableRun(table, load_or_run_fix(table, seed, arguments)))
    print_results(runs)


if __name__ == "__main__":
    main()

"""What does `fix` gain on the worst partition of real tables at their sources' proportions? At what cost?

The cases were fixed beforehand: eight tables and three seeds with the default methods, and the first seed
with `balanced` and `last_layer` too. Results are kept in the output folder, so the command goes on after a
stop.
"""

import argparse
import tempfile
from collections.abc import Sequence
from fnmatch import fnmatch
from pathlib import Path
from statistics import mean
from typing import Any

import numpy as np
from real_tables import TABLES, RealTable, as_filed, at_source_proportions

from pib_bench import Fix, fix
from pib_bench._util.files import slug, write_text
from pib_bench.data.own_rows import load_own
from pib_bench.data.source import table_source
from pib_bench.results.partitions import PARTITIONS
from pib_bench.shortcuts.fix.methods import choose
from pib_bench.shortcuts.fix.result import DEFAULT_METHODS

POOR = 60
OTHERS = ("balanced", "last_layer")


def data_options(folder: Path, table: RealTable, train_rows: int) -> dict[str, Any]:
    """Thin a table, and give its rows their groups back, which the last layer and the intervals heed."""
    options = at_source_proportions(folder, table, train_rows)
    given = as_filed(folder, table)
    groups = {placed.text: placed.group for placed in load_own(table_source(given["data"], given)).placed}
    data = options["data"].assign(group=options["data"]["text"].map(groups))
    return options | {"data": data, "group_column": "group"}


def path_of(table: RealTable, seed: int, arguments: argparse.Namespace) -> Path:
    return arguments.output / f"{slug(arguments.model)}-{table.name}-{arguments.train_rows}-{seed}.json"


def measure(table: RealTable, seed: int, arguments: argparse.Namespace) -> Fix:
    if not (path := path_of(table, seed, arguments)).exists():
        options = data_options(arguments.folder, table, arguments.train_rows)
        methods = [*DEFAULT_METHODS, *(OTHERS if seed == 1 else ())]
        with tempfile.TemporaryDirectory() as scratch:
            found = fix(arguments.model, output=scratch, methods=methods, seed=seed, quiet=True, **options)
        write_text(path, found.model_dump_json(indent=2))
    return Fix.model_validate_json(path.read_text(encoding="utf-8"))


def figures(table: RealTable, found: Fix, method: str) -> tuple[float, float]:
    """Return the worst partition's accuracy, and the overall one at the source's proportions, in points."""
    if method == "saved":
        # No method's training depends on the others, so this is what the defaults save.
        scores = {
            name: (one.validation_score, one.validation_accuracy)
            for name in DEFAULT_METHODS
            if (one := found.methods[name])
        }
        method = choose(scores, found.methods["plain"].validation_accuracy - found.settings.max_loss)
    result = found.baseline if method == "TF-IDF" else found.methods[method]
    accuracies = [result.partitions[part].correct / result.partitions[part].rows for part in PARTITIONS]
    overall = sum(rows * accuracy for rows, accuracy in zip(table.counts, accuracies, strict=True))
    return 100 * result.worst_accuracy, 100 * overall / sum(table.counts)


def line(title: str, results: list[tuple[RealTable, Fix]], methods: Sequence[str]) -> None:
    means = (np.mean([figures(*result, method) for result in results], axis=0) for method in methods)
    print(f"| {title} |", " | ".join("{:.1f} / {:.1f}".format(*mean) for mean in means), "|")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="holds the tables")
    parser.add_argument("--model", default="sentence-transformers/all-MiniLM-L6-v2")
    parser.add_argument("--train-rows", type=int, default=1280)
    parser.add_argument("--seeds", type=int, nargs="+", default=[1, 2, 3])
    parser.add_argument("--tables", default="*", help="a glob")
    parser.add_argument("--so-far", action="store_true", help="sum up what is kept, and train nothing")
    parser.add_argument("--output", type=Path, default=Path("results/fix"))
    arguments = parser.parse_args()

    tables = [table for table in TABLES if fnmatch(table.name, arguments.tables)]
    results = [
        (table, measure(table, seed, arguments))
        for seed in arguments.seeds
        for table in tables
        if not arguments.so_far or path_of(table, seed, arguments).exists()
    ]
    methods = ["TF-IDF", "plain", "control", "offset", "saved"]
    print("| Table | Runs |", " | ".join(methods), "|")
    by_table = {table: [one for one in results if one[0] == table] for table, _ in results}
    for table, some in by_table.items():
        line(f"`{table.name}` | {len(some)}", some, methods)
    poor = [
        one
        for some in by_table.values()
        for one in some
        if mean(figures(*r, "plain")[0] for r in some) < POOR
    ]
    for title, some in ((f"Where `plain` is under {POOR}%", poor), ("All", results)):
        if some:
            line(f"{title} | {len(some)}", some, methods)
    if first := [one for one in results if one[1].settings.seed == 1]:
        print("\n| Seed 1 |", " | ".join(methods := ["plain", "offset", *OTHERS]), "|")
        line("All", first, methods)
    print("Passes:", [found.settings.passes for _, found in results])


if __name__ == "__main__":
    main()

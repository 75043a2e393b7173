"""What does `fix` gain on the worst partition of real tables at their sources' proportions? At what cost?

The target: where plain training's worst partition is under 60%, gain 20 points there on average.
Each table's result is kept in the output folder, so the same command goes on after a stop.
"""

import argparse
import tempfile
from pathlib import Path
from statistics import mean
from typing import Any

from real_tables import TABLES, RealTable, as_filed, at_source_proportions

from pib_bench import Fix, fix
from pib_bench._util.files import slug, write_text
from pib_bench.schema.partitions import PARTITIONS
from pib_bench.shortcuts.fix.result import Method
from pib_bench.tables.own_rows import load_own
from pib_bench.tables.source import table_source

POOR = 0.6


def data_options(folder: Path, table: RealTable, train_rows: int) -> dict[str, Any]:
    """Thin a table, and give its rows their groups back, which the last layer and the intervals heed."""
    options = at_source_proportions(folder, table, train_rows)
    given = as_filed(folder, table)
    groups = {placed.text: placed.group for placed in load_own(table_source(given["data"], given)).placed}
    data = options["data"].assign(group=options["data"]["text"].map(groups))
    return options | {"data": data, "group_column": "group"}


def measure(table: RealTable, arguments: argparse.Namespace) -> Fix:
    name = f"{slug(arguments.model)}-{table.name}-{arguments.train_rows}-{arguments.seed}.json"
    if not (path := arguments.output / name).exists():
        options = data_options(arguments.folder, table, arguments.train_rows)
        with tempfile.TemporaryDirectory() as scratch:
            found = fix(arguments.model, output=scratch, seed=arguments.seed, quiet=True, **options)
        write_text(path, found.model_dump_json(indent=2))
    return Fix.model_validate_json(path.read_text(encoding="utf-8"))


def figures(table: RealTable, found: Fix, method: Method) -> tuple[float, float]:
    """Return the worst partition's accuracy, and the overall one at the source's proportions, in points."""
    result = found.methods[method]
    accuracies = [result.partitions[part].correct / result.partitions[part].rows for part in PARTITIONS]
    overall = sum(rows * accuracy for rows, accuracy in zip(table.counts, accuracies, strict=True))
    return 100 * result.worst_accuracy, 100 * overall / sum(table.counts)


def line(table: RealTable, found: Fix) -> str:
    methods = ["{:.1f} / {:.1f}".format(*figures(table, found, method)) for method in found.methods]
    change = found.methods[found.chosen].worst_change
    ends = (change.difference, *change.interval) if change else ()
    gain = "{:+.1f} ({:+.1f} to {:+.1f})".format(*(100 * end for end in ends)) if change else "0"
    cost = figures(table, found, found.chosen)[1] - figures(table, found, "plain")[1]
    rows = f"{sum(found.rows['train'].values()):,}"
    return f"| {' | '.join([f'`{table.name}`', rows, *methods, f'`{found.chosen}`', gain, f'{cost:+.1f}'])} |"


def summary(title: str, results: dict[RealTable, Fix]) -> None:
    print(f"\n{title} ({len(results)}), mean change from plain in points:")
    for method in ("chosen", "balanced", "last_layer") if results else ():
        pairs = [
            (
                figures(table, found, found.chosen if method == "chosen" else method),
                figures(table, found, "plain"),
            )
            for table, found in results.items()
        ]
        worst, overall = (mean(after[n] - before[n] for after, before in pairs) for n in (0, 1))
        print(f"  {method}: worst partition {worst:+.1f}, overall {overall:+.1f}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="holds the tables")
    parser.add_argument("--model", default="sentence-transformers/all-MiniLM-L6-v2")
    parser.add_argument("--train-rows", type=int, default=1280)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--output", type=Path, default=Path("results/fix"))
    arguments = parser.parse_args()

    print("| Table | Training rows | `plain` | `balanced` | `last_layer` | Chosen | Worst | Overall |")
    print("|---" * 8 + "|")
    results = {}
    for table in TABLES:
        results[table] = measure(table, arguments)
        print(line(table, results[table]), flush=True)
    poor = {table: found for table, found in results.items() if found.methods["plain"].worst_accuracy < POOR}
    summary(f"Tables where plain's worst partition is under {POOR:.0%}", poor)
    summary("All tables", results)


if __name__ == "__main__":
    main()

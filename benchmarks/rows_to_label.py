"""Do the rows that `predict` picks from a pool help the worst partition more than rows drawn at random?

The cases were fixed beforehand: the three tables on which plain training does worst, cut to 640 training rows
so that a pool at the source's proportions is left. Its labels are hidden from `predict`. A fourth training
gets twice the rows of the worst kind, to test that forecast. Results are kept, so the command goes on after a
stop.
"""

import argparse
import math
import tempfile
from pathlib import Path
from statistics import fmean
from typing import Any

import pandas
from real_tables import TABLES, RealTable, as_filed, at_source_proportions

from pib_bench import Fix, check, fix, predict
from pib_bench._util.files import write_text
from pib_bench.data.own_rows import load_own
from pib_bench.data.source import table_source
from pib_bench.results.accuracy import COUNTERPARTS
from pib_bench.results.partitions import PARTITIONS, TRUTH

MODEL = "sentence-transformers/all-MiniLM-L6-v2"
NAMES = ("banking_card_word", "goemotions_curiosity_qmark", "goemotions_amusement_lol")
TRAIN_ROWS, ADDED, PASSES = 640, 100, 4


def spare_rows(folder: Path, table: RealTable, used: pandas.DataFrame) -> pandas.DataFrame:
    given, taken = as_filed(folder, table), set(used.text)
    rows = [
        (placed.text, *map(int, TRUTH[placed.partition]), "train", placed.partition)
        for placed in load_own(table_source(given["data"], given)).placed
        if placed.text not in taken
    ]
    return pandas.DataFrame(rows, columns=[*used.columns, "partition"])


def pool_of(spare: pandas.DataFrame, table: RealTable, seed: int) -> pandas.DataFrame:
    """Draw as many rows as can keep the source's proportions."""
    parts = {part: spare[spare.partition == part] for part in PARTITIONS}
    scale = min(len(parts[part]) / rows for part, rows in zip(PARTITIONS, table.counts, strict=True))
    sizes = dict(zip(PARTITIONS, (int(scale * rows) for rows in table.counts), strict=True))
    return pandas.concat(parts[part].sample(size, random_state=seed) for part, size in sizes.items())


def trained(path: Path, options: dict[str, Any], added: pandas.DataFrame | None, seed: int) -> Fix:
    if not path.exists():
        data = pandas.concat([options["data"], added], ignore_index=True)
        with tempfile.TemporaryDirectory() as scratch:
            found = fix(
                MODEL,
                output=scratch,
                methods="plain",
                passes=PASSES,
                seed=seed,
                predictions=None if added is not None else path.with_suffix(".jsonl"),
                quiet=True,
                **options | {"data": data},
            )
        write_text(path, found.model_dump_json())
    return Fix.model_validate_json(path.read_text(encoding="utf-8"))


def one_case(table: RealTable, seed: int, arguments: argparse.Namespace) -> list[float]:
    """Return the worst accuracy before, with picked rows and with random ones, a forecast and its truth."""
    options = at_source_proportions(arguments.folder, table, TRAIN_ROWS)
    spare = spare_rows(arguments.folder, table, options["data"])
    pool, stem = pool_of(spare, table, seed), f"{table.name}-{seed}"
    before = trained(arguments.output / f"{stem}.json", options, None, seed).methods["plain"]
    tested = {key: options[key] for key in ("spurious_column", "positive", "near_copies")}
    measured = check(
        data=arguments.output / f"{stem}.jsonl", prediction_column="prediction", quiet=True, **tested
    )
    with tempfile.TemporaryDirectory() as scratch:
        path, hidden = Path(scratch, "rows.jsonl"), pool[["text", "shortcut"]]
        said = predict(
            MODEL,
            anchor=measured,
            pool=hidden,
            to_label=path,
            label_rows=ADDED,
            workers=1,
            quiet=True,
            **options,
        )
        picked = pool[pool.text.isin(pandas.read_json(path, lines=True, dtype=False).text)]
    kind = min(COUNTERPARTS, key=lambda part: before.partitions[part].accuracy)
    steps = (one for one in said.models[0].tasks["own-data"].rows_to_add if one.kind == kind)
    # A model that may be guessing gets no forecast.
    doubled = next(((one.error, *one.interval) for one in steps), [math.nan] * 3)
    rows_now = load_own(table_source(options["data"], options)).rows.task.table.rows[kind]
    more = spare[spare.partition == kind].sample(rows_now, random_state=seed)
    arms = {"picked": picked, "random": pool.sample(ADDED, random_state=seed), "doubled": more}
    after = {
        name: trained(arguments.output / f"{stem}-{name}.json", options, rows, seed).methods["plain"]
        for name, rows in arms.items()
    }
    worst = [one.worst_accuracy for one in (before, after["picked"], after["random"])]
    return [*worst, *doubled, 1 - after["doubled"].partitions[kind].accuracy]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="holds the tables")
    parser.add_argument("--seeds", type=int, nargs="+", default=[1, 2])
    parser.add_argument("--output", type=Path, default=Path("results/rows-to-label"))
    arguments = parser.parse_args()
    print(
        "| Table | Worst before | With 100 picked | With 100 at random | Error forecast with twice the rows "
        "| From | To | Measured |"
    )
    for table in (one for one in TABLES if one.name in NAMES):
        cases = [one_case(table, seed, arguments) for seed in arguments.seeds]
        print(
            f"| `{table.name}` |",
            " | ".join(f"{100 * fmean(one):.1f}" for one in zip(*cases, strict=True)),
            "|",
            flush=True,
        )


if __name__ == "__main__":
    main()

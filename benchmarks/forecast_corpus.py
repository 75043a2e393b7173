"""Rebuild the corpus of real sweeps that the forecast for tables is fitted on, and refit it.

The cases were fixed before any was run.
A model's tables that the corpus holds already are skipped.
"""

import argparse
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

from real_tables import STRONG, TABLES, as_filed, at_proportions, at_source_proportions, sst2

from pib_bench import load_protocol
from pib_bench.data.own_rows import load_own
from pib_bench.data.selection import Selection
from pib_bench.data.source import table_source
from pib_bench.data.table_mix import TableMixes
from pib_bench.executors.choice import choose_executor
from pib_bench.forecast.frozen_head import HeadSweep, sweep_conditions, sweep_jobs
from pib_bench.forecast.table_fit import TABLE_FIT_PATH, Cell, fit_tables
from pib_bench.models.backbone import ModelSpec
from pib_bench.results.accuracy import COUNTERPARTS
from pib_bench.results.protocol import ModelKind
from pib_bench.results.scoring import score
from pib_bench.runs.job import Job
from pib_bench.runs.table_sweep import mixes_of
from pib_bench.session import Session

CORPUS = Path(__file__).with_name("forecast_corpus.jsonl")
SETTINGS = load_protocol("quick").settings_for("encoder", table=True)
_LEAST_RATES = 4


class Sweep(NamedTuple):
    """A table's jobs, and the one at its own rate with another seed."""

    source: str
    table: str
    mixes: TableMixes
    jobs: list[Job]
    again: Job

    @property
    def own(self) -> int:
        return [job.id.rate for job in self.jobs].index(self.mixes.own_rate)


def tables(folder: Path, sentences: Path) -> Iterator[tuple[str, str, dict[str, Any]]]:
    """Take the tables in turn at their source's proportions, with a strong shortcut, and as filed."""
    shapes = (
        at_source_proportions,
        lambda *table: at_proportions(*table, STRONG, SETTINGS.train_rows),
        as_filed,
    )
    for number, table in enumerate(TABLES):
        yield table.source, table.name, shapes[number % len(shapes)](folder, table)
    yield "SST-2", "sst2_negation", sst2(sentences)


def sweep_of_table(source: str, name: str, keywords: dict[str, Any], kind: ModelKind) -> Sweep:
    """Take the rates of `evaluate`, and add a quarter of the own rate where those are under four."""
    own = load_own(table_source(keywords["data"], keywords))
    conditions = sweep_conditions(own, kind, SETTINGS.train_rows)
    mixes, protocol = mixes_of(conditions), conditions.protocol
    added = [round(mixes.own_rate * mixes.size / 4) / mixes.size] * (len(protocol.rates) < _LEAST_RATES)

    def jobs(**changes: object) -> list[Job]:
        return sweep_jobs(own, conditions._replace(protocol=protocol.model_copy(update=changes)))

    (again,) = jobs(rates=[mixes.own_rate], seeds=[2])
    return Sweep(source, name, mixes, jobs(rates=sorted(protocol.rates + added)), again)


def measure(session: Session, sweep: Sweep, noise: bool) -> Iterator[Cell]:
    (learning_rate,) = SETTINGS.learning_rates

    def errors(job: Job) -> dict[Any, float]:
        (run,) = session.run_jobs([job], learning_rate)
        return score(run.confusion).errors

    found = HeadSweep(sweep.jobs).run(session)
    runs = session.run_jobs(sweep.jobs, learning_rate)
    again = errors(sweep.again) if noise else {}
    for number, (job, run) in enumerate(zip(sweep.jobs, runs, strict=True)):
        for kind in COUNTERPARTS:
            yield Cell(
                source=sweep.source,
                table=sweep.table,
                model=session.backbone.info.name,
                kind=kind,
                rate=job.id.rate,
                own_rate=sweep.mixes.own_rate,
                head=found.errors[number][kind],
                error=score(run.confusion).errors[kind],
                second_seed_error=again.get(kind) if number == sweep.own else None,
            )


def read_corpus() -> list[Cell]:
    return list(map(Cell.model_validate_json, CORPUS.read_text().splitlines())) if CORPUS.exists() else []


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tables", type=Path, help="the folder of real tables")
    parser.add_argument("--sst2", type=Path)
    parser.add_argument("--workers", type=int)
    parser.add_argument("--noise", action="store_true", help="repeat each own rate with a second seed")
    parser.add_argument("model", nargs="?", help="whose cells to measure. Without one, refit the forecast")
    given = parser.parse_args()
    if given.model is None:
        fit = fit_tables(read_corpus(), SETTINGS.train_rows).model_dump_json(indent=1)
        TABLE_FIT_PATH.write_text(fit + "\n")
        print(fit)
        return
    spec = ModelSpec(given.model, truncate=True)
    session = Session(spec, Selection([]), choose_executor("local", "auto"), given.workers)
    done = {cell.table for cell in read_corpus() if cell.model == given.model}
    with session.keeping_workers():
        for source, name, keywords in tables(given.tables, given.sst2):
            if name not in done:
                sweep = sweep_of_table(source, name, keywords, session.backbone.info.kind)
                cells = [
                    c.model_dump_json(exclude_defaults=True) for c in measure(session, sweep, given.noise)
                ]
                with CORPUS.open("a") as file:
                    file.write("\n".join(cells) + "\n")


if __name__ == "__main__":
    main()

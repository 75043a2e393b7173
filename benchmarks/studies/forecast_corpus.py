"""Measure the data that `predict`'s forecast for tables is fitted on, or refit that forecast.

Given a model, it trains on nine real tables at several fractions of counterexamples, both by fine-tuning and
with a linear classifier on frozen features. It appends the errors to `data/forecast_corpus.jsonl`, and skips
the tables that this corpus already has for the model. The tables were chosen before any was run.
Without a model, it rewrites the package's `table_fit.json` from the corpus, and prints the held-out accuracy.

docs/predict.md reports the results.
"""

import argparse
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

from real_tables import (
    STRONG_SHORTCUT,
    TABLES,
    source_proportion_options,
    sst2_options,
    subsample_options,
    whole_file_options,
)

from pib_bench import load_protocol
from pib_bench.data.own_rows import load_own
from pib_bench.data.selection import TaskSelection
from pib_bench.data.source import table_source
from pib_bench.executors import choose_executor
from pib_bench.forecast.frozen_head import HeadSweep, head_conditions, jobs_for_rates
from pib_bench.forecast.table_forecast import TABLE_FIT_PATH, CorpusRecord, fit_table_forecast
from pib_bench.models.backbone import ModelSpec
from pib_bench.results.partitions import score_confusion
from pib_bench.results.protocol import ModelKind
from pib_bench.results.user_table import COUNTERPARTS
from pib_bench.runs.job import Job
from pib_bench.runs.table_sweep import mixes_of
from pib_bench.session import Session

CORPUS_PATH = Path(__file__).parent / "data/forecast_corpus.jsonl"
TABLE_SETTINGS = load_protocol("quick").settings_for("encoder", table=True)
MIN_RATES = 4


class CorpusTable(NamedTuple):
    """One of the corpus's tables: its public dataset, its name, and the pib-bench options that read it."""

    source: str
    name: str
    options: dict[str, Any]


class TableJobs(NamedTuple):
    """The training jobs for one table.

    Attributes:
        own_rate: The fraction of counterexamples in the table as it is.
        jobs: A job for each fraction of counterexamples, including `own_rate`.
        second_seed_job: The job at `own_rate` with another seed, which measures the noise.
    """

    own_rate: float
    jobs: list[Job]
    second_seed_job: Job


def corpus_tables(folder: Path, sst2_path: Path) -> Iterator[CorpusTable]:
    """Yield the real tables and SST-2.

    To vary the shortcut's strength, the real tables rotate through three forms: at their public dataset's
    proportions, with only 4% counterexamples, and as the whole file.
    """
    for index, table in enumerate(TABLES):
        if index % 3 == 0:
            options = source_proportion_options(folder, table)
        elif index % 3 == 1:
            options = subsample_options(folder, table, STRONG_SHORTCUT, TABLE_SETTINGS.train_rows)
        else:
            options = whole_file_options(folder, table)
        yield CorpusTable(table.source, table.name, options)
    yield CorpusTable("SST-2", "sst2_negation", sst2_options(sst2_path))


def plan_table_jobs(options: dict[str, Any], model_kind: ModelKind) -> TableJobs:
    """Make a job for each fraction of counterexamples that `evaluate` would train a table with.

    If there are fewer than four, a quarter of the table's own fraction is added.
    """
    table = load_own(table_source(options["data"], options))
    conditions = head_conditions(table, model_kind, TABLE_SETTINGS.train_rows)
    mixes = mixes_of(conditions)
    rates = list(conditions.protocol.rates)
    if len(rates) < MIN_RATES:
        rates.append(round(mixes.own_rate * mixes.size / 4) / mixes.size)

    def jobs_with(**protocol_changes: object) -> list[Job]:
        protocol = conditions.protocol.model_copy(update=protocol_changes)
        return jobs_for_rates(table, conditions._replace(protocol=protocol))

    (second_seed_job,) = jobs_with(rates=[mixes.own_rate], seeds=[2])
    return TableJobs(mixes.own_rate, jobs_with(rates=sorted(rates)), second_seed_job)


def measure_table(session: Session, table: CorpusTable, with_second_seed: bool) -> Iterator[CorpusRecord]:
    """Yield the errors of a frozen classifier and of fine-tuning, by rate and kind of counterexample."""
    (learning_rate,) = TABLE_SETTINGS.learning_rates
    own_rate, jobs, second_seed_job = plan_table_jobs(table.options, session.backbone.info.kind)
    own_rate_index = [job.id.rate for job in jobs].index(own_rate)
    head = HeadSweep(jobs).run(session)
    runs = session.run_jobs(jobs, learning_rate)
    second_seed_errors = {}
    if with_second_seed:
        (second_seed_run,) = session.run_jobs([second_seed_job], learning_rate)
        second_seed_errors = score_confusion(second_seed_run.confusion).errors
    for index, (job, run) in enumerate(zip(jobs, runs, strict=True)):
        for kind in COUNTERPARTS:
            yield CorpusRecord(
                source=table.source,
                table=table.name,
                model=session.backbone.info.name,
                kind=kind,
                rate=job.id.rate,
                own_rate=own_rate,
                head=head.errors[index][kind],
                error=score_confusion(run.confusion).errors[kind],
                second_seed_error=second_seed_errors.get(kind) if index == own_rate_index else None,
            )


def read_corpus() -> list[CorpusRecord]:
    if not CORPUS_PATH.exists():
        return []
    return [CorpusRecord.model_validate_json(line) for line in CORPUS_PATH.read_text().splitlines()]


def extend_corpus(arguments: argparse.Namespace) -> None:
    spec = ModelSpec(arguments.model, truncate=True)
    session = Session(spec, TaskSelection([]), choose_executor("local", "auto"), arguments.workers)
    finished_tables = {record.table for record in read_corpus() if record.model == arguments.model}
    with session.reusing_workers():
        for table in corpus_tables(arguments.tables, arguments.sst2):
            if table.name in finished_tables:
                continue
            records = measure_table(session, table, arguments.noise)
            lines = [record.model_dump_json(exclude_defaults=True) for record in records]
            with CORPUS_PATH.open("a") as file:
                file.write("\n".join(lines) + "\n")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tables", type=Path, help="the folder of real tables")
    parser.add_argument("--sst2", type=Path, help="the file of SST-2's training sentences")
    parser.add_argument("--workers", type=int)
    parser.add_argument("--noise", action="store_true", help="repeat each unchanged table with a second seed")
    parser.add_argument("model", nargs="?", help="the model to measure; without one, refit the forecast")
    arguments = parser.parse_args()
    if arguments.model is None:
        fit_json = fit_table_forecast(read_corpus(), TABLE_SETTINGS.train_rows).model_dump_json(indent=1)
        TABLE_FIT_PATH.write_text(fit_json + "\n")
        print(fit_json)
    else:
        extend_corpus(arguments)


if __name__ == "__main__":
    main()

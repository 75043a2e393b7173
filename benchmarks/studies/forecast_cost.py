"""Count the work of `predict` as a fraction of that of `evaluate`, on real tables and on the grammar tasks.

Work is the number of rows trained on, plus a third of the rows that are only scored. Nothing is run: the rows
are counted from the planned jobs for a table, and from the leaderboard's entries for the grammar tasks.

docs/predict.md reports the results.
"""

import argparse
from pathlib import Path
from typing import Any

from forecast_corpus import TABLE_SETTINGS, corpus_tables

from pib_bench import load_protocol, read_entry
from pib_bench.data.own_rows import load_own
from pib_bench.data.source import table_source
from pib_bench.forecast.codelengths import count_early_batches
from pib_bench.forecast.frozen_head import HeadSweep, head_conditions, jobs_for_rates
from pib_bench.forecast.grammar_forecast import load_grammar_fit
from pib_bench.results.entry import Cost, Entry
from pib_bench.results.partitions import CORE_PARTITIONS
from pib_bench.results.records import RunRecord
from pib_bench.runs.calibration import CALIBRATION
from pib_bench.runs.job import Job
from pib_bench.runs.plan import SCORING_COST
from pib_bench.runs.probe import S_PROBE, T_PROBE
from pib_bench.runs.registry import KINDS, make_job, task_runs
from pib_bench.tasks.sampling import texts_for_probing
from pib_bench.training.frozen_probes import PARTITION_ROWS

ENTRIES_FOLDER = Path(__file__).parents[2] / "leaderboard/entries"


def work_in_rows(item: Job | RunRecord | Cost) -> float:
    """Return the work of a planned job, a finished run or a whole entry, as a number of training rows."""
    row_counts = KINDS[item.id.kind].workload(item) if isinstance(item, Job) else item
    return row_counts.trained_rows + SCORING_COST * row_counts.scored_rows


def fraction_on_table(options: dict[str, Any]) -> float:
    """Return the work of `predict` over that of `evaluate` for a table. `predict` only embeds its texts."""
    table = load_own(table_source(options["data"], options))
    protocol = head_conditions(table, "encoder", TABLE_SETTINGS.train_rows).protocol
    runs = task_runs(protocol, "encoder", table.rows.task.name, table.rows.task)
    evaluate_work = sum(work_in_rows(make_job(run, table.rows, protocol, "encoder")) for run in runs)
    head_texts = HeadSweep(jobs_for_rates(table, head_conditions(table, "encoder"))).texts()
    embedded_rows = len(head_texts) + len(texts_for_probing(table.rows, PARTITION_ROWS))
    return SCORING_COST * embedded_rows / evaluate_work


def fraction_on_tasks(entry: Entry) -> float:
    """Return the work of `predict` over that of `evaluate` for an entry's model and tasks."""
    settings = entry.protocol.settings_for(entry.model.kind)
    probe_runs = [run for run in entry.runs if run.kind in (S_PROBE.name, T_PROBE.name)]
    early_probe_rows = sum(sum(run.block_rows[: count_early_batches(run, settings)]) for run in probe_runs)
    calibration_work = sum(work_in_rows(run) for run in entry.runs if run.kind == CALIBRATION.name)
    embedded_rows = len(entry.tasks) * len(CORE_PARTITIONS) * PARTITION_ROWS
    return (calibration_work + early_probe_rows + SCORING_COST * embedded_rows) / work_in_rows(entry.cost)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tables", type=Path, help="the folder of real tables")
    parser.add_argument("sst2", type=Path, help="the file of SST-2's training sentences")
    arguments = parser.parse_args()
    for table in corpus_tables(arguments.tables, arguments.sst2):
        print(f"{table.name}: {fraction_on_table(table.options):.2f}")
    forecast_protocol = load_protocol(load_grammar_fit().protocol)
    for path in sorted(ENTRIES_FOLDER.glob("*.json")):
        entry = read_entry(path)
        if entry.protocol == forecast_protocol:
            print(f"{path.stem}: {fraction_on_tasks(entry):.2f}")


if __name__ == "__main__":
    main()

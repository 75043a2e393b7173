"""Count the work of `predict` as a share of `evaluate`'s, in rows trained and a third of the rows scored."""

import argparse
from pathlib import Path

from forecast_corpus import SETTINGS, tables

from pib_bench import load_protocol, read_entry
from pib_bench.data.own_rows import load_own
from pib_bench.data.source import table_source
from pib_bench.forecast.frozen_head import HeadSweep, sweep_conditions, sweep_jobs
from pib_bench.forecast.grammar_fit import shipped_fit
from pib_bench.forecast.tuned_probes import early_blocks
from pib_bench.results.entry import Entry
from pib_bench.results.partitions import CORE_PARTITIONS
from pib_bench.results.parts import Cost, RunRecord
from pib_bench.runs.calibration import CALIBRATION
from pib_bench.runs.job import Job
from pib_bench.runs.kinds import KINDS, make_job, task_runs
from pib_bench.runs.plan import SCORING_COST
from pib_bench.runs.probe import S_PROBE, T_PROBE
from pib_bench.tasks.mixes import probed_texts
from pib_bench.training.frozen import PARTITION_ROWS


def work(done: Job | RunRecord | Cost) -> float:
    rows = KINDS[done.id.kind].workload(done) if isinstance(done, Job) else done
    return rows.trained_rows + SCORING_COST * rows.scored_rows


def on_tasks(entry: Entry) -> float:
    settings = entry.protocol.settings_for(entry.model.kind)
    probes = [run for run in entry.runs if run.kind in (S_PROBE.name, T_PROBE.name)]
    coded = sum(sum(run.block_rows[: early_blocks(run, settings)]) for run in probes)
    calibration = sum(work(run) for run in entry.runs if run.kind == CALIBRATION.name)
    frozen = len(entry.tasks) * len(CORE_PARTITIONS) * PARTITION_ROWS
    return (calibration + coded + SCORING_COST * frozen) / work(entry.cost)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tables", type=Path, help="the folder of real tables")
    parser.add_argument("sst2", type=Path)
    given = parser.parse_args()
    for _, name, keywords in tables(given.tables, given.sst2):
        own = load_own(table_source(keywords["data"], keywords))
        conditions = sweep_conditions(own, "encoder", SETTINGS.train_rows)
        runs = task_runs(conditions.protocol, "encoder", own.rows.task.name, own.rows.task)
        whole = sum(work(make_job(run, own.rows, conditions.protocol, "encoder")) for run in runs)
        embedded = HeadSweep(sweep_jobs(own, sweep_conditions(own, "encoder"))).texts()
        print(
            f"{name}: "
            f"{SCORING_COST * (len(embedded) + len(probed_texts(own.rows, PARTITION_ROWS))) / whole:.2f}"
        )
    for path in sorted((Path(__file__).parents[1] / "leaderboard" / "entries").glob("*.json")):
        if (entry := read_entry(path)).protocol == load_protocol(shipped_fit().protocol):
            print(f"{path.stem}: {on_tasks(entry):.2f}")


if __name__ == "__main__":
    main()

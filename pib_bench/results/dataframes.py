"""Convert an entry to tidy pandas tables, which have one observation per row."""

import math
from collections.abc import Iterator
from typing import Any

import pandas

from pib_bench.errors import PibBenchError
from pib_bench.results.entry import Entry
from pib_bench.results.metrics import TaskResult, Verdict
from pib_bench.results.partitions import PARTITIONS, Partition, score_confusion
from pib_bench.results.records import RunRecord

_Row = dict[str, Any]
_NESTED_TASK_FIELDS = {"rates", "counterexamples_needed", "imputed_count", "finding", "other_figures"}
_RATE_FIELDS = {"rate", "counterexamples", "f", "worst_accuracy", "verdict"}
_NESTED_RUN_FIELDS = {
    "block_rows",
    "block_bits",
    "validation_bits_per_row",
    "confusion",
    "predictions",
    "rungs",
}
_NON_NUMERIC_COLUMNS = {"reason", "verdict", "fitted"}


def entry_dataframe(entry: Entry, table: str) -> pandas.DataFrame:
    """Build an entry's `tasks`, `rates` or `runs` table. `Entry.to_pandas` describes them."""
    row_builders = {"tasks": _task_rows, "rates": _rate_rows, "runs": _run_rows}
    if table not in row_builders:
        raise PibBenchError(f"An entry has the tables {', '.join(row_builders)}, and no {table!r}.")
    model_columns = {
        "model": entry.model.name,
        "label": entry.label,
        **entry.model.model_dump(include={"random_init", "lora_rank", "precision"}),
        "protocol": f"{entry.protocol.name}@{entry.protocol.version}",
    }
    rows = [model_columns | row for row in row_builders[table](entry)]
    if not rows:
        return pandas.DataFrame(rows, columns=[*model_columns, "task"])
    frame = pandas.DataFrame(rows)
    # A numeric column that holds only None would get the dtype `object`, which would spread in `concat`.
    empty_columns = [name for name in frame if frame[name].isna().all() and name not in _NON_NUMERIC_COLUMNS]
    return frame.astype(dict.fromkeys(empty_columns, float))


def _task_rows(entry: Entry) -> Iterator[_Row]:
    tasks_in_overall = entry.dataset.grammar_tasks(entry.tasks)
    for name, task in entry.tasks.items():
        ratio = None
        if task.mdl_s_bits is not None and task.mdl_t_bits:
            ratio = task.mdl_s_bits / task.mdl_t_bits
        needed = task.counterexamples_needed
        yield {
            "task": name,
            "in_overall": name in tasks_in_overall,
            **task.model_dump(exclude=_NESTED_TASK_FIELDS),
            "ratio": ratio,
            "counterexamples_needed": needed.count if needed else None,
            "counterexamples_least": needed.least if needed else None,
            "counterexamples_most": needed.most if needed else None,
            "counterexamples_unstable": needed.unstable if needed else False,
            "t_only_error": task.t_only_error,
            "unlearned_runs": sum(run.verdict == "unlearned" for rate in task.rates for run in rate.runs),
            **task.other_figures,
        }


def _rate_rows(entry: Entry) -> Iterator[_Row]:
    for name, task in entry.tasks.items():
        for result in task.rates:
            yield {"task": name, **result.model_dump(include=_RATE_FIELDS), **_error_columns(result.errors)}


def _run_rows(entry: Entry) -> Iterator[_Row]:
    verdicts: dict[tuple[str, float | None, int], Verdict] = {}
    for name, task in entry.tasks.items():
        for rate_result in task.rates:
            for run_result in rate_result.runs:
                verdicts[name, rate_result.rate, run_result.seed] = run_result.verdict

    runs: list[RunRecord] = []
    for run in entry.runs:
        if run.rungs and run.task in entry.tasks:
            runs += _one_record_per_rung(run, entry.tasks[run.task])
        else:
            runs.append(run)

    for run in runs:
        # A probe's labels are not the task's, so its errors would mean something else.
        has_task_errors = run.is_fine_tuning and run.rate is not None
        scores = score_confusion(run.confusion if has_task_errors else {})
        yield {
            **run.model_dump(exclude=_NESTED_RUN_FIELDS),
            "fitted": run.fitted,
            "bits": math.fsum(run.block_bits) if run.block_bits else None,
            "coded_rows": sum(run.block_rows) if run.block_rows else None,
            "f": scores.f,
            "verdict": verdicts.get((run.task, run.rate, run.seed)) if has_task_errors else None,
            **_error_columns(scores.errors),
        }


def _one_record_per_rung(ladder: RunRecord, task: TaskResult) -> list[RunRecord]:
    """Split a ladder's record into one record per rung. The first carries the cost of the whole ladder."""
    rate_by_count = {result.counterexamples: result.rate for result in task.rates}
    records = []
    for rung in ladder.rungs:
        changes: dict[str, Any] = {
            "rate": rate_by_count.get(rung.counterexamples),
            "confusion": rung.confusion,
            "fitted": rung.fitted,
            "precision": rung.precision or ladder.precision,
        }
        if rung.counterexamples != ladder.rungs[0].counterexamples:
            changes |= {"trained_rows": 0, "scored_rows": 0, "seconds": 0.0}
        records.append(ladder.model_copy(update=changes))
    return records


def _error_columns(errors: dict[Partition, float]) -> _Row:
    return {f"{partition}_error": errors.get(partition) for partition in PARTITIONS}

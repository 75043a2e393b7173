"""An entry as tidy tables, with one observation a row."""

import math
from collections.abc import Container, Iterator, Mapping, Sequence
from typing import Any

import pandas

from pib_bench.errors import PibBenchError
from pib_bench.results.partitions import PARTITIONS, Partition
from pib_bench.results.parts import ModelInfo, RunRecord, TaskResult
from pib_bench.results.protocol import Protocol
from pib_bench.results.scoring import score

Record = dict[str, Any]
_NESTED = {"rates", "counterexamples_needed", "imputed_count", "finding", "other_figures"}
_NOT_NUMBERS = {"reason", "verdict", "fitted"}
_RAW = {"block_rows", "block_bits", "validation_bits_per_row", "confusion", "predictions", "rungs"}


def entry_frame(
    table: str,
    label: str,
    model: ModelInfo,
    protocol: Protocol,
    tasks: Mapping[str, TaskResult],
    summed_up: Container[str],
    runs: Sequence[RunRecord],
) -> pandas.DataFrame:
    tables = {"tasks": _tasks(tasks, summed_up), "rates": _rates(tasks), "runs": _runs(tasks, runs)}
    if table not in tables:
        raise PibBenchError(f"An entry has the tables {', '.join(tables)}, and no {table!r}.")
    about = model.model_dump(include={"random_init", "lora_rank", "precision"})
    named = {
        "model": model.name,
        "label": label,
        **about,
        "protocol": f"{protocol.name}@{protocol.version}",
    }
    records = [named | record for record in tables[table]]
    frame = pandas.DataFrame(records, columns=None if records else [*named, "task"])
    # A column that is None throughout would hold objects, and spoil its type in `concat`.
    empty = [name for name in frame if frame[name].isna().all() and name not in _NOT_NUMBERS]
    return frame.astype(dict.fromkeys(empty if records else [], float))


def _tasks(tasks: Mapping[str, TaskResult], summed_up: Container[str]) -> Iterator[Record]:
    for name, task in tasks.items():
        s, t, needed = task.mdl_s_bits, task.mdl_t_bits, task.counterexamples_needed
        yield {
            "task": name,
            "in_overall": name in summed_up,
            **task.model_dump(exclude=_NESTED),
            "ratio": s / t if s is not None and t else None,
            "counterexamples_needed": needed and needed.count,
            "counterexamples_least": needed and needed.least,
            "counterexamples_most": needed and needed.most,
            "counterexamples_unstable": bool(needed and needed.unstable),
            "t_only_error": task.t_only_error,
            "unlearned_runs": sum(run.verdict == "unlearned" for rate in task.rates for run in rate.runs),
            **task.other_figures,
        }


def _rates(tasks: Mapping[str, TaskResult]) -> Iterator[Record]:
    fields = {"rate", "counterexamples", "f", "worst_accuracy", "verdict"}
    for name, task in tasks.items():
        for result in task.rates:
            yield {"task": name, **result.model_dump(include=fields), **_errors(result.errors)}


def _runs(tasks: Mapping[str, TaskResult], runs: Sequence[RunRecord]) -> Iterator[Record]:
    verdicts = {
        (name, result.rate, run.seed): run.verdict
        for name, task in tasks.items()
        for result in task.rates
        for run in result.runs
    }
    for run in (one for whole in runs for one in _by_rung(whole, tasks)):
        # A probe's labels are not the task's, so its errors would mean something else.
        errors, f = score(run.confusion if run.rate is not None else {})
        yield {
            **run.model_dump(exclude=_RAW),
            "fitted": run.fitted,
            "bits": math.fsum(run.block_bits) if run.block_bits else None,
            "coded_rows": sum(run.block_rows) if run.block_rows else None,
            "f": f,
            "verdict": None if run.rate is None else verdicts.get((run.task, run.rate, run.seed)),
            **_errors(errors),
        }


def _by_rung(run: RunRecord, tasks: Mapping[str, TaskResult]) -> list[RunRecord]:
    """Give a finished task's ladder a record for each rung. The first bears the cost of all."""
    if not (run.rungs and run.task in tasks):
        return [run]
    free = {"trained_rows": 0, "scored_rows": 0, "seconds": 0.0}
    rates = {rate.counterexamples: rate.rate for rate in tasks[run.task].rates}
    return [
        run.model_copy(
            update={
                "rate": rates.get(rung.counterexamples),
                "confusion": rung.confusion,
                "fitted": rung.fitted,
                "precision": rung.precision or run.precision,
            }
            | (free if rung.counterexamples != run.rungs[0].counterexamples else {})
        )
        for rung in run.rungs
    ]


def _errors(errors: dict[Partition, float]) -> Record:
    return {f"{partition}_error": errors.get(partition) for partition in PARTITIONS}

"""Build an entry, the result of an evaluation, from the raw records of its runs.

These are pure functions of the entry's header and records, so anyone can recompute an entry's metrics.
The leaderboard validates an entry in that way. Only an unfinished entry's estimate has another input: the
packaged `reference_counts.json`.
"""

import math
from collections import Counter
from collections.abc import Iterable, Sequence
from typing import Any

from pib_bench.results.entry import Cost, Entry, EntryHeader, ModelInfo
from pib_bench.results.metrics import AnyTaskResult, LadderResult, SweepResult, TaskResult
from pib_bench.results.records import RunRecord
from pib_bench.runs.aggregate import (
    FinishedTask,
    cluster_of,
    main_correlations,
    other_correlations,
    overall_metrics,
)
from pib_bench.runs.calibration import chosen_learning_rate
from pib_bench.runs.early_estimate import estimate_overall_count
from pib_bench.runs.kind import Conditions
from pib_bench.runs.ladder import LADDER
from pib_bench.runs.registry import KINDS, task_runs

# Two values of `TaskResult.reason`, which says why a task is left out of the correlations. They are stored.
DIVERGED = "a run diverged"
NOT_PROBED = "its probes have not run yet"


def make_entry(
    header: EntryHeader, runs: Iterable[RunRecord], unfinished_rungs: Iterable[RunRecord] = ()
) -> Entry:
    """Compute every metric of an entry from its runs.

    Args:
        header: What was evaluated, and how. If this is an `Entry`, its metrics and runs are ignored.
        runs: The records of the finished runs, in any order.
        unfinished_rungs: The finished rungs of ladders that are still in progress. They enter no metric, and
            are only stored so that the evaluation can resume.
    """
    runs = sorted(runs, key=lambda run: (run.task, run.kind, run.rate or 0, run.seed, run.learning_rate))
    finished = finished_tasks(header, runs)
    results = {name: task.result for name, task in finished.items()}
    is_partial = count_complete_tasks(results.values()) < len(header.dataset.tasks)

    grammar_tasks = header.dataset.grammar_tasks(finished)
    overall = None
    if grammar_tasks:
        estimate = estimate_overall_count(header, results) if is_partial else None
        overall = overall_metrics(grammar_tasks, estimate)

    header_fields = {name: getattr(header, name) for name in EntryHeader.model_fields}
    header_fields["model"] = _with_precision_of_runs(header.model, runs)
    finished_run_ids = {run.id for run in runs}
    return Entry(
        **header_fields,
        partial=is_partial,
        learning_rate=chosen_learning_rate(header.protocol, header.model.kind, runs),
        tasks=results,
        correlations=main_correlations(list(grammar_tasks.values())),
        other_correlations=other_correlations(list(grammar_tasks.values()), header),
        overall=overall,
        cost=Cost(
            trained_rows=sum(run.trained_rows for run in runs),
            scored_rows=sum(run.scored_rows for run in runs),
            seconds=round(math.fsum(run.seconds for run in runs), 3),
        ),
        unfinished_rungs=[rung for rung in unfinished_rungs if rung.id not in finished_run_ids],
        runs=runs,
    )


def _with_precision_of_runs(model: ModelInfo, runs: Sequence[RunRecord]) -> ModelInfo:
    """Set the model's precision to that of most runs, which may come from another machine than this one."""
    if not runs:
        return model
    precision, _ = Counter(run.precision for run in runs).most_common(1)[0]
    return model.model_copy(update={"precision": precision})


def finished_tasks(
    header: EntryHeader, runs: Iterable[RunRecord], each_seed: bool = False
) -> dict[str, FinishedTask]:
    """Compute the metrics of each task that has all of its runs, or at least all of its ladders.

    A task that still lacks probes gets only its ladders' metrics, and is left out of the correlations.

    Args:
        header: What was evaluated, and how.
        runs: The records of the finished runs.
        each_seed: Compute each seed's own result even if the confidence intervals do not need it.

    Returns:
        The tasks' results, by name.
    """
    protocol = header.protocol
    records_by_id = {run.id: run for run in runs}
    finished: dict[str, FinishedTask] = {}
    for name, info in header.dataset.tasks.items():
        run_ids = task_runs(protocol, header.model.kind, name, info)
        is_complete = all(run_id in records_by_id for run_id in run_ids)
        if not is_complete:
            run_ids = [run_id for run_id in run_ids if run_id.kind == LADDER.name]
        if not run_ids or any(run_id not in records_by_id for run_id in run_ids):
            continue

        records = [records_by_id[run_id] for run_id in run_ids]
        conditions = Conditions(protocol, header.model.kind, info)
        result = summarize_task(records, conditions)
        if not is_complete:
            result = result.model_copy(update={"kept": False, "reason": NOT_PROBED})

        seed_results = [result]
        # If each task has its own seed, the variance between tasks already includes seed variance.
        if len(protocol.seeds) > 1 and (each_seed or not conditions.settings.seed_by_task):
            seed_results = [
                summarize_task([record for record in records if record.seed == seed], conditions)
                for seed in protocol.seeds
            ]
        finished[name] = FinishedTask(result, seed_results, cluster_of(name))
    return finished


def summarize_task(runs: Sequence[RunRecord], conditions: Conditions) -> AnyTaskResult:
    """Compute one task's result, by merging the metrics that each kind of run gets from its records."""
    metrics: dict[str, Any] = {}
    exclusion_reasons = []
    for kind in KINDS.values():
        summary = kind.summarize([run for run in runs if run.kind == kind.name], conditions)
        metrics |= summary.metrics
        if summary.exclusion_reason:
            exclusion_reasons.append(summary.exclusion_reason)
    if any(run.diverged and KINDS[run.kind].divergence_excludes_task for run in runs):
        exclusion_reasons = [DIVERGED]

    result_type = LadderResult if any(run.kind == LADDER.name for run in runs) else SweepResult
    fields = {name: value for name, value in metrics.items() if name in result_type.model_fields}
    other_metrics = {name: value for name, value in metrics.items() if name not in fields}
    reason = "; ".join(dict.fromkeys(exclusion_reasons)) if exclusion_reasons else None
    return result_type(**fields, kept=reason is None, reason=reason, other_figures=other_metrics)


def count_complete_tasks(tasks: Iterable[TaskResult]) -> int:
    """Count the tasks that have all of their runs, as opposed to those that still lack their probes."""
    return sum(task.reason != NOT_PROBED for task in tasks)

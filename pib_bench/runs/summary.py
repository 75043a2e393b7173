"""From raw runs to an entry. Pure functions, so anyone can recompute an entry's figures."""

import math
from collections.abc import Iterable, Sequence

from pib_bench.runs.calibration import chosen_learning_rate
from pib_bench.runs.correlation import spearman
from pib_bench.runs.kinds import KINDS, task_runs
from pib_bench.schema.entry import (
    Correlations,
    Cost,
    Entry,
    EntryHeader,
    OtherCorrelations,
    RunRecord,
    TaskResult,
)

DIVERGED = "a run diverged"
# Stands in for a codelength of 0 under the ratio.
_LEAST_BITS = 1e-9


def make_entry(heading: EntryHeader, runs: Iterable[RunRecord]) -> Entry:
    """Compute every figure of an entry from its runs. A task counts once all of its runs are there."""
    protocol, kind = heading.protocol, heading.model.kind
    runs = sorted(runs, key=lambda run: (run.task, run.kind, run.rate or 0, run.seed, run.learning_rate))
    by_id = {run.id: run for run in runs}
    tasks = {}
    for name, info in heading.dataset.tasks.items():
        expected = task_runs(protocol, kind, name, info)
        if all(run in by_id for run in expected):
            tasks[name] = summarize_task([by_id[run] for run in expected])
    grammar = heading.dataset.grammar_tasks(tasks).values()
    kept = [result for result in grammar if result.kept]
    with_auc = protocol.settings_for(kind).validation_rows > 0
    return Entry(
        **{field: getattr(heading, field) for field in EntryHeader.model_fields},
        partial=len(tasks) < len(heading.dataset.tasks),
        learning_rate=chosen_learning_rate(protocol, kind, runs),
        tasks=tasks,
        correlations=_correlate((task.mdl_s_bits, task.mdl_t_bits, task.mean_f) for task in kept),
        other_correlations=OtherCorrelations(
            unfiltered=_correlate((task.mdl_s_bits, task.mdl_t_bits, task.mean_f) for task in grammar),
            s_rate_star=_correlate(
                (task.mdl_s_bits, task.mdl_t_bits, math.inf if task.s_rate_star is None else task.s_rate_star)
                for task in kept
            ),
            auc=_correlate((task.auc_s_bits, task.auc_t_bits, task.mean_f) for task in kept)
            if with_auc
            else None,
        ),
        cost=Cost(
            trained_rows=sum(run.trained_rows for run in runs),
            scored_rows=sum(run.scored_rows for run in runs),
            seconds=round(math.fsum(run.seconds for run in runs), 3),
        ),
        runs=runs,
    )


def summarize_task(runs: Sequence[RunRecord]) -> TaskResult:
    """Join what each kind of run says of one task. Each sees its own runs alone."""
    summaries = [kind.summarize([run for run in runs if run.kind == name]) for name, kind in KINDS.items()]
    figures = {name: value for summary in summaries for name, value in summary.figures.items()}
    known = {name: figures.pop(name) for name in list(figures) if name in TaskResult.model_fields}
    reason = "; ".join(summary.objection for summary in summaries if summary.objection)
    if any(run.diverged and KINDS[run.kind].essential for run in runs):
        reason = DIVERGED
    return TaskResult(**known, kept=not reason, reason=reason or None, other_figures=figures)


def extractability_ratio(s_bits: float, t_bits: float) -> float:
    return s_bits / max(t_bits, _LEAST_BITS)


def ratio_of(task: TaskResult) -> float | None:
    s, t = task.mdl_s_bits, task.mdl_t_bits
    return None if s is None or t is None else extractability_ratio(s, t)


def _correlate(tasks: Iterable[tuple[float | None, float | None, float | None]]) -> Correlations:
    """Correlate the four measures with an outcome, given each task's cost of s, cost of t and outcome."""
    known = [
        (s, t, outcome) for s, t, outcome in tasks if s is not None and t is not None and outcome is not None
    ]
    outcomes = [outcome for _, _, outcome in known]
    return Correlations(
        ratio=spearman([extractability_ratio(s, t) for s, t, _ in known], outcomes),
        difference=spearman([s - t for s, t, _ in known], outcomes),
        target=spearman([t for _, t, _ in known], outcomes),
        spurious=spearman([s for s, _, _ in known], outcomes),
    )

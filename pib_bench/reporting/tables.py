"""The columns of an entry's tables."""

import math
from typing import NamedTuple

from pib_bench.reporting.columns import Column
from pib_bench.runs.summary import ratio_of
from pib_bench.schema.entry import Correlation, Correlations, Entry, TaskResult

MEASURES = {
    "ratio": "MDL(s) / MDL(t)",
    "difference": "MDL(s) - MDL(t)",
    "target": "MDL(t)",
    "spurious": "MDL(s)",
}


class TaskRow(NamedTuple):
    task: str
    result: TaskResult


class CorrelationRow(NamedTuple):
    measure: str
    found: Correlation


def task_rows(entry: Entry) -> list[TaskRow]:
    return [TaskRow(*item) for item in entry.tasks.items()]


def correlation_rows(correlations: Correlations) -> list[CorrelationRow]:
    return [CorrelationRow(name, getattr(correlations, name)) for name in MEASURES]


def interval_of(correlation: Correlation) -> str | None:
    """Write out the interval. None for a single point: tasks in order stay so in every resample."""
    low, high = correlation.ci or (0, 0)
    return None if math.isclose(low, high) else f"{low:.2f} to {high:.2f}"


TaskColumn = Column[TaskRow]
MDL_S = TaskColumn("MDL(s), bits", "result.mdl_s_bits", ".0f")
MDL_T = TaskColumn("MDL(t), bits", "result.mdl_t_bits", ".0f")
RATIO = TaskColumn("Ratio", lambda row: ratio_of(row.result), ".2f", key="ratio")
MEAN_F = TaskColumn("Mean F", "result.mean_f", ".3f")
TASK_COLUMNS = (
    TaskColumn("Task", "task"),
    MDL_S,
    MDL_T,
    RATIO,
    TaskColumn("s probe", "result.probe_s_accuracy", ".1%"),
    TaskColumn("t probe", "result.probe_t_accuracy", ".1%"),
    MEAN_F,
    TaskColumn("s-rate*", "result.s_rate_star", ".1%"),
    TaskColumn(
        "Kept",
        "result.kept",
        text=lambda row: "yes" if row.result.kept else "no",
        detail=lambda row: row.result.reason,
    ),
)
CORRELATION_COLUMNS: tuple[Column[CorrelationRow], ...] = (
    Column("Mean F against", "measure"),
    Column("Formula", lambda row: MEASURES[row.measure]),
    Column("Spearman rho", "found.rho", ".2f"),
    Column("95% interval", lambda row: interval_of(row.found), "s"),
    Column("p", "found.p", ".2g"),
    Column("n", "found.n", "d"),
)

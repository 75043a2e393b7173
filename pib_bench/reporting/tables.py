"""The columns of an entry's tables."""

import math
from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

from pib_bench.reporting.document import Column
from pib_bench.results.base import CounterexamplesNeeded
from pib_bench.results.entry import Entry
from pib_bench.results.parts import (
    Correlation,
    Correlations,
    HeadlineEstimate,
    LadderResult,
    TaskResult,
    Verdict,
)
from pib_bench.runs.calibration import LearningRate
from pib_bench.runs.paired import Difference
from pib_bench.runs.summary import NOT_PROBED, ratio_of, unlearned_runs
from pib_bench.stats.correlation import MIN_SHOWN_TASKS
from pib_bench.stats.estimates import span, with_span

MEASURES = {
    "ratio": "MDL(s) / MDL(t)",
    "difference": "MDL(s) - MDL(t)",
    "target": "MDL(t)",
    "spurious": "MDL(s)",
}
NO_COUNT = "did not learn"
VERDICTS: dict[Verdict, str] = {
    "target": "follows t",
    "conjunction": "needs both",
    "spurious": "follows s",
    "unlearned": "did not learn",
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
    """Write out the interval of a rho that is shown. None for a single point, which says nothing."""
    low, high = correlation.ci or (0, 0)
    return None if shown_rho(correlation) is None or math.isclose(low, high) else span((low, high), ".2f")


def shown_rho(correlation: Correlation) -> float | None:
    """Return rho, unless it rests on too few tasks to be shown."""
    return correlation.rho if correlation.n >= MIN_SHOWN_TASKS else None


def difference_text(found: Difference, style: str) -> str:
    """Write a difference with its interval. One between shares is in points, and one of counts a factor."""
    if found.unlearned:
        return "-"
    if found.in_doublings:
        factors = (
            f" ({span((2 ** found.interval[0], 2 ** found.interval[1]), '.2f')})" if found.interval else ""
        )
        return f"{2**found.difference:.2f} times{factors}"
    scale, style = (100, f"+{style[:-1]}f") if style.endswith("%") else (1, f"+{style}")
    return with_span(found.difference, found.interval, style, scale)


def needed_text(needed: CounterexamplesNeeded | None) -> str:
    """Write a count of counterexamples with its range."""
    if needed is None:
        return "-"
    return _count_and_range(needed) + (", unstable" if needed.unstable else "")


def _count_and_range(needed: CounterexamplesNeeded) -> str:
    if needed.interval:
        bound = " or more" if needed.most is None else ""
        is_point = bound and needed.interval[0] == needed.interval[1]
        ends = "" if is_point else f" ({span(needed.interval, ',.0f')}{bound})"
        return f"{needed.fewest():,}{bound}{ends}"
    if needed.count is None or (needed.most is None and 0 < needed.least == needed.count):
        return f"{needed.least:,} or more" if needed.least else "unsure"
    if needed.least == needed.most or (needed.least, needed.most) == (0, None):
        return f"{needed.count:,}"
    upper_end = "or more" if needed.most is None else f"to {needed.most:,}"
    return f"{needed.count:,} ({needed.least:,} {upper_end})"


def task_needed_text(task: TaskResult) -> str:
    """Write a task's count, or say why it has none."""
    return NO_COUNT if task.imputed_count is not None else needed_text(task.counterexamples_needed)


def learning_rate_remark(learning_rate: LearningRate) -> str | None:
    """Say what sets a learning rate apart from one that calibration chose well inside its grid."""
    if learning_rate.grid_edge:
        return f"{learning_rate.grid_edge} in the grid"
    return {"user": "set by the user", "fixed": "fixed by the protocol"}.get(learning_rate.origin)


def learning_rate_text(learning_rate: LearningRate) -> str:
    remark = learning_rate_remark(learning_rate)
    return f"{learning_rate.value:g}" + (f" ({remark})" if remark else "")


def estimate_text(estimate: HeadlineEstimate) -> str:
    """Write an estimate of the headline with its interval, unless that has closed on it."""
    if estimate.imputed:
        return NO_COUNT
    bound = " or more" if estimate.lower_bound else ""
    low, high = estimate.interval
    ends = f" ({span(estimate.interval, ',.0f')}{bound})" if low < high else ""
    return f"{estimate.count:,}{bound}{ends}"


def _is_kept(row: TaskRow) -> bool | None:
    return None if row.result.reason == NOT_PROBED else row.result.kept


def _verdict_rungs(row: TaskRow) -> str | None:
    if not isinstance(row.result, LadderResult):
        return None
    return ", ".join(map(str, dict.fromkeys(row.result.verdict_rungs)))


def _needed(part: str) -> Callable[[TaskRow], int | None]:
    return lambda row: getattr(row.result.counterexamples_needed, part, None)


TaskColumn = Column[TaskRow]
MDL_S = TaskColumn("MDL(s), bits", "result.mdl_s_bits", ".0f")
MDL_T = TaskColumn("MDL(t), bits", "result.mdl_t_bits", ".0f")
RATIO = TaskColumn("Ratio", lambda row: ratio_of(row.result), ".2f", key="ratio")
MEAN_F = TaskColumn("Mean F", "result.mean_f", ".3f")
TASK = TaskColumn("Task", "task")
WINNER_COLUMNS = (
    TaskColumn("Verdict", "result.verdict", text=lambda row: VERDICTS[row.result.verdict or "unlearned"]),
    TaskColumn("Worst partition", "result.worst_accuracy", ".0%"),
    TaskColumn(
        "Counterexamples needed",
        _needed("count"),
        "d",
        key="counterexamples_needed",
        text=lambda row: task_needed_text(row.result),
    ),
    TaskColumn("Unlearned runs", lambda row: unlearned_runs(row.result), "d", key="unlearned_runs"),
)
VERDICT, _, NEEDED, _ = WINNER_COLUMNS
T_ONLY_ERROR = TaskColumn("t_only error at the count", "result.t_only_error", ".0%")
LADDER_COLUMNS = (
    NEEDED,
    TaskColumn("Rung", _verdict_rungs, "s"),
    replace(VERDICT, heading="Verdict there"),
    replace(T_ONLY_ERROR, heading="t_only error there"),
)
# For CSV, which has no room for a range in a cell, or for a note under the table.
DATA_COLUMNS = (
    TaskColumn("", _needed("least"), key="counterexamples_least"),
    TaskColumn("", _needed("most"), key="counterexamples_most"),
    TaskColumn("", lambda row: len(row.result.rates[0].runs), key="seeds"),
    T_ONLY_ERROR,
    TaskColumn("", _needed("unstable"), key="counterexamples_unstable"),
)
TASK_COLUMNS = (
    TASK,
    MDL_S,
    MDL_T,
    RATIO,
    TaskColumn("s probe", "result.probe_s_accuracy", ".1%"),
    TaskColumn("t probe", "result.probe_t_accuracy", ".1%"),
    MEAN_F,
    TaskColumn("s-rate*", "result.s_rate_star", ".1%"),
    TaskColumn(
        "Kept",
        _is_kept,
        key="kept",
        text=lambda row: {True: "yes", False: "no", None: "not probed"}[_is_kept(row)],
        detail=lambda row: row.result.reason,
    ),
)
CORRELATION_COLUMNS: tuple[Column[CorrelationRow], ...] = (
    Column("Mean F against", lambda row: MEASURES[row.measure]),
    Column("Spearman's rho", lambda row: shown_rho(row.found), ".2f"),
    Column("95% interval", lambda row: interval_of(row.found), "s"),
    Column("p", lambda row: None if shown_rho(row.found) is None else row.found.p, ".2g"),
    Column("Kept", "found.n", "d"),
)


def winner_columns(climbs: bool) -> tuple[TaskColumn, ...]:
    """List the columns that say which feature won."""
    return LADDER_COLUMNS if climbs else (*WINNER_COLUMNS[:3], T_ONLY_ERROR, *WINNER_COLUMNS[3:])


def measure_columns(climbs: bool) -> list[TaskColumn]:
    """List the columns of the paper's measures. A ladder ends before it could show s-rate*."""
    return [column for column in TASK_COLUMNS if not (climbs and column.heading == "s-rate*")]

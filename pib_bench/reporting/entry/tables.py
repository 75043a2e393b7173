"""The tables of one entry: a row for each task, its correlations, its seeds, and its headline metrics.

A task's *count* is the number of counterexamples that the model needs until it stops accepting the shortcut
alone or, under a two-sided protocol, until it also accepts the right feature alone.
It comes from a *ladder*, whose *rungs* are fine-tuning runs with 0, 2, 4, 8... counterexamples, or from a
*sweep* over a few fixed rates of counterexamples. Some columns depend on which of the two an entry has.
"""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from operator import itemgetter
from typing import NamedTuple

from pib_bench._util.formatting import format_optional, pluralize
from pib_bench.leaderboard.entry_stats import Headline, reportable_rho
from pib_bench.reporting.document import Column, Table
from pib_bench.reporting.metric_text import (
    MDL_FORMULAS,
    format_mean_needed,
    format_percent_interval,
    format_rho_interval,
    format_task_needed,
    format_verdict,
    learning_rate_remark,
)
from pib_bench.results.entry import Entry
from pib_bench.results.metrics import (
    AnyTaskResult,
    Correlation,
    Correlations,
    LadderResult,
    TaskResult,
    Verdict,
)
from pib_bench.runs.aggregate import task_mdl_ratio
from pib_bench.runs.counts import MAX_SOLVED_ERROR
from pib_bench.runs.summary import NOT_PROBED
from pib_bench.runs.verdicts import count_unlearned_runs

WORST_GROUP_HEADING = "Worst-group accuracy"


# Tables with a row for each task.


class TaskRow(NamedTuple):
    """A table row that shows one task's result. `task` is the name in its first cell."""

    task: str
    result: TaskResult


TaskColumn = Column[TaskRow]


def _is_kept(row: TaskRow) -> bool | None:
    """Return whether a task counts in the correlations, or None if its probes have not run yet."""
    return None if row.result.reason == NOT_PROBED else row.result.kept


def _verdict_rungs(row: TaskRow) -> str | None:
    """List the numbers of counterexamples in the rungs that gave the seeds' verdicts, without repeats."""
    if not isinstance(row.result, LadderResult):
        return None
    return ", ".join(str(rung) for rung in dict.fromkeys(row.result.verdict_rungs))


def _needed_field(row: TaskRow, field: str) -> int | None:
    """Return one field of a task's `counterexamples_needed`, or None if the task has no count."""
    return getattr(row.result.counterexamples_needed, field, None)


TASK_COLUMN = TaskColumn("Task", "task")
MDL_S_COLUMN = TaskColumn("MDL(s), bits", "result.mdl_s_bits", ".0f")
MDL_T_COLUMN = TaskColumn("MDL(t), bits", "result.mdl_t_bits", ".0f")
RATIO_COLUMN = TaskColumn("Ratio", lambda row: task_mdl_ratio(row.result), ".2f", key="ratio")
MEAN_F_COLUMN = TaskColumn("Mean F", "result.mean_f", ".3f")
NEEDED_COLUMN = TaskColumn(
    "Counterexamples needed",
    lambda row: _needed_field(row, "count"),
    "d",
    key="counterexamples_needed",
    text=lambda row: format_task_needed(row.result),
)
_VERDICT_COLUMN = TaskColumn("Verdict", "result.verdict", text=lambda row: format_verdict(row.result.verdict))
_WORST_GROUP_COLUMN = TaskColumn(WORST_GROUP_HEADING, "result.worst_accuracy", ".0%")
_T_ONLY_COLUMN = TaskColumn("t_only error at the count", "result.t_only_error", ".0%")
_UNLEARNED_COLUMN = TaskColumn(
    "Unlearned runs", lambda row: count_unlearned_runs(row.result), "d", key="unlearned_runs"
)
_S_RATE_COLUMN = TaskColumn("s-rate*", "result.s_rate_star", ".1%")
_MDL_COLUMNS = (
    TASK_COLUMN,
    MDL_S_COLUMN,
    MDL_T_COLUMN,
    RATIO_COLUMN,
    TaskColumn("s probe", "result.probe_s_accuracy", ".1%"),
    TaskColumn("t probe", "result.probe_t_accuracy", ".1%"),
    MEAN_F_COLUMN,
    _S_RATE_COLUMN,
    TaskColumn(
        "Kept",
        _is_kept,
        key="kept",
        text=lambda row: {True: "yes", False: "no", None: "not probed"}[_is_kept(row)],
        detail=lambda row: row.result.reason,
    ),
)


def task_rows(entry: Entry) -> list[TaskRow]:
    """Return a table row for each task of an entry that has a result."""
    return [TaskRow(name, result) for name, result in entry.tasks.items()]


def verdict_columns(has_ladders: bool) -> list[TaskColumn]:
    """List the columns that show which feature the model relies on, and the counterexamples that it needs."""
    if not has_ladders:
        return [_VERDICT_COLUMN, _WORST_GROUP_COLUMN, NEEDED_COLUMN, _T_ONLY_COLUMN, _UNLEARNED_COLUMN]
    return [
        NEEDED_COLUMN,
        TaskColumn("Rung", _verdict_rungs, "s"),
        replace(_VERDICT_COLUMN, heading="Verdict there"),
        replace(_T_ONLY_COLUMN, heading="t_only error there"),
    ]


def verdict_table(entry: Entry) -> Table:
    """Tabulate which feature the model relies on in each task, and the counterexamples that it needs."""
    return Table([TASK_COLUMN, *verdict_columns(entry.uses_ladder)], task_rows(entry))


def mdl_table(entry: Entry) -> Table:
    """Tabulate the paper's measures for each task: the probes' codelengths and accuracies, and mean F."""
    columns = list(_MDL_COLUMNS)
    if entry.uses_ladder:
        # A ladder may stop before F is high enough to define s-rate*.
        columns.remove(_S_RATE_COLUMN)
    return Table(columns, task_rows(entry))


def csv_table(entry: Entry) -> Table:
    """Tabulate each task's main metrics for a CSV file, where ranges and notes need columns of their own."""
    columns = [
        *_MDL_COLUMNS,
        _VERDICT_COLUMN,
        _WORST_GROUP_COLUMN,
        NEEDED_COLUMN,
        _UNLEARNED_COLUMN,
        TaskColumn("", lambda row: _needed_field(row, "least"), key="counterexamples_least"),
        TaskColumn("", lambda row: _needed_field(row, "most"), key="counterexamples_most"),
        TaskColumn("", lambda row: len(row.result.rates[0].runs), key="seeds"),
        _T_ONLY_COLUMN,
        TaskColumn("", lambda row: _needed_field(row, "unstable"), key="counterexamples_unstable"),
    ]
    return Table(columns, task_rows(entry))


class _SeedRow(NamedTuple):
    task: str
    results: Sequence[AnyTaskResult]


def seed_table(seeds: Iterable[int], seed_results: Mapping[str, Sequence[AnyTaskResult]]) -> Table:
    """Tabulate each task's result with a column for each seed.

    Args:
        seeds: The seeds.
        seed_results: For each task, a result for each of those seeds, in the same order.
    """
    columns: list[Column[_SeedRow]] = [Column("Task", itemgetter(0))]
    columns += [_seed_column(index, seed) for index, seed in enumerate(seeds)]
    return Table(columns, [_SeedRow(name, results) for name, results in seed_results.items()])


def _seed_column(index: int, seed: int) -> Column[_SeedRow]:
    def text(row: _SeedRow) -> str:
        result = row.results[index]
        if isinstance(result, LadderResult):
            return f"{format_task_needed(result)}, {format_verdict(result.verdict)}"
        return f"{format_optional(result.worst_accuracy, '.0%')}, {format_verdict(result.verdict)}"

    def detail(row: _SeedRow) -> str:
        result = row.results[index]
        mean_f = format_optional(result.mean_f, ".3f")
        return f"mean F {mean_f}, ratio {format_optional(task_mdl_ratio(result), '.2f')}"

    return Column(f"Seed {seed}", text, detail=detail)


# The table of correlations.


class _CorrelationRow(NamedTuple):
    formula: str
    correlation: Correlation


def _reportable_p(row: _CorrelationRow) -> float | None:
    return None if reportable_rho(row.correlation) is None else row.correlation.p


def correlation_table(correlations: Correlations) -> Table:
    """Tabulate the rank correlation of mean F with each measure of how easy the features are to learn."""
    columns: list[Column[_CorrelationRow]] = [
        Column("Mean F against", "formula"),
        Column("Spearman's rho", lambda row: reportable_rho(row.correlation), ".2f"),
        Column("95% interval", lambda row: format_rho_interval(row.correlation), "s"),
        Column("p", _reportable_p, ".2g"),
        Column("Kept", lambda row: row.correlation.n, "d"),
    ]
    rows = [_CorrelationRow(formula, getattr(correlations, name)) for name, formula in MDL_FORMULAS.items()]
    return Table(columns, rows)


# Columns of an entry's metrics over all of its tasks. Its report and the leaderboard share them.

HeadlineColumn = Column[Headline]


def _unlearned_tasks_detail(headline: Headline) -> str | None:
    """Say in how many tasks the model did not learn. Without a count, the cell itself has those words."""
    if not headline.unlearned_tasks:
        return None
    where = f"in {len(headline.unlearned_tasks)} of {pluralize(headline.tasks, 'task')}"
    return f"did not learn {where}" if headline.needed else where


def _t_only_detail(headline: Headline) -> str | None:
    """Give the mean `t_only` error's interval, and its number of tasks if the count is a lower bound."""
    overall = headline.overall
    if overall is None or overall.t_only_error is None:
        return None
    remarks = []
    interval = format_percent_interval(overall.t_only_error_ci)
    if interval:
        remarks.append(interval)
    # The tasks without a count are left out of the mean, and are likely to be the hardest.
    if headline.count_is_lower_bound:
        remarks.append(f"from {pluralize(overall.t_only_tasks, 'task')}")
    return ", ".join(remarks) or None


def correlation_column(heading: str, measure: str) -> HeadlineColumn:
    """Make a column of a Spearman's rho above its interval. `measure` is a field of `Correlations`."""
    return HeadlineColumn(
        heading,
        lambda row: reportable_rho(getattr(row.correlations, measure)),
        ".2f",
        detail=lambda row: format_rho_interval(getattr(row.correlations, measure)),
    )


PREDICTABILITY_COLUMN = correlation_column("Predictability", "ratio")
MEAN_T_ONLY_COLUMN = HeadlineColumn(
    "t_only error at that count",
    lambda row: row.overall.t_only_error if row.overall else None,
    ".0%",
    detail=_t_only_detail,
    ascending=True,
)
_MEAN_WORST_GROUP_COLUMN = HeadlineColumn(
    WORST_GROUP_HEADING,
    lambda row: row.overall.worst_accuracy if row.overall else None,
    ".0%",
    detail=lambda row: format_percent_interval(row.overall.worst_accuracy_ci) if row.overall else None,
)
_LEARNING_RATE_COLUMN = HeadlineColumn(
    "Learning rate",
    lambda row: row.learning_rate.value if row.learning_rate else None,
    "g",
    detail=lambda row: learning_rate_remark(row.learning_rate) if row.learning_rate else None,
)


def count_column(two_sided: bool) -> HeadlineColumn:
    """Make the column of the counterexamples needed over all tasks. Ladders sort by the unrounded mean."""

    def sort_value(headline: Headline) -> float | None:
        if headline.doublings is not None:
            return headline.doublings
        return headline.needed.fewest() if headline.needed else None

    if two_sided:
        heading = f"Two-sided count, until both errors fall to {MAX_SOLVED_ERROR:.0%}"
    else:
        heading = "Counterexamples until it stops accepting the shortcut alone"
    return HeadlineColumn(
        heading,
        sort_value,
        "g",
        text=lambda row: format_mean_needed(row.needed),
        detail=_unlearned_tasks_detail,
        ascending=True,
    )


def headline_columns(uses_ladder: bool, two_sided: bool = False) -> list[HeadlineColumn]:
    """List the columns of an entry's main metrics, starting with the one that the leaderboard ranks by.

    Args:
        uses_ladder: Whether the entry has ladders, and so ranks by counterexamples needed instead of by
            worst-group accuracy.
        two_sided: Whether half of the counterexamples were `t_only` rows.
    """
    columns = [count_column(two_sided), MEAN_T_ONLY_COLUMN, PREDICTABILITY_COLUMN, _LEARNING_RATE_COLUMN]
    return columns if uses_ladder else [_MEAN_WORST_GROUP_COLUMN, *columns]


def paper_metric_columns(has_ladders: bool) -> list[HeadlineColumn]:
    """List the columns of an entry's verdicts, its mean F, and how many tasks its correlations cover."""
    if has_ladders:
        columns = [_verdict_count_column("Tasks where it needs both features", "conjunction")]
    else:
        columns = [
            _verdict_count_column("Tasks where it follows the right feature", "target"),
            HeadlineColumn(
                "Unlearned runs", lambda row: row.overall.unlearned_runs if row.overall else None, "d"
            ),
        ]
    kept = HeadlineColumn(
        "Kept", "correlations.ratio.n", "d", text=lambda row: f"{row.correlations.ratio.n} of {row.tasks}"
    )
    return [*columns, HeadlineColumn("Mean F", "mean_f", ".3f"), kept]


def _verdict_count_column(heading: str, verdict: Verdict) -> HeadlineColumn:
    """Make a column of the number of tasks that have one verdict."""
    return HeadlineColumn(heading, lambda row: row.overall.verdicts[verdict] if row.overall else None, "d")

"""Format the tables that `evaluate` prints one row at a time, as its tasks finish.

Later rows are unknown when the first is printed, so these are lines of fixed width instead of a `Table`. In
every function, `name_width` is the length of the longest task name.
"""

from pib_bench._util.formatting import format_optional, percent
from pib_bench.reporting.entry.tables import (
    MDL_S_COLUMN,
    MDL_T_COLUMN,
    MEAN_F_COLUMN,
    NEEDED_COLUMN,
    RATIO_COLUMN,
    TaskRow,
)
from pib_bench.reporting.metric_text import format_estimate
from pib_bench.results.entry import Entry
from pib_bench.results.metrics import OverallCountEstimate, RateResult
from pib_bench.runs.early_estimate import MIN_ESTIMATE_TASKS, overall_count_tasks

_METRIC_COLUMNS = (MDL_S_COLUMN, MDL_T_COLUMN, RATIO_COLUMN, MEAN_F_COLUMN)


def format_ladder_heading(entry: Entry, name_width: int) -> str:
    """Format the heading of the table that lists the counterexamples needed in each task."""
    heading = f"{'Task':<{name_width}}  {NEEDED_COLUMN.heading}"
    planned_tasks = len(overall_count_tasks(entry))
    if planned_tasks <= MIN_ESTIMATE_TASKS:
        return heading
    return f"{heading}  Estimate for all {planned_tasks} (95% interval)"


def format_ladder_line(row: TaskRow, name_width: int, estimate: OverallCountEstimate | None) -> str:
    """Format the counterexamples needed in one task, and the current estimate of the overall mean."""
    line = f"{row.task:<{name_width}}  {NEEDED_COLUMN.cell(row):<{len(NEEDED_COLUMN.heading)}}"
    return f"{line}  {format_estimate(estimate)}" if estimate else line.rstrip()


def format_task_heading(entry: Entry, name_width: int) -> str:
    """Format the heading of the table of finished tasks. With a column for each rate, it takes two lines."""
    start = " ".join(["Task".ljust(name_width), *(column.heading for column in _METRIC_COLUMNS)])
    if entry.uses_ladder:
        return f"{start}  {NEEDED_COLUMN.heading}"
    upper_line = f"{' ' * len(start)}  s_only error at rate (?: did not learn)"
    rates = " ".join(f"{percent(rate):>4} " for rate in sorted(entry.protocol.rates))
    return f"{upper_line}\n{start}  {rates}".rstrip()


def format_task_line(row: TaskRow, name_width: int, uses_ladder: bool) -> str:
    """Format one finished task: its codelengths, their ratio, its mean F, and how fine-tuning went.

    Args:
        row: The task's name and result.
        name_width: The length of the longest task name.
        uses_ladder: Whether the entry has ladders. The line then shows the count, and otherwise
            the `s_only` error at each rate of counterexamples.
    """
    metrics = " ".join(column.cell(row).rjust(len(column.heading)) for column in _METRIC_COLUMNS)
    if uses_ladder:
        outcome = NEEDED_COLUMN.cell(row)
    else:
        outcome = " ".join(_s_only_error_cell(result) for result in row.result.rates)
    line = f"{row.task:<{name_width}} {metrics}  {outcome}"
    if not row.result.kept:
        line += f" not kept: {row.result.reason}"
    return line.rstrip()


def _s_only_error_cell(result: RateResult) -> str:
    """Format the `s_only` error at one rate, with a question mark if some seed did not learn."""
    mark = "?" if any(run.verdict == "unlearned" for run in result.runs) else " "
    return f"{format_optional(result.errors.get('s_only'), '.0%'):>4}{mark}"

"""Describe a *series*: the entries of several models, checkpoints or shortcuts, with a table row for each."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from pib_bench._util.formatting import pluralize
from pib_bench.leaderboard.entry_stats import geometric_mean_ratio, mean_t_only_error, reportable_rho
from pib_bench.reporting.document import Block, Column, Table
from pib_bench.reporting.entry.summary import entry_caveats, seeds_note
from pib_bench.reporting.entry.tables import WORST_GROUP_HEADING
from pib_bench.reporting.entry.user_table import UserTableReport
from pib_bench.reporting.metric_text import DID_NOT_LEARN, format_estimate, format_needed, format_rho_interval
from pib_bench.reporting.terms import count_terms, legend
from pib_bench.results.entry import Entry
from pib_bench.results.metrics import AnyTaskResult, SweepResult, TableFinding, TaskResult
from pib_bench.results.partitions import Partition
from pib_bench.results.user_table import COUNTERPARTS
from pib_bench.runs.aggregate import overall_counterexamples_needed
from pib_bench.runs.early_estimate import overall_count_tasks
from pib_bench.runs.entry_file import table_mix_name
from pib_bench.runs.kind import mean_if_complete
from pib_bench.runs.verdicts import count_unlearned_runs
from pib_bench.stats.estimates import format_with_interval


class SeriesRow(NamedTuple):
    """One entry in the table of several evaluations, with the label that its row shows."""

    label: str
    entry: Entry

    @property
    def tasks(self) -> list[AnyTaskResult]:
        """The tasks' results. Empty for a partial entry, whose means would not compare with other rows'."""
        return [] if self.entry.partial else list(self.entry.tasks.values())


def _task_tally(row: SeriesRow, condition: Callable[[TaskResult], bool]) -> str | None:
    """Say how many of a row's tasks meet a condition, as in `3 of 20`."""
    if not row.tasks:
        return None
    return f"{sum(condition(task) for task in row.tasks)} of {len(row.tasks)}"


def _needed_cell(row: SeriesRow) -> str:
    """Format the counterexamples needed over a row's tasks or, for an unfinished entry, their estimate."""
    overall = row.entry.overall
    if overall and overall.estimate:
        if overall.estimate.imputed:
            return DID_NOT_LEARN
        if overall.estimate.tasks == len(overall_count_tasks(row.entry)):
            return format_needed(overall.counterexamples_needed)
        return f"{format_estimate(overall.estimate)}, estimated from {overall.estimate.tasks} tasks"
    if not row.tasks:
        return "-"
    needed = overall_counterexamples_needed(row.entry.tasks)
    if needed is None and any(task.is_unsolved() for task in row.tasks):
        return DID_NOT_LEARN
    return format_needed(needed)


_MODEL_COLUMN = Column[SeriesRow]("Model", "label")
_WORST_GROUP_COLUMN = Column[SeriesRow](
    WORST_GROUP_HEADING, lambda row: mean_if_complete([task.worst_accuracy for task in row.tasks]), ".0%"
)
SERIES_COLUMNS: tuple[Column[SeriesRow], ...] = (
    _MODEL_COLUMN,
    Column("Kept", lambda row: _task_tally(row, lambda task: task.kept), "s"),
    Column("Ratio", lambda row: geometric_mean_ratio(row.tasks), ".2f"),
    Column("Mean F", lambda row: mean_if_complete([task.mean_f for task in row.tasks]), ".3f"),
    Column("Follows t", lambda row: _task_tally(row, lambda task: task.verdict == "target"), "s"),
    _WORST_GROUP_COLUMN,
    Column("Counterexamples needed", _needed_cell, "s"),
    Column("t_only error there", lambda row: mean_t_only_error(row.tasks), ".0%"),
    Column(
        "Learning rate",
        lambda row: row.entry.learning_rate if row.entry.model.has_learning_rate else None,
        "g",
    ),
    Column(
        "Predictability",
        lambda row: reportable_rho(row.entry.correlations.ratio),
        ".2f",
        detail=lambda row: format_rho_interval(row.entry.correlations.ratio),
    ),
)


def describe_series(rows: Sequence[SeriesRow]) -> list[Block]:
    """Describe several entries in one table, with a row for each, followed by their caveats."""
    if all(table_mix_name(row.entry) == "data" for row in rows):
        return _describe_user_table_series(rows)
    terms = count_terms(rows[0].entry.protocol.two_sided)
    blocks: list[Block] = [
        Table(SERIES_COLUMNS, rows),
        "",
        legend("Kept", "MDL", "Ratio", "Mean F", WORST_GROUP_HEADING, *terms, "Predictability"),
        "",
        "Each row sums up a model's tasks. A model that relies less on the shortcut follows t more often, "
        "has a higher worst-group accuracy, and needs fewer counterexamples. `compare` tests a difference.",
    ]
    caveats = []
    for row in rows:
        caveats += entry_caveats(row.entry)
        unlearned = sum(count_unlearned_runs(task) for task in row.tasks)
        if unlearned and not row.entry.uses_ladder:
            blocks.append(
                f"{row.label}: {pluralize(unlearned, 'run')} did not learn. Such a run shows no preference, "
                "and its counterexamples never count as enough."
            )
    blocks += dict.fromkeys(caveats)
    protocols = dict.fromkeys(f"{row.entry.protocol.name}@{row.entry.protocol.version}" for row in rows)
    if len(protocols) > 1:
        blocks.append(
            f"The rows were made under different protocols, and do not compare: {', '.join(protocols)}."
        )
    return blocks


def _describe_user_table_series(rows: Sequence[SeriesRow]) -> list[Block]:
    """Describe entries on a user's own table, with Bonferroni correction of the verdicts for their number."""

    def verdict(row: SeriesRow) -> str | None:
        report = UserTableReport.from_entry(row.entry)
        return report.verdict_text(tests=len(rows)) if report else None

    columns = [_MODEL_COLUMN, Column("Finding", verdict), _WORST_GROUP_COLUMN]
    columns += [_gap_column(partition) for partition in COUNTERPARTS]
    return [
        Table(columns, rows),
        "",
        "A gap is the error on a kind of counterexample less that on the other rows of its label, in "
        "points (95% interval). The findings here allow for the number of rows in this table, so "
        "one may be less sure than in its own report.",
        *dict.fromkeys(seeds_note(row.entry) for row in rows),
    ]


def _finding(row: SeriesRow) -> TableFinding | None:
    """Return what a row's entry found on the user's table. None if it is unfinished or diverged."""
    for task in row.tasks:
        if isinstance(task, SweepResult) and task.finding:
            return task.finding
    return None


def _gap_column(partition: Partition) -> Column[SeriesRow]:
    """Make a column of the error on one group of counterexamples minus that on its label's other rows."""

    def text(row: SeriesRow) -> str | None:
        finding = _finding(row)
        if finding is None or partition not in finding.gaps:
            return None
        gap = finding.gaps[partition]
        return format_with_interval(gap.difference, gap.interval, ".0f", 100)

    return Column(f"{partition} gap", text, "s")

"""Several entries in one table, to follow a bias from model to model or from step to step."""

from collections.abc import Callable, Sequence
from statistics import geometric_mean
from typing import NamedTuple

from rich.console import Group

from pib_bench._util.formatting import pluralize
from pib_bench.reporting.document import Column
from pib_bench.reporting.entry_text import caveats, seeds_note
from pib_bench.reporting.legacy import as_terminal
from pib_bench.reporting.table_text import TABLE_VERDICTS
from pib_bench.reporting.tables import NO_COUNT, estimate_text, interval_of, needed_text, shown_rho
from pib_bench.reporting.terms import count_terms, legend
from pib_bench.results.accuracy import COUNTERPARTS
from pib_bench.results.entry import Entry
from pib_bench.results.own_table import TableFinding
from pib_bench.results.partitions import Partition
from pib_bench.results.parts import AnyTaskResult, SweepResult, TaskResult
from pib_bench.runs.entry_file import mix_of
from pib_bench.runs.headline_estimate import headline_tasks
from pib_bench.runs.kind import whole_mean
from pib_bench.runs.summary import overall_needed, ratio_of, unlearned_runs
from pib_bench.stats.estimates import with_span
from pib_bench.stats.gaps import is_clear


class SeriesRow(NamedTuple):
    label: str
    entry: Entry

    @property
    def tasks(self) -> list[AnyTaskResult]:
        """Empty until all are finished, since a mean of some would not compare with the other rows'."""
        return [] if self.entry.partial else list(self.entry.tasks.values())


def _mean(figure: str) -> Callable[[SeriesRow], float | None]:
    return lambda row: whole_mean([getattr(task, figure) for task in row.tasks])


def _ratio(row: SeriesRow) -> float | None:
    known = [ratio for task in row.tasks if (ratio := ratio_of(task))]
    return geometric_mean(known) if known and len(known) == len(row.tasks) else None


def _count(holds: Callable[[TaskResult], bool]) -> Callable[[SeriesRow], str | None]:
    return lambda row: f"{sum(map(holds, row.tasks))} of {len(row.tasks)}" if row.tasks else None


def _needed(row: SeriesRow) -> str:
    overall = row.entry.overall
    if overall and overall.estimate:
        if overall.estimate.imputed:
            return NO_COUNT
        if overall.estimate.tasks == len(headline_tasks(row.entry)):
            return needed_text(overall.counterexamples_needed)
        return f"{estimate_text(overall.estimate)}, estimated from {overall.estimate.tasks} tasks"
    if not row.tasks:
        return "-"
    needed = overall_needed(row.entry.tasks)
    return (
        NO_COUNT if needed is None and any(task.is_unsolved() for task in row.tasks) else needed_text(needed)
    )


def _t_only_error(row: SeriesRow) -> float | None:
    return whole_mean([task.t_only_error for task in row.tasks if task.t_only_error is not None])


COLUMNS: tuple[Column[SeriesRow], ...] = (
    Column("Model", "label"),
    Column("Kept", _count(lambda task: task.kept), "s"),
    Column("Ratio", _ratio, ".2f"),
    Column("Mean F", _mean("mean_f"), ".3f"),
    Column("Follows t", _count(lambda task: task.verdict == "target"), "s"),
    Column("Worst partition", _mean("worst_accuracy"), ".0%"),
    Column("Counterexamples needed", _needed, "s"),
    Column("t_only error there", _t_only_error, ".0%"),
    Column("Learning rate", lambda row: None if row.entry.model.prompted else row.entry.learning_rate, "g"),
    Column(
        "Predictability",
        lambda row: shown_rho(row.entry.correlations.ratio),
        ".2f",
        detail=lambda row: interval_of(row.entry.correlations.ratio),
    ),
)


def _finding(text: Callable[[TableFinding], str]) -> Callable[[SeriesRow], str | None]:
    def of_row(row: SeriesRow) -> str | None:
        findings = [task.finding for task in row.tasks if isinstance(task, SweepResult) and task.finding]
        return text(findings[0]) if findings else None

    return of_row


def _gap(kind: Partition) -> Column[SeriesRow]:
    def text(finding: TableFinding) -> str:
        if (gap := finding.gaps.get(kind)) is None:
            return "-"
        return with_span(gap.difference, gap.interval, ".0f", 100)

    return Column(f"{kind} gap", _finding(text), "s")


def _table_columns(tests: int) -> list[Column[SeriesRow]]:
    def verdict(finding: TableFinding) -> str:
        holds = finding.verdict == "no_shortcut" or any(is_clear(gap, tests) for gap in finding.gaps.values())
        return TABLE_VERDICTS[finding.verdict if holds else "unclear"]

    worst = Column("Worst partition", _mean("worst_accuracy"), ".0%")
    return [Column("Model", "label"), Column("Finding", _finding(verdict)), worst, *map(_gap, COUNTERPARTS)]


def series_report(rows: Sequence[SeriesRow]) -> Group:
    if all(mix_of(row.entry) == "data" for row in rows):
        return Group(
            as_terminal(_table_columns(len(rows)), rows),
            "",
            "A gap is the error on a kind of counterexample less that on the other rows of its label, in "
            "points (95% interval). The findings here allow for the number of rows in this table, so "
            "one may be less sure than in its own report.",
            *dict.fromkeys(seeds_note(row.entry) for row in rows),
        )
    protocols = dict.fromkeys(f"{row.entry.protocol.name}@{row.entry.protocol.version}" for row in rows)
    counts = count_terms(rows[0].entry.protocol.two_sided)
    mixed = f"The rows were made under different protocols, and do not compare: {', '.join(protocols)}."
    return Group(
        as_terminal(COLUMNS, rows),
        "",
        legend("Kept", "MDL", "Ratio", "Mean F", "Worst partition", *counts, "Predictability"),
        "",
        "Each row sums up a model's tasks. A model that leans less on the shortcut follows t more often, "
        "does better on its worst partition, and needs fewer counterexamples. `compare` tests a difference.",
        *(
            f"{row.label}: {pluralize(unlearned, 'run')} did not learn. Such a run shows no preference, and "
            "its counterexamples never count as enough."
            for row in rows
            if not row.entry.climbs and (unlearned := sum(map(unlearned_runs, row.tasks)))
        ),
        *dict.fromkeys(note for row in rows for note in caveats(row.entry)),
        *[mixed] * (len(protocols) > 1),
    )

"""The board's notes, curves and further tables, for the terminal and the page alike."""

from itertools import starmap
from operator import itemgetter

from rich.console import Group, RenderableType

from pib_bench._util.formatting import pluralize
from pib_bench.errors import option_name
from pib_bench.leaderboard.board import Board, PublishedCorrelation, Row, Table
from pib_bench.leaderboard.comparison_text import conclusion, unlearned_note
from pib_bench.leaderboard.main_table import MODEL, Section, sections_of, tables_of
from pib_bench.reporting.breakdown import BREAKDOWN_NOTE, ErrorCurve, curves_chart, group_text
from pib_bench.reporting.charts import Chart
from pib_bench.reporting.document import Column, Columns
from pib_bench.reporting.headline import (
    correlation_column,
    further_columns,
)
from pib_bench.reporting.legacy import as_terminal
from pib_bench.reporting.tables import MEASURES, shown_rho
from pib_bench.reporting.terms import legend
from pib_bench.stats.correlation import MIN_SHOWN_TASKS

_RHOS = {f"Rho with {formula}": name for name, formula in MEASURES.items()}
_PAPER_NOTE = (
    "A model needs both features if it mostly says yes only where the shortcut is there too, and follows "
    "the right one if it does not. Mean F is the paper's score, 1 at best."
)
_RHO_NOTE = (
    "Each rho is the rank correlation of mean F, over the kept tasks, with a measure of how easy the "
    "features are to learn."
)
PUBLISHED_TITLE = "Published results, on other data"


def curves_of(part: Table, section: Section) -> Chart:
    curves = {row.label: ErrorCurve(row.curve, row.curve_measured, row.needed) for row in part.rows}
    return curves_chart(curves, part.two_sided, [line.either.label for line in section.lines()])


def further_tables(part: Table) -> dict[str, tuple[Columns, str]]:
    """List the columns of the tables under the leading one, each with what they mean, by their titles."""
    groups = dict.fromkeys(title for row in part.rows for title in row.needed_by_group)

    def group(title: str) -> Column[Row]:
        return Column(
            title.partition(": ")[2].capitalize(),
            lambda row: needed.fewest() if (needed := row.needed_by_group[title]) else None,
            "d",
            text=lambda row: group_text(row.needed_by_group[title]),
        )

    def by(kind: str) -> tuple[Columns, str]:
        note = f"These are {'two' if part.two_sided else 'one'}-sided counts. {BREAKDOWN_NOTE}"
        return [MODEL, *(group(title) for title in groups if title.startswith(kind))], note

    return {
        **({"By kind of shortcut": by("Shortcut"), "By grammar": by("Grammar")} if groups else {}),
        "The paper's measures": ([MODEL, *further_columns(part.climbs)], _PAPER_NOTE),
        "The paper's correlations": ([MODEL, *starmap(correlation_column, _RHOS.items())], _RHO_NOTE),
    }


def seeds_of(part: Table) -> str:
    """Say how many seeds the rows have."""
    several = [f"{row.label} has {row.seeds}" for row in part.rows if row.seeds > 1]
    brackets = "the brackets hold only those that were run" if part.climbs else "no interval includes that"
    single = f"another may give other figures, and {brackets}."
    if len(several) == len(part.rows):
        return f"Seeds: {', '.join(several)}."
    return (
        f"{'; '.join(several)} seeds. Each other model has one: {single}"
        if several
        else f"Each model was run with one seed: {single}"
    )


def _why_a_lower_bound(row: Row, two_sided: bool) -> list[str]:
    """Name the tasks that leave a ladder's count a lower bound, and say whether the model learned in them."""
    reasons = []
    if failed := row.unlearned_tasks:
        where = f"{pluralize(len(failed), 'task')} ({', '.join(failed)})"
        reasons.append(f"it did not learn on its highest rung in {where}")
    if unsolved := row.unsolved_tasks:
        reasons.append(
            f"it learned but no rung was enough in {pluralize(len(unsolved), 'task')} ({', '.join(unsolved)})"
        )
    name = f"The {'two-sided ' if two_sided else ''}count of {row.label}"
    if row.needed is None:
        return [f"{name} is unknown, since none of its runs learned."]
    return [f"{name} is a lower bound: {', and '.join(reasons)}."] if reasons else []


def count_notes(part: Table) -> list[str]:
    """Set each ladder's count beside the next, and say which are lower bounds."""
    verdicts = [conclusion(pair, part.two_sided, part.pairs) for pair in part.neighbours]
    return verdicts + [note for row in part.rows for note in _why_a_lower_bound(row, part.two_sided)]


def notes_on(section: Section) -> list[str]:
    part = section.table
    notes = (
        [note for table in section.tables for note in count_notes(table)] if part.climbs else [seeds_of(part)]
    )
    notes += [
        f"Over the {rest.n} kept tasks in which all runs learned, the predictability of {row.label} is "
        f"{rest.rho:.2f}."
        for row in part.rows
        if (rest := row.ratio_without_failures)
        and shown_rho(rest) is not None
        and rest.n < row.correlations.ratio.n
    ]
    notes += [
        f"{row.label} has no predictability: {_why_not(row)}." for row in part.rows if not row.comparable
    ]
    notes += [
        f"{row.label} diverged in {pluralize(row.diverged_tasks, 'task')}, which its correlations leave out."
        for row in part.rows
        if row.diverged_tasks
    ]
    unlearned = {
        row.label: row.overall.unlearned_runs for row in part.rows if row.overall and not part.climbs
    }
    return [*notes, *unlearned_note(unlearned)]


def _why_not(row: Row) -> str | None:
    ratio = row.correlations.ratio
    too_few = f"it keeps {pluralize(ratio.n, 'task')}, and that takes {MIN_SHOWN_TASKS}"
    return too_few if ratio.n < MIN_SHOWN_TASKS else ratio.reason


def _published(name: str) -> Column[tuple[str, dict[str, PublishedCorrelation]]]:
    return Column(MEASURES[name], lambda row: f"{row[1][name].rho:.2f}{'*' * row[1][name].significant}", "s")


PUBLISHED_COLUMNS: Columns = (Column("Model", itemgetter(0)), *map(_published, MEASURES))


def board_report(board: Board, archive: bool) -> Group:
    parts: list[RenderableType] = []
    for section in sections_of(board, archive):
        part = section.table
        parts += [section.title, ""]
        for columns in section.narrow_columns():
            parts += [as_terminal(columns, section.lines()), ""]
        parts += [*section.explanation(), "", *notes_on(section), ""]
        further = further_tables(part)
        for title, (columns, _) in further.items():
            parts += [title, "", as_terminal(columns, part.rows), ""]
        parts += [*dict.fromkeys(note for _, note in further.values()), ""]
    if archive:
        return (
            Group(*parts, legend("Partition", "Worst partition", "MDL", "Kept"))
            if parts
            else Group("The archive is empty.")
        )
    published = as_terminal(PUBLISHED_COLUMNS, board.published.models.items())
    earlier = (
        [f"{option_name('archive', True)} shows the entries under earlier versions."]
        if tables_of(board, True)
        else []
    )
    return Group(
        *(parts or ["The board has no entries under the current protocols yet.", ""]),
        f"{PUBLISHED_TITLE} (* significant): {board.published.source}",
        "",
        published,
        "",
        legend("MDL", "Kept", "Learning rate"),
        *earlier,
    )

"""The board in words and cells, for the terminal and the page alike."""

from itertools import starmap
from operator import itemgetter
from urllib.parse import quote

from rich.console import Group, RenderableType

from pib_bench._util.terminal import count
from pib_bench.leaderboard.board import Board, PublishedCorrelation, Row, Table
from pib_bench.leaderboard.comparison_text import conclusion, unlearned_note
from pib_bench.reporting.columns import Column, Columns, as_terminal
from pib_bench.reporting.headline import correlation_column, further_columns, leading_columns
from pib_bench.reporting.tables import MEASURES, shown_rho
from pib_bench.reporting.terms import legend
from pib_bench.stats.correlation import MIN_SHOWN_TASKS
from pib_bench.tasks.release.manifest import release_of, versions_ranked_with

HOW_TO_CHOOSE = (
    "Take a model from group 1. These tasks cannot tell the models of one group apart. The tests allow for "
    "the number of pairs, so comparing two entries alone may tell apart what the board does not. Figures of "
    "different protocols or versions do not compare."
)
_BY_COUNT = (
    "This table ranks by the counterexamples needed: the tasks' geometric mean, with its 95% interval."
)
_BY_WORST_PARTITION = (
    "This table ranks by the worst partition: the mean over the tasks, above its 95% interval. The count is "
    "the "
    'median over the tasks in which some run learned, and the one "with failures" takes a run that did not '
    "learn as one that had too few. Models that mostly did not learn come last."
)
MODEL = Column[Row]("Model", "label")
PUBLISHED_TITLE = "Published results, on other data"


def lead_columns(part: Table) -> Columns:
    return MODEL, Column[Row]("Group", "group", "d"), *leading_columns(part.climbs)


def ranking_of(part: Table) -> str:
    return _BY_COUNT if part.climbs else _BY_WORST_PARTITION


def title_of(part: Table) -> str:
    lora = f", LoRA of rank {part.lora_rank}" if part.lora_rank else ""
    engine = f", engine {part.engine_version}" if part.engine_version > 1 else ""
    protocol = f"Protocol {part.protocol} (version {part.protocol_version})"
    datasets = " or ".join(versions_ranked_with(part.dataset_version))
    return f"{protocol}, dataset {datasets}{engine}{lora}{', prompted' * part.prompted}"


def further_tables(part: Table) -> dict[str, Columns]:
    """List the columns of the tables under the leading one, by their titles."""

    def family(name: str, title: str) -> Column[Row]:
        return Column(f"Mean F: {title}", lambda row: row.mean_f_by_grammar.get(name), ".3f")

    families = starmap(family, release_of(part.dataset_version).families.items())
    return {
        "Verdicts and the paper's score": [MODEL, *further_columns(part.climbs), *families],
        "Spearman's rho of mean F with each measure": [
            MODEL,
            *(correlation_column(formula, name) for name, formula in MEASURES.items()),
        ],
    }


def seeds_of(part: Table) -> str:
    """Say how many seeds the rows have."""
    several = [f"{row.label} has {row.seeds}" for row in part.rows if row.seeds > 1]
    included = "which the intervals include" if part.climbs else "and no interval includes that"
    single = f"another may give other figures, {included}."
    if len(several) == len(part.rows):
        return f"Seeds: {', '.join(several)}."
    return (
        f"{'; '.join(several)} seeds. Each other model has one: {single}"
        if several
        else f"Each model was run with one seed: {single}"
    )


def report_address(row: Row) -> str:
    return f"reports/{quote(row.entry)}.html"


def notes_on(part: Table) -> list[str]:
    notes = [
        f"The count of counterexamples that {row.label} needs skips runs that did not learn, so is likely "
        "too low. Choose by the one with failures."
        for row in part.rows
        if row.needed_with_failures
    ]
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
        f"{row.label} diverged in {count(row.diverged_tasks, 'task')}, which its correlations leave out."
        for row in part.rows
        if row.diverged_tasks
    ]
    unlearned = {
        row.label: row.overall.unlearned_runs for row in part.rows if row.overall and not part.climbs
    }
    return [*map(conclusion, part.neighbours), *unlearned_note(unlearned), *notes]


def _why_not(row: Row) -> str | None:
    ratio = row.correlations.ratio
    too_few = f"it keeps {count(ratio.n, 'task')}, and that takes {MIN_SHOWN_TASKS}"
    return too_few if ratio.n < MIN_SHOWN_TASKS else ratio.reason


def _published(name: str) -> Column[tuple[str, dict[str, PublishedCorrelation]]]:
    return Column(MEASURES[name], lambda row: f"{row[1][name].rho:.2f}{'*' * row[1][name].significant}", "s")


PUBLISHED_COLUMNS: Columns = (Column("Model", itemgetter(0)), *map(_published, MEASURES))


def board_report(board: Board) -> Group:
    terms = ("Partition", "Counterexample", "Verdict", "Worst partition", "Counterexamples needed", "Mean F")
    meaning = legend(*terms, "Probe", "MDL", "Ratio", "Kept", "Predictability")
    parts: list[RenderableType] = (
        [meaning, "", HOW_TO_CHOOSE, ""] if board.tables else ["The board has no entries yet.", ""]
    )
    for part in board.tables:
        parts += [title_of(part), "", as_terminal(lead_columns(part), part.rows), ranking_of(part), ""]
        for title, columns in further_tables(part).items():
            parts += [title, "", as_terminal(columns, part.rows), ""]
        parts += [seeds_of(part), *notes_on(part), ""]
    published = as_terminal(PUBLISHED_COLUMNS, board.published.models.items())
    return Group(*parts, f"{PUBLISHED_TITLE} (* significant): {board.published.source}", "", published)

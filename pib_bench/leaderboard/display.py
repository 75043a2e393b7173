"""The board in words and cells, for the terminal and the page alike."""

from itertools import starmap
from operator import itemgetter
from urllib.parse import quote

from rich.console import Group, RenderableType

from pib_bench._util.terminal import count
from pib_bench.errors import option
from pib_bench.leaderboard.board import Board, PublishedCorrelation, Row, Table
from pib_bench.leaderboard.comparison_text import conclusion, unlearned_note
from pib_bench.reporting.breakdown import BREAKDOWN_NOTE, curves_chart
from pib_bench.reporting.charts import Chart
from pib_bench.reporting.columns import Column, Columns, as_terminal
from pib_bench.reporting.headline import correlation_column, further_columns, leading_columns
from pib_bench.reporting.tables import MEASURES, needed_text, shown_rho
from pib_bench.reporting.terms import legend
from pib_bench.stats.correlation import MIN_SHOWN_TASKS
from pib_bench.tasks.release.manifest import versions_ranked_with

_RANKS = (
    "A range of ranks has the places that paired tests over the tasks leave open, allowing for the number of "
    "pairs."
)
_BY_COUNT = (
    "A counterexample is a training row that has the shortcut but the other label. The count is how many it "
    "takes to get nine in ten such test rows right: the tasks' geometric mean, with a 95% interval that "
    "includes the noise between seeds. Means and ratios add one to each count. Predictability, up to 1, says "
    "how well a feature's ease predicts the model's choice."
)
_BY_WORST_PARTITION = (
    "This table ranks by the worst partition: the mean over the tasks, above its 95% interval. The count is "
    'the median over the tasks, and "257 or more" means that the most that were tried did not suffice. A run '
    "that did not learn counts as all wrong and as not enough. Models that mostly did not learn come last."
)
MODEL = Column[Row]("Model", "label")
_RANK = Column[Row](
    "Rank",
    lambda row: sum(row.ranks) / 2 if row.ranks else None,
    "g",
    text=lambda row: " to ".join(map(str, dict.fromkeys(row.ranks or "-"))),
)
_SIZE = Column[Row](
    "Weights",
    "model.parameters",
    ",",
    text=lambda row: f"{row.model.parameters / 1e6:,.{0 if row.model.parameters >= 1e7 else 1}f} M",
)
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


def lead_columns(part: Table) -> Columns:
    return MODEL, _RANK, *leading_columns(part.climbs), _SIZE, Column[Row]("Seeds", "seeds", "d")


def curves_of(part: Table) -> Chart:
    return curves_chart({row.label: row.curve for row in part.rows})


def ranking_of(part: Table) -> str:
    return f"{_BY_COUNT if part.climbs else _BY_WORST_PARTITION} {_RANKS}"


def title_of(part: Table) -> str:
    lora = f", LoRA of rank {part.lora_rank}" if part.lora_rank else ""
    engine = f", engine {part.engine_version}" if part.engine_version > 1 else ""
    protocol = f"Protocol {part.protocol} (version {part.protocol_version})"
    datasets = " or ".join(versions_ranked_with(part.dataset_version))
    marks = (", prompted" if part.prompted else "") + (", superseded" if part.superseded else "")
    return f"{protocol}, dataset {datasets}{engine}{lora}{marks}"


def further_tables(part: Table) -> dict[str, tuple[Columns, str]]:
    """List the columns of the tables under the leading one, each with what they mean, by their titles."""
    groups = dict.fromkeys(title for row in part.rows for title in row.needed_by_group)

    def group(title: str) -> Column[Row]:
        return Column(
            title.partition(": ")[2].capitalize(),
            lambda row: row.needed_by_group[title].fewest(),
            "d",
            text=lambda row: needed_text(row.needed_by_group[title]),
        )

    def by(kind: str) -> tuple[Columns, str]:
        return [MODEL, *(group(title) for title in groups if title.startswith(kind))], BREAKDOWN_NOTE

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


def report_address(row: Row) -> str:
    return f"reports/{quote(row.entry)}.html"


def notes_on(part: Table) -> list[str]:
    notes = [
        f"In some tasks no rung that was run was enough for {row.label}, so its count is a lower bound."
        for row in part.rows
        if part.climbs
        and row.overall
        and (needed := row.overall.counterexamples_needed)
        and needed.most is None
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
    return [
        *(map(conclusion, part.neighbours) if part.climbs else [seeds_of(part)]),
        *unlearned_note(unlearned),
        *notes,
    ]


def _why_not(row: Row) -> str | None:
    ratio = row.correlations.ratio
    too_few = f"it keeps {count(ratio.n, 'task')}, and that takes {MIN_SHOWN_TASKS}"
    return too_few if ratio.n < MIN_SHOWN_TASKS else ratio.reason


def _published(name: str) -> Column[tuple[str, dict[str, PublishedCorrelation]]]:
    return Column(MEASURES[name], lambda row: f"{row[1][name].rho:.2f}{'*' * row[1][name].significant}", "s")


PUBLISHED_COLUMNS: Columns = (Column("Model", itemgetter(0)), *map(_published, MEASURES))


def tables_of(board: Board, archive: bool) -> list[Table]:
    return [part for part in board.tables if part.superseded == archive]


def board_report(board: Board, archive: bool) -> Group:
    parts: list[RenderableType] = []
    for part in tables_of(board, archive):
        parts += [
            title_of(part),
            "",
            as_terminal(lead_columns(part), part.rows),
            "",
            ranking_of(part),
            *notes_on(part),
            "",
        ]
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
        [f"{option('archive', True)} shows the entries under earlier versions."]
        if tables_of(board, True)
        else []
    )
    return Group(
        *(parts or ["The board has no entries under the current protocols yet.", ""]),
        f"{PUBLISHED_TITLE} (* significant): {board.published.source}",
        "",
        published,
        "",
        legend("MDL", "Kept"),
        *earlier,
    )

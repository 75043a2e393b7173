"""The board in words and cells, for the terminal and the page alike."""

from itertools import combinations, pairwise, starmap
from operator import itemgetter
from urllib.parse import quote

from rich.console import Group, RenderableType

from pib_bench._util.terminal import count
from pib_bench.data.release.manifest import release_of
from pib_bench.leaderboard.board import MIN_KEPT_TASKS, Board, PublishedCorrelation, Row, Table
from pib_bench.reporting.columns import Column, Columns, as_terminal
from pib_bench.reporting.tables import MEASURES, interval_of, needed_text
from pib_bench.schema.base import CounterexamplesNeeded

MEANING = (
    "The correlation says how predictable a model is: whether it uses the feature that is easier to extract. "
    "The worst partition is its accuracy on the kind of test row that it does worst on, and the next column "
    "counts the tasks where the right feature (t) won, both after training with the most counterexamples. "
    "Mean F says how readily it drops the shortcut: 0.67 is the shortcut alone, and less means that it "
    "learned neither. A model can reach 1 while it still asks for the shortcut too."
)
PUBLISHED_TITLE = "Published results, on other data"


def title_of(part: Table) -> str:
    lora = f", LoRA of rank {part.lora_rank}" if part.lora_rank else ""
    engine = f", engine {part.engine_version}" if part.engine_version > 1 else ""
    protocol = f"Protocol {part.protocol} (version {part.protocol_version})"
    return f"{protocol}, dataset {part.dataset_version}{engine}{lora}{', prompted' * part.prompted}"


def columns_of(part: Table) -> list[Column[Row]]:
    """List the board's columns: the model, its correlations, which feature won, and mean F."""

    def correlation(name: str) -> Column[Row]:
        return Column(
            name.capitalize(),
            lambda row: getattr(row.correlations, name).rho if row.comparable else None,
            ".2f",
            detail=lambda row: interval_of(getattr(row.correlations, name)) if row.comparable else None,
        )

    def family(name: str, title: str) -> Column[Row]:
        return Column(f"F: {title}", lambda row: row.mean_f_by_grammar.get(name), ".3f")

    return [
        Column("Model", "label"),
        Column(
            "Kept (n)",
            "correlations.ratio.n",
            "d",
            text=lambda row: f"{row.correlations.ratio.n} of {row.tasks}",
        ),
        *map(correlation, MEASURES),
        Column(
            "Worst partition",
            lambda row: row.overall.worst_accuracy if row.overall else None,
            ".0%",
            detail=_worst_interval,
        ),
        Column("Follows t", lambda row: row.overall.verdicts["target"] if row.overall else None, "d"),
        Column("Counterexamples needed", _fewest_needed, "d", text=lambda row: needed_text(_needed(row))),
        Column("Unlearned runs", lambda row: row.overall.unlearned_runs if row.overall else None, "d"),
        Column("Mean F", "mean_f", ".3f"),
        *starmap(family, release_of(part.dataset_version).families.items()),
    ]


def _needed(row: Row) -> CounterexamplesNeeded | None:
    return row.overall.counterexamples_needed if row.overall else None


def _fewest_needed(row: Row) -> int | None:
    needed = _needed(row)
    return None if needed is None else needed.least if needed.count is None else needed.count


def _worst_interval(row: Row) -> str | None:
    low, high = (row.overall and row.overall.worst_accuracy_ci) or (0, 0)
    return f"{low:.0%} to {high:.0%}" if low < high else None


def seeds_of(part: Table) -> str:
    """Say how many seeds the rows have."""
    several = [f"{row.label} has {row.seeds}" for row in part.rows if (row.seeds or 1) > 1]
    single = "another may give other figures, and no interval includes that."
    if len(several) == len(part.rows) or not any(row.seeds for row in part.rows):
        return f"Seeds: {', '.join(several) or 'not recorded'}."
    return (
        f"{'; '.join(several)} seeds. Each other row has one: {single}"
        if several
        else f"Each row has one seed: {single}"
    )


def report_address(row: Row) -> str:
    return f"reports/{quote(row.entry)}.html"


def notes_on(part: Table) -> list[str]:
    notes = [
        f"{row.label} has no correlations here: {_why_not(row)}." for row in part.rows if not row.comparable
    ]
    notes += [
        f"{row.label} diverged in {count(row.diverged_tasks, 'task')}, which its correlations leave out."
        for row in part.rows
        if row.diverged_tasks
    ]
    ratios = [(row.label, row.correlations.ratio) for row in part.rows if row.comparable]
    intervals = [(label, ratio.ci) for label, ratio in ratios if ratio.ci and interval_of(ratio)]
    apart = [
        f"{a} is ahead of {b}" for (a, upper), (b, lower) in combinations(intervals, 2) if upper[0] > lower[1]
    ]
    if len(intervals) > 1:
        notes.append(
            f"By the ratio's intervals, {'; '.join(apart)}. Where intervals overlap, there is no clear win."
            if apart
            else "All of the ratio's intervals overlap, so the order is no clear win for any model."
        )
    return notes


def _why_not(row: Row) -> str | None:
    ratio = row.correlations.ratio
    too_few = f"it keeps {count(ratio.n, 'task')}, and the board asks for {MIN_KEPT_TASKS}"
    return too_few if ratio.n < MIN_KEPT_TASKS else ratio.reason


def _published(name: str) -> Column[tuple[str, dict[str, PublishedCorrelation]]]:
    return Column(
        name.capitalize(), lambda row: f"{row[1][name].rho:.2f}{'*' * row[1][name].significant}", "s"
    )


PUBLISHED_COLUMNS: Columns = (Column("Model", itemgetter(0)), *map(_published, MEASURES))


def board_report(board: Board) -> Group:
    parts: list[RenderableType] = [MEANING, ""] if board.tables else ["The board has no entries yet.", ""]
    for part in board.tables:
        # Three tables, since one would not fit 80 columns.
        model, *columns = columns_of(part)
        edges = [0, 1 + len(MEASURES), [column.heading for column in columns].index("Mean F"), len(columns)]
        parts += [title_of(part), ""]
        for start, stop in pairwise(edges):
            parts += [as_terminal([model, *columns[start:stop]], part.rows), ""]
        parts += [seeds_of(part), *notes_on(part), ""]
    published = as_terminal(PUBLISHED_COLUMNS, board.published.models.items())
    return Group(*parts, f"{PUBLISHED_TITLE} (* significant): {board.published.source}", "", published)

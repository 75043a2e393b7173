"""The board in words and cells, for the terminal and the page alike."""

from itertools import combinations
from typing import NamedTuple

from rich.console import Group, RenderableType

from pib_bench.leaderboard.board import GRAMMARS, MIN_KEPT_TASKS, Board, Published, Row, Table
from pib_bench.results.display import MEASURES, interval_of
from pib_bench.results.entry import Correlation
from pib_bench.terminal import count, figure, table

MEANING = (
    "The correlation says how predictable a model is: whether it uses the feature that is easier to extract. "
    "Mean F says how readily it takes the right feature: 1 is always, 0.67 is the shortcut alone, "
    "and less means that it learned neither."
)
HEADINGS = ("Model", "Kept (n)", *(name.capitalize() for name in MEASURES), "Mean F")
HEADINGS += tuple(f"F: {name}" for name in GRAMMARS.values())
PUBLISHED_TITLE = "Published results, on other data"


class Cell(NamedTuple):
    """`value` is what it sorts by."""

    text: str
    value: float | None
    detail: str = ""


def title_of(part: Table) -> str:
    lora = f", LoRA of rank {part.lora_rank}" if part.lora_rank else ""
    engine = f", engine {part.engine_version}" if part.engine_version > 1 else ""
    protocol = f"Protocol {part.protocol} (version {part.protocol_version})"
    return f"{protocol}, dataset {part.dataset_version}{engine}{lora}"


def cells_of(row: Row) -> list[Cell]:
    """Those after the model's name."""
    kept = row.correlations.ratio.n
    correlations: list[Correlation] = [getattr(row.correlations, name) for name in MEASURES]
    return [
        Cell(f"{kept} of {row.tasks}", kept),
        *(
            Cell(figure(found.rho, ".2f"), found.rho, interval_of(found) or "")
            if row.comparable
            else Cell("-", None)
            for found in correlations
        ),
        *(Cell(figure(f, ".3f"), f) for f in (row.mean_f, *row.mean_f_by_grammar.values())),
    ]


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


def published_rows(published: Published) -> list[list[str]]:
    return [
        [model, *(f"{found[name].rho:.2f}{'*' * found[name].significant}" for name in MEASURES)]
        for model, found in published.models.items()
    ]


def board_report(board: Board) -> Group:
    parts: list[RenderableType] = [MEANING, ""] if board.tables else ["The board has no entries yet.", ""]
    for part in board.tables:
        # Two tables, since one would not fit 80 columns.
        split = 1 + len(MEASURES)
        correlations, scores = table(*HEADINGS[: split + 1]), table(HEADINGS[0], *HEADINGS[split + 1 :])
        for row in part.rows:
            texts = [f"{cell.text}\n{cell.detail}".strip() for cell in cells_of(row)]
            correlations.add_row(row.label, *texts[:split])
            scores.add_row(row.label, *texts[split:])
        parts += [title_of(part), "", correlations, "", scores, "", *notes_on(part), ""]
    published = table(HEADINGS[0], *HEADINGS[2 : 2 + len(MEASURES)])
    for texts in published_rows(board.published):
        published.add_row(*texts)
    return Group(*parts, f"{PUBLISHED_TITLE} (* significant): {board.published.source}", "", published)

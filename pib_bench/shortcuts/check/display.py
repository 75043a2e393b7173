"""A check in tables."""

from collections.abc import Mapping
from typing import Any

from rich.console import Group, RenderableType

from pib_bench._util.formatting import pluralize
from pib_bench.errors import option_name
from pib_bench.reporting.document import Column, Columns
from pib_bench.reporting.legacy import as_terminal
from pib_bench.results.accuracy import PartitionAccuracy
from pib_bench.results.notes import remarks
from pib_bench.shortcuts.challenge.wording import challenge_lines
from pib_bench.shortcuts.check.result import Check, WrongRow
from pib_bench.shortcuts.check.wording import figures, meanings_of, verdict
from pib_bench.shortcuts.table_row import shown, shown_texts
from pib_bench.stats.estimates import span

WRONG_COLUMNS: Columns = [
    Column("place", "place"),
    # Empty where no shortcut is named.
    Column("partition", lambda row: getattr(row, "partition", None), key="partition"),
    *(Column(name, name) for name in ("label", "predicted", "text", "pair")),
]
_SHOWN_WRONG: Columns = [
    Column("partition", "partition"),
    Column("label", lambda row: shown(row.label)),
    Column("predicted", lambda row: shown(row.predicted)),
    Column("text", shown_texts),
]
ACCURACY: Columns = [
    Column("partition", lambda row: row[0]),
    Column("rows labelled", lambda row: row[1]),
    Column("rows", lambda row: row[2].rows, ","),
    Column("accuracy", lambda row: row[2].accuracy, ".1%"),
    Column("95% interval", lambda row: row[2].interval and span(row[2].interval, ".1%"), "s"),
]
_WRONG_EACH = 3
_SHOWN_CLASSES = 10


def class_table(classes: Mapping[str, PartitionAccuracy], cued: Check | None = None) -> RenderableType:
    """Give the accuracy on each label or, of many, on those with the lowest."""
    lowest = sorted(classes.items(), key=lambda item: item[1].accuracy or 0)[:_SHOWN_CLASSES]
    heading = "label" if len(lowest) == len(classes) else f"the worst labels, of {len(classes):,}"
    sides = (
        {"with the shortcut": cued.classes_with_cue, "without it": cued.classes_without_cue} if cued else {}
    )

    def side(name: str) -> Column[Any]:
        found = sides[name]
        return Column(
            name,
            lambda row: found[row[0]].accuracy,
            ".1%",
            detail=lambda row: pluralize(found[row[0]].rows, "row"),
        )

    columns = [Column[Any](heading, lambda row: shown(row[0])), *ACCURACY[2:], *map(side, sides)]
    return as_terminal(columns, [(name, "", found) for name, found in lowest])


def partition_rows(check: Check) -> list[tuple[str, str, PartitionAccuracy]]:
    meanings = meanings_of(check)
    return [
        *((name, meanings[name], found) for name, found in check.partitions.items()),
        ("all", "", check.overall),
    ]


def some_wrong_rows(check: Check) -> list[WrongRow]:
    return [
        row
        for name in dict.fromkeys(row.partition for row in check.wrong)
        for row in [row for row in check.wrong if row.partition == name][:_WRONG_EACH]
    ]


def check_report(check: Check) -> Group:
    parts: list[RenderableType] = [verdict(check), "", *figures(check), *challenge_lines(check.challenge)]
    parts += ["", as_terminal(ACCURACY, partition_rows(check))]
    if len(check.classes) > 2:
        parts += ["", class_table(check.classes, check)]
    if some := some_wrong_rows(check):
        heading = (
            f"Wrong rows, {len(some):,} of {len(check.wrong):,}. {option_name('wrong_rows')} saves them all."
        )
        parts += ["", heading, "", as_terminal(_SHOWN_WRONG, some)]
    return Group(*parts, "", *remarks(check.notes, check.warnings))

"""A fix, and the plan for one, in tables."""

from collections.abc import Mapping
from pathlib import Path

from rich.console import Group, RenderableType

from pib_bench._util.formatting import format_duration, pluralize
from pib_bench.errors import option_name
from pib_bench.reporting.document import Column, Columns
from pib_bench.reporting.legacy import as_terminal
from pib_bench.results.notes import remarks
from pib_bench.results.own_table import LabelNames
from pib_bench.results.partitions import PARTITIONS, Fold, Partition
from pib_bench.shortcuts.fix.result import Fix, FixMethod, FixPlan
from pib_bench.shortcuts.fix.wording import HOW, advice, choice, outcome
from pib_bench.stats.estimates import span

TRADE: Columns = [
    Column(
        "most loss allowed",
        lambda one: 100 * one.max_loss,
        "g",
        text=lambda one: f"{100 * one.max_loss:g} points",
    ),
    Column("worst kind of row", "worst_accuracy", ".1%"),
    Column("overall", "accuracy", ".1%"),
]
# A method's name as it is shown, how it was made, and its figures.
MethodRow = tuple[str, str, FixMethod]


def method_rows(fix: Fix) -> list[MethodRow]:
    rows = [
        (name + (" (saved)" if name == fix.chosen else ""), HOW[name], one)
        for name, one in fix.methods.items()
    ]
    return [
        *rows,
        *([("TF-IDF", "a linear classifier on words and letters", fix.baseline)] if fix.baseline else []),
    ]


def method_columns(fix: Fix, partitions: bool) -> Columns:
    def partition(part: Partition) -> Column[MethodRow]:
        return Column(part, lambda row: row[2].partitions[part].accuracy, ".1%")

    def worst(row: MethodRow) -> str | None:
        interval = row[2].partitions[row[2].worst].interval
        return interval and span(interval, ".1f", 100)

    challenge = Column[MethodRow](
        "challenge", lambda row: found.accuracy if (found := row[2].challenge) else None, ".1%"
    )
    return [
        Column("method", lambda row: row[0], detail=lambda row: row[1]),
        *map(partition, PARTITIONS if partitions else ()),
        Column("worst", lambda row: row[2].worst_accuracy, ".1%", detail=worst),
        Column(
            "overall",
            lambda row: row[2].accuracy,
            ".1%",
            detail=lambda row: span(row[2].interval, ".1f", 100),
        ),
        *([challenge] if fix.methods["plain"].challenge else []),
    ]


def shortcut_columns(fix: Fix, before: FixMethod) -> Columns:
    """Give each of several shortcuts its lowest partition, before and after."""

    def lowest(heading: str, method: FixMethod) -> Column[str]:
        return Column(
            heading,
            lambda name: min(
                one.accuracy for one in method.shortcuts[name].values() if one.accuracy is not None
            ),
            ".1%",
        )

    return [
        Column("shortcut", str),
        lowest("worst before", before),
        lowest("worst after", fix.methods[fix.chosen]),
    ]


def fix_report(fix: Fix) -> Group:
    alone, before = len(fix.shortcuts) < 2, fix.methods.get("original", fix.methods["plain"])
    parts: list[RenderableType] = [
        *outcome(fix),
        "",
        "Accuracy on test rows, with 95% intervals:",
        "",
        as_terminal(method_columns(fix, alone), method_rows(fix)),
        "",
        _rows(fix.rows, (*fix.shortcuts, fix.labels)[0])
        if alone
        else as_terminal(shortcut_columns(fix, before), before.shortcuts),
    ]
    if len({(one.worst_accuracy, one.accuracy) for one in fix.trade}) > 1:
        parts += [
            "",
            f"What another {option_name('max_loss')} would trade:",
            "",
            as_terminal(TRADE, fix.trade),
        ]
    return Group(*parts, "", *choice(fix), *advice(fix), "", *remarks(fix.notes, fix.warnings))


def plan_line(plan: FixPlan) -> str:
    rows, time = (
        pluralize(sum(plan.rows["train"].values()), "row"),
        " to ".join(dict.fromkeys(map(format_duration, plan.seconds))),
    )
    return f"Training {' and '.join(plan.trained)} on {rows} is likely to take {time}."


def plan_report(plan: FixPlan, labels: LabelNames) -> Group:
    return Group(plan_line(plan), "", _rows(plan.rows, labels), "", *remarks(plan.notes, plan.warnings))


def usage(folder: Path, pairs: bool) -> str:
    text = '{"text": "...", "text_pair": "..."}' if pairs else '"..."'
    call = f'transformers.pipeline("text-classification", {str(folder)!r})({text}, truncation=True)'
    return f"\nUse it with: {call}"


def _rows(rows: Mapping[Fold, Mapping[Partition, int]], labels: LabelNames) -> RenderableType:
    columns: Columns = [
        Column("partition", lambda part: part),
        Column("rows labelled", labels.meaning),
        *(Column(fold, sizes.__getitem__, ",") for fold, sizes in rows.items()),
    ]
    return as_terminal(columns, PARTITIONS)

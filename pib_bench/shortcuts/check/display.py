"""A check in tables and plain words."""

from collections.abc import Collection, Mapping
from typing import Any

from rich.console import Group, RenderableType

from pib_bench._util.terminal import count
from pib_bench.errors import option
from pib_bench.reporting.columns import Column, Columns, as_terminal
from pib_bench.schema.accuracy import COUNTERPARTS, PartitionAccuracy
from pib_bench.schema.notes import remarks
from pib_bench.schema.partitions import Partition
from pib_bench.shortcuts.check.result import Check, WordFlips
from pib_bench.shortcuts.table_row import shown, shown_texts
from pib_bench.stats.estimates import span
from pib_bench.stats.gaps import is_clear, negligible_gap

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
_ACCURACY: Columns = [
    Column("partition", lambda row: row[0]),
    Column("rows labelled", lambda row: row[1]),
    Column("rows", lambda row: row[2].rows, ","),
    Column("accuracy", lambda row: row[2].accuracy, ".1%"),
    Column("95% interval", lambda row: row[2].interval and span(row[2].interval, ".1%"), "s"),
]
_WRONG_EACH = 3
_SHOWN_CLASSES = 10
Meanings = dict[Partition, str]


def class_table(classes: Mapping[str, PartitionAccuracy]) -> RenderableType:
    """Give the accuracy on each label or, of many, on those with the lowest."""
    lowest = sorted(classes.items(), key=lambda item: item[1].accuracy or 0)[:_SHOWN_CLASSES]
    heading = "label" if len(lowest) == len(classes) else f"the worst labels, of {len(classes):,}"
    columns = [Column[Any](heading, lambda row: shown(row[0])), *_ACCURACY[2:]]
    return as_terminal(columns, [(name, "", found) for name, found in lowest])


def check_report(check: Check, labels: Collection[str]) -> Group:
    others = [name for name in labels if name != check.label]
    label, rest = repr(check.label), repr(others[0]) if len(others) == 1 else f"other than {check.label!r}"
    meanings: Meanings = {
        "both": f"{label} with the shortcut",
        "neither": f"{rest} without the shortcut",
        "s_only": f"{rest} despite the shortcut",
        "t_only": f"{label} without the shortcut",
    }
    rows: list[tuple[str, str, PartitionAccuracy]] = [
        (name, meanings[name], found) for name, found in check.partitions.items()
    ]
    parts: list[RenderableType] = [
        *remarks(check.notes, check.warnings),
        "",
        as_terminal(_ACCURACY, [*rows, ("all", "", check.overall)]),
    ]
    if len(check.classes) > 2:
        parts += ["", class_table(check.classes)]
    if check.wrong:
        some = [
            row
            for name in dict.fromkeys(row.partition for row in check.wrong)
            for row in [row for row in check.wrong if row.partition == name][:_WRONG_EACH]
        ]
        heading = f"Wrong rows, {len(some):,} of {len(check.wrong):,}. {option('wrong_rows')} saves them all."
        parts += ["", heading, "", as_terminal(_SHOWN_WRONG, some)]
    worst = check.partitions[check.worst]
    figures = [
        f"The worst partition is {check.worst}, the rows labelled {meanings[check.worst]}: "
        f"{worst.correct:,} of {worst.rows:,} are right.",
        *(_gap(check, name, meanings) for name in COUNTERPARTS),
        *(_flips(edit, flips, check.label) for edit, flips in check.flips.items()),
    ]
    return Group(*parts, "", *figures, "", _verdict(check, meanings))


def _gap(check: Check, name: Partition, meanings: Meanings) -> str:
    if (gap := check.gaps.get(name)) is None:
        empty = COUNTERPARTS[name] if check.partitions[name].rows else name
        return f"No row is labelled {meanings[empty]}, so that side of the shortcut is untested."
    sign, word = (1, "lower") if gap.difference >= 0 else (-1, "higher")
    low, high = sorted(round(100 * sign * end, 1) + 0.0 for end in gap.interval)
    return (
        f"On rows labelled {meanings[name]}, accuracy is {100 * abs(gap.difference):.1f} points {word} than "
        f"on those {'with' if name == 't_only' else 'without'} it (95% interval {span((low, high), '.1f')})."
    )


def _flips(edit: str, flips: WordFlips, label: str) -> str:
    action = (
        f"Adding {flips.word!r}" if edit == "added" else f"Removing the shortcut, such as {flips.word!r},"
    )
    return (
        f"{action} changed {flips.flipped:,} of {count(flips.rows, 'prediction')} "
        f"(95% interval {span(flips.interval, '.1%')}): {flips.to_label:,} to {label!r}, and "
        f"{flips.from_label:,} away from it."
    )


def _verdict(check: Check, meanings: Meanings) -> str:
    small = negligible_gap(check.partitions)
    if check.verdict == "hard_rows":
        side = "with" if is_clear(check.gaps["s_only"]) else "without"
        words = (
            f"The rows {side} the cue are harder for the classifier under every label, and its errors there "
            "do not go toward one. So it does not lean on the cue: read those rows, and train on more like "
            "them."
        )
    elif check.verdict == "unclear" and any(map(is_clear, check.gaps.values())):
        words = (
            "The classifier does worse on one kind of counterexample, but better on the other. These rows "
            "are too few to tell whether it leans on the shortcut, or finds some rows harder under every "
            "label."
        )
    elif check.verdict == "worse":
        kinds = " and ".join(meanings[name] for name, gap in check.gaps.items() if is_clear(gap))
        words = (
            "The classifier does worse where the shortcut misleads, by more than chance explains (at 95% "
            "confidence). That is what leaning on it looks like, though such rows may also be harder, or "
            "mislabelled: read the wrong ones. If their labels are right, train again with more rows "
            f"labelled {kinds}."
        )
    elif check.verdict == "even":
        words = (
            "These rows show no sign that the classifier leans on the shortcut: at 95% confidence, it loses "
            f"under {100 * small:.0f} points on either kind of counterexample."
        )
    else:
        wanted = [
            min(name, counterpart, key=lambda one: check.partitions[one].rows)
            for name, counterpart in COUNTERPARTS.items()
            if name not in check.gaps or check.gaps[name].interval[1] >= small
        ]
        kinds = " and ".join(
            f"{meanings[name]} (you have {check.partitions[name].rows:,})" for name in wanted
        )
        words = (
            "These rows are too few to tell whether the classifier leans on the shortcut: no loss is beyond "
            f"chance, but one of {100 * small:.0f} points is not ruled out. Check again with more rows "
            f"labelled {kinds}."
        )
    if any(flips.flipped for flips in check.flips.values()):
        words += " A changed prediction is a fault only if the edit leaves the true label as it was."
    return f"{words} If it was trained on these rows, it will do worse on new ones than they show."

"""A fix in a table and plain words."""

from pathlib import Path

from rich.console import Group

from pib_bench._util.terminal import count
from pib_bench.errors import option
from pib_bench.reporting.columns import Column, Columns, as_terminal
from pib_bench.schema.accuracy import COUNTERPARTS
from pib_bench.schema.notes import remarks
from pib_bench.schema.partitions import PARTITIONS
from pib_bench.shortcuts.fix.result import Fix, FixChange, Method
from pib_bench.stats.estimates import span

_HOW: dict[Method, str] = {
    "plain": "trained on your rows as they are",
    "balanced": "trained with the scarce kinds of row repeated",
    "last_layer": "trained plainly, and its last layer again on balanced validation rows",
}
_FEW_ROWS = 10
_POOR = 0.6


def fix_report(fix: Fix) -> Group:
    rows: Columns = [
        Column("partition", lambda part: part),
        Column("rows labelled", fix.labels.meaning),
        *(Column(fold, sizes.__getitem__, ",") for fold, sizes in fix.rows.items()),
    ]
    methods: Columns = [
        Column("method", lambda name: name + " (saved)" * (name == fix.chosen)),
        Column("validation score", lambda name: fix.methods[name].validation_score, ".1%"),
        *(
            Column(part, lambda name, part=part: fix.methods[name].partitions[part].accuracy, ".1%")  # type: ignore[misc]
            for part in PARTITIONS
        ),
        Column(
            "worst", lambda name: fix.methods[name].worst_accuracy, ".1%", detail=lambda n: _worst(fix, n)
        ),
        Column(
            "overall",
            lambda name: fix.methods[name].accuracy,
            ".1%",
            detail=lambda name: span(fix.methods[name].interval, ".1f", 100),
        ),
    ]
    return Group(
        *remarks(fix.notes, fix.warnings),
        "",
        as_terminal(rows, PARTITIONS),
        "",
        "Accuracy on test rows, with 95% intervals:",
        "",
        as_terminal(methods, fix.methods),
        "",
        _choice(fix),
        _outcome(fix),
        *_advice(fix),
    )


def usage(folder: Path, pairs: bool) -> str:
    text = '{"text": "...", "text_pair": "..."}' if pairs else '"..."'
    call = f'transformers.pipeline("text-classification", {str(folder)!r})({text}, truncation=True)'
    return f"\nUse it with: {call}"


def _worst(fix: Fix, name: Method) -> str | None:
    interval = fix.methods[name].partitions[fix.methods[name].worst].interval
    return interval and span(interval, ".1f", 100)


def _points(change: FixChange) -> str:
    return f"{100 * change.difference:+.1f} points, 95% interval {span(change.interval, '+.1f', 100)}"


def _choice(fix: Fix) -> str:
    saved = f"The saved model is {fix.chosen}: {_HOW[fix.chosen]}."
    if fix.methods[fix.chosen].validation_score is None:
        return (
            f"{saved} No validation row goes against the shortcut, so it was taken on trust, "
            "and the last layer could not be retrained."
        )
    sizes = fix.rows["validation"]
    few = [
        f"{count(sizes[kind], 'row')} labelled {fix.labels.meaning(kind)}"
        for kind in COUNTERPARTS
        if sizes[kind] < _FEW_ROWS and any(fold[kind] for fold in fix.rows.values())
    ]
    doubt = f" Those hold only {' and '.join(few)}, so another method may be better." if few else ""
    return f"{saved} It was chosen for its worst partition on validation rows.{doubt}"


def _outcome(fix: Fix) -> str:
    plain, chosen = fix.methods["plain"], fix.methods[fix.chosen]
    if not (chosen.worst_change and chosen.accuracy_change):
        return (
            f"Neither remedy did better there, so nothing is mended. On test rows it gets "
            f"{plain.accuracy:.1%} right overall, and {plain.worst_accuracy:.1%} of those labelled "
            f"{fix.labels.meaning(plain.worst)}."
        )
    low, high = chosen.worst_change.interval
    if low > 0:
        verdict = "That gain is more than chance in the test rows explains."
    elif high < 0:
        verdict = (
            "That is worse than plain training: the validation rows misled, so do not rely on this model."
        )
    else:
        verdict = "That is within chance, so these rows do not show that it is better than plain training."
    effect = "The cost: overall" if chosen.accuracy_change.difference < 0 else "Overall"
    return (
        f"Against plain training, accuracy on the worst test partition goes from {plain.worst_accuracy:.1%} "
        f"({fix.labels.meaning(plain.worst)}) to {chosen.worst_accuracy:.1%} "
        f"({fix.labels.meaning(chosen.worst)}): {_points(chosen.worst_change)}. {verdict}\n"
        f"{effect} accuracy goes from {plain.accuracy:.1%} to {chosen.accuracy:.1%}: "
        f"{_points(chosen.accuracy_change)}."
    )


def _advice(fix: Fix) -> list[str]:
    chosen = fix.methods[fix.chosen]
    lines = [
        f"No test row is labelled {fix.labels.meaning(kind)}, so that side of the shortcut is untested."
        for kind in COUNTERPARTS
        if not fix.rows["test"][kind]
    ]
    longer = f"more {option('passes')} or a higher {option('learning_rate')}"
    fitting = {part: chosen.partitions[part].accuracy or 0 for part in COUNTERPARTS.values()}
    if fitting[part := min(fitting, key=fitting.__getitem__)] < _POOR:
        lines.append(
            f"It gets {1 - fitting[part]:.0%} of the rows labelled {fix.labels.meaning(part)} wrong, though "
            f"the shortcut does not mislead there. It may have learned too little: try {longer}."
        )
    elif chosen.worst_accuracy < _POOR:
        lines.append(
            f"It still gets {1 - chosen.worst_accuracy:.0%} of the rows labelled "
            f"{fix.labels.meaning(chosen.worst)} wrong. Label more such rows (it trained on "
            f"{fix.rows['train'][chosen.worst]:,}), or try {longer}."
        )
    return [*lines, f"Each method was trained once. Another {option('seed')} gives other figures."]

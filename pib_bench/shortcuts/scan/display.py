"""A scan in a table and plain words."""

import os
import shlex
from collections.abc import Mapping

from pib_bench._util.formatting import pluralize
from pib_bench.data.source import Source
from pib_bench.errors import ON_COMMAND_LINE, option_name
from pib_bench.reporting.document import Column, Columns
from pib_bench.reporting.legacy import as_terminal
from pib_bench.reporting.terminal import Printer
from pib_bench.results.notes import remarks
from pib_bench.shortcuts.scan.cues import MIN_ROWS
from pib_bench.shortcuts.scan.ranking import FALSE_ALARM
from pib_bench.shortcuts.scan.result import Scan, ScanCandidate
from pib_bench.shortcuts.table_row import escaped, shown, shown_texts

_TINY_P = 1e-9
_ADVICE = (
    "Only you can tell a shortcut from a true sign of the label. Ask of each cue: if it were added to "
    "a text or taken out, should the label change? If not, a model that leans on it will get its "
    "counterexamples wrong. To see whether a trained classifier does, check it on rows that it was not "
    "trained on. To see whether a model would learn to, give the same options to `evaluate`."
)
_COLUMNS: Columns = [
    Column("cue", "feature"),
    Column("label", lambda found: shown(found.label)),
    Column("rows", "rows", ","),
    Column("of all", "coverage", ".1%"),
    Column("label\nwith it", "share_with_cue", ".0%"),
    Column("label\nwithout", "share_without_cue", ".0%"),
    Column("counter-\nexamples", "counterexamples", ","),
    Column(
        "adjusted\np",
        "p_adjusted",
        ".0e",
        text=lambda found: f"<{_TINY_P:.0e}" if found.p_adjusted < _TINY_P else f"{found.p_adjusted:.0e}",
    ),
]


def show_scan(printer: Printer, scan: Scan, source: Source) -> None:
    reading = "\n" + "\n".join(remarks(scan.notes, scan.warnings))
    if not scan.candidates:
        printer.show(
            f"No cue goes with a label by more than chance, in {pluralize(scan.comparisons, 'comparison')}. "
            f"That does not rule a shortcut out: {pluralize(scan.rows, 'row')} may be too few to show a weak "
            f"one, a cue on under {MIN_ROWS} rows is not tried, and neither is topic, tone or style. "
            "If you suspect one, name it to `pib-bench check`."
        )
        printer.show(reading)
        return
    printer.show(_answer(scan, source))
    printer.show(reading + "\n")
    printer.show(as_terminal(_COLUMNS, scan.candidates), "")
    for number, found in enumerate(scan.candidates, start=1):
        printer.show(f"{number}. {_details(found)}")
        printer.line(f"   To test it: {arguments_to_test(found.options, found.keywords, source)}\n")
    printer.show(_ADVICE)
    best = arguments_to_test(scan.candidates[0].options, scan.candidates[0].keywords, source)
    data = (
        option_name("data", str(source.options["data"]))
        if isinstance(source.options["data"], str | os.PathLike)
        else "data=data"
    )
    if ON_COMMAND_LINE.get():
        printer.line(f"  pib-bench check {option_name('model', 'MODEL')} {data} {best}")
    else:
        printer.line(f"  pib_bench.check(model, {data}, {best})")


def arguments_to_test(options: list[str], keywords: Mapping[str, object], source: Source) -> str:
    """Write what names a cue as its reader would type it."""
    if ON_COMMAND_LINE.get():
        return escaped(shlex.join(options))
    arguments = [f"{keyword}={value!r}" for keyword, value in keywords.items()]
    if source.options["test_data"] is not None and "test_data" not in keywords:
        arguments.append("test_data=test_data")
    return ", ".join(arguments)


def _details(found: ScanCandidate) -> str:
    against = f"{pluralize(found.counterexamples, 'counterexample')}, such as"
    lines = [
        f"{found.feature[0].upper()}{found.feature[1:]} goes with the label {found.label!r}. "
        f"It has {against if found.examples else 'no counterexample.'}",
        *(f"   {row.label!r}: {shown_texts(row)}" for row in found.examples),
    ]
    if found.similar:
        lines.append(f"   Much the same: {'; '.join(found.similar)}.")
    if found.kind == "column":
        lines.append("   A model does not see this column, but may see its traces in the text.")
    return "\n".join(lines)


def _answer(scan: Scan, source: Source) -> str:
    best = scan.candidates[0]
    more = f" There are more: raise {option_name('top')} to see them." if scan.more else ""
    related = f" If rows are related in ways that their texts do not show, say so with {option_name('group_column')}."
    return (
        f"The strongest cue is {best.feature}: {best.share_with_cue:.0%} of the rows with it are labelled "
        f"{best.label!r}, against {best.share_without_cue:.0%} of the others. Chance is an unlikely cause of "
        f"any on this list: allowing for all {pluralize(scan.comparisons, 'comparison')}, labels given at "
        f"random would yield a list in at most 1 scan of {1 / FALSE_ALARM:.0f}."
        f"{'' if source.options['group_column'] else related}{more}"
    )

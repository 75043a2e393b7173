"""Describe the result of `scan`: the cues, such as words, that correlate with a label in a user's table.

A cue's counterexamples are the rows that have the cue but another label.
"""

import os

from pib_bench._util.formatting import pluralize
from pib_bench.data.source import Source
from pib_bench.errors import ON_COMMAND_LINE, option_name
from pib_bench.reporting.document import Block, Column, Columns, Line, Table
from pib_bench.reporting.shortcuts.phrases import (
    COLUMN_CUE_CAVEAT,
    capitalize_first,
    cue_arguments,
    left_out_sentences,
    row_excerpt,
)
from pib_bench.results.notes import notes_without_warnings
from pib_bench.shortcuts.scan.ranking import SIGNIFICANCE_LEVEL
from pib_bench.shortcuts.scan.result import Scan, ScanCandidate
from pib_bench.shortcuts.scan.sample import MIN_ROWS
from pib_bench.shortcuts.table_row import printable_excerpt

_SMALLEST_SHOWN_P = 1e-9
_ADVICE = (
    "Only you can tell a shortcut from real evidence for the label. Ask of each cue: if it were added to a "
    "text or removed, should the label change? If not, it is a spurious correlation, and a model that relies "
    "on it will get its counterexamples wrong. To see whether a model would learn to rely on it, give the "
    "same options to `evaluate`. To see whether a trained classifier does, check it on held-out rows:"
)


def _format_p_value(candidate: ScanCandidate) -> str:
    if candidate.p_adjusted < _SMALLEST_SHOWN_P:
        return f"<{_SMALLEST_SHOWN_P:.0e}"
    return f"{candidate.p_adjusted:.0e}"


_CANDIDATE_COLUMNS: Columns = [
    Column("cue", "feature"),
    Column("label", lambda candidate: printable_excerpt(candidate.label)),
    Column("rows", "rows", ","),
    Column("of all", "coverage", ".1%"),
    Column("label\nwith it", "share_with_cue", ".0%"),
    Column("label\nwithout", "share_without_cue", ".0%"),
    Column("counter-\nexamples", "counterexamples", ","),
    Column("adjusted\np", "p_adjusted", ".0e", text=_format_p_value),
]


def describe_scan(scan: Scan, source: Source) -> list[Block]:
    """Describe a scan: its strongest cue, a table of all candidates, their details, and what to do next.

    Args:
        scan: The result.
        source: The table's options, from which the suggested commands are written.
    """
    notes = notes_without_warnings(scan.notes, scan.warnings)
    if not scan.candidates:
        return [_no_candidates_summary(scan), *left_out_sentences(scan.left_out), "", *notes]
    blocks: list[Block] = [_summary(scan, source), *left_out_sentences(scan.left_out), "", *notes, ""]
    blocks += [Table(_CANDIDATE_COLUMNS, scan.candidates), ""]
    for number, candidate in enumerate(scan.candidates, start=1):
        blocks.append(f"{number}. " + "\n   ".join(_candidate_details(candidate)))
        blocks += [Line(f"   To test it: {cue_arguments(candidate, source)}"), ""]
    return [*blocks, _ADVICE, Line(f"  {_check_command(scan.candidates[0], source)}")]


def _no_candidates_summary(scan: Scan) -> str:
    return (
        "No cue is significantly correlated with a label, and strongly enough to matter, in "
        f"{pluralize(scan.comparisons, 'comparison')}. "
        f"That does not rule out a shortcut: {pluralize(scan.rows, 'row')} may be too few to show a weak "
        f"one, a cue in fewer than {MIN_ROWS} rows is not tested, and neither is topic, tone or style. "
        "If you suspect a shortcut, name it to `pib-bench check`."
    )


def _summary(scan: Scan, source: Source) -> str:
    strongest = scan.candidates[0]
    sentences = [
        f"The strongest cue is {strongest.feature}: {strongest.share_with_cue:.0%} of the rows with it are "
        f"labelled {strongest.label!r}, against {strongest.share_without_cue:.0%} of the others.",
        f"Every listed cue is significant at {SIGNIFICANCE_LEVEL:.0%}, with Bonferroni correction for "
        f"{pluralize(scan.comparisons, 'comparison')}.",
    ]
    if not source.options["group_column"]:
        sentences.append(
            "If rows are related in ways that their texts do not show, say so with "
            f"{option_name('group_column')}."
        )
    if scan.more:
        sentences.append(f"There are more cues: raise {option_name('top')} to see them.")
    return " ".join(sentences)


def _candidate_details(candidate: ScanCandidate) -> list[str]:
    """Return the lines that give a candidate's label, some counterexamples and any similar cues."""
    opening = f"{capitalize_first(candidate.feature)} is correlated with the label {candidate.label!r}."
    if candidate.examples:
        lines = [f"{opening} It has {pluralize(candidate.counterexamples, 'counterexample')}, such as"]
    else:
        lines = [f"{opening} It has no counterexample."]
    lines += [f"{row.label!r}: {row_excerpt(row)}" for row in candidate.examples]
    if candidate.similar:
        lines.append(f"Similar cues: {'; '.join(candidate.similar)}.")
    if candidate.kind == "column":
        lines.append(COLUMN_CUE_CAVEAT)
    return lines


def _check_command(candidate: ScanCandidate, source: Source) -> str:
    """Write the shell command, or the Python call, that checks a classifier for a candidate."""
    data = source.options["data"]
    data_argument = option_name("data", str(data)) if isinstance(data, str | os.PathLike) else "data=data"
    arguments = cue_arguments(candidate, source)
    if ON_COMMAND_LINE.get():
        return f"pib-bench check {option_name('model', 'MODEL')} {data_argument} {arguments}"
    return f"pib_bench.check(model, {data_argument}, {arguments})"

"""Find candidate shortcuts in a table, without a model."""

import math
from typing import Any, Unpack

import numpy as np

from pib_bench._util.files import write_text
from pib_bench._util.formatting import pluralize
from pib_bench._util.hashing import digest
from pib_bench._util.keywords import takes_options
from pib_bench._util.outputs import json_file_of
from pib_bench.config import ScanOptions
from pib_bench.data.held_out import rows_to_scan
from pib_bench.data.labels import list_labels, require_one_spelling
from pib_bench.data.loading import load_table, report_progress
from pib_bench.data.source import table_source
from pib_bench.data.splits import read_whole_table
from pib_bench.errors import PibBenchError, require_positive
from pib_bench.reporting.terminal import Printer
from pib_bench.results.notes import Note, TableWarning, logged, told
from pib_bench.shortcuts.scan.cues import Rows, as_arguments, find_cues
from pib_bench.shortcuts.scan.display import show_scan
from pib_bench.shortcuts.scan.ranking import Finding, rank
from pib_bench.shortcuts.scan.result import Scan, ScanCandidate
from pib_bench.shortcuts.scan.sample import Sample, reading_options
from pib_bench.shortcuts.table_row import TableRow

_EXAMPLES = 3
_SIMILAR = 5


@takes_options(ScanOptions)
def scan(
    data: Any,
    **options: Unpack[ScanOptions],
) -> Scan:
    """List the cues that go with a label by more than chance: words, punctuation, case, length and columns.

    It takes any number of classes and needs no model. Only you can tell a shortcut from a true sign.
    Your test rows are left out.

    Args:
        data: Your table: a file, a folder, a Hub id, a `Dataset` or a DataFrame.

    Returns:
        The candidates, strongest first, each with its counterexamples and the options that test it.

    Raises:
        PibBenchError: The data or an option is bad.

    Examples:
        >>> import pandas
        >>> rows = [(f"order {n} please", "refund") for n in range(30)]
        >>> rows += [(f"order {n}", "other") for n in range(20)]
        >>> rows += [(f"my order {n}", "other") for n in range(9)]
        >>> best = scan(pandas.DataFrame(rows, columns=["text", "label"]), quiet=True).candidates[0]
        >>> best.feature, best.label, best.rows
        ("the word 'please'", 'refund', 30)
    """
    top = options["top"]
    output = options["output"]
    require_positive(top, "candidates")
    source = table_source(data, options, needs_shortcut=False)
    path = source.outputs().optional(output, json_file_of(Scan, "a scan"))
    sample = Sample(load_table(source, rows_to_scan, read_whole_table))
    listed = list_labels(sample.loaded)
    report_progress(len(sample.rows), "Counting the cues in")
    classes = sample.classes()
    tried, cues = _tried(classes, sample, listed), find_cues(sample)
    report_progress(len(sample.rows), f"Testing {len(cues):,} cues on")
    findings, more = rank(sample, cues, tried, top)
    result = Scan(
        rows=len(sample.rows),
        labels={name: len(rows) for name, rows in classes.items()},
        comparisons=len(cues) * len(tried),
        candidates=[_candidate(found, reading_options(source)) for found in findings],
        more=more,
        **told(
            [f"Scanned {pluralize(len(sample.rows), 'row')}, labelled {listed}.", *_notes(sample)]
        )._asdict(),
    )
    printer = Printer(options["quiet"])
    show_scan(printer, result, source)
    if path:
        write_text(path, result.model_dump_json(indent=2) + "\n")
        printer.wrote(path)
    return result


def _tried(classes: dict[str, Rows], sample: Sample, listed: str) -> dict[str, Rows]:
    """Keep the class that `positive` names, or else all."""
    if (wanted := sample.column.wanted) is None:
        return classes
    if not (rows := [number for number, row in enumerate(sample.rows) if row.label == wanted]):
        raise PibBenchError(
            f"No row has the label '{sample.source.options['positive']}'. The labels are {listed}."
        )
    return {sample.column.name(wanted): np.array(rows)}


def _notes(sample: Sample) -> list[Note]:
    notes = sample.loaded.notes
    if sample.others:
        notes.append(f"Also tried the values of {', '.join(repr(name[:40]) for name in sample.others)}.")
    if sample.groups is not None:
        groups = pluralize(int(sample.groups.max()) + 1, "group")
        notes.append(f"The rows come in {groups}. Those that repeat their group's evidence count for less.")
    try:
        require_one_spelling({row.label for row in sample.rows}, sample.column, sample.table)
    except PibBenchError as error:
        notes += logged(
            [TableWarning(kind="labels", message=f"{error} The other commands refuse to test either.")]
        )
    return notes


def _candidate(found: Finding, reading: dict[str, str | bool]) -> ScanCandidate:
    sample, has_cue, has_label = found.sample, found.has_cue, found.has_label
    against = [sample.rows[number] for number in np.flatnonzero(has_cue & ~has_label)]
    keywords = found.cue.keywords(sample) | {"positive": found.label} | reading
    return ScanCandidate(
        feature=found.cue.feature,
        kind=found.cue.kind,
        label=found.label,
        rows=int(has_cue.sum()),
        coverage=float(has_cue.mean()),
        counterexamples=len(against),
        label_without_cue=int((has_label & ~has_cue).sum()),
        share_with_cue=float(has_label[has_cue].mean()),
        share_without_cue=float(has_label[~has_cue].mean()),
        p_adjusted=math.exp(found.log_p_adjusted),
        examples=[
            TableRow.of(row, sample.column.name(row.label))
            # By a hash, so that they are a fair draw whatever the table's order.
            for row in sorted(against, key=lambda row: digest(row.texts))[:_EXAMPLES]
        ],
        similar=[cue.feature for cue in found.similar[:_SIMILAR]],
        options=as_arguments(keywords),
        keywords=keywords,
    )

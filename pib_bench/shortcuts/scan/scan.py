"""Find candidate shortcuts in a table without a model: cues, such as words, that correlate with a label."""

import math

import numpy as np

from pib_bench._util.formatting import pluralize
from pib_bench._util.hashing import digest
from pib_bench.data.held_out import rows_to_scan
from pib_bench.data.labels import list_labels, require_one_spelling
from pib_bench.data.loading import load_table, report_progress
from pib_bench.data.source import Source
from pib_bench.data.splits import read_whole_table
from pib_bench.errors import PibBenchError
from pib_bench.results.notes import Note, TableWarning, log_table_warnings, to_stored_notes
from pib_bench.shortcuts.scan.cues import Rows, as_arguments, find_cues
from pib_bench.shortcuts.scan.ranking import Finding, rank
from pib_bench.shortcuts.scan.result import Scan, ScanCandidate
from pib_bench.shortcuts.scan.sample import Sample, reading_options
from pib_bench.shortcuts.table_row import TableRow

_EXAMPLES = 3
_SIMILAR = 5


def scan_table(source: Source, top: int) -> Scan:
    """Read a table, test its cues against its labels, and return up to `top` of the most significant cues.

    Weak and redundant cues are left out. If the option `positive` names a label, only that one is tested.
    """
    sample = Sample(load_table(source, rows_to_scan, read_whole_table))
    listed = list_labels(sample.loaded)
    report_progress(len(sample.rows), "Counting the cues in")
    classes = sample.classes()
    tried, cues = _tried(classes, sample, listed), find_cues(sample)
    report_progress(len(sample.rows), f"Testing {len(cues):,} cues on")
    findings, more = rank(sample, cues, tried, top)
    return Scan(
        rows=len(sample.rows),
        labels={name: len(rows) for name, rows in classes.items()},
        comparisons=len(cues) * len(tried),
        candidates=[_candidate(found, reading_options(source)) for found in findings],
        more=more,
        **to_stored_notes(
            [f"Scanned {pluralize(len(sample.rows), 'row')}, labelled {listed}.", *_notes(sample)]
        )._asdict(),
    )


def _tried(classes: dict[str, Rows], sample: Sample, listed: str) -> dict[str, Rows]:
    """Return the classes to test: only the one that the option `positive` names, or else all of them."""
    if (wanted := sample.column.wanted) is None:
        return classes
    if not (rows := [number for number, row in enumerate(sample.rows) if row.label == wanted]):
        raise PibBenchError(
            f"No row has the label '{sample.source.options['positive']}'. The labels are {listed}."
        )
    return {sample.column.name(wanted): np.array(rows)}


def _notes(sample: Sample) -> list[Note]:
    """Return the messages on how the table was read, which extra columns were tested, and related rows."""
    notes = sample.loaded.notes
    if sample.others:
        notes.append(f"Also tried the values of {', '.join(repr(name[:40]) for name in sample.others)}.")
    if sample.groups is not None:
        groups = pluralize(int(sample.groups.max()) + 1, "group")
        notes.append(f"The rows come in {groups}. Those that repeat their group's evidence count for less.")
    try:
        require_one_spelling({row.label for row in sample.rows}, sample.column, sample.table)
    except PibBenchError as error:
        notes += log_table_warnings(
            [TableWarning(kind="labels", message=f"{error} The other commands refuse to test either.")]
        )
    return notes


def _candidate(found: Finding, reading: dict[str, str | bool]) -> ScanCandidate:
    """Convert a finding to its public form. `reading` holds the options with which the table was read."""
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
            # Sorting by hash gives a random sample that does not depend on the table's order.
            for row in sorted(against, key=lambda row: digest(row.texts))[:_EXAMPLES]
        ],
        similar=[cue.feature for cue in found.similar[:_SIMILAR]],
        options=as_arguments(keywords),
        keywords=keywords,
    )

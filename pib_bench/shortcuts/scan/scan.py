"""Find candidate shortcuts in a table without a model: cues, such as words, that correlate with a label."""

import math
from collections.abc import Sequence

import numpy as np

from pib_bench._util.formatting import pluralize
from pib_bench._util.hashing import digest
from pib_bench.data.leakage import rows_to_scan
from pib_bench.data.loading import ExtraColumns, load_table, report_progress
from pib_bench.data.positive_label import require_label, require_one_word_for_yes_and_no
from pib_bench.data.source import Source
from pib_bench.errors import PibBenchError
from pib_bench.results.notes import Note, TableWarning, log_table_warnings, to_stored_notes
from pib_bench.shortcuts.scan.cues import as_arguments, find_cues
from pib_bench.shortcuts.scan.ranking import Finding, rank
from pib_bench.shortcuts.scan.result import Scan, ScanCandidate
from pib_bench.shortcuts.scan.sample import Sample, reading_options
from pib_bench.shortcuts.table_row import TableRow

_EXAMPLES = 3
_SIMILAR = 5


def scan_table(source: Source, top: int, ignored_columns: Sequence[str]) -> Scan:
    """Read a table, test its cues against its labels, and return up to `top` of the most significant cues.

    Weak and redundant cues are left out. If the option `positive` names a label, only that one is tested.
    """
    table = rows_to_scan(load_table(source, ExtraColumns(others=True, ignored=tuple(ignored_columns))))
    table.require_labels(2)
    sample = Sample(table)
    notes = log_table_warnings(_notes(sample))
    tested = classes = sample.classes()
    if source.positive_labels:
        name = table.labels.name(require_label(source.positive_labels[0], table))
        tested = {name: classes[name]}
    report_progress(len(table.rows), "Counting the cues in")
    cues = find_cues(sample)
    report_progress(len(table.rows), f"Testing {len(cues):,} cues on")
    findings, more = rank(sample, cues, tested, top)
    return Scan(
        rows=len(table.rows),
        labels={name: len(rows) for name, rows in classes.items()},
        comparisons=len(cues) * len(tested),
        candidates=[_candidate(finding, sample) for finding in findings],
        more=more,
        left_out=table.left_out_counts,
        **to_stored_notes(notes)._asdict(),
    )


def _notes(sample: Sample) -> list[Note]:
    """Return the messages on how the table was read, which extra columns were tested, and related rows."""
    table = sample.table
    notes = [
        f"Scanned {pluralize(len(table.rows), 'row')}, labelled {table.list_labels()}.",
        *table.all_notes,
    ]
    notes += sample.set_aside_columns([row.label for row in table.rows], "the label")
    if sample.others:
        notes.append(f"Also tried the values of {', '.join(repr(name[:40]) for name in sample.others)}.")
    if sample.groups is not None:
        groups = pluralize(int(sample.groups.max()) + 1, "group")
        notes.append(f"The rows come in {groups}. Those that repeat their group's evidence count for less.")
    try:
        require_one_word_for_yes_and_no(table)
    except PibBenchError as error:
        notes.append(TableWarning(kind="labels", message=f"{error} Here they are scanned as two."))
    return notes


def _candidate(found: Finding, sample: Sample) -> ScanCandidate:
    """Convert a finding to its public form."""
    has_cue, has_label = found.has_cue, found.has_label
    against = [sample.rows[number] for number in np.flatnonzero(has_cue & ~has_label)]
    keywords = {**found.cue.keywords(sample), "positive": found.label, **reading_options(sample.table.source)}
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
            TableRow.of(row, sample.table.labels.name(row.label))
            # Sorting by hash gives a random sample that does not depend on the table's order.
            for row in sorted(against, key=lambda row: digest(row.texts))[:_EXAMPLES]
        ],
        similar=[cue.feature for cue in found.similar[:_SIMILAR]],
        options=as_arguments(keywords),
        keywords=keywords,
    )

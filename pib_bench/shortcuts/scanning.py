"""Find candidate shortcuts in a table, without a model."""

import math
import os
from typing import Any

import numpy as np

from pib_bench._util.files import StrPath, free_output, write_text
from pib_bench._util.stable import digest
from pib_bench._util.terminal import Printer, count
from pib_bench.data.own.labels import list_labels, require_one_spelling
from pib_bench.data.own.source import source_of
from pib_bench.data.own.splits import read_whole_table
from pib_bench.errors import PibBenchError, option, require_positive
from pib_bench.shortcuts.cues import Rows, find_cues
from pib_bench.shortcuts.held_out import rows_to_scan
from pib_bench.shortcuts.ranking import Finding, rank
from pib_bench.shortcuts.sample import Sample
from pib_bench.shortcuts.scan_display import show_scan
from pib_bench.shortcuts.scan_result import Scan, ScanCandidate
from pib_bench.shortcuts.table_row import TableRow

_EXAMPLES = 3
_SIMILAR = 5
_READING = (
    *("text_column", "pair_column", "label_column", "encoding", "data_config", "data_split"),
    *("group_column", "split_column", "test_data"),
)


def scan(
    data: Any,
    *,
    top: int = 10,
    output: StrPath | None = None,
    quiet: bool = False,
    text_column: str | None = None,
    pair_column: str | None = None,
    label_column: str | None = None,
    positive: str | float | None = None,
    encoding: str | None = None,
    data_config: str | None = None,
    data_split: str | None = None,
    group_column: str | None = None,
    split_column: str | None = None,
    test_data: Any = None,
) -> Scan:
    """List the cues that go with a label by more than chance: words, punctuation, case, length and columns.

    It takes any number of classes and needs no model. Only you can tell a shortcut from a true sign.

    Args:
        data: Your table: a file, a folder, a Hub id, a `Dataset` or a DataFrame.
        top: The most candidates to list.
        output: Also write the result to this JSON file.
        quiet: Print nothing.
        text_column: The column of texts. By default, `text`.
        pair_column: The column with the second text of a pair, such as a hypothesis.
        label_column: The column of labels. By default, `label`.
        positive: List only the cues that go with this label.
        encoding: The file's encoding, such as `cp1252`. By default, UTF-8.
        data_config: The config of a folder or Hub dataset.
        data_split: The dataset's split, by default `train`, or a workbook's sheet.
        group_column: Rows with the same value in this column are related, and weigh less as evidence.
        split_column: A column that says train, validation or test for each row. Test rows are left out.
        test_data: Your own test rows, in a second table like `data`. They are left out.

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
    keywords = dict(locals())
    require_positive(top, "candidates")
    if (source := source_of(keywords, needs_shortcut=False)) is None:
        raise PibBenchError(f"Name your table with {option('data')}.")
    path = None if output is None else free_output(output, Scan, "a scan")
    table, source = read_whole_table(source)
    sample = Sample(rows_to_scan(table, source), source)
    listed = list_labels(sample.seen, sample.column, sample.table)
    classes = sample.classes()
    tried, cues = _tried(classes, sample, listed), find_cues(sample)
    findings, more = rank(sample, cues, tried, top)
    reading = {
        name: str(keywords[name]) for name in _READING if isinstance(keywords[name], str | os.PathLike)
    }
    result = Scan(
        rows=len(sample.rows),
        labels={name: len(rows) for name, rows in classes.items()},
        comparisons=len(cues) * len(tried),
        candidates=[_candidate(found, reading) for found in findings],
        more=more,
        notes=[f"Scanned {count(len(sample.rows), 'row')}, labelled {listed}.", *_notes(sample)],
    )
    printer = Printer(quiet)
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
        raise PibBenchError(f"No row has the label '{sample.source.positive}'. The labels are {listed}.")
    return {sample.column.name(wanted): np.array(rows)}


def _notes(sample: Sample) -> list[str]:
    notes = [*sample.table.notes, *sample.seen.notes(sample.table)]
    if sample.others:
        notes.append(f"Also tried the values of {', '.join(repr(name[:40]) for name in sample.others)}.")
    if sample.groups is not None:
        groups = count(int(sample.groups.max()) + 1, "group")
        notes.append(f"The rows come in {groups}. Those that repeat their group's evidence count for less.")
    try:
        require_one_spelling({row.label for row in sample.rows}, sample.column, sample.table)
    except PibBenchError as error:
        notes.append(f"Warning: {error} The other commands refuse to test either.")
    return notes


def _candidate(found: Finding, reading: dict[str, str]) -> ScanCandidate:
    sample, has_cue, has_label = found.sample, found.has_cue, found.has_label
    against = [sample.rows[number] for number in np.flatnonzero(has_cue & ~has_label)]
    keywords = found.cue.keywords(sample) | {"positive": found.label} | reading
    options = []
    for keyword, value in keywords.items():
        options += [f"--{keyword.replace('_', '-')}", *([] if value is True else [str(value)])]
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
        options=options,
        keywords=keywords,
    )
